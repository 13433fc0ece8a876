//! Convolutions of unsigned bytes, summed exactly in 32 bits. Each sum is converted to float32 and multiplied by its
//! channel's scale, with no fused operation, so every set of kernels gives the same bytes.

mod dense;
mod depthwise;
mod requantiser;
mod winograd;

pub use dense::QuantisedConv;
pub use depthwise::QuantisedDepthwise;
pub use winograd::QuantisedWinograd;

use std::ops::Range;

use super::epilogue::Finish;
use super::{Epilogue, Requantisation, slot};
use crate::gemm::dot::MAX_WIDTH;
use crate::{Cpu, DType, Layout, Refusal};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantisation {
    pub input_zero: u8,
    /// No weight is -128. If one is after all, the results are wrong but no memory is misused.
    pub narrow_weights: bool,
    /// The magnitudes of each channel's weights add up to less than [`Self::LIGHT`]. As above if they do not.
    pub light_weights: bool,
    /// Whether a weight's zero point is not zero.
    pub asymmetric: bool,
    pub scaling: Requantisation,
}

impl Quantisation {
    /// With inputs from -128 to 127, sums then fit in 26 bits.
    pub const LIGHT: u64 = 1 << 18;
}

/// Checks what all the kernels ask of their operands. `bias_rows` are the leading sizes of the bias.
fn finish(
    cpu: Cpu,
    epilogue: Epilogue,
    scaling: Requantisation,
    bias_rows: usize,
    inputs: &[Layout],
    output: &Layout,
) -> Result<Finish, Refusal> {
    let mut finish = Finish::new(cpu, epilogue, scaling, inputs, output)?;
    let channels = finish.output.channels;
    let has_offsets = inputs[slot::SCALES].is_dense(DType::F32, &[2, channels]);
    require!(
        inputs[slot::INPUT].dtype == DType::U8
            && inputs[slot::BIAS].is_dense(DType::I32, &[bias_rows, channels])
            && (has_offsets || inputs[slot::SCALES].is_dense(DType::F32, &[1, channels])),
        "the input, bias or scales of an integer convolution are misshapen"
    );
    finish.has_offsets = has_offsets;
    Ok(finish)
}

/// What a panel's sums start from, when `offset` has been taken from each input.
///
/// # Safety
/// `bias` has a row of `features` biases and then one of the weights' sums, and `channels` lie within a row.
#[inline(always)]
unsafe fn starting_sums(bias: *const i32, features: usize, channels: Range<usize>, offset: i32) -> [i32; MAX_WIDTH] {
    let mut sums = [0; MAX_WIDTH];
    for (sum, channel) in sums.iter_mut().zip(channels) {
        // SAFETY: the caller's contract.
        *sum = unsafe { (*bias.add(channel)).wrapping_add(offset.wrapping_mul(*bias.add(features + channel))) };
    }
    sums
}
