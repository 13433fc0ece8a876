//! Products of four-bit codes and bytes. A vector of words holds eight codes of each of its columns.

use edge_simd::Lanes;
use edge_simd::narrow::Narrow;

use super::matrix::PANEL;

pub(super) type Floats<N> = <<N as Nibbles>::Simd as Lanes>::Vector;

/// Words from those that are read to those that are asked for.
pub(super) const AHEAD: usize = 512;

/// The 16 or 32 terms that share their scales.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub count: usize,
    pub words: *const u32,
    /// Of the first row.
    pub bytes: *const i8,
    pub row_step: usize,
}

pub(super) trait Nibbles: Copy {
    type Simd: Narrow;
    /// The rows whose bytes are interleaved.
    const HEIGHT: usize = 1;

    fn simd(self) -> Self::Simd;
    /// As `Lanes::enter`.
    fn enter<R>(self, work: impl FnOnce() -> R) -> R;
    /// Vectors past a panel's are zero.
    ///
    /// # Safety
    /// The terms have so many rows, none of whose bytes is -128, and so many vectors or a whole panel. The tile is 4 x 2 or
    /// 1 x 4, or 8 x 1 for interleaved rows.
    unsafe fn sums<const ROWS: usize, const VECTORS: usize>(self, terms: Terms) -> [[Floats<Self>; VECTORS]; ROWS];
}

impl Nibbles for edge_simd::portable::Portable {
    type Simd = Self;

    fn simd(self) -> Self {
        self
    }

    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    unsafe fn sums<const ROWS: usize, const VECTORS: usize>(self, terms: Terms) -> [[Floats<Self>; VECTORS]; ROWS] {
        use edge_simd::Simd;
        let mut sums = [[self.splat(0.0); VECTORS]; ROWS];
        for (row, sums) in sums.iter_mut().enumerate() {
            for (v, sum) in sums.iter_mut().enumerate().take(PANEL / Self::LANES) {
                for k in 0..terms.count {
                    // SAFETY: the row, the vector and the term are among those that the caller vouches for.
                    unsafe {
                        let words = terms.words.add(k / 8 * PANEL + v * Self::LANES);
                        let codes = self.load_field(words, edge_vocabulary::Coding::shift(k % 8), 15);
                        *sum = *sum + codes * self.splat((*terms.bytes.add(row * terms.row_step + k)).into());
                    }
                }
            }
        }
        sums
    }
}

/// Sixteen products of a nibble and a byte fit in a short, so `vpmaddubsw` never saturates.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use edge_simd::avx2::{Avx2, Ymm};
    use edge_simd::{Lanes, prefetch};

    use super::{AHEAD, PANEL, Terms};

    impl super::Nibbles for Avx2 {
        type Simd = Self;

        #[inline(always)]
        fn simd(self) -> Self {
            self
        }

        entry!("avx2,fma,f16c");

        #[inline(always)]
        unsafe fn sums<const ROWS: usize, const VECTORS: usize>(self, terms: Terms) -> [[Ymm; VECTORS]; ROWS] {
            let vectors = VECTORS.min(PANEL / Self::LANES);
            // SAFETY: the steps end with the terms, the vectors with the panel, and the token proves the instructions.
            unsafe {
                let mask = _mm256_set1_epi8(15);
                let mut shorts = [[_mm256_setzero_si256(); VECTORS]; ROWS];
                for step in 0..terms.count / 8 {
                    let words = terms.words.add(step * PANEL);
                    if ROWS == 1 {
                        prefetch(words.wrapping_add(AHEAD));
                    }
                    for v in 0..vectors {
                        let both = _mm256_loadu_si256(words.add(v * Self::LANES).cast());
                        let low = _mm256_and_si256(both, mask);
                        let high = _mm256_and_si256(_mm256_srli_epi16::<4>(both), mask);
                        for row in 0..ROWS {
                            let quads = terms.bytes.add(row * terms.row_step + 8 * step).cast::<i32>();
                            let first = _mm256_maddubs_epi16(low, _mm256_set1_epi32(quads.read_unaligned()));
                            let second = _mm256_maddubs_epi16(high, _mm256_set1_epi32(quads.add(1).read_unaligned()));
                            shorts[row][v] = _mm256_add_epi16(shorts[row][v], _mm256_add_epi16(first, second));
                        }
                    }
                }
                let mut sums = [[self.splat(0.0); VECTORS]; ROWS];
                for row in 0..ROWS {
                    for v in 0..vectors {
                        sums[row][v] = Ymm(_mm256_cvtepi32_ps(_mm256_madd_epi16(shorts[row][v], _mm256_set1_epi16(1))));
                    }
                }
                sums
            }
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod neon {
    use edge_simd::neon::{Neon, Quadword};
    use edge_simd::neon_nibbles::*;

    use super::{Nibbles, Terms};
    use crate::dot::neon::{Sdot, Smmla};

    /// Writes the trait, given the loops for several rows and for one. They hold all that a plain core lacks.
    macro_rules! by_loops {
        ($token:ty, height $height:literal, $tall:ident, $single:ident) => {
            impl Nibbles for $token {
                type Simd = Neon;
                const HEIGHT: usize = $height;

                #[inline(always)]
                fn simd(self) -> Neon {
                    Neon
                }

                #[inline(never)]
                fn enter<R>(self, work: impl FnOnce() -> R) -> R {
                    work()
                }

                #[inline(always)]
                unsafe fn sums<const ROWS: usize, const VECTORS: usize>(
                    self,
                    terms: Terms,
                ) -> [[Quadword; VECTORS]; ROWS] {
                    let rows = [0, 1, 2, 3].map(|row| terms.bytes.wrapping_add(row % ROWS * $height * terms.row_step));
                    let loops = if ROWS == 1 { &$single } else { &$tall };
                    // SAFETY: the caller's tile is the loops', and the token proves their instructions.
                    let sums = unsafe { sum_group(loops, terms.count, terms.words, rows) };
                    std::array::from_fn(|row| std::array::from_fn(|v| Quadword(sums[row * VECTORS + v])))
                }
            }
        };
    }

    by_loops!(Neon, height 1, WIDENING_4X2, WIDENING_1X4);
    by_loops!(Sdot, height 1, DOTS_4X2, DOTS_1X4);
    by_loops!(Smmla, height 2, SQUARES_8X1, SQUARES_8X1);
}
