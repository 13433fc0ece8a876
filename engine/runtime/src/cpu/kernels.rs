//! Picks the kernel for a step. Nothing here allocates, since steps with counted sizes come here on every run.

use edge_kernels_cpu::conv::{
    ChannelsLastPool, Conv, Depthwise, PlanarConv, PlanarPool, QuantizedConv, QuantizedDepthwise, QuantizedWinograd,
    SmallGroups, WideningConv, Winograd,
};
use edge_kernels_cpu::copy::{Interleave, Reflow, StridedCopy};
use edge_kernels_cpu::index::{Gather, NonZero, Scatter};
use edge_kernels_cpu::lrn::Lrn;
use edge_kernels_cpu::nms::Nms;
use edge_kernels_cpu::normalize::Normalize;
use edge_kernels_cpu::rank::TopK;
use edge_kernels_cpu::reduce::Reduce;
use edge_kernels_cpu::resample::Resample;
use edge_kernels_cpu::sample::{GridSample, RoiAlign};
use edge_kernels_cpu::scan::CumulativeSum;
use edge_kernels_cpu::softmax::Softmax;
use edge_kernels_cpu::{Cpu, Kernel, Lookup, Map, MatMul};
use edge_plan::decode::{self, indexing, pooling, quantization};
use edge_plan::op::{self, Packing, window_of};
use edge_plan::{Op, Step};
use edge_vocabulary::{Layout, Refusal, Suppression};

/// Takes a kernel of whichever type was picked.
pub(super) trait Receiver {
    type Result;
    fn receive(self, kernel: impl Kernel + 'static) -> Self::Result;
}

pub(super) fn build<R: Receiver>(
    cpu: Cpu,
    step: &Step,
    inputs: &[Layout],
    output: &Layout,
    to: R,
) -> Result<R::Result, Refusal> {
    let pair = |first, second| [first, second];
    Ok(match (step.op.as_ref().ok_or("the kind of step is unknown")?, inputs) {
        (Op::Conv(conv), _) => {
            let window = window_of(&conv.window)?;
            let epilogue = decode::epilogue(conv)?;
            let packing = Packing::try_from(conv.packing).map_err(|_| "the weights are packed in an unknown way")?;
            let groups = conv.groups as usize;
            match (packing, conv.integer.map(quantization).transpose()?) {
                (Packing::Panels, Some(integer)) => {
                    // A run with counted sizes must not outgrow the scratch that was planned for the largest.
                    let is_fixed = step.inputs.iter().chain([&step.output]).all(|operand| operand.counted.is_empty());
                    let tiled = is_fixed
                        .then(|| QuantizedWinograd::new(cpu, (window, groups), epilogue, integer, inputs, output));
                    match tiled.transpose()?.flatten() {
                        Some(kernel) => to.receive(kernel),
                        None => {
                            to.receive(QuantizedConv::new(cpu, (window, groups), epilogue, integer, inputs, output)?)
                        }
                    }
                }
                (Packing::Depthwise, Some(integer)) => {
                    to.receive(QuantizedDepthwise::new(cpu, window, epilogue, integer, inputs, output)?)
                }
                (_, Some(_)) => return Err("integer weights cannot be packed in this way"),
                (Packing::Panels, _) if cpu.set().widens(output.dtype) => {
                    to.receive(WideningConv::new(cpu, window, groups, epilogue, inputs, output)?)
                }
                (Packing::Panels, _) => match SmallGroups::new(cpu, window, groups, epilogue, inputs, output)? {
                    Some(kernel) => to.receive(kernel),
                    None => to.receive(Conv::new(cpu, window, groups, epilogue, inputs, output)?),
                },
                (Packing::Planar, _) => to.receive(PlanarConv::new(cpu, window, groups, epilogue, inputs, output)?),
                (Packing::Winograd2, _) => to.receive(Winograd::new(cpu, window, 2, epilogue, inputs, output)?),
                (Packing::Winograd4, _) => to.receive(Winograd::new(cpu, window, 4, epilogue, inputs, output)?),
                (Packing::Depthwise, _) => to.receive(Depthwise::new(cpu, window, epilogue, inputs, output)?),
            }
        }
        (Op::Lookup(()), [input, table]) => to.receive(Lookup::new(cpu, pair(input, table), output)?),
        (Op::MatMul(()), [left, right]) => to.receive(MatMul::new(cpu, pair(left, right), output)?),
        (Op::Pool(pool), [input]) if pool.planar => {
            to.receive(PlanarPool::new(cpu, window_of(&pool.window)?, pooling(pool)?, input, output)?)
        }
        (Op::Pool(pool), [input]) => {
            to.receive(ChannelsLastPool::new(cpu, window_of(&pool.window)?, pooling(pool)?, input, output)?)
        }
        (Op::Map(map), _) => to.receive(Map::new(cpu, &decode::program(map)?, map.saturates, inputs, output)?),
        (Op::Copy(()), [input]) => to.receive(StridedCopy::new(cpu, input, output)?),
        (Op::Reflow(()), [input]) => to.receive(Reflow::new(input, output)?),
        (Op::Interleave(()), [first, second]) => to.receive(Interleave::new(cpu, pair(first, second), output)?),
        (&Op::Reduce(reduction), [input]) => to.receive(Reduce::new(cpu, reduction.try_into()?, input, output)?),
        (Op::Softmax(softmax), [input]) => {
            to.receive(Softmax::new(cpu, softmax.axis as usize, softmax.logarithmic, input, output)?)
        }
        (Op::Normalize(norm), _) => to.receive(Normalize::new(cpu, norm.epsilon, norm.centred, inputs, output)?),
        (&Op::Lrn(lrn), [input]) => to.receive(Lrn::new(cpu, decode::response(lrn), input, output)?),
        (&Op::Resample(axis), _) => to.receive(Resample::new(cpu, axis as usize, inputs, output)?),
        (Op::Gather(gather), [data, indices]) => {
            to.receive(Gather::new(indexing(gather), pair(data, indices), output)?)
        }
        (Op::Scatter(scatter), [values, indices]) => {
            let combine = scatter.combine.map(TryInto::try_into).transpose()?;
            to.receive(Scatter::new(indexing(scatter), combine, pair(values, indices), output)?)
        }
        (&Op::TopK(top), [input]) => to.receive(TopK::new(decode::ranking(top), input, output)?),
        (Op::NonZero(()), [input]) => to.receive(NonZero::new(input, output)?),
        (&Op::Nms(op::Nms { centred, most_per_class }), _) => {
            to.receive(Nms::new(cpu, Suppression { centred, most_per_class: most_per_class as usize }, inputs, output)?)
        }
        (Op::CumulativeSum(sum), [input]) => {
            to.receive(CumulativeSum::new(cpu, sum.axis as usize, sum.exclusive, input, output)?)
        }
        (&Op::GridSample(sample), [image, grid]) => {
            to.receive(GridSample::new(cpu, decode::sampling(sample)?, pair(image, grid), output)?)
        }
        (&Op::RoiAlign(align), _) => to.receive(RoiAlign::new(cpu, decode::alignment(align), inputs, output)?),
        _ => return Err("the step has the wrong number of inputs"),
    })
}
