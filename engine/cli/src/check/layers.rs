//! The models that `edge-run check` runs when given none. Between them they reach every kernel, and on a GPU every way
//! of fetching and finishing a product. Each layer has an input of its own, so that a fault shows where it is.

use edge_engine::tooling::Attribute::{self, Int, Ints, Text};
use edge_engine::tooling::{DType, Writer};

#[derive(Clone, Copy)]
struct Layer {
    name: &'static str,
    inputs: i64,
    outputs: i64,
    /// Of the input.
    size: &'static [i64],
    window: i64,
    stride: i64,
    groups: i64,
    has_residual: bool,
}

const SQUARE: Layer = Layer {
    name: "3x3",
    inputs: 32,
    outputs: 32,
    size: &[28, 28],
    window: 3,
    stride: 1,
    groups: 1,
    has_residual: false,
};
const POINT: Layer = Layer { name: "1x1", inputs: 64, outputs: 128, size: &[20, 20], window: 1, ..SQUARE };

const LAYERS: [Layer; 15] = [
    SQUARE,
    Layer { name: "narrow 3x3", size: &[2, 96], ..SQUARE },
    Layer { has_residual: true, ..POINT },
    Layer { name: "stem", inputs: 3, size: &[33, 33], window: 7, stride: 2, ..SQUARE },
    Layer { name: "deep", inputs: 512, outputs: 32, size: &[5, 5], ..SQUARE },
    Layer { name: "sliced", inputs: 256, outputs: 256, size: &[7, 7], ..POINT },
    Layer { name: "one pixel", inputs: 256, outputs: 50, size: &[1, 1], ..POINT },
    Layer { name: "odd channels", inputs: 19, outputs: 21, size: &[9, 11], has_residual: true, ..SQUARE },
    Layer { name: "one output", outputs: 1, size: &[9, 9], ..SQUARE },
    Layer { name: "groups of three", inputs: 24, outputs: 24, size: &[10, 10], groups: 8, ..SQUARE },
    Layer { name: "groups of four", size: &[10, 10], groups: 8, ..SQUARE },
    Layer { name: "depthwise", size: &[15, 15], groups: 32, ..SQUARE },
    Layer { name: "strided depthwise", size: &[21, 21], stride: 2, groups: 32, ..SQUARE },
    Layer { name: "3D", inputs: 16, outputs: 16, size: &[5, 6, 7], ..SQUARE },
    Layer { name: "planes", inputs: 1, outputs: 2, size: &[24, 40], ..SQUARE },
];

/// A GPU computes it in one kernel with the window after it.
const EXPANDING: Layer = Layer { name: "expanding", inputs: 16, outputs: 48, size: &[23, 30], ..POINT };

/// Queries, keys, their depth, and the axis of the softmax. The second has heads that tensor cores do not take, the third
/// has keys that are taken in parts, and the last is no attention, so its products stay apart.
const ATTENTION: [[i64; 4]; 4] = [[37, 70, 32, 2], [37, 37, 20, 2], [1, 600, 64, 2], [37, 37, 32, 1]];

struct Graph {
    writer: Writer,
    random: fastrand::Rng,
}

impl Graph {
    fn new() -> Self {
        Self { writer: Writer::default(), random: fastrand::Rng::with_seed(0) }
    }

    fn input(&mut self, shape: &[i64]) -> String {
        let name = self.writer.fresh("input");
        self.writer.input(&name, DType::F32, shape)
    }

    fn weights(&mut self, shape: &[i64], bound: f32) -> String {
        let values: Vec<_> =
            (0..shape.iter().product()).map(|_: i64| bound * (2.0 * self.random.f32() - 1.0)).collect();
        self.writer.floats(shape, &values)
    }

    fn node<const N: usize>(&mut self, kind: &str, inputs: &[&str], attributes: [(&str, Attribute); N]) -> String {
        self.writer.node(kind, inputs, attributes)
    }

    /// A node whose result is an output.
    fn last<const N: usize>(&mut self, kind: &str, inputs: &[&str], attributes: [(&str, Attribute); N]) {
        let result = self.node(kind, inputs, attributes);
        self.writer.output(&result);
    }

    fn conv(&mut self, layer: Layer, inputs: &[&str]) -> String {
        let pads = vec![layer.window / 2; 2 * layer.size.len()];
        let strides = vec![layer.stride; layer.size.len()];
        let result = self.node(
            "Conv",
            inputs,
            [("pads", Ints(&pads)), ("strides", Ints(&strides)), ("group", Int(layer.groups))],
        );
        if let Some(node) = self.writer.graph.node.last_mut() {
            node.name = layer.name.into();
        }
        result
    }

