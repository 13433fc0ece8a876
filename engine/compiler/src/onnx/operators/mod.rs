//! The supported operators. Each file has a table of its own, and an operator is one entry and one function there.

mod activation;
mod control;
mod convolution;
mod creation;
mod detection;
mod einsum;
mod elementwise;
mod fused_extensions;
mod indexing;
mod linear;
mod normalization;
mod pooling;
mod quantization;
mod quantized_extensions;
mod recurrent;
mod reduction;
mod resize;
mod sampling;
mod shape;
mod slicing;
mod window;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use edge_plan::Result;

use super::call::Call;
use super::proto;
use crate::graph::Value;

pub const OPSETS: RangeInclusive<i64> = 7..=29;

pub(super) enum Import {
    One(fn(&Call) -> Result<Value>),
    Several(fn(&Call) -> Result<Vec<Value>>),
}

pub(super) struct Operator {
    pub name: &'static str,
    pub import: Import,
    /// Its kernels have no float64, so it computes such tensors in float32.
    pub lacks_doubles: bool,
    /// What a user should know, for `docs/operators.md`.
    note: &'static str,
}

const fn one(name: &'static str, import: fn(&Call) -> Result<Value>) -> Operator {
    Operator { name, import: Import::One(import), lacks_doubles: false, note: "" }
}

const fn several(name: &'static str, import: fn(&Call) -> Result<Vec<Value>>) -> Operator {
    Operator { name, import: Import::Several(import), lacks_doubles: false, note: "" }
}

impl Operator {
    const fn note(self, note: &'static str) -> Self {
        Self { note, ..self }
    }

    const fn in_float32(self) -> Self {
        Self { lacks_doubles: true, ..self }
    }
}

static OPERATORS: LazyLock<BTreeMap<&str, &Operator>> = LazyLock::new(|| {
    let tables = [
        activation::OPERATORS,
        control::OPERATORS,
        convolution::OPERATORS,
        creation::OPERATORS,
        detection::OPERATORS,
        einsum::OPERATORS,
        elementwise::OPERATORS,
        fused_extensions::OPERATORS,
        indexing::OPERATORS,
        linear::OPERATORS,
        normalization::OPERATORS,
        pooling::OPERATORS,
        quantization::OPERATORS,
        quantized_extensions::OPERATORS,
        recurrent::OPERATORS,
        reduction::OPERATORS,
        resize::OPERATORS,
        sampling::OPERATORS,
        shape::OPERATORS,
        slicing::OPERATORS,
    ];
    tables.into_iter().flatten().map(|operator| (operator.name, operator)).collect()
});

pub(super) fn find(node: &proto::Node) -> Option<&'static Operator> {
    OPERATORS.get(&*node.qualified_type()).copied()
}

/// Each operator's name and note, in alphabetical order.
pub fn operator_table() -> Vec<(&'static str, String)> {
    let note = |operator: &Operator| {
        let doubles = if operator.lacks_doubles { "Computes float64 in float32." } else { "" };
        format!("{} {doubles}", operator.note).trim().to_owned()
    };
    OPERATORS.values().map(|operator| (operator.name, note(operator))).collect()
}
