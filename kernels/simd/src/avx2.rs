//! AVX2 with FMA: 16 registers of 8 lanes. The 6 x 2 tile takes 12, weights 2, and the spread input 1 or 2.

use std::arch::x86_64::*;

use edge_vocabulary::{DType, KernelSet};

use super::{Arithmetic, Lanes, Simd, Tiling, Vector};
use crate::Cpu;

const _: () = assert!(Avx2::LANES == KernelSet::Avx2.lanes());
const _: () = assert!(Avx2::LANES * Avx2::PANEL_VECTORS == KernelSet::Avx2.panel_width(DType::F32));

#[derive(Clone, Copy)]
pub struct Avx2(());

impl Avx2 {
    #[inline(always)]
    pub fn of(cpu: Cpu) -> Self {
        assert!(matches!(cpu.set(), KernelSet::Avx2 | KernelSet::Avx512 | KernelSet::Avx512Vnni));
        Self(())
    }
}

#[derive(Clone, Copy)]
pub struct Ymm(pub __m256);

arithmetic!(Ymm: Add::add = _mm256_add_ps, Sub::sub = _mm256_sub_ps, Mul::mul = _mm256_mul_ps, Div::div = _mm256_div_ps);

/// # Safety
/// As for [`Simd::transpose_4x4`].
#[inline(always)]
pub unsafe fn transpose_4x4(source: *const f32, source_stride: isize, target: *mut f32, target_stride: isize) {
    // SAFETY: SSE is part of x86-64, and the caller vouches for the rows.
    unsafe {
        let [mut a, mut b, mut c, mut d] = [0, 1, 2, 3].map(|row| _mm_loadu_ps(source.offset(row * source_stride)));
        _MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d);
        for (row, vector) in (0..).zip([a, b, c, d]) {
            _mm_storeu_ps(target.offset(row * target_stride), vector);
        }
    }
}

impl Lanes for Avx2 {
    type Element = f32;
    type Vector = Ymm;

    const LANES: usize = 8;

    entry!("avx2,fma,f16c");

    intrinsics! { fn splat(self, value: f32) -> Ymm = Ymm(_mm256_set1_ps(value)); }

    #[inline(always)]
    unsafe fn load_up_to(self, source: *const f32, count: usize) -> Ymm {
        // SAFETY: the caller's contract; lanes that are masked off are not read.
        unsafe {
            if count >= 8 {
                return Ymm(_mm256_loadu_ps(source));
            }
            let mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
            Ymm(_mm256_maskload_ps(source, mask))
        }
    }

    #[inline(always)]
    unsafe fn store_up_to(self, vector: Ymm, target: *mut f32, count: usize) {
        // SAFETY: the pieces add up to `count` values.
        unsafe {
            if count >= 8 {
                return _mm256_storeu_ps(target, vector.0);
            }
            // In pieces, because a masked store takes dozens of cycles on AMD cores.
            let mut rest = _mm256_castps256_ps128(vector.0);
            let mut target = target;
            if count & 4 != 0 {
                _mm_storeu_ps(target, rest);
                rest = _mm256_extractf128_ps::<1>(vector.0);
                target = target.add(4);
            }
            if count & 2 != 0 {
                _mm_storeu_si64(target.cast(), _mm_castps_si128(rest));
                rest = _mm_movehl_ps(rest, rest);
                target = target.add(2);
            }
            if count & 1 != 0 {
                _mm_store_ss(target, rest);
            }
        }
    }
}

impl Tiling for Avx2 {
    const TILE_ROWS: usize = KernelSet::Avx2.tile_rows();
    const PANEL_VECTORS: usize = 2;

    #[inline(always)]
    unsafe fn load_splat(self, source: *const f32) -> Ymm {
        // SAFETY: the caller's contract.
        self.splat(unsafe { *source })
    }
}

impl Simd for Avx2 {
    #[inline(always)]
    unsafe fn load_field(self, source: *const u32, shift: u32, mask: u32) -> Ymm {
        // SAFETY: the caller vouches for the words.
        unsafe {
            let moved = _mm256_srl_epi32(_mm256_loadu_si256(source.cast()), _mm_cvtsi32_si128(shift as i32));
            Ymm(_mm256_cvtepi32_ps(_mm256_and_si256(moved, _mm256_set1_epi32(mask as i32))))
        }
    }

    #[inline(always)]
    unsafe fn transpose_4x4(self, source: *const f32, source_stride: isize, target: *mut f32, target_stride: isize) {
        // SAFETY: the same contract.
        unsafe { transpose_4x4(source, source_stride, target, target_stride) }
    }
}

impl Arithmetic for Ymm {
    intrinsics! {
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm256_fmadd_ps(self.0, factor.0, addend.0));
        fn at_least(self, bound: Self) -> Self = Self(_mm256_max_ps(bound.0, self.0));
        fn at_most(self, bound: Self) -> Self = Self(_mm256_min_ps(bound.0, self.0));
    }
}

impl Vector for Ymm {
    type Mask = __m256;

    intrinsics! {
        fn sqrt(self) -> Self = Self(_mm256_sqrt_ps(self.0));
        fn abs(self) -> Self = Self(_mm256_andnot_ps(_mm256_set1_ps(-0.0), self.0));
        fn floor(self) -> Self = Self(_mm256_floor_ps(self.0));
        fn round(self) -> Self = Self(_mm256_round_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0));
        fn less(self, other: Self) -> __m256 = _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0);
        fn less_equal(self, other: Self) -> __m256 = _mm256_cmp_ps::<_CMP_LE_OQ>(self.0, other.0);
        fn equal(self, other: Self) -> __m256 = _mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, other.0);
        fn select(mask: __m256, chosen: Self, otherwise: Self) -> Self =
            Self(_mm256_blendv_ps(otherwise.0, chosen.0, mask));
        fn shift_into_exponent(self) -> Self =
            Self(_mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(self.0))));
        fn split_exponent(self) -> (Self, Self) = {
            let fraction = _mm256_and_ps(self.0, _mm256_castsi256_ps(_mm256_set1_epi32(0x007f_ffff)));
            let biased = _mm256_cvtepi32_ps(_mm256_srli_epi32::<23>(_mm256_castps_si256(self.0)));
            (Self(_mm256_or_ps(fraction, _mm256_set1_ps(1.0))), Self(_mm256_sub_ps(biased, _mm256_set1_ps(127.0))))
        };
        fn zip(self, other: Self) -> (Self, Self) = {
            let low = _mm256_unpacklo_ps(self.0, other.0);
            let high = _mm256_unpackhi_ps(self.0, other.0);
            (Self(_mm256_permute2f128_ps::<0x20>(low, high)), Self(_mm256_permute2f128_ps::<0x31>(low, high)))
        };
        fn exchange(self, distance: usize) -> Self = {
            let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            Self(_mm256_permutevar8x32_ps(self.0, _mm256_xor_si256(lanes, _mm256_set1_epi32(distance as i32))))
        };
        fn fold(self, combine: impl Fn(Self, Self) -> Self) -> f32 = {
            let four = combine(self, Self(_mm256_permute2f128_ps::<1>(self.0, self.0)));
            let two = combine(four, Self(_mm256_permute_ps::<0b01_00_11_10>(four.0)));
            _mm256_cvtss_f32(combine(two, Self(_mm256_movehdup_ps(two.0))).0)
        };
    }
}
