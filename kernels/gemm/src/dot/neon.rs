//! NEON multiplies bytes of one signedness, so inputs are moved down by 128.

use std::arch::aarch64::*;
use std::arch::asm;

use edge_simd::narrow::{Levels, Narrow};
use edge_simd::neon::{Neon, Quadword};
use edge_simd::{Lanes, neon_loops};
use edge_vocabulary::ROUNDER;

use super::{ByteDot, Dot, MAX_WIDTH};

/// Writes `Dot::store_bytes`, given how `Sums` become one vector.
macro_rules! stores_bytes {
    (|$sums:ident| $joined:expr) => {
        const STORES_BYTES: bool = true;

        #[inline(always)]
        unsafe fn store_bytes<const VECTORS: usize, const IS_SMALL: bool>(
            self,
            sums: [Self::Sums; VECTORS],
            scales: &[f32; MAX_WIDTH],
            levels: Levels,
            target: *mut u8,
        ) {
            let mut values = [Neon.splat(0.0); VECTORS];
            // SAFETY: a panel has at most `MAX_WIDTH` columns, and the caller has room for them.
            unsafe {
                for v in 0..VECTORS {
                    let $sums = sums[v];
                    let floats = if IS_SMALL { small_to_floats($joined) } else { Neon.to_floats($joined) };
                    values[v] = floats * Neon.load(scales.as_ptr().add(4 * v));
                }
                if IS_SMALL {
                    vst1q_u8(target, small_to_bytes(&values, levels));
                } else {
                    Neon.store_bytes(values, levels, target, 4 * VECTORS);
                }
            }
        }
    };
}

#[inline(always)]
fn small_to_floats(sums: int32x4_t) -> Quadword {
    // SAFETY: register-only.
    Quadword(unsafe { vreinterpretq_f32_s32(sums) }) - Neon.splat(ROUNDER)
}

/// The bytes that `Narrow::store_bytes` makes of four vectors, if their values fit in a short.
#[inline(always)]
fn small_to_bytes(values: &[Quadword], levels: Levels) -> uint8x16_t {
    // SAFETY: register-only.
    unsafe {
        let rounded = |v: usize| vreinterpretq_s16_f32((values[v] + Neon.splat(ROUNDER)).0);
        let shorts = |v: usize| vqaddq_s16(vuzp1q_s16(rounded(v), rounded(v + 1)), vdupq_n_s16(levels.zero.into()));
        let bytes = vqmovun_high_s16(vqmovun_s16(shorts(0)), shorts(2));
        vminq_u8(vmaxq_u8(bytes, vdupq_n_u8(levels.low)), vdupq_n_u8(levels.high))
    }
}

/// ARMv8.0. Each sum is kept in two halves, so the 2 x 4 tile takes 16 registers, weights 8, values 4, and products 2.
///
/// `PAIRED` adds two products in 16 bits first, which only -128 times -128, twice, would overflow.
#[derive(Clone, Copy)]
pub struct Widening<const PAIRED: bool>;

token! {
    /// The 5 x 4 tile takes 20 registers, weights 4, and values 5.
    Sdot for NeonDotprod | NeonI8mm
}
token! {
    /// A register has two rows of two columns. The tile of 6 rows takes 24, weights 4, and values 3.
    Smmla for NeonI8mm
}

impl<const PAIRED: bool> ByteDot for Widening<PAIRED> {
    const NAME: &'static str = "int8-smull";
    const OFFSET: i32 = 128;

    #[inline(always)]
    fn input(byte: u8) -> i8 {
        (byte ^ 128) as i8
    }
}

impl<const PAIRED: bool> Dot for Widening<PAIRED> {
    type Input = i8;
    type Weight = i8;
    type Sums = [int32x4_t; 2];
    type Values = [int8x16_t; 2];
    type WeightVector = [int8x16_t; 2];

    const LANES: usize = 4;
    const VECTORS: usize = 4;
    const PARTS: usize = 1;
    const TILES: [usize; 4] = [4, if PAIRED { 4 } else { 3 }, 2, 2];
    const LOOPS: Option<&'static neon_loops::Loops> =
        Some(if PAIRED { &neon_loops::PAIRED_BYTES } else { &neon_loops::BYTES });

    stores_bytes!(|halves| vpaddq_s32(halves[0], halves[1]));

