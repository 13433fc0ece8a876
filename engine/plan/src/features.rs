//! What a program needs of a runtime beyond the first format, by name.

use edge_vocabulary::DType;

use crate::{Operand, Plan, Program, Result, ensure};

/// A name, and whether a plan uses it. Add one for anything that an earlier release would misread or pass over.
type Feature = (&'static str, fn(&Plan) -> bool);

const FEATURES: [Feature; 3] = [
    ("float64", |plan| has_type(plan, DType::F64)),
    ("16-bit integers", |plan| has_type(plan, DType::I16) || has_type(plan, DType::U16)),
    ("kept subnormals", |plan| plan.steps.iter().any(|step| step.keeps_subnormals)),
];

fn has_type(plan: &Plan, dtype: DType) -> bool {
    let in_steps = plan.steps.iter().flat_map(|step| step.operands());
    in_steps.chain(&plan.inputs).any(|operand: &Operand| operand.dtype == dtype as i32)
}

pub fn needed_by(program: &Program) -> Vec<String> {
    let used = FEATURES.iter().filter(|(_, is_used)| program.plans.iter().any(is_used));
    used.map(|&(name, _)| name.into()).collect()
}

pub(crate) fn check(needed: &[String]) -> Result<()> {
    let unknown: Vec<_> = needed.iter().filter(|name| FEATURES.iter().all(|(known, _)| known != name)).collect();
    ensure!(
        unknown.is_empty(),
        Unsupported,
        "it needs {unknown:?}, which this release lacks\nhelp: update the runtime, or compile the model with this release"
    );
    Ok(())
}
