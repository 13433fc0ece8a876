//! Chooses between direct and Winograd convolution, from the layer's sizes alone.

use edge_kernels_cpu::conv::Winograd;
use edge_plan::op::{Axis, window_of};

use crate::graph::{Filter, Size};

/// Multiply-adds that a core does in the time that it reads one float of weights from memory.
const PRODUCTS_PER_WEIGHT: f64 = 20.0;
/// What transforming one channel of one point costs, on the way in or out, in multiply-adds.
const PRODUCTS_PER_POINT: f64 = 14.0;
/// Enlarging the weights must save at least this share of the time.
const LEAST_GAIN: f64 = 0.1;

/// Arithmetic and memory overlap, but not fully.
fn cost(products: f64, weights: f64) -> f64 {
    let reading = weights * PRODUCTS_PER_WEIGHT;
    products.max(reading) + 0.4 * products.min(reading)
}

/// The side of the best tile, if any beats the direct product. `shape` is the output's, in the model's order.
pub(super) fn winograd_tile(window: &[Axis], filter: &Filter, shape: &[Size]) -> Option<usize> {
    let window = window_of(window).ok().filter(Winograd::suits)?;
    let (inputs, outputs) = (filter.group_inputs(), filter.outputs());
    // A run with counted sizes builds its kernel anew, so its scratch could not be planned.
    if filter.groups() > 1 || inputs.min(outputs) < Winograd::MIN_CHANNELS || shape.iter().any(|size| !size.is_fixed())
    {
        return None;
    }
    // The batch is left out, so that the plans of all batches choose alike and share their weights.
    let [planes @ .., height, width] = &shape[2..] else { return None };
    let planes = planes.first().map_or(1, |planes| planes.capacity());
    let (depth, outputs) = ((window.size[0] * inputs) as f64, outputs as f64);
    let direct =
        cost((planes * height.capacity() * width.capacity()) as f64 * 9.0 * depth * outputs, 9.0 * depth * outputs);
    let tiled = |tile: usize| {
        let along = |axis: usize, size: &Size| Winograd::tiles_along(size.capacity(), window.dilation[axis], tile);
        let (tiles, points) = ((planes * along(1, height) * along(2, width)) as f64, ((tile + 2) * (tile + 2)) as f64);
        cost(tiles * points * depth * outputs, points * depth * outputs)
            + tiles * points * (depth + outputs) * PRODUCTS_PER_POINT
    };
    let mut best = (None, direct);
    for tile in [2, 4] {
        if tiled(tile) < best.1 * (1.0 - LEAST_GAIN) {
            best = (Some(tile), tiled(tile));
        }
    }
    best.0
}
