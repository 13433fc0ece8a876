//! How a camera frame becomes a model's input, as the CPU's kernel and the GPU's both take it.

use std::ops::Range;

use crate::DType;

#[derive(Clone, Copy, Default)]
pub struct Plane<'a> {
    pub bytes: &'a [u8],
    pub stride: usize,
    /// Line `y` of the frame is line `y >> line_shift` of the plane.
    pub line_shift: u32,
}

/// Pixel `x` has this component at byte `offset + (x >> shift) * step` of its plane's line.
#[derive(Clone, Copy)]
pub struct Component {
    pub plane: usize,
    pub offset: usize,
    pub step: usize,
    pub shift: u32,
}

impl Component {
    pub fn byte(self, x: usize) -> usize {
        self.offset + (x >> self.shift) * self.step
    }
}

/// An output channel is `clamp(weights . components + bias, 0, 255) * scale + shift`.
#[derive(Clone, Copy, Default)]
pub struct Channel {
    pub weights: [f32; 3],
    pub bias: f32,
    pub scale: f32,
    pub shift: f32,
}

/// Columns, then lines.
pub type Area = [Range<usize>; 2];

pub struct Conversion<'a> {
    pub planes: &'a [Plane<'a>],
    pub components: [Component; 3],
    /// The part of the frame that is read. It is not empty.
    pub source: Area,
    /// Where in the frame the corner of `placed` lies, and how far one output pixel moves.
    pub origin: [f32; 2],
    pub step: [f32; 2],
    /// The output's width and height, and the part of it that the picture fills.
    pub size: [usize; 2],
    pub placed: Area,
    /// The level, from 0 to 255, of the rest.
    pub border: f32,
    pub channels: &'a [Channel],
    pub channels_last: bool,
    pub dtype: DType,
}
