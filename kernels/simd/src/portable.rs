//! Plain Rust, for other processors and for constant folding. It never fuses a multiply with an add, so it
//! gives the same bits on every host.

use std::array::from_fn;

use edge_vocabulary::{DType, KernelSet};

use super::{Arithmetic, Lanes, Simd, Tiling, Vector};

const LANES: usize = KernelSet::Portable.lanes();
const _: () = assert!(LANES * Portable::PANEL_VECTORS == KernelSet::Portable.panel_width(DType::F32));

#[derive(Clone, Copy)]
pub struct Portable;

#[derive(Clone, Copy)]
pub struct Array(pub [f32; LANES]);

impl Array {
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
        impl std::ops::$trait for Array {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.pairs(other, std::ops::$trait::$method))
            }
        }
    )+};
}
lanewise!(Add::add, Sub::sub, Mul::mul, Div::div);

impl Lanes for Portable {
    type Element = f32;
    type Vector = Array;

    const LANES: usize = LANES;

    #[inline(never)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Array {
        Array([value; LANES])
    }

    #[inline(always)]
    unsafe fn load_up_to(self, source: *const f32, count: usize) -> Array {
        // SAFETY: only the first `count` values are read.
        Array(from_fn(|lane| if lane < count { unsafe { *source.add(lane) } } else { 0.0 }))
    }

    #[inline(always)]
    unsafe fn store_up_to(self, vector: Array, target: *mut f32, count: usize) {
        for lane in (0..LANES).filter(|&lane| lane < count) {
            // SAFETY: only the first `count` values are written.
            unsafe { *target.add(lane) = vector.0[lane] };
        }
    }
}

impl Tiling for Portable {
    const TILE_ROWS: usize = KernelSet::Portable.tile_rows();
    const PANEL_VECTORS: usize = 2;

    #[inline(always)]
    unsafe fn load_splat(self, source: *const f32) -> Array {
        // SAFETY: the caller's contract.
        self.splat(unsafe { *source })
    }
}

impl Simd for Portable {
    const FUSES: bool = false;
    #[inline(always)]
    unsafe fn load_field(self, source: *const u32, shift: u32, mask: u32) -> Array {
        // SAFETY: the caller vouches for the words.
        Array(std::array::from_fn(|lane| (unsafe { source.add(lane).read_unaligned() } >> shift & mask) as f32))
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
}

impl Arithmetic for Array {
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
}

impl Vector for Array {
    type Mask = [bool; LANES];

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
        let a = self.0;
        let b = other.0;
        (Self([a[0], b[0], a[1], b[1]]), Self([a[2], b[2], a[3], b[3]]))
    }

    #[inline(always)]
    fn exchange(self, distance: usize) -> Self {
        Self(from_fn(|lane| self.0[(lane ^ distance) % LANES]))
    }

    #[inline(always)]
    fn fold(self, combine: impl Fn(Self, Self) -> Self) -> f32 {
        let [a, b, c, d] = self.0;
        let halves = combine(self, Self([c, d, a, b]));
        combine(halves, Self([halves.0[1]; LANES])).0[0]
    }
}
