//! What follows a convolution's sums: the residual, the activation, and the conversion to the output's type.

mod integers;

use std::mem::MaybeUninit;
use std::ops::Range;

use edge_kernels_base::Address;
use edge_kernels_base::block::{Block, Extent, each_group, each_vector};
use edge_kernels_base::geometry::{Image, join_lines};
use edge_kernels_base::nest::piece;
use edge_simd::narrow::{HALF_MAX, Levels, Narrow};
use edge_simd::{Arithmetic, Cpu, Vector};
use edge_vocabulary::{
    Binary, DType, Epilogue, Function, Layout, Refusal, Requantization, Rounding, Unary, scale_row, slot,
};

pub use self::integers::finish_integers;
use crate::{convert, float};

#[inline(always)]
pub fn round<S: Narrow>(s: S, rounding: Rounding, x: S::Vector) -> S::Vector {
    x.round().at_least(s.splat(rounding.low)).at_most(s.splat(rounding.high)) * s.splat(rounding.scale)
}

/// # Safety
/// Both blocks hold float32 in adjacent columns, for `extent`.
#[inline(always)]
unsafe fn copy<S: Narrow>(s: S, source: Block, target: Block, extent: Extent) {
    // SAFETY: the caller's contract.
    s.enter(
        #[inline(always)]
        move || unsafe {
            each_group::<S, 1, 4>(
                s,
                [source],
                target,
                extent,
                #[inline(always)]
                |[x]| x,
                #[inline(always)]
                |[x]| x,
            )
        },
    );
}

/// What a kernel can do before its sums leave the registers.
#[derive(Clone, Copy, PartialEq)]
pub enum Registers {
    Nothing,
    Clamp,
    AddAndClamp,
}

/// An epilogue, divided between the registers and a pass over each finished block while it is in cache.
#[derive(Clone, Copy, Debug)]
pub struct Finish {
    cpu: Cpu,
    pub has_bias: bool,
    /// Their lines are joined where both allow it.
    pub output: Image,
    pub residual: Image,
    pub residual_in_registers: bool,
    pub clamp: Option<(f32, f32)>,
    pub scaling: Requantization,
    /// Of an integer convolution.
    scale_rows: usize,
    pub add_first: bool,
    has_slopes: bool,
    activation: Option<Function>,
    add_last: bool,
}

/// Floats in the stack's buffer for a pass over float16, or over a few channels that lie apart.
const WIDENED: usize = 2048;

impl Finish {
    pub fn for_floats(
        cpu: Cpu,
        epilogue: Epilogue,
        inputs: &[Layout],
        output: &Layout,
        registers: Registers,
    ) -> Result<Self, Refusal> {
        let bias = &inputs[slot::BIAS];
        let mut finish = Self::new(cpu, epilogue, Requantization::NONE, inputs, output)?;
        require!(bias.is_empty() || bias.is_dense(output.dtype, &output.dims[4..]), "the bias is misshapen");
        require!(finish.residual.dtype == output.dtype, "the residual has another type");
        if registers == Registers::AddAndClamp {
            finish.residual_in_registers = std::mem::take(&mut finish.add_first);
        }
        if registers != Registers::Nothing && !finish.add_first && !finish.has_slopes {
            let clamp = finish.activation.take_if(|function| function.kind == Unary::Clamp);
            finish.clamp = clamp.map(|function| (function.alpha, function.beta));
        }
        if output.dtype == DType::F16 {
            let (low, high) = finish.clamp.unwrap_or((-HALF_MAX, HALF_MAX));
            finish.clamp = Some((low.clamp(-HALF_MAX, HALF_MAX), high.clamp(-HALF_MAX, HALF_MAX)));
        }
        Ok(finish)
    }

    /// Leaves everything to [`Self::complete`].
    pub fn new(
        cpu: Cpu,
        epilogue: Epilogue,
        scaling: Requantization,
        inputs: &[Layout],
        output: &Layout,
    ) -> Result<Self, Refusal> {
        let slopes = &inputs[slot::SLOPES];
        let has_residual = !inputs[slot::RESIDUAL].is_empty();
        let residual = if has_residual { &inputs[slot::RESIDUAL] } else { output };
        require!(residual.dims == output.dims, "the residual is misshapen");
        let mut output = Image::new(output)?;
        let mut residual = Image::new(residual)?;
        require!(slopes.is_empty() || slopes.is_dense(DType::F32, &[output.channels]), "the slopes are misshapen");
        require!(
            [output, residual].iter().all(|image| matches!(image.dtype, DType::F32 | DType::F16 | DType::U8)),
            "the output or the residual is neither floats nor bytes"
        );
        join_lines([&mut output, &mut residual]);
        Ok(Self {
            cpu,
            has_bias: !inputs[slot::BIAS].is_empty(),
            output,
            residual,
            residual_in_registers: false,
            clamp: None,
            scaling,
            scale_rows: 0,
            add_first: has_residual && !epilogue.residual_last,
            has_slopes: !slopes.is_empty(),
            activation: epilogue.activation,
            add_last: has_residual && epilogue.residual_last,
        })
    }

