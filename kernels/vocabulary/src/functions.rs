//! The element-wise functions.

use crate::DType;

coded_enum! {
    /// A function of one float. `alpha` and `beta` are those of [`Function`].
    Unary {
        /// To `alpha..=beta`.
        Clamp = 0,
        Abs = 1,
        Floor = 2,
        Ceil = 3,
        /// Ties to even.
        Round = 4,
        Sqrt = 5,
        Exp = 6,
        Log = 7,
        Sigmoid = 8,
        Tanh = 9,
        Erf = 10,
        Gelu = 11,
        GeluTanh = 12,
        /// `x * sigmoid(alpha * x)`.
        Swish = 13,
        /// `clamp(alpha * x + beta, 0, 1)`.
        HardSigmoid = 14,
        /// `x * clamp(alpha * x + beta, 0, 1)`.
        HardSwish = 15,
        /// `alpha * x` below zero.
        LeakyRelu = 16,
        /// `alpha * (exp(x) - 1)` below zero.
        Elu = 17,
        Softplus = 18,
        Sin = 19,
        Cos = 20,
        Tan = 21,
        Asin = 22,
        Acos = 23,
        Atan = 24,
        Sinh = 25,
        Cosh = 26,
        Asinh = 27,
        Acosh = 28,
        Atanh = 29,
        /// `clamp(round(x / alpha) + beta, 0, 255)`, and zero for NaN.
        Quantize = 30,
        /// `(x - beta) * alpha`.
        Dequantize = 31,
        Expm1 = 32,
        Log1p = 33,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Function {
    pub kind: Unary,
    pub alpha: f32,
    pub beta: f32,
}

impl Function {
    pub const fn new(kind: Unary, alpha: f32, beta: f32) -> Self {
        Self { kind, alpha, beta }
    }
}

impl From<Unary> for Function {
    fn from(kind: Unary) -> Self {
        Self::new(kind, 0.0, 0.0)
    }
}

coded_enum! {
    /// A function of two floats or two integers. Integers wrap, and dividing one by zero gives zero.
    Binary {
        Add = 0,
        Sub = 1,
        Mul = 2,
        Div = 3,
        Min = 4,
        Max = 5,
        Pow = 6,
        /// Takes the divisor's sign.
        Mod = 7,
        /// Takes the dividend's sign.
        Rem = 8,
        /// The first operand, times the second if it is negative.
        Prelu = 9,
        Equal = 10,
        Less = 11,
        LessEqual = 12,
        BitAnd = 13,
        BitOr = 14,
        BitXor = 15,
        ShiftLeft = 16,
        ShiftRight = 17,
    }
}

impl Binary {
    /// Whether the result is a truth value, one or zero.
    pub fn compares(self) -> bool {
        matches!(self, Self::Equal | Self::Less | Self::LessEqual)
    }

    pub fn needs_integers(self) -> bool {
        matches!(self, Self::BitAnd | Self::BitOr | Self::BitXor | Self::ShiftLeft | Self::ShiftRight)
    }

    pub fn on_integers(self, a: i64, b: i64) -> i64 {
        let shift = u32::try_from(b).unwrap_or(u32::MAX);
        match self {
            Self::Add => a.wrapping_add(b),
            Self::Sub => a.wrapping_sub(b),
            Self::Mul => a.wrapping_mul(b),
            Self::Div | Self::Mod | Self::Rem if b == 0 => 0,
            Self::Div => a.wrapping_div(b),
            Self::Rem => a.wrapping_rem(b),
            Self::Mod => match a.wrapping_rem(b) {
                rest if rest != 0 && (rest < 0) != (b < 0) => rest + b,
                rest => rest,
            },
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::Pow if b < 0 && a.unsigned_abs() == 1 => a.pow((b & 1) as u32),
            Self::Pow if b < 0 => 0,
            Self::Pow => a.wrapping_pow(shift),
            Self::Prelu if a < 0 => a.wrapping_mul(b),
            Self::Prelu => a,
            Self::Equal => i64::from(a == b),
            Self::Less => i64::from(a < b),
            Self::LessEqual => i64::from(a <= b),
            Self::BitAnd => a & b,
            Self::BitOr => a | b,
            Self::BitXor => a ^ b,
            Self::ShiftLeft => a.checked_shl(shift).unwrap_or(0),
            Self::ShiftRight => a >> shift.min(63),
        }
    }
}

/// Operands are the numbers of earlier instructions. The last instruction's value is the output.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Instruction {
    /// An input, converted to `i64` or to `f32`.
    Load {
        input: usize,
        integer: bool,
    },
    Constant(f32),
    Unary(Function, usize),
    Binary(Binary, [usize; 2]),
    /// The second operand where the first, a float, is not zero; else the third.
    Select([usize; 3]),
    /// The value that storing as this type would keep.
    Cast(DType, usize),
}

coded_enum! {
    Reduction { Sum = 0, Mean = 1, Max = 2, Min = 3, Product = 4, }
}

/// Of one element-wise step.
pub const MAX_MAP_INPUTS: usize = 7;
pub const MAX_INSTRUCTIONS: usize = 24;