    fn rounded(&mut self, x: &str, scale: f32, zero: u8) -> String {
        let scale = self.writer.floats(&[], &[scale]);
        let zero = self.writer.constant(DType::U8, &[], &[zero]);
        let bytes = self.node("QuantizeLinear", &[x, &scale, &zero], []);
        self.node("DequantizeLinear", &[&bytes, &scale, &zero], [])
    }

    fn finish(self) -> Vec<u8> {
        self.writer.finish(20)
    }
}

impl Layer {
    fn shape(self, channels: i64) -> Vec<i64> {
        [&[1, channels], self.size].concat()
    }

    fn filter(self) -> Vec<i64> {
        [vec![self.outputs, self.inputs / self.groups], vec![self.window; self.size.len()]].concat()
    }

    /// Of weights that keep the results about as large as the inputs.
    fn bound(self) -> f32 {
        (3.0 / self.filter()[1..].iter().product::<i64>() as f32).sqrt()
    }
}

pub fn float_layers() -> Vec<u8> {
    let mut graph = Graph::new();
    for layer in LAYERS {
        let x = graph.input(&layer.shape(layer.inputs));
        let weights = graph.weights(&layer.filter(), layer.bound());
        let bias = graph.weights(&[layer.outputs], 0.5);
        let mut y = graph.conv(layer, &[&x, &weights, &bias]);
        if layer.has_residual {
            let residual = graph.input(&layer.shape(layer.outputs));
            y = graph.node("Add", &[&y, &residual], []);
        }
        y = graph.node("Relu", &[&y], []);
        if layer.name == SQUARE.name {
            graph.last("MaxPool", &[&y], [("kernel_shape", Ints(&[3, 3])), ("strides", Ints(&[2, 2]))]);
            graph.last("AveragePool", &[&y], [("kernel_shape", Ints(&[3, 3])), ("pads", Ints(&[1; 4]))]);
        }
        graph.writer.output(&y);
    }
    for [rows, length, depth, axis] in ATTENTION {
        let [queries, keys, values] = [rows, length, length].map(|lines| {
            let x = graph.input(&[2, lines, depth]);
            graph.node("Tanh", &[&x], [])
        });
        let keys = graph.node("Transpose", &[&keys], [("perm", Ints(&[0, 2, 1]))]);
        let scores = graph.node("MatMul", &[&queries, &keys], []);
        let shares = graph.node("Softmax", &[&scores], [("axis", Int(axis))]);
        let attended = graph.node("MatMul", &[&shares, &values], []);
        let projection = graph.weights(&[depth, 24], 0.3);
        graph.last("MatMul", &[&attended, &projection], []);
    }
    let x = graph.input(&[1, 16, 9, 10]);
    let weights = graph.weights(&[16, 24, 3, 3], 0.2);
    graph.last("ConvTranspose", &[&x, &weights], [("strides", Ints(&[2, 2]))]);
    for (rows, accuracy) in [(1, 0), (1, 4), (37, 0), (37, 4)] {
        coded_layer(&mut graph, rows, accuracy);
    }
    for pools in [false, true] {
        let x = graph.input(&EXPANDING.shape(EXPANDING.inputs));
        let weights = graph.weights(&EXPANDING.filter(), EXPANDING.bound());
        let y = graph.conv(EXPANDING, &[&x, &weights]);
        if pools {
            graph.last("MaxPool", &[&y], [("kernel_shape", Ints(&[3, 3])), ("strides", Ints(&[2, 2]))]);
        } else {
            let layer = Layer { inputs: EXPANDING.outputs, window: 3, groups: EXPANDING.outputs, ..EXPANDING };
            let weights = graph.weights(&layer.filter(), layer.bound());
            let y = graph.conv(layer, &[&y, &weights]);
            graph.writer.output(&y);
        }
    }
    graph.finish()
}

/// Its input is -1, 0 or 1, so that rounding it to bytes changes nothing.
fn coded_layer(graph: &mut Graph, rows: i64, accuracy: i64) {
    let x = graph.input(&[rows, 96]);
    let x = graph.node("Sign", &[&x], []);
    let codes: Vec<_> = (0..40 * 48).map(|_| graph.random.u8(..)).collect();
    let codes = graph.writer.constant(DType::U8, &[40, 3, 16], &codes);
    let scales = graph.weights(&[40, 3], 0.03);
    let sizes = [("K", Int(96)), ("N", Int(40)), ("block_size", Int(32)), ("accuracy_level", Int(accuracy))];
    graph.last("com.microsoft.MatMulNBits", &[&x, &codes, &scales], sizes);
}

