//! Packs a convolution's weights in the layout that was chosen.

use bytemuck::Pod;
use edge_kernels_cpu::conv::{ConvShape, WeightLayout};
use edge_plan::{Operand, Result};
use edge_vocabulary::DType;
use half::slice::HalfFloatSliceExt;

use super::conv::PackedLayer;
use super::{Lowering, PackedWeights, View};
use crate::graph::{Constant, Conv, Filter};

pub(super) struct Packer<'a> {
    pub layout: &'static WeightLayout,
    /// It may have more inputs than the filter, whose weights are then zero.
    pub shape: ConvShape,
    /// The layer's own, or the part of it that one phase uses.
    pub filter: &'a Filter,
}

impl Lowering<'_> {
    pub(super) fn vector(&mut self, values: Option<&[f32]>, dtype: DType) -> Result<Operand> {
        let Some(floats) = values.map(Constant::from_floats) else { return Ok(Operand::default()) };
        Ok(self.store(&if dtype == DType::F16 { floats.to_halves() } else { floats }, None)?.operand())
    }

    pub(super) fn float_layer(&mut self, conv: &Conv, packer: &Packer) -> Result<PackedLayer> {
        let filter = packer.filter;
        let dtype = packer.shape.dtype;
        let bias = self.vector(conv.bias.as_deref(), dtype)?;
        let padding_or_scales = self.vector(conv.padding.as_deref(), dtype)?;
        let is_as_stored = filter.input_scales.is_none() && filter.output_scales.is_none();
        let key = is_as_stored.then(|| PackedWeights {
            constant: filter.weights.identity(),
            packing: packer.layout.packing,
            pitch: packer.shape.inputs,
            dtype,
        });
        let weights = match (key.as_ref().and_then(|key| self.stored.packed.get(key)), packer.layout.transform) {
            (Some(view), _) => view.clone(),
            (None, None) => self.store_floats(packer, |output, values| filter.read(output, values))?,
            (None, Some(transform)) => {
                let mut taps = vec![0.0; filter.outputs() * filter.depth()];
                for (output, values) in taps.chunks_exact_mut(filter.depth()).enumerate() {
                    filter.read(output, values);
                }
                self.store_floats(packer, |column, values| transform(&packer.shape, &taps, column, values))?
            }
        };
        self.stored.packed.extend(key.map(|key| (key, weights.clone())));
        Ok(PackedLayer {
            weights: weights.operand(),
            bias,
            padding_or_scales,
            activation: conv.activation,
            quantization: None,
        })
    }

    fn store_floats(&mut self, packer: &Packer, mut column: impl FnMut(usize, &mut [f32])) -> Result<View> {
        if packer.shape.dtype == DType::F32 {
            return self.store_panels(packer, column);
        }
        let mut floats = Vec::new();
        self.store_panels(packer, |index, halves: &mut [half::f16]| {
            floats.resize(halves.len(), 0.0);
            column(index, &mut floats);
            halves.convert_from_f32_slice(&floats);
        })
    }

    /// `T` is as wide as the elements of the layout's operand.
    pub(super) fn store_panels<T: Pod>(
        &mut self,
        packer: &Packer,
        mut column: impl FnMut(usize, &mut [T]),
    ) -> Result<View> {
        let panels = (packer.layout.panels)(self.target.processor.kernels, &packer.shape);
        let operand = (packer.layout.operand)(panels, packer.shape.dtype);
        let channels = packer.filter.group_inputs();
        let pitch = packer.shape.inputs;
        let mut unpadded = vec![T::zeroed(); packer.filter.depth()];
        let padded = |output: usize, values: &mut [T]| {
            if pitch == channels {
                return column(output, values);
            }
            column(output, &mut unpadded);
            for (tap, weights) in values.chunks_exact_mut(pitch).zip(unpadded.chunks_exact(channels)) {
                tap[..channels].copy_from_slice(weights);
            }
        };
        self.store_with(operand.dtype, &operand.dims, |bytes| {
            panels.pack(bytemuck::cast_slice_mut(bytes), padded, &mut vec![T::zeroed(); panels.buffer_values()]);
        })
    }
}
