//! Packs an integer convolution's weights, and works out the numbers that turn its sums into results.

use bytemuck::Pod;
use edge_plan::{Operand, Result};
use edge_vocabulary::{DType, Function, Packing, Quantization, Requantization, Rounding, Unary};

use super::Lowering;
use super::conv::PackedLayer;
use super::packing::Packer;
use crate::graph::{Conv, Grid, Integer};

impl Lowering<'_> {
    pub(super) fn integer_layer(&mut self, conv: &Conv, integer: Integer, packer: &Packer) -> Result<PackedLayer> {
        let filter = packer.filter;
        // Where the activation commutes with scaling, all is computed in steps of the output, which saves a pass.
        let commutes = conv.activation.is_none_or(|function| matches!(function.kind, Unary::Clamp | Unary::LeakyRelu));
        let unit = integer.output.filter(|_| commutes && conv.factors.is_none()).map_or(1.0, |grid| grid.scale);

        let outputs = filter.outputs();
        let depth = filter.depth();
        let is_depthwise = packer.layout.packing == Packing::Depthwise;
        let mut scales = vec![0.0; 2 * outputs];
        let mut bias = vec![0; 3 * outputs];
        let mut narrow_weights = true;
        let mut light_weights = true;
        let mut read = |output: usize, codes: &mut [i8]| {
            let channel = filter.read_codes(output, codes).expect("the pass that made it integer has read these");
            let scale = integer.input.scale * channel.scale;
            let zero = i32::from(channel.zero);
            let sum = codes.iter().fold(0i32, |sum, &code| sum.wrapping_add(code.into()));
            // The depthwise kernel takes the zero point off each input itself.
            let offset = if is_depthwise { 0 } else { sum.wrapping_sub(zero.wrapping_mul(depth as i32)) };
            // A bias joins the integer sum unless it could overflow that, as in a channel whose weights have died.
            let real_bias = conv.bias.as_ref().map_or(0.0, |bias| bias[output]);
            let steps = (f64::from(real_bias) / f64::from(scale)).round();
            let reach = channel.reach(codes);
            let steps = if steps.abs() + reach <= i32::MAX.into() { steps } else { 0.0 };
            // What rounding takes from it is added as a float wherever that could be seen, as in a pruned channel.
            let rest = f64::from(real_bias) - steps * f64::from(scale);
            let factor = conv.factors.as_ref().map_or(1.0, |factors| factors[output]);
            let finest_visible = match integer.rounding.or(integer.output) {
                Some(grid) => f64::from(grid.scale / factor.abs().max(1.0)) / 32.0,
                None => f64::from(real_bias.abs() * 4.0 * f32::EPSILON),
            };
            let rest = if rest.abs() > finest_visible { rest as f32 } else { 0.0 };
            let steps = steps as i32;
            bias[output] = steps.wrapping_sub(offset.wrapping_mul(integer.input.zero.into()));
            bias[outputs + output] = sum;
            bias[2 * outputs + output] = zero;
            let step = integer.rounding.map_or(unit, |grid| grid.scale);
            scales[output] = scale / step;
            scales[outputs + output] = rest / step;
            narrow_weights &= !codes.contains(&i8::MIN);
            light_weights &= codes.iter().map(|code| u64::from(code.unsigned_abs())).sum::<u64>() < Quantization::LIGHT;
            zero
        };

        let mut codes = vec![0; depth];
        let weights = if is_depthwise {
            self.store_panels(packer, |output, centred: &mut [i32]| {
                let zero = read(output, &mut codes);
                centred.iter_mut().zip(&codes).for_each(|(centred, &code)| *centred = i32::from(code) - zero);
            })?
        } else {
            self.store_panels(packer, |output, codes| _ = read(output, &mut codes[..depth]))?
        };
        let asymmetric = bias[2 * outputs..].iter().any(|&zero| zero != 0);
        let rows = if is_depthwise { 1 } else { 3 };
        let bias = self.store_rows(DType::I32, &bias[..rows * outputs], outputs)?;

        let output = integer.output.unwrap_or(Grid::FLOAT);
        let mut output_scale = unit / output.scale;
        if let Some(factors) = &conv.factors {
            scales.extend(factors.iter().map(|factor| factor / output.scale));
            output_scale = 1.0;
        } else if scales[outputs..].iter().all(|&rest| rest == 0.0) {
            scales.truncate(outputs);
        }
        let scales = self.store_rows(DType::F32, &scales, outputs)?;
        let residual = integer.residual.unwrap_or(Grid::FLOAT);
        let scaling = Requantization {
            rounding: integer.rounding.map(|grid| Rounding::to_bytes(grid.scale / unit, grid.zero)),
            residual_scale: residual.scale / unit,
            residual_zero: residual.zero,
            output_scale,
            output_zero: output.zero,
        };
        let quantization =
            Some(Quantization { input_zero: integer.input.zero, narrow_weights, light_weights, asymmetric, scaling });
        let activation = conv.activation.map(|function| match function.kind {
            Unary::Clamp => Function::new(Unary::Clamp, function.alpha / unit, function.beta / unit),
            _ => function,
        });
        Ok(PackedLayer { weights: weights.operand(), bias, padding_or_scales: scales, activation, quantization })
    }

    fn store_rows<T: Pod>(&mut self, dtype: DType, values: &[T], length: usize) -> Result<Operand> {
        let write = |bytes: &mut [u8]| bytes.copy_from_slice(bytemuck::cast_slice(values));
        Ok(self.store_with(dtype, &[values.len() / length, length], write)?.operand())
    }
}
