//! Shares a fold's rows out among lanes, and writes the functions that its kernel calls.

use std::cmp::Reverse;
use std::fmt::Write;

use edge_vocabulary::{Binary, DType, Reduction, Refusal, require};

use super::{Access, Fold, Mapping, Resizing, Sweep};
use crate::elementwise::{binary, evaluate};
use crate::extent::Amount;
use crate::module::File;
use crate::parameters::{Parameters, constants, extents, float, repeating, type_name};
use crate::rows::{MANY_ROWS, MOST_IN_TURN};
use crate::tensor::{CHUNK_BYTES, common_power};
use crate::tiles::MOST_SHARED_BYTES;
use crate::{Extent, Kernel, THREADS};

/// The most elements of the data that are read, in all passes, for one that is resized.
const MOST_TAPS: usize = 16;
const PLACE: &str = "const Arguments& arguments, unsigned row, unsigned index";

struct Writer<'a> {
    fold: &'a Fold,
    parameters: Parameters,
    /// The axis that runs lie along, and their length.
    inner: Option<usize>,
    run: usize,
}

impl Fold {
    fn axes(&self, along: bool) -> Vec<usize> {
        (0..self.along.len()).filter(|&axis| self.along[axis] == along && self.extents[axis] != 1.into()).collect()
    }

    fn elements(&self, along: bool) -> Extent {
        self.axes(along).into_iter().map(|axis| &self.extents[axis]).product()
    }

    /// The resizing along the rows, if they are many and each can keep its source in shared memory.
    fn kept_source(&self) -> Option<usize> {
        let [axis] = self.axes(true)[..] else { return None };
        let runs_along = |own: &Resizing| own.positions.tensor.strides[axis] != 0;
        let fits = |&own: &usize| self.resizings[own].length * THREADS * size_of::<f32>() <= MOST_SHARED_BYTES;
        let others_stay =
            |_: &usize| self.data.tensor.strides[axis] == 0 && self.elements(false).most >= MANY_ROWS / 16;
        self.resizings.iter().position(runs_along).filter(fits).filter(others_stay)
    }

    fn passes(&self) -> usize {
        if self.sweep.is_some() { 3 } else { 1 }
    }

    pub fn kernel(&self) -> Result<Kernel, Refusal> {
        let rows = self.elements(false);
        let length = self.elements(true);
        let taps: usize = self.resizings.iter().map(|own| own.taps).product();
        require!(
            self.passes() * taps <= MOST_TAPS || (self.kept_source().is_some() && taps <= 4 * MOST_TAPS),
            "it would resize too often"
        );

        let mut writer = Writer::new(self);
        let runs = length.most / writer.run;
        let is_adjacent = writer.inner.is_some_and(|axis| self.data.tensor.strides[axis] == 1);
        let lanes = match self.kept_source() {
            None if is_adjacent || (length.most >= 32 && rows.typical() < MANY_ROWS) => {
                runs.next_power_of_two().min(32)
            }
            _ => 1,
        };
        let steps = runs.div_ceil(lanes).saturating_mul(self.passes());
        require!(steps <= MOST_IN_TURN, "its rows are too long for the GPU's kernel");
        extents!(writer.parameters, ROWS = rows, LENGTH = length);
        constants!(writer.parameters, LANES = lanes, RUN = writer.run);
        constants!(writer.parameters, SWEEPS = self.sweep.is_some(), REDUCES = self.reduction.is_some());
        writer.add_feed();
        let (name, function) = writer.add_work();
        writer.add_finish();

        let is_alone = self.resizings.is_empty() && self.mappings().iter().all(|own| own.is_none());
        let name = if is_alone && (self.sweep.is_none() || self.reduction.is_none()) { name } else { "cuda-fold" };
        let instructions: usize = self.mappings().into_iter().flatten().map(|own| own.program.len()).sum();
        let cost = 20 * steps * writer.run * (taps + instructions);
        Ok(writer.parameters.kernel(name, (function, File::Folds), Amount::from(rows) * lanes, cost))
    }
}

