//! The register-tiled product under convolution and matrix multiplication, and the packed form of its weights.

#[macro_use]
pub(crate) mod dot;
mod pack;
pub(crate) mod tile;

pub use pack::{DEPTH_STEP, Panels};

/// Weights in the slice of a panel that stays in L1 while a block of rows passes over it.
pub(crate) const SLICE_VALUES: usize = 8192;
