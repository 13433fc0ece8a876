//! The CPU executor: steps become kernels once, and a run walks the list.

pub(crate) mod chain;
mod kernels;
mod operands;
mod prepare;
mod repack;

use std::ops::{Range, RangeInclusive};

use edge_kernels_cpu::{Address, Cpu, Delivery, Fault, Kernel, Subnormals, Workers, in_float_mode};
use edge_plan::limits::MAX_BYTES;
use edge_plan::{Op, Plan, Result, Step, ensure, error, inline_error};
use edge_vocabulary::{DType, Layout, Refusal};

use self::kernels::build;
use self::operands::{locate, locate_all};
use self::prepare::{Prepared, Varying};

pub(crate) use self::operands::{OperandTable, base};
pub(crate) use self::repack::Repacked;

pub(crate) struct Executor {
    cpu: Cpu,
    steps: Vec<Prepared>,
    /// In the order of their last steps.
    loops: Vec<RangeInclusive<usize>>,
    pub scratch_bytes: usize,
}

/// What a run may touch.
pub(crate) struct Run<'a> {
    pub bases: &'a [Address],
    pub counts: &'a mut [i64],
    pub table: &'a mut OperandTable,
    pub workers: &'a dyn Workers,
    /// What each worker has.
    pub scratch_bytes: usize,
}

impl Executor {
    /// `plan` is verified.
    pub fn new(cpu: Cpu, plan: &Plan, repacked: &mut Repacked) -> Result<Self> {
        let mut executor = Self { cpu, steps: Vec::new(), loops: plan.loops(), scratch_bytes: 0 };
        for step in &plan.steps {
            let node = node_name(step);
            let prepared = Prepared::new(cpu, plan, step, repacked)
                .map_err(|refusal| error!(InvalidModel, "node {node:?} cannot run: {refusal}"))?;
            let scratch_bytes = prepared.scratch_bytes();
            ensure!(scratch_bytes as u64 <= MAX_BYTES, InvalidModel, "node {node:?} needs too much scratch");
            executor.scratch_bytes = executor.scratch_bytes.max(scratch_bytes);
            executor.steps.push(prepared);
        }
        Ok(executor)
    }

