//! Attention, in the ways that exporters spell it, against a plain loop.

use std::collections::BTreeSet;

use edge_engine::{Options, Precision};
use edge_tests::*;

use crate::{check, check_with};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Masking {
    None,
    Added,
    /// Hidden scores are replaced.
    Filled(f32),
    /// By a constant that is added.
    Causal,
    /// By the operator's own flag.
    Flagged,
}

struct Case {
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    /// Positive where a key is hidden.
    mask: Tensor,
    masking: Masking,
    /// A query that sees no key gives zeros.
    is_guarded: bool,
}

const SCALE: f32 = 0.25;

impl Case {
    fn new(random: &mut Rng) -> Self {
        Self::with_heads(random, &[1, 3, 8, 16, 20, 36])
    }

    fn with_heads(random: &mut Rng, lengths: &[usize]) -> Self {
        let [batch, shared, group] = [(); 3].map(|()| random.usize(1..3));
        let rows = pick(random, &[1, 1, 2, 3, 7, 33]);
        let length = pick(random, &[1, 5, 16, 47, 256, 257, 530]);
        let [depth, columns] = [(); 2].map(|()| pick(random, lengths));
        let fill = pick(random, &[-1e4, f32::MIN, f32::NEG_INFINITY]);
        let masking =
            pick(random, &[Masking::None, Masking::Added, Masking::Filled(fill), Masking::Causal, Masking::Flagged]);
        let mask_shape = [batch, shared * group, rows].map(|size| if random.bool() { size } else { 1 });
        Self {
            queries: Tensor::random(random, &[batch, shared * group, rows, depth], 3.0),
            keys: Tensor::random(random, &[batch, shared, length, depth], 3.0),
            values: Tensor::random(random, &[batch, shared, length, columns], 1.0),
            mask: Tensor::random(random, &[&mask_shape[..], &[length]].concat(), 2.0),
            masking,
            is_guarded: masking == Masking::Flagged || random.bool(),
        }
    }

    fn plain(&self) -> Tensor {
        let Self { queries, keys, values, .. } = self;
        let group = queries.shape[1] / keys.shape[1];
        let rows = indices(&queries.shape[..3]).flat_map(|row| {
            let of_key = |all: &Tensor, key: usize| all.line(&[row[0], row[1] / group, key, 0], 3);
            let query = queries.line(&[&row[..], &[0]].concat(), 3);
            let score = |key: usize| {
                let product = f64::from(SCALE) * query.iter().zip(of_key(keys, key)).map(|(a, b)| a * b).sum::<f64>();
                let mask = self.mask.at(&[&row[..], &[key]].concat());
                match self.masking {
                    Masking::Added => product + mask,
                    Masking::Filled(fill) if mask > 0.0 => fill.into(),
                    Masking::Causal if key > row[2] + 2 => f64::NEG_INFINITY,
                    Masking::Flagged if key > row[2] || mask > 0.0 => f64::NEG_INFINITY,
                    _ => product,
                }
            };
            let scores: Vec<_> = (0..keys.shape[2]).map(score).collect();
            let peak = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let total: f64 = scores.iter().map(|score| (score - peak).exp()).sum();
            let mut sums = vec![0.0; values.shape[3]];
            for (key, score) in scores.iter().enumerate().filter(|_| peak.is_finite() || !self.is_guarded) {
                sums.iter_mut()
                    .zip(of_key(values, key))
                    .for_each(|(sum, value)| *sum += value * (score - peak).exp() / total);
            }
            sums
        });
        Tensor { values: rows.collect(), shape: [&queries.shape[..3], &values.shape[3..]].concat() }
    }

    fn inputs(&self) -> [&Tensor; 4] {
        [&self.queries, &self.keys, &self.values, &self.mask]
    }

    fn file(&self, random: &mut Rng) -> Vec<u8> {
        let mut writer = writer_for(&self.inputs());
        let y = self.attend(&mut writer, random, ["x0", "x1", "x2"]);
        finish(writer, &[&y])
    }

