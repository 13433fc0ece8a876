//! A compiled model, apart from its weights.

use std::collections::BTreeMap;

use edge_vocabulary::{Binary, DType};
use prost::{Enumeration, Message};

use crate::{Op, Operand};

#[derive(Clone, PartialEq, Message)]
pub struct Program {
    #[prost(message, repeated, tag = 1)]
    pub inputs: Vec<Port>,
    #[prost(message, repeated, tag = 2)]
    pub outputs: Vec<Port>,
    /// One for each batch size. They share the weights and every region.
    #[prost(message, repeated, tag = 3)]
    pub plans: Vec<Plan>,
    /// What the compiler did that a user might not expect.
    #[prost(string, repeated, tag = 4)]
    pub notes: Vec<String>,
    /// The user's own, and the ONNX file's.
    #[prost(btree_map = "string, string", tag = 5)]
    pub metadata: BTreeMap<String, String>,
    /// Present if the plans are for a GPU.
    #[prost(message, optional, tag = 6)]
    pub gpu: Option<GpuCode>,
    /// The names of the [features](crate::features) that it needs.
    #[prost(string, repeated, tag = 7)]
    pub features: Vec<String>,
}

/// The CUDA kernels of all plans. One of the two forms may be empty.
#[derive(Clone, PartialEq, Message)]
pub struct GpuCode {
    /// The compute capability, such as 87.
    #[prost(uint32, tag = 1)]
    pub architecture: u32,
    /// Of the compiler, as 1000 times the major plus 10 times the minor number.
    #[prost(uint32, tag = 2)]
    pub cuda_version: u32,
    #[prost(bytes = "vec", tag = 3)]
    pub cubin: Vec<u8>,
    #[prost(string, tag = 4)]
    pub ptx: String,
}

/// How a step runs on the GPU.
#[derive(Clone, PartialEq, Message)]
pub struct Launch {
    /// Which of the code's kernels.
    #[prost(uint32, tag = 1)]
    pub entry: u32,
    /// What it is shown as.
    #[prost(string, tag = 2)]
    pub name: String,
    #[prost(uint32, tag = 3)]
    pub threads: u32,
    #[prost(uint32, tag = 4)]
    pub blocks: u32,
    /// In one launch.
    #[prost(uint32, tag = 5)]
    pub most_blocks: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Port {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(enumeration = "DType", tag = 2)]
    pub dtype: i32,
    #[prost(message, optional, tag = 3)]
    pub image: Option<Preprocessing>,
}

/// How a frame becomes an input.
#[derive(Clone, PartialEq, Message)]
pub struct Preprocessing {
    /// For red, green and blue. This and `std` are both empty if nobody gave a scale.
    #[prost(float, repeated, tag = 1)]
    pub mean: Vec<f32>,
    #[prost(float, repeated, tag = 2)]
    pub std: Vec<f32>,
    /// Stretch, crop or letterbox.
    #[prost(uint32, tag = 3)]
    pub fit: u32,
    #[prost(bool, tag = 4)]
    pub bgr: bool,
    #[prost(uint32, tag = 5)]
    pub border: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Plan {
    #[prost(uint32, tag = 1)]
    pub batch: u32,
    /// Row-major views of the input and output regions, in the order of the ports.
    #[prost(message, repeated, tag = 2)]
    pub inputs: Vec<Operand>,
    /// Where a size depends on the data, the elements are packed without gaps whatever the strides say.
    #[prost(message, repeated, tag = 3)]
    pub outputs: Vec<Operand>,
    #[prost(message, repeated, tag = 4)]
    pub buffers: Vec<Buffer>,
    #[prost(message, repeated, tag = 5)]
    pub counts: Vec<Count>,
    #[prost(message, repeated, tag = 6)]
    pub steps: Vec<Step>,
    #[prost(uint64, tag = 7)]
    pub arena_bytes: u64,
    /// So many of the arena's first bytes are the GPU's own. The CPU and the GPU share the rest.
    #[prost(uint64, tag = 8)]
    pub device_bytes: u64,
}

/// A separate allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub enum Region {
    Arena = 0,
    Weights = 1,
    /// Each input and each output has a region of its own.
    Input = 2,
    Output = 3,
}

/// A range of bytes in a region.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Buffer {
    #[prost(enumeration = "Region", tag = 1)]
    pub region: i32,
    /// Which input or output.
    #[prost(uint32, tag = 2)]
    pub port: u32,
    #[prost(uint64, tag = 3)]
    pub offset: u64,
    #[prost(uint64, tag = 4)]
    pub bytes: u64,
}

/// An integer that is known only while running: a size, an offset or a condition.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Count {
    /// Without a function, the value until a step sets another.
    #[prost(sint64, tag = 1)]
    pub initial: i64,
    /// Combines two earlier counts.
    #[prost(enumeration = "Binary", optional, tag = 2)]
    pub function: Option<i32>,
    #[prost(uint32, tag = 3)]
    pub left: u32,
    #[prost(uint32, tag = 4)]
    pub right: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Step {
    #[prost(
        oneof = "Op",
        tags = "16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39"
    )]
    pub op: Option<Op>,
    #[prost(message, repeated, tag = 1)]
    pub inputs: Vec<Operand>,
    #[prost(message, required, tag = 2)]
    pub output: Operand,
    /// The count that receives the step's finding.
    #[prost(uint32, optional, tag = 3)]
    pub sets: Option<u32>,
    /// The step runs only if this count is not zero.
    #[prost(uint32, optional, tag = 4)]
    pub guard: Option<u32>,
    /// The model's nodes that this step computes.
    #[prost(string, repeated, tag = 5)]
    pub nodes: Vec<String>,
    /// Why it has another precision or device than the model or the user asked, if it has.
    #[prost(string, optional, tag = 6)]
    pub reason: Option<String>,
    /// Present if it runs on the GPU, where its counted axes are at their capacity.
    #[prost(message, optional, tag = 7)]
    pub launch: Option<Launch>,
    #[prost(message, optional, tag = 8)]
    pub weights: Option<WeightSummary>,
    /// It runs without flushing, since a subnormal number guards it.
    #[prost(bool, tag = 9)]
    pub keeps_subnormals: bool,
}

/// A layer's weights as the model has them, before anything is folded in.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct WeightSummary {
    /// The share that is not zero and yet below 1e-19, so that products of two such numbers are subnormal.
    #[prost(float, tag = 1)]
    pub tiny_share: f32,
    /// The mean binary exponent of those that are not zero.
    #[prost(float, tag = 2)]
    pub exponent: f32,
}

impl Step {
    pub fn operands(&self) -> impl Iterator<Item = &Operand> {
        self.inputs.iter().chain([&self.output])
    }

    /// Whether an operand's size or place is known only while running.
    pub fn is_dynamic(&self) -> bool {
        self.operands().any(Operand::is_dynamic)
    }
}
