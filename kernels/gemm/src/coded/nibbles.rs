//! Products of four-bit codes and bytes. A vector of words holds eight codes of each of its columns.

use edge_simd::Lanes;
use edge_simd::narrow::Narrow;

pub(super) type Floats<N> = <<N as Nibbles>::Simd as Lanes>::Vector;

/// # Safety
/// For all methods: an address is valid for a vector of words, or for eight bytes.
#[allow(clippy::missing_safety_doc)]
pub(super) trait Nibbles: Copy {
    type Simd: Narrow;
    /// The low and the high nibbles of a vector of words.
    type Codes: Copy;
    /// Of up to 32 terms, whose bytes are not -128.
    type Sums: Copy;

    fn simd(self) -> Self::Simd;
    /// As `Lanes::enter`.
    fn enter<R>(self, work: impl FnOnce() -> R) -> R;
    fn zeros(self) -> Self::Sums;
    unsafe fn codes(self, words: *const u32) -> Self::Codes;
    unsafe fn add(self, sums: Self::Sums, codes: Self::Codes, bytes: *const i8) -> Self::Sums;
    fn floats(self, sums: Self::Sums) -> Floats<Self>;
}

impl Nibbles for edge_simd::portable::Portable {
    type Simd = Self;
    type Codes = *const u32;
    type Sums = Floats<Self>;

    fn simd(self) -> Self {
        self
    }

    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    fn zeros(self) -> Self::Sums {
        self.splat(0.0)
    }

    unsafe fn codes(self, words: *const u32) -> Self::Codes {
        words
    }

    unsafe fn add(self, sums: Self::Sums, words: Self::Codes, bytes: *const i8) -> Self::Sums {
        use edge_simd::Simd;
        // SAFETY: the caller vouches for the words and for eight bytes.
        let term = |k| unsafe {
            self.load_field(words, edge_vocabulary::Coding::shift(k), 15) * self.splat((*bytes.add(k)).into())
        };
        (0..8).fold(sums, |sums, k| sums + term(k))
    }

    fn floats(self, sums: Self::Sums) -> Self::Sums {
        sums
    }
}

/// Sixteen products of a nibble and a byte fit in a short, so `vpmaddubsw` never saturates.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use edge_simd::avx2::{Avx2, Ymm};

    impl super::Nibbles for Avx2 {
        type Simd = Self;
        type Codes = [__m256i; 2];
        type Sums = __m256i;

        #[inline(always)]
        fn simd(self) -> Self {
            self
        }

        entry!("avx2,fma,f16c");

        intrinsics! {
            fn zeros(self) -> __m256i = _mm256_setzero_si256();
            fn floats(self, sums: __m256i) -> Ymm = Ymm(_mm256_cvtepi32_ps(_mm256_madd_epi16(sums, _mm256_set1_epi16(1))));
        }

        #[inline(always)]
        unsafe fn codes(self, words: *const u32) -> Self::Codes {
            // SAFETY: the caller's contract, and the token proves the instructions.
            unsafe {
                let both = _mm256_loadu_si256(words.cast());
                let mask = _mm256_set1_epi8(15);
                [_mm256_and_si256(both, mask), _mm256_and_si256(_mm256_srli_epi16::<4>(both), mask)]
            }
        }

        #[inline(always)]
        unsafe fn add(self, sums: __m256i, [low, high]: Self::Codes, bytes: *const i8) -> __m256i {
            // SAFETY: as above.
            unsafe {
                let first = _mm256_maddubs_epi16(low, _mm256_set1_epi32(bytes.cast::<i32>().read_unaligned()));
                let second = _mm256_maddubs_epi16(high, _mm256_set1_epi32(bytes.cast::<i32>().add(1).read_unaligned()));
                _mm256_add_epi16(sums, _mm256_add_epi16(first, second))
            }
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod neon {
    use std::arch::aarch64::*;

    use edge_simd::neon::{Neon, Quadword};

    use super::Nibbles;
    use crate::dot::neon::{Sdot, sdot};

    /// ARMv8.0 multiplies bytes into shorts, each of which takes eight products.
    impl Nibbles for Neon {
        type Simd = Self;
        type Codes = [int8x16_t; 2];
        type Sums = [int16x8_t; 2];

        #[inline(always)]
        fn simd(self) -> Self {
            self
        }

        #[inline(never)]
        fn enter<R>(self, work: impl FnOnce() -> R) -> R {
            work()
        }

        intrinsics! {
            fn zeros(self) -> Self::Sums = [vdupq_n_s16(0); 2];
            fn floats(self, sums: Self::Sums) -> Quadword = Quadword(vcvtq_f32_s32(vpaddq_s32(vpaddlq_s16(sums[0]), vpaddlq_s16(sums[1]))));
        }

        #[inline(always)]
        unsafe fn codes(self, words: *const u32) -> Self::Codes {
            // SAFETY: the caller's contract.
            unsafe {
                let both = vld1q_u8(words.cast());
                [vreinterpretq_s8_u8(vandq_u8(both, vdupq_n_u8(15))), vreinterpretq_s8_u8(vshrq_n_u8::<4>(both))]
            }
        }

        #[inline(always)]
        unsafe fn add(self, mut sums: Self::Sums, codes: Self::Codes, bytes: *const i8) -> Self::Sums {
            for (half, codes) in codes.into_iter().enumerate() {
                // SAFETY: the two words are the caller's eight bytes.
                unsafe {
                    let values = vreinterpretq_s8_s32(vdupq_n_s32(bytes.cast::<i32>().add(half).read_unaligned()));
                    sums = [
                        vmlal_s8(sums[0], vget_low_s8(codes), vget_low_s8(values)),
                        vmlal_high_s8(sums[1], codes, values),
                    ];
                }
            }
            sums
        }
    }

    impl Nibbles for Sdot {
        type Simd = Neon;
        type Codes = [int8x16_t; 2];
        type Sums = int32x4_t;

        #[inline(always)]
        fn simd(self) -> Neon {
            Neon
        }

        entry!("dotprod");

        intrinsics! {
            fn zeros(self) -> int32x4_t = vdupq_n_s32(0);
            fn floats(self, sums: int32x4_t) -> Quadword = Quadword(vcvtq_f32_s32(sums));
        }

        #[inline(always)]
        unsafe fn codes(self, words: *const u32) -> Self::Codes {
            // SAFETY: the caller's contract.
            unsafe { Neon.codes(words) }
        }

        #[inline(always)]
        unsafe fn add(self, sums: int32x4_t, [low, high]: Self::Codes, bytes: *const i8) -> int32x4_t {
            // SAFETY: the caller's contract, and the token proves the instruction.
            unsafe {
                let values = vld1_s8(bytes);
                sdot::<1>(sdot::<0>(sums, low, values), high, values)
            }
        }
    }
}
