//! Where a plan's loops lie, and how long its buffers live. The verifier works both out for itself.

use std::ops::RangeInclusive;

use crate::{Op, Plan};

impl Plan {
    /// From each [`Op::Loop`] to its [`Op::Repeat`]. An inner loop comes before the one around it.
    pub fn loops(&self) -> Vec<RangeInclusive<usize>> {
        let mut open = Vec::new();
        let mut loops = Vec::new();
        for (index, step) in self.steps.iter().enumerate() {
            match step.op {
                Op::Loop(_) => open.push(index),
                Op::Repeat => loops.extend(open.pop().map(|first| first..=index)),
                _ => {}
            }
        }
        loops
    }

    /// From the first step that names each buffer to the last, and through every loop that holds only one of the two.
    pub fn lifetimes(&self) -> Vec<Option<(usize, usize)>> {
        let mut lifetimes = vec![None; self.buffers.len()];
        for (index, step) in self.steps.iter().enumerate() {
            for buffer in step.operands().filter_map(|operand| operand.buffer) {
                lifetimes[buffer as usize].get_or_insert((index, index)).1 = index;
            }
        }
        for steps in self.loops() {
            for (first, last) in lifetimes.iter_mut().flatten() {
                if steps.contains(first) != steps.contains(last) {
                    *first = (*first).min(*steps.start());
                    *last = (*last).max(*steps.end());
                }
            }
        }
        lifetimes
    }
}
