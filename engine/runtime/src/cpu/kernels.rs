//! Picks the kernel for a step. Nothing here allocates, since steps with counted sizes come here on every run.

use edge_kernels_cpu::attention::Attention;
use edge_kernels_cpu::conv::Algorithm;
use edge_kernels_cpu::copy::{Interleave, StridedCopy};
use edge_kernels_cpu::index::{Gather, NonZero, Scatter};
use edge_kernels_cpu::lrn::Lrn;
use edge_kernels_cpu::nms::Nms;
use edge_kernels_cpu::normalize::Normalize;
use edge_kernels_cpu::random::Random;
use edge_kernels_cpu::rank::TopK;
use edge_kernels_cpu::reduce::Reduce;
use edge_kernels_cpu::resample::Resample;
use edge_kernels_cpu::resize_table::FillTable;
use edge_kernels_cpu::sample::{GridSample, RoiAlign};
use edge_kernels_cpu::scan::CumulativeSum;
use edge_kernels_cpu::softmax::Softmax;
use edge_kernels_cpu::{
    ChannelsLastPool, CodedProduct, Cpu, Delivery, Lookup, MAX_SCRATCH_BYTES, Map, MatMul, PlanarPool, reflow,
};
use edge_plan::op::{add_pads, window_of};
use edge_plan::{Op, Step};
use edge_vocabulary::{Convolution, Layout, Refusal, Window};

fn exactly<const N: usize>(inputs: &[Layout]) -> Result<[&Layout; N], Refusal> {
    inputs.as_array().map(<[Layout; N]>::each_ref).ok_or("the step has the wrong number of inputs")
}

/// `inputs` are all that the step reads, and `algorithm` is the one that opening chose for a convolution.
pub(super) fn build(
    cpu: Cpu,
    step: &Step,
    algorithm: Option<&Algorithm>,
    counts: &[i64],
    inputs: &[Layout],
    output: &Layout,
    to: Delivery,
) -> Result<(), Refusal> {
    let input = || exactly(inputs).map(|[input]| input);
    let padded = |mut window: Window| add_pads(&mut window, &mut step.counted_pads(), counts).map(|()| window);
    match &step.op {
        Op::Conv => {
            let (algorithm, stage) = algorithm.zip(step.stages.first()).ok_or("a convolution has no stage")?;
            algorithm.build(
                cpu,
                &Convolution { window: padded(stage.conv.window)?, ..stage.conv },
                inputs,
                output,
                to,
            )?;
        }
        Op::Lookup => to.send(Lookup::new(cpu, exactly(inputs)?, output)?),
        Op::MatMul => to.send(MatMul::new(cpu, exactly(inputs)?, output)?),
        &Op::CodedProduct(coding) => to.send(CodedProduct::new(cpu, coding, exactly(inputs)?, output)?),
        &Op::Attention(scoring) => to.send(Attention::new(cpu, scoring, exactly(inputs)?, output)?),
        Op::Pool(pool) if pool.planar => {
            to.send(PlanarPool::new(cpu, padded(window_of(&pool.window)?)?, pool.pooling(), input()?, output)?)
        }
        Op::Pool(pool) => {
            to.send(ChannelsLastPool::new(cpu, padded(window_of(&pool.window)?)?, pool.pooling(), input()?, output)?)
        }
        Op::Map(map) => to.send(Map::new(cpu, &map.program, map.saturates, inputs, output)?),
        Op::Copy => to.send(StridedCopy::new(cpu, input()?, output)?),
        Op::Reflow => reflow::build(cpu, input()?, output, to)?,
        Op::Interleave => to.send(Interleave::new(cpu, exactly(inputs)?, output)?),
        &Op::Reduce(reduction) => to.send(Reduce::new(cpu, reduction, input()?, output)?),
        Op::Softmax(softmax) => to.send(Softmax::new(cpu, softmax.axis, softmax.logarithmic, input()?, output)?),
        Op::Normalize(norm) => to.send(Normalize::new(cpu, norm.epsilon, norm.centred, inputs, output)?),
        &Op::Lrn(response) => to.send(Lrn::new(cpu, response, input()?, output)?),
        &Op::Resample(axis) => to.send(Resample::new(cpu, axis, inputs, output)?),
        &Op::ResizeTable(table) => to.send(FillTable::new(table, input()?, output)?),
        &Op::Random(stream) => to.send(Random::new(stream, input()?, output)?),
        Op::Gather(indexing) => to.send(Gather::new(indexing.axes(), exactly(inputs)?, output)?),
        Op::Scatter(indexing) => to.send(Scatter::new(indexing.axes(), indexing.combine, exactly(inputs)?, output)?),
        &Op::TopK(ranking) => to.send(TopK::new(ranking, input()?, output)?),
        Op::NonZero => to.send(NonZero::new(input()?, output)?),
        &Op::Nms(suppression) => to.send(Nms::new(cpu, suppression, inputs, output)?),
        Op::CumulativeSum(sum) => {
            to.send(CumulativeSum::new(cpu, sum.axis, sum.exclusive, sum.multiplies, input()?, output)?)
        }
        &Op::GridSample(sampling) => to.send(GridSample::new(cpu, sampling, exactly(inputs)?, output)?),
        &Op::RoiAlign(alignment) => to.send(RoiAlign::new(cpu, alignment, inputs, output)?),
        Op::Fold | Op::Phases(_) => return Err("only a GPU computes it"),
        Op::ReadCount | Op::WriteCount(_) | Op::Fail(_) | Op::Loop(_) | Op::Repeat => {
            return Err("the executor does this step itself");
        }
    }
    Ok(())
}

