//! Checks a program before anything runs. It shares no code with the compiler's memory planner.
//!
//! The verifier proves that operands stay in their buffers, buffers in their regions, and that nothing is written
//! while something else needs it. Each kernel's constructor then proves that it stays within its operands. Together
//! they make the kernels' `unsafe` sound for any file. Operands whose size depends on the data are checked again on
//! each run.

mod lifetimes;
mod overlap;

use edge_vocabulary::{Binary, DType, Layout, MAX_MAP_INPUTS, Refusal};

use crate::limits::{MAX_BYTES, MAX_NODES, MAX_PLANS};
use crate::{Buffer, Memory, Operand, Plan, Port, Program, Region, Result, Step, error};

/// A program that passed, for weights of a certain length.
pub struct Verified {
    program: Program,
    weights_bytes: usize,
    arena_floor_bytes: usize,
}

impl Verified {
    pub fn program(&self) -> &Program {
        &self.program
    }

    pub fn weights_bytes(&self) -> usize {
        self.weights_bytes
    }

    /// The most bytes of the arena that are alive during any one step of any plan.
    pub fn arena_floor_bytes(&self) -> usize {
        self.arena_floor_bytes
    }
}

type Check<T = ()> = std::result::Result<T, Refusal>;

fn require(holds: bool, refusal: Refusal) -> Check {
    if holds { Ok(()) } else { Err(refusal) }
}

pub fn verify(program: Program, weights_bytes: usize) -> Result<Verified> {
    let invalid = |refusal: Refusal| error!(InvalidModel, "the plan is invalid: {refusal}");
    require((1..=MAX_PLANS).contains(&program.plans.len()), "it has no plans, or too many").map_err(invalid)?;
    let mut arena_floor_bytes = 0;
    for plan in &program.plans {
        check_tables(&program, plan, weights_bytes as u64).map_err(invalid)?;
        for (index, step) in plan.steps.iter().enumerate() {
            check_step(plan, step).and_then(|()| check_device(&program, plan, step)).map_err(|refusal| {
                error!(InvalidModel, "the plan is invalid: in step {index}, for {:?}, {refusal}", step.nodes)
            })?;
        }
        arena_floor_bytes = arena_floor_bytes.max(lifetimes::check(plan).map_err(invalid)?);
    }
    Ok(Verified { program, weights_bytes, arena_floor_bytes })
}

/// Checks weights that opening derives for a verified step, as those in a file are checked. `operand` is their view
/// of `buffer`, which lies in a region of `region_bytes`. Returns where they start there.
pub fn verify_derived_weights(operand: &Operand, buffer: &Buffer, region_bytes: u64) -> Check<usize> {
    require(region_bytes <= MAX_BYTES && !operand.is_dynamic(), "the weights are too large, or have counts")?;
    check_buffer(buffer, region_bytes)?;
    operand.locate(&operand.layout()?, buffer, &[])
}

fn check_buffer(buffer: &Buffer, region_bytes: u64) -> Check {
    require(
        buffer.offset.checked_add(buffer.bytes).is_some_and(|end| end <= region_bytes),
        "a buffer leaves its region",
    )?;
    require(buffer.offset.is_multiple_of(Memory::ALIGNMENT as u64), "a buffer is misaligned")
}

fn check_tables(program: &Program, plan: &Plan, weights_bytes: u64) -> Check {
    require(
        plan.arena_bytes <= MAX_BYTES && plan.device_bytes <= plan.arena_bytes && plan.steps.len() <= MAX_NODES,
        "the arena or the list of steps is too large",
    )?;
    for (index, buffer) in plan.buffers.iter().enumerate() {
        let owns =
            |ports: &[Operand]| ports.get(buffer.port as usize).is_some_and(|port| port.buffer == Some(index as u32));
        let region_bytes = match Region::try_from(buffer.region).map_err(|_| "a buffer is in no known region")? {
            Region::Arena => plan.arena_bytes,
            Region::Weights => weights_bytes,
            Region::Input if owns(&plan.inputs) && buffer.offset == 0 => MAX_BYTES,
            Region::Output if owns(&plan.outputs) && buffer.offset == 0 => MAX_BYTES,
            Region::Input | Region::Output => return Err("an input or output has a second buffer"),
        };
        check_buffer(buffer, region_bytes)?;
    }
    for (index, count) in plan.counts.iter().enumerate() {
        if let Some(function) = count.function {
            Binary::try_from(function)?;
            require((count.left.max(count.right) as usize) < index, "a count depends on a later one")?;
        }
    }
    check_ports(plan, &program.inputs, &plan.inputs, Region::Input)?;
    check_ports(plan, &program.outputs, &plan.outputs, Region::Output)
}

