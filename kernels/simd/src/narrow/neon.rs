//! ARMv8.0 converts float16, although it cannot compute in it.

use std::arch::aarch64::*;
use std::mem::transmute;

use edge_vocabulary::ROUNDER;
use half::f16;

use super::{Levels, Narrow, look_up_singly, short};
use crate::Lanes;
use crate::neon::{Neon, Quadword};

/// # Safety
/// `source` is valid for `count` bytes, or for 8 if that is fewer.
#[inline(always)]
unsafe fn read(source: *const u8, count: usize) -> uint8x8_t {
    // SAFETY: eight bytes are read only if `count` covers them, and otherwise `count`.
    unsafe { if count >= 8 { vld1_u8(source) } else { vcreate_u8(short::read(source, count) as u64) } }
}

/// # Safety
/// `target` is valid for `count` bytes, which are at most 16.
#[inline(always)]
unsafe fn write(bytes: uint8x16_t, target: *mut u8, count: usize) {
    // SAFETY: no arm writes more than `count` bytes.
    unsafe {
        match count {
            16 => vst1q_u8(target, bytes),
            8 => vst1_u8(target, vget_low_u8(bytes)),
            _ => short::write(transmute::<uint8x16_t, u128>(bytes), target, count),
        }
    }
}

impl Narrow for Neon {
    type Words = int32x4_t;
    type Shorts = int16x8_t;

    const SHORT_VECTORS: usize = 2;

    #[inline(always)]
    unsafe fn load_halves(self, source: *const f16, count: usize) -> Quadword {
        // SAFETY: the caller's contract.
        unsafe { Quadword(vcvt_f32_f16(transmute::<uint8x8_t, float16x4_t>(read(source.cast(), 2 * count)))) }
    }

    #[inline(always)]
    unsafe fn store_halves(self, vector: Quadword, target: *mut f16, count: usize) {
        // SAFETY: four values are written only if `count` covers them, and otherwise `count`.
        unsafe {
            let halves = transmute::<float16x4_t, uint8x8_t>(vcvt_f16_f32(vector.0));
            if count >= 4 {
                vst1_u8(target.cast(), halves)
            } else {
                short::write(transmute::<uint8x8_t, u64>(halves).into(), target.cast(), 2 * count)
            }
        }
    }

    #[inline(always)]
    unsafe fn load_bytes(self, source: *const u8, count: usize, zero: u8) -> Quadword {
        // SAFETY: the caller's contract.
        unsafe { self.to_floats(vmovl_s16(vget_low_s16(self.load_centred(source, count.min(4), zero)))) }
    }

    #[inline(always)]
    unsafe fn store_bytes<const N: usize>(self, vectors: [Quadword; N], levels: Levels, target: *mut u8, count: usize) {
        // SAFETY: the caller's contract.
        unsafe {
            let zero = vdupq_n_s16(levels.zero.into());
            let mut shorts = [vdupq_n_s16(0); 2];
            for index in (0..N).step_by(2) {
                let low = vqmovn_s32(vcvtnq_s32_f32(vectors[index].0));
                let both = if index + 1 < N {
                    vqmovn_high_s32(low, vcvtnq_s32_f32(vectors[index + 1].0))
                } else {
                    vcombine_s16(low, low)
                };
                shorts[index / 2] = vqaddq_s16(both, zero);
            }
            let low = vqmovun_s16(shorts[0]);
            let bytes = if N > 2 { vqmovun_high_s16(low, shorts[1]) } else { vcombine_u8(low, vdup_n_u8(0)) };
            write(vminq_u8(vmaxq_u8(bytes, vdupq_n_u8(levels.low)), vdupq_n_u8(levels.high)), target, count);
        }
    }

    /// Conversions and saturating narrows have one pipeline in two, and make a long chain.
    #[inline(always)]
    unsafe fn store_bounded<const N: usize>(self, vectors: [Quadword; N], zero: u8, target: *mut u8, count: usize) {
        // SAFETY: the caller's contract.
        unsafe {
            let rounded = |index: usize| vreinterpretq_u16_f32((vectors[index.min(N - 1)] + self.splat(ROUNDER)).0);
            let shorts = |index: usize| vreinterpretq_u8_u16(vuzp1q_u16(rounded(index), rounded(index + 1)));
            write(vaddq_u8(vuzp1q_u8(shorts(0), shorts(2)), vdupq_n_u8(zero)), target, count);
        }
    }

    #[inline(always)]
    unsafe fn load_words(self, source: *const i32, count: usize) -> int32x4_t {
        // SAFETY: the caller's contract.
        unsafe { vreinterpretq_s32_f32(self.load_up_to(source.cast(), count).0) }
    }

    #[inline(always)]
    unsafe fn load_centred(self, source: *const u8, count: usize, zero: u8) -> int16x8_t {
        // SAFETY: the caller's contract.
        unsafe { vreinterpretq_s16_u16(vsubl_u8(read(source, count), vdup_n_u8(zero))) }
    }

    #[inline(always)]
    unsafe fn load_shorts(self, source: *const i32, count: usize) -> int16x8_t {
        // SAFETY: the second load takes what `count` has beyond four, and reads nothing if that is zero.
        unsafe {
            let low = self.load_words(source, count);
            let high = self.load_words(source.wrapping_add(4), count.saturating_sub(4));
            vuzp1q_s16(vreinterpretq_s16_s32(low), vreinterpretq_s16_s32(high))
        }
    }

    intrinsics! {
        fn to_floats(self, words: int32x4_t) -> Quadword = Quadword(vcvtq_f32_s32(words));
        fn add_products(self, sums: [int32x4_t; 2], centred: int16x8_t, factors: int16x8_t) -> [int32x4_t; 2] =
            [vmlal_s16(sums[0], vget_low_s16(centred), vget_low_s16(factors)), vmlal_high_s16(sums[1], centred, factors)];
    }

    #[inline(always)]
    unsafe fn look_up(self, table: &[u8; 256], source: *const u8, target: *mut u8, length: usize) {
        // SAFETY: the quarters are the table's 256 bytes. Vectors end at `whole`, which is `length` rounded down, and
        // the rest goes singly.
        unsafe {
            let quarters = [0, 64, 128, 192].map(|at| vld1q_u8_x4(table.as_ptr().add(at)));
            let whole = length - length % 16;
            for at in (0..whole).step_by(16) {
                let keys = vld1q_u8(source.add(at));
                let mut found = vqtbl4q_u8(quarters[0], keys);
                for quarter in 1..4 {
                    found = vqtbx4q_u8(found, quarters[quarter], veorq_u8(keys, vdupq_n_u8(64 * quarter as u8)));
                }
                vst1q_u8(target.add(at), found);
            }
            look_up_singly(table, source.add(whole), target.add(whole), length - whole);
        }
    }
}
