//! Typed views of a session's inputs and outputs.

use std::fmt;
use std::ops::Range;

use edge_kernels_cpu::Cpu;
use edge_kernels_cpu::frame::Workspace;
use edge_plan::{Port, Result, inline_error};
use edge_vocabulary::{DType, Dims};

use crate::bank::Area;
use crate::cuda::{Kernels, Stream};
use crate::twins::{Difference, Twin};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ElementType {
    /// `f32`.
    F32,
    /// `half::f16`.
    F16,
    /// `i8`.
    I8,
    /// `u8`.
    U8,
    /// `i32`.
    I32,
    /// `i64`.
    I64,
    /// One byte, zero or one, viewed as `u8`.
    Bool,
    /// `f64`.
    F64,
    /// `i16`.
    I16,
    /// `u16`.
    U16,
    /// `u32`.
    U32,
    /// `u64`.
    U64,
}

impl ElementType {
    pub(crate) fn of(dtype: DType) -> Self {
        match dtype {
            DType::F32 => Self::F32,
            DType::F16 => Self::F16,
            DType::I8 => Self::I8,
            DType::U8 => Self::U8,
            DType::I32 => Self::I32,
            DType::I64 => Self::I64,
            DType::Bool => Self::Bool,
            DType::F64 => Self::F64,
            DType::I16 => Self::I16,
            DType::U16 => Self::U16,
            DType::U32 => Self::U32,
            DType::U64 => Self::U64,
        }
    }

    fn dtype(self) -> DType {
        DType::ALL.iter().copied().find(|&dtype| Self::of(dtype) == self).unwrap_or_default()
    }

    /// Bytes in one element.
    pub fn size(self) -> usize {
        self.dtype().size()
    }
}

/// The name that NumPy uses, such as `float32`.
impl fmt::Display for ElementType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.dtype().fmt(formatter)
    }
}

pub(crate) mod sealed {
    pub trait Element: bytemuck::Pod {
        const TYPE: super::ElementType;
    }

    pub trait Key: std::fmt::Debug {
        fn matches(&self, position: usize, name: &str) -> bool;
    }
}

/// A Rust type that a tensor can be viewed as: `f32`, `f64`, `half::f16`, or an integer of up to 64 bits.
pub trait Element: sealed::Element {}

macro_rules! elements {
    ($($type:ty => $variant:ident),+) => {$(
        impl Element for $type {}
        impl sealed::Element for $type {
            const TYPE: ElementType = ElementType::$variant;
        }
    )+};
}
elements!(half::f16 => F16, f32 => F32, f64 => F64);
elements!(i8 => I8, u8 => U8, i16 => I16, u16 => U16, i32 => I32, u32 => U32, i64 => I64, u64 => U64);

/// Picks an input or an output: its name as a `&str`, or its position as a `usize`.
pub trait Key: sealed::Key {}

impl Key for &str {}
impl sealed::Key for &str {
    fn matches(&self, _: usize, name: &str) -> bool {
        *self == name
    }
}

impl Key for usize {}
impl sealed::Key for usize {
    fn matches(&self, position: usize, _: &str) -> bool {
        *self == position
    }
}

/// `role` is "input" or "output".
pub(crate) fn find(ports: &[Port], key: impl Key, role: &str) -> Result<usize> {
    let names = fmt::from_fn(|formatter| formatter.debug_list().entries(ports.iter().map(|port| &port.name)).finish());
    let found = ports.iter().enumerate().position(|(position, port)| key.matches(position, &port.name));
    found
        .ok_or_else(|| inline_error!(InvalidArgument, "the model has no {role} {key:?}\nhelp: its {role}s are {names}"))
}

fn check_type<T: Element>(port: &Port) -> Result<()> {
    let own = ElementType::of(port.dtype);
    if own == T::TYPE || (own, T::TYPE) == (ElementType::Bool, ElementType::U8) {
        return Ok(());
    }
    Err(inline_error!(InvalidArgument, "{:?} holds {own}, not {}", port.name, T::TYPE))
}

/// An input's memory, row-major in the model's own layout. It keeps its contents from run to run.
pub struct Input<'a> {
    pub(crate) port: &'a Port,
    pub(crate) shape: Dims,
    pub(crate) area: &'a mut Area,
    pub(crate) bytes: usize,
    pub(crate) gpu: Option<(&'a Kernels, &'a Stream)>,
    /// On a GPU, the input's other copy.
    pub(crate) other: Option<Twin<'a>>,
    pub(crate) difference: &'a mut Difference,
    pub(crate) cpu: Cpu,
    pub(crate) workspace: &'a mut Workspace,
}

