//! One step of a plan.

use edge_vocabulary::{Convolution, DType, Layout, Refusal};

use crate::op::counted_pads;
use crate::operand::{apply_counts, checked_dims};
use crate::wire::{Decoded, Field, Raw, Value, each_field};
use crate::{Counted, Op, Operand};

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub op: Op,
    pub inputs: Vec<Operand>,
    pub outputs: Vec<Operand>,
    /// The layers of an [`Op::Conv`], each of which reads what the one before it gives. Several are a *chain*.
    pub stages: Vec<Stage>,
    /// Memory in the arena that all its workers or launches share, and that nothing reads afterwards.
    pub workspace: Option<Operand>,
    /// The count that receives the step's finding.
    pub sets: Option<u32>,
    /// The step runs only if this count is not zero.
    pub guard: Option<u32>,
    /// The model's nodes that this step computes.
    pub nodes: Vec<String>,
    /// Why it has another precision or device than the model or the user asked, if it has.
    pub reason: Option<String>,
    /// In order. With any, it runs on the GPU.
    pub launches: Vec<Launch>,
    /// On the GPU, the only steps of its segment that it waits for. Without this, it waits for the one before it.
    pub awaits: Option<Awaited>,
    /// It runs without flushing, since a subnormal number guards it.
    pub keeps_subnormals: bool,
}

/// The kinds have the tags from 16 to 999. Tags 2, 7 and 8 are version 1's.
macro_rules! step_message {
    ($($field:ident = $tag:literal),+) => {
        impl Value for Step {
            fn decode(message: Raw) -> Decoded<Self> {
                let mut op = None;
                each_field(message, &mut |tag, raw| Op::from_field(tag, raw).map(|found| op = found.or(op.take())))?;
                let mut step = Self::new(op.ok_or("the kind of a step is unknown")?, Vec::new(), Vec::new());
                each_field(message, &mut |tag, raw| match tag {
                    $($tag => step.$field.merge(raw),)+
                    _ => Ok(()),
                })?;
                Ok(step)
            }

            fn encode(&self, out: &mut Vec<u8>) {
                let Self { op, $($field),+ } = self;
                $($field.put($tag, out);)+
                op.put(out);
            }
        }
    };
}

step_message! {
    inputs = 1, sets = 3, guard = 4, nodes = 5, reason = 6, keeps_subnormals = 9, outputs = 10, stages = 11,
    workspace = 12, launches = 13, awaits = 14
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Awaited {
    pub steps: Vec<u32>,
}

message!(Awaited { steps = 1 });

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stage {
    pub conv: Convolution,
    /// The weights, the bias, the padding or the scales, and the slopes. All but the first may be absent.
    pub weights: Vec<Operand>,
    /// Of the window, as the model has it.
    pub spatial_axes: u32,
    /// The model calls it a matrix product. It is computed as a 1x1 convolution all the same.
    pub is_matmul: bool,
    pub summary: WeightSummary,
    /// What it hands to the next stage. The last has none.
    pub result: Option<Intermediate>,
    /// It takes the largest value under `conv.window`, and has no weights.
    pub is_max_pool: bool,
    /// Counts that add to the pads of `conv.window`.
    pub counted_pads: Vec<Counted>,
}

message!(Stage { conv = 1, weights = 2, spatial_axes = 3, is_matmul = 4, summary = 5, result = 6, is_max_pool = 7, counted_pads = 8 });

/// An image between two stages. It is no operand, since it never exists whole.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Intermediate {
    pub dtype: DType,
    /// The size of each axis, or its capacity if it is counted.
    pub dims: Vec<u64>,
    pub counted: Vec<Counted>,
}

message!(Intermediate { dtype = 1, dims = 2, counted = 3 });

impl Intermediate {
    /// Without counts, it is at its capacity. It allocates nothing.
    pub fn layout(&self, counts: Option<&[i64]>) -> Result<Layout, Refusal> {
        let mut dims = checked_dims(&self.dims)?;
        if let Some(counts) = counts {
            apply_counts(&self.counted, counts, &mut dims)?;
        }
        Ok(Layout::dense(self.dtype, &dims))
    }
}

