//! Convolution and pooling.

use edge_vocabulary::{DType, Epilogue, Layout, Pooling, Quantization, Requantization, Rounding, Window, slot};

use crate::elementwise::unary;
use crate::gemm::TiledProduct;
use crate::module::File;
use crate::parameters::{Parameters, constants, type_name};
use crate::{Gpu, Kernel};

/// Weights that are not depthwise are panels of width one, so each output channel's lie together.
pub struct Convolution {
    pub window: Window,
    pub groups: usize,
    pub is_depthwise: bool,
    pub epilogue: Epilogue,
    pub quantization: Option<Quantization>,
    /// The largest power of two, in bytes, that the input's address is known to be a multiple of.
    pub input_alignment: usize,
}

fn geometry(window: &Window, input: &Layout, output: &Layout, residual: &Layout) -> Parameters {
    let mut parameters = Parameters::default();
    let mut is_padded = false;
    for (axis, letter) in ["Z", "Y", "X"].into_iter().enumerate() {
        let size = window.size[axis];
        let step = window.stride[axis];
        let dilation = window.dilation[axis];
        let pad = window.pad[axis];
        let inputs = input.dims[axis + 1];
        let outputs = output.dims[axis + 1];
        let mut constant = |name: &str, value: i64| parameters.constant(&format!("{name}_{letter}"), value);
        constant("SIZE", size as i64);
        constant("STEP", step as i64);
        constant("DILATION", dilation as i64);
        constant("IN", inputs as i64);
        constant("OUT", outputs as i64);
        constant("PAD", pad as i64);
        constant("STRIDE", input.strides[axis + 1] as i64);
        is_padded |= pad > 0 || ((outputs - 1) * step + (size - 1) * dilation) as isize - pad >= inputs as isize;
    }
    constants!(parameters, BATCH_STRIDE = input.strides[0], IS_PADDED = is_padded, OUTPUTS = output.dims[4]);
    parameters.offsets_by("pixel", &[0, 1, 2, 3], &output.dims, &[&output.strides, &residual.strides]);
    parameters
}

pub fn convolve(
    gpu: Gpu,
    tile: Option<usize>,
    convolution: &Convolution,
    inputs: &[Layout],
    output: &Layout,
) -> Kernel {
    let residual = if inputs[slot::RESIDUAL].is_empty() { output } else { &inputs[slot::RESIDUAL] };
    let mut parameters = geometry(&convolution.window, &inputs[slot::INPUT], output, residual);
    add_epilogue(&mut parameters, convolution, inputs, output, residual);
    if convolution.is_depthwise {
        depthwise(gpu, convolution, inputs, output, parameters)
    } else {
        implicit_product(gpu, tile, convolution, inputs, output, parameters)
    }
}

fn add_epilogue(
    parameters: &mut Parameters,
    convolution: &Convolution,
    inputs: &[Layout],
    output: &Layout,
    residual: &Layout,
) {
    let &Convolution { epilogue, quantization, .. } = convolution;
    let has = |slot: usize| !inputs[slot].is_empty();
    let is_integer = quantization.is_some();
    let scaling = quantization.map_or(Requantization::NONE, |integer| integer.scaling);
    constants!(
        parameters,
        IS_INTEGER = is_integer,
        HAS_BIAS = has(slot::BIAS),
        HAS_PADDING = !is_integer && has(slot::PADDING),
        HAS_OFFSETS = is_integer && inputs[slot::SCALES].dims[0] == 2,
        HAS_SLOPES = has(slot::SLOPES),
        HAS_RESIDUAL = has(slot::RESIDUAL),
        RESIDUAL_LAST = epilogue.residual_last,
        ROUNDS = scaling.rounding.is_some(),
        ASYMMETRIC = quantization.is_some_and(|integer| integer.asymmetric),
        INPUT_ZERO = quantization.map_or(0, |integer| integer.input_zero),
        RESIDUAL_ZERO = scaling.residual_zero,
        OUTPUT_ZERO = scaling.output_zero,
    );
    let rounding = scaling.rounding.unwrap_or(Rounding { low: 0.0, high: 0.0, scale: 1.0 });
    parameters.number("rounding_low", rounding.low);
    parameters.number("rounding_high", rounding.high);
    parameters.number("rounding_scale", rounding.scale);
    parameters.number("residual_scale", scaling.residual_scale);
    parameters.number("output_scale", scaling.output_scale);
    parameters.alias("Output", type_name(output.dtype));
    parameters.alias("Residual", type_name(residual.dtype));
    let activation = epilogue.activation.map_or("x".into(), |function| unary(function, "x"));
    parameters.function("float activate(float x)", format_args!("return {activation};"));
}

