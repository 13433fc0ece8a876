//! The constants and functions that turn a convolution's sums into results.

use edge_vocabulary::{Convolution, DType, Function, Requantization, Rounding, Unary, scale_row, slot};

use crate::Tensor;
use crate::elementwise::unary;
use crate::parameters::{Parameters, constants, float, type_name};
use crate::tensor::{CHUNK_BYTES, common_power};
use crate::tiles::Results;

const LARGEST_HALF: f32 = 65504.0;

pub(crate) fn results(conv: &Convolution, inputs: &[Tensor], output: &Tensor) -> Results {
    let has = |slot: usize| usize::from(!inputs[slot].is_empty());
    let scales_and_zeros =
        conv.quantization.map_or(0, |own| inputs[slot::SCALES].dims[0] + usize::from(own.asymmetric));
    Results {
        dtype: output.dtype,
        constants: has(slot::BIAS) + has(slot::SLOPES) + scales_and_zeros,
        residual_bytes: has(slot::RESIDUAL) * inputs[slot::RESIDUAL].dtype.size(),
    }
}

/// `columns` are the output channels of a group.
pub(crate) fn add_epilogue(
    parameters: &mut Parameters,
    conv: &Convolution,
    inputs: &[Tensor],
    output: &Tensor,
    columns: usize,
) {
    let has = |slot: usize| !inputs[slot].is_empty();
    let residual = if has(slot::RESIDUAL) { &inputs[slot::RESIDUAL] } else { output };
    let is_integer = conv.quantization.is_some();
    let has_scales = |row: usize| is_integer && row < inputs[slot::SCALES].dims[0];
    let has_factors = has_scales(scale_row::FACTORS);
    let scaling = conv.quantization.map_or(Requantization::NONE, |integer| integer.scaling);
    constants!(
        parameters,
        OUTPUTS = output.dims[4],
        OUTPUT_ALIGNED = output.aligned_along(4, columns),
        RESIDUAL_ALIGNED = residual.aligned_along(4, columns),
        CHANNELS_ALIGNED = common_power([columns, CHUNK_BYTES]),
        IS_INTEGER = is_integer,
        HAS_SHIFTS = if is_integer { has_scales(scale_row::OFFSETS) } else { has(slot::BIAS) },
        HAS_FACTORS = has_factors,
        HAS_SLOPES = has(slot::SLOPES),
        HAS_RESIDUAL = has(slot::RESIDUAL),
        RESIDUAL_LAST = conv.epilogue.residual_last,
        ROUNDS = scaling.rounding.is_some(),
        RESIDUAL_ZERO = scaling.residual_zero,
        OUTPUT_ZERO = scaling.output_zero,
    );
    let rounding = scaling.rounding.unwrap_or(Rounding { low: 0.0, high: 0.0, scale: 1.0 });
    parameters.number("rounding_low", rounding.low);
    parameters.number("rounding_high", rounding.high);
    parameters.number("rounding_scale", rounding.scale);
    parameters.number("residual_scale", scaling.residual_scale);
    parameters.offsets_by("pixel", &[0, 1, 2, 3], &output.extents(), &[&output.strides, &residual.strides]);
    parameters.alias("Output", type_name(output.dtype));
    parameters.alias("Residual", type_name(residual.dtype));

    // A clamp that comes last joins the one that the output's type needs.
    let is_last = !(has_factors || has(slot::RESIDUAL) && conv.epilogue.residual_last);
    let last_clamp = conv.epilogue.activation.filter(|function| is_last && function.kind == Unary::Clamp);
    let activation = conv.epilogue.activation.filter(|_| last_clamp.is_none());
    let activated = match activation {
        Some(function) if function.kind == Unary::Gelu && output.dtype == DType::F16 => "short_gelu(x)".into(),
        Some(function) => unary(function, "x"),
        None => "x".into(),
    };
    let unbounded = Function::new(Unary::Clamp, f32::NEG_INFINITY, f32::INFINITY);
    let bounds = bounds(last_clamp.unwrap_or(unbounded), output.dtype, scaling);
    let mut fitted = unary(Function::new(Unary::Clamp, bounds[0], bounds[1]), "x");
    if output.dtype == DType::U8 && scaling.output_scale != 1.0 {
        fitted = format!("__fmul_rn({fitted}, {})", float(scaling.output_scale));
    }
    let [low, high] = bounds.map(|bound| u32::from(half::f16::from_f32(bound).to_bits()) * 0x10001);
    constants!(parameters, LOWEST_PAIR = low, HIGHEST_PAIR = high);
    parameters.function("float activate(float x)", format_args!("return {activated};"));
    parameters.function("float fit(float x)", format_args!("return {fitted};"));
}

/// Of a clamp whose result is then rounded to the output's type.
fn bounds(clamp: Function, output: DType, scaling: Requantization) -> [f32; 2] {
    let mut low = clamp.alpha;
    let mut high = clamp.beta;
    let level = |value: f32| (value * scaling.output_scale).round_ties_even() + f32::from(scaling.output_zero);
    if output == DType::F16 {
        // As written, a bound that is NaN gives way too.
        low = f32::max(low, -LARGEST_HALF).min(LARGEST_HALF);
        high = f32::min(high, LARGEST_HALF).max(-LARGEST_HALF);
    }
    // Bytes saturate, which does the work of a bound beyond them.
    if output == DType::U8 && scaling.output_scale > 0.0 {
        low = if level(low) <= 0.0 { f32::NEG_INFINITY } else { low };
        high = if level(high) >= 255.0 { f32::INFINITY } else { high };
    }
    [low, high]
}
