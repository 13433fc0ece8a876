//! Each entry of the table of algorithms, on each set of kernels that this processor runs, against plain loops.

mod case;
mod operands;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use edge_kernels_cpu::conv::{ALGORITHMS, Algorithm, ConvShape, cheapest};
use edge_kernels_cpu::{Address, Cpu, Delivery, Workers};
use edge_vocabulary::{Caches, Core, DType, KernelSet, Packing, Processor};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use self::case::{Case, cases, depthwise_squares};
use self::operands::{Buffer, Operands};

/// `CASES` scales this.
const QUICK_CASES: f64 = 32.0;
/// An algorithm that supports none of so many cases is not one of the set's.
const SEARCHED_CASES: usize = 2000;

fn runner() -> TestRunner {
    let factor = std::env::var("CASES").map_or(1.0, |factor| factor.parse().unwrap());
    TestRunner::new(Config {
        cases: (QUICK_CASES * factor).ceil() as u32,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_local_rejects: u32::MAX,
        ..Config::default()
    })
}

/// Runs the tasks of so many threads in turn, on scratch of exactly the size that the kernel asked for.
struct InTurn {
    threads: usize,
    scratch: Address,
    find_core: fn() -> Core,
}

/// As a pool of big and little cores might answer.
fn each_core_in_turn() -> Core {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    Core::ALL[CALLS.fetch_add(1, Ordering::Relaxed) % Core::ALL.len()]
}

impl Workers for InTurn {
    fn threads(&self) -> usize {
        self.threads
    }

    fn core_finder(&self) -> fn() -> Core {
        self.find_core
    }

    fn each(&self, tasks: usize, task: &(dyn Fn(usize, Address) + Sync)) {
        (0..tasks).for_each(|number| task(number, self.scratch));
    }
}

/// Gives the name of the kernel that ran.
fn check(algorithm: &Algorithm, set: KernelSet, case: &Case) -> Result<&'static str, TestCaseError> {
    let caches = if case.has_small_caches { Caches { l1: 1 << 10, l2: 16 << 10 } } else { Caches::TYPICAL };
    let cpu = Cpu::new(set, caches).unwrap();
    let operands = Operands::new(case, algorithm.weights, set);
    let mut kernel = None;
    let conv = case.convolution(algorithm.weights.packing);
    algorithm.build(cpu, &conv, &operands.layouts(), &operands.output.layout, Delivery::Keep(&mut kernel)).unwrap();
    let kernel = kernel.unwrap();

    let shape = case.shape;
    let larger = ConvShape { batch: shape.batch + case.spare, size: shape.size.map(|size| size + case.spare), ..shape };
    prop_assert!(kernel.scratch_bytes() <= (algorithm.scratch_bound)(cpu.processor(), &larger));

    let scratch = Buffer::new(kernel.scratch_bytes());
    let run = |operands: &Operands, find_core: fn() -> Core| {
        let workers = InTurn { threads: case.threads, scratch: scratch.address(), find_core };
        // SAFETY: each operand has a buffer of its own that holds its layout, and the scratch is the kernel's size.
        unsafe { kernel.run(&operands.addresses(), operands.output.buffer.address(), &workers) }
    };
    prop_assert_eq!(run(&operands, Core::default), Ok(None));
    if cfg!(target_arch = "aarch64") {
        let again = Operands::new(case, algorithm.weights, set);
        prop_assert_eq!(run(&again, each_core_in_turn), Ok(None));
        prop_assert!(again.output.values() == operands.output.values(), "the cores' loops differ");
    }

    let tolerance = match shape.dtype {
        DType::F32 => 1e-5,
        DType::F16 => 2e-2,
        _ => 0.0,
    };
    let expected = operands.by_plain_loops(case);
    let largest = expected.iter().fold(1.0, |largest, value| value.abs().max(largest));
    for (index, (got, wanted)) in operands.output.values().into_iter().zip(expected).enumerate() {
        prop_assert!((got - wanted).abs() <= tolerance * largest, "output {index} is {got}, not {wanted}");
    }
    prop_assert!(operands.output.has_untouched_gaps());
    Ok(kernel.name())
}

