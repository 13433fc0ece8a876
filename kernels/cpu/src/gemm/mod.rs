//! The register-tiled product under convolution and matrix multiplication, and the packed form of its weights.

mod pack;
pub(crate) mod tile;

pub use pack::Panels;
