//! Convolutions: depthwise ones, and the others as products.

use edge_vocabulary::{Convolution, DType, Packing, slot};

use crate::epilogue::{add_epilogue, results};
use crate::gemm::{Matrix, Multiplication, Right, Sizes};
use crate::module::File;
use crate::parameters::{Parameters, constants, extents, type_name};
use crate::tensor::{CHUNK_BYTES, common_power};
use crate::tiles::{Fetch, Method};
use crate::windows::{Padded, geometry};
use crate::{Extent, Gpu, Kernel, Kernels, Tensor};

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

/// The weights are [`Packing::Depthwise`] or [`Packing::Rows`]. No image's channels have a count.
#[derive(Clone, Copy)]
pub struct Layer<'a> {
    pub conv: &'a Convolution,
    pub counted_pads: [Option<u32>; 3],
    pub inputs: &'a [Tensor],
    pub output: &'a Tensor,
}

/// `rank` picks among a product's tiles.
pub fn convolve(gpu: Gpu, rank: usize, layer: Layer) -> Kernels {
    if layer.conv.packing == Packing::Depthwise {
        return depthwise(gpu, layer).into();
    }
    implicit_product(gpu, layer).kernels(gpu, rank, File::Convolution)
}

fn windows(Layer { conv, counted_pads, inputs, output }: Layer) -> Parameters {
    let mut parameters = geometry(Padded { window: &conv.window, counted_pads }, &inputs[slot::INPUT], output);
    constants!(parameters, HAS_PADDING = conv.quantization.is_none() && !inputs[slot::PADDING].is_empty());
    constants!(parameters, INPUT_ZERO = conv.quantization.map_or(0, |integer| integer.input_zero));
    parameters
}

pub(crate) fn implicit_product(gpu: Gpu, layer @ Layer { conv, inputs, output, .. }: Layer) -> Multiplication {
    let mut parameters = windows(layer);
    let input = &inputs[slot::INPUT];
    let dtype = input.dtype;
    let depth = inputs[slot::WEIGHTS].dims[2];
    let pitch = depth / conv.window.taps();
    let sizes = Sizes {
        batches: conv.groups.into(),
        rows: output.extents()[..4].iter().product(),
        columns: (output.dims[4] / conv.groups).into(),
        depth: depth.into(),
    };
    let left = Fetch { has_taps: conv.window.taps() > 1, ..Fetch::in_pieces(input.aligned_along(4, pitch), dtype) };
    let right = Fetch::in_pieces(common_power([depth, CHUNK_BYTES / dtype.size()]), dtype);
    let mut product = sizes.product(dtype, [left, right], results(conv, inputs, output));
    product.takes_whole_depth = conv.quantization.is_some_and(|integer| integer.asymmetric);
    add_epilogue(&mut parameters, conv, inputs, output, product.columns);
    constants!(parameters, INPUTS = input.dims[4] / conv.groups, PITCH = pitch, ASYMMETRIC = product.takes_whole_depth);
    constants!(
        parameters,
        HAS_WEIGHTS = true,
        FLIPS = conv.quantization.is_some() && Method::of(gpu, dtype) == Method::Wmma
    );

    let mut strides = input.strides.clone();
    for (stride, &step) in strides[1..].iter_mut().zip(&conv.window.stride) {
        *stride *= step as isize;
    }
    parameters.offsets_by("window", &[0, 1, 2, 3], &output.extents(), &[&strides]);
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
    let right = Right::Matrix(Matrix { stored: dtype, line_stride: depth as isize, depth_stride: 1 });
    Multiplication { product, sizes, parameters, right }
}

/// How many channels of a depthwise layer a thread takes.
pub(crate) fn depthwise_run(input: &Tensor) -> usize {
    input.aligned_along(4, input.dims[4]).min(8)
}

fn depthwise(gpu: Gpu, layer @ Layer { conv, inputs, output, .. }: Layer) -> Kernel {
    let width = output.dims[3];
    let run = depthwise_run(&inputs[slot::INPUT]);
    // Strips save loads, but a small layer needs all the threads that it can get.
    let strip = if output.len() / run >= 4096 * gpu.multiprocessors as usize { width.min(4) } else { width.min(2) };
    let lines: Extent = output.extents()[..3].iter().product();
    let threads = output.extent(3).divided_up(strip) * lines.clone() * (output.dims[4] / run);
    let mut parameters = depthwise_strips(layer, strip);
    extents!(parameters, LINES = lines);
    let cost = 4 * conv.window.taps() * run * strip;
    parameters.kernel("cuda-depthwise", ("depthwise", File::Convolution), threads, cost).keeping_registers()
}

pub(crate) fn depthwise_strips(layer @ Layer { conv, inputs, output, .. }: Layer, strip: usize) -> Parameters {
    let mut parameters = windows(layer);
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
