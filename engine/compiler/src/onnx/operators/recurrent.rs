//! Recurrent layers, as a loop over their sequence. The inputs' share of every gate is one product up front.

use edge_plan::Result;
use edge_vocabulary::{Binary, DType, Function, Unary};

use super::loops::always;
use super::quantization::round_dynamically;
use crate::graph::{Constant, Size, Trip, Value};
use crate::onnx::call::Call;
use crate::onnx::operator::{Operator, several};

/// A fixed sequence that is no longer is unrolled, which spares its steps the work of a loop, and lets a GPU run them.
const LONGEST_UNROLLED: i64 = 256;

pub(super) const OPERATORS: &[Operator] = &[
    several("GRU", |c| layer(c, &["Sigmoid", "Tanh"], 1, gru, Matrices::of(c)?)),
    several("LSTM", |c| layer(c, LSTM_ACTIVATIONS, 2, lstm, Matrices::of(c)?)),
    several("RNN", |c| layer(c, &["Tanh"], 1, rnn, Matrices::of(c)?)),
    several("com.microsoft.DynamicQuantizeLSTM", |c| layer(c, LSTM_ACTIVATIONS, 2, lstm, Matrices::quantized(c)?))
        .note("It rounds its input and its state as ONNX Runtime does, and runs on the FP32 kernels."),
];

const LSTM_ACTIVATIONS: &[&str] = &["Sigmoid", "Tanh", "Tanh"];

/// A layer's weights, as `[directions, gates * hidden, depth]`.
struct Matrices {
    of_input: Value,
    of_state: Value,
    /// What they multiply is first quantized to its own range.
    are_dynamic: bool,
}

impl Matrices {
    fn of(c: &Call) -> Result<Self> {
        Ok(Self { of_input: c.input(1)?.clone(), of_state: c.input(2)?.clone(), are_dynamic: false })
    }

    /// These are stored transposed, with a scale for each direction or for each of its columns.
    fn quantized(c: &Call) -> Result<Self> {
        c.note("dynamically quantized recurrent layers use the FP32 kernels");
        let matrix = |index: usize, parameters: usize| {
            let spread = |index: usize| c.widen(c.input(index)?, c.input(index)?.rank().min(1), 3);
            let centred = c.sub(c.cast(c.input(index)?, DType::F32)?, c.cast(&spread(parameters + 1)?, DType::F32)?)?;
            c.swap_axes(&c.mul(centred, spread(parameters)?)?, 1, 2)
        };
        Ok(Self { of_input: matrix(1, 8)?, of_state: matrix(2, 10)?, are_dynamic: true })
    }
}

fn product(c: &Call, x: &Value, matrix: &Value, is_dynamic: bool) -> Result<Value> {
    c.matmul(&if is_dynamic { round_dynamically(c, x)? } else { x.clone() }, matrix)
}

/// One direction of a layer.
struct Cell<'a> {
    direction: usize,
    hidden: usize,
    /// `[hidden, gates * hidden]`, and its bias.
    recurrence: Value,
    recurrence_bias: Value,
    activations: &'a [Activation],
    clip: Option<f32>,
    is_dynamic: bool,
}

/// From one time step's share of the gates and the states, to the next states.
type Advance = fn(&Call, &Cell, &Value, &[Value]) -> Result<Vec<Value>>;

pub(super) struct Activation {
    name: String,
    alpha: f32,
    beta: f32,
}

fn activations(c: &Call, defaults: &[&str], directions: usize) -> Result<Vec<Activation>> {
    let names =
        c.texts("activations")?.unwrap_or_else(|| defaults.repeat(directions).into_iter().map(String::from).collect());
    ensure!(names.len() >= defaults.len() * directions, InvalidModel, "it has too few activations");
    let mut alphas = c.floats("activation_alpha")?.unwrap_or_default().into_iter();
    let mut betas = c.floats("activation_beta")?.unwrap_or_default().into_iter();
    Ok(names.iter().map(|name| Activation::new(name, || alphas.next(), || betas.next())).collect())
}

impl Activation {
    /// It asks for an alpha and a beta only if it has use for one.
    pub fn new(name: &str, alpha: impl FnOnce() -> Option<f32>, beta: impl FnOnce() -> Option<f32>) -> Self {
        let name = name.to_lowercase();
        let (default_alpha, default_beta) = match &*name {
            "affine" => (Some(1.0), Some(0.0)),
            "scaledtanh" | "parametricsoftplus" => (Some(1.0), Some(1.0)),
            "hardsigmoid" => (Some(0.2), Some(0.5)),
            "leakyrelu" => (Some(0.01), None),
            "thresholdedrelu" | "elu" => (Some(1.0), None),
            _ => (None, None),
        };
        Self {
            name,
            alpha: default_alpha.map_or(0.0, |default| alpha().unwrap_or(default)),
            beta: default_beta.map_or(0.0, |default| beta().unwrap_or(default)),
        }
    }

