//! CUDA kernels. **Internal to `edge-engine`: no stable interface.**
//!
//! The kernels are the C++ templates in `device`. Each function here takes the plain parameters and layouts that the
//! CPU kernel of the same name takes, chooses a tile and a launch shape, and writes the sizes out as constants. No
//! text from a model ever reaches the source.

mod arguments;
mod attention;
mod chain;
mod codes;
mod convolution;
mod detection;
mod elementwise;
mod epilogue;
mod estimate;
mod extent;
mod fold;
mod gemm;
mod indexing;
mod matmul;
mod module;
mod parameters;
mod phases;
mod rows;
mod runs;
mod scatter;
mod tensor;
mod tiles;
mod windows;

pub use arguments::{Arguments, Fault, FrameArguments};
pub use attention::{MOST_HEAD_LENGTH, attention};
pub use chain::{Chain, Sliding};
pub use codes::coded_product;
pub use convolution::{Layer, convolve, padded_channels};
pub use detection::{nonzero, suppress};
pub use elementwise::{copy, interleave, lookup, map, reflow, resample, write_count};
pub use extent::Extent;
pub use fold::{Access, Fold, Mapping, Resizing, Sweep, Taper};
pub use indexing::{gather, grid_sample, roi_align};
pub use matmul::matmul;
pub use module::{FRAME_ENTRY, HEADER, Module, REGION_ENTRY, entry_name};
pub use phases::{Phase, phases};
pub use rows::{local_response, running_sum, top_k};
pub use scatter::scatter;
pub use tensor::Tensor;
pub use windows::{Padded, pool};

/// In every block. With 128, a kernel may use all 255 registers even on a Nano.
pub const THREADS: usize = 128;

/// What the choice of a kernel depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gpu {
    /// The compute capability, such as 87.
    pub architecture: u32,
    pub multiprocessors: u32,
}

impl Gpu {
    /// Whether a kernel can start while the one before it runs, and wait for that itself.
    pub fn overlaps_kernels(self) -> bool {
        self.architecture >= 90
    }

    pub fn has_tensor_cores(self) -> bool {
        tiles::Method::of(self, edge_vocabulary::DType::F16).is_on_cores()
    }
}

/// The names that kernels are shown by.
pub const NAMES: &[&str] = &[
    "cuda-gemm",
    "cuda-half2",
    "cuda-int8",
    "cuda-dp4a",
    "cuda-tensor",
    "cuda-attend",
    "cuda-attend-half",
    "cuda-attend-mma",
    "cuda-coded",
    "cuda-chain",
    "cuda-depthwise",
    "cuda-pool",
    "cuda-map",
    "cuda-copy",
    "cuda-resample",
    "cuda-reduce",
    "cuda-softmax",
    "cuda-normalize",
    "cuda-fold",
    "cuda-scan",
    "cuda-topk",
    "cuda-nonzero",
    "cuda-nms",
    "cuda-index",
    "cuda-sample",
];

pub struct Kernel {
    /// One of [`NAMES`].
    pub name: &'static str,
    pub blocks: usize,
    /// More blocks are launched in parts, so that none comes near a display's watchdog.
    pub most_blocks: usize,
    /// An expression for the blocks that have work, if that varies.
    present_blocks: Option<String>,
    /// Statements that move the addresses in its arguments.
    prologue: String,
    /// Whether the assembler must settle for one block on a multiprocessor, and not spill registers to fit more.
    keeps_registers: bool,
    /// Whether its template calls `await_earlier_kernels`, after some work that needs none of their results.
    waits_itself: bool,
    /// The template, the file that has it, and the body of its argument.
    function: &'static str,
    file: module::File,
    parameters: String,
}

impl Kernel {
    /// Moves an input, or else the output, by so many bytes for each unit of a count.
    pub fn shift(&mut self, slot: Option<usize>, count: u32, bytes: i64) {
        let address = slot.map_or("output".into(), |slot| format!("input({slot})"));
        self.prologue += &format!("arguments.{address} += arguments.count({count}) * {bytes}ll; ");
    }

    /// For a step that has counts, which an earlier kernel may find. No more blocks are launched than keep the GPU
    /// busy, and each takes several turns.
    pub fn follow_counts(&mut self, gpu: Gpu) {
        /// Whatever number of blocks a multiprocessor holds at once most likely divides this.
        const FOR_EACH: usize = 24;
        self.waits_itself = false;
        if self.present_blocks.is_some() && self.blocks <= self.most_blocks {
            self.blocks = self.blocks.min(FOR_EACH * gpu.multiprocessors.max(1) as usize);
        }
    }

    fn keeping_registers(self) -> Self {
        Self { keeps_registers: true, ..self }
    }

    fn waiting_itself(self) -> Self {
        Self { waits_itself: true, ..self }
    }
}

/// Those of one step.
pub struct Kernels {
    /// In order.
    pub launches: Vec<Kernel>,
    /// Of the memory that they share.
    pub workspace_bytes: usize,
}

impl From<Kernel> for Kernels {
    fn from(kernel: Kernel) -> Self {
        Self { launches: vec![kernel], workspace_bytes: 0 }
    }
}
