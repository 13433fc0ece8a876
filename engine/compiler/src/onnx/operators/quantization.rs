//! Quantized operators. With constant scales they become the graph's own quantizing and dequantizing, which the
//! passes turn into integer kernels. With computed ones, products are those of `integer_products`.

use std::rc::Rc;

use edge_plan::Result;
use edge_vocabulary::{DType, Reduction, Unary};

use super::convolution::ConvAttributes;
use super::integer_products::{Bytes, integer_conv, integer_matmul, per_row};
use crate::graph::{Blocks, Codes, Constant, Grid, Size, Value};
use crate::onnx::call::Call;
use crate::onnx::operator::{Operator, one, several};

const IF_CONSTANT: &str = "On the integer kernels if the weights, scales and zero points are constant.";

const WIDE: &str = "Layers between 16-bit tensors run on the FP32 kernels.";

pub(super) const OPERATORS: &[Operator] = &[
    one("DequantizeLinear", dequantize),
    several("DynamicQuantizeLinear", |c| quantize_dynamically(c, c.input(0)?).map(Vec::from)),
    one("QLinearConv", linear_conv).note(IF_CONSTANT),
    one("QLinearMatMul", linear_matmul).note(IF_CONSTANT),
    one("QuantizeLinear", quantize).note(WIDE),
    one("com.microsoft.DequantizeLinear", dequantize),
    one("com.microsoft.QuantizeLinear", quantize).note(WIDE),
];

pub(super) fn range_of(dtype: DType) -> Result<(f32, f32)> {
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
        (run > 0 && !scales.is_empty() && !zeros.is_empty()).then_some(Codes { scales, zeros, run, blocks: None })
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
    let levels = parameters(c, &x, stated.unwrap_or(DType::U8))?.quantize(c, &x)?;
    match c.optional(2).and_then(Value::constant).filter(|zero| zero.is_nibbles).map(|zero| zero.dtype) {
        Some(DType::I8) => c.max(c.min(levels, 7.0)?, -8.0),
        Some(_) => c.min(levels, 15.0),
        None => Ok(levels),
    }
}

/// None unless the node dequantizes a constant matrix of bytes or nibbles in several blocks.
fn blocks_of_matrix(c: &Call) -> Result<Option<Blocks>> {
    let length = c.integer("block_size")?.unwrap_or(0).max(0) as usize;
    let matrix = c.input(0)?.constant().filter(|own| own.dims().len() == 2 && range_of(own.dtype).is_ok());
    let (Some(integers), Some(scales), 1..) = (matrix, c.input(1)?.constant(), length) else { return Ok(None) };
    let axis = c.axis(1, 2)?;
    let mut dims = integers.dims();
    dims[axis] = dims[axis].div_ceil(length);
    let zeros = match c.optional(2) {
        Some(zeros) => zeros.clone(),
        None => c.broadcast(&Constant::number(integers.dtype, 0.0).into(), &scales.layout.shape)?,
    };
    let zeros = zeros.constant().filter(|zeros| zeros.dims() == dims && scales.dims() == dims && dims[axis] > 1);
    Ok(zeros.map(|zeros| Blocks {
        integers: integers.clone(),
        scales: scales.clone(),
        zeros: zeros.clone(),
        axis,
        length,
    }))
}

fn dequantize(c: &Call) -> Result<Value> {
    let x = c.input(0)?;
    let mut result = parameters(c, x, x.dtype)?.dequantize(c, x)?;
    if let (Some(blocks), Some(constant)) = (blocks_of_matrix(c)?, result.constant()) {
        let mut constant = constant.clone();
        constant.codes = Some(Rc::new(Codes { scales: vec![f32::NAN], zeros: vec![0], run: 1, blocks: Some(blocks) }));
        result = constant.into();
    }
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
        let sums = integer_conv(c, Bytes::read(c, [0, 2])?, Bytes::read(c, [3, 5])?)?;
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
        return requantize(
            c,
            &integer_matmul(c, Bytes::read(c, [0, 2])?, Bytes::read(c, [3, 5])?)?,
            c.mul(per_row(c, c.input(1)?)?, c.input(4)?)?,
        );
    }
    result(c, &c.matmul(&real(c, 0, 0)?.0, &real(c, 3, 1)?.0)?, 6, DType::U8)
}

/// The bytes, the scale and the zero point that span a tensor's own range.
pub(super) fn quantize_dynamically(c: &Call, x: &Value) -> Result<[Value; 3]> {
    // Row by row at first, which threads can share.
    let extreme = |reduction| {
        let of_rows = c.reduce(reduction, x, &Vec::from_iter(x.rank().checked_sub(1)))?;
        c.reshape(&c.reduce(reduction, &of_rows, &Vec::from_iter(0..x.rank()))?, Vec::new())
    };
    let low = c.min(extreme(Reduction::Min)?, 0.0)?;
    let width = c.sub(c.max(extreme(Reduction::Max)?, 0.0)?, &low)?;
    let scale = c.select(&c.equal(&width, 0.0)?, 1.0, c.div(&width, 255.0)?)?;
    let zero = c.unary(Unary::Round, &c.clamp(&c.sub(0.0, c.div(low, &scale)?)?, 0.0, 255.0)?)?;
    // Rounding comes before the zero point is added, and this cannot tie again.
    let bytes = c.quantize(&c.add(c.unary(Unary::Round, &c.div(x, &scale)?)?, &zero)?, Grid::FLOAT)?;
    Ok([bytes, scale, c.cast(&zero, DType::U8)?])
}

/// What is left of a tensor once it has been quantized dynamically.
pub(super) fn round_dynamically(c: &Call, x: &Value) -> Result<Value> {
    let [bytes, scale, zero] = quantize_dynamically(c, x)?;
    Parameters { scale, zero }.dequantize(c, &bytes)
}

fn requantize(c: &Call, sums: &Value, input_scale: Value) -> Result<Value> {
    let scaled = c.mul(c.cast(sums, DType::F32)?, c.div(input_scale, c.input(6)?)?)?;
    to_grid(c, &scaled, c.input(7)?, c.input(7)?.dtype)
}
