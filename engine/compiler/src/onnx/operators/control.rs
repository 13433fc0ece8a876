//! Branches, and operators that pass their input on.

use edge_plan::Result;
use edge_vocabulary::DType;

use crate::graph::{Constant, Value};
use crate::onnx::call::{Call, only};
use crate::onnx::operator::{Operator, one, several};

pub(super) const OPERATORS: &[Operator] = &[
    several("Dropout", dropout).note("Training mode is refused."),
    one("Identity", |c| c.input(0).cloned()),
    several("If", branch).note("On a value, both branches must give the same types and ranks."),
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

fn branch(c: &Call) -> Result<Vec<Value>> {
    let names = ["else_branch", "then_branch"];
    // A branch that the shapes rule out is never read.
    c.irrelevant(&names);
    let condition = only(&c.sizes_of(&c.cast(c.input(0)?, DType::Bool)?)?)?;
    c.branch(condition, |taken| c.subgraph(names[usize::from(taken)]))
}
