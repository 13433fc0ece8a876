//! The operators that ONNX Runtime's quantizer adds to a QOperator graph. Each is its float twin between a
//! dequantization and a quantization.

use edge_plan::Result;
use edge_vocabulary::{Binary, DType, Function, Reduction, Unary};

use super::quantization::{Parameters, real, result};
use super::{linear, normalization, pooling};
use crate::graph::Value;
use crate::onnx::call::{Call, required};
use crate::onnx::operator::{Operator, one};

pub(super) const OPERATORS: &[Operator] = &[
    one("com.microsoft.QGemm", gemm),
    one("com.microsoft.QLinearAdd", |c| of_two(c, Binary::Add)),
    one("com.microsoft.QLinearAveragePool", |c| of_image(c, |x| pooling::average(c, x))),
    one("com.microsoft.QLinearConcat", concat),
    one("com.microsoft.QLinearGlobalAveragePool", |c| of_image(c, |x| pooling::global(c, x, Reduction::Mean))),
    one("com.microsoft.QLinearLeakyRelu", |c| {
        of_one(c, |x| c.unary(Function::new(Unary::LeakyRelu, c.float("alpha", 0.01)?, 0.0), x))
    }),
    one("com.microsoft.QLinearMul", |c| of_two(c, Binary::Mul)),
    one("com.microsoft.QLinearSigmoid", |c| of_one(c, |x| c.unary(Unary::Sigmoid, x))),
    one("com.microsoft.QLinearSoftmax", |c| {
        of_one(c, |x| normalization::softmax(c, x, required(c.integer("opset")?, "opset")?, false))
    }),
    one("com.microsoft.QLinearWhere", |c| {
        result(c, &c.select(c.input(0)?, real(c, 1, 0)?.0, real(c, 4, 0)?.0)?, 7, c.input(1)?.dtype)
    }),
];

fn of_one(c: &Call, function: impl Fn(&Value) -> Result<Value>) -> Result<Value> {
    result(c, &function(&real(c, 0, 0)?.0)?, 3, c.input(0)?.dtype)
}

fn of_two(c: &Call, function: Binary) -> Result<Value> {
    result(c, &c.binary(function, real(c, 0, 0)?.0.into(), real(c, 3, 0)?.0.into())?, 6, c.input(0)?.dtype)
}

fn of_image(c: &Call, function: impl Fn(&Value) -> Result<Value>) -> Result<Value> {
    ensure!(
        !c.flag("channels_last", false)?,
        Unsupported,
        "channels_last is not supported\nhelp: use the quantizer's own file, not one that was optimised afterwards"
    );
    of_one(c, function)
}

fn concat(c: &Call) -> Result<Value> {
    let parts = (2..).step_by(3).take_while(|&index| c.optional(index).is_some()).map(|index| Ok(real(c, index, 0)?.0));
    result(c, &c.concat(&parts.collect::<Result<Vec<_>>>()?, c.axis(1, c.input(2)?.rank())?)?, 0, DType::U8)
}

fn gemm(c: &Call) -> Result<Value> {
    let (a, a_scale) = real(c, 0, 0)?;
    let (b, b_scale) = real(c, 3, usize::from(!c.flag("transB", false)?))?;
    let mut y = linear::transposed_product(c, &a, &b)?;
    let alpha = c.float("alpha", 1.0)?;
    if let Some(bias) = c.optional(6) {
        y = c.add(y, c.mul(c.cast(bias, DType::F32)?, c.mul(a_scale, c.flatten(&b_scale)?)?)?)?;
    }
    let y = c.mul(y, f64::from(alpha))?;
    c.optional(7).map_or(Ok(y.clone()), |_| Parameters::read(c, 7, c.input(0)?.dtype, (0, 0))?.quantize(c, &y))
}
