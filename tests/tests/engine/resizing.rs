//! Which pixel a nearest resize picks. The last bit of a float32 decides, so the values are ONNX Runtime's.

use edge_tests::*;

fn picked(length: usize, scale: f32, convention: &str, rounding: &str) -> Vec<f64> {
    let x = Tensor::from_fn(&[1, 1, length], |at| at[2] as f64);
    let mut w = writer_for(&[&x]);
    let y = node!(
        w,
        "Resize",
        ["x0", "", w.floats(&[3], &[1.0, 1.0, scale])],
        coordinate_transformation_mode = Text(convention),
        nearest_mode = Text(rounding)
    );
    run_once(&finish(w, &[&y]), &[&x]).remove(0).values
}

#[test]
fn shrinking_by_a_whole_factor_picks_evenly() {
    for factor in [2, 3, 4, 5, 6, 8, 10] {
        let every = |first: usize| (0..4).map(|at| (first + at * factor) as f64).collect::<Vec<_>>();
        let scale = (factor as f32).recip();
        for rounding in ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"] {
            assert_eq!(picked(4 * factor, scale, "asymmetric", rounding), every(0), "{factor} {rounding}");
        }
        assert_eq!(picked(4 * factor, scale, "half_pixel", "round_prefer_floor"), every((factor - 1) / 2), "{factor}");
        assert_eq!(picked(4 * factor, scale, "half_pixel", "round_prefer_ceil"), every(factor / 2), "{factor}");
    }
}

#[test]
fn a_scale_that_float32_cannot_hold_picks_as_its_decimal_would() {
    assert_eq!(picked(10, 0.6, "asymmetric", "floor"), [0.0, 1.0, 3.0, 5.0, 6.0, 8.0]);
    assert_eq!(picked(5, 1.2, "asymmetric", "floor"), [0.0, 0.0, 1.0, 2.0, 3.0, 4.0]);
    assert_eq!(picked(10, 0.4, "asymmetric", "floor"), [0.0, 2.0, 5.0, 7.0]);
}

#[test]
fn a_tie_that_is_off_by_a_last_bit_is_still_a_tie() {
    assert_eq!(picked(10, 1.2, "asymmetric", "round_prefer_ceil")[9], 8.0);
    assert_eq!(picked(20, 1.3, "half_pixel", "round_prefer_floor")[19], 14.0);
}

#[test]
fn a_scale_that_changes_no_size_changes_nothing() {
    assert_eq!(picked(5, 1.1, "asymmetric", "floor"), [0.0, 1.0, 2.0, 3.0, 4.0]);
}

#[test]
fn proportions_are_not_taken_from_a_capacity() {
    let x = Tensor::from_fn(&[4, 4], |at| at[0] as f64);
    let mut w = writer_for(&[&x]);
    let sizes = node!(w, "Shape", [node!(w, "NonZero", ["x0"])]);
    let y = node!(w, "Resize", ["x0", "", "", sizes], keep_aspect_ratio_policy = Text("not_smaller"));
    assert_refused(open(&finish(w, &[&y])), &["needs a fixed size"]);
}
