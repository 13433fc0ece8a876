//! Picks the CUDA kernel for a step.

use edge_kernels_cuda::{self as cuda, Gpu, Kernels, Tensor};
use edge_plan::op::window_of;
use edge_plan::{Memory, Op, Operand, Plan, Step};
use edge_vocabulary::{DType, Refusal};

use super::folds::Folded;

/// Whether the step may as well run with every count at its capacity: no result within the counts would change, and
/// every operand would stay in its buffer.
fn works_at_capacity(plan: &Plan, step: &Step, output: &Operand) -> bool {
    let fits = |operand: &Operand| {
        let place = |buffer: u32| operand.locate(&operand.layout()?, &plan.buffers[buffer as usize], &[]);
        operand.buffer.is_none_or(|buffer| place(buffer).is_ok())
    };
    let counted_below =
        |operand: &Operand, end: usize| operand.counted.iter().all(|counted| (counted.axis as usize) < end);
    let rank = output.dims.len();
    let sums_are_whole = match &step.stages[..] {
        [stage] => {
            let end = if stage.spatial_axes == 0 { 4 } else { 1 };
            [&step.inputs[0], output].iter().all(|image| counted_below(image, end))
                && step.inputs[0].dims[..end] == output.dims[..end]
        }
        [] if step.op == Op::MatMul => {
            let agrees = |operand: &Operand| {
                operand.counted.iter().all(|counted| {
                    output.counted.contains(counted)
                        && operand.dims[counted.axis as usize] == output.dims[counted.axis as usize]
                })
            };
            counted_below(&step.inputs[0], rank - 1)
                && step.inputs[1].counted.iter().all(|counted| counted.axis as usize != rank - 2)
                && step.inputs.iter().all(agrees)
        }
        _ => false,
    };
    sums_are_whole && step.operands().all(fits)
}

pub(super) const IN_LOOP: Refusal = "loops run on the CPU";
const COUNTED: Refusal = "it finds, or works on, a size that depends on the data";

/// What any step needs in order to run on the GPU, and all that a product needs. An error says why it does not.
pub fn admit(plan: &Plan, step: &Step) -> Result<(), Refusal> {
    let [output] = &step.outputs[..] else { return Err(COUNTED) };
    if output.dims.contains(&0) || (step.is_dynamic() && !works_at_capacity(plan, step, output)) {
        return Err(COUNTED);
    }
    if step.keeps_subnormals {
        return Err("a subnormal number guards it, which the GPU would flush");
    }
    if step.operands().any(|operand| operand.buffer.is_some() && operand.dtype == DType::F64) {
        return Err("float64 is computed on the CPU");
    }
    Ok(())
}

pub(super) fn tensor(operand: &Operand) -> Result<Tensor, Refusal> {
    let start = operand.offset as usize * operand.dtype.size();
    Ok(Tensor { layout: operand.layout()?, alignment: 1 << (start | Memory::ALIGNMENT).trailing_zeros() })
}

/// Why the step stays on the CPU, if it does.
pub(super) fn refusal(gpu: Gpu, plan: &Plan, step: &Step) -> Option<Refusal> {
    // Ranking a product's tiles takes long, and always finds one.
    if matches!(step.op, Op::Conv | Op::MatMul) { admit(plan, step).err() } else { build(gpu, 0, plan, step).err() }
}

/// `rank` picks among a product's tiles. An error says why the step stays on the CPU.
pub(super) fn build(gpu: Gpu, rank: usize, plan: &Plan, step: &Step) -> Result<Kernels, Refusal> {
    admit(plan, step)?;
    let inputs = &step.reads().map(tensor).collect::<Result<Vec<_>, _>>()?;
    let output = &tensor(&step.outputs[0])?;
    // Lowering gives each kind the inputs that it takes.
    let input = || &inputs[0];
    let pair = || [&inputs[0], &inputs[1]];
    let kernel = match &step.op {
        Op::Conv => {
            let [stage] = &step.stages[..] else { return Err("the GPU computes no chain of layers") };
            return Ok(cuda::convolve(gpu, rank, &stage.conv, inputs, output));
        }
        Op::MatMul => return Ok(cuda::matmul(gpu, rank, pair(), output)),
        Op::Pool(pool) => cuda::pool(&window_of(&pool.window)?, pool.pooling(), input(), output),
        Op::Map(map) => cuda::map(&map.program, map.saturates, inputs, output),
        Op::Lookup => cuda::lookup(input(), output),
        Op::Copy => cuda::copy(input(), output),
        Op::Reflow => cuda::reflow(input(), output),
        Op::Interleave => cuda::interleave(pair(), output),
        Op::Reduce(_) | Op::Softmax(_) | Op::Normalize(_) => {
            Folded::beginning_with(step).ok_or("its rows are misshapen")?.fold.kernel()?
        }
        Op::Fold => return Err("it has its kernel already"),
        &Op::Lrn(response) => cuda::local_response(response, input(), output)?,
        &Op::Resample(axis) => cuda::resample(axis, input(), inputs[1].dims[1], output),
        Op::Gather(indexing) => cuda::gather(indexing.axes(), pair(), output),
        Op::Scatter(indexing) => cuda::scatter(indexing.axes(), indexing.combine, pair(), output)?,
        &Op::TopK(ranking) => cuda::top_k(ranking, input(), output)?,
        Op::CumulativeSum(sum) => cuda::running_sum(sum.axis, sum.exclusive, input(), output)?,
        &Op::GridSample(sampling) => cuda::grid_sample(sampling, pair(), output),
        &Op::RoiAlign(alignment) => cuda::roi_align(alignment, [&inputs[0], &inputs[1], &inputs[2]], output),
        &Op::Attention(scoring) => {
            return cuda::attention(gpu, rank, scoring, std::array::from_fn(|slot| &inputs[slot]), output);
        }
        Op::Loop(_) | Op::Repeat => return Err(IN_LOOP),
        Op::Random(_) => return Err("random numbers are drawn on the CPU"),
        Op::NonZero | Op::Nms(_) | Op::ResizeTable(_) | Op::ReadCount | Op::WriteCount(_) | Op::Fail(_) => {
            return Err(COUNTED);
        }
    };
    Ok(kernel.into())
}
