//! Branches and checks that are decided while running.

use edge_plan::{ErrorKind, Op as StepOp, Result};
use edge_vocabulary::{Binary, DType};

use super::Builder;
use crate::graph::{Node, Op, Size, Value, shape_text};

impl Builder {
    /// The guard under which `condition`, one or zero, holds here.
    fn guard_for(&self, condition: Size) -> u32 {
        let outer = self.guard.get().map_or(Size::ONE, |count| Size::counted(count, 0, 1));
        let both = self.size(Binary::Mul, outer, condition);
        self.graph.borrow_mut().counts.entry(both)
    }

    fn fail_under(&self, guard: u32, message: String) -> Result<()> {
        let node = self.node(Op::step(StepOp::Fail(message)), Vec::new(), DType::Bool, vec![Size::ZERO]);
        self.append(Node { guard: Some(guard), ..node }).map(drop)
    }

    /// Refuses the model, or ends a run, if `condition` is zero.
    pub fn require(&self, condition: Size, message: &str) -> Result<()> {
        match condition.fixed() {
            Some(0) => Err(error!(InvalidModel, "{message}")),
            Some(_) => Ok(()),
            None => self.fail_under(self.guard_for(self.size(Binary::Equal, condition, Size::ZERO)), message.into()),
        }
    }

    /// The results of `build(true)` or of `build(false)`, as `condition` says. A branch that is invalid for these
    /// shapes becomes an error in the runs that take it.
    pub fn branch(&self, condition: Size, mut build: impl FnMut(bool) -> Result<Vec<Value>>) -> Result<Vec<Value>> {
        if let Some(condition) = condition.fixed() {
            return build(condition != 0);
        }
        let guards = [condition, self.size(Binary::Equal, condition, Size::ZERO)].map(|holds| self.guard_for(holds));
        let outer_guard = self.guard.get();
        let name = self.name.borrow().clone();
        let mut results = Vec::new();
        for (guard, taken) in guards.into_iter().zip([true, false]) {
            let first_node = self.graph.borrow().nodes.len();
            self.guard.set(Some(guard));
            let result = build(taken);
            self.guard.set(outer_guard);
            self.name.replace(name.clone());
            match &result {
                Err(cause) if cause.kind() == ErrorKind::InvalidModel => {
                    self.graph.borrow_mut().nodes.truncate(first_node);
                    self.fail_under(guard, format!("the branch that it takes is invalid: {cause}"))?;
                }
                Err(_) => return result,
                Ok(_) => {}
            }
            results.push(result);
        }
        match (results.remove(0), results.remove(0)) {
            (Ok(chosen), Ok(otherwise)) => {
                ensure!(
                    chosen.len() == otherwise.len(),
                    InvalidModel,
                    "the branches have different numbers of results"
                );
                chosen.iter().zip(&otherwise).map(|(a, b)| self.merge(condition, guards, a, b)).collect()
            }
            (Err(_), only) | (only, Err(_)) => only,
        }
    }

    fn merge(&self, condition: Size, guards: [u32; 2], a: &Value, b: &Value) -> Result<Value> {
        ensure!(
            a.dtype == b.dtype && a.rank() == b.rank(),
            Unsupported,
            "its branches give {}{} and {}{}, and the choice depends on the data\nhelp: give both the same type and rank",
            a.dtype,
            shape_text(&a.shape),
            b.dtype,
            shape_text(&b.shape)
        );
        let shape =
            a.shape.iter().zip(&b.shape).map(|(&a, &b)| if a == b { a } else { self.size_select(condition, a, b) });
        self.push(Op::Merge(guards), [a, b], a.dtype, shape.collect())
    }
}
