//! What opening does for each step: its kernel is built, or else its scratch is bounded.

use edge_kernels_cpu::conv::{Algorithm, ConvShape, cheapest};
use edge_kernels_cpu::{ChannelsLastPool, Cpu, Delivery, Kernel};
use edge_kernels_cuda::Arguments;
use edge_plan::{Op, Plan, Step};
use edge_vocabulary::{Layout, Refusal, require, slot};

use super::Repacked;
use super::chain::{self, MOST_STAGES, Room};
use super::kernels::{WithCounts, build, with_counts};
use super::operands::{Located, Moved, Place, base, locate_all};

pub(super) enum Prepared {
    Fixed { kernel: Box<dyn Kernel>, inputs: Vec<Place>, output: Place },
    Varying(Box<Varying>),
    OnGpu(&'static str),
}

/// A step that is checked, and whose kernel is built on the stack, in each run.
#[derive(Default)]
pub(super) struct Varying {
    name: &'static str,
    pub scratch_bytes: usize,
    /// Of a chain: the part of that which its stages' kernels share.
    pub inner_bytes: usize,
    /// For each stage. Pooling has none.
    pub algorithms: Vec<Option<&'static Algorithm>>,
    pub repacked: Vec<Moved>,
}

impl Varying {
    /// The file fixes how weights are packed. Among the algorithms that read them, this processor has its own best.
    fn choose(cpu: Cpu, plan: &Plan, step: &Step, repacked: &mut Repacked) -> Result<Self, Refusal> {
        let mut chosen = Self::default();
        if step.stages.is_empty() {
            return Ok(chosen);
        }
        require!(step.stages.len() <= MOST_STAGES, "a chain has too many stages");
        let (input, last) = step.inputs.first().zip(step.outputs.first()).ok_or("a convolution lacks an image")?;
        let mut input = input.layout()?;
        let mut position = slot::WEIGHTS;
        for stage in &step.stages {
            let output = stage.result.as_ref().map_or_else(|| last.layout(), |result| result.layout(None))?;
            let mut algorithm = None;
            let scratch_bytes;
            if stage.is_max_pool {
                stage.conv.window.check()?;
                scratch_bytes = ChannelsLastPool::scratch_bound(&stage.conv.window);
            } else {
                let shape = ConvShape::of(&stage.conv, &input, &output)?;
                let weights = stage.weights.first().ok_or("a convolution lacks its weights")?;
                let best = cheapest(cpu.processor(), &shape, &|layout| layout.packing == stage.conv.packing)
                    .ok_or("no algorithm takes such a layer with weights that are packed in this way")?;
                if let Some((layout, offset)) = repacked.weights_for(cpu.set(), best.weights, &shape, plan, weights)? {
                    chosen.repacked.push((position, Located { layout, place: Place { base: base::REPACKED, offset } }));
                }
                scratch_bytes = (best.scratch_bound)(cpu.processor(), &shape);
                algorithm = Some(best);
            }
            chosen.scratch_bytes = chosen.scratch_bytes.max(scratch_bytes);
            chosen.algorithms.push(algorithm);
            position += stage.weights.len();
            input = output;
        }
        Ok(chosen)
    }
}

impl Prepared {
    /// `step` is one of the plan's, which is verified.
    pub fn new(cpu: Cpu, plan: &Plan, step: &Step, repacked: &mut Repacked) -> Result<Self, Refusal> {
        if let Some(first) = step.launches.first() {
            let is_known = step.launches.iter().all(|launch| (1..=Arguments::VERSION).contains(&launch.arguments));
            // Later phases find their operands from the first one's.
            let fits = matches!(step.op, Op::Phases(_))
                || (step.reads().count() <= Arguments::INPUTS && step.outputs.len() <= 1);
            require!(is_known && fits, "its GPU kernel takes other arguments than this release gives");
            let name = edge_kernels_cuda::NAMES.iter().copied().find(|&name| name == first.name);
            return Ok(Self::OnGpu(name.unwrap_or("cuda")));
        }
        let mut varying = Varying::choose(cpu, plan, step, repacked)?;
        let mut layouts = Vec::<Layout>::new();
        let mut inputs = Vec::new();
        let output = locate_all(plan, step, &varying.repacked, None, &mut |input| {
            layouts.push(input.layout);
            inputs.push(input.place);
        })?;
        let WithCounts::Scratch(least_bytes) = with_counts(cpu, &step.op, &layouts, &output.layout) else {
            return Ok(Self::Varying(Box::new(Varying { name: "control", ..varying })));
        };
        let mut kernel = None;
        let built = if let [_, _, ..] = varying.algorithms[..] {
            let operands =
                chain::Operands { step, algorithms: &varying.algorithms, layouts: &layouts, output: &output.layout };
            if step.is_dynamic() {
                let Room { inner_bytes, bytes } = chain::room(cpu, operands, varying.scratch_bytes)?;
                return Ok(Self::Varying(Box::new(Varying {
                    name: chain::NAME,
                    scratch_bytes: bytes,
                    inner_bytes,
                    ..varying
                })));
            }
            chain::keep(cpu, operands, Delivery::Keep(&mut kernel))
        } else {
            let zeros = if step.counted_pads().next().is_some() { vec![0; plan.counts.len()] } else { Vec::new() };
            let algorithm = varying.algorithms.first().copied().flatten();
            build(cpu, step, algorithm, &zeros, &layouts, &output.layout, Delivery::Keep(&mut kernel))
        };
        if !step.is_dynamic() {
            built?;
            return Ok(Self::Fixed { kernel: kernel.ok_or("no kernel was built")?, inputs, output: output.place });
        }
        // Capacities need not agree where counts will, so the kernel may not have been built at full size.
        varying.name = kernel.as_ref().map_or("counted", |kernel| kernel.name());
        if step.stages.is_empty() {
            varying.scratch_bytes = kernel.map_or(0, |kernel| kernel.scratch_bytes()).max(least_bytes);
        }
        Ok(Self::Varying(Box::new(varying)))
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Fixed { kernel, .. } => kernel.name(),
            Self::Varying(varying) => varying.name,
            Self::OnGpu(name) => name,
        }
    }

    pub fn scratch_bytes(&self) -> usize {
        match self {
            Self::Fixed { kernel, .. } => kernel.scratch_bytes(),
            Self::Varying(varying) => varying.scratch_bytes,
            Self::OnGpu(_) => 0,
        }
    }
}
