//! Loops, against the same steps unrolled.

use edge_engine::{Options, Precision};
use edge_tests::recurrences::{SIDE, body, looped, results, unrolled};
use edge_tests::*;

fn number(value: usize) -> Tensor {
    Tensor::from_fn(&[], |_| value as f64)
}

#[test]
fn a_loop_gives_what_its_trips_give_one_after_another() {
    const MOST: usize = 5;
    for case in cases(200) {
        let random = &mut Rng::with_seed(!case);
        let [a, b, list] = [SIDE, SIDE, 1].map(|rows| Tensor::random(random, &[rows, SIDE], 1.0));
        let options = crate::on_device();
        let (options, tolerance) =
            if case % 7 == 0 { (options.precision(Precision::Fp16), 0.1) } else { (options, 1e-4) };
        let model =
            options.from_owned(looped(case, MOST as i64)).unwrap_or_else(|error| panic!("case {case}: {error}"));
        let mut session = session(&model, 1);
        for trips in [MOST + 2, 0, random.usize(1..MOST)] {
            let found = run(&mut session, &[&a, &b, &list, &number(trips)])
                .unwrap_or_else(|error| panic!("case {case}: {error}"));
            for (found, expected) in found.iter().zip(run_once(&unrolled(case, trips.min(MOST)), &[&a, &b, &list])) {
                found.assert_near(&expected, tolerance, (case, trips));
            }
        }
    }
}

/// Joins a list with itself until it has as many elements as its input says. Returns the file and the loop's name.
fn doubling() -> (Vec<u8>, String) {
    let mut w = writer_for(&[&number(0)]);
    let (mut inner, _, [list]) = body(&mut w);
    let longer = node!(inner, "Concat", [list, list], axis = Int(0));
    let is_short = node!(inner, "Less", [node!(inner, "ReduceSum", [longer], keepdims = Int(0)), "x0"]);
    [is_short, longer].iter().for_each(|result| inner.output(result));
    let y =
        node!(w, "Loop", ["", w.constant(DType::Bool, &[], &[1u8]), w.floats(&[1], &[1.0])], body = Graph(inner.graph));
    (finish(w, &[&y]), y)
}

#[test]
fn a_loop_without_a_bound_asks_for_one_and_keeps_to_it() {
    let (file, node) = doubling();
    assert_refused(open(&file), &[&node, &format!("--capacity {node}=N")]);
    let with = |capacity: &[usize]| {
        session(&Options::default().capacity_shape(&node, capacity).from_owned(file.clone()).unwrap(), 1)
    };
    assert_refused(run(&mut with(&[5]), &[&number(32)]), &[&node, "grows past", "TRIPSxLENGTH"]);
    let mut session = with(&[5, 100]);
    assert_refused(run(&mut session, &[&number(33)]), &[&node, "capacity of 5 trips"]);
    assert_eq!(run(&mut session, &[&number(32)]).unwrap()[0].values, [1.0; 32]);
    assert_refused(Options::default().capacity(&node, 1 << 31).from_owned(file), &["trips", "--capacity"]);
}

/// Three trips, each of which gives one row.
fn rows_of(row: impl Fn(&mut Writer, &str) -> String) -> Vec<u8> {
    let mut w = writer_for(&[&Tensor::vector(&[0.0; 4])]);
    let (mut inner, [trip, going], []) = body(&mut w);
    let row = row(&mut inner, &trip);
    [going, row].iter().for_each(|result| inner.output(result));
    let y = node!(w, "Loop", [w.constant(DType::I64, &[], &[3i64]), ""], body = Graph(inner.graph));
    finish(w, &[&y])
}

#[test]
fn rows_whose_size_the_data_decides_must_keep_it() {
    let above = |w: &mut Writer, trip: &str| {
        node!(w, "Compress", ["x0", node!(w, "Greater", ["x0", node!(w, "Cast", [trip], to = Int(1))])])
    };
    let mut session = session(&open(&rows_of(above)).unwrap(), 1);
    assert_refused(run(&mut session, &[&Tensor::vector(&[5.0, 1.0, 6.0, 0.0])]), &["rows of different shapes"]);
    let rows = run(&mut session, &[&Tensor::vector(&[5.0, -1.0, 6.0, 0.0])]).unwrap().remove(0);
    assert_eq!(rows, Tensor { shape: vec![3, 2], values: [5.0, 6.0].repeat(3) });
}

#[test]
fn each_trip_draws_other_random_numbers() {
    let rows = run_once(&rows_of(|w, _| node!(w, "RandomUniformLike", ["x0"])), &[]).remove(0).values;
    assert!((0..12).all(|at| !rows[..at].contains(&rows[at])), "{rows:?}");
}

