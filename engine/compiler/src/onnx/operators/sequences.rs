//! Sequences. One whose length is known is a list of tensors; any other is one tensor, with a counted first axis.

use edge_plan::Result;
use edge_plan::limits::MAX_NODES;
use edge_vocabulary::{Binary, DType};

use crate::graph::{Constant, Size, Value};
use crate::onnx::call::{Call, axis_in, only, required};
use crate::onnx::context::{Form, Typed};
use crate::onnx::operator::{Operator, any};

const ALIKE: &str = "If the position or the length varies, the tensors must have one shape.";

pub(super) const OPERATORS: &[Operator] = &[
    any("ConcatFromSequence", |c| Ok(vec![c.tensor_result(concat(c)?)])),
    any("SequenceAt", |c| Ok(vec![c.tensor_result(item(c)?)])).note(ALIKE),
    any("SequenceConstruct", |c| {
        c.require_tensors(..)?;
        Ok(vec![list(c, c.input(0)?.dtype, c.all_inputs()?)])
    }),
    any("SequenceEmpty", |c| {
        let empty = Constant::empty(c.dtype("dtype")?.unwrap_or(DType::F32), &[Size::ZERO]);
        Ok(vec![list(c, c.convert(&empty.clone().into(), empty.dtype)?.dtype, Vec::new())])
    }),
    any("SequenceErase", |c| splice(c, None)).note(ALIKE),
    any("SequenceInsert", |c| splice(c, Some(c.input(1)?))).note(ALIKE),
    any("SequenceLength", |c| {
        Ok(vec![c.tensor_result(c.reshape(&c.sizes_tensor(&[length(sequence(c)?)])?, Vec::new())?)])
    }),
    any("SplitToSequence", |c| Ok(vec![split(c)?])).note("Along an axis that varies, the parts must have one length."),
];

fn list(c: &Call, dtype: DType, items: Vec<Value>) -> Typed {
    Typed { form: Form::List(items.into()), ..c.tensor_result(Constant::empty(dtype, &[Size::ZERO]).into()) }
}

fn stack(c: &Call, value: Value) -> Typed {
    Typed { form: Form::Stack, ..c.tensor_result(value) }
}

/// The first input. Any others are tensors.
fn sequence<'c>(c: &'c Call) -> Result<&'c Typed> {
    c.require_tensors(1..)?;
    let sequence = c.any_input(0)?;
    ensure!(!matches!(sequence.form, Form::Tensor), InvalidModel, "its input is not a sequence");
    Ok(sequence)
}

fn length(sequence: &Typed) -> Size {
    if let Form::List(items) = &sequence.form { items.len().into() } else { sequence.value.shape[0] }
}

/// A list as one tensor. Anything else stays as it is.
pub(super) fn stacked(c: &Call, typed: &Typed) -> Result<Typed> {
    let Form::List(items) = &typed.form else { return Ok(typed.clone()) };
    let may_agree = |a: &Value, b: &Value| {
        a.rank() == b.rank() && a.shape.iter().zip(&b.shape).all(|(a, b)| a == b || !(a.is_fixed() && b.is_fixed()))
    };
    ensure!(
        items.iter().all(|item| may_agree(item, &items[0])),
        Unsupported,
        "a sequence whose tensors differ in shape is used at a position or a length that varies\nhelp: pad them to one shape"
    );
    let rows = items.iter().map(|item| c.unsqueeze(item, 0)).collect::<Result<Vec<_>>>()?;
    let value = if rows.is_empty() { typed.value.clone() } else { c.concat(&rows, 0)? };
    Ok(Typed { value, form: Form::Stack, is_half: typed.is_half })
}

/// An input that counts from either end of `length`, and is below `end`.
fn position(c: &Call, index: usize, length: Size, end: Size) -> Result<Size> {
    let last = c.size(Binary::Sub, end, Size::ONE);
    let given = c.optional(index).map_or(Ok(last), |given| only(&c.sizes_of(given)?))?;
    let position = c.size_select(c.size(Binary::Less, given, Size::ZERO), c.size(Binary::Add, given, length), given);
    let is_inside =
        c.size(Binary::Min, c.size(Binary::LessEqual, Size::ZERO, position), c.size(Binary::LessEqual, position, last));
    c.require(is_inside, "its position is outside the sequence")?;
    Ok(position.within(0, last.upper_bound()))
}

