//! Checks a program before anything runs. It shares no code with the compiler's memory planner.
//!
//! The verifier proves that operands stay in their buffers, buffers in their regions, and that nothing is written
//! while something else needs it. Each kernel's constructor then proves that it stays within its operands. Together
//! they keep the CPU's kernels within their memory, whatever the plan. Operands with counts are
//! checked again on each run. A GPU's code cannot be checked.

mod lifetimes;
mod loops;
mod overlap;
#[cfg(test)]
mod tests;

use edge_vocabulary::{Layout, Refusal};

use crate::limits::{MAX_BYTES, MAX_DIMENSIONS, MAX_NODES, MAX_PLANS, MAX_STEP_OUTPUTS};
use crate::{Buffer, Counted, Memory, Op, Operand, Plan, Port, Program, Region, Result, Step, error};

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

/// In how many parts the driver may be given one launch.
const MOST_LAUNCH_PARTS: u32 = 1 << 16;

pub fn verify(program: Program, weights_bytes: usize) -> Result<Verified> {
    let invalid = |refusal: Refusal| error!(InvalidModel, "the plan is invalid: {refusal}");
    check_plan_count(&program).map_err(invalid)?;
    let mut arena_floor_bytes = 0;
    for plan in &program.plans {
        check_tables(&program, plan, weights_bytes as u64).map_err(invalid)?;
        for (index, step) in plan.steps.iter().enumerate() {
            check_step(plan, step).and_then(|()| check_device(&program, plan, step)).map_err(|refusal| {
                error!(InvalidModel, "the plan is invalid: in step {index}, for {:?}, {refusal}", step.nodes)
            })?;
        }
        check_segments(plan).map_err(invalid)?;
        let loops = loops::check(plan).map_err(invalid)?;
        arena_floor_bytes = arena_floor_bytes.max(lifetimes::check(plan, &loops).map_err(invalid)?);
    }
    Ok(Verified { program, weights_bytes, arena_floor_bytes })
}

/// Checks weights that opening derives for a verified step, as those in a file are checked. `operand` is their view
/// of `buffer`, which lies in a region of `region_bytes`. Returns where they start there.
pub fn verify_derived_weights(operand: &Operand, buffer: &Buffer, region_bytes: u64) -> Check<usize> {
    require!(region_bytes <= MAX_BYTES, "the weights are too large");
    require!(!operand.is_dynamic(), "the weights have counts");
    check_buffer(buffer, region_bytes)?;
    operand.locate(&operand.layout()?, buffer, &[])
}

fn check_plan_count(program: &Program) -> Check {
    require!(!program.plans.is_empty(), "it has no plans");
    require!(program.plans.len() <= MAX_PLANS, "it has too many plans");
    Ok(())
}

fn check_buffer(buffer: &Buffer, region_bytes: u64) -> Check {
    let end = buffer.offset.checked_add(buffer.bytes);
    require!(end.is_some_and(|end| end <= region_bytes), "a buffer leaves its region");
    require!(buffer.offset.is_multiple_of(Memory::ALIGNMENT as u64), "a buffer is misaligned");
    Ok(())
}

fn check_tables(program: &Program, plan: &Plan, weights_bytes: u64) -> Check {
    require!(plan.arena_bytes <= MAX_BYTES, "the arena is too large");
    require!(plan.device_bytes <= plan.arena_bytes, "the GPU's part is larger than the arena");
    require!(plan.device_bytes == 0 || program.gpu.is_some(), "the GPU has memory but no code");
    require!(plan.steps.len() <= MAX_NODES, "there are too many steps");
    for (index, buffer) in plan.buffers.iter().enumerate() {
        let port_bytes = |views: &[Operand]| {
            let is_own = views.get(buffer.port as usize).is_some_and(|view| view.buffer == Some(index as u32));
            require!(is_own, "an input or output has a second buffer");
            require!(buffer.offset == 0, "an input or output does not start its region");
            Ok(MAX_BYTES)
        };
        let region_bytes = match buffer.region {
            Region::Arena => plan.arena_bytes,
            Region::Weights => weights_bytes,
            Region::Input => port_bytes(&plan.inputs)?,
            Region::Output => port_bytes(&plan.outputs)?,
            Region::State => port_bytes(&plan.states)?,
        };
        check_buffer(buffer, region_bytes)?;
    }
    for (index, count) in plan.counts.iter().enumerate().filter(|(_, count)| count.function.is_some()) {
        require!((count.left.max(count.right) as usize) < index, "a count depends on a later one");
    }
    check_sources(program, plan)?;
    check_ports(plan, &program.inputs, &plan.inputs, Region::Input)?;
    check_ports(plan, &program.states, &plan.states, Region::State)?;
    check_ports(plan, &program.outputs, &plan.outputs, Region::Output)
}