    /// Computed operands and a layer afterwards, which changes nothing, let it take float16.
    fn file_among_layers(&self, random: &mut Rng) -> Vec<u8> {
        let mut w = writer_for(&self.inputs());
        let operands = ["x0", "x1", "x2"].map(|x| node!(w, "Max", [x, w.floats(&[], &[-9.0])]));
        let y = self.attend(&mut w, random, operands.each_ref().map(String::as_str));
        let identity = Tensor::from_fn(&[self.values.shape[3]; 2], |at| f64::from(at[0] == at[1]));
        let y = node!(w, "MatMul", [y, identity.store(&mut w)]);
        finish(w, &[&y])
    }

    fn attend(&self, w: &mut Writer, random: &mut Rng, [queries, keys, values]: [&str; 3]) -> String {
        let is_hidden = node!(w, "Greater", ["x3", w.floats(&[], &[0.0])]);
        if self.masking == Masking::Flagged {
            return node!(
                w,
                "Attention",
                [queries, keys, values, node!(w, "Not", [is_hidden])],
                is_causal = Int(1),
                scale = Float(SCALE)
            );
        }
        let &[batch, heads, rows, depth] = &signed(&self.queries.shape)[..] else { unreachable!() };
        let &[_, shared, length, _] = &signed(&self.keys.shape)[..] else { unreachable!() };
        let [keys, values] = [keys, values].map(|x| {
            let repeated = node!(
                w,
                "Expand",
                [node!(w, "Unsqueeze", [x, w.integers(&[2])]), w.integers(&[1, 1, heads / shared, 1, 1])]
            );
            node!(w, "Reshape", [repeated, w.integers(&[batch, heads, length, -1])])
        });
        let merged =
            |w: &mut Writer, x: &str, rows: i64| node!(w, "Reshape", [x, w.integers(&[batch * heads, rows, -1])]);
        let half_scale = w.floats(&[], &[SCALE.sqrt()]);
        let transposed = |w: &mut Writer| node!(w, "Transpose", [merged(w, &keys, length)], perm = Ints(&[0, 2, 1]));
        let spelling = random.u8(..3);
        let mut scores = match spelling {
            0 => {
                let product = node!(w, "MatMul", [queries, node!(w, "Transpose", [keys], perm = Ints(&[0, 1, 3, 2]))]);
                node!(w, "Div", [product, w.floats(&[], &[SCALE.recip()])])
            }
            1 => {
                let keys = node!(w, "Reshape", [transposed(w), w.integers(&[batch, heads, depth, length])]);
                node!(w, "MatMul", [node!(w, "Mul", [queries, half_scale]), node!(w, "Mul", [keys, half_scale])])
            }
            _ => {
                let queries = node!(w, "Mul", [w.floats(&[], &[SCALE]), merged(w, queries, rows)]);
                node!(
                    w,
                    "Reshape",
                    [node!(w, "MatMul", [queries, transposed(w)]), w.integers(&[batch, heads, rows, length])]
                )
            }
        };
        scores = match self.masking {
            Masking::Added => node!(w, "Add", [scores, "x3"]),
            Masking::Filled(fill) => node!(w, "Where", [is_hidden, w.floats(&[], &[fill]), scores]),
            Masking::Causal => {
                let later = |at: &[usize]| if at[1] > at[0] + 2 { f32::MIN.into() } else { 0.0 };
                node!(w, "Add", [Tensor::from_fn(&[rows as usize, length as usize], later).store(w), scores])
            }
            _ => scores,
        };
        let [scores, values] =
            if spelling == 2 { [merged(w, &scores, rows), merged(w, &values, length)] } else { [scores, values] };
        let mut shares = node!(w, "Softmax", [scores]);
        if self.is_guarded {
            shares = node!(w, "Where", [node!(w, "IsNaN", [shares]), w.floats(&[], &[0.0]), shares]);
        }
        node!(w, "Reshape", [node!(w, "MatMul", [shares, values]), w.integers(&[batch, heads, rows, -1])])
    }
}

#[test]
fn each_spelling_is_one_step_that_matches_a_plain_loop() {
    for number in cases(150) {
        let random = &mut Rng::with_seed(number);
        let case = Case::new(random);
        let file = case.file(random);
        let kernels = check(&file, &case.inputs(), &case.plain(), 2e-5, number);
        assert_is_one_step(&kernels, number);
    }
}

