//! Quantizes without dividing, which is slow. A product with the scale's reciprocal, corrected once by its fused
//! remainder, rounds as the quotient does (Brisebarre, Muller and Raina, 2004).

use edge_kernels_base::block::{Block, Extent};
use edge_simd::narrow::Narrow;
use edge_simd::{Arithmetic, Simd, Vector, each};
use edge_vocabulary::Function;

pub(crate) struct Grid<S: Simd> {
    s: S,
    /// The values of the first level and the last.
    ends: [S::Vector; 2],
    negated_scale: S::Vector,
    reciprocal: S::Vector,
    zero: u8,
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
            zero: zero as u8,
        }
    }

    /// Of values between the ends.
    #[inline(always)]
    fn quotients<const N: usize>(&self, x: [S::Vector; N]) -> [S::Vector; N] {
        let rough = each!(x, at => x[at] * self.reciprocal);
        let remainders = each!(x, at => rough[at].mul_add(self.negated_scale, x[at]));
        each!(x, at => remainders[at].mul_add(self.reciprocal, rough[at]))
    }

    /// NaN gets the lowest level.
    #[inline(always)]
    fn within_ends<const N: usize>(&self, x: [S::Vector; N]) -> [S::Vector; N] {
        let x = each!(x, at => self.ends[0].raised_by_numbers(x[at]));
        each!(x, at => x[at].at_most(self.ends[1]))
    }

    #[inline(always)]
    pub fn quantize<const N: usize>(&self, x: [S::Vector; N]) -> [S::Vector; N] {
        let quotients = self.quotients(self.within_ends(x));
        let steps = each!(x, at => quotients[at].round());
        let levels = each!(x, at => steps[at] + self.s.splat(self.zero.into()));
        // A signalling NaN gets this far on NEON.
        each!(x, at => self.s.splat(0.0).raised_by_numbers(levels[at]))
    }
}

impl<S: Narrow> Grid<S> {
    /// Stores the bytes of two blocks' products.
    ///
    /// # Safety
    /// The sources are [`Block::rows`] or [`Block::splats`], and the target has bytes in adjacent columns, for `extent`.
    #[inline(always)]
    pub unsafe fn store_products(&self, sources: [Block; 2], target: Block, extent: Extent) {
        let extent = extent.joined(&[sources[0], sources[1], target]);
        let width = 4 * S::LANES;
        let whole = extent.columns - extent.columns % width;
        for row in 0..extent.rows {
            // SAFETY: the groups end at `whole`, and the single vectors with the row. `joined` makes one row only of
            // blocks that have no gaps.
            unsafe {
                for column in (0..whole).step_by(width) {
                    self.store_vectors::<4>(sources, target, [row, column], width);
                }
                for column in (whole..extent.columns).step_by(S::LANES) {
                    self.store_vectors::<1>(sources, target, [row, column], S::LANES.min(extent.columns - column));
                }
            }
        }
    }

    /// # Safety
    /// As for `store_products`, with `count` columns from this place on. `N` vectors are the fewest that hold them.
    #[inline(always)]
    unsafe fn store_vectors<const N: usize>(
        &self,
        [a, b]: [Block; 2],
        target: Block,
        [row, column]: [usize; 2],
        count: usize,
    ) {
        let s = self.s;
        // SAFETY: every vector starts within `count`, and moves no more than is left of that.
        unsafe {
            let zeros = [s.splat(0.0); N];
            let a = each!(zeros, v => s.load_up_to(a.at(row, column + v * S::LANES), count - v * S::LANES));
            let b = each!(zeros, v => s.load_up_to(b.at(row, column + v * S::LANES), count - v * S::LANES));
            let quotients = self.quotients(self.within_ends(each!(a, v => a[v] * b[v])));
            s.store_bounded(quotients, self.zero, target.at(row, column), count);
        }
    }
}
