//! Random operators. All are spelt out from uniform numbers.

use edge_plan::op::{CumulativeSum, Softmax};
use edge_plan::{Op as StepOp, Result};
use edge_vocabulary::{Binary, DType, Reduction, Unary};

use crate::graph::{Op, Shape, Size, Value};
use crate::onnx::call::{Call, required};
use crate::onnx::operator::{Operator, one};

const SEEDED: &str = "Draws in float32, from the session's seed.";

pub(super) const OPERATORS: &[Operator] = &[
    one("Bernoulli", |c| {
        let chances = c.cast(c.input(0)?, DType::F32)?;
        like(c, c.less(c.random(c.random_stream()?, chances.shape.clone())?, chances)?)
    })
    .note(SEEDED),
    one("Multinomial", multinomial).note(SEEDED),
    one("RandomNormal", |c| typed(c, normal(c, stated_shape(c)?)?, DType::F32)).note(SEEDED),
    one("RandomNormalLike", |c| like(c, normal(c, c.input(0)?.shape.clone())?)).note(SEEDED),
    one("RandomUniform", |c| typed(c, uniform(c, stated_shape(c)?)?, DType::F32)).note(SEEDED),
    one("RandomUniformLike", |c| like(c, uniform(c, c.input(0)?.shape.clone())?)).note(SEEDED),
];

fn stated_shape(c: &Call) -> Result<Shape> {
    Ok(required(c.integers("shape")?, "shape")?.into_iter().map(Size::of).collect())
}

fn typed(c: &Call, value: Value, default: DType) -> Result<Value> {
    c.convert(&value, c.dtype("dtype")?.unwrap_or(default))
}

fn like(c: &Call, value: Value) -> Result<Value> {
    typed(c, value, c.declared_type(0)?)
}

fn uniform(c: &Call, shape: Shape) -> Result<Value> {
    let low = f64::from(c.float("low", 0.0)?);
    let high = f64::from(c.float("high", 1.0)?);
    c.add(c.mul(c.random(c.random_stream()?, shape)?, high - low)?, low)
}

/// By Box and Muller's transform.
fn normal(c: &Call, shape: Shape) -> Result<Value> {
    let stream = c.random_stream()?;
    let radius = c.unary(Unary::Sqrt, &c.mul(c.unary(Unary::Log, &c.random(stream, shape.clone())?)?, -2.0)?)?;
    let cosine = c.unary(Unary::Cos, &c.mul(c.random(!stream, shape)?, std::f64::consts::PI)?)?;
    c.add(c.mul(c.mul(radius, cosine)?, f64::from(c.float("scale", 1.0)?))?, f64::from(c.float("mean", 0.0)?))
}

/// A sample's class is the number of those whose running total of chances lies below its draw.
fn multinomial(c: &Call) -> Result<Value> {
    let logits = c.cast(c.input(0)?, DType::F32)?;
    let &[batch, classes] = &logits.shape[..] else { return Err(error!(InvalidModel, "its input is not a matrix")) };
    let step = |op: StepOp, x: &Value| c.push(Op::step(op), [x], DType::F32, x.shape.clone());
    let chances = step(StepOp::Softmax(Softmax { axis: 1, logarithmic: false }), &logits)?;
    let totals =
        c.unsqueeze(&step(StepOp::CumulativeSum(CumulativeSum { axis: 1, ..CumulativeSum::default() }), &chances)?, 1)?;
    let draws = c.random(c.random_stream()?, vec![batch, c.positive("sample_size", Some(1))?.into(), Size::ONE])?;
    c.require(c.size(Binary::Less, Size::ZERO, classes), "it has no classes")?;
    // Rounding leaves the last total short of one, or past it.
    let last = c.slice_axis(&totals, 2, c.size(Binary::Sub, classes, Size::ONE), Size::ONE, 1)?;
    let below = c.cast(&c.less(&totals, c.mul(draws, last)?)?, DType::I64)?;
    typed(c, c.squeeze(&c.reduce(Reduction::Sum, &below, &[2])?, &[2])?, DType::I32)
}
