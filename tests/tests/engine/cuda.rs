//! Sessions on a GPU. Run these with `--include-ignored`, on one or under `tests/cuda-sim/with`.

use std::time::Duration;

use edge_engine::{Device, Frame, FrameMemory, Model, Options, PixelFormat, Region};
use edge_tests::random_graph::random_graph;
use edge_tests::*;

fn on_gpu() -> Options {
    Options::default().device(Device::Cuda)
}

/// Adds its input to its state, for any batch.
fn accumulator(options: Options) -> Model {
    let mut w = Writer::default();
    let [x, state] = ["x", "state"].map(|name| w.input(name, DType::F32, &[-1, 4]));
    let sum = node!(w, "Add", [x, state]);
    options.shapes("x", &[1..=2, 4..=4]).from_owned(finish(w, &[&sum])).unwrap()
}

fn pipeline(model: &Model) {
    let mut session = session(model, 1);
    session.tie(0, "state").unwrap();
    for batch in [2, 1] {
        session.set_batch(batch).unwrap();
        session.input("x").unwrap().copy_from(&vec![1f32; 4 * batch]).unwrap();
        for (next, sum) in [(2f32, 1f32), (3.0, 3.0), (4.0, 6.0)] {
            session.submit().unwrap();
            session.input("x").unwrap().copy_from(&vec![next; 4 * batch]).unwrap();
            assert!(session.wait(Duration::from_secs(60)).unwrap());
            assert_eq!(session.output(0).unwrap().as_slice::<f32>().unwrap(), vec![sum; 4 * batch]);
        }
    }
}

#[test]
fn submit_and_wait_work_without_a_gpu_too() {
    pipeline(&accumulator(Options::default()));
}

#[test]
#[ignore = "needs CUDA"]
fn the_next_frame_is_filled_and_the_last_one_read_while_two_sessions_run() {
    let model = accumulator(on_gpu());
    let mut busy = session(&model, 1);
    busy.input("x").unwrap().copy_from(&[5f32; 4]).unwrap();
    busy.submit().unwrap();
    assert_refused(busy.submit(), &["in flight"]);
    assert_refused(busy.set_batch(2), &["in flight"]);
    std::thread::scope(|scope| (0..2).for_each(|_| _ = scope.spawn(|| pipeline(&model))));
    while !busy.wait(Duration::ZERO).unwrap() {}
    busy.submit().unwrap();
    assert_eq!(busy.output(0).unwrap().as_slice::<f32>().unwrap(), [5.0; 4]);
}

/// Does random things to a session, and gives all that it shows. `side` decides the kind of memory that a GPU takes.
fn history(options: Options, side: usize, seed: u64) -> Vec<Vec<f32>> {
    let mut w = Writer::default();
    let [x, state] = ["x", "state"].map(|name| w.input(name, DType::F32, &[-1, 1, side as i64, side as i64]));
    let sum = node!(w, "Add", [x, state]);
    let options = options.raw_pixels(true).shapes("x", &[2..=3, 1..=1, side..=side, side..=side]);
    let mut session = session(&options.from_owned(finish(w, &[&sum])).unwrap(), 1);
    session.tie(0, "state").unwrap();
    let mut random = Rng::with_seed(seed);
    let mut shown = Vec::new();
    for _ in 0..30 {
        if random.u8(..6) == 0 {
            session.set_batch(random.usize(2..=3)).unwrap();
        }
        if random.u8(..4) == 0 { session.run() } else { session.submit() }.unwrap();
        for _ in 0..random.u8(..3) {
            let level = random.u8(..);
            let mut input = session.input("x").unwrap();
            let batch = input.shape()[0];
            match random.u8(..6) {
                0 => input.copy_from(&vec![f32::from(level); batch * side * side]).unwrap(),
                1 => input.as_mut_slice::<f32>().unwrap()[random.usize(..batch * side * side)] += 1.0,
                2 => session.reset_state(),
                _ => {
                    let pixel = [level];
                    let frame = Frame::packed(PixelFormat::Grey, 1, 1, &pixel).unwrap();
                    input.fill_picture_from(random.usize(..batch), &frame).unwrap();
                }
            }
        }
        assert!(session.wait(Duration::MAX).unwrap());
        shown.push(session.output(0).unwrap().as_slice::<f32>().unwrap().to_vec());
    }
    shown
}

