//! Bytes lose their zero point as they are loaded, so taps outside the input are simply skipped.

#[cfg(target_arch = "aarch64")]
mod fives;

use std::ops::Range;

use edge_kernels_base::algorithm::{Algorithm, ConvCall, ConvShape};
use edge_kernels_base::block::Block;
use edge_kernels_base::geometry::Geometry;
use edge_kernels_base::nest::piece;
use edge_kernels_base::{Address, Kernel, Outcome, Part, ScratchLayout, Values, Workers, cost};
use edge_kernels_elementwise::epilogue::{Finish, finish_integers};
use edge_simd::Cpu;
use edge_simd::narrow::{Levels, Narrow};
use edge_vocabulary::{Quantization, Refusal, slot};

#[cfg(target_arch = "aarch64")]
use {self::fives::Fives, crate::squares::Squares, edge_simd::neon::Neon, edge_vocabulary::KernelSet};

use crate::depthwise::TAPS;
use crate::line::{self, Combine, Line, RowList};

/// Pixels whose sums wait in scratch for an epilogue that the registers cannot do.
const PIECE: usize = 28;

pub static INTEGER_DEPTHWISE: Algorithm = Algorithm {
    name: "integer depthwise",
    weights: &TAPS,
    supports: |_, shape| shape.has_bytes_last() && shape.is_depthwise(),
    cost: |processor, shape| cost::defined(processor.kernels, shape),
    scratch_bound: |_, shape| Scratch::new(shape).bytes,
    suits_bands: true,
    construct: |call, delivery| IntegerDepthwise::new(call).map(|kernel| delivery.send(kernel)),
};

struct Scratch {
    rows: RowList,
    /// A piece's pixels by channels.
    sums: Part<i32>,
    #[cfg(target_arch = "aarch64")]
    fives: Option<fives::Room>,
    #[cfg(target_arch = "aarch64")]
    padding: Part<u8>,
    bytes: usize,
}

impl Scratch {
    fn new(shape: &ConvShape) -> Self {
        let mut layout = ScratchLayout::default();
        Self {
            rows: RowList::take(&mut layout, &shape.window),
            sums: layout.take(PIECE * shape.channels()),
            #[cfg(target_arch = "aarch64")]
            fives: fives::Room::take(&mut layout, shape),
            #[cfg(target_arch = "aarch64")]
            padding: layout.take(shape.channels()),
            bytes: layout.bytes(),
        }
    }
}

/// Weights are less their zero point. The bias is one row of int32.
struct IntegerDepthwise {
    cpu: Cpu,
    geometry: Geometry,
    scratch: Scratch,
    finish: Finish,
    quantization: Quantization,
    /// Of the output, if it is stored straight from the registers.
    levels: Option<Levels>,
}

impl IntegerDepthwise {
    fn new(call: &ConvCall) -> Result<Self, Refusal> {
        let &ConvCall { cpu, conv, inputs, output, .. } = call;
        let quantization = conv.quantization.ok_or("the convolution is not an integer one")?;
        let geometry = call.geometry()?;
        let finish = finish_integers(cpu, conv.epilogue, quantization.scaling, 1, inputs, output)?;
        let levels = finish.levels().filter(|_| !finish.add_first && finish.scaling.rounding.is_none());
        Ok(Self { cpu, geometry, scratch: Scratch::new(&call.shape), finish, quantization, levels })
    }

    /// A weight that has lost a zero point may not fit in a byte.
    #[cfg(target_arch = "aarch64")]
    fn has_dots(&self) -> bool {
        matches!(self.cpu.set(), KernelSet::NeonDotprod | KernelSet::NeonI8mm) && !self.quantization.asymmetric
    }

    #[cfg(target_arch = "aarch64")]
    fn squares(&self) -> Option<Squares> {
        use edge_simd::neon_depthwise::{Constants, Numbers};

        let zero = self.quantization.input_zero;
        let numbers = match self.cpu.set() {
            KernelSet::Portable => return None,
            _ if self.has_dots() => Numbers::Dots,
            _ => Numbers::Shorts,
        };
        let constants = Constants::for_bytes(self.levels?, zero);
        let squares = Squares { numbers, constants, has_bias: true, padding: self.scratch.padding, zero };
        squares.suit(&self.geometry).then_some(squares)
    }

    fn exact<S>(&self, s: S, inputs: &[Address], target: Block, first: usize) -> Exact<S> {
        let channels = self.geometry.output.channels;
        Exact {
            s,
            weights: Values::new(inputs[slot::WEIGHTS], self.geometry.window.taps() * channels),
            bias: Values::new(inputs[slot::BIAS], channels),
            scales: Values::new(inputs[slot::SCALES], channels),
            channels,
            zero: self.quantization.input_zero,
            levels: self.levels,
            target,
            first,
        }
    }

