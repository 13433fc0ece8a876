//! Writes the members of a kernel's template argument.

use std::cmp::Reverse;
use std::fmt::{Display, Write};

use edge_vocabulary::{DType, Layout};

use crate::extent::Amount;
use crate::module::File;
use crate::{Extent, Kernel, THREADS};

pub(crate) fn type_name(dtype: DType) -> &'static str {
    match dtype {
        DType::F32 => "float",
        DType::F16 => "Half",
        DType::I8 => "signed char",
        DType::U8 => "Byte",
        DType::I32 | DType::U32 => "int",
        DType::I64 | DType::U64 => "Long",
        DType::Bool => "Flag",
        DType::F64 => "double",
        DType::I16 => "short",
        DType::U16 => "unsigned short",
    }
}

/// By its bits, which is exact and covers infinity and NaN.
pub(crate) fn float(value: f32) -> String {
    format!("__uint_as_float({:#x}u)", value.to_bits())
}

/// `constants!(parameters, ROWS = rows, CENTRED = true)` adds integer constants.
macro_rules! constants {
    ($parameters:expr, $($name:ident = $value:expr),+ $(,)?) => {
        $($parameters.constant(stringify!($name), $value as i64);)+
    };
}
pub(crate) use constants;

/// Likewise, for the sizes of axes and what follows from them.
macro_rules! extents {
    ($parameters:expr, $($name:ident = $value:expr),+ $(,)?) => {
        $($parameters.extent(stringify!($name), $value.clone());)+
    };
}
pub(crate) use extents;

/// Zero on the axes of size one.
pub(crate) fn repeating(layout: &Layout) -> Vec<isize> {
    layout.dims.iter().zip(&layout.strides).map(|(&size, &stride)| if size == 1 { 0 } else { stride }).collect()
}

/// The size of a kernel that has a thread for each element.
pub(crate) struct Work {
    pub elements: Extent,
    /// Of one element, in simple operations.
    pub cost: usize,
}

#[derive(Clone, Default)]
pub(crate) struct Parameters(String);

impl Parameters {
    fn member(&mut self, text: impl Display) {
        let _ = writeln!(self.0, "    {text}");
    }

    pub fn constant(&mut self, name: &str, value: i64) {
        let kind = if value > i32::MAX.into() { "unsigned" } else { "int" };
        self.member(format_args!("static constexpr {kind} {name} = {value};"));
    }

    pub fn extent(&mut self, name: &str, size: impl Into<Extent>) {
        self.alias(name, size.into());
    }

    pub fn alias(&mut self, name: &str, meaning: impl Display) {
        self.member(format_args!("typedef {meaning} {name};"));
    }

    pub fn nest(&mut self, name: &str, members: &Self) {
        self.member(format_args!("struct {name} {{\n    typedef {name} Self;\n{}    }};", members.0));
    }

    pub fn function(&mut self, signature: impl Display, body: impl Display) {
        self.member(format_args!("static DEVICE {signature} {{ {body} }}"));
    }

    pub fn number(&mut self, name: &str, value: f32) {
        self.function(format_args!("float {name}()"), format_args!("return {};", float(value)));
    }

    /// `Total` is the type that elements are computed in, and `widen` converts to it.
    pub fn totals(&mut self, element: &str, is_integer: bool) {
        let (total, convert) = if is_integer { ("Long", "to_integer") } else { ("float", "to_float") };
        self.alias("Total", total);
        self.function(format_args!("Total widen({element} value)"), format_args!("return {convert}(value);"));
    }

    pub fn input_and_totals(&mut self, dtype: DType) {
        self.alias("Input", type_name(dtype));
        self.totals("Input", dtype.is_integer());
    }

    /// Adds `{name}0`, `{name}1` and so on, which give each operand's offset at a position among `dims`. Positions
    /// follow the first operand through memory, so that neighbouring threads touch neighbouring bytes.
    pub fn offsets(&mut self, name: &str, dims: &[Extent], strides: &[&[isize]]) {
        let mut axes: Vec<_> = (0..dims.len()).collect();
        axes.sort_by_key(|&axis| Reverse(strides[0][axis].unsigned_abs()));
        self.offsets_by(name, &axes, dims, strides);
    }

    /// As `offsets`, with positions that run over `axes` in that order.
    pub fn offsets_by(&mut self, name: &str, axes: &[usize], dims: &[Extent], strides: &[&[isize]]) {
        for (operand, strides) in strides.iter().enumerate() {
            // Sizes and strides from the innermost on, joined where one continues the other.
            let mut runs = Vec::<(Extent, isize)>::new();
            for &axis in axes.iter().rev().filter(|&&axis| dims[axis].most > 1) {
                match runs.last_mut() {
                    Some((size, stride))
                        if (size.is_fixed() || *stride == 0) && size.most as isize * *stride == strides[axis] =>
                    {
                        *size = size.clone() * &dims[axis];
                    }
                    _ => runs.push((dims[axis].clone(), strides[axis])),
                }
            }
            let mut sum = String::from("0");
            let mut rest = String::from("at");
            for (index, (size, stride)) in runs.iter().enumerate() {
                let wrap = if index + 1 < runs.len() { format!(" % {}", size.value()) } else { String::new() };
                let _ = write!(sum, " + (int)({rest}{wrap}) * {stride}");
                let _ = write!(rest, " / {}", size.value());
            }
            self.function(
                format_args!("int {name}{operand}(const Arguments& arguments, unsigned at)"),
                format_args!("return {sum};"),
            );
        }
    }

    /// `cost` is the work of one thread, in simple operations.
    pub fn kernel(
        self,
        name: &'static str,
        (function, file): (&'static str, File),
        threads: impl Into<Amount>,
        cost: usize,
    ) -> Kernel {
        /// A Nano does this much in a tenth of a second or so; its watchdog allows about five.
        const MOST_WORK: usize = 4 << 30;
        let most_blocks = (MOST_WORK / THREADS / cost.max(1)).max(1);
        let blocks = threads.into().divided_up(THREADS);
        Kernel {
            name,
            blocks: blocks.most,
            present_blocks: blocks.present,
            prologue: String::new(),
            most_blocks,
            keeps_registers: false,
            waits_itself: false,
            function,
            file,
            parameters: self.0,
        }
    }

    /// A kernel whose threads each run `body` for one position `at`.
    pub fn each(mut self, name: &'static str, file: File, Work { elements, cost }: Work, body: impl Display) -> Kernel {
        extents!(self, ELEMENTS = elements);
        self.function("void apply(const Arguments& arguments, unsigned at)", body);
        self.kernel(name, ("each", file), elements, cost)
    }
}
