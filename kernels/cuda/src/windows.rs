//! The geometry of a window, and pooling.

use edge_vocabulary::{Layout, Pooling, Window};

use crate::module::File;
use crate::parameters::{Parameters, constants, extents, type_name};
use crate::{Kernel, Tensor};

const AXES: [&str; 3] = ["Z", "Y", "X"];

pub(crate) fn geometry(window: &Window, input: &Layout, output: &Layout) -> Parameters {
    let mut parameters = Parameters::default();
    for (axis, letter) in AXES.into_iter().enumerate() {
        let size = window.size[axis];
        let step = window.stride[axis];
        let dilation = window.dilation[axis];
        let pad = window.pad[axis];
        let inputs = input.dims[axis + 1];
        let outputs = output.dims[axis + 1];
        let last = ((outputs - 1) * step + (size - 1) * dilation) as isize - pad;
        parameters.extent(&format!("IN_{letter}"), inputs);
        parameters.extent(&format!("OUT_{letter}"), outputs);
        let mut constant = |name: &str, value: i64| parameters.constant(&format!("{name}_{letter}"), value);
        constant("SIZE", size as i64);
        constant("STEP", step as i64);
        constant("DILATION", dilation as i64);
        constant("PAD", pad as i64);
        constant("STRIDE", input.strides[axis + 1] as i64);
        constant("IS_PADDED", (pad > 0 || last >= inputs as isize).into());
    }
    constants!(parameters, BATCH_STRIDE = input.strides[0]);
    parameters
}

pub fn pool(window: &Window, pooling: Pooling, input: &Tensor, output: &Tensor) -> Kernel {
    let run = input.aligned_along(4, output.dims[4]);
    let mut parameters = pooled_pixels(window, pooling, input, output);
    extents!(parameters, ELEMENTS = output.len() / run);
    parameters.kernel("cuda-pool", ("pool", File::Windows), output.len() / run, 20 * run * window.taps())
}

pub(crate) fn pooled_pixels(window: &Window, pooling: Pooling, input: &Tensor, output: &Tensor) -> Parameters {
    let mut parameters = geometry(window, input, output);
    let (pads, scale, [input_zero, output_zero]) = match pooling {
        Pooling::Average { counted_pads, scale, zeros } => (counted_pads, scale, zeros),
        Pooling::Max => ([[0; 2]; 3], 1.0, [0; 2]),
    };
    let channels = output.dims[4];
    let run = input.aligned_along(4, channels);
    extents!(parameters, CHANNELS = channels);
    constants!(parameters, RUN = run, OUTPUT_ALIGNED = output.aligned_along(4, channels));
    constants!(parameters, IS_AVERAGE = pooling != Pooling::Max, INPUT_ZERO = input_zero, OUTPUT_ZERO = output_zero);
    parameters.offsets_by("pixel", &[0, 1, 2, 3], &output.dims, &[&output.strides]);
    parameters.number("scale", scale);
    parameters.alias("Input", type_name(input.dtype));
    let counts = |(letter, [before, after]): (&str, [usize; 2])| {
        let name = letter.to_lowercase();
        format!("{name} >= -{before} && {name} < (int)extent(arguments, IN_{letter}()) + {after}")
    };
    let counts: Vec<_> = AXES.into_iter().zip(pads).map(counts).collect();
    parameters.function(
        "bool counts(const Arguments& arguments, int z, int y, int x)",
        format_args!("return {};", counts.join(" && ")),
    );
    parameters
}
