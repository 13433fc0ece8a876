//! What the table of algorithms knows of Winograd in floats.

use edge_kernels_base::algorithm::{Algorithm, ConvShape, WeightLayout};
use edge_kernels_base::cost;
use edge_simd::MAX_LANES;
use edge_vocabulary::{KernelSet, Packing, Panels, Processor};

use super::tiles::Tiles;
use super::transforms::transform_weights;
use super::{Scratch, Winograd};

/// What transforming one channel of one point costs, on the way in or out, in multiply-adds. An estimate, set by hand on x86.
const PRODUCTS_PER_POINT: f64 = 14.0;
/// Fewer would not fill a vector of every back end.
const MIN_CHANNELS: usize = MAX_LANES;

pub static WINOGRAD_2: Algorithm = entry::<2>("Winograd 2x2", &points::<2>(Packing::Winograd2));
pub static WINOGRAD_4: Algorithm = entry::<4>("Winograd 4x4", &points::<4>(Packing::Winograd4));

const fn entry<const SIDE: usize>(name: &'static str, weights: &'static WeightLayout) -> Algorithm {
    Algorithm {
        name,
        weights,
        supports,
        cost: |processor, shape| cost(processor, shape, SIDE),
        scratch_bound: |processor, shape| Scratch::new(processor, shape, SIDE).bytes,
        suits_bands: false,
        construct: |call, delivery| Winograd::new(call, SIDE).map(|kernel| delivery.send(kernel)),
    }
}

const fn points<const SIDE: usize>(packing: Packing) -> WeightLayout {
    WeightLayout {
        packing,
        panels: |set, shape| panels(set, shape, SIDE),
        operand: WeightLayout::whole_panels,
        transform: Some(|shape, filter, column, values| {
            let taps = &filter[column % shape.outputs * shape.depth()..][..shape.depth()];
            transform_weights(SIDE, column / shape.outputs, shape.inputs, taps, values);
        }),
    }
}

/// One group for each point, whose depth runs over taps in depth, then input channels.
pub(super) fn panels(set: KernelSet, shape: &ConvShape, side: usize) -> Panels {
    Panels::new(set, shape.dtype, [(side + 2).pow(2), shape.outputs, shape.window.size[0] * shape.inputs])
}

/// The cost of a counted layer is not known, and enlarged weights lose where it is small.
fn supports(_: KernelSet, shape: &ConvShape) -> bool {
    shape.has_floats_last()
        && !shape.is_counted
        && shape.groups == 1
        && shape.inputs.min(shape.outputs) >= MIN_CHANNELS
        && Tiles::suit(&shape.window)
}

fn cost(processor: Processor, shape: &ConvShape, side: usize) -> f64 {
    let depth = (shape.window.size[0] * shape.inputs) as f64;
    let outputs = shape.outputs as f64;
    let points_per_tile = (side + 2).pow(2);
    let points = Tiles::count_for(&ConvShape { batch: 1, ..*shape }, side) * points_per_tile;
    let products = cost::streamed(processor.kernels, points, points_per_tile) * depth * outputs;
    products + points as f64 * (depth + outputs) * PRODUCTS_PER_POINT
}
