//! Quantised operators. They are exact, but run on the FP32 kernels.

use edge_kernels_cpu::DType;
use edge_kernels_cpu::map::Unary;
use edge_kernels_cpu::reduce::Reduction;
use edge_plan::Result;

use super::convolution::Layer;
use super::{Call, Operator, one, several};
use crate::graph::{Constant, Op, Size, Value};

const IN_FLOAT: &str = "Exact, on the FP32 kernels.";

/// This many products of two 8-bit differences add up exactly in a float32.
const EXACT_TERMS: usize = (1 << 24) / (255 * 255);

pub(super) const OPERATORS: &[Operator] = &[
    one("ConvInteger", |c| integer_conv(c, [0, 2], [1, 3])).note(IN_FLOAT),
    one("DequantizeLinear", dequantize).note("The layers between these run on the FP32 kernels."),
    several("DynamicQuantizeLinear", quantize_dynamically),
    one("MatMulInteger", |c| integer_matmul(c, [0, 2], [1, 3])).note(IN_FLOAT),
    one("QLinearConv", |c| {
        let sums = integer_conv(c, [0, 2], [3, 5])?;
        let sums = c.optional(8).map_or(Ok(sums.clone()), |bias| c.add(&sums, c.along(bias, 1, sums.rank())?))?;
        requantize(c, &sums, c.mul(c.input(1)?, c.along(c.input(4)?, 1, sums.rank())?)?)
    })
    .note(IN_FLOAT),
    one("QLinearMatMul", |c| {
        requantize(c, &integer_matmul(c, [0, 2], [3, 5])?, c.mul(per_row(c, c.input(1)?)?, c.input(4)?)?)
    })
    .note(IN_FLOAT),
    one("QuantizeLinear", quantize),
];

fn range_of(dtype: DType) -> Result<(f32, f32)> {
    match dtype {
        DType::U8 => Ok((0.0, 255.0)),
        DType::I8 => Ok((-128.0, 127.0)),
        _ => Err(error!(Unsupported, "it quantises to {dtype}, and int8 and uint8 are supported")),
    }
}

fn to_grid(c: &Call, scaled: &Value, zero: &Value, dtype: DType) -> Result<Value> {
    let (low, high) = range_of(dtype)?;
    c.cast(&c.clamp(&c.add(c.unary(Unary::Round, scaled)?, c.cast(zero, DType::F32)?)?, low, high)?, dtype)
}

/// The floats that `to_grid` cast, if `x` came from it: they are the same numbers, with no trip through bytes.
fn as_floats(c: &Call, x: &Value) -> Result<Value> {
    let behind = |value: &Value, wanted: &dyn Fn(&Op) -> bool| {
        c.producer(value).filter(|(op, _)| wanted(op)).map(|(_, inputs)| inputs)
    };
    let on_grid = || {
        let clamped = behind(x, &|op| matches!(op, Op::Cast))?.remove(0);
        let range = range_of(x.dtype).ok()?;
        let sum = behind(
            &clamped,
            &|op| matches!(op, Op::Unary(clamp) if clamp.kind == Unary::Clamp && (clamp.alpha, clamp.beta) == range),
        )?;
        let terms = behind(&sum[0], &|op| matches!(op, Op::Binary(edge_kernels_cpu::map::Binary::Add)))?;
        behind(&terms[0], &|op| matches!(op, Op::Unary(function) if function.kind == Unary::Round))?;
        (terms[1].scalar()?.fract() == 0.0).then_some(clamped)
    };
    c.note("quantised layers are computed in float32");
    on_grid().map_or_else(|| c.cast(x, DType::F32), Ok)
}

/// Spreads a scale or a zero point over `x`: for the whole tensor, along the node's axis, or in blocks on it.
fn spread(c: &Call, values: &Value, x: &Value) -> Result<Value> {
    let (block, _axis) = (c.integer("block_size")?.unwrap_or(0), c.integer("axis")?);
    if values.capacity() == 1 {
        return c.reshape(values, Vec::new());
    }
    let axis = c.axis(1, x.rank())?;
    if block <= 0 {
        return c.along(values, axis, x.rank());
    }
    ensure!(values.rank() == x.rank(), InvalidModel, "its blocks of scales do not match the input");
    c.gather(values, &c.div(c.positions(x.shape[axis], 0, 1)?, block as f64)?, axis)
}

