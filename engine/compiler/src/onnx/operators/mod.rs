//! The supported operators. Each file has a table of its own, and an operator is one entry and one function there.

mod activation;
mod attention;
mod attention_extensions;
mod control;
mod convolution;
mod creation;
mod deformable;
mod detection;
mod determinant;
mod einsum;
mod elementwise;
mod fused_extensions;
mod indexing;
mod integer_products;
mod linear;
mod loops;
mod normalization;
mod pooling;
mod quantization;
mod quantized_extensions;
mod random;
mod recurrent;
mod reduction;
mod resize;
mod rotary;
mod sampling;
mod sequences;
mod shape;
mod signal;
mod slicing;
mod small_weights;
mod unique;
mod window;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use super::operator::Operator;
use super::proto;

pub const OPSETS: RangeInclusive<i64> = 7..=29;

static OPERATORS: LazyLock<BTreeMap<&str, &Operator>> = LazyLock::new(|| {
    let tables = [
        activation::OPERATORS,
        attention::OPERATORS,
        attention_extensions::OPERATORS,
        control::OPERATORS,
        convolution::OPERATORS,
        creation::OPERATORS,
        deformable::OPERATORS,
        detection::OPERATORS,
        determinant::OPERATORS,
        einsum::OPERATORS,
        elementwise::OPERATORS,
        fused_extensions::OPERATORS,
        indexing::OPERATORS,
        integer_products::OPERATORS,
        linear::OPERATORS,
        loops::OPERATORS,
        normalization::OPERATORS,
        pooling::OPERATORS,
        quantization::OPERATORS,
        quantized_extensions::OPERATORS,
        random::OPERATORS,
        recurrent::OPERATORS,
        reduction::OPERATORS,
        resize::OPERATORS,
        rotary::OPERATORS,
        sampling::OPERATORS,
        sequences::OPERATORS,
        shape::OPERATORS,
        signal::OPERATORS,
        slicing::OPERATORS,
        small_weights::OPERATORS,
        unique::OPERATORS,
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
