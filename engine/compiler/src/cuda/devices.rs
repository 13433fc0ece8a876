//! Decides which steps run on the GPU.

use edge_kernels_cuda::Gpu;
use edge_plan::{Op, Operand, Plan, Step};
use edge_vocabulary::Refusal;

use super::kernels::{admit, refusal};

/// The counts that a step's kernel reads.
pub fn counts_read(step: &Step) -> impl Iterator<Item = u32> {
    let of_operand = |operand: &'_ Operand| {
        Vec::from_iter(operand.counted.iter().map(|own| own.count).chain(operand.shifts.iter().map(|own| own.count)))
    };
    let written = if let Op::WriteCount(count) = step.op { Some(count) } else { None };
    step.operands().flat_map(of_operand).chain(step.counted_pads().map(|own| own.count)).chain(written)
}

/// Whether the steps from one that finds a count on need no help from the CPU. That works formulas out, and checks
/// operands that could leave their buffers.
fn need_no_cpu(plan: &Plan, first: usize) -> bool {
    let steps = &plan.steps[first..];
    let mut is_found = vec![false; plan.counts.len()];
    steps.iter().filter_map(|step| step.sets).for_each(|count| is_found[count as usize] = true);
    let mut is_derived = vec![false; plan.counts.len()];
    for (index, count) in plan.counts.iter().enumerate().filter(|(_, count)| count.function.is_some()) {
        is_derived[index] =
            [count.left, count.right].iter().any(|&own| is_found[own as usize] || is_derived[own as usize]);
    }
    let most = |count: u32| {
        let finder = steps.iter().find(|step| step.sets == Some(count))?;
        Some(finder.outputs[0].dims[finder.op.traits().found_axis?])
    };
    let always_fits = |operand: &Operand| {
        let holds_all = operand
            .counted
            .iter()
            .all(|own| most(own.count).is_none_or(|most| most <= operand.dims[own.axis as usize]));
        let locate = |buffer: u32| operand.locate(&operand.layout()?, &plan.buffers[buffer as usize], &[]);
        let mut counts = operand.counted.iter().map(|own| own.count).chain(operand.shifts.iter().map(|own| own.count));
        !counts.any(|count| is_found[count as usize])
            || (holds_all && operand.buffer.is_none_or(|buffer| locate(buffer).is_ok()))
    };
    let suits = |step: &Step| {
        step.guard.is_none()
            && !counts_read(step).any(|count| is_derived[count as usize])
            && step.operands().all(always_fits)
    };
    steps.iter().all(suits)
}

/// Why each step stays on the CPU, if it does.
pub fn refusals(plan: &Plan, gpu: Gpu) -> Vec<Option<Refusal>> {
    let mut refusals: Vec<_> = plan.steps.iter().map(|step| refusal(gpu, step)).collect();
    let mut is_in_last_graph = true;
    for (index, own) in refusals.iter_mut().enumerate().rev() {
        if own.is_none() && plan.steps[index].sets.is_some() && !(is_in_last_graph && need_no_cpu(plan, index)) {
            *own = Some("a later step needs the CPU to know what it finds");
        }
        is_in_last_graph &= own.is_none();
    }

    let loops = plan.loops();
    let is_heavy = |step: &Step| step.op.traits().multiplies && admit(step).is_ok();
    // The rest of its loop comes before it too.
    let with_its_loops =
        |step: usize| loops.iter().filter(|own| own.contains(&step)).map(|own| *own.end()).max().unwrap_or(step);
    let last_heavy = plan.steps.iter().rposition(is_heavy).map_or(0, with_its_loops);
    for own in refusals[last_heavy..].iter_mut().skip_while(|own| own.is_none()) {
        own.get_or_insert("it follows a step on the CPU, and is too small to go back for");
    }
    refusals
}
