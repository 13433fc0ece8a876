//! Convolution with one group for each channel.

use std::ops::Range;

use edge_kernels_base::algorithm::{Algorithm, ConvCall, ConvShape, WeightLayout};
use edge_kernels_base::block::Block;
use edge_kernels_base::geometry::Geometry;
use edge_kernels_base::{Address, Kernel, Outcome, ScratchLayout, Values, Workers, cost};
use edge_kernels_elementwise::epilogue::{Finish, Registers};
#[cfg(target_arch = "aarch64")]
use edge_simd::neon_depthwise::{Constants, Numbers};
use edge_simd::{Arithmetic, Cpu, Lanes};
use edge_vocabulary::{DType, Layout, Packing, Panels, Refusal, slot};

use crate::line::{self, Combine, Line, RowList};
#[cfg(target_arch = "aarch64")]
use crate::squares::Squares;

pub static DEPTHWISE: Algorithm = Algorithm {
    name: "depthwise",
    weights: &TAPS,
    supports: |_, shape| shape.has_floats_last() && shape.is_depthwise(),
    cost: |processor, shape| cost::defined(processor.kernels, shape),
    scratch_bound: |_, shape| Scratch::new(shape).bytes,
    suits_bands: true,
    construct: |call, delivery| Depthwise::new(call).map(|kernel| delivery.send(kernel)),
};

/// `[taps, channels]`: one panel as wide as all the channels. Integers are widened to int32.
pub(crate) static TAPS: WeightLayout = WeightLayout {
    packing: Packing::Depthwise,
    panels: |_, shape| Panels {
        groups: 1,
        columns: shape.groups,
        depth: shape.depth(),
        width: shape.groups,
        interleave: 1,
    },
    operand: |panels, dtype| {
        Layout::dense(if dtype.is_float() { dtype } else { DType::I32 }, &[panels.depth, panels.width])
    },
    transform: None,
};

struct Scratch {
    rows: RowList,
    #[cfg(target_arch = "aarch64")]
    padding: edge_kernels_base::Part<u8>,
    bytes: usize,
}

impl Scratch {
    fn new(shape: &ConvShape) -> Self {
        let mut layout = ScratchLayout::default();
        Self {
            rows: RowList::take(&mut layout, &shape.window),
            #[cfg(target_arch = "aarch64")]
            padding: layout.take(shape.channels() * shape.dtype.size()),
            bytes: layout.bytes(),
        }
    }
}

/// All operands but the slopes are float32, or all are float16. Padding is always zero.
struct Depthwise {
    cpu: Cpu,
    geometry: Geometry,
    finish: Finish,
    scratch: Scratch,
}

impl Depthwise {
    fn new(call: &ConvCall) -> Result<Self, Refusal> {
        let &ConvCall { cpu, conv, inputs, output, .. } = call;
        require!(inputs[slot::PADDING].is_empty(), "a depthwise layer takes no padding values");
        let geometry = call.geometry()?;
        geometry.float_type()?;
        let finish = Finish::for_floats(cpu, conv.epilogue, inputs, output, Registers::Clamp)?;
        Ok(Self { cpu, geometry, finish, scratch: Scratch::new(&call.shape) })
    }

    fn clamp(&self) -> (f32, f32) {
        self.finish.clamp.unwrap_or((f32::NEG_INFINITY, f32::INFINITY))
    }

    #[cfg(target_arch = "aarch64")]
    fn squares(&self) -> Option<Squares> {
        let (low, high) = self.clamp();
        let (numbers, constants) = match self.geometry.output.dtype {
            _ if self.cpu.set() == edge_vocabulary::KernelSet::Portable => return None,
            DType::F32 => (Numbers::Floats, Constants::for_floats(low, high)),
            _ if self.cpu.set().has_half_arithmetic() => (Numbers::Halves, Constants::for_halves(low, high)),
            _ => return None,
        };
        let squares =
            Squares { numbers, constants, has_bias: self.finish.has_bias, padding: self.scratch.padding, zero: 0 };
        squares.suit(&self.geometry).then_some(squares)
    }

    /// # Safety
    /// As for `Kernel::run`, with the lanes of the operands' type. No other task has these pixels.
    #[inline(always)]
    unsafe fn compute<L: Lanes>(
        &self,
        l: L,
        inputs: &[Address],
        output: Address,
        pixels: Range<usize>,
        scratch: Address,
    ) {
        let Self { geometry, finish, .. } = self;
        let channels = geometry.output.channels;
        let weights = Values::new(inputs[slot::WEIGHTS], geometry.window.taps() * channels);
        let bias = finish.has_bias.then_some(Values::new(inputs[slot::BIAS], channels));
        let clamp = self.clamp();
        let mut start = pixels.start;
        for (position, xs) in geometry.output.segments(pixels) {
            let done = start..start + xs.len();
            let target = geometry.output.block(output, position, 0, 0);
            start = done.end;
            // SAFETY: the caller's contract; `segments` keeps the columns within the output's line.
            unsafe {
                let line = Line::new(geometry, position, inputs[slot::INPUT], self.scratch.rows, scratch);
                line.compute(Weighted { l, weights, bias, channels, clamp, target }, xs);
                finish.apply(inputs, output, done, 0..channels);
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Weighted<L: Lanes> {
    l: L,
    weights: Values<L::Element>,
    bias: Option<Values<L::Element>>,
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
            // SAFETY: `Finish::for_floats` checked that the bias has a value for each channel.
            Some(bias) => unsafe { self.l.load_up_to(bias.run(channel, lanes), lanes) },
            None => self.l.splat(0.0),
        }
    }

    #[inline(always)]
    unsafe fn weight(self, tap: usize, channel: usize, lanes: usize) -> L::Vector {
        // SAFETY: `Algorithm::build` checked that there is a weight for each tap and channel.
        unsafe { self.l.load_up_to(self.weights.run(tap * self.channels + channel, lanes), lanes) }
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
            // SAFETY: `Line::tiles` moves the last tile back, so `x + PIXELS` is within this task's columns, and
            // `Line::tile` does the same for `channel + lanes`.
            unsafe { self.l.store_up_to(totals[pixel].at_least(low).at_most(high), target, lanes) };
        }
    }
}

impl Kernel for Depthwise {
    fn name(&self) -> &'static str {
        "depthwise"
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch.bytes
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        #[cfg(target_arch = "aarch64")]
        if let Some(squares) = self.squares() {
            let channels = self.geometry.output.channels;
            // SAFETY: `run`'s contract; the numbers were chosen by the type and the processor.
            unsafe {
                let finish = |pixels| self.finish.apply(inputs, output, pixels, 0..channels);
                squares.run(&self.geometry, inputs, output, workers, &finish);
            }
            return Ok(None);
        }
        let dtype = self.geometry.output.dtype;
        line::spread_pixels(&self.geometry, workers, &|pixels, scratch| {
            // SAFETY: `run`'s contract; tasks have separate pixels.
            with_floats!(self.cpu, dtype, l => unsafe { self.compute(l, inputs, output, pixels, scratch) });
        });
        Ok(None)
    }
}