/// What a CPU takes up only for layers that are too large to give a GPU's check too: a chain, whose tensors outgrow any
/// core's L2, and Winograd with a stride and with groups.
pub fn large_layers() -> Vec<u8> {
    const WIDE: Layer = Layer { name: "chain", inputs: 8, outputs: 64, size: &[128, 128], ..POINT };
    let networks: [&[Layer]; 3] = [
        &[
            WIDE,
            Layer { inputs: 64, window: 3, stride: 2, groups: 64, ..WIDE },
            Layer { inputs: 64, outputs: 16, ..WIDE },
        ],
        &[Layer { name: "strided", inputs: 96, outputs: 96, size: &[35, 35], stride: 2, ..SQUARE }],
        &[Layer { name: "groups of 16", inputs: 64, outputs: 64, groups: 4, ..SQUARE }],
    ];
    let mut graph = Graph::new();
    for layers in networks {
        let mut x = graph.input(&layers[0].shape(layers[0].inputs));
        for &layer in layers {
            let weights = graph.weights(&layer.filter(), layer.bound());
            x = graph.conv(layer, &[&x, &weights]);
        }
        graph.writer.output(&x);
    }
    graph.finish()
}

/// Scales are powers of two, so that float32 holds each sum as exactly as the integers do.
pub fn integer_layers() -> Vec<u8> {
    let mut graph = Graph::new();
    for (number, layer) in LAYERS.into_iter().enumerate() {
        let x = graph.input(&layer.shape(layer.inputs));
        let x = graph.rounded(&x, 1.0 / 64.0, [128, 0, 77][number % 3]);
        let codes: Vec<_> = (0..layer.filter().iter().product()).map(|_: i64| graph.random.i8(-31..=31)).collect();
        let codes = graph.writer.constant(DType::I8, &layer.filter(), &codes);
        let scale = graph.writer.floats(&[], &[(layer.bound() / 32.0).log2().round().exp2()]);
        let zero = graph.writer.constant(DType::I8, &[], &[if number % 4 == 3 { 2i8 } else { 0 }]);
        let weights = graph.node("DequantizeLinear", &[&codes, &scale, &zero], []);
        let y = graph.conv(layer, &[&x, &weights]);
        let mut y = graph.rounded(&y, 1.0 / 64.0, 120);
        if layer.has_residual {
            let residual = graph.input(&layer.shape(layer.outputs));
            let residual = graph.rounded(&residual, 1.0 / 64.0, 100);
            let sum = graph.node("Add", &[&y, &residual], []);
            let rectified = graph.node("Relu", &[&sum], []);
            y = graph.rounded(&rectified, 1.0 / 64.0, 0);
        }
        if layer.name == SQUARE.name {
            for kind in ["MaxPool", "AveragePool"] {
                let pooled = graph.node(kind, &[&y], [("kernel_shape", Ints(&[3, 3]))]);
                let pooled = graph.rounded(&pooled, 1.0 / 64.0, 120);
                graph.writer.output(&pooled);
            }
            let squashed = graph.node("Sigmoid", &[&y], []);
            let squashed = graph.rounded(&squashed, 1.0 / 256.0, 0);
            graph.writer.output(&squashed);
        }
        graph.writer.output(&y);
    }
    graph.finish()
}

pub fn other_steps() -> Vec<u8> {
    let mut graph = Graph::new();
    along_rows(&mut graph);
    on_images(&mut graph);
    graph.finish()
}

