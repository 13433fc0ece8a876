//! The geometry of a window, and pooling.

use edge_vocabulary::{Pooling, Window};

use crate::module::File;
use crate::parameters::{Parameters, constants, extents, type_name};
use crate::{Kernel, Tensor};

const AXES: [&str; 3] = ["Z", "Y", "X"];

/// A window, and for each of its axes a count that adds to the pad.
#[derive(Clone, Copy)]
pub struct Padded<'a> {
    pub window: &'a Window,
    pub counted_pads: [Option<u32>; 3],
}

pub(crate) fn geometry(Padded { window, counted_pads }: Padded, input: &Tensor, output: &Tensor) -> Parameters {
    let mut parameters = Parameters::default();
    for (axis, letter) in AXES.into_iter().enumerate() {
        let size = window.size[axis];
        let step = window.stride[axis];
        let dilation = window.dilation[axis];
        let pad = window.pad[axis];
        let [inputs, outputs] = [input, output].map(|image| image.extent(axis + 1));
        let last = ((outputs.most - 1) * step + (size - 1) * dilation) as isize - pad;
        let keeps_place = (size, step, pad) == (1, 1, 0) && inputs == outputs;
        let varies = counted_pads[axis].is_some() || !(keeps_place || (inputs.is_fixed() && outputs.is_fixed()));
        let is_padded = varies || pad > 0 || last >= inputs.most as isize;
        parameters.extent(&format!("IN_{letter}"), inputs);
        parameters.extent(&format!("OUT_{letter}"), outputs);
        let counted = counted_pads[axis].map_or(String::new(), |count| format!(" + arguments.count({count})"));
        parameters.function(
            format_args!("int pad_{}(const Arguments& arguments)", letter.to_lowercase()),
            format_args!("return {pad}{counted};"),
        );
        let mut constant = |name: &str, value: i64| parameters.constant(&format!("{name}_{letter}"), value);
        constant("SIZE", size as i64);
        constant("STEP", step as i64);
        constant("DILATION", dilation as i64);
        constant("STRIDE", input.strides[axis + 1] as i64);
        constant("IS_PADDED", is_padded.into());
    }
    constants!(parameters, BATCH_STRIDE = input.strides[0]);
    parameters
}

pub fn pool(window: Padded, pooling: Pooling, input: &Tensor, output: &Tensor) -> Kernel {
    let run = input.aligned_along(4, output.dims[4]);
    let mut parameters = pooled_pixels(window, pooling, input, output);
    extents!(parameters, ELEMENTS = output.elements().per(run));
    parameters.kernel("cuda-pool", ("pool", File::Windows), output.elements().per(run), 20 * run * window.window.taps())
}

pub(crate) fn pooled_pixels(window: Padded, pooling: Pooling, input: &Tensor, output: &Tensor) -> Parameters {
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
    parameters.offsets_by("pixel", &[0, 1, 2, 3], &output.extents(), &[&output.strides]);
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
