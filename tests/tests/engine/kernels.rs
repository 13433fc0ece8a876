//! The kernels without a window, against plain loops, on random shapes and layouts.

use std::collections::BTreeSet;

use edge_tests::*;

use crate::{assert_reached, check};

fn random_shape(random: &mut Rng, rank: usize) -> Vec<usize> {
    let mut shape: Vec<_> = (0..rank).map(|_| random.usize(1..7)).collect();
    shape[random.usize(..rank)] = pick(random, &[1, 15, 16, 33, 70, 300]);
    shape
}

/// A graph's input, and a view of it in a random order of axes.
struct Viewed {
    stored: Tensor,
    order: Vec<usize>,
    seen: Tensor,
}

impl Viewed {
    fn new(random: &mut Rng, shape: &[usize]) -> Self {
        let mut order: Vec<_> = (0..shape.len()).collect();
        random.shuffle(&mut order);
        let unpermuted = |sizes: &[usize]| -> Vec<_> {
            (0..sizes.len()).map(|axis| sizes[order.iter().position(|&each| each == axis).unwrap()]).collect()
        };
        let stored = Tensor::random(random, &unpermuted(shape), 2.0);
        let seen = Tensor::from_fn(shape, |at| stored.at(&unpermuted(at)));
        Self { stored, order, seen }
    }

    fn name(&self, w: &mut Writer, input: &str) -> String {
        node!(w, "Transpose", [input], perm = Ints(&signed(&self.order)))
    }
}

/// `build` adds nodes on a view of rank four, given an axis, and returns their result and its expected value.
fn check_on_views(
    count: u64,
    build: impl Fn(&mut Rng, &mut Writer, &str, &Tensor, usize) -> (String, Tensor),
) -> BTreeSet<&'static str> {
    let one = |case: u64| {
        let mut random = Rng::with_seed(case);
        let shape = random_shape(&mut random, 4);
        let axis = random.usize(..4);
        let x = Viewed::new(&mut random, &shape);
        let mut w = writer_for(&[&x.stored]);
        let name = x.name(&mut w, "x0");
        let (y, expected) = build(&mut random, &mut w, &name, &x.seen, axis);
        check(&finish(w, &[&y]), &[&x.stored], &expected, 1e-5, case)
    };
    cases(count).flat_map(one).collect()
}

#[test]
fn functions_are_accurate_over_their_range() {
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    let functions: [(&str, &dyn Fn(f64) -> f64); 15] = [
        ("Exp", &f64::exp),
        ("Log", &f64::ln),
        ("Sqrt", &f64::sqrt),
        ("Tanh", &f64::tanh),
        ("Erf", &libm::erf),
        ("Sigmoid", &sigmoid),
        ("Softplus", &|x| x.exp().ln_1p()),
        ("Gelu", &|x| x * libm::erfc(-x / std::f64::consts::SQRT_2) / 2.0),
        ("HardSwish", &|x| x * (x / 6.0 + 0.5).clamp(0.0, 1.0)),
        ("Elu", &|x| if x < 0.0 { x.exp_m1() } else { x }),
        ("LeakyRelu", &|x| x.max(0.01 * x)),
        ("Round", &f64::round_ties_even),
        ("Floor", &f64::floor),
        ("Ceil", &f64::ceil),
        ("Sin", &f64::sin),
    ];
    let mut random = Rng::with_seed(0);
    let mut values: Vec<_> =
        [1e-3, 1.0, 8.0, 80.0].iter().flat_map(|&bound| Tensor::random(&mut random, &[250], bound).values).collect();
    values.extend([0.0, 0.5, 1.5, -2.5, f64::NAN]);
    let x = Tensor { shape: vec![values.len()], values };
    for ((operator, function), set) in
        functions.iter().flat_map(|each| KernelSet::available().map(move |set| (each, set)))
    {
        let mut w = writer_for(&[&x]);
        let y = node!(w, operator, ["x0"]);
        let model = edge_engine::Options::default().kernels(set.name()).from_owned(finish(w, &[&y])).unwrap();
        for (&x, &got) in x.values.iter().zip(&run(&mut session(&model, 1), &[&x]).unwrap()[0].values) {
            let wanted = function(x);
            let agrees = got == wanted
                || (got - wanted).abs() <= 2e-6 * wanted.abs() + 4e-7
                || (got.is_nan() && wanted.is_nan());
            assert!(agrees, "{operator}({x}) is {got}, not {wanted}, on {set:?}");
        }
    }
}

