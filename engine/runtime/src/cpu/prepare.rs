//! What opening does for each step: its kernel is built, or else its scratch is bounded.

use edge_kernels_cpu::conv::{Algorithm, ConvShape, cheapest};
use edge_kernels_cpu::{Cpu, Delivery, Kernel};
use edge_kernels_cuda::Arguments;
use edge_plan::{Intermediate, Plan, Stage, Step};
use edge_vocabulary::{Layout, Refusal, require, slot};

use super::Repacked;
use super::chain::{self, Chain};
use super::kernels::{WithCounts, build, with_counts};
use super::operands::{Located, Place, base, locate_all};

pub(super) enum Prepared {
    Fixed {
        kernel: Box<dyn Kernel>,
        inputs: Vec<Place>,
        output: Place,
    },
    /// Checked and built on the stack in each run.
    Varying {
        name: &'static str,
        scratch_bytes: usize,
        conv: Option<Box<ChosenConv>>,
    },
    OnGpu(&'static str),
}

pub(super) struct ChosenConv {
    pub algorithm: &'static Algorithm,
    scratch_bound: usize,
    pub repacked: Option<Located>,
}

/// A step's operands, at their largest.
struct AtCapacity {
    layouts: Vec<Layout>,
    inputs: Vec<Place>,
    output: Located,
}

impl AtCapacity {
    fn locate(plan: &Plan, step: &Step, own_weights: Option<&Located>) -> Result<Self, Refusal> {
        let mut layouts = Vec::new();
        let mut inputs = Vec::new();
        let output = locate_all(plan, step, own_weights, None, &mut |input| {
            layouts.push(input.layout);
            inputs.push(input.place);
        })?;
        Ok(Self { layouts, inputs, output })
    }
}

impl Prepared {
    /// `step` is one of the plan's, which is verified.
    pub fn new(cpu: Cpu, plan: &Plan, step: &Step, repacked: &mut Repacked) -> Result<Self, Refusal> {
        if let Some(first) = step.launches.first() {
            let is_known = step.launches.iter().all(|launch| (1..=Arguments::VERSION).contains(&launch.arguments));
            let fits = step.reads().count() <= Arguments::INPUTS && step.outputs.len() <= 1;
            require!(is_known && fits, "its GPU kernel takes other arguments than this release gives");
            let name = edge_kernels_cuda::NAMES.into_iter().find(|&name| name == first.name);
            return Ok(Self::OnGpu(name.unwrap_or("cuda")));
        }
        if step.stages.len() > 1 {
            return prepare_chain(cpu, plan, step, repacked);
        }
        let conv = choose_conv(cpu, plan, step, repacked)?;
        let own_weights = conv.as_ref().and_then(|conv| conv.repacked.as_ref());
        let AtCapacity { layouts, inputs, output } = AtCapacity::locate(plan, step, own_weights)?;
        let WithCounts::Scratch(least_bytes) = with_counts(&step.op, &layouts) else {
            return Ok(Self::Varying { name: "control", scratch_bytes: 0, conv: None });
        };
        let mut kernel = None;
        let algorithm = conv.as_ref().map(|conv| conv.algorithm);
        let built = build(cpu, step, algorithm, &layouts, &output.layout, Delivery::Keep(&mut kernel));
        if !step.is_dynamic() {
            built?;
            return Ok(Self::Fixed { kernel: kernel.ok_or("no kernel was built")?, inputs, output: output.place });
        }
        // Capacities need not agree where counts will, so the kernel may not have been built at full size.
        let name = kernel.as_ref().map_or("counted", |kernel| kernel.name());
        let scratch_bytes = match &conv {
            Some(conv) => conv.scratch_bound,
            None => kernel.map_or(0, |kernel| kernel.scratch_bytes()).max(least_bytes),
        };
        Ok(Self::Varying { name, scratch_bytes, conv })
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Fixed { kernel, .. } => kernel.name(),
            Self::Varying { name, .. } | Self::OnGpu(name) => name,
        }
    }

    pub fn scratch_bytes(&self) -> usize {
        match self {
            Self::Fixed { kernel, .. } => kernel.scratch_bytes(),
            Self::Varying { scratch_bytes, .. } => *scratch_bytes,
            Self::OnGpu(_) => 0,
        }
    }
}

fn choose_conv(
    cpu: Cpu,
    plan: &Plan,
    step: &Step,
    repacked: &mut Repacked,
) -> Result<Option<Box<ChosenConv>>, Refusal> {
    let [stage] = &step.stages[..] else { return Ok(None) };
    let (input, output) = step.inputs.first().zip(step.outputs.first()).ok_or("a convolution lacks an image")?;
    let shape = ConvShape::of(&stage.conv, &input.layout()?, &output.layout()?, !output.counted.is_empty())?;
    Ok(Some(Box::new(ChosenConv::new(cpu, plan, stage, &shape, repacked)?)))
}

impl ChosenConv {
    /// The file fixes how the weights are packed. Among the algorithms that read them, this processor has its own best.
    fn new(cpu: Cpu, plan: &Plan, stage: &Stage, shape: &ConvShape, repacked: &mut Repacked) -> Result<Self, Refusal> {
        let weights = stage.weights.first().ok_or("a convolution lacks its weights")?;
        let algorithm = cheapest(cpu.processor(), shape, &|layout| layout.packing == stage.conv.packing)
            .ok_or("no algorithm takes such a layer with weights that are packed in this way")?;
        let moved = repacked.weights_for(cpu.set(), algorithm.weights, shape, plan, weights)?;
        Ok(Self {
            algorithm,
            scratch_bound: (algorithm.scratch_bound)(cpu.processor(), shape),
            repacked: moved.map(|(layout, offset)| Located { layout, place: Place { base: base::REPACKED, offset } }),
        })
    }
}

fn prepare_chain(cpu: Cpu, plan: &Plan, step: &Step, repacked: &mut Repacked) -> Result<Prepared, Refusal> {
    require!(!step.is_dynamic() && step.inputs.len() == 2, "a chain has counted sizes, or not two inputs");
    let AtCapacity { mut layouts, mut inputs, output } = AtCapacity::locate(plan, step, None)?;
    let (residual, layouts) = layouts.split_last_mut().ok_or("a chain has no inputs")?;
    let (input, mut weights) = layouts.split_first_mut().ok_or("a chain has no inputs")?;
    let mut stages = Vec::<chain::Stage>::new();
    let mut position = slot::WEIGHTS;
    for stage in &step.stages {
        let own;
        (own, weights) = weights.split_at_mut(stage.weights.len());
        let output = stage.result.as_ref().map_or(Ok(output.layout.clone()), Intermediate::layout)?;
        let mut algorithm = None;
        if !stage.is_max_pool {
            let source = stages.last().map_or(&*input, |before| &before.output);
            let chosen =
                ChosenConv::new(cpu, plan, stage, &ConvShape::of(&stage.conv, source, &output, false)?, repacked)?;
            if let Some(moved) = chosen.repacked {
                own[0] = moved.layout;
                inputs[position] = moved.place;
            }
            algorithm = Some(chosen.algorithm);
        }
        position += own.len();
        stages.push(chain::Stage { algorithm, conv: &stage.conv, weights: own, output });
    }
    Ok(Prepared::Fixed { kernel: Box::new(Chain::new(cpu, input, &stages, residual)?), inputs, output: output.place })
}
