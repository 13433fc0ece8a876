//! The quantizer, on small networks and random samples.

use edge_compiler::Options;
use edge_compiler::onnx::Source;
use edge_engine::{Pool, Result, Session};
use edge_quantizer::{Host, Limits, Outcome, Request, quantize, shrink_weights};
use edge_tests::*;

const SHAPE: [usize; 4] = [1, 8, 12, 12];

/// Positive, so that rounding the weights shifts the results.
pub fn sample(number: usize) -> Tensor {
    Tensor::random(&mut Rng::with_seed(number as u64), &SHAPE, 1.0).map(|value| value + 1.0)
}

/// So many, each as a function gives it.
struct Samples<F>(usize, F);

impl<F: Fn(usize) -> Tensor> Host for Samples<F> {
    fn samples(&self) -> usize {
        self.0
    }

    fn fill(&self, number: usize, session: &mut Session) -> Result<()> {
        session.input(0)?.copy_from(&self.1(number).floats())
    }

    fn progress(&self, _: &'static str, done: usize, total: usize) {
        assert!((1..=total).contains(&done));
    }
}

fn quantized_on(file: &[u8], limits: Limits, samples: &dyn Host) -> Result<Outcome> {
    quantize(Source::new(file.to_vec(), None)?, &Options::default(), limits, &Pool::single_threaded(), samples)
}

pub fn quantized(file: &[u8]) -> Result<Outcome> {
    quantized_on(file, Limits::default(), &Samples(8, sample))
}

fn error(outcome: &Outcome) -> f64 {
    outcome.report.as_ref().unwrap().outputs[0].error
}

pub fn outputs(file: &[u8]) -> Vec<Tensor> {
    run(&mut session(&open(file).unwrap(), 1), &[&sample(100)]).unwrap()
}

pub fn conv(w: &mut Writer, x: &str, [outputs, inputs, side]: [usize; 3]) -> String {
    let mut random = Rng::with_seed(w.graph.node.len() as u64);
    let bound = (3.0 / (inputs * side * side) as f32).sqrt();
    let weights = Tensor::random(&mut random, &[outputs, inputs, side, side], bound).store(w);
    node!(w, "Conv", [x, weights], pads = Ints(&[side as i64 / 2; 4]))
}

#[test]
fn a_detector_is_quantized_up_to_its_last_layer_and_no_further() {
    let mut w = writer_for(&[&sample(0)]);
    let first = node!(w, "Relu", [conv(&mut w, "x0", [16, 8, 3])]);
    let pooled = node!(w, "MaxPool", [first], kernel_shape = Ints(&[3, 3]), pads = Ints(&[1; 4]));
    let joined = node!(w, "Concat", [pooled, node!(w, "Tanh", [conv(&mut w, &first, [16, 16, 1])])], axis = Int(1));
    let rows = node!(w, "Transpose", [conv(&mut w, &joined, [16, 32, 3])], perm = Ints(&[0, 2, 3, 1]));
    let scores = node!(w, "MatMul", [rows, Tensor::random(&mut Rng::with_seed(1), &[16, 5], 0.5).store(&mut w)]);
    let found = node!(w, "NonZero", [node!(w, "Greater", [scores, w.floats(&[], &[0.2])])]);
    let file = finish(w, &[&scores, &found]);

    let outcome = quantized(&file).unwrap();
    let result = &outcome.bytes;
    outputs(result)[0].assert_near(&outputs(&file)[0], 0.03, "scores");
    assert!(outcome.layers == 4 && outcome.kept.is_empty() && error(&outcome) < 0.05);
    let precisions: Vec<_> = open(result).unwrap().steps().iter().map(|step| (step.kind, step.precision)).collect();
    let last = precisions.iter().rposition(|&(kind, _)| kind == "matmul").unwrap();
    assert!(precisions[..=last].iter().all(|&(_, precision)| precision == "int8"), "{precisions:?}");
    assert!(precisions[last + 1..].iter().all(|&(_, precision)| precision != "int8"), "{precisions:?}");
    assert_refused(quantized(result), &["quantized already"]);
}