#[test]
fn arithmetic_broadcasts() {
    let kernels = check_on_views(60, |random, w, name, x, _| {
        type Plain = fn(f64, f64) -> f64;
        let functions: [(_, Plain); 4] =
            [("Add", |a, b| a + b), ("Mul", |a, b| a * b), ("Sub", |a, b| a - b), ("Min", f64::min)];
        let (operator, function) = pick(random, &functions);
        let shape: Vec<_> = x.shape.iter().map(|&size| pick(random, &[1, size])).collect();
        let other = Tensor::random(random, &shape, 1.0);
        let y = node!(w, "Abs", [node!(w, operator, [name, other.store(w)])]);
        (y, Tensor::from_fn(&x.shape, |at| function(x.at(at), other.at(at)).abs()))
    });
    assert_reached(&kernels, &["fused-map"]);
}

#[test]
fn copies_move_every_element() {
    assert_reached(&check_on_views(60, |_, _, name, x, _| (name.into(), x.clone())), &["transpose", "strided-copy"]);
}

#[test]
fn reductions_match_plain_loops() {
    let kernels = check_on_views(80, |random, w, name, x, axis| {
        let axes: Vec<_> = (0..4).filter(|&each| each == axis || random.u8(..3) == 0).collect();
        let kept: Vec<_> = (0..4).map(|each| if axes.contains(&each) { 1 } else { x.shape[each] }).collect();
        let reduced: Vec<_> = x.shape.iter().zip(&kept).map(|(size, kept)| size / kept).collect();
        let operator = pick(random, &["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"]);
        let expected = Tensor::from_fn(&kept, |at| {
            let terms =
                indices(&reduced).map(|term| x.at(&std::array::from_fn::<_, 4, _>(|axis| at[axis] + term[axis])));
            match operator {
                "ReduceSum" => terms.sum(),
                "ReduceMean" => terms.sum::<f64>() / reduced.iter().product::<usize>() as f64,
                "ReduceMax" => terms.fold(f64::MIN, f64::max),
                _ => terms.fold(f64::MAX, f64::min),
            }
        });
        (node!(w, operator, [name, w.integers(&signed(&axes))]), expected)
    });
    assert_reached(&kernels, &["reduce"]);
}

