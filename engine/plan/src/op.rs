//! The kinds of step. Each says what to compute, never which function does it; its operands are those that the
//! kernel of the same name describes.

use edge_vocabulary::{Binary, Border, DType, Interpolation, Reduction, Refusal, Unary, Window};
use prost::{Enumeration, Message, Oneof};

#[derive(Clone, PartialEq, Oneof)]
pub enum Op {
    #[prost(message, tag = 16)]
    Conv(Conv),
    #[prost(message, tag = 17)]
    MatMul(()),
    #[prost(message, tag = 18)]
    Pool(Pool),
    #[prost(message, tag = 19)]
    Map(Map),
    #[prost(message, tag = 20)]
    Copy(()),
    #[prost(message, tag = 21)]
    Reflow(()),
    #[prost(message, tag = 22)]
    Interleave(()),
    #[prost(enumeration = "Reduction", tag = 23)]
    Reduce(i32),
    #[prost(message, tag = 24)]
    Softmax(Softmax),
    #[prost(message, tag = 25)]
    Normalize(Normalize),
    #[prost(message, tag = 26)]
    Lrn(Lrn),
    /// Holds the axis.
    #[prost(uint32, tag = 27)]
    Resample(u32),
    #[prost(message, tag = 28)]
    Gather(Indexing),
    #[prost(message, tag = 29)]
    Scatter(Indexing),
    #[prost(message, tag = 30)]
    TopK(TopK),
    #[prost(message, tag = 31)]
    NonZero(()),
    #[prost(message, tag = 32)]
    Nms(Nms),
    #[prost(message, tag = 33)]
    CumulativeSum(CumulativeSum),
    #[prost(message, tag = 34)]
    GridSample(GridSample),
    #[prost(message, tag = 35)]
    RoiAlign(RoiAlign),
    /// Sets a count from an `int64` scalar.
    #[prost(message, tag = 36)]
    ReadCount(()),
    /// Writes the count that it holds into an `int64` scalar.
    #[prost(uint32, tag = 37)]
    WriteCount(u32),
    /// Ends the run with this message.
    #[prost(string, tag = 38)]
    Fail(String),
    #[prost(message, tag = 39)]
    Lookup(()),
}

impl Op {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Conv(conv) if conv.is_matmul => "matmul",
            Self::Conv(_) => "conv",
            Self::MatMul(()) => "matmul",
            Self::Pool(_) => "pool",
            Self::Map(_) | Self::Lookup(()) => "elementwise",
            Self::Copy(()) | Self::Reflow(()) | Self::Interleave(()) => "copy",
            Self::Reduce(_) => "reduce",
            Self::Softmax(_) => "softmax",
            Self::Normalize(_) | Self::Lrn(_) => "normalize",
            Self::Resample(_) => "resize",
            Self::Gather(_) => "gather",
            Self::Scatter(_) => "scatter",
            Self::TopK(_) => "topk",
            Self::NonZero(()) => "nonzero",
            Self::Nms(_) => "nms",
            Self::CumulativeSum(_) => "scan",
            Self::GridSample(_) | Self::RoiAlign(_) => "sample",
            Self::ReadCount(()) | Self::WriteCount(_) | Self::Fail(_) => "control",
        }
    }

    /// Whether the output may be the very view that input `slot` is.
    pub fn may_overwrite(&self, slot: usize) -> bool {
        match self {
            Self::Map(_) => true,
            Self::Softmax(_) | Self::Normalize(_) | Self::Lookup(()) => slot == 0,
            Self::Conv(conv) => {
                slot == edge_vocabulary::slot::RESIDUAL
                    && !conv.residual_last
                    && conv.packing != Packing::Depthwise as i32
            }
            _ => false,
        }
    }
}

/// One spatial axis of a window.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Axis {
    #[prost(uint32, tag = 1)]
    pub size: u32,
    #[prost(uint32, tag = 2)]
    pub stride: u32,
    #[prost(uint32, tag = 3)]
    pub dilation: u32,
    #[prost(sint32, tag = 4)]
    pub pad_before: i32,
    /// The output's size implies the real pad; this one matters only to an average that counts padding.
    #[prost(sint32, tag = 5)]
    pub pad_after: i32,
}

pub fn window_of(axes: &[Axis]) -> Result<Window, Refusal> {
    let mut window = Window::POINT;
    let first = 3usize.checked_sub(axes.len()).ok_or("the window has over three axes")?;
    for (index, axis) in (first..).zip(axes) {
        window.size[index] = axis.size as usize;
        window.stride[index] = axis.stride as usize;
        window.dilation[index] = axis.dilation as usize;
        window.pad[index] = axis.pad_before as isize;
    }
    Ok(window)
}

/// How a convolution's weights are arranged. The operand's type and sizes give the rest, such as a panel's width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Enumeration)]
#[repr(i32)]
pub enum Packing {
    /// `[groups, panels, taps * channels in a group, panel width]`. Int8 weights have a fifth axis, which holds a
    /// few neighbours along the third.
    Panels = 0,
    /// `[taps, channels]`, with one group for each channel.
    Depthwise = 1,
    /// `[points, panels, taps in depth * channels, panel width]`, for tiles of 2x2 outputs and 16 points.
    Winograd2 = 2,
    /// Likewise, for 4x4 outputs and 36 points.
    Winograd4 = 3,
    /// `[groups, outputs in a group, taps * channels in a group, 1]`, for images whose channels may lie apart.
    Planar = 4,
}