    /// The levels of an output of bytes, if storing them is all that follows a residual that is added first.
    pub fn levels(&self) -> Option<Levels> {
        let Requantization { output_scale, output_zero: zero, .. } = self.scaling;
        let whole = Function::new(Unary::Clamp, -255.0, 255.0);
        let clamp = Some(self.activation.unwrap_or(whole)).filter(|function| function.kind == Unary::Clamp)?;
        let [low, high] = [clamp.alpha, clamp.beta].map(|bound| (bound.round_ties_even() + f32::from(zero)) as u8);
        let is_plain = self.output.dtype == DType::U8
            && output_scale == 1.0
            && !(self.scale_rows > 1 || self.has_slopes || self.add_last);
        is_plain.then_some(Levels { zero, low: low.min(high), high })
    }

    /// For each line that some pixels cross: the output, the residual, and the pixels' places among those given.
    #[inline(always)]
    pub fn lines(
        &self,
        inputs: &[Address],
        output: Address,
        pixels: Range<usize>,
        channel: usize,
    ) -> impl Iterator<Item = ([Block; 2], Range<usize>)> {
        let residual = inputs[slot::RESIDUAL];
        let mut done = 0;
        self.output.segments(pixels).map(move |(line, xs)| {
            done += xs.len();
            let blocks = [
                self.output.block(output, line, xs.start, channel),
                self.residual.block(residual, line, xs.start, channel),
            ];
            (blocks, done - xs.len()..done)
        })
    }

    /// Applies what the registers did not, in place, to some pixels and channels of a float output.
    ///
    /// # Safety
    /// As for `Kernel::run`, and no other task touches that part of the output.
    #[inline(always)]
    pub unsafe fn apply(&self, inputs: &[Address], output: Address, pixels: Range<usize>, channels: Range<usize>) {
        if self.has_pass() {
            for (blocks, rows) in self.lines(inputs, output, pixels, channels.start) {
                // SAFETY: `lines` cuts the caller's pixels at the end of each line, and `new` gave the residual the
                // output's sizes.
                unsafe { self.apply_to_line(inputs, blocks, rows.len(), channels.clone()) };
            }
        }
    }

    pub fn has_pass(&self) -> bool {
        self.add_first || self.has_slopes || self.activation.is_some() || self.add_last
    }

    /// # Safety
    /// As for `apply`. The blocks start at the first of `channels`, in so many pixels of the output and the residual.
    #[inline(never)]
    pub unsafe fn apply_to_line(
        &self,
        inputs: &[Address],
        [target, residual]: [Block; 2],
        pixels: usize,
        channels: Range<usize>,
    ) {
        // SAFETY: the caller's contract.
        unsafe { with_simd!(self.cpu, s => self.pass(s, inputs, target, residual, pixels, channels)) };
    }

    /// # Safety
    /// As for `apply_to_line`.
    #[inline(always)]
    unsafe fn pass<S: Narrow>(
        &self,
        s: S,
        inputs: &[Address],
        target: Block,
        residual: Block,
        pixels: usize,
        channels: Range<usize>,
    ) {
        let is_single = self.output.dtype == DType::F32;
        // A function costs as much for a few lanes as for all, so those of many pixels are brought together first.
        let is_thin =
            self.activation.is_some() && 2 * channels.len() <= S::LANES && target.row_stride != channels.len() as isize;
        if is_single && !is_thin {
            let extent = Extent { rows: pixels, columns: channels.len() };
            // SAFETY: the caller's contract.
            return unsafe { self.functions(s, inputs, target, residual, extent, channels.start) };
        }
        let mut buffer = MaybeUninit::<[f32; WIDENED]>::uninit();
        let width = channels.len().clamp(1, WIDENED);
        let height = WIDENED / width;
        for rows in (0..pixels.div_ceil(height)).map(|index| piece(index, height, pixels)) {
            for columns in (0..channels.len().div_ceil(width)).map(|index| piece(index, width, channels.len())) {
                let corner = |block: Block| {
                    let offset = rows.start as isize * block.row_stride + columns.start as isize;
                    Block { start: block.start.wrapping_offset(offset * self.output.dtype.size() as isize), ..block }
                };
                let target = corner(target);
                let residual = corner(residual);
                let values = Block::rows(buffer.as_mut_ptr().cast(), columns.len() as isize);
                let extent = Extent { rows: rows.len(), columns: columns.len() };
                debug_assert!(extent.rows * extent.columns <= WIDENED);
                // SAFETY: `piece` ends the extent within the caller's pixels and channels, and within `height` by
                // `width`, which fits the buffer. `for_floats` found that the residual has the output's type.
                unsafe {
                    if is_single {
                        copy(s, target, values, extent)
                    } else {
                        convert::widen(s, target, values, extent)
                    }
                    self.functions(s, inputs, values, residual, extent, channels.start + columns.start);
                    if is_single {
                        copy(s, values, target, extent)
                    } else {
                        convert::to_halves(s, values, target, extent, HALF_MAX)
                    }
                }
            }
        }
    }