/// A layer's weights as the model has them, before anything is folded in.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct WeightSummary {
    /// The share that is not zero and yet below 1e-19, so that products of two such numbers are subnormal.
    pub tiny_share: f32,
    /// The mean binary exponent of those that are not zero.
    pub exponent: f32,
}

message!(WeightSummary { tiny_share = 1, exponent = 2 });

/// One of a step's kernels on the GPU.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Launch {
    /// Which of the code's kernels.
    pub entry: u32,
    /// What it is shown as.
    pub name: String,
    pub threads: u32,
    pub blocks: u32,
    /// That the driver is given at once.
    pub most_blocks: u32,
    /// The version of the structure that the kernel takes.
    pub arguments: u32,
    /// It may start before the kernels that it follows have ended, since it waits for them itself.
    pub starts_early: bool,
}

message!(Launch { entry = 1, name = 2, threads = 3, blocks = 4, most_blocks = 5, arguments = 6, starts_early = 7 });

impl Launch {
    /// The first block of each, and how many it has.
    pub fn parts(&self) -> impl Iterator<Item = (u32, u32)> {
        (0..self.blocks)
            .step_by(self.most_blocks as usize)
            .map(|first| (first, self.most_blocks.min(self.blocks - first)))
    }
}

impl Step {
    pub fn new(op: Op, inputs: Vec<Operand>, outputs: Vec<Operand>) -> Self {
        Self {
            op,
            inputs,
            outputs,
            stages: Vec::new(),
            workspace: None,
            sets: None,
            guard: None,
            nodes: Vec::new(),
            reason: None,
            launches: Vec::new(),
            awaits: None,
            keeps_subnormals: false,
        }
    }

    /// In the order that its kernel takes them: the first input, each stage's weights, and the other inputs.
    pub fn reads(&self) -> impl Iterator<Item = &Operand> {
        let (first, others) = self.inputs.split_at(self.inputs.len().min(1));
        first.iter().chain(self.weights()).chain(others)
    }

    pub fn weights(&self) -> impl Iterator<Item = &Operand> {
        self.stages.iter().flat_map(|stage| &stage.weights)
    }

    pub fn writes(&self) -> impl Iterator<Item = &Operand> {
        self.outputs.iter().chain(&self.workspace)
    }

    pub fn operands(&self) -> impl Iterator<Item = &Operand> {
        self.reads().chain(self.writes())
    }

    pub fn operands_mut(&mut self) -> impl Iterator<Item = &mut Operand> {
        let weights = self.stages.iter_mut().flat_map(|stage| &mut stage.weights);
        self.inputs.iter_mut().chain(weights).chain(&mut self.outputs).chain(&mut self.workspace)
    }

    /// Whether an operand's size or place is known only while running.
    pub fn is_dynamic(&self) -> bool {
        let mut results = self.stages.iter().filter_map(|stage| stage.result.as_ref());
        self.operands().any(Operand::is_dynamic)
            || self.counted_pads().next().is_some()
            || results.any(|result| !result.counted.is_empty())
    }

    /// Of all its windows.
    pub fn counted_pads(&self) -> impl Iterator<Item = Counted> {
        let axes = if let Op::Pool(pool) = &self.op { &pool.window[..] } else { &[] };
        counted_pads(axes).chain(self.stages.iter().flat_map(|stage| stage.counted_pads.iter().copied()))
    }

    pub fn is_on_gpu(&self) -> bool {
        !self.launches.is_empty()
    }

    /// Whether its one output may be the very view that this one of `inputs` is.
    pub fn may_overwrite(&self, input: usize) -> bool {
        const RESIDUAL: usize = 1;
        let allows = match &self.stages[..] {
            [] => input < self.op.traits().overwritable_inputs,
            [stage] => self.op == Op::Conv && input == RESIDUAL && stage.conv.may_overwrite_residual(),
            // Other tasks read the rows that one would overwrite.
            [_, _, ..] => false,
        };
        allows && self.outputs.len() == 1
    }

    /// What it is shown as.
    pub fn family(&self) -> &'static str {
        if matches!(&self.stages[..], [stage] if stage.is_matmul) { "matmul" } else { self.op.traits().family }
    }
}
