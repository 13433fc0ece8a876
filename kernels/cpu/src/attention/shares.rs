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
        Self { mask, visible, peak: f32::MIN, total: 0.0 }
    }

    /// Turns the scores of some keys into powers, and brings the earlier sums to the same scale.
    ///
    /// # Safety
    /// The keys exist, in the mask too. `scores` has one for each, in whole vectors, and `sums` has the kernel's columns.
    #[inline(always)]
    pub unsafe fn take_in<S: Simd>(
        &mut self,
        s: S,
        kernel: &Attention,
        keys: Range<usize>,
        scores: *mut f32,
        sums: *mut f32,
    ) {
        let seen = self.visible.saturating_sub(keys.start).min(keys.len());
        let whole = seen.next_multiple_of(S::LANES);
        let zero = s.splat(0.0);
        // SAFETY: `seen` is within the keys, and `whole` within their last vector.
        unsafe {
            if kernel.has_mask {
                let step = kernel.keys.strides[MASK] as usize;
                let mask = self.mask.wrapping_add(keys.start * step);
                s.for_vectors(
                    seen,
                    #[inline(always)]
                    |at, count| {
                        let own = if step == 0 { s.load_splat(mask) } else { s.load_up_to(mask.add(at), count) };
                        let score = s.load_up_to(scores.add(at), count);
                        let masked = match kernel.scoring.mask_replaces {
                            true => Vector::select(own.equal(zero), score, own),
                            false => score + own,
                        };
                        s.store(masked, scores.add(at));
                    },
                );
            }
            (seen..whole).for_each(|at| scores.add(at).write(f32::NEG_INFINITY));
            let mut peak = s.splat(self.peak);
            for at in (0..whole).step_by(S::LANES) {
                peak = peak.at_least(s.load(scores.add(at)));
            }
            let peak = peak.fold(
                #[inline(always)]
                |a, b| a.at_least(b),
            );
            let mut total = zero;
            for at in (0..whole).step_by(S::LANES) {
                let power = math::exp(s, s.load(scores.add(at)) - s.splat(peak));
                total = total + power;
                s.store(power, scores.add(at));
            }
            if whole < keys.len() {
                scores.add(whole).write_bytes(0, keys.len() - whole);
            }
            if peak != self.peak && self.total != 0.0 {
                let factor = math::exp(s, s.splat(self.peak - peak)).fold(
                    #[inline(always)]
                    |a, _| a,
                );
                scale(s, sums, kernel.columns, factor);
                self.total *= factor;
            }
            self.peak = peak;
            self.total += total.sum();
        }
    }
}
