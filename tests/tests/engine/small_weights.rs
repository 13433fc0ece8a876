//! Products whose weights stay codes or bytes, against plain loops.

use std::collections::BTreeSet;

use edge_engine::{Model, Options, Precision};
use edge_tests::*;

use crate::windows::Window;
use crate::{assert_reached, check, check_with, on_cuda, on_device};

/// ONNX's numbers for its types of four bits.
const UINT4: i32 = 21;
const INT4: i32 = 22;

/// Each line ends with a whole byte.
fn packed(codes: &[u8], line: usize, bits: usize) -> Vec<u8> {
    let byte = |codes: &[u8]| codes.iter().rev().fold(0u16, |byte, &code| byte << bits | u16::from(code)) as u8;
    codes.chunks(line).flat_map(|line| line.chunks(8 / bits).map(byte)).collect()
}

/// Codes of four or eight bits as a tensor of ONNX's own, where the lowest code is the type's lowest value.
fn integer_tensor(w: &mut Writer, shape: &[usize], codes: &[u8], bits: usize, is_signed: bool) -> String {
    let codes: Vec<_> = codes.iter().map(|code| code ^ u8::from(is_signed) << (bits - 1)).collect();
    let name =
        w.constant(if is_signed { DType::I8 } else { DType::U8 }, &signed(shape), &packed(&codes, codes.len(), bits));
    if bits == 4 {
        w.graph.initializer.last_mut().unwrap().data_type = if is_signed { INT4 } else { UINT4 };
    }
    name
}

/// All by column, and padded to whole blocks.
struct Matrix {
    bits: usize,
    block: usize,
    depth: usize,
    columns: usize,
    codes: Vec<u8>,
    scales: Vec<f32>,
    zeros: Option<Vec<u8>>,
}

impl Matrix {
    fn random(random: &mut Rng, bits: usize) -> Self {
        let block = pick(random, &[16, 32, 32, 64, 128]);
        let depth = if random.bool() { block * random.usize(1..5) } else { random.usize(1..420) };
        let columns = pick(random, &[1, 7, 16, 33, 64, 100]);
        let blocks = columns * depth.div_ceil(block);
        let top = ((1 << bits) - 1) as u8;
        // Scales that a float16 holds are stored as that.
        let fits_halves = random.bool();
        let mut scale = || if fits_halves { random.i32(-64..64) as f32 / 64.0 } else { random.f32() - 0.5 };
        let scales = (0..blocks).map(|_| scale() / (1 << bits) as f32).collect();
        let zeros = random.bool().then(|| (0..blocks).map(|_| random.u8(..=top)).collect());
        let codes = (0..blocks * block).map(|_| random.u8(..=top)).collect();
        Self { bits, block, depth, columns, codes, scales, zeros }
    }

    fn blocks(&self) -> usize {
        self.depth.div_ceil(self.block)
    }

    fn weight(&self, column: usize, k: usize) -> f64 {
        let at = column * self.blocks() * self.block + k;
        let zero = self.zeros.as_ref().map_or(1 << (self.bits - 1), |zeros| zeros[at / self.block]);
        (f64::from(self.codes[at]) - f64::from(zero)) * f64::from(self.scales[at / self.block])
    }

    fn product(&self, x: &Tensor) -> Tensor {
        let rows = x.values.chunks(self.depth);
        let dot = |row: &[f64], column| row.iter().enumerate().map(|(k, x)| x * self.weight(column, k)).sum();
        let values = rows.flat_map(|row| (0..self.columns).map(move |column| dot(row, column))).collect();
        Tensor { shape: [&x.shape[..x.shape.len() - 1], &[self.columns]].concat(), values }
    }

