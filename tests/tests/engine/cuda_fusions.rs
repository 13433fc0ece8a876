//! Steps that a GPU computes in one kernel, against the CPU's separate ones. Run these as `cuda_products` are.

use std::collections::BTreeSet;

use edge_engine::{Device, Options, Precision, StepInfo};
use edge_tests::*;

use crate::chains::{Network, Numbers};

#[track_caller]
fn steps_if_right(file: &[u8], inputs: &[&Tensor], precision: Precision, tolerance: f64, case: u64) -> Vec<StepInfo> {
    let options = Options::default().device(Device::Cuda).precision(precision).tile_rank((case * case % 47) as usize);
    let model = options.from_owned(file.to_vec()).unwrap_or_else(|error| panic!("case {case}: {error}"));
    let found = run(&mut session(&model, 1), inputs).unwrap();
    for (found, expected) in found.iter().zip(run_once(file, inputs)) {
        found.assert_near(&expected, tolerance, case);
    }
    model.steps()
}

fn count(steps: &[StepInfo], kernel: &str) -> usize {
    steps.iter().filter(|step| step.kernel == kernel).count()
}

#[test]
#[ignore = "needs CUDA"]
fn a_layer_and_the_window_after_it_are_one_kernel() {
    let mut reached = BTreeSet::new();
    for case in cases(180) {
        let random = &mut Rng::with_seed(case);
        let numbers = [Numbers::Floats, Numbers::Halves, Numbers::Bytes][case as usize % 3];
        let pools = case % 6 >= 3;
        let shape = [random.usize(1..3), pick(random, &[3, 16, 24]), random.usize(1..40), random.usize(1..40)];
        let input = Tensor::random(random, &shape, 1.0);
        let channels = pick(random, &[12, 16, 24, 72]);
        let [first_size, size] = [&[1, 1, 3][..], &[2, 3, 3, 5]].map(|sizes| pick(random, sizes));
        let [first_strides, strides] = [(); 2].map(|()| [(); 2].map(|()| pick(random, &[1, 1, 1, 2, 2, 3])));
        let mut n = Network { w: writer_for(&[&input]), random, numbers };
        let start = n.rounded("x0".into());
        let x = n.layer(&start, [shape[1], channels, 1], first_size, first_strides);
        let x = if n.random.bool() { node!(n.w, "Relu", [x]) } else { x };
        let x = n.rounded(x);
        let mut y = match pools {
            true => {
                node!(n.w, "MaxPool", [x], kernel_shape = Ints(&[3, 3]), strides = Ints(&strides), pads = Ints(&[1; 4]))
            }
            false => n.layer(&x, [channels; 3], size, strides),
        };
        if numbers != Numbers::Bytes && n.random.bool() {
            let other = Tensor::random(n.random, &[channels, 1, 1], 0.5).store(&mut n.w);
            y = node!(n.w, "PRelu", [y, other]);
        }
        let y = n.rounded(y);
        let (precision, tolerance) = match numbers {
            Numbers::Floats => (Precision::Fp32, 2e-5),
            Numbers::Halves => (Precision::Fp16, 1e-2),
            Numbers::Bytes => (Precision::Fp32, 0.0),
        };
        let steps = steps_if_right(&finish(n.w, &[&y]), &[&input], precision, tolerance, case);
        reached.extend((count(&steps, "cuda-chain") == 1).then_some((numbers, pools)));
    }
    assert!(reached.len() == 6 || cases(1).is_empty(), "only {reached:?} were made");
}

#[test]
#[ignore = "needs CUDA"]
fn a_chain_adds_its_residual() {
    let random = &mut Rng::with_seed(0);
    let input = Tensor::random(random, &[1, 16, 30, 30], 1.0);
    let mut n = Network { w: writer_for(&[&input]), random, numbers: Numbers::Floats };
    let start = n.layer("x0", [16, 24, 1], 1, [1, 1]);
    let x = n.layer(&start, [24, 24, 1], 1, [1, 1]);
    let x = n.layer(&x, [24; 3], 3, [1, 1]);
    let y = node!(n.w, "Add", [x, start]);
    let steps = steps_if_right(&finish(n.w, &[&y]), &[&input], Precision::Fp32, 2e-5, 0);
    assert!(steps.iter().any(|step| step.kernel == "cuda-chain" && step.nodes.contains(&y)), "{steps:?}");
}

