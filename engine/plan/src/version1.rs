//! Converts a program of format version 1.
//!
//! There, a step had one output and at most one launch, and a convolution's weights were among its inputs. All else is
//! as it is today, so the same bytes are read twice: as today's program, and for the fields that have gone.

use edge_vocabulary::{Convolution, Epilogue, Function, Packing, Quantization, Requantization, Rounding, slot};

use crate::op::{Axis, Scaling, window_of};
use crate::wire::{Decoded, Raw, Value};
use crate::{Launch, Operand, Program, Stage, Step, WeightSummary};

#[derive(Default)]
struct OldProgram {
    plans: Vec<OldPlan>,
}

message!(OldProgram { plans = 3 });

#[derive(Default)]
struct OldPlan {
    steps: Vec<OldStep>,
}

message!(OldPlan { steps = 6 });

#[derive(Default)]
struct OldStep {
    output: Operand,
    launch: Option<Launch>,
    summary: WeightSummary,
    conv: Option<OldConv>,
}

message!(OldStep { output = 2, launch = 7, summary = 8, conv = 16 });

#[derive(Default)]
struct OldConv {
    window: Vec<Axis>,
    groups: usize,
    packing: Packing,
    activation: Option<Function>,
    residual_last: bool,
    is_matmul: bool,
    integer: Option<OldInteger>,
}

message!(OldConv { window = 1, groups = 2, packing = 3, activation = 4, residual_last = 5, is_matmul = 6, integer = 7 });

#[derive(Default)]
struct OldInteger {
    input_zero: u8,
    narrow_weights: bool,
    asymmetric: bool,
    rounding: Option<Scaling>,
    residual: Scaling,
    output: Scaling,
    light_weights: bool,
}

message! {
    OldInteger {
        input_zero = 1, narrow_weights = 2, asymmetric = 3, rounding = 4, residual = 5, output = 6, light_weights = 7
    }
}

/// `program` was decoded from `bytes`.
pub(crate) fn convert(program: &mut Program, bytes: &[u8]) -> Decoded {
    for (plan, old) in program.plans.iter_mut().zip(OldProgram::decode(Raw::Bytes(bytes))?.plans) {
        for (step, old) in plan.steps.iter_mut().zip(old.steps) {
            convert_step(step, old)?;
        }
    }
    Ok(())
}

fn convert_step(step: &mut Step, old: OldStep) -> Decoded {
    if old.output.buffer.is_some() {
        step.outputs.push(old.output);
    }
    if let Some(launch) = old.launch {
        step.launches.push(Launch { arguments: 1, ..launch });
    }
    let Some(conv) = old.conv else { return Ok(()) };
    require!(step.inputs.len() == slot::COUNT, "a convolution takes six inputs");
    step.stages.push(Stage {
        counted_pads: Vec::new(),
        conv: Convolution {
            window: window_of(&conv.window)?,
            groups: conv.groups,
            packing: conv.packing,
            epilogue: Epilogue { activation: conv.activation, residual_last: conv.residual_last },
            quantization: conv.integer.map(quantization),
            cancels: false,
        },
        weights: step.inputs.drain(slot::WEIGHTS..slot::RESIDUAL).collect(),
        spatial_axes: conv.window.len() as u32,
        is_matmul: conv.is_matmul,
        result: None,
        is_max_pool: false,
        summary: old.summary,
    });
    Ok(())
}

fn quantization(integer: OldInteger) -> Quantization {
    let OldInteger { input_zero, narrow_weights, light_weights, asymmetric, rounding, residual, output } = integer;
    let scaling = Requantization {
        rounding: rounding.map(|grid| Rounding::to_bytes(grid.factor, grid.zero)),
        residual_scale: residual.factor,
        residual_zero: residual.zero,
        output_scale: output.factor,
        output_zero: output.zero,
    };
    Quantization { input_zero, narrow_weights, light_weights, asymmetric, scaling }
}