    /// The codes, the scales and the zero points, as ONNX Runtime's operators take them.
    fn parts(&self, w: &mut Writer, floats_for_zeros: bool) -> [String; 3] {
        let columns = self.columns as i64;
        let bytes = |w: &mut Writer, codes: &[u8], line: usize| {
            let bytes = packed(codes, line, self.bits);
            w.constant(DType::U8, &[columns, bytes.len() as i64 / columns], &bytes)
        };
        let grid = [columns, self.blocks() as i64];
        let zeros = self.zeros.as_ref().map(|zeros| match floats_for_zeros {
            true => w.floats(&grid, &Vec::from_iter(zeros.iter().map(|&zero| f32::from(zero)))),
            false => bytes(w, zeros, self.blocks()),
        });
        [bytes(w, &self.codes, self.blocks() * self.block), w.floats(&grid, &self.scales), zeros.unwrap_or_default()]
    }

    fn as_one_node(&self, w: &mut Writer, x: &str, accuracy: i64, floats_for_zeros: bool) -> String {
        let [codes, scales, zeros] = self.parts(w, floats_for_zeros);
        node!(
            w,
            "com.microsoft.MatMulNBits",
            [x, codes, scales, zeros],
            K = Int(self.depth as i64),
            N = Int(self.columns as i64),
            bits = Int(self.bits as i64),
            block_size = Int(self.block as i64),
            accuracy_level = Int(accuracy)
        )
    }

    /// As tensors of ONNX's own whose depth is on `axis`. Unsigned codes state their zero points.
    fn tensors(&self, w: &mut Writer, axis: usize, is_signed: bool) -> [String; 3] {
        let shape = |along: usize| if axis == 0 { [along, self.columns] } else { [self.columns, along] };
        let places = |along: usize, stride: usize| {
            Vec::from_iter(indices(&shape(along)).map(|at| at[1 - axis] * stride + at[axis]))
        };
        let codes: Vec<_> = places(self.depth, self.blocks() * self.block).iter().map(|&at| self.codes[at]).collect();
        let grid = places(self.blocks(), self.blocks());
        let zero = |&at: &usize| self.zeros.as_ref().map_or(1 << (self.bits - 1), |zeros| zeros[at]);
        let zeros = (self.zeros.is_some() || !is_signed).then(|| {
            integer_tensor(w, &shape(self.blocks()), &Vec::from_iter(grid.iter().map(zero)), self.bits, is_signed)
        });
        [
            integer_tensor(w, &shape(self.depth), &codes, self.bits, is_signed),
            w.floats(&signed(&shape(self.blocks())), &Vec::from_iter(grid.iter().map(|&at| self.scales[at]))),
            zeros.unwrap_or_default(),
        ]
    }
}

fn newest(mut w: Writer, output: &str) -> Vec<u8> {
    w.output(output);
    w.finish(21)
}

fn rows_for(random: &mut Rng, matrix: &Matrix) -> Tensor {
    let shape = [pick(random, &[1, 1, 2]), pick(random, &[1, 1, 2, 3, 5, 19, 70]), matrix.depth];
    Tensor::random(random, &shape, 1.0)
}

#[test]
fn codes_give_the_product_of_the_weights_that_they_stand_for() {
    for case in cases(150) {
        let random = &mut Rng::with_seed(case);
        let bits = pick(random, if case % 2 == 0 { &[2, 4, 4, 8] } else { &[4, 8] });
        let matrix = Matrix::random(random, bits);
        let x = rows_for(random, &matrix);
        let mut w = writer_for(&[&x]);
        let y = if case % 2 == 0 {
            matrix.as_one_node(&mut w, "x0", 0, random.bool())
        } else {
            let axis = random.usize(..2);
            let [codes, scales, zeros] = matrix.tensors(&mut w, axis, random.bool());
            let block = Int(matrix.block as i64);
            let weights =
                node!(w, "DequantizeLinear", [codes, scales, zeros], axis = Int(axis as i64), block_size = block);
            node!(w, "MatMul", ["x0", if axis == 0 { weights } else { node!(w, "Transpose", [weights]) }])
        };
        let file = newest(w, &y);
        let kernels = check(&file, &[&x], &matrix.product(&x), 1e-5, case);
        if matrix.depth > matrix.block && matrix.columns > 1 {
            assert_reached(&kernels, &["coded-gemm"]);
        }
        if on_cuda() {
            check_with(&Options::default().precision(Precision::Fp16), &file, &[&x], &matrix.product(&x), 5e-3, case);
        }
    }
}