/// Leaves `x` as it is, or combines it with a constant that broadcasts.
fn maybe_mapped(w: &mut Writer, random: &mut Rng, x: String, shape: &[usize]) -> String {
    let sizes: Vec<_> = shape.iter().map(|&size| if random.bool() { size } else { 1 }).collect();
    let other = Tensor::random(random, &sizes, 2.0).store(w);
    match random.u8(..4) {
        0 => x,
        1 => node!(w, "Mul", [other, x]),
        2 => node!(w, "Max", [node!(w, "Neg", [x]), other]),
        _ => node!(w, "Abs", [x]),
    }
}

#[test]
#[ignore = "needs CUDA"]
fn what_feeds_a_row_and_what_follows_it_join_its_kernel() {
    let mut folds = 0;
    for case in cases(300) {
        let random = &mut Rng::with_seed(case);
        let mut shape = vec![
            random.usize(1..3),
            pick(random, &[1, 4, 6, 40]),
            pick(random, &[1, 5, 16]),
            pick(random, &[2, 7, 24, 136]),
        ];
        let input = Tensor::random(random, &shape, 3.0);
        let mut writer = writer_for(&[&input]);
        let w = &mut writer;
        let mut x = "x0".to_string();
        if random.u8(..3) == 0 {
            shape[2..].iter_mut().for_each(|size| *size = random.usize(1..3 * *size));
            x = node!(
                w,
                "Resize",
                [x, "", "", w.integers(&signed(&shape))],
                mode = Text(pick(random, &["linear", "cubic"]))
            );
        }
        x = maybe_mapped(w, random, x, &shape);
        match random.u8(..4) {
            0 => {
                x = node!(w, "Transpose", [x], perm = Ints(&[0, 3, 1, 2]));
                shape[1..].rotate_right(1);
            }
            1 if shape[1].is_multiple_of(2) => {
                shape = vec![2 * shape[0], shape[1] / 2, 1, shape[2] * shape[3]];
                x = node!(w, "Reshape", [x, w.integers(&signed(&shape))]);
            }
            _ => {}
        }
        let mut axes = vec![random.i64(1..4)];
        let sweep = random.u8(..5);
        x = match sweep {
            0 => node!(w, "Softmax", [x], axis = Int(axes[0])),
            1 => node!(w, "LogSoftmax", [x], axis = Int(axes[0])),
            2 => node!(
                w,
                "LayerNormalization",
                [x, Tensor::random(random, &shape[3..], 1.0).store(w)],
                epsilon = Float(0.1)
            ),
            _ => x,
        };
        x = maybe_mapped(w, random, x, &shape);
        if sweep > 2 || random.bool() {
            axes.extend((random.u8(..3) == 0).then_some(axes[0] - 1));
            x = node!(w, pick(random, &["ReduceSum", "ReduceMean", "ReduceMax"]), [x, w.integers(&axes)]);
            axes.iter().for_each(|&axis| shape[axis as usize] = 1);
            x = maybe_mapped(w, random, x, &shape);
        }
        folds += count(&steps_if_right(&finish(writer, &[&x]), &[&input], Precision::Fp32, 1e-4, case), "cuda-fold");
    }
    assert!(folds >= cases(150).count(), "only {folds} folds");
}

