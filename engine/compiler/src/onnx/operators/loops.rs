//! Loop and Scan.

use edge_plan::{ErrorKind, Result};
use edge_vocabulary::{Binary, DType};

use super::sequences::{move_first_axis, stacked};
use crate::graph::{Constant, Size, Trip, Trips, Value};
use crate::onnx::call::{Call, axis_in, only};
use crate::onnx::context::{Form, Typed};
use crate::onnx::operator::{Operator, any};

/// Of a loop whose body needs to know its trip when it is compiled.
const MOST_UNROLLED_TRIPS: i64 = 256;

pub(super) const OPERATORS: &[Operator] = &[
    any("Loop", repeat).note("If its trips have no bound, `--capacity` gives one."),
    any("Scan", scan).note("From opset 9 on."),
];

fn tensor(value: Value) -> Typed {
    Typed { value, is_half: false, form: Form::Tensor }
}

pub(super) fn always() -> Value {
    Constant::number(DType::Bool, 1.0).into()
}

/// `body` gives the next values of what is carried, of which the first is the condition, and then its rows.
fn iterate(
    c: &Call,
    trips: &Trips,
    initial: &[Typed],
    body: &dyn Fn(Size, Vec<Typed>) -> Result<Vec<Typed>>,
) -> Result<Vec<Typed>> {
    let initial = initial.iter().map(|own| stacked(c, own)).collect::<Result<Vec<_>>>()?;
    let values = |all: &[Typed]| all.iter().map(|own| own.value.clone()).collect::<Vec<_>>();
    let like = |(kind, value): (&Typed, &Value)| Typed { value: value.clone(), ..kind.clone() };
    let mut kinds = Vec::new();
    let Trip { carried, rows } = c.iterate(trips, &values(&initial), &mut |trip, present| {
        kinds = body(trip, initial.iter().zip(present).map(like).collect())?;
        kinds = kinds.iter().map(|own| stacked(c, own)).collect::<Result<_>>()?;
        let (carried, rows) = split_results(&kinds, present.len())?;
        Ok(Trip { carried: values(carried), rows: values(rows) })
    })?;
    Ok(kinds.iter().zip(carried.iter().chain(&rows)).map(like).skip(1).collect())
}

fn split_results(results: &[Typed], carried: usize) -> Result<(&[Typed], &[Typed])> {
    let parts = results.split_at_checked(carried);
    let parts = parts.filter(|(_, rows)| rows.iter().all(|row| matches!(row.form, Form::Tensor)));
    parts.ok_or_else(|| error!(InvalidModel, "its body gives too few results, or a row that is no tensor"))
}

fn repeat(c: &Call) -> Result<Vec<Typed>> {
    c.require_tensors(..2)?;
    let most = c.optional(0).map(|most| only(&c.sizes_of(most)?)).transpose()?;
    let condition = c.optional(1).map(|given| c.cast(given, DType::Bool)).transpose()?;
    let mut initial = vec![tensor(condition.clone().unwrap_or_else(always))];
    for index in 2..c.input_count() {
        initial.push(c.any_input(index)?.clone());
    }
    let body = |trip: Size, present: Vec<Typed>| {
        let going = present[0].value.clone();
        let number = tensor(c.reshape(&c.sizes_tensor(&[trip])?, Vec::new())?);
        let mut results = c.subgraph("body", [number].into_iter().chain(present).collect())?;
        if let Some(first) = results.first_mut() {
            // Without a condition at the start, that of the body has no say.
            let holds = if condition.is_some() { c.cast(&first.value, DType::Bool)? } else { going.clone() };
            *first = tensor(c.reshape(&holds, going.shape)?);
        }
        Ok(results)
    };
    let trips = c.trips(most)?;
    iterate(c, &trips, &initial, &body).or_else(|cause| {
        let few = most.and_then(Size::fixed).filter(|most| (1..=MOST_UNROLLED_TRIPS).contains(most));
        let Some(most) = few.filter(|_| cause.kind() == ErrorKind::Unsupported) else { return Err(cause) };
        unroll(c, most, initial, &body)?.ok_or(cause)
    })
}

/// None unless the condition is known to hold throughout.
fn unroll(
    c: &Call,
    trips: i64,
    mut carried: Vec<Typed>,
    body: &dyn Fn(Size, Vec<Typed>) -> Result<Vec<Typed>>,
) -> Result<Option<Vec<Typed>>> {
    let mut stacks = Vec::<(Typed, Vec<Value>)>::new();
    for trip in 0..trips {
        if carried[0].value.constant().and_then(Constant::uniform) != Some(1.0) {
            return Ok(None);
        }
        let count = carried.len();
        let results = body(Size::of(trip), carried)?;
        let (next, rows) = split_results(&results, count)?;
        stacks.extend(rows.iter().skip(stacks.len()).map(|row| (row.clone(), Vec::new())).collect::<Vec<_>>());
        for ((_, stack), row) in stacks.iter_mut().zip(rows) {
            stack.push(c.unsqueeze(&row.value, 0)?);
        }
        carried = next.to_vec();
    }
    let stacks = stacks.into_iter().map(|(kind, rows)| Ok(Typed { value: c.concat(&rows, 0)?, ..kind }));
    carried.into_iter().skip(1).map(Ok).chain(stacks).collect::<Result<_>>().map(Some)
}

fn scan(c: &Call) -> Result<Vec<Typed>> {
    ensure!(
        c.opset >= 9,
        Unsupported,
        "its form in opset 8 is not supported\nhelp: convert it with onnx.version_converter"
    );
    c.require_tensors(..)?;
    let states = c.input_count().checked_sub(c.positive("num_scan_inputs", None)?);
    let states = states.ok_or_else(|| error!(InvalidModel, "it has fewer inputs than it is to scan"))?;
    let setting = |name: &'static str, index: usize| {
        c.integers(name).map(|all| all.and_then(|all| all.get(index).copied()).unwrap_or(0))
    };
    let mut scanned = Vec::new();
    for index in 0..c.input_count() - states {
        let mut input = c.any_input(states + index)?.clone();
        let axis = axis_in(setting("scan_input_axes", index)?, input.value.rank())?;
        if setting("scan_input_directions", index)? != 0 {
            input.value = c.reverse(&input.value, axis)?;
        }
        scanned.push((input, axis));
    }
    let length = scanned[0].0.value.shape[scanned[0].1];
    for (input, axis) in &scanned {
        c.require(
            c.size(Binary::Equal, input.value.shape[*axis], length),
            "the inputs that it scans differ in length",
        )?;
    }
    let initial = [Ok(tensor(always()))].into_iter().chain((0..states).map(|index| c.any_input(index).cloned()));
    let body = |trip: Size, mut present: Vec<Typed>| {
        let going = present.remove(0);
        for (input, axis) in &scanned {
            let value = c.squeeze(&c.slice_axis(&input.value, *axis, trip, Size::ONE, 1)?, &[*axis])?;
            present.push(Typed { value, ..input.clone() });
        }
        Ok([going].into_iter().chain(c.subgraph("body", present)?).collect())
    };
    let mut results = iterate(c, &c.trips(Some(length))?, &initial.collect::<Result<Vec<_>>>()?, &body)?;
    c.irrelevant(&["scan_output_axes", "scan_output_directions"]);
    for (index, rows) in results[states..].iter_mut().enumerate() {
        if setting("scan_output_directions", index)? != 0 {
            rows.value = c.reverse(&rows.value, 0)?;
        }
        let axis = axis_in(setting("scan_output_axes", index)?, rows.value.rank())?;
        rows.value = move_first_axis(c, &rows.value, axis)?;
    }
    Ok(results)
}
