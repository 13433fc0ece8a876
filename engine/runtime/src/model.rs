//! A verified program with its weights and kernels: read-only, and shared by its sessions.

use edge_boards::Machine;
use edge_kernels_cpu::{Cpu, KernelSet};
use edge_plan::{Memory, Plan, Program, Result, Verified, ensure, error};

use crate::cpu::{Executor, Repacked};
use crate::system;

pub enum Weights {
    /// In a file's mapping or the program's own image, so other processes can share them.
    Mapped(Box<dyn AsRef<[u8]> + Send + Sync>),
    Copied(Memory),
}

impl Weights {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Mapped(mapping) => (**mapping).as_ref(),
            Self::Copied(memory) => memory,
        }
    }
}

pub struct Model {
    pub(crate) verified: Verified,
    pub(crate) weights: Weights,
    pub(crate) repacked: Memory,
    /// One for each plan.
    pub(crate) executors: Vec<Executor>,
    cpu: Cpu,
}

/// The token for a set of kernels on this machine, by default the best.
pub fn detect_cpu(kernels: Option<KernelSet>) -> Result<Cpu> {
    let set = kernels.unwrap_or_else(KernelSet::best);
    let machine = Machine::this();
    let core = machine.big_cores(&system::allowed_cores()).first().copied().unwrap_or(0);
    Cpu::new(set, machine.caches(core)).ok_or_else(|| {
        let available: Vec<_> = KernelSet::available().map(KernelSet::name).collect();
        error!(
            Unsupported,
            "this processor cannot run the {} kernels\nhelp: it runs {}",
            set.name(),
            available.join(", ")
        )
    })
}

impl Model {
    pub fn new(verified: Verified, weights: Weights, cpu: Cpu) -> Result<Self> {
        let (program, bytes) = (verified.program(), weights.bytes());
        ensure!(
            bytes.len() == verified.weights_bytes()
                && (bytes.is_empty() || bytes.as_ptr().addr() % Memory::ALIGNMENT == 0),
            InvalidArgument,
            "the weights are misaligned, or are not those that the plan was verified for"
        );
        let mut repacked = Repacked::new()?;
        let executors = program.plans.iter().map(|plan| Executor::new(cpu, program, plan, bytes, &mut repacked));
        let executors = executors.collect::<Result<_>>()?;
        if !repacked.memory.is_empty() {
            let (bytes, set) = (repacked.memory.len(), cpu.set().name());
            log::warn!("the model was compiled for another processor: repacked {bytes} bytes of weights for {set}");
        }
        Ok(Self { verified, weights, repacked: repacked.memory, executors, cpu })
    }

    pub fn program(&self) -> &Program {
        self.verified.program()
    }

    pub fn weights(&self) -> &[u8] {
        self.weights.bytes()
    }

    pub fn kernels(&self) -> KernelSet {
        self.cpu.set()
    }

    /// For each worker.
    pub(crate) fn scratch_bytes(&self) -> usize {
        self.executors
            .iter()
            .map(|executor| executor.scratch_bytes)
            .max()
            .unwrap_or(0)
            .next_multiple_of(Memory::ALIGNMENT)
    }

    pub(crate) fn arena_bytes(&self) -> usize {
        self.program().plans.iter().map(|plan| plan.arena_bytes as usize).max().unwrap_or(0)
    }

    /// The size of each input's region, then of each output's.
    pub(crate) fn port_bytes(&self) -> impl Iterator<Item = usize> {
        let program = self.program();
        let bytes = |plan: &Plan, port: usize| {
            let view = plan.inputs.get(port).unwrap_or_else(|| &plan.outputs[port - plan.inputs.len()]);
            view.buffer.map_or(0, |buffer| plan.buffers[buffer as usize].bytes as usize)
        };
        (0..program.inputs.len() + program.outputs.len())
            .map(move |port| program.plans.iter().map(|plan| bytes(plan, port)).max().unwrap_or(0))
    }
}
