//! What passes share that join neighbouring steps of a plan into one.

use std::collections::HashSet;
use std::ops::Range;

use edge_plan::{Operand, Plan, Region, Step};

use crate::Probe;

/// A plan's steps without its probes. Those keep no steps apart, since what they check must be what runs.
pub struct Neighbours<'a> {
    pub plan: &'a Plan,
    pub steps: Vec<&'a Step>,
    /// Of each step, in the plan.
    pub places: Vec<usize>,
    /// For each buffer, how many operands name it.
    mentions: Vec<usize>,
}

/// A step, and the range of the plan that it replaces.
pub type Joined = (Range<usize>, Step);

impl<'a> Neighbours<'a> {
    pub fn new(plan: &'a Plan, probes: &[Probe]) -> Self {
        let copies: HashSet<_> = probes.iter().map(|probe| probe.copy).collect();
        let (places, steps): (Vec<_>, Vec<_>) =
            plan.steps.iter().enumerate().filter(|(place, _)| !copies.contains(place)).unzip();
        let mut mentions = vec![0; plan.buffers.len()];
        for buffer in steps.iter().flat_map(|step| step.operands()).filter_map(|operand| operand.buffer) {
            mentions[buffer as usize] += 1;
        }
        Self { plan, steps, places, mentions }
    }

    /// Whether only one other operand names this one's buffer, which nobody else sees.
    pub fn is_private(&self, operand: &Operand) -> bool {
        operand
            .buffer
            .map(|buffer| buffer as usize)
            .is_some_and(|buffer| self.plan.buffers[buffer].region == Region::Arena && self.mentions[buffer] == 2)
    }

    /// Gives `step` the nodes of the steps that it stands for.
    pub fn joined(&self, members: Range<usize>, mut step: Step) -> Joined {
        let mut known = HashSet::new();
        let nodes = self.steps[members.clone()].iter().flat_map(|member| &member.nodes);
        step.nodes = nodes.filter(|&node| known.insert(node)).cloned().collect();
        (self.places[members.start]..self.places[members.end - 1] + 1, step)
    }
}

/// The ranges are in order. Probes within one are dropped.
pub fn replace_steps(plan: &mut Plan, probes: &mut Vec<Probe>, all: Vec<Joined>) {
    for (places, joined) in all.into_iter().rev() {
        probes.retain(|probe| !places.contains(&probe.copy));
        for probe in probes.iter_mut().filter(|probe| probe.copy >= places.end) {
            probe.copy -= places.len() - 1;
        }
        plan.steps.splice(places, [joined]);
    }
}
