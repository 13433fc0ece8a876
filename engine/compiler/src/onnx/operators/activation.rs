//! Activation functions.

use edge_plan::Result;
use edge_vocabulary::{Binary, DType, Function, Unary};

use super::elementwise::unary;
use crate::graph::Value;
use crate::onnx::call::Call;
use crate::onnx::operator::{Operator, one};

pub(super) const OPERATORS: &[Operator] = &[
    one("Celu", |c| {
        let alpha = c.float("alpha", 1.0)?;
        let x = c.input(0)?;
        let bend = f64::from(alpha);
        let negative = c.mul(c.sub(c.unary(Unary::Exp, &c.div(x, bend)?)?, 1.0)?, bend)?;
        c.select(&c.less(x, 0.0)?, negative, x)
    }),
    one("Clip", clip),
    one("Elu", |c| with_alpha(c, Unary::Elu, 1.0)),
    one("GeGLU", |c| gated(c, gelu(c)?)),
    one("Gelu", gelu),
    one("HardSigmoid", |c| unary(c, Function::new(Unary::HardSigmoid, c.float("alpha", 0.2)?, c.float("beta", 0.5)?))),
    one("HardSwish", |c| unary(c, Function::new(Unary::HardSwish, 1.0 / 6.0, 0.5))),
    one("LeakyRelu", |c| with_alpha(c, Unary::LeakyRelu, 0.01)),
    one("Mish", |c| c.mul(c.input(0)?, c.unary(Unary::Tanh, &unary(c, Unary::Softplus)?)?)),
    one("PRelu", |c| c.binary(Binary::Prelu, c.input(0)?.into(), c.input(1)?.into())),
    one("Relu", |c| match c.input(0)? {
        x if x.dtype.is_float() => c.clamp(x, 0.0, f32::INFINITY),
        x => c.max(x, 0.0),
    }),
    one("Selu", |c| c.mul(with_alpha(c, Unary::Elu, 1.673_263_2)?, f64::from(c.float("gamma", 1.050_701)?))),
    one("Shrink", shrink),
    one("Sigmoid", |c| unary(c, Unary::Sigmoid)),
    one("Softplus", |c| unary(c, Unary::Softplus)),
    one("Softsign", |c| c.div(c.input(0)?, c.add(unary(c, Unary::Abs)?, 1.0)?)),
    one("SwiGLU", |c| gated(c, with_alpha(c, Unary::Swish, 1.0)?)),
    one("Swish", |c| with_alpha(c, Unary::Swish, 1.0)),
    one("Tanh", |c| unary(c, Unary::Tanh)),
    one("ThresholdedRelu", |c| c.select(&c.less(f64::from(c.float("alpha", 1.0)?), c.input(0)?)?, c.input(0)?, 0.0)),
];

fn with_alpha(c: &Call, kind: Unary, default: f32) -> Result<Value> {
    unary(c, Function::new(kind, c.float("alpha", default)?, 0.0))
}

fn gelu(c: &Call) -> Result<Value> {
    unary(c, c.choice("approximate", &[("none", Unary::Gelu), ("tanh", Unary::GeluTanh)])?)
}

fn gated(c: &Call, gate: Value) -> Result<Value> {
    let values = c.input(1)?;
    c.require_same_shape(&gate, values)?;
    c.mul(gate, values)
}

fn clip(c: &Call) -> Result<Value> {
    let x = c.input(0)?;
    if c.opset < 11 {
        let widest = if x.dtype == DType::F64 { f32::INFINITY } else { f32::MAX };
        return c.clamp(x, c.float("min", -widest)?, c.float("max", widest)?);
    }
    let low = c.optional(1);
    let high = c.optional(2);
    let known = |bound: Option<&Value>, open: f32| bound.map_or(Some(open), Value::scalar);
    if let (DType::F32, Some(low), Some(high)) = (x.dtype, known(low, f32::NEG_INFINITY), known(high, f32::INFINITY)) {
        return c.clamp(x, low, high);
    }
    let raised = low.map_or(Ok(x.clone()), |low| c.max(x, low))?;
    high.map_or(Ok(raised.clone()), |high| c.min(&raised, high))
}

fn shrink(c: &Call) -> Result<Value> {
    let x = c.to_floats(c.input(0)?)?;
    let bias = f64::from(c.float("bias", 0.0)?);
    let lambda = f64::from(c.float("lambd", 0.5)?);
    let above = c.select(&c.less(lambda, &x)?, c.sub(&x, bias)?, 0.0)?;
    c.cast(&c.select(&c.less(&x, -lambda)?, c.add(&x, bias)?, above)?, c.input(0)?.dtype)
}
