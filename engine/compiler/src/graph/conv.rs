//! A convolution, or a product with a constant matrix, with all that has been fused into it.

use edge_plan::op::Axis;
use edge_vocabulary::{Function, ROUNDER};

use super::{Constant, Grid, Size, Span};

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Forward,
    Transposed,
    /// The channels are the last axis, and there is no window.
    MatMul,
}

/// Weights, with scales that are applied when they are packed so that folding copies nothing.
#[derive(Clone)]
pub struct Filter {
    /// `[groups, outputs in a group, inputs in a group, window..]`.
    pub weights: Constant,
    pub output_scales: Option<Vec<f32>>,
    pub input_scales: Option<Vec<f32>>,
}

impl Filter {
    pub fn groups(&self) -> usize {
        self.weights.layout.shape[0].capacity()
    }

    pub fn group_outputs(&self) -> usize {
        self.weights.layout.shape[1].capacity()
    }

    pub fn group_inputs(&self) -> usize {
        self.weights.layout.shape[2].capacity()
    }

    pub fn outputs(&self) -> usize {
        self.groups() * self.group_outputs()
    }

    pub fn is_depthwise(&self) -> bool {
        self.groups() > 1 && self.group_inputs() == 1 && self.group_outputs() == 1
    }

    /// Weights in one output channel.
    pub fn depth(&self) -> usize {
        self.weights.dims()[2..].iter().product()
    }

    /// The first input channel of each of an output channel's taps.
    fn taps(&self, output: usize) -> Constant {
        let layout = &self.weights.layout;
        let mut shape = self.weights.layout.shape.clone();
        shape[..3].fill(Size::ONE);
        let mut spans = Span::along(shape.len(), 0, (output / self.group_outputs()).into(), 1);
        spans[1].start = (output % self.group_outputs()).into();
        self.weights.with_layout(layout.slice(&spans, &shape))
    }

    fn output_scale(&self, output: usize) -> f32 {
        self.output_scales.as_ref().map_or(1.0, |scales| scales[output])
    }

    fn read_with(&self, output: usize, values: &mut [f32], convert: impl Fn(usize, f32) -> f32) {
        let stride = self.weights.layout.strides[2];
        let mut taps = values.chunks_mut(self.group_inputs());
        self.taps(output).visit(|offset| {
            for (input, value) in taps.next().unwrap_or_default().iter_mut().enumerate() {
                *value = convert(input, self.weights.element((offset as i64 + input as i64 * stride) as usize));
            }
        });
    }

    /// Writes one output channel's scaled weights, by tap and then by input channel.
    pub fn read(&self, output: usize, values: &mut [f32]) {
        let scale = self.output_scale(output);
        let first = output / self.group_outputs() * self.group_inputs();
        match &self.input_scales {
            Some(scales) => self.read_with(output, values, |input, weight| scale * weight * scales[first + input]),
            None => self.read_with(output, values, |_, weight| scale * weight),
        }
    }

    /// As `read`, for the bytes that the weights were dequantized from, if the channel's all have one scale.
    pub fn read_codes(&self, output: usize, codes: &mut [i8]) -> Option<Channel> {
        let known = self.weights.codes.as_ref().filter(|_| self.input_scales.is_none())?;
        let (scale, zero) = known.at(self.taps(output).layout.offset as usize);
        let mut weights = vec![0.0; codes.len()];
        self.read_with(output, &mut weights, |_, weight| weight);
        let rounder = ROUNDER + f32::from(zero);
        let mut is_exact = true;
        for (code, weight) in codes.iter_mut().zip(weights) {
            *code = (weight / scale + rounder).to_bits() as i8;
            is_exact &= (f32::from(*code) - f32::from(zero)) * scale == weight;
        }
        is_exact.then_some(Channel { scale: scale * self.output_scale(output), zero })
    }
}

/// What one output channel's signed bytes stand for.
#[derive(Clone, Copy)]
pub struct Channel {
    pub scale: f32,
    pub zero: i8,
}

impl Channel {
    /// The largest magnitude that a sum of these weights' products with centred bytes can reach.
    pub fn reach(self, codes: &[i8]) -> f64 {
        255.0 * codes.iter().map(|&code| u64::from(code.abs_diff(self.zero))).sum::<u64>() as f64
    }
}

/// The grids of a convolution that reads bytes and sums integers. What has no grid is floating point.
#[derive(Clone, Copy)]
pub struct Integer {
    pub input: Grid,
    /// The model quantizes the sums before it adds the residual.
    pub rounding: Option<Grid>,
    pub residual: Option<Grid>,
    pub output: Option<Grid>,
}

/// Whether a layer is of the kind that converts boxes, or turns a distribution into a position. Such a layer needs
/// every digit, and takes no time.
pub fn may_compute_coordinates(outputs: usize, depth: usize, taps: usize, is_matmul: bool) -> bool {
    outputs <= 4 && taps == 1 && (is_matmul || depth <= 32)
}

#[derive(Clone)]
pub struct Conv {
    pub form: Form,
    pub window: Vec<Axis>,
    pub filter: Filter,
    pub bias: Option<Vec<f32>>,
    /// What each input channel reads outside the input, if not zero.
    pub padding: Option<Vec<f32>>,
    pub slopes: Option<Vec<f32>>,
    pub activation: Option<Function>,
    pub residual_last: bool,
    pub integer: Option<Integer>,
    /// What an integer layer multiplies each channel of its result by, just before it quantizes that.
    pub factors: Option<Vec<f32>>,
    /// The model declares it float16.
    pub is_half: bool,
}

impl Conv {
    pub fn new(form: Form, window: Vec<Axis>, weights: Constant, is_half: bool) -> Self {
        let filter = Filter { weights, output_scales: None, input_scales: None };
        Self {
            form,
            window,
            filter,
            bias: None,
            padding: None,
            slopes: None,
            activation: None,
            residual_last: false,
            integer: None,
            factors: None,
            is_half,
        }
    }

    pub fn channel_axis(&self, rank: usize) -> usize {
        if self.form == Form::MatMul { rank - 1 } else { 1 }
    }

    pub fn is_padded(&self) -> bool {
        self.window.iter().any(|axis| axis.pad_before > 0 || axis.pad_after > 0)
    }
}