    pub fn kernel_name(&self, step: usize) -> &'static str {
        self.steps[step].name()
    }

    /// Calls `after_step` with the number of each step whenever it has run or been skipped. Gives the step to go on
    /// with, which is an earlier one if a loop repeats that began before these.
    ///
    /// # Safety
    /// `plan` is the one given to `new`. `run.bases` are valid for the regions that it describes, nothing else uses
    /// the writable ones, and each worker has `run.scratch_bytes`, which is at least this executor's.
    pub unsafe fn run(
        &self,
        plan: &Plan,
        steps: Range<usize>,
        mut run: Run<'_>,
        after_step: &mut dyn FnMut(usize),
    ) -> Result<usize> {
        let mut next = steps.start;
        while steps.contains(&next) {
            let index = next;
            let step = &plan.steps[index];
            next += 1;
            if step.guard.is_none_or(|guard| run.counts[guard as usize] != 0) {
                let found = match step.op {
                    Op::Loop(_) => Some(0),
                    Op::Repeat => {
                        let first = *self.loops[self.loops.partition_point(|own| *own.end() < index)].start();
                        next = first + 1;
                        Some(next_trip(&plan.steps[first], run.counts)?)
                    }
                    _ => {
                        // SAFETY: the caller's contract.
                        let mut compute = || unsafe { self.run_step(plan, index, &mut run) };
                        if step.keeps_subnormals { in_float_mode(Subnormals::Kept, compute) } else { compute() }?
                    }
                };
                if let (Some(count), Some(found)) = (step.sets, found) {
                    run.counts[count as usize] = found;
                    plan.derive_counts(run.counts, count as usize + 1);
                }
            }
            after_step(index);
        }
        Ok(next)
    }

    /// # Safety
    /// As for `run`.
    unsafe fn run_step(&self, plan: &Plan, index: usize, run: &mut Run<'_>) -> Result<Option<i64>> {
        let step = &plan.steps[index];
        match &self.steps[index] {
            Prepared::Fixed { kernel, inputs, output } => {
                let addresses = &mut run.table.addresses[..inputs.len()];
                for (address, place) in addresses.iter_mut().zip(inputs) {
                    *address = place.address(run.bases);
                }
                // SAFETY: the verifier kept these operands within their regions and apart, and the kernel was built
                // for their layouts.
                unsafe { kernel.run(addresses, output.address(run.bases), run.workers) }
                    .map_err(|fault| explain(step, fault))
            }
            Prepared::OnGpu(_) => Ok(None),
            // SAFETY: the caller's contract.
            Prepared::Varying(varying) => unsafe { self.run_varying(plan, step, varying, run) },
        }
    }

    /// # Safety
    /// As for `run`, with one of the plan's steps.
    unsafe fn run_varying(
        &self,
        plan: &Plan,
        step: &Step,
        varying: &Varying,
        run: &mut Run<'_>,
    ) -> Result<Option<i64>> {
        let refused = |refusal: &str| refused(step, refusal);
        let mut count = 0;
        let output = locate_all(plan, step, &varying.repacked, Some(run.counts), &mut |input| {
            run.table.addresses[count] = input.place.address(run.bases);
            run.table.layouts[count] = input.layout;
            count += 1;
        });
        let output = output.map_err(refused)?;
        let target = output.place.address(run.bases);
        let layouts = &run.table.layouts[..count];
        let addresses = &run.table.addresses[..count];
        let scalar = |layout: &Layout, address: Address| match (layout.dtype, layout.len()) {
            (DType::I64, 1) => Ok(address.0.cast::<i64>()),
            _ => Err(refused("a count is not one int64")),
        };
        if let Op::Fail(message) = &step.op {
            return Err(refused(message));
        }
        if let (Op::ReadCount, [layout]) = (&step.op, layouts) {
            // SAFETY: `scalar` checked the type, and `locate_all` the bounds.
            return Ok(Some(unsafe { *scalar(layout, addresses[0])? }));
        }
        if let Op::WriteCount(count) = step.op {
            // SAFETY: as above.
            unsafe { *scalar(&output.layout, target)? = run.counts[count as usize] };
            return Ok(None);
        }
        // No kernel need take an image without pixels.
        if output.layout.is_empty() && matches!(step.op, Op::Conv | Op::Pool(_)) {
            return Ok(None);
        }
        if varying.algorithms.len() > 1 {
            let operands = chain::Operands { step, algorithms: &varying.algorithms, layouts, output: &output.layout };
            let room = chain::Room { inner_bytes: varying.inner_bytes, bytes: varying.scratch_bytes };
            // SAFETY: `locate_all` just checked these operands, and each worker has this step's scratch.
            let ran =
                unsafe { chain::run_counted(self.cpu, operands, run.counts, room, (addresses, target), run.workers) };
            return ran.map(|()| None).map_err(refused);
        }
        let mut outcome = None;
        let run_now = &mut |kernel: &dyn Kernel| {
            if kernel.scratch_bytes() <= run.scratch_bytes {
                // SAFETY: `locate_all` just checked these operands, the kernel is built for them, and its scratch fits.
                outcome = Some(unsafe { kernel.run(addresses, target, run.workers) });
            }
        };
        let algorithm = varying.algorithms.first().copied().flatten();
        build(self.cpu, step, algorithm, run.counts, layouts, &output.layout, Delivery::Lend(run_now))
            .map_err(refused)?;
        outcome.ok_or_else(|| refused(TOO_LARGE))?.map_err(|fault| explain(step, fault))
    }
}

/// Checks a GPU's step against its buffers, at these counts.
pub(crate) fn check_operands(plan: &Plan, step: &Step, counts: &[i64]) -> Result<()> {
    let mut varying = step.operands().filter(|operand| operand.is_dynamic());
    varying
        .try_for_each(|operand| locate(plan, operand, Some(counts)).map(drop))
        .map_err(|refusal| refused(step, refusal))
}

fn refused(step: &Step, refusal: &str) -> edge_plan::Error {
    inline_error!(Run, "node {:?} cannot run on this input: {refusal}", node_name(step))
}

const TOO_LARGE: Refusal = "it needs more scratch than was planned";

/// The count of a loop's trips after one more. `first` is the step that began it.
fn next_trip(first: &Step, counts: &[i64]) -> Result<i64> {
    match (&first.op, first.sets.map(|count| counts[count as usize])) {
        (&Op::Loop(most), Some(trip)) if (0..most.into()).contains(&trip) => Ok(trip + 1),
        _ => Err(inline_error!(Run, "node {:?} makes more trips than its capacity", node_name(first))),
    }
}

fn node_name(step: &Step) -> &str {
    step.nodes.first().map_or("", String::as_str)
}

pub(crate) fn explain(step: &Step, fault: Fault) -> edge_plan::Error {
    let node = node_name(step);
    match fault {
        Fault::IndexOutOfRange { index, size } => {
            inline_error!(Run, "node {node:?} got index {index}, out of range for an axis of size {size}")
        }
        Fault::CapacityExceeded { capacity } => inline_error!(
            Run,
            "node {node:?} found more results than its capacity of {capacity}\nhelp: raise its --capacity"
        ),
    }
}
