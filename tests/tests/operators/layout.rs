//! Operators that rearrange elements without changing them.

use edge_tests::DType::F32;
use edge_tests::{Int, Ints, Tensor, Text};

use crate::case::{Case, Cases, apply, tensor};

pub const CASES: Cases = &[
    ("Concat", concat),
    ("DepthToSpace", |c| depth_to_space(c, "DCR", |channel, cell| 2 * cell + channel)),
    ("DepthToSpace", |c| depth_to_space(c, "CRD", |channel, cell| 4 * channel + cell)),
    ("Expand", |c| {
        let x = c.floats(&[3, 1]);
        apply!(c, [x, c.list(&[2, 1, 4])]);
        c.expect(Tensor::from_fn(&[2, 3, 4], |i| x.values[i[1]]));
    }),
    ("Flatten", |c| {
        let x = c.floats(&[2, 3, 4, 2]);
        apply!(c, [x], axis = Int(-2));
        c.expect(tensor(&[6, 8], &x.values));
    }),
    ("Pad", |c| pad(c, "constant", [9, 9, 1, 2, 3, 4, 9])),
    ("Pad", |c| pad(c, "edge", [1, 1, 1, 2, 3, 4, 4])),
    ("Pad", |c| pad(c, "reflect", [3, 2, 1, 2, 3, 4, 3])),
    ("Pad", |c| pad(c, "wrap", [3, 4, 1, 2, 3, 4, 1])),
    ("Reshape", |c| {
        let x = c.floats(&[2, 3, 4]);
        apply!(c, [x, c.list(&[0, -1, 2])]);
        c.expect(tensor(&[2, 6, 2], &x.values));
    }),
    ("Slice", slice),
    ("SpaceToDepth", space_to_depth),
    ("Split", |c| {
        let x = c.floats(&[2, 7]);
        apply!(c, [x, c.list(&[2, 5])], axis = Int(1));
        expect_columns(c, &x, &[2, 5]);
    }),
    ("Split", |c| {
        let x = c.floats(&[2, 7]);
        apply!(c, [x], axis = Int(-1), num_outputs = Int(3));
        expect_columns(c, &x, &[3, 3, 1]);
    }),
    ("Squeeze", |c| {
        let x = c.floats(&[1, 3, 1, 2]);
        apply!(c, [x, c.list(&[-2])]);
        c.expect(tensor(&[1, 3, 2], &x.values));
    }),
    ("Tile", |c| {
        let x = c.floats(&[2, 3]);
        apply!(c, [x, c.list(&[3, 2])]);
        c.expect(Tensor::from_fn(&[6, 6], |i| x.at(&[i[0] % 2, i[1] % 3])));
    }),
    ("Transpose", |c| {
        let x = c.floats(&[2, 3, 4]);
        apply!(c, [x], perm = Ints(&[1, 2, 0]));
        c.expect(Tensor::from_fn(&[3, 4, 2], |i| x.at(&[i[2], i[0], i[1]])));
    }),
    ("Unsqueeze", |c| {
        let x = c.floats(&[2, 3]);
        apply!(c, [x, c.list(&[-1, 1])]);
        c.expect(tensor(&[2, 1, 3, 1], &x.values));
    }),
    ("CenterCropPad", |c| {
        let x = c.floats(&[5, 2, 2]);
        apply!(c, [x, c.list(&[2, 5])], axes = Ints(&[0, -1]));
        let inside = |i: &[usize]| (1..3).contains(&i[2]).then(|| x.at(&[i[0] + 1, i[1], i[2] - 1]));
        c.expect(Tensor::from_fn(&[2, 2, 5], |i| inside(i).unwrap_or(0.0)));
    }),
];

/// Two matrices side by side.
pub fn joined(left: &Tensor, right: &Tensor) -> Tensor {
    let seam = left.shape[1];
    let value = |i: &[usize]| if i[1] < seam { left.at(i) } else { right.at(&[i[0], i[1] - seam]) };
    Tensor::from_fn(&[left.shape[0], seam + right.shape[1]], value)
}

fn concat(c: &mut Case) {
    let left = c.floats(&[3, 2]);
    let right = c.floats(&[3, 5]);
    apply!(c, [left, right, left], axis = Int(-1));
    c.expect(joined(&joined(&left, &right), &left));
}

fn expect_columns(c: &mut Case, x: &Tensor, widths: &[usize]) {
    let mut start = 0;
    for &width in widths {
        c.expect(Tensor::from_fn(&[x.shape[0], width], |i| x.at(&[i[0], start + i[1]])));
        start += width;
    }
}

/// `source` gives the input's channel, from the result's and from the cell of the 2 by 2 block.
fn depth_to_space(c: &mut Case, mode: &str, source: fn(usize, usize) -> usize) {
    let x = c.floats(&[1, 8, 2, 3]);
    apply!(c, [x], blocksize = Int(2), mode = Text(mode));
    c.expect(Tensor::from_fn(&[1, 2, 4, 6], |i| {
        let cell = 2 * (i[2] % 2) + i[3] % 2;
        x.at(&[0, source(i[1], cell), i[2] / 2, i[3] / 2])
    }));
}

fn space_to_depth(c: &mut Case) {
    let x = c.floats(&[1, 3, 4, 6]);
    apply!(c, [x], blocksize = Int(2));
    c.expect(Tensor::from_fn(&[1, 12, 2, 3], |i| {
        let cell = i[1] / 3;
        x.at(&[0, i[1] % 3, 2 * i[2] + cell / 2, 2 * i[3] + cell % 2])
    }));
}

fn pad(c: &mut Case, mode: &str, expected: [i32; 7]) {
    let x = c.given(F32, &[1, 4], &[1, 2, 3, 4]);
    apply!(c, [x, c.list(&[2, 1]), c.scalar(F32, 9), c.list(&[-1])], mode = Text(mode));
    c.expect(tensor(&[1, 7], &expected));
}

/// Backwards along the last axis and forwards along the first, with both ends out of range.
fn slice(c: &mut Case) {
    let x = c.floats(&[5, 2, 7]);
    let starts = c.list(&[-2, 1]);
    let ends = c.list(&[-99, 99]);
    let axes = c.list(&[-1, 0]);
    let steps = c.list(&[-2, 3]);
    apply!(c, [x, starts, ends, axes, steps]);
    c.expect(Tensor::from_fn(&[2, 2, 3], |i| x.at(&[1 + 3 * i[0], i[1], 5 - 2 * i[2]])));
}
