//! Products of matrices.

use edge_tests::DType::{F32, I8, I32, U8};
use edge_tests::{Float, Int, Tensor, Text};

use crate::activations::leaky;
use crate::case::{Case, Cases, apply, sum};

pub const CASES: Cases = &[
    ("Einsum", contraction),
    ("Einsum", diagonal),
    ("Gemm", |c| {
        let expected = general_product(c, None);
        c.expect(expected);
    }),
    ("MatMul", batched_product),
    ("MatMulInteger", integer_product),
    ("com.microsoft.FusedGemm", |c| {
        let linear = general_product(c, Some(0.25));
        c.expect(linear.map(|x| leaky(x, 0.25)));
    }),
    ("com.microsoft.FusedMatMul", transposed_product),
    ("Det", determinants),
];

pub fn product(left: &Tensor, right: &Tensor) -> Tensor {
    let value = |i: &[usize]| sum(left.shape[1], |k| left.at(&[i[0], k]) * right.at(&[k, i[1]]));
    Tensor::from_fn(&[left.shape[0], right.shape[1]], value)
}

pub fn transposed(matrix: &Tensor) -> Tensor {
    Tensor::from_fn(&[matrix.shape[1], matrix.shape[0]], |i| matrix.at(&[i[1], i[0]]))
}

fn contraction(c: &mut Case) {
    let a = c.floats(&[2, 3, 4]);
    let b = c.floats(&[5, 4, 2]);
    apply!(c, [a, b], equation = Text("bik,jkb->jbi"));
    c.expect(Tensor::from_fn(&[5, 2, 3], |i| sum(4, |k| a.at(&[i[1], i[2], k]) * b.at(&[i[0], k, i[1]]))));
}

fn diagonal(c: &mut Case) {
    let x = c.floats(&[2, 3, 3]);
    apply!(c, [x], equation = Text("...ii->...i"));
    c.expect(Tensor::from_fn(&[2, 3], |i| x.at(&[i[0], i[1], i[1]])));
}

/// Adds the node, with a LeakyRelu if there is a slope, and gives its result before that activation.
fn general_product(c: &mut Case, slope: Option<f32>) -> Tensor {
    let a = c.floats(&[4, 3]);
    let b = c.weights(&[5, 4]);
    let bias = c.weights(&[5]);
    let mut attributes = vec![("transA", Int(1)), ("transB", Int(1)), ("alpha", Float(0.5)), ("beta", Float(-1.5))];
    if let Some(slope) = slope {
        attributes.extend([("activation", Text("LeakyRelu")), ("activation_alpha", Float(slope))]);
    }
    c.writer.node(c.operator, &[&a.name, &b.name, &bias.name], attributes);
    let plain = product(&transposed(&a), &transposed(&b));
    Tensor::from_fn(&plain.shape, |i| 0.5 * plain.at(i) - 1.5 * bias.values[i[1]])
}

fn batched_product(c: &mut Case) {
    let a = c.floats(&[2, 1, 3, 4]);
    let b = c.floats(&[3, 4, 5]);
    apply!(c, [a, b]);
    c.expect(Tensor::from_fn(&[2, 3, 3, 5], |i| sum(4, |k| a.at(&[i[0], 0, i[2], k]) * b.at(&[i[1], k, i[3]]))));
}

fn integer_product(c: &mut Case) {
    let a = c.integers(U8, &[3, 7], 0..=255);
    let b = c.integers(I8, &[7, 4], -128..=127);
    let column_zeros = c.given(I8, &[4], &[-5, 0, 3, 100]);
    apply!(c, [a, b, c.scalar(U8, 120), column_zeros]);
    let centred = Tensor::from_fn(&b.shape, |i| b.at(i) - column_zeros.values[i[1]]);
    c.expect_as(I32, product(&a.map(|a| a - 120.0), &centred));
}

/// `transBatchA` says that the batch axis of the first operand comes second.
fn transposed_product(c: &mut Case) {
    let a = c.floats(&[3, 2, 4]);
    let b = c.floats(&[2, 5, 4]);
    apply!(c, [a, b], transBatchA = Int(1), transB = Int(1), alpha = Float(0.25));
    c.expect(Tensor::from_fn(&[2, 3, 5], |i| 0.25 * sum(4, |k| a.at(&[i[1], i[0], k]) * b.at(&[i[0], i[2], k]))));
}

/// By its minors along the first row.
fn determinant(rows: &[Vec<f64>]) -> f64 {
    let Some((first, rest)) = rows.split_first() else { return 1.0 };
    sum(rows.len(), |column| {
        let minor: Vec<_> = rest.iter().map(|row| [&row[..column], &row[column + 1..]].concat()).collect();
        [1.0, -1.0][column % 2] * first[column] * determinant(&minor)
    })
}

/// Entries this small give zero pivots and singular matrices.
fn determinants(c: &mut Case) {
    let x = c.integers(F32, &[2, 20, 4, 4], -1..=1);
    apply!(c, [x]);
    let rows = |i: &[usize]| (0..4).map(|row| x.line(&[i[0], i[1], row, 0], 3)).collect::<Vec<_>>();
    c.expect(Tensor::from_fn(&[2, 20], |i| determinant(&rows(i))));
}
