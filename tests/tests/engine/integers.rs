//! Quantized graphs against plain loops. Scales are powers of two, so the plain result is exact and every set of
//! kernels must give the very same numbers.

use std::collections::BTreeSet;

use edge_tests::*;

use crate::windows::{Window, random_layer};
use crate::{assert_reached, check};

#[derive(Clone, Copy)]
struct Grid {
    scale: f64,
    /// Counted from the lowest byte.
    zero: u8,
    is_signed: bool,
}

impl Grid {
    fn random(random: &mut Rng, exponent: i32) -> Self {
        Self { scale: 2f64.powi(exponent), zero: pick(random, &[0, 128, 37, 200]), is_signed: random.bool() }
    }

    fn parameters(self, w: &mut Writer) -> [String; 2] {
        let (dtype, zero) = if self.is_signed { (DType::I8, self.zero ^ 128) } else { (DType::U8, self.zero) };
        [w.floats(&[], &[self.scale as f32]), w.constant(dtype, &[], &[zero])]
    }

    fn round(self, x: &Tensor) -> Tensor {
        let zero = f64::from(self.zero);
        x.map(|value| (value / self.scale).round_ties_even().clamp(-zero, 255.0 - zero) * self.scale)
    }

    /// Quantizes and dequantizes.
    fn pass(self, w: &mut Writer, (name, x): (String, Tensor)) -> (String, Tensor) {
        let [scale, zero] = self.parameters(w);
        (node!(w, "DequantizeLinear", [node!(w, "QuantizeLinear", [name, scale, zero]), scale, zero]), self.round(&x))
    }
}

/// Bytes with a scale and a zero point for each position along `axis`, and the numbers that they stand for.
fn weights(w: &mut Writer, random: &mut Rng, shape: &[usize], axis: usize) -> ([String; 3], Tensor) {
    let is_signed = random.bool();
    let is_symmetric = random.bool();
    let lowest = random.u8(..2);
    let scales: Vec<_> = (0..shape[axis]).map(|_| 2f32.powi(-random.i32(9..11))).collect();
    let zeros: Vec<_> = (0..shape[axis]).map(|_| if is_symmetric { 128 } else { random.u8(100..160) }).collect();
    let codes = Tensor::from_fn(shape, |_| {
        if random.u8(..8) == 0 { pick(random, &[lowest, 255]) } else { random.u8(lowest..) }.into()
    });
    let real = Tensor::from_fn(shape, |at| (codes.at(at) - f64::from(zeros[at[axis]])) * f64::from(scales[at[axis]]));
    let (dtype, flip, count) =
        if is_signed { (DType::I8, 128, [shape[axis] as i64]) } else { (DType::U8, 0, [shape[axis] as i64]) };
    let codes: Vec<_> = codes.values.iter().map(|&code| code as u8 ^ flip).collect();
    let zeros: Vec<_> = zeros.iter().map(|zero| zero ^ flip).collect();
    ([w.constant(dtype, &signed(shape), &codes), w.floats(&count, &scales), w.constant(dtype, &count, &zeros)], real)
}

fn sum(a: &Tensor, b: &Tensor) -> Tensor {
    Tensor::from_fn(&a.shape, |at| a.at(at) + b.at(at))
}

fn assert_no_float_layer(file: &[u8]) {
    let steps = open(file).unwrap().steps();
    assert!(steps.iter().all(|step| step.multiply_adds == 0 || step.precision == "int8"), "{steps:#?}");
}

