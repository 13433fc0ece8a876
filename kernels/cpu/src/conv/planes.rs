//! Whether a layer costs less on planes than with channels last, where its input and output must be rearranged.
//!
//! The unit is a cycle for one output pixel of one group. The constants are estimates, set by hand on x86.

use edge_kernels_dense::is_narrow;
use edge_vocabulary::{KernelSet, Window};

use super::{ALGORITHMS, ConvShape};

/// Copying a vector of adjacent values.
const VECTOR_COPY_CYCLES: f64 = 3.0;
/// Copying a value alone: every store with gaps, and loads with a step over two.
const VALUE_COPY_CYCLES: f64 = 2.0;
/// Loading every other value, which is still done in vectors.
const ALTERNATE_LOAD_CYCLES: f64 = 0.6;
/// With more taps times channels, the planar kernels' rows overflow L1, and each vector then costs so much more.
const CACHED_DEPTH: f64 = 128.0;
const MISS_CYCLES: f64 = 4.0;
/// Starting on a run of a line, or adding up a vector's lanes.
const RUN_CYCLES: f64 = 10.0;
/// One multiply-add of vectors, and the two loads of a dot product's.
const PRODUCT_CYCLES: f64 = 0.6;
const DOT_PRODUCT_CYCLES: f64 = 2.0;
/// Finding a tap's input, with channels last.
const TAP_CYCLES: f64 = 1.5;
/// Moving a value between the two orders.
const REARRANGING_CYCLES: f64 = 0.7;

/// A pooling counts as a depthwise convolution.
pub struct PlanarCandidate {
    /// On planes. A transposed layer has its whole window and output here, and not one phase's.
    pub shape: ConvShape,
    pub is_transposed: bool,
    /// Of one image of the batch.
    pub input_pixels: usize,
}

impl PlanarCandidate {
    pub fn is_cheaper_on_planes(&self, set: KernelSet) -> bool {
        if !ALGORITHMS.iter().any(|algorithm| (algorithm.supports)(set, &self.shape)) {
            return false;
        }
        // Where the arithmetic is most of the work, the kernels for channels last do it better.
        let lanes = set.lanes() as f64;
        let is_light =
            self.shape.outputs as f64 <= lanes / 2.0 || self.taps() * self.shape.inputs as f64 <= 4.0 * lanes;
        is_light && self.cycles_on_planes(lanes) < self.cycles_with_channels_last(set)
    }

    /// That an output meets, on average.
    fn taps(&self) -> f64 {
        let Window { size, stride, .. } = self.shape.window;
        if self.is_transposed { product(size) / product(stride) } else { product(size) }
    }

    fn cycles_on_planes(&self, lanes: f64) -> f64 {
        let ConvShape { window, inputs, outputs, size, .. } = self.shape;
        let stride = window.stride[2] as f64;
        let mut width = size[2] as f64;
        // The share of the outputs that meet any tap. The others are filled in one pass.
        let mut reached = 1.0;
        if self.is_transposed {
            reached =
                product([0, 1, 2].map(|axis| window.size[axis].min(window.stride[axis]))) / product(window.stride);
            width /= stride;
        } else if self.taps() == 1.0 && self.input_pixels == self.shape.pixels() {
            width = self.shape.pixels() as f64;
        }
        let load_step = if self.is_transposed { 1.0 } else { stride };
        let store_step = if self.is_transposed { stride } else { 1.0 };
        let depth = self.taps() * inputs as f64;
        let copy = |step: f64| if step == 1.0 { VECTOR_COPY_CYCLES / lanes } else { VALUE_COPY_CYCLES };
        let misses = if depth > CACHED_DEPTH { MISS_CYCLES / lanes } else { 0.0 };
        let gather = misses + if load_step == 2.0 { ALTERNATE_LOAD_CYCLES } else { copy(load_step) };
        let outputs = outputs as f64;
        depth * (gather + RUN_CYCLES / width + PRODUCT_CYCLES * outputs / lanes) + outputs * copy(store_step) * reached
    }

    fn cycles_with_channels_last(&self, set: KernelSet) -> f64 {
        let ConvShape { groups, inputs, outputs, .. } = self.shape;
        let lanes = set.lanes() as f64;
        let taps = self.taps();
        let products = if is_narrow(set, inputs, outputs, (taps * inputs as f64) as usize) {
            outputs as f64 * (DOT_PRODUCT_CYCLES * taps * inputs as f64 / lanes + RUN_CYCLES)
        } else if self.shape.is_depthwise() {
            taps * PRODUCT_CYCLES * ((groups as f64 / lanes).ceil() / groups as f64)
        } else {
            taps * (PRODUCT_CYCLES * inputs as f64 + TAP_CYCLES) * (outputs as f64 / lanes).ceil()
        };
        let rearranged =
            |channels: usize| if groups * channels > 1 { REARRANGING_CYCLES * channels as f64 } else { 0.0 };
        products + rearranged(inputs) * self.input_pixels as f64 / self.shape.pixels() as f64 + rearranged(outputs)
    }
}

fn product(axes: [usize; 3]) -> f64 {
    axes.iter().map(|&value| value as f64).product()
}
