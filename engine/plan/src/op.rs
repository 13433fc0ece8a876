//! The kinds of step. Each says what to compute, never which function does it; its operands are those that the
//! kernel of the same name describes.

use edge_vocabulary::{
    Alignment, Binary, Coding, Instruction, Pooling, Ranking, Reduction, Refusal, ResizeTable, Response, Sampling,
    Scoring, Suppression, Window,
};

use crate::Counted;
use crate::wire::{Decoded, Raw, Value, put_value};

/// Declares each kind once, with its tag in a step's message. Its name is a feature of the files that use it.
macro_rules! kinds {
    ($($(#[$meta:meta])* $kind:ident $(($payload:ident: $type:ty))? = $tag:literal,)+) => {
        #[derive(Clone, Debug, PartialEq)]
        pub enum Op {
            $($(#[$meta])* $kind $(($type))?,)+
        }

        impl Op {
            pub(crate) const NAMES: &[&str] = &[$(stringify!($kind)),+];

            pub(crate) fn name(&self) -> &'static str {
                match self {
                    $(Self::$kind { .. } => stringify!($kind),)+
                }
            }

            /// None for a field that is no kind.
            pub(crate) fn from_field(tag: u32, raw: Raw) -> Decoded<Option<Self>> {
                Ok(match tag {
                    $($tag => Some(Self::$kind $((<$type>::decode(raw)?))?),)+
                    _ => None,
                })
            }

            pub(crate) fn put(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$kind $(($payload))? => put_value(kinds!(@or_unit $($payload)?), $tag, out),)+
                }
            }
        }
    };
    (@or_unit) => { &() };
    (@or_unit $payload:ident) => { $payload };
}

kinds! {
    /// Computes the step's stages. The inputs are the image and a residual, which may be absent.
    Conv = 16,
    MatMul = 17,
    Pool(pool: PoolStep) = 18,
    Map(map: Map) = 19,
    Copy = 20,
    Reflow = 21,
    Interleave = 22,
    Reduce(reduction: Reduction) = 23,
    Softmax(softmax: Softmax) = 24,
    Normalize(normalize: Normalize) = 25,
    Lrn(response: Response) = 26,
    Resample(axis: usize) = 27,
    Gather(indexing: Indexing) = 28,
    Scatter(indexing: Indexing) = 29,
    TopK(ranking: Ranking) = 30,
    NonZero = 31,
    Nms(suppression: Suppression) = 32,
    CumulativeSum(sum: CumulativeSum) = 33,
    GridSample(sampling: Sampling) = 34,
    RoiAlign(alignment: Alignment) = 35,
    /// Sets a count from an `int64` scalar.
    ReadCount = 36,
    /// Writes the count that it holds into an `int64` scalar.
    WriteCount(count: u32) = 37,
    /// Ends the run with this message.
    Fail(message: String) = 38,
    Lookup = 39,
    ResizeTable(table: ResizeTable) = 40,
    /// Holds a number that tells its stream from the model's others.
    Random(stream: u64) = 41,
    Attention(scoring: Scoring) = 42,
    /// Begins a loop of at most so many trips, and sets the count of its trips to zero.
    Loop(most_trips: u32) = 43,
    /// Ends the innermost loop. Unless its guard skips it, it counts a trip, and the steps after the loop's beginning run again.
    Repeat = 44,
    /// A reduction, softmax or normalisation with the steps beside it, in one kernel of a GPU. Only that says how.
    Fold = 45,
    /// The phases of a transposed convolution in one kernel of a GPU, each with its output. It holds their multiply-adds.
    Phases(multiply_adds: u64) = 46,
    /// Rows times a matrix of codes. The inputs after those two are its scales and its zero points, which may be absent.
    CodedProduct(coding: Coding) = 47,
}

/// What the verifier, the planner and reports know of a kind.
#[derive(Clone, Copy)]
pub struct Traits {
    /// What it is shown as.
    pub family: &'static str,
    /// So many of its first inputs may be the very view that the output is.
    pub overwritable_inputs: usize,
    /// Whether it only moves elements, and so neither computes in a type nor flushes any.
    pub only_moves: bool,
    /// Whether it sums products, which makes it worth a GPU.
    pub multiplies: bool,
    /// The output's axis whose size it finds.
    pub found_axis: Option<usize>,
}

impl Op {
    pub fn traits(&self) -> Traits {
        let plain =
            |family| Traits { family, overwritable_inputs: 0, only_moves: false, multiplies: false, found_axis: None };
        match self {
            Self::Conv | Self::Phases(_) => Traits { multiplies: true, ..plain("conv") },
            Self::MatMul | Self::CodedProduct(_) => Traits { multiplies: true, ..plain("matmul") },
            Self::Attention(_) => Traits { multiplies: true, ..plain("attention") },
            Self::Loop(_) | Self::Repeat => plain("loop"),
            Self::Pool(_) => plain("pool"),
            Self::Map(_) => Traits { overwritable_inputs: usize::MAX, ..plain("elementwise") },
            Self::Lookup => Traits { overwritable_inputs: 1, ..plain("elementwise") },
            Self::Copy | Self::Reflow | Self::Interleave => Traits { only_moves: true, ..plain("copy") },
            Self::Reduce(_) => plain("reduce"),
            Self::Fold => plain("fold"),
            Self::Softmax(_) => Traits { overwritable_inputs: 1, ..plain("softmax") },
            Self::Normalize(_) => Traits { overwritable_inputs: 1, ..plain("normalize") },
            Self::Lrn(_) => plain("normalize"),
            Self::Resample(_) | Self::ResizeTable(_) => plain("resize"),
            Self::Random(_) => plain("random"),
            Self::Gather(_) => Traits { only_moves: true, ..plain("gather") },
            Self::Scatter(_) => plain("scatter"),
            Self::TopK(_) => plain("topk"),
            Self::NonZero => Traits { found_axis: Some(1), ..plain("nonzero") },
            Self::Nms(_) => Traits { found_axis: Some(0), ..plain("nms") },
            Self::CumulativeSum(_) => plain("scan"),
            Self::GridSample(_) | Self::RoiAlign(_) => plain("sample"),
            Self::ReadCount | Self::WriteCount(_) | Self::Fail(_) => plain("control"),
        }
    }
}

/// One spatial axis of a window.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Axis {
    pub size: u32,
    pub stride: u32,
    pub dilation: u32,
    pub pad_before: i32,
    /// The output's size implies the real pad; this one matters only to an average that counts padding.
    pub pad_after: i32,
    /// A count that adds to the pad before.
    pub counted_pad: Option<u32>,
}

