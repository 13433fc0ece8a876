//! From an integer convolution's sums to its results. HardSwish and Swish, which follow most layers of the networks
//! that use them, take one pass with the scaling and the store.

use std::ops::Range;

use edge_kernels_base::Address;
use edge_kernels_base::block::Block;
use edge_simd::narrow::{Levels, Narrow};
use edge_simd::{Arithmetic, Cpu, each, math};
use edge_vocabulary::{DType, Epilogue, Layout, Refusal, Requantization, Unary, scale_row, slot};

use super::Finish;
use crate::float::clamp;

/// Checks what all the integer convolutions ask of their operands. `bias_rows` are the leading sizes of the bias.
pub fn finish_integers(
    cpu: Cpu,
    epilogue: Epilogue,
    scaling: Requantization,
    bias_rows: usize,
    inputs: &[Layout],
    output: &Layout,
) -> Result<Finish, Refusal> {
    let finish = Finish::new(cpu, epilogue, scaling, inputs, output)?;
    let channels = finish.output.channels;
    let scale_rows = inputs[slot::SCALES].dims.first().map_or(0, |&rows| rows.clamp(1, scale_row::COUNT));
    require!(
        inputs[slot::INPUT].dtype == DType::U8
            && inputs[slot::BIAS].is_dense(DType::I32, &[bias_rows, channels])
            && inputs[slot::SCALES].is_dense(DType::F32, &[scale_rows, channels]),
        "the input, bias or scales of an integer convolution are misshapen"
    );
    Ok(Finish { scale_rows, ..finish })
}

/// Some pixels' sums, from the first of some channels on, and where their results go.
#[derive(Clone, Copy)]
struct Pass<'a> {
    finish: &'a Finish,
    inputs: &'a [Address],
    sums: Block,
    target: Block,
    pixels: usize,
    to_bytes: bool,
}

impl Finish {
    /// Of one row of the scales, from a channel on.
    #[inline(always)]
    pub(super) fn scale_row(&self, inputs: &[Address], row: usize, channel: usize) -> Option<*mut f32> {
        (row < self.scale_rows).then(|| inputs[slot::SCALES].at((row * self.output.channels + channel) as isize))
    }

    /// Applies the whole epilogue to sums in scratch, one row for each pixel, and stores them in the output.
    ///
    /// # Safety
    /// As for `complete`, with sums of int32, which it may overwrite. This comes from [`finish_integers`].
    #[inline(never)]
    pub unsafe fn complete_sums(
        &self,
        inputs: &[Address],
        output: Address,
        sums: Block,
        pixels: Range<usize>,
        channels: Range<usize>,
    ) {
        let to_bytes = self.output.dtype == DType::U8;
        let is_gated = self.activation.is_some_and(|own| matches!(own.kind, Unary::HardSwish | Unary::Swish));
        let is_plain = self.activation.is_none() && !to_bytes && self.scale_rows <= scale_row::FACTORS;
        let has_more = self.add_first || self.add_last || self.has_slopes || self.scaling.rounding.is_some();
        let in_place = Pass { finish: self, inputs, sums, target: sums, pixels: pixels.len(), to_bytes: false };
        // SAFETY: the caller's contract; `lines` keeps `rows` within the pixels, and within one line of the output.
        unsafe {
            if has_more || self.output.dtype == DType::F16 || !(is_gated || is_plain) {
                in_place.run(None, channels.clone());
                return self.complete(inputs, output, sums, pixels, channels);
            }
            for ([target, _], rows) in self.lines(inputs, output, pixels, channels.start) {
                let sums = Block::rows(sums.at(rows.start, 0), sums.row_stride);
                let pass = Pass { sums, target, pixels: rows.len(), to_bytes, ..in_place };
                pass.run(self.activation.map(|own| own.kind), channels.clone());
            }
        }
    }
}