#[test]
fn convolutions_give_the_same_integers_as_plain_loops() {
    let mut kernels = BTreeSet::new();
    for case in cases(150) {
        let random = &mut Rng::with_seed(case);
        let (window, [groups, inputs, outputs]) = random_layer(random, case);
        let batch = random.usize(1..3);
        let channels = groups * outputs;
        let x = Tensor::random(random, &[&[batch, groups * inputs], &window.input[..]].concat(), 3.0);
        let residual = Tensor::random(random, &[&[batch, channels], &window.output()[..]].concat(), 3.0);
        let residual = residual.map(|value| (value * 256.0).round() / 256.0);
        let w = &mut writer_for(&[&x, &residual]);

        let input = Grid::random(random, -6).pass(w, ("x0".into(), x.clone()));
        let ([codes, scales, zeros], real) = weights(w, random, &[&[channels, inputs], &window.sizes[..]].concat(), 0);
        let stored = node!(w, "DequantizeLinear", [codes, scales, zeros], axis = Int(0));
        let bias = Tensor::from_fn(&[vec![1, channels], vec![1; window.input.len()]].concat(), |_| {
            f64::from(random.i8(..)) / 64.0
        });
        let stored_bias = w.floats(&[channels as i64], &bias.floats());
        let name = window.node(w, "Conv", &[&input.0, &stored, &stored_bias], &[("group", groups as i64)]);
        let mut y = (name, sum(&window.convolve(&input.1, &real), &bias));
        for stage in (0..5).filter(|_| random.bool()).collect::<Vec<_>>() {
            y = match (stage, random.bool()) {
                (0 | 4, _) => Grid::random(random, -4 - stage / 4).pass(w, y),
                (1 | 3, is_quantized) => {
                    let addend = ("x1".to_string(), residual.clone());
                    let addend = if is_quantized { Grid::random(random, -5).pass(w, addend) } else { addend };
                    (node!(w, "Add", [y.0, addend.0]), sum(&y.1, &addend.1))
                }
                (_, true) => (
                    node!(w, "Clip", [y.0, w.floats(&[], &[0.0]), w.floats(&[], &[1.5])]),
                    y.1.map(|a| a.clamp(0.0, 1.5)),
                ),
                (_, false) => (node!(w, "LeakyRelu", [y.0], alpha = Float(0.25)), y.1.map(|a| a.max(a / 4.0))),
            };
        }
        let file = finish(std::mem::take(w), &[&y.0]);
        assert_no_float_layer(&file);
        kernels.extend(check(&file, &[&x, &residual], &y.1, 0.0, case));
    }
    assert_reached(&kernels, &["int8-plain", "int8-depthwise"]);
    let has_vectors =
        kernels.iter().any(|name| ["int8-s", "int8-v", "cuda-"].iter().any(|start| name.starts_with(start)));
    assert_eq!(has_vectors, KernelSet::best() != KernelSet::Portable);
}

#[test]
fn a_layer_takes_its_gate_and_the_factors_after_it() {
    let mut kernels = BTreeSet::new();
    for case in cases(80) {
        let random = &mut Rng::with_seed(case);
        let (window, [groups, inputs, outputs]) = random_layer(random, case);
        let channels = groups * outputs;
        let x = Tensor::random(random, &[&[1, groups * inputs], &window.input[..]].concat(), 3.0);
        let w = &mut writer_for(&[&x]);
        let input = Grid::random(random, -6).pass(w, ("x0".into(), x.clone()));
        let ([codes, scales, zeros], real) = weights(w, random, &[&[channels, inputs], &window.sizes[..]].concat(), 0);
        let stored = node!(w, "DequantizeLinear", [codes, scales, zeros], axis = Int(0));
        let by_channel = [vec![1, channels], vec![1; window.input.len()]].concat();
        let bias = Tensor::from_fn(&by_channel, |_| random.f32().into());
        let stored_bias = w.floats(&[channels as i64], &bias.floats());
        let y = window.node(w, "Conv", &[&input.0, &stored, &stored_bias], &[("group", groups as i64)]);
        let sums = sum(&window.convolve(&input.1, &real), &bias);
        let (mut y, mut expected) = match random.u8(..5) {
            0 | 1 => (node!(w, "HardSwish", [y]), sums.map(|a| a * (a / 6.0 + 0.5).clamp(0.0, 1.0))),
            2 => (node!(w, "Mul", [y, node!(w, "Sigmoid", [y])]), sums.map(|a| a / (1.0 + (-a).exp()))),
            3 => (node!(w, "Relu", [y]), sums.map(|a| a.max(0.0))),
            _ => (y, sums),
        };
        let has_factors = random.u8(..3) > 0;
        let grid = Grid::random(random, -5);
        if has_factors {
            let factors = Tensor::from_fn(&by_channel, |_| pick(random, &[0.0, -1.5, 0.75, 1.0, 9.0]));
            y = node!(w, "Mul", [y, factors.store(w)]);
            expected = Tensor::from_fn(&expected.shape, |at| expected.at(at) * factors.at(at));
        }
        if !has_factors && random.bool() {
            kernels.extend(check(&finish(std::mem::take(w), &[&y]), &[&x], &expected, 1e-5, case));
            continue;
        }
        let y = grid.pass(w, (y, expected.clone())).0;
        let file = finish(std::mem::take(w), &[&y]);
        // Only a result that is all but halfway between two levels may take either.
        let [low, high] = [-1.0, 1.0].map(|side| grid.round(&expected.map(|a| a + side * grid.scale / 16.0)));
        for set in KernelSet::available().filter(|&set| !crate::on_cuda() || set == KernelSet::best()) {
            let model = crate::on_device().kernels(set.name()).from_owned(file.clone()).unwrap();
            let got = run(&mut session(&model, 1), &[&x]).unwrap().remove(0);
            let is_near = |at: Vec<usize>| (low.at(&at)..=high.at(&at)).contains(&got.at(&at));
            assert!(indices(&got.shape).all(is_near), "case {case} on {set:?}");
            let steps = model.steps();
            let quantizing = steps.iter().rfind(|step| step.nodes.iter().any(|name| name.starts_with("quantize")));
            let is_several_layers = groups > 1 && inputs == 1 && outputs > 1;
            assert!(is_several_layers || quantizing.unwrap().multiply_adds > 0, "case {case}: {steps:#?}");
            kernels.extend(steps.iter().map(|step| step.kernel));
        }
    }
    assert_reached(&kernels, &["int8-depthwise"]);
}

