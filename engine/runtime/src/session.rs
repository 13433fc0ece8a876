//! The memory of one stream of runs.

use std::sync::Arc;

use edge_kernels_cpu::frame::Workspace;
use edge_kernels_cpu::{Address, Dims};
use edge_plan::{Memory, Operand, Plan, Result, inline_error};

use crate::cpu::Run;
use crate::tensor::find;
use crate::{Input, Key, Model, Output, Pool, system};

/// Runs a model. It owns the inputs, the outputs and all working memory, and once it exists nothing that it does
/// allocates, on any thread, even when it fails.
///
/// A session may move between threads. To run a model on several threads at once, give each its own session.
pub struct Session {
    model: Arc<Model>,
    pool: Pool,
    arena: Memory,
    scratch: Memory,
    inputs: Vec<Memory>,
    outputs: Vec<Memory>,
    /// The start of each region, in the order that the executor names them.
    bases: Vec<Address>,
    counts: Vec<i64>,
    workspace: Workspace,
    /// For each input, the output that it follows.
    ties: Vec<Option<usize>>,
    plan: usize,
    has_outputs: bool,
}

impl Model {
    pub fn session(self: &Arc<Self>, pool: &Pool) -> Result<Session> {
        let program = self.program();
        let arena = Memory::zeroed(self.arena_bytes())?;
        let mut inputs = self.port_bytes().map(Memory::zeroed).collect::<Result<Vec<_>>>()?;
        let shared = [arena.address(), self.weights().as_ptr().cast_mut(), self.repacked.address()];
        let bases = shared.into_iter().chain(inputs.iter().map(Memory::address)).map(Address).collect();
        Ok(Session {
            model: Arc::clone(self),
            pool: pool.clone(),
            arena,
            scratch: Memory::zeroed(self.scratch_bytes().saturating_mul(pool.threads()))?,
            outputs: inputs.split_off(program.inputs.len()),
            inputs,
            bases,
            counts: vec![0; program.plans.iter().map(|plan| plan.counts.len()).max().unwrap_or(0)],
            workspace: Workspace::new(self.picture_width()),
            ties: vec![None; program.inputs.len()],
            plan: 0,
            has_outputs: false,
        })
    }
}

/// The shape of an input or output, and the bytes that it fills.
fn extent(view: &Operand, counts: &[i64]) -> Result<(Dims, usize)> {
    let layout =
        view.counted_layout(counts).map_err(|refusal| inline_error!(Run, "an output is invalid: {refusal}"))?;
    let bytes = layout.len() * layout.dtype.size();
    Ok((layout.dims, bytes))
}

impl Session {
    fn current_plan(&self) -> &Plan {
        &self.model.program().plans[self.plan]
    }

