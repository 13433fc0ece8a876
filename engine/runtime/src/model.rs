//! A verified program with its weights and kernels: read-only, and shared by its sessions.

use edge_boards::Machine;
use edge_kernels_cpu::{Cpu, KernelSet};
use edge_plan::{Memory, Plan, Program, Result, Verified, ensure, error};

use crate::cpu::{Executor, Repacked};
use crate::cuda::Kernels;
use crate::image::{Pictures, load_image_options};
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
    pub(crate) cpu: Cpu,
    pub(crate) gpu: Option<Kernels>,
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

fn prepare(program: &Program, cpu: Cpu, repacked: &mut Repacked) -> Result<Vec<Executor>> {
    for port in &program.inputs {
        let is_valid = port.image.as_ref().is_none_or(|stored| load_image_options(stored).is_some());
        ensure!(is_valid, InvalidModel, "the preprocessing of input {:?} is invalid", port.name);
    }
    program.plans.iter().map(|plan| Executor::new(cpu, program, plan, repacked)).collect()
}

impl Model {
    pub fn new(verified: Verified, weights: Weights, cpu: Cpu) -> Result<Self> {
        let bytes = weights.bytes();
        ensure!(
            bytes.len() == verified.weights_bytes()
                && (bytes.is_empty() || bytes.as_ptr().addr().is_multiple_of(Memory::ALIGNMENT)),
            InvalidArgument,
            "the weights are misaligned, or are not those that the plan was verified for"
        );
        let mut repacked = Repacked::default();
        let executors = prepare(verified.program(), cpu, &mut repacked)?;
        if repacked.bytes > 0 {
            let (bytes, set) = (repacked.bytes, cpu.set().name());
            log::warn!("the model was compiled for another processor: repacking {bytes} bytes of weights for {set}");
        }
        let program = verified.program();
        let gpu = program.gpu.as_ref().map(|code| Kernels::new(program, code, bytes)).transpose()?;
        Ok(Self { verified, repacked: repacked.carry_out(bytes)?, weights, executors, cpu, gpu })
    }

    /// Lets go of the pages of weights that the GPU has a copy of. Any that a step on the CPU needs come back.
    ///
    /// # Safety
    /// Weights that are mapped are a read-only mapping of a file.
    pub unsafe fn release_uploaded_weights(&self) {
        if self.gpu.is_some() && matches!(self.weights, Weights::Mapped(_)) {
            // SAFETY: the caller's contract.
            unsafe { system::release(self.weights()) }
        }
    }

    /// The weights that runs read in the CPU's memory, but for the few of a GPU's tail.
    pub(crate) fn resident_weights(&self) -> &[u8] {
        if self.gpu.is_some() { &[] } else { self.weights() }
    }

    /// Whether `new` would succeed, found without reading a weight. Gives the bytes that it would repack.
    pub fn check(verified: &Verified, cpu: Cpu) -> Result<usize> {
        let mut repacked = Repacked::default();
        prepare(verified.program(), cpu, &mut repacked).map(|_| repacked.bytes)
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

    /// Of the widest input that a frame can fill.
    pub(crate) fn picture_width(&self) -> usize {
        let inputs = self.program().plans.iter().flat_map(|plan| &plan.inputs).filter_map(|view| view.layout().ok());
        inputs.filter_map(|layout| Some(Pictures::of(layout.dtype, &layout.dims)?.size[0])).max().unwrap_or(0)
    }

    pub(crate) fn shared_arena_bytes(&self) -> usize {
        self.program().plans.iter().map(|plan| (plan.arena_bytes - plan.device_bytes) as usize).max().unwrap_or(0)
    }

    pub(crate) fn device_arena_bytes(&self) -> usize {
        self.program().plans.iter().map(|plan| plan.device_bytes as usize).max().unwrap_or(0)
    }

    pub(crate) fn slots(&self) -> usize {
        if self.gpu.is_some() { 2 } else { 1 }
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