fn check_ports(plan: &Plan, ports: &[Port], views: &[Operand], region: Region) -> Check {
    require(ports.len() == views.len(), "a plan has other inputs or outputs than the model")?;
    for (index, (port, view)) in ports.iter().zip(views).enumerate() {
        let layout = check_operand(plan, view)?;
        let buffer = buffer_of(plan, view).ok_or("an input or output has no buffer")?;
        let bytes = layout.len() * DType::try_from(port.dtype)?.size();
        require(
            (buffer.region, buffer.port as usize, buffer.bytes) == (region as i32, index, bytes as u64)
                && (view.dtype, view.offset) == (port.dtype, 0)
                && view.shifts.is_empty()
                && (region == Region::Output || view.counted.is_empty()),
            "an input or output does not fill its region",
        )?;
    }
    Ok(())
}

fn buffer_of<'a>(plan: &'a Plan, operand: &Operand) -> Option<&'a Buffer> {
    plan.buffers.get(operand.buffer? as usize)
}

fn check_operand(plan: &Plan, operand: &Operand) -> Check<Layout> {
    let layout = operand.layout()?;
    if operand.buffer.is_none() {
        require(!operand.is_dynamic(), "an absent operand has counts")?;
        return Ok(layout);
    }
    let buffer = buffer_of(plan, operand).ok_or("an operand names no buffer")?;
    let counts =
        operand.counted.iter().map(|counted| counted.count).chain(operand.shifts.iter().map(|shift| shift.count));
    require(
        counts.into_iter().all(|count| (count as usize) < plan.counts.len())
            && operand.counted.iter().all(|counted| (counted.axis as usize) < layout.rank()),
        "an operand names a count or an axis that does not exist",
    )?;
    if !operand.is_dynamic() {
        operand.locate(&layout, buffer, &[])?;
    }
    Ok(layout)
}

fn check_step(plan: &Plan, step: &Step) -> Check {
    let op = step.op.as_ref().ok_or("the kind of step is unknown")?;
    require(step.inputs.len() <= MAX_MAP_INPUTS, "there are too many inputs")?;
    let written = if let crate::Op::WriteCount(count) = op { Some(*count) } else { None };
    let mut counts = [step.sets, step.guard, written].into_iter().flatten();
    require(counts.all(|count| (count as usize) < plan.counts.len()), "a count does not exist")?;

    let output = check_operand(plan, &step.output)?;
    if let Some(buffer) = buffer_of(plan, &step.output) {
        require(matches!(buffer.region(), Region::Arena | Region::Output), "the output is read-only")?;
        require(overlap::is_injective(&output), "the output overlaps itself")?;
    }
    for (slot, input) in step.inputs.iter().enumerate() {
        let layout = check_operand(plan, input)?;
        if input.buffer.is_some() && input.buffer == step.output.buffer {
            let in_place = op.may_overwrite(slot) && *input == step.output;
            let apart = input.shifts.is_empty()
                && step.output.shifts.is_empty()
                && overlap::are_disjoint((input.offset, &layout), (step.output.offset, &output));
            require(in_place || apart, "the output overlaps an input")?;
        }
    }
    Ok(())
}

/// What a GPU's kernel does within its operands cannot be checked; that the CPU stays out of the GPU's memory can.
fn check_device(program: &Program, plan: &Plan, step: &Step) -> Check {
    let uses_gpu = step.launch.is_some() || plan.device_bytes > 0;
    require(program.gpu.is_some() || !uses_gpu, "there is no code for the GPU")?;
    for (operand, buffer) in step.operands().filter_map(|operand| Some((operand, buffer_of(plan, operand)?))) {
        let is_shared = buffer.region() != Region::Arena || buffer.bytes == 0 || buffer.offset >= plan.device_bytes;
        let is_gpus_own = step.launch.is_some() && buffer.offset + buffer.bytes <= plan.device_bytes;
        require(is_shared || is_gpus_own, "an operand lies in memory that its device cannot reach")?;
        if step.launch.is_some() {
            operand.locate(&operand.layout()?, buffer, &[])?;
        }
    }
    let is_sound = |launch: &crate::Launch| {
        step.sets.is_none()
            && !step.keeps_subnormals
            && launch.most_blocks > 0
            && launch.blocks / launch.most_blocks < 1 << 16
    };
    require(step.launch.as_ref().is_none_or(is_sound), "the launch is misshapen")
}
