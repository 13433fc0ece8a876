//! Picks the kernel for a step. Nothing here allocates, since steps with counted sizes come here on every run.

use edge_kernels_cpu::conv::{
    Conv, Depthwise, Epilogue, Pool, Pooling, Quantisation, QuantisedConv, QuantisedDepthwise, Requantisation,
    Rounding, WideningConv, Winograd,
};
use edge_kernels_cpu::copy::{Interleave, Reflow, StridedCopy};
use edge_kernels_cpu::index::{Gather, Indexing, NonZero, Scatter};
use edge_kernels_cpu::lookup::Lookup;
use edge_kernels_cpu::lrn::{Lrn, Response};
use edge_kernels_cpu::map::{Function, Instruction, MAX_INSTRUCTIONS, Map};
use edge_kernels_cpu::matmul::MatMul;
use edge_kernels_cpu::nms::{Nms, Suppression};
use edge_kernels_cpu::normalize::Normalize;
use edge_kernels_cpu::rank::{Ranking, TopK};
use edge_kernels_cpu::reduce::Reduce;
use edge_kernels_cpu::resample::Resample;
use edge_kernels_cpu::sample::{Alignment, GridSample, RoiAlign, Sampling};
use edge_kernels_cpu::scan::CumulativeSum;
use edge_kernels_cpu::softmax::Softmax;
use edge_kernels_cpu::{Cpu, Kernel, Layout, Refusal};
use edge_plan::op::{self, Action, Packing, window_of};
use edge_plan::{Op, Step};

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
            let activation = conv.activation.map(function).transpose()?;
            let (window, epilogue) =
                (window_of(&conv.window)?, Epilogue { activation, residual_last: conv.residual_last });
            let packing = Packing::try_from(conv.packing).map_err(|_| "the weights are packed in an unknown way")?;
            let groups = conv.groups as usize;
            match (packing, conv.integer.map(quantisation).transpose()?) {
                (Packing::Panels, Some(integer)) => {
                    to.receive(QuantisedConv::new(cpu, (window, groups), epilogue, integer, inputs, output)?)
                }
                (Packing::Depthwise, Some(integer)) => {
                    to.receive(QuantisedDepthwise::new(cpu, window, epilogue, integer, inputs, output)?)
                }
                (_, Some(_)) => return Err("integer weights cannot be packed in this way"),
                (Packing::Panels, _) if cpu.set().widens(output.dtype) => {
                    to.receive(WideningConv::new(cpu, window, groups, epilogue, inputs, output)?)
                }
                (Packing::Panels, _) => to.receive(Conv::new(cpu, window, groups, epilogue, inputs, output)?),
                (Packing::Winograd2, _) => to.receive(Winograd::new(cpu, window, 2, epilogue, inputs, output)?),
                (Packing::Winograd4, _) => to.receive(Winograd::new(cpu, window, 4, epilogue, inputs, output)?),
                (Packing::Depthwise, _) => to.receive(Depthwise::new(cpu, window, epilogue, inputs, output)?),
            }
        }
        (Op::Lookup(()), [input, table]) => to.receive(Lookup::new(cpu, pair(input, table), output)?),
        (Op::MatMul(()), [left, right]) => to.receive(MatMul::new(cpu, pair(left, right), output)?),
        (Op::Pool(pool), [input]) => {
            to.receive(Pool::new(cpu, window_of(&pool.window)?, pooling(pool)?, input, output)?)
        }
        (Op::Map(map), _) if map.program.len() <= MAX_INSTRUCTIONS => {
            let program: heapless::Vec<_, MAX_INSTRUCTIONS> =
                map.program.iter().map(instruction).collect::<Result<_, _>>()?;
            to.receive(Map::new(cpu, &program, map.saturates, inputs, output)?)
        }
        (Op::Copy(()), [input]) => to.receive(StridedCopy::new(cpu, input, output)?),
        (Op::Reflow(()), [input]) => to.receive(Reflow::new(input, output)?),
        (Op::Interleave(()), [first, second]) => to.receive(Interleave::new(cpu, pair(first, second), output)?),
        (&Op::Reduce(reduction), [input]) => to.receive(Reduce::new(cpu, reduction.try_into()?, input, output)?),
        (Op::Softmax(softmax), [input]) => {
            to.receive(Softmax::new(cpu, softmax.axis as usize, softmax.logarithmic, input, output)?)
        }
        (Op::Normalize(norm), _) => to.receive(Normalize::new(cpu, norm.epsilon, norm.centred, inputs, output)?),
        (&Op::Lrn(op::Lrn { size, alpha, beta, bias }), [input]) => {
            to.receive(Lrn::new(cpu, Response { size: size as usize, alpha, beta, bias }, input, output)?)
        }
        (&Op::Resample(axis), _) => to.receive(Resample::new(cpu, axis as usize, inputs, output)?),
        (Op::Gather(gather), [data, indices]) => {
            to.receive(Gather::new(indexing(gather), pair(data, indices), output)?)
        }
        (Op::Scatter(scatter), [values, indices]) => {
            let combine = scatter.combine.map(TryInto::try_into).transpose()?;
            to.receive(Scatter::new(indexing(scatter), combine, pair(values, indices), output)?)
        }
        (&Op::TopK(op::TopK { axis, smallest, last_wins }), [input]) => {
            to.receive(TopK::new(Ranking { axis: axis as usize, smallest, last_wins }, input, output)?)
        }
        (Op::NonZero(()), [input]) => to.receive(NonZero::new(input, output)?),
        (&Op::Nms(op::Nms { centred, most_per_class }), _) => {
            to.receive(Nms::new(cpu, Suppression { centred, most_per_class: most_per_class as usize }, inputs, output)?)
        }
        (Op::CumulativeSum(sum), [input]) => {
            to.receive(CumulativeSum::new(sum.axis as usize, sum.exclusive, input, output)?)
        }
        (&Op::GridSample(op::GridSample { interpolation, border, align_corners }), [image, grid]) => {
            let sampling =
                Sampling { interpolation: interpolation.try_into()?, border: border.try_into()?, align_corners };
            to.receive(GridSample::new(cpu, sampling, pair(image, grid), output)?)
        }
        (&Op::RoiAlign(op::RoiAlign { maximum, half_pixel, samples, scale }), _) => to.receive(RoiAlign::new(
            cpu,
            Alignment { maximum, half_pixel, samples: samples as usize, scale },
            inputs,
            output,
        )?),
        _ => return Err("the step has the wrong number of inputs or instructions"),
    })
}

