//! Convolution with one group for each channel.

use edge_kernels_base::block::Block;
use edge_kernels_base::geometry::Geometry;
use edge_kernels_base::{Address, Kernel, Outcome, Workers};
use edge_kernels_elementwise::epilogue::{Finish, Registers};
use edge_simd::{Arithmetic, Cpu, Lanes};
use edge_vocabulary::{Epilogue, Layout, Refusal, Window, slot};

use crate::line::{self, Combine, Line};

/// Types are as for [`Conv`](super::Conv). Weights are `[taps, channels]`. Padding is always zero.
pub struct Depthwise {
    cpu: Cpu,
    geometry: Geometry,
    finish: Finish,
}

impl Depthwise {
    pub fn new(
        cpu: Cpu,
        window: Window,
        epilogue: Epilogue,
        inputs: &[Layout],
        output: &Layout,
    ) -> Result<Self, Refusal> {
        require!(inputs.len() == slot::COUNT && inputs[slot::PADDING].is_empty(), "the inputs are not a depthwise set");
        let geometry = Geometry::new(window, &inputs[slot::INPUT], output)?;
        let channels = geometry.input.channels;
        require!(channels == geometry.output.channels, "the channel counts differ");
        require!(
            inputs[slot::WEIGHTS].is_dense(geometry.float_type()?, &[window.taps(), channels]),
            "the weights are misshapen"
        );
        Ok(Self { cpu, geometry, finish: Finish::for_floats(cpu, epilogue, inputs, output, Registers::Clamp)? })
    }
}

#[derive(Clone, Copy)]
struct Weighted<L> {
    l: L,
    weights: Address,
    bias: Option<Address>,
    channels: usize,
    clamp: (f32, f32),
    /// The output's line.
    target: Block,
}

impl<L: Lanes> Combine for Weighted<L> {
    combines_lanes!(true);

    #[inline(always)]
    unsafe fn start(self, channel: usize, lanes: usize) -> L::Vector {
        match self.bias {
            // SAFETY: the bias has a value for each channel.
            Some(bias) => unsafe { self.l.load_up_to(bias.at(channel as isize), lanes) },
            None => self.l.splat(0.0),
        }
    }

    #[inline(always)]
    unsafe fn weight(self, tap: usize, channel: usize, lanes: usize) -> L::Vector {
        // SAFETY: there is a weight for each tap and channel.
        unsafe { self.l.load_up_to(self.weights.at((tap * self.channels + channel) as isize), lanes) }
    }

    #[inline(always)]
    fn add(self, total: L::Vector, value: L::Vector, weight: L::Vector) -> L::Vector {
        value.mul_add(weight, total)
    }

    #[inline(always)]
    unsafe fn store<const PIXELS: usize>(self, totals: [L::Vector; PIXELS], x: usize, channel: usize, lanes: usize) {
        let low = self.l.splat(self.clamp.0);
        let high = self.l.splat(self.clamp.1);
        for pixel in 0..PIXELS {
            let target = self.target.at::<L::Element>(x + pixel, 0).wrapping_add(channel);
            // SAFETY: the caller's contract.
            unsafe { self.l.store_up_to(totals[pixel].at_least(low).at_most(high), target, lanes) };
        }
    }
}

impl Kernel for Depthwise {
    fn name(&self) -> &'static str {
        "depthwise"
    }

    fn scratch_bytes(&self) -> usize {
        line::scratch_bytes(&self.geometry)
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        let Self { geometry, finish, .. } = self;
        let channels = geometry.output.channels;
        let weights = inputs[slot::WEIGHTS];
        let bias = finish.has_bias.then_some(inputs[slot::BIAS]);
        let clamp = finish.clamp.unwrap_or((f32::NEG_INFINITY, f32::INFINITY));
        line::spread_pixels(geometry, workers, &|pixels, scratch| {
            with_floats!(self.cpu, geometry.output.dtype, l => {
                let mut start = pixels.start;
                for (line, xs) in geometry.output.segments(pixels) {
                    let done = start..start + xs.len();
                    let target = geometry.output.block(output, line, 0, 0);
                    start = done.end;
                    // SAFETY: `run`'s contract; tasks have separate pixels.
                    unsafe {
                        Line::new(geometry, line, inputs[slot::INPUT], scratch).compute(Weighted { l, weights, bias, channels, clamp, target }, xs);
                        finish.apply(inputs, output, done, 0..channels);
                    }
                }
            });
        });
        Ok(None)
    }
}
