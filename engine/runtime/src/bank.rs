//! One set of inputs and outputs, with the memory and the graphs of a run on them. A session on a GPU has two, so
//! that the CPU can fill one while the GPU works on the other.

use std::ops::{Deref, DerefMut, Range};
use std::time::Instant;

use edge_kernels_cpu::Address;
use edge_kernels_cuda::{Arguments, Fault};
use edge_plan::{Memory, Op, Operand, Plan, Region, Result, Step};

use crate::Model;
use crate::cpu::{base, check_operands};
use crate::cuda::{Allocation, Draft, FrameMemory, Graph, Kernels, Sharing, Stream};
use crate::twins::Twin;

/// Up to this size, caching gains less than the upkeep of managed memory costs at each launch, as NVIDIA's guide to
/// Tegra says of small buffers.
const MOST_PINNED_BYTES: usize = 4096;

/// A region that the CPU can reach. If a GPU shares it, the CPU may touch it only while the bank's stream is idle.
pub(crate) enum Area {
    Plain(Memory),
    Managed(Allocation, usize),
    Pinned(FrameMemory),
}

impl Area {
    fn new(stream: Option<&Stream>, bytes: usize, is_port: bool) -> Result<Self> {
        match stream.filter(|stream| stream.sharing() != Sharing::Plain) {
            None => Memory::zeroed(bytes).map(Self::Plain),
            Some(stream) if bytes <= MOST_PINNED_BYTES || (is_port && stream.sharing() == Sharing::OverBus) => {
                FrameMemory::new(bytes).map(Self::Pinned)
            }
            Some(stream) => Ok(Self::Managed(Allocation::shared(stream, bytes)?, bytes)),
        }
    }

    pub fn address(&self) -> *mut u8 {
        match self {
            Self::Plain(memory) => memory.address(),
            Self::Managed(memory, _) => memory.address as *mut u8,
            Self::Pinned(memory) => memory.host as *mut u8,
        }
    }

    pub fn device_address(&self) -> u64 {
        match self {
            Self::Plain(_) | Self::Managed(..) => self.address() as u64,
            Self::Pinned(memory) => memory.device_address(),
        }
    }

    /// Unlike `len`, it makes no reference to memory that the GPU may be using.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Plain(memory) => memory.len(),
            Self::Managed(_, bytes) => *bytes,
            Self::Pinned(memory) => memory.bytes,
        }
    }
}

impl Deref for Area {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: it owns these initialised bytes.
        unsafe { std::slice::from_raw_parts(self.address(), self.bytes()) }
    }
}

impl DerefMut for Area {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.address(), self.bytes()) }
    }
}

/// One of [`Plan::segments`].
pub(crate) struct Segment {
    pub steps: Range<usize>,
    pub graph: Option<Graph>,
    /// The inputs that a discrete GPU must be given first.
    uploads: Vec<usize>,
    /// The GPU's steps that read counts.
    varying: Vec<usize>,
}

pub(crate) struct Bank {
    /// First, so that it is idle before the memory is freed.
    pub stream: Option<Stream>,
    /// For each plan.
    pub segments: Vec<Vec<Segment>>,
    /// The arena, less the part that is the GPU's own.
    pub arena: Area,
    pub inputs: Vec<Area>,
    pub outputs: Vec<Area>,
    pub states: Vec<Area>,
    /// On a discrete GPU, the copy of each input that kernels read.
    uploaded: Vec<Allocation>,
    fault: Area,
    /// On a GPU: the counts as they leave and reach the CPU, and as kernels read them.
    counts: Option<(FrameMemory, Allocation)>,
    /// Of the GPU's own part of the arena, which the banks share.
    device_arena: u64,
    /// The start of each region, in the order that the CPU's executor names them.
    bases: Vec<Address>,
}

