//! Element-wise programs that read or write float64. They compute in `f64`, an element at a time.

use edge_kernels_base::Values;
use edge_kernels_base::block::{Block, Extent};
use edge_kernels_base::number::Number;
use edge_vocabulary::{Binary, DType, Function, Instruction, Unary};

use super::{BLOCK, Map, OPERANDS, Register};

/// Whether a program does no more than load, apply functions, and store. Only a cast reads integers.
pub fn can_run(program: &[Instruction]) -> bool {
    program.iter().all(|instruction| match instruction {
        Instruction::Load { integer, .. } => !integer || program.len() == 1,
        Instruction::Cast(..) => false,
        Instruction::Constant(_) | Instruction::Unary(..) | Instruction::Binary(..) | Instruction::Select(_) => true,
    })
}

impl Map {
    /// # Safety
    /// As for `evaluate`.
    #[inline(never)]
    pub(super) unsafe fn evaluate_doubles(
        &self,
        operands: &[Block; OPERANDS],
        extent: Extent,
        registers: Values<Register>,
    ) {
        let length = extent.rows * extent.columns;
        debug_assert!(length <= BLOCK);
        let register = |index: usize| registers.run(index, 1).cast::<f64>();
        let as_block = |index: usize| Block::rows(register(index).cast(), extent.columns as isize);
        let last = self.program.len() - 1;
        // SAFETY: `new` kept `length` to the `BLOCK` values that a register holds, and `check` let instructions name
        // only earlier ones.
        unsafe {
            for (index, &instruction) in self.program.iter().enumerate() {
                if let Instruction::Load { input, .. } = instruction {
                    load(operands[input + 1], self.dtypes[input + 1], as_block(index), extent);
                    continue;
                }
                for place in 0..length {
                    let value = |operand: usize| *register(operand).add(place);
                    *register(index).add(place) = match instruction {
                        Instruction::Constant(number) => number.into(),
                        Instruction::Unary(function, a) => unary(function, value(a)),
                        Instruction::Binary(function, [a, b]) => binary(function, value(a), value(b)),
                        Instruction::Select([test, a, b]) => value(if value(test) == 0.0 { b } else { a }),
                        Instruction::Load { .. } | Instruction::Cast(..) => unreachable!("`can_run` has no cast"),
                    };
                }
            }
            let limit = if self.dtypes[0] == DType::F16 { f64::from(self.half_limit) } else { f64::INFINITY };
            let source = as_block(last);
            with_number!(self.dtypes[0], T => store::<T>(source, operands[0], extent, limit));
        }
    }
}

/// # Safety
/// `source` holds `dtype`, and `target` has room for `f64`, for `extent`.
unsafe fn load(source: Block, dtype: DType, target: Block, extent: Extent) {
    // SAFETY: the caller's contract.
    unsafe { with_number!(dtype, T => each_apart(source, target, extent, T::to_double)) }
}

/// # Safety
/// `source` holds `f64`, and `target` has room for `T`, for `extent`.
#[inline(always)]
unsafe fn store<T: Number>(source: Block, target: Block, extent: Extent, limit: f64) {
    // SAFETY: the caller's contract.
    unsafe { each_apart(source, target, extent, |x: f64| T::from_double(clamp(x, -limit, limit))) }
}

/// As `each_element`, in less code.
///
/// # Safety
/// The same.
unsafe fn each_apart<A: Copy, B>(source: Block, target: Block, extent: Extent, function: impl Fn(A) -> B) {
    for place in 0..extent.rows * extent.columns {
        let row = place / extent.columns;
        let column = place % extent.columns;
        // SAFETY: the row and the column lie within `extent`.
        unsafe { target.at::<B>(row, column).write(function(*source.at(row, column))) };
    }
}

/// NaN survives.
fn clamp(x: f64, low: f64, high: f64) -> f64 {
    let raised = if x < low { low } else { x };
    if raised > high { high } else { raised }
}

#[inline(never)]
fn unary(function: Function, x: f64) -> f64 {
    use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
    let alpha = f64::from(function.alpha);
    let beta = f64::from(function.beta);
    let sigmoid = |x: f64| 1.0 / (1.0 + libm::exp(-x));
    match function.kind {
        Unary::Clamp => clamp(x, alpha, beta),
        Unary::Abs => x.abs(),
        Unary::Floor => x.floor(),
        Unary::Ceil => x.ceil(),
        Unary::Round => x.round_ties_even(),
        Unary::Sqrt => x.sqrt(),
        Unary::Exp => libm::exp(x),
        Unary::Log => libm::log(x),
        Unary::Expm1 => libm::expm1(x),
        Unary::Log1p => libm::log1p(x),
        Unary::Sigmoid => sigmoid(x),
        Unary::Tanh => libm::tanh(x),
        Unary::Erf => libm::erf(x),
        Unary::Gelu => 0.5 * x * libm::erfc(-FRAC_1_SQRT_2 * x),
        Unary::GeluTanh => x * sigmoid(2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044_715 * x * x * x)),
        Unary::Swish => x * sigmoid(alpha * x),
        Unary::HardSigmoid => clamp(alpha * x + beta, 0.0, 1.0),
        Unary::HardSwish => x * clamp(alpha * x + beta, 0.0, 1.0),
        Unary::LeakyRelu if x < 0.0 => alpha * x,
        Unary::Elu if x < 0.0 => alpha * libm::expm1(x),
        Unary::LeakyRelu | Unary::Elu => x,
        Unary::Softplus => clamp(x, 0.0, f64::INFINITY) + libm::log1p(libm::exp(-x.abs())),
        Unary::Sin => libm::sin(x),
        Unary::Cos => libm::cos(x),
        Unary::Tan => libm::tan(x),
        Unary::Asin => libm::asin(x),
        Unary::Acos => libm::acos(x),
        Unary::Atan => libm::atan(x),
        Unary::Sinh => libm::sinh(x),
        Unary::Cosh => libm::cosh(x),
        Unary::Asinh => libm::asinh(x),
        Unary::Acosh => libm::acosh(x),
        Unary::Atanh => libm::atanh(x),
        Unary::Quantize if x.is_nan() => 0.0,
        Unary::Quantize => clamp((x / alpha).round_ties_even() + beta, 0.0, 255.0),
        Unary::Dequantize => (x - beta) * alpha,
    }
}

#[inline(never)]
fn binary(function: Binary, a: f64, b: f64) -> f64 {
    match function {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Min if b < a || b.is_nan() => b,
        Binary::Max if b > a || b.is_nan() => b,
        Binary::Prelu if a < 0.0 => a * b,
        Binary::Min | Binary::Max | Binary::Prelu => a,
        Binary::Pow => libm::pow(a, b),
        Binary::Rem => libm::fmod(a, b),
        Binary::Mod => match libm::fmod(a, b) {
            0.0 => 0f64.copysign(b),
            rest if (rest < 0.0) != (b < 0.0) => rest + b,
            rest => rest,
        },
        Binary::Equal => f64::from(a == b),
        Binary::Less => f64::from(a < b),
        Binary::LessEqual => f64::from(a <= b),
        Binary::BitAnd | Binary::BitOr | Binary::BitXor | Binary::ShiftLeft | Binary::ShiftRight => {
            unreachable!("`Map::new` allows these on integers alone")
        }
    }
}