fn item(c: &Call) -> Result<Value> {
    let sequence = sequence(c)?;
    c.input(1)?;
    let at = position(c, 1, length(sequence), length(sequence))?;
    match (&sequence.form, at.fixed()) {
        (Form::List(items), Some(at)) => required(items.get(at as usize).cloned(), "tensor at that position"),
        _ => c.squeeze(&c.slice_axis(&stacked(c, sequence)?.value, 0, at, Size::ONE, 1)?, &[0]),
    }
}

/// Inserts a tensor, or else erases one.
fn splice(c: &Call, new: Option<&Value>) -> Result<Vec<Typed>> {
    let sequence = sequence(c)?;
    let dtype = sequence.value.dtype;
    ensure!(new.is_none_or(|new| new.dtype == dtype), InvalidModel, "the sequence holds {dtype}");
    let length = length(sequence);
    let inserted = i64::from(new.is_some());
    let at = position(c, 1 + inserted as usize, length, c.size(Binary::Add, length, Size::of(inserted)))?;
    let rest = c.size(Binary::Add, at, Size::of(1 - inserted));
    if let (Form::List(items), Some(at), Some(rest)) = (&sequence.form, at.fixed(), rest.fixed()) {
        let items = items.iter().take(at as usize).chain(new).chain(items.iter().skip(rest as usize));
        return Ok(vec![list(c, dtype, items.cloned().collect())]);
    }
    let all = stacked(c, sequence)?.value;
    let mut parts = vec![c.slice_axis(&all, 0, Size::ZERO, at, 1)?];
    parts.extend(new.map(|new| c.unsqueeze(new, 0)).transpose()?);
    parts.push(c.slice_axis(&all, 0, rest, c.size(Binary::Sub, length, rest).within(0, i64::MAX), 1)?);
    Ok(vec![stack(c, c.concat(&parts, 0)?)])
}

fn concat(c: &Call) -> Result<Value> {
    let sequence = sequence(c)?;
    let adds_axis = c.flag("new_axis", false)?;
    let given = required(c.integer("axis")?, "axis")?;
    if let Form::List(items) = &sequence.form {
        let rank = required(items.first(), "first tensor")?.rank() + usize::from(adds_axis);
        let axis = axis_in(given, rank)?;
        let part = |item: &Value| if adds_axis { c.unsqueeze(item, axis.min(item.rank())) } else { Ok(item.clone()) };
        return c.concat(&items.iter().map(part).collect::<Result<Vec<_>>>()?, axis);
    }
    let all = &sequence.value;
    let axis = axis_in(given, all.rank() - usize::from(!adds_axis))?;
    let moved = move_first_axis(c, all, axis)?;
    let mut shape = moved.shape.clone();
    if !adds_axis {
        let count = shape.remove(axis);
        shape[axis] = c.size(Binary::Mul, count, shape[axis]);
    }
    c.reshape(&moved, shape)
}

pub(super) fn move_first_axis(c: &Call, x: &Value, to: usize) -> Result<Value> {
    c.transpose(x, &(1..=to).chain([0]).chain(to + 1..x.rank()).collect::<Vec<_>>())
}

fn split(c: &Call) -> Result<Typed> {
    c.require_tensors(..)?;
    let x = c.input(0)?;
    let axis = c.axis(0, x.rank())?;
    let size = x.shape[axis];
    let given = c.optional(1);
    let drops_axis = !c.flag("keepdims", true)? && given.is_none();
    let mut lengths = given.map_or(Ok(vec![Size::ONE]), |given| c.sizes_of(given))?;
    if given.is_none_or(|given| given.rank() == 0) {
        let each = c.fixed(only(&lengths)?)?;
        ensure!(each > 0, InvalidModel, "its parts are empty");
        let Some(size) = size.fixed().map(|size| size as usize).filter(|size| !size.is_multiple_of(each)) else {
            let mut shape = x.shape.clone();
            let own = (!drops_axis).then_some(each.into());
            shape.splice(axis..=axis, [c.size(Binary::Div, size, each.into())].into_iter().chain(own));
            let parts = c.reshape(x, shape)?;
            let order: Vec<_> = [axis].into_iter().chain((0..parts.rank()).filter(|&other| other != axis)).collect();
            return Ok(stack(c, c.transpose(&parts, &order)?));
        };
        ensure!(size / each < MAX_NODES, Unsupported, "it makes over {MAX_NODES} parts");
        lengths = (0..size).step_by(each).map(|start| each.min(size - start).into()).collect();
    }
    Ok(list(c, x.dtype, super::slicing::pieces(c, x, axis, lengths)?))
}
