//! Tiny numbers that keep a result finite, and tiny weights that must not slow it.

use edge_engine::{Options, Precision};
use edge_tests::*;

use crate::check;

fn keeps_subnormals(file: &[u8]) -> bool {
    let compiled = compiled_for(KernelSet::best(), file, None);
    edge_plan::file::read(&compiled, compiled.len()).unwrap().0.plans[0].steps.iter().any(|step| step.keeps_subnormals)
}

#[test]
fn subnormal_guards_hold() {
    const TINY: f64 = 1e-40f32 as f64;
    type Graph = fn(&mut Writer, &str) -> String;
    type Twin = fn(f64) -> f64;
    let cases: [(Graph, Twin); 8] = [
        (|w, tiny| node!(w, "Log", [node!(w, "Clip", ["x0", tiny])]), |x| x.max(TINY).ln()),
        (|w, tiny| node!(w, "Div", ["x0", node!(w, "Add", ["x0", tiny])]), |x| x / (x + TINY)),
        (|w, tiny| node!(w, "Log", [node!(w, "Transpose", [node!(w, "Max", [tiny, "x0"])])]), |x| x.max(TINY).ln()),
        (
            |w, tiny| node!(w, "Div", ["x0", node!(w, "Sqrt", [node!(w, "Add", ["x0", tiny])])]),
            |x| x / (x + TINY).sqrt(),
        ),
        (
            |w, tiny| node!(w, "Log", [node!(w, "Where", [node!(w, "Greater", ["x0", tiny]), "x0", tiny])]),
            |x| x.max(TINY).ln(),
        ),
        (
            |w, tiny| {
                let sum = node!(w, "Add", [node!(w, "Sub", [w.floats(&[], &[2.0]), "x0"]), tiny]);
                node!(w, "Log", [sum])
            },
            |x| (2.0 - x + TINY).ln(),
        ),
        (
            |w, _| {
                let [a, b] = [(); 2].map(|()| w.floats(&[], &[1e-20]));
                node!(w, "Log", [node!(w, "Add", ["x0", node!(w, "Mul", [a, b])])])
            },
            |x| (x + TINY).ln(),
        ),
        (
            |w, _| {
                let guarded = node!(w, "Add", ["x0", w.floats(&[], &[1e-20])]);
                node!(w, "Log", [node!(w, "Mul", [guarded, guarded])])
            },
            |x| (x * x + TINY).ln(),
        ),
    ];
    // Long enough for several threads.
    let x = Tensor::from_fn(&[60_000], |at| [0.0, 0.5, 2.0][at[0] % 3]);
    for (case, (graph, twin)) in (0..).zip(cases) {
        let mut w = writer_for(&[&x]);
        let tiny = w.floats(&[], &[TINY as f32]);
        let y = graph(&mut w, &tiny);
        check(&finish(w, &[&y]), &[&x], &x.map(twin), 1e-6, case);
    }
}

#[test]
fn a_guard_is_neither_fused_into_a_layer_nor_into_a_norm() {
    let x = Tensor::from_fn(&[2, 8], |_| 0.0);
    let mut w = writer_for(&[&x]);
    let layer = node!(w, "MatMul", ["x0", Tensor::from_fn(&[8, 8], |_| 1.0).store(&mut w)]);
    let guarded = node!(w, "Add", [layer, w.floats(&[8], &[1e-40; 8])]);
    let shares = node!(w, "Div", [guarded, node!(w, "ReduceSum", [guarded, w.integers(&[1])])]);
    let normal = node!(w, "LayerNormalization", ["x0", w.floats(&[8], &[1.0; 8])], epsilon = Float(1e-40));
    let y = node!(w, "Add", [shares, normal]);
    check(&finish(w, &[&y]), &[&x], &x.map(|_| 0.125), 1e-6, 0);
}

#[test]
fn tiny_weights_and_biases_stay_fused_and_flushed() {
    let mut random = Rng::with_seed(0);
    let mut w = writer_for(&[&Tensor::from_fn(&[1, 8, 4, 4], |_| 0.0)]);
    let mut tiny = |w: &mut Writer, shape: &[usize]| Tensor::random(&mut random, shape, 1e-39).store(w);
    let layer = node!(w, "Conv", ["x0", tiny(&mut w, &[8, 8, 1, 1]), tiny(&mut w, &[8])]);
    let scaled = node!(w, "Mul", [node!(w, "Mul", [layer, tiny(&mut w, &[8, 1, 1])]), w.floats(&[], &[1e-39])]);
    let y = node!(w, "Div", [scaled, node!(w, "ReduceL2", [scaled])]);
    assert!(!keeps_subnormals(&finish(w, &[&y])));
    assert!(keeps_subnormals(&samples::newer_features()));
}

#[test]
fn a_guard_below_the_range_of_float16_keeps_float32() {
    let x = Tensor::from_fn(&[1, 8, 2, 2], |_| 0.0);
    let mut w = writer_for(&[&x]);
    let length = node!(w, "Max", [node!(w, "ReduceL2", ["x0", w.integers(&[1])]), w.floats(&[], &[1e-12])]);
    let weights = Tensor::from_fn(&[8, 8, 1, 1], |_| 0.5).store(&mut w);
    let y = node!(w, "Conv", [node!(w, "Div", ["x0", length]), weights]);
    crate::check_with(&Options::default().precision(Precision::Fp16), &finish(w, &[&y]), &[&x], &x, 0.0, 0);
}
