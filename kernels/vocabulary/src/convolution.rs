//! What a convolution takes, and what follows its sums.

use crate::{Function, Window};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Convolution {
    pub window: Window,
    pub groups: usize,
    pub packing: Packing,
    pub epilogue: Epilogue,
    /// Present if the input is bytes and the sums are integers.
    pub quantization: Option<Quantization>,
    /// Its bias is large, so its sums are likely to be large too, and to cancel it. In float16 they go in shorter slices.
    pub cancels: bool,
}

coded_enum! {
    /// How a convolution's weights are arranged. The operand's type and sizes give the rest, such as a panel's width.
    Packing {
        /// `[groups, panels, taps * channels in a group, panel width]`. Int8 weights have a fifth axis, which holds a
        /// few neighbours along the third.
        Panels = 0,
        /// `[taps, channels]`, with one group for each channel.
        Depthwise = 1,
        /// `[points * groups, panels, taps in depth * channels in a group, panel width]`, for tiles of 2x2 outputs and 16
        /// points.
        Winograd2 = 2,
        /// Likewise, for 4x4 outputs and 36 points.
        Winograd4 = 3,
        /// `[groups, outputs in a group, taps * channels in a group, 1]`, for images whose channels may lie apart.
        Planar = 4,
        /// `[groups, outputs in a group, taps * pitch, 1]`, for a GPU. The pitch is a group's channels, and zeros after
        /// them where the input's pixels have as much room.
        Rows = 5,
        /// As `Winograd2`, for a stride of two and 25 points.
        StridedWinograd = 6,
    }
}

impl Convolution {
    /// Whether the output may be the residual itself: each kernel but the depthwise reads an element before it
    /// writes there.
    pub fn may_overwrite_residual(&self) -> bool {
        self.packing != Packing::Depthwise && !self.epilogue.residual_last
    }
}

/// The positions of a convolution's inputs. All but the first two may be absent.
pub mod slot {
    pub const INPUT: usize = 0;
    pub const WEIGHTS: usize = 1;
    /// One value for each output channel.
    pub const BIAS: usize = 2;
    /// One value for each input channel, read in place of zero outside the input.
    pub const PADDING: usize = 3;
    /// In an integer convolution, which pads with its zero point: [rows](super::scale_row) with a value for each
    /// output channel.
    pub const SCALES: usize = PADDING;
    /// One value for each output channel, which scales its negative results.
    pub const SLOPES: usize = 4;
    /// Has the output's shape.
    pub const RESIDUAL: usize = 5;
    pub const COUNT: usize = 6;
}

/// The rows of an integer convolution's scales, which may end after any of them.
pub mod scale_row {
    /// What each sum is multiplied by.
    pub const SCALES: usize = 0;
    /// What is then added.
    pub const OFFSETS: usize = 1;
    /// What the epilogue's result is multiplied by, before it is stored.
    pub const FACTORS: usize = 2;
    pub const COUNT: usize = 3;
}

/// The result is `activation(slopes(sum + residual))`, or `activation(slopes(sum)) + residual`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Epilogue {
    pub activation: Option<Function>,
    pub residual_last: bool,
}

/// How an integer convolution's scaled sums meet its residual and its output.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Requantization {
    /// The model quantizes the sums before it goes on.
    pub rounding: Option<Rounding>,
    /// The residual counts as `(residual - zero) * scale`. Only bytes have a zero point.
    pub residual_scale: f32,
    pub residual_zero: u8,
    /// An output of bytes is `round(result * scale) + zero`, saturated.
    pub output_scale: f32,
    pub output_zero: u8,
}

/// `clamp(round(x), low, high) * scale`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rounding {
    pub low: f32,
    pub high: f32,
    pub scale: f32,
}

impl Rounding {
    /// To the levels of bytes with this zero point.
    pub fn to_bytes(scale: f32, zero: u8) -> Self {
        Self { low: -f32::from(zero), high: 255.0 - f32::from(zero), scale }
    }
}

impl Requantization {
    pub const NONE: Self =
        Self { rounding: None, residual_scale: 1.0, residual_zero: 0, output_scale: 1.0, output_zero: 0 };
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Quantization {
    pub input_zero: u8,
    /// No weight is -128. If one is after all, the results are wrong but no memory is misused.
    pub narrow_weights: bool,
    /// The magnitudes of each channel's weights add up to less than [`Self::LIGHT`]. As above if they do not.
    pub light_weights: bool,
    /// Whether a weight's zero point is not zero.
    pub asymmetric: bool,
    pub scaling: Requantization,
}

impl Quantization {
    /// With inputs from -128 to 127, sums then fit in 26 bits.
    pub const LIGHT: u64 = 1 << 18;
}
