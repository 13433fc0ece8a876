//! Elementary functions on vectors, accurate to a few units in the last place unless noted.

use std::f32::consts::{FRAC_1_PI, FRAC_2_SQRT_PI, LN_2, LOG2_E, SQRT_2};

use super::{Arithmetic, MAX_LANES, Simd, Vector};

/// Coefficients from the highest power down.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(s: S, x: S::Vector, coefficients: [f32; N]) -> S::Vector {
    let mut sum = s.splat(coefficients[0]);
    for index in 1..N {
        sum = sum.mul_add(x, s.splat(coefficients[index]));
    }
    sum
}

#[inline(always)]
pub fn negate<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    s.splat(-0.0) - x
}

/// An array as long as `$like`. Vectors that take each step together hide one another's latency.
#[macro_export]
macro_rules! each {
    ($like:expr, $at:ident => $value:expr) => {{
        let mut values = $like;
        for $at in 0..values.len() {
            values[$at] = $value;
        }
        values
    }};
}

#[inline(always)]
pub fn exp<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    exps(s, [x])[0]
}

/// Adding 1.5 * 2^23 rounds to an integer that sits in the low bits. The bias is 126, not 127, and the series are doubled,
/// so that both ends of the range land on zero and infinity.
const SHIFTER: f32 = 12_582_912.0 + 126.0;

/// `exp(x)` for `x <= 0`, within 3e-7 absolute, as `2^n` times a fitted polynomial for `2^r`.
#[inline(always)]
pub fn decays<S: Simd, const N: usize>(s: S, x: [S::Vector; N]) -> [S::Vector; N] {
    let x = each!(x, at => x[at].at_least(s.splat(-87.3)));
    let shifted = each!(x, at => x[at].mul_add(s.splat(LOG2_E), s.splat(SHIFTER)));
    let r = each!(x, at => x[at].mul_add(s.splat(LOG2_E), s.splat(SHIFTER) - shifted[at]));
    let mut sum = [s.splat(2.652_947_8e-3); N];
    for coefficient in [1.934_303_3e-2, 0.111_014_67, 0.480_444_85, 1.386_294, 2.] {
        sum = each!(x, at => sum[at].mul_add(r[at], s.splat(coefficient)));
    }
    each!(x, at => sum[at] * shifted[at].shift_into_exponent())
}

/// `2^n * e^r` with `|r| <= ln(2) / 2`. Results below 1.7e-38 are zero.
#[inline(always)]
fn exps<S: Simd, const N: usize>(s: S, x: [S::Vector; N]) -> [S::Vector; N] {
    // ln(2) in two parts, the first short enough for its product with `n` to be exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - 355.0 / 512.0) as f32;
    let x = each!(x, at => x[at].at_least(s.splat(-87.3)).at_most(s.splat(89.4)));
    let shifted = each!(x, at => x[at].mul_add(s.splat(LOG2_E), s.splat(SHIFTER)));
    let n = each!(x, at => shifted[at] - s.splat(SHIFTER));
    let r = each!(x, at => n[at].mul_add(s.splat(-LN_2_LOW), n[at].mul_add(s.splat(-LN_2_HIGH), x[at])));
    let mut sum = [s.splat(2. / 720.); N];
    for coefficient in [2. / 120., 2. / 24., 2. / 6., 1., 2., 2.] {
        sum = each!(x, at => sum[at].mul_add(r[at], s.splat(coefficient)));
    }
    each!(x, at => sum[at] * shifted[at].shift_into_exponent())
}

/// `ln((1 + t) / (1 - t))` for `|t| <= 1/3`.
#[inline(always)]
fn twice_atanh<S: Simd>(s: S, t: S::Vector) -> S::Vector {
    t * polynomial(s, t * t, [2. / 13., 2. / 11., 2. / 9., 2. / 7., 2. / 5., 2. / 3., 2.])
}

/// For a positive normal number, the nearest power of two's exponent, and the logarithm of what that leaves.
#[inline(always)]
fn split_logarithm<S: Simd>(s: S, x: S::Vector) -> (S::Vector, S::Vector) {
    let one = s.splat(1.0);
    let (mantissa, exponent) = x.split_exponent();
    let large = s.splat(SQRT_2).less(mantissa);
    let mantissa = Vector::select(large, mantissa * s.splat(0.5), mantissa);
    (Vector::select(large, exponent + one, exponent), twice_atanh(s, (mantissa - one) / (mantissa + one)))
}

/// Subnormals count as zero.
#[inline(always)]
pub fn ln<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    // Where subnormals are kept, this makes them normal.
    let is_tiny = x.less(s.splat(f32::MIN_POSITIVE));
    let x = Vector::select(is_tiny, x * s.splat((1 << 23) as f32), x);
    let (exponent, rest) = split_logarithm(s, x);
    let finite = Vector::select(is_tiny, exponent - s.splat(23.0), exponent).mul_add(s.splat(LN_2), rest);
    let positive = Vector::select(x.less(s.splat(f32::INFINITY)), finite, x);
    let other = Vector::select(x.less(s.splat(0.0)), s.splat(f32::NAN), s.splat(f32::NEG_INFINITY));
    Vector::select(x.less(s.splat(f32::MIN_POSITIVE)), other, positive)
}

