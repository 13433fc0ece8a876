//! The quantizer, on small networks and random samples.

use edge_compiler::Options;
use edge_compiler::onnx::Source;
use edge_engine::{Pool, Result, Session};
use edge_quantizer::{Host, Report, quantize};
use edge_tests::*;

const SHAPE: [usize; 4] = [1, 8, 12, 12];

/// Positive, so that rounding the weights shifts the results.
pub fn sample(number: usize) -> Tensor {
    Tensor::random(&mut Rng::with_seed(number as u64), &SHAPE, 1.0).map(|value| value + 1.0)
}

struct Samples;

impl Host for Samples {
    fn samples(&self) -> usize {
        8
    }

    fn fill(&self, number: usize, session: &mut Session) -> Result<()> {
        session.input(0)?.copy_from(&sample(number).floats())
    }

    fn progress(&self, _: &'static str, done: usize, total: usize) {
        assert!((1..=total).contains(&done));
    }
}

pub fn quantized(file: &[u8], budget: f64) -> Result<(Vec<u8>, Report)> {
    quantize(Source::new(file.to_vec(), None)?, &Options::default(), budget, &Pool::single_threaded(), &Samples)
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

    let (result, report) = quantized(&file, 0.0).unwrap();
    outputs(&result)[0].assert_near(&outputs(&file)[0], 0.03, "scores");
    assert!(report.layers == 4 && report.kept.is_empty() && report.outputs[0].error() < 0.05);
    let precisions: Vec<_> = open(&result).unwrap().steps().iter().map(|step| (step.kind, step.precision)).collect();
    let last = precisions.iter().rposition(|&(kind, _)| kind == "matmul").unwrap();
    assert!(precisions[..=last].iter().all(|&(_, precision)| precision == "int8"), "{precisions:?}");
    assert!(precisions[last + 1..].iter().all(|&(_, precision)| precision != "int8"), "{precisions:?}");
    assert_refused(quantized(&result, 0.0), &["quantized already"]);
}

#[test]
fn the_layer_that_does_the_damage_is_kept_if_the_budget_allows() {
    let mut w = writer_for(&[&sample(0)]);
    // One channel is a thousand times the others, and the next layer undoes that.
    let uneven = Tensor::from_fn(&[8, 8, 1, 1], |at| f64::from(at[0] == at[1]) * if at[0] == 0 { 1e3 } else { 1.0 });
    let spread = node!(w, "Conv", ["x0", uneven.store(&mut w)]);
    let fragile =
        node!(w, "Conv", [spread, uneven.map(|value| if value > 0.0 { value.recip() } else { 0.0 }).store(&mut w)]);
    let y = conv(&mut w, &fragile, [16, 8, 3]);
    let file = finish(w, &[&y]);
    let [(_, none), (_, little), (_, enough)] = [0.0, 0.01, 0.1].map(|budget| quantized(&file, budget).unwrap());
    assert!(none.kept.is_empty() && little.kept.is_empty() && none.outputs[0].error() > 0.2);
    assert!(enough.kept.len() == 1 && enough.kept[0].name == fragile && enough.outputs[0].error() < 0.03);
}

#[test]
fn biases_make_up_for_what_rounding_loses_on_average() {
    let mut w = writer_for(&[&sample(0)]);
    // All but the first weight of a channel round to zero.
    let weights = Tensor::from_fn(&[8, 8, 3, 3], |at| if at[1..] == [0, 0, 0] { 1.0 } else { 0.0035 }).store(&mut w);
    let y = node!(w, "GlobalAveragePool", [node!(w, "Conv", ["x0", weights])]);
    let file = finish(w, &[&y]);
    outputs(&quantized(&file, 0.0).unwrap().0)[0].assert_near(&outputs(&file)[0], 0.02, "means");
}

#[test]
fn a_pruned_channel_keeps_its_bias() {
    let mut w = writer_for(&[&sample(0)]);
    let pixels = node!(w, "Mul", [node!(w, "Relu", ["x0"]), w.floats(&[], &[127.0])]);
    let weights = Tensor::from_fn(&[8, 8, 3, 3], |at| if at[0] == 0 { 0.0 } else { 1e-4 }).store(&mut w);
    let y = node!(w, "Conv", [pixels, weights, w.floats(&[8], &[0.4; 8])]);
    let (result, _) = quantized(&finish(w, &[&y]), 0.0).unwrap();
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
    let (result, report) = quantized(&file, 0.0).unwrap();
    assert_eq!(report.layers, 1);
    outputs(&result)[0].assert_near(&outputs(&file)[0], 0.03, ());
}

#[test]
fn the_report_is_on_the_file_that_the_user_gave() {
    let mut w = writer_for(&[&sample(0)]);
    let y = node!(w, "Softmax", [conv(&mut w, "x0", [8, 8, 1])]);
    w.output(&y);
    let file = w.finish(11);
    assert_eq!(quantized(&file, 0.0).unwrap().1.float_bytes, file.len());
}
