//! Lowers convolutions, and packs their weights.

use bytemuck::Pod;
use edge_kernels_cpu::conv::transform_weights;
use edge_plan::op::{self, Axis, Packing, window_of};
use edge_plan::{Op as StepOp, Operand, Result};
use edge_vocabulary::{DType, Function, Panels};
use half::slice::HalfFloatSliceExt;

use super::algorithm::LayerSizes;
use super::orders::with_innermost;
use super::{Lowering, View, elementwise};
use crate::graph::{Constant, Conv, Filter, Form, Node, Size, Span};

/// An ordinary convolution that computes some of the output's pixels.
#[derive(Clone)]
struct Phase {
    window: Vec<Axis>,
    filter: Filter,
    /// The pixels, as a slice of the output in the model's order of axes.
    spans: Vec<Span>,
    shape: Vec<Size>,
    /// Whether its pixels meet no tap, and so get only the bias and the epilogue.
    is_blank: bool,
}

impl Phase {
    /// None if it is grouped, or counted: a run with counted sizes builds its kernel anew, in unplanned scratch.
    fn sizes(&self) -> Option<LayerSizes> {
        let mut size = [1; 3];
        size.iter_mut().rev().zip(self.shape.iter().skip(2).rev()).for_each(|(size, own)| *size = own.capacity());
        let window = window_of(&self.window).ok()?;
        let inputs = self.filter.group_inputs();
        let outputs = self.filter.outputs();
        let is_plain = self.filter.groups() == 1 && self.shape.iter().all(|size| size.is_fixed());
        is_plain.then_some(LayerSizes { window, inputs, outputs, size })
    }

    /// On one axis of a transposed convolution, the outputs `first`, `first + stride`.. meet only some of the taps,
    /// and in reverse. Taking those alone multiplies no inserted zeros.
    fn split(&self, index: usize, first: i64) -> Self {
        let mut phase = self.clone();
        let axis = self.window[index];
        let stride = i64::from(axis.stride);
        let dilation = i64::from(axis.dilation);
        let distance = |tap: i64| first + i64::from(axis.pad_before) - tap * dilation;
        let taps: Vec<_> = (0..i64::from(axis.size)).rev().filter(|&tap| distance(tap) % stride == 0).collect();
        let outputs = (self.shape[index + 2].max - first + stride - 1) / stride;
        let step = taps.get(1).map_or(-1, |second| second - taps[0]);
        phase.window[index] = Axis {
            size: taps.len().max(1) as u32,
            stride: 1,
            dilation: (-step * dilation / stride).max(1) as u32,
            // Outputs that meet no tap get a window that never leaves the padding.
            pad_before: taps.first().map_or(outputs, |&last| -distance(last) / stride) as i32,
            pad_after: 0,
        };
        phase.spans[index + 2] = Span { start: Size::of(first), step: stride };
        phase.shape[index + 2] = Size::of(outputs);

        let layout = &self.filter.weights.layout;
        let mut kept = layout.shape.clone();
        kept[index + 3] = taps.len().max(1).into();
        phase.is_blank |= taps.is_empty();
        // One channel of that padding gives the same zeros as all of them.
        if taps.is_empty() && self.filter.groups() == 1 {
            kept[2] = Size::ONE;
        }
        let spans = Span::along(kept.len(), index + 3, Size::of(taps.first().copied().unwrap_or(0)), step);
        phase.filter.weights = self.filter.weights.with_layout(layout.slice(&spans, &kept));
        phase
    }
}

fn phases(conv: &Conv, node: &Node) -> Vec<Phase> {
    let shape = &node.shape;
    let spans = vec![Span::WHOLE; node.shape.len()];
    let mut phases = vec![Phase {
        window: conv.window.clone(),
        filter: conv.filter.clone(),
        spans: spans.clone(),
        shape: shape.clone(),
        is_blank: false,
    }];
    for (index, axis) in conv.window.iter().enumerate().filter(|_| conv.form == Form::Transposed) {
        let firsts = 0..i64::from(axis.stride).min(shape[index + 2].max);
        phases = phases.iter().flat_map(|phase| firsts.clone().map(move |first| phase.split(index, first))).collect();
    }
    // One pass over everything is cheaper than several with gaps. A residual may share the output's memory.
    let is_mostly_blank = 2 * phases.iter().filter(|phase| phase.is_blank).count() > phases.len();
    if !is_mostly_blank || node.inputs.len() > 1 {
        return phases;
    }
    let (mut blank, reached): (Vec<_>, Vec<_>) = phases.into_iter().partition(|phase| phase.is_blank);
    let mut everywhere = Phase { spans, shape: shape.clone(), ..blank.swap_remove(0) };
    for (axis, size) in everywhere.window.iter_mut().zip(&shape[2..]) {
        axis.pad_before = size.max as i32 + (axis.size * axis.dilation) as i32;
    }
    std::iter::once(everywhere).chain(reached).collect()
}

