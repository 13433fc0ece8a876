//! Quantized operators. With constant scales they become the graph's own quantizing and dequantizing, which the
//! passes turn into integer kernels. With computed ones they are exact, but run on the FP32 kernels.

use std::rc::Rc;

use edge_plan::Result;
use edge_vocabulary::{DType, Reduction, Unary};

use super::convolution::ConvAttributes;
use crate::graph::{Codes, Constant, Grid, Size, Value};
use crate::onnx::call::Call;
use crate::onnx::operator::{Operator, one, several};

const IN_FLOAT: &str = "Exact, on the FP32 kernels.";
const IF_CONSTANT: &str = "On the integer kernels if the weights, scales and zero points are constant.";

const WIDE: &str = "Layers between 16-bit tensors run on the FP32 kernels.";

/// This many products of two 8-bit differences add up exactly in a float32.
const EXACT_TERMS: usize = (1 << 24) / (255 * 255);

pub(super) const OPERATORS: &[Operator] = &[
    one("ConvInteger", |c| integer_conv(c, [0, 2], [1, 3])).note(IN_FLOAT),
    one("DequantizeLinear", dequantize),
    several("DynamicQuantizeLinear", |c| quantize_dynamically(c, c.input(0)?)),
    one("MatMulInteger", |c| integer_matmul(c, [0, 2], [1, 3])).note(IN_FLOAT),
    one("QLinearConv", linear_conv).note(IF_CONSTANT),
    one("QLinearMatMul", linear_matmul).note(IF_CONSTANT),
    one("QuantizeLinear", quantize).note(WIDE),
    one("com.microsoft.DequantizeLinear", dequantize),
    one("com.microsoft.QuantizeLinear", quantize).note(WIDE),
];

fn range_of(dtype: DType) -> Result<(f32, f32)> {
    match dtype {
        DType::U8 => Ok((0.0, 255.0)),
        DType::I8 => Ok((-128.0, 127.0)),
        _ => Err(error!(Unsupported, "it takes int8 or uint8 here, not {dtype}")),
    }
}

/// NaN gets the lowest level, as in ONNX Runtime.
fn to_grid(c: &Call, scaled: &Value, zero: &Value, dtype: DType) -> Result<Value> {
    ensure!(
        dtype.is_integer() && dtype.size() <= 2,
        Unsupported,
        "it quantizes to {dtype}, and integers of 8 and 16 bits are supported"
    );
    let lowest = dtype.limits().0 as f64;
    let level = c.add(c.unary(Unary::Round, scaled)?, c.cast(zero, DType::F32)?)?;
    c.cast(&c.select(&c.less(lowest, &level)?, &level, lowest)?, dtype)
}

/// A scale and a zero point, each either a scalar or spread over the data, ready to broadcast.
pub(super) struct Parameters {
    pub scale: Value,
    pub zero: Value,
}

impl Parameters {
    /// The two inputs from `index` on, along `axis` of a tensor of some rank if there are several. Without a zero
    /// point, the bytes have type `dtype`.
    pub fn read(c: &Call, index: usize, dtype: DType, (axis, rank): (usize, usize)) -> Result<Self> {
        Self::arranged(c, index, dtype, |values| c.along(values, axis, rank))
    }

    fn arranged(c: &Call, index: usize, dtype: DType, arrange: impl Fn(&Value) -> Result<Value>) -> Result<Self> {
        let zero = c.optional(index + 1).cloned().unwrap_or_else(|| Constant::number(dtype, 0.0).into());
        let spread =
            |values: &Value| if values.capacity() == 1 { c.reshape(values, Vec::new()) } else { arrange(values) };
        Ok(Self { scale: spread(&c.cast(c.input(index)?, DType::F32)?)?, zero: spread(&zero)? })
    }

    fn grid(&self) -> Option<Grid> {
        let scale = self.scale.scalar()?;
        let (low, _) = range_of(self.zero.dtype).ok()?;
        let zero = (self.zero.constant()?.uniform()? - f64::from(low)) as u8;
        (scale.is_normal() && scale > 0.0).then_some(Grid { scale, zero })
    }

    pub fn quantize(&self, c: &Call, x: &Value) -> Result<Value> {
        match self.grid() {
            Some(grid) => c.signed_as(&c.quantize(x, grid)?, self.zero.dtype),
            None => to_grid(c, &c.div(x, &self.scale)?, &self.zero, self.zero.dtype),
        }
    }

    pub fn dequantize(&self, c: &Call, x: &Value) -> Result<Value> {
        if let Some(grid) = self.grid().filter(|_| x.constant().is_none() && x.dtype == self.zero.dtype) {
            return c.dequantize(&c.unsigned(x)?, grid);
        }
        let result = c.mul(c.sub(c.cast(x, DType::F32)?, c.cast(&self.zero, DType::F32)?)?, &self.scale)?;
        Ok(match (result.constant(), self.codes(x)) {
            (Some(constant), Some(codes)) => {
                let mut constant = constant.clone();
                constant.codes = Some(Rc::new(codes));
                constant.into()
            }
            _ => result,
        })
    }

