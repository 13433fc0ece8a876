//! Picks the CUDA kernel for a step.

use edge_kernels_cuda::{self as cuda, Convolution, Gpu, Kernel};
use edge_plan::op::{Packing, window_of};
use edge_plan::{Memory, Op, Operand, Plan, Step, decode};
use edge_vocabulary::{DType, Layout, Refusal};

/// Whether the step may as well run with every count at its capacity: no result within the counts would change, and
/// every operand would stay in its buffer.
fn works_at_capacity(plan: &Plan, step: &Step) -> bool {
    let fits = |operand: &Operand| {
        let place = |buffer: u32| operand.locate(&operand.layout()?, &plan.buffers[buffer as usize], &[]);
        operand.buffer.is_none_or(|buffer| place(buffer).is_ok())
    };
    let counted_below =
        |operand: &Operand, end: usize| operand.counted.iter().all(|counted| (counted.axis as usize) < end);
    let output = &step.output;
    let rank = step.output.dims.len();
    let sums_are_whole = match &step.op {
        Some(Op::Conv(conv)) => {
            let end = if conv.window.is_empty() { 4 } else { 1 };
            counted_below(&step.inputs[0], end) && step.inputs[0].dims[..end] == output.dims[..end]
        }
        Some(Op::MatMul(())) => {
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

/// An error says why the step stays on the CPU.
pub(super) fn build(gpu: Gpu, tile: Option<usize>, plan: &Plan, step: &Step) -> Result<Kernel, Refusal> {
    const COUNTED: Refusal = "it finds, or works on, a size that depends on the data";
    if step.is_dynamic() && !works_at_capacity(plan, step) {
        return Err(COUNTED);
    }
    if step.keeps_subnormals {
        return Err("a subnormal number guards it, which the GPU would flush");
    }
    if step.operands().any(|operand| operand.buffer.is_some() && operand.dtype() == DType::F64) {
        return Err("float64 is computed on the CPU");
    }
    let inputs = step.inputs.iter().map(Operand::layout).collect::<Result<Vec<Layout>, _>>()?;
    let output = &step.output.layout()?;
    Ok(match (step.op.as_ref().filter(|_| !output.is_empty()).ok_or(COUNTED)?, &inputs[..]) {
        (Op::Conv(conv), [input, ..]) => {
            let start = step.inputs[0].offset as usize * input.dtype.size();
            let convolution = Convolution {
                window: window_of(&conv.window)?,
                groups: conv.groups as usize,
                is_depthwise: conv.packing() == Packing::Depthwise,
                epilogue: decode::epilogue(conv)?,
                quantization: conv.integer.map(decode::quantization).transpose()?,
                input_alignment: 1 << (start | Memory::ALIGNMENT).trailing_zeros(),
            };
            cuda::convolve(gpu, tile, &convolution, &inputs, output)
        }
        (Op::MatMul(()), [left, right]) => cuda::matmul(gpu, tile, [left, right], output),
        (Op::Pool(pool), [input]) => cuda::pool(&window_of(&pool.window)?, decode::pooling(pool)?, input, output),
        (Op::Map(map), _) => cuda::map(&decode::program(map)?, map.saturates, &inputs, output),
        (Op::Lookup(()), [input, _]) => cuda::lookup(input, output),
        (Op::Copy(()), [input]) => cuda::copy(input, output),
        (Op::Reflow(()), [input]) => cuda::reflow(input, output),
        (Op::Interleave(()), _) => cuda::interleave(&inputs, output),
        (&Op::Reduce(reduction), [input]) => cuda::reduce(reduction.try_into()?, input, output)?,
        (Op::Softmax(softmax), [input]) => cuda::softmax(softmax.axis as usize, softmax.logarithmic, input, output)?,
        (Op::Normalize(norm), [input, ..]) => cuda::normalize(norm.epsilon, norm.centred, input, output)?,
        (&Op::Lrn(lrn), [input]) => cuda::local_response(decode::response(lrn), input, output)?,
        (&Op::Resample(axis), [input, positions, _]) => cuda::resample(axis as usize, input, positions.dims[1], output),
        (Op::Gather(gather), [data, indices]) => cuda::gather(decode::indexing(gather), [data, indices], output),
        (Op::Scatter(scatter), [values, indices]) => {
            let combine = scatter.combine.map(TryInto::try_into).transpose()?;
            cuda::scatter(decode::indexing(scatter), combine, [values, indices], output)?
        }
        (&Op::TopK(top), [input]) => cuda::top_k(decode::ranking(top), input, output)?,
        (Op::CumulativeSum(sum), [input]) => cuda::running_sum(sum.axis as usize, sum.exclusive, input, output)?,
        (&Op::GridSample(sample), [image, grid]) => cuda::grid_sample(decode::sampling(sample)?, [image, grid], output),
        (&Op::RoiAlign(align), [image, regions, batches]) => {
            cuda::roi_align(decode::alignment(align), [image, regions, batches], output)
        }
        _ => return Err(COUNTED),
    })
}
