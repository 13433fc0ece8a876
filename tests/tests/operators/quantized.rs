//! Quantization, and the operators whose operands and results are quantized.

use edge_tests::DType::{Bool, F32, I8, I32, U8};
use edge_tests::{DType, Float, Int, Ints, Tensor};

use crate::activations::{leaky, sigmoid};
use crate::case::{Case, Cases, Operand, apply, tensor};
use crate::layout::joined;
use crate::normalization::softmax;
use crate::products::{product, transposed};
use crate::reductions::{largest, mean, of_planes};
use crate::windows::{FILTERS, IMAGE, WINDOW, Window, mean_with_padding, slide};

pub const CASES: Cases = &[
    ("DequantizeLinear", dequantize),
    ("DynamicQuantizeLinear", quantize_dynamically),
    ("QLinearConv", convolution),
    ("QLinearMatMul", matrix_product),
    ("QuantizeLinear", quantize),
    ("com.microsoft.DequantizeLinear", dequantize),
    ("com.microsoft.DynamicQuantizeMatMul", dynamic_product),
    ("com.microsoft.GatherBlockQuantized", gather_codes),
    ("com.microsoft.MatMulIntegerToFloat", scaled_product),
    ("com.microsoft.MatMulNBits", coded_product),
    ("com.microsoft.QGemm", general_product),
    ("com.microsoft.QLinearAdd", |c| binary(c, |a, b| a + b)),
    ("com.microsoft.QLinearAveragePool", average_pool),
    ("com.microsoft.QLinearConcat", concat),
    ("com.microsoft.QLinearGlobalAveragePool", global_pool),
    ("com.microsoft.QLinearLeakyRelu", leaky_relu),
    ("com.microsoft.QLinearMul", |c| binary(c, |a, b| a * b)),
    ("com.microsoft.QLinearSigmoid", logistic),
    ("com.microsoft.QLinearSoftmax", probabilities),
    ("com.microsoft.QLinearWhere", choice),
    ("com.microsoft.QuantizeLinear", quantize),
];

/// The constants that map integers to real values.
struct Grid {
    scale: Operand,
    zero: Operand,
}

impl Grid {
    fn new(c: &mut Case, dtype: DType, scale: f32, zero: i32) -> Self {
        Self { scale: c.scalar(F32, scale), zero: c.scalar(dtype, zero) }
    }

    fn step(&self) -> f64 {
        self.scale.values[0]
    }

    /// The node's result is these real values on this grid, as saturated bytes.
    fn expect(&self, c: &mut Case, real: &Tensor) {
        c.expect_rounded(U8, real.map(|real| (real / self.step() + self.zero.values[0]).clamp(0.0, 255.0)));
    }
}

struct Quantized {
    integers: Operand,
    grid: Grid,
    real: Tensor,
}

impl Quantized {
    fn input(c: &mut Case, shape: &[usize], scale: f32, zero: i32) -> Self {
        let integers = c.integers(U8, shape, 0..=255);
        Self::on(Grid::new(c, U8, scale, zero), integers)
    }

    fn weights(c: &mut Case, shape: &[usize]) -> Self {
        let values = c.draw_integers(shape, -128..=127);
        let integers = c.constant(I8, values);
        Self::on(Grid::new(c, I8, 0.007, 0), integers)
    }

    fn on(grid: Grid, integers: Operand) -> Self {
        let real = integers.map(|integer| (integer - grid.zero.values[0]) * grid.step());
        Self { integers, grid, real }
    }

    fn names(&self) -> [&str; 3] {
        [&self.integers.name, &self.grid.scale.name, &self.grid.zero.name]
    }
}

/// The usual order of inputs: each operand with its scale and zero point, then those of the result.
fn inputs<'a>(operands: &[&'a Quantized], result: &'a Grid) -> Vec<&'a str> {
    operands.iter().flat_map(|operand| operand.names()).chain([&*result.scale.name, &result.zero.name]).collect()
}

/// The scale and the zero point that spread these values, and zero, over the range of a byte.
pub fn dynamic_grid(values: &[f64]) -> (f64, f64) {
    let least = values.iter().copied().fold(0.0, f64::min);
    let scale = (largest(values).max(0.0) - least) / 255.0;
    (scale, (-least / scale).round_ties_even())
}

fn quantize_dynamically(c: &mut Case) {
    let x = c.floats_in(&[3, 7], -1.0..3.0);
    apply!(c, [x]);
    let (scale, zero) = dynamic_grid(&x.values);
    c.expect_rounded(U8, x.map(|x| (x / scale + zero).clamp(0.0, 255.0)));
    c.expect(tensor(&[], &[scale]));
    c.expect_as(U8, tensor(&[], &[zero]));
}

