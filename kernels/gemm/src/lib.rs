//! The register-tiled products under convolution and matrix multiplication.
//!
//! **Internal to `edge-engine`: no stable interface.**

#[macro_use]
extern crate edge_simd;
#[macro_use]
extern crate edge_vocabulary;

mod coded;
pub mod dot;
mod matmul;
pub mod pack;
pub mod tile;

pub use coded::CodedProduct;
pub use matmul::MatMul;

/// Weights in the slice of a panel that stays in L1 while a block of rows passes over it.
pub const SLICE_VALUES: usize = 8192;

/// The rounding error of a float16 sum grows with the root of its length. So long ones go in slices of this many terms.
pub const HALF_SUM_TERMS: usize = 64;
