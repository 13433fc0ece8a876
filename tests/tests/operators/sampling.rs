//! Operators that read an image between its pixels.

use edge_tests::DType::{F32, I64};
use edge_tests::{Float, Int, Ints, Tensor, Text, indices};

use crate::case::{Case, Cases, apply, sum, tensor};

pub const CASES: Cases = &[
    ("AffineGrid", |c| affine_grid(c, false)),
    ("AffineGrid", |c| affine_grid(c, true)),
    ("DeformConv", deformable),
    ("GridSample", |c| grid_sample(c, "zeros", false)),
    ("GridSample", |c| grid_sample(c, "border", true)),
    ("Resize", |c| resize(c, "linear", "align_corners", |at, old, new| at * (old - 1.0) / (new - 1.0), tent)),
    ("Resize", |c| resize(c, "cubic", "half_pixel", |at, old, new| (at + 0.5) * old / new - 0.5, cubic)),
    ("Resize", resize_to_nearest),
    ("Resize", shrink_smoothly),
    ("RoiAlign", align_regions),
    ("Upsample", upsample),
];

const HEIGHT: usize = 4;
const WIDTH: usize = 5;
const IMAGE: [usize; 4] = [2, 3, HEIGHT, WIDTH];

/// The weight of a pixel at a distance, in linear interpolation.
fn tent(distance: f64) -> f64 {
    (1.0 - distance).max(0.0)
}