/// Ties go to the even integer before the zero point is added, and both ends saturate.
fn quantize(c: &mut Case) {
    let x = c.given(F32, &[2, 5], &[[0.25, 0.75, -1.25, 1.125, 99.0], [1.0, 3.0, -5.0, 7.5, -999.0]].concat());
    let scales = c.constant(F32, tensor(&[2], &[0.5, 2.0]));
    apply!(c, [x, scales, c.constant(I8, tensor(&[2], &[3, -10]))], axis = Int(0));
    c.expect_as(I8, tensor(&[2, 5], &[[3, 5, 1, 5, 127], [-10, -8, -12, -6, -128]].concat()));
}

fn dequantize(c: &mut Case) {
    let x = c.integers(U8, &[2, 5], 0..=255);
    let scales = c.constant(F32, tensor(&[2], &[0.5, 2.0]));
    let zeros = c.constant(U8, tensor(&[2], &[3, 200]));
    apply!(c, [x, scales, zeros], axis = Int(0));
    c.expect(Tensor::from_fn(&x.shape, |i| (x.at(i) - zeros.values[i[0]]) * scales.values[i[0]]));
}

fn integer_bias(c: &mut Case, count: usize) -> Operand {
    let values = c.draw_integers(&[count], -9000..=9000);
    c.constant(I32, values)
}

fn convolution(c: &mut Case) {
    let x = Quantized::input(c, &IMAGE, 0.02, 110);
    let filters = Quantized::weights(c, &FILTERS);
    let bias = integer_bias(c, 6);
    let y = Grid::new(c, U8, 0.045, 120);
    slide!(
        c,
        WINDOW,
        [
            x.integers,
            x.grid.scale,
            x.grid.zero,
            filters.integers,
            filters.grid.scale,
            filters.grid.zero,
            y.scale,
            y.zero,
            bias
        ],
        group = Int(2)
    );
    let real_bias = bias.map(|bias| bias * x.grid.step() * filters.grid.step());
    y.expect(c, &WINDOW.convolve(&x.real, &filters.real, &real_bias.values));
}

fn matrix_product(c: &mut Case) {
    let a = Quantized::input(c, &[3, 7], 0.02, 110);
    let b = Quantized::weights(c, &[7, 5]);
    let y = Grid::new(c, U8, 0.03, 120);
    c.writer.node(c.operator, &inputs(&[&a, &b], &y), []);
    y.expect(c, &product(&a.real, &b.real));
}

fn with_bias(product: Tensor, bias: &Tensor) -> Tensor {
    Tensor::from_fn(&product.shape, |i| product.at(i) + bias.values[i[1]])
}

fn dynamic_product(c: &mut Case) {
    let a = c.floats_in(&[3, 7], -1.0..3.0);
    let b = Quantized::weights(c, &[7, 5]);
    let bias = c.weights(&[5]);
    apply!(c, [a, b.integers, b.grid.scale, b.grid.zero, bias]);
    let (scale, _) = dynamic_grid(&a.values);
    c.expect(with_bias(product(&a.map(|a| (a / scale).round_ties_even() * scale), &b.real), &bias));
}

fn scaled_product(c: &mut Case) {
    let a = Quantized::input(c, &[3, 7], 0.02, 110);
    let b = Quantized::weights(c, &[7, 5]);
    let bias = c.weights(&[5]);
    apply!(c, [a.integers, b.integers, a.grid.scale, b.grid.scale, a.grid.zero, b.grid.zero, bias]);
    c.expect(with_bias(product(&a.real, &b.real), &bias));
}

/// Five lines of two blocks of 16 codes: their bytes, their scales, and what they stand for about the middle code.
fn nibbles(c: &mut Case, shape: &[usize]) -> (Operand, Operand, Tensor) {
    let bytes = c.draw_integers(shape, 0..=255);
    let scales = c.weights(&[5, 2]);
    let code = |i: &[usize]| f64::from(bytes.values[16 * i[0] + i[1] / 2] as u8 >> (i[1] % 2 * 4) & 15);
    let real = Tensor::from_fn(&[5, 32], |i| (code(i) - 8.0) * scales.at(&[i[0], i[1] / 16]));
    (c.constant(U8, bytes), scales, real)
}

fn coded_product(c: &mut Case) {
    let a = c.floats(&[3, 32]);
    let (codes, scales, real) = nibbles(c, &[5, 2, 8]);
    let bias = c.weights(&[5]);
    apply!(c, [a, codes, scales, "", "", bias], K = Int(32), N = Int(5), bits = Int(4), block_size = Int(16));
    c.expect(with_bias(product(&a, &transposed(&real)), &bias));
}

