//! Unique: a stable sort, and a search for where its order changes.

use edge_plan::op::CumulativeSum;
use edge_plan::{Op as StepOp, Result};
use edge_vocabulary::{Binary, DType, Ranking, Reduction};

use crate::graph::{Constant, Op, Size, Value};
use crate::onnx::call::{Call, axis_in};
use crate::onnx::operator::{Operator, several};

pub(super) const OPERATORS: &[Operator] = &[several("Unique", unique)
    .note("Its results have a capacity, which `--capacity` lowers. With an axis, a slice has at most 4,096 elements.")];

/// Slices are sorted once for each of their elements.
const MAX_SLICE: usize = 4096;

/// The positions of a vector's elements from the least to the greatest, with equal ones in their own order.
fn ascending(c: &Call, keys: &Value) -> Result<Value> {
    c.rank_elements(keys, Ranking { axis: 0, smallest: true, last_wins: false }, keys.shape[0])
}

/// The positions of a matrix's rows in the order of a dictionary.
fn sorted_rows(c: &Call, rows: &Value) -> Result<Value> {
    let width = c.fixed(rows.shape[1])?;
    ensure!(width <= MAX_SLICE, Unsupported, "its slices have {width} elements, and the limit is {MAX_SLICE}");
    let mut order = c.positions(rows.shape[0], 0, 1)?;
    for column in (0..width).rev() {
        let keys = c.gather(&c.squeeze(&c.narrow(rows, 1, column, 1)?, &[1])?, &order, 0)?;
        order = c.gather(&order, &ascending(c, &keys)?, 0)?;
    }
    Ok(order)
}

/// A vector of `length` in which each of `values` is added at its place.
fn tally(c: &Call, length: Size, places: &Value, values: &Value) -> Result<Value> {
    let zeros = c.broadcast(&Constant::number(DType::I64, 0.0).into(), &[length])?;
    c.scatter_at(&zeros, c.element_addresses(&zeros, places, 0)?, values, Some(Binary::Add))
}

fn unique(c: &Call) -> Result<Vec<Value>> {
    let (x, axis) = match c.integer("axis")? {
        Some(axis) => (c.input(0)?.clone(), axis_in(axis, c.input(0)?.rank())?),
        None => (c.flatten(c.input(0)?)?, 0),
    };
    let length = x.shape[axis];
    let others = (0..x.rank()).filter(|&other| other != axis);
    let turned = c.transpose(&x, &[axis].into_iter().chain(others).collect::<Vec<_>>())?;
    let rows = c.reshape(&turned, vec![length, c.size_product(&turned.shape[1..])])?;
    let order = sorted_rows(c, &rows)?;

    let places = c.positions(length, 0, 1)?;
    let before = c.gather(&order, &c.max(c.sub(&places, 1.0)?, 0.0)?, 0)?;
    let agree = c.equal(c.gather(&rows, &order, 0)?, c.gather(&rows, &before, 0)?)?;
    let repeats = c.squeeze(&c.reduce(Reduction::Min, &agree, &[1])?, &[1])?;
    let begins = c.max(c.equal(repeats, 0.0)?, c.equal(&places, 0.0)?)?;
    let capacity = c.capacity(std::slice::from_ref(&x), length.capacity())?;
    let mut firsts = c.gather(&order, &c.flatten(&c.nonzero(&begins, capacity)?)?, 0)?;
    let found = firsts.shape[0];

    let running = Op::step(StepOp::CumulativeSum(CumulativeSum::default()));
    let numbers = c.push(running, [&c.cast(&begins, DType::I64)?], DType::I64, vec![length])?;
    let mut groups = tally(c, length, &order, &c.sub(numbers, 1.0)?)?;
    if !c.flag("sorted", true)? {
        let by_arrival = ascending(c, &firsts)?;
        firsts = c.gather(&firsts, &by_arrival, 0)?;
        groups = c.gather(&tally(c, found, &by_arrival, &c.positions(found, 0, 1)?)?, &groups, 0)?;
    }
    let counts = tally(c, found, &groups, &Constant::number(DType::I64, 1.0).into())?;
    Ok(vec![c.gather(&x, &firsts, axis)?, firsts, groups, counts])
}
