//! Products of bytes whose zero points may be computed while running, as dynamic quantization leaves them.
//!
//! With constant weights, the bytes go through an integer layer as they are, and the zero point's share is taken off its
//! results. The depth is cut into pieces whose sums a float32 holds exactly.

use edge_plan::Result;
use edge_vocabulary::DType;

use super::convolution::ConvAttributes;
use super::quantization::{Parameters, quantize_dynamically, range_of};
use crate::graph::{Constant, Grid, Size, Value};
use crate::onnx::call::{Call, axis_in};
use crate::onnx::operator::{Operator, one};

const IF_CONSTANT: &str = "On the integer kernels if the weights are constant, and otherwise exact on the FP32 ones.";

/// A float32 holds every whole number up to this.
const EXACT: usize = 1 << 24;

pub(super) const OPERATORS: &[Operator] = &[
    one("ConvInteger", |c| integer_conv(c, Bytes::read(c, [0, 2])?, Bytes::read(c, [1, 3])?)).note(IF_CONSTANT),
    one("MatMulInteger", |c| integer_matmul(c, Bytes::read(c, [0, 2])?, Bytes::read(c, [1, 3])?)).note(IF_CONSTANT),
    one("com.microsoft.DynamicQuantizeMatMul", |c| {
        let [values, scale, zero] = quantize_dynamically(c, c.input(0)?)?;
        scaled(c, integer_matmul(c, Bytes { values, zero }, Bytes::read(c, [1, 3])?)?, [&scale, c.input(2)?], 4)
    })
    .note(IF_CONSTANT),
    one("com.microsoft.MatMulIntegerToFloat", |c| {
        scaled(c, integer_matmul(c, Bytes::read(c, [0, 4])?, Bytes::read(c, [1, 5])?)?, [c.input(2)?, c.input(3)?], 6)
    })
    .note(IF_CONSTANT),
];

/// `bias` is an input's position.
fn scaled(c: &Call, sums: Value, [left, right]: [&Value; 2], bias: usize) -> Result<Value> {
    let product = c.mul(c.cast(&sums, DType::F32)?, c.mul(per_row(c, left)?, right)?)?;
    c.optional(bias).map_or(Ok(product.clone()), |bias| c.add(&product, bias))
}

pub(super) fn per_row(c: &Call, values: &Value) -> Result<Value> {
    if values.rank() == 1 && values.shape[0] != Size::ONE { c.unsqueeze(values, 1) } else { Ok(values.clone()) }
}

pub(super) struct Bytes {
    values: Value,
    zero: Value,
}

impl Bytes {
    /// From the positions of two inputs.
    pub fn read(c: &Call, [values, zero]: [usize; 2]) -> Result<Self> {
        let values = c.input(values)?.clone();
        range_of(values.dtype)?;
        let zero = c.optional(zero).cloned().unwrap_or_else(|| Constant::number(values.dtype, 0.0).into());
        ensure!(
            zero.dtype == values.dtype,
            InvalidModel,
            "a zero point is {}, and its tensor {}",
            zero.dtype,
            values.dtype
        );
        Ok(Self { values, zero })
    }

    fn with_zero(self, c: &Call, arrange: impl Fn(&Value) -> Result<Value>) -> Result<Self> {
        let zero = if self.zero.capacity() == 1 { c.reshape(&self.zero, Vec::new())? } else { arrange(&self.zero)? };
        Ok(Self { zero, ..self })
    }

    /// Less the zero point, as floats.
    fn centred(&self, c: &Call) -> Result<Value> {
        Parameters { scale: Constant::number(DType::F32, 1.0).into(), zero: self.zero.clone() }
            .dequantize(c, &self.values)
    }

    /// The values and the zero point as floats about the middle byte, which an integer layer can take.
    fn signed(&self, c: &Call) -> Result<[Value; 2]> {
        let signed = |bytes: &Value| c.dequantize(&c.unsigned(bytes)?, Grid::SIGNED);
        Ok([signed(&self.values)?, signed(&self.zero)?])
    }

    fn narrowed(&self, c: &Call, axis: usize, start: usize, length: usize) -> Result<Self> {
        Ok(Self { values: c.narrow(&self.values, axis, start, length)?, zero: self.zero.clone() })
    }
}

/// Weights `[outputs, channels, taps]`, if they are known.
struct Known {
    values: Vec<f32>,
    channels: usize,
    taps: usize,
}

impl Known {
    fn of(c: &Call, weights: &Value, [channels, taps]: [usize; 2]) -> Option<Self> {
        let known = weights.constant().filter(|_| weights.capacity() > 0);
        if known.is_none() {
            c.note("integer layers whose weights are computed while running are exact, but use the FP32 kernels");
        }
        known.map(|weights| Self { values: weights.floats(), channels, taps })
    }

