//! Giving sizes their ranges, and choosing among them in a session.

use edge_engine::{Frame, ImageOptions, Options, PixelFormat};
use edge_tests::*;

fn counting(shape: &[usize]) -> Tensor {
    Tensor { shape: shape.to_vec(), values: (0..shape.iter().product()).map(|at: usize| at as f64).collect() }
}

/// The sum of two inputs, whose free dimensions have these numbers.
fn sum_of(first: &[i64], second: &[i64]) -> Vec<u8> {
    let mut w = Writer::default();
    let y = node!(w, "Add", [w.input("a", DType::F32, first), w.input("b", DType::F32, second)]);
    finish(w, &[&y])
}

#[test]
fn a_model_tells_its_ranges_and_a_session_starts_at_the_smallest() {
    let options = Options::default().dimension("free1", 2..=5).dimension("free2", 1..=9);
    let model = options.from_owned(sum_of(&[-1, 3, -2], &[-2])).unwrap();
    let [input, output] = [&model.inputs()[0], &model.outputs()[0]];
    assert_eq!([&input.shape, &input.largest_shape, &output.largest_shape], [&[2, 3, 1], &[5, 3, 9], &[5, 3, 9]]);
    let mut session = session(&model, 1);
    assert_eq!(run(&mut session, &[]).unwrap()[0].shape, [2, 3, 1]);
}

#[test]
fn bad_sizes_are_named_and_the_session_goes_on() {
    let model = Options::default().dimension("free1", 2..=5).from_owned(sum_of(&[-1, 2], &[-1, 1])).unwrap();
    let mut session = session(&model, 1);
    for shape in [&[6, 2][..], &[1, 2], &[3, 3], &[3], &[usize::MAX, 2]] {
        assert_refused(session.set_shape("a", shape), &["\"a\"", "[free1=2..5, 2]"]);
    }
    session.set_shape("a", &[4, 2]).unwrap();
    assert_refused(session.run(), &["\"free1\" is 4 in input \"a\", and 2 in input \"b\""]);
    let sums = run_at(&mut session, &[&counting(&[3, 2]), &counting(&[3, 1])]).unwrap();
    assert_eq!(sums[0].values, [0.0, 1.0, 3.0, 4.0, 6.0, 7.0]);
}

#[test]
fn dimensions_that_meet_must_be_equal() {
    let mut w = Writer::default();
    let longer = node!(w, "Pad", [w.input("a", DType::F32, &[2, -1]), w.integers(&[0, 1, 0, 1])]);
    let y = node!(w, "Add", [longer, w.input("b", DType::F32, &[2, -2])]);
    let options = Options::default().dimension("free1", 1..=50).dimension("free2", 2..=5);
    let mut session = session(&options.from_owned(finish(w, &[&y])).unwrap(), 1);
    assert_refused(run_at(&mut session, &[&counting(&[2, 50]), &counting(&[2, 4])]), &["free1=50, free2=4", &y]);
    let sums = run_at(&mut session, &[&counting(&[2, 2]), &counting(&[2, 4])]).unwrap();
    assert_eq!(sums[0].values, [0.0, 1.0, 3.0, 3.0, 4.0, 7.0, 9.0, 7.0]);
}

#[test]
#[expect(clippy::reversed_empty_ranges, reason = "it is to be refused")]
fn ranges_that_cannot_be_planned_are_refused() {
    let with = |options: Options| options.from_owned(sum_of(&[1, -1], &[1, -1]));
    assert_refused(with(Options::default().dimension("width", 1..=4)), &["\"width\"", "free1"]);
    assert_refused(with(Options::default().dimension("free1", 4..=1)), &["free1"]);
    assert_refused(with(Options::default().dimension("free1", 1..=usize::MAX)), &["is past"]);
}

#[test]
fn a_frame_chooses_the_smallest_valid_shape_in_its_proportions() {
    let mut w = Writer::default();
    let y = node!(w, "SpaceToDepth", [w.input("x", DType::F32, &[1, 3, -1, -2])], blocksize = Int(8));
    let options = Options::default().dimension("free1", 16..=64).dimension("free2", 16..=100);
    let model = options.image("x", ImageOptions::default()).from_owned(finish(w, &[&y])).unwrap();
    let mut session = session(&model, 1);
    for ([width, height], fitted) in [([41, 30], [48, 32]), ([12, 4], [48, 16]), ([400, 100], [96, 32])] {
        let pixels = vec![0; width * height];
        let frame = Frame::packed(PixelFormat::Grey, width, height, &pixels).unwrap();
        session.fit_shape("x", &frame).unwrap();
        session.input("x").unwrap().fill_from(&frame).unwrap();
        assert_eq!(run(&mut session, &[]).unwrap()[0].shape, [1, 192, fitted[1] / 8, fitted[0] / 8]);
    }
}

#[test]
fn a_tied_input_starts_afresh_at_another_size() {
    let mut w = Writer::default();
    let y = node!(w, "Add", [w.input("total", DType::F32, &[-1]), w.floats(&[], &[1.0])]);
    let model = Options::default().dimension("free1", 1..=8).from_owned(finish(w, &[&y])).unwrap();
    let mut session = session(&model, 1);
    session.tie(0, 0).unwrap();
    for length in [5, 2, 8] {
        session.set_shape(0, &[length]).unwrap();
        session.run().unwrap();
        assert_eq!(run(&mut session, &[]).unwrap()[0].values, vec![2.0; length]);
    }
}

/// Fills a shape that its input holds.
fn fill_of(rank: i64) -> (Vec<u8>, String) {
    let mut w = Writer::default();
    let y = node!(w, "ConstantOfShape", [node!(w, "Cast", [w.input("x", DType::F32, &[rank])], to = Int(7))]);
    (finish(w, &[&y]), y)
}

#[test]
fn sizes_that_the_data_decides_take_a_capacity_by_name_or_pattern() {
    let (file, node) = fill_of(2);
    assert_refused(open(&file), &[&format!("--capacity {node}=NxN")]);
    for name in [&node, "constant*"] {
        let model = Options::default().capacity_shape(name, &[3, 4]).from_owned(file.clone()).unwrap();
        let mut session = session(&model, 1);
        assert_refused(run(&mut session, &[&Tensor::vector(&[2.0, 5.0])]), &[&node, "--capacity"]);
        assert_eq!(run(&mut session, &[&Tensor::vector(&[3.0, 2.0])]).unwrap()[0].shape, [3, 2]);
    }
    assert_refused(Options::default().capacity_shape(&node, &[3, 4, 5]).from_owned(file), &[&node]);
    let (file, node) = fill_of(1);
    assert_refused(Options::default().capacity(&node, 4).capacity("other*", 4).from_owned(file), &["other*"]);
}

#[test]
fn a_window_at_a_varying_place_has_a_fixed_length() {
    let mut w = Writer::default();
    let length = node!(w, "Shape", [w.input("x", DType::F32, &[-1])]);
    let table = counting(&[100]).store(&mut w);
    let y = node!(w, "Slice", [table, length, node!(w, "Add", [length, w.integers(&[3])])]);
    let model = Options::default().dimension("free1", 1..=90).from_owned(finish(w, &[&y])).unwrap();
    assert_eq!(model.outputs()[0].largest_shape, [3]);
    assert_eq!(run_at(&mut session(&model, 1), &[&counting(&[70])]).unwrap()[0].values, [70.0, 71.0, 72.0]);
}
