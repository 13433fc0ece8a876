//! Recurrent layers, each run in both directions.

use edge_compiler::onnx::proto::{self, attribute_type};
use edge_tests::DType::{F32, I8, I32};
use edge_tests::{Float, Floats, Int, Tensor, Text, indices};

use crate::activations::{leaky, sigmoid};
use crate::case::{Case, Cases, Operand, apply, sum, tensor};
use crate::quantized::dynamic_grid;

pub const CASES: Cases = &[
    ("GRU", |c| gated_unit(c, false)),
    ("GRU", |c| gated_unit(c, true)),
    ("LSTM", long_memory),
    ("RNN", simple),
    ("com.microsoft.DynamicQuantizeLSTM", quantized_long_memory),
];

const STEPS: usize = 3;
const FEATURES: usize = 5;
const HIDDEN: usize = 4;

/// `recur!(c, [x, ...])` is `apply!` with the attributes that all the layers share.
macro_rules! recur {
    ($case:expr, $inputs:tt $($rest:tt)*) => {
        apply!($case, $inputs, hidden_size = Int(HIDDEN as i64), direction = Text("bidirectional") $($rest)*)
    };
}

/// The operands that every layer has.
struct Layer {
    x: Operand,
    input_weights: Operand,
    state_weights: Operand,
    /// Those for the input, then those for the state.
    biases: Operand,
    lengths: Operand,
    initial: Operand,
}

impl Layer {
    /// The second sequence of its batch ends early.
    fn new(c: &mut Case, gates: usize) -> Self {
        Self {
            x: c.floats(&[STEPS, 2, FEATURES]),
            input_weights: c.weights(&[2, gates * HIDDEN, FEATURES]),
            state_weights: c.weights(&[2, gates * HIDDEN, HIDDEN]),
            biases: c.weights(&[2, 2 * gates * HIDDEN]),
            lengths: c.constant(I32, tensor(&[2], &[3, 2])),
            initial: c.floats(&[2, 2, HIDDEN]),
        }
    }

    fn gates(&self) -> Gates<'_> {
        Gates { input_weights: &self.input_weights, state_weights: &self.state_weights, biases: &self.biases }
    }
}

struct Gates<'a> {
    input_weights: &'a Tensor,
    state_weights: &'a Tensor,
    biases: &'a Tensor,
}

impl Gates<'_> {
    fn input_term(&self, step: &Step, gate: usize, unit: usize) -> f64 {
        let row = gate * HIDDEN + unit;
        let product = sum(FEATURES, |k| self.input_weights.at(&[step.direction, row, k]) * step.x[k]);
        product + self.biases.at(&[step.direction, row])
    }

    fn state_term(&self, step: &Step, gate: usize, unit: usize, state: &[f64]) -> f64 {
        let row = gate * HIDDEN + unit;
        let product = sum(HIDDEN, |k| self.state_weights.at(&[step.direction, row, k]) * state[k]);
        product + self.biases.at(&[step.direction, self.biases.shape[1] / 2 + row])
    }

    fn total(&self, step: &Step, gate: usize, unit: usize) -> f64 {
        self.input_term(step, gate, unit) + self.state_term(step, gate, unit, &step.states[0])
    }
}

/// What one step of one sequence starts from.
struct Step {
    direction: usize,
    x: Vec<f64>,
    /// The hidden state, and then an LSTM's cell.
    states: Vec<Vec<f64>>,
}

/// Expects the hidden state of every step, then each final state. `advance` gives the next states of one unit.
fn unroll(c: &mut Case, x: &Tensor, lengths: &Tensor, initial: &[&Tensor], advance: &dyn Fn(&Step, usize) -> Vec<f64>) {
    let batch = x.shape[1];
    let mut history = Tensor::from_fn(&[STEPS, 2, batch, HIDDEN], |_| 0.0);
    let mut finals = vec![Vec::new(); initial.len()];
    for sequence in indices(&[2, batch]) {
        let direction = sequence[0];
        let item = sequence[1];
        let length = lengths.values[item] as usize;
        let mut states: Vec<_> = initial.iter().map(|state| state.line(&[direction, item, 0], 2)).collect();
        for count in 0..length {
            let time = if direction == 0 { count } else { length - 1 - count };
            let step = Step { direction, x: x.line(&[time, item, 0], 2), states: states.clone() };
            for unit in 0..HIDDEN {
                for (state, value) in states.iter_mut().zip(advance(&step, unit)) {
                    state[unit] = value;
                }
            }
            history.values[((2 * time + direction) * batch + item) * HIDDEN..][..HIDDEN].copy_from_slice(&states[0]);
        }
        for (values, state) in finals.iter_mut().zip(states) {
            values.extend(state);
        }
    }
    c.expect(history);
    for values in finals {
        c.expect(tensor(&[2, batch, HIDDEN], &values));
    }
}

