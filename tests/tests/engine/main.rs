//! End-to-end tests, in one program so that they link once.

mod bad_files;
mod counts;
mod cuda;
mod docs;
mod edge_file;
mod extensions;
mod fixtures;
mod frames;
mod graphs;
mod guards;
mod halves;
mod integers;
mod kernels;
mod numbers;
mod pixels;
mod quantizer;
mod resizing;
mod sessions;
mod upgrades;
mod weights;
mod windows;

use std::collections::BTreeSet;

use edge_engine::{Device, Options};
use edge_tests::{KernelSet, Tensor, run, session};

/// With `EDGE_TEST_CUDA` set, the comparisons with plain loops run on the GPU or its stand-in, in place of the CPU.
fn on_cuda() -> bool {
    std::env::var_os("EDGE_TEST_CUDA").is_some()
}

/// Compares a graph's first output with its plain twin's, on every set of kernels that this processor runs, and on
/// one thread and three. Returns the kernels that ran.
#[track_caller]
fn check(file: &[u8], inputs: &[&Tensor], expected: &Tensor, tolerance: f64, case: u64) -> BTreeSet<&'static str> {
    check_with(&Options::default(), file, inputs, expected, tolerance, case)
}

#[track_caller]
fn check_with(
    options: &Options,
    file: &[u8],
    inputs: &[&Tensor],
    expected: &Tensor,
    tolerance: f64,
    case: u64,
) -> BTreeSet<&'static str> {
    let mut kernels = BTreeSet::new();
    for set in KernelSet::available().filter(|&set| !on_cuda() || set == KernelSet::best()) {
        let device = if on_cuda() { Device::Cuda } else { Device::Cpu };
        let model = options.clone().kernels(set.name()).device(device).from_owned(file.to_vec());
        let model = model.unwrap_or_else(|error| panic!("case {case}: {error}"));
        kernels.extend(model.steps().iter().map(|step| step.kernel));
        for threads in [1, 3].into_iter().take(if on_cuda() { 1 } else { 2 }) {
            let outputs = run(&mut session(&model, threads), inputs).unwrap();
            outputs[0].assert_near(expected, tolerance, (case, set, threads, &kernels));
        }
    }
    kernels
}

#[track_caller]
fn assert_reached(kernels: &BTreeSet<&str>, wanted: &[&str]) {
    let is_on_gpu = kernels.iter().any(|name| name.starts_with("cuda-"));
    assert!(is_on_gpu || wanted.iter().all(|name| kernels.contains(name)), "only {kernels:?} ran, of {wanted:?}");
}