impl<'a> Writer<'a> {
    /// Adds each access's offsets for a row, and along one.
    fn new(fold: &'a Fold) -> Self {
        let dims = &fold.extents;
        let mut strides: Vec<_> = fold.accesses().map(|access| repeating(&access.tensor)).collect();
        let mut across = fold.axes(false);
        let mut along = fold.axes(true);
        // Shifted copies of one tensor come close together, so that it is read from the cache.
        let widest = |axis: usize| strides[1..].iter().map(|own| own[axis].unsigned_abs()).max();
        across.sort_by_key(|&axis| Reverse((fold.taper.as_ref().and(widest(axis)), strides[0][axis].unsigned_abs())));
        along.sort_by_key(|&axis| Reverse(strides[1][axis].unsigned_abs()));
        let inner = along.last().copied();
        let has_runs = |&axis: &usize| strides[1][axis] == 1 && fold.resizings.is_empty();
        let longest = (CHUNK_BYTES / fold.data.tensor.dtype.size()).min(8);
        let run = inner.filter(has_runs).map_or(1, |axis| common_power([dims[axis].factor, longest]));

        let mut parameters = Parameters::default();
        let is_present = fold.taper.as_ref().map_or("true".into(), |taper| {
            strides.push(taper.strides.clone());
            format!("row{}(arguments, row) < {}", strides.len() - 1, taper.limit)
        });
        let strides: Vec<_> = strides.iter().map(Vec::as_slice).collect();
        parameters.offsets_by("row", &across, dims, &strides);
        parameters.offsets_by("along", &along, dims, &strides);
        parameters.function(
            "bool is_present(const Arguments& arguments, unsigned row)",
            format_args!("return {is_present};"),
        );
        Self { fold, parameters, inner, run }
    }

    fn number(&self, access: &Access) -> usize {
        self.fold.accesses().take_while(|own| !std::ptr::eq(*own, access)).count()
    }

    fn offset(&self, access: &Access) -> String {
        let number = self.number(access);
        format!("({} + row{number}(arguments, row) + along{number}(arguments, index))", access.start)
    }

    fn address(&self, access: &Access) -> String {
        let element = type_name(access.tensor.dtype);
        let operand = access.slot.map_or(format!("out<{element}>()"), |slot| format!("in<{element}>({slot})"));
        format!("arguments.{operand} + {}", self.offset(access))
    }

    /// The type of a run, and the stride within one.
    fn vector(&self, access: &Access, run: usize) -> (String, isize) {
        let inner = self.inner.filter(|_| run > 1);
        let aligned =
            inner.map_or(1, |axis| common_power([access.tensor.aligned_along(axis, run), access.start.unsigned_abs()]));
        let stride = inner.map_or(0, |axis| repeating(&access.tensor)[axis]);
        (format!("Vector<{}, {run}, {aligned}>", type_name(access.tensor.dtype)), stride)
    }

    fn load(&self, access: &Access, run: usize) -> String {
        let (vector, stride) = self.vector(access, run);
        format!("{vector}::load({}, {run}, {stride})", self.address(access))
    }

    /// Statements that turn the run `carried` into `results`, whose type is `vector`.
    fn apply(&self, mapping: Option<&Mapping>, run: usize, vector: &str) -> String {
        let mut text = String::new();
        for (number, input) in mapping.iter().flat_map(|mapping| &mapping.inputs).enumerate() {
            let value = input.as_ref().map_or("carried".into(), |access| self.load(access, run));
            let _ = write!(text, "\n        const auto input{number} = {value};");
        }
        let (body, result) = mapping.map_or((String::new(), "carried.at[lane]".into()), |mapping| {
            evaluate(&mapping.program, mapping.saturates, mapping.dtype)
        });
        text + &format!(
            "
        {vector} results;
#pragma unroll
        for (int lane = 0; lane < {run}; lane++) {{{body}
            results.at[lane] = {result};
        }}"
        )
    }

    /// An expression that sums `element(offset)` over the taps of some resizings.
    fn resized(&self, resizings: &[&Resizing], offset: &str, element: &dyn Fn(&str) -> String) -> String {
        let [outer @ .., last] = resizings else { return element(offset) };
        let slot = last.positions.slot.unwrap_or_default();
        let term = |tap: usize| {
            let at = format!("[{} + {tap}]", self.offset(&last.positions));
            let moved = format!("{offset} + arguments.in<int>({slot}){at} * {}", last.stride);
            format!("arguments.in<float>({}){at} * {}", slot + 1, self.resized(outer, &moved, element))
        };
        format!("({})", (0..last.taps).map(term).collect::<Vec<_>>().join(" + "))
    }

    fn add_feed(&mut self) {
        let Fold { data, resizings, before, .. } = self.fold;
        let element = |offset: &str| format!("({})[{offset}]", self.address(data));
        let mut resizings: Vec<_> = resizings.iter().collect();
        let kept = self.fold.kept_source().map(|own| resizings.remove(own));
        let source =
            kept.map_or("0".into(), |kept| self.resized(&resizings, &format!("position * {}", kept.stride), &element));
        let one = |value: String| format!("Vector<float, 1, 1> carried; carried.at[0] = {value};");
        let read = match kept {
            Some(kept) => one(self.kept_element(kept)),
            None if resizings.is_empty() => format!("const auto carried = {};", self.load(data, self.run)),
            None => one(self.resized(&resizings, "0", &element)),
        };
        let vector = "Vector<Input, RUN, RUN>";
        let body = format!("{read}{} return results;", self.apply(before.as_ref(), self.run, vector));
        let dtype = before.as_ref().map_or(data.tensor.dtype, |mapping| mapping.dtype);
        let parameters = &mut self.parameters;
        constants!(parameters, SOURCE_LENGTH = kept.map_or(0, |kept| kept.length));
        parameters.alias("Input", type_name(dtype));
        parameters.function(
            "float source(const Arguments& arguments, unsigned row, int position)",
            format_args!("const unsigned index = 0; return {source};"),
        );
        parameters.function(format_args!("{vector} feed({PLACE}, Shared kept)"), body);
    }

