//! Kernels that work along one or more axes.

use edge_vocabulary::{Binary, DType, Layout, Ranking, Reduction, Refusal, Response};

use crate::Kernel;
use crate::elementwise::binary;
use crate::module::File;
use crate::parameters::{Parameters, constants, extents, float, type_name};

/// With so many rows, one thread for each fills any GPU.
const MANY_ROWS: usize = 1 << 14;
/// The most steps that one thread may take in turn. Beyond it the CPU is faster.
const MOST_IN_TURN: usize = 1 << 20;

struct Rows {
    parameters: Parameters,
    count: usize,
    length: usize,
    lanes: usize,
}

impl Rows {
    /// `dims` have size one on the axes that rows run along.
    fn new(dims: &[usize], length: usize, is_adjacent: bool, input: &Layout, output: &Layout) -> Self {
        let mut parameters = Parameters::default();
        let count = dims.iter().product();
        parameters.offsets("row", dims, &[&output.strides, &input.strides]);
        Self {
            parameters,
            count,
            length,
            lanes: if length >= 32 && (is_adjacent || count < MANY_ROWS) { 32 } else { 1 },
        }
    }

    fn along(axis: usize, input: &Layout, output: &Layout) -> Self {
        let mut dims = input.dims.clone();
        dims[axis] = 1;
        let mut rows = Self::new(&dims, input.dims[axis], input.strides[axis] == 1, input, output);
        constants!(rows.parameters, INPUT_STRIDE = input.strides[axis], OUTPUT_STRIDE = output.strides[axis]);
        rows
    }

    fn kernel(mut self, name: &'static str, function: &'static str, passes: usize) -> Result<Kernel, Refusal> {
        let steps = self.length.div_ceil(self.lanes).saturating_mul(passes);
        if steps > MOST_IN_TURN {
            return Err("its rows are too long for the GPU's kernel");
        }
        extents!(self.parameters, ROWS = self.count, LENGTH = self.length);
        constants!(self.parameters, LANES = self.lanes);
        Ok(self.parameters.kernel(name, (function, File::Rows), self.count * self.lanes, 20 * steps))
    }
}

pub fn reduce(reduction: Reduction, input: &Layout, output: &Layout) -> Result<Kernel, Refusal> {
    let reduced: Vec<_> =
        input.dims.iter().zip(&output.dims).map(|(&from, &to)| if to == 1 { from } else { 1 }).collect();
    let is_adjacent = reduced.iter().zip(&input.strides).any(|(&size, &stride)| size > 1 && stride == 1);
    let mut rows = Rows::new(&output.dims, reduced.iter().product(), is_adjacent, input, output);
    let is_integer = output.dtype != DType::F32;
    let (lowest, highest) = match input.dtype {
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
    let parameters = &mut rows.parameters;
    parameters.offsets("along", &reduced, &[&input.strides]);
    parameters.totals(input.dtype, is_integer);
    parameters.alias("Output", type_name(output.dtype));
    parameters.function("Total identity()", format_args!("return {identity};"));
    parameters.function("Total divisor(const Arguments& arguments)", format_args!("return {divisor};"));
    parameters.function(
        "Total combine(Total a, Total b)",
        format_args!("return {};", binary(function, is_integer, ["a", "b"])),
    );
    rows.kernel("cuda-reduce", "reduce", 1)
}

pub fn softmax(axis: usize, logarithmic: bool, input: &Layout, output: &Layout) -> Result<Kernel, Refusal> {
    let mut rows = Rows::along(axis, input, output);
    constants!(rows.parameters, LOGARITHMIC = logarithmic);
    rows.kernel("cuda-softmax", "softmax", 3)
}

pub fn normalize(epsilon: f32, centred: bool, input: &Layout, output: &Layout) -> Result<Kernel, Refusal> {
    let mut rows = Rows::along(input.rank() - 1, input, output);
    constants!(rows.parameters, CENTRED = centred);
    rows.parameters.number("epsilon", epsilon);
    rows.kernel("cuda-normalize", "normalize", 3)
}

pub fn local_response(response: Response, input: &Layout, output: &Layout) -> Result<Kernel, Refusal> {
    let mut rows = Rows::along(input.rank() - 1, input, output);
    let Response { size, alpha, beta, bias } = response;
    constants!(rows.parameters, SIZE = size);
    rows.parameters.number("alpha", alpha);
    rows.parameters.number("beta", beta);
    rows.parameters.number("bias", bias);
    rows.kernel("cuda-normalize", "local_response", size)
}

pub fn running_sum(axis: usize, exclusive: bool, input: &Layout, output: &Layout) -> Result<Kernel, Refusal> {
    let mut rows = Rows { lanes: 1, ..Rows::along(axis, input, output) };
    constants!(rows.parameters, EXCLUSIVE = exclusive);
    rows.parameters.totals(input.dtype, input.dtype.is_integer());
    rows.kernel("cuda-scan", "running_sum", 1)
}

pub fn top_k(
    Ranking { axis, smallest, last_wins }: Ranking,
    input: &Layout,
    output: &Layout,
) -> Result<Kernel, Refusal> {
    let mut rows = Rows::along(axis, input, output);
    extents!(rows.parameters, WANTED = output.dims[axis]);
    constants!(rows.parameters, SMALLEST = smallest, LAST_WINS = last_wins);
    rows.parameters.totals(input.dtype, input.dtype.is_integer());
    rows.kernel("cuda-topk", "top_k", output.dims[axis])
}
