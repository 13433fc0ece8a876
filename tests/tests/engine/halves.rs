//! Float16: its kernels against plain loops, and which steps keep float32.

use std::collections::BTreeSet;

use edge_engine::{Model, Options, Precision};
use edge_tests::*;

use crate::windows::{layer, random_layer};
use crate::{assert_reached, check_with};

fn halved() -> Options {
    Options::default().precision(Precision::Fp16)
}

/// The precision of the step that computes a node, and the reason for it.
fn step_of(model: &Model, node: &str) -> (&'static str, String) {
    let step = model.steps().into_iter().find(|step| step.nodes.iter().any(|name| name == node)).unwrap();
    (step.precision, step.reason.unwrap_or_default())
}

fn conv(w: &mut Writer, x: &str, bound: f32) -> String {
    let weights = Tensor::random(&mut Rng::with_seed(bound.to_bits().into()), &[16, 16, 1, 1], bound).store(w);
    node!(w, "Conv", [x, weights])
}

fn picture(bound: f32) -> Tensor {
    Tensor::random(&mut Rng::with_seed(0), &[1, 16, 6, 6], bound)
}

#[test]
fn convolutions_match_plain_loops() {
    let mut kernels = BTreeSet::new();
    for case in cases(100) {
        let mut random = Rng::with_seed(case);
        let (window, channels) = random_layer(&mut random, case);
        let (file, [x, residual], expected) = layer(&mut random, &window, channels);
        kernels.extend(check_with(&halved(), &file, &[&x, &residual], &expected, 3e-2, case));
    }
    assert_reached(&kernels, &["widening-gemm", "depthwise", "winograd-2x2", "winograd-4x4"]);
}

#[test]
fn what_lies_between_layers_stays_in_half_precision() {
    let x = picture(1.0);
    let mut w = writer_for(&[&x]);
    let first = conv(&mut w, "x0", 0.3);
    let window = || Ints(&[3, 3]);
    let pools =
        ["MaxPool", "AveragePool"].map(|pool| node!(w, pool, [first], kernel_shape = window(), pads = Ints(&[1; 4])));
    let mean = node!(w, "GlobalAveragePool", [first]);
    let gated = node!(w, "Mul", [node!(w, "Add", [pools[0], pools[1]]), node!(w, "Sigmoid", [mean])]);
    let y = node!(w, "Softmax", [conv(&mut w, &gated, 0.4)], axis = Int(1));
    let file = finish(w, &[&y]);
    check_with(&halved(), &file, &[&x], &run(&mut session(&open(&file).unwrap(), 1), &[&x]).unwrap()[0], 2e-3, 0);

    let model = halved().from_owned(file.clone()).unwrap();
    assert!([&pools[0], &pools[1], &gated].iter().all(|node| step_of(&model, node).0 == "fp16"));
    assert_eq!(step_of(&model, &mean), ("fp32", "long sums keep float32".into()));
    assert_eq!(step_of(&model, &y), ("fp32", "normalisations keep float32".into()));
    let [half, single] = [model, open(&file).unwrap()].map(|model| model.memory_need(1).weights_copied_bytes);
    assert!(half <= single, "{half} {single}");
}

/// Each product is under half of the bias's last place in float16.
#[test]
fn a_large_bias_swallows_no_small_products() {
    let x = Tensor::from_fn(&[1, 128, 6, 6], |_| 1.0);
    let mut w = writer_for(&[&x]);
    let weights = Tensor::from_fn(&[32, 128, 1, 1], |_| 1.0 / 512.0).store(&mut w);
    let bias = Tensor::from_fn(&[32], |_| 8.0).store(&mut w);
    let y = node!(w, "Conv", ["x0", weights, bias]);
    check_with(&halved(), &finish(w, &[&y]), &[&x], &Tensor::from_fn(&[1, 32, 6, 6], |_| 8.25), 1e-6, 0);
}

#[test]
fn coordinates_keep_every_digit() {
    let x = picture(1.0);
    let mut w = writer_for(&[&x]);
    let rows = node!(w, "Reshape", [conv(&mut w, "x0", 0.3), w.integers(&[16, 36])]);
    let grid = Tensor::from_fn(&[36], |at| 4000.0 + at[0] as f64).store(&mut w);
    let y = node!(w, "Add", [rows, grid]);
    let file = finish(w, &[&y]);
    check_with(&halved(), &file, &[&x], &run(&mut session(&open(&file).unwrap(), 1), &[&x]).unwrap()[0], 2e-6, 0);
}

#[test]
fn layers_that_half_precision_cannot_hold_keep_float32_and_say_why() {
    let x = picture(1.0);
    let mut w = writer_for(&[&x]);
    let mut layers = vec!["x0".to_string()];
    for bound in [1e6, 1e-7, 0.3, 0.4] {
        layers.push(conv(&mut w, layers.last().unwrap(), bound));
    }
    let file = finish(w, &[&layers[4]]);
    let options = halved().keep_fp32(&layers[4]);
    check_with(&options, &file, &[&x], &run(&mut session(&open(&file).unwrap(), 1), &[&x]).unwrap()[0], 2e-3, 0);
    let model = options.from_owned(file.clone()).unwrap();
    for (layer, (precision, reason)) in
        layers[1..].iter().zip([("fp32", "overflow"), ("fp32", "vanish"), ("fp16", ""), ("fp32", "named")])
    {
        let step = step_of(&model, layer);
        assert!(step.0 == precision && step.1.contains(reason), "{layer}: {step:?}");
    }
    assert_refused(halved().keep_fp32("nothing").from_owned(file), &["no step", "nothing"]);
}

#[test]
fn results_stay_finite() {
    for (case, side) in [(0, 1), (1, 3)] {
        let x = Tensor::random(&mut Rng::with_seed(case), &[1, 32, 16, 16], 1e6);
        let mut w = writer_for(&[&x]);
        let weights = Tensor::random(&mut Rng::with_seed(case), &[32, 32, side, side], 30.0).store(&mut w);
        let y = node!(w, "Conv", [node!(w, "Conv", ["x0", weights]), weights]);
        let file = finish(w, &[&y]);
        for set in KernelSet::available() {
            let model = halved().kernels(set.name()).from_owned(file.clone()).unwrap();
            assert!(
                run(&mut session(&model, 1), &[&x]).unwrap()[0].values.iter().all(|value| value.is_finite()),
                "{set:?}"
            );
        }
    }
}

#[test]
fn a_model_in_half_precision_runs_so_unless_told_otherwise() {
    let mut w = writer_for(&[&picture(1.0)]);
    let weights = w.constant(DType::F16, &[16, 16, 1, 1], &[half::f16::ONE; 256]);
    let y = node!(w, "Conv", [node!(w, "Cast", ["x0"], to = Int(10)), weights]);
    let file = finish(w, &[&y]);
    assert_eq!(step_of(&open(&file).unwrap(), &y).0, "fp16");
    assert_eq!(step_of(&Options::default().precision(Precision::Fp32).from_owned(file).unwrap(), &y).0, "fp32");
}