impl Pass<'_> {
    /// Without a gate, it stores the scaled sums as floats, and nothing more.
    ///
    /// # Safety
    /// Both blocks are valid for the pixels and these channels, which the output has.
    #[inline(never)]
    unsafe fn run(&self, gate: Option<Unary>, channels: Range<usize>) {
        // SAFETY: the caller's contract.
        with_simd!(self.finish.cpu, s => unsafe {
            match gate {
                None => self.columns::<_, false, false>(s, channels),
                Some(Unary::HardSwish) => self.columns::<_, true, true>(s, channels),
                Some(_) => self.columns::<_, true, false>(s, channels),
            }
        });
    }

    /// # Safety
    /// As for `run`.
    #[inline(always)]
    unsafe fn columns<S: Narrow, const IS_GATED: bool, const IS_HARD: bool>(self, s: S, channels: Range<usize>) {
        let width = S::PANEL_VECTORS * S::LANES;
        let mut column = 0;
        // SAFETY: each call takes no more than the channels that are left.
        unsafe {
            while column + width <= channels.len() {
                match S::PANEL_VECTORS {
                    2 => self.rows::<S, 2, IS_GATED, IS_HARD>(s, channels.start, column, width),
                    _ => self.rows::<S, 4, IS_GATED, IS_HARD>(s, channels.start, column, width),
                }
                column += width;
            }
            while column < channels.len() {
                self.rows::<S, 1, IS_GATED, IS_HARD>(s, channels.start, column, S::LANES.min(channels.len() - column));
                column += S::LANES;
            }
        }
    }

    /// # Safety
    /// As for `run`, with `count` channels from `first + column` on. `N` vectors are the fewest that hold them.
    #[inline(always)]
    unsafe fn rows<S: Narrow, const N: usize, const IS_GATED: bool, const IS_HARD: bool>(
        self,
        s: S,
        first: usize,
        column: usize,
        count: usize,
    ) {
        let finish = self.finish;
        let function = finish.activation.unwrap_or(Unary::Clamp.into());
        let zero = finish.scaling.output_zero;
        let (lowest, highest) = Levels::around(zero).bounds();
        let zeros = [s.splat(0.0); N];
        // SAFETY: every vector starts within `count`, and moves no more than is left of that. `finish_integers` found a
        // value for each channel in each row of the scales.
        unsafe {
            macro_rules! constants {
                ($row:expr, $otherwise:expr) => {
                    match finish.scale_row(self.inputs, $row, first + column) {
                        Some(row) => each!(zeros, v => s.load_up_to(row.add(v * S::LANES), count - v * S::LANES)),
                        None => [s.splat($otherwise); N],
                    }
                };
            }
            let scales = constants!(scale_row::SCALES, 1.0);
            let offsets = constants!(scale_row::OFFSETS, -0.0);
            let factors = constants!(scale_row::FACTORS, 1.0);
            let last_scale = s.splat(if self.to_bytes { finish.scaling.output_scale } else { 1.0 });
            let factors = each!(zeros, v => factors[v] * last_scale);
            // HardSwish is two lines of the sums, one of them clamped, and a product.
            let alpha = s.splat(function.alpha);
            let gate_scales = each!(zeros, v => scales[v] * alpha);
            let gate_offsets = each!(zeros, v => offsets[v].mul_add(alpha, s.splat(function.beta)));
            let final_scales = each!(zeros, v => scales[v] * factors[v]);
            let final_offsets = each!(zeros, v => offsets[v] * factors[v]);
            for row in 0..self.pixels {
                let sums = self.sums.at::<i32>(row, column);
                let sums = each!(zeros, v => s.to_floats(s.load_words(sums.add(v * S::LANES), count - v * S::LANES)));
                let mut x;
                if IS_HARD {
                    let gates = each!(sums, v => sums[v].mul_add(gate_scales[v], gate_offsets[v]));
                    let lines = each!(sums, v => sums[v].mul_add(final_scales[v], final_offsets[v]));
                    let gates = clamp(gates, s.splat(0.0), s.splat(1.0));
                    x = each!(sums, v => lines[v] * gates[v]);
                } else {
                    x = each!(sums, v => sums[v] * scales[v]);
                    x = each!(x, v => x[v] + offsets[v]);
                    if IS_GATED {
                        x = math::sigmoids(s, x, function.alpha, true);
                        x = each!(x, v => x[v] * factors[v]);
                    }
                }
                if IS_GATED && self.to_bytes {
                    x = each!(x, v => s.splat(lowest).raised_by_numbers(x[v]));
                    x = each!(x, v => x[v].at_most(s.splat(highest)));
                    s.store_bounded(x, zero, self.target.at(row, column), count);
                    continue;
                }
                for v in 0..N {
                    s.store_up_to(x[v], self.target.at(row, column + v * S::LANES), count - v * S::LANES);
                }
            }
        }
    }
}
