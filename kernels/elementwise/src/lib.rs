//! Element-wise kernels, and the epilogue of convolutions. **Internal to `edge-engine`: no stable interface.**

#[macro_use]
extern crate edge_kernels_base;
#[macro_use]
extern crate edge_simd;
#[macro_use]
extern crate edge_vocabulary;

pub mod convert;
pub mod epilogue;
pub mod float;
mod grid;
mod lookup;
mod map;

pub use lookup::Lookup;
pub use map::{MAX_SCRATCH_BYTES, Map};
