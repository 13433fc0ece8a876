//! How a convolution's weights are to be packed. Opening chooses among the algorithms that read them.

use edge_boards::Target;
use edge_kernels_cpu::conv::{ConvShape, WeightLayout, cheapest};
use edge_vocabulary::Packing;

/// A convolution at two of its sizes. Their batch is one, so that the plans of all batches choose alike and share weights.
#[derive(Clone, Copy)]
pub struct Layer {
    /// It tells layers apart, as the plan shows them.
    pub largest: ConvShape,
    /// In the middle of its range.
    pub typical: ConvShape,
}

pub type Choice<'a> = &'a dyn Fn(Target, &Layer) -> Option<&'static WeightLayout>;

/// By the algorithms' costs.
pub fn estimated(target: Target, layer: &Layer) -> Option<&'static WeightLayout> {
    cheapest(target.processor, &layer.typical, &|_| true).map(|algorithm| algorithm.weights)
}

/// Likewise, but it enlarges no weights.
pub fn plain(target: Target, layer: &Layer) -> Option<&'static WeightLayout> {
    cheapest(target.processor, &layer.typical, &|layout| layout.transform.is_none()).map(|algorithm| algorithm.weights)
}

/// A GPU reads depthwise weights as the CPU does, and each output channel of any others as one row.
pub(super) fn for_gpu(target: Target, shape: &ConvShape) -> &'static WeightLayout {
    static ROWS: WeightLayout = WeightLayout::rows(Packing::Rows);
    let depthwise = cheapest(target.processor, shape, &|layout| layout.packing == Packing::Depthwise);
    depthwise.map_or(&ROWS, |algorithm| algorithm.weights)
}
