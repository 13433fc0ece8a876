//! Operators that pick or place elements by index or by value.

use edge_tests::DType::{Bool, F32, I32, I64};
use edge_tests::{Int, Tensor, Text, indices};

use crate::case::{Case, Cases, apply, tensor};

pub const CASES: Cases = &[
    ("Compress", compress),
    ("Gather", gather),
    ("GatherElements", gather_elements),
    ("GatherND", gather_slices),
    ("NonMaxSuppression", suppression),
    ("NonZero", |c| {
        apply!(c, [c.given(F32, &[2, 3], &[0.0, 1.5, 0.0, -2.0, 0.0, 3.0])]);
        c.expect_as(I64, tensor(&[2, 3], &[[0, 1, 1], [1, 0, 2]].concat()));
    }),
    ("Scatter", |c| {
        c.opset = 10;
        scatter_elements(c, None, [3, 0, 1, 2], |_, update| update);
    }),
    ("ScatterElements", |c| scatter_elements(c, None, [-1, 0, 1, -2], |_, update| update)),
    ("ScatterElements", |c| scatter_elements(c, Some("add"), [3, -1, 1, 2], |old, update| old + update)),
    ("ScatterElements", |c| scatter_elements(c, Some("max"), [3, -1, 1, 2], f64::max)),
    ("ScatterND", |c| scatter_slices(c, "none", [2, 0], |_, update| update)),
    ("ScatterND", |c| scatter_slices(c, "mul", [1, -2], |old, update| old * update)),
    ("TopK", |c| top_two(c, true, [9, 8, 5, 7], [2, 1, 0, 3])),
    ("TopK", |c| top_two(c, false, [1, 2, 5, 2], [3, 0, 0, 2])),
    ("Trilu", |c| triangle(c, true, 1)),
    ("Trilu", |c| triangle(c, false, -1)),
    ("ReverseSequence", |c| {
        apply!(c, [c.given(F32, &[3, 2], &[1, 2, 3, 4, 5, 6]), c.given(I64, &[2], &[2, 3])]);
        c.expect(tensor(&[3, 2], &[3, 6, 1, 4, 5, 2]));
    }),
    ("TensorScatter", |c| {
        let cache = c.given(F32, &[2, 3, 1], &[1, 2, 3, 4, 5, 6]);
        let update = c.given(F32, &[2, 2, 1], &[7, 8, 9, 10]);
        apply!(c, [cache, update, c.given(I64, &[2], &[0, 2])], mode = Text("circular"));
        c.expect(tensor(&[2, 3, 1], &[7, 8, 3, 10, 5, 9]));
    }),
    ("Unique", |c| {
        apply!(c, [c.given(F32, &[2, 3], &[2, 1, 1, 3, -4, 3])], sorted = Int(0));
        c.expect(tensor(&[4], &[2, 1, 3, -4]));
        c.expect_as(I64, tensor(&[4], &[0, 1, 3, 4]));
        c.expect_as(I64, tensor(&[6], &[0, 1, 1, 2, 3, 2]));
        c.expect_as(I64, tensor(&[4], &[1, 2, 2, 1]));
    }),
    ("Unique", |c| {
        apply!(c, [c.given(I32, &[2, 4], &[[1, 1, 0, 1], [5, 2, 9, 5]].concat())], axis = Int(1));
        c.expect_as(I32, tensor(&[2, 3], &[[0, 1, 1], [9, 2, 5]].concat()));
        c.expect_as(I64, tensor(&[3], &[2, 1, 0]));
        c.expect_as(I64, tensor(&[4], &[2, 1, 0, 2]));
        c.expect_as(I64, tensor(&[3], &[1, 1, 2]));
    }),
];

/// A negative index counts from the end.
fn place(index: f64, size: usize) -> usize {
    index.rem_euclid(size as f64) as usize
}

/// The condition is shorter than the axis, so the last column is dropped too.
fn compress(c: &mut Case) {
    let x = c.floats(&[2, 4]);
    apply!(c, [x, c.given(Bool, &[3], &[true, false, true])], axis = Int(1));
    c.expect(Tensor::from_fn(&[2, 2], |i| x.at(&[i[0], 2 * i[1]])));
}

fn gather(c: &mut Case) {
    let x = c.floats(&[2, 4, 3]);
    let picks = c.given(I32, &[2, 2], &[3, -4, 1, -1]);
    apply!(c, [x, picks], axis = Int(1));
    c.expect(Tensor::from_fn(&[2, 2, 2, 3], |i| x.at(&[i[0], place(picks.at(&i[1..3]), 4), i[3]])));
}