    /// # Safety
    /// As for `Kernel::run`, and no other task has these pixels.
    unsafe fn task(&self, inputs: &[Address], output: Address, pixels: Range<usize>, scratch: Address) {
        let geometry = &self.geometry;
        let channels = geometry.output.channels;
        let sums = Block::rows(self.scratch.sums.within(scratch).run(0, PIECE * channels).cast(), channels as isize);
        #[cfg(target_arch = "aarch64")]
        // SAFETY: the room is this layer's, and `has_dots` has looked at the processor and the weights.
        let fives = self
            .scratch
            .fives
            .filter(|_| self.has_dots())
            .map(|room| unsafe { Fives::new(geometry, self.exact(Neon, inputs, sums, 0), room, scratch) });
        let mut done = pixels.start;
        for (position, xs) in geometry.output.segments(pixels) {
            let step = if self.levels.is_some() { xs.len().max(1) } else { PIECE };
            for part in (0..xs.len().div_ceil(step)).map(|index| piece(index, step, xs.len())) {
                let first = xs.start + part.start;
                let xs = first..first + part.len();
                let target =
                    if self.levels.is_some() { geometry.output.block(output, position, first, 0) } else { sums };
                let input = inputs[slot::INPUT];
                // SAFETY: the caller's contract, and the scratch has room for a piece.
                unsafe {
                    #[cfg(target_arch = "aarch64")]
                    let is_done = fives.is_some_and(|fives| {
                        fives.compute(self.exact(Neon, inputs, target, first), position, input, xs.clone())
                    });
                    #[cfg(not(target_arch = "aarch64"))]
                    let is_done = false;
                    if !is_done {
                        let line = Line::new(geometry, position, input, self.scratch.rows, scratch);
                        with_simd!(self.cpu, s => line.compute(self.exact(s, inputs, target, first), xs));
                    }
                    if self.levels.is_none() {
                        self.finish.complete_sums(inputs, output, sums, done..done + part.len(), 0..channels);
                    }
                }
                done += part.len();
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Exact<S> {
    s: S,
    weights: Values<i32>,
    bias: Values<i32>,
    scales: Values<f32>,
    channels: usize,
    zero: u8,
    /// With levels, the target holds bytes; without, sums.
    levels: Option<Levels>,
    /// Its first row is for column `first`.
    target: Block,
    first: usize,
}

impl<S: Narrow> Combine for Exact<S> {
    type Element = u8;
    type Value = S::Shorts;
    type Total = [S::Words; 2];

    const LANES: usize = S::SHORT_VECTORS * S::LANES;
    const UNROLLED: bool = true;

    #[inline(always)]
    fn enter(self, work: impl FnOnce()) {
        self.s.enter(work);
    }

    #[inline(always)]
    unsafe fn start(self, channel: usize, lanes: usize) -> Self::Total {
        let bias = self.bias.run(channel, lanes);
        // SAFETY: `finish_integers` checked that the bias has a value for each channel.
        unsafe {
            [
                self.s.load_words(bias, lanes),
                self.s.load_words(bias.wrapping_add(S::LANES), lanes.saturating_sub(S::LANES)),
            ]
        }
    }

    #[inline(always)]
    unsafe fn load(self, source: *const u8, lanes: usize) -> S::Shorts {
        // SAFETY: the caller's contract.
        unsafe { self.s.load_centred(source, lanes, self.zero) }
    }

    #[inline(always)]
    unsafe fn weight(self, tap: usize, channel: usize, lanes: usize) -> S::Shorts {
        // SAFETY: `Algorithm::build` checked that there is a weight for each tap and channel.
        unsafe { self.s.load_shorts(self.weights.run(tap * self.channels + channel, lanes), lanes) }
    }

    #[inline(always)]
    fn add(self, total: Self::Total, value: S::Shorts, weight: S::Shorts) -> Self::Total {
        self.s.add_products(total, value, weight)
    }

    #[inline(always)]
    unsafe fn store<const PIXELS: usize>(self, totals: [Self::Total; PIXELS], x: usize, channel: usize, lanes: usize) {
        let s = self.s;
        let scales = self.scales.run(channel, lanes);
        let rest = lanes.saturating_sub(S::LANES);
        // SAFETY: `Line::tiles` moves the last tile back, so `x + PIXELS` is within this task's columns, and
        // `Line::tile` does the same for `channel + lanes`. The second vector is used only if there are lanes for it.
        unsafe {
            let Some(levels) = self.levels else {
                for pixel in 0..PIXELS {
                    let target = self.target.at::<i32>(x + pixel - self.first, 0).add(channel);
                    s.store_words(totals[pixel][0], target, lanes);
                    if rest > 0 {
                        s.store_words(totals[pixel][1], target.add(S::LANES), rest);
                    }
                }
                return;
            };
            let scales = [s.load_up_to(scales, lanes), s.load_up_to(scales.wrapping_add(S::LANES), rest)];
            let mut values = [scales; PIXELS];
            for pixel in 0..PIXELS {
                values[pixel] = [s.to_floats(totals[pixel][0]) * scales[0], s.to_floats(totals[pixel][1]) * scales[1]];
            }
            for pixel in 0..PIXELS {
                let target = self.target.at::<u8>(x + pixel - self.first, 0).add(channel);
                if rest > 0 {
                    s.store_bytes(values[pixel], levels, target, lanes)
                } else {
                    s.store_bytes([values[pixel][0]], levels, target, lanes)
                }
            }
        }
    }
}

impl Kernel for IntegerDepthwise {
    fn name(&self) -> &'static str {
        "int8-depthwise"
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch.bytes
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        #[cfg(target_arch = "aarch64")]
        if let Some(squares) = self.squares() {
            // SAFETY: `run`'s contract; the numbers were chosen by the processor, and with levels the output is bytes.
            unsafe { squares.run(&self.geometry, inputs, output, workers, &|_| ()) };
            return Ok(None);
        }
        line::spread_pixels(&self.geometry, workers, &|pixels, scratch| {
            // SAFETY: `run`'s contract; tasks have separate pixels.
            unsafe { self.task(inputs, output, pixels, scratch) }
        });
        Ok(None)
    }
}
