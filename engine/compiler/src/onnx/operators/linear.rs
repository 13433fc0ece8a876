//! Matrix products.

use edge_plan::Result;

use crate::graph::Value;
use crate::onnx::call::Call;
use crate::onnx::operator::{Operator, one};

pub(super) const OPERATORS: &[Operator] = &[
    one("Gemm", gemm),
    one("MatMul", |c| c.matmul(c.input(0)?, c.input(1)?)).note("Integer products are not on the tuned kernels."),
];

pub(super) fn transposed_product(c: &Call, a: &Value, b: &Value) -> Result<Value> {
    let operand = |x: &Value, name| {
        if c.flag(name, false)? && x.rank() > 1 { c.swap_axes(x, x.rank() - 2, x.rank() - 1) } else { Ok(x.clone()) }
    };
    c.matmul(&operand(a, "transA")?, &operand(b, "transB")?)
}

pub(super) fn gemm(c: &Call) -> Result<Value> {
    let product = transposed_product(c, c.input(0)?, c.input(1)?)?;
    let alpha = c.float("alpha", 1.0)?;
    let beta = c.float("beta", 1.0)?;
    let is_whole = [alpha, beta].iter().all(|factor| factor.fract() == 0.0);
    ensure!(is_whole || !product.dtype.is_integer(), Unsupported, "it scales integers by a fraction");
    let scaled = c.mul(product, f64::from(alpha))?;
    c.optional(2)
        .filter(|_| beta != 0.0)
        .map_or(Ok(scaled.clone()), |addend| c.add(&scaled, c.mul(addend, f64::from(beta))?))
}
