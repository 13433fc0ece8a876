//! CUDA kernels. **Internal to `edge-engine`: no stable interface.**
//!
//! The kernels are the C++ templates in `device`. Each function here takes the plain parameters and layouts that the
//! CPU kernel of the same name takes, chooses a tile and a launch shape, and writes the sizes out as constants. No
//! text from a model ever reaches the source.

mod arguments;
mod elementwise;
mod gemm;
mod indexing;
mod module;
mod parameters;
mod rows;
mod windows;

pub use arguments::{Arguments, Fault, FrameArguments};
pub use elementwise::{copy, interleave, lookup, map, reflow, resample};
pub use gemm::{TILES, matmul};
pub use indexing::{gather, grid_sample, roi_align, scatter};
pub use module::{FRAME_ENTRY, HEADER, Module, entry_name};
pub use rows::{local_response, normalize, reduce, running_sum, softmax, top_k};
pub use windows::{Convolution, convolve, pool};

/// In every block. With 128, a kernel may use all 255 registers even on a Nano.
pub const THREADS: usize = 128;

/// What the choice of a kernel depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gpu {
    /// The compute capability, such as 87.
    pub architecture: u32,
    pub multiprocessors: u32,
}

/// The names that kernels are shown by.
pub const NAMES: [&str; 17] = [
    "cuda-gemm",
    "cuda-half2",
    "cuda-int8",
    "cuda-dp4a",
    "cuda-tensor",
    "cuda-depthwise",
    "cuda-pool",
    "cuda-map",
    "cuda-copy",
    "cuda-resample",
    "cuda-reduce",
    "cuda-softmax",
    "cuda-normalize",
    "cuda-scan",
    "cuda-topk",
    "cuda-index",
    "cuda-sample",
];

pub struct Kernel {
    /// One of [`NAMES`].
    pub name: &'static str,
    pub blocks: usize,
    /// More blocks are launched in parts, so that none comes near a display's watchdog.
    pub most_blocks: usize,
    /// Whether the assembler must settle for one block on a multiprocessor, and not spill registers to fit more.
    keeps_registers: bool,
    /// The template, the file that has it, and the body of its argument.
    function: &'static str,
    file: module::File,
    parameters: String,
}