#[test]
#[ignore = "needs CUDA"]
fn the_inputs_keep_their_contents_as_on_the_cpu() {
    for seed in 0..20 {
        let side = if seed % 2 == 0 { 2 } else { 40 };
        assert!(history(on_gpu(), side, seed) == history(Options::default(), side, seed), "seed {seed}");
    }
}

#[test]
#[ignore = "needs CUDA"]
fn every_kind_of_step_matches_the_cpu() {
    let graphs = cases(40)
        .map(random_graph)
        .chain([samples::sampler(), samples::newer_features()].map(|file| (file, samples::sampler_input())));
    for (case, (file, input)) in graphs.enumerate() {
        let models = [Options::default(), on_gpu()].map(|options| options.from_owned(file.clone()).unwrap());
        assert!(
            models[1]
                .steps()
                .iter()
                .all(|step| step.device == "cuda" || (step.multiply_adds == 0 && step.reason.is_some()))
        );
        let [expected, got] = models.map(|model| run(&mut session(&model, 1), &[&input]).unwrap());
        got.iter().zip(&expected).for_each(|(got, expected)| got.assert_near(expected, 1e-3, case));
    }
}

#[test]
#[ignore = "needs CUDA"]
fn an_index_out_of_range_is_an_error_and_the_session_goes_on() {
    let mut w = Writer::default();
    let y = node!(w, "Gather", [w.floats(&[3], &[1.0, 2.0, 3.0]), w.input("at", DType::I64, &[1])]);
    let mut session = session(&on_gpu().from_owned(finish(w, &[&y])).unwrap(), 1);
    session.input(0).unwrap().copy_from(&[7i64]).unwrap();
    assert_refused(session.run(), &[&y, "index 7", "size 3"]);
    session.input(0).unwrap().copy_from(&[-1i64]).unwrap();
    session.run().unwrap();
    assert_eq!(session.output(0).unwrap().as_slice::<f32>().unwrap(), [3.0]);
}

#[test]
#[ignore = "needs CUDA"]
fn the_gpu_converts_frames_as_the_cpu_does() {
    let (file, options) = samples::detector();
    let mut sessions = [false, true].map(|antialias| {
        let mut image = options.from_owned(file.clone()).unwrap().inputs()[0].image.unwrap();
        image.antialias = antialias;
        session(&options.clone().image("images", image).device(Device::Cuda).from_owned(file.clone()).unwrap(), 1)
    });
    let mut memory = FrameMemory::new(1 << 16).unwrap();
    let width = 101;
    let height = 57;
    Rng::with_seed(0).fill(memory.as_mut_bytes());
    let address = memory.device_address();
    let bytes = memory.as_mut_bytes().to_vec();
    let passing = Region::rectangle(-9.5, 20.0, 130.0, 45.0);
    let regions = [None, Some(passing), Some(passing.turned(33.0))];
    for case in 0..24 {
        let format = crate::frames::FORMATS[case % 12];
        let region = regions[(case + case / 12) % 3];
        let session = &mut sessions[case / 12];
        let starts = || (0..format.planes()).map(|plane| 8000 * plane + 1);
        let on_host =
            Frame::new(format, width, height, &starts().map(|start| (&bytes[start..], 420)).collect::<Vec<_>>());
        let planes: Vec<_> = starts().map(|start| (address + start as u64, 420)).collect();
        // SAFETY: the planes lie within the memory, which outlives the conversions.
        let frames = [on_host, unsafe { Frame::on_device(format, width, height, &planes) }]
            .map(|frame| frame.unwrap().crop(3, 1, 90, 50).unwrap())
            .map(|frame| region.map_or(frame.clone(), |region| frame.region(region).unwrap()));
        let [expected, got] = frames.each_ref().map(|frame| {
            let mut input = session.input(0).unwrap();
            let transform = input.fill_from(frame).unwrap();
            (transform, input.as_mut_slice::<f32>().unwrap().iter_mut().map(std::mem::take).collect::<Vec<_>>())
        });
        assert!(
            got.0 == expected.0 && got.1.iter().zip(expected.1).all(|(got, wanted)| (got - wanted).abs() < 1e-3),
            "{format:?} in {region:?}"
        );
        let mut on_cpu = edge_tests::session(&options.from_owned(file.clone()).unwrap(), 1);
        assert_refused(on_cpu.input(0).unwrap().fill_from(&frames[1]), &["runs on the CPU"]);
    }
}

