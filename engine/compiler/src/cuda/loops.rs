//! Which loops are worth a GPU. The CPU decides after each trip whether there is another, so each ends in a wait.

use edge_plan::Op as StepOp;

use crate::graph::{Graph, Node, Op};

/// Multiply-adds in a trip. One core of a Jetson takes longer over so many than over a launch and a wait.
const LEAST_WORK: usize = 1 << 20;

fn multiply_adds(node: &Node) -> usize {
    let depth = match &node.op {
        Op::Conv(conv) => conv.filter.depth(),
        Op::Step { op: StepOp::MatMul | StepOp::CodedProduct(_), .. } => {
            node.inputs[0].shape.last().map_or(0, |size| size.capacity())
        }
        Op::Step { op: StepOp::Attention(_), .. } => 2 * node.inputs[1].shape[node.shape.len() - 2].capacity(),
        _ => 0,
    };
    node.shape.iter().map(|size| size.capacity()).fold(depth, usize::saturating_mul)
}

/// For each node, whether the innermost loop around it stays on the CPU.
pub fn in_light_loops(graph: &Graph, uses: &[Option<usize>]) -> Vec<bool> {
    let mut is_light = vec![false; graph.nodes.len()];
    // The first node of each loop that is open, and its work so far.
    let mut open = Vec::<(usize, usize)>::new();
    for (id, node) in graph.nodes.iter().enumerate().filter(|&(id, _)| uses[id].is_some()) {
        match node.op {
            Op::Step { op: StepOp::Loop(_), .. } => open.push((id, 0)),
            Op::Step { op: StepOp::Repeat, .. } => {
                if let Some((first, ..LEAST_WORK)) = open.pop() {
                    is_light[first..=id].fill(true);
                }
            }
            _ => open.iter_mut().for_each(|(_, work)| *work = work.saturating_add(multiply_adds(node))),
        }
    }
    is_light
}