/// The same in cubic interpolation, with ONNX's default coefficient.
fn cubic(distance: f64) -> f64 {
    const A: f64 = -0.75;
    match distance {
        ..1.0 => (A + 2.0) * distance.powi(3) - (A + 3.0) * distance.powi(2) + 1.0,
        1.0..2.0 => A * (distance.powi(3) - 5.0 * distance.powi(2) + 8.0 * distance - 4.0),
        _ => 0.0,
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Outside {
    Zero,
    NearestEdge,
}

/// The value at a row and a column, in the plane of this item and channel.
fn interpolate(x: &Tensor, plane: &[usize], point: [f64; 2], weight: fn(f64) -> f64, outside: Outside) -> f64 {
    let mut total = 0.0;
    for offset in indices(&[4, 4]) {
        let neighbour = [0, 1].map(|axis| point[axis].floor() - 1.0 + offset[axis] as f64);
        let pixel = [0, 1].map(|axis| neighbour[axis].clamp(0.0, IMAGE[2 + axis] as f64 - 1.0));
        if pixel == neighbour || outside == Outside::NearestEdge {
            let share = weight((point[0] - neighbour[0]).abs()) * weight((point[1] - neighbour[1]).abs());
            total += share * x.at(&[plane[0], plane[1], pixel[0] as usize, pixel[1] as usize]);
        }
    }
    total
}

/// How many pixels lie between the coordinates -1 and 1: those are the corners' centres, or else their outer edges.
fn extent(size: usize, aligns_corners: bool) -> f64 {
    (size - usize::from(aligns_corners)) as f64
}

fn middle(size: usize) -> f64 {
    (size - 1) as f64 / 2.0
}

fn affine_grid(c: &mut Case, aligns_corners: bool) {
    let matrices = c.floats(&[2, 2, 3]);
    apply!(c, [matrices, c.list(&IMAGE.map(|size| size as i64))], align_corners = Int(aligns_corners.into()));
    let coordinate = |at: usize, size: usize| 2.0 * (at as f64 - middle(size)) / extent(size, aligns_corners);
    c.expect(Tensor::from_fn(&[2, HEIGHT, WIDTH, 2], |i| {
        let point = [coordinate(i[2], WIDTH), coordinate(i[1], HEIGHT), 1.0];
        sum(3, |k| matrices.at(&[i[0], i[3], k]) * point[k])
    }));
}

fn grid_sample(c: &mut Case, padding: &str, aligns_corners: bool) {
    let x = c.floats(&IMAGE);
    let grid = c.floats_in(&[2, 3, 6, 2], -1.4..1.4);
    apply!(c, [x, grid], padding_mode = Text(padding), align_corners = Int(aligns_corners.into()));
    let outside = if padding == "zeros" { Outside::Zero } else { Outside::NearestEdge };
    c.expect(Tensor::from_fn(&[2, 3, 3, 6], |i| {
        let pixel = |component: usize, size: usize| {
            middle(size) + grid.at(&[i[0], i[2], i[3], component]) * extent(size, aligns_corners) / 2.0
        };
        interpolate(&x, i, [pixel(1, HEIGHT), pixel(0, WIDTH)], tent, outside)
    }));
}

/// `source` gives the coordinate that a place is read from, given the old and the new size.
fn resize(c: &mut Case, mode: &str, transform: &str, source: fn(f64, f64, f64) -> f64, weight: fn(f64) -> f64) {
    let x = c.floats(&IMAGE);
    let shape = [2, 3, 7, 3];
    let sizes = c.list(&shape.map(|size| size as i64));
    apply!(c, [x, "", "", sizes], mode = Text(mode), coordinate_transformation_mode = Text(transform));
    c.expect(Tensor::from_fn(&shape, |i| {
        let point = [2, 3].map(|axis| source(i[axis] as f64, IMAGE[axis] as f64, shape[axis] as f64));
        interpolate(&x, i, point, weight, Outside::NearestEdge)
    }));
}

fn resize_to_nearest(c: &mut Case) {
    let x = c.floats(&IMAGE);
    let scales = c.constant(F32, tensor(&[4], &[1.0, 1.0, 2.0, 0.5]));
    apply!(c, [x, "", scales], coordinate_transformation_mode = Text("asymmetric"), nearest_mode = Text("ceil"));
    c.expect(Tensor::from_fn(&[2, 3, 8, 2], |i| x.at(&[i[0], i[1], i[2].div_ceil(2).min(HEIGHT - 1), 2 * i[3]])));
}

fn upsample(c: &mut Case) {
    c.opset = 9;
    let x = c.floats(&IMAGE);
    apply!(c, [x, c.constant(F32, tensor(&[4], &[1, 1, 2, 3]))], mode = Text("linear"));
    c.expect(Tensor::from_fn(&[2, 3, 2 * HEIGHT, 3 * WIDTH], |i| {
        interpolate(&x, i, [i[2] as f64 / 2.0, i[3] as f64 / 3.0], tent, Outside::NearestEdge)
    }));
}

/// Each of the 2 by 3 bins of a region is the mean of 2 by 2 evenly spaced samples.
fn align_regions(c: &mut Case) {
    let x = c.floats(&IMAGE);
    let regions = c.given(F32, &[2, 4], &[[1.0, 0.5, 8.0, 6.0], [0.0, 2.5, 4.5, 8.0]].concat());
    let items = c.given(I64, &[2], &[1, 0]);
    apply!(
        c,
        [x, regions, items],
        output_height = Int(2),
        output_width = Int(3),
        sampling_ratio = Int(2),
        spatial_scale = Float(0.5)
    );
    c.expect(Tensor::from_fn(&[2, 3, 2, 3], |i| {
        let corners: Vec<f64> = regions.line(&i[..2], 1).iter().map(|corner| 0.5 * corner - 0.5).collect();
        let [left, top, right, bottom] = corners[..] else { unreachable!() };
        let sample = |sample: usize| {
            let row = top + (bottom - top) * ((2 * i[2] + sample / 2) as f64 + 0.5) / 4.0;
            let column = left + (right - left) * ((2 * i[3] + sample % 2) as f64 + 0.5) / 6.0;
            interpolate(&x, &[items.values[i[0]] as usize, i[1]], [row, column], tent, Outside::NearestEdge)
        };
        sum(4, sample) / 4.0
    }));
}

/// Antialiasing widens the tent by the ratio of the sizes.
fn shrink_smoothly(c: &mut Case) {
    let x = c.floats(&[2, 12]);
    apply!(c, [x, "", "", c.list(&[2, 4])], mode = Text("linear"), antialias = Int(1), exclude_outside = Int(1));
    c.expect(Tensor::from_fn(&[2, 4], |i| {
        let weight = |pixel: usize| tent((pixel as f64 - (3 * i[1] + 1) as f64).abs() / 3.0);
        sum(12, |pixel| weight(pixel) * x.at(&[i[0], pixel])) / sum(12, weight)
    }));
}

/// Two groups of weights and three of offsets, with an uneven window.
fn deformable(c: &mut Case) {
    let x = c.floats(&[2, 6, HEIGHT, WIDTH]);
    let weights = c.weights(&[4, 3, 2, 3]);
    let offsets = c.floats(&[2, 3 * 6 * 2, 3, 2]);
    let bias = c.weights(&[4]);
    let mask = c.floats(&[2, 3 * 6, 3, 2]);
    apply!(
        c,
        [x, weights, offsets, bias, mask],
        group = Int(2),
        offset_group = Int(3),
        strides = Ints(&[1, 2]),
        dilations = Ints(&[2, 1]),
        pads = Ints(&[1, 0, 0, 0])
    );
    c.expect(Tensor::from_fn(&[2, 4, 3, 2], |i| {
        let term = |tap: Vec<usize>| {
            let channel = i[1] / 2 * 3 + tap[0];
            let number = channel / 2 * 6 + tap[1] * 3 + tap[2];
            let row = (i[2] + 2 * tap[1]) as f64 - 1.0 + offsets.at(&[i[0], 2 * number, i[2], i[3]]);
            let column = (2 * i[3] + tap[2]) as f64 + offsets.at(&[i[0], 2 * number + 1, i[2], i[3]]);
            let share = |at: &[usize]| tent((at[0] as f64 - row).abs()) * tent((at[1] as f64 - column).abs());
            let sample: f64 =
                indices(&[HEIGHT, WIDTH]).map(|at| share(&at) * x.at(&[i[0], channel, at[0], at[1]])).sum();
            sample * mask.at(&[i[0], number, i[2], i[3]]) * weights.at(&[i[1], tap[0], tap[1], tap[2]])
        };
        bias.at(&i[1..2]) + indices(&[3, 2, 3]).map(term).sum::<f64>()
    }));
}
