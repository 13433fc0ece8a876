//! Operators that choose elements, and those whose number of results depends on the data.

use edge_plan::{Op as StepOp, Result};
use edge_vocabulary::{DType, Ranking, Suppression};

use crate::graph::{Constant, Size, Value};
use crate::onnx::call::{Call, axis_in, only, required};
use crate::onnx::operator::{Operator, one, several};

const COUNTED: &str = "Its result has a capacity, which `--capacity` lowers.";

pub(super) const OPERATORS: &[Operator] = &[
    one("Compress", compress).note(COUNTED),
    one("NonMaxSuppression", suppress).note(COUNTED).in_float32(),
    one("NonZero", |c| c.nonzero(c.input(0)?, c.capacity(std::slice::from_ref(c.input(0)?), c.input(0)?.capacity())?))
        .note(COUNTED),
    several("TopK", top_k).note("Results are always sorted."),
];

fn compress(c: &Call) -> Result<Value> {
    let (x, axis) = match c.integer("axis")? {
        Some(axis) => (c.input(0)?.clone(), axis_in(axis, c.input(0)?.rank())?),
        None => (c.flatten(c.input(0)?)?, 0),
    };
    let flags = c.flatten(c.input(1)?)?;
    c.gather(&x, &c.flatten(&c.nonzero(&flags, c.capacity(std::slice::from_ref(&flags), flags.capacity())?)?)?, axis)
}

fn suppress(c: &Call) -> Result<Value> {
    let boxes = c.input(0)?;
    let scores = c.input(1)?;
    let &[batches, classes, candidates] = &scores.shape[..] else {
        return Err(error!(InvalidModel, "its scores do not have three axes"));
    };
    let limit = c.optional(2).map(|limit| c.reshape(&c.cast(limit, DType::I64)?, Vec::new())).transpose()?;
    let known_limit = limit.as_ref().map_or(Some(0), |limit| limit.constant().map(|limit| limit.integers()[0]));
    let most_per_class = known_limit.unwrap_or(i64::MAX).clamp(0, candidates.upper_bound()) as usize;
    let threshold = |index, default: f64| {
        c.optional(index).map_or(Ok(Constant::number(DType::F32, default).into()), |given| c.reshape(given, Vec::new()))
    };
    let mut inputs = vec![boxes.clone(), scores.clone(), threshold(3, 0.0)?, threshold(4, f64::NEG_INFINITY)?];
    inputs.extend(limit.filter(|_| known_limit.is_none()));
    let capacity = c.capacity(&inputs, batches.capacity() * classes.capacity() * most_per_class)?;
    let nms = Suppression { centred: c.flag("center_point_box", false)?, most_per_class };
    c.push_counting(StepOp::Nms(nms), &inputs, vec![capacity.into(), Size::of(3)], 0)
}

fn top_k(c: &Call) -> Result<Vec<Value>> {
    let x = c.input(0)?;
    let axis = c.axis(-1, c.input(0)?.rank())?;
    let count = if c.opset < 10 { Size::of(required(c.integer("k")?, "k")?) } else { only(&c.sizes_of(c.input(1)?)?)? };
    // Sorted results are a valid answer when any order is allowed.
    c.irrelevant(&["sorted"]);
    let positions =
        c.rank_elements(x, Ranking { axis, smallest: !c.flag("largest", true)?, last_wins: false }, count)?;
    Ok(vec![c.gather_at(x, c.element_addresses(x, &positions, axis)?)?, positions])
}
