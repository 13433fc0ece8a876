//! A convolution, or a product with a constant matrix, with all that has been fused into it.

use edge_kernels_cpu::map::Function;
use edge_plan::op::Axis;

use super::{Constant, Size, Span};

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

    /// Writes one output channel's scaled weights, by tap and then by input channel.
    pub fn read(&self, output: usize, values: &mut [f32]) {
        let (layout, inputs) = (&self.weights.layout, self.group_inputs());
        let (group, mut first_inputs) = (output / self.group_outputs(), layout.shape.clone());
        first_inputs[..3].fill(Size::ONE);
        let mut spans = Span::along(first_inputs.len(), 0, group.into(), 1);
        spans[1].start = (output % self.group_outputs()).into();

        let (scale, mut taps) =
            (self.output_scales.as_ref().map_or(1.0, |scales| scales[output]), values.chunks_mut(inputs));
        self.weights.with_layout(layout.slice(&spans, &first_inputs)).visit(|offset| {
            let tap = taps.next().unwrap_or_default();
            for (input, value) in tap.iter_mut().enumerate() {
                *value =
                    scale * self.weights.element::<f32>((offset as i64 + input as i64 * layout.strides[2]) as usize);
            }
            if let Some(scales) = &self.input_scales {
                tap.iter_mut().zip(&scales[group * inputs..]).for_each(|(value, scale)| *value *= scale);
            }
        });
    }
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
}

impl Conv {
    pub fn new(form: Form, window: Vec<Axis>, weights: Constant) -> Self {
        let filter = Filter { weights, output_scales: None, input_scales: None };
        Self { form, window, filter, bias: None, padding: None, slopes: None, activation: None, residual_last: false }
    }

    pub fn channel_axis(&self, rank: usize) -> usize {
        if self.form == Form::MatMul { rank - 1 } else { 1 }
    }

    pub fn is_padded(&self) -> bool {
        self.window.iter().any(|axis| axis.pad_before > 0 || axis.pad_after > 0)
    }
}