#[test]
fn a_loop_over_tensors_of_several_shapes_is_unrolled() {
    let x = Tensor::vector(&[1.0, 2.0, 3.0, 4.0]);
    let sums = rows_of(|w, trip| {
        let parts = node!(w, "SplitToSequence", ["x0", w.integers(&[1, 2, 1])]);
        node!(w, "ReduceSum", [node!(w, "SequenceAt", [parts, trip])], keepdims = Int(0))
    });
    assert_eq!(run_once(&sums, &[&x])[0].values, [1.0, 5.0, 4.0]);
}

#[test]
fn a_body_is_described_once_with_the_work_of_all_its_trips() {
    let file = rows_of(|w, _| node!(w, "MatMul", ["x0", w.floats(&[4, 2], &[1.0; 8])]));
    let steps = open(&file).unwrap().steps();
    let products: Vec<_> =
        steps.iter().filter(|step| step.kind == "matmul").map(|step| (step.trips, step.multiply_adds)).collect();
    assert_eq!(products, [(3, 24)]);
    assert_eq!(steps.iter().find_map(|step| step.capacity), Some(3));
}

#[test]
fn a_recurrent_layer_takes_any_length() {
    for (case, (operator, gates)) in [("RNN", 1), ("GRU", 3), ("LSTM", 4)].into_iter().enumerate() {
        let random = &mut Rng::with_seed(case as u64);
        let mut w = Writer::default();
        let x = w.input("x", DType::F32, &[-1, -2, 3]);
        let lengths = node!(w, "Cast", [w.input("lengths", DType::F32, &[-2])], to = Int(6));
        let [of_input, of_state] =
            [3, 5].map(|depth| Tensor::random(random, &[2, gates * 5, depth], 0.7).store(&mut w));
        node!(w, operator, [x, of_input, of_state, "", lengths], direction = Text("bidirectional"));
        let [all, last] = results(&mut w);
        let file = finish(w, &[&all, &last]);
        let with = |lengths, batches| {
            let options = crate::on_device().dimension("free1", lengths).dimension("free2", batches);
            session(&options.from_owned(file.clone()).unwrap(), 1)
        };
        let mut ranged = with(1..=40, 1..=3);
        for (length, batch) in [(1, 1), (9, 3), (40, 2)] {
            let inputs = [
                &Tensor::random(random, &[length, batch, 3], 1.0),
                &Tensor::from_fn(&[batch], |at| (length - 2 * at[0]) as f64),
            ];
            let expected = run(&mut with(length..=length, batch..=batch), &inputs).unwrap();
            for (found, expected) in run_at(&mut ranged, &inputs).unwrap().iter().zip(&expected) {
                found.assert_near(expected, 1e-5, (operator, length));
            }
        }
    }
}

#[test]
fn a_loop_of_heavy_trips_runs_on_the_device_that_was_asked_for() {
    let random = &mut Rng::with_seed(0);
    let start = Tensor::random(random, &[1, 32, 12, 12], 1.0);
    let weights = Tensor::random(random, &[32, 32, 3, 3], 0.1);
    let refined =
        |w: &mut Writer, x: &str| node!(w, "Tanh", [node!(w, "Conv", [x, weights.store(w)], pads = Ints(&[1; 4]))]);
    let mut w = writer_for(&[&start, &number(0)]);
    let (mut inner, [trip, _], [x]) = body(&mut w);
    let y = refined(&mut inner, &x);
    let next = node!(inner, "Add", [node!(inner, "Cast", [trip], to = Int(1)), inner.floats(&[], &[1.0])]);
    let goes_on = node!(inner, "Less", [next, "x1"]);
    let row = node!(inner, "ReduceMax", [y, inner.integers(&[2, 3])], keepdims = Int(0));
    [goes_on, y, row].iter().for_each(|result| inner.output(result));
    let most = w.constant(DType::I64, &[], &[300i64]);
    let first = w.constant(DType::Bool, &[], &[1u8]);
    node!(w, "Loop", [most, first, "x0"], body = Graph(inner.graph));
    let [last, rows] = results(&mut w);
    let model = crate::on_device().from_owned(finish(w, &[&last, &rows])).unwrap();
    let layer = model.steps().into_iter().find(|step| step.kind == "conv").unwrap();
    assert_eq!((layer.trips, layer.device), (300, if crate::on_cuda() { "cuda" } else { "cpu" }));

    let mut one_trip = writer_for(&[&start]);
    let y = refined(&mut one_trip, "x0");
    let one_trip = finish(one_trip, &[&y]);
    let mut session = session(&model, 1);
    for trips in [3, 1] {
        let found = run(&mut session, &[&start, &number(trips)]).unwrap();
        let mut x = start.clone();
        for row in found[1].values.chunks(32) {
            x = run_once(&one_trip, &[&x]).remove(0);
            let peaks: Vec<_> = x.values.chunks(144).map(|plane| plane.iter().copied().fold(-1.0, f64::max)).collect();
            Tensor::vector(row).assert_near(&Tensor::vector(&peaks), 1e-4, trips);
        }
        assert_eq!(found[1].shape, [trips, 1, 32]);
        found[0].assert_near(&x, 1e-4, trips);
    }
}
