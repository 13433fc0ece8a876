//! A compiled model, apart from its weights.

use std::collections::BTreeMap;
use std::ops::Range;

use edge_vocabulary::DType;

use crate::{Count, Dimension, Operand, Requirement, Step};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Program {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// One, or one for each batch size. They share the weights and every region.
    pub plans: Vec<Plan>,
    /// What the compiler did that a user might not expect.
    pub notes: Vec<String>,
    /// The user's own, and the ONNX file's.
    pub metadata: BTreeMap<String, String>,
    /// Present if the plans are for a GPU.
    pub gpu: Option<GpuCode>,
    /// The names of the [features](crate::features) that it needs. Reading checks them before anything else.
    pub features: Vec<String>,
    /// Tensors that a session keeps from run to run. Each has the name of the input that it stands for.
    pub states: Vec<Port>,
    /// The name of each class.
    pub labels: Vec<String>,
    pub detections: Option<DetectionRows>,
}

message!(Program {
    inputs = 1, outputs = 2, plans = 3, notes = 4, metadata = 5, gpu = 6, features = 7, states = 8, labels = 9,
    detections = 10
});

/// An output whose rows are left, top, right, bottom, score, and perhaps a class and more.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DetectionRows {
    pub output: usize,
    /// Only rows above it count.
    pub min_score: f32,
    /// Nobody asked for the output, and it follows all of the model's own.
    pub is_extra: bool,
}

message!(DetectionRows { output = 1, min_score = 2, is_extra = 3 });

/// The CUDA kernels of all plans. One of the two forms may be empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GpuCode {
    /// The compute capability, such as 87.
    pub architecture: u32,
    /// Of the compiler, as 1000 times the major plus 10 times the minor number.
    pub cuda_version: u32,
    pub cubin: Box<[u8]>,
    pub ptx: String,
}

message!(GpuCode { architecture = 1, cuda_version = 2, cubin = 3, ptx = 4 });

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Port {
    pub name: String,
    pub dtype: DType,
    pub image: Option<Preprocessing>,
}

message!(Port { name = 1, dtype = 2, image = 3 });

/// How a frame becomes an input.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Preprocessing {
    /// For red, green and blue. This and `std` are both empty if nobody gave a scale.
    pub mean: Vec<f32>,
    pub std: Vec<f32>,
    /// Stretch, crop, letterbox or top left.
    pub fit: u32,
    pub bgr: bool,
    pub border: u32,
    pub antialias: bool,
}

message!(Preprocessing { mean = 1, std = 2, fit = 3, bgr = 4, border = 5, antialias = 6 });

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// The smallest, if a dimension is the batch.
    pub batch: u32,
    /// Row-major views of the input and output regions, in the order of the ports. With counted axes, the elements are
    /// packed without gaps whatever the strides say.
    pub inputs: Vec<Operand>,
    pub outputs: Vec<Operand>,
    pub buffers: Vec<Buffer>,
    pub counts: Vec<Count>,
    pub steps: Vec<Step>,
    pub arena_bytes: u64,
    /// So many of the arena's first bytes are the GPU's own. The CPU and the GPU share the rest.
    pub device_bytes: u64,
    pub dimensions: Vec<Dimension>,
    pub requirements: Vec<Requirement>,
    /// The count that is given a new random number for each run.
    pub seed: Option<u32>,
    /// Row-major views of the state's regions. Unlike those of the ports, their strides hold at any size.
    pub states: Vec<Operand>,
    /// Whether a run changes a state's elements before it is sure to succeed.
    pub scatters_into_state: bool,
}

message!(Plan {
    batch = 1, inputs = 2, outputs = 3, buffers = 4, counts = 5, steps = 6, arena_bytes = 7, device_bytes = 8,
    dimensions = 9, requirements = 10, seed = 11, states = 12, scatters_into_state = 13
});

impl Plan {
    /// Consecutive steps on one device. Those on the GPU share a guard, and are one graph.
    pub fn segments(&self) -> impl Iterator<Item = Range<usize>> {
        let device = |step: &Step| step.is_on_gpu().then_some(step.guard);
        let mut end = 0;
        self.steps.chunk_by(move |a, b| device(a) == device(b)).map(move |chunk| {
            end += chunk.len();
            end - chunk.len()..end
        })
    }
}

coded_enum! {
    /// A separate allocation. Each input, each output and each state has a region of its own.
    Region { Arena = 0, Weights = 1, Input = 2, Output = 3, State = 4, }
}

codes!(Region);

/// A range of bytes in a region.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Buffer {
    pub region: Region,
    /// Which input, output or state.
    pub port: u32,
    pub offset: u64,
    pub bytes: u64,
}

message!(Buffer { region = 1, port = 2, offset = 3, bytes = 4 });
