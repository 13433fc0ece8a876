//! Quantizes without dividing, which is slow. A product with the scale's reciprocal, corrected once by its fused
//! remainder, rounds as the quotient does (Brisebarre, Muller and Raina, 2004).

use edge_simd::{Arithmetic, Simd, Vector, each};
use edge_vocabulary::Function;

pub(crate) struct Grid<S: Simd> {
    s: S,
    /// The values of the first level and the last.
    ends: [S::Vector; 2],
    negated_scale: S::Vector,
    reciprocal: S::Vector,
    zero: S::Vector,
}

impl<S: Simd> Grid<S> {
    /// Whether its zero is a level, and a remainder is exact: fused, and neither overflowed nor flushed.
    #[inline(always)]
    pub fn suits(Function { alpha: scale, beta: zero, .. }: Function) -> bool {
        S::FUSES && (1e-20..1e20).contains(&scale) && zero == f32::from(zero as u8)
    }

    #[inline(always)]
    pub fn new(s: S, Function { alpha: scale, beta: zero, .. }: Function) -> Self {
        Self {
            s,
            ends: [s.splat(-zero * scale), s.splat((255.0 - zero) * scale)],
            negated_scale: s.splat(-scale),
            reciprocal: s.splat(scale.recip()),
            zero: s.splat(zero),
        }
    }

    /// NaN gets the lowest level.
    #[inline(always)]
    pub fn quantize<const N: usize>(&self, x: [S::Vector; N]) -> [S::Vector; N] {
        let x = each!(x, at => x[at].at_least(self.ends[0]));
        let x = each!(x, at => x[at].at_most(self.ends[1]));
        let rough = each!(x, at => x[at] * self.reciprocal);
        let remainders = each!(x, at => rough[at].mul_add(self.negated_scale, x[at]));
        let quotients = each!(x, at => remainders[at].mul_add(self.reciprocal, rough[at]));
        let steps = each!(x, at => quotients[at].round());
        let levels = each!(x, at => steps[at] + self.zero);
        each!(x, at => self.s.splat(0.0).raised_by_numbers(levels[at]))
    }
}
