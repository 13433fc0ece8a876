//! The narrow types: float16 and bytes in memory, and the integers that bytes are summed in.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub mod short;

use half::f16;

use super::{Floats, Lanes, Simd};

/// The largest finite float16.
pub const HALF_MAX: f32 = 65504.0;

/// How floats become bytes: round, ties to even; add `zero`; and clamp to `low..=high`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Levels {
    pub zero: u8,
    pub low: u8,
    pub high: u8,
}

impl Levels {
    pub const fn around(zero: u8) -> Self {
        Self { zero, low: 0, high: 255 }
    }

    /// `low` and `high`, before `zero` is added.
    #[inline(always)]
    pub fn bounds(self) -> (f32, f32) {
        (f32::from(self.low) - f32::from(self.zero), f32::from(self.high) - f32::from(self.zero))
    }
}

/// Each `count` is the number of values to move, and may exceed what the vectors hold, unless stated.
///
/// # Safety
/// For all methods: the address is valid for as many values as are moved.
#[allow(clippy::missing_safety_doc)]
pub trait Narrow: Simd {
    /// A vector of `i32`.
    type Words: Copy;
    /// `SHORT_VECTORS * LANES` factors of nine bits and a sign.
    type Shorts: Copy;

    /// One or two.
    const SHORT_VECTORS: usize;

    unsafe fn load_halves(self, source: *const f16, count: usize) -> Self::Vector;
    unsafe fn store_halves(self, vector: Self::Vector, target: *mut f16, count: usize);

    /// Bytes less `zero`.
    unsafe fn load_bytes(self, source: *const u8, count: usize, zero: u8) -> Self::Vector;
    /// Stores the first `N` vectors, which hold no NaN. `count` reaches into the last of them, and not past it.
    unsafe fn store_bytes<const N: usize>(
        self,
        vectors: [Self::Vector; N],
        levels: Levels,
        target: *mut u8,
        count: usize,
    );

    /// As [`Self::store_bytes`], for values that round to a byte once they have `zero` added.
    #[inline(always)]
    unsafe fn store_bounded<const N: usize>(self, vectors: [Self::Vector; N], zero: u8, target: *mut u8, count: usize) {
        // SAFETY: the caller's contract.
        unsafe { self.store_bytes(vectors, Levels::around(zero), target, count) }
    }

    unsafe fn load_words(self, source: *const i32, count: usize) -> Self::Words;
    fn to_floats(self, words: Self::Words) -> Self::Vector;

    #[inline(always)]
    unsafe fn store_words(self, words: Self::Words, target: *mut i32, count: usize) {
        const { assert!(size_of::<Self::Words>() == size_of::<Self::Vector>()) };
        // SAFETY: the caller's contract; any bits are floats, and a store keeps them.
        unsafe { self.store_up_to(std::mem::transmute_copy(&words), target.cast(), count) }
    }

    /// Bytes less `zero`.
    unsafe fn load_centred(self, source: *const u8, count: usize, zero: u8) -> Self::Shorts;
    /// Words that fit in a short.
    unsafe fn load_shorts(self, source: *const i32, count: usize) -> Self::Shorts;
    /// `centred` comes from `load_centred`. Only the first `SHORT_VECTORS` sums change.
    fn add_products(self, sums: [Self::Words; 2], centred: Self::Shorts, factors: Self::Shorts) -> [Self::Words; 2];

    /// Replaces each byte of a run by its entry in a table.
    ///
    /// # Safety
    /// Both addresses are valid for `length` bytes, and are equal or apart.
    #[inline(always)]
    unsafe fn look_up(self, table: &[u8; 256], source: *const u8, target: *mut u8, length: usize) {
        // SAFETY: the caller's contract.
        unsafe { look_up_singly(table, source, target, length) }
    }
}

/// # Safety
/// As for [`Narrow::look_up`].
#[inline(always)]
unsafe fn look_up_singly(table: &[u8; 256], source: *const u8, target: *mut u8, length: usize) {
    for at in 0..length {
        // SAFETY: `at` is below `length`, for which the caller vouches.
        unsafe { *target.add(at) = table[usize::from(*source.add(at))] };
    }
}

macro_rules! converting {
    ($element:ty) => {
        type Element = $element;
        type Vector = S::Vector;

        const LANES: usize = S::LANES;

        #[inline(always)]
        fn enter<R>(self, work: impl FnOnce() -> R) -> R {
            self.0.enter(work)
        }

        #[inline(always)]
        fn splat(self, value: f32) -> S::Vector {
            self.0.splat(value)
        }
    };
}

/// Float16 in memory, and float32 in registers.
#[derive(Clone, Copy)]
pub struct Halves<S>(pub S);

impl<S: Narrow> Lanes for Halves<S> {
    converting!(f16);

    #[inline(always)]
    unsafe fn load_up_to(self, source: *const f16, count: usize) -> S::Vector {
        // SAFETY: the same contract.
        unsafe { self.0.load_halves(source, count) }
    }

    #[inline(always)]
    unsafe fn store_up_to(self, vector: S::Vector, target: *mut f16, count: usize) {
        // SAFETY: the same contract.
        unsafe { self.0.store_halves(vector, target, count) }
    }
}

impl<S: Narrow> Floats for Halves<S> {
    type Tiling = S;

    #[inline(always)]
    fn tiling(self) -> S {
        self.0
    }
}

/// Bytes in memory, and in registers float32 without their zero point.
#[derive(Clone, Copy)]
pub struct Bytes<S>(pub S, pub u8);

impl<S: Narrow> Lanes for Bytes<S> {
    converting!(u8);

    #[inline(always)]
    unsafe fn load_up_to(self, source: *const u8, count: usize) -> S::Vector {
        // SAFETY: the same contract.
        unsafe { self.0.load_bytes(source, count, self.1) }
    }

    #[inline(always)]
    unsafe fn store_up_to(self, vector: S::Vector, target: *mut u8, count: usize) {
        // SAFETY: the same contract.
        unsafe { self.0.store_bytes([vector], Levels::around(self.1), target, count.min(S::LANES)) }
    }
}
