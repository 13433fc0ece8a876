//! Kernels that slide a window over a channels-last tensor, `[batch, depth, height, width, channels]`.
//! Lower spatial ranks have size one in the leading spatial axes. Only `planar` takes channels that lie apart.

#[macro_use]
mod sliding;

mod blocks;
mod dense;
mod depthwise;
mod epilogue;
mod geometry;
mod narrow;
mod planar;
mod pool;
mod quantised;
mod small_groups;
mod table;
mod widening;
mod winograd;

pub use dense::Conv;
pub use depthwise::Depthwise;
pub use epilogue::{Epilogue, Requantisation, Rounding};
pub use geometry::Window;
pub use planar::{MOST_PLANAR_DEPTH, PlanarConv, PlanarPool};
pub use pool::{Pool, Pooling};
pub use quantised::{Quantisation, QuantisedConv, QuantisedDepthwise, QuantisedWinograd};
pub use small_groups::SmallGroups;
pub use widening::WideningConv;
pub use winograd::tiles::Tiles;
pub use winograd::{Winograd, transform_weights};

/// The positions of a convolution's inputs. All but the first two may be absent.
pub mod slot {
    pub const INPUT: usize = 0;
    pub const WEIGHTS: usize = 1;
    /// One value for each output channel.
    pub const BIAS: usize = 2;
    /// One value for each input channel, read in place of zero outside the input.
    pub const PADDING: usize = 3;
    /// In an integer convolution, which pads with its zero point: a row of what each output channel's sums are
    /// multiplied by. A second row, if there is one, is then added.
    pub const SCALES: usize = PADDING;
    /// One value for each output channel, which scales its negative results.
    pub const SLOPES: usize = 4;
    /// Has the output's shape.
    pub const RESIDUAL: usize = 5;
    pub const COUNT: usize = 6;
}
