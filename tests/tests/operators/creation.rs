//! Operators that make tensors, describe them, or pass them on.

use edge_compiler::onnx::proto::{self, attribute_type};
use edge_tests::DType::{Bool, F32, I32, I64};
use edge_tests::{Float, Floats, Graph, Int, Ints, Tensor, node};

use crate::arithmetic::ONNX_INT32;
use crate::case::{Case, Cases, apply, tensor};

/// The random operators' cases leave nothing to chance. Their distributions are tested with the engine.
pub const CASES: Cases = &[
    ("Bernoulli", |c| {
        apply!(c, [c.given(F32, &[4], &[0, 1, 1, 0])], dtype = Int(ONNX_INT32));
        c.expect_as(I32, tensor(&[4], &[0, 1, 1, 0]));
    }),
    ("Constant", |c| {
        apply!(c, [], value_floats = Floats(&[1.5, -2.0, 0.25]));
        c.expect(tensor(&[3], &[1.5, -2.0, 0.25]));
    }),
    ("ConstantOfShape", constant_of_shape),
    ("Dropout", dropout),
    ("EyeLike", |c| {
        apply!(c, [c.floats(&[3, 4])], k = Int(1), dtype = Int(ONNX_INT32));
        c.expect_as(I32, Tensor::from_fn(&[3, 4], |i| (i[1] == i[0] + 1).into()));
    }),
    ("Identity", |c| {
        let x = c.floats(&[2, 3]);
        apply!(c, [x]);
        c.expect(x.clone());
    }),
    ("If", |c| branch(c, true, |x| -x)),
    ("If", |c| branch(c, false, |x| x * x)),
    ("Multinomial", |c| {
        apply!(c, [c.given(F32, &[2, 3], &[0, 200, 0, 0, 0, 200])], sample_size = Int(2));
        c.expect_as(I32, tensor(&[2, 2], &[1, 1, 2, 2]));
    }),
    ("OneHot", one_hot),
    ("RandomNormal", |c| {
        apply!(c, [], shape = Ints(&[2, 3]), mean = Float(4.0), scale = Float(0.0));
        c.expect(tensor(&[2, 3], &[4; 6]));
    }),
    ("RandomNormalLike", |c| {
        apply!(c, [c.floats(&[3, 2])], mean = Float(-1.0), scale = Float(0.0), seed = Float(3.0));
        c.expect(tensor(&[3, 2], &[-1; 6]));
    }),
    ("RandomUniform", |c| {
        apply!(c, [], shape = Ints(&[5]), low = Float(2.0), high = Float(2.0));
        c.expect(tensor(&[5], &[2; 5]));
    }),
    ("RandomUniformLike", |c| {
        apply!(c, [c.floats(&[2, 2])], low = Float(7.0), high = Float(7.0));
        c.expect(tensor(&[2, 2], &[7; 4]));
    }),
    ("Range", |c| {
        apply!(c, [c.scalar(I64, 9), c.scalar(I64, -3), c.scalar(I64, -4)]);
        c.expect_as(I64, tensor(&[3], &[9, 5, 1]));
    }),
    ("Range", |c| {
        apply!(c, [c.scalar(F32, 0.5), c.scalar(F32, 3.0), c.scalar(F32, 0.75)]);
        c.expect(tensor(&[4], &[0.5, 1.25, 2.0, 2.75]));
    }),
    ("Shape", |c| {
        apply!(c, [c.floats(&[2, 3, 4, 5])], start = Int(1), end = Int(-1));
        c.expect_as(I64, tensor(&[2], &[3, 4]));
    }),
    ("Size", |c| {
        apply!(c, [c.floats(&[2, 3, 4])]);
        c.expect_as(I64, tensor(&[], &[24]));
    }),
];

fn constant_of_shape(c: &mut Case) {
    apply!(c, [c.list(&[2, 3])]);
    let value =
        proto::Tensor { dims: vec![1], data_type: ONNX_INT32 as i32, int32_data: vec![-7], ..Default::default() };
    c.add_attribute(proto::Attribute {
        name: "value".into(),
        r#type: attribute_type::TENSOR,
        t: Some(value.into()),
        ..Default::default()
    });
    c.expect_as(I32, tensor(&[2, 3], &[-7; 6]));
}

/// Outside training it drops nothing, whatever the ratio.
fn dropout(c: &mut Case) {
    let x = c.floats(&[2, 3]);
    apply!(c, [x, c.scalar(F32, 0.75)], seed = Int(3));
    c.expect(x.clone());
    c.expect_as(Bool, x.map(|_| 1.0));
}

fn branch(c: &mut Case, condition: bool, function: fn(f64) -> f64) {
    let x = c.floats(&[5]);
    let mut negate = c.writer.branch();
    let negated = node!(negate, "Neg", [x]);
    negate.output(&negated);
    let mut square = c.writer.branch();
    let squared = node!(square, "Mul", [x, x]);
    square.output(&squared);
    apply!(c, [c.given(Bool, &[], &[condition])], then_branch = Graph(negate.graph), else_branch = Graph(square.graph));
    c.expect(x.map(function));
}

/// A negative index counts from the end, and one that is out of range lights nothing.
fn one_hot(c: &mut Case) {
    let indices = c.given(I64, &[4], &[1, -1, 0, 3]);
    apply!(c, [indices, c.scalar(I64, 3), c.given(F32, &[2], &[2, 5])], axis = Int(0));
    c.expect(tensor(&[3, 4], &[[2, 2, 5, 2], [5, 2, 2, 2], [2, 5, 2, 2]].concat()));
}
