//! Kernels that read at positions that come from data.

use edge_vocabulary::{Alignment, Indexing, Sampling};

use crate::elementwise::word;
use crate::module::File;
use crate::parameters::{Parameters, Work, constants, extents, repeating};
use crate::{Kernel, Tensor};

/// Adds `locate`, which moves an offset in the data by one tuple of indices. Gives the data's strides over the values.
pub(crate) fn addressing(
    parameters: &mut Parameters,
    indexing: Indexing,
    data: &Tensor,
    indices: &Tensor,
) -> Vec<isize> {
    let choose = |(place, &axis): (isize, &u32)| {
        let at = place * indices.strides[indices.rank() - 1];
        let axis = axis as usize;
        format!(" && choose(arguments, index[{at}], {}, {}, offset)", data.extent(axis).value(), data.strides[axis])
    };
    let all: String = (0..).zip(indexing.indexed).map(choose).collect();
    parameters.function(
        "bool locate(const Arguments& arguments, const Long* index, int& offset)",
        format_args!("return true{all};"),
    );
    indexing.follows.iter().map(|&axis| usize::try_from(axis).map_or(0, |axis| data.strides[axis])).collect()
}

pub fn gather(indexing: Indexing, [data, indices]: [&Tensor; 2], output: &Tensor) -> Kernel {
    let mut parameters = Parameters::default();
    let word = word(output.dtype);
    let followed = addressing(&mut parameters, indexing, data, indices);
    parameters.offsets("at", &output.extents(), &[&output.strides, &followed, &repeating(indices)]);
    let body = format!(
        "int from = at1(arguments, at);
        if (locate(arguments, arguments.in<Long>(1) + at2(arguments, at), from)) arguments.out<{word}>()[at0(arguments, at)] = arguments.in<{word}>(0)[from];"
    );
    parameters.each("cuda-index", File::Sampling, Work { elements: output.elements(), cost: 40 }, body)
}

pub fn grid_sample(sampling: Sampling, [image, grid]: [&Tensor; 2], output: &Tensor) -> Kernel {
    let mut parameters = Parameters::default();
    let last = image.rank() - 1;
    let mut points = grid.strides.to_vec();
    let mut planes = image.strides.to_vec();
    points[last] = 0;
    planes[1..last].fill(0);
    parameters.offsets("at", &output.extents(), &[&output.strides, &points, &planes]);
    extents!(parameters, ELEMENTS = output.elements());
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
    let sizes = by_axis(&|axis| image.extent(axis).value());
    let strides = by_axis(&|axis| image.strides[axis].to_string());
    parameters.function("int size(const Arguments& arguments, int axis)", format_args!("return {sizes}0;"));
    parameters.function("int stride(int axis)", format_args!("return {strides}0;"));
    parameters.kernel("cuda-sample", ("grid_sample", File::Sampling), output.elements(), 1000)
}

pub fn roi_align(alignment: Alignment, [image, regions, batches]: [&Tensor; 3], output: &Tensor) -> Kernel {
    let mut parameters = Parameters::default();
    parameters.offsets_by("at", &[0, 1, 2, 3], &output.extents(), &[&output.strides]);
    parameters.number("scale", alignment.scale);
    constants!(parameters, MAXIMUM = alignment.maximum, HALF_PIXEL = alignment.half_pixel, SAMPLES = alignment.samples);
    extents!(
        parameters,
        ELEMENTS = output.elements(),
        OUT_Y = output.extent(1),
        OUT_X = output.extent(2),
        CHANNELS = output.extent(3)
    );
    extents!(parameters, BATCH = image.extent(0), IN_Y = image.extent(1), IN_X = image.extent(2));
    constants!(parameters, BATCH_STRIDE = image.strides[0], STRIDE_Y = image.strides[1], STRIDE_X = image.strides[2]);
    constants!(
        parameters,
        REGION_STRIDE = regions.strides[0],
        FIELD_STRIDE = regions.strides[1],
        BATCHES_STRIDE = batches.strides[0]
    );
    let samples = (image.dims[1] / output.dims[1] + 1).max(alignment.samples)
        * (image.dims[2] / output.dims[2] + 1).max(alignment.samples);
    parameters.kernel("cuda-sample", ("roi_align", File::Sampling), output.elements(), 100 * samples)
}
