use std::array::from_fn;

use edge_vocabulary::DEPTH_STEP;

use super::{ByteDot, Dot};

#[derive(Clone, Copy)]
pub struct Plain;

impl ByteDot for Plain {
    const NAME: &'static str = "int8-plain";

    #[inline(always)]
    fn input(byte: u8) -> u8 {
        byte
    }
}

impl Dot for Plain {
    type Input = u8;
    type Weight = i8;
    type Sums = [i32; 4];
    type Values = *const u8;
    type WeightVector = *const i8;

    const LANES: usize = 4;
    const VECTORS: usize = 2;
    const PARTS: usize = 1;
    const TILES: [usize; 4] = [4; 4];

    #[inline(never)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(always)]
    unsafe fn begin(self, start: *const i32) -> Self::Sums {
        // SAFETY: the caller's contract.
        unsafe { start.cast::<[i32; 4]>().read() }
    }

    #[inline(always)]
    unsafe fn values(self, row: *const u8, _: isize) -> Self::Values {
        row
    }

    #[inline(always)]
    unsafe fn weights(self, step: *const i8, _: usize, vector: usize) -> Self::WeightVector {
        // SAFETY: `vector` is below two, and a step has `DEPTH_STEP` weights for each of eight columns.
        unsafe { step.add(vector * 4 * DEPTH_STEP) }
    }

    #[inline(always)]
    unsafe fn add(self, sums: Self::Sums, values: Self::Values, weights: Self::WeightVector, _: usize) -> Self::Sums {
        // SAFETY: `values` has one step, and `weights` a step for each of the four lanes.
        unsafe {
            let product =
                |lane: usize, k: usize| i32::from(*values.add(k)) * i32::from(*weights.add(lane * DEPTH_STEP + k));
            from_fn(|lane| sums[lane].wrapping_add((0..DEPTH_STEP).map(|k| product(lane, k)).sum()))
        }
    }

    #[inline(always)]
    unsafe fn end(self, sums: Self::Sums, target: *mut i32, _: usize) {
        // SAFETY: the caller's contract.
        unsafe { target.cast::<[i32; 4]>().write(sums) }
    }
}
