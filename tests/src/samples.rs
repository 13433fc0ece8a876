//! Small models with a known purpose.

use edge_compiler::onnx::proto;
use edge_engine::{Fit, ImageOptions, Options};
use prost::Message;

use crate::*;

/// Finds the bright cells of an 8x8 grid over a 64x64 picture, as rows of left, top, right, bottom and brightness.
/// More than eight overflow the capacity that its options set.
pub fn detector() -> (Vec<u8>, Options) {
    let mut w = Writer::default();
    let mut x = w.input("images", DType::F32, &[1, 3, 64, 64]);
    for (inputs, outputs, size) in [(3, 16, 3), (16, 16, 3), (16, 1, 1)] {
        let mean = |at: &[usize]| if at[2..] == [size / 2; 2] { 1.0 / inputs as f64 } else { 0.0 };
        let weights = Tensor::from_fn(&[outputs, inputs, size, size], mean).store(&mut w);
        x = node!(w, "Relu", [node!(w, "Conv", [x, weights], pads = Ints(&[size as i64 / 2; 4]))]);
    }
    let cells = node!(w, "AveragePool", [x], kernel_shape = Ints(&[8, 8]), strides = Ints(&[8, 8]));
    let scores = node!(w, "Reshape", [cells, w.integers(&[64])]);
    let corner = |at: &[usize]| (8 * ([at[0] % 8, at[0] / 8][at[1] % 2] + at[1] / 2)) as f64;
    let boxes = Tensor::from_fn(&[64, 4], corner).store(&mut w);
    let non_zero = node!(w, "NonZero", [node!(w, "Greater", [scores, w.floats(&[], &[0.6])])]);
    let bright = node!(w, "Squeeze", [non_zero, w.integers(&[0])]);
    let [boxes, scores] = [boxes, scores].map(|all| node!(w, "Gather", [all, bright]));
    let batched =
        [(&boxes, &[0][..]), (&scores, &[0, 1])].map(|(x, axes)| node!(w, "Unsqueeze", [x, w.integers(axes)]));
    let kept = node!(w, "NonMaxSuppression", [batched[0], batched[1], w.integers(&[64]), w.floats(&[], &[0.5])]);
    let kept = node!(w, "Gather", [kept, w.constant(DType::I64, &[], &[2i64])], axis = Int(1));
    let rows = node!(w, "Concat", [boxes, node!(w, "Unsqueeze", [scores, w.integers(&[1])])], axis = Int(1));
    node!(w, "Gather", [rows, kept]);
    w.graph.node.last_mut().unwrap().output[0] = "detections".into();

    let mut image = ImageOptions::default();
    image.std = [255.0; 3];
    image.fit = Fit::Letterbox;
    let options = Options::default().image("images", image).capacity(&non_zero, 8).metadata("finds", "bright squares");
    (finish(w, &["detections"]), options)
}

/// Scores two classes, the first for a dark picture and the second for a bright one.
pub fn classifier() -> Vec<u8> {
    let mut w = Writer::default();
    let x = w.input("x", DType::F32, &[-1, 3, 8, 8]);
    let means = node!(w, "Flatten", [node!(w, "GlobalAveragePool", [x])]);
    let scores = node!(w, "Gemm", [means, w.floats(&[3, 2], &[0.0, 1.0 / 3.0].repeat(3)), w.floats(&[2], &[0.5, 0.0])]);
    finish(w, &[&scores])
}

/// A YOLOv8 as Ultralytics exports it, whose head ignores the 64x64 picture. It has a cat, a weaker cat on top of that
/// one, a dog there too, and boxes that score nothing.
pub fn stock_yolo() -> Vec<u8> {
    let boxes =
        [[16.0, 32.0, 16.0, 16.0, 0.9, 0.1], [17.0, 32.0, 16.0, 16.0, 0.8, 0.0], [16.0, 32.0, 16.0, 8.0, 0.1, 0.5]];
    let mut w = Writer::default();
    let x = w.input("images", DType::F32, &[1, 3, 64, 64]);
    let nothing = node!(w, "Mul", [node!(w, "ReduceMax", [x], keepdims = Int(0)), w.floats(&[], &[0.0])]);
    let head = Tensor::from_fn(&[1, 6, 84], |at| boxes.get(at[2]).map_or(0.0, |row| row[at[1]])).store(&mut w);
    let head = node!(w, "Add", [head, nothing]);
    let mut model = proto::Model::decode(&finish(w, &[&head])[..]).unwrap();
    let metadata = [("author", "Ultralytics"), ("task", "detect"), ("names", "{0: 'cat', 1: \"d'Artagnan (狗)\"}")];
    model.metadata_props = metadata.map(|(key, value)| proto::Entry { key: key.into(), value: value.into() }).into();
    model.encode_to_vec()
}

