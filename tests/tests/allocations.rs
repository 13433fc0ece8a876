//! Nothing allocates once a session exists. This is a program of its own, since it counts on every thread.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use edge_engine::{Frame, Options, PixelFormat, PoolOptions};
use edge_tests::ranged_graph::{RangedGraph, ranged_graph};
use edge_tests::*;

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;
static COUNT: AtomicUsize = AtomicUsize::new(0);

// SAFETY: every call goes to the system's allocator unchanged. The provided methods allocate through `alloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        COUNT.fetch_add(1, SeqCst);
        // SAFETY: the caller's contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract.
        unsafe { System.dealloc(block, layout) }
    }
}

#[track_caller]
fn without_allocating(work: impl FnOnce()) {
    let before = COUNT.load(SeqCst);
    work();
    assert_eq!(COUNT.load(SeqCst), before);
}

fn every_kind_of_step() {
    for set in KernelSet::available() {
        let model = Options::default().kernels(set.name()).from_owned(samples::sampler()).unwrap();
        let mut session = session(&model, 3);
        let input = samples::sampler_input().floats();
        without_allocating(|| {
            session.input("x0").unwrap().copy_from(&input).unwrap();
            session.run().unwrap();
        });
    }
}

fn frames_and_errors() {
    let (file, options) = samples::detector();
    let model = options.from_owned(file).unwrap();
    let pool = PoolOptions::default().threads(2).build().unwrap();
    let mut session = model.session(&pool).unwrap();
    session.record(2, true).unwrap();
    without_allocating(|| {
        session.touch_memory();
        for (level, succeeds) in [(0, true), (255, false), (0, true)] {
            let pixels = [level; 6];
            session.input(0).unwrap().fill_from(&Frame::packed(PixelFormat::Grey, 3, 2, &pixels).unwrap()).unwrap();
            assert_eq!(session.run().is_ok(), succeeds);
            assert_eq!(session.output("detections").is_ok_and(|rows| rows.shape() == [0, 5]), succeeds);
        }
        assert!(session.input("nothing").is_err() && session.set_batch(2).is_err() && session.tie(0, 0).is_err());
        assert!(
            session.input(0).unwrap().copy_from(&[1f32]).is_err()
                && Frame::packed(PixelFormat::Nv12, 4, 4, &[]).is_err()
        );
        assert!(session.output(0).unwrap().as_slice::<i64>().is_err());
    });
}

fn alternating_batches() {
    let mut w = Writer::default();
    let mut random = Rng::with_seed(0);
    let x = w.input("x", DType::F32, &[-1, 16, 9, 8]);
    let weights = Tensor::random(&mut random, &[24, 16, 3, 3], 0.1).store(&mut w);
    let y = node!(w, "Softmax", [node!(w, "Conv", [x, weights], pads = Ints(&[1; 4]))], axis = Int(1));
    let file = finish(w, &[&y]);
    let single = Options::default().shape("x", &[1, 16, 9, 8]).from_owned(file.clone()).unwrap();
    let ranged = Options::default().shapes("x", &[1..=10, 16..=16, 9..=9, 8..=8]).from_owned(file).unwrap();
    assert_eq!(ranged.memory_need(1).weights_copied_bytes, single.memory_need(1).weights_copied_bytes);

    let pictures: Vec<_> = (0..14).map(|_| Tensor::random(&mut random, &[1, 16, 9, 8], 1.0)).collect();
    let mut alone = session(&single, 1);
    let expected: Vec<_> =
        pictures.iter().flat_map(|picture| run(&mut alone, &[picture]).unwrap()[0].floats()).collect();
    let inputs: Vec<_> = pictures.iter().flat_map(Tensor::floats).collect();
    let mut session = session(&ranged, 2);
    without_allocating(|| {
        for (first, batch) in [(0, 1), (1, 10), (11, 3), (13, 1)] {
            session.set_batch(batch).unwrap();
            session.input(0).unwrap().copy_from(&inputs[first * 16 * 72..][..batch * 16 * 72]).unwrap();
            session.run().unwrap();
            let output = session.output(0).unwrap();
            assert_eq!(output.shape(), [batch, 24, 9, 8]);
            let mut pairs = output.as_slice::<f32>().unwrap().iter().zip(&expected[first * 24 * 72..]);
            assert!(pairs.all(|(got, wanted)| (got - wanted).abs() < 1e-6));
        }
    });
}

fn changing_sizes() {
    let mut random = Rng::with_seed(0);
    for seed in 0..40 {
        let RangedGraph { file, ranges } = ranged_graph(seed, seed % 4 == 0);
        let Ok(model) = Options::default().shapes("x0", &ranges).from_owned(file) else { continue };
        let mut session = session(&model, 2);
        without_allocating(|| {
            for _ in 0..8 {
                let shape = ranges.clone().map(|range| random.usize(*range.start()..=range.end() + 1));
                let _either = session.set_shape(0, &shape).and_then(|()| session.run());
            }
        });
    }
}

fn loops_and_state() {
    for seed in 0..20 {
        let mut session = session(&open(&recurrences::looped(seed, 5)).unwrap(), 2);
        without_allocating(|| {
            session.input("trips").unwrap().copy_from(&[4f32]).unwrap();
            session.run().unwrap();
        });
    }
    let (file, options) = samples::decoder();
    let mut session = session(&options.from_owned(file).unwrap(), 2);
    without_allocating(|| {
        for tokens in [8, 1].into_iter().cycle().take(66) {
            session.set_shape(0, &[tokens]).and_then(|()| session.run()).unwrap();
        }
        assert!(session.set_shape(0, &[4]).and_then(|()| session.run()).is_err());
        session.truncate_state(1).unwrap();
        assert_eq!(session.read_state(0, &mut [0; 64]).unwrap(), 64);
        session.reset_state();
    });
}

fn first_run_of_a_file_that_has_no_lease() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, compiled_for(KernelSet::best(), &samples::uniform_layer(1.0), None)).unwrap();
    let mut session = session(&edge_engine::Model::open(&file).unwrap(), 2);
    without_allocating(|| session.run().unwrap());
}

fn main() {
    first_run_of_a_file_that_has_no_lease();
    every_kind_of_step();
    frames_and_errors();
    alternating_batches();
    changing_sizes();
    loops_and_state();
    println!("nothing allocated after init");
}