    #[inline(never)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(always)]
    unsafe fn begin(self, start: *const i32) -> Self::Sums {
        // SAFETY: the caller's contract.
        unsafe {
            let start = vld1q_s32(start);
            let zero = vdupq_n_s32(0);
            [vzip1q_s32(start, zero), vzip2q_s32(start, zero)]
        }
    }

    #[inline(always)]
    unsafe fn values(self, row: *const i8, _: isize) -> Self::Values {
        // SAFETY: it reads two words, which are the step's eight values, and needs no alignment.
        unsafe {
            let int32x4x2_t(first, second) = vld2q_dup_s32(row.cast());
            [vreinterpretq_s8_s32(first), vreinterpretq_s8_s32(second)]
        }
    }

    #[inline(always)]
    unsafe fn weights(self, step: *const i8, _: usize, vector: usize) -> Self::WeightVector {
        // SAFETY: two halves of four vectors of 16 bytes are the step's 128 weights.
        unsafe { [vld1q_s8(step.add(16 * vector)), vld1q_s8(step.add(64 + 16 * vector))] }
    }

    #[inline(always)]
    unsafe fn add(
        self,
        mut sums: Self::Sums,
        [a, b]: Self::Values,
        [v, w]: Self::WeightVector,
        _: usize,
    ) -> Self::Sums {
        // Given intrinsics, the compiler moves the high halves down first, and runs out of registers.
        macro_rules! products {
            ($($line:literal),+) => {
                // SAFETY: register-only.
                unsafe {
                    asm!(
                        "smull {low:v}.8h, {a:v}.8b, {v:v}.8b",
                        "smull2 {high:v}.8h, {a:v}.16b, {v:v}.16b",
                        $($line,)+
                        "sadalp {left:v}.4s, {low:v}.8h",
                        "sadalp {right:v}.4s, {high:v}.8h",
                        left = inout(vreg) sums[0], right = inout(vreg) sums[1], low = out(vreg) _, high = out(vreg) _,
                        a = in(vreg) a, b = in(vreg) b, v = in(vreg) v, w = in(vreg) w,
                        options(pure, nomem, nostack, preserves_flags),
                    )
                }
            };
        }
        if PAIRED {
            products!("smlal {low:v}.8h, {b:v}.8b, {w:v}.8b", "smlal2 {high:v}.8h, {b:v}.16b, {w:v}.16b");
        } else {
            products!(
                "sadalp {left:v}.4s, {low:v}.8h",
                "sadalp {right:v}.4s, {high:v}.8h",
                "smull {low:v}.8h, {b:v}.8b, {w:v}.8b",
                "smull2 {high:v}.8h, {b:v}.16b, {w:v}.16b"
            );
        }
        sums
    }

    #[inline(always)]
    unsafe fn end(self, sums: Self::Sums, target: *mut i32, _: usize) {
        // SAFETY: the caller's contract.
        unsafe { vst1q_s32(target, vpaddq_s32(sums[0], sums[1])) }
    }
}

/// # Safety
/// The processor has the dot product.
#[inline]
#[target_feature(enable = "dotprod")]
unsafe fn sdot<const LANE: usize>(mut sums: int32x4_t, weights: int8x16_t, values: int8x8_t) -> int32x4_t {
    // SAFETY: register-only.
    unsafe {
        asm!("sdot {:v}.4s, {:v}.16b, {:v}.4b[{}]", inout(vreg) sums, in(vreg) weights, in(vreg) values, const LANE, options(pure, nomem, nostack, preserves_flags));
    }
    sums
}

