//! Convolutions that are matrix products, on channels-last images. **Internal to `edge-engine`: no stable interface.**

#[macro_use]
extern crate edge_kernels_gemm;
#[macro_use]
extern crate edge_simd;
#[macro_use]
extern crate edge_vocabulary;

mod blocks;
mod direct;
mod narrow;
mod quantized;
mod small_groups;
mod table;
mod widening;
mod winograd;

pub use direct::Conv;
pub use quantized::{QuantizedConv, QuantizedWinograd};
pub use small_groups::SmallGroups;
pub use widening::WideningConv;
pub use winograd::tiles::Tiles;
pub use winograd::{Winograd, transform_weights};
