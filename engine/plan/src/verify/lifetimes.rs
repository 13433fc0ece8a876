//! Replays a plan to check that buffers which are alive together lie apart.

use std::collections::BTreeMap;

use super::Check;
use super::loops::Loops;
use crate::{Buffer, Operand, Plan, Region};

/// Returns the most bytes of the arena that are alive at once.
pub(super) fn check(plan: &Plan, loops: &Loops) -> Check<usize> {
    let in_arena = |operand: &Operand| {
        let index = operand.buffer? as usize;
        let buffer = &plan.buffers[index];
        (buffer.region == Region::Arena && buffer.bytes > 0 && !operand.dims.contains(&0)).then_some(index)
    };
    let mut spans = vec![None; plan.buffers.len()];
    for (position, step) in plan.steps.iter().enumerate() {
        let is_ready = step.reads().filter_map(in_arena).all(|index| spans[index].is_some());
        require!(is_ready, "a buffer is read before it is written");
        for index in step.operands().filter_map(in_arena) {
            spans[index].get_or_insert([position; 2])[1] = position;
        }
    }
    let mut born = vec![Vec::<&Buffer>::new(); plan.steps.len()];
    let mut dying = born.clone();
    for (buffer, span) in plan.buffers.iter().zip(spans) {
        if let Some([first, last]) = span.map(|span| loops.widen(span)) {
            born[first].push(buffer);
            dying[last].push(buffer);
        }
    }

    // From each living buffer's start to its end.
    let mut alive = BTreeMap::new();
    let mut alive_bytes = 0;
    let mut most_bytes = 0;
    for (born, dying) in born.iter().zip(&dying) {
        for buffer in born {
            let end = buffer.offset + buffer.bytes;
            let neighbour_end = alive.range(..end).next_back().map_or(0, |(_, &end)| end);
            require!(neighbour_end <= buffer.offset, "two buffers that are alive together overlap");
            alive.insert(buffer.offset, end);
            alive_bytes += buffer.bytes;
        }
        most_bytes = most_bytes.max(alive_bytes);
        for buffer in dying {
            alive.remove(&buffer.offset);
            alive_bytes -= buffer.bytes;
        }
    }
    Ok(most_bytes as usize)
}
