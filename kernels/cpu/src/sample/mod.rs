//! Interpolation of a channels-last image at positions that come from data.

mod grid;
mod roi;

pub use grid::GridSample;
pub use roi::RoiAlign;

/// A pixel that a sample draws on.
#[derive(Clone, Copy)]
struct Tap {
    offset: isize,
    weight: f32,
}

impl Tap {
    /// The pixel where taps on different axes meet.
    #[inline(always)]
    fn crossed(self, other: Self) -> Self {
        Self { offset: self.offset + other.offset, weight: self.weight * other.weight }
    }
}