/// Each of its 256 outputs is 256 times `weight` for an input of ones. Its weights fill several pages.
pub fn uniform_layer(weight: f64) -> Vec<u8> {
    let mut w = Writer::default();
    let x = w.input("x", DType::F32, &[1, 256]);
    let y = node!(w, "MatMul", [x, Tensor::from_fn(&[256, 256], |_| weight).store(&mut w)]);
    finish(w, &[&y])
}

/// One padded layer, which is deep and wide enough for a GPU's main loop to take many trips.
pub fn square_layer() -> Vec<u8> {
    let mut w = Writer::default();
    let x = w.input("x", DType::F32, &[1, 64, 16, 16]);
    let weights = Tensor::random(&mut Rng::with_seed(0), &[64, 64, 3, 3], 0.1).store(&mut w);
    let y = node!(w, "Conv", [x, weights], pads = Ints(&[1; 4]));
    finish(w, &[&y])
}

/// Needs each feature that the first format lacks. Its input is that of [`sampler`].
pub fn newer_features() -> Vec<u8> {
    let mut w = writer_for(&[&sampler_input()]);
    let x = node!(w, "Slice", [node!(w, "Flatten", ["x0"]), w.integers(&[0]), w.integers(&[8]), w.integers(&[1])]);
    let guarded = node!(w, "Log", [node!(w, "Clip", [x, w.floats(&[], &[1e-40])])]);
    let epoch = w.constant(DType::F64, &[], &[1.7e9f64]);
    let precise = node!(w, "Sub", [node!(w, "Add", [node!(w, "Cast", [x], to = Int(11)), epoch]), epoch]);
    let levels = node!(w, "QuantizeLinear", [x, w.floats(&[], &[1e-4]), w.constant(DType::U16, &[], &[30000u16])]);
    finish(w, &[&guarded, &precise, &levels])
}

/// Takes any height and width that are multiples of four, in the ranges that its options set, and needs each feature that
/// those bring. It gives a mean for every fourth column, and a noisy summary.
pub fn any_size(channels: usize) -> (Vec<u8>, Options) {
    let mut w = Writer::default();
    let mut random = Rng::with_seed(2);
    let mut x = w.input("x0", DType::F32, &[1, channels as i64, -1, -2]);
    for (shape, groups, stride) in
        [([8, channels, 3, 3], 1, 2), ([96, 8, 1, 1], 1, 1), ([96, 1, 3, 3], 96, 1), ([2, 96, 1, 1], 1, 1)]
    {
        let weights = Tensor::random(&mut random, &shape, 0.3).store(&mut w);
        x = node!(
            w,
            "Conv",
            [x, weights],
            group = Int(groups),
            strides = Ints(&[stride; 2]),
            auto_pad = Text("SAME_UPPER")
        );
    }
    let means = node!(w, "ReduceMean", [node!(w, "SpaceToDepth", [x], blocksize = Int(2)), w.integers(&[1, 2])]);
    let summary = node!(w, "Resize", [x, "", "", w.integers(&[1, 2, 3, 3])], mode = Text("linear"));
    let noisy = node!(w, "Add", [summary, node!(w, "RandomUniformLike", [summary])]);
    (finish(w, &[&means, &noisy]), Options::default().dimension("free1", 8..=512).dimension("free2", 8..=512))
}

/// One layer of a language model, whose four heads share two of keys and values. It takes up to eight tokens below 16, as
/// floats, and gives 16 scores for each. Its options make its cache a state.
pub fn decoder() -> (Vec<u8>, Options) {
    let mut w = Writer::default();
    let mut random = Rng::with_seed(3);
    let mut weights = |w: &mut Writer, shape: &[usize]| Tensor::random(&mut random, shape, 0.5).store(w);
    let tokens = node!(w, "Cast", [w.input("tokens", DType::F32, &[-1])], to = Int(7));
    let x = node!(w, "Unsqueeze", [node!(w, "Gather", [weights(&mut w, &[16, 12]), tokens]), w.integers(&[0])]);
    let [queries, keys, values] = [32, 16, 16].map(|width| node!(w, "MatMul", [x, weights(&mut w, &[12, width])]));
    let [past_keys, past_values] = ["past.key", "past.value"].map(|name| w.input(name, DType::F32, &[1, 2, -2, 8]));
    node!(
        w,
        "Attention",
        [queries, keys, values, "", past_keys, past_values],
        q_num_heads = Int(4),
        kv_num_heads = Int(2),
        is_causal = Int(1)
    );
    w.graph.node.last_mut().unwrap().output = ["attended", "present.key", "present.value"].map(String::from).into();
    let scores = node!(w, "Squeeze", [node!(w, "MatMul", ["attended", weights(&mut w, &[32, 16])]), w.integers(&[0])]);
    let options = Options::default().dimension("free1", 1..=8).dimension("free2", 0..=300).state("present.*", "past.*");
    (finish(w, &[&scores, "present.key", "present.value"]), options)
}

