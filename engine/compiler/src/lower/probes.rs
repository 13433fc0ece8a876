//! Copies results, as float32, into one more output as soon as they are computed. The other steps keep their kernels,
//! layouts and fusions, so what is compared is what would run.

use edge_plan::op::Map;
use edge_plan::{Buffer, Op as StepOp, Region, Step};
use edge_vocabulary::{DType, Instruction};

use super::{Lowering, View};
use crate::graph::{Counts, Op, Size, Span, Strided};
use crate::{Probe, Probing};

pub(super) struct Prober<'a> {
    probing: &'a Probing,
    port: View,
    probes: Vec<Probe>,
}

impl Prober<'_> {
    fn end(&self) -> usize {
        self.probes.last().map_or(0, |probe| probe.elements.end)
    }
}

/// Takes every so many elements on the longest axes. The steps are odd, so that they meet every lane of a vector.
fn thinned(layout: &Strided, most_elements: usize, counts: &mut Counts) -> Strided {
    let mut spans = vec![Span::WHOLE; layout.shape.len()];
    let mut shape = layout.shape.clone();
    while shape.iter().map(|size| size.capacity()).product::<usize>() > most_elements {
        let Some(axis) = (0..shape.len()).max_by_key(|&axis| shape[axis].capacity()) else { break };
        spans[axis].step += 2;
        shape[axis] = counts.steps(layout.shape[axis], spans[axis].step);
    }
    layout.slice(&spans, &shape)
}

impl Lowering<'_> {
    pub(super) fn prober<'a>(&mut self, probing: &'a Probing) -> Prober<'a> {
        let buffer = Buffer { region: Region::Output, port: self.graph.outputs.len() as u32, ..Buffer::default() };
        Prober { probing, port: self.buffer(buffer, DType::F32, Strided::row_major(&[Size::ZERO])), probes: Vec::new() }
    }

    /// `result` is that of a node whose steps, if it has any, are those from `first_step` on.
    pub(super) fn probe(&mut self, prober: &mut Prober, id: usize, result: &View, first_step: usize) {
        let node = &self.graph.nodes[id];
        let imported = self.graph.imported_as.get(id).copied().unwrap_or(id);
        let is_wanted = match &prober.probing.nodes {
            Some(nodes) => nodes.contains(&imported),
            None => self.plan.steps[first_step..].iter().any(|step| !step.outputs.is_empty()),
        };
        let has_elements = node.shape.iter().all(|&size| size.capacity() > 0 && !self.counts.sources(size).has_data);
        if !is_wanted
            || !has_elements
            || node.guard.is_some()
            || self.current.is_in_loop
            || matches!(node.op, Op::Carry)
            || node.dtype == DType::F64
        {
            return;
        }
        let sample = result.map(|layout| thinned(layout, prober.probing.most_elements, &mut self.counts));
        let start = prober.end();
        let place = prober.port.map(|_| Strided { offset: start as i64, ..Strided::row_major(&sample.layout.shape) });
        let count: usize = sample.layout.shape.iter().map(|size| size.capacity()).product();
        let copy = self.plan.steps.len();
        prober.probes.push(Probe { node: imported, copy, dtype: node.dtype, elements: start..start + count });
        let widen = Map { program: vec![Instruction::Load { input: 0, integer: false }], saturates: false };
        self.plan.steps.push(Step::new(StepOp::Map(widen), vec![sample.operand()], vec![place.operand()]));
    }

    /// Gives the output its size.
    pub(super) fn end_probes(&mut self, prober: Prober) -> (View, Vec<Probe>) {
        let elements = prober.end();
        self.plan.buffers[prober.port.buffer as usize].bytes = (elements * DType::F32.size()) as u64;
        (prober.port.map(|_| Strided::row_major(&[elements.into()])), prober.probes)
    }
}
