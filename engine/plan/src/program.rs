//! A compiled model, apart from its weights.

use std::collections::BTreeMap;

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
}

message!(Program { inputs = 1, outputs = 2, plans = 3, notes = 4, metadata = 5, gpu = 6, features = 7 });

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
    /// Stretch, crop or letterbox.
    pub fit: u32,
    pub bgr: bool,
    pub border: u32,
}

message!(Preprocessing { mean = 1, std = 2, fit = 3, bgr = 4, border = 5 });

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
}

message!(Plan {
    batch = 1, inputs = 2, outputs = 3, buffers = 4, counts = 5, steps = 6, arena_bytes = 7, device_bytes = 8,
    dimensions = 9, requirements = 10, seed = 11
});

impl Plan {
    /// The first and the last step that name each buffer. The verifier works that out for itself.
    pub fn lifetimes(&self) -> Vec<Option<(usize, usize)>> {
        let mut lifetimes = vec![None; self.buffers.len()];
        for (index, step) in self.steps.iter().enumerate() {
            for buffer in step.operands().filter_map(|operand| operand.buffer) {
                lifetimes[buffer as usize].get_or_insert((index, index)).1 = index;
            }
        }
        lifetimes
    }
}

coded_enum! {
    /// A separate allocation. Each input and each output has a region of its own.
    Region { Arena = 0, Weights = 1, Input = 2, Output = 3, }
}

codes!(Region);

/// A range of bytes in a region.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Buffer {
    pub region: Region,
    /// Which input or output.
    pub port: u32,
    pub offset: u64,
    pub bytes: u64,
}

message!(Buffer { region = 1, port = 2, offset = 3, bytes = 4 });
