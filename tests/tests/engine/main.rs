//! End-to-end tests, in one program so that they link once.

mod attention;
mod bad_files;
mod chains;
mod counts;
mod cuda;
mod cuda_fusions;
mod cuda_products;
mod detections;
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
mod loops;
mod numbers;
mod pixels;
mod quantizer;
mod random;
mod ranges;
mod resizing;
mod sessions;
mod shapes;
mod small_weights;
mod state;
mod unsigned;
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

fn on_device() -> Options {
    Options::default().device(if on_cuda() { Device::Cuda } else { Device::Cpu })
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
        // Tuning may pick any of a GPU's tiles, so the cases take turns.
        let rank = if on_cuda() { (case * case % 47) as usize } else { 0 };
        let model = options.clone().kernels(set.name()).device(device).tile_rank(rank).from_owned(file.to_vec());
        let model = model.unwrap_or_else(|error| panic!("case {case}: {error}"));
        kernels.extend(model.steps().iter().map(|step| step.kernel));
        for threads in [1, 3].into_iter().take(if on_cuda() { 1 } else { 2 }) {
            let outputs = run(&mut session(&model, threads), inputs).unwrap();
            outputs[0].assert_near(expected, tolerance, (case, set, threads, &kernels));
        }
    }
    kernels
}

/// The GPU's kernels that do the work of one of the CPU's. Which of them it is depends on the board.
fn gpu_twins(kernel: &str) -> &'static [&'static str] {
    match kernel {
        "packed-gemm" | "batched-gemm" | "dot-products" | "small-groups" | "planar-conv" => &["cuda-gemm"],
        "widening-gemm" => &["cuda-half2", "cuda-tensor"],
        "winograd-2x2" | "winograd-4x4" | "winograd-strided" => &["cuda-gemm", "cuda-half2", "cuda-tensor"],
        "int8-plain" => &["cuda-int8", "cuda-dp4a", "cuda-tensor"],
        "depthwise" | "int8-depthwise" => &["cuda-depthwise"],
        "max-pool" | "average-pool" | "planar-pool" => &["cuda-pool"],
        "fused-map" | "lookup" => &["cuda-map"],
        "transpose" | "strided-copy" | "interleave" => &["cuda-copy"],
        "coded-gemm" | "coded-int8" => &["cuda-coded"],
        "reduce" => &["cuda-reduce"],
        "softmax" => &["cuda-softmax"],
        "resample" => &["cuda-resample"],
        "arg-extreme" => &["cuda-topk"],
        _ => &[],
    }
}

/// `wanted` are the CPU's kernels. On a GPU, a twin of each must have run.
#[track_caller]
fn assert_reached(kernels: &BTreeSet<&str>, wanted: &[&str]) {
    for name in wanted {
        let candidates = if on_cuda() { gpu_twins(name) } else { std::slice::from_ref(name) };
        assert!(candidates.iter().any(|own| kernels.contains(own)), "only {kernels:?} ran, and not {name}");
    }
}
