//! The operators that ONNX Runtime's optimiser leaves in the files that it saves. Each is spelt out, and the passes
//! fuse it again.

use edge_plan::Result;
use edge_vocabulary::{DType, Function, Reduction, Unary};

use super::{convolution, linear, normalization, recurrent};
use crate::graph::{Constant, Value};
use crate::onnx::call::{Call, axis_in, required};
use crate::onnx::operator::{Operator, one, several};

pub(super) const OPERATORS: &[Operator] = &[
    one("com.microsoft.BiasGelu", |c| c.unary(Unary::Gelu, &c.add(c.input(0)?, c.input(1)?)?)),
    several("com.microsoft.EmbedLayerNormalization", embed_layer_norm),
    one("com.microsoft.FastGelu", |c| c.unary(Unary::GeluTanh, &plus_optional(c, c.input(0)?.clone(), 1)?)),
    one("com.microsoft.FusedConv", conv).in_float32(),
    one("com.microsoft.FusedGemm", gemm),
    one("com.microsoft.FusedMatMul", matmul),
    one("com.microsoft.Gelu", |c| c.unary(Unary::Gelu, c.input(0)?)),
    one("com.microsoft.QuickGelu", |c| {
        c.unary(Function::new(Unary::Swish, c.float("alpha", 1.702)?, 0.0), c.input(0)?)
    }),
    several("com.microsoft.SkipLayerNormalization", skip_layer_norm),
    several("com.microsoft.SkipSimplifiedLayerNormalization", skip_rms_norm),
    several("SimplifiedLayerNormalization", |c| {
        let (scaled, deviation) = normalization::rms_norm(c)?;
        Ok(vec![scaled, c.div(1.0, deviation)?])
    })
    .note("ONNX Runtime's name for RMSNormalization."),
];

fn plus_optional(c: &Call, x: Value, index: usize) -> Result<Value> {
    match c.optional(index) {
        Some(term) => c.add(x, term),
        None => Ok(x),
    }
}

/// The node's activation, if it names one. Parameters that are left out have their defaults.
fn activate(c: &Call, x: Value, [alpha, beta, gamma]: [Option<f32>; 3]) -> Result<Value> {
    let Some(name) = c.text("activation")?.filter(|name| !name.is_empty()) else { return Ok(x) };
    match &*name {
        "Clip" => c.clamp(&x, required(alpha, "lower bound")?, required(beta, "upper bound")?),
        "HardSwish" => c.unary(Function::new(Unary::HardSwish, 1.0 / 6.0, 0.5), &x),
        "Selu" => {
            let curve = c.unary(Function::new(Unary::Elu, alpha.unwrap_or(1.673_263_2), 0.0), &x)?;
            c.mul(curve, f64::from(gamma.unwrap_or(1.050_701)))
        }
        _ => recurrent::Activation::new(&name, || alpha, || beta).apply(c, &x),
    }
}

fn conv(c: &Call) -> Result<Value> {
    let parameters = c.floats("activation_params")?.unwrap_or_default();
    let sum = plus_optional(c, convolution::forward(c)?, 3)?;
    activate(c, sum, [parameters.first().copied(), parameters.get(1).copied(), None])
}

fn gemm(c: &Call) -> Result<Value> {
    let alpha = c.optional_float("activation_alpha")?;
    let beta = c.optional_float("activation_beta")?;
    let gamma = c.optional_float("activation_gamma")?;
    activate(c, linear::gemm(c)?, [alpha, beta, gamma])
}

fn matmul(c: &Call) -> Result<Value> {
    // The flag says that the first axis belongs to the matrix, and the batch axes follow it.
    let operand = |index: usize, flag: &'static str| {
        let x = c.input(index)?;
        if !c.flag(flag, false)? || x.rank() < 3 {
            return Ok(x.clone());
        }
        c.transpose(x, &(1..x.rank() - 1).chain([0, x.rank() - 1]).collect::<Vec<_>>())
    };
    let product = linear::transposed_product(c, &operand(0, "transBatchA")?, &operand(1, "transBatchB")?)?;
    c.mul(product, f64::from(c.float("alpha", 1.0)?))
}

/// Its last result is the sum that it normalises.
fn skip_layer_norm(c: &Call) -> Result<Vec<Value>> {
    let sum = c.add(plus_optional(c, c.input(0)?.clone(), 4)?, c.input(1)?)?;
    let axes = [axis_in(-1, sum.rank())?];
    let (unit, mean, deviation) = normalization::standardise(c, &sum, &axes, c.float("epsilon", 1e-12)?)?;
    Ok(vec![plus_optional(c, c.mul(unit, c.input(2)?)?, 3)?, mean, c.div(1.0, deviation)?, sum])
}

fn skip_rms_norm(c: &Call) -> Result<Vec<Value>> {
    let sum = c.add(plus_optional(c, c.input(0)?.clone(), 3)?, c.input(1)?)?;
    let deviation = normalization::deviation(c, &sum, &[axis_in(-1, sum.rank())?], c.float("epsilon", 1e-12)?)?;
    let scaled = c.mul(c.div(&sum, &deviation)?, c.input(2)?)?;
    Ok(vec![scaled, c.mul(&deviation, 0.0)?, c.div(1.0, &deviation)?, sum])
}

/// Its second result is the length of each of the batch, and its third the sum that it normalises.
fn embed_layer_norm(c: &Call) -> Result<Vec<Value>> {
    // It only tells shape inference whether the lengths are there.
    c.irrelevant(&["mask_index_type"]);
    let words = c.input(0)?;
    let &[batch, length] = &words.shape[..] else { return Err(error!(InvalidModel, "its words are not a matrix")) };
    let look_up = |table: usize, rows: &Value| {
        ensure!(c.input(table)?.rank() == 2, InvalidModel, "its input {table} is not a matrix");
        c.gather(c.input(table)?, rows, 0)
    };
    let positions = c.optional(8).cloned().map_or_else(|| c.positions(length, 1, 2), Ok)?;
    let mut sum = c.add(look_up(2, words)?, look_up(3, &positions)?)?;
    if let Some(segments) = c.optional(1) {
        sum = c.add(sum, look_up(4, segments)?)?;
    }
    let (unit, ..) = normalization::standardise(c, &sum, &[2], c.float("epsilon", 1e-12)?)?;
    let lengths = match c.optional(7) {
        Some(mask) => {
            c.reduce(Reduction::Sum, &c.cast(&c.equal(c.broadcast(mask, &words.shape)?, 1.0)?, DType::I32)?, &[1])?
        }
        None => c.broadcast(&Constant::number(DType::I32, 0.0).into(), &[batch])?,
    };
    Ok(vec![c.add(c.mul(unit, c.input(5)?)?, c.input(6)?)?, c.reshape(&lengths, vec![batch])?, sum])
}