/// Attends over its input, that of [`sampler`], and scans the result. Its options keep the scan's last row as state.
pub fn recurrent_attention() -> (Vec<u8>, Options) {
    let mut w = writer_for(&[&sampler_input()]);
    let attended = node!(w, "Attention", ["x0", "x0", "x0"], is_causal = Int(1));
    let rows = node!(w, "ReduceMean", [attended, w.integers(&[0, 2])], keepdims = Int(0));
    let (mut body, [total, row], []) = recurrences::body(&mut w);
    let next = node!(body, "Tanh", [node!(body, "Add", [total, row])]);
    let peak = node!(body, "ReduceMax", [next]);
    [next, peak].iter().for_each(|result| body.output(result));
    node!(w, "Scan", [w.input("total", DType::F32, &[24]), rows], body = Graph(body.graph), num_scan_inputs = Int(1));
    let [last, peaks] = recurrences::results(&mut w);
    (finish(w, &[&last, &peaks]), Options::default().state(&last, "total"))
}

/// An input for [`sampler`] that needs no random generator, whose sequence might change.
/// An integer layer with a factor for each channel before its result is quantized. Every number is exact.
pub fn integer_factors() -> Vec<u8> {
    let mut w = writer_for(&[&sampler_input()]);
    let round = |w: &mut Writer, x: &str| {
        let grid = [w.floats(&[], &[1.0 / 32.0]), w.constant(DType::U8, &[], &[128u8])];
        node!(w, "DequantizeLinear", [node!(w, "QuantizeLinear", [x, grid[0], grid[1]]), grid[0], grid[1]])
    };
    let codes = Vec::from_iter((0..64).map(|at| at % 7 - 3i8));
    let weights = node!(w, "DequantizeLinear", [w.constant(DType::I8, &[4, 16, 1, 1], &codes), w.floats(&[], &[0.25])]);
    let x = node!(w, "Relu", [node!(w, "Conv", [round(&mut w, "x0"), weights], strides = Ints(&[8, 8]))]);
    let scaled = node!(w, "Mul", [x, w.floats(&[4, 1, 1], &[0.5, -1.0, 3.0, 1.25])]);
    let y = round(&mut w, &scaled);
    finish(w, &[&y])
}

pub fn sampler_input() -> Tensor {
    Tensor::from_fn(&[1, 16, 24, 24], |at| ((at[1] * 37 + at[2] * 11 + at[3] * at[3] * 5) % 64) as f64 / 32.0 - 1.0)
}

