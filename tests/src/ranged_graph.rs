//! Seeded graphs whose input has free sizes. Many suit only some sizes, as real networks do.

use std::ops::RangeInclusive;

use crate::*;

pub struct RangedGraph {
    pub file: Vec<u8>,
    /// Of the input `x0`, which is a batch of images.
    pub ranges: [RangeInclusive<usize>; 4],
}

/// A batch of images.
#[derive(Clone)]
struct Value {
    name: String,
    channels: usize,
}

struct Maker {
    w: Writer,
    random: Rng,
    is_quantized: bool,
}

pub fn ranged_graph(seed: u64, is_quantized: bool) -> RangedGraph {
    let mut random = Rng::with_seed(seed);
    let channels = pick(&mut random, &[1, 3, 8, 16, 18, 32]);
    let mut side = || {
        let least = random.usize(1..10);
        least..=least + pick(&mut random, &[0, 3, 10, 30, 32 - least])
    };
    let [height, width] = [side(), side()];
    let ranges = [1..=random.usize(1..4), channels..=channels, height, width];
    let mut maker = Maker { w: Writer::default(), random, is_quantized };
    let input = maker.w.input("x0", DType::F32, &[-1, channels as i64, -2, -3]);
    let mut x = Value { name: maker.rounded(input), channels };
    for _ in 0..maker.random.usize(1..7) {
        x = maker.extend(x);
    }
    RangedGraph { file: finish(maker.w, &[&x.name]), ranges }
}

impl Maker {
    fn rounded(&mut self, x: String) -> String {
        if !self.is_quantized {
            return x;
        }
        let scale = self.w.floats(&[], &[1.0 / 64.0]);
        let zero = self.w.constant(DType::U8, &[], &[100u8]);
        node!(self.w, "DequantizeLinear", [node!(self.w, "QuantizeLinear", [x, scale, zero]), scale, zero])
    }

    fn weights(&mut self, shape: &[usize]) -> String {
        let shape = signed(shape);
        let codes: Vec<_> = (0..shape.iter().product()).map(|_: i64| self.random.i8(-100..=100)).collect();
        let scale = 0.015 / (shape[1..].iter().product::<i64>() as f32).sqrt();
        if self.is_quantized {
            let codes = self.w.constant(DType::I8, &shape, &codes);
            return node!(self.w, "DequantizeLinear", [codes, self.w.floats(&[], &[scale])]);
        }
        self.w.floats(&shape, &codes.iter().map(|&code| f32::from(code) * scale).collect::<Vec<_>>())
    }

    fn integers<const N: usize>(&mut self, range: RangeInclusive<i64>) -> [i64; N] {
        [(); N].map(|()| self.random.i64(range.clone()))
    }

    /// Some of a value's sizes, as a tensor.
    fn sizes(&mut self, x: &str, axes: &[i64]) -> String {
        node!(self.w, "Gather", [node!(self.w, "Shape", [x]), self.w.integers(axes)])
    }

    fn extend(&mut self, x: Value) -> Value {
        let name = match self.random.u8(..17) {
            0..=3 => return self.convolve(x),
            4 | 5 => return self.join(x),
            6 => return self.fold(x),
            7 => self.pool(&x.name),
            8 => self.resize(&x.name),
            9 => self.pad(&x.name),
            10 => self.slice(&x.name),
            11 => self.attend(&x),
            12 => node!(self.w, "Transpose", [x.name], perm = Ints(&[0, 1, 3, 2])),
            13 => self.positions(&x.name),
            14 => node!(self.w, pick(&mut self.random, &["Relu", "Sigmoid", "HardSwish"]), [x.name]),
            _ => self.gather_along(&x),
        };
        Value { name: self.rounded(name), ..x }
    }