#[test]
fn a_product_is_quantized_as_its_quotient_rounds() {
    for case in cases(30) {
        let random = &mut Rng::with_seed(case);
        let shape = [random.usize(1..9), pick(random, &[1, 3, 8, 24, 72, 131, 1100])];
        let scale = 0.01 + random.f32();
        let zero = random.u8(..);
        let x = Tensor::from_fn(&shape, |_| f64::from(random.i32(-600..600) as f32 * 0.5 * scale));
        let other = pick(random, &[shape, [1, shape[1]], [shape[0], 1]]);
        let factors = Tensor::from_fn(&other, |_| pick(random, &[1.0, 1.0, 0.5, -2.0, f64::INFINITY, f64::NAN]));
        let w = &mut writer_for(&[&x, &factors]);
        let grid = [w.floats(&[], &[scale]), w.constant(DType::U8, &[], &[zero])];
        let y = node!(w, "QuantizeLinear", [node!(w, "Mul", ["x0", "x1"]), grid[0], grid[1]]);
        let expected = Tensor::from_fn(&shape, |at| {
            let steps = (x.at(at) as f32 * factors.at(at) as f32 / scale).round_ties_even();
            ((steps + f32::from(zero)) as u8).into()
        });
        check(&finish(std::mem::take(w), &[&y]), &[&x, &factors], &expected, 0.0, case);
    }
}

/// A padded 3x3 convolution of whole numbers, `x` less `zero` being bytes, and its exact result.
fn whole_numbers(x: &Tensor, zero: u8, real: &Tensor, window: &Window) -> (Vec<u8>, Tensor) {
    let mut w = writer_for(&[x]);
    let grid = Grid { scale: 1.0, zero, is_signed: false };
    let codes: Vec<_> = real.values.iter().map(|&code| code as i8).collect();
    let stored =
        node!(w, "DequantizeLinear", [w.constant(DType::I8, &signed(&real.shape), &codes), w.floats(&[], &[1.0])]);
    let input = grid.pass(&mut w, ("x0".into(), x.clone())).0;
    let y = window.node(&mut w, "Conv", &[&input, &stored], &[]);
    (finish(w, &[&y]), window.convolve(x, real).map(|sum| f64::from(sum as f32)))
}

fn has_integer_winograd() -> bool {
    !crate::on_cuda() && KernelSet::best() != KernelSet::Portable
}

