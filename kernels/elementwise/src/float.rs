//! Element-wise functions on blocks of floats.

use edge_kernels_base::block::{Block, Extent, each_element, each_group, each_vector};
use edge_simd::{Arithmetic, Simd, Vector, each, math};
use edge_vocabulary::{Binary, Function, Unary};

use crate::grid::Grid;

#[inline(always)]
pub(crate) fn clamp<V: Arithmetic, const N: usize>(x: [V; N], low: V, high: V) -> [V; N] {
    let raised = each!(x, at => x[at].at_least(low));
    each!(x, at => raised[at].at_most(high))
}

#[inline(always)]
fn hard_swishes<S: Simd, const N: usize>(s: S, x: [S::Vector; N], function: Function) -> [S::Vector; N] {
    let lines = each!(x, at => x[at].mul_add(s.splat(function.alpha), s.splat(function.beta)));
    let gates = clamp(lines, s.splat(0.0), s.splat(1.0));
    each!(x, at => x[at] * gates[at])
}

/// # Safety
/// As for [`each_vector`].
#[inline(always)]
pub unsafe fn unary<S: Simd>(s: S, function: Function, source: Block, target: Block, extent: Extent) {
    macro_rules! vectors {
        (|$x:ident| $body:expr) => {
            // SAFETY: the caller's contract.
            unsafe {
                each_vector(
                    s,
                    [source],
                    target,
                    extent,
                    #[inline(always)]
                    |[$x]| $body,
                )
            }
        };
    }
    macro_rules! in_fours {
        (|$x:ident| $body:expr) => {
            // SAFETY: the caller's contract.
            unsafe {
                each_group::<S, 1, 4>(
                    s,
                    [source],
                    target,
                    extent,
                    #[inline(always)]
                    |[$x]| $body,
                    #[inline(always)]
                    |$x| $body[0],
                )
            }
        };
    }
    // SAFETY: the caller's contract.
    let elements = |function: fn(f32) -> f32| unsafe { by_library(source, target, extent, function) };
    s.enter(
        #[inline(always)]
        || {
            let alpha = s.splat(function.alpha);
            let beta = s.splat(function.beta);
            let zero = s.splat(0.0);
            let one = s.splat(1.0);
            match function.kind {
                Unary::Clamp => in_fours!(|x| clamp(x, alpha, beta)),
                Unary::Abs => vectors!(|x| x.abs()),
                Unary::Floor => vectors!(|x| x.floor()),
                Unary::Ceil => vectors!(|x| math::negate(s, math::negate(s, x).floor())),
                Unary::Round => vectors!(|x| x.round()),
                Unary::Sqrt => vectors!(|x| x.sqrt()),
                Unary::Exp => vectors!(|x| math::exp(s, x)),
                Unary::Log => vectors!(|x| math::ln(s, x)),
                Unary::Sigmoid => in_fours!(|x| math::sigmoids(s, x, 1.0, false)),
                Unary::Tanh => vectors!(|x| math::tanh(s, x)),
                Unary::Erf => vectors!(|x| math::erf(s, x)),
                Unary::Gelu => in_fours!(|x| math::gelus(s, x)),
                Unary::GeluTanh => vectors!(|x| math::gelu_tanh(s, x)),
                Unary::Swish => in_fours!(|x| math::sigmoids(s, x, function.alpha, true)),
                Unary::HardSigmoid => vectors!(|x| x.mul_add(alpha, beta).at_least(zero).at_most(one)),
                Unary::HardSwish => in_fours!(|x| hard_swishes(s, x, function)),
                Unary::LeakyRelu => vectors!(|x| Vector::select(x.less(zero), x * alpha, x)),
                Unary::Elu => vectors!(|x| Vector::select(x.less(zero), alpha * (math::exp(s, x) - one), x)),
                Unary::Softplus => vectors!(|x| math::softplus(s, x)),
                Unary::Quantize if Grid::<S>::suits(function) => {
                    let grid = Grid::new(s, function);
                    in_fours!(|x| grid.quantize(x))
                }
                Unary::Quantize => {
                    vectors!(|x| zero.raised_by_numbers((x / alpha).round() + beta).at_most(s.splat(255.0)))
                }
                Unary::Dequantize => in_fours!(|x| {
                    let centred = each!(x, at => x[at] - beta);
                    each!(x, at => centred[at] * alpha)
                }),
                Unary::Expm1 => vectors!(|x| math::exp_m1(s, x)),
                Unary::Log1p => vectors!(|x| math::ln_1p(s, x)),
                Unary::Sin | Unary::Cos => vectors!(|x| math::sine(s, x, function.kind == Unary::Cos)),
                Unary::Tan => elements(libm::tanf),
                Unary::Asin => elements(libm::asinf),
                Unary::Acos => elements(libm::acosf),
                Unary::Atan => elements(libm::atanf),
                Unary::Sinh => elements(libm::sinhf),
                Unary::Cosh => elements(libm::coshf),
                Unary::Asinh => elements(libm::asinhf),
                Unary::Acosh => elements(libm::acoshf),
                Unary::Atanh => elements(libm::atanhf),
            }
        },
    );
}

