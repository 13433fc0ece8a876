//! Normalisations. Most are spelt out here, and fused again by the same passes that serve exporters' spellings.

use edge_plan::op::Softmax;
use edge_plan::{Op as StepOp, Result};
use edge_vocabulary::Reduction::{Max, Mean, Sum};
use edge_vocabulary::{DType, Ranking, Response, Unary};

use super::shape::as_matrix;
use crate::graph::{Op, Size, Value};
use crate::onnx::call::{Call, axes_in, axis_in};
use crate::onnx::operator::{Operator, one, several};

pub(super) const OPERATORS: &[Operator] = &[
    one("BatchNormalization", batch_norm).note("Training mode is refused."),
    one("GroupNormalization", group_norm),
    one("Hardmax", |c| {
        along_axis(c, c.input(0)?, c.opset, |x, axis| {
            let best = c.rank_elements(x, Ranking { axis, smallest: false, last_wins: false }, Size::ONE)?;
            c.cast(&c.equal(best, c.positions(x.shape[axis], axis, x.rank())?)?, x.dtype)
        })
    }),
    one("InstanceNormalization", |c| {
        let x = c.input(0)?;
        let rank = c.input(0)?.rank();
        let (unit, ..) = standardise(c, x, &(2..rank).collect::<Vec<_>>(), epsilon(c)?)?;
        c.add(c.mul(unit, c.along(c.input(1)?, 1, rank)?)?, c.along(c.input(2)?, 1, rank)?)
    }),
    one("LRN", local_response).in_float32(),
    several("LayerNormalization", layer_norm),
    one("LogSoftmax", |c| softmax(c, c.input(0)?, c.opset, true)),
    one("LpNormalization", lp_norm),
    one("RMSNormalization", |c| Ok(rms_norm(c)?.0)),
    one("Softmax", |c| softmax(c, c.input(0)?, c.opset, false)),
    one("MeanVarianceNormalization", mean_variance),
];

fn batch_norm(c: &Call) -> Result<Value> {
    // It only updates the running statistics in training.
    c.irrelevant(&["momentum"]);
    ensure!(
        !c.flag("training_mode", false)?,
        Unsupported,
        "it is in training mode\nhelp: call eval() on the model before exporting"
    );
    let scale =
        c.div(c.input(1)?, c.unary(Unary::Sqrt, &c.add(c.input(4)?, f64::from(c.float("epsilon", 1e-5)?))?)?)?;
    let x = c.input(0)?;
    let shift = c.sub(c.input(2)?, c.mul(c.input(3)?, &scale)?)?;
    let per_channel = c.flag("spatial", true)? && x.rank() > 1;
    let spread = |values: &Value| if per_channel { c.along(values, 1, x.rank()) } else { Ok(values.clone()) };
    c.add(c.mul(x, spread(&scale)?)?, spread(&shift)?)
}

fn epsilon(c: &Call) -> Result<f32> {
    // Statistics are float32, or float64 for such an input: never less than the attribute asks.
    c.irrelevant(&["stash_type"]);
    c.float("epsilon", 1e-5)
}

/// The root of the mean square.
pub(super) fn deviation(c: &Call, x: &Value, axes: &[usize], epsilon: f32) -> Result<Value> {
    c.unary(Unary::Sqrt, &c.add(c.reduce(Mean, &c.mul(x, x)?, axes)?, f64::from(epsilon))?)
}

/// `x` with zero mean and unit variance, then its mean and its deviation.
pub(super) fn standardise(c: &Call, x: &Value, axes: &[usize], epsilon: f32) -> Result<(Value, Value, Value)> {
    let mean = c.reduce(Mean, x, axes)?;
    let centred = c.sub(x, &mean)?;
    let deviation = deviation(c, &centred, axes, epsilon)?;
    Ok((c.div(centred, &deviation)?, mean, deviation))
}

fn trailing_axes(c: &Call) -> Result<Vec<usize>> {
    let rank = c.input(0)?.rank();
    Ok((c.axis(-1, rank)?..rank).collect())
}

/// The result, and the deviation.
pub(super) fn rms_norm(c: &Call) -> Result<(Value, Value)> {
    let x = c.input(0)?;
    let deviation = deviation(c, x, &trailing_axes(c)?, epsilon(c)?)?;
    Ok((c.mul(c.div(x, &deviation)?, c.input(1)?)?, deviation))
}

