//! Branches, and operators that pass their input on.

use edge_plan::Result;
use edge_vocabulary::DType;

use super::sequences::stacked;
use crate::graph::{Constant, Value};
use crate::onnx::call::{Call, only};
use crate::onnx::context::Typed;
use crate::onnx::operator::{Operator, any, several};

pub(super) const OPERATORS: &[Operator] = &[
    several("Dropout", dropout).note("Training mode is refused."),
    any("Identity", |c| Ok(vec![c.any_input(0)?.clone()])),
    any("If", branch).note("On a value, both branches must give the same types and ranks."),
];

fn dropout(c: &Call) -> Result<Vec<Value>> {
    let x = c.input(0)?;
    let _ratio = c.optional(1);
    c.irrelevant(&["ratio", "seed"]);
    ensure!(
        c.known_integer(2)?.unwrap_or(0) == 0,
        Unsupported,
        "it is in training mode\nhelp: call eval() on the model before exporting"
    );
    let kept = Constant::number(if c.opset < 10 { x.dtype } else { DType::Bool }, 1.0);
    Ok(vec![x.clone(), c.broadcast(&kept.into(), &x.shape)?])
}

fn branch(c: &Call) -> Result<Vec<Typed>> {
    c.require_tensors(..)?;
    let names = ["else_branch", "then_branch"];
    // A branch that the shapes rule out is never read.
    c.irrelevant(&names);
    let condition = only(&c.sizes_of(&c.cast(c.input(0)?, DType::Bool)?)?)?;
    let results = |taken: bool| c.subgraph(names[usize::from(taken)], Vec::new());
    if let Some(condition) = condition.fixed() {
        return results(condition != 0);
    }
    let mut kinds = Vec::new();
    let values = c.branch(condition, |taken| {
        kinds = results(taken)?.iter().map(|result| stacked(c, result)).collect::<Result<_>>()?;
        Ok(kinds.iter().map(|result| result.value.clone()).collect())
    })?;
    Ok(kinds.into_iter().zip(values).map(|(kind, value)| Typed { value, ..kind }).collect())
}
