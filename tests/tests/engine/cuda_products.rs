//! What only a GPU's products do. Run these with `--include-ignored`, on one or under `tests/cuda-sim/with`.

use edge_engine::{Device, Options, Precision};
use edge_tests::*;

use crate::windows::{Window, layer};

fn on_gpu(precision: Precision) -> Options {
    Options::default().device(Device::Cuda).precision(precision)
}

fn tolerance(precision: Precision) -> f64 {
    if precision == Precision::Fp16 { 3e-2 } else { 2e-5 }
}

fn line(input: usize, size: usize, pads: [usize; 2]) -> Window {
    Window { input: vec![input], sizes: vec![size], strides: vec![2], dilations: vec![1], pads: pads.into() }
}

#[test]
#[ignore = "needs CUDA"]
fn a_window_too_long_for_a_mask_of_taps_is_right() {
    for (case, precision) in [(0, Precision::Fp32), (1, Precision::Fp16)] {
        let (file, [x, residual], expected) = layer(&mut Rng::with_seed(case), &line(90, 41, [20, 7]), [1, 8, 9]);
        let model = on_gpu(precision).from_owned(file).unwrap();
        run(&mut session(&model, 1), &[&x, &residual]).unwrap()[0].assert_near(&expected, tolerance(precision), case);
    }
}

#[test]
#[ignore = "needs CUDA"]
fn a_split_depth_is_right_and_gives_the_same_bytes_on_every_run() {
    let (file, [x, residual], expected) = layer(&mut Rng::with_seed(3), &line(9, 5, [2, 2]), [1, 2048, 6]);
    for precision in [Precision::Fp32, Precision::Fp16] {
        let model = on_gpu(precision).from_owned(file.clone()).unwrap();
        let mut session = session(&model, 1);
        let [first, second] = [(); 2].map(|()| run(&mut session, &[&x, &residual]).unwrap().remove(0));
        first.assert_near(&expected, tolerance(precision), precision);
        assert_eq!(first.values, second.values);
    }
}

/// The room after three channels holds whatever the arena held before, which here is NaN.
#[test]
#[ignore = "needs CUDA"]
fn the_room_after_a_pixel_is_read_as_zeros() {
    let x = Tensor::random(&mut Rng::with_seed(0), &[1, 3, 8, 8], 1.0);
    let mut w = writer_for(&[&x]);
    let poison = node!(
        w,
        "Sqrt",
        [node!(w, "Expand", [node!(w, "Sub", ["x0", w.floats(&[], &[9.0])]), w.integers(&[8, 3, 8, 8])])]
    );
    let counted =
        node!(w, "ReduceSum", [node!(w, "Cast", [node!(w, "IsNaN", [node!(w, "Softmax", [poison])])], to = Int(1))]);
    let weights = Tensor::random(&mut Rng::with_seed(1), &[8, 3, 3, 3], 0.01).store(&mut w);
    let y = node!(w, "Conv", [node!(w, "Div", ["x0", node!(w, "Div", [counted, w.floats(&[], &[1536.0])])]), weights]);
    let file = finish(w, &[&y]);
    let expected = &run_once(&file, &[&x])[0];
    for precision in [Precision::Fp32, Precision::Fp16] {
        let model = on_gpu(precision).from_owned(file.clone()).unwrap();
        run(&mut session(&model, 1), &[&x]).unwrap()[0].assert_near(expected, tolerance(precision), precision);
    }
}

#[test]
#[ignore = "needs CUDA"]
fn a_nan_reaches_the_results_that_it_is_part_of_and_an_overflow_makes_none() {
    let mut x = Tensor::from_fn(&[1, 256, 1, 3], |at| if at[3] == 2 { 6e4 * [1.0, -1.0][at[1] % 2] } else { 0.5 });
    x.values[3 * 7] = f64::NAN;
    let mut w = writer_for(&[&x]);
    let y = node!(w, "Conv", ["x0", Tensor::from_fn(&[8, 256, 1, 1], |_| 1.0).store(&mut w)]);
    let model = on_gpu(Precision::Fp16).from_owned(finish(w, &[&y])).unwrap();
    for pixels in run(&mut session(&model, 1), &[&x]).unwrap()[0].values.chunks(3) {
        assert!(pixels[0].is_nan() && pixels[1] == 128.0 && pixels[2].is_finite(), "{pixels:?}");
    }
}

#[test]
#[ignore = "needs CUDA"]
fn products_that_lead_into_layers_take_halves_on_tensor_cores_and_one_that_ends_the_model_does_not() {
    for case in cases(30) {
        let random = &mut Rng::with_seed(case);
        let [tokens, width] = [(); 2].map(|()| pick(random, &[5, 16, 34, 67]));
        let [queries, keys, values] = [(); 3].map(|()| Tensor::random(random, &[2, tokens, width], 1.0));
        let mut w = writer_for(&[&queries, &keys, &values]);
        let turned = node!(w, "Transpose", ["x1"], perm = Ints(&[0, 2, 1]));
        let scores = node!(w, "MatMul", [node!(w, "Relu", ["x0"]), turned]);
        let attended = node!(w, "MatMul", [node!(w, "Softmax", [scores], axis = Int(1)), "x2"]);
        let projected = node!(w, "MatMul", [attended, Tensor::random(random, &[width, 8], 0.3).store(&mut w)]);
        let last = node!(w, "MatMul", [node!(w, "Abs", ["x2"]), turned]);
        let file = finish(w, &[&projected, &last]);
        let inputs = [&queries, &keys, &values];
        let model = on_gpu(Precision::Fp16).tile_rank(case as usize).from_owned(file.clone()).unwrap();
        let found = run(&mut session(&model, 1), &inputs).unwrap();
        let expected = run_once(&file, &inputs);
        found[0].assert_near(&expected[0], 5e-3, case);
        found[1].assert_near(&expected[1], 1e-5, case);

        let steps = model.steps();
        let kernel_of =
            |node: &String| steps.iter().find(|step| step.multiply_adds > 0 && step.nodes.contains(node)).unwrap();
        let on_cores = kernel_of(&projected).kernel == "cuda-tensor";
        let wanted = if on_cores { ("cuda-tensor", "fp16") } else { ("cuda-gemm", "fp32") };
        for product in [&scores, &attended].map(kernel_of) {
            assert_eq!((product.kernel, product.precision), wanted);
        }
        assert_eq!(kernel_of(&last).precision, "fp32");
    }
}
