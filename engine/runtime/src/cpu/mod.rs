//! The CPU executor: steps become kernels once, and a run walks the list.

mod kernels;
mod repack;

use std::ops::Range;

use edge_kernels_cpu::{Address, Cpu, Fault, Kernel, MAX_SCRATCH_BYTES, Outcome, Subnormals, Workers, in_float_mode};
use edge_plan::limits::MAX_BYTES;
use edge_plan::{Buffer, Op, Operand, Plan, Program, Region, Result, Step, ensure, error, inline_error};
use edge_vocabulary::{DType, Layout, MAX_MAP_INPUTS, Refusal};

use self::kernels::{Receiver, build};

pub(crate) use self::repack::Repacked;

/// Positions in a session's table of regions. The inputs, then the outputs, follow these.
pub(crate) mod base {
    pub const ARENA: usize = 0;
    pub const WEIGHTS: usize = 1;
    pub const REPACKED: usize = 2;
    pub const PORTS: usize = 3;
}

type List<T> = heapless::Vec<T, MAX_MAP_INPUTS>;

/// An operand's first element: a position in the table of regions, and bytes from there.
#[derive(Clone, Copy)]
struct Place {
    base: usize,
    offset: usize,
}

struct Operands {
    layouts: List<Layout>,
    output_layout: Layout,
    inputs: List<Place>,
    output: Place,
}

enum Prepared {
    Fixed {
        kernel: Box<dyn Kernel>,
        inputs: List<Place>,
        output: Place,
    },
    /// Checked and built on the stack in each run. It has weights of its own if they were repacked.
    Varying {
        name: &'static str,
        repacked: Option<(Layout, Place)>,
    },
    OnGpu(&'static str),
}

pub(crate) struct Executor {
    cpu: Cpu,
    input_ports: usize,
    steps: Vec<Prepared>,
    pub scratch_bytes: usize,
}

/// What a run may touch.
pub(crate) struct Run<'a> {
    pub bases: &'a [Address],
    pub counts: &'a mut [i64],
    pub workers: &'a dyn Workers,
    /// What each worker has.
    pub scratch_bytes: usize,
}

impl Executor {
    /// `plan` is one of `program`'s, which is verified.
    pub fn new(cpu: Cpu, program: &Program, plan: &Plan, repacked: &mut Repacked) -> Result<Self> {
        struct Keep;
        impl Receiver for Keep {
            type Result = Box<dyn Kernel>;
            fn receive(self, kernel: impl Kernel + 'static) -> Box<dyn Kernel> {
                Box::new(kernel)
            }
        }

        let mut executor = Self { cpu, input_ports: program.inputs.len(), steps: Vec::new(), scratch_bytes: 0 };
        for step in &plan.steps {
            if let Some(launch) = &step.launch {
                let name = edge_kernels_cuda::NAMES.into_iter().find(|&name| name == launch.name);
                executor.steps.push(Prepared::OnGpu(name.unwrap_or("cuda")));
                continue;
            }
            let refused = |refusal: Refusal| error!(InvalidModel, "node {:?} cannot run: {refusal}", node_name(step));
            let own_weights = repacked.weights_for(cpu, plan, step)?;
            let own_weights = own_weights.map(|(layout, offset)| (layout, Place { base: base::REPACKED, offset }));
            let operands = executor.resolve(plan, step, own_weights.as_ref(), None).map_err(refused)?;
            let kernel = build(cpu, step, &operands.layouts, &operands.output_layout, Keep);
            let (prepared, scratch_bytes) = if is_control(step) {
                (Prepared::Varying { name: "control", repacked: None }, 0)
            } else if step.is_dynamic() {
                // Capacities need not agree where counts will, so the kernel may not build at full size.
                let (name, bytes) = kernel.map_or(("counted", 0), |kernel| (kernel.name(), kernel.scratch_bytes()));
                (Prepared::Varying { name, repacked: own_weights }, bytes.max(scratch_for_any_count(step, &operands)))
            } else {
                let kernel = kernel.map_err(refused)?;
                let bytes = kernel.scratch_bytes();
                (Prepared::Fixed { kernel, inputs: operands.inputs, output: operands.output }, bytes)
            };
            ensure!(
                scratch_bytes as u64 <= MAX_BYTES,
                InvalidModel,
                "node {:?} needs too much scratch",
                node_name(step)
            );
            executor.scratch_bytes = executor.scratch_bytes.max(scratch_bytes);
            executor.steps.push(prepared);
        }
        Ok(executor)
    }

