//! Arithmetic on `uint32` and `uint64`, spelt out in `int64`. Kernels only move them, and take them for signed.

use edge_plan::Result;
use edge_vocabulary::{Binary, DType, Reduction};

use super::Builder;
use crate::graph::{Op, Value};

const TOP_BIT: f64 = i64::MIN as f64;

impl Builder {
    /// The kernels' own cast, under which integers wrap.
    fn wrap(&self, x: &Value, dtype: DType) -> Result<Value> {
        if x.dtype == dtype { Ok(x.clone()) } else { self.push(Op::Cast, [x], dtype, x.shape.clone()) }
    }

    fn bitwise(&self, function: Binary, x: &Value, number: f64) -> Result<Value> {
        self.binary(function, x.into(), number.into())
    }

    /// The `int64` with the same low bits, and zeros above them.
    fn bits(&self, x: &Value) -> Result<Value> {
        let wide = self.wrap(x, DType::I64)?;
        if x.dtype == DType::U32 { self.bitwise(Binary::BitAnd, &wide, u32::MAX.into()) } else { Ok(wide) }
    }

    /// Numbers that kernels put in the same order as `x` has.
    pub(super) fn ordered(&self, x: &Value) -> Result<Value> {
        match x.dtype {
            DType::U32 => self.bits(x),
            DType::U64 => self.bitwise(Binary::BitXor, &self.bits(x)?, TOP_BIT),
            _ => Ok(x.clone()),
        }
    }

    /// Undoes [`Self::ordered`].
    pub(super) fn unordered(&self, x: &Value, dtype: DType) -> Result<Value> {
        self.wrap(&if dtype == DType::U64 { self.bitwise(Binary::BitXor, x, TOP_BIT)? } else { x.clone() }, dtype)
    }

    /// Shifts bits right by one, and brings in a zero.
    fn halved(&self, bits: &Value) -> Result<Value> {
        self.bitwise(Binary::BitAnd, &self.bitwise(Binary::ShiftRight, bits, 1.0)?, i64::MAX as f64)
    }

    pub(super) fn unsigned_cast(&self, x: &Value, dtype: DType) -> Result<Value> {
        if dtype == DType::F16 || x.dtype == DType::F16 {
            return self.cast(&self.cast(x, DType::F32)?, dtype);
        }
        let whole = |floats: &Value| self.wrap(&self.max(floats, 0.0)?, DType::I64);
        match (x.dtype, dtype) {
            (DType::F32 | DType::F64, DType::U32) => self.wrap(&self.min(whole(x)?, f64::from(u32::MAX))?, dtype),
            (DType::F32 | DType::F64, _) => {
                let upper = self.bitwise(Binary::BitXor, &whole(&self.add(x, TOP_BIT)?)?, TOP_BIT)?;
                let is_upper = self.binary(Binary::LessEqual, (-TOP_BIT).into(), x.into())?;
                self.wrap(&self.select(&is_upper, upper, whole(x)?)?, dtype)
            }
            (DType::U64, DType::F32 | DType::F64) => {
                let bits = self.bits(x)?;
                // The lowest bit stays, since it can break a tie in rounding.
                let lowest = self.bitwise(Binary::BitAnd, &bits, 1.0)?;
                let half = self.binary(Binary::BitOr, self.halved(&bits)?.into(), lowest.into())?;
                let upper = self.mul(self.wrap(&half, dtype)?, 2.0)?;
                self.select(&self.less(&bits, 0.0)?, upper, self.wrap(&bits, dtype)?)
            }
            _ => self.wrap(&self.bits(x)?, dtype),
        }
    }

    pub(super) fn unsigned_binary(&self, function: Binary, a: &Value, b: &Value) -> Result<Value> {
        let in_order = || self.binary(function, self.ordered(a)?.into(), self.ordered(b)?.into());
        let left = self.bits(a)?;
        let right = self.bits(b)?;
        let bits = match (function, a.dtype) {
            (Binary::Equal | Binary::Less | Binary::LessEqual, _) => return in_order(),
            (Binary::Min | Binary::Max, _) => return self.unordered(&in_order()?, a.dtype),
            (Binary::Prelu, _) => return self.broadcast(a, &self.common_shape(&a.shape, &b.shape)?),
            (Binary::Div, DType::U64) => self.quotient(a, b)?,
            (Binary::Mod | Binary::Rem, DType::U64) => {
                let rest = self.sub(left, self.mul(self.quotient(a, b)?, &right)?)?;
                self.select(&self.equal(right, 0.0)?, 0.0, rest)?
            }
            (Binary::ShiftRight, DType::U64) => {
                let shifted = self.binary(function, self.halved(&left)?.into(), self.sub(&right, 1.0)?.into())?;
                self.select(&self.equal(right, 0.0)?, left, shifted)?
            }
            _ => self.binary(function, left.into(), right.into())?,
        };
        self.wrap(&bits, a.dtype)
    }

    /// Of two `uint64`, as bits. Twice the quotient of half the dividend is at most one short.
    fn quotient(&self, a: &Value, b: &Value) -> Result<Value> {
        let divisor = self.bits(b)?;
        let half = self.div(self.halved(&self.bits(a)?)?, self.max(&divisor, 0.0)?)?;
        let nearly = self.add(&half, &half)?;
        let rest = self.wrap(&self.sub(self.bits(a)?, self.mul(&nearly, &divisor)?)?, DType::U64)?;
        let exact = self.select(&self.less(rest, b)?, &nearly, self.add(&nearly, 1.0)?)?;
        self.select(&self.equal(divisor, 0.0)?, 0.0, exact)
    }

    pub(super) fn unsigned_reduce(&self, reduction: Reduction, x: &Value, axes: &[usize]) -> Result<Value> {
        match (reduction, x.dtype) {
            (Reduction::Max | Reduction::Min, _) => {
                self.unordered(&self.reduce(reduction, &self.ordered(x)?, axes)?, x.dtype)
            }
            (Reduction::Mean, DType::U64) => {
                let terms = self.size_product(&axes.iter().map(|&axis| x.shape[axis]).collect::<Vec<_>>());
                let terms = self.wrap(&self.sizes_tensor(&[terms])?, x.dtype)?;
                self.div(self.reduce(Reduction::Sum, x, axes)?, terms)
            }
            _ => self.wrap(&self.reduce(reduction, &self.bits(x)?, axes)?, x.dtype),
        }
    }
}
