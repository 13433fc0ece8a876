//! Kernels that slide a window over an image and need no matrix product: depthwise layers, pooling, and planes.
//!
//! Images are `[batch, depth, height, width, channels]`. Lower spatial ranks have size one in the leading spatial
//! axes. Only `planar` takes channels that lie apart.
//!
//! **Internal to `edge-engine`: no stable interface.**

#[macro_use]
extern crate edge_simd;
#[macro_use]
extern crate edge_vocabulary;

#[macro_use]
mod line;

mod depthwise;
mod planar;
mod pooling;
mod quantized_depthwise;
#[cfg(target_arch = "aarch64")]
mod squares;

pub use depthwise::DEPTHWISE;
pub use planar::{PLANAR, PlanarPool};
pub use pooling::ChannelsLastPool;
pub use quantized_depthwise::INTEGER_DEPTHWISE;
