//! An entry of the table of operators.

use edge_plan::Result;
use edge_vocabulary::DType;

use super::call::Call;
use super::context::Typed;
use crate::graph::Value;

enum Import {
    One(fn(&Call) -> Result<Value>),
    Several(fn(&Call) -> Result<Vec<Value>>),
    /// It may take and give sequences.
    Any(fn(&Call) -> Result<Vec<Typed>>),
}

pub(super) struct Operator {
    pub name: &'static str,
    import: Import,
    /// Its kernels have no float64, so it computes such tensors in float32.
    pub lacks_doubles: bool,
    /// What a user should know, for `docs/operators.md`.
    pub note: &'static str,
}

pub(super) const fn one(name: &'static str, import: fn(&Call) -> Result<Value>) -> Operator {
    Operator { name, import: Import::One(import), lacks_doubles: false, note: "" }
}

pub(super) const fn several(name: &'static str, import: fn(&Call) -> Result<Vec<Value>>) -> Operator {
    Operator { name, import: Import::Several(import), lacks_doubles: false, note: "" }
}

pub(super) const fn any(name: &'static str, import: fn(&Call) -> Result<Vec<Typed>>) -> Operator {
    Operator { name, import: Import::Any(import), lacks_doubles: false, note: "" }
}

impl Operator {
    pub const fn note(self, note: &'static str) -> Self {
        Self { note, ..self }
    }

    pub const fn in_float32(self) -> Self {
        Self { lacks_doubles: true, ..self }
    }

    pub fn run(&self, mut call: Call) -> Result<Vec<Typed>> {
        let is_narrowed = self.lacks_doubles && call.narrow_doubles()?;
        let mut values = match self.import {
            Import::One(import) => vec![call.require_tensors(..).and_then(|()| import(&call))?],
            Import::Several(import) => call.require_tensors(..).and_then(|()| import(&call))?,
            Import::Any(import) => return import(&call).and_then(|results| call.finish().map(|()| results)),
        };
        if is_narrowed {
            call.note(&format!("{} computes in float32 here, though its tensors are float64", self.name));
            for value in values.iter_mut().filter(|value| value.dtype == DType::F32) {
                *value = call.cast(value, DType::F64)?;
            }
        }
        let results = values.into_iter().map(|value| call.tensor_result(value)).collect();
        call.finish().map(|()| results)
    }
}