/// Has every kind of step, every precision, and every way of packing weights.
pub fn sampler() -> Vec<u8> {
    let mut w = writer_for(&[&sampler_input()]);
    let mut random = Rng::with_seed(1);
    let mut weights = |w: &mut Writer, shape: &[usize]| Tensor::random(&mut random, shape, 0.2).store(w);
    let pads = || Ints(&[1; 4]);
    let window = || Ints(&[2, 2]);
    let square = node!(w, "Conv", ["x0", weights(&mut w, &[16, 16, 3, 3]), weights(&mut w, &[16])], pads = pads());
    let strip = node!(w, "Reshape", [node!(w, "Relu", [square]), w.integers(&[1, 32, 2, 144])]);
    let strip = node!(w, "Conv", [strip, weights(&mut w, &[32, 32, 3, 3])], pads = pads());
    let pooled = node!(w, "MaxPool", [strip], kernel_shape = Ints(&[1, 16]), strides = Ints(&[1, 16]));
    let small = node!(w, "Reshape", [pooled, w.integers(&[1, 16, 6, 6])]);
    let depthwise = node!(w, "Conv", [small, weights(&mut w, &[16, 1, 3, 3])], group = Int(16), pads = pads());
    let x = node!(w, "HardSwish", [node!(w, "Conv", [depthwise, weights(&mut w, &[4, 16, 3, 3])], strides = window())]);

    let joined = node!(w, "Concat", [x, node!(w, "LRN", [x], size = Int(3))], axis = Int(1));
    let halves = node!(w, "Reshape", [joined, w.integers(&[1, 2, 4, 2, 2])]);
    let shuffled = node!(
        w,
        "Reshape",
        [node!(w, "Transpose", [halves], perm = Ints(&[0, 2, 1, 3, 4])), w.integers(&[1, 8, 2, 2])]
    );
    let resized = node!(w, "Resize", [shuffled, "", w.floats(&[4], &[1.0, 1.0, 2.0, 1.5])], mode = Text("linear"));
    let sampled = node!(w, "GridSample", [resized, weights(&mut w, &[1, 2, 2, 2])]);
    let region = w.floats(&[1, 4], &[0.0, 0.0, 2.0, 2.0]);
    let aligned =
        node!(w, "RoiAlign", [resized, region, w.integers(&[0])], output_height = Int(2), output_width = Int(2));
    let matrix = node!(w, "Reshape", [node!(w, "Add", [sampled, aligned]), w.integers(&[8, 4])]);
    let normal = node!(w, "LayerNormalization", [matrix, w.floats(&[4], &[1.0, 2.0, 3.0, 4.0])]);
    let scores = node!(w, "Softmax", [node!(w, "MatMul", [node!(w, "Transpose", [normal]), matrix])]);
    let sums = node!(w, "CumSum", [scores, w.constant(DType::I64, &[], &[1i64])]);
    let scattered = node!(
        w,
        "ScatterElements",
        [sums, node!(w, "ArgMax", [scores]), node!(w, "ReduceMax", [scores, w.integers(&[0])])]
    );

    let found = node!(w, "NonZero", [node!(w, "Greater", [normal, w.floats(&[], &[0.5])])]);
    let boxes = w.floats(&[1, 4, 4], &[0., 0., 2., 2., 0., 0., 2., 2.1, 5., 5., 6., 6., 5., 5., 6., 6.1]);
    let kept =
        node!(w, "NonMaxSuppression", [boxes, node!(w, "Unsqueeze", [scores, w.integers(&[0])]), w.integers(&[1])]);
    let mut valid = w.branch();
    let mut invalid = w.branch();
    let results = [node!(valid, "Shape", [found]), node!(invalid, "Reshape", [scores, invalid.integers(&[5])])];
    valid.output(&results[0]);
    invalid.output(&results[1]);
    let is_positive = node!(w, "Greater", [node!(w, "ReduceSum", [scores], keepdims = Int(0)), w.floats(&[], &[0.0])]);
    let chosen = node!(w, "If", [is_positive], then_branch = Graph(valid.graph), else_branch = Graph(invalid.graph));
    let narrow = narrow_layers(&mut w);
    finish(w, &[&resized, &scattered, &found, &kept, &chosen, &narrow])
}

/// Integer layers and then half-precision ones, whose small whole numbers every processor computes exactly.
fn narrow_layers(w: &mut Writer) -> String {
    let codes =
        |shape: [i64; 4]| (0..shape.iter().product::<i64>()).map(|at| (at * at % 7 % 3 - 1) as i8).collect::<Vec<_>>();
    let round = |w: &mut Writer, x: &str, scale: f32| {
        let scale = w.floats(&[], &[scale]);
        let zero = w.constant(DType::U8, &[], &[128u8]);
        node!(w, "DequantizeLinear", [node!(w, "QuantizeLinear", [x, scale, zero]), scale, zero])
    };
    let layers = [([8, 16, 1, 1], 1), ([8, 1, 2, 2], 8)];
    let mut x = round(w, "x0", 0.25);
    for (shape, group) in layers {
        let weights =
            node!(w, "DequantizeLinear", [w.constant(DType::I8, &shape, &codes(shape)), w.floats(&[], &[1.0])]);
        let y = node!(w, "Conv", [x, weights], group = Int(group), strides = Ints(&[2, 2]));
        x = round(w, &y, 0.5);
    }
    let magnitudes = node!(w, "Abs", [x]);
    x = node!(w, "Cast", [round(w, &magnitudes, 1.0)], to = Int(10));
    for (shape, group) in [([8, 8, 1, 1], 1), layers[1]] {
        let halves: Vec<_> = codes(shape).into_iter().map(half::f16::from).collect();
        x = node!(w, "Conv", [x, w.constant(DType::F16, &shape, &halves)], group = Int(group));
    }
    x
}
