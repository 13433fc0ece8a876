//! Convolutions: depthwise ones, and the others as products.

use edge_vocabulary::{Convolution, DType, Packing, slot};

use crate::epilogue::{add_epilogue, results};
use crate::gemm::Matrix;
use crate::module::File;
use crate::parameters::{Parameters, constants, extents, type_name};
use crate::tensor::{CHUNK_BYTES, common_power};
use crate::tiles::{Fetch, Method, Product};
use crate::windows::geometry;
use crate::{Gpu, Kernel, Kernels, Tensor};

/// A depthwise layer sums so many products as halves, two in an instruction, before it widens them.
const MOST_TAPS_IN_HALVES: usize = 9;

/// How many elements a pixel of so many channels should take, for a product to fetch it in wide pieces.
pub fn padded_channels(channels: usize, dtype: DType) -> usize {
    let bytes = channels * dtype.size();
    let piece = match bytes {
        ..=4 => 4,
        5..64 => 8,
        _ => CHUNK_BYTES,
    };
    bytes.next_multiple_of(piece) / dtype.size()
}

/// The weights are [`Packing::Depthwise`] or [`Packing::Rows`]. `rank` picks among a product's tiles.
pub fn convolve(gpu: Gpu, rank: usize, conv: &Convolution, inputs: &[Tensor], output: &Tensor) -> Kernels {
    if conv.packing == Packing::Depthwise {
        return depthwise(gpu, conv, inputs, output).into();
    }
    let (product, parameters, weights) = implicit_product(gpu, conv, inputs, output);
    product.kernels(gpu, rank, parameters, weights, File::Convolution)
}

fn windows(conv: &Convolution, inputs: &[Tensor], output: &Tensor) -> Parameters {
    let mut parameters = geometry(&conv.window, &inputs[slot::INPUT], output);
    constants!(parameters, HAS_PADDING = conv.quantization.is_none() && !inputs[slot::PADDING].is_empty());
    constants!(parameters, INPUT_ZERO = conv.quantization.map_or(0, |integer| integer.input_zero));
    parameters
}

/// The parameters lack only a tile. The matrix is the weights.
pub(crate) fn implicit_product(
    gpu: Gpu,
    conv: &Convolution,
    inputs: &[Tensor],
    output: &Tensor,
) -> (Product, Parameters, Matrix) {
    let mut parameters = windows(conv, inputs, output);
    let input = &inputs[slot::INPUT];
    let dtype = input.dtype;
    let depth = inputs[slot::WEIGHTS].dims[2];
    let pitch = depth / conv.window.taps();
    let product = Product {
        dtype,
        batches: conv.groups,
        rows: output.len() / output.dims[4],
        columns: output.dims[4] / conv.groups,
        depth,
        left: Fetch { has_taps: conv.window.taps() > 1, ..Fetch::in_pieces(input.aligned_along(4, pitch), dtype) },
        right: Fetch::in_pieces(common_power([depth, CHUNK_BYTES / dtype.size()]), dtype),
        results: results(conv, inputs, output),
        sums_rows: conv.quantization.is_some_and(|integer| integer.asymmetric),
        kept: None,
    };
    add_epilogue(&mut parameters, conv, inputs, output, product.columns);
    constants!(parameters, INPUTS = input.dims[4] / conv.groups, PITCH = pitch, ASYMMETRIC = product.sums_rows);
    constants!(
        parameters,
        HAS_WEIGHTS = true,
        FLIPS = conv.quantization.is_some() && Method::of(gpu, dtype) == Method::Wmma
    );

    let mut strides = input.strides.clone();
    for (stride, &step) in strides[1..].iter_mut().zip(&conv.window.stride) {
        *stride *= step as isize;
    }
    parameters.offsets_by("window", &[0, 1, 2, 3], &output.dims, &[&strides]);
    // An offset without a sign takes fewer instructions to add.
    parameters.alias("Offset", if input.strides.iter().all(|&stride| stride >= 0) { "unsigned" } else { "int" });
    parameters.alias("Results", "Channels<Self>");
    parameters.alias("Left", format_args!("Windows<Self, {}>", product.left.piece.unwrap_or(0)));
    let element = type_name(dtype);
    parameters.function("unsigned left(const Arguments&, unsigned group)", "return group;");
    parameters.function(
        format_args!("const {element}* right(const Arguments& arguments, unsigned group)"),
        format_args!("return arguments.in<{element}>(WEIGHTS) + group * {}u;", product.columns * depth),
    );
    (product, parameters, Matrix { stored: dtype, line_stride: depth as isize, depth_stride: 1 })
}

/// How many channels of a depthwise layer a thread takes.
pub(crate) fn depthwise_run(input: &Tensor) -> usize {
    input.aligned_along(4, input.dims[4]).min(8)
}

fn depthwise(gpu: Gpu, conv: &Convolution, inputs: &[Tensor], output: &Tensor) -> Kernel {
    let width = output.dims[3];
    let run = depthwise_run(&inputs[slot::INPUT]);
    // Strips save loads, but a small layer needs all the threads that it can get.
    let strip = if output.len() / run >= 4096 * gpu.multiprocessors as usize { width.min(4) } else { width.min(2) };
    let threads = output.len() / width / run * width.div_ceil(strip);
    let mut parameters = depthwise_strips(conv, inputs, output, strip);
    extents!(parameters, ELEMENTS = threads);
    let cost = 4 * conv.window.taps() * run * strip;
    parameters.kernel("cuda-depthwise", ("depthwise", File::Convolution), threads, cost).keeping_registers()
}

pub(crate) fn depthwise_strips(conv: &Convolution, inputs: &[Tensor], output: &Tensor, strip: usize) -> Parameters {
    let mut parameters = windows(conv, inputs, output);
    let width = conv.window.size[2];
    let is_integer = conv.quantization.is_some();
    let input = &inputs[slot::INPUT];
    let channels = input.dims[4];
    add_epilogue(&mut parameters, conv, inputs, output, channels);
    extents!(parameters, N = channels);
    constants!(parameters, RUN = depthwise_run(input), STRIP = strip, UNROLL = if width <= 7 { width } else { 1 });
    let lines = conv.window.taps() / width;
    let is_short = conv.window.taps() <= MOST_TAPS_IN_HALVES;
    let lines_in_halves = match input.dtype {
        DType::F16 if depthwise_run(input) < 2 || conv.cancels || width > MOST_TAPS_IN_HALVES => 0,
        DType::F16 if is_short => lines,
        DType::F16 => 1,
        _ => 0,
    };
    constants!(parameters, LINES_IN_HALVES = lines_in_halves, UNROLLED_LINES = if is_short { lines } else { 1 });
    constants!(parameters, ASYMMETRIC = false, FLIPS = false, BEGINS_WITH_BIAS = false);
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
    parameters
}