#[test]
fn rounded_inputs_lose_only_their_rounding() {
    for case in cases(100) {
        let random = &mut Rng::with_seed(case);
        let mut matrix = Matrix::random(random, 4);
        let mut x = rows_for(random, &matrix);
        let mut tolerance = 2e-2;
        if case % 2 == 0 {
            // These round to themselves, since each group has one of the ends. The largest would saturate a narrow sum.
            let is_largest = case % 8 == 0;
            x = Tensor::from_fn(
                &x.shape,
                |at| if is_largest || at[2] % 16 == 0 { 127.0 } else { random.i32(-127..=127).into() } / 128.0,
            );
            matrix.codes.iter_mut().filter(|_| is_largest).for_each(|code| *code = 15);
            tolerance = 1e-5;
        }
        let mut w = writer_for(&[&x]);
        let y = matrix.as_one_node(&mut w, "x0", 4, random.bool());
        assert_reached(&check(&newest(w, &y), &[&x], &matrix.product(&x), tolerance, case), &["coded-int8"]);
    }
}

#[test]
fn a_value_that_is_not_finite_spoils_its_own_row_alone() {
    let random = &mut Rng::with_seed(3);
    let matrix = Matrix::random(random, 4);
    for (accuracy, rows, wild) in [(4, 2, f64::NAN), (4, 9, f64::INFINITY), (0, 2, f64::INFINITY), (0, 9, f64::NAN)] {
        let mut x = Tensor::random(random, &[rows, matrix.depth], 1.0);
        x.values[matrix.depth] = wild;
        let mut w = writer_for(&[&x]);
        let y = matrix.as_one_node(&mut w, "x0", accuracy, false);
        let found = run(&mut session(&on_device().from_owned(newest(w, &y)).unwrap(), 1), &[&x]).unwrap().remove(0);
        assert!(
            found.values.iter().enumerate().all(|(at, y)| y.is_finite() == (at / matrix.columns != 1)),
            "{found:?}"
        );
    }
}

#[test]
fn one_plan_takes_any_number_of_rows() {
    for case in cases(20) {
        let random = &mut Rng::with_seed(case);
        let matrix = Matrix::random(random, 4);
        let mut w = Writer::default();
        let x = w.input("x", DType::F32, &[1, -1, matrix.depth as i64]);
        let y = matrix.as_one_node(&mut w, &x, case as i64 % 2 * 4, false);
        let model = on_device().dimension("free1", 1..=80).from_owned(newest(w, &y)).unwrap();
        let mut session = session(&model, 2);
        for rows in [80, 1, 5, 4, 2, 33] {
            let x = Tensor::random(random, &[1, rows, matrix.depth], 1.0);
            let tolerance = if case % 2 == 1 { 2e-2 } else { 1e-5 };
            run_at(&mut session, &[&x]).unwrap()[0].assert_near(&matrix.product(&x), tolerance, (case, rows));
        }
    }
}

#[test]
fn a_table_of_codes_gives_its_rows() {
    for case in cases(40) {
        let random = &mut Rng::with_seed(case);
        let bits = if case % 2 == 0 { pick(random, &[4, 8]) } else { 4 };
        let mut matrix = Matrix::random(random, bits);
        let chosen = Tensor::from_fn(&[5], |_| random.usize(..matrix.columns) as f64);
        let mut w = writer_for(&[&chosen]);
        let [codes, scales, zeros] = if case % 2 == 0 {
            matrix.depth = matrix.blocks() * matrix.block;
            matrix.parts(&mut w, false)
        } else {
            matrix.tensors(&mut w, 1, random.bool())
        };
        let y = node!(
            w,
            "com.microsoft.GatherBlockQuantized",
            [codes, node!(w, "Cast", ["x0"], to = Int(7)), scales, zeros],
            bits = Int(bits as i64),
            block_size = Int(matrix.block as i64)
        );
        let expected = Tensor::from_fn(&[5, matrix.depth], |at| matrix.weight(chosen.values[at[0]] as usize, at[1]));
        check(&newest(w, &y), &[&chosen], &expected, 1e-7, case);
    }
}