/// Each count that the session sets has no other source.
fn check_sources(program: &Program, plan: &Plan) -> Check {
    require!(plan.dimensions.len() <= MAX_DIMENSIONS, "there are too many dimensions");
    let is_alone = program.plans.len() == 1;
    require!(plan.dimensions.is_empty() || is_alone, "a plan with dimensions is one of several");
    require!(plan.states.is_empty() || is_alone, "a plan with state is one of several");
    let mut has_source: Vec<_> = plan.counts.iter().map(|count| count.function.is_some()).collect();
    for count in plan.steps.iter().filter_map(|step| step.sets).filter(|&count| has_count(plan, count)) {
        has_source[count as usize] = true;
    }
    for count in plan.dimensions.iter().map(|dimension| dimension.count).chain(plan.seed) {
        let has_source = has_source.get_mut(count as usize).ok_or("a dimension or the seed has no count")?;
        require!(!std::mem::replace(has_source, true), "a count has two sources");
    }
    for dimension in &plan.dimensions {
        require!(dimension.least <= dimension.most, "a dimension has an empty range");
        require!(!dimension.is_batch || dimension.range() == plan.batches(), "the batch has two ranges");
        let has =
            |views: &[Operand]| views.iter().flat_map(|view| &view.counted).any(|axis| axis.count == dimension.count);
        require!(dimension.next.is_some() || has(&plan.inputs), "no input has a dimension");
        let is_kept = |next: u32| has_count(plan, next) && has(&plan.states);
        require!(dimension.next.is_none_or(is_kept), "a length has no state, or no next value");
    }
    for requirement in &plan.requirements {
        let has_dimensions = requirement.dimensions.iter().all(|&own| (own as usize) < plan.dimensions.len());
        require!(has_count(plan, requirement.count) && has_dimensions, "a requirement names what does not exist");
    }
    Ok(())
}

fn check_ports(plan: &Plan, ports: &[Port], views: &[Operand], region: Region) -> Check {
    require!(ports.len() == views.len(), "a plan has other inputs or outputs than the model");
    for (index, (port, view)) in ports.iter().zip(views).enumerate() {
        let layout = check_operand(plan, view)?;
        let buffer = buffer_of(plan, view).ok_or("an input or output has no buffer")?;
        require!(buffer.region == region, "an input or output lies in another region");
        require!(buffer.port as usize == index, "an input or output has another's buffer");
        require!(view.dtype == port.dtype, "an input or output has another type than the model's");
        let bytes = layout.len() * port.dtype.size();
        require!(buffer.bytes == bytes as u64, "an input or output does not fill its region");
        require!(view.offset == 0, "an input or output has an offset");
        require!(view.shifts.is_empty(), "an input or output is shifted");
        require!(region != Region::State || layout.is_dense(port.dtype, &layout.dims), "a state is not row-major");
        for counted in view.counted.iter().filter(|_| region != Region::Output) {
            let most = plan.dimension_of(counted.count).map(|own| u64::from(plan.dimensions[own].most));
            require!(
                most == Some(view.dims[counted.axis as usize]),
                "an input has a count that is no dimension of its capacity"
            );
        }
    }
    Ok(())
}

fn buffer_of<'a>(plan: &'a Plan, operand: &Operand) -> Option<&'a Buffer> {
    plan.buffers.get(operand.buffer? as usize)
}

fn has_count(plan: &Plan, count: u32) -> bool {
    (count as usize) < plan.counts.len()
}

fn check_counted(plan: &Plan, axes: &[Counted], rank: usize) -> Check {
    for counted in axes {
        require!(has_count(plan, counted.count), "an axis has a count that does not exist");
        require!((counted.axis as usize) < rank, "a counted axis does not exist");
    }
    Ok(())
}

fn check_operand(plan: &Plan, operand: &Operand) -> Check<Layout> {
    let layout = operand.layout()?;
    if operand.buffer.is_none() {
        require!(!operand.is_dynamic(), "an absent operand has counts");
        return Ok(layout);
    }
    let buffer = buffer_of(plan, operand).ok_or("an operand names no buffer")?;
    check_counted(plan, &operand.counted, layout.rank())?;
    require!(operand.shifts.iter().all(|shift| has_count(plan, shift.count)), "a shift's count does not exist");
    if !operand.is_dynamic() {
        operand.locate(&layout, buffer, &[])?;
    }
    Ok(layout)
}