#[derive(Clone, PartialEq, Message)]
pub struct Conv {
    /// Up to three axes, the innermost last.
    #[prost(message, repeated, tag = 1)]
    pub window: Vec<Axis>,
    #[prost(uint32, tag = 2)]
    pub groups: u32,
    #[prost(enumeration = "Packing", tag = 3)]
    pub packing: i32,
    #[prost(message, optional, tag = 4)]
    pub activation: Option<Function>,
    #[prost(bool, tag = 5)]
    pub residual_last: bool,
    /// The model calls it a matrix product. It is computed as a 1x1 convolution all the same.
    #[prost(bool, tag = 6)]
    pub is_matmul: bool,
    /// Present if the input is bytes and the sums are integers.
    #[prost(message, optional, tag = 7)]
    pub integer: Option<Integer>,
}

/// The fields of the kernels' `Quantization` and `Requantization`.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Integer {
    #[prost(uint32, tag = 1)]
    pub input_zero: u32,
    #[prost(bool, tag = 2)]
    pub narrow_weights: bool,
    #[prost(bool, tag = 3)]
    pub asymmetric: bool,
    #[prost(message, optional, tag = 4)]
    pub rounding: Option<Scaling>,
    #[prost(message, required, tag = 5)]
    pub residual: Scaling,
    #[prost(message, required, tag = 6)]
    pub output: Scaling,
    #[prost(bool, tag = 7)]
    pub light_weights: bool,
}

/// A factor, and the zero point of the bytes that it concerns.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Scaling {
    #[prost(float, tag = 1)]
    pub factor: f32,
    #[prost(uint32, tag = 2)]
    pub zero: u32,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Function {
    #[prost(enumeration = "Unary", tag = 1)]
    pub kind: i32,
    #[prost(float, tag = 2)]
    pub alpha: f32,
    #[prost(float, tag = 3)]
    pub beta: f32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Pool {
    #[prost(message, repeated, tag = 1)]
    pub window: Vec<Axis>,
    #[prost(bool, tag = 2)]
    pub average: bool,
    #[prost(bool, tag = 3)]
    pub counts_padding: bool,
    /// An average of bytes is taken less `input_zero`, then scaled, rounded and given the output's zero point.
    #[prost(uint32, tag = 4)]
    pub input_zero: u32,
    #[prost(message, optional, tag = 5)]
    pub output: Option<Scaling>,
    /// The images' channels may lie apart.
    #[prost(bool, tag = 6)]
    pub planar: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Map {
    #[prost(message, repeated, tag = 1)]
    pub program: Vec<Instruction>,
    /// A result that is too large for float16 is stored as the largest finite one.
    #[prost(bool, tag = 2)]
    pub saturates: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Instruction {
    #[prost(oneof = "Action", tags = "2, 3, 4, 5, 6, 7, 8")]
    pub action: Option<Action>,
    /// Earlier instructions.
    #[prost(uint32, repeated, tag = 1)]
    pub operands: Vec<u32>,
}

#[derive(Clone, Copy, PartialEq, Oneof)]
pub enum Action {
    /// Holds the input's number.
    #[prost(uint32, tag = 2)]
    LoadFloat(u32),
    #[prost(uint32, tag = 3)]
    LoadInteger(u32),
    /// Holds a float's bits, which keeps the sign of a zero.
    #[prost(fixed32, tag = 4)]
    Constant(u32),
    #[prost(message, tag = 5)]
    Unary(Function),
    #[prost(enumeration = "Binary", tag = 6)]
    Binary(i32),
    #[prost(message, tag = 7)]
    Select(()),
    #[prost(enumeration = "DType", tag = 8)]
    Cast(i32),
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Softmax {
    #[prost(uint32, tag = 1)]
    pub axis: u32,
    #[prost(bool, tag = 2)]
    pub logarithmic: bool,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Normalize {
    #[prost(float, tag = 1)]
    pub epsilon: f32,
    #[prost(bool, tag = 2)]
    pub centred: bool,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Lrn {
    #[prost(uint32, tag = 1)]
    pub size: u32,
    #[prost(float, tag = 2)]
    pub alpha: f32,
    #[prost(float, tag = 3)]
    pub beta: f32,
    #[prost(float, tag = 4)]
    pub bias: f32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Indexing {
    #[prost(uint32, repeated, tag = 1)]
    pub indexed: Vec<u32>,
    #[prost(sint32, repeated, tag = 2)]
    pub follows: Vec<i32>,
    /// How a scatter joins a new value with the old.
    #[prost(enumeration = "Binary", optional, tag = 3)]
    pub combine: Option<i32>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct TopK {
    #[prost(uint32, tag = 1)]
    pub axis: u32,
    #[prost(bool, tag = 2)]
    pub smallest: bool,
    #[prost(bool, tag = 3)]
    pub last_wins: bool,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Nms {
    #[prost(bool, tag = 1)]
    pub centred: bool,
    #[prost(uint64, tag = 2)]
    pub most_per_class: u64,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct CumulativeSum {
    #[prost(uint32, tag = 1)]
    pub axis: u32,
    #[prost(bool, tag = 2)]
    pub exclusive: bool,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct GridSample {
    #[prost(enumeration = "Interpolation", tag = 1)]
    pub interpolation: i32,
    #[prost(enumeration = "Border", tag = 2)]
    pub border: i32,
    #[prost(bool, tag = 3)]
    pub align_corners: bool,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct RoiAlign {
    #[prost(bool, tag = 1)]
    pub maximum: bool,
    #[prost(bool, tag = 2)]
    pub half_pixel: bool,
    #[prost(uint32, tag = 3)]
    pub samples: u32,
    #[prost(float, tag = 4)]
    pub scale: f32,
}