fn weight_bytes(model: &Model) -> usize {
    let need = model.memory_need(1);
    need.weights_mapped_bytes + need.weights_copied_bytes
}

#[test]
fn codes_stay_small() {
    let [depth, columns] = [256, 128];
    let codes = (0..depth * columns).map(|at| (at % 13) as u8).collect();
    let matrix =
        Matrix { bits: 4, block: 32, depth, columns, codes, scales: vec![0.1; depth * columns / 32], zeros: None };
    let mut w = Writer::default();
    let x = w.input("x", DType::F32, &[9, depth as i64]);
    let y = matrix.as_one_node(&mut w, &x, 0, false);
    assert_eq!(weight_bytes(&open(&newest(w, &y)).unwrap()), depth * columns / 2 + 4 * matrix.scales.len());
}

/// Whole numbers that a byte holds, the zero point that they are given with, and what the two stand for.
fn bytes_and_zero(random: &mut Rng, shape: &[usize], is_signed: bool, is_extreme: bool) -> [Tensor; 3] {
    let lowest = if is_signed { -128 } else { 0 };
    let mut byte = |extreme: i32| f64::from(lowest + if is_extreme { extreme } else { random.i32(0..256) });
    let zero = byte(0);
    let values = Tensor::from_fn(shape, |_| byte(255));
    let centred = values.map(|value| value - zero);
    [values, Tensor::from_fn(&[], |_| zero), centred]
}

/// Sums pass 2^24, where a float32 would round them.
#[test]
fn integer_products_with_a_computed_zero_point_are_exact() {
    let mut kernels = BTreeSet::new();
    for case in cases(80) {
        let random = &mut Rng::with_seed(case);
        let is_conv = case % 2 == 1;
        let window = Window::random(random, &[1, 3], &[1, 2]);
        let depth = pick(random, if is_conv { &[3, 16, 90] } else { &[5, 64, 1100] });
        let columns = pick(random, &[1, 8, 21]);
        let shapes = match is_conv {
            true => [[&[1, depth][..], &window.input].concat(), [&[columns, depth][..], &window.sizes].concat()],
            false => [vec![2, random.usize(1..12), depth], vec![depth, columns]],
        };
        let [is_signed, has_signed_weights] = [random.bool(), random.bool()];
        let [x, zero, centred] = bytes_and_zero(random, &shapes[0], is_signed, case % 10 < 2);
        let [weights, weight_zero, centred_weights] =
            bytes_and_zero(random, &shapes[1], has_signed_weights, case % 10 < 2);
        let mut w = writer_for(&[&x, &zero]);
        let [values, computed] =
            ["x0", "x1"].map(|input| node!(w, "Cast", [input], to = Int(if is_signed { 3 } else { 2 })));
        let [weights, weight_zero] = [weights, weight_zero].map(|own| {
            let bytes: Vec<_> = own.values.iter().map(|&value| value as i32 as u8).collect();
            w.constant(if has_signed_weights { DType::I8 } else { DType::U8 }, &signed(&own.shape), &bytes)
        });
        let operands = [&*values, &weights, &computed, &weight_zero];
        let (y, expected) = if is_conv {
            (window.node(&mut w, "ConvInteger", &operands, &[]), window.convolve(&centred, &centred_weights))
        } else {
            let dot = |at: &[usize]| {
                (0..depth).map(|k| centred.at(&[at[0], at[1], k]) * centred_weights.at(&[k, at[2]])).sum()
            };
            (w.node("MatMulInteger", &operands, []), Tensor::from_fn(&[2, shapes[0][1], columns], dot))
        };
        kernels.extend(check(&newest(w, &y), &[&x, &zero], &expected, 0.0, case));
    }
    assert_reached(&kernels, &["int8-plain"]);
}
