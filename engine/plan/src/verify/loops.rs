//! Checks that loops nest, and that they end.

use super::Check;
use crate::limits::{MAX_NESTING, MAX_TRIPS};
use crate::{Op, Plan};

struct Loop {
    first: usize,
    last: usize,
    /// The position of the loop around it.
    outer: Option<usize>,
    /// In one run.
    most_trips: u64,
}

pub(super) struct Loops {
    all: Vec<Loop>,
    /// For each step.
    innermost: Vec<Option<usize>>,
}

/// Each step of the plan has been checked.
pub(super) fn check(plan: &Plan) -> Check<Loops> {
    let mut setters = vec![0usize; plan.counts.len()];
    plan.steps.iter().filter_map(|step| step.sets).for_each(|count| setters[count as usize] += 1);
    let mut loops = Loops { all: Vec::new(), innermost: Vec::new() };
    let mut open = Vec::<usize>::new();
    for (index, step) in plan.steps.iter().enumerate() {
        if let Op::Loop(trips) = step.op {
            let outer = open.last().copied();
            let most_trips = outer.map_or(1, |outer| loops.all[outer].most_trips) * u64::from(trips.max(1));
            require!(open.len() < MAX_NESTING, "loops nest too deeply");
            require!(most_trips <= MAX_TRIPS, "loops make too many trips");
            let trip = step.sets.ok_or("a loop does not count its trips")? as usize;
            require!(setters[trip] <= 2 && plan.counts[trip].function.is_none(), "a loop's trips have another source");
            open.push(loops.all.len());
            loops.all.push(Loop { first: index, last: index, outer, most_trips });
        }
        loops.innermost.push(open.last().copied());
        require!(!step.is_on_gpu() || !matches!(step.op, Op::Loop(_) | Op::Repeat), "the GPU begins or ends a loop");
        if step.op == Op::Repeat {
            let own = &mut loops.all[open.pop().ok_or("a loop ends that has not begun")?];
            require!(plan.steps[own.first].sets == step.sets, "a loop's two ends count different trips");
            own.last = index;
        }
    }
    require!(open.is_empty(), "a loop does not end");
    Ok(loops)
}

impl Loops {
    /// What enters a loop is needed by every trip, and what leaves one may have been written by any.
    pub fn widen(&self, [first, last]: [usize; 2]) -> [usize; 2] {
        let around = |step: usize| {
            std::iter::successors(self.innermost[step], |&own| self.all[own].outer).map(|own| &self.all[own])
        };
        [
            around(first).take_while(|own| own.last < last).last().map_or(first, |own| own.first),
            around(last).take_while(|own| own.first > first).last().map_or(last, |own| own.last),
        ]
    }
}
