//! Fourier transforms and their windows, against the sums that define them.

use std::f64::consts::TAU;

use edge_tests::DType::{F32, I64};
use edge_tests::{Int, Tensor};

use crate::case::{Case, Cases, apply, sum, tensor};

/// The lengths take one product, two, three, a prime factor, and a chirp.
pub const CASES: Cases = &[
    ("BlackmanWindow", |c| window(c, [0.0, 0.34, 1.0, 0.34, 0.0])),
    ("DFT", |c| transform(c, 7, 1, false)),
    ("DFT", |c| transform(c, 60, 2, true)),
    ("DFT", |c| transform(c, 1120, 1, false)),
    ("DFT", |c| transform(c, 74, 2, false)),
    ("DFT", |c| transform(c, 131, 1, false)),
    ("DFT", |c| transform(c, 262, 2, true)),
    ("DFT", |c| real_inverse(c, 8)),
    ("DFT", |c| real_inverse(c, 9)),
    ("HammingWindow", |c| window(c, [4.0, 25.0, 46.0, 25.0, 4.0].map(|part| part / 46.0))),
    ("HannWindow", |c| window(c, [0.0, 0.5, 1.0, 0.5, 0.0])),
    ("MelWeightMatrix", mel),
    ("STFT", |c| short_time(c, 16)),
    ("STFT", |c| short_time(c, 50)),
];

fn window(c: &mut Case, values: [f64; 5]) {
    apply!(c, [c.scalar(I64, 5)], periodic = Int(0));
    c.expect(Tensor::vector(&values));
}

/// The corners of the two triangles fall in bins 0, 1, 3 and 8.
fn mel(c: &mut Case) {
    apply!(c, [c.scalar(I64, 2), c.scalar(I64, 32), c.scalar(I64, 16000), c.scalar(F32, 0), c.scalar(F32, 8000)]);
    let mut weights = [[0.0; 2]; 17];
    weights[1..8].copy_from_slice(&[
        [1.0, 0.0],
        [0.5, 0.5],
        [0.0, 1.0],
        [0.0, 0.8],
        [0.0, 0.6],
        [0.0, 0.4],
        [0.0, 0.2],
    ]);
    c.expect(tensor(&[17, 2], weights.as_flattened()));
}

/// One part of one frequency. A negative one gives the inverse, without its scale.
fn spectrum(length: usize, frequency: f64, part: usize, signal: impl Fn(usize) -> [f64; 2]) -> f64 {
    sum(length, |time| {
        let (sine, cosine) = (-TAU * frequency * time as f64 / length as f64).sin_cos();
        let [real, imaginary] = signal(time);
        [real * cosine - imaginary * sine, real * sine + imaginary * cosine][part]
    })
}

/// Along the first axis, which is two shorter than the transform.
fn transform(c: &mut Case, length: usize, parts: usize, is_inverse: bool) {
    let x = c.floats_in(&[length - 2, 2, parts], -0.5..0.5);
    apply!(c, [x, c.scalar(I64, length as f64), c.scalar(I64, 0)], inverse = Int(is_inverse.into()));
    let [sign, scale] = if is_inverse { [-1.0, 1.0 / length as f64] } else { [1.0, 1.0] };
    c.expect(Tensor::from_fn(&[length, 2, 2], |i| {
        let part = |time, part| if time < length - 2 && part < parts { x.at(&[time, i[1], part]) } else { 0.0 };
        scale * spectrum(length, sign * i[0] as f64, i[2], |time| [part(time, 0), part(time, 1)])
    }));
}

fn real_inverse(c: &mut Case, length: usize) {
    let signal = c.draw_integers(&[length, 1], -9..=9);
    let half = |i: &[usize]| spectrum(length, i[0] as f64, i[1], |time| [signal.values[time], 0.0]);
    let x = c.input(F32, Tensor::from_fn(&[length / 2 + 1, 2], half));
    apply!(c, [x, c.scalar(I64, length as f64)], inverse = Int(1), onesided = Int(1));
    c.expect(signal);
}

fn short_time(c: &mut Case, step: usize) {
    let x = c.floats(&[2, 141, 1]);
    let window = c.weights(&[40]);
    apply!(c, [x, c.scalar(I64, step as f64), window]);
    c.expect(Tensor::from_fn(&[2, 101 / step + 1, 21, 2], |i| {
        spectrum(40, i[2] as f64, i[3], |time| [x.at(&[i[0], i[1] * step + time, 0]) * window.values[time], 0.0])
    }));
}
