//! Recognises softmax, layer normalisation and RMS normalisation in their spelt-out forms.

use edge_plan::Op as StepOp;
use edge_plan::op::{Normalize, Softmax};
use edge_vocabulary::{Binary, Reduction, Unary};

use super::{Affine, Matcher, Rewrite, either_way, operands};
use crate::graph::{Constant, Node, Op, Value};

/// The operand and the axis of a reduction over exactly one.
fn reduction<'a>(matcher: &Matcher<'a>, value: &Value, kind: Reduction) -> Option<(&'a Value, usize)> {
    let node = matcher
        .producer(value)
        .filter(|node| matches!(node.op, Op::Step { op: StepOp::Reduce(own), .. } if own == kind))?;
    let mut axes = (0..node.shape.len()).filter(|&axis| node.shape[axis] != node.inputs[0].shape[axis]);
    axes.next().filter(|_| axes.next().is_none()).map(|axis| (&node.inputs[0], axis))
}

/// `x` where `value` is `x` less its own reduction along `axis`.
fn less_its<'a>(matcher: &Matcher<'a>, value: &Value, kind: Reduction, axis: usize) -> Option<&'a Value> {
    let [x, reduced] = matcher.binary(value, Binary::Sub)?;
    reduction(matcher, reduced, kind).filter(|&(operand, own)| operand.is(x) && own == axis).map(|_| x)
}

/// Only with the maximum subtracted: without it, the spelt-out form overflows where the fused one would not.
pub(super) fn softmax(matcher: &Matcher, node: &Node) -> Rewrite {
    let [powers, total] = operands(node, Binary::Div)?;
    let (_, axis) = reduction(matcher, total, Reduction::Sum).filter(|(summed, _)| summed.is(powers))?;
    let x = less_its(matcher, matcher.unary(powers, Unary::Exp)?.1, Reduction::Max, axis)?;
    Some((Op::step(StepOp::Softmax(Softmax { axis, logarithmic: false })), vec![x.clone()]))
}

pub(super) fn layer_norm(matcher: &Matcher, node: &Node) -> Rewrite {
    let [numerator, deviation] = operands(node, Binary::Div).or_else(|| {
        either_way(operands(node, Binary::Mul)?).find_map(|[numerator, inverse]| {
            let [one, deviation] = matcher.binary(inverse, Binary::Div)?;
            (one.scalar()? == 1.0).then_some([numerator, deviation])
        })
    })?;
    let (variance, epsilon) = matcher.plus_scalar(matcher.unary(deviation, Unary::Sqrt)?.1)?;
    let (squares, axis) = reduction(matcher, variance, Reduction::Mean)?;
    let [squared, _] = matcher.binary(squares, Binary::Mul).filter(|[a, b]| a.is(b))?;
    // Some exporters subtract the mean twice, once for each use.
    let (x, centred) = match [numerator, squared].map(|value| less_its(matcher, value, Reduction::Mean, axis)) {
        [Some(x), Some(again)] if x.is(again) => (x, true),
        _ => (Some(numerator).filter(|x| x.is(squared))?, false),
    };
    let length = x.shape[axis].fixed().filter(|_| x.shape == node.shape)? as usize;
    let [scale, bias] = [1.0, 0.0].map(|value| Constant::from_floats(&vec![value; length]).into());
    Some((
        Op::Step { op: StepOp::Normalize(Normalize { epsilon, centred }), inner: Some(axis) },
        vec![x.clone(), scale, bias],
    ))
}

/// Folds a scale or a shift into the normalisation before it.
pub(super) fn affine(matcher: &Matcher, node: &Node) -> Rewrite {
    let axis = |x: &Value| match matcher.sole(x)?.op {
        Op::Step { op: StepOp::Normalize(_), inner } => inner,
        _ => None,
    };
    let (x, step) = super::affine(node, axis)?;
    let Node { op, inputs, .. } = matcher.sole(x)?;
    let combined = |slot: usize, values: &[f32], combine: fn(f32, f32) -> f32| {
        let mut own = Some(inputs[slot].constant()?.floats());
        super::merge_into(&mut own, 0.0, values, combine);
        Some(Value::from(Constant::from_floats(&own?)))
    };
    let (scale, bias) = match step {
        Affine::Scale(scales) => (combined(1, &scales, |a, b| a * b)?, combined(2, &scales, |a, b| a * b)?),
        Affine::Shift(shifts) => (inputs[1].clone(), combined(2, &shifts, |a, b| a + b)?),
    };
    Some((op.clone(), vec![inputs[0].clone(), scale, bias]))
}
