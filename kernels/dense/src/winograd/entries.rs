//! What the table of algorithms knows of Winograd in floats.

use edge_kernels_base::algorithm::{Algorithm, ConvShape, WeightLayout};
use edge_kernels_base::cost;
use edge_simd::MAX_LANES;
use edge_vocabulary::{KernelSet, Packing, Panels, Processor};

use super::tiles::Tiles;
use super::transforms::{Form, transform_weights};
use super::{MAX_BLOCK_TILES, Scratch, Winograd};

/// What transforming one channel of one point costs, on the way in or out, in multiply-adds. Estimates, set by hand on
/// x86. A stride's transforms are little more than copies.
const PRODUCTS_PER_POINT: f64 = 14.0;
const PRODUCTS_PER_STRIDED_POINT: f64 = 7.0;
/// Fewer would not fill a vector of every back end.
const MIN_CHANNELS: usize = MAX_LANES;

pub static WINOGRAD_2: Algorithm = entry::<2, 1>("Winograd 2x2", &points::<2, 1>(Packing::Winograd2));
pub static WINOGRAD_4: Algorithm = entry::<4, 1>("Winograd 4x4", &points::<4, 1>(Packing::Winograd4));
pub static STRIDED_WINOGRAD: Algorithm = entry::<2, 2>("strided Winograd", &points::<2, 2>(Packing::StridedWinograd));

const fn entry<const TILE: usize, const STRIDE: usize>(
    name: &'static str,
    weights: &'static WeightLayout,
) -> Algorithm {
    Algorithm {
        name,
        weights,
        supports: |_, shape| supports(shape, STRIDE),
        cost: |processor, shape| cost(processor, shape, Form::of(TILE, STRIDE)),
        scratch_bound: |processor, shape| {
            let bytes = |form: Form| Scratch::new(processor, shape, form).bytes;
            bytes(Form::of(TILE, STRIDE)).max(bytes(Form::One))
        },
        suits_bands: false,
        construct: |call, delivery| Winograd::new(call, Form::of(TILE, STRIDE)).map(|kernel| delivery.send(kernel)),
    }
}

const fn points<const TILE: usize, const STRIDE: usize>(packing: Packing) -> WeightLayout {
    WeightLayout {
        packing,
        panels: |set, shape| panels(set, shape, Form::of(TILE, STRIDE)),
        operand: WeightLayout::whole_panels,
        transform: Some(|shape, filter, column, values| {
            let features = shape.groups * shape.outputs;
            let taps = &filter[column % features * shape.depth()..][..shape.depth()];
            transform_weights(Form::of(TILE, STRIDE), column / features, shape.inputs, taps, values);
        }),
    }
}

/// One group for each point and then each of the layer's groups. Their depth runs over taps in depth, then input channels.
pub(super) fn panels(set: KernelSet, shape: &ConvShape, form: Form) -> Panels {
    Panels::new(
        set,
        shape.dtype,
        [form.side().pow(2) * shape.groups, shape.outputs, shape.window.size[0] * shape.inputs],
    )
}

/// Whether they stay in L2 from one block of tiles to the next.
pub(super) fn weights_stay(processor: Processor, shape: &ConvShape, form: Form) -> bool {
    panels(processor.kernels, shape, form).values() * shape.dtype.size() <= processor.caches.l2 * 5 / 8
}

/// The form that runs on weights that are stored for another. Where the costs are close, they flatter the smallest.
pub(super) fn form_for(processor: Processor, shape: &ConvShape, stored: Form) -> Form {
    const MARGIN: f64 = 0.8;
    if cost(processor, shape, Form::One) < MARGIN * cost(processor, shape, stored) { Form::One } else { stored }
}

fn supports(shape: &ConvShape, stride: usize) -> bool {
    shape.has_floats_last()
        && (shape.groups == 1 || shape.window.size[0] == 1)
        && shape.inputs.min(shape.outputs) >= MIN_CHANNELS
        && Tiles::suit(&shape.window, stride)
}

fn cost(processor: Processor, shape: &ConvShape, form: Form) -> f64 {
    let depth = (shape.window.size[0] * shape.inputs) as f64;
    let outputs = shape.outputs as f64;
    let points_per_tile = form.side().pow(2);
    let tiles = Tiles::count_for(&ConvShape { batch: 1, ..*shape }, form.outputs());
    let points = tiles * points_per_tile;
    let blocks = if weights_stay(processor, shape, form) { 1 } else { tiles.div_ceil(MAX_BLOCK_TILES) };
    let weights = points_per_tile * cost::passes(processor.kernels, blocks);
    let products = cost::streamed(processor.kernels, points, weights) * depth * outputs;
    let per_point = if form == Form::Strided { PRODUCTS_PER_STRIDED_POINT } else { PRODUCTS_PER_POINT };
    let transforms = points as f64 * (depth + outputs) * per_point;
    (products * cost::of_groups(processor.kernels, shape) + transforms) * shape.groups as f64
}