    fn kept_element(&self, resizing: &Resizing) -> String {
        let slot = resizing.positions.slot.unwrap_or_default();
        let taps = resizing.taps;
        let aligned = common_power([taps, resizing.positions.tensor.alignment / size_of::<f32>()]);
        let table = |kind: &str, slot: usize| {
            format!("load_run<{taps}, {aligned}>(arguments.in<{kind}>({slot}) + {})", self.offset(&resizing.positions))
        };
        format!("weighted_source(kept, {}, {})", table("int", slot), table("float", slot + 1))
    }

    /// Gives the kernel's name and its template.
    fn add_work(&mut self) -> (&'static str, &'static str) {
        if let Some((reduction, dtype)) = self.fold.reduction {
            self.add_reduction(reduction, dtype);
        }
        match self.fold.sweep {
            None => ("cuda-reduce", "reduce"),
            Some(Sweep::Softmax { logarithmic }) => {
                constants!(self.parameters, LOGARITHMIC = logarithmic);
                ("cuda-softmax", "softmax")
            }
            Some(Sweep::Normalize { epsilon, centred, factors, aligned }) => {
                constants!(self.parameters, CENTRED = centred, AFFINE_SLOT = factors, AFFINE_ALIGNED = aligned);
                self.parameters.number("epsilon", epsilon);
                ("cuda-normalize", "normalize")
            }
        }
    }

    fn add_reduction(&mut self, reduction: Reduction, result: DType) {
        let Fold { data, before, between, .. } = self.fold;
        let term = between.as_ref().or(before.as_ref()).map_or(data.tensor.dtype, |mapping| mapping.dtype);
        let is_integer = result != DType::F32;
        let (lowest, highest) = match term {
            DType::Bool => (0, 1),
            DType::U8 => (0, 255),
            signed => (i64::MIN >> (64 - 8 * signed.size()), i64::MAX >> (64 - 8 * signed.size())),
        };
        let (function, integer, number) = match reduction {
            Reduction::Sum | Reduction::Mean => (Binary::Add, 0, 0.0),
            Reduction::Product => (Binary::Mul, 1, 1.0),
            Reduction::Max => (Binary::Max, lowest, f32::NEG_INFINITY),
            Reduction::Min => (Binary::Min, highest, f32::INFINITY),
        };
        let identity = if is_integer { format!("wrapped({integer:#x}ull)") } else { float(number) };
        // A mean of no integers is zero.
        let mean = format!("maximum(extent(arguments, LENGTH()), {}u)", u8::from(is_integer));
        let divisor = if reduction == Reduction::Mean { &mean } else { "1" };
        let combined = binary(function, is_integer, ["a", "b"]);
        let vector = "Vector<Term, RUN, RUN>";
        let weighing = self.apply(between.as_ref(), self.run, vector);
        let parameters = &mut self.parameters;
        parameters.alias("Term", type_name(term));
        parameters.totals("Term", is_integer);
        parameters.alias("Reduced", type_name(result));
        parameters.function("Total identity()", format_args!("return {identity};"));
        parameters.function("Total divisor(const Arguments& arguments)", format_args!("return {divisor};"));
        parameters.function("Total combine(Total a, Total b)", format_args!("return {combined};"));
        parameters.function(
            format_args!("{vector} weigh({PLACE}, const Vector<Input, RUN, RUN>& carried)"),
            format_args!("{weighing} return results;"),
        );
    }

    fn add_finish(&mut self) {
        let Fold { after, output, reduction, .. } = self.fold;
        let (dtype, run) = reduction.map_or((DType::F32, self.run), |(_, dtype)| (dtype, 1));
        let (vector, stride) = self.vector(output, run);
        let body = format!(
            "{} results.store({}, {run}, {stride});",
            self.apply(after.as_ref(), run, &vector),
            self.address(output)
        );
        let carried = format!("Vector<{}, {run}, {run}>", type_name(dtype));
        self.parameters.function(format_args!("void finish({PLACE}, const {carried}& carried)"), body);
    }
}
