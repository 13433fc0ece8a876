//! The order of each result's axes in memory. Convolutions put channels last, and most other operations keep the
//! order of their largest input, so a network is rearranged once on the way in and once on the way out.

use std::cmp::Reverse;

use edge_plan::Op as StepOp;
use edge_vocabulary::DType;

use crate::graph::{Graph, Node, Op, Order, Size, Strided, Value, behaviour, reshape_groups};

/// Row-major, but for one axis that is moved innermost.
pub(super) fn with_innermost(shape: &[Size], axis: usize) -> Strided {
    Strided::dense_in(shape, &(0..shape.len()).filter(|&each| each != axis).chain([axis]).collect::<Vec<_>>())
}

/// The shape to lay a buffer out for. Short rows that lay a multiple of 4 KiB apart would use few of a cache's sets, so
/// such a counted axis gets a cache line more.
pub(super) fn room_for(shape: &[Size], order: &[usize], dtype: DType) -> Vec<Size> {
    const PAGE: usize = 4096;
    const LINE: usize = 64;
    let mut room = shape.to_vec();
    let mut pitch = dtype.size();
    let outermost = order.iter().position(|&axis| shape[axis].capacity() > 1).unwrap_or(0);
    for &axis in order.iter().skip(outermost + 1).rev() {
        let capacity = shape[axis].capacity().max(1);
        if !shape[axis].is_fixed() && (pitch * capacity).is_multiple_of(PAGE) && !pitch.is_multiple_of(PAGE) {
            room[axis] = (capacity + LINE.div_ceil(pitch)).into();
        }
        pitch *= room[axis].capacity().max(1);
    }
    room
}

/// Orders the axes by falling stride. Those with stride zero go outermost.
fn by_strides(shape: &[Size], strides: Vec<i64>) -> Strided {
    Strided::dense_in(shape, &Strided { offset: 0, shape: shape.to_vec(), strides, shifts: Vec::new() }.order())
}

/// For each node, the view that it would be if every result had a buffer to itself. A layer stays `planar` only if its
/// input has planes.
pub(super) fn natural_layouts(graph: &Graph, uses: &[Option<usize>], planar: &mut [bool]) -> Vec<Strided> {
    let mut layouts = Vec::<Strided>::with_capacity(graph.nodes.len());
    for ((node, uses), planar) in graph.nodes.iter().zip(uses).zip(planar) {
        *planar = *planar && node.inputs[0].node().is_some_and(|id| layouts[id].is_unit(node.shape.len() - 1));
        let layout = uses.filter(|_| !*planar).and_then(|_| natural(node, &layouts));
        layouts.push(layout.unwrap_or_else(|| Strided::row_major(&node.shape)));
    }
    layouts
}

/// None for row-major.
fn natural(node: &Node, layouts: &[Strided]) -> Option<Strided> {
    let shape = &node.shape;
    let rank = node.shape.len();
    let layout_of = |value: &Value| value.node().map(|id| &layouts[id]);
    let like_largest = |inputs: &[Value]| {
        let largest = inputs.iter().filter_map(layout_of).min_by_key(|layout| Reverse(layout.stored_elements()))?;
        Some(by_strides(shape, largest.widen(0, rank).strides))
    };
    match &node.op {
        op if op.is_view() => {
            let input = layout_of(&node.inputs[0])?;
            input.apply(op, shape).or_else(|| matches!(op, Op::Reshape).then(|| reshaped(input, shape)))
        }
        Op::Conv(conv) => Some(with_innermost(shape, conv.channel_axis(rank))),
        Op::Step { inner: Some(axis), .. } => Some(with_innermost(shape, *axis)),
        Op::Step { op: StepOp::Gather(indexing), .. } => {
            let data = layout_of(&node.inputs[0])?;
            let chosen = indexing.indexed.iter().map(|&axis| data.strides[axis as usize].abs()).max().unwrap_or(0);
            let stride = |&axis: &i32| usize::try_from(axis).map_or(chosen, |axis| data.strides[axis]);
            Some(by_strides(shape, indexing.follows.iter().map(stride).collect()))
        }
        Op::Step { op, .. } => match behaviour(op).order {
            Order::AsFirstInput => like_largest(&node.inputs[..1]),
            Order::RowMajor => None,
        },
        Op::Input(_) | Op::State(_) | Op::Store => None,
        Op::Carry if node.inputs[0].rank() != rank => None,
        _ => like_largest(&node.inputs),
    }
}

/// Keeps each run of axes about where its elements were.
fn reshaped(input: &Strided, shape: &[Size]) -> Strided {
    let mut strides = vec![0; shape.len()];
    for [from, to] in reshape_groups(&input.shape, shape) {
        let nearest = from.iter().map(|&axis| input.strides[axis].abs()).filter(|&stride| stride > 0).min();
        to.iter().for_each(|&axis| strides[axis] = nearest.unwrap_or(0));
    }
    by_strides(shape, strides)
}