#[test]
fn winograd_gives_the_same_integers_as_plain_loops() {
    let mut kernels = BTreeSet::new();
    for case in cases(12) {
        let random = &mut Rng::with_seed(case);
        let rank = if case % 4 == 3 { 3 } else { 2 };
        let zero = random.u8(..);
        let input = [random.usize(2..4), random.usize(7..14), random.usize(9..if rank == 2 { 70 } else { 12 })];
        let pads = (0..2 * rank).map(|_| random.usize(..3)).collect();
        let input = input[3 - rank..].to_vec();
        let sizes = [2, 3, 3][3 - rank..].to_vec();
        let window = Window { input, sizes, strides: vec![1; rank], dilations: vec![1; rank], pads };
        let inputs = pick(random, &[32, 40, 56]);
        let outputs = pick(random, &[1, 7, 16, 27, 70]);
        let x = Tensor::from_fn(&[&[1 + case as usize % 2, inputs], &window.input[..]].concat(), |_| {
            f64::from(random.u8(..)) - f64::from(zero)
        });
        let real = Tensor::from_fn(&[&[outputs, inputs], &window.sizes[..]].concat(), |_| random.i8(..).into());
        let (file, expected) = whole_numbers(&x, zero, &real, &window);
        kernels.extend(check(&file, &[&x], &expected, 0.0, case));
    }
    assert_eq!(kernels.contains("int8-winograd"), has_integer_winograd());
}

#[test]
fn winograd_is_left_out_as_soon_as_a_sum_could_outgrow_it() {
    let window =
        Window { input: vec![12, 12], sizes: vec![3, 3], strides: vec![1, 1], dilations: vec![1, 1], pads: vec![1; 4] };
    for (inputs, code, fits) in [(224, -128.0, true), (224, 127.0, true), (232, -128.0, false)] {
        let x = Tensor::from_fn(&[1, inputs, 12, 12], |_| -128.0);
        let real = Tensor::from_fn(&[2, inputs, 3, 3], |_| code);
        let (file, expected) = whole_numbers(&x, 128, &real, &window);
        assert_eq!(check(&file, &[&x], &expected, 0.0, 0).contains("int8-winograd"), fits && has_integer_winograd());
    }
}

#[test]
fn the_largest_bytes_saturate_no_sum() {
    for (code, level) in [(-128i8, 0.0), (-128, 255.0), (127, 255.0), (-127, 0.0)] {
        let x = Tensor::from_fn(&[7, 256], |_| level);
        let w = &mut writer_for(&[&x]);
        let grid = Grid { scale: 1.0, zero: 0, is_signed: false };
        let stored =
            node!(w, "DequantizeLinear", [w.constant(DType::I8, &[256, 20], &[code; 5120]), w.floats(&[], &[1.0])]);
        let y = node!(w, "MatMul", [grid.pass(w, ("x0".into(), x.clone())).0, stored]);
        let file = finish(std::mem::take(w), &[&y]);
        assert_no_float_layer(&file);
        check(&file, &[&x], &Tensor::from_fn(&[7, 20], |_| 256.0 * level * f64::from(code)), 0.0, 0);
    }
}

#[test]
fn a_bias_too_large_for_the_integers_is_added_as_a_float() {
    for (shape, group) in [([8, 8, 1], 1), ([8, 1, 1], 8)] {
        let x = Tensor::random(&mut Rng::with_seed(0), &[1, 8, 5], 1.0);
        let w = &mut writer_for(&[&x]);
        let codes = w.constant(DType::I8, &shape, &vec![100i8; 8 * shape[1] as usize]);
        let stored = node!(w, "DequantizeLinear", [codes, w.floats(&[], &[1e-20])]);
        let input = Grid { scale: 0.01, zero: 100, is_signed: false }.pass(w, ("x0".into(), x.clone()));
        let grid = Grid { scale: 0.5, zero: 9, is_signed: false };
        let y = node!(w, "Conv", [input.0, stored, w.floats(&[8], &[3.0; 8])], group = Int(group));
        let (y, expected) = grid.pass(w, (y, x.map(|_| 3.0)));
        let file = finish(std::mem::take(w), &[&y]);
        assert_no_float_layer(&file);
        check(&file, &[&x], &expected, 0.0, 0);
    }
}