    fn convolve(&mut self, x: Value) -> Value {
        let groups = pick(&mut self.random, &[1, 1, 1, x.channels, 2 - x.channels % 2]);
        let channels = if groups > 1 { x.channels } else { pick(&mut self.random, &[1, 4, 16, 21, 32]) };
        let [height, width] = pick(&mut self.random, &[[1, 1], [3, 3], [3, 3], [3, 3], [2, 2], [5, 5], [1, 4]]);
        let strides = pick(&mut self.random, &[[1, 1], [1, 1], [1, 1], [2, 2], [2, 2], [1, 3]]);
        let dilations = pick(&mut self.random, &[[1, 1], [1, 1], [1, 1], [2, 2], [1, 6]]);
        let is_transposed = self.random.u8(..5) == 0;
        let [rows, columns] = if is_transposed { [x.channels, channels] } else { [channels, x.channels] };
        let weights = self.weights(&[rows, columns / groups, height, width]);
        let centred = [height as i64 / 2 * dilations[0], width as i64 / 2 * dilations[1]].repeat(2);
        let uneven = self.integers::<4>(0..=2);
        let padding = match self.random.u8(..6) {
            0 => ("auto_pad", Text(pick(&mut self.random, &["SAME_UPPER", "SAME_LOWER"]))),
            1 => ("pads", Ints(&uneven)),
            _ => ("pads", Ints(&centred)),
        };
        let attributes =
            [padding, ("strides", Ints(&strides)), ("dilations", Ints(&dilations)), ("group", Int(groups as i64))];
        let y = self.w.node(if is_transposed { "ConvTranspose" } else { "Conv" }, &[&x.name, &weights], attributes);
        let y = if self.random.bool() { node!(self.w, "Relu", [y]) } else { y };
        Value { name: self.rounded(y), channels }
    }

    /// A branch meets its start again, if their sizes agree.
    fn join(&mut self, x: Value) -> Value {
        let mut branch = self.convolve(x.clone());
        if self.random.bool() {
            let leading = self.sizes(&branch.name, &[0, 1]);
            let sizes = node!(self.w, "Concat", [leading, self.sizes(&x.name, &[2, 3])], axis = Int(0));
            branch.name = node!(self.w, "Resize", [branch.name, "", "", sizes], mode = Text("linear"));
        }
        let is_alike = branch.channels == x.channels;
        if is_alike && self.random.bool() {
            let sum = node!(self.w, "Add", [x.name, branch.name]);
            return Value { name: self.rounded(sum), ..x };
        }
        let axis = if is_alike { self.random.i64(0..4) } else { 1 };
        let name = node!(self.w, "Concat", [x.name, branch.name], axis = Int(axis));
        Value { name: self.rounded(name), channels: x.channels + if axis == 1 { branch.channels } else { 0 } }
    }

    /// Moves pixels into channels.
    fn fold(&mut self, x: Value) -> Value {
        if x.channels > 32 {
            return x;
        }
        let name = if self.random.bool() {
            node!(self.w, "SpaceToDepth", [x.name], blocksize = Int(2))
        } else {
            let parts = [self.w.integers(&[0, 4 * x.channels as i64, -1]), self.sizes(&x.name, &[3])];
            node!(self.w, "Reshape", [x.name, node!(self.w, "Concat", [parts[0], parts[1]], axis = Int(0))])
        };
        Value { name, channels: 4 * x.channels }
    }

    fn pool(&mut self, x: &str) -> String {
        let window = self.integers::<2>(2..=3);
        let strides = self.integers::<2>(1..=3);
        let pads = self.integers::<4>(0..=1);
        let mut attributes = vec![("kernel_shape", Ints(&window)), ("strides", Ints(&strides))];
        match self.random.u8(..3) {
            0 => attributes.push(("auto_pad", Text(pick(&mut self.random, &["SAME_UPPER", "SAME_LOWER"])))),
            ceil => attributes.extend([("pads", Ints(&pads)), ("ceil_mode", Int(i64::from(ceil) - 1))]),
        }
        if self.random.bool() {
            return self.w.node("MaxPool", &[x], attributes);
        }
        attributes.push(("count_include_pad", Int(self.random.i64(0..2))));
        self.w.node("AveragePool", &[x], attributes)
    }

    fn resize(&mut self, x: &str) -> String {
        let [height, width] = [(); 2].map(|()| pick(&mut self.random, &[0.5, 1.0, 1.25, 2.0, 2.0, 0.7]));
        node!(
            self.w,
            "Resize",
            [x, "", self.w.floats(&[4], &[1.0, 1.0, height, width])],
            mode = Text(pick(&mut self.random, &["nearest", "linear", "cubic"])),
            coordinate_transformation_mode =
                Text(pick(&mut self.random, &["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"])),
        )
    }