    /// Applies the whole epilogue to floats in scratch, one row for each pixel, and stores them in the output.
    ///
    /// # Safety
    /// As for `apply`, and `values` is valid for those pixels and channels.
    #[inline(never)]
    pub unsafe fn complete(
        &self,
        inputs: &[Address],
        output: Address,
        values: Block,
        pixels: Range<usize>,
        channels: Range<usize>,
    ) {
        // SAFETY: the caller's contract.
        unsafe { with_simd!(self.cpu, s => self.complete_lines(s, inputs, output, values, pixels, channels)) };
    }

    /// # Safety
    /// As for `complete`.
    #[inline(always)]
    unsafe fn complete_lines<S: Narrow>(
        &self,
        s: S,
        inputs: &[Address],
        output: Address,
        values: Block,
        pixels: Range<usize>,
        channels: Range<usize>,
    ) {
        debug_assert!(channels.end <= self.output.channels);
        let Requantization { rounding, output_scale, output_zero, .. } = self.scaling;
        for ([target, residual], rows) in self.lines(inputs, output, pixels, channels.start) {
            let values = Block::rows(values.at(rows.start, 0), values.row_stride);
            let extent = Extent { rows: rows.len(), columns: channels.len() };
            // SAFETY: `lines` keeps `rows` within the caller's pixels and within one line. Each row of the scales
            // has all the channels, and `new` allowed these three types alone.
            unsafe {
                if let Some(rounding) = rounding {
                    each_vector(
                        s,
                        [values],
                        values,
                        extent,
                        #[inline(always)]
                        |[x]| round(s, rounding, x),
                    );
                }
                self.functions(s, inputs, values, residual, extent, channels.start);
                if let Some(factors) = self.scale_row(inputs, scale_row::FACTORS, channels.start) {
                    float::binary(s, Binary::Mul, [values, Block::rows(factors, 0)], values, extent);
                }
                match self.output.dtype {
                    DType::F32 => copy(s, values, target, extent),
                    DType::F16 => convert::to_halves(s, values, target, extent, HALF_MAX),
                    _ => convert::to_bytes(s, values, target, extent, output_scale, Levels::around(output_zero)),
                }
            }
        }
    }

    /// # Safety
    /// `values` holds float32 for `extent`, and `residual` is the matching part of the residual, if there is one.
    /// Its columns are the output's channels from `channel` on.
    #[inline(always)]
    unsafe fn functions<S: Narrow>(
        &self,
        s: S,
        inputs: &[Address],
        values: Block,
        residual: Block,
        extent: Extent,
        channel: usize,
    ) {
        debug_assert!(!self.has_slopes || channel + extent.columns <= self.output.channels);
        let Requantization { residual_scale, residual_zero, .. } = self.scaling;
        // SAFETY: `new` found a slope for each of the output's channels, and the residual of the output's sizes. Each
        // is used only if present.
        unsafe {
            let add = || {
                s.enter(
                    #[inline(always)]
                    || {
                        convert::add_scaled(
                            s,
                            (self.residual.dtype, residual),
                            values,
                            extent,
                            residual_scale,
                            residual_zero,
                        )
                    },
                )
            };
            if self.add_first {
                add();
            }
            if self.has_slopes {
                let slopes = Block::rows(inputs[slot::SLOPES].at(channel as isize), 0);
                float::binary(s, Binary::Prelu, [values, slopes], values, extent);
            }
            if let Some(function) = self.activation {
                float::unary(s, function, values, values, extent);
            }
            if self.add_last {
                add();
            }
        }
    }
}
