//! Kernels that work along one axis, apart from the folds.

use edge_vocabulary::{Ranking, Refusal, Response};

use crate::extent::Amount;
use crate::module::File;
use crate::parameters::{Parameters, constants, extents};
use crate::{Extent, Gpu, Kernel, Tensor};

/// With so many rows, one thread for each fills any GPU.
pub(crate) const MANY_ROWS: usize = 1 << 14;
/// The most steps that one thread may take in turn. Beyond it the CPU is faster.
pub(crate) const MOST_IN_TURN: usize = 1 << 20;

/// The longest row whose elements may each be compared with all the others.
const MOST_COMPARED: usize = 1 << 15;

struct Rows {
    parameters: Parameters,
    count: Extent,
    length: Extent,
    lanes: usize,
}

impl Rows {
    fn along(axis: usize, input: &Tensor, output: &Tensor) -> Self {
        let mut parameters = Parameters::default();
        let mut dims = input.extents();
        let length = std::mem::replace(&mut dims[axis], 1.into());
        let count: Extent = dims.iter().product();
        parameters.offsets("row", &dims, &[&output.strides, &input.strides]);
        constants!(parameters, INPUT_STRIDE = input.strides[axis], OUTPUT_STRIDE = output.strides[axis]);
        let lanes = if length.most >= 32 && (input.strides[axis] == 1 || count.typical() < MANY_ROWS) { 32 } else { 1 };
        Self { parameters, count, length, lanes }
    }

    fn kernel(mut self, name: &'static str, function: &'static str, passes: usize) -> Result<Kernel, Refusal> {
        let steps = self.length.most.div_ceil(self.lanes).saturating_mul(passes);
        if steps > MOST_IN_TURN {
            return Err("its rows are too long for the GPU's kernel");
        }
        extents!(self.parameters, ROWS = self.count, LENGTH = self.length);
        constants!(self.parameters, LANES = self.lanes);
        Ok(self.parameters.kernel(name, (function, File::Rows), Amount::from(self.count) * self.lanes, 20 * steps))
    }
}

pub fn local_response(response: Response, input: &Tensor, output: &Tensor) -> Result<Kernel, Refusal> {
    let mut rows = Rows::along(input.rank() - 1, input, output);
    let Response { size, alpha, beta, bias } = response;
    constants!(rows.parameters, SIZE = size);
    rows.parameters.number("alpha", alpha);
    rows.parameters.number("beta", beta);
    rows.parameters.number("bias", bias);
    rows.kernel("cuda-normalize", "local_response", size)
}

pub fn running_sum(
    axis: usize,
    exclusive: bool,
    multiplies: bool,
    input: &Tensor,
    output: &Tensor,
) -> Result<Kernel, Refusal> {
    let mut rows = Rows { lanes: 1, ..Rows::along(axis, input, output) };
    constants!(rows.parameters, EXCLUSIVE = exclusive, MULTIPLIES = multiplies);
    rows.parameters.input_and_totals(input.dtype);
    rows.kernel("cuda-scan", "running_sum", 1)
}

pub fn top_k(
    gpu: Gpu,
    Ranking { axis, smallest, last_wins }: Ranking,
    input: &Tensor,
    output: &Tensor,
) -> Result<Kernel, Refusal> {
    let mut rows = Rows::along(axis, input, output);
    extents!(rows.parameters, WANTED = output.extent(axis));
    constants!(rows.parameters, SMALLEST = smallest, LAST_WINS = last_wins);
    rows.parameters.input_and_totals(input.dtype);
    let are_few = rows.count.typical() <= 2 * gpu.multiprocessors as usize;
    if are_few && output.dims[axis] >= 4 && (256..=MOST_COMPARED).contains(&rows.length.most) {
        let Rows { mut parameters, count, length, .. } = rows;
        extents!(parameters, ROWS = count, LENGTH = length);
        let threads = Amount::from(count * &length) * 32;
        return Ok(parameters.kernel("cuda-topk", ("top_k_by_counting", File::Rows), threads, length.most / 2));
    }
    rows.kernel("cuda-topk", "top_k", output.dims[axis])
}
