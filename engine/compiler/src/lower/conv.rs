//! Lowers convolutions.

use edge_kernels_cpu::conv::ConvShape;
use edge_plan::op::{Axis, counted_pads, window_of};
use edge_plan::{Op as StepOp, Operand, Result, Stage, Step};
use edge_vocabulary::{Convolution, DType, Epilogue, Function, Packing, Quantization, Refusal};

use super::choice::{Layer, for_gpu};
use super::packing::Packer;
use super::patches::as_pointwise;
use super::phases::phases;
use super::{Lowering, Rearrangement, View};
use crate::graph::{Conv, Form, Node, Span};

/// Beside the results of a normalised layer, which are about one.
const LARGE_BIAS: f32 = 8.0;

/// The parts of a stage that depend on its precision.
pub(super) struct PackedLayer {
    pub weights: Operand,
    pub bias: Operand,
    pub padding_or_scales: Operand,
    pub activation: Option<Function>,
    pub quantization: Option<Quantization>,
}

impl Lowering<'_> {
    pub(super) fn conv(&mut self, conv: &Conv, node: &Node, is_planar: bool, home: &View) -> Result<()> {
        if let Some(pointwise) = as_pointwise(conv, node).filter(|_| !is_planar && self.target.cuda.is_none()) {
            return self.patches(conv, &pointwise, node, home);
        }
        let rank = node.shape.len();
        let axis = conv.channel_axis(rank);
        let as_image =
            |view: View| view.map(|layout| layout.widen(usize::from(conv.form != Form::MatMul), 5)).operand();
        let thinned = if is_planar { None } else { self.thinned(conv, node)? };
        let (conv, input) = match &thinned {
            Some((conv, view)) => (conv, as_image(view.clone())),
            None if is_planar => {
                (conv, as_image(self.view(&node.inputs[0], None)?.map(|layout| layout.move_last(axis))))
            }
            None => {
                let input = &node.inputs[0];
                let place = |lowering: &mut Self, _| lowering.layer_input(conv, input.dtype, &input.shape, axis);
                (conv, as_image(self.innermost_or(input, axis, place)?))
            }
        };
        let residual = node.inputs.get(1).map(|residual| self.innermost(residual, axis)).transpose()?;
        let slopes = self.vector(conv.slopes.as_deref(), DType::F32)?;

        let whole_output = home.map(|layout| layout.move_last(axis));
        let cancels = node.dtype == DType::F16 && conv.bias.iter().flatten().any(|bias| bias.abs() > LARGE_BIAS);
        let summary = conv.filter.weights.summary();
        let refused = |refusal| error!(InvalidModel, "the layer of {:?} cannot run: {refusal}", node.names);
        for mut phase in phases(conv, node, &mut self.counts) {
            phase.spans[axis..rank].rotate_left(1);
            phase.shape[axis..rank].rotate_left(1);
            let pixels = |view: &View| as_image(view.map(|layout| layout.slice(&phase.spans, &phase.shape)));
            let output = pixels(&whole_output);
            let mut input = input.clone();
            input.dims[4] = (phase.filter.groups() * phase.filter.group_inputs()) as u64;

            let window = window_of(&phase.window).map_err(refused)?;
            let bare = Convolution { window, groups: phase.filter.groups(), ..Convolution::default() };
            let mut shape = ConvShape {
                batch: 1,
                dtype: if conv.integer.is_some() { DType::I8 } else { node.dtype },
                on_planes: is_planar,
                ..shape_of(&bare, &input, &output).map_err(refused)?
            };
            let inputs = vec![input, residual.as_ref().map(pixels).unwrap_or_default()];
            let mut step = Step {
                stages: vec![Stage {
                    spatial_axes: phase.window.len() as u32,
                    is_matmul: conv.form == Form::MatMul,
                    summary,
                    counted_pads: counted_pads(&phase.window).collect(),
                    ..Stage::default()
                }],
                keeps_subnormals: self.current.keeps_subnormals,
                ..Step::new(StepOp::Conv, inputs, vec![output])
            };
            let layout =
                if self.target.cuda.is_some() && !self.current.is_in_light_loop && crate::cuda::admit(&step).is_ok() {
                    let layout = for_gpu(self.target, &shape);
                    if layout.packing == Packing::Rows && shape.groups == 1 {
                        shape.inputs = self.pitch(&step.inputs[0]).unwrap_or(shape.inputs);
                    }
                    layout
                } else {
                    let sides =
                        whole_output.layout.corner(&phase.shape).widen(usize::from(conv.form != Form::MatMul), 5).shape;
                    let typical = ConvShape { size: [1, 2, 3].map(|axis| sides[axis].typical()), ..shape };
                    (self.choice)(self.target, &Layer { largest: shape, typical })
                        .ok_or_else(|| refused("no algorithm takes it"))?
                };
            let packer = Packer { layout, shape, filter: &phase.filter };
            let layer = match conv.integer {
                Some(integer) => self.integer_layer(conv, integer, &packer)?,
                None => self.float_layer(conv, &packer)?,
            };
            let epilogue = Epilogue { activation: layer.activation, residual_last: conv.residual_last };
            let stage = &mut step.stages[0];
            stage.conv =
                Convolution { packing: layout.packing, epilogue, quantization: layer.quantization, cancels, ..bare };
            stage.weights = vec![layer.weights, layer.bias, layer.padding_or_scales, slopes.clone()];
            self.emit(step);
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
        if whole.layout.is_unit(1)
            || self.stored.rearranged.contains_key(&Rearrangement { node: id, axis: 1, guard: self.current.guard })
        {
            return Ok(None);
        }
        let mut conv = conv.clone();
        let mut shape = whole.layout.shape.clone();
        let mut spans = vec![Span::WHOLE; shape.len()];
        for (index, axis) in (2..).zip(&mut conv.window).filter(|(_, axis)| skips(axis)) {
            spans[index].step = std::mem::replace(&mut axis.stride, 1).into();
            shape[index] = node.shape[index];
        }
        let copy = self.layer_input(&conv, whole.dtype, &shape, 1);
        self.copy(&whole.map(|layout| layout.slice(&spans, &shape)), &copy);
        Ok(Some((conv, copy.map(|layout| layout.move_last(1)))))
    }
}

pub fn shape_of(conv: &Convolution, input: &Operand, output: &Operand) -> std::result::Result<ConvShape, Refusal> {
    ConvShape::of(conv, &input.layout()?, &output.layout()?)
}