fn along_rows(graph: &mut Graph) {
    let x = &*graph.input(&[12, 70]);
    let scales = graph.weights(&[70], 1.0);
    let last_axis = graph.writer.integers(&[1]);
    let five = graph.writer.integers(&[5]);
    let one = graph.writer.constant(DType::I64, &[], &[1i64]);
    let chosen = graph.writer.integers(&[3, 0, -1]);
    let updates = graph.input(&[12, 1]);
    graph.last("Softmax", &[x], []);
    graph.last("LayerNormalization", &[x, &scales], []);
    graph.last("ReduceMean", &[x, &last_axis], []);
    graph.last("CumSum", &[x, &one], []);
    let places = graph.node("ArgMax", &[x], [("axis", Int(1))]);
    graph.last("TopK", &[x, &five], []);
    let long = graph.input(&[2, 700]);
    graph.last("TopK", &[&long, &five], []);
    let rows = graph.writer.constant(DType::I64, &[24, 1], &Vec::from_iter((0..24i64).map(|turn| turn * 7 % 11)));
    let lines = graph.input(&[24, 70]);
    graph.last("ScatterND", &[x, &rows, &lines], []);
    graph.last("Gather", &[x, &chosen], []);
    graph.last("ScatterElements", &[x, &places, &updates], [("axis", Int(1))]);
    graph.last("Transpose", &[x], []);
    let other = graph.input(&[70, 9]);
    graph.last("MatMul", &[x, &other], []);
    let squared = graph.node("Mul", &[x, x], []);
    let mean = graph.node("ReduceMean", &[&squared, &last_axis], []);
    let tiny = graph.writer.floats(&[], &[1e-5]);
    let guarded = graph.node("Add", &[&mean, &tiny], []);
    let root = graph.node("Sqrt", &[&guarded], []);
    graph.last("Div", &[x, &root], []);
    for function in ["Tanh", "Exp", "Erf", "Sin", "HardSwish"] {
        graph.last(function, &[x], []);
    }
    let whole = graph.node("Cast", &[&squared], [("to", Int(7))]);
    graph.last("ReduceSum", &[&whole, &last_axis], []);
}

fn on_images(graph: &mut Graph) {
    let x = &*graph.input(&[1, 8, 10, 12]);
    let scales = graph.writer.floats(&[4], &[1.0, 1.0, 2.0, 1.5]);
    let grid = graph.input(&[1, 5, 6, 2]);
    let regions = graph.writer.floats(&[2, 4], &[0.0, 0.0, 7.0, 5.0, 2.5, 1.5, 11.0, 9.0]);
    let pictures = graph.writer.integers(&[0, 0]);
    let plane = graph.input(&[1, 1, 24, 40]);
    graph.last("Resize", &[x, "", &scales], [("mode", Text("linear"))]);
    let costs = graph.node("Resize", &[x, "", &scales], [("mode", Text("cubic"))]);
    let shares = graph.node("Softmax", &[&costs], [("axis", Int(2))]);
    let levels = graph.weights(&[20, 1], 1.0);
    let weighted = graph.node("Mul", &[&shares, &levels], []);
    let rows = graph.writer.integers(&[2]);
    graph.last("ReduceSum", &[&weighted, &rows], []);
    graph.last("GridSample", &[x, &grid], []);
    graph.last("RoiAlign", &[x, &regions, &pictures], [("output_height", Int(3)), ("output_width", Int(3))]);
    graph.last("LRN", &[x], [("size", Int(3))]);
    graph.last("MaxPool", &[&plane], [("kernel_shape", Ints(&[3, 3]))]);
    let halves = ["Relu", "Neg"].map(|kind| graph.node(kind, &[x], []));
    let joined = graph.node("Concat", &[&halves[0], &halves[1]], [("axis", Int(1))]);
    let [grouped, flat] = [&[1, 2, 8, 10, 12][..], &[1, 16, 10, 12]].map(|shape| graph.writer.integers(shape));
    let grouped = graph.node("Reshape", &[&joined, &grouped], []);
    let swapped = graph.node("Transpose", &[&grouped], [("perm", Ints(&[0, 2, 1, 3, 4]))]);
    graph.last("Reshape", &[&swapped, &flat], []);
}

/// Apart from the others, since a GPU takes these only if no step after them needs the CPU.
pub fn searches() -> Vec<u8> {
    let mut graph = Graph::new();
    let x = &*graph.input(&[6, 8]);
    let zero = graph.writer.floats(&[], &[0.0]);
    let positive = graph.node("Greater", &[x, &zero], []);
    let places = graph.node("NonZero", &[&positive], []);
    graph.last("Transpose", &[&places], []);
    let boxes = graph.input(&[1, 20, 4]);
    let scores = graph.input(&[1, 2, 20]);
    let most = graph.writer.integers(&[10]);
    let overlap = graph.writer.floats(&[], &[0.3]);
    graph.last("NonMaxSuppression", &[&boxes, &scores, &most, &overlap], []);
    graph.finish()
}

/// Apart from the others, since a GPU leaves these to the CPU, and with them all that follows.
pub fn doubles() -> Vec<u8> {
    let mut graph = Graph::new();
    let x = &*graph.input(&[6, 8]);
    let doubles = graph.node("Cast", &[x], [("to", Int(11))]);
    let turned = graph.node("Transpose", &[&doubles], []);
    graph.last("MatMul", &[&doubles, &turned], []);
    graph.finish()
}
