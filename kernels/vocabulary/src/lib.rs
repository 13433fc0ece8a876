//! The types that plans and kernels share. It holds no arithmetic on tensors.
//!
//! **Internal to `edge-engine`: no stable interface.**

#[macro_use]
mod codes;

mod convolution;
mod dtype;
pub mod frame;
mod functions;
mod layout;
mod panels;
mod parameters;
mod processor;
mod refusal;
mod resizing;
mod window;

pub use convolution::{Convolution, Epilogue, Packing, Quantization, Requantization, Rounding, scale_row, slot};
pub use dtype::DType;
pub use functions::{Binary, Function, Instruction, MAX_INSTRUCTIONS, MAX_MAP_INPUTS, Reduction, Unary};
pub use layout::{Dims, Layout, MAX_RANK, Strides, sort_axes};
pub use panels::{DEPTH_STEP, Panels};
pub use parameters::{
    Alignment, Border, Coding, Indexing, Interpolation, Ranking, Response, Sampling, Scoring, Suppression,
};
pub use processor::{Caches, Core, KernelSet, Processor};
pub use refusal::Refusal;
pub use resizing::{Convention, Nearest, ResizeTable, TableKind};
pub use window::{Pooling, Window, steps_within};

/// Adding this to a float below 2^22 rounds it to an integer, which then fills the low bits.
pub const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
