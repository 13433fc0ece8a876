//! Branches that are decided while running.

use edge_plan::{ErrorKind, Result};
use edge_vocabulary::Binary;

use super::Builder;
use crate::graph::{Op, Size, Value, shape_text};

impl Builder {
    /// The guard under which `condition`, one or zero, holds here.
    pub(super) fn guard_for(&self, condition: Size) -> Size {
        let outer = self.guard.get().map_or(Size::ONE, |count| self.size_of_count(count));
        self.size(Binary::Mul, outer.within(0, 1), condition)
    }

    /// The results of `build(true)` or of `build(false)`, as `condition` says. A branch that is invalid for these
    /// shapes becomes an error in the runs that take it.
    pub fn branch(&self, condition: Size, mut build: impl FnMut(bool) -> Result<Vec<Value>>) -> Result<Vec<Value>> {
        if let Some(condition) = condition.fixed() {
            return build(condition != 0);
        }
        let guards = [condition, self.size(Binary::Equal, condition, Size::ZERO)].map(|holds| self.guard_for(holds));
        let entries = guards.map(|guard| self.graph.borrow_mut().counts.entry(guard));
        let outer_guard = self.guard.get();
        let name = self.name.borrow().clone();
        let mut results = Vec::new();
        for ((guard, entry), taken) in guards.into_iter().zip(entries).zip([true, false]) {
            let (first_node, first_count) = self.ends();
            self.guard.set(Some(entry));
            let result = build(taken);
            self.guard.set(outer_guard);
            self.name.replace(name.clone());
            match &result {
                Err(cause) if cause.kind() == ErrorKind::InvalidModel => {
                    self.discard_from(first_node, first_count);
                    self.fail_under(guard, &format!("the branch that it takes is invalid: {cause}"))?;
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
                chosen.iter().zip(&otherwise).map(|(a, b)| self.merge(condition, entries, a, b)).collect()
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
