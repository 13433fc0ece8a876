//! Arithmetic, comparisons, logic and casts, element by element.

use std::ops::Range;

use edge_tests::DType::{Bool, F16, F32, I8, I16, I32, I64, U8};
use edge_tests::{DType, Int, Tensor, Text};

use crate::case::{Case, Cases, Operand, apply, tensor};

pub const CASES: Cases = &[
    ("Abs", |c| unary(c, -3.0..3.0, f64::abs)),
    ("Acos", |c| unary(c, -1.0..1.0, f64::acos)),
    ("Acosh", |c| unary(c, 1.0..9.0, f64::acosh)),
    ("Add", |c| binary(c, |a, b| a + b)),
    ("And", |c| logic(c, [false, false, false, true])),
    ("Asin", |c| unary(c, -1.0..1.0, f64::asin)),
    ("Asinh", |c| unary(c, -9.0..9.0, f64::asinh)),
    ("Atan", |c| unary(c, -9.0..9.0, f64::atan)),
    ("Atanh", |c| unary(c, -0.95..0.95, f64::atanh)),
    ("BitCast", |c| {
        apply!(c, [c.given(F32, &[2], &[1.0, -2.0])], to = Int(ONNX_INT32));
        c.expect_as(I32, tensor(&[2], &[0x3f80_0000, -0x4000_0000]));
    }),
    ("BitCast", |c| {
        apply!(c, [c.given(I16, &[2], &[0x3c00, -0x4000])], to = Int(ONNX_FLOAT16));
        c.expect_as(F16, tensor(&[2], &[1, -2]));
    }),
    ("BitShift", |c| shift(c, "LEFT", [8, 192, 144, 255])),
    ("BitShift", |c| shift(c, "RIGHT", [0, 2, 100, 255])),
    ("BitwiseAnd", |c| of_integers(c, |a, b| a & b)),
    ("BitwiseNot", complement),
    ("BitwiseOr", |c| of_integers(c, |a, b| a | b)),
    ("BitwiseXor", |c| of_integers(c, |a, b| a ^ b)),
    ("Cast", |c| cast(c, ONNX_INT32, I32, [-2.0, 0.0, 0.0, 2049.0])),
    ("Cast", |c| cast(c, ONNX_BOOL, Bool, [1.0, 0.0, 1.0, 1.0])),
    ("Cast", |c| cast(c, ONNX_FLOAT16, F16, [-2.75, 0.0, 0.5, 2050.0])),
    ("CastLike", cast_like),
    ("Ceil", |c| of_halves(c, f64::ceil)),
    ("Cos", |c| unary(c, -7.0..7.0, f64::cos)),
    ("Cosh", |c| unary(c, -3.0..3.0, f64::cosh)),
    ("Div", |c| binary(c, |a, b| a / b)),
    ("Div", |c| of_integers(c, |a, b| a / b)),
    ("Equal", |c| comparison(c, |a, b| a == b)),
    ("Exp", |c| unary(c, -5.0..5.0, f64::exp)),
    ("Expm1", |c| unary(c, -2.0..2.0, f64::exp_m1)),
    ("Floor", |c| of_halves(c, f64::floor)),
    ("Greater", |c| comparison(c, |a, b| a > b)),
    ("GreaterOrEqual", |c| comparison(c, |a, b| a >= b)),
    ("IsInf", |c| classify(c, &["detect_negative"], |x| x == f64::INFINITY)),
    ("IsInf", |c| classify(c, &["detect_positive"], |x| x == f64::NEG_INFINITY)),
    ("IsNaN", |c| classify(c, &[], f64::is_nan)),
    ("Less", |c| comparison(c, |a, b| a < b)),
    ("LessOrEqual", |c| comparison(c, |a, b| a <= b)),
    ("Log", |c| unary(c, 0.01..9.0, f64::ln)),
    ("Log1p", |c| unary(c, -0.99..3.0, f64::ln_1p)),
    ("Max", |c| of_three(c, |[a, b, c]| a.max(b).max(c))),
    ("Mean", |c| of_three(c, |[a, b, c]| (a + b + c) / 3.0)),
    ("Min", |c| of_three(c, |[a, b, c]| a.min(b).min(c))),
    // The remainder takes the divisor's sign, unless `fmod` asks for the dividend's.
    ("Mod", |c| of_integers(c, |a, b| (a % b + b) % b)),
    ("Mod", float_remainder),
    ("Mul", |c| binary(c, |a, b| a * b)),
    ("Neg", |c| unary(c, -3.0..3.0, |x| -x)),
    ("Not", negation),
    ("Or", |c| logic(c, [false, true, true, true])),
    ("Pow", power),
    ("Pow", |c| {
        apply!(c, [c.given(I32, &[3], &[81, 243, 10]), c.given(F32, &[3], &[0.25, 1.0, 9.0])]);
        c.expect_as(I32, tensor(&[3], &[3, 243, 1_000_000_000]));
    }),
    ("Reciprocal", |c| unary(c, -3.0..3.0, f64::recip)),
    ("Round", |c| of_halves(c, f64::round_ties_even)),
    ("Sign", |c| of_halves(c, |x| if x == 0.0 { 0.0 } else { x.signum() })),
    ("Sin", |c| unary(c, -7.0..7.0, f64::sin)),
    ("Sinh", |c| unary(c, -3.0..3.0, f64::sinh)),
    ("Sqrt", |c| unary(c, 0.0..9.0, f64::sqrt)),
    ("Sub", |c| binary(c, |a, b| a - b)),
    ("Sum", |c| of_three(c, |[a, b, c]| a + b + c)),
    ("Tan", |c| unary(c, -1.4..1.4, f64::tan)),
    ("Where", choice),
    ("Xor", |c| logic(c, [false, true, true, false])),
];

