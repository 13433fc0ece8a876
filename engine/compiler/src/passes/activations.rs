//! Recognises the activations that exporters spell out as `x` times a gate: Swish, HardSwish and GELU.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use edge_vocabulary::{Binary, Function, Unary};

use super::{Matcher, Rewrite, either_way};
use crate::graph::{Node, Op, Value};

/// Bounds the search, which would otherwise be quadratic in a long chain of products.
const MAX_DEPTH: usize = 4;

/// A number times some tensors, however the multiplications were grouped.
struct Factors<'a> {
    coefficient: f32,
    factors: Vec<&'a Value>,
}

impl<'a> Factors<'a> {
    fn of(matcher: &Matcher<'a>, value: &'a Value, depth: usize) -> Self {
        let inner = matcher.sole(value).filter(|_| depth > 0).and_then(|node| Self::of_node(matcher, node, depth - 1));
        inner.unwrap_or_else(|| match value.scalar() {
            Some(coefficient) => Self { coefficient, factors: Vec::new() },
            None => Self { coefficient: 1.0, factors: vec![value] },
        })
    }

    fn of_node(matcher: &Matcher<'a>, node: &'a Node, depth: usize) -> Option<Self> {
        let part = |index: usize| Self::of(matcher, &node.inputs[index], depth);
        let (left, right) = match node.op {
            Op::Binary(Binary::Mul) => (part(0), part(1)),
            Op::Binary(Binary::Div) => {
                (part(0), Self { coefficient: node.inputs[1].scalar()?.recip(), factors: Vec::new() })
            }
            _ => return None,
        };
        Some(Self {
            coefficient: left.coefficient * right.coefficient,
            factors: [left.factors, right.factors].concat(),
        })
    }

    /// The coefficient, if the factors are `x`, `power` times.
    fn times(&self, x: &Value, power: usize) -> Option<f32> {
        (self.factors.len() == power && self.factors.iter().all(|factor| factor.is(x))).then_some(self.coefficient)
    }
}

/// Equal but for the rounding of a written constant.
fn near(value: f32, expected: f32) -> bool {
    (value - expected).abs() <= 1e-6 * expected.abs()
}

pub(super) fn gated<'a>(matcher: &Matcher<'a>, node: &Node) -> Rewrite {
    let product = Factors::of_node(matcher, node, MAX_DEPTH)?;
    either_way(product.factors.as_slice().try_into().ok()?).find_map(|[x, gate]: [&Value; 2]| {
        let (function, coefficient) = read_gate(matcher, x, gate)?;
        (near(product.coefficient, coefficient) && x.shape == node.shape)
            .then(|| (Op::Unary(function), vec![x.clone()]))
    })
}

/// The function that `coefficient * x * gate` is, and that coefficient.
fn read_gate(matcher: &Matcher, x: &Value, gate: &Value) -> Option<(Function, f32)> {
    let product = |value| Factors::of(matcher, value, MAX_DEPTH);
    if let Some((_, argument)) = matcher.unary(gate, Unary::Sigmoid) {
        return Some((Function::new(Unary::Swish, product(argument).times(x, 1)?, 0.0), 1.0));
    }
    if let Some((function, argument)) = matcher.unary(gate, Unary::HardSigmoid) {
        return argument.is(x).then_some((Function { kind: Unary::HardSwish, ..function }, 1.0));
    }
    if let Some((Function { alpha: 0.0, beta: top @ 1e-3..1e3, .. }, argument)) = matcher.unary(gate, Unary::Clamp) {
        let (_, shift) = matcher.plus_scalar(argument).filter(|(shifted, _)| shifted.is(x))?;
        return Some((Function::new(Unary::HardSwish, 1.0 / top, shift / top), 1.0 / top));
    }
    let (curve, _) = matcher.plus_scalar(gate).filter(|&(_, shift)| shift == 1.0)?;
    if let Some((_, argument)) = matcher.unary(curve, Unary::Erf) {
        return near(product(argument).times(x, 1)?, FRAC_1_SQRT_2).then_some((Unary::Gelu.into(), 0.5));
    }
    let outer = product(matcher.unary(curve, Unary::Tanh)?.1);
    let [sum] = outer.factors[..] else { return None };
    let is_cubic = |[linear, cubic]: [_; 2]| {
        Value::is(linear, x) && product(cubic).times(x, 3).is_some_and(|factor| near(factor, 0.044_715))
    };
    let matches = near(outer.coefficient, FRAC_2_SQRT_PI * FRAC_1_SQRT_2)
        && either_way(matcher.binary(sum, Binary::Add)?).any(is_cubic);
    matches.then_some((Unary::GeluTanh.into(), 0.5))
}
