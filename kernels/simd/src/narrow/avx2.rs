//! Shorts lie in the low halves of 32-bit lanes, where `vpmaddwd` multiplies them.

use std::arch::x86_64::*;
use std::mem::transmute;

use half::f16;

use super::{Levels, Narrow, short};
use crate::Lanes;
use crate::avx2::{Avx2, Ymm};

/// # Safety
/// `source` is valid for `count` bytes, or for 16 if that is fewer.
#[inline(always)]
unsafe fn read(source: *const u8, count: usize) -> __m128i {
    // SAFETY: no arm reads more than `count` bytes, or than 16.
    unsafe {
        match count {
            16.. => _mm_loadu_si128(source.cast()),
            8 => _mm_loadl_epi64(source.cast()),
            _ => transmute::<u128, __m128i>(short::read(source, count)),
        }
    }
}

/// # Safety
/// As for `read`.
#[inline(always)]
unsafe fn write(bytes: __m128i, target: *mut u8, count: usize) {
    // SAFETY: no arm writes more than `count` bytes, or than 16.
    unsafe {
        match count {
            16.. => _mm_storeu_si128(target.cast(), bytes),
            8 => _mm_storeu_si64(target, bytes),
            _ => short::write(transmute::<__m128i, u128>(bytes), target, count),
        }
    }
}

impl Narrow for Avx2 {
    type Words = __m256i;
    type Shorts = __m256i;

    const SHORT_VECTORS: usize = 1;

    #[inline(always)]
    unsafe fn load_halves(self, source: *const f16, count: usize) -> Ymm {
        // SAFETY: the caller's contract.
        unsafe { Ymm(_mm256_cvtph_ps(read(source.cast(), 2 * count))) }
    }

    #[inline(always)]
    unsafe fn store_halves(self, vector: Ymm, target: *mut f16, count: usize) {
        // SAFETY: the caller's contract.
        unsafe { write(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(vector.0), target.cast(), 2 * count) }
    }

    #[inline(always)]
    unsafe fn load_bytes(self, source: *const u8, count: usize, zero: u8) -> Ymm {
        // SAFETY: the caller's contract.
        unsafe {
            let words = _mm256_cvtepu8_epi32(read(source, count.min(8)));
            Ymm(_mm256_cvtepi32_ps(_mm256_sub_epi32(words, _mm256_set1_epi32(zero.into()))))
        }
    }

    #[inline(always)]
    unsafe fn store_bytes<const N: usize>(self, vectors: [Ymm; N], levels: Levels, target: *mut u8, count: usize) {
        // SAFETY: each pair of vectors is written from its first lane, which `count` reaches, and no further than
        // `count`.
        unsafe {
            // Too large a float would convert to the lowest integer, so the upper bound comes first.
            let high = _mm256_set1_ps(levels.bounds().1);
            for index in (0..N).step_by(2) {
                let first = _mm256_cvtps_epi32(_mm256_min_ps(vectors[index].0, high));
                let second = _mm256_cvtps_epi32(_mm256_min_ps(vectors[(index + 1).min(N - 1)].0, high));
                let shorts =
                    _mm256_adds_epi16(_mm256_packs_epi32(first, second), _mm256_set1_epi16(levels.zero.into()));
                let order = _mm256_setr_epi32(0, 4, 1, 5, 0, 0, 0, 0);
                let bytes =
                    _mm256_castsi256_si128(_mm256_permutevar8x32_epi32(_mm256_packus_epi16(shorts, shorts), order));
                write(_mm_max_epu8(bytes, _mm_set1_epi8(levels.low as i8)), target.add(8 * index), count - 8 * index);
            }
        }
    }

    #[inline(always)]
    unsafe fn store_bounded<const N: usize>(self, vectors: [Ymm; N], zero: u8, target: *mut u8, count: usize) {
        const { assert!(N <= 4) };
        // SAFETY: each half is written from its first lane, which `count` reaches, and no further than `count`.
        unsafe {
            let words = |index: usize| _mm256_cvtps_epi32(vectors[index.min(N - 1)].0);
            let zero = _mm256_set1_epi16(zero.into());
            let shorts = |index: usize| _mm256_add_epi16(_mm256_packs_epi32(words(index), words(index + 1)), zero);
            let low = shorts(0);
            let packed = _mm256_packus_epi16(low, if N > 2 { shorts(2) } else { low });
            let bytes = _mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
            write(_mm256_castsi256_si128(bytes), target, count);
            if N > 2 {
                write(_mm256_extracti128_si256::<1>(bytes), target.add(16), count - 16);
            }
        }
    }

    #[inline(always)]
    unsafe fn load_words(self, source: *const i32, count: usize) -> __m256i {
        // SAFETY: the caller's contract.
        unsafe { _mm256_castps_si256(self.load_up_to(source.cast(), count).0) }
    }

    #[inline(always)]
    unsafe fn load_centred(self, source: *const u8, count: usize, zero: u8) -> __m256i {
        // SAFETY: the caller's contract.
        unsafe { _mm256_sub_epi16(_mm256_cvtepu8_epi32(read(source, count.min(8))), _mm256_set1_epi32(zero.into())) }
    }

    #[inline(always)]
    unsafe fn load_shorts(self, source: *const i32, count: usize) -> __m256i {
        // SAFETY: the caller's contract.
        unsafe { self.load_words(source, count) }
    }

    intrinsics! {
        fn to_floats(self, words: __m256i) -> Ymm = Ymm(_mm256_cvtepi32_ps(words));
        fn add_products(self, sums: [__m256i; 2], centred: __m256i, factors: __m256i) -> [__m256i; 2] =
            [_mm256_add_epi32(sums[0], _mm256_madd_epi16(centred, factors)), sums[1]];
    }
}
