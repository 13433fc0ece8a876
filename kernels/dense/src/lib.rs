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

pub use blocks::is_narrow;
pub use direct::DIRECT;
pub use quantized::{INTEGER_DIRECT, INTEGER_WINOGRAD};
pub use small_groups::SMALL_GROUPS;
pub use widening::WIDENING;
pub use winograd::{STRIDED_WINOGRAD, WINOGRAD_2, WINOGRAD_4};
