//! Deformable convolution: a sampling that lays each window's taps side by side, and a convolution over those.

use edge_plan::op::Axis;
use edge_plan::{Op as StepOp, Result};
use edge_vocabulary::{Binary, Border, DType, Interpolation, Sampling};

use super::convolution::{ConvAttributes, with_bias};
use crate::graph::{Constant, Form, Op, Shape, Size, Value};
use crate::onnx::call::Call;
use crate::onnx::operator::{Operator, one};

pub(super) const OPERATORS: &[Operator] =
    &[one("DeformConv", deformable).note("One to three spatial axes.").in_float32()];

/// The places that are sampled, as `[images, output.., taps]`. Each group of channels with its own offsets is an image.
struct Places {
    images: Size,
    output: Shape,
    taps: usize,
}

impl Places {
    /// From `[batch, groups * taps * width, output..]` to `[images, output.., taps, width]`.
    fn arrange(&self, c: &Call, given: &Value, width: usize) -> Result<Value> {
        let split = c.reshape(given, [&[self.images, self.taps.into(), width.into()], &self.output[..]].concat())?;
        c.transpose(&split, &[0].into_iter().chain(3..split.rank()).chain([1, 2]).collect::<Vec<_>>())
    }

    /// The output's sizes, with the taps within the last.
    fn spread(&self, c: &Call) -> Shape {
        let mut sizes = self.output.clone();
        let last = sizes.len() - 1;
        sizes[last] = c.size(Binary::Mul, sizes[last], self.taps.into());
        sizes
    }

    /// The coordinates as GridSample takes them: from -1 to 1, and the last axis first.
    fn grid(&self, c: &Call, input: &[Size], window: &[Axis], offsets: &Value) -> Result<Value> {
        let offsets = self.arrange(c, offsets, window.len())?;
        let rank = offsets.rank();
        let mut coordinates = Vec::new();
        let mut later_taps = 1;
        for (index, axis) in window.iter().enumerate().rev() {
            // Of the pixel's centre, from the image's edge.
            let distance = |tap: usize| {
                (tap / later_taps % axis.size as usize * axis.dilation as usize) as f32 - axis.pad_before as f32 + 0.5
            };
            let within = Constant::from_floats(&(0..self.taps).map(distance).collect::<Vec<_>>()).into();
            let steps = c.cast(&c.positions(self.output[index], index + 1, rank)?, DType::F32)?;
            let moved = c.add(c.narrow(&offsets, rank - 1, index, 1)?, c.along(&within, rank - 2, rank)?)?;
            let place = c.add(moved, c.mul(steps, f64::from(axis.stride))?)?;
            let half = c.mul(c.cast(&c.sizes_tensor(&[input[index]])?, DType::F32)?, 0.5)?;
            coordinates.push(c.div(c.sub(place, &half)?, half)?);
            later_taps *= axis.size as usize;
        }
        let shape = [vec![self.images], self.spread(c), vec![window.len().into()]].concat();
        c.reshape(&c.concat(&coordinates, rank - 1)?, shape)
    }
}

fn deformable(c: &Call) -> Result<Value> {
    let x = c.input(0)?;
    let layer = ConvAttributes::new(c, x, c.input(1)?)?;
    ensure!(layer.window.iter().all(|axis| axis.counted_pad.is_none()), InvalidModel, "it takes no auto_pad");
    c.require_float(x)?;
    let groups = c.positive("offset_group", Some(1))?;
    let channels = c.fixed(x.shape[1])?;
    ensure!(channels.is_multiple_of(groups), InvalidModel, "{channels} channels do not make {groups} groups");
    let taps = layer.window.iter().map(|axis| axis.size as usize).product();
    let places = Places { images: c.size(Binary::Mul, x.shape[0], groups.into()), output: layer.output.clone(), taps };
    let spread = places.spread(c);
    let shaped = |channels: usize, sizes: &[Size]| [&[places.images, channels.into()], sizes].concat();

    let images = c.reshape(x, shaped(channels / groups, &x.shape[2..]))?;
    let grid = places.grid(c, &x.shape[2..], &layer.window, c.input(2)?)?;
    let sampling = Sampling { interpolation: Interpolation::Linear, border: Border::Zeros, align_corners: false };
    let step = Op::Step { op: StepOp::GridSample(sampling), inner: Some(1) };
    let mut samples = c.push(step, [&images, &grid], DType::F32, shaped(channels / groups, &spread))?;
    if let Some(mask) = c.optional(4) {
        samples = c.mul(samples, c.reshape(&places.arrange(c, mask, 1)?, shaped(1, &spread))?)?;
    }

    let mut window = vec![Axis::POINT; spread.len() - 1];
    window.push(Axis { size: taps as u32, stride: taps as u32, ..Axis::POINT });
    let weights = layer.grouped(c, c.input(1)?)?;
    let sizes = weights.shape[..3].iter().copied().chain(window.iter().map(|axis| Size::of(axis.size.into())));
    let weights = c.reshape(&weights, sizes.collect())?;
    let samples = c.reshape(&samples, [&x.shape[..2], &spread].concat())?;
    with_bias(c, c.convolve(Form::Forward, &samples, &weights, &window, &layer.output)?, 3)
}