/// The parts of a step that depend on its precision.
pub(super) struct PackedLayer {
    /// The weights, the bias, and the padding or the scales.
    pub operands: [Operand; 3],
    pub activation: Option<Function>,
    pub integer: Option<op::Integer>,
}

impl Lowering<'_> {
    pub(super) fn conv(&mut self, conv: &Conv, node: &Node, is_planar: bool, home: &View) -> Result<()> {
        let rank = node.shape.len();
        let axis = conv.channel_axis(node.shape.len());
        let as_image =
            |view: View| view.map(|layout| layout.widen(usize::from(conv.form != Form::MatMul), 5)).operand();
        let thinned = if is_planar { None } else { self.thinned(conv, node)? };
        let (conv, input) = match &thinned {
            Some((conv, view)) => (conv, as_image(view.clone())),
            None if is_planar => {
                (conv, as_image(self.view(&node.inputs[0], None)?.map(|layout| layout.move_last(axis))))
            }
            None => (conv, as_image(self.innermost(&node.inputs[0], axis)?)),
        };
        let residual = node.inputs.get(1).map(|residual| self.innermost(residual, axis)).transpose()?;
        let slopes = self.vector(conv.slopes.as_deref(), DType::F32)?;

        let output = home.map(|layout| layout.move_last(axis));
        let summary = conv.filter.weights.summary();
        for mut phase in phases(conv, node) {
            let sizes = phase.sizes().filter(|sizes| sizes.suit_winograd() && conv.integer.is_none());
            let packing = match sizes.and_then(|sizes| (self.choice)(&sizes)) {
                _ if is_planar => Packing::Planar,
                Some(2) => Packing::Winograd2,
                Some(_) => Packing::Winograd4,
                None if phase.filter.is_depthwise() => Packing::Depthwise,
                None => Packing::Panels,
            };
            phase.spans[axis..rank].rotate_left(1);
            phase.shape[axis..rank].rotate_left(1);
            let pixels = |view: &View| as_image(view.map(|layout| layout.slice(&phase.spans, &phase.shape)));
            let layer = match conv.integer {
                Some(integer) => self.integer_layer(conv, integer, &phase.filter)?,
                None => self.float_layer(conv, &phase.filter, packing, node.dtype)?,
            };
            let mut inputs = vec![input.clone()];
            inputs[0].dims[4] = (phase.filter.groups() * phase.filter.group_inputs()) as _;
            inputs.extend(layer.operands);
            inputs.extend([slopes.clone(), residual.as_ref().map(pixels).unwrap_or_default()]);
            let op = op::Conv {
                window: phase.window.clone(),
                groups: phase.filter.groups() as u32,
                packing: packing as i32,
                activation: layer.activation.map(elementwise::function),
                integer: layer.integer,
                residual_last: conv.residual_last,
                is_matmul: conv.form == Form::MatMul,
            };
            self.emit(StepOp::Conv(op), inputs, pixels(&output));
            self.plan.steps.last_mut().into_iter().for_each(|step| step.weights = Some(summary));
        }
        Ok(())
    }

    /// If a layer's input must be rearranged, and its stride passes pixels over, only the others are. Returns those,
    /// and the layer that reads them.
    fn thinned(&mut self, conv: &Conv, node: &Node) -> Result<Option<(Conv, View)>> {
        let skips = |axis: &Axis| axis.size == 1 && axis.stride > 1 && axis.pad_before == 0 && axis.pad_after == 0;
        let Some(id) = node.inputs[0].node().filter(|_| conv.form == Form::Forward && conv.window.iter().any(skips))
        else {
            return Ok(None);
        };
        let whole = self.view(&node.inputs[0], None)?;
        if whole.layout.is_unit(1) || self.rearranged.contains_key(&(id, 1, self.guard)) {
            return Ok(None);
        }
        let mut conv = conv.clone();
        let mut shape = whole.layout.shape.clone();
        let mut spans = vec![Span::WHOLE; shape.len()];
        for (index, axis) in (2..).zip(&mut conv.window).filter(|(_, axis)| skips(axis)) {
            spans[index].step = std::mem::replace(&mut axis.stride, 1).into();
            shape[index] = node.shape[index];
        }
        let copy = self.temporary(whole.dtype, with_innermost(&shape, 1));
        self.copy(&whole.map(|layout| layout.slice(&spans, &shape)), &copy);
        Ok(Some((conv, copy.map(|layout| layout.move_last(1)))))
    }

    fn vector(&mut self, values: Option<&[f32]>, dtype: DType) -> Result<Operand> {
        let Some(floats) = values.map(Constant::from_floats) else { return Ok(Operand::default()) };
        Ok(self.store(&if dtype == DType::F16 { floats.to_halves() } else { floats }, None)?.operand())
    }

    fn float_layer(&mut self, conv: &Conv, filter: &Filter, packing: Packing, dtype: DType) -> Result<PackedLayer> {
        let bias = self.vector(conv.bias.as_deref(), dtype)?;
        let padding = self.vector(conv.padding.as_deref(), dtype)?;
        let key = (filter.input_scales.is_none() && filter.output_scales.is_none())
            .then(|| (filter.weights.identity(), packing, dtype.size()));
        let weights = match (key.as_ref().and_then(|key| self.packed.get(key)), packing) {
            (Some(view), _) => view.clone(),
            (_, Packing::Winograd2) => self.pack_points(filter, 2, dtype)?,
            (_, Packing::Winograd4) => self.pack_points(filter, 4, dtype)?,
            _ => {
                let rows = Panels {
                    groups: filter.groups(),
                    columns: filter.group_outputs(),
                    depth: filter.depth(),
                    width: 1,
                    interleave: 1,
                };
                let panels = if packing == Packing::Planar { rows } else { self.panels(filter, dtype) };
                self.store_floats(panels, packing == Packing::Depthwise, dtype, |output, values| {
                    filter.read(output, values)
                })?
            }
        };
        self.packed.extend(key.map(|key| (key, weights.clone())));
        Ok(PackedLayer { operands: [weights.operand(), bias, padding], activation: conv.activation, integer: None })
    }

    /// Depthwise weights are one panel as wide as all the channels.
    pub(super) fn panels(&self, filter: &Filter, dtype: DType) -> Panels {
        let columns = filter.outputs();
        let depth = filter.depth();
        if filter.is_depthwise() {
            return Panels { groups: 1, columns, depth, width: columns, interleave: 1 };
        }
        let panels = Panels::for_direct(
            self.target.kernels,
            dtype,
            [filter.groups(), filter.group_outputs(), depth],
            filter.group_inputs(),
        );
        if self.target.cuda.is_some() { Panels { width: 1, interleave: 1, ..panels } } else { panels }
    }

    fn pack_points(&mut self, filter: &Filter, tile: usize, dtype: DType) -> Result<View> {
        let columns = filter.outputs();
        let depth = filter.depth();
        let mut taps = vec![0.0; columns * depth];
        taps.chunks_exact_mut(depth).enumerate().for_each(|(output, values)| filter.read(output, values));
        let panels = Panels::new(self.target.kernels, dtype, [(tile + 2).pow(2), columns, depth / 9]);
        self.store_floats(panels, false, dtype, |index, values| {
            transform_weights(
                tile,
                index / columns,
                filter.group_inputs(),
                &taps[index % columns * depth..][..depth],
                values,
            );
        })
    }

    fn store_floats(
        &mut self,
        panels: Panels,
        is_single: bool,
        dtype: DType,
        mut column: impl FnMut(usize, &mut [f32]),
    ) -> Result<View> {
        if dtype == DType::F32 {
            return self.store_panels(panels, is_single, dtype, column);
        }
        let mut floats = vec![0.0; panels.depth];
        self.store_panels(panels, is_single, dtype, |index, halves: &mut [half::f16]| {
            column(index, &mut floats);
            halves.convert_from_f32_slice(&floats);
        })
    }

    pub(super) fn store_panels<T: Pod>(
        &mut self,
        panels: Panels,
        is_single: bool,
        dtype: DType,
        column: impl FnMut(usize, &mut [T]),
    ) -> Result<View> {
        self.store_with(dtype, &panels.dims()[if is_single { 2 } else { 0 }..], |bytes| {
            panels.pack(bytemuck::cast_slice_mut(bytes), column, &mut vec![T::zeroed(); panels.buffer_values()]);
        })
    }
}
