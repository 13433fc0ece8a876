//! The table of convolution algorithms. The compiler, opening, repacking, tuning, tests and benchmarks all read it.

mod planes;

pub use edge_kernels_base::algorithm::{Algorithm, ConvShape, WeightLayout};
use edge_kernels_dense as dense;
use edge_kernels_sliding as sliding;
use edge_vocabulary::Processor;

pub use planes::PlanarCandidate;

/// Of two that cost the same, the earlier is chosen.
pub static ALGORITHMS: &[&Algorithm] = &[
    &dense::DIRECT,
    &dense::WIDENING,
    &dense::SMALL_GROUPS,
    &sliding::DEPTHWISE,
    &sliding::PLANAR,
    &dense::WINOGRAD_2,
    &dense::WINOGRAD_4,
    &dense::STRIDED_WINOGRAD,
    &dense::INTEGER_DIRECT,
    &sliding::INTEGER_DEPTHWISE,
    &dense::INTEGER_WINOGRAD,
];

/// Enlarging the weights must save at least this share of the time, since it costs memory and the models are rough.
pub const LEAST_GAIN: f64 = 0.1;

/// The algorithm that costs least, of those that support the shape and whose weights are allowed.
pub fn cheapest(
    processor: Processor,
    shape: &ConvShape,
    is_allowed: &dyn Fn(&WeightLayout) -> bool,
) -> Option<&'static Algorithm> {
    let mut best = None;
    let mut best_cost = f64::INFINITY;
    for &algorithm in ALGORITHMS {
        if is_allowed(algorithm.weights) && (algorithm.supports)(processor.kernels, shape) {
            let cost = (algorithm.cost)(processor, shape);
            let gain = if algorithm.weights.transform.is_some() { LEAST_GAIN } else { 0.0 };
            if cost < best_cost * (1.0 - gain) {
                best = Some(algorithm);
                best_cost = cost;
            }
        }
    }
    best
}
