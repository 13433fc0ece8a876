//! The parameters of the kernels that have several.

/// `x / (bias + alpha * mean of the squares of `size` neighbours) ^ beta`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Response {
    pub size: usize,
    pub alpha: f32,
    pub beta: f32,
    pub bias: f32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Ranking {
    pub axis: usize,
    pub smallest: bool,
    /// Whether the last of equal elements ranks first.
    pub last_wins: bool,
}

coded_enum! {
    Interpolation { Linear = 0, Nearest = 1, Cubic = 2, }
}

coded_enum! {
    /// What lies outside the image.
    Border { Zeros = 0, Edge = 1, Reflection = 2, }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sampling {
    pub interpolation: Interpolation,
    pub border: Border,
    /// Whether -1 and 1 are the centres of the corner pixels rather than their outer edges.
    pub align_corners: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Alignment {
    pub maximum: bool,
    /// Shifts coordinates by half a pixel, and lets a region be smaller than one.
    pub half_pixel: bool,
    /// Samples on each axis of a bin; zero takes one for each pixel.
    pub samples: usize,
    pub scale: f32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Suppression {
    /// Boxes are a centre and a size rather than two opposite corners.
    pub centred: bool,
    pub most_per_class: usize,
}

/// How each position in the *values* names a position in the *data*.
///
/// The indices have the values' axes, each of the same size or size one, and a last axis with one entry for each
/// of `indexed`. A negative index counts from the end.
#[derive(Clone, Copy, Debug)]
pub struct Indexing<'a> {
    /// The axes of the data that an index chooses.
    pub indexed: &'a [u32],
    /// For each axis of the values, the axis of the data that moves with it, or a negative number.
    pub follows: &'a [i32],
}

/// How a matrix of small whole numbers stands for weights. Each column has a scale and a zero point for each block of its depth.
///
/// The codes are bytes `[panels, words, PANEL, 4]`, where a word of four bytes has a column's next four codes in its low
/// bits. With four bits, its high nibbles have the four after those. The scales and zero points are `[panels, blocks, PANEL]`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Coding {
    /// Four or eight. Without zero points, the middle code stands for zero.
    pub bits: u32,
    /// A multiple of [`Self::BLOCK_STEP`].
    pub block: usize,
    /// The other operand may be rounded to bytes, with a scale for every few.
    pub rounds_input: bool,
    /// A GPU may multiply many rows in float16.
    pub takes_halves: bool,
}

impl Coding {
    pub const PANEL: usize = 16;
    pub const BLOCK_STEP: usize = 16;

    pub const fn word_codes(bits: u32) -> usize {
        32 / bits as usize
    }

    /// Of a word's code, from its lowest bit.
    pub const fn shift(code: usize) -> u32 {
        (8 * (code % 4) + 4 * (code / 4)) as u32
    }
}

/// How attention turns the products of queries and keys into shares.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Scoring {
    pub scale: f32,
    /// Where the mask is not zero, it takes the score's place. Otherwise it is added.
    pub mask_replaces: bool,
    /// A query that sees no key gives zeros, and not NaN.
    pub blind_gives_zeros: bool,
}
