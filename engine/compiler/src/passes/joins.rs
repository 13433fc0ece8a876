//! A join that extends an earlier one, as in a DenseNet, is built on it. Each part is then written once, in place.

use super::{Matcher, Rewrite};
use crate::graph::{Node, Op, Value};

/// How far past its last part the earlier join is looked for.
const REACH: usize = 256;

pub(super) fn extend_earlier(matcher: &Matcher, node: &Node) -> Rewrite {
    let (&Op::Concat(axis), [known @ .., newest, last]) = (&node.op, &node.inputs[..]) else { return None };
    let parts = node.inputs[..known.len() + 1].iter().map(Value::node).collect::<Option<Vec<_>>>()?;
    let before = matcher.nodes.iter().enumerate().skip(newest.node().filter(|_| !known.is_empty())?);
    let (id, earlier) =
        before.take(REACH).take_while(|(_, other)| !std::ptr::eq(*other, node)).find(|&(id, other)| {
            matches!(other.op, Op::Concat(own) if own == axis)
                && (other.guard, other.dtype) == (node.guard, node.dtype)
                && other.shape[axis].is_fixed()
                && matcher.uses[id].is_some()
                && joins(matcher, other, axis, &parts)
        })?;
    Some((Op::Concat(axis), vec![earlier.value(id), last.clone()]))
}

/// Whether a join is of exactly these nodes, itself or through the joins that it has been built on.
fn joins<'a>(matcher: &Matcher<'a>, mut join: &'a Node, axis: usize, mut parts: &[usize]) -> bool {
    while !join.inputs.iter().map(Value::node).eq(parts.iter().copied().map(Some)) {
        let ([first, last], [rest @ .., part]) = (&join.inputs[..], parts) else { return false };
        match matcher.producer(first).filter(|_| last.node() == Some(*part)) {
            Some(inner) if matches!(inner.op, Op::Concat(own) if own == axis) => (join, parts) = (inner, rest),
            _ => return false,
        }
    }
    true
}