#[test]
fn uneven_channels_are_evened_out() {
    for activation in ["Identity", "Relu", "HardSwish"] {
        let mut w = writer_for(&[&sample(0)]);
        // One channel is a thousand times the others, and the next layer undoes that.
        let uneven =
            Tensor::from_fn(&[8, 8, 1, 1], |at| f64::from(at[0] == at[1]) * if at[0] == 0 { 1e3 } else { 1.0 });
        let spread = node!(w, activation, [node!(w, "Conv", ["x0", uneven.store(&mut w), w.floats(&[8], &[0.25; 8])])]);
        let y =
            node!(w, "Conv", [spread, uneven.map(|value| if value > 0.0 { value.recip() } else { 0.0 }).store(&mut w)]);
        let file = finish(w, &[&y]);
        let outcome = quantized(&file).unwrap();
        assert!(outcome.kept.is_empty() && error(&outcome) < 0.02, "{activation}: {}", error(&outcome));
        outputs(&outcome.bytes)[0].assert_near(&outputs(&file)[0], 0.01, activation);
    }
}

/// Two residual blocks with a pool and a gate, whose first channel is a thousand times the others. `spoil` gets the
/// first sum, and gives what goes on.
fn uneven_stream(spoil: fn(&mut Writer, &str) -> String) -> Vec<u8> {
    let mut w = writer_for(&[&sample(0)]);
    let layer = |w: &mut Writer, x: &str, [before, after]: [f64; 2]| {
        let random = Tensor::random(&mut Rng::with_seed(w.graph.node.len() as u64), &[8, 8, 1, 1], 0.3);
        let scale = |at: usize, first: f64| if at == 0 { first } else { 1.0 };
        let weights =
            Tensor::from_fn(&random.shape, |at| random.at(at).abs() * scale(at[0], after) / scale(at[1], before));
        node!(w, "Conv", [x, weights.store(w), w.floats(&[8], &[0.25; 8])])
    };
    let stem = node!(w, "Relu", [layer(&mut w, "x0", [1.0, 1e3])]);
    let pooled = node!(w, "MaxPool", [stem], kernel_shape = Ints(&[2, 2]));
    let first = node!(w, "Add", [layer(&mut w, &pooled, [1e3, 1e3]), pooled]);
    let first = spoil(&mut w, &first);
    let second = node!(w, "Relu", [node!(w, "Add", [layer(&mut w, &first, [1e3, 1e3]), first])]);
    let squeezed = node!(w, "GlobalAveragePool", [second]);
    let gate = node!(w, "Sigmoid", [layer(&mut w, &squeezed, [1e3, 1.0])]);
    let gated = node!(w, "Mul", [second, gate]);
    let y = layer(&mut w, &gated, [1e3, 1.0]);
    finish(w, &[&y])
}

#[test]
fn a_residual_stream_is_evened_out_for_nothing_unless_a_scale_would_change_it() {
    let spoilers: [fn(&mut Writer, &str) -> String; 5] = [
        |_, x| x.into(),
        |w, x| node!(w, "Add", [x, w.floats(&[1, 8, 1, 1], &[2.0; 8])]),
        |w, x| node!(w, "Transpose", [x], perm = Ints(&[0, 1, 3, 2])),
        |w, x| node!(w, "Mul", [x, node!(w, "Tanh", [node!(w, "GlobalAveragePool", [x])])]),
        |w, x| {
            w.output(x);
            x.into()
        },
    ];
    for (case, spoil) in spoilers.into_iter().enumerate() {
        let file = uneven_stream(spoil);
        let outcome = quantized(&file).unwrap();
        for (got, expected) in outputs(&outcome.bytes).iter().zip(outputs(&file)) {
            got.assert_near(&expected, 0.02, case);
        }
        let nodes = Source::new(outcome.bytes, None).unwrap().graph.node;
        let scales_the_pool = nodes.iter().any(|node| node.op_type == "Mul" && node.input[0].starts_with("maxpool"));
        assert!(outcome.kept.is_empty() && scales_the_pool == (case > 0), "case {case}");
    }
}

#[test]
fn the_layer_that_does_the_damage_is_kept_or_nothing_is_written() {
    let mut w = writer_for(&[&sample(0)]);
    // Its input lies far from zero, which a grid must reach.
    let weights = Tensor::from_fn(&[8, 8, 1, 1], |at| f64::from(at[0] == at[1])).store(&mut w);
    let fragile =
        node!(w, "Conv", [node!(w, "Add", ["x0", w.floats(&[], &[300.0])]), weights, w.floats(&[8], &[-300.0; 8])]);
    let scores = conv(&mut w, &fragile, [16, 8, 3]);
    let pixels = Tensor::random(&mut Rng::with_seed(0), &[1, 2, 12, 12], 6e3).store(&mut w);
    let y = node!(w, "Concat", [pixels, node!(w, "Sigmoid", [scores])], axis = Int(1));
    let file = finish(w, &[&y]);
    let with =
        |error, float_budget| quantized_on(&file, Limits { error, aim: None, float_budget }, &Samples(20, sample));
    let outcome = with(0.15, 0.5).unwrap();
    assert!(outcome.kept.len() == 1 && outcome.kept[0].name == fragile && error(&outcome) < 0.03);
    assert!(outcome.report.is_some_and(|report| report.are_held_back && report.samples == 4));
    assert!(with(f64::INFINITY, 0.5).is_ok_and(|outcome| outcome.kept.is_empty() && error(&outcome) > 0.15));
    assert_refused(with(0.15, 0.01), &["with 0 of 2 layers kept", "the limit is 15.0%", "--float-budget"]);
    assert_refused(with(1e-5, 1.0), &["with 1 of 2 layers kept"]);
}