#[test]
#[ignore = "needs CUDA"]
fn a_resized_softmax_and_its_weighted_sum_are_one_kernel() {
    let input = Tensor::random(&mut Rng::with_seed(0), &[1, 1, 6, 10, 9], 5.0);
    let mut w = writer_for(&[&input]);
    let costs = node!(w, "Resize", ["x0", "", "", w.integers(&[1, 1, 70, 40, 35])], mode = Text("linear"));
    let shares =
        node!(w, "Softmax", [node!(w, "Neg", [node!(w, "Squeeze", [costs, w.integers(&[1])])])], axis = Int(1));
    let levels = Tensor::from_fn(&[70, 1, 1], |at| at[0] as f64).store(&mut w);
    let y = node!(w, "ReduceSum", [node!(w, "Mul", [shares, levels]), w.integers(&[1])]);
    assert_eq!(steps_if_right(&finish(w, &[&y]), &[&input], Precision::Fp32, 2e-5, 0).len(), 1);
}

#[test]
#[ignore = "needs CUDA"]
fn the_slices_of_a_cost_volume_are_one_kernel() {
    for case in cases(40) {
        let random = &mut Rng::with_seed(case);
        let [groups, members, height, shifts] = [4, pick(random, &[3, 8]), random.i64(1..5), random.i64(4..9)];
        let stride = random.i64(1..3);
        let width = shifts * stride + random.i64(2..8);
        let shape = [1, groups * members, height, width].map(|size| size as usize);
        let [left, right] = [(); 2].map(|()| Tensor::random(random, &shape, 1.0));
        let mut w = writer_for(&[&left, &right]);
        // Either the slices shorten and are assigned into zeros, or all are as long as the shortest and are stacked.
        let shortens = case % 2 == 0;
        let whole = [1, groups, shifts, height, width];
        let mut y = node!(w, "ConstantOfShape", [w.integers(&whole)]);
        let mut slices = Vec::new();
        for number in 0..shifts {
            let shift = number * stride;
            let length = if shortens { width - shift } else { width - (shifts - 1) * stride };
            let [a, b] = [("x0", shift), ("x1", 0)].map(|(x, start)| {
                node!(w, "Slice", [x, w.integers(&[start]), w.integers(&[start + length]), w.integers(&[3])])
            });
            let grouped =
                node!(w, "Reshape", [node!(w, "Mul", [a, b]), w.integers(&[1, groups, members, height, length])]);
            let mean = node!(w, "ReduceMean", [grouped, w.integers(&[2])]);
            let piece = [1, groups, 1, height, length];
            let place = |at: Vec<usize>| [0, at[1] as i64, number, at[3] as i64, shift + at[4] as i64];
            let places: Vec<_> = indices(&piece.map(|size| size as usize)).flat_map(place).collect();
            if shortens {
                y = node!(w, "ScatterND", [y, w.constant(DType::I64, &[&piece[..], &[5]].concat(), &places), mean]);
            }
            slices.push(mean);
        }
        if !shortens {
            y = w.node("Concat", &Vec::from_iter(slices.iter().map(String::as_str)), [("axis", Int(2))]);
        }
        let steps = steps_if_right(&finish(w, &[&y]), &[&left, &right], Precision::Fp32, 2e-5, case);
        assert!(
            (1..=2).contains(&count(&steps, "cuda-fold")),
            "case {case}: {:?}",
            Vec::from_iter(steps.iter().map(|step| step.kernel))
        );
    }
}

/// The stand-in runs the last step as early as its edges allow, and the branches take turns at one part of the arena.
#[test]
#[ignore = "needs CUDA"]
fn branches_that_run_side_by_side_keep_their_order_where_they_share_memory() {
    let input = Tensor::random(&mut Rng::with_seed(0), &[6, 10], 1.0);
    let mut w = writer_for(&[&input]);
    let branch = |branch: i64| {
        let axis = w.constant(DType::I64, &[], &[branch % 2]);
        (0..2 + branch % 3).fold("x0".to_string(), |x, _| node!(w, "CumSum", [x, axis], reverse = Int(branch / 2 % 2)))
    };
    let ends: Vec<_> = (0..50).map(branch).collect();
    let y = w.node("Concat", &Vec::from_iter(ends.iter().map(String::as_str)), [("axis", Int(1))]);
    assert!(steps_if_right(&finish(w, &[&y]), &[&input], Precision::Fp32, 2e-5, 0).len() > 128);
}
