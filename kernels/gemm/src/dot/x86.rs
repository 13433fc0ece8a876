//! Without VNNI, bytes are widened for `vpmaddwd`: the faster `vpmaddubsw` would saturate.

use std::arch::x86_64::*;

use super::{ByteDot, Dot};

token!(Pairs256 for Avx2);
token!(Pairs512 for Avx512);
token!(Vnni for Avx512Vnni);

/// Given intrinsics, the compiler reorders the additions and runs out of registers.
macro_rules! add_pairs {
    ($name:ident, $vector:ty, $class:ident, $feature:literal) => {
        /// # Safety
        /// The processor has the feature.
        #[inline]
        #[target_feature(enable = $feature)]
        pub unsafe fn $name(mut sums: $vector, values: $vector, weights: $vector) -> $vector {
            let _pairs: $vector;
            // SAFETY: register-only.
            unsafe {
                std::arch::asm!(
                    "vpmaddwd {pairs}, {values}, {weights}",
                    "vpaddd {sums}, {sums}, {pairs}",
                    sums = inout($class) sums, values = in($class) values, weights = in($class) weights,
                    pairs = out($class) _pairs,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            sums
        }
    };
}

add_pairs!(add_pairs_256, __m256i, ymm_reg, "avx2");
add_pairs!(add_pairs_512, __m512i, zmm_reg, "avx512bw");

macro_rules! takes_shorts {
    ($($token:ty),+) => {$(
        impl ByteDot for $token {
            const NAME: &'static str = "int8-vpmaddwd";

            #[inline(always)]
            fn input(byte: u8) -> i16 {
                byte.into()
            }

            /// The compiler would pick a few bytes apart one by one.
            #[inline(always)]
            unsafe fn convert<const N: usize>(self, source: *const u8, target: *mut i16) {
                // SAFETY: each piece ends within `N`, and the token proves the instructions.
                unsafe {
                    for at in (0..N).step_by(16) {
                        let length = (N - at).min(16);
                        let mut bytes = _mm_setzero_si128();
                        source.add(at).copy_to_nonoverlapping((&raw mut bytes).cast(), length);
                        let shorts = _mm256_cvtepu8_epi16(bytes);
                        target.add(at).copy_from_nonoverlapping((&raw const shorts).cast(), length);
                    }
                }
            }
        }
    )+};
}

takes_shorts!(Pairs256, Pairs512);

impl Dot for Pairs256 {
    type Input = i16;
    type Weight = i8;
    type Sums = __m256i;
    type Values = *const i16;
    type WeightVector = __m256i;

    const LANES: usize = 8;
    const VECTORS: usize = 2;
    const PARTS: usize = 4;
    const TILES: [usize; 4] = [8, 6, 0, 0];

    entry!("avx2");

    #[inline(always)]
    unsafe fn begin(self, start: *const i32) -> Self::Sums {
        // SAFETY: the caller's contract.
        unsafe { _mm256_loadu_si256(start.cast()) }
    }

    #[inline(always)]
    unsafe fn values(self, row: *const i16, _: isize) -> Self::Values {
        row
    }

    #[inline(always)]
    unsafe fn weights(self, step: *const i8, part: usize, vector: usize) -> Self::WeightVector {
        // SAFETY: four parts of two vectors of 16 bytes are the step's 128 weights.
        unsafe { _mm256_cvtepi8_epi16(_mm_loadu_si128(step.add(32 * part + 16 * vector).cast())) }
    }

    #[inline(always)]
    unsafe fn add(
        self,
        sums: Self::Sums,
        values: Self::Values,
        weights: Self::WeightVector,
        part: usize,
    ) -> Self::Sums {
        // SAFETY: four parts of two shorts are the step's eight values, and the token proves the instructions.
        unsafe { add_pairs_256(sums, _mm256_set1_epi32(values.cast::<i32>().add(part).read_unaligned()), weights) }
    }

    #[inline(always)]
    unsafe fn end(self, sums: Self::Sums, target: *mut i32, _: usize) {
        // SAFETY: the caller's contract.
        unsafe { _mm256_storeu_si256(target.cast(), sums) }
    }
}

impl Dot for Pairs512 {
    type Input = i16;
    type Weight = i8;
    type Sums = __m512i;
    type Values = *const i16;
    type WeightVector = __m512i;

    const LANES: usize = 16;
    const VECTORS: usize = 4;
    const PARTS: usize = 4;
    const TILES: [usize; 4] = [8, 8, 6, 6];

    entry!("avx512f,avx512bw,avx512vl");

    #[inline(always)]
    unsafe fn begin(self, start: *const i32) -> Self::Sums {
        // SAFETY: the caller's contract.
        unsafe { _mm512_loadu_si512(start.cast()) }
    }

    #[inline(always)]
    unsafe fn values(self, row: *const i16, _: isize) -> Self::Values {
        row
    }

    #[inline(always)]
    unsafe fn weights(self, step: *const i8, part: usize, vector: usize) -> Self::WeightVector {
        // SAFETY: four parts of four vectors of 32 bytes are the step's 512 weights.
        unsafe { _mm512_cvtepi8_epi16(_mm256_loadu_si256(step.add(128 * part + 32 * vector).cast())) }
    }

    #[inline(always)]
    unsafe fn add(
        self,
        sums: Self::Sums,
        values: Self::Values,
        weights: Self::WeightVector,
        part: usize,
    ) -> Self::Sums {
        // SAFETY: four parts of two shorts are the step's eight values, and the token proves the instructions.
        unsafe { add_pairs_512(sums, _mm512_set1_epi32(values.cast::<i32>().add(part).read_unaligned()), weights) }
    }

    #[inline(always)]
    unsafe fn end(self, sums: Self::Sums, target: *mut i32, _: usize) {
        // SAFETY: the caller's contract.
        unsafe { _mm512_storeu_si512(target.cast(), sums) }
    }
}

impl ByteDot for Vnni {
    const NAME: &'static str = "int8-vnni";

    #[inline(always)]
    fn input(byte: u8) -> u8 {
        byte
    }
}

impl Dot for Vnni {
    type Input = u8;
    type Weight = i8;
    type Sums = __m512i;
    type Values = *const u8;
    type WeightVector = __m512i;

    const LANES: usize = 16;
    const VECTORS: usize = 4;
    const PARTS: usize = 2;
    const TILES: [usize; 4] = [8, 8, 6, 6];

    entry!("avx512f,avx512bw,avx512vl,avx512vnni");

    #[inline(always)]
    unsafe fn begin(self, start: *const i32) -> Self::Sums {
        // SAFETY: the caller's contract.
        unsafe { _mm512_loadu_si512(start.cast()) }
    }

    #[inline(always)]
    unsafe fn values(self, row: *const u8, _: isize) -> Self::Values {
        row
    }

    #[inline(always)]
    unsafe fn weights(self, step: *const i8, part: usize, vector: usize) -> Self::WeightVector {
        // SAFETY: two parts of four vectors of 64 bytes are the step's 512 weights.
        unsafe { _mm512_loadu_si512(step.add(256 * part + 64 * vector).cast()) }
    }

    #[inline(always)]
    unsafe fn add(
        self,
        sums: Self::Sums,
        values: Self::Values,
        weights: Self::WeightVector,
        part: usize,
    ) -> Self::Sums {
        // SAFETY: two parts of four bytes are the step's eight values, and the token proves the instructions.
        unsafe {
            _mm512_dpbusd_epi32(sums, _mm512_set1_epi32(values.cast::<i32>().add(part).read_unaligned()), weights)
        }
    }

    #[inline(always)]
    unsafe fn end(self, sums: Self::Sums, target: *mut i32, _: usize) {
        // SAFETY: the caller's contract.
        unsafe { _mm512_storeu_si512(target.cast(), sums) }
    }
}
