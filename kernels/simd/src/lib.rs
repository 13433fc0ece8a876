//! The one SIMD abstraction. Algorithms are generic over these traits and `#[inline(always)]`, so that they are
//! compiled inside [`Lanes::enter`], where the instruction set is switched on.
//!
//! **Internal to `edge-engine`: no stable interface.**

use std::ops::{Add, Div, Mul, Sub};

#[doc(hidden)]
pub use edge_vocabulary::{Core, DType, KernelSet};

pub use crate::cpu::Cpu;
pub use crate::float_mode::{Subnormals, current_subnormals, in_float_mode};

/// Writes methods whose bodies are register-only intrinsics.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[macro_export]
macro_rules! intrinsics {
    ($(fn $name:ident($($arguments:tt)*) -> $result:ty = $body:expr;)+) => {$(
        #[inline(always)]
        #[allow(clippy::macro_metavars_in_unsafe, reason = "it is exported only for the integer back ends")]
        fn $name($($arguments)*) -> $result {
            // SAFETY: tokens and vectors exist only on a processor that has their instructions.
            unsafe { $body }
        }
    )+};
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[macro_export]
macro_rules! arithmetic {
    ($vector:ty: $($trait:ident::$method:ident = $intrinsic:ident),+) => {$(
        impl std::ops::$trait for $vector {
            type Output = Self;
            intrinsics! { fn $method(self, other: Self) -> Self = Self($intrinsic(self.0, other.0)); }
        }
    )+};
}

/// Writes `enter` for a token that proves these features.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[macro_export]
macro_rules! entry {
    ($features:literal) => {
        // Code without the features cannot inline code that has them.
        #[inline(never)]
        fn enter<R>(self, work: impl FnOnce() -> R) -> R {
            /// # Safety
            /// The processor has these features.
            #[target_feature(enable = $features)]
            fn compiled<R>(work: impl FnOnce() -> R) -> R {
                work()
            }
            // SAFETY: the token proves the features.
            unsafe { compiled(work) }
        }
    };
}

#[cfg(target_arch = "aarch64")]
#[macro_use]
pub mod neon_loops;
#[cfg(target_arch = "aarch64")]
pub mod neon_nibbles;

#[cfg(target_arch = "x86_64")]
pub mod avx2;
#[cfg(target_arch = "x86_64")]
pub mod avx512;
mod cpu;
mod float_mode;
pub mod math;
pub mod narrow;
#[cfg(target_arch = "aarch64")]
pub mod neon;
#[cfg(target_arch = "aarch64")]
pub mod neon_depthwise;
#[cfg(target_arch = "aarch64")]
pub mod neon_half;
pub mod portable;

const CACHE_LINE: usize = 64;

/// The most lanes of any back end.
pub const MAX_LANES: usize = 16;

/// Evaluates `$body` with `$simd` bound to the back end of `$cpu`, in a function of its own.
#[macro_export]
macro_rules! with_simd {
    ($cpu:expr, $simd:ident => $body:expr) => {
        match $cpu.set() {
            #[cfg(target_arch = "x86_64")]
            $crate::KernelSet::Avx2 => $crate::with_simd!(@enter $crate::avx2::Avx2::of($cpu), $simd => $body),
            #[cfg(target_arch = "x86_64")]
            $crate::KernelSet::Avx512 | $crate::KernelSet::Avx512Vnni => {
                $crate::with_simd!(@enter $crate::avx512::Avx512::of($cpu), $simd => $body)
            }
            #[cfg(target_arch = "aarch64")]
            set if set != $crate::KernelSet::Portable => $crate::with_simd!(@enter $crate::neon::Neon, $simd => $body),
            _ if $crate::KernelSet::HAS_PORTABLE => $crate::with_simd!(@enter $crate::portable::Portable, $simd => $body),
            _ => unreachable!(),
        }
    };
    (@enter $token:expr, $simd:ident => $body:expr) => {{
        let $simd = $token;
        $crate::Lanes::enter($simd, #[inline(always)] || $body)
    }};
}

/// As [`with_simd`], with `$lanes` bound to the [`Floats`] that serve `$dtype`, which is float32 or float16.
#[macro_export]
macro_rules! with_floats {
    ($cpu:expr, $dtype:expr, $lanes:ident => $body:expr) => {
        match $dtype {
            $crate::DType::F32 => $crate::with_simd!($cpu, $lanes => $body),
            #[cfg(target_arch = "aarch64")]
            _ if $cpu.set().has_half_arithmetic() => {
                $crate::with_simd!(@enter $crate::neon_half::NeonHalf::of($cpu), $lanes => $body)
            }
            _ => $crate::with_simd!($cpu, s => {
                let $lanes = $crate::narrow::Halves(s);
                $body
            }),
        }
    };
}

/// A token that moves elements of one type between memory and vectors.
pub trait Lanes: Copy {
    type Element: Copy;
    type Vector: Arithmetic;

    const LANES: usize;

    /// Calls `work` in a function that is compiled for this instruction set and is not inlined.
    fn enter<R>(self, work: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::Vector;

    /// Loads `count` values, or a whole vector if there are that many. Any other lanes are zero.
    ///
    /// # Safety
    /// `source` is valid for that many values.
    unsafe fn load_up_to(self, source: *const Self::Element, count: usize) -> Self::Vector;

    /// # Safety
    /// `target` is valid for `count` values, or for `LANES` if that is fewer.
    unsafe fn store_up_to(self, vector: Self::Vector, target: *mut Self::Element, count: usize);

    /// # Safety
    /// `source` is valid for `LANES` values.
    #[inline(always)]
    unsafe fn load(self, source: *const Self::Element) -> Self::Vector {
        // SAFETY: the caller's contract.
        unsafe { self.load_up_to(source, Self::LANES) }
    }

    /// # Safety
    /// `target` is valid for `LANES` values.
    #[inline(always)]
    unsafe fn store(self, vector: Self::Vector, target: *mut Self::Element) {
        // SAFETY: the caller's contract.
        unsafe { self.store_up_to(vector, target, Self::LANES) }
    }

    /// Calls `work(start, count)` for each vector of `0..length`. `count` is a constant for the whole ones.
    #[inline(always)]
    fn for_vectors(self, length: usize, mut work: impl FnMut(usize, usize)) {
        let whole = length - length % Self::LANES;
        let mut start = 0;
        while start < whole {
            work(start, Self::LANES);
            start += Self::LANES;
        }
        if whole < length {
            work(whole, length % Self::LANES);
        }
    }
}

/// Lanes that compute in the type that they store, and so can feed the matrix product's register tile.
pub trait Tiling: Lanes {
    /// The register tile is `TILE_ROWS` by `PANEL_VECTORS` vectors.
    const TILE_ROWS: usize;
    const PANEL_VECTORS: usize;
    /// The height of a tile of one vector, which needs more rows to hide the latency of its additions.
    const THIN_TILE_ROWS: usize = Self::TILE_ROWS;

    /// # Safety
    /// `source` is valid for one value.
    unsafe fn load_splat(self, source: *const Self::Element) -> Self::Vector;

    /// The product's inner loop. Adds `4 * quads` terms to a tile, in the schedule for this kind of core.
    /// Meanwhile it fetches a quarter as many weights from `upcoming`.
    ///
    /// # Safety
    /// `quads` is not zero. Each source has that many values, and `weights` that many rows of a panel. The tile is no
    /// larger than the back end's.
    #[inline(always)]
    unsafe fn add_quads<const ROWS: usize, const VECTORS: usize>(
        self,
        _: Core,
        sums: &mut [[Self::Vector; VECTORS]; ROWS],
        sources: [*const Self::Element; ROWS],
        mut weights: *const Self::Element,
        quads: usize,
        upcoming: *const Self::Element,
    ) {
        debug_assert!(quads > 0 && VECTORS <= Self::PANEL_VECTORS);
        let width = Self::LANES * Self::PANEL_VECTORS;
        // SAFETY: the terms end at `4 * quads`, and the caller has that many values in each source and rows of `width`
        // weights. `upcoming` is only prefetched.
        unsafe {
            for quad in 0..quads {
                for line in 0..(width * size_of::<Self::Element>()).div_ceil(CACHE_LINE) {
                    prefetch(upcoming.wrapping_add(quad * width).wrapping_byte_add(line * CACHE_LINE));
                }
                accumulate(self, sums, &sources, 4 * quad, weights);
                accumulate(self, sums, &sources, 4 * quad + 1, weights.add(width));
                accumulate(self, sums, &sources, 4 * quad + 2, weights.add(2 * width));
                accumulate(self, sums, &sources, 4 * quad + 3, weights.add(3 * width));
                weights = weights.add(4 * width);
            }
        }
    }
}

/// Lanes of float32 or float16, with the tiling that computes for them.
pub trait Floats: Lanes {
    type Tiling: Tiling<Vector = Self::Vector>;

    /// Whether the tiling's elements are wider than the stored ones.
    const WIDENS: bool = size_of::<Self::Element>() < size_of::<<Self::Tiling as Lanes>::Element>();

    fn tiling(self) -> Self::Tiling;
}

impl<T: Tiling> Floats for T {
    type Tiling = T;

    #[inline(always)]
    fn tiling(self) -> T {
        self
    }
}

/// Hints that `address`, which may be invalid, will be read after a while.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
    let _elsewhere = address;
}

/// A token for one instruction set, with all that it does in float32.
pub trait Simd: Tiling<Element = f32, Vector: Vector> {
    /// Whether `mul_add` rounds only once.
    const FUSES: bool = true;
    /// Transposes four rows of four 32-bit words.
    ///
    /// # Safety
    /// Both addresses are valid for four such rows, the given strides apart.
    unsafe fn transpose_4x4(self, source: *const f32, source_stride: isize, target: *mut f32, target_stride: isize);

    /// `word >> shift & mask` for each of a vector of words. The mask leaves the highest bit out.
    ///
    /// # Safety
    /// `source` is valid for `LANES` words, at any alignment.
    unsafe fn load_field(self, source: *const u32, shift: u32, mask: u32) -> Self::Vector;

    /// `vector` in the first `count` lanes and `rest` in the others.
    #[inline(always)]
    fn keep_first(self, vector: Self::Vector, count: usize, rest: Self::Vector) -> Self::Vector {
        const INDICES: [f32; MAX_LANES] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
        if count >= Self::LANES {
            return vector;
        }
        // SAFETY: the table covers the widest vector.
        let indices = unsafe { self.load(INDICES.as_ptr()) };
        Vector::select(indices.less(self.splat(count as f32)), vector, rest)
    }
}

/// What convolution and pooling need of a vector.
pub trait Arithmetic: Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> {
    /// `self * factor + addend`.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// The larger of the two. In float32, a NaN in `self` survives; one in `bound` may not.
    fn at_least(self, bound: Self) -> Self;
    /// The smaller of the two, with NaN as in `at_least`.
    fn at_most(self, bound: Self) -> Self;

    /// The larger of the two, or `self` where `other` is NaN.
    #[inline(always)]
    fn raised_by_numbers(self, other: Self) -> Self {
        self.at_least(other)
    }
}

pub trait Vector: Arithmetic + Div<Output = Self> {
    type Mask: Copy;

    fn sqrt(self) -> Self;
    fn abs(self) -> Self;
    fn floor(self) -> Self;
    /// To the nearest integer, ties to even.
    fn round(self) -> Self;

    fn less(self, other: Self) -> Self::Mask;
    fn less_equal(self, other: Self) -> Self::Mask;
    fn equal(self, other: Self) -> Self::Mask;
    fn select(mask: Self::Mask, chosen: Self, otherwise: Self) -> Self;

    /// Moves the low nine bits into the sign and exponent fields, and clears the rest.
    fn shift_into_exponent(self) -> Self;
    /// For a positive normal number, the `m` in `[1, 2)` and the `e` for which it is `m * 2^e`.
    fn split_exponent(self) -> (Self, Self);

    /// The lanes of the two in turns, as a low and a high half.
    fn zip(self, other: Self) -> (Self, Self);
    /// Each lane takes the one whose number differs in the bits of `distance`, which is less than the lanes.
    fn exchange(self, distance: usize) -> Self;
    /// Combines all lanes pairwise.
    fn fold(self, combine: impl Fn(Self, Self) -> Self) -> f32;

    /// The larger of the two, or NaN if either is.
    #[inline(always)]
    fn maximum(self, other: Self) -> Self {
        Self::select(other.equal(other), self.at_least(other), other)
    }

    /// The smaller of the two, or NaN if either is.
    #[inline(always)]
    fn minimum(self, other: Self) -> Self {
        Self::select(other.equal(other), self.at_most(other), other)
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        self.fold(
            #[inline(always)]
            |a, b| a + b,
        )
    }
}

/// Adds the outer product of value `k` of each row and one row of weights.
///
/// # Safety
/// Each source has that value, and `weights` is valid for `VECTORS` vectors.
#[inline(always)]
pub unsafe fn accumulate<E, S: Tiling<Element = E>, const ROWS: usize, const VECTORS: usize>(
    s: S,
    sums: &mut [[S::Vector; VECTORS]; ROWS],
    sources: &[*const E; ROWS],
    k: usize,
    weights: *const E,
) {
    // SAFETY: the caller vouches for value `k` of each source, and for the `VECTORS` vectors that `load_row` reads.
    unsafe {
        let weights: [_; VECTORS] = load_row(s, weights, S::LANES);
        for r in 0..ROWS {
            let value = s.load_splat(sources[r].add(k));
            for v in 0..VECTORS {
                sums[r][v] = weights[v].mul_add(value, sums[r][v]);
            }
        }
    }
}

/// # Safety
/// `source` is valid for `VECTORS - 1` whole vectors and `last_lanes` more values.
#[inline(always)]
pub unsafe fn load_row<E, S: Tiling<Element = E>, const VECTORS: usize>(
    s: S,
    source: *const E,
    last_lanes: usize,
) -> [S::Vector; VECTORS] {
    let mut row = [s.splat(0.0); VECTORS];
    for v in 0..VECTORS {
        let count = if v + 1 < VECTORS { S::LANES } else { last_lanes };
        // SAFETY: the last load ends `last_lanes` past `VECTORS - 1` vectors, which is what the caller vouches for.
        row[v] = unsafe { s.load_up_to(source.add(v * S::LANES), count) };
    }
    row
}
