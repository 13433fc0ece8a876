//! Convolution with one group for each channel.

use super::epilogue::Finish;
use super::geometry::Geometry;
use super::sliding::{self, Combine, Line};
use super::{Epilogue, Window, slot};
use crate::simd::{Simd, Vector};
use crate::{Address, Cpu, DType, Kernel, Layout, Outcome, Refusal, Workers};

/// Weights are `[taps, channels]`. Padding is always zero.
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
        require!(inputs[slot::WEIGHTS].is_dense(DType::F32, &[window.taps(), channels]), "the weights are misshapen");
        Ok(Self { cpu, geometry, finish: Finish::new(epilogue, inputs, output, false)? })
    }
}

#[derive(Clone, Copy)]
struct Weighted {
    weights: Address,
    bias: Option<Address>,
    channels: usize,
    clamp: (f32, f32),
}

impl Combine for Weighted {
    const UNROLLED: bool = true;

    #[inline(always)]
    unsafe fn start<S: Simd>(self, s: S, channel: usize, lanes: usize) -> S::Vector {
        match self.bias {
            // SAFETY: the bias has a value for each channel.
            Some(bias) => unsafe { s.load_up_to(bias.at(channel as isize), lanes) },
            None => s.splat(0.0),
        }
    }

    #[inline(always)]
    unsafe fn weight<S: Simd>(self, s: S, tap: usize, channel: usize, lanes: usize) -> S::Vector {
        // SAFETY: there is a weight for each tap and channel.
        unsafe { s.load_up_to(self.weights.at((tap * self.channels + channel) as isize), lanes) }
    }

    #[inline(always)]
    fn add<V: Vector>(self, total: V, value: V, weight: V) -> V {
        value.mul_add(weight, total)
    }

    #[inline(always)]
    fn finish<S: Simd>(self, s: S, total: S::Vector, _: usize) -> S::Vector {
        total.at_least(s.splat(self.clamp.0)).at_most(s.splat(self.clamp.1))
    }
}

impl Kernel for Depthwise {
    fn name(&self) -> &'static str {
        "depthwise"
    }

    fn scratch_bytes(&self) -> usize {
        sliding::scratch_bytes(&self.geometry)
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        let Self { geometry, finish, .. } = self;
        let channels = geometry.output.channels;
        let combine = Weighted {
            weights: inputs[slot::WEIGHTS],
            bias: finish.has_bias.then_some(inputs[slot::BIAS]),
            channels,
            clamp: finish.clamp.unwrap_or((f32::NEG_INFINITY, f32::INFINITY)),
        };
        sliding::spread_pixels(geometry, workers, &|pixels, scratch| {
            with_simd!(self.cpu, s => {
                let mut start = pixels.start;
                for (line, xs) in geometry.output.segments(pixels) {
                    let done = start..start + xs.len();
                    start = done.end;
                    // SAFETY: `run`'s contract; tasks have separate pixels.
                    unsafe {
                        Line::new(geometry, line, inputs[slot::INPUT], output, scratch).compute(s, combine, xs);
                        finish.apply(s, inputs, (&geometry.output, output), done, 0..channels);
                    }
                }
            });
        });
        Ok(None)
    }
}
