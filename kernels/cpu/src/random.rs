//! Uniform random numbers. Each is a hash of its position, so none depends on the threads or on the layout.

use edge_kernels_base::nest::Nest;
use edge_kernels_base::{Address, Kernel, Outcome, Workers, spread};
use edge_vocabulary::{DType, Layout, Refusal};

/// The `index`th number of the SplitMix64 sequence (Steele, Lea and Flood 2014) that starts from `seed`.
pub fn split_mix(seed: u64, index: u64) -> u64 {
    let mut bits = seed.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// The input is the run's seed, one `int64`. The output's floats lie strictly between zero and one.
pub struct Random {
    stream: u64,
    output: Nest<1>,
}

impl Random {
    pub fn new(stream: u64, seed: &Layout, output: &Layout) -> Result<Self, Refusal> {
        require!(seed.dtype == DType::I64 && seed.len() == 1 && output.dtype == DType::F32, "the types are wrong");
        Ok(Self { stream, output: Nest::in_order(&output.dims, [&output.strides]) })
    }
}

impl Kernel for Random {
    fn name(&self) -> &'static str {
        "random"
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        const BITS: u32 = f32::MANTISSA_DIGITS - 1;
        // SAFETY: `new` found one such value.
        let seed = split_mix(unsafe { *inputs[0].at(0) }, self.stream);
        spread(workers, self.output.len(), 4, &|range, _| {
            for (index, [at]) in range.clone().zip(self.output.walk(range)) {
                let level = (split_mix(seed, index as u64) >> (u64::BITS - BITS)) as f32;
                // SAFETY: the nest is the output's layout, and tasks have separate ranges of it.
                unsafe { *output.at(at) = (level + 0.5) / (1 << BITS) as f32 };
            }
        });
        Ok(None)
    }
}