fn quantize(c: &Call) -> Result<Value> {
    // The first concerns 8-bit floats, and the division is always done in float32, the widest type there is.
    c.irrelevant(&["saturate", "precision"]);
    let (x, stated) = (c.cast(c.input(0)?, DType::F32)?, c.dtype("output_dtype")?);
    let zero = c.optional(2).cloned().unwrap_or_else(|| Constant::number(stated.unwrap_or(DType::U8), 0.0).into());
    to_grid(c, &c.div(&x, spread(c, &c.cast(c.input(1)?, DType::F32)?, &x)?)?, &spread(c, &zero, &x)?, zero.dtype)
}

fn dequantize(c: &Call) -> Result<Value> {
    let x = as_floats(c, c.input(0)?)?;
    let centred = c.optional(2).map_or(Ok(x.clone()), |zero| c.sub(&x, spread(c, &c.cast(zero, DType::F32)?, &x)?))?;
    let result = c.mul(centred, spread(c, c.input(1)?, &x)?)?;
    c.dtype("output_dtype")?.map_or(Ok(result.clone()), |dtype| c.convert(&result, dtype))
}

fn quantize_dynamically(c: &Call) -> Result<Vec<Value>> {
    let x = c.input(0)?;
    let extreme = |reduction| c.reshape(&c.reduce(reduction, x, &(0..x.rank()).collect::<Vec<_>>())?, Vec::new());
    let low = c.min(extreme(Reduction::Min)?, 0.0)?;
    let width = c.sub(c.max(extreme(Reduction::Max)?, 0.0)?, &low)?;
    let scale = c.select(&c.equal(&width, 0.0)?, 1.0, c.div(&width, 255.0)?)?;
    let zero = c.unary(Unary::Round, &c.clamp(&c.sub(0.0, c.div(low, &scale)?)?, 0.0, 255.0)?)?;
    Ok(vec![to_grid(c, &c.div(x, &scale)?, &zero, DType::U8)?, scale, c.cast(&zero, DType::U8)?])
}

fn requantize(c: &Call, sums: &Value, input_scale: Value) -> Result<Value> {
    let scaled = c.mul(c.cast(sums, DType::F32)?, c.div(input_scale, c.input(6)?)?)?;
    to_grid(c, &scaled, c.input(7)?, c.input(7)?.dtype)
}

/// An input less its zero point, as floats. `arrange` lines the zero point up with it.
fn centred(c: &Call, [data, zero]: [usize; 2], arrange: impl Fn(&Value) -> Result<Value>) -> Result<Value> {
    range_of(c.input(data)?.dtype)?;
    let x = as_floats(c, c.input(data)?)?;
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
    let (a, b) = (centred(c, left, |zero| per_row(c, zero))?, centred(c, right, |zero| Ok(zero.clone()))?);
    let (across, down) = (crate::onnx::call::axis_in(-1, a.rank())?, b.rank().saturating_sub(2));
    ensure!(b.shape.get(down) == Some(&a.shape[across]), InvalidModel, "its matrices' sizes do not match");
    exact_sum(c, c.fixed(a.shape[across])?, EXACT_TERMS, |start, length| {
        c.matmul(&c.narrow(&a, across, start, length)?, &c.narrow(&b, down, start, length)?)
    })
}

fn integer_conv(c: &Call, data: [usize; 2], weights: [usize; 2]) -> Result<Value> {
    let x = centred(c, data, |zero| c.reshape(zero, Vec::new()))?;
    let weights = centred(c, weights, |zero| c.along(zero, 0, x.rank()))?;
    let layer = Layer::new(c, &x, &weights)?;
    let weights = layer.grouped(c, &weights)?;
    let dims = c.dims(&weights)?;
    let (channels, taps) = (dims[2], dims[3..].iter().product::<usize>());
    ensure!(taps <= EXACT_TERMS, Unsupported, "its window has {taps} taps, and up to {EXACT_TERMS} are supported");

    let with_channels = |channels: &[Size]| [&x.shape[..1], channels, &x.shape[2..]].concat();
    let by_group = c.reshape(&x, with_channels(&[layer.groups.into(), channels.into()]))?;
    exact_sum(c, channels, EXACT_TERMS / taps, |start, length| {
        let part =
            c.reshape(&c.narrow(&by_group, 2, start, length)?, with_channels(&[(layer.groups * length).into()]))?;
        layer.apply(c, &part, &c.narrow(&weights, 2, start, length)?)
    })
}
