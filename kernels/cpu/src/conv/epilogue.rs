//! What follows a convolution's sums: the residual and the activation.

use std::ops::Range;

use super::geometry::Image;
use super::slot;
use crate::map::block::{Block, Extent};
use crate::map::{Binary, Function, Unary, float};
use crate::simd::Simd;
use crate::{Address, DType, Layout, Refusal};

/// The result is `activation(slopes(sum + residual))`, or `activation(slopes(sum)) + residual`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Epilogue {
    pub activation: Option<Function>,
    pub residual_last: bool,
}

/// An epilogue, divided between the registers and a pass over each finished block while it is in cache.
#[derive(Clone, Copy, Debug)]
pub(super) struct Finish {
    pub has_bias: bool,
    pub residual: Image,
    pub residual_in_registers: bool,
    pub clamp: Option<(f32, f32)>,
    add_first: bool,
    has_slopes: bool,
    activation: Option<Function>,
    add_last: bool,
}

impl Finish {
    /// `can_add` says whether the kernel adds a residual in its registers.
    pub fn new(epilogue: Epilogue, inputs: &[Layout], output: &Layout, can_add: bool) -> Result<Self, Refusal> {
        let channels = output.dims[4];
        let per_channel = |layout: &Layout| layout.is_empty() || layout.is_dense(DType::F32, &[channels]);
        require!(
            per_channel(&inputs[slot::BIAS]) && per_channel(&inputs[slot::SLOPES]),
            "a bias or slope is misshapen"
        );
        let has_residual = !inputs[slot::RESIDUAL].is_empty();
        require!(!has_residual || inputs[slot::RESIDUAL].dims == output.dims, "the residual is misshapen");
        let residual = Image::new(if has_residual { &inputs[slot::RESIDUAL] } else { output })?;

        let residual_first = has_residual && !epilogue.residual_last;
        let (add_first, has_slopes) = (residual_first && !can_add, !inputs[slot::SLOPES].is_empty());
        let clamp = epilogue.activation.filter(|function| function.kind == Unary::Clamp && !add_first && !has_slopes);
        Ok(Self {
            has_bias: !inputs[slot::BIAS].is_empty(),
            residual,
            residual_in_registers: residual_first && can_add,
            clamp: clamp.map(|function| (function.alpha, function.beta)),
            add_first,
            has_slopes,
            activation: epilogue.activation.filter(|_| clamp.is_none()),
            add_last: has_residual && epilogue.residual_last,
        })
    }

    /// Applies what the registers did not to some pixels and channels of the output.
    ///
    /// # Safety
    /// As for `Kernel::run`, and no other task touches that part of the output.
    #[inline(always)]
    pub unsafe fn apply<S: Simd>(
        &self,
        s: S,
        inputs: &[Address],
        (image, output): (&Image, Address),
        pixels: Range<usize>,
        channels: Range<usize>,
    ) {
        if !self.has_pass() {
            return;
        }
        let images = [(image, output), (&self.residual, inputs[slot::RESIDUAL])];
        for (line, xs) in image.segments(pixels) {
            let starts =
                images.map(|(image, address)| address.at(image.offset(line, xs.start) + channels.start as isize));
            let strides = images.map(|(image, _)| image.pixel_stride());
            // SAFETY: the caller's contract.
            unsafe { self.apply_to_line(s, inputs, starts, strides, xs.len(), channels.clone()) };
        }
    }

    fn has_pass(&self) -> bool {
        self.add_first || self.has_slopes || self.activation.is_some() || self.add_last
    }

    /// # Safety
    /// As for `apply`. `starts` and `strides` locate the first of `channels` in so many pixels of the output and of
    /// the residual.
    #[inline(always)]
    pub unsafe fn apply_to_line<S: Simd>(
        &self,
        s: S,
        inputs: &[Address],
        starts: [*mut f32; 2],
        strides: [isize; 2],
        pixels: usize,
        channels: Range<usize>,
    ) {
        let extent = Extent { rows: pixels, columns: channels.len() };
        let (target, residual) = (Block::rows(starts[0], strides[0]), Block::rows(starts[1], strides[1]));
        // SAFETY: the blocks lie in operands whose shapes `new` checked, and each is used only if present.
        unsafe {
            if self.add_first {
                float::binary(s, Binary::Add, [target, residual], target, extent);
            }
            if self.has_slopes {
                let slopes = Block::rows(inputs[slot::SLOPES].at(channels.start as isize), 0);
                float::binary(s, Binary::Prelu, [target, slopes], target, extent);
            }
            if let Some(function) = self.activation {
                float::unary(s, function, target, target, extent);
            }
            if self.add_last {
                float::binary(s, Binary::Add, [target, residual], target, extent);
            }
        }
    }
}
