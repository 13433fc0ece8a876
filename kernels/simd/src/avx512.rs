//! AVX-512: 32 registers of 16 lanes. The 6 x 4 tile takes 24, weights 4, and the spread input 1 or 2.

use std::arch::x86_64::*;

use edge_vocabulary::{DType, KernelSet};

use super::{Arithmetic, Lanes, Simd, Tiling, Vector};
use crate::Cpu;

const _: () = assert!(Avx512::LANES == KernelSet::Avx512.lanes());
const _: () = assert!(Avx512::LANES * Avx512::PANEL_VECTORS == KernelSet::Avx512.panel_width(DType::F32));

#[derive(Clone, Copy)]
pub struct Avx512(());

impl Avx512 {
    #[inline(always)]
    pub fn of(cpu: Cpu) -> Self {
        assert!(matches!(cpu.set(), KernelSet::Avx512 | KernelSet::Avx512Vnni));
        Self(())
    }
}

#[derive(Clone, Copy)]
pub struct Zmm(pub __m512);

arithmetic!(Zmm: Add::add = _mm512_add_ps, Sub::sub = _mm512_sub_ps, Mul::mul = _mm512_mul_ps, Div::div = _mm512_div_ps);

#[inline(always)]
pub fn first_lanes(count: usize) -> __mmask16 {
    ((1u32 << count) - 1) as __mmask16
}

impl Lanes for Avx512 {
    type Element = f32;
    type Vector = Zmm;

    const LANES: usize = 16;

    entry!("avx512f,avx512bw,avx512vl,avx2,fma,f16c");

    intrinsics! { fn splat(self, value: f32) -> Zmm = Zmm(_mm512_set1_ps(value)); }

    #[inline(always)]
    unsafe fn load_up_to(self, source: *const f32, count: usize) -> Zmm {
        // SAFETY: the caller's contract; lanes that are masked off are not read.
        Zmm(unsafe {
            if count >= 16 { _mm512_loadu_ps(source) } else { _mm512_maskz_loadu_ps(first_lanes(count), source) }
        })
    }

    #[inline(always)]
    unsafe fn store_up_to(self, vector: Zmm, target: *mut f32, count: usize) {
        // SAFETY: the caller's contract; lanes that are masked off are not written.
        unsafe {
            if count >= 16 {
                _mm512_storeu_ps(target, vector.0)
            } else {
                _mm512_mask_storeu_ps(target, first_lanes(count), vector.0)
            }
        }
    }
}

impl Tiling for Avx512 {
    const TILE_ROWS: usize = KernelSet::Avx512.tile_rows();
    const THIN_TILE_ROWS: usize = 10;
    const PANEL_VECTORS: usize = 4;

    #[inline(always)]
    unsafe fn load_splat(self, source: *const f32) -> Zmm {
        // SAFETY: the caller's contract.
        self.splat(unsafe { *source })
    }
}

impl Simd for Avx512 {
    #[inline(always)]
    unsafe fn load_field(self, source: *const u32, shift: u32, mask: u32) -> Zmm {
        // SAFETY: the caller vouches for the words.
        unsafe {
            let moved = _mm512_srl_epi32(_mm512_loadu_si512(source.cast()), _mm_cvtsi32_si128(shift as i32));
            Zmm(_mm512_cvtepi32_ps(_mm512_and_si512(moved, _mm512_set1_epi32(mask as i32))))
        }
    }

    #[inline(always)]
    unsafe fn transpose_4x4(self, source: *const f32, source_stride: isize, target: *mut f32, target_stride: isize) {
        // SAFETY: the same contract.
        unsafe { super::avx2::transpose_4x4(source, source_stride, target, target_stride) }
    }
}

impl Arithmetic for Zmm {
    intrinsics! {
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm512_fmadd_ps(self.0, factor.0, addend.0));
        fn at_least(self, bound: Self) -> Self = Self(_mm512_max_ps(bound.0, self.0));
        fn at_most(self, bound: Self) -> Self = Self(_mm512_min_ps(bound.0, self.0));
    }
}

impl Vector for Zmm {
    type Mask = __mmask16;

    intrinsics! {
        fn sqrt(self) -> Self = Self(_mm512_sqrt_ps(self.0));
        fn abs(self) -> Self = Self(_mm512_abs_ps(self.0));
        fn floor(self) -> Self = Self(_mm512_roundscale_ps::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(self.0));
        fn round(self) -> Self =
            Self(_mm512_roundscale_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0));
        fn less(self, other: Self) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0);
        fn less_equal(self, other: Self) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_LE_OQ>(self.0, other.0);
        fn equal(self, other: Self) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0);
        fn select(mask: __mmask16, chosen: Self, otherwise: Self) -> Self =
            Self(_mm512_mask_blend_ps(mask, otherwise.0, chosen.0));
        fn shift_into_exponent(self) -> Self =
            Self(_mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(self.0))));
        fn split_exponent(self) -> (Self, Self) = {
            let bits = _mm512_castps_si512(self.0);
            let fraction = _mm512_and_si512(bits, _mm512_set1_epi32(0x007f_ffff));
            let mantissa = _mm512_castsi512_ps(_mm512_or_si512(fraction, _mm512_set1_epi32(0x3f80_0000)));
            let biased = _mm512_cvtepi32_ps(_mm512_srli_epi32::<23>(bits));
            (Self(mantissa), Self(_mm512_sub_ps(biased, _mm512_set1_ps(127.0))))
        };
        fn zip(self, other: Self) -> (Self, Self) = {
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
            (Self(_mm512_permutex2var_ps(self.0, low, other.0)), Self(_mm512_permutex2var_ps(self.0, high, other.0)))
        };
        fn exchange(self, distance: usize) -> Self = {
            let lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
            Self(_mm512_permutexvar_ps(_mm512_xor_si512(lanes, _mm512_set1_epi32(distance as i32)), self.0))
        };
        fn fold(self, combine: impl Fn(Self, Self) -> Self) -> f32 = {
            let eight = combine(self, Self(_mm512_shuffle_f32x4::<0b01_00_11_10>(self.0, self.0)));
            let four = combine(eight, Self(_mm512_shuffle_f32x4::<0b10_11_00_01>(eight.0, eight.0)));
            let two = combine(four, Self(_mm512_permute_ps::<0b01_00_11_10>(four.0)));
            _mm512_cvtss_f32(combine(two, Self(_mm512_movehdup_ps(two.0))).0)
        };
    }
}
