//! The memory of one stream of runs.

mod detections;
mod pages;
mod run;
mod shapes;
mod state;
mod valid_sizes;

use std::sync::Arc;

use edge_kernels_cpu::frame::Workspace;
use edge_plan::{Memory, Plan, Port, Result, Step, inline_error, require_room};
use edge_vocabulary::Dims;

pub use self::detections::Detection;
use crate::bank::Bank;
use crate::cpu::OperandTable;
use crate::cuda::Allocation;
use crate::describe::at_sizes;
use crate::record::Recorder;
use crate::tensor::find;
use crate::twins::{Difference, Twin};
use crate::{Input, Key, Model, Output, Pool};

/// Runs a model. It owns the inputs, the outputs and all working memory, and once it exists only [`Self::record`]
/// allocates. No run does, on any thread, even when it fails.
///
/// A session may move between threads. To run a model on several threads at once, give each its own session.
pub struct Session {
    /// First, so that the GPU has finished before anything is freed.
    banks: Vec<Bank>,
    _device_arena: Option<Allocation>,
    model: Arc<Model>,
    pool: Pool,
    scratch: Memory,
    counts: Vec<i64>,
    /// For each input.
    shapes: Vec<Dims>,
    /// For each dimension, the size that it has in the stored state.
    state_sizes: Vec<usize>,
    /// Whether a run failed that may have changed the stored state.
    is_state_damaged: bool,
    /// With `runs`, it decides the random numbers.
    seed: u64,
    /// Since the seed was set.
    runs: u64,
    table: OperandTable,
    workspace: Workspace,
    /// For each input, the output that it follows.
    ties: Vec<Option<usize>>,
    /// For each input, how its two copies on a GPU differ.
    differences: Vec<Difference>,
    plan: usize,
    /// The bank whose inputs the caller fills.
    filling: usize,
    /// The bank of the run that has begun, and its next step.
    in_flight: Option<(usize, usize)>,
    /// The bank of the last run, if that succeeded, and the counts that it ended with.
    finished: Option<usize>,
    final_counts: Vec<i64>,
    recorder: Option<Recorder>,
}

impl Model {
    #[inline(never)]
    pub fn session(self: &Arc<Self>, pool: &Pool) -> Result<Session> {
        let mut session = self.untouched_session(pool)?;
        session.touch_own_memory();
        Ok(session)
    }

    /// A session whose first run takes the page faults.
    #[inline(never)]
    pub fn untouched_session(self: &Arc<Self>, pool: &Pool) -> Result<Session> {
        if !self.can_run {
            return Err(inline_error!(InvalidArgument, "the model was opened only to be described"));
        }
        let need = self.memory_need(pool.threads());
        require_room(need.scratch_bytes.saturating_add(if self.is_for_gpu() { 0 } else { need.arena_bytes }))?;
        let program = self.program();
        let device_arena = self.gpu.as_ref().map(|_| Allocation::on_device(self.device_arena_bytes())).transpose()?;
        let counts = vec![0; program.plans.iter().map(|plan| plan.counts.len()).max().unwrap_or(0)];
        Ok(Session {
            shapes: (0..program.inputs.len()).map(|input| shapes::smallest(&program.plans[0], input)).collect(),
            state_sizes: program.plans[0].dimensions.iter().map(|dimension| dimension.least as usize).collect(),
            is_state_damaged: false,
            seed: 0,
            runs: 0,
            banks: (0..self.banks()).map(|_| Bank::new(self, device_arena.as_ref())).collect::<Result<_>>()?,
            _device_arena: device_arena,
            model: Arc::clone(self),
            pool: pool.clone(),
            scratch: Memory::zeroed(self.scratch_bytes().saturating_mul(pool.threads()))?,
            final_counts: counts.clone(),
            counts,
            table: OperandTable::for_plans(&program.plans),
            workspace: Workspace::new(self.picture_width()),
            ties: vec![None; program.inputs.len()],
            differences: vec![Difference::default(); program.inputs.len()],
            plan: 0,
            filling: 0,
            in_flight: None,
            finished: None,
            recorder: None,
        })
    }
}

