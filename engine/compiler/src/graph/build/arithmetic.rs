//! Element-wise operations and reductions.

use edge_plan::{Op as StepOp, Result};
use edge_vocabulary::{Binary, DType, Function, Reduction, Unary};

use super::Builder;
use crate::graph::{Constant, Op, Size, Value};

/// An operand: a tensor, or a number that takes the other operand's type.
pub enum Term {
    Value(Value),
    Number(f64),
}

impl From<Value> for Term {
    fn from(value: Value) -> Self {
        Self::Value(value)
    }
}

impl From<&Value> for Term {
    fn from(value: &Value) -> Self {
        Self::Value(value.clone())
    }
}

impl From<f64> for Term {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

fn same_type(a: Term, b: Term) -> Result<(Value, Value)> {
    let dtype = match (&a, &b) {
        (Term::Value(value), _) | (_, Term::Value(value)) => value.dtype,
        _ => DType::F32,
    };
    let [a, b] = [a, b].map(|term| match term {
        Term::Value(value) => value,
        Term::Number(number) => Constant::number(dtype, number).into(),
    });
    ensure!(a.dtype == b.dtype, InvalidModel, "the operands are {} and {}", a.dtype, b.dtype);
    Ok((a, b))
}

macro_rules! shorthands {
    ($($name:ident = $function:ident),+) => {$(
        pub fn $name(&self, a: impl Into<Term>, b: impl Into<Term>) -> Result<Value> {
            self.binary(Binary::$function, a.into(), b.into())
        }
    )+};
}

impl Builder {
    shorthands!(add = Add, sub = Sub, mul = Mul, div = Div, min = Min, max = Max, less = Less, equal = Equal);

    pub fn require_float(&self, x: &Value) -> Result<()> {
        ensure!(x.dtype == DType::F32, Unsupported, "it takes floating-point values here, not {}", x.dtype);
        Ok(())
    }

    pub fn unary(&self, function: impl Into<Function>, x: &Value) -> Result<Value> {
        if x.dtype != DType::F64 {
            self.require_float(x)?;
        }
        self.push(Op::Unary(function.into()), [x], x.dtype, x.shape.clone())
    }

    pub fn clamp(&self, x: &Value, low: f32, high: f32) -> Result<Value> {
        self.unary(Function::new(Unary::Clamp, low, high), x)
    }

    pub fn abs(&self, x: &Value) -> Result<Value> {
        match x.dtype {
            DType::U8 | DType::U16 | DType::U32 | DType::U64 => Ok(x.clone()),
            DType::F32 | DType::F64 => self.unary(Unary::Abs, x),
            _ => self.max(x, self.sub(0.0, x)?),
        }
    }

    pub fn binary(&self, function: Binary, a: Term, b: Term) -> Result<Value> {
        let (a, b) = same_type(a, b)?;
        ensure!(a.dtype.is_integer() || !function.needs_integers(), InvalidModel, "it takes integers, not {}", a.dtype);
        if a.dtype.is_wide_unsigned() {
            return self.unsigned_binary(function, &a, &b);
        }
        let shape = self.common_shape(&a.shape, &b.shape)?;
        let neutral = match function {
            Binary::Mul | Binary::Div => Some(1.0),
            Binary::Sub => Some(0.0),
            _ => None,
        };
        if neutral.is_some() && b.constant().and_then(Constant::uniform) == neutral && shape == a.shape {
            return Ok(a);
        }
        self.push(Op::Binary(function), [&a, &b], if function.compares() { DType::Bool } else { a.dtype }, shape)
    }

    pub fn select(&self, test: &Value, chosen: impl Into<Term>, otherwise: impl Into<Term>) -> Result<Value> {
        ensure!(test.dtype == DType::Bool, InvalidModel, "the condition is {}, not bool", test.dtype);
        let (a, b) = same_type(chosen.into(), otherwise.into())?;
        let shape = self.common_shape(&test.shape, &self.common_shape(&a.shape, &b.shape)?)?;
        self.push(Op::Select, [test, &a, &b], a.dtype, shape)
    }

    pub fn cast(&self, x: &Value, dtype: DType) -> Result<Value> {
        if (x.dtype, dtype) == (DType::I32, DType::F32)
            && let Some((Op::Cast, mut inputs)) = self.producer(x)
            && inputs[0].node().is_some_and(|floats| self.whole.borrow().contains(&floats))
        {
            return Ok(inputs.remove(0));
        }
        match x.dtype {
            own if own == dtype => Ok(x.clone()),
            own if own.is_wide_unsigned() || dtype.is_wide_unsigned() => self.unsigned_cast(x, dtype),
            _ => self.push(Op::Cast, [x], dtype, x.shape.clone()),
        }
    }

    /// The same bits, as another type of the same width.
    pub fn reinterpret(&self, x: &Value, dtype: DType) -> Result<Value> {
        ensure!(x.dtype.size() == dtype.size(), InvalidModel, "{} and {dtype} differ in width", x.dtype);
        self.push(Op::step(StepOp::Copy), [x], dtype, x.shape.clone())
    }

    /// The `int32` of floats that are such numbers already, so that a cast back takes the floats.
    pub fn exact_integers(&self, floats: &Value) -> Result<Value> {
        self.whole.borrow_mut().extend(floats.node());
        self.cast(floats, DType::I32)
    }

    /// Leaves float64 as it is, and makes anything else float32.
    pub fn to_floats(&self, x: &Value) -> Result<Value> {
        if x.dtype == DType::F64 { Ok(x.clone()) } else { self.cast(x, DType::F32) }
    }

    /// Keeps the axes, with size one.
    pub fn reduce(&self, reduction: Reduction, x: &Value, axes: &[usize]) -> Result<Value> {
        let shape: Vec<_> =
            (0..x.rank()).map(|axis| if axes.contains(&axis) { Size::ONE } else { x.shape[axis] }).collect();
        if shape == x.shape {
            return Ok(x.clone());
        }
        if x.dtype.is_wide_unsigned() {
            return self.unsigned_reduce(reduction, x, axes);
        }
        let op = Op::step(StepOp::Reduce(reduction));
        match self.dequantized(x).filter(|_| reduction == Reduction::Mean) {
            Some((bytes, grid)) => self
                .mul(self.sub(self.push(op, [&bytes], x.dtype, shape)?, f64::from(grid.zero))?, f64::from(grid.scale)),
            None => self.push(op, [x], x.dtype, shape),
        }
    }
}
