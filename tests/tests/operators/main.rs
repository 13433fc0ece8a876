//! Every operator, run once on a small input and compared with its definition.
//!
//! A case adds one node of its operator to a graph, and says what each result should be. That comes from a plain loop
//! or from values worked out beforehand, never from the engine. A new operator needs a line in its family's `CASES`.

mod activations;
mod arithmetic;
mod attention;
mod case;
mod creation;
mod indexing;
mod layout;
mod normalization;
mod products;
mod quantized;
mod recurrent;
mod reductions;
mod sampling;
mod sequences;
mod signal;
mod windows;

use std::collections::BTreeSet;
use std::panic::catch_unwind;

use case::{Case, Cases};
use edge_compiler::onnx::operator_table;

const FAMILIES: &[Cases] = &[
    activations::CASES,
    arithmetic::CASES,
    attention::CASES,
    creation::CASES,
    indexing::CASES,
    layout::CASES,
    normalization::CASES,
    products::CASES,
    quantized::CASES,
    recurrent::CASES,
    reductions::CASES,
    sampling::CASES,
    sequences::CASES,
    signal::CASES,
    windows::CASES,
];

#[test]
fn every_operator_has_a_case() {
    let mut untested: BTreeSet<&str> = operator_table().into_iter().map(|(name, _)| name).collect();
    let mut hollow = Vec::new();
    for (operator, write) in FAMILIES.concat() {
        untested.remove(operator);
        if !Case::new(operator, write).checks_its_operator() {
            hollow.push(operator);
        }
    }
    assert!(
        untested.is_empty() && hollow.is_empty(),
        "operators with no case: {untested:?}\ncases that check no node of their operator: {hollow:?}"
    );
}

#[test]
fn every_operator_follows_its_definition() {
    let cases = FAMILIES.concat();
    let mut failures = Vec::new();
    for (position, &(operator, write)) in cases.iter().enumerate() {
        // One operator's panic must not hide the other operators' results.
        let outcome = catch_unwind(|| Case::new(operator, write).check()).unwrap_or_else(|_| Err("it panicked".into()));
        if let Err(reason) = outcome {
            let number = cases[..=position].iter().filter(|(name, _)| *name == operator).count();
            failures.push(format!("{operator}, case {number}: {reason}"));
        }
    }
    assert!(failures.is_empty(), "{} of {} cases failed:\n{}", failures.len(), cases.len(), failures.join("\n"));
}
