use std::arch::x86_64::*;

use super::super::x86::{add_pairs_256, add_pairs_512};
use super::{Dot, ShortDot};

macro_rules! back_end {
    ($name:ident($features:literal): $lanes:literal * $vectors:literal of $register:ty, $shorts:ident, $words:ident;
     $add_pairs:ident, $splat:ident, $splat_shorts:ident, $shift:ident;
     inputs: |$bytes:ident| $inputs:expr, weights: |$whole:ident| $weights:expr,
     position: |$part:ident, $vector:ident| $position:expr) => {
        impl Dot for $name {
            type Input = i16;
            type Weight = i16;
            type Sums = $register;
            type Values = *const i16;
            type WeightVector = $register;

            const LANES: usize = $lanes;
            const VECTORS: usize = $vectors;
            const PARTS: usize = 4;
            const TILES: [usize; 4] = [4; 4];

            entry!($features);

            #[inline(always)]
            unsafe fn begin(self, start: *const i32) -> $register {
                // SAFETY: the caller's contract.
                unsafe { self.load_words(start).0 }
            }

            #[inline(always)]
            unsafe fn values(self, row: *const i16, _: isize) -> *const i16 {
                row
            }

            #[inline(always)]
            unsafe fn weights(self, step: *const i16, $part: usize, $vector: usize) -> $register {
                // SAFETY: a step is `PARTS * VECTORS` registers, and each back end's position only orders them.
                unsafe { step.cast::<$register>().add($position).read_unaligned() }
            }

            #[inline(always)]
            unsafe fn add(self, sums: $register, values: *const i16, weights: $register, part: usize) -> $register {
                // SAFETY: four parts of two shorts are the step's eight values, and the token proves the instructions.
                unsafe { $add_pairs(sums, $splat(values.cast::<i32>().add(part).read_unaligned()), weights) }
            }

            #[inline(always)]
            unsafe fn end(self, sums: $register, target: *mut i32, _: usize) {
                // SAFETY: the caller's contract.
                unsafe { self.store_words($words(sums), target) }
            }
        }

        impl ShortDot for $name {
            type Shorts = $shorts;
            type Words = $words;

            #[inline(always)]
            unsafe fn load_inputs(self, source: *const u8) -> $shorts {
                // SAFETY: the caller's contract, and the token proves the instructions.
                unsafe {
                    let $bytes = std::ptr::read_unaligned(source.cast());
                    $shorts($inputs) - $shorts($splat_shorts(128))
                }
            }

            #[inline(always)]
            unsafe fn load_weights(self, source: *const i8) -> [$shorts; 2] {
                // SAFETY: each back end reads one register of bytes, whole or in halves, and the token proves the
                // instructions.
                unsafe {
                    let $whole = source.cast::<$register>();
                    let [first, second] = $weights;
                    [$shorts(first), $shorts(second)]
                }
            }

            #[inline(always)]
            unsafe fn store_shorts(self, shorts: $shorts, target: *mut i16) {
                // SAFETY: the caller's contract.
                unsafe { target.cast::<$register>().write_unaligned(shorts.0) }
            }

            #[inline(always)]
            unsafe fn load_words(self, source: *const i32) -> $words {
                // SAFETY: the caller's contract.
                $words(unsafe { source.cast::<$register>().read_unaligned() })
            }

            #[inline(always)]
            unsafe fn store_words(self, words: $words, target: *mut i32) {
                // SAFETY: the caller's contract.
                unsafe { target.cast::<$register>().write_unaligned(words.0) }
            }

            intrinsics! { fn over_64(self, words: $words) -> $words = $words($shift::<6>(words.0)); }
        }
    };
}

token!(Avx2Shorts for Avx2);
integers!(Shorts256(__m256i): _mm256_add_epi16, _mm256_sub_epi16, |x, n| _mm256_mullo_epi16(x, _mm256_set1_epi16(n as i16)));
integers!(Words256(__m256i): _mm256_add_epi32, _mm256_sub_epi32, |x, n| _mm256_mullo_epi32(x, _mm256_set1_epi32(n)));
back_end!(Avx2Shorts("avx2"): 8 * 2 of __m256i, Shorts256, Words256;
    add_pairs_256, _mm256_set1_epi32, _mm256_set1_epi16, _mm256_srai_epi32;
    inputs: |bytes| _mm256_cvtepu8_epi16(bytes),
    weights: |at| [_mm256_cvtepi8_epi16(_mm_loadu_si128(at.cast())), _mm256_cvtepi8_epi16(_mm_loadu_si128(at.byte_add(16).cast()))],
    position: |part, vector| 2 * part + vector);

token!(Avx512Shorts for Avx512);
integers!(Shorts512(__m512i): _mm512_add_epi16, _mm512_sub_epi16, |x, n| _mm512_mullo_epi16(x, _mm512_set1_epi16(n as i16)));
integers!(Words512(__m512i): _mm512_add_epi32, _mm512_sub_epi32, |x, n| _mm512_mullo_epi32(x, _mm512_set1_epi32(n)));
back_end!(Avx512Shorts("avx512f,avx512bw,avx512vl"): 16 * 4 of __m512i, Shorts512, Words512;
    add_pairs_512, _mm512_set1_epi32, _mm512_set1_epi16, _mm512_srai_epi32;
    inputs: |bytes| _mm512_cvtepu8_epi16(bytes),
    weights: |at| [_mm512_cvtepi8_epi16(_mm256_loadu_si256(at.cast())), _mm512_cvtepi8_epi16(_mm256_loadu_si256(at.byte_add(32).cast()))],
    position: |part, vector| 4 * part + vector);

// Its panels have four terms together. Shifts part them into the even and the odd ones, and inputs are ordered to match.
token!(VnniShorts for Avx512Vnni);
back_end!(VnniShorts("avx512f,avx512bw,avx512vl,avx512vnni"): 16 * 4 of __m512i, Shorts512, Words512;
    add_pairs_at_once, _mm512_set1_epi32, _mm512_set1_epi16, _mm512_srai_epi32;
    inputs: |bytes| _mm512_cvtepu8_epi16(_mm256_shuffle_epi8(bytes, std::mem::transmute::<[[u8; 16]; 2], __m256i>([EVEN_FIRST; 2]))),
    weights: |at| [_mm512_srai_epi16::<8>(_mm512_slli_epi16::<8>(at.read_unaligned())), _mm512_srai_epi16::<8>(at.read_unaligned())],
    position: |part, vector| part / 2 * 8 + 2 * vector + part % 2);

const EVEN_FIRST: [u8; 16] = [0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15];

/// Given the intrinsic, the compiler splits it into a product and a sum.
///
/// # Safety
/// The processor has the features.
#[inline]
#[target_feature(enable = "avx512f,avx512vnni")]
unsafe fn add_pairs_at_once(mut sums: __m512i, values: __m512i, weights: __m512i) -> __m512i {
    // SAFETY: register-only.
    unsafe {
        std::arch::asm!(
            "vpdpwssd {sums}, {values}, {weights}",
            sums = inout(zmm_reg) sums, values = in(zmm_reg) values, weights = in(zmm_reg) weights,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}
