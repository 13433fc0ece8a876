//! What the benchmarks share. Run them with `cargo run --release -p edge-benches --bin NAME`.

mod layers;

use std::time::Instant;

use edge_engine::{Result, Session};
use edge_kernels_cpu::peak;
use edge_vocabulary::KernelSet;

pub use crate::layers::{LAYERS, Layer};

/// The value after a flag.
pub fn flag(name: &str) -> Option<String> {
    std::env::args().skip_while(|word| word != name).nth(1)
}

/// Those of `--kernels`, or else the best.
pub fn kernels() -> KernelSet {
    flag("--kernels").map_or_else(KernelSet::best, |name| KernelSet::from_name(&name).expect("no such kernels"))
}

/// The shortest of the times that `work` takes within about this many seconds, in seconds.
pub fn best_time(seconds: f64, mut work: impl FnMut()) -> f64 {
    let start = Instant::now();
    let mut best = f64::INFINITY;
    let mut runs = 0;
    while runs < 3 || start.elapsed().as_secs_f64() < seconds {
        let begun = Instant::now();
        work();
        best = best.min(begun.elapsed().as_secs_f64());
        runs += 1;
    }
    best
}

/// One core's measured multiply-add rate, in GFLOP/s.
pub fn peak_gflops(kernels: KernelSet) -> Result<f64> {
    let cpu = edge_runtime::detect_cpu(Some(kernels))?;
    let mut operations = 0.0;
    let seconds = best_time(0.2, || operations = peak::multiply_adds(cpu, 200_000));
    Ok(operations / seconds / 1e9)
}

/// Fills the float inputs with seeded values between -1 and 1.
pub fn fill_inputs(session: &mut Session) {
    let mut random = fastrand::Rng::with_seed(0);
    let mut position = 0;
    while let Ok(input) = session.input(position) {
        input.as_mut_slice().unwrap_or_default().fill_with(|| 2.0 * random.f32() - 1.0);
        position += 1;
    }
}