fn check_step(plan: &Plan, step: &Step) -> Check {
    require!(step.sets.is_none_or(|count| has_count(plan, count)), "it sets a count that does not exist");
    require!(step.guard.is_none_or(|count| has_count(plan, count)), "its guard does not exist");
    if let Op::WriteCount(count) = step.op {
        require!(has_count(plan, count), "it writes a count that does not exist");
    }
    require!(step.stages.is_empty() != (step.op == Op::Conv), "a convolution, and nothing else, has stages");
    for (index, stage) in step.stages.iter().enumerate() {
        let is_last = index + 1 == step.stages.len();
        require!(stage.result.is_none() == is_last, "each stage but the last, and no other, has a result");
        require!(index > 0 || !stage.is_max_pool, "its first stage is no convolution");
        if let Some(result) = &stage.result {
            check_counted(plan, &result.counted, result.dims.len())?;
        }
    }
    check_counted(plan, &step.counted_pads().collect::<Vec<_>>(), 3)?;
    // Every pair of a write and another operand is compared.
    require!(step.outputs.len() <= MAX_STEP_OUTPUTS, "it has too many outputs");
    for operand in step.operands() {
        check_operand(plan, operand)?;
    }
    if let Some(workspace) = &step.workspace {
        let is_in_arena = buffer_of(plan, workspace).is_some_and(|buffer| buffer.region == Region::Arena);
        require!(is_in_arena, "the workspace is not in the arena");
    }
    for (position, written) in step.writes().enumerate() {
        let buffer = buffer_of(plan, written).ok_or("an output is absent")?;
        require!(matches!(buffer.region, Region::Arena | Region::Output | Region::State), "an output is read-only");
        require!(overlap::is_injective(&written.layout()?), "an output overlaps itself");
        for earlier in step.writes().take(position) {
            require!(are_apart(earlier, written)?, "two outputs overlap");
        }
        for weights in step.weights() {
            require!(are_apart(weights, written)?, "an output overlaps the weights");
        }
        for (slot, input) in step.inputs.iter().enumerate() {
            let is_in_place = position == 0 && step.may_overwrite(slot) && input == written;
            require!(is_in_place || are_apart(input, written)?, "an output overlaps an input");
        }
    }
    Ok(())
}

/// Different buffers are apart, which `lifetimes` proves. Views of one with shifts cannot be compared.
pub fn are_apart(a: &Operand, b: &Operand) -> Check<bool> {
    Ok(a.buffer != b.buffer
        || (a.shifts.is_empty()
            && b.shifts.is_empty()
            && overlap::are_disjoint((a.offset, &a.layout()?), (b.offset, &b.layout()?))))
}

/// Whether a step waits for all that it should cannot be checked, as what its kernel touches cannot.
fn check_segments(plan: &Plan) -> Check {
    for segment in plan.segments() {
        for index in segment.clone() {
            let step = &plan.steps[index];
            let is_last = segment.end == plan.steps.len() && step.guard.is_none();
            require!(is_last || step.sets.is_none() || !step.is_on_gpu(), "the GPU sets a count before its last graph");
            let mut awaited = step.awaits.iter().flat_map(|awaited| &awaited.steps);
            let is_earlier = |&step: &u32| (segment.start..index).contains(&(step as usize));
            require!(awaited.all(is_earlier), "a step waits for one that is not before it in its segment");
        }
    }
    Ok(())
}

/// What a GPU's kernel does within its operands cannot be checked; that the CPU stays out of the GPU's memory can.
fn check_device(program: &Program, plan: &Plan, step: &Step) -> Check {
    for (operand, buffer) in step.operands().filter_map(|operand| Some((operand, buffer_of(plan, operand)?))) {
        let is_shared = buffer.region != Region::Arena || buffer.bytes == 0 || buffer.offset >= plan.device_bytes;
        if !is_shared {
            require!(step.is_on_gpu(), "an operand lies in memory that the CPU cannot reach");
            require!(buffer.offset + buffer.bytes <= plan.device_bytes, "a buffer is only partly the GPU's own");
        }
        // These kernels take counted axes at their capacity.
        if step.launches.iter().any(|launch| launch.arguments < 3) {
            operand.locate(&operand.layout()?, buffer, &[])?;
        }
    }
    for launch in &step.launches {
        require!(program.gpu.is_some(), "there is no code for the GPU");
        require!(!step.keeps_subnormals, "a step on the GPU keeps subnormal numbers");
        require!(launch.blocks > 0, "a launch has no blocks");
        let parts = launch.blocks.checked_div(launch.most_blocks);
        require!(parts.is_some_and(|parts| parts < MOST_LAUNCH_PARTS), "a launch has too many parts");
    }
    Ok(())
}
