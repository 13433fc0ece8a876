//! Convolutions of unsigned bytes, summed exactly in 32 bits. Each sum is converted to float32 and multiplied by its
//! channel's scale, with no fused operation, so every set of kernels gives the same bytes.

mod direct;
mod requantizer;
mod winograd;

use std::ops::Range;

use edge_kernels_gemm::dot::MAX_WIDTH;

pub use self::direct::INTEGER_DIRECT;
pub use self::winograd::INTEGER_WINOGRAD;

/// What a panel's sums start from, when `offset` has been taken from each input.
///
/// # Safety
/// `bias` has a row of `features` biases and then one of the weights' sums, and `channels` lie within a row.
#[inline(always)]
unsafe fn starting_sums(bias: *const i32, features: usize, channels: Range<usize>, offset: i32) -> [i32; MAX_WIDTH] {
    let mut sums = [0; MAX_WIDTH];
    for (sum, channel) in sums.iter_mut().zip(channels) {
        // SAFETY: `channel` is below `features`, and `finish_integers` checked that the bias has both rows.
        *sum = unsafe { (*bias.add(channel)).wrapping_add(offset.wrapping_mul(*bias.add(features + channel))) };
    }
    sums
}