fn gather_codes(c: &mut Case) {
    let (codes, scales, real) = nibbles(c, &[5, 16]);
    let chosen = c.given(I32, &[3], &[4, 0, -2]);
    apply!(c, [codes, chosen, scales], block_size = Int(16));
    c.expect(Tensor::from_fn(&[3, 32], |i| real.at(&[[4, 0, 3][i[0]], i[1]])));
}

/// The bias is on the grid of the integer product, so `alpha` scales it too.
fn general_product(c: &mut Case) {
    let a = Quantized::input(c, &[3, 7], 0.02, 110);
    let b = Quantized::weights(c, &[5, 7]);
    let bias = integer_bias(c, 5);
    let y = Grid::new(c, U8, 0.025, 120);
    let mut names = inputs(&[&a, &b], &y);
    names.insert(6, &bias.name);
    c.writer.node(c.operator, &names, [("transB", Int(1)), ("alpha", Float(0.75))]);
    let plain = product(&a.real, &transposed(&b.real));
    let bias_step = a.grid.step() * b.grid.step();
    y.expect(c, &Tensor::from_fn(&plain.shape, |i| 0.75 * (plain.at(i) + bias.values[i[1]] * bias_step)));
}

fn binary(c: &mut Case, function: fn(f64, f64) -> f64) {
    let a = Quantized::input(c, &[3, 7], 0.02, 110);
    let b = Quantized::input(c, &[1, 7], 0.013, 140);
    let y = Grid::new(c, U8, 0.023, 120);
    c.writer.node(c.operator, &inputs(&[&a, &b], &y), []);
    y.expect(c, &Tensor::from_fn(&[3, 7], |i| function(a.real.at(i), b.real.at(i))));
}

fn average_pool(c: &mut Case) {
    let window = Window { dilations: [1, 1], ..WINDOW };
    let x = Quantized::input(c, &IMAGE, 0.02, 110);
    let y = Grid::new(c, U8, 0.013, 100);
    let attributes = [
        ("kernel_shape", Ints(&window.kernel)),
        ("strides", Ints(&window.strides)),
        ("pads", Ints(&window.pads)),
        ("count_include_pad", Int(1)),
    ];
    c.writer.node(c.operator, &inputs(&[&x], &y), attributes);
    y.expect(c, &window.pool(&x.real, mean_with_padding));
}

fn global_pool(c: &mut Case) {
    let x = Quantized::input(c, &IMAGE, 0.02, 110);
    let y = Grid::new(c, U8, 0.007, 100);
    c.writer.node(c.operator, &inputs(&[&x], &y), []);
    y.expect(c, &of_planes(&x.real, mean));
}

fn leaky_relu(c: &mut Case) {
    let x = Quantized::input(c, &[3, 7], 0.02, 110);
    let y = Grid::new(c, U8, 0.013, 50);
    c.writer.node(c.operator, &inputs(&[&x], &y), [("alpha", Float(0.25))]);
    y.expect(c, &x.real.map(|x| leaky(x, 0.25)));
}

fn logistic(c: &mut Case) {
    let x = Quantized::input(c, &[3, 7], 0.04, 110);
    let y = Grid::new(c, U8, 0.0043, 9);
    c.writer.node(c.operator, &inputs(&[&x], &y), []);
    y.expect(c, &x.real.map(sigmoid));
}

fn probabilities(c: &mut Case) {
    let x = Quantized::input(c, &[2, 5, 3], 0.02, 110);
    let y = Grid::new(c, U8, 1.0 / 256.0, 0);
    c.writer.node(c.operator, &inputs(&[&x], &y), [("axis", Int(1)), ("opset", Int(13))]);
    y.expect(c, &Tensor::from_fn(&x.real.shape, |i| softmax(x.real.at(i), &x.real.line(i, 1))));
}

fn concat(c: &mut Case) {
    let left = Quantized::input(c, &[3, 2], 0.02, 110);
    let right = Quantized::input(c, &[3, 5], 0.013, 140);
    let y = Grid::new(c, U8, 0.017, 120);
    let mut names = inputs(&[&left, &right], &y);
    // Here the result's scale and zero point come first.
    names.rotate_right(2);
    c.writer.node(c.operator, &names, [("axis", Int(-1))]);
    y.expect(c, &joined(&left.real, &right.real));
}

fn choice(c: &mut Case) {
    let condition = c.integers(Bool, &[3, 7], 0..=1);
    let chosen = Quantized::input(c, &[3, 7], 0.02, 110);
    let other = Quantized::input(c, &[1, 7], 0.013, 140);
    let y = Grid::new(c, U8, 0.017, 120);
    let mut names = inputs(&[&chosen, &other], &y);
    names.insert(0, &condition.name);
    c.writer.node(c.operator, &names, []);
    y.expect(
        c,
        &Tensor::from_fn(&[3, 7], |i| if condition.at(i) == 1.0 { chosen.real.at(i) } else { other.real.at(i) }),
    );
}
