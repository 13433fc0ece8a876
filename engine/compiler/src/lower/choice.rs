//! How a convolution's weights are to be packed. Opening chooses among the algorithms that read them.

use edge_boards::Target;
use edge_kernels_cpu::conv::{ConvShape, WeightLayout, cheapest};
use edge_vocabulary::Packing;

/// The shape's batch is one, so that the plans of all batches choose alike and share weights.
pub type Choice<'a> = &'a dyn Fn(Target, &ConvShape) -> Option<&'static WeightLayout>;

/// By the algorithms' costs.
pub fn estimated(target: Target, shape: &ConvShape) -> Option<&'static WeightLayout> {
    cheapest(target.processor, shape, &|_| true).map(|algorithm| algorithm.weights)
}

/// Likewise, but it enlarges no weights.
pub fn plain(target: Target, shape: &ConvShape) -> Option<&'static WeightLayout> {
    cheapest(target.processor, shape, &|layout| layout.transform.is_none()).map(|algorithm| algorithm.weights)
}

/// A GPU reads depthwise weights as the CPU does, and each output channel of any others as one row.
pub(super) fn for_gpu(target: Target, shape: &ConvShape) -> &'static WeightLayout {
    static ROWS: WeightLayout = WeightLayout::rows(Packing::Rows);
    let depthwise = cheapest(target.processor, shape, &|layout| layout.packing == Packing::Depthwise);
    depthwise.map_or(&ROWS, |algorithm| algorithm.weights)
}