/// The result of the float kernels, which the other tests check, on an input that is already on its grid.
fn in_float(x: &Tensor, build: &dyn Fn(&mut Writer, &str) -> String) -> Tensor {
    let mut w = writer_for(&[x]);
    let y = build(&mut w, "x0");
    run(&mut session(&open(&finish(w, &[&y])).unwrap(), 1), &[x]).unwrap().remove(0)
}

#[test]
fn what_lies_between_layers_stays_in_bytes() {
    type Build = fn(&mut Writer, &str) -> String;
    let builds: [Build; 7] = [
        |w, x| {
            node!(w, "MaxPool", [x], kernel_shape = Ints(&[3, 3]), pads = Ints(&[1, 0, 1, 2]), strides = Ints(&[2, 1]))
        },
        |w, x| {
            node!(w, "AveragePool", [x], kernel_shape = Ints(&[2, 2]), pads = Ints(&[1; 4]), count_include_pad = Int(1))
        },
        |w, x| node!(w, "Concat", [x, node!(w, "Transpose", [x], perm = Ints(&[0, 1, 3, 2]))], axis = Int(1)),
        |w, x| node!(w, "Resize", [x, "", w.floats(&[4], &[1.0, 1.0, 2.0, 1.5])]),
        |w, x| node!(w, "Pad", [x, w.integers(&[0, 0, 1, 0, 0, 0, 2, 1])]),
        |w, x| node!(w, "Mul", [x, node!(w, "HardSigmoid", [x], alpha = Float(0.25))]),
        |w, x| node!(w, "Abs", [x]),
    ];
    let mut kernels = BTreeSet::new();
    for case in cases(42) {
        let random = &mut Rng::with_seed(case);
        let build = builds[case as usize % builds.len()];
        let channels = pick(random, &[1, 5, 16, 70]);
        let x = Tensor::random(random, &[1, channels, 6, 6], 3.0);
        let w = &mut writer_for(&[&x]);
        let before = Grid::random(random, -5);
        let after = if random.bool() { before } else { Grid::random(random, -4) };
        let (name, rounded) = before.pass(w, ("x0".into(), x.clone()));
        let result = (build(w, &name), in_float(&rounded, &build));
        let (y, expected) = after.pass(w, result);
        let file = finish(std::mem::take(w), &[&y]);
        kernels.extend(check(&file, &[&x], &expected, 0.0, case));
        let steps = open(&file).unwrap().steps();
        assert!(steps.iter().rev().skip(2).all(|step| step.precision == "int8"), "case {case}: {steps:#?}");
    }
    assert_reached(&kernels, &["lookup", "max-pool", "average-pool"]);
}

#[test]
fn transposed_convolutions_take_bytes() {
    for case in cases(20) {
        let random = &mut Rng::with_seed(case);
        let window = Window::random(random, &[1, 2, 3, 4], &[1, 2]);
        let window = Window { pads: vec![0; window.pads.len()], ..window };
        let x = Tensor::random(random, &[&[1, 9], &window.output()[..]].concat(), 3.0);
        let w = &mut writer_for(&[&x]);
        let (name, rounded) = Grid::random(random, -6).pass(w, ("x0".into(), x.clone()));
        let ([codes, scales, zeros], real) = weights(w, random, &[&[9, 6], &window.sizes[..]].concat(), 1);
        let stored = node!(w, "DequantizeLinear", [codes, scales, zeros], axis = Int(1));
        let y = window.node(w, "ConvTranspose", &[&name, &stored], &[]);
        let expected = in_float(&rounded, &|w, x| {
            let stored = real.store(w);
            window.node(w, "ConvTranspose", &[x, &stored], &[])
        });
        let file = finish(std::mem::take(w), &[&y]);
        assert_no_float_layer(&file);
        check(&file, &[&x], &expected, 0.0, case);
    }
}