    fn pad(&mut self, x: &str) -> String {
        let pads = if self.random.bool() {
            let pads = self.integers::<4>(-1..=3);
            self.w.integers(&pads)
        } else {
            // Up to a multiple of four.
            let short = node!(self.w, "Mod", [node!(self.w, "Neg", [self.sizes(x, &[2, 3])]), self.w.integers(&[4])]);
            node!(self.w, "Concat", [self.w.integers(&[0, 0]), short], axis = Int(0))
        };
        let mode = Text(pick(&mut self.random, &["constant", "constant", "edge", "reflect", "wrap"]));
        node!(self.w, "Pad", [x, pads, "", self.w.integers(&[2, 3])], mode = mode)
    }

    fn slice(&mut self, x: &str) -> String {
        let axis = self.random.i64(2..4);
        let step: i64 = pick(&mut self.random, &[1, 1, 2, -1, -2]);
        let start = self.w.integers(&[pick(&mut self.random, &[0, 1, -4]) * step.signum() - i64::from(step < 0)]);
        let end = match self.random.u8(..3) {
            0 => node!(self.w, "Div", [self.sizes(x, &[axis]), self.w.integers(&[2])]),
            _ => self.w.integers(&[pick(&mut self.random, &[-1, 6, i64::MAX]) * step.signum()]),
        };
        node!(self.w, "Slice", [x, start, end, self.w.integers(&[axis]), self.w.integers(&[step])])
    }

    /// Each channel attends to the others, over all pixels; or each row to the others.
    fn attend(&mut self, x: &Value) -> String {
        let w = &mut self.w;
        let shape = if self.random.bool() { [0, 1, x.channels as i64, -1] } else { [0, 0, 0, -1] };
        let rows = node!(w, "Reshape", [x.name, w.integers(&shape)]);
        let scores = node!(w, "MatMul", [rows, node!(w, "Transpose", [rows], perm = Ints(&[0, 1, 3, 2]))]);
        let shares = node!(w, "Softmax", [node!(w, "Mul", [scores, w.floats(&[], &[0.02])])]);
        node!(w, "Reshape", [node!(w, "MatMul", [shares, rows]), node!(w, "Shape", [x.name])])
    }

    /// Adds each column's place, as a fraction of the width.
    fn positions(&mut self, x: &str) -> String {
        let width = node!(self.w, "Squeeze", [self.sizes(x, &[3])]);
        let w = &mut self.w;
        let [zero, one] = [0i64, 1].map(|value| w.constant(DType::I64, &[], &[value]));
        let places = node!(w, "Cast", [node!(w, "Range", [zero, width, one])], to = Int(1));
        node!(w, "Add", [x, node!(w, "Div", [places, node!(w, "Cast", [width], to = Int(1))])])
    }

    /// Steps that read a whole axis.
    fn gather_along(&mut self, x: &Value) -> String {
        let axis = self.random.i64(2..4);
        let w = &mut self.w;
        let name = &x.name;
        match self.random.u8(..7) {
            0 => node!(w, "Mul", [name, node!(w, "GlobalAveragePool", [name])]),
            1 => node!(w, "Sub", [name, node!(w, "ReduceMean", [name, w.integers(&[axis])])]),
            2 => node!(w, "Softmax", [name], axis = Int(axis)),
            3 => node!(w, "Gather", [name, w.integers(&[-1, 0, 2])], axis = Int(axis)),
            4 => node!(w, "Tile", [name, w.integers(&[1, 1, axis - 1, 4 - axis])]),
            5 => node!(w, "Expand", [node!(w, "ReduceMax", [name, w.integers(&[axis])]), node!(w, "Shape", [name])]),
            _ => {
                let halves = w.floats(&[x.channels as i64], &vec![0.5; x.channels]);
                node!(w, "InstanceNormalization", [name, halves, halves], epsilon = Float(0.1))
            }
        }
    }
}
