//! Arithmetic, comparisons, logic and casts.

use edge_plan::Result;
use edge_vocabulary::{Binary, DType, Function, Unary};

use crate::graph::{Constant, Value};
use crate::onnx::call::{Call, required};
use crate::onnx::operator::{Operator, one};

const LIBRARY: &str = "Not vectorised.";
const ANGLES: &str = "Vectorised for angles up to 65,536.";

pub(super) const OPERATORS: &[Operator] = &[
    one("Abs", |c| c.abs(c.input(0)?)),
    one("Acos", |c| unary(c, Unary::Acos)).note(LIBRARY),
    one("Acosh", |c| unary(c, Unary::Acosh)).note(LIBRARY),
    one("Add", |c| binary(c, Binary::Add)),
    one("And", |c| binary(c, Binary::Min)),
    one("Asin", |c| unary(c, Unary::Asin)).note(LIBRARY),
    one("Asinh", |c| unary(c, Unary::Asinh)).note(LIBRARY),
    one("Atan", |c| unary(c, Unary::Atan)).note(LIBRARY),
    one("Atanh", |c| unary(c, Unary::Atanh)).note(LIBRARY),
    one("BitCast", |c| {
        let dtype = required(c.dtype("to")?, "target type")?;
        c.convert(&c.reinterpret(&c.cast(c.input(0)?, c.declared_type(0)?)?, dtype)?, dtype)
    })
    .note("A float16 NaN may change its bits."),
    one("BitShift", |c| {
        binary(c, c.choice("direction", &[("LEFT", Binary::ShiftLeft), ("RIGHT", Binary::ShiftRight)])?)
    }),
    one("BitwiseAnd", |c| binary(c, Binary::BitAnd)),
    one("BitwiseNot", |c| c.binary(Binary::BitXor, c.input(0)?.into(), (-1.0).into())),
    one("BitwiseOr", |c| binary(c, Binary::BitOr)),
    one("BitwiseXor", |c| binary(c, Binary::BitXor)),
    one("Cast", |c| cast(c, required(c.dtype("to")?, "target type")?)),
    one("CastLike", |c| cast(c, c.declared_type(1)?)),
    one("Ceil", |c| unary(c, Unary::Ceil)),
    one("Cos", |c| unary(c, Unary::Cos)).note(ANGLES),
    one("Cosh", |c| unary(c, Unary::Cosh)).note(LIBRARY),
    one("Div", |c| binary(c, Binary::Div)).note("An integer divided by zero is zero."),
    one("Equal", |c| binary(c, Binary::Equal)),
    one("Erf", |c| unary(c, Unary::Erf)),
    one("Exp", |c| unary(c, Unary::Exp)),
    one("Expm1", |c| unary(c, Unary::Expm1)),
    one("Floor", |c| unary(c, Unary::Floor)),
    one("Greater", |c| c.less(c.input(1)?, c.input(0)?)),
    one("GreaterOrEqual", |c| c.binary(Binary::LessEqual, c.input(1)?.into(), c.input(0)?.into())),
    one("IsInf", is_infinite),
    one("IsNaN", |c| c.equal(c.equal(c.input(0)?, c.input(0)?)?, 0.0)),
    one("Less", |c| binary(c, Binary::Less)),
    one("LessOrEqual", |c| binary(c, Binary::LessEqual)),
    one("Log", |c| unary(c, Unary::Log)),
    one("Log1p", |c| unary(c, Unary::Log1p)),
    one("Max", |c| variadic(c, Binary::Max)),
    one("Mean", |c| c.div(variadic(c, Binary::Add)?, c.all_inputs()?.len() as f64)),
    one("Min", |c| variadic(c, Binary::Min)),
    one("Mod", |c| binary(c, if c.flag("fmod", false)? { Binary::Rem } else { Binary::Mod })).note(LIBRARY),
    one("Mul", |c| binary(c, Binary::Mul)),
    one("Neg", |c| c.mul(c.input(0)?, -1.0)),
    one("Not", |c| c.equal(c.input(0)?, 0.0)),
    one("Or", |c| binary(c, Binary::Max)),
    one("Pow", |c| power(c, c.input(0)?, c.input(1)?)),
    one("Reciprocal", |c| c.div(1.0, c.input(0)?)),
    one("Round", |c| unary(c, Unary::Round)),
    one("Sign", sign),
    one("Sin", |c| unary(c, Unary::Sin)).note(ANGLES),
    one("Sinh", |c| unary(c, Unary::Sinh)).note(LIBRARY),
    one("Sqrt", |c| unary(c, Unary::Sqrt)),
    one("Sub", |c| binary(c, Binary::Sub)),
    one("Sum", |c| variadic(c, Binary::Add)),
    one("Tan", |c| unary(c, Unary::Tan)).note(LIBRARY),
    one("Where", |c| c.select(c.input(0)?, c.input(1)?, c.input(2)?)),
    one("Xor", |c| c.equal(binary(c, Binary::Equal)?, 0.0)),
];

