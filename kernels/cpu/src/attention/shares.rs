//! The softmax of one row, a block of keys at a time.

use std::ops::Range;

use edge_simd::{Arithmetic, Simd, Vector, math};

use super::{Attention, MASK};

pub(super) struct Row {
    mask: *const f32,
    /// It sees so many of the first keys.
    pub visible: usize,
    /// The highest score so far. It starts finite, so that a block of hidden keys gives zeros and no NaN.
    peak: f32,
    /// The same, before the present block.
    earlier_peak: f32,
    /// Of the powers so far, which are relative to the peak.
    pub total: f32,
}

/// # Safety
/// There are `length` values.
#[inline(always)]
pub(super) unsafe fn scale<S: Simd>(s: S, values: *mut f32, length: usize, factor: f32) {
    // SAFETY: `for_vectors` keeps `at + count` within `length`.
    s.for_vectors(
        length,
        #[inline(always)]
        |at, count| unsafe {
            s.store_up_to(s.load_up_to(values.add(at), count) * s.splat(factor), values.add(at), count);
        },
    );
}

impl Row {
    pub fn new(mask: *const f32, visible: usize) -> Self {
        Self { mask, visible, peak: f32::MIN, earlier_peak: f32::MIN, total: 0.0 }
    }

    /// Masks the scores of some keys, to the end of their last vector, and finds the peak.
    ///
    /// # Safety
    /// The keys exist, in the mask too, and `scores` has one for each, in whole vectors.
    #[inline(always)]
    pub unsafe fn mask<S: Simd>(&mut self, s: S, kernel: &Attention, keys: Range<usize>, scores: *mut f32) {
        let seen = self.visible.saturating_sub(keys.start).min(keys.len());
        let step = kernel.keys.strides[MASK] as usize;
        let mask = self.mask.wrapping_add(keys.start * step);
        let hidden = s.splat(f32::NEG_INFINITY);
        let mut peaks = [s.splat(self.peak); 2];
        // SAFETY: `for_vectors` keeps `at + count` within `seen`, which is within the keys; so is each `at` of the last loop.
        unsafe {
            s.for_vectors(
                seen,
                #[inline(always)]
                |at, count| {
                    let mut score = s.load(scores.add(at));
                    if kernel.has_mask {
                        let own = if step == 0 { s.load_splat(mask) } else { s.load_up_to(mask.add(at), count) };
                        score = match kernel.scoring.mask_replaces {
                            true => Vector::select(own.equal(s.splat(0.0)), score, own),
                            false => score + own,
                        };
                    }
                    if kernel.has_mask || count < S::LANES {
                        score = s.keep_first(score, count, hidden);
                        s.store(score, scores.add(at));
                    }
                    peaks = [peaks[1], peaks[0].at_least(score)];
                },
            );
            for at in (seen.next_multiple_of(S::LANES)..keys.len()).step_by(S::LANES) {
                s.store(hidden, scores.add(at));
            }
        }
        let peak = peaks[0].at_least(peaks[1]).fold(
            #[inline(always)]
            |a, b| a.at_least(b),
        );
        self.earlier_peak = std::mem::replace(&mut self.peak, peak);
    }

    /// Turns masked scores into powers, and brings the earlier sums to the same scale.
    ///
    /// # Safety
    /// `scores` has `count` values, in whole vectors, and `sums` has `columns`.
    #[inline(always)]
    pub unsafe fn exponentiate<S: Simd>(
        &mut self,
        s: S,
        (scores, count): (*mut f32, usize),
        (sums, columns): (*mut f32, usize),
    ) {
        let peak = s.splat(self.peak);
        let vectors = count.div_ceil(S::LANES);
        let mut total = s.splat(0.0);
        // SAFETY: both loops end with the last of the `vectors`.
        unsafe {
            for first in (0..vectors / 4).map(|group| scores.add(4 * group * S::LANES)) {
                let mut powers = [peak; 4];
                for index in 0..4 {
                    powers[index] = s.load(first.add(index * S::LANES)) - peak;
                }
                powers = math::decays(s, powers);
                for index in 0..4 {
                    s.store(powers[index], first.add(index * S::LANES));
                }
                total = total + ((powers[0] + powers[1]) + (powers[2] + powers[3]));
            }
            for own in (vectors / 4 * 4..vectors).map(|index| scores.add(index * S::LANES)) {
                let [power] = math::decays(s, [s.load(own) - peak]);
                s.store(power, own);
                total = total + power;
            }
            if self.peak != self.earlier_peak && self.total != 0.0 {
                let [factor] = math::decays(s, [s.splat(self.earlier_peak) - peak]);
                let factor = factor.fold(
                    #[inline(always)]
                    |a, _| a,
                );
                scale(s, sums, columns, factor);
                self.total *= factor;
            }
        }
        self.total += total.sum();
    }
}
