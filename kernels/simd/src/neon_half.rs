//! NEON with FP16 arithmetic: 32 registers of 8 lanes, and the same 5 x 4 tile as in float32.

use std::arch::aarch64::*;
use std::mem::transmute;

use edge_vocabulary::{DType, KernelSet};
use half::f16;

use super::narrow::short;
use super::{Arithmetic, Lanes, Tiling};
use crate::Cpu;

const _: () = assert!(NeonHalf::LANES * NeonHalf::PANEL_VECTORS == KernelSet::NeonFp16.panel_width(DType::F16));

#[derive(Clone, Copy)]
pub struct NeonHalf(());

impl NeonHalf {
    #[inline(always)]
    pub fn of(cpu: Cpu) -> Self {
        assert!(cpu.set().has_half_arithmetic());
        Self(())
    }
}

#[derive(Clone, Copy)]
pub struct Octet(float16x8_t);

arithmetic!(Octet: Add::add = vaddq_f16, Sub::sub = vsubq_f16, Mul::mul = vmulq_f16);

impl Lanes for NeonHalf {
    type Element = f16;
    type Vector = Octet;

    const LANES: usize = 8;

    entry!("fp16");

    intrinsics! {
        fn splat(self, value: f32) -> Octet = {
            let four = vcvt_f16_f32(vdupq_n_f32(value));
            Octet(vcombine_f16(four, four))
        };
    }

    #[inline(always)]
    unsafe fn load_up_to(self, source: *const f16, count: usize) -> Octet {
        // SAFETY: a whole vector is read only if `count` covers it, and otherwise `count` values. All bits are a
        // float16.
        unsafe {
            Octet(if count >= 8 {
                vreinterpretq_f16_u16(vld1q_u16(source.cast()))
            } else {
                transmute::<u128, float16x8_t>(short::read(source.cast(), 2 * count))
            })
        }
    }

    #[inline(always)]
    unsafe fn store_up_to(self, vector: Octet, target: *mut f16, count: usize) {
        // SAFETY: a whole vector is written only if `count` covers it, and otherwise `count` values.
        unsafe {
            if count >= 8 {
                vst1q_u16(target.cast(), vreinterpretq_u16_f16(vector.0));
            } else {
                short::write(transmute::<float16x8_t, u128>(vector.0), target.cast(), 2 * count);
            }
        }
    }
}

impl Tiling for NeonHalf {
    const TILE_ROWS: usize = KernelSet::NeonFp16.tile_rows();
    const PANEL_VECTORS: usize = 4;

    #[inline(always)]
    unsafe fn load_splat(self, source: *const f16) -> Octet {
        // SAFETY: the caller's contract.
        Octet(unsafe { vreinterpretq_f16_u16(vld1q_dup_u16(source.cast())) })
    }

    quads_by_loops!(HALVES);
}

// A sum that overflowed both ways is NaN. These bounds replace it, so that every clamped result is finite.
impl Arithmetic for Octet {
    intrinsics! {
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(vfmaq_f16(addend.0, self.0, factor.0));
        fn at_least(self, bound: Self) -> Self = Self(vmaxnmq_f16(self.0, bound.0));
        fn at_most(self, bound: Self) -> Self = Self(vminnmq_f16(self.0, bound.0));
    }
}