#[test]
fn every_algorithm_agrees_with_plain_loops_within_its_scratch_bound() {
    let wanted = std::env::var("ALGORITHM").unwrap_or_default();
    let chosen = || ALGORITHMS.iter().filter(|algorithm| algorithm.name.contains(&wanted));
    let mut tested = BTreeSet::new();
    for algorithm in chosen() {
        for set in KernelSet::available() {
            let is_supported = |case: &Case| (algorithm.supports)(set, &case.shape);
            let mut runner = runner();
            if (0..SEARCHED_CASES).any(|_| is_supported(&cases().new_tree(&mut runner).unwrap().current())) {
                let result = runner.run(&cases().prop_filter("supported", is_supported), |case| {
                    check(algorithm, set, &case).map(drop)
                });
                result.unwrap_or_else(|failure| panic!("{} on {}: {failure}", algorithm.name, set.name()));
                tested.insert(algorithm.name);
            }
        }
    }
    assert!(!tested.is_empty());
    assert_eq!(tested, chosen().map(|algorithm| algorithm.name).collect());
}

#[test]
fn depthwise_squares_agree_with_plain_loops() {
    let mut runner = runner();
    // Enough to reach each of NEON's loops.
    let rounds = if cfg!(target_arch = "aarch64") { 16 } else { 1 };
    for number in 0..rounds * runner.config().cases {
        let case = depthwise_squares(if number % 4 == 0 { 5 } else { 3 }).new_tree(&mut runner).unwrap().current();
        for set in KernelSet::available() {
            let algorithm = cheapest(Processor::typical(set), &case.shape, &|own| own.packing == Packing::Depthwise);
            check(algorithm.unwrap(), set, &case).unwrap_or_else(|failure| panic!("{case:?} on {set:?}: {failure}"));
        }
    }
}

#[test]
fn a_tiny_image_reads_nine_points_of_any_winograd_weights() {
    for name in ["Winograd 2x2", "Winograd 4x4", "strided Winograd"] {
        let algorithm = ALGORITHMS.iter().find(|algorithm| algorithm.name == name).unwrap();
        let set = KernelSet::best();
        let mut runner = runner();
        let suitable =
            cases().prop_filter("supported", |case| (algorithm.supports)(set, &case.shape) && case.shape.size[0] == 1);
        let reached = (0..SEARCHED_CASES).filter(|_| {
            let case = suitable.new_tree(&mut runner).unwrap().current();
            let is_tiny = case.shape.size.iter().product::<usize>() <= 4;
            is_tiny && check(algorithm, set, &case).unwrap() == "winograd-1x1"
        });
        assert_eq!(reached.take(3).count(), 3, "{name}");
    }
}

/// So a file from any processor opens on any other.
#[test]
fn weights_that_one_processor_chooses_suit_an_algorithm_of_every_other() {
    let check = |case: Case| {
        for maker in KernelSet::ALL {
            let made = cheapest(Processor::typical(maker), &case.shape, &|_| true).unwrap().weights.packing;
            for reader in KernelSet::ALL.map(Processor::typical) {
                prop_assert!(cheapest(reader, &case.shape, &|layout| layout.packing == made).is_some());
            }
        }
        Ok(())
    };
    runner().run(&cases(), check).unwrap();
}

#[test]
fn a_layer_gets_the_algorithm_that_was_made_for_it() {
    let layer = |dtype, groups, channels, side| ConvShape {
        window: edge_vocabulary::Window { size: [1, 3, 3], ..Default::default() },
        groups,
        inputs: channels,
        outputs: channels,
        batch: 1,
        size: [1, side, side],
        dtype,
        on_planes: false,
        has_small_sums: true,
    };
    let halving =
        |shape: ConvShape| ConvShape { window: edge_vocabulary::Window { stride: [1, 2, 2], ..shape.window }, ..shape };
    let choices = [
        (layer(DType::F32, 1, 8, 56), "direct"),
        (layer(DType::F16, 1, 8, 56), "widening"),
        (layer(DType::F32, 32, 4, 28), "small groups"),
        (layer(DType::F32, 32, 1, 28), "depthwise"),
        (layer(DType::F32, 1, 64, 56), "Winograd 4x4"),
        (layer(DType::F32, 1, 512, 7), "Winograd 2x2"),
        (layer(DType::F32, 10, 16, 28), "Winograd 4x4"),
        (halving(layer(DType::F32, 1, 128, 28)), "strided Winograd"),
        (halving(layer(DType::F32, 1, 512, 7)), "direct"),
        (layer(DType::I8, 1, 64, 56), "integer Winograd"),
        (layer(DType::I8, 1, 64, 2), "integer direct"),
        (layer(DType::I8, 32, 1, 28), "integer depthwise"),
    ];
    for (shape, name) in choices {
        assert_eq!(cheapest(Processor::typical(KernelSet::Neon), &shape, &|_| true).unwrap().name, name);
    }
}
