//! The memory of one stream of runs.

use std::sync::Arc;

use edge_kernels_cpu::{Address, Dims};
use edge_plan::{Memory, Operand, Plan, Result, inline_error};

use crate::cpu::Run;
use crate::tensor::find;
use crate::{Input, Key, Model, Output, Pool};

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
        Ok(Input { port: &ports[index], shape, bytes: &mut self.inputs[index][..bytes] })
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
    pub fn set_batch(&mut self, batch: usize) -> Result<()> {
        let plans = &self.model.program().plans;
        let plan = plans.iter().position(|plan| plan.batch as usize == batch).ok_or_else(|| {
            let (first, last) = (plans[0].batch, plans[plans.len() - 1].batch);
            inline_error!(
                InvalidArgument,
                "the model has plans for batches {first} to {last}, not {batch}\nhelp: compile it with a range, as in --shape NAME=1..{batch}x3x256x192"
            )
        })?;
        self.has_outputs &= plan == self.plan;
        self.plan = plan;
        Ok(())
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
        self.has_outputs = result.is_ok();
        result
    }
}
