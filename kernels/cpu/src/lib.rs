//! CPU kernels. **Internal to `edge-engine`: no stable interface.**
//!
//! A kernel is built in two phases. `new` takes plain parameters and the [`Layout`] of each operand, checks
//! that they agree, and chooses the blocking. [`Kernel::run`] takes the addresses and checks nothing but
//! indices that come from data. Neither allocates.

#[macro_use]
mod codes;
#[macro_use]
mod kernel;
#[macro_use]
mod simd;
#[macro_use]
mod dtype;
#[macro_use]
pub mod gemm;

pub mod conv;
pub mod copy;
mod cpu;
mod float_mode;
pub mod frame;
pub mod index;
mod layout;
pub mod lookup;
pub mod lrn;
pub mod map;
pub mod matmul;
mod nest;
pub mod nms;
pub mod normalize;
pub mod peak;
pub mod rank;
pub mod reduce;
pub mod resample;
pub mod sample;
pub mod scan;
pub mod softmax;

pub use cpu::{Caches, Cpu, KernelSet};
pub use dtype::DType;
pub use float_mode::{Subnormals, current_subnormals, in_float_mode};
pub use kernel::{Address, Fault, Kernel, Outcome, Refusal, Workers};
pub use layout::{Dims, Layout, MAX_RANK, Strides};
