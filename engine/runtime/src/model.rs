//! A verified program with its weights and kernels: read-only, and shared by its sessions.

use edge_boards::Machine;
use edge_kernels_cpu::Cpu;
use edge_plan::{Memory, Plan, Program, Region, Result, Verified, ensure, error};
use edge_vocabulary::{KernelSet, Processor};

use crate::cpu::{Executor, Repacked};
use crate::cuda::Kernels;
use crate::image::Pictures;
use crate::{ImageRequest, Weights, system};

pub struct Model {
    pub(crate) verified: Verified,
    /// For a GPU's model, only those that steps on the CPU read are filled in.
    pub(crate) weights: Weights,
    pub(crate) repacked: Memory,
    pub(crate) repacked_bytes: usize,
    /// Of the weights that a GPU's model keeps for the CPU.
    pub(crate) cpu_weights_bytes: usize,
    /// False if it was opened only to be described.
    pub(crate) can_run: bool,
    /// One for each plan.
    pub(crate) executors: Vec<Executor>,
    /// For each plan and count, whether it follows from what a step finds.
    pub(crate) from_data: Vec<Vec<bool>>,
    pub(crate) cpu: Cpu,
    pub(crate) gpu: Option<Kernels>,
}

/// This machine's first big core, whether it runs these kernels or not.
pub fn this_processor(kernels: KernelSet) -> Processor {
    let machine = Machine::this();
    let core = machine.big_cores(&system::allowed_cores()).first().copied().unwrap_or(0);
    Processor { kernels, core: machine.kind_of_core(core), caches: machine.caches(core) }
}

/// The token for a set of kernels on this machine, by default the best.
pub fn detect_cpu(kernels: Option<KernelSet>) -> Result<Cpu> {
    let set = kernels.unwrap_or_else(KernelSet::best);
    let Processor { core, caches, .. } = this_processor(set);
    Cpu::new(set, caches).map(|cpu| cpu.on_core(core)).ok_or_else(|| {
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
        let is_valid = port.image.as_ref().is_none_or(|stored| ImageRequest::load(stored).is_some());
        ensure!(is_valid, InvalidModel, "the preprocessing of input {:?} is invalid", port.name);
    }
    program.plans.iter().map(|plan| Executor::new(cpu, plan, repacked)).collect()
}

/// The weights that a GPU's model reads on the CPU, as ranges of bytes. They may repeat.
pub(crate) fn read_by_cpu(program: &Program) -> impl Iterator<Item = std::ops::Range<usize>> {
    program.plans.iter().flat_map(|plan| {
        let operands = plan.steps.iter().filter(|step| !step.is_on_gpu()).flat_map(|step| step.reads());
        let buffers = operands.filter_map(|operand| Some(&plan.buffers[operand.buffer? as usize]));
        buffers
            .filter(|buffer| buffer.region == Region::Weights)
            .map(|buffer| buffer.offset as usize..(buffer.offset + buffer.bytes) as usize)
    })
}

impl Model {
    /// A model that tells about itself, and cannot run. It reads no weights, needs no driver and loads no GPU code.
    pub fn described(verified: Verified, weights: Weights, cpu: Cpu) -> Result<Self> {
        Self::prepared(verified, weights, cpu).map(|(model, _)| model)
    }

    fn prepared(verified: Verified, weights: Weights, cpu: Cpu) -> Result<(Self, Repacked)> {
        ensure!(
            weights.bytes() == verified.weights_bytes()
                && (weights.bytes() == 0 || weights.address().addr().is_multiple_of(Memory::ALIGNMENT)),
            InvalidArgument,
            "the weights are misaligned, or are not those that the plan was verified for"
        );
        let mut moves = Repacked::default();
        let executors = prepare(verified.program(), cpu, &mut moves)?;
        let mut kept = Vec::new();
        for range in read_by_cpu(verified.program()).filter(|_| verified.program().gpu.is_some()) {
            if let Err(place) = kept.binary_search(&(range.start, range.len())) {
                kept.insert(place, (range.start, range.len()));
            }
        }
        let model = Self {
            cpu_weights_bytes: kept.iter().map(|(_, bytes)| bytes).sum(),
            from_data: verified.program().plans.iter().map(Plan::counts_from_data).collect(),
            verified,
            weights,
            repacked: Memory::zeroed(0)?,
            repacked_bytes: moves.bytes,
            can_run: false,
            executors,
            cpu,
            gpu: None,
        };
        Ok((model, moves))
    }

    /// This loads a GPU's code, which cannot be verified.
    pub fn new(verified: Verified, weights: Weights, cpu: Cpu) -> Result<Self> {
        let (mut model, moves) = Self::prepared(verified, weights, cpu)?;
        if moves.bytes > 0 {
            let set = cpu.set().name();
            log::warn!(
                "the model was compiled for another processor: repacking {} bytes of weights for {set}",
                moves.bytes
            );
            model.repacked = moves.carry_out(model.weights.checked()?)?;
        }
        let program = model.verified.program();
        if let Some(code) = &program.gpu {
            let all = model.weights.checked()?;
            model.gpu = Some(Kernels::new(program, code, all)?);
            // The pages that are never written cost nothing.
            let mut kept = Memory::zeroed(all.len())?;
            for range in read_by_cpu(program) {
                kept[range.clone()].copy_from_slice(&all[range]);
            }
            model.weights = kept.into();
        }
        Ok(Self { can_run: true, ..model })
    }

    /// Whether `new` would succeed, found without reading a weight. Gives the bytes that it would repack.
    pub fn check(verified: &Verified, cpu: Cpu) -> Result<usize> {
        let mut repacked = Repacked::default();
        prepare(verified.program(), cpu, &mut repacked).map(|_| repacked.bytes)
    }

    pub fn program(&self) -> &Program {
        self.verified.program()
    }

    pub(crate) fn is_for_gpu(&self) -> bool {
        self.program().gpu.is_some()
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
        self.program().plans.iter().flat_map(|plan| &plan.inputs).map(Pictures::widest).max().unwrap_or(0)
    }

    pub(crate) fn shared_arena_bytes(&self) -> usize {
        self.program().plans.iter().map(|plan| (plan.arena_bytes - plan.device_bytes) as usize).max().unwrap_or(0)
    }

    pub(crate) fn device_arena_bytes(&self) -> usize {
        self.program().plans.iter().map(|plan| plan.device_bytes as usize).max().unwrap_or(0)
    }

    pub(crate) fn banks(&self) -> usize {
        // A run with state needs the one before it, and its memory belongs to one stream.
        if self.is_for_gpu() && self.program().states.is_empty() { 2 } else { 1 }
    }

    /// The size of each input's region, then of each output's and each state's.
    pub(crate) fn port_bytes(&self) -> impl Iterator<Item = usize> {
        let program = self.program();
        let bytes = |plan: &Plan, port: usize| {
            let view = plan.inputs.iter().chain(&plan.outputs).chain(&plan.states).nth(port);
            view.and_then(|view| view.buffer).map_or(0, |buffer| plan.buffers[buffer as usize].bytes as usize)
        };
        (0..program.inputs.len() + program.outputs.len() + program.states.len())
            .map(move |port| program.plans.iter().map(|plan| bytes(plan, port)).max().unwrap_or(0))
    }
}