#[inline(always)]
pub fn exp_m1<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    let near_zero = x * polynomial(s, x, [1. / 5040., 1. / 720., 1. / 120., 1. / 24., 1. / 6., 0.5, 1.]);
    Vector::select(x.abs().less(s.splat(0.4)), near_zero, exp(s, x) - s.splat(1.0))
}

#[inline(always)]
pub fn ln_1p<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    let near_zero = twice_atanh(s, x / (x + s.splat(2.0)));
    Vector::select(x.abs().less(s.splat(0.5)), near_zero, ln(s, x + s.splat(1.0)))
}

/// Replaces the lanes of `usual` in which `is_rare` is not zero with a function of those of `operands`.
#[inline(always)]
fn with_rare_lanes<S: Simd>(
    s: S,
    usual: S::Vector,
    is_rare: S::Vector,
    operands: [S::Vector; 2],
    function: fn(f64, f64) -> f64,
) -> S::Vector {
    #[cold]
    #[inline(never)]
    fn replace([results, is_rare, a, b]: &mut [[f32; MAX_LANES]; 4], function: fn(f64, f64) -> f64) {
        for lane in (0..MAX_LANES).filter(|&lane| is_rare[lane] != 0.0) {
            results[lane] = function(a[lane].into(), b[lane].into()) as f32;
        }
    }
    if is_rare.sum() == 0.0 {
        return usual;
    }
    let mut lanes = [[0.0; MAX_LANES]; 4];
    // SAFETY: no back end has more than `MAX_LANES` lanes.
    unsafe {
        for (vector, lanes) in [usual, is_rare, operands[0], operands[1]].into_iter().zip(&mut lanes) {
            s.store(vector, lanes.as_mut_ptr());
        }
        replace(&mut lanes, function);
        s.load(lanes[0].as_ptr())
    }
}

/// `x`, negated where the whole number `n` is odd.
#[inline(always)]
fn negate_if_odd<S: Simd>(s: S, x: S::Vector, n: S::Vector) -> S::Vector {
    let half = n * s.splat(0.5);
    Vector::select(half.floor().equal(half), x, negate(s, x))
}

/// The sine or the cosine, as `±sin(r)` with `|r| <= pi / 2`. Angles past 65,536 take the library's function.
#[inline(always)]
pub fn sine<S: Simd>(s: S, x: S::Vector, is_cosine: bool) -> S::Vector {
    // Pi in parts, all but the last so short that their products with `turns` are exact.
    const PARTS: [f64; 3] = [201.0 / 64.0, 127.0 / 131_072.0, -172.0 / 134_217_728.0];
    const REST: f64 = std::f64::consts::PI - PARTS[0] - PARTS[1] - PARTS[2];
    let phase = s.splat(if is_cosine { 0.5 } else { 0.0 });
    let n = x.mul_add(s.splat(FRAC_1_PI), phase).round();
    let turns = n - phase;
    let mut r = x;
    for part in [PARTS[0], PARTS[1], PARTS[2], REST] {
        r = turns.mul_add(s.splat(-part as f32), r);
    }
    let series = [1. / 6_227_020_800., -1. / 39_916_800., 1. / 362_880., -1. / 5040., 1. / 120., -1. / 6., 1.];
    let near = r * polynomial(s, r * r, series);
    let is_far = Vector::select(s.splat(65536.0).less(x.abs()), s.splat(1.0), s.splat(0.0));
    let library: fn(f64, f64) -> f64 = if is_cosine { |x, _| libm::cos(x) } else { |x, _| libm::sin(x) };
    with_rare_lanes(s, negate_if_odd(s, near, n), is_far, [x, x], library)
}

