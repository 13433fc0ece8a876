//! What a convolution takes, and what follows its sums.

use crate::Function;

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

/// The result is `activation(slopes(sum + residual))`, or `activation(slopes(sum)) + residual`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Epilogue {
    pub activation: Option<Function>,
    pub residual_last: bool,
}

/// How an integer convolution's scaled sums meet its residual and its output.
#[derive(Clone, Copy, Debug, PartialEq)]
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
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rounding {
    pub low: f32,
    pub high: f32,
    pub scale: f32,
}

impl Requantization {
    pub const NONE: Self =
        Self { rounding: None, residual_scale: 1.0, residual_zero: 0, output_scale: 1.0, output_zero: 0 };
}

#[derive(Clone, Copy, Debug, PartialEq)]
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
