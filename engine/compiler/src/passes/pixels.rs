//! Reads the scale of an input's pixels from the normalisation that the model itself applies.

use edge_runtime::ImageRequest;

use super::{Affine, affine};
use crate::graph::{Graph, Op, Size, Value};

/// Each colour becomes `gain * pixel + offset`.
struct Levels {
    gain: [f32; 3],
    offset: [f32; 3],
}

impl Levels {
    fn apply(&mut self, step: &Affine) {
        for colour in 0..3 {
            match step {
                Affine::Scale(scales) => {
                    self.gain[colour] *= scales[colour % scales.len()];
                    self.offset[colour] *= scales[colour % scales.len()];
                }
                Affine::Shift(shifts) => self.offset[colour] += shifts[colour % shifts.len()],
            }
        }
    }

    /// The brightest pixel that these statistics were measured on, if they can have been measured on only one range.
    fn full_scale(&self) -> Option<f32> {
        let all = |suits: fn(f32, f32) -> bool| {
            (0..3).all(|colour| suits(-self.offset[colour] / self.gain[colour], self.gain[colour].recip()))
        };
        let are_bytes = |mean, std| {
            ((0.0..=255.0).contains(&mean) && (32.0..=300.0).contains(&std))
                || ((64.0..=192.0).contains(&mean) && std >= 1.0)
        };
        let are_fractions = |mean, std| (0.3..=0.7).contains(&mean) && (0.125..=1.0).contains(&std);
        if all(are_bytes) { Some(255.0) } else { all(are_fractions).then_some(1.0) }
    }
}

/// The axis of a picture's colours, first or last.
fn colour_axis(x: &Value) -> Option<usize> {
    let first = x.rank().checked_sub(3)?;
    [Size::of(3), Size::ONE]
        .into_iter()
        .find_map(|size| [first, first + 2].into_iter().find(|&axis| x.shape[axis] == size))
}

/// What an input needs of its frames, if all that first happens to it is a normalisation of a known range.
pub fn own_pixel_scale(graph: &Graph, input: &Value) -> Option<ImageRequest> {
    colour_axis(input).filter(|_| input.rank() <= 4 && input.dtype.is_float())?;
    let uses = graph.uses();
    let mut levels = Levels { gain: [1.0; 3], offset: [0.0; 3] };
    let mut current = input.node()?;
    for (id, node) in graph.nodes.iter().enumerate().skip(current + 1).filter(|&(id, _)| uses[id].is_some()) {
        if !node.inputs.iter().any(|input| input.node() == Some(current)) {
            continue;
        }
        let only_moves = node.op.is_view() || (matches!(node.op, Op::Cast) && node.dtype.is_float());
        match affine(node, colour_axis) {
            _ if uses[current] != Some(1) => break,
            Some((_, step)) => levels.apply(&step),
            None if only_moves => {}
            None => break,
        }
        current = id;
    }
    levels.full_scale().map(|brightest| ImageRequest::scale(0.0, 255.0 / brightest))
}
