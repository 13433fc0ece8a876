//! Joins neighbouring layers into chains, wherever that moves fewer bytes past the cache.

use edge_kernels_cpu::conv::cheapest;
use edge_plan::op::{PoolStep, window_of};
use edge_plan::{Intermediate, Op, Operand, Plan, Stage, Step};
use edge_runtime::{Bands, Link, MOST_STAGES};
use edge_vocabulary::{Convolution, Layout, Processor, Window};

use crate::Probe;
use crate::joining::{Neighbours, replace_steps};
use crate::lower::shape_of;

/// Of a result that a window slides over. With fewer, threads would compute too many of them twice.
const LEAST_OVERLAPPED_ROWS: usize = 24;

/// A step that could be a stage.
struct Candidate {
    stage: Stage,
    input: Layout,
    link: Link,
}

fn bytes(layout: &Layout) -> usize {
    layout.len() * layout.dtype.size()
}

/// Whether only the batch, the height and the width are counted, and the last row's window meets the input whatever the
/// stride leaves over.
fn suits_every_size(window: &Window, input: &Operand, output: &Operand) -> bool {
    const HEIGHT: usize = 2;
    let has_count =
        |axis: usize| [input, output].iter().flat_map(|image| &image.counted).any(|own| own.axis as usize == axis);
    let latest_start = output.dims[HEIGHT] as isize * window.stride[1] as isize - 1 - window.pad[1];
    !has_count(1) && !has_count(4) && (!has_count(HEIGHT) || latest_start < input.dims[HEIGHT] as isize)
}

/// None unless it is a convolution or a max pooling.
pub fn as_stage(step: &Step) -> Option<Stage> {
    match (&step.op, &step.stages[..]) {
        (Op::Pool(PoolStep { window, average: false, planar: false, .. }), _) => {
            let conv = Convolution { window: window_of(window).ok()?, ..Convolution::default() };
            Some(Stage { conv, is_max_pool: true, counted_pads: step.counted_pads().collect(), ..Stage::default() })
        }
        (_, [stage]) if !stage.is_matmul => Some(stage.clone()),
        _ => None,
    }
}

impl Candidate {
    fn of(step: &Step, processor: Processor) -> Option<Self> {
        let (input, output) = step.inputs.first().zip(step.outputs.first())?;
        let stage = as_stage(step)?;
        if !stage.is_max_pool {
            let shape = shape_of(&stage.conv, input, output).ok()?;
            cheapest(processor, &shape, &|layout| layout.packing == stage.conv.packing)
                .filter(|own| own.suits_bands)?;
        }
        if step.is_dynamic() && !suits_every_size(&stage.conv.window, input, output) {
            return None;
        }
        let weight_bytes = step.weights().filter_map(|weights| weights.layout().ok()).map(|own| bytes(&own)).sum();
        let link = Link { window: stage.conv.window, output: output.layout().ok()?, weight_bytes };
        Some(Self { stage, input: input.layout().ok()?, link })
    }
}

/// Whether the second step alone reads what the first writes, and both run and are reported alike.
pub fn hands_over(neighbours: &Neighbours, [first, second]: [&Step; 2]) -> bool {
    let ([result], [input, ..]) = (&first.outputs[..], &second.inputs[..]) else { return false };
    let manner = |step: &Step| (step.guard, step.keeps_subnormals, step.reason.clone(), step.inputs[0].dtype);
    result == input
        && neighbours.is_private(result)
        && first.inputs.get(1).is_none_or(|residual| residual.buffer.is_none())
        && first.inputs.first().is_some_and(|_| manner(first) == manner(second))
}

/// The bytes that a chain keeps from memory, less those that its bands spill. None if it gains nothing.
fn bytes_saved(members: &[&Candidate], processor: Processor) -> Option<usize> {
    let cache = processor.caches.l2;
    let links: Vec<_> = members.iter().map(|member| member.link.clone()).collect();
    let first = members.first().filter(|first| !first.stage.is_max_pool)?;
    let bands = Bands::new(processor.caches, &first.input, &links).ok().filter(Bands::suit_threads)?;
    let is_short = |pair: &[Link]| pair[1].window.size[1] > 1 && pair[0].output.dims[2] < LEAST_OVERLAPPED_ROWS;
    if links.windows(2).any(is_short) {
        return None;
    }
    // A result that outgrows the cache, with the input that passes through it meanwhile, is written out and read back.
    let saved = |member: &&Candidate| {
        let result = bytes(&member.link.output);
        2 * (result + bytes(&member.input)).saturating_sub(cache).min(result)
    };
    let spilled = first.input.dims[0] * bands.count * bands.working_bytes().saturating_sub(cache);
    let saved: usize = members[..members.len() - 1].iter().map(saved).sum();
    saved.checked_sub(spilled).filter(|&gain| gain > cache)
}

/// The lengths of consecutive chains, or one for a step alone, that together save the most.
fn best_cuts(neighbours: &Neighbours, candidates: &[Option<Candidate>], processor: Processor) -> Vec<usize> {
    let steps = &neighbours.steps;
    // From each step on: the most that can be saved, and the length of the first chain then.
    let mut best = vec![(0, 1); steps.len() + 1];
    for start in (0..steps.len()).rev() {
        best[start] = (best[start + 1].0, 1);
        let mut members = Vec::from_iter(&candidates[start]);
        for end in start + 1..steps.len().min(start + MOST_STAGES) {
            let is_joined = !members.is_empty() && hands_over(neighbours, [steps[end - 1], steps[end]]);
            let Some(next) = candidates[end].as_ref().filter(|_| is_joined) else { break };
            members.push(next);
            // Other tasks would read the rows that one had overwritten.
            let mut reads = steps[start].inputs[..1].iter().chain(&steps[end].inputs[1..]);
            let is_apart = reads.all(|read| read.buffer != steps[end].outputs[0].buffer);
            if let Some(saved) = bytes_saved(&members, processor).filter(|_| is_apart) {
                best[start] = best[start].max((saved + best[end + 1].0, members.len()));
            }
        }
    }
    let starts =
        std::iter::successors(Some(0), |&start| Some(start + best[start].1).filter(|&next| next < steps.len()));
    starts.map(|start| best[start].1).collect()
}

/// Each of the members is a stage.
pub fn chain(members: &[&Step]) -> Step {
    let last = members[members.len() - 1];
    let residual = last.inputs.get(1).cloned().unwrap_or_default();
    let mut step = Step { op: Op::Conv, inputs: vec![members[0].inputs[0].clone(), residual], ..last.clone() };
    step.stages.clear();
    for (index, member) in members.iter().enumerate() {
        let Operand { dtype, dims, counted, .. } = member.outputs[0].clone();
        let result = (index + 1 < members.len()).then_some(Intermediate { dtype, dims, counted });
        step.stages.extend(as_stage(member).map(|stage| Stage { result, ..stage }));
    }
    step
}

pub fn join(plan: &mut Plan, probes: &mut Vec<Probe>, processor: Processor) {
    let neighbours = Neighbours::new(plan, probes);
    if neighbours.steps.is_empty() {
        return;
    }
    let candidates: Vec<_> = neighbours.steps.iter().map(|step| Candidate::of(step, processor)).collect();
    let mut chains = Vec::new();
    let mut start = 0;
    for length in best_cuts(&neighbours, &candidates, processor) {
        let members = start..start + length;
        if length > 1 {
            chains.push(neighbours.joined(members.clone(), chain(&neighbours.steps[members.clone()])));
        }
        start = members.end;
    }
    replace_steps(plan, probes, chains);
}
