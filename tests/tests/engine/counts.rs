//! Sizes that depend on the data, below their capacities.

use edge_engine::{Options, Precision};
use edge_tests::*;

use crate::check;

fn positive(w: &mut Writer, x: &str) -> String {
    node!(w, "Compress", [x, node!(w, "Greater", [x, w.floats(&[], &[0.0])])], axis = Int(0))
}

#[test]
fn two_counts_change_places_in_a_reshape() {
    let inputs = [&Tensor::vector(&[1.0, 2.0, -1.0, -1.0]), &Tensor::vector(&[10.0, 20.0, 30.0, -1.0])];
    let mut w = writer_for(&inputs);
    let [rows, columns] = ["x0", "x1"].map(|x| positive(&mut w, x));
    let table = node!(w, "Add", [node!(w, "Unsqueeze", [rows, w.integers(&[1])]), columns]);
    let shape = node!(w, "Concat", [node!(w, "Shape", [columns]), node!(w, "Shape", [rows])], axis = Int(0));
    let y = node!(w, "Reshape", [table, shape]);
    let expected = Tensor { shape: vec![3, 2], values: vec![11.0, 21.0, 31.0, 12.0, 22.0, 32.0] };
    check(&finish(w, &[&y]), &inputs, &expected, 0.0, 0);
}

#[test]
fn a_reshape_that_the_count_does_not_fit_is_an_error() {
    let first = |count: usize| Tensor::from_fn(&[6], |at| if at[0] < count { 1.0 + at[0] as f64 } else { -1.0 });
    for (shape, fitting) in [(&[-1, 2][..], &[0, 2, 4, 6][..]), (&[3, -1], &[0, 3, 6]), (&[2, 2], &[4])] {
        let mut w = writer_for(&[&first(0)]);
        let y = node!(w, "Reshape", [positive(&mut w, "x0"), w.integers(shape)]);
        let mut session = session(&open(&finish(w, &[&y])).unwrap(), 1);
        for count in 0..=6 {
            let result = run(&mut session, &[&first(count)]);
            if fitting.contains(&count) {
                assert_eq!(result.unwrap()[0].values, first(count).values[..count]);
            } else {
                assert_refused(result, &[&y, "cannot take the shape"]);
            }
        }
    }
}

#[test]
fn a_reshape_that_always_fits_is_not_checked() {
    let mut w = writer_for(&[&Tensor::vector(&[0.0; 6])]);
    let column = node!(w, "Unsqueeze", [positive(&mut w, "x0"), w.integers(&[1])]);
    let rows = node!(w, "Mul", [column, w.floats(&[4], &[1.0; 4])]);
    let y = node!(w, "Reshape", [rows, w.integers(&[-1, 2])]);
    assert!(open(&finish(w, &[&y])).unwrap().steps().iter().all(|step| step.kind != "control"));
}

#[test]
fn a_join_does_not_repeat_a_part_that_is_too_short() {
    let [two, one] = [[1.0, 2.0], [3.0, -1.0]].map(|values| Tensor::vector(&values));
    let mut w = writer_for(&[&two, &one]);
    let [a, b] = ["x0", "x1"].map(|x| node!(w, "Unsqueeze", [positive(&mut w, x), w.integers(&[0])]));
    let y = node!(w, "Concat", [a, b], axis = Int(0));
    let mut session = session(&open(&finish(w, &[&y])).unwrap(), 1);
    assert_refused(run(&mut session, &[&two, &one]), &["cannot be joined"]);
    assert_eq!(run(&mut session, &[&one, &one]).unwrap()[0].values, [3.0, 3.0]);
}

#[test]
fn a_product_has_the_scratch_for_any_count_of_rows() {
    const DEPTH: usize = 2048;
    let x = Tensor::from_fn(&[2, 40, DEPTH], |at| f64::from(at[2] <= at[1]));
    let signs = |rows: usize| Tensor::from_fn(&[40], |at| if at[0] < rows { 1.0 } else { -1.0 });
    for (is_quantized, precision) in [(true, Precision::Fp32), (false, Precision::Fp32), (false, Precision::Fp16)] {
        let mut w = writer_for(&[&x, &signs(0)]);
        let mut rows = node!(w, "Compress", ["x0", node!(w, "Greater", ["x1", w.floats(&[], &[0.0])])], axis = Int(1));
        let one = w.floats(&[], &[1.0]);
        if is_quantized {
            rows = node!(w, "DequantizeLinear", [node!(w, "QuantizeLinear", [rows, one]), one]);
        }
        let weights = node!(w, "DequantizeLinear", [w.constant(DType::I8, &[DEPTH as i64, 8], &[1i8; 8 * DEPTH]), one]);
        let y = node!(w, "MatMul", [rows, weights]);
        let file = finish(w, &[&y]);
        for set in KernelSet::available() {
            let model = Options::default().kernels(set.name()).precision(precision).from_owned(file.clone()).unwrap();
            let mut session = session(&model, 1);
            for rows in [0, 1, 7, 40] {
                let expected = Tensor::from_fn(&[2, rows, 8], |at| at[1] as f64 + 1.0);
                assert_eq!(run(&mut session, &[&x, &signs(rows)]).unwrap()[0], expected, "{set:?}");
            }
        }
    }
}

#[test]
fn a_capacity_that_changes_nothing_is_told_of() {
    let mut w = writer_for(&[&Tensor::vector(&[0.0; 6])]);
    let [found, folded] = ["x0".into(), w.floats(&[2], &[0.0, 1.0])].map(|x: String| node!(w, "NonZero", [x]));
    let file = finish(w, &[&found, &folded]);
    let with = |node: &str, capacity| Options::default().capacity(node, capacity).from_owned(file.clone());
    assert_eq!(with(&found, 6).unwrap().notes().count(), 0);
    assert!(with(&found, 7).unwrap().notes().any(|note| note.contains("at most 6")));
    assert_refused(with(&folded, 1), &["has a capacity"]);
}
