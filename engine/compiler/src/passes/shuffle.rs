//! Turns a join of two halves and the channel shuffle after it into one interleaving pass.

use edge_plan::Op as StepOp;
use edge_vocabulary::DType;

use super::{Matcher, Rewrite};
use crate::graph::{Node, Op, Size};

pub(super) fn of_two(matcher: &Matcher, node: &Node) -> Rewrite {
    let swap = matcher.sole(node.inputs.first().filter(|_| matches!(node.op, Op::Reshape))?)?;
    let Op::Transpose(order) = &swap.op else { return None };
    let split = matcher.sole(&swap.inputs[0]).filter(|split| matches!(split.op, Op::Reshape))?;
    let join = matcher.sole(&split.inputs[0])?;
    let (&Op::Concat(axis), [first, second]) = (&join.op, &join.inputs[..]) else { return None };

    let mut halves = first.shape.clone();
    halves.insert(axis, Size::of(2));
    let mut swapped: Vec<_> = (0..halves.len()).collect();
    swapped.swap(axis, axis + 1);
    let matches = matches!(node.dtype, DType::F32 | DType::U8)
        && first.shape == second.shape
        && split.shape == halves
        && *order == swapped
        && node.shape == join.shape;
    matches.then(|| (Op::Step { op: StepOp::Interleave, inner: Some(axis) }, join.inputs.clone()))
}