#[test]
fn within_the_limit_only_a_bargain_is_kept_and_only_by_default() {
    let kept = |offset: f32, other_outputs: usize, max_error: Option<f64>, float_budget: Option<f64>| {
        let mut w = writer_for(&[&sample(0)]);
        let weights = Tensor::from_fn(&[8, 8, 1, 1], |at| f64::from(at[0] == at[1])).store(&mut w);
        let moved = node!(w, "Add", ["x0", w.floats(&[], &[offset])]);
        let fragile = node!(w, "Conv", [moved, weights, w.floats(&[8], &[-1.0 - offset; 8])]);
        let y = conv(&mut w, &fragile, [other_outputs, 8, 1]);
        let source = Source::new(finish(w, &[&y]), None).unwrap();
        let request = Request { weight_bits: None, max_error, float_budget };
        let outcome =
            request.carry_out(source, &Options::default(), &Pool::single_threaded(), &Samples(20, sample)).unwrap();
        assert!(outcome.kept.iter().all(|kept| kept.name == fragile));
        (outcome.kept.len(), error(&outcome))
    };
    let is_rough = |(kept, error)| kept == 0 && (0.05..0.15).contains(&error);
    assert!(matches!(kept(50.0, 128, None, None), (1, ..0.02)));
    assert!(is_rough(kept(50.0, 128, Some(15.0), None)), "a limit that is given is all that counts");
    assert!(is_rough(kept(50.0, 128, None, Some(0.0))), "there is no budget");
    assert!(is_rough(kept(50.0, 16, None, None)), "it costs too much");
    assert!(matches!(kept(15.0, 128, None, None), (0, 0.02..0.05)), "the aim is met");
}

#[test]
fn one_wild_value_sets_no_range() {
    let mut w = writer_for(&[&sample(0)]);
    let y = conv(&mut w, "x0", [8, 8, 3]);
    let file = finish(w, &[&y]);
    for (wild, value) in [(0, 65535.0), (3, -40.0), (7, f64::NAN)] {
        let spoilt = |number: usize| {
            let mut own = sample(number);
            own.values[9] = if number == wild { value } else { own.values[9] };
            own
        };
        let outcome = quantized_on(&file, Limits::default(), &Samples(20, spoilt)).unwrap();
        outputs(&outcome.bytes)[0].assert_near(&outputs(&file)[0], 0.01, wild);
        assert_eq!(outcome.report.unwrap().wild, [wild]);
    }
}

#[test]
fn biases_make_up_for_what_rounding_loses_on_average() {
    let mut w = writer_for(&[&sample(0)]);
    // All but the first weight of a channel round to zero.
    let weights = Tensor::from_fn(&[8, 8, 3, 3], |at| if at[1..] == [0, 0, 0] { 1.0 } else { 0.0035 }).store(&mut w);
    let y = node!(w, "GlobalAveragePool", [node!(w, "Conv", ["x0", weights])]);
    let file = finish(w, &[&y]);
    outputs(&quantized(&file).unwrap().bytes)[0].assert_near(&outputs(&file)[0], 0.02, "means");
}

