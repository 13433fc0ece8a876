//! Gives the pixels that a GPU's product reads room after their channels, so that each starts on a wide load.
//! Three channels would otherwise be fetched one by one. Nothing writes the room, and the product reads it as zeros.

use edge_kernels_cuda::padded_channels;
use edge_plan::Operand;
use edge_vocabulary::DType;

use super::homes::Users;
use super::orders::with_innermost;
use super::{Lowering, View};
use crate::graph::{Conv, Op, Size};

impl Lowering<'_> {
    /// For a copy of a layer's input, whose channels are on `axis`.
    pub(super) fn layer_input(&mut self, conv: &Conv, dtype: DType, shape: &[Size], axis: usize) -> View {
        let mut padded = shape.to_vec();
        if self.target.cuda.is_some() && conv.filter.groups() == 1 && shape[axis].is_fixed() {
            padded[axis] = padded_channels(shape[axis].capacity(), dtype).into();
        }
        let whole = self.temporary(dtype, with_innermost(&padded, axis));
        let view = whole.map(|layout| layout.corner(shape));
        if padded != shape {
            self.stored.padded.insert(view.buffer, shape[axis].capacity());
        }
        view
    }

    /// The home of a result that only layers read, on a GPU. An element-wise step rearranges it on the way.
    pub(super) fn home_for_layers(&mut self, id: usize, users: &Users) -> Option<View> {
        let graph = self.graph;
        let node = &graph.nodes[id];
        let layer = |&(user, slot): &(usize, usize)| match &graph.nodes[user].op {
            Op::Conv(conv) if slot == 0 => Some(conv),
            _ => None,
        };
        let layers: Vec<_> = users.nodes.iter().map(layer).collect::<Option<_>>()?;
        let first = layers.first().filter(|_| self.target.cuda.is_some() && users.outputs.is_empty())?;
        let axis = first.channel_axis(node.shape.len());
        let agree = layers.iter().all(|conv| conv.channel_axis(node.shape.len()) == axis);
        let writes_so = match node.op {
            Op::Conv(_) | Op::Concat(_) | Op::Step { inner: Some(_), .. } => {
                self.placement.natural[id].order() == with_innermost(&node.shape, axis).order()
            }
            _ => node.op.is_elementwise(),
        };
        (agree && writes_so).then(|| self.layer_input(first, node.dtype, &node.shape, axis))
    }

    /// The channels and the room of a layer's input.
    pub(super) fn pitch(&self, input: &Operand) -> Option<usize> {
        let channels = *self.stored.padded.get(&input.buffer?)?;
        // A part of a join is followed by other channels, and may start anywhere.
        (input.dims[4] == channels as u64).then(|| padded_channels(channels, input.dtype))
    }
}
