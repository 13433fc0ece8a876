//! The one-dimensional transforms of F(2, 3) and F(4, 3) (Lavin and Gray 2016). A tile takes one on each axis.
//!
//! F(4, 3) evaluates at 0, ±√½, ±√2 and infinity. Points whose product is one keep the constants near one, and so the
//! rounding errors small.
//!
//! With a stride of two, the outer taps meet the even inputs as F(2, 2), in three points, and the middle tap meets the
//! odd ones directly. Two outputs then take five products, and not six.
//!
//! Any form's first, second and last weights determine the filter. From those alone, one output takes three products.

use std::f64::consts::{FRAC_1_SQRT_2, SQRT_2};

use edge_simd::{Arithmetic, Lanes};

const NEAR: f32 = FRAC_1_SQRT_2 as f32;
const FAR: f32 = SQRT_2 as f32;
/// Inputs along one side of the larger tile.
pub(super) const MAX_SIDE: usize = 6;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    /// It has no weights of its own.
    One,
    Two,
    Four,
    Strided,
}

impl Form {
    /// That of a kernel's const parameters.
    pub const fn of(outputs: usize, stride: usize) -> Self {
        match (outputs, stride) {
            (1, _) => Self::One,
            (4, _) => Self::Four,
            (_, 1) => Self::Two,
            _ => Self::Strided,
        }
    }

    /// Along one side of a tile.
    pub const fn outputs(self) -> usize {
        match self {
            Self::One => 1,
            Self::Two | Self::Strided => 2,
            Self::Four => 4,
        }
    }

    pub const fn stride(self) -> usize {
        if matches!(self, Self::Strided) { 2 } else { 1 }
    }

    /// Inputs and points along one side. The last `stride` of the points add only to the last output.
    pub const fn side(self) -> usize {
        (self.outputs() - 1) * self.stride() + 3
    }

    /// Where among the points of `stored` one of its own has its weights.
    pub fn stored_point(self, point: usize, stored: Self) -> usize {
        let along = |index: usize| if index == 2 { stored.side() - 1 } else { index };
        if self == stored { point } else { along(point / 3) * stored.side() + along(point % 3) }
    }

    /// How much of the middle input goes into each point of [`Self::One`], over this form's weights.
    pub fn middle_shares(self) -> [f32; 3] {
        let [first, middle, last] = tap_weights(self)[1];
        [-first, 1.0, -last].map(|share| (share / middle) as f32)
    }
}

/// The weights of the three taps at each point.
fn tap_weights(form: Form) -> &'static [[f64; 3]] {
    const fn at(point: f64, scale: f64) -> [f64; 3] {
        [1.0 / scale, point / scale, point * point / scale]
    }
    const LAST: [f64; 3] = [0.0, 0.0, 1.0];
    const MIDDLE: [f64; 3] = [0.0, 1.0, 0.0];
    match form {
        Form::One => &[[1.0, 0.0, 0.0], MIDDLE, LAST],
        Form::Strided => &[[1.0, 0.0, 0.0], MIDDLE, [1.0, 0.0, 1.0], MIDDLE, LAST],
        Form::Two => const { &[at(0.0, 1.0), at(1.0, 2.0), at(-1.0, 2.0), LAST] },
        Form::Four => {
            const {
                &[
                    at(0.0, 1.0),
                    at(FRAC_1_SQRT_2, -1.5),
                    at(-FRAC_1_SQRT_2, -1.5),
                    at(SQRT_2, 6.0),
                    at(-SQRT_2, 6.0),
                    LAST,
                ]
            }
        }
    }
}

/// Writes one point's weights for one output channel. `taps` is `[planes, 3, 3, channels]`, and `result`
/// `[planes, channels]`.
pub(super) fn transform_weights(form: Form, point: usize, channels: usize, taps: &[f32], result: &mut [f32]) {
    let down = tap_weights(form)[point / form.side()];
    let across = tap_weights(form)[point % form.side()];
    for (plane, result) in taps.chunks_exact(9 * channels).zip(result.chunks_exact_mut(channels)) {
        result.fill(0.0);
        for (tap, weights) in plane.chunks_exact(channels).enumerate() {
            let factor = (down[tap / 3] * across[tap % 3]) as f32;
            if factor != 0.0 {
                result.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += factor * weight);
            }
        }
    }
}

/// From a side's inputs to as many points. `shares` are the stored form's [`Form::middle_shares`].
#[inline(always)]
pub(super) fn forward<S: Lanes>(s: S, form: Form, shares: [f32; 3], d: [S::Vector; MAX_SIDE]) -> [S::Vector; MAX_SIDE] {
    match form {
        Form::One => {
            let first = d[1].mul_add(s.splat(shares[0]), d[0]);
            return [first, d[1] * s.splat(shares[1]), d[1].mul_add(s.splat(shares[2]), d[2]), d[3], d[4], d[5]];
        }
        Form::Two => return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1], d[4], d[5]],
        Form::Strided => return [d[0] - d[2], d[1], d[2], d[3], d[4] - d[2], d[5]],
        Form::Four => {}
    }
    let near_even = d[2].mul_add(s.splat(-2.0), d[4]);
    let near_odd = d[1].mul_add(s.splat(-2.0), d[3]);
    let far_even = d[2].mul_add(s.splat(-0.5), d[4]);
    let far_odd = d[1].mul_add(s.splat(-0.5), d[3]);
    [
        d[2].mul_add(s.splat(-2.5), d[0] + d[4]),
        near_odd.mul_add(s.splat(NEAR), near_even),
        near_odd.mul_add(s.splat(-NEAR), near_even),
        far_odd.mul_add(s.splat(FAR), far_even),
        far_odd.mul_add(s.splat(-FAR), far_even),
        d[3].mul_add(s.splat(-2.5), d[1] + d[5]),
    ]
}

/// From a side's points to its outputs.
#[inline(always)]
pub(super) fn backward<S: Lanes>(s: S, form: Form, m: [S::Vector; MAX_SIDE]) -> [S::Vector; 4] {
    let near_sum = m[1] + m[2];
    let near_difference = m[1] - m[2];
    match form {
        Form::One => return [m[0] + near_sum, m[3], m[4], m[5]],
        Form::Two => return [m[0] + near_sum, near_difference + m[3], m[4], m[5]],
        Form::Strided => return [m[0] + near_sum, m[2] + (m[3] + m[4]), m[4], m[5]],
        Form::Four => {}
    }
    let far_sum = m[3] + m[4];
    let far_difference = m[3] - m[4];
    [
        m[0] + near_sum + far_sum,
        far_difference.mul_add(s.splat(FAR), near_difference * s.splat(NEAR)),
        far_sum.mul_add(s.splat(2.0), near_sum * s.splat(0.5)),
        far_difference.mul_add(s.splat(2.0 * FAR), near_difference.mul_add(s.splat(0.5 * NEAR), m[5])),
    ]
}