    pub fn kernel_name(&self, step: usize) -> &'static str {
        match &self.steps[step] {
            Prepared::Fixed { kernel, .. } => kernel.name(),
            Prepared::Varying { name, .. } | Prepared::OnGpu(name) => name,
        }
    }

    fn base(&self, buffer: &Buffer) -> usize {
        match buffer.region() {
            Region::Arena => base::ARENA,
            Region::Weights => base::WEIGHTS,
            Region::Input => base::PORTS + buffer.port as usize,
            Region::Output => base::PORTS + self.input_ports + buffer.port as usize,
        }
    }

    /// Without counts, an operand that depends on them is at its capacity and has no place.
    fn resolve(
        &self,
        plan: &Plan,
        step: &Step,
        own_weights: Option<&(Layout, Place)>,
        counts: Option<&[i64]>,
    ) -> std::result::Result<Operands, Refusal> {
        let one = |operand: &Operand| {
            let (Some(buffer), false) = (operand.buffer, counts.is_none() && operand.is_dynamic()) else {
                return Ok((operand.layout()?, Place { base: base::ARENA, offset: 0 }));
            };
            let buffer = &plan.buffers[buffer as usize];
            let counts = counts.unwrap_or_default();
            let layout = operand.counted_layout(counts)?;
            let offset = operand.locate(&layout, buffer, counts)?;
            Ok::<_, Refusal>((layout, Place { base: self.base(buffer), offset }))
        };
        let (output_layout, output) = one(&step.output)?;
        let mut operands = Operands { layouts: List::new(), inputs: List::new(), output_layout, output };
        for (slot, input) in step.inputs.iter().enumerate() {
            let (layout, place) = match own_weights {
                Some(own) if slot == edge_vocabulary::slot::WEIGHTS => own.clone(),
                _ => one(input)?,
            };
            operands.layouts.extend([layout]);
            operands.inputs.extend([place]);
        }
        Ok(operands)
    }

    /// Calls `after_step` with the number of each step once it has run or been skipped.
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
    ) -> Result<()> {
        for (index, step, prepared) in steps.map(|index| (index, &plan.steps[index], &self.steps[index])) {
            if step.guard.is_none_or(|guard| run.counts[guard as usize] != 0) {
                // SAFETY: the caller's contract, and the verifier's proofs about the operands.
                let mut compute = || unsafe {
                    match prepared {
                        Prepared::Fixed { kernel, inputs, output } => {
                            run.kernel(&**kernel, inputs, *output).map_err(|fault| explain(step, fault))
                        }
                        Prepared::OnGpu(_) => Ok(None),
                        Prepared::Varying { repacked, .. } => self.run_varying(plan, step, repacked.as_ref(), &mut run),
                    }
                };
                let found = if step.keeps_subnormals { in_float_mode(Subnormals::Kept, compute) } else { compute() }?;
                if let (Some(count), Some(found)) = (step.sets, found) {
                    run.counts[count as usize] = found;
                    derive_counts(plan, run.counts, count as usize + 1);
                }
            }
            after_step(index);
        }
        Ok(())
    }

    /// # Safety
    /// As for `run`, with one of the plan's steps.
    unsafe fn run_varying(
        &self,
        plan: &Plan,
        step: &Step,
        own_weights: Option<&(Layout, Place)>,
        run: &mut Run<'_>,
    ) -> Result<Option<i64>> {
        struct RunNow<'a>(&'a Run<'a>, &'a Operands);
        impl Receiver for RunNow<'_> {
            type Result = Option<Outcome>;
            fn receive(self, kernel: impl Kernel + 'static) -> Option<Outcome> {
                let Self(run, operands) = self;
                // SAFETY: made only below, from operands that were just checked; the scratch is checked here.
                (kernel.scratch_bytes() <= run.scratch_bytes)
                    .then(|| unsafe { run.kernel(&kernel, &operands.inputs, operands.output) })
            }
        }

        let refused =
            |refusal: &str| inline_error!(Run, "node {:?} cannot run on this input: {refusal}", node_name(step));
        let operands = self.resolve(plan, step, own_weights, Some(run.counts)).map_err(refused)?;
        let scalar = |layout: &Layout, place: Place| match (layout.dtype, layout.len()) {
            (DType::I64, 1) => Ok(run.address(place).0.cast::<i64>()),
            _ => Err(refused("a count is not one int64")),
        };
        match (&step.op, &operands.layouts[..]) {
            (Some(Op::Fail(message)), _) => Err(refused(message)),
            // SAFETY: `scalar` checked the type, and `resolve` the bounds.
            (Some(Op::ReadCount(())), [layout]) => Ok(Some(unsafe { *scalar(layout, operands.inputs[0])? })),
            (Some(Op::WriteCount(count)), []) => {
                // SAFETY: as above.
                unsafe { *scalar(&operands.output_layout, operands.output)? = run.counts[*count as usize] };
                Ok(None)
            }
            _ => build(self.cpu, step, &operands.layouts, &operands.output_layout, RunNow(run, &operands))
                .map_err(refused)?
                .ok_or_else(|| refused("it needs more scratch than was planned"))?
                .map_err(|fault| explain(step, fault)),
        }
    }
}

impl Run<'_> {
    fn address(&self, place: Place) -> Address {
        Address(self.bases[place.base].0.wrapping_add(place.offset))
    }

    /// # Safety
    /// As for [`Kernel::run`], with the operands at these places.
    unsafe fn kernel(&self, kernel: &dyn Kernel, inputs: &[Place], output: Place) -> Outcome {
        let inputs: List<_> = inputs.iter().map(|&place| self.address(place)).collect();
        // SAFETY: the caller's contract.
        unsafe { kernel.run(&inputs, self.address(output), self.workers) }
    }
}

fn is_control(step: &Step) -> bool {
    matches!(step.op, Some(Op::ReadCount(()) | Op::WriteCount(_) | Op::Fail(_)))
}

/// Enough for the kernels that need scratch and whose operands' capacities may disagree.
fn scratch_for_any_count(step: &Step, operands: &Operands) -> usize {
    let longest = || operands.layouts.iter().flat_map(|layout| layout.dims.iter().copied()).max().unwrap_or(0);
    match step.op {
        Some(Op::Nms(_) | Op::TopK(_)) => MAX_SCRATCH_BYTES.max(edge_kernels_cpu::nms::Nms::scratch_for(longest())),
        _ => MAX_SCRATCH_BYTES,
    }
}

/// Sets the counts as they are when a run begins.
pub(crate) fn reset_counts(plan: &Plan, values: &mut [i64]) {
    values.iter_mut().zip(&plan.counts).for_each(|(value, count)| *value = count.initial);
    derive_counts(plan, values, 0);
}

fn derive_counts(plan: &Plan, values: &mut [i64], first: usize) {
    for (index, count) in plan.counts.iter().enumerate().skip(first).filter(|(_, count)| count.function.is_some()) {
        values[index] = count.function().on_integers(values[count.left as usize], values[count.right as usize]);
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
