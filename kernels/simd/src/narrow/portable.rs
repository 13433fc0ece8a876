use std::array::from_fn;

use half::f16;

use super::{Levels, Narrow};
use crate::portable::{Array, Portable};

type Words = [i32; 4];

/// # Safety
/// `source` is valid for `count` values, or for four if that is fewer.
#[inline(always)]
unsafe fn read<T: Copy + Default>(source: *const T, count: usize) -> [T; 4] {
    // SAFETY: only lanes below `count` are read.
    from_fn(|lane| if lane < count { unsafe { *source.add(lane) } } else { T::default() })
}

impl Narrow for Portable {
    type Words = Words;
    type Shorts = Words;

    const SHORT_VECTORS: usize = 1;

    #[inline(never)]
    unsafe fn load_halves(self, source: *const f16, count: usize) -> Array {
        // SAFETY: the caller's contract.
        unsafe { Array(read(source, count).map(f16::to_f32_const)) }
    }

    #[inline(never)]
    unsafe fn store_halves(self, vector: Array, target: *mut f16, count: usize) {
        for lane in 0..count.min(4) {
            // SAFETY: only lanes below `count` are written.
            unsafe { *target.add(lane) = f16::from_f32_const(vector.0[lane]) };
        }
    }

    #[inline(always)]
    unsafe fn load_bytes(self, source: *const u8, count: usize, zero: u8) -> Array {
        // SAFETY: the caller's contract.
        unsafe { self.to_floats(self.load_centred(source, count, zero)) }
    }

    #[inline(never)]
    unsafe fn store_bytes<const N: usize>(self, vectors: [Array; N], levels: Levels, target: *mut u8, count: usize) {
        // SAFETY: `at` is below `count`, for which the caller vouches.
        unsafe {
            let (low, high) = levels.bounds();
            for at in 0..count {
                let level = vectors[at / 4].0[at % 4].max(low).min(high).round_ties_even();
                *target.add(at) = (level + f32::from(levels.zero)) as u8;
            }
        }
    }

    #[inline(always)]
    unsafe fn load_words(self, source: *const i32, count: usize) -> Words {
        // SAFETY: the caller's contract.
        unsafe { read(source, count) }
    }

    #[inline(always)]
    unsafe fn load_centred(self, source: *const u8, count: usize, zero: u8) -> Words {
        // SAFETY: the caller's contract.
        unsafe { read(source, count).map(|byte| i32::from(byte) - i32::from(zero)) }
    }

    #[inline(always)]
    unsafe fn load_shorts(self, source: *const i32, count: usize) -> Words {
        // SAFETY: the caller's contract.
        unsafe { read(source, count) }
    }

    #[inline(always)]
    fn to_floats(self, words: Words) -> Array {
        Array(words.map(|word| word as f32))
    }

    #[inline(always)]
    fn add_products(self, sums: [Words; 2], centred: Words, factors: Words) -> [Words; 2] {
        [from_fn(|lane| sums[0][lane].wrapping_add(centred[lane].wrapping_mul(factors[lane]))), sums[1]]
    }
}
