//! The operators that ONNX Runtime's optimiser leaves in the files that it saves. Each is spelt out, and the passes
//! fuse it again.

use edge_plan::Result;
use edge_vocabulary::{Function, Unary};

use super::{convolution, linear, normalization, recurrent};
use crate::graph::Value;
use crate::onnx::call::{Call, axis_in, required};
use crate::onnx::operator::{Operator, one, several};

pub(super) const OPERATORS: &[Operator] = &[
    one("com.microsoft.BiasGelu", |c| c.unary(Unary::Gelu, &c.add(c.input(0)?, c.input(1)?)?)),
    one("com.microsoft.FastGelu", |c| c.unary(Unary::GeluTanh, &plus_optional(c, c.input(0)?.clone(), 1)?)),
    one("com.microsoft.FusedConv", conv).in_float32(),
    one("com.microsoft.FusedGemm", gemm),
    one("com.microsoft.FusedMatMul", matmul),
    one("com.microsoft.Gelu", |c| c.unary(Unary::Gelu, c.input(0)?)),
    one("com.microsoft.QuickGelu", |c| {
        c.unary(Function::new(Unary::Swish, c.float("alpha", 1.702)?, 0.0), c.input(0)?)
    }),
    several("com.microsoft.SkipLayerNormalization", skip_layer_norm),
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