    /// For row-major weights. Whoever uses the codes checks them against the values.
    fn codes(&self, x: &Value) -> Option<Codes> {
        let scales = self.scale.constant()?.floats();
        let (low, _) = range_of(x.dtype).ok()?;
        let zeros: Vec<_> = self.zero.constant()?.floats().iter().map(|zero| (zero - low - 128.0) as i8).collect();
        let axis = self.scale.shape.iter().rposition(|&size| size != Size::ONE).map_or(0, |axis| axis + 1);
        let run = x.shape.get(axis..)?.iter().map(|size| size.capacity()).product();
        (run > 0 && !scales.is_empty() && !zeros.is_empty()).then_some(Codes { scales, zeros, run })
    }
}

/// Those of QuantizeLinear or DequantizeLinear: for the whole tensor, along the node's axis, or in blocks on it.
fn parameters(c: &Call, x: &Value, dtype: DType) -> Result<Parameters> {
    let block = c.integer("block_size")?.unwrap_or(0);
    let _axis = c.integer("axis")?;
    Parameters::arranged(c, 1, dtype, |values| {
        let axis = c.axis(1, x.rank())?;
        if block <= 0 {
            return c.along(values, axis, x.rank());
        }
        ensure!(values.rank() == x.rank(), InvalidModel, "its blocks of scales do not match the input");
        c.gather(values, &c.div(c.positions(x.shape[axis], 0, 1)?, block as f64)?, axis)
    })
}

fn quantize(c: &Call) -> Result<Value> {
    // The first concerns 8-bit floats, and the division is always done in float32, the widest type there is.
    c.irrelevant(&["saturate", "precision"]);
    let x = c.cast(c.input(0)?, DType::F32)?;
    let stated = c.dtype("output_dtype")?;
    parameters(c, &x, stated.unwrap_or(DType::U8))?.quantize(c, &x)
}

fn dequantize(c: &Call) -> Result<Value> {
    let x = c.input(0)?;
    let result = parameters(c, x, x.dtype)?.dequantize(c, x)?;
    c.dtype("output_dtype")?.map_or(Ok(result.clone()), |dtype| c.convert(&result, dtype))
}

/// The real numbers that an input and the two after it stand for, and their scale. Several scales lie along `axis`.
pub(super) fn real(c: &Call, index: usize, axis: usize) -> Result<(Value, Value)> {
    let x = c.input(index)?;
    range_of(x.dtype)?;
    let parameters = Parameters::read(c, index + 1, x.dtype, (axis, x.rank()))?;
    Ok((parameters.dequantize(c, x)?, parameters.scale))
}

/// Quantizes an operator's result with the scale at `index` and the zero point after it.
pub(super) fn result(c: &Call, y: &Value, index: usize, dtype: DType) -> Result<Value> {
    Parameters::read(c, index, dtype, (0, 0))?.quantize(c, y)
}

/// Whether all but the data is constant, and the data has one scale.
fn suits_integers(c: &Call) -> bool {
    (1..8).all(|index| {
        c.optional(index)
            .is_some_and(|input| input.constant().is_some() && (matches!(index, 3..6) || input.capacity() == 1))
    })
}

fn linear_conv(c: &Call) -> Result<Value> {
    let rank = c.input(0)?.rank();
    let scale = c.mul(c.input(1)?, c.along(c.input(4)?, 1, rank)?)?;
    let bias = c.optional(8).map(|bias| c.along(bias, 1, rank)).transpose()?;
    if !suits_integers(c) {
        let sums = integer_conv(c, [0, 2], [3, 5])?;
        return requantize(c, &bias.map_or(Ok(sums.clone()), |bias| c.add(&sums, bias))?, scale);
    }
    let (x, _) = real(c, 0, 0)?;
    let (weights, _) = real(c, 3, 0)?;
    let layer = ConvAttributes::new(c, &x, &weights)?;
    let y = layer.apply(c, &x, &layer.grouped(c, &weights)?)?;
    result(c, &bias.map_or(Ok(y.clone()), |bias| c.add(&y, c.mul(c.cast(&bias, DType::F32)?, scale)?))?, 6, DType::U8)
}

fn linear_matmul(c: &Call) -> Result<Value> {
    if !suits_integers(c) || c.input(3)?.rank() != 2 {
        return requantize(c, &integer_matmul(c, [0, 2], [3, 5])?, c.mul(per_row(c, c.input(1)?)?, c.input(4)?)?);
    }
    result(c, &c.matmul(&real(c, 0, 0)?.0, &real(c, 3, 1)?.0)?, 6, DType::U8)
}

