//! A transposed convolution whose windows tile its output turns each pixel into a patch. With few channels, as in a
//! mask's head, all of a patch becomes the channels of one 1x1 layer, which fills its vectors and reads its input once.

use edge_plan::Result;
use edge_plan::op::Axis;

use super::orders::with_innermost;
use super::{Lowering, View};
use crate::graph::{Conv, Filter, Form, Node, Size};

/// With more, a step for each place in the patch does as well, and needs no copy.
const FEW_OUTPUTS: usize = 4;

fn has_patches(conv: &Conv, node: &Node) -> bool {
    let [input] = &node.inputs[..] else { return false };
    let tiles = |(axis, (from, to)): (&Axis, (&Size, &Size))| {
        let fits =
            to.multiple_of(*from) == Some(axis.size.into()) && to.capacity() == from.capacity() * axis.size as usize;
        fits && axis.size == axis.stride && axis.dilation == 1 && axis.pad_before == 0
    };
    conv.form == Form::Transposed
        && node.shape.iter().all(|size| size.capacity() > 0)
        && conv.filter.groups() == 1
        && conv.filter.outputs() <= FEW_OUTPUTS
        && conv.window.iter().zip(input.shape[2..].iter().zip(&node.shape[2..])).all(tiles)
}

/// The layer whose outputs run over the channels, and then over the patch.
pub(super) fn as_pointwise(conv: &Conv, node: &Node) -> Option<Conv> {
    if !has_patches(conv, node) {
        return None;
    }
    let patch: usize = conv.window.iter().map(|axis| axis.size as usize).product();
    let repeated = |values: &Option<Vec<f32>>| {
        values.as_ref().map(|values| values.iter().flat_map(|&value| std::iter::repeat_n(value, patch)).collect())
    };
    let weights = &conv.filter.weights;
    let mut shape = vec![Size::ONE; weights.layout.shape.len()];
    shape[1] = (conv.filter.outputs() * patch).into();
    shape[2] = conv.filter.group_inputs().into();
    let filter = Filter {
        weights: weights.with_layout(weights.layout.move_last(2).reshape(&shape)?),
        output_scales: repeated(&conv.filter.output_scales),
        input_scales: conv.filter.input_scales.clone(),
    };
    Some(Conv {
        form: Form::Forward,
        window: vec![Axis::POINT; conv.window.len()],
        filter,
        bias: repeated(&conv.bias),
        slopes: repeated(&conv.slopes),
        ..conv.clone()
    })
}

impl Lowering<'_> {
    /// Runs the layer that `as_pointwise` made of `conv`, and copies each patch to its place.
    pub(super) fn patches(&mut self, conv: &Conv, pointwise: &Conv, node: &Node, home: &View) -> Result<()> {
        let pixels = &node.inputs[0].shape[2..];
        let patch: Vec<_> = conv.window.iter().map(|axis| Size::from(axis.size as usize)).collect();
        let shape = [&[node.shape[0], pointwise.filter.outputs().into()], pixels].concat();
        let gathered = self.temporary(node.dtype, with_innermost(&shape, 1));
        self.conv(pointwise, &Node { shape, ..node.clone() }, false, &gathered)?;

        // Both sides are cut into the batch, the channel, and on each axis the pixel and the place in its patch.
        let axes = pixels.len();
        let as_gathered = [&node.shape[..2], &patch, pixels].concat();
        let order: Vec<_> = [0, 1].into_iter().chain((2..2 + axes).flat_map(|axis| [axis + axes, axis])).collect();
        let from = gathered.map(|layout| layout.reshape(&as_gathered).expect("it only cuts axes").transpose(&order));
        let to = home.map(|layout| layout.reshape(&from.layout.shape).expect("it only cuts axes"));
        self.copy(&from, &to);
        Ok(())
    }
}