    /// An input, by name or by position.
    pub fn input(&mut self, key: impl Key) -> Result<Input<'_>> {
        let ports = &self.model.program().inputs;
        let index = find(ports, key, "input")?;
        let (shape, bytes) = extent(&self.current_plan().inputs[index], &[])?;
        let (cpu, workspace) = (self.model.cpu, &mut self.workspace);
        Ok(Input { port: &ports[index], shape, bytes: &mut self.inputs[index][..bytes], cpu, workspace })
    }

    /// An output, by name or by position. Fails unless the last run, at this batch size, succeeded.
    pub fn output(&self, key: impl Key) -> Result<Output<'_>> {
        let ports = &self.model.program().outputs;
        let index = find(ports, key, "output")?;
        if !self.has_outputs {
            return Err(inline_error!(
                InvalidArgument,
                "output {:?} is read before a run has succeeded",
                ports[index].name
            ));
        }
        let (shape, bytes) = extent(&self.current_plan().outputs[index], &self.counts)?;
        Ok(Output { port: &ports[index], shape, bytes: &self.outputs[index][..bytes] })
    }

    /// Switches to another of the batch sizes that the model was compiled for. A new session has the smallest.
    /// A change of size resets the state.
    pub fn set_batch(&mut self, batch: usize) -> Result<()> {
        let plans = &self.model.program().plans;
        let plan = plans.iter().position(|plan| plan.batch as usize == batch).ok_or_else(|| {
            let (first, last) = (plans[0].batch, plans[plans.len() - 1].batch);
            inline_error!(
                InvalidArgument,
                "the model has plans for batches {first} to {last}, not {batch}\nhelp: compile it with a range, as in --shape NAME=1..{batch}x3x256x192"
            )
        })?;
        if plan != self.plan {
            (self.plan, self.has_outputs) = (plan, false);
            self.reset_state();
        }
        Ok(())
    }

    /// Makes an input the model's state: after each successful run it receives this output, which has the same
    /// type and shape. Until then it keeps its contents, which are zero in a new session.
    pub fn tie(&mut self, output: impl Key, input: impl Key) -> Result<()> {
        let program = self.model.program();
        let (output, input) = (find(&program.outputs, output, "output")?, find(&program.inputs, input, "input")?);
        for (from, to) in program.plans.iter().map(|plan| (&plan.outputs[output], &plan.inputs[input])) {
            if (from.dtype, &from.dims) != (to.dtype, &to.dims) || from.is_dynamic() {
                return Err(inline_error!(
                    InvalidArgument,
                    "output {:?} is {}{:?}{}, so it cannot feed input {:?}, which is {}{:?}",
                    program.outputs[output].name,
                    from.dtype(),
                    from.dims,
                    if from.is_dynamic() { " or smaller" } else { "" },
                    program.inputs[input].name,
                    to.dtype(),
                    to.dims
                ));
            }
        }
        self.ties[input] = Some(output);
        Ok(())
    }

    /// Sets every tied input to zero, for the start of a new stream.
    pub fn reset_state(&mut self) {
        self.inputs.iter_mut().zip(&self.ties).filter(|(_, tie)| tie.is_some()).for_each(|(input, _)| input.fill(0));
    }

    fn own_memory(&mut self) -> impl Iterator<Item = &mut [u8]> {
        let regions = [&mut self.arena, &mut self.scratch].into_iter().chain(&mut self.inputs).chain(&mut self.outputs);
        regions.map(|region| &mut **region).chain(self.workspace.areas())
    }

    /// Brings every page of the weights and of this session into memory, so that the first frame waits for none.
    pub fn touch_memory(&mut self) {
        /// No board has smaller pages.
        const PAGE: usize = 4096;
        for byte in self.own_memory().flat_map(|region| region.iter_mut().step_by(PAGE)) {
            // SAFETY: a reference is valid for writes. The write is volatile so that it is not optimised away.
            unsafe { std::ptr::write_volatile(byte, *byte) };
        }
        std::hint::black_box(self.model.weights().iter().step_by(PAGE).fold(0, |sum, byte| sum ^ byte));
    }

    /// As [`Self::touch_memory`], and keeps the pages from being evicted until they are freed.
    /// Fails, naming the limit, if the system denies it.
    pub fn lock_memory(&mut self) -> Result<()> {
        let model = Arc::clone(&self.model);
        let locked = self
            .own_memory()
            .map(|region| &*region)
            .chain([model.weights(), &model.repacked])
            .try_for_each(system::lock);
        locked.map_err(|cause| {
            let need = model.memory_need(self.pool.threads());
            let bytes = need.arena_bytes + need.scratch_bytes + need.weights_mapped_bytes + need.weights_copied_bytes;
            let (mebibytes, cause) = (bytes.div_ceil(1 << 20) + 1, cause.kind());
            inline_error!(
                System,
                "cannot lock {mebibytes} MiB of memory: {cause}\nhelp: raise RLIMIT_MEMLOCK (ulimit -l, or LimitMEMLOCK in systemd) or grant CAP_IPC_LOCK"
            )
        })
    }

    /// Computes the outputs from the inputs. After an error the session can run again.
    pub fn run(&mut self) -> Result<()> {
        self.run_observed(&mut |_| {})
    }

    /// As `run`, calling `after_step` with each step's number. For this project's benchmarks; not stable.
    #[doc(hidden)]
    pub fn run_observed(&mut self, after_step: &mut (dyn FnMut(usize) + Send)) -> Result<()> {
        let Self { model, bases, counts, .. } = self;
        let (plan, executor) = (&model.program().plans[self.plan], &model.executors[self.plan]);
        let scratch_bytes = self.scratch.len() / self.pool.threads();
        self.has_outputs = false;
        let mut result = Ok(());
        self.pool.run(Address(self.scratch.address()), scratch_bytes, &mut |workers| {
            // SAFETY: the regions were sized for every plan, and `&mut self` keeps everyone else out of them.
            result = unsafe { executor.run(plan, Run { bases, counts, workers, scratch_bytes }, after_step) };
        });
        result?;
        self.has_outputs = true;
        for (input, tie) in self.inputs.iter_mut().zip(&self.ties) {
            if let Some(output) = *tie {
                input.copy_from_slice(&self.outputs[output]);
            }
        }
        Ok(())
    }
}
