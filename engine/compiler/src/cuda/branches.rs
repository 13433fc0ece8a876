//! Finds the steps that a GPU may run side by side: those that neither write what the other touches.

use edge_plan::{Awaited, Operand, Plan, Step, are_apart};

use super::devices::counts_read;

/// Steps are compared within groups of so many, each of which follows all of the one before it.
const GROUP: usize = u128::BITS as usize;

fn may_meet(plan: &Plan, a: &Operand, b: &Operand) -> bool {
    let Some((first, second)) = a.buffer.zip(b.buffer) else { return false };
    if first == second {
        return are_apart(a, b) != Ok(true);
    }
    let [first, second] = [first, second].map(|buffer| plan.buffers[buffer as usize]);
    (first.region, first.port) == (second.region, second.port)
        && first.offset < second.offset + second.bytes
        && second.offset < first.offset + first.bytes
}

fn must_keep_order(plan: &Plan, earlier: &Step, later: &Step) -> bool {
    let spoils = |writer: &Step, other: &Step| {
        writer.writes().any(|written| other.operands().any(|operand| may_meet(plan, written, operand)))
    };
    spoils(earlier, later)
        || spoils(later, earlier)
        || earlier.sets.is_some_and(|found| counts_read(later).any(|own| own == found))
}

/// The buffers have their places. No step is given one to wait for that another already implies.
pub fn find_awaited(plan: &mut Plan) {
    let on_gpu: Vec<_> = plan.segments().filter(|steps| plan.steps[steps.start].is_on_gpu()).collect();
    for segment in on_gpu {
        // The steps that nothing waits for yet.
        let mut ends = Vec::<u32>::new();
        for start in segment.clone().step_by(GROUP) {
            let earlier_ends = std::mem::take(&mut ends);
            // For each step of the group, a bit for itself and for each one that ends before it begins.
            let mut ancestors = Vec::<u128>::new();
            for index in start..segment.end.min(start + GROUP) {
                let mut own = 1 << (index - start);
                let mut steps = Vec::new();
                for earlier in (start..index).rev() {
                    let is_implied = own >> (earlier - start) & 1 != 0;
                    let opens_group = earlier == start && start > segment.start;
                    if !is_implied && (opens_group || must_keep_order(plan, &plan.steps[earlier], &plan.steps[index])) {
                        own |= ancestors[earlier - start];
                        steps.push(earlier as u32);
                    }
                }
                if index == start {
                    steps.clone_from(&earlier_ends);
                }
                ends.retain(|end| !steps.contains(end));
                ends.push(index as u32);
                ancestors.push(own);
                plan.steps[index].awaits = Some(Awaited { steps });
            }
        }
    }
}