impl Convolution {
    /// Whether every run of `channels` in the input can be read in aligned loads of so many elements.
    fn can_load(&self, input: &Layout, channels: usize, elements: usize) -> bool {
        let strides = input.strides[..4].iter().map(|stride| stride.unsigned_abs());
        self.input_alignment >= elements * input.dtype.size()
            && strides.chain([channels]).all(|each| each % elements == 0)
    }
}

fn implicit_product(
    gpu: Gpu,
    tile: Option<usize>,
    convolution: &Convolution,
    inputs: &[Layout],
    output: &Layout,
    mut parameters: Parameters,
) -> Kernel {
    let input = &inputs[slot::INPUT];
    let groups = convolution.groups;
    let per_group = input.dims[4] / groups;
    constants!(
        parameters,
        INPUTS = per_group,
        INPUT_IN_CHUNKS = convolution.can_load(input, per_group, 16 / input.dtype.size()),
        WEIGHTS_STRIDE = inputs[slot::WEIGHTS].dims[2]
    );
    let product = TiledProduct {
        dtype: input.dtype,
        batches: groups,
        rows: output.len() / output.dims[4],
        columns: output.dims[4] / groups,
        depth: convolution.window.taps() * per_group,
    };
    product.kernel(gpu, tile, parameters, ("convolve", File::Windows))
}

fn depthwise(
    gpu: Gpu,
    convolution: &Convolution,
    inputs: &[Layout],
    output: &Layout,
    mut parameters: Parameters,
) -> Kernel {
    let window = &convolution.window;
    let is_integer = convolution.quantization.is_some();
    let input = &inputs[slot::INPUT];
    let channels = input.dims[4];
    let pixels = output.len() / output.dims[4];
    let lanes = if convolution.can_load(input, channels, 4) { 4 } else { 1 };
    let width = output.dims[3];
    // Strips save loads, but a small layer needs all the threads that it can get.
    let strip = if output.len() / lanes >= 8192 * gpu.multiprocessors as usize { width.min(4) } else { width.min(2) };
    let threads = pixels / width * width.div_ceil(strip) * channels / lanes;
    constants!(
        parameters,
        LANES = lanes,
        STRIP = strip,
        ELEMENTS = threads,
        UNROLL = if window.size[2] <= 7 { window.size[2] } else { 1 }
    );
    parameters.alias("Input", type_name(input.dtype));
    parameters.alias("Weight", type_name(inputs[slot::WEIGHTS].dtype));
    parameters.alias("Sum", if is_integer { "int" } else { "float" });
    let widened = if is_integer { [DType::U8, DType::I32] } else { [DType::F32, DType::F16] };
    for dtype in widened {
        parameters.function(
            format_args!("Sum widen({} value)", type_name(dtype)),
            if is_integer { "return value;" } else { "return to_float(value);" },
        );
    }
    let cost = 4 * window.taps() * lanes * strip;
    Kernel { keeps_registers: true, ..parameters.kernel("cuda-depthwise", ("depthwise", File::Windows), threads, cost) }
}

pub fn pool(window: &Window, pooling: Pooling, input: &Layout, output: &Layout) -> Kernel {
    let mut parameters = geometry(window, input, output, output);
    let (pads, scale, zeros) = match pooling {
        Pooling::Average { counted_pads, scale, zeros } => (counted_pads, scale, zeros),
        Pooling::Max => ([[0; 2]; 3], 1.0, [0; 2]),
    };
    constants!(
        parameters,
        ELEMENTS = output.len(),
        IS_AVERAGE = pooling != Pooling::Max,
        INPUT_ZERO = zeros[0],
        OUTPUT_ZERO = zeros[1]
    );
    parameters.number("scale", scale);
    parameters.alias("Input", type_name(input.dtype));
    let counts = |(axis, name): (usize, &str)| {
        format!("{name} >= -{} && {name} < {}", pads[axis][0], input.dims[axis + 1] + pads[axis][1])
    };
    let counts: Vec<_> = ["z", "y", "x"].into_iter().enumerate().map(counts).collect();
    parameters.function("bool counts(int z, int y, int x)", format_args!("return {};", counts.join(" && ")));
    parameters.kernel("cuda-pool", ("pool", File::Windows), output.len(), 20 * window.taps())
}