    fn outputs(&self) -> impl Iterator<Item = &[f32]> {
        self.values.chunks(self.channels * self.taps)
    }

    /// The channels in a piece.
    fn piece(&self) -> usize {
        let is_exact =
            |piece: &[f32]| 255.0 * piece.iter().map(|weight| f64::from(weight.abs())).sum::<f64>() <= EXACT as f64;
        let mut lengths =
            std::iter::successors(Some(self.channels), |&length| (length > 1).then(|| length.div_ceil(2)));
        lengths.find(|length| self.outputs().all(|own| own.chunks(length * self.taps).all(is_exact))).unwrap_or(1)
    }

    /// For each output.
    fn sums(&self, start: usize, length: usize) -> Value {
        let sum = |own: &[f32]| own[start * self.taps..][..length * self.taps].iter().sum();
        Constant::from_floats(&self.outputs().map(sum).collect::<Vec<_>>()).into()
    }
}

/// So many products of any two 8-bit differences add up exactly.
const EXACT_TERMS: usize = EXACT / (255 * 255);

/// Adds up, as integers, `part(start, length)` for the pieces of `0..size`.
fn exact_sum(c: &Call, size: usize, piece: usize, part: impl Fn(usize, usize) -> Result<Value>) -> Result<Value> {
    let exact = |start: usize| c.exact_integers(&part(start, piece.min(size - start))?);
    (piece..size).step_by(piece).try_fold(exact(0)?, |sum, start| c.add(sum, exact(start)?))
}

pub(super) fn integer_matmul(c: &Call, left: Bytes, right: Bytes) -> Result<Value> {
    let left = left.with_zero(c, |zero| per_row(c, zero))?;
    let right = right.with_zero(c, |zero| Ok(zero.clone()))?.centred(c)?;
    let across = axis_in(-1, left.values.rank())?;
    let down = right.rank().saturating_sub(2);
    ensure!(
        right.shape.get(down) == Some(&left.values.shape[across]),
        InvalidModel,
        "its matrices' sizes do not match"
    );
    let depth = c.fixed(right.shape[down])?;
    let known = if right.rank() == 2 { Known::of(c, &c.swap_axes(&right, 0, 1)?, [depth, 1]) } else { None };
    exact_sum(c, depth, known.as_ref().map_or(EXACT_TERMS, Known::piece), |start, length| {
        let rows = left.narrowed(c, across, start, length)?;
        let weights = c.narrow(&right, down, start, length)?;
        let Some(known) = &known else { return c.matmul(&rows.centred(c)?, &weights) };
        let [values, zero] = rows.signed(c)?;
        c.sub(c.matmul(&values, &weights)?, c.mul(zero, known.sums(start, length))?)
    })
}

pub(super) fn integer_conv(c: &Call, data: Bytes, weights: Bytes) -> Result<Value> {
    let rank = data.values.rank();
    let data = data.with_zero(c, |zero| c.reshape(zero, Vec::new()))?;
    let weights = weights.with_zero(c, |zero| c.along(zero, 0, rank))?.centred(c)?;
    // Outside the image lies the zero point.
    let (layer, image) = ConvAttributes::new(c, &data.values, &weights)?.padding_first(c, &data.values, &data.zero)?;
    let weights = layer.grouped(c, &weights)?;
    let dims = c.dims(&weights)?;
    let channels = dims[2];
    let taps = dims[3..].iter().product::<usize>();
    ensure!(
        (1..=EXACT_TERMS).contains(&taps),
        Unsupported,
        "its window has {taps} taps, and up to {EXACT_TERMS} are supported"
    );

    let known = Known::of(c, &weights, [channels, taps]);
    let with_channels = |channels: &[Size]| [&image.shape[..1], channels, &image.shape[2..]].concat();
    let by_group = c.reshape(&image, with_channels(&[layer.groups.into(), channels.into()]))?;
    exact_sum(c, channels, known.as_ref().map_or(EXACT_TERMS / taps, Known::piece), |start, length| {
        let values =
            c.reshape(&c.narrow(&by_group, 2, start, length)?, with_channels(&[(layer.groups * length).into()]))?;
        let part = Bytes { values, zero: data.zero.clone() };
        let weights = c.narrow(&weights, 2, start, length)?;
        let Some(known) = &known else { return layer.apply(c, &part.centred(c)?, &weights) };
        let [values, zero] = part.signed(c)?;
        c.sub(layer.apply(c, &values, &weights)?, c.mul(zero, c.along(&known.sums(start, length), 1, rank)?)?)
    })
}