#[track_caller]
fn assert_is_one_step(kernels: &BTreeSet<&str>, case: u64) {
    let has = |part: &str| kernels.iter().any(|kernel| kernel.contains(part));
    assert!(has("atten") && !has("softmax") && !has("batched-gemm"), "case {case} has {kernels:?}");
}

#[test]
fn in_halves_it_matches_a_plain_loop() {
    let mut reached = BTreeSet::new();
    for number in cases(150) {
        let random = &mut Rng::with_seed(number);
        let mut case = Case::with_heads(random, &[16, 20, 24, 64, 64, 72, 128, 136]);
        // Float16 holds these exactly.
        for operand in [&mut case.queries, &mut case.keys, &mut case.values] {
            operand.values.iter_mut().for_each(|value| *value = (*value * 64.0).round() / 64.0);
        }
        let options = Options::default().precision(Precision::Fp16);
        let kernels =
            check_with(&options, &case.file_among_layers(random), &case.inputs(), &case.plain(), 4e-3, number);
        assert_is_one_step(&kernels, number);
        reached.extend(kernels);
    }
    assert!(!crate::on_cuda() || reached.contains("cuda-attend-half"), "{reached:?}");
}

#[test]
fn the_threads_change_no_bit() {
    for number in cases(40) {
        let random = &mut Rng::with_seed(number);
        let mut case = Case::new(random);
        case.queries = Tensor::random(random, &[1, 1, 300, case.keys.shape[3]], 3.0);
        [case.keys, case.values] = [(); 2].map(|()| Tensor::random(random, &case.queries.shape, 2.0));
        case.mask = Tensor::random(random, &[1, 1, 1, 300], 1.0);
        let model = open(&case.file(random)).unwrap();
        let [alone, shared] =
            [1, random.usize(2..6)].map(|threads| run(&mut session(&model, threads), &case.inputs()).unwrap());
        assert_eq!(
            alone[0].values.iter().map(|x| x.to_bits()).collect::<Vec<_>>(),
            shared[0].values.iter().map(|x| x.to_bits()).collect::<Vec<_>>()
        );
    }
}

/// Self-attention between its projections, for any length.
fn block() -> Vec<u8> {
    let random = &mut Rng::with_seed(0);
    let mut w = Writer::default();
    let x = w.input("x", DType::F32, &[1, -1, 24]);
    let mut project =
        |w: &mut Writer, x: &str| node!(w, "MatMul", [x, Tensor::random(random, &[24, 24], 0.4).store(w)]);
    let [queries, keys, values] = [(); 3].map(|()| project(&mut w, &x));
    let attended =
        node!(w, "Attention", [queries, keys, values], q_num_heads = Int(2), kv_num_heads = Int(2), is_causal = Int(1));
    let y = project(&mut w, &attended);
    finish(w, &[&y])
}

#[test]
fn float16_stays_float16_through_it() {
    let with =
        |precision| crate::on_device().dimension("free1", 1..=200).precision(precision).from_owned(block()).unwrap();
    let [halves, floats] = [Precision::Fp16, Precision::Fp32].map(with);
    let steps = halves.steps();
    let position = steps.iter().position(|step| step.kind == "attention").unwrap();
    assert_eq!(
        (steps[position].precision, steps[position].arithmetic, steps[position + 1].kind),
        ("fp16", if crate::on_cuda() { "fp16" } else { "fp32" }, "matmul")
    );
    for length in [1, 3, 150] {
        let x = Tensor::random(&mut Rng::with_seed(1), &[1, length, 24], 1.0);
        let [found, expected] =
            [&halves, &floats].map(|model| run_at(&mut session(model, 2), &[&x]).unwrap().remove(0));
        found.assert_near(&expected, 1e-2, length);
    }
}

#[test]
fn memory_grows_in_proportion_to_the_length() {
    let need =
        |length: usize| Options::default().dimension("free1", 1..=length).from_owned(block()).unwrap().memory_need(1);
    let [short, long] = [256, 2560].map(need);
    assert!(
        long.arena_bytes <= 10 * short.arena_bytes && long.scratch_bytes < 2 * short.scratch_bytes,
        "{short:?} and {long:?}"
    );
}
