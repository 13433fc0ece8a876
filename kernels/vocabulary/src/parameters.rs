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

/// How attention turns the products of queries and keys into shares.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Scoring {
    pub scale: f32,
    /// Where the mask is not zero, it takes the score's place. Otherwise it is added.
    pub mask_replaces: bool,
    /// A query that sees no key gives zeros, and not NaN.
    pub blind_gives_zeros: bool,
}
