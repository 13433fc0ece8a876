//! The CPU's kernels: those of the crates below it, and the rest. **Internal to `edge-engine`: no stable interface.**

#[macro_use]
extern crate edge_kernels_base;
#[macro_use]
extern crate edge_simd;
#[macro_use]
extern crate edge_vocabulary;

pub mod attention;
pub mod conv;
pub mod copy;
pub mod frame;
pub mod index;
pub mod lrn;
pub mod nms;
pub mod normalize;
pub mod peak;
pub mod random;
pub mod rank;
pub mod reduce;
pub mod reflow;
pub mod resample;
pub mod resize_table;
pub mod sample;
pub mod scan;
pub mod softmax;

pub use edge_kernels_base::nest::Nest;
pub use edge_kernels_base::{
    Address, Delivery, Fault, Kernel, Outcome, Part, ScratchLayout, TASKS_PER_THREAD, Workers, share,
};
pub use edge_kernels_elementwise::{Lookup, MAX_SCRATCH_BYTES, Map};
pub use edge_kernels_gemm::{CodedProduct, MatMul};
pub use edge_kernels_sliding::{ChannelsLastPool, PlanarPool};
pub use edge_simd::{Cpu, Subnormals, current_subnormals, in_float_mode};
