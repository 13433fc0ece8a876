//! The vector functions against `f64`, on every back end that this processor runs.

use edge_simd::{Cpu, KernelSet, Simd, Vector, math, with_simd};
use edge_vocabulary::Caches;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[derive(Clone, Copy, Debug)]
enum Function {
    Exp,
    Ln,
    Sigmoid,
    Swish,
    Tanh,
    Softplus,
    Erf,
    Gelu,
    Decay,
    GeluTanh,
    ExpM1,
    Ln1p,
    Sin,
    Cos,
    Power(f32),
}

impl Function {
    #[inline(always)]
    fn on_vector<S: Simd>(self, s: S, x: S::Vector) -> S::Vector {
        match self {
            Self::Exp => math::exp(s, x),
            Self::Ln => math::ln(s, x),
            Self::Sigmoid => math::sigmoids(s, [x], 1.0, false)[0],
            Self::Swish => math::sigmoids(s, [x], 2.0, true)[0],
            Self::Tanh => math::tanh(s, x),
            Self::Softplus => math::softplus(s, x),
            Self::Erf => math::erf(s, x),
            Self::Gelu => math::gelus(s, [x])[0],
            Self::Decay => math::decays(s, [math::negate(s, x.abs())])[0],
            Self::GeluTanh => math::gelu_tanh(s, x),
            Self::ExpM1 => math::exp_m1(s, x),
            Self::Ln1p => math::ln_1p(s, x),
            Self::Sin => math::sine(s, x, false),
            Self::Cos => math::sine(s, x, true),
            Self::Power(exponent) => math::power(s, x, s.splat(exponent)),
        }
    }

    fn exact(self, x: f64) -> f64 {
        use std::f64::consts::{FRAC_2_PI, SQRT_2};
        match self {
            Self::Exp => x.exp(),
            Self::Decay => (-x.abs()).exp(),
            Self::Ln => x.ln(),
            Self::Sigmoid => 1.0 / (1.0 + (-x).exp()),
            Self::Swish => x / (1.0 + (-2.0 * x).exp()),
            Self::Tanh => x.tanh(),
            Self::Softplus => x.exp().ln_1p(),
            Self::Erf => libm::erf(x),
            Self::Gelu => 0.5 * x * libm::erfc(-x / SQRT_2),
            Self::GeluTanh => 0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044_715 * x.powi(3))).tanh()),
            Self::ExpM1 => x.exp_m1(),
            Self::Ln1p => x.ln_1p(),
            Self::Sin => x.sin(),
            Self::Cos => x.cos(),
            // Rounded, so that what overflows is infinite.
            Self::Power(exponent) => (x.powf(exponent.into()) as f32).into(),
        }
    }

    fn tolerance(self, x: f32, exact: f64) -> f64 {
        match self {
            // Their tails are accurate only in absolute terms.
            Self::Gelu | Self::GeluTanh => 1e-6 * exact.abs().max(1.0),
            Self::Decay => 3e-7,
            Self::Sin | Self::Cos => 1e-6 * exact.abs() + 1e-10,
            Self::Power(exponent) if [x, exponent].map(f32::fract) == [0.0; 2] && exact.abs() < 1e7 => 0.0,
            Self::Power(exponent) => (3e-7 + 1e-7 * f64::from(exponent.abs().min(250.0))) * exact.abs(),
            _ => 1e-6 * exact.abs(),
        }
    }

    #[inline(always)]
    fn in_place<S: Simd>(self, s: S, values: &mut [f32]) {
        for chunk in values.chunks_mut(S::LANES) {
            // SAFETY: the load and the store are both cut to the chunk's length.
            unsafe {
                let result = self.on_vector(s, s.load_up_to(chunk.as_ptr(), chunk.len()));
                s.store_up_to(result, chunk.as_mut_ptr(), chunk.len());
            }
        }
    }

    fn check(self, inputs: &[f32]) {
        for set in KernelSet::available() {
            let cpu = Cpu::new(set, Caches::default()).unwrap();
            let mut results = inputs.to_vec();
            with_simd!(cpu, s => self.in_place(s, &mut results));
            for (&x, result) in inputs.iter().zip(results) {
                let exact = self.exact(x.into());
                let result = f64::from(result);
                let agrees = if exact.is_finite() {
                    (result - exact).abs() <= self.tolerance(x, exact)
                } else {
                    result == exact || (result.is_nan() && exact.is_nan())
                };
                assert!(agrees, "{self:?} of {x} on {set:?} is {result}, not {exact}");
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn exp_is_accurate_wherever_its_result_is_normal(inputs in vec(-86f32..88.0, 1..40)) {
        Function::Exp.check(&inputs);
    }

    #[test]
    fn ln_is_accurate_for_every_exponent(inputs in vec(prop_oneof![prop::num::f32::NORMAL, 0.5f32..2.0], 1..40)) {
        Function::Ln.check(&inputs);
    }

    #[test]
    fn activations_are_accurate_near_zero_and_far_from_it(inputs in vec(prop_oneof![-1f32..1.0, -20f32..20.0], 1..40)) {
        use Function::*;
        for function in [Sigmoid, Swish, Tanh, Softplus, Erf, Gelu, GeluTanh, Decay] {
            function.check(&inputs);
        }
    }

    #[test]
    fn small_arguments_keep_their_digits(inputs in vec(prop_oneof![-1e-6f32..1e-6, -1.1f32..1.1, 0f32..80.0], 1..40)) {
        Function::ExpM1.check(&inputs);
        Function::Ln1p.check(&inputs);
    }

    #[test]
    fn sines_are_accurate_at_any_angle(inputs in vec(prop_oneof![-7f32..7.0, -7e4f32..7e4, prop::num::f32::NORMAL], 1..40)) {
        Function::Sin.check(&inputs);
        Function::Cos.check(&inputs);
    }

    #[test]
    fn powers_are_accurate(
        inputs in vec(prop_oneof![-3f32..9.0, prop::num::f32::NORMAL], 1..40),
        exponent in prop_oneof![-1f32..1.0, -40f32..40.0, (-40..40).prop_map(|whole| whole as f32)],
    ) {
        Function::Power(exponent).check(&inputs);
    }
}

#[test]
fn whole_powers_and_special_ones_are_exact() {
    let special = [0.0, 1.0, -1.0, 1e-40, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
    let bases: Vec<_> = (-12..=12).map(|whole| whole as f32).chain(special).collect();
    for exponent in (-3..=24).map(|whole| whole as f32).chain(special).chain([1e30, 0.5]) {
        Function::Power(exponent).check(&bases);
    }
}

#[test]
fn zeros_infinities_and_nan_give_the_limits() {
    use Function::*;
    for function in [Exp, Ln, Sigmoid, Tanh, Softplus, Erf, Decay, ExpM1, Ln1p, Sin, Cos] {
        function.check(&[0.0, -0.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN]);
    }
}
