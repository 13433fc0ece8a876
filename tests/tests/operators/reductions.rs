//! Operators that summarise the values along some axes.

use edge_tests::DType::{F32, I32, I64};
use edge_tests::{Int, Tensor};

use crate::case::{Case, Cases, Operand, apply, tensor};

pub const CASES: Cases = &[
    ("ArgMax", |c| extreme(c, false, [1, 0])),
    ("ArgMax", |c| extreme(c, true, [3, 2])),
    ("ArgMin", |c| extreme(c, false, [0, 1])),
    ("ArgMin", |c| extreme(c, true, [2, 3])),
    ("CumProd", |c| {
        let x = c.floats(&SHAPE);
        apply!(c, [x, c.scalar(I64, 1)], exclusive = Int(1), reverse = Int(1));
        c.expect(Tensor::from_fn(&SHAPE, |i| x.line(i, 1)[i[1] + 1..].iter().product()));
    }),
    ("CumProd", |c| {
        apply!(c, [c.given(I32, &[4], &[2, -3, 5, 0]), c.scalar(I64, 0)]);
        c.expect_as(I32, tensor(&[4], &[2, -6, -30, 0]));
    }),
    ("CumSum", |c| running_sum(c, "exclusive", |line, at| &line[..at])),
    ("CumSum", |c| running_sum(c, "reverse", |line, at| &line[at..])),
    ("GlobalAveragePool", |c| global_pool(c, mean)),
    ("GlobalLpPool", |c| global_pool(c, |values| sum_of_squares(values).sqrt())),
    ("GlobalMaxPool", |c| global_pool(c, largest)),
    ("Hardmax", |c| {
        let x = with_ties(c);
        apply!(c, [x], axis = Int(1));
        c.expect(tensor(&[2, 4], &[[0, 1, 0, 0], [1, 0, 0, 0]].concat()));
    }),
    ("ReduceL1", |c| reduce(c, |values| values.iter().map(|x| x.abs()).sum())),
    ("ReduceL2", |c| reduce(c, |values| sum_of_squares(values).sqrt())),
    ("ReduceLogSum", |c| {
        let x = c.floats_in(&SHAPE, 0.1..2.0);
        reduce_outer_axes(c, &x, |values| values.iter().sum::<f64>().ln());
    }),
    ("ReduceLogSumExp", |c| reduce(c, |values| sum_of_exponentials(values).ln())),
    ("ReduceMax", |c| reduce(c, largest)),
    ("ReduceMean", |c| reduce(c, mean)),
    ("ReduceMin", |c| reduce(c, |values| values.iter().copied().fold(f64::INFINITY, f64::min))),
    ("ReduceProd", |c| reduce(c, |values| values.iter().product())),
    ("ReduceSum", |c| reduce(c, |values| values.iter().sum())),
    ("ReduceSum", |c| {
        let x = c.floats(&SHAPE);
        apply!(c, [x], noop_with_empty_axes = Int(1));
        c.expect(x.clone());
    }),
    ("ReduceSumSquare", |c| reduce(c, sum_of_squares)),
];

const SHAPE: [usize; 3] = [2, 3, 4];

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

pub fn largest(values: &[f64]) -> f64 {
    values.iter().copied().fold(f64::NEG_INFINITY, f64::max)
}

pub fn sum_of_squares(values: &[f64]) -> f64 {
    values.iter().map(|x| x * x).sum()
}

pub fn sum_of_exponentials(values: &[f64]) -> f64 {
    values.iter().map(|x| x.exp()).sum()
}

/// One value for each channel of each image.
pub fn of_planes(images: &Tensor, summary: fn(&[f64]) -> f64) -> Tensor {
    let values = images.values.chunks(images.shape[2] * images.shape[3]).map(summary).collect();
    Tensor { shape: vec![images.shape[0], images.shape[1], 1, 1], values }
}

fn global_pool(c: &mut Case, summary: fn(&[f64]) -> f64) {
    let x = c.floats(&[2, 3, 4, 5]);
    apply!(c, [x]);
    c.expect(of_planes(&x, summary));
}

fn reduce(c: &mut Case, summary: fn(&[f64]) -> f64) {
    let x = c.floats(&SHAPE);
    reduce_outer_axes(c, &x, summary);
}

fn reduce_outer_axes(c: &mut Case, x: &Operand, summary: fn(&[f64]) -> f64) {
    apply!(c, [x, c.list(&[0, -1])], keepdims = Int(0));
    c.expect(Tensor::from_fn(&[3], |i| summary(&[x.line(&[0, i[0], 0], 2), x.line(&[1, i[0], 0], 2)].concat())));
}

/// Each row holds its least and its greatest value twice.
fn with_ties(c: &mut Case) -> Operand {
    c.given(F32, &[2, 4], &[[-1, 6, -1, 6], [4, 2, 4, 2]].concat())
}

fn extreme(c: &mut Case, prefers_last: bool, columns: [i32; 2]) {
    let x = with_ties(c);
    apply!(c, [x], axis = Int(1), keepdims = Int(0), select_last_index = Int(prefers_last.into()));
    c.expect_as(I64, tensor(&[2], &columns));
}

fn running_sum(c: &mut Case, flag: &str, terms: fn(&[f64], usize) -> &[f64]) {
    let x = c.floats(&SHAPE);
    let axis = c.scalar(I64, -2);
    c.writer.node(c.operator, &[&x.name, &axis.name], [(flag, Int(1))]);
    c.expect(Tensor::from_fn(&SHAPE, |i| terms(&x.line(i, 1), i[1]).iter().sum()));
}
