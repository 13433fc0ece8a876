//! Finds the layers that cost less on planes than with channels last: those with few channels, and cheap ones whose
//! input and output would both have to be rearranged.

use edge_kernels_cpu::conv::{ConvShape, PlanarCandidate};
use edge_plan::Op as StepOp;
use edge_plan::op::window_of;
use edge_vocabulary::{DType, KernelSet};

use super::homes::Users;
use crate::graph::{Form, Graph, Node, Op};

/// So few channels are cheap to rearrange later, for a layer that wants them last.
const FEW_CHANNELS: usize = 4;

/// For each node, whether it should keep its input's planes if it gets any.
pub(super) fn preferring_planes(graph: &Graph, users: &[Users], set: KernelSet) -> Vec<bool> {
    let mut prefers = vec![false; graph.nodes.len()];
    let mut needs_channels_last = vec![false; graph.nodes.len()];
    for (id, node) in graph.nodes.iter().enumerate().rev().filter(|&(id, _)| users[id].is_alive) {
        let is_followed = users[id].nodes.iter().any(|&(user, _)| needs_channels_last[user]);
        let is_layer = matches!(node.op, Op::Conv(_) | Op::Step { op: StepOp::Pool(_), .. });
        prefers[id] = candidate(node).is_some_and(|layer| {
            (!is_followed || layer.shape.groups * layer.shape.outputs <= FEW_CHANNELS)
                && layer.is_cheaper_on_planes(set)
        });
        needs_channels_last[id] = is_followed || (is_layer && !prefers[id]);
    }
    prefers
}

/// None if it is no layer, or has more than the planar kernels take.
fn candidate(node: &Node) -> Option<PlanarCandidate> {
    let [input] = &node.inputs[..] else { return None };
    let (axes, conv) = match &node.op {
        Op::Conv(conv) if conv.form != Form::MatMul && conv.padding.is_none() && conv.slopes.is_none() => {
            (&conv.window, Some(conv))
        }
        Op::Step { op: StepOp::Pool(pool), .. } => (&pool.window, None),
        _ => return None,
    };
    let window = window_of(axes).ok().filter(|window| window.check().is_ok())?;
    let has_elements = input.shape.iter().chain(&node.shape).all(|size| size.capacity() > 0);
    if axes.is_empty() || input.dtype != DType::F32 || !has_elements || !node.shape[1].is_fixed() {
        return None;
    }
    let mut size = [1; 3];
    for (size, own) in size.iter_mut().rev().zip(node.shape[2..].iter().rev()) {
        *size = own.typical();
    }
    let shape = ConvShape {
        window,
        groups: conv.map_or(node.shape[1].capacity(), |conv| conv.filter.groups()),
        inputs: conv.map_or(1, |conv| conv.filter.group_inputs()),
        outputs: conv.map_or(1, |conv| conv.filter.group_outputs()),
        batch: 1,
        size,
        dtype: node.dtype,
        on_planes: true,
        has_small_sums: false,
    };
    Some(PlanarCandidate {
        shape,
        is_transposed: conv.is_some_and(|conv| conv.form == Form::Transposed),
        input_pixels: input.shape[2..].iter().map(|size| size.typical()).product(),
    })
}
