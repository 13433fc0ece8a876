//! Interpolation of a channels-last image at positions that come from data.

mod grid;
mod roi;

pub use grid::GridSample;
pub use roi::RoiAlign;
