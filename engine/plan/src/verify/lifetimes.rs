//! Replays a plan to check that buffers which are alive together lie apart.

use std::collections::BTreeMap;

use super::Check;
use crate::{Operand, Plan, Region};

/// Returns the most bytes of the arena that are alive at once.
pub(super) fn check(plan: &Plan) -> Check<usize> {
    let in_arena = |operand: &Operand| {
        let index = operand.buffer? as usize;
        let buffer = &plan.buffers[index];
        (buffer.region == Region::Arena && buffer.bytes > 0 && !operand.dims.contains(&0)).then_some((index, buffer))
    };
    let mut uses_left = vec![0usize; plan.buffers.len()];
    for (index, _) in plan.steps.iter().flat_map(|step| step.operands()).filter_map(in_arena) {
        uses_left[index] += 1;
    }

    let mut written = vec![false; plan.buffers.len()];
    // From each living buffer's start to its end.
    let mut alive = BTreeMap::new();
    let mut alive_bytes = 0;
    let mut most_bytes = 0;
    for step in &plan.steps {
        let is_ready = step.reads().filter_map(in_arena).all(|(index, _)| written[index]);
        require!(is_ready, "a buffer is read before it is written");
        for (index, buffer) in step.writes().filter_map(in_arena) {
            if written[index] {
                continue;
            }
            let end = buffer.offset + buffer.bytes;
            let neighbour_end = alive.range(..end).next_back().map_or(0, |(_, &end)| end);
            require!(neighbour_end <= buffer.offset, "two buffers that are alive together overlap");
            alive.insert(buffer.offset, end);
            written[index] = true;
            alive_bytes += buffer.bytes;
            most_bytes = most_bytes.max(alive_bytes);
        }
        for (index, buffer) in step.operands().filter_map(in_arena) {
            uses_left[index] -= 1;
            if uses_left[index] == 0 {
                alive.remove(&buffer.offset);
                alive_bytes -= buffer.bytes;
            }
        }
    }
    Ok(most_bytes as usize)
}