/// How a kind runs when its sizes are known only during the run.
pub(super) enum WithCounts {
    /// The executor does it, with no kernel.
    Control,
    /// Its kernel needs at most so much scratch, or what it needs at capacity if that is more. Its capacities may
    /// disagree, and then there is no such kernel to ask. A convolution's algorithm has a bound of its own.
    Scratch(usize),
}

pub(super) fn with_counts(cpu: Cpu, op: &Op, inputs: &[Layout], output: &Layout) -> WithCounts {
    let longest = inputs.iter().flat_map(|layout| layout.dims.iter().copied()).max().unwrap_or(0);
    match op {
        Op::ReadCount | Op::WriteCount(_) | Op::Fail(_) | Op::Loop(_) | Op::Repeat => WithCounts::Control,
        Op::Nms(_) => WithCounts::Scratch(MAX_SCRATCH_BYTES.max(Nms::scratch_for(longest))),
        Op::TopK(ranking) => {
            WithCounts::Scratch(TopK::scratch_bound(output.dims.get(ranking.axis).copied().unwrap_or(0)))
        }
        Op::Attention(_) => WithCounts::Scratch(Attention::scratch_bound(cpu, inputs)),
        Op::MatMul | Op::CodedProduct(_) => WithCounts::Scratch(MatMul::scratch_bound()),
        Op::Pool(pool) => {
            let window = window_of(&pool.window).ok().filter(|window| window.check().is_ok()).unwrap_or_default();
            WithCounts::Scratch(if pool.planar { PlanarPool::scratch_bound } else { ChannelsLastPool::scratch_bound }(
                &window,
            ))
        }
        Op::Conv
        | Op::Map(_)
        | Op::Copy
        | Op::Reflow
        | Op::Interleave
        | Op::Reduce(_)
        | Op::Softmax(_)
        | Op::Normalize(_)
        | Op::Lrn(_)
        | Op::Resample(_)
        | Op::ResizeTable(_)
        | Op::Random(_)
        | Op::Gather(_)
        | Op::Scatter(_)
        | Op::NonZero
        | Op::CumulativeSum(_)
        | Op::GridSample(_)
        | Op::RoiAlign(_)
        | Op::Fold
        | Op::Phases(_)
        | Op::Lookup => WithCounts::Scratch(MAX_SCRATCH_BYTES),
    }
}
