//! Seeded graphs of the patterns that the compiler fuses, lays out and overwrites.

use crate::*;

/// A tensor of rank four.
#[derive(Clone)]
struct Value(String, [usize; 4]);

struct Maker {
    w: Writer,
    random: Rng,
    values: Vec<Value>,
    has_counts: bool,
}

/// A graph with one input, and a value for it.
pub fn random_graph(seed: u64) -> (Vec<u8>, Tensor) {
    graph(seed, true)
}

/// The same graph, with constants in place of the choices that its data make.
pub fn without_counts(seed: u64) -> Vec<u8> {
    graph(seed, false).0
}

fn graph(seed: u64, has_counts: bool) -> (Vec<u8>, Tensor) {
    let mut random = Rng::with_seed(seed);
    let shape =
        [random.usize(1..3), pick(&mut random, &[1, 3, 4, 8, 16, 18]), random.usize(1..10), random.usize(1..10)];
    let input = Tensor::random(&mut random, &shape, 1.0);
    let mut maker = Maker { w: writer_for(&[&input]), random, values: vec![Value("x0".into(), shape)], has_counts };
    for _ in 0..maker.random.usize(2..16) {
        let x = maker.choose(|_| true).expect("there is an input");
        let value = maker.extend(x);
        if value.1.iter().product::<usize>() < 20_000 {
            maker.values.push(value);
        }
    }
    let outputs = [maker.values.last().cloned(), maker.random.bool().then(|| maker.choose(|_| true)).flatten()];
    (finish(maker.w, &outputs.iter().flatten().map(|value| &*value.0).collect::<Vec<_>>()), input)
}

impl Maker {
    /// Usually the latest that suits, so that chains form.
    fn choose(&mut self, suits: impl Fn(&Value) -> bool) -> Option<Value> {
        let suitable: Vec<_> = self.values.iter().filter(|value| suits(value)).collect();
        let last = suitable.len().checked_sub(1)?;
        Some(suitable[if self.random.u8(..4) == 0 { self.random.usize(..=last) } else { last }].clone())
    }

    /// Some are uniform, so that layers of different shapes have weights with the same bytes.
    fn constant(&mut self, shape: &[usize], bound: f32) -> String {
        let values = Tensor::random(&mut self.random, shape, bound);
        if self.random.u8(..8) == 0 { values.map(|_| 0.03125) } else { values }.store(&mut self.w)
    }

    /// Two layers with few outputs, whose weights pack to the same bytes for some processors and not for others.
    fn twins(&mut self, Value(x, [batch, channels, height, width]): Value) -> Value {
        let outputs = self.random.usize(1..4);
        let w = &mut self.w;
        let mut weights = |shape: [usize; 4]| Tensor::from_fn(&shape, |_| 0.03125).store(w);
        let square = weights([outputs, channels, 3, 3]);
        let flat = weights([outputs, 9 * channels, 1, 1]);
        let repeated = w.node("Concat", &[&*x; 9], [("axis", Int(1))]);
        let sum =
            node!(w, "Add", [node!(w, "Conv", [repeated, flat]), node!(w, "Conv", [x, square], pads = Ints(&[1; 4]))]);
        Value(sum, [batch, outputs, height, width])
    }

    /// Keeps some positions along an axis. With counts, the compiler cannot tell which.
    fn thinned(&mut self, Value(x, mut shape): Value, axis: usize) -> Value {
        let always = self.random.usize(..shape[axis]);
        let signs =
            Tensor::from_fn(&[shape[axis]], |at| if at[0] == always || self.random.bool() { 1.0 } else { -1.0 });
        shape[axis] = signs.values.iter().filter(|&&sign| sign > 0.0).count();
        let w = &mut self.w;
        let mut signs = signs.store(w);
        if self.has_counts {
            // The input lies between -1 and 1.
            let small = node!(w, "Mul", [node!(w, "ReduceMax", ["x0"], keepdims = Int(0)), w.floats(&[], &[0.5])]);
            signs = node!(w, "Add", [signs, small]);
        }
        let is_kept = node!(w, "Greater", [signs, w.floats(&[], &[0.0])]);
        Value(node!(w, "Compress", [x, is_kept], axis = Int(axis as i64)), shape)
    }