impl Bank {
    pub fn new(model: &Model, device_arena: Option<&Allocation>) -> Result<Self> {
        let program = model.program();
        let stream = device_arena.map(|_| Stream::new()).transpose()?;
        let arena = Area::new(stream.as_ref(), model.shared_arena_bytes(), false)?;
        let fault = Area::new(stream.as_ref(), size_of::<Fault>(), false)?;
        let first_state = program.inputs.len() + program.outputs.len();
        let port = |(number, bytes)| Area::new(stream.as_ref(), bytes, number < first_state);
        let mut inputs = model.port_bytes().enumerate().map(port).collect::<Result<Vec<_>>>()?;
        let shared = [arena.address(), model.weights.address().cast_mut(), model.repacked.address()];
        let bases = shared.into_iter().chain(inputs.iter().map(Area::address)).map(Address).collect();
        let states = inputs.split_off(first_state);
        let outputs = inputs.split_off(program.inputs.len());
        let device_arena = device_arena.map_or(0, |arena| arena.address);
        let mut uploaded = Vec::new();
        if stream.as_ref().is_some_and(|stream| stream.sharing() == Sharing::OverBus) {
            for input in &inputs {
                uploaded.push(Allocation::on_device(input.bytes())?);
            }
        }
        let table_bytes = size_of::<i64>() * program.plans.iter().map(|plan| plan.counts.len()).max().unwrap_or(0);
        let mut counts = None;
        if stream.is_some() && table_bytes > 0 {
            counts = Some((FrameMemory::new(table_bytes)?, Allocation::on_device(table_bytes)?));
        }
        let mut bank = Self {
            stream,
            segments: Vec::new(),
            arena,
            inputs,
            outputs,
            states,
            uploaded,
            fault,
            counts,
            device_arena,
            bases,
        };
        bank.segments = program.plans.iter().map(|plan| bank.divide(model, plan)).collect::<Result<_>>()?;
        Ok(bank)
    }

    fn divide(&self, model: &Model, plan: &Plan) -> Result<Vec<Segment>> {
        let mut segments = Vec::<Segment>::new();
        for steps in plan.segments() {
            let own = &plan.steps[steps.clone()];
            let kernels = model.gpu.as_ref().filter(|_| own[0].is_on_gpu());
            let graph = kernels.map(|kernels| self.graph(kernels, plan, steps.clone())).transpose()?;
            let is_missing = |&input: &usize| {
                let reads = |step: &Step| step.inputs.iter().any(|operand| operand.buffer == plan.inputs[input].buffer);
                // An earlier segment under another guard may not have run.
                let has_uploaded = |earlier: &Segment| {
                    plan.steps[earlier.steps.start].guard == own[0].guard && earlier.uploads.contains(&input)
                };
                graph.is_some() && own.iter().any(reads) && !segments.iter().any(has_uploaded)
            };
            let uploads = (0..self.uploaded.len()).filter(is_missing).collect();
            let reads_counts =
                |step: &Step| step.is_on_gpu() && (step.is_dynamic() || matches!(step.op, Op::WriteCount(_)));
            let varying = steps.clone().filter(|&step| reads_counts(&plan.steps[step])).collect();
            segments.push(Segment { steps, graph, uploads, varying });
        }
        Ok(segments)
    }

    fn graph(&self, kernels: &Kernels, plan: &Plan, steps: Range<usize>) -> Result<Graph> {
        let draft = Draft::new()?;
        let mut last_nodes = Vec::new();
        for index in steps.clone() {
            let step = &plan.steps[index];
            let mut nodes = match &step.awaits {
                Some(awaited) => awaited.steps.iter().map(|&own| last_nodes[own as usize - steps.start]).collect(),
                None => Vec::from_iter(last_nodes.last().copied()),
            };
            draft.add(kernels, &step.launches, self.arguments(kernels, plan, index), &mut nodes)?;
            last_nodes.push(nodes[0]);
        }
        draft.finish()
    }

    /// Checks a segment's steps at these counts, and gives the GPU what they need from the CPU.
    ///
    /// # Safety
    /// The segment is this bank's for this plan, and the CPU leaves the bank's memory alone until it has settled. So the
    /// counts are those of any segment that is still under way.
    pub unsafe fn prepare(&self, plan: &Plan, segment: &Segment, counts: &[i64]) -> Result<()> {
        let Some(stream) = &self.stream else { return Ok(()) };
        segment.varying.iter().try_for_each(|&step| check_operands(plan, &plan.steps[step], counts))?;
        if let Some((pinned, on_device)) = self.counts.as_ref().filter(|_| !segment.varying.is_empty()) {
            let table = pinned.host as *mut u8;
            let bytes = size_of_val(counts).min(pinned.bytes);
            // SAFETY: both have `bytes`, and by the caller's contract a copy that is under way reads no byte that changes.
            unsafe {
                table.copy_from_nonoverlapping(counts.as_ptr().cast(), bytes);
                stream.upload(on_device, table, bytes)
            }?;
        }
        for &input in &segment.uploads {
            let bytes =
                plan.inputs[input].counted_layout(counts).map_or(0, |layout| layout.len() * layout.dtype.size());
            // SAFETY: the caller's contract. Both were sized for every plan, and a discrete GPU's ports are pinned.
            unsafe { stream.upload(&self.uploaded[input], self.inputs[input].address(), bytes) }?;
        }
        Ok(())
    }