#[test]
#[ignore = "needs CUDA"]
fn a_detector_is_one_graph_and_tells_of_an_overflow() {
    for case in cases(60) {
        let random = &mut Rng::with_seed(case);
        let [anchors, classes] = [pick(random, &[1, 40, 700, 1500]), random.usize(1..4)];
        let mut w = writer_for(&[&Tensor::random(random, &[anchors, 4 + classes], 1.0)]);
        let columns = |w: &mut Writer, x: &str, [start, end]: [i64; 2]| {
            node!(w, "Slice", [x, w.integers(&[start]), w.integers(&[end]), w.integers(&[1])])
        };
        let best = node!(w, "ReduceMax", [columns(&mut w, "x0", [4, 99]), w.integers(&[1])], keepdims = Int(0));
        let found = node!(w, "NonZero", [node!(w, "Greater", [best, w.floats(&[], &[0.5])])]);
        let rows = node!(w, "GatherND", ["x0", node!(w, "Transpose", [found])]);
        let scores = node!(w, "Transpose", [columns(&mut w, &rows, [4, 99])]);
        let [boxes, scores] =
            [columns(&mut w, &rows, [0, 4]), scores].map(|x| node!(w, "Unsqueeze", [x, w.integers(&[0])]));
        let limits = [w.integers(&[pick(random, &[3, 2000])]), w.floats(&[], &[0.3]), w.floats(&[], &[0.0])];
        let kept = node!(
            w,
            "NonMaxSuppression",
            [boxes, scores, limits[0], limits[1], limits[2]],
            center_point_box = Int(case as i64 % 2)
        );
        let y =
            node!(w, "Gather", [rows, node!(w, "Gather", [kept, w.constant(DType::I64, &[], &[2i64])], axis = Int(1))]);
        let file = finish(w, &[&y, &kept]);

        let model = on_gpu().capacity(&found, anchors - anchors / 50).from_owned(file.clone()).unwrap();
        assert!(model.steps().iter().all(|step| step.device == "cuda"), "case {case}: {:?}", model.steps());
        let mut session = session(&model, 1);
        if anchors > 50 {
            let cluttered = Tensor::from_fn(&[anchors, 4 + classes], |_| 1.0);
            assert_refused(run(&mut session, &[&cluttered]), &[&found, "more results than its capacity"]);
        }
        for bound in [1.0, 0.4, 0.7] {
            // Coarse numbers tie often.
            let input =
                Tensor::random(random, &[anchors, 4 + classes], bound).map(|value| (16.0 * value).round() / 16.0);
            assert!(run(&mut session, &[&input]).unwrap() == run_once(&file, &[&input]), "case {case}");
        }
    }
}

#[test]
#[ignore = "needs CUDA"]
fn the_best_of_a_long_row_are_those_of_the_cpu() {
    for case in cases(30) {
        let random = &mut Rng::with_seed(case);
        let shape = [random.usize(1..3), random.usize(256..1200)];
        let input = Tensor::random(random, &shape, 20.0).map(f64::round);
        let mut w = writer_for(&[&input]);
        node!(w, "TopK", ["x0", w.integers(&[random.i64(4..=256)])], largest = Int(case as i64 % 2));
        let [values, places] = recurrences::results(&mut w);
        let file = finish(w, &[&values, &places]);
        let model = on_gpu().from_owned(file.clone()).unwrap();
        assert!(run(&mut session(&model, 1), &[&input]).unwrap() == run_once(&file, &[&input]), "case {case}");
    }
}
