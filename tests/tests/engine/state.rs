//! State that stays in place, against the same model with its outputs fed back by hand.

use edge_engine::{ElementType, Options, Precision, Session};
use edge_tests::recurrences::{SIDE, one_trip};
use edge_tests::*;

fn stored(session: &Session, state: usize) -> Vec<f64> {
    let mut floats = [0f32; 1024];
    let bytes = session.read_state(state, bytemuck::cast_slice_mut(&mut floats)).unwrap();
    floats[..bytes / 4].iter().map(|&value| value.into()).collect()
}

#[test]
fn a_state_follows_its_output_from_run_to_run() {
    for case in cases(200) {
        let options = crate::on_device().dimension("free1", 1..=6);
        let mut by_hand = session(&options.from_owned(one_trip(case)).unwrap(), 1);
        let model = options.state("new.*", "old.*").from_owned(one_trip(case));
        let mut session = session(&model.unwrap_or_else(|error| panic!("case {case}: {error}")), 1);
        for _stream in 0..2 {
            let mut fed = [SIDE, SIDE, 1].map(|rows| Tensor::from_fn(&[rows, SIDE], |_| 0.0)).to_vec();
            for trip in (0..5).map(|trip| Tensor::from_fn(&[], |_| trip.into())) {
                fed = run_at(&mut by_hand, &[&fed[0], &fed[1], &fed[2], &trip]).unwrap();
                run(&mut session, &[&trip]).unwrap()[0].assert_near(&fed[3], 1e-5, case);
                for (state, expected) in fed[..3].iter().enumerate() {
                    Tensor::vector(&stored(&session, state)).assert_near(
                        &Tensor::vector(&expected.values),
                        1e-5,
                        (case, state),
                    );
                }
                assert_eq!(session.state_length(), fed[2].shape[0]);
            }
            session.reset_state();
        }
    }
}

fn decoder(options: impl FnOnce(Options) -> Options) -> Session {
    let (file, own) = samples::decoder();
    session(&options(own).from_owned(file).unwrap(), 2)
}

fn feed(session: &mut Session, tokens: &[f64]) -> edge_engine::Result<Tensor> {
    Ok(run_at(session, &[&Tensor::vector(tokens)])?.remove(0))
}

#[test]
fn a_run_writes_only_what_it_appends() {
    let (file, options) = samples::decoder();
    for (precision, element_type) in [(Precision::Fp32, ElementType::F32), (Precision::Fp16, ElementType::F16)] {
        let model = options.clone().precision(precision).from_owned(file.clone()).unwrap();
        assert_eq!([model.inputs().len(), model.outputs().len(), model.states().len()], [1, 1, 2]);
        assert_eq!(
            (&model.states()[0].largest_shape[..], model.states()[0].element_type),
            (&[1, 2, 300, 8][..], element_type)
        );
        assert!(model.steps().iter().all(|step| step.shape.iter().all(|&size| size < 300)), "{:#?}", model.steps());
    }
}

#[test]
fn tokens_give_the_same_together_apart_and_after_a_cut() {
    for (precision, tolerance) in [(Precision::Fp32, 1e-5), (Precision::Fp16, 1e-2)] {
        let mut session = decoder(|options| options.precision(precision));
        let together = feed(&mut session, &[3.0, 1.0, 4.0, 1.0, 5.0, 9.0]).unwrap();
        let last = Tensor { shape: vec![1, 16], values: together.values[80..].to_vec() };
        session.truncate_state(4).unwrap();
        feed(&mut session, &[5.0]).unwrap();
        feed(&mut session, &[9.0]).unwrap().assert_near(&last, tolerance, precision);
        session.truncate_state(100).unwrap();
        assert_eq!(session.state_length(), 6);
        session.reset_state();
        assert_eq!(feed(&mut session, &[3.0, 1.0, 4.0, 1.0, 5.0, 9.0]).unwrap(), together);
    }
}

#[test]
fn a_failed_run_leaves_an_appended_state_as_it_was() {
    let mut session = decoder(|options| options.dimension("free2", 0..=5));
    feed(&mut session, &[1.0, 2.0, 3.0]).unwrap();
    let before = stored(&session, 0);
    assert_refused(feed(&mut session, &[1.0, 2.0, 3.0]), &["free2=3", "the state is full"]);
    assert_refused(feed(&mut session, &[1.0, 99.0]), &["out of range"]);
    assert_eq!((session.state_length(), stored(&session, 0)), (3, before));
    assert_refused(session.read_state("past.key", &mut [0; 100]), &["192 bytes"]);
    feed(&mut session, &[1.0, 2.0]).unwrap();
}

#[test]
fn a_scatter_into_state_asks_for_a_reset_after_a_failure() {
    let mut w = Writer::default();
    let places = node!(w, "Cast", [w.input("places", DType::F32, &[2])], to = Int(7));
    let counts = node!(
        w,
        "ScatterElements",
        [w.input("old", DType::F32, &[4]), places, w.floats(&[2], &[1.0; 2])],
        reduction = Text("add")
    );
    let most = node!(w, "ReduceMax", [counts]);
    let model = crate::on_device().state(&counts, "old").from_owned(finish(w, &[&counts, &most])).unwrap();
    assert!(model.steps().iter().all(|step| step.kind != "copy" || step.shape != [4]));
    let mut session = session(&model, 1);
    feed(&mut session, &[0.0, 2.0]).unwrap();
    assert_eq!(
        (feed(&mut session, &[2.0, 3.0]).unwrap().values, stored(&session, 0)),
        (vec![2.0], vec![1.0, 0.0, 2.0, 1.0])
    );
    assert_refused(feed(&mut session, &[0.0, 7.0]), &["out of range"]);
    assert_refused(feed(&mut session, &[0.0, 1.0]), &["reset_state"]);
    session.reset_state();
    assert_eq!(feed(&mut session, &[0.0, 1.0]).unwrap().values, [1.0]);
}

#[test]
fn a_state_starts_afresh_at_another_batch() {
    let mut w = Writer::default();
    let sum = node!(w, "Add", [w.input("x", DType::F32, &[-1]), w.input("total", DType::F32, &[-1])]);
    let shown = node!(w, "Neg", [sum]);
    let model =
        crate::on_device().dimension("free1", 1..=3).state(&sum, "total").from_owned(finish(w, &[&sum, &shown]));
    let mut session = session(&model.unwrap(), 1);
    for batch in [2, 3] {
        feed(&mut session, &vec![1.0; batch]).unwrap();
        assert_eq!(feed(&mut session, &vec![2.0; batch]).unwrap().values, vec![-3.0; batch]);
    }
}

#[test]
fn names_and_shapes_that_do_not_pair_up_are_refused() {
    let with = |output: &str, input: &str| {
        crate::on_device().dimension("free1", 1..=6).state(output, input).from_owned(one_trip(0))
    };
    assert_refused(with("newer.*", "old.*"), &["newer.*", "new.0"]);
    assert_refused(with("new.*", "older.*"), &["older.0", "old.0"]);
    assert_refused(with("new.*", "old.0"), &["two outputs"]);
    assert_refused(with("new.0", "trip"), &["float32[4, 4] cannot replace the state float32[]"]);
    let (file, options) = samples::decoder();
    assert_refused(
        options.dimension("free1", 1..=1).dimension("free2", 7..=7).from_owned(file),
        &["cannot replace", "--dim"],
    );
}