#[test]
fn operations_along_an_axis_match_plain_loops() {
    let turn = std::cell::Cell::new(0);
    let kernels = check_on_views(150, |random, w, name, x, axis| {
        let along = |axis: usize, value: &dyn Fn(&[f64], usize) -> f64| {
            Tensor::from_fn(&x.shape, |at| value(&x.line(at, axis), at[axis]))
        };
        let softmax = |line: &[f64], at: usize| line[at].exp() / line.iter().map(|value| value.exp()).sum::<f64>();
        let mut shape = x.shape.clone();
        // In turns, so that a few cases reach every kernel.
        match turn.replace(turn.get() + 1) % 8 {
            0 => (node!(w, "Softmax", [name], axis = Int(axis as i64)), along(axis, &softmax)),
            1 => (node!(w, "LogSoftmax", [name], axis = Int(axis as i64)), along(axis, &softmax).map(f64::ln)),
            2 => {
                let scale = w.floats(&[shape[3] as i64], &vec![2.0; shape[3]]);
                let normal = |line: &[f64], at: usize| {
                    let mean = line.iter().sum::<f64>() / line.len() as f64;
                    let variance = line.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / line.len() as f64;
                    2.0 * (line[at] - mean) / (variance + 0.25).sqrt()
                };
                (node!(w, "LayerNormalization", [name, scale], epsilon = Float(0.25)), along(3, &normal))
            }
            3 => {
                let size = random.usize(1..7);
                let beta = pick(random, &[0.75, 0.6]);
                let response = |line: &[f64], at: usize| {
                    let near = &line[at.saturating_sub((size - 1) / 2)..line.len().min(at + size / 2 + 1)];
                    line[at]
                        / (1.0 + 0.5 / size as f64 * near.iter().map(|value| value * value).sum::<f64>())
                            .powf(beta.into())
                };
                (
                    node!(w, "LRN", [name], size = Int(size as i64), alpha = Float(0.5), beta = Float(beta)),
                    along(1, &response),
                )
            }
            4 => {
                let y = node!(w, "CumSum", [name, w.constant(DType::I64, &[], &[axis as i64])]);
                (y, along(axis, &|line, at| line[..=at].iter().sum()))
            }
            5 => {
                shape[axis] = 1;
                let best =
                    |line: Vec<f64>| (0..line.len()).rev().max_by(|&a, &b| line[a].total_cmp(&line[b])).unwrap() as f64;
                (
                    node!(w, "ArgMax", [name], axis = Int(axis as i64)),
                    Tensor::from_fn(&shape, |at| best(x.line(at, axis))),
                )
            }
            6 => {
                shape[axis] *= 2;
                let expected = Tensor::from_fn(&shape, |at| {
                    let line = x.line(at, axis);
                    let place = (at[axis] as f64 / 2.0 - 0.25).clamp(0.0, line.len() as f64 - 1.0);
                    line[place as usize] * (1.0 - place.fract()) + line[place.ceil() as usize] * place.fract()
                });
                (node!(w, "Resize", [name, "", "", w.integers(&signed(&shape))], mode = Text("linear")), expected)
            }
            _ => {
                let [n, c, height, width] = std::array::from_fn(|axis| shape[axis] as i64);
                let joined = node!(w, "Concat", [name, node!(w, "Neg", [name])], axis = Int(1));
                let halves = node!(w, "Reshape", [joined, w.integers(&[n, 2, c, height, width])]);
                shape[1] *= 2;
                let y = node!(
                    w,
                    "Reshape",
                    [node!(w, "Transpose", [halves], perm = Ints(&[0, 2, 1, 3, 4])), w.integers(&signed(&shape))]
                );
                (y, Tensor::from_fn(&shape, |at| [1.0, -1.0][at[1] % 2] * x.at(&[at[0], at[1] / 2, at[2], at[3]])))
            }
        }
    });
    assert_reached(&kernels, &["softmax", "resample", "interleave", "arg-extreme"]);
}

#[test]
fn matrix_products_match_plain_loops() {
    let mut kernels = BTreeSet::new();
    for case in cases(50) {
        let mut random = Rng::with_seed(case);
        let [rows, depth, columns] = [(); 3].map(|()| pick(&mut random, &[1, 3, 7, 17, 70, 130]));
        let [left_batch, right_batch] = [(); 2].map(|()| pick(&mut random, &[1, 2]));
        let a = Viewed::new(&mut random, &[left_batch, rows, depth]);
        let b = Viewed::new(&mut random, &[right_batch, depth, columns]);
        let expected = Tensor::from_fn(&[left_batch.max(right_batch), rows, columns], |at| {
            (0..depth).map(|k| a.seen.at(&[at[0], at[1], k]) * b.seen.at(&[at[0], k, at[2]])).sum()
        });
        let mut w = writer_for(&[&a.stored, &b.stored]);
        let right = if random.bool() { b.seen.store(&mut w) } else { b.name(&mut w, "x1") };
        let y = node!(w, "MatMul", [a.name(&mut w, "x0"), right]);
        kernels.extend(check(&finish(w, &[&y]), &[&a.stored, &b.stored], &expected, 1e-5, case));
    }
    assert_reached(&kernels, &["packed-gemm", "batched-gemm"]);
}

