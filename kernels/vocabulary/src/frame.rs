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

impl<'a> Plane<'a> {
    /// From the start of the frame's line `y` on.
    #[inline(always)]
    pub fn line(&self, y: usize) -> &'a [u8] {
        &self.bytes[(y >> self.line_shift) * self.stride..]
    }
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
    #[inline(always)]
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
    /// How far x moves with each line, and y with each column.
    pub shear: [f32; 2],
    /// Half the width and the height of what an output pixel averages. One is plain bilinear sampling.
    pub radius: [f32; 2],
    /// Whether `source` is the whole frame, with the border around it. Otherwise its edges go on, and the map is upright.
    pub pads: bool,
    /// The output's width and height, and the part of it that the picture fills.
    pub size: [usize; 2],
    pub placed: Area,
    /// The level, from 0 to 255, of the rest.
    pub border: f32,
    pub channels: &'a [Channel],
    pub channels_last: bool,
    pub dtype: DType,
}

impl Conversion<'_> {
    pub fn smooths(&self) -> bool {
        self.radius != [1.0; 2]
    }

    pub fn is_upright(&self) -> bool {
        self.shear == [0.0; 2]
    }

    /// Whether it is bilinear resizing of a part of the frame, and no more.
    pub fn is_plain(&self) -> bool {
        !self.pads && !self.smooths()
    }

    /// Of a pixel of `placed`, where the frame's pixels have their centres at whole numbers.
    #[inline(always)]
    pub fn centre(&self, column: usize, line: usize) -> [f32; 2] {
        let place = [column as f32 + 0.5, line as f32 + 0.5];
        [0, 1].map(|axis| self.origin[axis] + place[axis] * self.step[axis] + place[1 - axis] * self.shear[axis] - 0.5)
    }
}