pub(super) fn unary(c: &Call, function: impl Into<Function>) -> Result<Value> {
    c.unary(function, c.input(0)?)
}

fn binary(c: &Call, function: Binary) -> Result<Value> {
    c.binary(function, c.input(0)?.into(), c.input(1)?.into())
}

fn variadic(c: &Call, function: Binary) -> Result<Value> {
    c.all_inputs()?
        .iter()
        .skip(1)
        .try_fold(c.input(0)?.clone(), |total, next| c.binary(function, total.into(), next.into()))
}

fn cast(c: &Call, dtype: DType) -> Result<Value> {
    // Both concern 8-bit floats alone.
    c.irrelevant(&["saturate", "round_mode"]);
    c.convert(c.input(0)?, dtype)
}

fn is_infinite(c: &Call) -> Result<Value> {
    let side = |name, infinity: f64| c.equal(c.input(0)?, if c.flag(name, true)? { infinity } else { f64::NAN });
    c.max(side("detect_positive", f64::INFINITY)?, side("detect_negative", f64::NEG_INFINITY)?)
}

fn sign(c: &Call) -> Result<Value> {
    let x = c.input(0)?;
    c.select(&c.less(0.0, x)?, 1.0, c.select(&c.less(x, 0.0)?, -1.0, x)?)
}

pub(super) fn power(c: &Call, base: &Value, exponent: &Value) -> Result<Value> {
    // A root is cut to an integer, and a table of frequencies is multiplied by large positions: both need every bit.
    let needs_every_bit = base.dtype.is_integer() || (base.constant().is_some() && exponent.constant().is_some());
    let work = match (base.dtype, exponent.dtype) {
        (a, b) if a.is_integer() && b.is_integer() => DType::I64,
        (DType::F64, _) | (_, DType::F64) => DType::F64,
        _ if needs_every_bit => DType::F64,
        _ => DType::F32,
    };
    let x = c.cast(base, work)?;
    let is_scalar = work.is_float() && exponent.capacity() == 1 && exponent.rank() <= x.rank();
    let root = || c.unary(Unary::Sqrt, &x);
    let result = match exponent.constant().and_then(Constant::uniform).filter(|_| is_scalar) {
        Some(-1.0) => c.div(1.0, &x),
        Some(-0.5) => c.div(1.0, root()?),
        Some(0.5) => root(),
        Some(1.5) => c.mul(&x, root()?),
        Some(whole @ (1.0 | 2.0 | 3.0 | 4.0)) => {
            (1..whole as usize).try_fold(x.clone(), |product, _| c.mul(product, &x))
        }
        _ => c.binary(Binary::Pow, (&x).into(), c.cast(exponent, work)?.into()),
    };
    c.cast(&result?, base.dtype)
}
