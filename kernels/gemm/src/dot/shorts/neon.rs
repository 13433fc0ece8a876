//! A register of weights holds two terms of four columns. The 4 x 4 tile takes 16 registers, weights 4, and values 4.

use std::arch::aarch64::*;

use edge_simd::neon_loops;

use super::{Dot, ShortDot};

#[derive(Clone, Copy)]
pub struct NeonShorts;

integers!(Shorts(int16x8_t): vaddq_s16, vsubq_s16, |x, factor| vmulq_n_s16(x, factor as i16));
integers!(Words(int32x4_t): vaddq_s32, vsubq_s32, |x, factor| vmulq_n_s32(x, factor));

impl Dot for NeonShorts {
    type Input = i16;
    type Weight = i16;
    type Sums = int32x4_t;
    type Values = int16x8_t;
    type WeightVector = int16x8_t;

    const LANES: usize = 4;
    const VECTORS: usize = 4;
    const PARTS: usize = 4;
    const TILES: [usize; 4] = [4; 4];
    const LOOPS: Option<&'static neon_loops::Loops> = Some(&neon_loops::SHORTS);

    #[inline(never)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(always)]
    unsafe fn begin(self, start: *const i32) -> int32x4_t {
        // SAFETY: the caller's contract.
        unsafe { vld1q_s32(start) }
    }

    #[inline(always)]
    unsafe fn values(self, row: *const i16, _: isize) -> int16x8_t {
        // SAFETY: the caller's contract.
        unsafe { vld1q_s16(row) }
    }

    #[inline(always)]
    unsafe fn weights(self, step: *const i16, part: usize, vector: usize) -> int16x8_t {
        // SAFETY: with `part` and `vector` below four, the load ends within the step's 128 weights.
        unsafe { vld1q_s16(step.add(64 * (part / 2) + 16 * vector + 8 * (part % 2))) }
    }

    #[inline(always)]
    unsafe fn add(self, mut sums: int32x4_t, values: int16x8_t, weights: int16x8_t, part: usize) -> int32x4_t {
        // Given intrinsics, the compiler reorders the additions and runs out of registers.
        macro_rules! terms {
            ($first:literal) => {
                // SAFETY: register-only.
                unsafe {
                    std::arch::asm!(
                        "smlal {sums:v}.4s, {weights:v}.4h, {values:v}.h[{first}]",
                        "smlal2 {sums:v}.4s, {weights:v}.8h, {values:v}.h[{first} + 1]",
                        sums = inout(vreg) sums, weights = in(vreg) weights, values = in(vreg_low16) values,
                        first = const $first, options(pure, nomem, nostack, preserves_flags),
                    )
                }
            };
        }
        match part {
            0 => terms!(0),
            1 => terms!(2),
            2 => terms!(4),
            _ => terms!(6),
        }
        sums
    }

    #[inline(always)]
    unsafe fn end(self, sums: int32x4_t, target: *mut i32, _: usize) {
        // SAFETY: the caller's contract.
        unsafe { vst1q_s32(target, sums) }
    }
}

impl ShortDot for NeonShorts {
    type Shorts = Shorts;
    type Words = Words;

    #[inline(always)]
    unsafe fn load_inputs(self, source: *const u8) -> Shorts {
        // SAFETY: the caller's contract.
        Shorts(unsafe { vreinterpretq_s16_u16(vsubl_u8(vld1_u8(source), vdup_n_u8(128))) })
    }

    /// Transposes four columns of four terms.
    #[inline(always)]
    unsafe fn load_weights(self, source: *const i8) -> [Shorts; 2] {
        const ORDER: [u8; 16] = [0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15];
        // SAFETY: the caller's contract.
        unsafe {
            let bytes = vqtbl1q_s8(vld1q_s8(source), vld1q_u8(ORDER.as_ptr()));
            [Shorts(vmovl_s8(vget_low_s8(bytes))), Shorts(vmovl_high_s8(bytes))]
        }
    }

    #[inline(always)]
    unsafe fn store_shorts(self, shorts: Shorts, target: *mut i16) {
        // SAFETY: the caller's contract.
        unsafe { vst1q_s16(target, shorts.0) }
    }

    #[inline(always)]
    unsafe fn load_words(self, source: *const i32) -> Words {
        // SAFETY: the caller's contract.
        Words(unsafe { vld1q_s32(source) })
    }

    #[inline(always)]
    unsafe fn store_words(self, words: Words, target: *mut i32) {
        // SAFETY: the caller's contract.
        unsafe { vst1q_s32(target, words.0) }
    }

    intrinsics! { fn over_64(self, words: Words) -> Words = Words(vshrq_n_s32::<6>(words.0)); }
}