    pub fn apply(&self, c: &Call, x: &Value) -> Result<Value> {
        let alpha = f64::from(self.alpha);
        let beta = f64::from(self.beta);
        let plain = |kind| c.unary(Function::new(kind, self.alpha, self.beta), x);
        match &*self.name {
            "relu" => c.clamp(x, 0.0, f32::INFINITY),
            "tanh" => plain(Unary::Tanh),
            "sigmoid" => plain(Unary::Sigmoid),
            "leakyrelu" => plain(Unary::LeakyRelu),
            "hardsigmoid" => plain(Unary::HardSigmoid),
            "elu" => plain(Unary::Elu),
            "softplus" => plain(Unary::Softplus),
            "affine" => c.add(c.mul(x, alpha)?, beta),
            "scaledtanh" => c.mul(c.unary(Unary::Tanh, &c.mul(x, beta)?)?, alpha),
            "parametricsoftplus" => c.mul(c.unary(Unary::Softplus, &c.mul(x, beta)?)?, alpha),
            "thresholdedrelu" => c.select(&c.less(x, alpha)?, 0.0, x),
            "softsign" => c.div(x, c.add(c.abs(x)?, 1.0)?),
            name => Err(error!(Unsupported, "its activation {name:?} is not supported")),
        }
    }
}

impl Cell<'_> {
    fn activate(&self, c: &Call, which: usize, x: &Value) -> Result<Value> {
        self.activations[which].apply(c, &self.clip.map_or(Ok(x.clone()), |limit| c.clamp(x, -limit, limit))?)
    }

    /// `count` gates from gate `first` on, along the last axis.
    fn gates(&self, c: &Call, all: &Value, first: usize, count: usize) -> Result<Value> {
        c.narrow(all, all.rank().saturating_sub(1), first * self.hidden, count * self.hidden)
    }

    /// The state's share of some gates.
    fn recur(&self, c: &Call, state: &Value, first: usize, count: usize) -> Result<Value> {
        c.add(
            product(c, state, &self.gates(c, &self.recurrence, first, count)?, self.is_dynamic)?,
            self.gates(c, &self.recurrence_bias, first, count)?,
        )
    }
}

fn rnn(c: &Call, cell: &Cell, x: &Value, states: &[Value]) -> Result<Vec<Value>> {
    Ok(vec![cell.activate(c, 0, &c.add(cell.recur(c, &states[0], 0, 1)?, x)?)?])
}

fn gru(c: &Call, cell: &Cell, x: &Value, states: &[Value]) -> Result<Vec<Value>> {
    let hidden = &states[0];
    let both = cell.activate(c, 0, &c.add(cell.recur(c, hidden, 0, 2)?, cell.gates(c, x, 0, 2)?)?)?;
    let update = cell.gates(c, &both, 0, 1)?;
    let reset = cell.gates(c, &both, 1, 1)?;
    let recalled = if c.flag("linear_before_reset", false)? {
        c.mul(cell.recur(c, hidden, 2, 1)?, reset)?
    } else {
        cell.recur(c, &c.mul(hidden, reset)?, 2, 1)?
    };
    let candidate = cell.activate(c, 1, &c.add(recalled, cell.gates(c, x, 2, 1)?)?)?;
    Ok(vec![c.add(c.mul(c.sub(1.0, &update)?, candidate)?, c.mul(update, hidden)?)?])
}

fn lstm(c: &Call, cell: &Cell, x: &Value, states: &[Value]) -> Result<Vec<Value>> {
    let sums = c.add(cell.recur(c, &states[0], 0, 4)?, x)?;
    // The gates are in the order input, output, forget, and so are their peepholes.
    let gate = |index: usize, memory: &Value| {
        let sum = cell.gates(c, &sums, index, 1)?;
        let Some(peepholes) = c.optional(7) else { return cell.activate(c, 0, &sum) };
        cell.activate(
            c,
            0,
            &c.add(sum, c.mul(memory, cell.gates(c, &c.narrow(peepholes, 0, cell.direction, 1)?, index, 1)?)?)?,
        )
    };
    let input = gate(0, &states[1])?;
    let forget = if c.flag("input_forget", false)? { c.sub(1.0, &input)? } else { gate(2, &states[1])? };
    let memory =
        c.add(c.mul(forget, &states[1])?, c.mul(input, cell.activate(c, 1, &cell.gates(c, &sums, 3, 1)?)?)?)?;
    Ok(vec![c.mul(gate(1, &memory)?, cell.activations[2].apply(c, &memory)?)?, memory])
}

