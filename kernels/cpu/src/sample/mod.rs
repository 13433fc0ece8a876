//! Interpolation of a channels-last image at positions that come from data.

mod grid;
mod roi;

pub use grid::{Border, GridSample, Interpolation, Sampling};
pub use roi::{Alignment, RoiAlign};