#[test]
fn a_pruned_channel_keeps_its_bias() {
    let mut w = writer_for(&[&sample(0)]);
    let pixels = node!(w, "Mul", [node!(w, "Relu", ["x0"]), w.floats(&[], &[127.0])]);
    let weights = Tensor::from_fn(&[8, 8, 3, 3], |at| if at[0] == 0 { 0.0 } else { 1e-4 }).store(&mut w);
    let y = node!(w, "Conv", [pixels, weights, w.floats(&[8], &[0.4; 8])]);
    let result = quantized(&finish(w, &[&y])).unwrap().bytes;
    assert!(outputs(&result)[0].values[..100].iter().all(|value| (value - 0.4).abs() < 1e-6));

    // An engine that counts the bias in steps of the channel's scale must keep it too.
    let model = <edge_compiler::onnx::proto::Model as prost::Message>::decode(&result[..]).unwrap();
    let graph = model.graph.unwrap();
    let restores = graph.node.iter().find(|node| node.attribute("axis").is_some()).unwrap();
    let scales = graph.initializer.iter().find(|tensor| tensor.name == restores.input[1]).unwrap();
    assert!(bytemuck::pod_read_unaligned::<f32>(&scales.raw_data[..4]) < 1e-5);
}

#[test]
fn layers_that_onnx_runtime_fused_are_quantized() {
    let mut w = writer_for(&[&sample(0)]);
    let weights = Tensor::random(&mut Rng::with_seed(0), &[8, 8, 1, 1], 0.5).store(&mut w);
    let bounds = Floats(&[0.0, 2.0]);
    let y = node!(
        w,
        "com.microsoft.FusedConv",
        ["x0", weights, "", "x0"],
        activation = Text("Clip"),
        activation_params = bounds
    );
    let file = finish(w, &[&y]);
    let outcome = quantized(&file).unwrap();
    assert_eq!(outcome.layers, 1);
    outputs(&outcome.bytes)[0].assert_near(&outputs(&file)[0], 0.03, ());
}

#[test]
fn the_report_is_on_the_file_that_the_user_gave() {
    let mut w = writer_for(&[&sample(0)]);
    let y = node!(w, "Softmax", [conv(&mut w, "x0", [8, 8, 1])]);
    w.output(&y);
    let file = w.finish(11);
    assert_eq!(quantized(&file).unwrap().float_bytes, file.len());
}

fn shrunk(file: &[u8], bits: usize, samples: &dyn Host) -> Result<Outcome> {
    shrink_weights(Source::new(file.to_vec(), None)?, &Options::default(), bits, &Pool::single_threaded(), samples)
}

/// Rows whose 200 values follow from six.
fn related_rows(number: usize) -> Tensor {
    let mixing = Tensor::random(&mut Rng::with_seed(0), &[6, 200], 1.0);
    let causes = Tensor::random(&mut Rng::with_seed(1 + number as u64), &[40, 6], 1.0);
    Tensor::from_fn(&[40, 200], |at| (0..6).map(|k| causes.at(&[at[0], k]) * mixing.at(&[k, at[1]])).sum())
}

#[test]
fn small_weights_need_no_samples_and_round_better_with_them() {
    let random = &mut Rng::with_seed(0);
    let x = related_rows(100);
    let mut w = writer_for(&[&x]);
    let [first, second, bias, table] =
        [&[200, 64][..], &[33, 64], &[33], &[50, 64]].map(|shape| Tensor::random(random, shape, 0.2).store(&mut w));
    let y = node!(w, "Gemm", [node!(w, "MatMul", ["x0", first]), second, bias], transB = Int(1));
    let rows = node!(w, "Gather", [table, node!(w, "ArgMax", ["x0"], axis = Int(0))]);
    let file = finish(w, &[&y, &rows]);
    let exact = run_once(&file, &[&x]);
    let error_with = |bits: usize, samples: usize| {
        let outcome = shrunk(&file, bits, &Samples(samples, related_rows)).unwrap();
        assert_eq!([outcome.layers, outcome.tables], [2, 1]);
        assert!(outcome.bytes.len() < file.len() * (bits + 4) / 32 && outcome.report.is_some() == (samples > 0));
        let found = run_once(&outcome.bytes, &[&x]);
        found[1].assert_near(&exact[1], 1e-3, "the table");
        let squares = |values: &mut dyn Iterator<Item = f64>| values.map(|value| value * value).sum::<f64>();
        let errors = squares(&mut found[0].values.iter().zip(&exact[0].values).map(|(a, b)| a - b));
        (errors / squares(&mut exact[0].values.iter().copied())).sqrt()
    };
    let [eight, four, calibrated] = [error_with(8, 0), error_with(4, 0), error_with(4, 20)];
    assert!(eight < 0.01 && four < 0.12 && calibrated < four / 2.0, "{eight} {four} {calibrated}");

    let mut w = writer_for(&[&sample(0)]);
    let y = conv(&mut w, "x0", [8, 8, 1]);
    assert_refused(shrunk(&finish(w, &[&y]), 4, &Samples(0, sample)), &["no float32 matrix", "--calibration"]);
}
