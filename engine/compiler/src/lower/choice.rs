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

/// Likewise, but it enlarges no weights, and gives a GPU only those that its kernels read.
pub fn plain(target: Target, shape: &ConvShape) -> Option<&'static WeightLayout> {
    let is_allowed = |layout: &WeightLayout| match target.cuda {
        Some(_) => matches!(layout.packing, Packing::Panels | Packing::Depthwise),
        None => layout.transform.is_none(),
    };
    cheapest(target.processor, shape, &is_allowed).map(|algorithm| algorithm.weights)
}
