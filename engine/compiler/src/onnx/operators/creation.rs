//! Operators that make tensors from little or nothing.

use edge_plan::Result;
use edge_vocabulary::{Binary, DType, Unary};

use crate::graph::{Constant, Size, Value};
use crate::onnx::call::{Call, only, required};
use crate::onnx::operator::{Operator, one};

pub(super) const OPERATORS: &[Operator] = &[
    one("Constant", constant).note("Strings are refused."),
    one("ConstantOfShape", |c| {
        let fill = c.tensor("value")?.unwrap_or_else(|| Constant::number(DType::F32, 0.0).into());
        c.broadcast(&c.reshape(&fill, Vec::new())?, &c.limited(c.sizes_of(c.input(0)?)?)?)
    }),
    one("EyeLike", eye),
    one("OneHot", one_hot).note("The depth must be constant."),
    one("Range", range).note("An integer step must be constant."),
    one("Trilu", triangle),
];

fn constant(c: &Call) -> Result<Value> {
    let scalar = |vector: Constant| c.reshape(&vector.into(), Vec::new());
    let forms = [
        c.tensor("value")?,
        c.sparse_tensor("sparse_value")?,
        c.floats("value_floats")?.map(|values| Constant::from_floats(&values).into()),
        c.integers("value_ints")?.map(|values| Constant::from_integers(&values).into()),
        c.optional_float("value_float")?.map(|value| scalar(Constant::from_floats(&[value]))).transpose()?,
        c.integer("value_int")?.map(|value| scalar(Constant::from_integers(&[value]))).transpose()?,
    ];
    forms.into_iter().flatten().next().ok_or_else(|| error!(Unsupported, "only numeric constants are supported"))
}

/// Each element's column less its row, over the last two axes.
fn diagonals(c: &Call, x: &Value) -> Result<Value> {
    let &[.., rows, columns] = &x.shape[..] else { return Err(error!(InvalidModel, "its input is not a matrix")) };
    c.sub(c.positions(columns, 1, 2)?, c.positions(rows, 0, 2)?)
}

fn eye(c: &Call) -> Result<Value> {
    let ones = c.equal(diagonals(c, c.input(0)?)?, c.integer("k")?.unwrap_or(0) as f64)?;
    c.convert(&ones, c.dtype("dtype")?.unwrap_or(c.declared_type(0)?))
}

fn triangle(c: &Call) -> Result<Value> {
    let x = c.input(0)?;
    let edge = c.optional(1).cloned().unwrap_or_else(|| Constant::number(DType::I64, 0.0).into());
    let diagonals = diagonals(c, x)?;
    let outside = if c.flag("upper", true)? { c.less(diagonals, edge)? } else { c.less(edge, diagonals)? };
    c.select(&outside, 0.0, x)
}

fn one_hot(c: &Call) -> Result<Value> {
    let indices = c.cast(c.input(0)?, DType::I64)?;
    let values = c.input(2)?;
    let depth = required(c.known_integer(1)?, "depth")?;
    let axis = c.axis(-1, indices.rank() + 1)?;
    let from_end = if c.opset < 11 { indices.clone() } else { c.add(&indices, depth as f64)? };
    let indices = c.select(&c.less(&indices, 0.0)?, from_end, &indices)?;
    let hot = c.equal(c.unsqueeze(&indices, axis)?, c.positions(Size::of(depth), axis, indices.rank() + 1)?)?;
    c.select(&hot, c.narrow(values, 0, 1, 1)?, c.narrow(values, 0, 0, 1)?)
}

fn range(c: &Call) -> Result<Value> {
    // Sums are formed in float32 or wider, which is what the default asks.
    c.irrelevant(&["stash_type"]);
    let start = c.input(0)?;
    let step = c.input(2)?;
    let length = if start.dtype.is_integer() {
        let first = only(&c.sizes_of(start)?)?;
        let end = only(&c.sizes_of(c.input(1)?)?)?;
        let step = required(c.known_integer(2)?, "step")?;
        ensure!(step != 0 && step != i64::MIN, InvalidModel, "its step is {step}");
        c.size_steps(
            if step > 0 { c.size(Binary::Sub, end, first) } else { c.size(Binary::Sub, first, end) },
            step.abs(),
        )
    } else if c.all_inputs()?.iter().all(|input| input.constant().is_some()) {
        let number = |index| only(&required(c.known(index)?, "bound")?.doubles());
        Size::of(((number(1)? - number(0)?) / number(2)?).ceil().max(0.0) as i64)
    } else {
        let steps = c.unary(Unary::Ceil, &c.div(c.sub(c.input(1)?, start)?, step)?)?;
        c.size(Binary::Max, only(&c.sizes_of(&c.cast(&steps, DType::I64)?)?)?, Size::ZERO)
    };
    let length = c.limited(vec![length])?[0];
    let [start, step] = [c.reshape(start, Vec::new())?, c.reshape(step, Vec::new())?];
    c.add(c.mul(c.cast(&c.positions(length, 0, 1)?, start.dtype)?, step)?, start)
}