/// # Safety
/// The processor has i8mm.
#[inline]
#[target_feature(enable = "i8mm")]
unsafe fn smmla(mut sums: int32x4_t, rows: int8x16_t, columns: int8x16_t) -> int32x4_t {
    // SAFETY: register-only.
    unsafe {
        asm!("smmla {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) sums, in(vreg) rows, in(vreg) columns, options(pure, nomem, nostack, preserves_flags));
    }
    sums
}

impl ByteDot for Sdot {
    const NAME: &'static str = "int8-sdot";
    const OFFSET: i32 = 128;

    #[inline(always)]
    fn input(byte: u8) -> i8 {
        (byte ^ 128) as i8
    }
}

impl Dot for Sdot {
    type Input = i8;
    type Weight = i8;
    type Sums = int32x4_t;
    type Values = int8x8_t;
    type WeightVector = int8x16_t;

    const LANES: usize = 4;
    const VECTORS: usize = 4;
    const PARTS: usize = 2;
    const TILES: [usize; 4] = [8, 8, 6, 5];
    const LOOPS: Option<&'static neon_loops::Loops> = Some(&neon_loops::DOTS);

    stores_bytes!(|sums| sums);

    entry!("dotprod");

    #[inline(always)]
    unsafe fn begin(self, start: *const i32) -> Self::Sums {
        // SAFETY: the caller's contract.
        unsafe { vld1q_s32(start) }
    }

    #[inline(always)]
    unsafe fn values(self, row: *const i8, _: isize) -> Self::Values {
        // SAFETY: the caller's contract.
        unsafe { vld1_s8(row) }
    }

    #[inline(always)]
    unsafe fn weights(self, step: *const i8, part: usize, vector: usize) -> Self::WeightVector {
        // SAFETY: two parts of four vectors of 16 bytes are the step's 128 weights.
        unsafe { vld1q_s8(step.add(64 * part + 16 * vector)) }
    }

    #[inline(always)]
    unsafe fn add(
        self,
        sums: Self::Sums,
        values: Self::Values,
        weights: Self::WeightVector,
        part: usize,
    ) -> Self::Sums {
        // SAFETY: the token proves the instructions.
        unsafe { if part == 0 { sdot::<0>(sums, weights, values) } else { sdot::<1>(sums, weights, values) } }
    }

    #[inline(always)]
    unsafe fn end(self, sums: Self::Sums, target: *mut i32, _: usize) {
        // SAFETY: the caller's contract.
        unsafe { vst1q_s32(target, sums) }
    }
}

impl ByteDot for Smmla {
    const NAME: &'static str = "int8-smmla";
    const OFFSET: i32 = 128;

    #[inline(always)]
    fn input(byte: u8) -> i8 {
        (byte ^ 128) as i8
    }
}

impl Dot for Smmla {
    type Input = i8;
    type Weight = i8;
    type Sums = [int32x4_t; 2];
    type Values = int8x16_t;
    type WeightVector = int8x16_t;

    const LANES: usize = 4;
    const VECTORS: usize = 4;
    const HEIGHT: usize = 2;
    const PARTS: usize = 2;
    const TILES: [usize; 4] = [4, 4, 3, 3];

    entry!("i8mm");

    #[inline(always)]
    unsafe fn begin(self, start: *const i32) -> Self::Sums {
        // SAFETY: the two pairs are the caller's `LANES` values.
        unsafe { [vld1_s32(start), vld1_s32(start.add(2))].map(|pair| vcombine_s32(pair, pair)) }
    }

    #[inline(always)]
    unsafe fn values(self, row: *const i8, stride: isize) -> Self::Values {
        // SAFETY: `HEIGHT` is two, so the caller has a step in both rows.
        unsafe { vcombine_s8(vld1_s8(row), vld1_s8(row.offset(stride))) }
    }

    #[inline(always)]
    unsafe fn weights(self, step: *const i8, part: usize, vector: usize) -> Self::WeightVector {
        // SAFETY: two parts of four vectors of 16 bytes are the step's 128 weights.
        unsafe { vld1q_s8(step.add(32 * vector + 16 * part)) }
    }

    #[inline(always)]
    unsafe fn add(
        self,
        sums: Self::Sums,
        values: Self::Values,
        weights: Self::WeightVector,
        part: usize,
    ) -> Self::Sums {
        // SAFETY: the token proves the instructions.
        unsafe {
            let mut sums = sums;
            sums[part] = smmla(sums[part], values, weights);
            sums
        }
    }

    #[inline(always)]
    unsafe fn end(self, sums: Self::Sums, target: *mut i32, stride: usize) {
        // SAFETY: `HEIGHT` is two, so the caller has room for `LANES` sums in both rows.
        unsafe {
            let [left, right] = sums.map(|sums| vreinterpretq_s64_s32(sums));
            vst1q_s32(target, vreinterpretq_s32_s64(vzip1q_s64(left, right)));
            vst1q_s32(target.add(stride), vreinterpretq_s32_s64(vzip2q_s64(left, right)));
        }
    }
}