#[test]
fn suppression_matches_the_greedy_rule() {
    for case in cases(20) {
        let mut random = Rng::with_seed(case);
        let count = random.usize(1..150);
        let corners = Tensor::from_fn(&[count, 4], |at| f64::from(random.u8(..24)) + 24.0 * (at[1] / 2) as f64);
        let boxes = Tensor { shape: vec![1, count, 4], values: corners.values };
        let scores = Tensor::random(&mut random, &[1, 1, count], 1.0);
        let overlap = |a: usize, b: usize| {
            let [a, b] = [a, b].map(|index| &boxes.values[4 * index..][..4]);
            let shared: f64 = (0..2).map(|axis| a[axis + 2].min(b[axis + 2]) - a[axis].max(b[axis])).product();
            shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)
        };
        let (mut order, mut kept): (Vec<_>, Vec<usize>) =
            ((0..count).filter(|&index| scores.values[index] > -0.5).collect(), Vec::new());
        order.sort_by(|&a, &b| scores.values[b].total_cmp(&scores.values[a]));
        for index in order {
            if kept.iter().all(|&other| overlap(index, other) <= 0.5) {
                kept.push(index);
            }
        }
        let mut w = writer_for(&[&boxes, &scores]);
        let y = node!(
            w,
            "NonMaxSuppression",
            ["x0", "x1", w.integers(&[999]), w.floats(&[], &[0.5]), w.floats(&[], &[-0.5])]
        );
        let expected = Tensor::from_fn(&[kept.len(), 3], |at| if at[1] == 2 { kept[at[0]] as f64 } else { 0.0 });
        check(&finish(w, &[&y]), &[&boxes, &scores], &expected, 0.0, case);
    }
}

#[test]
fn the_best_of_a_long_row_match_a_plain_sort() {
    for case in cases(40) {
        let mut random = Rng::with_seed(case);
        let length = random.usize(50..3000);
        let wanted = random.usize(2..50);
        let largest = random.bool();
        // Ties, a trend in either direction, and NaN all test the cut-off.
        let slope = pick(&mut random, &[0.0, 0.0, 0.25, -0.25]);
        let x = Tensor::from_fn(&[length], |at| match random.u16(..500) {
            0 => f64::NAN,
            level => f64::from(level % 64) + slope * at[0] as f64,
        });
        let mut order: Vec<_> = (0..length).collect();
        order.sort_by(
            |&a, &b| if largest { x.values[b].total_cmp(&x.values[a]) } else { x.values[a].total_cmp(&x.values[b]) },
        );
        let mut w = writer_for(&[&x]);
        node!(w, "TopK", ["x0", w.integers(&[wanted as i64])], largest = Int(largest.into()));
        w.graph.node[0].output.push("positions".into());
        let expected = Tensor::from_fn(&[wanted], |at| order[at[0]] as f64);
        crate::check(&finish(w, &["positions"]), &[&x], &expected, 0.0, case);
    }
}

#[test]
fn running_sums_side_by_side_match_a_plain_loop() {
    for case in cases(30) {
        let mut random = Rng::with_seed(case);
        let shape = [random.usize(1..3), random.usize(1..20), pick(&mut random, &[2, 9, 16, 257, 600])];
        let x = Tensor::random(&mut random, &shape, 50.0).map(f64::round);
        let is_exclusive = random.bool();
        let mut w = writer_for(&[&x]);
        let typed = node!(w, "Cast", ["x0"], to = Int(pick(&mut random, &[1, 1, 5, 6, 7, 11])));
        let y = node!(w, "CumSum", [typed, w.constant(DType::I64, &[], &[1i64])], exclusive = Int(is_exclusive.into()));
        let expected = Tensor::from_fn(&shape, |at| x.line(at, 1)[..at[1] + usize::from(!is_exclusive)].iter().sum());
        crate::check(&finish(w, &[&y]), &[&x], &expected, 0.0, case);
    }
}

#[test]
fn the_last_of_many_values_for_one_place_wins() {
    for case in cases(40) {
        let random = &mut Rng::with_seed(case);
        let [places, turns, width] = [random.usize(1..30), random.usize(10..200), pick(random, &[1, 3, 8])];
        let data = Tensor::random(random, &[places, width], 1.0);
        let values = Tensor::random(random, &[turns, width], 1.0);
        let by_rows = case % 2 == 0;
        let chosen = Tensor::from_fn(&[turns, if by_rows { 1 } else { width }], |_| random.usize(..places) as f64);
        let mut expected = data.clone();
        for at in indices(&values.shape) {
            expected.values[chosen.at(&at) as usize * width + at[1]] = values.at(&at);
        }
        let inputs = [&data, &chosen, &values];
        let mut w = writer_for(&inputs);
        let whole = node!(w, "Cast", ["x1"], to = Int(7));
        let y = node!(w, if by_rows { "ScatterND" } else { "ScatterElements" }, ["x0", whole, "x2"]);
        check(&finish(w, &[&y]), &inputs, &expected, 0.0, case);
    }
}