fn simple(c: &mut Case) {
    let layer = Layer::new(c, 1);
    let Layer { x, input_weights, state_weights, biases, lengths, initial } = &layer;
    let slope = Floats(&[0.25]);
    recur!(c, [x, input_weights, state_weights, biases, lengths, initial], clip = Float(2.0), activation_alpha = slope);
    c.add_attribute(proto::Attribute {
        name: "activations".into(),
        r#type: attribute_type::STRINGS,
        strings: vec!["LeakyRelu".into(), "Tanh".into()],
        ..Default::default()
    });
    unroll(c, x, lengths, &[initial], &|step, unit| {
        let total = layer.gates().total(step, 0, unit).clamp(-2.0, 2.0);
        vec![if step.direction == 0 { leaky(total, 0.25) } else { total.tanh() }]
    });
}

fn gated_unit(c: &mut Case, resets_last: bool) {
    const UPDATE: usize = 0;
    const RESET: usize = 1;
    const CANDIDATE: usize = 2;
    let layer = Layer::new(c, 3);
    let Layer { x, input_weights, state_weights, biases, lengths, initial } = &layer;
    recur!(
        c,
        [x, input_weights, state_weights, biases, lengths, initial],
        linear_before_reset = Int(resets_last.into())
    );
    let gates = layer.gates();
    unroll(c, x, lengths, &[initial], &|step, unit| {
        let hidden = &step.states[0];
        let reset = |unit: usize| sigmoid(gates.total(step, RESET, unit));
        let remembered = if resets_last {
            reset(unit) * gates.state_term(step, CANDIDATE, unit, hidden)
        } else {
            let faded: Vec<f64> = (0..HIDDEN).map(|unit| reset(unit) * hidden[unit]).collect();
            gates.state_term(step, CANDIDATE, unit, &faded)
        };
        let candidate = (gates.input_term(step, CANDIDATE, unit) + remembered).tanh();
        let update = sigmoid(gates.total(step, UPDATE, unit));
        vec![(1.0 - update) * candidate + update * hidden[unit]]
    });
}

/// The next hidden state and cell of one unit of an LSTM.
fn remember(gates: &Gates, peepholes: &Tensor, step: &Step, unit: usize) -> Vec<f64> {
    const INPUT: usize = 0;
    const OUTPUT: usize = 1;
    const FORGET: usize = 2;
    const CANDIDATE: usize = 3;
    let opening = |gate: usize, cell: f64| {
        sigmoid(gates.total(step, gate, unit) + peepholes.at(&[step.direction, gate * HIDDEN + unit]) * cell)
    };
    let old = step.states[1][unit];
    let cell = opening(FORGET, old) * old + opening(INPUT, old) * gates.total(step, CANDIDATE, unit).tanh();
    vec![opening(OUTPUT, cell) * cell.tanh(), cell]
}

fn long_memory(c: &mut Case) {
    let layer = Layer::new(c, 4);
    let Layer { x, input_weights, state_weights, biases, lengths, initial } = &layer;
    let cell = c.floats(&initial.shape);
    let peepholes = c.weights(&[2, 3 * HIDDEN]);
    recur!(c, [x, input_weights, state_weights, biases, lengths, initial, cell, peepholes]);
    unroll(c, x, lengths, &[initial, &cell], &|step, unit| remember(&layer.gates(), &peepholes, step, unit));
}

/// The values after a round trip through bytes.
fn coarsened(values: &[f64]) -> Vec<f64> {
    let (scale, zero) = dynamic_grid(values);
    values.iter().map(|value| (((value / scale).round_ties_even() + zero).clamp(0.0, 255.0) - zero) * scale).collect()
}

/// Its weights are transposed bytes. It rounds its whole input once, and the hidden state before each step. The batch
/// is one, because the sequences of a batch would share the state's scale.
fn quantized_long_memory(c: &mut Case) {
    let x = c.floats(&[STEPS, 1, FEATURES]);
    let [input_bytes, state_bytes] = [FEATURES, HIDDEN].map(|depth| {
        let values = c.draw_integers(&[2, depth, 4 * HIDDEN], -60..=60);
        c.constant(I8, values)
    });
    let scales = c.constant(F32, tensor(&[2], &[0.011_f32, 0.017]));
    let zeros = c.constant(I8, tensor(&[2], &[0, 0]));
    let biases = c.weights(&[2, 8 * HIDDEN]);
    let hidden = c.floats(&[2, 1, HIDDEN]);
    let cell = c.floats(&[2, 1, HIDDEN]);
    let peepholes = c.weights(&[2, 3 * HIDDEN]);
    recur!(c, [x, input_bytes, state_bytes, biases, "", hidden, cell, peepholes, scales, zeros, scales, zeros]);
    let real = |bytes: &Tensor| {
        Tensor::from_fn(&[2, 4 * HIDDEN, bytes.shape[1]], |i| bytes.at(&[i[0], i[2], i[1]]) * scales.values[i[0]])
    };
    let gates = Gates { input_weights: &real(&input_bytes), state_weights: &real(&state_bytes), biases: &biases };
    let coarse_x = tensor(&x.shape, &coarsened(&x.values));
    unroll(c, &coarse_x, &tensor(&[1], &[STEPS as f64]), &[&hidden, &cell], &|step, unit| {
        let states = vec![coarsened(&step.states[0]), step.states[1].clone()];
        remember(&gates, &peepholes, &Step { direction: step.direction, x: step.x.clone(), states }, unit)
    });
}