    /// Some steps on counted axes. The result has a fixed shape again.
    fn counted(&mut self, x: Value, axis: usize) -> Value {
        let mut x = self.thinned(x, axis);
        if axis == 0 {
            x = self.convolve(x);
        } else if axis < 3 && self.random.bool() {
            let columns = self.random.usize(1..20);
            x.0 = node!(self.w, "MatMul", [x.0, self.constant(&[x.1[3], columns], 0.5)]);
            x.1[3] = columns;
        }
        if self.random.bool() {
            let other = (axis + self.random.usize(1..4)) % 4;
            x = self.thinned(x, other);
        }
        let mut order = [0, 1, 2, 3];
        self.random.shuffle(&mut order);
        let w = &mut self.w;
        let shuffled = node!(w, "Gather", [node!(w, "Shape", [x.0]), w.integers(&signed(&order))]);
        let sums =
            node!(w, "CumSum", [node!(w, "Reshape", [x.0, shuffled]), w.constant(DType::I64, &[], &[axis as i64])]);
        let shape = order.map(|axis| x.1[axis]);
        Value(node!(w, "Reshape", [sums, w.integers(&signed(&shape))]), shape)
    }

    fn extend(&mut self, x: Value) -> Value {
        let Value(name, mut shape) = x.clone();
        let axis = self.random.usize(..4);
        let name = match self.random.u8(..22) {
            0..=3 => return self.convolve(x),
            20 => return self.twins(x),
            21 => return self.counted(x, axis),
            4 | 5 => {
                let operator =
                    pick(&mut self.random, &["Relu", "Sigmoid", "Tanh", "HardSwish", "LeakyRelu", "Neg", "Gelu"]);
                node!(self.w, operator, [name])
            }
            6 | 7 => {
                let other = self.choose(|other| other.1 == shape && other.0 != name).unwrap_or(x).0;
                let operator = pick(&mut self.random, &["Add", "Add", "Sub", "Mul", "Max"]);
                if self.random.bool() {
                    node!(self.w, operator, [name, other])
                } else {
                    node!(self.w, operator, [other, name])
                }
            }
            8 | 9 => {
                let mut sizes = [1; 4];
                let axis = if self.random.bool() { 1 } else { axis };
                sizes[axis] = shape[axis];
                let operator = pick(&mut self.random, &["Add", "Mul", "Sub", "PRelu"]);
                node!(self.w, operator, [name, self.constant(&sizes, 1.0)])
            }
            10 => {
                let [scale, bias, mean] = [(); 3].map(|()| self.constant(&shape[1..2], 1.0));
                let variance = self.w.floats(&[shape[1] as i64], &vec![0.7; shape[1]]);
                node!(self.w, "BatchNormalization", [name, scale, bias, mean, variance])
            }
            11 | 12 => {
                let fits = |other: &Value| (0..4).all(|each| each == axis || other.1[each] == shape[each]);
                let other = self.choose(|other| fits(other) && other.0 != name).unwrap_or(x);
                shape[axis] += other.1[axis];
                node!(self.w, "Concat", [other.0, name], axis = Int(axis as i64))
            }
            13 => {
                let start = self.random.usize(..shape[axis]);
                let step = pick(&mut self.random, &[1, 2, -1]);
                shape[axis] = if step < 0 { start + 1 } else { (shape[axis] - start).div_ceil(step as usize) };
                let [start, end, axis, step] =
                    [start as i64, step * 9999, axis as i64, step].map(|one| self.w.integers(&[one]));
                node!(self.w, "Slice", [name, start, end, axis, step])
            }
            14 => {
                let mut order = [0, 1, 2, 3];
                self.random.shuffle(&mut order);
                shape = order.map(|axis| shape[axis]);
                node!(self.w, "Transpose", [name], perm = Ints(&signed(&order)))
            }
            15 => {
                self.random.shuffle(&mut shape);
                node!(self.w, "Reshape", [name, self.w.integers(&signed(&shape))])
            }
            16 => {
                let pads = [(); 4].map(|()| self.random.usize(..3));
                (shape[2], shape[3]) = (shape[2] + pads[0] + pads[2], shape[3] + pads[1] + pads[3]);
                let fill = self.w.floats(&[], &[pick(&mut self.random, &[0.0, 0.0, 0.5])]);
                node!(
                    self.w,
                    "Pad",
                    [name, self.w.integers(&signed(&[0, 0, pads[0], pads[1], 0, 0, pads[2], pads[3]])), fill]
                )
            }
            17 => {
                let depth = shape[3];
                let columns = self.random.usize(1..20);
                shape[3] = columns;
                node!(self.w, "MatMul", [name, self.constant(&[depth, columns], 0.5)])
            }
            _ => return self.idiom(x, axis),
        };
        Value(name, shape)
    }