/// The bytes, the scale and the zero point that span a tensor's own range.
fn quantize_dynamically(c: &Call, x: &Value) -> Result<Vec<Value>> {
    let extreme = |reduction| c.reshape(&c.reduce(reduction, x, &(0..x.rank()).collect::<Vec<_>>())?, Vec::new());
    let low = c.min(extreme(Reduction::Min)?, 0.0)?;
    let width = c.sub(c.max(extreme(Reduction::Max)?, 0.0)?, &low)?;
    let scale = c.select(&c.equal(&width, 0.0)?, 1.0, c.div(&width, 255.0)?)?;
    let zero = c.unary(Unary::Round, &c.clamp(&c.sub(0.0, c.div(low, &scale)?)?, 0.0, 255.0)?)?;
    Ok(vec![to_grid(c, &c.div(x, &scale)?, &zero, DType::U8)?, scale, c.cast(&zero, DType::U8)?])
}

/// What is left of a tensor once it has been quantized dynamically.
pub(super) fn round_dynamically(c: &Call, x: &Value) -> Result<Value> {
    let [bytes, scale, zero] = &quantize_dynamically(c, x)?[..] else { unreachable!("it gives three results") };
    Parameters { scale: scale.clone(), zero: zero.clone() }.dequantize(c, bytes)
}

fn requantize(c: &Call, sums: &Value, input_scale: Value) -> Result<Value> {
    let scaled = c.mul(c.cast(sums, DType::F32)?, c.div(input_scale, c.input(6)?)?)?;
    to_grid(c, &scaled, c.input(7)?, c.input(7)?.dtype)
}

/// An input less its zero point, as floats. `arrange` lines the zero point up with it.
fn centred(c: &Call, [data, zero]: [usize; 2], arrange: impl Fn(&Value) -> Result<Value>) -> Result<Value> {
    range_of(c.input(data)?.dtype)?;
    c.note("layers whose scales or weights are computed while running are exact, but use the FP32 kernels");
    let x = c.cast(c.input(data)?, DType::F32)?;
    c.optional(zero).map_or(Ok(x.clone()), |zero| c.sub(&x, arrange(&c.cast(zero, DType::F32)?)?))
}

fn per_row(c: &Call, values: &Value) -> Result<Value> {
    if values.rank() == 1 && values.shape[0] != Size::ONE { c.unsqueeze(values, 1) } else { Ok(values.clone()) }
}

/// Adds up, as integers, `part(start, length)` for the pieces of `0..size`.
fn exact_sum(c: &Call, size: usize, piece: usize, part: impl Fn(usize, usize) -> Result<Value>) -> Result<Value> {
    let exact = |start: usize| c.cast(&part(start, piece.min(size - start))?, DType::I32);
    (piece..size).step_by(piece).try_fold(exact(0)?, |sum, start| c.add(sum, exact(start)?))
}

fn integer_matmul(c: &Call, left: [usize; 2], right: [usize; 2]) -> Result<Value> {
    let a = centred(c, left, |zero| per_row(c, zero))?;
    let b = centred(c, right, |zero| Ok(zero.clone()))?;
    let across = crate::onnx::call::axis_in(-1, a.rank())?;
    let down = b.rank().saturating_sub(2);
    ensure!(b.shape.get(down) == Some(&a.shape[across]), InvalidModel, "its matrices' sizes do not match");
    exact_sum(c, c.fixed(a.shape[across])?, EXACT_TERMS, |start, length| {
        c.matmul(&c.narrow(&a, across, start, length)?, &c.narrow(&b, down, start, length)?)
    })
}

fn integer_conv(c: &Call, data: [usize; 2], weights: [usize; 2]) -> Result<Value> {
    let x = centred(c, data, |zero| c.reshape(zero, Vec::new()))?;
    let weights = centred(c, weights, |zero| c.along(zero, 0, x.rank()))?;
    let layer = ConvAttributes::new(c, &x, &weights)?;
    let weights = layer.grouped(c, &weights)?;
    let dims = c.dims(&weights)?;
    let channels = dims[2];
    let taps = dims[3..].iter().product::<usize>();
    ensure!(taps <= EXACT_TERMS, Unsupported, "its window has {taps} taps, and up to {EXACT_TERMS} are supported");

    let with_channels = |channels: &[Size]| [&x.shape[..1], channels, &x.shape[2..]].concat();
    let by_group = c.reshape(&x, with_channels(&[layer.groups.into(), channels.into()]))?;
    exact_sum(c, channels, EXACT_TERMS / taps, |start, length| {
        let part =
            c.reshape(&c.narrow(&by_group, 2, start, length)?, with_channels(&[(layer.groups * length).into()]))?;
        layer.apply(c, &part, &c.narrow(&weights, 2, start, length)?)
    })
}
