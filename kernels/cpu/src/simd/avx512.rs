//! AVX-512F: 32 registers of 16 lanes. The 6 x 4 tile takes 24, weights 4, and the spread input 1 or 2.

use std::arch::x86_64::*;

use super::{Simd, Vector};
use crate::{Cpu, KernelSet};

const _: () = assert!(Avx512::LANES * Avx512::PANEL_VECTORS == KernelSet::Avx512.panel_width());

#[derive(Clone, Copy)]
pub(crate) struct Avx512(());

impl Avx512 {
    #[inline(always)]
    pub fn of(cpu: Cpu) -> Self {
        assert!(matches!(cpu.set(), KernelSet::Avx512 | KernelSet::Avx512Vnni));
        Self(())
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Zmm(__m512);

arithmetic!(Zmm: Add::add = _mm512_add_ps, Sub::sub = _mm512_sub_ps, Mul::mul = _mm512_mul_ps, Div::div = _mm512_div_ps);

#[inline(always)]
fn first_lanes(count: usize) -> __mmask16 {
    ((1u32 << count) - 1) as __mmask16
}

impl Simd for Avx512 {
    type Vector = Zmm;
    type Quad = *const f32;

    const LANES: usize = 16;
    const TILE_ROWS: usize = 6;
    const PANEL_VECTORS: usize = 4;

    #[inline(always)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        /// # Safety
        /// The processor has these features.
        #[target_feature(enable = "avx512f,avx2,fma")]
        fn compiled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // Code without the features cannot inline code that has them.
        #[inline(never)]
        fn boundary<R>(_: Avx512, work: impl FnOnce() -> R) -> R {
            // SAFETY: the token proves the features.
            unsafe { compiled(work) }
        }
        boundary(self, work)
    }

    intrinsics! {
        fn splat(self, value: f32) -> Zmm = Zmm(_mm512_set1_ps(value));
        fn prefetch(self, address: *const f32) -> () = _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }

    #[inline(always)]
    unsafe fn load(self, source: *const f32) -> Zmm {
        // SAFETY: the caller's contract.
        Zmm(unsafe { _mm512_loadu_ps(source) })
    }

    #[inline(always)]
    unsafe fn load_first(self, source: *const f32, count: usize) -> Zmm {
        // SAFETY: lanes from `count` on are masked off, and are not read.
        Zmm(unsafe { _mm512_maskz_loadu_ps(first_lanes(count), source) })
    }

    #[inline(always)]
    unsafe fn load_quad(self, source: *const f32) -> *const f32 {
        source
    }

    #[inline(always)]
    unsafe fn spread<const INDEX: i32>(self, quad: *const f32) -> Zmm {
        // SAFETY: the caller's contract.
        self.splat(unsafe { *quad.add(INDEX as usize) })
    }

    #[inline(always)]
    unsafe fn transpose_4x4(self, source: *const f32, source_stride: isize, target: *mut f32, target_stride: isize) {
        // SAFETY: the same contract.
        unsafe { super::avx2::transpose_4x4(source, source_stride, target, target_stride) }
    }
}

impl Vector for Zmm {
    type Mask = __mmask16;

    #[inline(always)]
    unsafe fn store(self, target: *mut f32) {
        // SAFETY: the caller's contract.
        unsafe { _mm512_storeu_ps(target, self.0) }
    }

    #[inline(always)]
    unsafe fn store_first(self, target: *mut f32, count: usize) {
        // SAFETY: lanes from `count` on are masked off, and are not written.
        unsafe { _mm512_mask_storeu_ps(target, first_lanes(count), self.0) }
    }

    intrinsics! {
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm512_fmadd_ps(self.0, factor.0, addend.0));
        fn at_least(self, bound: Self) -> Self = Self(_mm512_max_ps(bound.0, self.0));
        fn at_most(self, bound: Self) -> Self = Self(_mm512_min_ps(bound.0, self.0));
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
        fn fold(self, combine: impl Fn(Self, Self) -> Self) -> f32 = {
            let eight = combine(self, Self(_mm512_shuffle_f32x4::<0b01_00_11_10>(self.0, self.0)));
            let four = combine(eight, Self(_mm512_shuffle_f32x4::<0b10_11_00_01>(eight.0, eight.0)));
            let two = combine(four, Self(_mm512_permute_ps::<0b01_00_11_10>(four.0)));
            _mm512_cvtss_f32(combine(two, Self(_mm512_movehdup_ps(two.0))).0)
        };
    }
}