/// # Safety
/// As for [`each_element`].
#[inline(never)]
unsafe fn by_library(source: Block, target: Block, extent: Extent, function: fn(f32) -> f32) {
    // SAFETY: the caller's contract.
    unsafe { each_element([source], target, extent, |[x]| function(x)) }
}

/// # Safety
/// As for [`each_vector`].
#[inline(always)]
pub unsafe fn binary<S: Simd>(s: S, function: Binary, sources: [Block; 2], target: Block, extent: Extent) {
    macro_rules! vectors {
        (|$a:ident, $b:ident| $body:expr) => {
            // SAFETY: the caller's contract.
            unsafe {
                each_vector(
                    s,
                    sources,
                    target,
                    extent,
                    #[inline(always)]
                    |[$a, $b]| $body,
                )
            }
        };
    }
    macro_rules! in_fours {
        ($operator:tt) => {
            // SAFETY: the caller's contract.
            unsafe {
                each_group::<S, 2, 4>(
                    s,
                    sources,
                    target,
                    extent,
                    #[inline(always)]
                    |[a, b]| each!(a, at => a[at] $operator b[at]),
                    #[inline(always)]
                    |[a, b]| a $operator b,
                )
            }
        };
    }
    // SAFETY: the caller's contract.
    let elements =
        |function: fn(f32, f32) -> f32| unsafe { each_element(sources, target, extent, |[a, b]| function(a, b)) };
    s.enter(
        #[inline(always)]
        || {
            let zero = s.splat(0.0);
            let one = s.splat(1.0);
            match function {
                Binary::Add => in_fours!(+),
                Binary::Sub => vectors!(|a, b| a - b),
                Binary::Mul => in_fours!(*),
                Binary::Div => vectors!(|a, b| a / b),
                Binary::Min => vectors!(|a, b| a.minimum(b)),
                Binary::Max => vectors!(|a, b| a.maximum(b)),
                Binary::Prelu => vectors!(|a, b| Vector::select(a.less(zero), a * b, a)),
                Binary::Equal => vectors!(|a, b| Vector::select(a.equal(b), one, zero)),
                Binary::Less => vectors!(|a, b| Vector::select(a.less(b), one, zero)),
                Binary::LessEqual => vectors!(|a, b| Vector::select(a.less_equal(b), one, zero)),
                Binary::Pow => vectors!(|a, b| math::power(s, a, b)),
                Binary::Rem => elements(libm::fmodf),
                Binary::Mod => elements(|a, b| match libm::fmodf(a, b) {
                    0.0 => 0f32.copysign(b),
                    rest if (rest < 0.0) != (b < 0.0) => rest + b,
                    rest => rest,
                }),
                Binary::BitAnd | Binary::BitOr | Binary::BitXor | Binary::ShiftLeft | Binary::ShiftRight => {
                    unreachable!("`Map::new` allows these on integers alone")
                }
            }
        },
    );
}
