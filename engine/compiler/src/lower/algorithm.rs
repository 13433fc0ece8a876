//! Chooses between direct and Winograd convolution, from the layer's sizes and the kind of processor.

use edge_kernels_cpu::conv::{Tiles, Winograd};
use edge_vocabulary::{KernelSet, Window};

/// What transforming one channel of one point costs, on the way in or out, in multiply-adds.
const PRODUCTS_PER_POINT: f64 = 14.0;
/// Enlarging the weights must save at least this share of the time.
pub const LEAST_GAIN: f64 = 0.1;
/// The sides of Winograd's tiles.
pub const SIDES: [usize; 2] = [2, 4];

/// An ungrouped convolution. The batch is left out, so that the plans of all batches choose alike and share weights.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LayerSizes {
    pub window: Window,
    pub inputs: usize,
    pub outputs: usize,
    /// The output's depth, height and width.
    pub size: [usize; 3],
}

/// Gives the side of a layer's Winograd tile, or none for the direct product.
pub type Choice<'a> = &'a dyn Fn(&LayerSizes) -> Option<usize>;

/// Multiply-adds that a core does in the time that it reads one float of weights from memory. For boards it is an
/// estimate from data sheets: about 8 when one core runs, and 25 when four share the memory.
fn products_per_weight(kernels: KernelSet) -> f64 {
    if matches!(kernels, KernelSet::Avx2 | KernelSet::Avx512 | KernelSet::Avx512Vnni) { 20.0 } else { 12.0 }
}

impl LayerSizes {
    pub fn suit_winograd(&self) -> bool {
        Tiles::suit(&self.window) && self.inputs.min(self.outputs) >= Winograd::MIN_CHANNELS
    }

    /// The [`Choice`] that needs no timing.
    pub fn estimate(&self, kernels: KernelSet) -> Option<usize> {
        let depth = (self.window.size[0] * self.inputs) as f64;
        let outputs = self.outputs as f64;
        // Arithmetic and memory overlap, but not fully.
        let cost = |products: usize, weights: usize| {
            let products = products as f64;
            let reading = weights as f64 * products_per_weight(kernels);
            (products.max(reading) + 0.4 * products.min(reading)) * depth * outputs
        };
        let mut best = (None, cost(9 * self.size.iter().product::<usize>(), 9));
        for side in SIDES {
            let along = |axis: usize| Tiles::along(self.size[axis], self.window.dilation[axis], side) * (side + 2);
            let points = self.size[0] * along(1) * along(2);
            let tiled = cost(points, (side + 2).pow(2)) + points as f64 * (depth + outputs) * PRODUCTS_PER_POINT;
            if tiled < best.1 * (1.0 - LEAST_GAIN) {
                best = (Some(side), tiled);
            }
        }
        best.0
    }
}