pub const ONNX_INT32: i64 = 6;
const ONNX_BOOL: i64 = 9;
const ONNX_FLOAT16: i64 = 10;

fn unary(c: &mut Case, domain: Range<f32>, function: fn(f64) -> f64) {
    let x = c.floats_in(&[3, 7], domain);
    apply!(c, [x]);
    c.expect(x.map(function));
}

/// Zero, whole numbers and ties, which random numbers would miss.
fn of_halves(c: &mut Case, function: fn(f64) -> f64) {
    let x = c.given(F32, &[11], &[-2.5, -2.0, -1.75, -1.5, -0.5, 0.0, 0.25, 0.5, 1.0, 1.5, 2.5]);
    apply!(c, [x]);
    c.expect(x.map(function));
}

/// A function of each value of a column with each value of a row, as broadcasting pairs them.
fn crossed(column: &Operand, row: &Operand, function: impl Fn(f64, f64) -> f64) -> Tensor {
    Tensor::from_fn(&[column.shape[0], row.shape[0]], |i| function(column.values[i[0]], row.values[i[1]]))
}

fn binary(c: &mut Case, function: fn(f64, f64) -> f64) {
    let a = c.floats(&[3, 1]);
    let b = c.floats(&[9]);
    apply!(c, [a, b]);
    c.expect(crossed(&a, &b, function));
}

fn power(c: &mut Case) {
    let bases = c.floats_in(&[3, 1], 0.1..4.0);
    let exponents = c.floats(&[9]);
    apply!(c, [bases, exponents]);
    c.expect(crossed(&bases, &exponents, f64::powf));
}

fn float_remainder(c: &mut Case) {
    let a = c.given(F32, &[3, 1], &[-7.25, 0.5, 6.0]);
    let b = c.given(F32, &[2], &[-2.0, 1.75]);
    apply!(c, [a, b], fmod = Int(1));
    c.expect(crossed(&a, &b, |a, b| a % b));
}

fn of_integers(c: &mut Case, function: fn(i64, i64) -> i64) {
    // The last dividend is more than a float32 holds exactly.
    let a = c.given(I32, &[5, 1], &[-29, -6, 0, 13, 100_000_007]);
    let b = c.given(I32, &[4], &[-5, -3, 3, 12]);
    apply!(c, [a, b]);
    c.expect_as(I32, crossed(&a, &b, |a, b| function(a as i64, b as i64) as f64));
}

fn comparison(c: &mut Case, function: fn(f64, f64) -> bool) {
    let a = c.given(F32, &[4, 1], &[-1.5, 0.0, 2.0, f64::NAN]);
    let b = c.given(F32, &[4], &[-1.5, -0.0, 1.0, 2.0]);
    apply!(c, [a, b]);
    c.expect_as(Bool, crossed(&a, &b, |a, b| function(a, b).into()));
}

fn logic(c: &mut Case, truth_table: [bool; 4]) {
    apply!(c, [c.given(Bool, &[2, 1], &[false, true]), c.given(Bool, &[2], &[false, true])]);
    c.expect_as(Bool, tensor(&[2, 2], &truth_table));
}

fn negation(c: &mut Case) {
    apply!(c, [c.given(Bool, &[3], &[true, false, false])]);
    c.expect_as(Bool, tensor(&[3], &[false, true, true]));
}

fn complement(c: &mut Case) {
    let x = c.integers(I16, &[9], -30_000..=30_000);
    apply!(c, [x]);
    c.expect_as(I16, x.map(|x| -x - 1.0));
}

fn shift(c: &mut Case, direction: &str, expected: [u8; 4]) {
    let x = c.given(U8, &[4], &[1, 44, 200, 255]);
    apply!(c, [x, c.given(U8, &[4], &[3, 4, 1, 0])], direction = Text(direction));
    c.expect_as(U8, tensor(&[4], &expected));
}

fn of_three(c: &mut Case, function: fn([f64; 3]) -> f64) {
    let matrix = c.floats(&[3, 5]);
    let column = c.floats(&[3, 1]);
    let row = c.floats(&[5]);
    apply!(c, [matrix, column, row]);
    c.expect(Tensor::from_fn(&[3, 5], |i| function([matrix.at(i), column.at(i), row.values[i[1]]])));
}

fn classify(c: &mut Case, flags_to_clear: &[&str], function: fn(f64) -> bool) {
    let x = c.given(F32, &[6], &[f32::NEG_INFINITY, f32::MIN, 0.0, f32::NAN, f32::MAX, f32::INFINITY]);
    c.writer.node(c.operator, &[&x.name], flags_to_clear.iter().map(|&flag| (flag, Int(0))));
    c.expect_as(Bool, x.map(|x| function(x).into()));
}

fn choice(c: &mut Case) {
    let condition = c.given(Bool, &[3, 1], &[true, false, true]);
    let chosen = c.floats(&[3, 4]);
    let other = c.floats(&[1, 4]);
    apply!(c, [condition, chosen, other]);
    c.expect(Tensor::from_fn(&[3, 4], |i| if condition.at(i) == 1.0 { chosen.at(i) } else { other.at(i) }));
}

fn cast(c: &mut Case, code: i64, dtype: DType, expected: [f64; 4]) {
    apply!(c, [c.given(F32, &[4], &[-2.75, 0.0, 0.5, 2049.5])], to = Int(code));
    c.expect_as(dtype, tensor(&[4], &expected));
}

/// A narrower integer keeps the low bits.
fn cast_like(c: &mut Case) {
    apply!(c, [c.given(I64, &[4], &[-3, 127, 200, 257]), c.given(I8, &[1], &[0])]);
    c.expect_as(I8, tensor(&[4], &[-3, 127, -56, 1]));
}