fn byte(zero: u32) -> Result<u8, Refusal> {
    zero.try_into().map_err(|_| "a zero point is out of range")
}

fn quantisation(integer: op::Integer) -> Result<Quantisation, Refusal> {
    let op::Integer { input_zero, narrow_weights, asymmetric, rounding, residual, output } = integer;
    let scaling = Requantisation {
        rounding: rounding.map(|op::Scaling { factor, zero }| Rounding {
            low: -(zero as f32),
            high: 255.0 - zero as f32,
            scale: factor,
        }),
        residual_scale: residual.factor,
        residual_zero: byte(residual.zero)?,
        output_scale: output.factor,
        output_zero: byte(output.zero)?,
    };
    Ok(Quantisation { input_zero: byte(input_zero)?, narrow_weights, asymmetric, scaling })
}

fn pooling(pool: &op::Pool) -> Result<Pooling, Refusal> {
    let mut counted_pads = [[0; 2]; 3];
    for (pads, axis) in counted_pads.iter_mut().rev().zip(pool.window.iter().rev()).filter(|_| pool.counts_padding) {
        *pads = [axis.pad_before, axis.pad_after].map(|pad| pad.max(0) as usize);
    }
    let output = pool.output.unwrap_or(op::Scaling { factor: 1.0, zero: 0 });
    let (scale, zeros) = (output.factor, [byte(pool.input_zero)?, byte(output.zero)?]);
    Ok(if pool.average { Pooling::Average { counted_pads, scale, zeros } } else { Pooling::Max })
}

fn function(function: op::Function) -> Result<Function, Refusal> {
    Ok(Function::new(function.kind.try_into()?, function.alpha, function.beta))
}

fn indexing(indexing: &op::Indexing) -> Indexing<'_> {
    Indexing { indexed: &indexing.indexed, follows: &indexing.follows }
}

fn instruction(instruction: &op::Instruction) -> Result<Instruction, Refusal> {
    let at = |operand: u32| operand as usize;
    Ok(match (instruction.action, &instruction.operands[..]) {
        (Some(Action::LoadFloat(input)), []) => Instruction::Load { input: at(input), integer: false },
        (Some(Action::LoadInteger(input)), []) => Instruction::Load { input: at(input), integer: true },
        (Some(Action::Constant(bits)), []) => Instruction::Constant(f32::from_bits(bits)),
        (Some(Action::Unary(unary)), &[a]) => Instruction::Unary(function(unary)?, at(a)),
        (Some(Action::Binary(binary)), &[a, b]) => Instruction::Binary(binary.try_into()?, [a, b].map(at)),
        (Some(Action::Select(())), &[test, a, b]) => Instruction::Select([test, a, b].map(at)),
        (Some(Action::Cast(dtype)), &[a]) => Instruction::Cast(dtype.try_into()?, at(a)),
        _ => return Err("an instruction is unknown or has the wrong number of operands"),
    })
}
