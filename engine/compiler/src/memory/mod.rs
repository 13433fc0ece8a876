//! Places every buffer in one arena.
//!
//! A buffer lives from the first step that names it to the last. Where a step may overwrite an input that dies in
//! it, the two buffers become one. The rest is packing rectangles, time against bytes: each buffer in turn takes the
//! tightest gap among those it meets in time. No one order is always best, so a few are tried, stopping at one
//! that reaches the floor, the most bytes that are alive at once. With thousands of buffers alive together that search
//! would take too long, and one sweep through time places them.

mod packing;

use edge_plan::limits::MAX_BYTES;
use edge_plan::{Memory, Operand, Plan, Region, Result};

use self::packing::Block;

fn overwrite_dying_inputs(plan: &mut Plan) {
    let mut lifetimes = plan.lifetimes();
    let mut merged: Vec<_> = (0..plan.buffers.len() as u32).collect();
    for (index, step) in plan.steps.iter_mut().enumerate() {
        for buffer in step.operands_mut().filter_map(|operand| operand.buffer.as_mut()) {
            *buffer = merged[*buffer as usize];
        }
        let [view @ Operand { buffer: Some(output), .. }] = &step.outputs[..] else { continue };
        let output = *output;

        let own = plan.buffers[output as usize];
        let Some((born, dies)) = lifetimes[output as usize] else { continue };
        if own.region != Region::Arena || born != index {
            continue;
        }
        let can_take = |&input: &u32| {
            let same_view = Operand { buffer: Some(input), ..view.clone() };
            let mut readers = step.inputs.iter().enumerate().filter(|(_, operand)| operand.buffer == Some(input));
            plan.buffers[input as usize] == own
                && lifetimes[input as usize].is_some_and(|(_, last)| last == index)
                && readers.all(|(slot, operand)| step.may_overwrite(slot) && *operand == same_view)
        };
        if let Some(input) = step.inputs.iter().filter_map(|operand| operand.buffer).find(can_take) {
            merged[output as usize] = input;
            step.outputs[0].buffer = Some(input);
            lifetimes[input as usize] = lifetimes[input as usize].map(|(first, _)| (first, dies));
        }
    }
}

fn drop_unused_buffers(plan: &mut Plan) {
    let lifetimes = plan.lifetimes();
    let mut kept = Vec::new();
    let mut numbers = Vec::new();
    for (buffer, lifetime) in plan.buffers.iter().zip(lifetimes) {
        numbers.push(kept.len() as u32);
        if lifetime.is_some() || matches!(buffer.region, Region::Input | Region::Output) {
            kept.push(*buffer);
        }
    }
    plan.buffers = kept;
    let in_steps = plan.steps.iter_mut().flat_map(|step| step.operands_mut());
    for operand in in_steps.chain(&mut plan.inputs).chain(&mut plan.outputs) {
        operand.buffer = operand.buffer.map(|buffer| numbers[buffer as usize]);
    }
}

pub fn place(plan: &mut Plan, overwrite: bool) -> Result<()> {
    if overwrite {
        overwrite_dying_inputs(plan);
    }
    drop_unused_buffers(plan);
    let lifetimes = plan.lifetimes();
    let mut is_shared = vec![false; plan.buffers.len()];
    for operand in plan.steps.iter().filter(|step| !step.is_on_gpu()).flat_map(|step| step.operands()) {
        if let Some(buffer) = operand.buffer {
            is_shared[buffer as usize] = true;
        }
    }
    // What only the GPU touches comes first. It becomes an allocation of its own, which needs no cache maintenance.
    let mut arena_bytes = 0;
    for shared in [false, true] {
        plan.device_bytes = arena_bytes;
        let buffers = plan.buffers.iter_mut().zip(&lifetimes).zip(&is_shared);
        let (buffers, blocks): (Vec<_>, Vec<_>) = buffers
            .filter(|((buffer, _), is_shared)| buffer.region == Region::Arena && **is_shared == shared)
            .filter_map(|((buffer, lifetime), _)| {
                let (first, last) = (*lifetime)?;
                let bytes = buffer.bytes.next_multiple_of(Memory::ALIGNMENT as u64);
                Some((buffer, Block { first, last, bytes }))
            })
            .unzip();
        let (offsets, bytes) = packing::pack(&blocks);
        buffers.into_iter().zip(offsets).for_each(|(buffer, offset)| buffer.offset = arena_bytes + offset);
        arena_bytes += bytes;
    }
    ensure!(
        arena_bytes <= MAX_BYTES,
        Unsupported,
        "the model needs an arena of {arena_bytes} bytes, and the limit is {MAX_BYTES}"
    );
    plan.arena_bytes = arena_bytes;
    Ok(())
}
