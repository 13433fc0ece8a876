//! Sessions and pools.

use edge_engine::{ErrorKind, Pool, PoolOptions};
use edge_tests::*;

#[test]
fn state_flows_from_run_to_run_until_it_is_reset() {
    let step = Tensor::from_fn(&[2], |at| 1.0 + at[0] as f64);
    let mut w = writer_for(&[&step, &step]);
    let total = node!(w, "Add", ["x0", "x1"]);
    let count = node!(w, "Shape", [total]);
    let mut session = session(&open(&finish(w, &[&total, &count])).unwrap(), 1);
    assert_refused(session.tie(&*count, "x1"), &["int64[1]", "float32[2]"]);
    session.tie(&*total, "x1").unwrap();
    let mut totals = |count| (0..count).map(|_| run(&mut session, &[&step]).unwrap()[0].values[1]).collect::<Vec<_>>();
    assert_eq!(totals(3), [2.0, 4.0, 6.0]);
    session.reset_state();
    assert_eq!(run(&mut session, &[&step]).unwrap()[0], step);
}

#[test]
fn an_index_out_of_range_is_an_error_and_the_session_goes_on() {
    let mut w = Writer::default();
    let y = node!(w, "Gather", [w.floats(&[3], &[5.0, 6.0, 7.0]), w.input("index", DType::I64, &[1])]);
    let mut session = session(&open(&finish(w, &[&y])).unwrap(), 1);
    for (index, expected) in [(3, None), (-1, Some(7.0)), (i64::MIN, None), (0, Some(5.0))] {
        session.input("index").unwrap().copy_from(&[index]).unwrap();
        match expected {
            Some(value) => assert_eq!(run(&mut session, &[]).unwrap()[0].values, [value]),
            None => assert_refused(session.run(), &[&y, &index.to_string()]),
        }
    }
}

#[test]
fn sessions_of_one_model_run_side_by_side_on_shared_and_own_pools() {
    let model = open(&samples::sampler()).unwrap();
    let input = samples::sampler_input();
    let expected = run(&mut session(&model, 1), &[&input]).unwrap();
    let shared = PoolOptions::default().threads(2).build().unwrap();
    std::thread::scope(|scope| {
        for pool in [shared.clone(), shared, Pool::single_threaded(), Pool::new().unwrap()] {
            let mut session = model.session(&pool).unwrap();
            let input = &input;
            let expected = &expected;
            scope.spawn(move || (0..10).for_each(|_| assert_eq!(&run(&mut session, &[input]).unwrap(), expected)));
        }
    });
}

#[test]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn subnormal_products_are_flushed_and_the_caller_keeps_its_mode() {
    let x = Tensor::from_fn(&[1 << 18], |_| 1e-20);
    let mut w = writer_for(&[&x]);
    let y = node!(w, "Mul", ["x0", "x0"]);
    let outputs = run(&mut session(&open(&finish(w, &[&y])).unwrap(), 3), &[&x]).unwrap();
    assert!(outputs[0].values.iter().all(|&value| value == 0.0));
    assert!((std::hint::black_box(1e-20f32) * 1e-20).is_subnormal());
}

#[test]
#[cfg(target_os = "linux")]
fn what_the_system_denies_is_named() {
    let options = PoolOptions::default;
    assert_refused(options().cores(&[1000]).build(), &["[1000]", "affinity mask"]);
    assert_refused(options().threads(0).build(), &["1 to 256"]);
    assert_refused(options().priority(100).build(), &["1 to 99"]);

    // Whether these are granted depends on who runs the tests.
    let model = open(&samples::sampler()).unwrap();
    let input = samples::sampler_input();
    let expected = run(&mut session(&model, 1), &[&input]).unwrap();
    match options().threads(2).priority(1).build() {
        Ok(pool) => assert_eq!(run(&mut model.session(&pool).unwrap(), &[&input]).unwrap(), expected),
        Err(error) => assert!(error.kind() == ErrorKind::System && error.to_string().contains("RLIMIT_RTPRIO")),
    }
    assert!(session(&model, 1).lock_memory().err().is_none_or(|error| error.to_string().contains("RLIMIT_MEMLOCK")));
}

#[test]
fn the_ring_keeps_the_last_runs_with_their_steps_and_failures() {
    let (file, options) = samples::detector();
    let model = options.from_owned(file).unwrap();
    let mut session = session(&model, 2);
    assert!(session.recorded(0).is_none());
    session.record(2, true).unwrap();
    // A bright picture overflows the capacity.
    for level in [0.0, 0.0, 1.0] {
        session.input(0).unwrap().as_mut_slice::<f32>().unwrap().fill(level);
        assert_eq!(session.run().is_ok(), level == 0.0);
    }
    let [last, before] = [0, 1].map(|age| session.recorded(age).unwrap());
    assert!(
        (last.number, last.succeeded, before.number, before.succeeded) == (2, false, 1, true)
            && session.recorded(2).is_none()
    );
    assert!(
        before.steps.len() == model.steps().len()
            && before.steps.iter().sum::<std::time::Duration>() <= before.duration
    );
    assert!(!before.steps[0].is_zero() && last.steps.last().unwrap().is_zero());
    assert_refused(session.record(usize::MAX, true), &["limit"]);
}
