//! Activation functions.

use std::f64::consts::{FRAC_2_SQRT_PI, PI, SQRT_2};

use edge_tests::DType::F32;
use edge_tests::{Float, Tensor, Text};

use crate::case::{Case, Cases, apply};

pub const CASES: Cases = &[
    ("Celu", |c| curve(c, &[("alpha", 1.5)], |x| x.max(0.0) + (1.5 * (x / 1.5).exp_m1()).min(0.0))),
    ("Clip", clip),
    ("Elu", |c| curve(c, &[("alpha", 0.75)], |x| if x < 0.0 { 0.75 * x.exp_m1() } else { x })),
    ("Erf", |c| curve(c, &[], erf)),
    ("Gelu", |c| curve(c, &[], gelu)),
    ("Gelu", approximate_gelu),
    ("HardSigmoid", |c| curve(c, &[("alpha", 0.4), ("beta", 0.3)], |x| (0.4 * x + 0.3).clamp(0.0, 1.0))),
    ("HardSwish", |c| curve(c, &[], |x| x * (x / 6.0 + 0.5).clamp(0.0, 1.0))),
    ("LeakyRelu", |c| curve(c, &[("alpha", 0.25)], |x| leaky(x, 0.25))),
    ("Mish", |c| curve(c, &[], |x| x * softplus(x).tanh())),
    ("PRelu", parametric_relu),
    ("Relu", |c| curve(c, &[], |x| x.max(0.0))),
    ("Selu", |c| curve(c, &[("alpha", 2.0), ("gamma", 1.5)], |x| 1.5 * if x > 0.0 { x } else { 2.0 * x.exp_m1() })),
    ("Shrink", |c| {
        curve(c, &[("lambd", 1.5), ("bias", 0.5)], |x| if x.abs() > 1.5 { x - 0.5 * x.signum() } else { 0.0 })
    }),
    ("Sigmoid", |c| curve(c, &[], sigmoid)),
    ("Softplus", |c| curve(c, &[], softplus)),
    ("Softsign", |c| curve(c, &[], |x| x / (1.0 + x.abs()))),
    ("Swish", |c| {
        c.opset = 24;
        curve(c, &[("alpha", 1.5)], |x| x * sigmoid(1.5 * x));
    }),
    ("Tanh", |c| curve(c, &[], f64::tanh)),
    ("ThresholdedRelu", |c| curve(c, &[("alpha", 0.5)], |x| if x > 0.5 { x } else { 0.0 })),
    ("com.microsoft.BiasGelu", |c| biased(c, gelu)),
    ("com.microsoft.FastGelu", |c| biased(c, gelu_by_tanh)),
    ("com.microsoft.Gelu", |c| curve(c, &[], gelu)),
    ("com.microsoft.QuickGelu", |c| curve(c, &[("alpha", 1.25)], |x| x * sigmoid(1.25 * x))),
    ("GeGLU", |c| {
        let gate = c.floats(&[2, 9]);
        let values = c.floats(&[2, 9]);
        apply!(c, [gate, values], approximate = Text("tanh"));
        let gelu = |x: f64| 0.5 * x * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044_715 * x.powi(3))).tanh());
        c.expect(Tensor::from_fn(&[2, 9], |i| gelu(gate.at(i)) * values.at(i)));
    }),
    ("SwiGLU", |c| {
        let gate = c.floats(&[2, 9]);
        let values = c.floats(&[2, 9]);
        apply!(c, [gate, values], alpha = Float(0.5));
        c.expect(Tensor::from_fn(&[2, 9], |i| gate.at(i) / (1.0 + (-0.5 * gate.at(i)).exp()) * values.at(i)));
    }),
];

pub fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

pub fn leaky(x: f64, slope: f64) -> f64 {
    if x < 0.0 { slope * x } else { x }
}

fn softplus(x: f64) -> f64 {
    x.exp().ln_1p()
}

/// By its Taylor series, which is good to nine places between -4 and 4.
fn erf(x: f64) -> f64 {
    let mut total = 0.0;
    let mut power = x;
    for order in 0..100 {
        total += power / f64::from(2 * order + 1);
        power *= -x * x / f64::from(order + 1);
    }
    FRAC_2_SQRT_PI * total
}

fn gelu(x: f64) -> f64 {
    0.5 * x * (1.0 + erf(x / SQRT_2))
}

fn gelu_by_tanh(x: f64) -> f64 {
    0.5 * x * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
}

/// Quarters from -4 to 4, which land on the thresholds as well as on both sides of them.
fn ramp() -> Tensor {
    Tensor::from_fn(&[33], |i| i[0] as f64 / 4.0 - 4.0)
}

fn curve(c: &mut Case, parameters: &[(&str, f32)], function: fn(f64) -> f64) {
    let x = c.input(F32, ramp());
    c.writer.node(c.operator, &[&x.name], parameters.iter().map(|&(name, value)| (name, Float(value))));
    c.expect(x.map(function));
}

fn approximate_gelu(c: &mut Case) {
    let x = c.input(F32, ramp());
    apply!(c, [x], approximate = Text("tanh"));
    c.expect(x.map(gelu_by_tanh));
}

fn clip(c: &mut Case) {
    let x = c.input(F32, ramp());
    apply!(c, [x, c.given(F32, &[], &[-0.5]), c.given(F32, &[], &[1.25])]);
    c.expect(x.map(|x| x.clamp(-0.5, 1.25)));
}

fn parametric_relu(c: &mut Case) {
    let x = c.floats(&[2, 3, 4]);
    let slopes = c.weights(&[3, 1]);
    apply!(c, [x, slopes]);
    c.expect(Tensor::from_fn(&x.shape, |i| leaky(x.at(i), slopes.values[i[1]])));
}

fn biased(c: &mut Case, function: fn(f64) -> f64) {
    let x = c.floats(&[2, 3, 5]);
    let bias = c.weights(&[5]);
    apply!(c, [x, bias]);
    c.expect(Tensor::from_fn(&x.shape, |i| function(x.at(i) + bias.values[i[2]])));
}
