//! Picks the CUDA kernel for a step.

use edge_kernels_cuda::{self as cuda, Gpu, Kernels, Layer, Padded, Tensor};
use edge_plan::op::window_of;
use edge_plan::{Memory, Op, Operand, Step};
use edge_vocabulary::{DType, Refusal, require};

use super::folds::Folded;

pub const IN_LIGHT_LOOP: Refusal = "its loop does too little in a trip to repay a wait for the GPU";
const FINDS: Refusal = "it decides a size, or what runs";

/// What any step needs in order to run on the GPU, and all that a product needs. An error says why it does not.
pub fn admit(step: &Step) -> Result<(), Refusal> {
    require!(step.reason.as_deref() != Some(IN_LIGHT_LOOP), IN_LIGHT_LOOP);
    let [output] = &step.outputs[..] else { return Err(FINDS) };
    require!(!output.dims.contains(&0), "its result is empty");
    let has_counted_channels = |image: &Operand| image.counted.iter().any(|counted| counted.axis == 4);
    let is_window = matches!(step.op, Op::Conv | Op::Pool(_));
    require!(!is_window || !step.operands().any(has_counted_channels), "the number of its channels varies");
    if step.keeps_subnormals {
        return Err("a subnormal number guards it, which the GPU would flush");
    }
    if step.operands().any(|operand| operand.buffer.is_some() && operand.dtype == DType::F64) {
        return Err("float64 is computed on the CPU");
    }
    Ok(())
}

pub(super) fn tensor(operand: &Operand) -> Result<Tensor, Refusal> {
    let steps = operand.shifts.iter().fold(operand.offset, |bits, shift| bits | shift.stride);
    let bytes = (steps as usize).wrapping_mul(operand.dtype.size());
    let counted = operand.counted.iter().map(|own| (own.axis as usize, own.count)).collect();
    Ok(Tensor { layout: operand.layout()?, counted, alignment: 1 << (bytes | Memory::ALIGNMENT).trailing_zeros() })
}

/// Why the step stays on the CPU, if it does.
pub(super) fn refusal(gpu: Gpu, step: &Step) -> Option<Refusal> {
    // Ranking a product's tiles takes long, and always finds one.
    if matches!(step.op, Op::Conv | Op::MatMul | Op::CodedProduct(_)) {
        admit(step).err()
    } else {
        build(gpu, 0, step).err()
    }
}

/// `rank` picks among a product's tiles. An error says why the step stays on the CPU.
pub(super) fn build(gpu: Gpu, rank: usize, step: &Step) -> Result<Kernels, Refusal> {
    admit(step)?;
    let inputs = &step.reads().map(tensor).collect::<Result<Vec<_>, _>>()?;
    let output = &tensor(&step.outputs[0])?;
    // Lowering gives each kind the inputs that it takes.
    let input = || &inputs[0];
    let pair = || [&inputs[0], &inputs[1]];
    let counted_pads = [0, 1, 2].map(|axis| step.counted_pads().find(|own| own.axis == axis).map(|own| own.count));
    let kernel = match &step.op {
        Op::Conv => {
            let [stage] = &step.stages[..] else { return Err("the GPU computes no chain of layers") };
            return Ok(cuda::convolve(gpu, rank, Layer { conv: &stage.conv, counted_pads, inputs, output }));
        }
        Op::MatMul => return Ok(cuda::matmul(gpu, rank, pair(), output)),
        &Op::CodedProduct(coding) => {
            cuda::coded_product(gpu, rank, coding, std::array::from_fn(|slot| &inputs[slot]), output)
        }
        Op::Pool(pool) => {
            cuda::pool(Padded { window: &window_of(&pool.window)?, counted_pads }, pool.pooling(), input(), output)
        }
        Op::Map(map) => cuda::map(&map.program, map.saturates, inputs, output),
        Op::Lookup => cuda::lookup(input(), output),
        Op::Copy => cuda::copy(input(), output),
        Op::Reflow => cuda::reflow(input(), output),
        Op::Interleave => cuda::interleave(pair(), output),
        Op::Reduce(_) | Op::Softmax(_) | Op::Normalize(_) => {
            Folded::beginning_with(step).ok_or("its rows are misshapen")?.fold.kernel()?
        }
        Op::Fold | Op::Phases(_) => return Err("it has its kernel already"),
        &Op::Lrn(response) => cuda::local_response(response, input(), output)?,
        &Op::Resample(axis) => cuda::resample(axis, input(), inputs[1].dims[1], output),
        Op::Gather(indexing) => cuda::gather(indexing.axes(), pair(), output),
        Op::Scatter(indexing) => return cuda::scatter(indexing.axes(), indexing.combine, pair(), output),
        &Op::TopK(ranking) => cuda::top_k(gpu, ranking, input(), output)?,
        Op::CumulativeSum(sum) => cuda::running_sum(sum.axis, sum.exclusive, sum.multiplies, input(), output)?,
        &Op::GridSample(sampling) => cuda::grid_sample(sampling, pair(), output),
        &Op::RoiAlign(alignment) => cuda::roi_align(alignment, [&inputs[0], &inputs[1], &inputs[2]], output),
        &Op::Attention(scoring) => {
            return cuda::attention(gpu, rank, scoring, std::array::from_fn(|slot| &inputs[slot]), output);
        }
        &Op::WriteCount(count) => cuda::write_count(count),
        Op::Random(_) => return Err("random numbers are drawn on the CPU"),
        Op::ResizeTable(_) => return Err("the taps of a resizing are worked out on the CPU"),
        Op::NonZero => return Ok(cuda::nonzero(input(), output, step.sets.ok_or(FINDS)?)),
        &Op::Nms(suppression) => return cuda::suppress(suppression, inputs, output, step.sets.ok_or(FINDS)?),
        Op::ReadCount | Op::Fail(_) | Op::Loop(_) | Op::Repeat => return Err(FINDS),
    };
    Ok(kernel.into())
}
