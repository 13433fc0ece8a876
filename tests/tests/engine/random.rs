//! The random operators' distributions, and their seed.

use edge_tests::*;

const DRAWS: i64 = 40_000;

fn draws() -> Vec<u8> {
    let mut w = Writer::default();
    let shape = || Ints(&[DRAWS]);
    let uniform = node!(w, "RandomUniform", [], shape = shape(), low = Float(1.0), high = Float(4.0));
    let normal = node!(w, "RandomNormal", [], shape = shape(), mean = Float(-2.0), scale = Float(3.0));
    let chances = node!(w, "Expand", [w.floats(&[], &[0.2]), w.integers(&[DRAWS])]);
    let coins = node!(w, "Bernoulli", [chances]);
    let classes = node!(w, "Multinomial", [w.floats(&[1, 3], &[0.5, 0.3, 0.2].map(f32::ln))], sample_size = Int(DRAWS));
    let apart = node!(w, "Sub", [node!(w, "RandomNormalLike", [chances]), node!(w, "RandomNormalLike", [chances])]);
    finish(w, &[&uniform, &normal, &coins, &classes, &apart])
}

#[test]
fn each_distribution_has_its_mean_and_variance() {
    let expected: [(f64, f64); 5] = [(2.5, 0.75), (-2.0, 9.0), (0.2, 0.16), (0.7, 0.61), (0.0, 2.0)];
    for (output, (mean, variance)) in run_once(&draws(), &[]).iter().zip(expected) {
        let moment = |power: i32| output.values.iter().map(|x| (x - mean).powi(power)).sum::<f64>() / DRAWS as f64;
        assert!(moment(1).abs() < 4.0 * (variance / DRAWS as f64).sqrt(), "the mean {mean} is off by {}", moment(1));
        assert!((moment(2) / variance - 1.0).abs() < 0.04, "the variance is {}, not {variance}", moment(2));
    }
}

#[test]
fn runs_differ_and_a_seed_repeats_them_on_any_threads() {
    let model = open(&draws()).unwrap();
    let two_runs = |seed: u64, threads: usize| {
        let mut session = session(&model, threads);
        session.set_seed(seed);
        [(); 2].map(|()| run(&mut session, &[]).unwrap())
    };
    let runs = two_runs(7, 1);
    assert!(runs == two_runs(7, 3));
    for other in [&runs[1], &two_runs(8, 1)[0]] {
        assert!(runs[0].iter().zip(other).all(|(own, other)| own != other));
    }
}