    fn convolve(&mut self, Value(name, [batch, channels, height, width]): Value) -> Value {
        let groups = pick(&mut self.random, &[1, 1, 1, channels]);
        let outputs = if groups > 1 || self.random.bool() { channels } else { pick(&mut self.random, &[2, 16, 21]) };
        let size = pick(&mut self.random, &[1, 3, 3]);
        let stride = pick(&mut self.random, &[1, 1, 1, 2]);
        let bound = (3.0 / (channels / groups * size * size) as f32).sqrt();
        let pads = [size as i64 / 2; 4];
        let strides = [stride as i64; 2];
        let (operator, inputs, sizes) = match self.random.u8(..6) {
            0 => ("ConvTranspose", [channels, outputs / groups], [height, width].map(|side| (side - 1) * stride + 1)),
            _ => ("Conv", [outputs, channels / groups], [height, width].map(|side| side.div_ceil(stride))),
        };
        let weights = self.constant(&[inputs[0], inputs[1], size, size], bound);
        let bias = if self.random.bool() { self.constant(&[outputs], 1.0) } else { String::new() };
        let name = node!(
            self.w,
            operator,
            [name, weights, bias],
            pads = Ints(&pads),
            strides = Ints(&strides),
            group = Int(groups as i64)
        );
        Value(name, [batch, outputs, sizes[0], sizes[1]])
    }

    /// What exporters spell out in several nodes.
    fn idiom(&mut self, Value(x, mut shape): Value, axis: usize) -> Value {
        let w = &mut self.w;
        let axes = [axis as i64];
        let name = match self.random.u8(..7) {
            0 => node!(w, "Mul", [x, node!(w, "Sigmoid", [x])]),
            1 => {
                let curve = node!(w, "Erf", [node!(w, "Div", [x, w.floats(&[], &[std::f32::consts::SQRT_2])])]);
                node!(
                    w,
                    "Mul",
                    [node!(w, "Mul", [x, node!(w, "Add", [curve, w.floats(&[], &[1.0])])]), w.floats(&[], &[0.5])]
                )
            }
            2 => {
                let powers = node!(w, "Exp", [node!(w, "Sub", [x, node!(w, "ReduceMax", [x, w.integers(&axes)])])]);
                node!(w, "Div", [powers, node!(w, "ReduceSum", [powers, w.integers(&axes)])])
            }
            3 => {
                let centred = node!(w, "Sub", [x, node!(w, "ReduceMean", [x, w.integers(&axes)])]);
                let variance =
                    node!(w, "ReduceMean", [node!(w, "Pow", [centred, w.floats(&[], &[2.0])]), w.integers(&axes)]);
                node!(w, "Div", [centred, node!(w, "Sqrt", [node!(w, "Add", [variance, w.floats(&[], &[0.1])])])])
            }
            4 => {
                let [n, c, h, width] = shape.map(|size| size as i64);
                let joined = node!(w, "Concat", [x, node!(w, "Abs", [x])], axis = Int(1));
                let halves = node!(w, "Reshape", [joined, w.integers(&[n, 2, c, h, width])]);
                shape[1] *= 2;
                node!(
                    w,
                    "Reshape",
                    [node!(w, "Transpose", [halves], perm = Ints(&[0, 2, 1, 3, 4])), w.integers(&signed(&shape))]
                )
            }
            5 => {
                let operator = pick(&mut self.random, &["MaxPool", "AveragePool"]);
                node!(w, operator, [x], kernel_shape = Ints(&[3, 3]), pads = Ints(&[1; 4]))
            }
            _ => {
                (shape[2], shape[3]) = (2 * shape[2], 2 * shape[3]);
                let mode = Text(pick(&mut self.random, &["nearest", "linear"]));
                node!(w, "Resize", [x, "", w.floats(&[4], &[1.0, 1.0, 2.0, 2.0])], mode = mode)
            }
        };
        Value(name, shape)
    }
}