fn layer_norm(c: &Call) -> Result<Vec<Value>> {
    let (unit, mean, deviation) = standardise(c, c.input(0)?, &trailing_axes(c)?, epsilon(c)?)?;
    let scaled = c.mul(unit, c.input(1)?)?;
    Ok(vec![c.optional(2).map_or(Ok(scaled.clone()), |bias| c.add(&scaled, bias))?, mean, c.div(1.0, deviation)?])
}

fn group_norm(c: &Call) -> Result<Value> {
    let x = c.input(0)?;
    let groups = c.positive("num_groups", None)?;
    let members = c.fixed(x.shape[axis_in(1, x.rank())?])? / groups;
    let grouped = c.reshape(x, [&[x.shape[0], groups.into(), members.into()], &x.shape[2..]].concat())?;
    let (unit, ..) = standardise(c, &grouped, &(2..grouped.rank()).collect::<Vec<_>>(), epsilon(c)?)?;
    // Before opset 21 there is one scale and one bias for each group.
    let spread = |values: &Value| {
        c.widen(&c.reshape_to(values, &[groups, if c.opset < 21 { 1 } else { members }])?, 2, x.rank())
    };
    c.reshape(&c.add(c.mul(unit, spread(c.input(1)?)?)?, spread(c.input(2)?)?)?, x.shape.clone())
}

fn lp_norm(c: &Call) -> Result<Value> {
    let x = c.input(0)?;
    let axes = [c.axis(-1, c.input(0)?.rank())?];
    let norm = match c.integer("p")?.unwrap_or(2) {
        1 => c.reduce(Sum, &c.abs(x)?, &axes)?,
        2 => c.unary(Unary::Sqrt, &c.reduce(Sum, &c.mul(x, x)?, &axes)?)?,
        order => return Err(error!(InvalidModel, "its order is {order}, not 1 or 2")),
    };
    c.select(&c.equal(&norm, 0.0)?, 0.0, c.div(x, &norm)?)
}

fn local_response(c: &Call) -> Result<Value> {
    let x = c.input(0)?;
    let size = c.positive("size", None)?;
    let lrn =
        Response { size, alpha: c.float("alpha", 1e-4)?, beta: c.float("beta", 0.75)?, bias: c.float("bias", 1.0)? };
    c.require_float(x)?;
    c.push(Op::Step { op: StepOp::Lrn(lrn), inner: Some(axis_in(1, x.rank())?) }, [x], DType::F32, x.shape.clone())
}

/// Before opset 13, these operators treat all axes from `axis` on as one.
fn along_axis(c: &Call, x: &Value, opset: i64, apply: impl Fn(&Value, usize) -> Result<Value>) -> Result<Value> {
    let axis = c.axis(if opset < 13 { 1 } else { -1 }, x.rank())?;
    if opset >= 13 || x.shape[axis + 1..].iter().all(|&size| size == Size::ONE) {
        return apply(x, axis);
    }
    c.reshape(&apply(&as_matrix(c, x, axis)?, 1)?, x.shape.clone())
}

pub(super) fn softmax(c: &Call, x: &Value, opset: i64, logarithmic: bool) -> Result<Value> {
    along_axis(c, x, opset, |x, axis| {
        if x.dtype == DType::F64 {
            let shifted = c.sub(x, c.reduce(Max, x, &[axis])?)?;
            let powers = c.unary(Unary::Exp, &shifted)?;
            let total = c.reduce(Sum, &powers, &[axis])?;
            return if logarithmic { c.sub(shifted, c.unary(Unary::Log, &total)?) } else { c.div(powers, total) };
        }
        c.require_float(x)?;
        c.push(Op::step(StepOp::Softmax(Softmax { axis, logarithmic })), [x], x.dtype, x.shape.clone())
    })
}

/// Unlike the others, it adds its epsilon after the root.
fn mean_variance(c: &Call) -> Result<Value> {
    let x = c.input(0)?;
    let axes = match c.integers("axes")?.unwrap_or_else(|| vec![0, 2, 3]) {
        axes if axes.is_empty() => (0..x.rank()).collect(),
        axes => axes_in(&axes, x.rank())?,
    };
    let centred = c.sub(x, c.reduce(Mean, x, &axes)?)?;
    let deviation = c.unary(Unary::Sqrt, &c.reduce(Mean, &c.mul(&centred, &centred)?, &axes)?)?;
    c.div(centred, c.add(deviation, f64::from(c.float("epsilon", 1e-9)?))?)
}
