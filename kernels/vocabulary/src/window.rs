//! Which input pixels each output pixel sees.

use std::ops::Range;

use crate::{Refusal, require};

/// Output position `o` reads input positions `o * stride - pad + tap * dilation`, on each spatial axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub size: [usize; 3],
    pub stride: [usize; 3],
    pub dilation: [usize; 3],
    /// Before the first pixel; a negative pad crops. The output's size implies the pad after the last.
    pub pad: [isize; 3],
}

impl Default for Window {
    fn default() -> Self {
        Self::POINT
    }
}

impl Window {
    /// Bounds each parameter and the number of taps, so that no position overflows.
    pub const LIMIT: usize = 1 << 20;

    pub const POINT: Self = Self { size: [1; 3], stride: [1; 3], dilation: [1; 3], pad: [0; 3] };

    pub fn check(&self) -> Result<(), Refusal> {
        let mut counts = [self.size, self.stride, self.dilation].into_iter().flatten();
        require!(
            counts.all(|count| (1..=Self::LIMIT).contains(&count))
                && self.pad.iter().all(|pad| pad.unsigned_abs() <= Self::LIMIT)
                && self.taps() <= Self::LIMIT,
            "the window's size, stride, dilation or padding is out of range"
        );
        Ok(())
    }

    pub fn taps(&self) -> usize {
        self.size.iter().product()
    }

    #[inline(always)]
    pub fn position(&self, axis: usize, output: usize, tap: usize) -> isize {
        (output * self.stride[axis] + tap * self.dilation[axis]) as isize - self.pad[axis]
    }

    /// The taps of output position `output` that land in `bounds`.
    #[inline(always)]
    pub fn taps_within(&self, axis: usize, output: usize, bounds: Range<isize>) -> Range<usize> {
        steps_within(self.position(axis, output, 0), self.dilation[axis], self.size[axis], bounds)
    }
}

/// The `i` below `count` for which `start + i * step` lies in `bounds`.
#[inline(always)]
pub fn steps_within(start: isize, step: usize, count: usize, bounds: Range<isize>) -> Range<usize> {
    let reach = |bound: isize| {
        let distance = (bound - start).max(0) as usize;
        count.min(if step == 1 { distance } else { distance.div_ceil(step) })
    };
    let first = reach(bounds.start);
    first..reach(bounds.end).max(first)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pooling {
    /// Passes over NaN.
    Max,
    /// Divides by the number of taps inside the input, widened on each axis by these pads before and after it.
    /// Bytes lose the first zero point; their mean is multiplied by `scale`, and gains the second.
    Average { counted_pads: [[usize; 2]; 3], scale: f32, zeros: [u8; 2] },
}
