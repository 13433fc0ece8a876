//! ARMv8.0 NEON: 32 registers of 4 lanes. `neon_loops` has the inner loops of products.

use std::arch::aarch64::*;

use edge_vocabulary::{DType, KernelSet};

use super::{Arithmetic, Lanes, Simd, Tiling, Vector};

const _: () = assert!(Neon::LANES == KernelSet::Neon.lanes());
const _: () = assert!(Neon::LANES * Neon::PANEL_VECTORS == KernelSet::Neon.panel_width(DType::F32));

/// Every AArch64 processor has NEON, so anyone may make this token.
#[derive(Clone, Copy)]
pub struct Neon;

#[derive(Clone, Copy)]
pub struct Quadword(pub float32x4_t);

arithmetic!(Quadword: Add::add = vaddq_f32, Sub::sub = vsubq_f32, Mul::mul = vmulq_f32, Div::div = vdivq_f32);

impl Lanes for Neon {
    type Element = f32;
    type Vector = Quadword;

    const LANES: usize = 4;

    #[inline(never)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    intrinsics! { fn splat(self, value: f32) -> Quadword = Quadword(vdupq_n_f32(value)); }

    #[inline(always)]
    unsafe fn load_up_to(self, source: *const f32, count: usize) -> Quadword {
        // SAFETY: each arm reads `count` values.
        unsafe {
            let zero = vdupq_n_f32(0.0);
            Quadword(match count {
                4.. => vld1q_f32(source),
                0 => zero,
                1 => vld1q_lane_f32::<0>(source, zero),
                2 => vcombine_f32(vld1_f32(source), vget_low_f32(zero)),
                3 => vld1q_lane_f32::<2>(source.add(2), vcombine_f32(vld1_f32(source), vget_low_f32(zero))),
            })
        }
    }

    #[inline(always)]
    unsafe fn store_up_to(self, vector: Quadword, target: *mut f32, count: usize) {
        // SAFETY: the pieces add up to `count` values.
        unsafe {
            if count >= 4 {
                return vst1q_f32(target, vector.0);
            }
            let mut rest = vget_low_f32(vector.0);
            let mut target = target;
            if count & 2 != 0 {
                vst1_f32(target, rest);
                rest = vget_high_f32(vector.0);
                target = target.add(2);
            }
            if count & 1 != 0 {
                vst1_lane_f32::<0>(target, rest);
            }
        }
    }
}

impl Tiling for Neon {
    const TILE_ROWS: usize = KernelSet::Neon.tile_rows();
    const PANEL_VECTORS: usize = 4;

    #[inline(always)]
    unsafe fn load_splat(self, source: *const f32) -> Quadword {
        // SAFETY: the caller's contract.
        self.splat(unsafe { *source })
    }

    quads_by_loops!(FLOATS);
}

impl Simd for Neon {
    #[inline(always)]
    unsafe fn load_field(self, source: *const u32, shift: u32, mask: u32) -> Quadword {
        // SAFETY: the caller vouches for the words.
        unsafe {
            let moved = vshlq_u32(vreinterpretq_u32_u8(vld1q_u8(source.cast())), vdupq_n_s32(-(shift as i32)));
            Quadword(vcvtq_f32_u32(vandq_u32(moved, vdupq_n_u32(mask))))
        }
    }

    #[inline(always)]
    unsafe fn transpose_4x4(self, source: *const f32, source_stride: isize, target: *mut f32, target_stride: isize) {
        // SAFETY: the caller vouches for the rows.
        unsafe {
            let [a, b, c, d] = [0, 1, 2, 3].map(|row| self.load(source.offset(row * source_stride)));
            let (ac_low, ac_high) = a.zip(c);
            let (bd_low, bd_high) = b.zip(d);
            let (first, second) = ac_low.zip(bd_low);
            let (third, fourth) = ac_high.zip(bd_high);
            for (row, vector) in (0..).zip([first, second, third, fourth]) {
                self.store(vector, target.offset(row * target_stride));
            }
        }
    }
}

impl Arithmetic for Quadword {
    intrinsics! {
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(vfmaq_f32(addend.0, self.0, factor.0));
        fn at_least(self, bound: Self) -> Self = Self(vmaxq_f32(self.0, bound.0));
        fn at_most(self, bound: Self) -> Self = Self(vminq_f32(self.0, bound.0));
        fn raised_by_numbers(self, other: Self) -> Self = Self(vmaxnmq_f32(self.0, other.0));
    }
}

impl Vector for Quadword {
    type Mask = uint32x4_t;

    intrinsics! {
        fn maximum(self, other: Self) -> Self = Self(vmaxq_f32(self.0, other.0));
        fn minimum(self, other: Self) -> Self = Self(vminq_f32(self.0, other.0));
        fn sqrt(self) -> Self = Self(vsqrtq_f32(self.0));
        fn abs(self) -> Self = Self(vabsq_f32(self.0));
        fn floor(self) -> Self = Self(vrndmq_f32(self.0));
        fn round(self) -> Self = Self(vrndnq_f32(self.0));
        fn less(self, other: Self) -> uint32x4_t = vcltq_f32(self.0, other.0);
        fn less_equal(self, other: Self) -> uint32x4_t = vcleq_f32(self.0, other.0);
        fn equal(self, other: Self) -> uint32x4_t = vceqq_f32(self.0, other.0);
        fn select(mask: uint32x4_t, chosen: Self, otherwise: Self) -> Self =
            Self(vbslq_f32(mask, chosen.0, otherwise.0));
        fn shift_into_exponent(self) -> Self =
            Self(vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(self.0))));
        fn split_exponent(self) -> (Self, Self) = {
            let mantissa = vbslq_f32(vdupq_n_u32(0x007f_ffff), self.0, vdupq_n_f32(1.0));
            let biased = vcvtq_f32_u32(vshrq_n_u32::<23>(vreinterpretq_u32_f32(self.0)));
            (Self(mantissa), Self(vsubq_f32(biased, vdupq_n_f32(127.0))))
        };
        fn zip(self, other: Self) -> (Self, Self) =
            (Self(vzip1q_f32(self.0, other.0)), Self(vzip2q_f32(self.0, other.0)));
        fn exchange(self, distance: usize) -> Self = {
            let bytes = vcombine_u8(vcreate_u8(0x0706_0504_0302_0100), vcreate_u8(0x0f0e_0d0c_0b0a_0908));
            let sources = veorq_u8(bytes, vdupq_n_u8(4 * distance as u8));
            Self(vreinterpretq_f32_u8(vqtbl1q_u8(vreinterpretq_u8_f32(self.0), sources)))
        };
        fn fold(self, combine: impl Fn(Self, Self) -> Self) -> f32 = {
            let two = combine(self, Self(vextq_f32::<2>(self.0, self.0)));
            vgetq_lane_f32::<0>(combine(two, Self(vrev64q_f32(two.0))).0)
        };
        fn sum(self) -> f32 = vaddvq_f32(self.0);
    }
}
