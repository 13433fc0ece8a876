//! Shorts lie in the low halves of 32-bit lanes, where `vpmaddwd` multiplies them.

use std::arch::x86_64::*;

use half::f16;

use super::{Levels, Narrow};
use crate::Lanes;
use crate::avx512::{Avx512, Zmm, first_lanes};

/// # Safety
/// `source` is valid for `count` bytes, or for 16 if that is fewer; and the caller has a token.
#[inline(always)]
unsafe fn widened(source: *const u8, count: usize) -> __m512i {
    // SAFETY: lanes from `count` on are masked off, and so are not read.
    unsafe {
        _mm512_cvtepu8_epi32(if count >= 16 {
            _mm_loadu_si128(source.cast())
        } else {
            _mm_maskz_loadu_epi8(first_lanes(count), source.cast())
        })
    }
}

impl Narrow for Avx512 {
    type Words = __m512i;
    type Shorts = [__m512i; 2];

    const SHORT_VECTORS: usize = 2;

    #[inline(always)]
    unsafe fn load_halves(self, source: *const f16, count: usize) -> Zmm {
        // SAFETY: lanes from `count` on are masked off, and so are not read.
        unsafe {
            Zmm(_mm512_cvtph_ps(if count >= 16 {
                _mm256_loadu_si256(source.cast())
            } else {
                _mm256_maskz_loadu_epi16(first_lanes(count), source.cast())
            }))
        }
    }

    #[inline(always)]
    unsafe fn store_halves(self, vector: Zmm, target: *mut f16, count: usize) {
        // SAFETY: lanes from `count` on are masked off, and so are not written.
        unsafe {
            let halves = _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(vector.0);
            if count >= 16 {
                _mm256_storeu_si256(target.cast(), halves)
            } else {
                _mm256_mask_storeu_epi16(target.cast(), first_lanes(count), halves)
            }
        }
    }

    #[inline(always)]
    unsafe fn load_bytes(self, source: *const u8, count: usize, zero: u8) -> Zmm {
        // SAFETY: the caller's contract.
        unsafe { Zmm(_mm512_cvtepi32_ps(_mm512_sub_epi32(widened(source, count), _mm512_set1_epi32(zero.into())))) }
    }

    #[inline(always)]
    unsafe fn store_bytes<const N: usize>(self, vectors: [Zmm; N], levels: Levels, target: *mut u8, count: usize) {
        // SAFETY: the caller's contract.
        unsafe {
            // Too large a float would convert to the lowest integer, so the upper bound comes first.
            let high = _mm512_set1_ps(levels.bounds().1);
            let mut words = [_mm512_setzero_si512(); 4];
            for index in 0..N {
                words[index] = _mm512_cvtps_epi32(_mm512_min_ps(vectors[index].0, high));
            }
            let zero = _mm512_set1_epi16(levels.zero.into());
            let first = _mm512_adds_epi16(_mm512_packs_epi32(words[0], words[1]), zero);
            let second = if N > 2 { _mm512_adds_epi16(_mm512_packs_epi32(words[2], words[3]), zero) } else { first };
            let order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
            let bytes = _mm512_permutexvar_epi32(order, _mm512_packus_epi16(first, second));
            let bytes = _mm512_max_epu8(bytes, _mm512_set1_epi8(levels.low as i8));
            match count {
                64 => _mm512_storeu_si512(target.cast(), bytes),
                32 => _mm256_storeu_si256(target.cast(), _mm512_castsi512_si256(bytes)),
                16 => _mm_storeu_si128(target.cast(), _mm512_castsi512_si128(bytes)),
                _ => _mm512_mask_storeu_epi8(target.cast(), (1 << count) - 1, bytes),
            }
        }
    }

    #[inline(always)]
    unsafe fn load_words(self, source: *const i32, count: usize) -> __m512i {
        // SAFETY: the caller's contract.
        unsafe { _mm512_castps_si512(self.load_up_to(source.cast(), count).0) }
    }

    #[inline(always)]
    unsafe fn load_centred(self, source: *const u8, count: usize, zero: u8) -> [__m512i; 2] {
        // SAFETY: the high half takes what `count` has beyond 16, and reads nothing if that is zero.
        unsafe {
            let zero = _mm512_set1_epi32(zero.into());
            let high = widened(source.wrapping_add(16), count.saturating_sub(16));
            [_mm512_sub_epi16(widened(source, count), zero), _mm512_sub_epi16(high, zero)]
        }
    }

    #[inline(always)]
    unsafe fn load_shorts(self, source: *const i32, count: usize) -> [__m512i; 2] {
        // SAFETY: the high half takes what `count` has beyond 16, and reads nothing if that is zero.
        unsafe { [self.load_words(source, count), self.load_words(source.wrapping_add(16), count.saturating_sub(16))] }
    }

    intrinsics! {
        fn to_floats(self, words: __m512i) -> Zmm = Zmm(_mm512_cvtepi32_ps(words));
        fn add_products(self, sums: [__m512i; 2], centred: [__m512i; 2], factors: [__m512i; 2]) -> [__m512i; 2] = [
            _mm512_add_epi32(sums[0], _mm512_madd_epi16(centred[0], factors[0])),
            _mm512_add_epi32(sums[1], _mm512_madd_epi16(centred[1], factors[1])),
        ];
    }

    #[inline(always)]
    unsafe fn look_up(self, table: &[u8; 256], source: *const u8, target: *mut u8, length: usize) {
        // SAFETY: the quarters are the table's 256 bytes. `at` is below `length`, and lanes past it are masked off.
        unsafe {
            let quarters = table.as_ptr().cast::<[__m512i; 4]>().read_unaligned();
            // The table as 128 pairs: seven bits pick the pair, and the lowest one of the two.
            for at in (0..length).step_by(32) {
                let lanes = u32::MAX >> 32usize.saturating_sub(length - at);
                let keys = _mm512_cvtepu8_epi16(_mm256_maskz_loadu_epi8(lanes, source.add(at).cast()));
                let pair = _mm512_srli_epi16::<1>(keys);
                let pairs = _mm512_mask_blend_epi16(
                    _mm512_test_epi16_mask(keys, _mm512_set1_epi16(128)),
                    _mm512_permutex2var_epi16(quarters[0], pair, quarters[1]),
                    _mm512_permutex2var_epi16(quarters[2], pair, quarters[3]),
                );
                let found =
                    _mm512_mask_srli_epi16::<8>(pairs, _mm512_test_epi16_mask(keys, _mm512_set1_epi16(1)), pairs);
                _mm256_mask_storeu_epi8(target.add(at).cast(), lanes, _mm512_cvtepi16_epi8(found));
            }
        }
    }
}
