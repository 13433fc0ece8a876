//! State and what loops carry. A result that is stored back where its first input lies is computed there, if it can be.

use edge_plan::{Buffer, Op as StepOp, Region, Result};

use super::homes::Users;
use super::{Lowering, View};
use crate::graph::{Constant, Graph, Node, Op, Size, Strided, Value};

/// Marks the joins that append to what they replace, and the scatters that are alone in reading it.
pub(super) fn find(graph: &Graph, users: &[Users]) -> Vec<bool> {
    let mut in_place = vec![false; graph.nodes.len()];
    for store in graph.nodes.iter().filter(|node| matches!(node.op, Op::Store)) {
        let Some((place, id)) = store.inputs[0].node().zip(store.inputs[1].node()) else { continue };
        let node = &graph.nodes[id];
        let is_state = matches!(graph.nodes[place].op, Op::State(_));
        let suits = match node.op {
            // A run that overflows must fail before it writes over the state's next row.
            Op::Concat(axis) => !(is_state && graph.counts.sources(node.shape[axis]).has_data),
            Op::Update(_) | Op::Step { op: StepOp::Scatter(_), .. } => users[place].nodes.len() == 2,
            _ => false,
        };
        // Views of one buffer may not meet in a step that has a shift.
        let views_it = |input: &Value| {
            let viewed = |&id: &usize| graph.nodes[id].inputs.first().filter(|_| graph.nodes[id].op.is_view())?.node();
            std::iter::successors(input.node(), viewed).any(|id| id == place)
        };
        in_place[id] |= suits
            && node.guard == store.guard
            && node.inputs[0].is(&store.inputs[0])
            && !node.inputs[1..].iter().any(views_it);
    }
    in_place
}

impl Lowering<'_> {
    pub(super) fn states(&mut self) -> Vec<View> {
        let graph = self.graph;
        let nodes = graph.nodes.iter().filter(|node| matches!(node.op, Op::State(_)));
        let one = |(port, (node, (_, shape))): (u32, (&Node, &(String, Vec<Size>)))| {
            self.buffer(
                Buffer { region: Region::State, port, ..Buffer::default() },
                node.dtype,
                Strided::row_major(shape),
            )
        };
        (0..).zip(nodes.zip(&graph.states)).map(one).collect()
    }

    pub(super) fn home_in_place(&mut self, node: &Node) -> Result<View> {
        let place = self.view(&node.inputs[0], None)?;
        let is_state = self.plan.buffers[place.buffer as usize].region == Region::State;
        self.plan.scatters_into_state |= is_state && !matches!(node.op, Op::Concat(_));
        Ok(place.map(|layout| layout.corner(&node.shape)))
    }

    /// An empty tensor writes one element all the same, so that its buffer is alive before the loop begins.
    pub(super) fn carry(&mut self, initial: &Value, home: &View) -> Result<()> {
        if initial.capacity() > 0 {
            return self.copy_value(initial, &home.map(|layout| layout.corner(&initial.shape)));
        }
        if home.layout.shape.iter().all(|size| size.capacity() > 0) {
            self.copy_value(&Constant::number(home.dtype, 0.0).into(), &home.map(|_| Strided::row_major(&[])))?;
        }
        Ok(())
    }
}