    /// Launches one step, if it is the GPU's.
    ///
    /// # Safety
    /// The bank was made for this model, whose plan this is, and the CPU leaves its memory alone until it has settled.
    pub unsafe fn launch(&self, model: &Model, plan: &Plan, index: usize) -> Result<()> {
        let (Some(kernels), Some(stream)) = (&model.gpu, &self.stream) else { return Ok(()) };
        let arguments = self.arguments(kernels, plan, index);
        // SAFETY: the caller's contract. The verifier has placed each operand within its region, and opening checked
        // that each launch takes these arguments.
        plan.steps[index].launches.iter().try_for_each(|launch| unsafe { kernels.launch(stream, launch, arguments) })
    }

    fn arguments(&self, kernels: &Kernels, plan: &Plan, index: usize) -> Arguments {
        let step = &plan.steps[index];
        let address = |operand: &Operand| {
            let Some(buffer) = operand.buffer.map(|buffer| &plan.buffers[buffer as usize]) else { return 0 };
            let start = match buffer.region {
                Region::Arena if buffer.offset < plan.device_bytes => self.device_arena,
                Region::Arena => self.arena.device_address().wrapping_sub(plan.device_bytes),
                Region::Weights => kernels.weights.address,
                Region::Input => match self.uploaded.get(buffer.port as usize) {
                    Some(copy) => copy.address,
                    None => self.inputs[buffer.port as usize].device_address(),
                },
                Region::Output => self.outputs[buffer.port as usize].device_address(),
                Region::State => self.states[buffer.port as usize].device_address(),
            };
            start
                .wrapping_add(buffer.offset)
                .wrapping_add_signed(operand.offset.wrapping_mul(operand.dtype.size() as i64))
        };
        let mut reads = step.reads();
        Arguments {
            output: step.outputs.first().map_or(0, address),
            inputs: std::array::from_fn(|_| reads.next().map_or(0, address)),
            fault: self.fault.device_address(),
            step: index as u32 + 1,
            first_block: 0,
            workspace: step.workspace.as_ref().map_or(0, address),
            counts: self.counts.as_ref().map_or(0, |(_, on_device)| on_device.address),
            found_counts: self.counts.as_ref().map_or(0, |(pinned, _)| pinned.device_address()),
            later_inputs: std::array::from_fn(|_| reads.next().map_or(0, address)),
        }
    }

    /// Takes over the counts that the plan's last graph has found. It has ended.
    pub fn read_found_counts(&self, plan: &Plan, counts: &mut [i64]) {
        let Some((pinned, _)) = &self.counts else { return };
        for count in plan.steps.iter().rev().take_while(|step| step.is_on_gpu()).filter_map(|step| step.sets) {
            // SAFETY: the table has room for the counts of any plan, and the verifier found this one among this plan's.
            counts[count as usize] = unsafe { *(pinned.host as *const i64).add(count as usize) };
            plan.derive_counts(counts, count as usize + 1);
        }
    }

    /// This bank's copy of an input, if it is on a GPU.
    pub fn twin(&self, input: usize) -> Option<Twin<'_>> {
        Some(Twin { area: &self.inputs[input], stream: self.stream.as_ref()? })
    }

    pub fn bases(&mut self, plan: &Plan) -> &[Address] {
        self.bases[base::ARENA] = Address(self.arena.address().wrapping_sub(plan.device_bytes as usize));
        &self.bases
    }

    /// Waits until the CPU may touch the bank's memory.
    pub fn settle(&self) -> Result<()> {
        self.stream.as_ref().map_or(Ok(()), Stream::settle)
    }

    /// As `settle`, but false if the deadline comes first, and an error if a kernel met a fault.
    pub fn finish_by(&mut self, plan: &Plan, deadline: Option<Instant>) -> Result<bool> {
        let Some(stream) = &self.stream else { return Ok(true) };
        if !stream.settle_by(deadline)? {
            return Ok(false);
        }
        // SAFETY: the area is aligned and holds a fault, and the stream is idle.
        let fault = unsafe { &mut *self.fault.address().cast::<Fault>() };
        let Some(step) = plan.steps.get((fault.step as usize).wrapping_sub(1)) else { return Ok(true) };
        let Fault { index, size, .. } = std::mem::take(fault);
        let cause = match step.sets {
            Some(_) => edge_kernels_cpu::Fault::CapacityExceeded { capacity: size as usize },
            None => edge_kernels_cpu::Fault::IndexOutOfRange { index, size: size as usize },
        };
        Err(crate::cpu::explain(step, cause))
    }
}
