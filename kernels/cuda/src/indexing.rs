//! Kernels that read or write at positions that come from data.

use edge_vocabulary::{Alignment, Binary, Indexing, Layout, Refusal, Sampling};

use crate::elementwise::{binary, word};
use crate::module::File;
use crate::parameters::{Parameters, Work, constants, extent, extents, repeating};
use crate::{Kernel, Tensor};

/// The most values that one thread of a scatter may write in turn.
const MOST_IN_TURN: usize = 1 << 16;

/// Adds `locate`, which moves an offset in the data by one tuple of indices. Gives the data's strides over the values.
fn addressing(parameters: &mut Parameters, indexing: Indexing, data: &Layout, indices: &Layout) -> Vec<isize> {
    let choose = |(place, &axis): (isize, &u32)| {
        let at = place * indices.strides[indices.rank() - 1];
        let axis = axis as usize;
        format!(" && choose(arguments, index[{at}], {}, {}, offset)", extent(data.dims[axis]), data.strides[axis])
    };
    let all: String = (0..).zip(indexing.indexed).map(choose).collect();
    parameters.function(
        "bool locate(const Arguments& arguments, const Long* index, int& offset)",
        format_args!("return true{all};"),
    );
    indexing.follows.iter().map(|&axis| usize::try_from(axis).map_or(0, |axis| data.strides[axis])).collect()
}

pub fn gather(indexing: Indexing, [data, indices]: [&Tensor; 2], output: &Layout) -> Kernel {
    let mut parameters = Parameters::default();
    let word = word(output.dtype);
    let followed = addressing(&mut parameters, indexing, data, indices);
    parameters.offsets("at", &output.dims, &[&output.strides, &followed, &repeating(indices)]);
    let body = format!(
        "int from = at1(arguments, at);
        if (locate(arguments, arguments.in<Long>(1) + at2(arguments, at), from)) arguments.out<{word}>()[at0(arguments, at)] = arguments.in<{word}>(0)[from];"
    );
    parameters.each("cuda-index", File::Sampling, Work { elements: output.len(), cost: 40 }, body)
}

/// Values can meet only along the axes that the data does not follow, so one thread takes those, in order.
pub fn scatter(
    indexing: Indexing,
    combine: Option<Binary>,
    [values, indices]: [&Tensor; 2],
    output: &Layout,
) -> Result<Kernel, Refusal> {
    let mut parameters = Parameters::default();
    let strides = [&addressing(&mut parameters, indexing, output, indices)[..], &values.strides, &repeating(indices)];
    let (apart, in_turn): (Vec<_>, Vec<_>) = (0..values.rank()).partition(|&axis| indexing.follows[axis] >= 0);
    let [threads, turns] = [&apart, &in_turn].map(|axes| axes.iter().map(|&axis| values.dims[axis]).product::<usize>());
    if turns > MOST_IN_TURN {
        return Err("it must write too many values in turn for the GPU's kernel");
    }
    parameters.offsets_by("at", &apart, &values.dims, &strides);
    parameters.offsets_by("turn", &in_turn, &values.dims, &strides);
    extents!(parameters, TURNS = turns);
    parameters.input_and_totals(output.dtype);
    let result = combine.map_or("value".into(), |function| {
        format!("convert<Input>({})", binary(function, output.dtype.is_integer(), ["widen(data[to])", "widen(value)"]))
    });
    let body = format!(
        "Input* data = arguments.out<Input>();
        for (unsigned turn = 0; turn < extent(arguments, TURNS()); turn++) {{
            int to = at0(arguments, at) + turn0(arguments, turn);
            const Input value = arguments.in<Input>(0)[at1(arguments, at) + turn1(arguments, turn)];
            if (locate(arguments, arguments.in<Long>(1) + at2(arguments, at) + turn2(arguments, turn), to)) data[to] = {result};
        }}"
    );
    Ok(parameters.each("cuda-index", File::Sampling, Work { elements: threads, cost: 40 * turns }, body))
}

pub fn grid_sample(sampling: Sampling, [image, grid]: [&Tensor; 2], output: &Layout) -> Kernel {
    let mut parameters = Parameters::default();
    let last = image.rank() - 1;
    let mut points = grid.strides.to_vec();
    let mut planes = image.strides.to_vec();
    points[last] = 0;
    planes[1..last].fill(0);
    parameters.offsets("at", &output.dims, &[&output.strides, &points, &planes]);
    extents!(parameters, ELEMENTS = output.len());
    constants!(parameters, AXES = last - 1, COORDINATE_STRIDE = grid.strides[last]);
    constants!(
        parameters,
        INTERPOLATION = sampling.interpolation,
        BORDER = sampling.border,
        ALIGN_CORNERS = sampling.align_corners
    );
    let by_axis = |value: &dyn Fn(usize) -> String| -> String {
        (1..last).map(|axis| format!("axis == {} ? {} : ", last - 1 - axis, value(axis))).collect()
    };
    let sizes = by_axis(&|axis| extent(image.dims[axis]));
    let strides = by_axis(&|axis| image.strides[axis].to_string());
    parameters.function("int size(const Arguments& arguments, int axis)", format_args!("return {sizes}0;"));
    parameters.function("int stride(int axis)", format_args!("return {strides}0;"));
    parameters.kernel("cuda-sample", ("grid_sample", File::Sampling), output.len(), 1000)
}

pub fn roi_align(alignment: Alignment, [image, regions, batches]: [&Layout; 3], output: &Layout) -> Kernel {
    let mut parameters = Parameters::default();
    parameters.offsets_by("at", &[0, 1, 2, 3], &output.dims, &[&output.strides]);
    parameters.number("scale", alignment.scale);
    constants!(parameters, MAXIMUM = alignment.maximum, HALF_PIXEL = alignment.half_pixel, SAMPLES = alignment.samples);
    extents!(
        parameters,
        ELEMENTS = output.len(),
        OUT_Y = output.dims[1],
        OUT_X = output.dims[2],
        CHANNELS = output.dims[3]
    );
    extents!(parameters, BATCH = image.dims[0], IN_Y = image.dims[1], IN_X = image.dims[2]);
    constants!(parameters, BATCH_STRIDE = image.strides[0], STRIDE_Y = image.strides[1], STRIDE_X = image.strides[2]);
    constants!(
        parameters,
        REGION_STRIDE = regions.strides[0],
        FIELD_STRIDE = regions.strides[1],
        BATCHES_STRIDE = batches.strides[0]
    );
    let samples = (image.dims[1] / output.dims[1] + 1).max(alignment.samples)
        * (image.dims[2] / output.dims[2] + 1).max(alignment.samples);
    parameters.kernel("cuda-sample", ("roi_align", File::Sampling), output.len(), 100 * samples)
}