#[test]
fn a_qoperator_graph_takes_the_integer_kernels() {
    let random = &mut Rng::with_seed(0);
    let window =
        Window { input: vec![4, 4], sizes: vec![3, 3], strides: vec![1, 1], dilations: vec![1, 1], pads: vec![1; 4] };
    let x = Tensor::random(random, &[1, 8, 4, 4], 2.0);
    let w = &mut writer_for(&[&x]);
    let grid = Grid { scale: 1.0 / 32.0, zero: 120, is_signed: false };
    let [s, z] = grid.parameters(w);
    let bytes = node!(w, "QuantizeLinear", ["x0", s, z]);
    let ([codes, scales, zeros], real) = weights(w, random, &[8, 8, 3, 3], 0);
    let y = window.node(w, "QLinearConv", &[&bytes, &s, &z, &codes, &scales, &zeros, &s, &z], &[]);
    let y = node!(w, "QLinearGlobalAveragePool", [node!(w, "QLinearAdd", [y, s, z, bytes, s, z, s, z]), s, z, s, z]);
    let ([codes, scales, zeros], matrix) = weights(w, random, &[5, 8], 0);
    let y = node!(w, "QGemm", [node!(w, "Flatten", [y]), s, z, codes, scales, zeros], transB = Int(1));
    for node in w
        .graph
        .node
        .iter_mut()
        .filter(|node| ["QLinearAdd", "QLinearGlobalAveragePool", "QGemm"].contains(&&*node.op_type))
    {
        node.domain = "com.microsoft".into();
    }
    let added = grid.round(&sum(&grid.round(&window.convolve(&grid.round(&x), &real)), &grid.round(&x)));
    let means = grid.round(&Tensor::from_fn(&[8], |at| added.values[16 * at[0]..][..16].iter().sum::<f64>() / 16.0));
    let expected = Tensor::from_fn(&[1, 5], |at| (0..8).map(|k| means.values[k] * matrix.at(&[at[1], k])).sum());
    let file = finish(std::mem::take(w), &[&y]);
    assert_no_float_layer(&file);
    check(&file, &[&x], &expected, 0.0, 0);
}

#[test]
fn a_layer_that_cannot_take_bytes_says_why() {
    let random = &mut Rng::with_seed(0);
    let x = Tensor::from_fn(&[2, 8], |_| 1.0);
    let w = &mut writer_for(&[&x]);
    // The scales run along the sum, so they cannot be taken out of it.
    let ([codes, scales, zeros], real) = weights(w, random, &[8, 6], 0);
    let stored = node!(w, "DequantizeLinear", [codes, scales, zeros], axis = Int(0));
    let y = node!(
        w,
        "MatMul",
        [Grid { scale: 0.5, zero: 0, is_signed: false }.pass(w, ("x0".into(), x.clone())).0, stored]
    );
    let file = finish(std::mem::take(w), &[&y]);
    check(&file, &[&x], &Tensor::from_fn(&[2, 6], |at| real.line(at, 0).iter().sum()), 0.0, 0);
    let model = open(&file).unwrap();
    assert!(model.notes().any(|note| note.contains("floating point")));
    assert!(
        model
            .steps()
            .iter()
            .any(|step| step.reason.as_ref().is_some_and(|reason| reason.contains("one scale for each output")))
    );
}

#[test]
fn a_bias_finer_than_its_channel_s_scale_is_kept() {
    let x = Tensor::from_fn(&[1, 8], |at| at[1] as f64);
    let mut w = writer_for(&[&x]);
    let one = w.floats(&[], &[1.0]);
    let rounded = node!(w, "DequantizeLinear", [node!(w, "QuantizeLinear", ["x0", one]), one]);
    let codes: Vec<_> = (0..64).map(|at| i8::from(at % 8 > 0)).collect();
    let weights = node!(w, "DequantizeLinear", [w.constant(DType::I8, &[8, 8], &codes), one]);
    let y = node!(w, "Gemm", [rounded, weights, w.floats(&[8], &[0.4; 8])]);
    let file = finish(w, &[&y]);
    assert_no_float_layer(&file);
    crate::check(&file, &[&x], &Tensor::from_fn(&[1, 8], |at| if at[1] == 0 { 0.4 } else { 28.4 }), 1e-6, 0);
}
