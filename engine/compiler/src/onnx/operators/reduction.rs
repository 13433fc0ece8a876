//! Reductions and running sums.

use edge_plan::op::CumulativeSum;
use edge_plan::{Op as StepOp, Result};
use edge_vocabulary::Reduction::{self, Max, Mean, Min, Product, Sum};
use edge_vocabulary::{DType, Ranking, Unary};

use crate::graph::{Op, Size, Value};
use crate::onnx::call::{Call, axes_in, axis_in, required};
use crate::onnx::operator::{Operator, one};

pub(super) const OPERATORS: &[Operator] = &[
    one("ArgMax", |c| position_of_extreme(c, false)),
    one("ArgMin", |c| position_of_extreme(c, true)),
    one("CumProd", |c| accumulate(c, true)).note("The axis must be constant."),
    one("CumSum", |c| accumulate(c, false)).note("The axis must be constant."),
    one("ReduceL1", |c| reduce(c, 18, |x, axes| c.reduce(Sum, &c.abs(x)?, axes))),
    one("ReduceL2", |c| in_floats(c, |x, axes| c.unary(Unary::Sqrt, &c.reduce(Sum, &c.mul(x, x)?, axes)?))),
    one("ReduceLogSum", |c| in_floats(c, |x, axes| c.unary(Unary::Log, &c.reduce(Sum, x, axes)?))),
    one("ReduceLogSumExp", |c| {
        in_floats(c, |x, axes| {
            let peak = c.reduce(Max, x, axes)?;
            let peak = match x.dtype {
                DType::F64 => c.min(c.max(peak, f64::MIN)?, f64::MAX)?,
                _ => c.clamp(&peak, f32::MIN, f32::MAX)?,
            };
            c.add(c.unary(Unary::Log, &c.reduce(Sum, &c.unary(Unary::Exp, &c.sub(x, &peak)?)?, axes)?)?, peak)
        })
    }),
    one("ReduceMax", |c| plain(c, Max)),
    one("ReduceMean", |c| plain(c, Mean)),
    one("ReduceMin", |c| plain(c, Min)),
    one("ReduceProd", |c| plain(c, Product)),
    one("ReduceSum", |c| plain(c, Sum)),
    one("ReduceSumSquare", |c| reduce(c, 18, |x, axes| c.reduce(Sum, &c.mul(x, x)?, axes))),
];

/// The axes are an input from opset `since` on.
fn reduce(c: &Call, since: i64, formula: impl Fn(&Value, &[usize]) -> Result<Value>) -> Result<Value> {
    let x = c.input(0)?;
    let empty_means_none = c.flag("noop_with_empty_axes", false)?;
    let axes = match c.moved_integers("axes", 1, since)?.unwrap_or_default() {
        axes if axes.is_empty() && !empty_means_none => (0..x.rank()).collect(),
        axes => axes_in(&axes, x.rank())?,
    };
    drop_axes(c, formula(x, &axes)?, &axes)
}

fn drop_axes(c: &Call, result: Value, axes: &[usize]) -> Result<Value> {
    if c.flag("keepdims", true)? { Ok(result) } else { c.squeeze(&result, axes) }
}

fn plain(c: &Call, reduction: Reduction) -> Result<Value> {
    reduce(c, if reduction == Sum { 13 } else { 18 }, |x, axes| c.reduce(reduction, x, axes))
}

fn in_floats(c: &Call, formula: impl Fn(&Value, &[usize]) -> Result<Value>) -> Result<Value> {
    reduce(c, 18, |x, axes| c.cast(&formula(&c.to_floats(x)?, axes)?, x.dtype))
}

fn position_of_extreme(c: &Call, smallest: bool) -> Result<Value> {
    let x = c.input(0)?;
    let axis = c.axis(0, c.input(0)?.rank())?;
    let ranking = Ranking { axis, smallest, last_wins: c.flag("select_last_index", false)? };
    drop_axes(c, c.rank_elements(x, ranking, Size::ONE)?, &[axis])
}

fn accumulate(c: &Call, multiplies: bool) -> Result<Value> {
    let x = c.input(0)?;
    let reversed = c.flag("reverse", false)?;
    let axis = axis_in(required(c.known_integer(1)?, "axis")?, x.rank())?;
    let turn = |x: &Value| if reversed { c.reverse(x, axis) } else { Ok(x.clone()) };
    let sum = StepOp::CumulativeSum(CumulativeSum { axis, exclusive: c.flag("exclusive", false)?, multiplies });
    let terms = if multiplies && !x.dtype.is_float() { c.cast(x, DType::I64)? } else { x.clone() };
    c.cast(&turn(&c.push(Op::step(sum), [&turn(&terms)?], terms.dtype, x.shape.clone())?)?, x.dtype)
}