fn layer(
    c: &Call,
    default_activations: &[&str],
    state_count: usize,
    advance: Advance,
    matrices: Matrices,
) -> Result<Vec<Value>> {
    let batch_first = c.flag("layout", false)?;
    let turned = |x: &Value| if batch_first { c.swap_axes(x, 0, 1) } else { Ok(x.clone()) };
    let reversals: &[bool] =
        c.choice("direction", &[("forward", &[false][..]), ("reverse", &[true]), ("bidirectional", &[false, true])])?;
    let x = turned(c.input(0)?)?;
    let Matrices { of_input: weights, of_state: recurrences, are_dynamic } = &matrices;
    let (&[length, batch, _], &[_, width, hidden]) = (&x.shape[..], &c.dims(recurrences)?[..]) else {
        return Err(error!(InvalidModel, "its input or its weights do not have three axes"));
    };
    ensure!(
        c.positive("hidden_size", Some(hidden as i64))? == hidden,
        InvalidModel,
        "its hidden_size is not its weights' {hidden}"
    );
    let activations = activations(c, default_activations, reversals.len())?;
    let zeros = |shape: &[Size]| c.broadcast(&Constant::number(x.dtype, 0.0).into(), shape);

    let mut sequences = Vec::new();
    let mut finals = vec![Vec::new(); state_count];
    for (direction, &reversed) in reversals.iter().enumerate() {
        let own = |stacked: &Value| c.squeeze(&c.narrow(stacked, 0, direction, 1)?, &[0]);
        let biases = c.optional(3).map_or_else(|| zeros(&[(2 * width).into()]), own)?;
        let projected =
            c.add(product(c, &x, &c.swap_axes(&own(weights)?, 0, 1)?, *are_dynamic)?, c.narrow(&biases, 0, 0, width)?)?;
        let cell = Cell {
            direction,
            hidden,
            recurrence: c.swap_axes(&own(recurrences)?, 0, 1)?,
            recurrence_bias: c.narrow(&biases, 0, width, width)?,
            activations: &activations[direction * default_activations.len()..],
            clip: c.optional_float("clip")?,
            is_dynamic: *are_dynamic,
        };
        let initial = |index: usize| {
            c.optional(5 + index).map_or_else(|| zeros(&[batch, hidden.into()]), |given| own(&turned(given)?))
        };
        let states = (0..state_count).map(initial).collect::<Result<Vec<_>>>()?;
        let step = |trip: Size, states: &[Value]| {
            let time = if reversed { c.size(Binary::Sub, c.size(Binary::Sub, length, Size::ONE), trip) } else { trip };
            let next = advance(c, &cell, &c.squeeze(&c.slice_axis(&projected, 0, time, Size::ONE, 1)?, &[0])?, states)?;
            // Past its own length, a sequence keeps its states and gives zeros.
            let lengths = c.optional(4).filter(|lengths| {
                lengths.constant().is_none_or(|known| known.integers().iter().any(|&own| own <= time.upper_bound()))
            });
            let is_running =
                |lengths: &Value| c.less(c.sizes_tensor(&[time])?, c.along(&c.cast(lengths, DType::I64)?, 0, 2)?);
            let running = lengths.map(is_running).transpose()?;
            let unless_ended = |new: &Value, old: &Value| {
                running.as_ref().map_or(Ok(new.clone()), |running| c.select(running, new, old))
            };
            Ok(Trip {
                carried: next.iter().zip(states).map(|(new, old)| unless_ended(new, old)).collect::<Result<_>>()?,
                rows: vec![unless_ended(&next[0], &zeros(&[])?)?],
            })
        };
        let (states, outputs) = over_time(c, length, states, reversed, &step)?;
        sequences.push(c.unsqueeze(&outputs, 1)?);
        for (all, state) in finals.iter_mut().zip(&states) {
            all.push(c.unsqueeze(state, 0)?);
        }
    }
    let sequence = c.transpose(&c.concat(&sequences, 1)?, if batch_first { &[2, 0, 1, 3] } else { &[0, 1, 2, 3] })?;
    [Ok(sequence)].into_iter().chain(finals.iter().map(|all| turned(&c.concat(all, 0)?))).collect()
}

/// The last states, and the one row that each step gives, in the order of time.
fn over_time(
    c: &Call,
    length: Size,
    mut states: Vec<Value>,
    reversed: bool,
    step: &dyn Fn(Size, &[Value]) -> Result<Trip>,
) -> Result<(Vec<Value>, Value)> {
    if let Some(length) = length.fixed().filter(|length| (1..=LONGEST_UNROLLED).contains(length)) {
        let mut rows = Vec::new();
        for trip in 0..length {
            let next = step(Size::of(trip), &states)?;
            rows.push(c.unsqueeze(&next.rows[0], 0)?);
            states = next.carried;
        }
        if reversed {
            rows.reverse();
        }
        return Ok((states, c.concat(&rows, 0)?));
    }
    states.insert(0, always());
    let Trip { carried, rows } = c.iterate(&c.trips(Some(length))?, &states, &mut |trip, present| {
        let mut next = step(trip, &present[1..])?;
        next.carried.insert(0, always());
        Ok(next)
    })?;
    Ok((carried[1..].to_vec(), if reversed { c.reverse(&rows[0], 0)? } else { rows[0].clone() }))
}