/// Exact for a whole power of a whole number, if a float holds it. Otherwise the error grows with the exponent, by
/// about 1e-7 for each unit. Infinities, and results near the ends of the range, take the library's function.
#[inline(always)]
pub fn power<S: Simd>(s: S, base: S::Vector, exponent: S::Vector) -> S::Vector {
    const SQUARINGS: u32 = 4;
    let zero = s.splat(0.0);
    let one = s.splat(1.0);
    let is_zero = base.equal(zero);
    let magnitude = Vector::select(is_zero, one, base.abs());

    // The exponent's high half has an exact product with the base's own.
    let (twos, rest) = split_logarithm(s, magnitude);
    let spread = exponent * s.splat(4097.0);
    let high = spread - (spread - exponent);
    let small = (exponent - high).mul_add(twos, exponent * rest * s.splat(LOG2_E));
    let n = high.mul_add(twos, small).round();
    let fraction = exp(s, (high * twos - n + small) * s.splat(LN_2));
    let by_logarithm = (fraction + fraction) * (n + s.splat(SHIFTER)).shift_into_exponent();

    let mut product = one;
    let mut square = magnitude;
    let mut bits = exponent.abs();
    for _ in 0..SQUARINGS {
        let half = bits * s.splat(0.5);
        bits = half.floor();
        product = Vector::select(bits.equal(half), product, product * square);
        square = square * square;
    }
    let is_inverse = exponent.less(zero);
    let by_squaring = Vector::select(is_inverse, one / product, product);

    let is_whole = exponent.floor().equal(exponent);
    let of_whole = Vector::select(bits.equal(zero), by_squaring, by_logarithm);
    let of_positive = Vector::select(is_whole, of_whole, by_logarithm);
    let of_negative = Vector::select(is_whole, negate_if_odd(s, of_whole, exponent), s.splat(f32::NAN));
    let of_zero = Vector::select(exponent.equal(zero), one, zero);
    let result = Vector::select(is_zero, of_zero, Vector::select(base.less(zero), of_negative, of_positive));

    // Each comparison fails for NaN, which an infinite exponent makes of `n`.
    let mut is_rare = Vector::select(is_zero, Vector::select(is_inverse, one, zero), zero);
    is_rare = Vector::select(n.abs().less(s.splat(124.0)), is_rare, one);
    is_rare = Vector::select(magnitude.less(s.splat(f32::INFINITY)), is_rare, one);
    is_rare = Vector::select(s.splat(f32::MIN_POSITIVE).less_equal(magnitude), is_rare, one);
    with_rare_lanes(s, result, is_rare, [base, exponent], libm::pow)
}

/// `numerator / (1 + e^-x)`.
#[inline(always)]
fn logistic<S: Simd>(s: S, numerator: S::Vector, x: S::Vector) -> S::Vector {
    numerator / (s.splat(1.0) + exp(s, negate(s, x)))
}

/// The sigmoid of `slope * x`, which for a swish is multiplied by `x`.
#[inline(always)]
pub fn sigmoids<S: Simd, const N: usize>(s: S, x: [S::Vector; N], slope: f32, is_swish: bool) -> [S::Vector; N] {
    let powers = exps(s, each!(x, at => x[at] * s.splat(-slope)));
    let one = s.splat(1.0);
    each!(x, at => if is_swish { x[at] } else { one } / (one + powers[at]))
}

#[inline(always)]
pub fn tanh<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    let near_zero = x * polynomial(s, x * x, [62. / 2835., -17. / 315., 2. / 15., -1. / 3., 1.]);
    let far = logistic(s, s.splat(2.0), x + x) - s.splat(1.0);
    Vector::select(x.abs().less(s.splat(0.3)), near_zero, far)
}

#[inline(always)]
pub fn softplus<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    let small = exp(s, negate(s, x.abs()));
    x.at_least(s.splat(0.0)) + twice_atanh(s, small / (small + s.splat(2.0)))
}

/// `erfc(x)` for `x >= 0`, within 1.5e-7 absolute: formula 7.1.26 of Abramowitz and Stegun.
#[inline(always)]
fn erfc<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    let t = s.splat(1.0) / x.mul_add(s.splat(0.327_591_1), s.splat(1.0));
    t * polynomial(s, t, [1.061_405_4, -1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6])
        * exp(s, negate(s, x) * x)
}

#[inline(always)]
pub fn erf<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    let series = polynomial(s, x * x, [-1. / 1320., 1. / 216., -1. / 42., 1. / 10., -1. / 3., 1.]);
    let magnitude = s.splat(1.0) - erfc(s, x.abs());
    let far = Vector::select(x.less(s.splat(0.0)), negate(s, magnitude), magnitude);
    Vector::select(x.abs().less(s.splat(0.5)), x * s.splat(FRAC_2_SQRT_PI) * series, far)
}

/// `max(x, 0) - |x| * tail(|x|)`, within 6e-7 absolute. The normal distribution's tail has the form of Abramowitz and
/// Stegun's 7.1.28, a polynomial to the power of -16, here fitted to the least error in the product.
#[inline(always)]
pub fn gelus<S: Simd, const N: usize>(s: S, x: [S::Vector; N]) -> [S::Vector; N] {
    let distance = each!(x, at => x[at].abs().at_most(s.splat(16.0)));
    let mut power = [s.splat(6.275_022e-6); N];
    for coefficient in [4.623_717e-5, 5.231_685e-5, 3.408_579_6e-3, 2.208_322e-2, 5.207_458_5e-2, 1.044_273_7] {
        power = each!(x, at => power[at].mul_add(distance[at], s.splat(coefficient)));
    }
    for _ in 0..4 {
        power = each!(x, at => power[at] * power[at]);
    }
    each!(x, at => x[at].at_least(s.splat(0.0)) - distance[at] / power[at])
}

#[inline(always)]
pub fn gelu_tanh<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    const SCALE: f32 = FRAC_2_SQRT_PI * SQRT_2;
    logistic(s, x, x * polynomial(s, x * x, [SCALE * 0.044_715, SCALE]))
}
