//! What a program needs of a runtime, by name, so that an older one can say what it lacks.
//!
//! Kinds of step, packings, types and functions are named without further ado. Anything else that an earlier release
//! would misread or pass over needs a row in [`OTHERS`].

use std::collections::BTreeSet;

use edge_vocabulary::{Binary, DType, Instruction, Packing, Unary, scale_row, slot};

use crate::{Op, Plan, Program, Result, Step, ensure};

/// A name, and whether a plan uses it.
type Feature = (&'static str, fn(&Plan) -> bool);

const OTHERS: [Feature; 13] = [
    ("factors of integer layers", |plan| {
        let layers = plan.steps.iter().flat_map(|step| &step.stages).filter(|stage| stage.conv.quantization.is_some());
        let mut scales = layers.filter_map(|stage| stage.weights.get(slot::SCALES - slot::WEIGHTS));
        scales.any(|scales| scales.dims.first() > Some(&(scale_row::FACTORS as u64)))
    }),
    ("running products", |plan| {
        plan.steps.iter().any(|step| matches!(step.op, Op::CumulativeSum(sum) if sum.multiplies))
    }),
    ("state", |plan| !plan.states.is_empty()),
    ("dimensions", |plan| !plan.dimensions.is_empty()),
    ("seed", |plan| plan.seed.is_some()),
    ("counted pads", |plan| plan.steps.iter().any(|step| step.counted_pads().next().is_some())),
    ("counted chains", |plan| plan.steps.iter().any(|step| step.stages.len() > 1 && step.is_dynamic())),
    ("grouped Winograd", |plan| {
        let mut layers = plan.steps.iter().flat_map(|step| &step.stages).map(|stage| &stage.conv);
        layers.any(|conv| conv.groups > 1 && matches!(conv.packing, Packing::Winograd2 | Packing::Winograd4))
    }),
    ("chains", |plan| plan.steps.iter().any(|step| step.stages.len() > 1)),
    ("kept subnormals", |plan| plan.steps.iter().any(|step| step.keeps_subnormals)),
    ("launch arguments 1", |plan| has_arguments(plan, 1)),
    ("launch arguments 2", |plan| has_arguments(plan, 2)),
    ("launch arguments 3", |plan| has_arguments(plan, 3)),
];

/// Of a program as a whole, since an input's preprocessing is in no plan.
const NEWER_FITS: &str = "antialiased or top-left frames";

fn has_arguments(plan: &Plan, version: u32) -> bool {
    plan.steps.iter().flat_map(|step| &step.launches).any(|launch| launch.arguments == version)
}

fn add_step(step: &Step, names: &mut BTreeSet<(&str, &str)>) {
    names.insert(("step", step.op.name()));
    names.extend(step.operands().map(|operand| ("type", operand.dtype.name())));
    for stage in &step.stages {
        names.insert(("weights", stage.conv.packing.variant_name()));
        names.extend(stage.conv.epilogue.activation.map(|function| ("function", function.kind.variant_name())));
    }
    if let Op::Map(map) = &step.op {
        names.extend(map.program.iter().filter_map(|instruction| match instruction {
            Instruction::Unary(function, _) => Some(("function", function.kind.variant_name())),
            Instruction::Binary(function, _) => Some(("function", function.variant_name())),
            Instruction::Cast(dtype, _) => Some(("type", dtype.name())),
            Instruction::Load { .. } | Instruction::Constant(_) | Instruction::Select(_) => None,
        }));
    }
}

pub fn needed_by(program: &Program) -> Vec<String> {
    let mut names: BTreeSet<_> = program.inputs.iter().map(|port| ("type", port.dtype.name())).collect();
    program.plans.iter().flat_map(|plan| &plan.steps).for_each(|step| add_step(step, &mut names));
    let others = OTHERS.iter().filter(|(_, is_used)| program.plans.iter().any(is_used));
    let mut images = program.inputs.iter().filter_map(|port| port.image.as_ref());
    let fits = images.any(|image| image.antialias || image.fit > 2).then_some(NEWER_FITS);
    let others = others.map(|&(name, _)| name).chain(fits);
    names.iter().map(|(group, name)| format!("{group} {name}")).chain(others.map(Into::into)).collect()
}

fn is_known(feature: &str) -> bool {
    match feature.split_once(' ') {
        Some(("step", name)) => Op::NAMES.contains(&name),
        Some(("type", name)) => DType::ALL.iter().any(|own| own.name() == name),
        Some(("weights", name)) => Packing::ALL.iter().any(|own| own.variant_name() == name),
        Some(("function", name)) => {
            Unary::ALL.iter().any(|own| own.variant_name() == name)
                || Binary::ALL.iter().any(|own| own.variant_name() == name)
        }
        _ => feature == NEWER_FITS || OTHERS.iter().any(|&(name, _)| name == feature),
    }
}

pub(crate) fn check(needed: &[String]) -> Result<()> {
    let unknown: Vec<_> = needed.iter().filter(|name| !is_known(name)).collect();
    ensure!(
        unknown.is_empty(),
        Unsupported,
        "it needs {unknown:?}, which this release lacks\nhelp: update the runtime, or compile the model with this release"
    );
    Ok(())
}
