//! One plan for a range of sizes, against plans compiled for each size alone.

use edge_engine::{Device, Error, Options, Precision};
use edge_tests::ranged_graph::{RangedGraph, ranged_graph};
use edge_tests::*;

/// What only a plan for one size takes: a size that happens to be one in a broadcast, or zero before a pad of zero.
fn is_coincidence(error: &Error) -> bool {
    ["do not broadcast", "nothing to pad with"].iter().any(|cause| error.to_string().contains(cause))
}

#[test]
fn any_size_gives_the_result_of_a_plan_for_that_size_or_an_error_that_names_the_node() {
    let sets: Vec<_> = KernelSet::available().collect();
    let mut compared = 0;
    let mut coincidences = 0;
    for case in cases(150) {
        let random = &mut Rng::with_seed(!case);
        let RangedGraph { file, ranges } = ranged_graph(case, case % 5 == 3);
        let options = Options::default().kernels(pick(random, &sets).name());
        // Sums in another order may round to the next step of a narrow type.
        let (options, tolerance) = match case % 5 {
            3 => (options, 4.0 / 64.0),
            4 => (options.precision(Precision::Fp16), 2e-2),
            _ => (options, 1e-4),
        };
        let device = if crate::on_cuda() { Device::Cuda } else { Device::Cpu };
        let model = options
            .clone()
            .device(device)
            .tile_rank((case * case % 47) as usize)
            .shapes("x0", &ranges)
            .from_owned(file.clone());
        let mut ranged = model.map(|model| session(&model, random.usize(1..4)));
        for trial in 0..4 {
            let shape = ranges.clone().map(|range| if trial == 1 { *range.end() } else { random.usize(range) });
            let input = Tensor::random(random, &shape, 1.0);
            let fixed = options.clone().shape("x0", &shape).from_owned(file.clone());
            let expected = fixed.and_then(|model| run(&mut session(&model, 1), &[&input]));
            let found = ranged.as_mut().map_err(|error| error.clone()).and_then(|session| run_at(session, &[&input]));
            match (found, expected) {
                (Ok(found), Ok(expected)) => {
                    found[0].assert_near(&expected[0], tolerance, (case, shape));
                    compared += 1;
                }
                (Err(error), Err(_)) => assert!(error.to_string().contains("node \""), "case {case}: {error}"),
                (Err(error), Ok(_)) if is_coincidence(&error) => coincidences += 1,
                (found, expected) => panic!("case {case} at {shape:?}: {:?}, not {:?}", found.err(), expected.err()),
            }
        }
    }
    assert!(compared >= 2 * cases(150).end && 50 * coincidences <= compared, "{compared} and {coincidences}");
}