fn gather_elements(c: &mut Case) {
    let x = c.floats(&[3, 4, 3]);
    let picks = c.integers(I64, &[2, 5, 2], -4..=3);
    apply!(c, [x, picks], axis = Int(1));
    c.expect(Tensor::from_fn(&picks.shape, |i| x.at(&[i[0], place(picks.at(i), 4), i[2]])));
}

fn gather_slices(c: &mut Case) {
    let x = c.floats(&[2, 3, 3, 4]);
    let picks = c.integers(I64, &[2, 5, 2], -3..=2);
    apply!(c, [x, picks], batch_dims = Int(1));
    c.expect(Tensor::from_fn(&[2, 5, 4], |i| {
        let coordinate = |axis: usize| place(picks.at(&[i[0], i[1], axis]), 3);
        x.at(&[i[0], coordinate(0), coordinate(1), i[2]])
    }));
}

fn scatter_elements(c: &mut Case, reduction: Option<&str>, columns: [i32; 4], combine: fn(f64, f64) -> f64) {
    let x = c.floats(&[2, 4]);
    let columns = c.given(I64, &[2, 2], &columns);
    let updates = c.floats(&[2, 2]);
    let attributes = [("axis", Int(1))].into_iter().chain(reduction.map(|name| ("reduction", Text(name))));
    c.writer.node(c.operator, &[&x.name, &columns.name, &updates.name], attributes);
    let mut expected = x.clone();
    for i in indices(&updates.shape) {
        let target = &mut expected.values[4 * i[0] + place(columns.at(&i), 4)];
        *target = combine(*target, updates.at(&i));
    }
    c.expect(expected);
}

fn scatter_slices(c: &mut Case, reduction: &str, rows: [i32; 2], combine: fn(f64, f64) -> f64) {
    let x = c.floats(&[3, 4]);
    let rows = c.given(I64, &[2, 1], &rows);
    let updates = c.floats(&[2, 4]);
    apply!(c, [x, rows, updates], reduction = Text(reduction));
    c.expect(Tensor::from_fn(&x.shape, |i| {
        let hits = (0..2).filter(|&update| place(rows.values[update], 3) == i[0]);
        hits.fold(x.at(i), |old, update| combine(old, updates.at(&[update, i[1]])))
    }));
}

/// Of equal values, the earlier comes first.
fn top_two(c: &mut Case, largest: bool, values: [i32; 4], rows: [i32; 4]) {
    let x = c.given(F32, &[4, 2], &[[5, 2], [5, 8], [9, 2], [1, 7]].concat());
    apply!(c, [x, c.list(&[2])], axis = Int(0), largest = Int(largest.into()));
    c.expect(tensor(&[2, 2], &values));
    c.expect_as(I64, tensor(&[2, 2], &rows));
}

fn triangle(c: &mut Case, upper: bool, diagonal: i32) {
    let x = c.floats(&[2, 3, 4]);
    apply!(c, [x, c.given(I64, &[], &[diagonal])], upper = Int(upper.into()));
    c.expect(Tensor::from_fn(&x.shape, |i| {
        let offset = i[2] as i32 - i[1] as i32;
        let is_kept = if upper { offset >= diagonal } else { offset <= diagonal };
        if is_kept { x.at(i) } else { 0.0 }
    }));
}

/// Squares of side 4, given by their centres. The first overlaps the second by 3/5 of their union and the third by
/// 1/7, the second overlaps the third by 1/3, and the last stands apart.
fn suppression(c: &mut Case) {
    let boxes = c.given(F32, &[1, 4, 4], &[[2, 2, 4, 4], [3, 2, 4, 4], [5, 2, 4, 4], [20, 2, 4, 4]].concat());
    let scores = [[0.9, 0.8, 0.7, 0.6], [0.5, 0.9, 0.1, 0.15], [0.1, 0.3, 0.4, 0.1]];
    let scores = c.given(F32, &[1, 3, 4], &scores.concat());
    let most_per_class = c.list(&[2]);
    let most_overlap = c.scalar(F32, 0.5);
    let least_score = c.scalar(F32, 0.2);
    apply!(c, [boxes, scores, most_per_class, most_overlap, least_score], center_point_box = Int(1));
    c.expect_as(I64, tensor(&[5, 3], &[[0, 0, 0], [0, 0, 2], [0, 1, 1], [0, 2, 2], [0, 2, 1]].concat()));
}