impl<'a> Input<'a> {
    /// The shape that it has now.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The type of its elements.
    pub fn element_type(&self) -> ElementType {
        ElementType::of(self.port.dtype)
    }

    /// The elements, to be written in place. Fails if they are not of type `T`.
    pub fn as_mut_slice<T: Element>(self) -> Result<&'a mut [T]> {
        check_type::<T>(self.port)?;
        Ok(bytemuck::cast_slice_mut(self.as_mut_bytes()))
    }

    /// The elements' bytes, whatever their type.
    pub fn as_mut_bytes(self) -> &'a mut [u8] {
        if let Some((_, stream)) = self.gpu {
            let own = Twin { area: self.area, stream };
            // SAFETY: the input borrows its own copy exclusively, and nobody can borrow the other.
            let caught_up = self.other.map_or(Ok(()), |other| unsafe { self.difference.before_view(own, other) });
            // A frame may be on its way in. A failure of the GPU lasts, so the next run reports it.
            let _ = caught_up.and(stream.settle());
        }
        &mut self.area[..self.bytes]
    }

    /// How many bytes it has. For the C library; not stable.
    #[doc(hidden)]
    pub fn byte_count(&self) -> usize {
        self.bytes
    }

    /// As [`Self::as_mut_bytes`], for a caller that replaces all of them. For the C library; not stable.
    #[doc(hidden)]
    pub fn bytes_to_replace(mut self) -> Result<&'a mut [u8]> {
        self.prepare_overwrite(0..self.bytes)?;
        self.gpu.map(|(_, stream)| stream.settle()).transpose()?;
        Ok(&mut self.area[..self.bytes])
    }

    pub(crate) fn prepare_overwrite(&mut self, range: Range<usize>) -> Result<()> {
        let (Some((_, stream)), Some(other)) = (self.gpu, self.other) else { return Ok(()) };
        // SAFETY: as for `as_mut_bytes`.
        unsafe { self.difference.before_overwrite(range, Twin { area: self.area, stream }, other) }
    }

    /// Copies `values` in. Fails if their type or number is wrong.
    pub fn copy_from<T: Element>(self, values: &[T]) -> Result<()> {
        check_type::<T>(self.port)?;
        let wanted = self.bytes / size_of::<T>();
        if wanted != values.len() {
            return Err(inline_error!(
                InvalidArgument,
                "input {:?} has shape {:?}, so it takes {wanted} values, not {}",
                self.port.name,
                self.shape,
                values.len()
            ));
        }
        self.bytes_to_replace()?.copy_from_slice(bytemuck::cast_slice(values));
        Ok(())
    }
}

/// An output of the last run, row-major in the model's own layout.
pub struct Output<'a> {
    pub(crate) port: &'a Port,
    pub(crate) shape: Dims,
    pub(crate) bytes: &'a [u8],
}

impl<'a> Output<'a> {
    /// The shape that the run gave it.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The type of its elements.
    pub fn element_type(&self) -> ElementType {
        ElementType::of(self.port.dtype)
    }

    /// The elements. Fails if they are not of type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&'a [T]> {
        check_type::<T>(self.port)?;
        Ok(bytemuck::cast_slice(self.bytes))
    }

    /// A copy of the elements, whatever their type. For `edge-run`; not stable.
    #[doc(hidden)]
    pub fn to_numbers(&self) -> Vec<f64> {
        fn all<T: bytemuck::Pod>(bytes: &[u8], convert: fn(T) -> f64) -> Vec<f64> {
            bytemuck::cast_slice(bytes).iter().copied().map(convert).collect()
        }
        match self.element_type() {
            ElementType::F16 => all::<half::f16>(self.bytes, f64::from),
            ElementType::F32 => all::<f32>(self.bytes, f64::from),
            ElementType::F64 => all::<f64>(self.bytes, f64::from),
            ElementType::I8 => all::<i8>(self.bytes, f64::from),
            ElementType::U8 | ElementType::Bool => all::<u8>(self.bytes, f64::from),
            ElementType::I16 => all::<i16>(self.bytes, f64::from),
            ElementType::U16 => all::<u16>(self.bytes, f64::from),
            ElementType::I32 => all::<i32>(self.bytes, f64::from),
            ElementType::U32 => all::<u32>(self.bytes, f64::from),
            ElementType::U64 => all::<u64>(self.bytes, |value| value as f64),
            ElementType::I64 => all::<i64>(self.bytes, |value| value as f64),
        }
    }

    /// The elements' bytes, whatever their type.
    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }
}
