//! Einstein summation, as a chain of matrix products.

use edge_plan::Result;
use edge_vocabulary::Reduction;

use crate::graph::{Size, Value};
use crate::onnx::call::{Call, required};
use crate::onnx::operator::{Operator, one};

pub(super) const OPERATORS: &[Operator] = &[one("Einsum", einsum).note("Operands are multiplied from left to right.")];

/// A letter, or a small number for an axis under the ellipsis, counted from its end.
type Label = u8;

/// A tensor whose axes have distinct labels.
struct Term {
    value: Value,
    labels: Vec<Label>,
}

fn parse(text: &str, ellipsis_axes: usize) -> Result<Vec<Label>> {
    let (before, after) = text.split_once("...").unwrap_or((text, ""));
    ensure!(
        before.chars().chain(after.chars()).all(|letter| letter.is_ascii_alphabetic()),
        InvalidModel,
        "its equation is malformed"
    );
    let hidden = (0..if text.contains("...") { ellipsis_axes as u8 } else { 0 }).rev();
    Ok(before.bytes().chain(hidden).chain(after.bytes()).collect())
}

fn einsum(c: &Call) -> Result<Value> {
    let equation: String = required(c.text("equation")?, "equation")?.split_whitespace().collect();
    let (left, right) = equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    let inputs = c.all_inputs()?;
    let mut operands = Vec::new();
    ensure!(
        left.split(',').count() == inputs.len() && inputs.len() <= 64,
        InvalidModel,
        "its equation does not match its inputs"
    );
    for (text, value) in left.split(',').zip(&inputs) {
        operands.push(parse(text, (value.rank() + 3).saturating_sub(text.len()))?);
        ensure!(
            operands[operands.len() - 1].len() == value.rank(),
            InvalidModel,
            "{text:?} does not match a tensor of rank {}",
            value.rank()
        );
    }
    let all = operands.concat();
    let hidden =
        all.iter().filter(|label| !label.is_ascii_alphabetic()).max().map_or(0, |&label| usize::from(label) + 1);
    let lone_letters = (b'A'..=b'z').filter(|letter| all.iter().filter(|&label| label == letter).count() == 1);
    let output = parse(right.unwrap_or(&format!("...{}", lone_letters.map(char::from).collect::<String>())), hidden)?;
    let is_sound = |(index, label): (usize, &Label)| all.contains(label) && !output[..index].contains(label);
    ensure!(output.iter().enumerate().all(is_sound), InvalidModel, "its equation's result is malformed");

    let mut result: Option<Term> = None;
    for (index, value) in inputs.iter().enumerate() {
        let term = diagonals(c, value.clone(), operands[index].clone())?;
        let needed = [&output[..], &operands[index + 1..].concat()].concat();
        result = Some(match result {
            Some(so_far) => multiply(c, so_far, term, &needed)?,
            None => term,
        });
    }
    let result = sum_out(c, required(result, "operand")?, &output)?;
    let shape = output.iter().map(|&label| result.size(label)).collect();
    c.reshape(&result.arranged(c, &[&output])?, shape)
}

impl Term {
    fn size(&self, label: Label) -> Size {
        self.labels.iter().position(|&own| own == label).map_or(Size::ONE, |axis| self.value.shape[axis])
    }

    /// One axis for each group of labels. Every axis that is left out has size one.
    fn arranged(&self, c: &Call, groups: &[&[Label]]) -> Result<Value> {
        let wanted = groups.concat();
        let mut order = (0..self.labels.len()).collect::<Vec<_>>();
        order.sort_by_key(|&axis| wanted.iter().position(|&label| label == self.labels[axis]));
        let size = |group: &&[Label]| c.size_product(&group.iter().map(|&label| self.size(label)).collect::<Vec<_>>());
        c.reshape(&c.transpose(&self.value, &order)?, groups.iter().map(size).collect())
    }
}

/// Takes the diagonal wherever a label repeats.
fn diagonals(c: &Call, mut value: Value, mut labels: Vec<Label>) -> Result<Term> {
    for axis in (0..labels.len()).rev() {
        if let Some(twin) = labels[..axis].iter().position(|&label| label == labels[axis]) {
            let mut shape = value.shape.clone();
            shape[axis] = Size::ONE;
            let positions = c.broadcast(&c.positions(shape[twin], twin, shape.len())?, &shape)?;
            value = c.squeeze(&c.gather_at(&value, c.element_addresses(&value, &positions, axis)?)?, &[axis])?;
            labels.remove(axis);
        }
    }
    Ok(Term { value, labels })
}

fn sum_out(c: &Call, term: Term, kept: &[Label]) -> Result<Term> {
    let axes: Vec<_> = (0..term.labels.len()).filter(|&axis| !kept.contains(&term.labels[axis])).collect();
    Ok(Term { value: c.reduce(Reduction::Sum, &term.value, &axes)?, ..term })
}

fn multiply(c: &Call, a: Term, b: Term, needed: &[Label]) -> Result<Term> {
    let long =
        |term: &Term| term.labels.iter().copied().filter(|&label| term.size(label) != Size::ONE).collect::<Vec<_>>();
    let kept_in_a = [needed, &long(&b)].concat();
    let kept_in_b = [needed, &long(&a)].concat();
    let a = sum_out(c, a, &kept_in_a)?;
    let b = sum_out(c, b, &kept_in_b)?;
    let (shared, rows): (Vec<_>, Vec<_>) = long(&a).into_iter().partition(|label| long(&b).contains(label));
    let columns: Vec<_> = long(&b).into_iter().filter(|label| !shared.contains(label)).collect();
    let (batch, depth): (Vec<_>, Vec<_>) = shared.into_iter().partition(|label| needed.contains(label));

    let batch_axes: Vec<_> = batch.chunks(1).collect();
    let product = c.matmul(
        &a.arranged(c, &[&batch_axes[..], &[&rows, &depth]].concat())?,
        &b.arranged(c, &[&batch_axes[..], &[&depth, &columns]].concat())?,
    )?;
    let shape = batch.iter().chain(&rows).map(|&label| a.size(label)).chain(columns.iter().map(|&label| b.size(label)));
    Ok(Term { value: c.reshape(&product, shape.collect())?, labels: [batch, rows, columns].concat() })
}