fn bytes_of(shape: &[usize], port: &Port) -> usize {
    shape.iter().product::<usize>() * port.dtype.size()
}

impl Session {
    fn current_plan(&self) -> &Plan {
        &self.model.program().plans[self.plan]
    }

    /// An input, by name or by position.
    #[inline(never)]
    pub fn input(&mut self, key: impl Key) -> Result<Input<'_>> {
        let ports = &self.model.program().inputs;
        let index = find(ports, key, "input")?;
        let shape = self.shapes[index].clone();
        let bytes = bytes_of(&shape, &ports[index]);
        let (before, rest) = self.banks.split_at_mut(self.filling);
        let (bank, after) = rest.split_first_mut().expect("`filling` names a bank");
        Ok(Input {
            port: &ports[index],
            shape,
            area: &mut bank.inputs[index],
            bytes,
            gpu: self.model.gpu.as_ref().zip(bank.stream.as_ref()),
            other: before.first().or(after.first()).and_then(|other| other.twin(index)),
            difference: &mut self.differences[index],
            cpu: self.model.cpu,
            workspace: &mut self.workspace,
        })
    }

    /// On a GPU, calls `work` with each input's difference, its bytes, the copy that is being filled, and the other.
    fn each_pair(&mut self, work: impl Fn(&mut Difference, usize, Twin, Twin) -> Result<()>) -> Result<()> {
        let [first, second] = &self.banks[..] else { return Ok(()) };
        let (own, other) = if self.filling == 0 { (first, second) } else { (second, first) };
        let ports = &self.model.program().inputs;
        for (input, difference) in self.differences.iter_mut().enumerate() {
            if let (Some(own), Some(other)) = (own.twin(input), other.twin(input)) {
                work(difference, bytes_of(&self.shapes[input], &ports[input]), own, other)?;
            }
        }
        Ok(())
    }

    /// An output, by name or by position. Fails unless the last run succeeded, and the batch has not been set since.
    #[inline(never)]
    pub fn output(&self, key: impl Key) -> Result<Output<'_>> {
        let ports = &self.model.program().outputs;
        let index = find(ports, key, "output")?;
        let Some(bank) = self.finished.map(|bank| &self.banks[bank]) else {
            return Err(inline_error!(
                InvalidArgument,
                "output {:?} is read before a run has succeeded",
                ports[index].name
            ));
        };
        bank.settle()?;
        let layout = self.current_plan().outputs[index].counted_layout(&self.final_counts);
        let shape = layout.map_err(|refusal| inline_error!(Run, "an output is invalid: {refusal}"))?.dims;
        Ok(Output { port: &ports[index], bytes: &bank.outputs[index][..bytes_of(&shape, &ports[index])], shape })
    }

    /// What `run` has written to an output, even if it then failed. For `edge-run`; not stable.
    #[doc(hidden)]
    pub fn output_so_far(&self, position: usize) -> Result<&[u8]> {
        let bank = &self.banks[self.filling];
        bank.settle()?;
        Ok(&bank.outputs[position])
    }

    /// Starts the random operators' numbers again from a seed. Each run draws new ones. A new session has the seed zero.
    pub fn set_seed(&mut self, seed: u64) {
        self.seed = seed;
        self.runs = 0;
    }

    /// For `edge-run`; not stable.
    #[doc(hidden)]
    pub fn model(&self) -> &Arc<Model> {
        &self.model
    }

    /// The steps of the last run, at its sizes. For `edge-run`; not stable.
    #[doc(hidden)]
    pub fn last_steps(&self) -> Vec<Step> {
        at_sizes(self.current_plan(), &|count| Some(self.final_counts[count as usize]))
    }
}
