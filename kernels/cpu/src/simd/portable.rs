//! Plain Rust, for other processors and for constant folding. It never fuses a multiply with an add, so it
//! gives the same bits on every host.

use std::array::from_fn;

use super::{Simd, Vector};
use crate::KernelSet;

const LANES: usize = 4;
const _: () = assert!(LANES * Portable::PANEL_VECTORS == KernelSet::Portable.panel_width());

#[derive(Clone, Copy)]
pub(crate) struct Portable;

#[derive(Clone, Copy)]
pub(crate) struct Lanes([f32; LANES]);

impl Lanes {
    #[inline(always)]
    fn each(self, function: impl Fn(f32) -> f32) -> Self {
        Self(from_fn(|lane| function(self.0[lane])))
    }

    #[inline(always)]
    fn pairs<T>(self, other: Self, function: impl Fn(f32, f32) -> T) -> [T; LANES] {
        from_fn(|lane| function(self.0[lane], other.0[lane]))
    }
}

macro_rules! lanewise {
    ($($trait:ident::$method:ident),+) => {$(
        impl std::ops::$trait for Lanes {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.pairs(other, std::ops::$trait::$method))
            }
        }
    )+};
}
lanewise!(Add::add, Sub::sub, Mul::mul, Div::div);

impl Simd for Portable {
    type Vector = Lanes;
    type Quad = *const f32;

    const LANES: usize = LANES;
    const TILE_ROWS: usize = 4;
    const PANEL_VECTORS: usize = 2;

    #[inline(never)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Lanes {
        Lanes([value; LANES])
    }

    #[inline(always)]
    unsafe fn load(self, source: *const f32) -> Lanes {
        // SAFETY: the caller's contract.
        Lanes(unsafe { source.cast::<[f32; LANES]>().read() })
    }

    #[inline(always)]
    unsafe fn load_first(self, source: *const f32, count: usize) -> Lanes {
        // SAFETY: only the first `count` values are read.
        Lanes(from_fn(|lane| if lane < count { unsafe { *source.add(lane) } } else { 0.0 }))
    }

    #[inline(always)]
    unsafe fn load_quad(self, source: *const f32) -> *const f32 {
        source
    }

    #[inline(always)]
    unsafe fn spread<const INDEX: i32>(self, quad: *const f32) -> Lanes {
        // SAFETY: the caller's contract.
        self.splat(unsafe { *quad.add(INDEX as usize) })
    }

    #[inline(always)]
    unsafe fn transpose_4x4(self, source: *const f32, source_stride: isize, target: *mut f32, target_stride: isize) {
        for row in 0..4 {
            for column in 0..4 {
                // SAFETY: both are inside the caller's four rows of four.
                unsafe { *target.offset(column * target_stride + row) = *source.offset(row * source_stride + column) };
            }
        }
    }

    #[inline(always)]
    fn prefetch(self, _: *const f32) {}
}

impl Vector for Lanes {
    type Mask = [bool; LANES];

    #[inline(always)]
    unsafe fn store(self, target: *mut f32) {
        // SAFETY: the caller's contract.
        unsafe { target.cast::<[f32; LANES]>().write(self.0) }
    }

    #[inline(always)]
    unsafe fn store_first(self, target: *mut f32, count: usize) {
        for lane in (0..LANES).filter(|&lane| lane < count) {
            // SAFETY: only the first `count` values are written.
            unsafe { *target.add(lane) = self.0[lane] };
        }
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        self * factor + addend
    }

    #[inline(always)]
    fn at_least(self, bound: Self) -> Self {
        Self(self.pairs(bound, |value, bound| if bound > value { bound } else { value }))
    }

    #[inline(always)]
    fn at_most(self, bound: Self) -> Self {
        Self(self.pairs(bound, |value, bound| if bound < value { bound } else { value }))
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        self.each(f32::sqrt)
    }

    #[inline(always)]
    fn abs(self) -> Self {
        self.each(f32::abs)
    }

    #[inline(always)]
    fn floor(self) -> Self {
        self.each(f32::floor)
    }

    #[inline(always)]
    fn round(self) -> Self {
        self.each(f32::round_ties_even)
    }

    #[inline(always)]
    fn less(self, other: Self) -> Self::Mask {
        self.pairs(other, |a, b| a < b)
    }

    #[inline(always)]
    fn less_equal(self, other: Self) -> Self::Mask {
        self.pairs(other, |a, b| a <= b)
    }

    #[inline(always)]
    fn equal(self, other: Self) -> Self::Mask {
        self.pairs(other, |a, b| a == b)
    }

    #[inline(always)]
    fn select(mask: Self::Mask, chosen: Self, otherwise: Self) -> Self {
        Self(from_fn(|lane| if mask[lane] { chosen.0[lane] } else { otherwise.0[lane] }))
    }

    #[inline(always)]
    fn shift_into_exponent(self) -> Self {
        self.each(|value| f32::from_bits(value.to_bits() << 23))
    }

    #[inline(always)]
    fn split_exponent(self) -> (Self, Self) {
        let mantissa = self.each(|value| f32::from_bits(value.to_bits() & 0x007f_ffff | 0x3f80_0000));
        (mantissa, self.each(|value| (value.to_bits() >> 23) as f32 - 127.0))
    }

    #[inline(always)]
    fn zip(self, other: Self) -> (Self, Self) {
        let (a, b) = (self.0, other.0);
        (Self([a[0], b[0], a[1], b[1]]), Self([a[2], b[2], a[3], b[3]]))
    }

    #[inline(always)]
    fn fold(self, combine: impl Fn(Self, Self) -> Self) -> f32 {
        let [a, b, c, d] = self.0;
        let halves = combine(self, Self([c, d, a, b]));
        combine(halves, Self([halves.0[1]; LANES])).0[0]
    }
}