message!(Axis { size = 1, stride = 2, dilation = 3, pad_before = 4, pad_after = 5, counted_pad = 6 });

impl Axis {
    pub const POINT: Self = Self { size: 1, stride: 1, dilation: 1, pad_before: 0, pad_after: 0, counted_pad: None };

    pub fn unpadded(self) -> Self {
        Self { pad_before: 0, pad_after: 0, counted_pad: None, ..self }
    }

    /// From the first tap to the last.
    pub fn extent(&self) -> i64 {
        (i64::from(self.size) - 1) * i64::from(self.dilation) + 1
    }
}

/// By the axes of a [`Window`].
pub fn counted_pads(axes: &[Axis]) -> impl Iterator<Item = Counted> {
    (0..3).rev().zip(axes.iter().rev()).filter_map(|(axis, own)| Some(Counted { axis, count: own.counted_pad? }))
}

pub fn add_pads(window: &mut Window, pads: &mut dyn Iterator<Item = Counted>, counts: &[i64]) -> Result<(), Refusal> {
    for Counted { axis, count } in pads {
        let (pad, &count) =
            window.pad.get_mut(axis as usize).zip(counts.get(count as usize)).ok_or("a pad has no count")?;
        *pad = pad.saturating_add(count as isize);
    }
    Ok(())
}

/// The axes are the innermost ones.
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

/// A factor, and the zero point of the bytes that it concerns.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Scaling {
    pub factor: f32,
    pub zero: u8,
}

message!(Scaling { factor = 1, zero = 2 });

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PoolStep {
    pub window: Vec<Axis>,
    pub average: bool,
    pub counts_padding: bool,
    /// An average of bytes is taken less `input_zero`, then scaled, rounded and given the output's zero point.
    pub input_zero: u8,
    pub output: Option<Scaling>,
    /// The images' channels may lie apart.
    pub planar: bool,
}

message!(PoolStep { window = 1, average = 2, counts_padding = 3, input_zero = 4, output = 5, planar = 6 });

impl PoolStep {
    pub fn pooling(&self) -> Pooling {
        if !self.average {
            return Pooling::Max;
        }
        let mut counted_pads = [[0; 2]; 3];
        if self.counts_padding {
            for (pads, axis) in counted_pads.iter_mut().rev().zip(self.window.iter().rev()) {
                // A counted pad is one that the windows just cover, and is never longer than the one that stands after.
                let before = if axis.counted_pad.is_some() { axis.pad_after } else { axis.pad_before };
                *pads = [before, axis.pad_after].map(|pad| pad.max(0) as usize);
            }
        }
        let output = self.output.unwrap_or(Scaling { factor: 1.0, zero: 0 });
        Pooling::Average { counted_pads, scale: output.factor, zeros: [self.input_zero, output.zero] }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Map {
    pub program: Vec<Instruction>,
    /// A result that is too large for float16 is stored as the largest finite one.
    pub saturates: bool,
}

message!(Map { program = 1, saturates = 2 });

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Softmax {
    pub axis: usize,
    pub logarithmic: bool,
}

message!(Softmax { axis = 1, logarithmic = 2 });

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Normalize {
    pub epsilon: f32,
    pub centred: bool,
}

message!(Normalize { epsilon = 1, centred = 2 });

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Indexing {
    pub indexed: Vec<u32>,
    pub follows: Vec<i32>,
    /// How a scatter joins a new value with the old.
    pub combine: Option<Binary>,
}

message!(Indexing { indexed = 1, follows = 2, combine = 3 });

impl Indexing {
    pub fn axes(&self) -> edge_vocabulary::Indexing<'_> {
        edge_vocabulary::Indexing { indexed: &self.indexed, follows: &self.follows }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CumulativeSum {
    pub axis: usize,
    pub exclusive: bool,
    /// Products take the place of the sums.
    pub multiplies: bool,
}

message!(CumulativeSum { axis = 1, exclusive = 2, multiplies = 3 });
