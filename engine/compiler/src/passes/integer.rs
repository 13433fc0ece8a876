//! Makes a convolution between quantized tensors read, and write, their bytes.

use edge_vocabulary::{Binary, DType, Unary};

use super::convolution::{absorb_zero_padding, is_safe};
use super::{Affine, Matcher, Rewrite, affine, either_way, operands};
use crate::graph::{Conv, Graph, Grid, Integer, Node, Op, Value};

/// The bytes behind a value, and their grid. They may come from outside the branch.
fn dequantized<'a>(nodes: &'a [Node], value: &Value) -> Option<(&'a Value, Grid)> {
    let node = &nodes[value.node()?];
    Grid::of(&node.op, Unary::Dequantize).map(|grid| (&node.inputs[0], grid))
}

/// The input's bytes and grid, or why the layer cannot take them.
fn check<'a>(nodes: &'a [Node], conv: &Conv, input: &Value) -> Result<(&'a Value, Grid), &'static str> {
    let (bytes, grid) = dequantized(nodes, input)
        .filter(|_| conv.padding.is_none())
        .ok_or("its input is not quantized to 8 bits with one constant scale")?;
    let mut codes = vec![0; conv.filter.depth()];
    for output in 0..conv.filter.outputs() {
        let channel = conv
            .filter
            .read_codes(output, &mut codes)
            .ok_or("its weights are not 8-bit with one scale for each output channel")?;
        if channel.reach(&codes) > i32::MAX.into() {
            return Err("its sums could overflow 32 bits");
        }
    }
    Ok((bytes, grid))
}

fn with(conv: &Conv, integer: Integer, inputs: Vec<Value>) -> Rewrite {
    Some((Op::Conv(Box::new(Conv { integer: Some(integer), ..conv.clone() })), inputs))
}

pub(super) fn take_bytes(matcher: &Matcher, node: &Node) -> Rewrite {
    let Op::Conv(conv) = &node.op else { return None };
    let mut inputs = node.inputs.clone();
    let Some(integer) = conv.integer else {
        let (bytes, input) = check(matcher.nodes, conv, &inputs[0]).ok()?;
        inputs[0] = bytes.clone();
        return with(conv, Integer { input, rounding: None, residual: None, output: None }, inputs);
    };
    let (bytes, grid) = dequantized(matcher.nodes, inputs.get(1)?)?;
    inputs[1] = bytes.clone();
    with(conv, Integer { residual: Some(grid), ..integer }, inputs)
}

pub(super) fn absorb_padding(matcher: &Matcher, node: &Node) -> Rewrite {
    let Op::Conv(conv) = &node.op else { return None };
    let mut inputs = node.inputs.clone();
    let zero = conv.integer?.input.zero;
    let mut conv = conv.clone();
    inputs[0] = absorb_zero_padding(&mut conv, matcher.sole(&inputs[0])?, zero.into(), matcher.counts)?.clone();
    Some((Op::Conv(conv), inputs))
}

/// With any scale for each channel that lies between, such as those that even out the next layer's input.
pub(super) fn give_bytes(matcher: &Matcher, node: &Node) -> Rewrite {
    let output = Some(Grid::of(&node.op, Unary::Quantize)?);
    let layer = |value: &Value| match matcher.sole(value)? {
        Node { op: Op::Conv(conv), inputs, .. } => Some((conv, inputs)),
        _ => None,
    };
    let before = matcher.sole(&node.inputs[0])?;
    let (result, factors) = match affine(before, |x| Some(layer(x)?.0.channel_axis(x.rank()))) {
        Some((x, Affine::Scale(factors))) if is_safe(&factors) => (x, Some(factors)),
        _ => (&node.inputs[0], None),
    };
    let (conv, inputs) = layer(result)?;
    with(&Conv { factors, ..(**conv).clone() }, Integer { output, ..conv.integer? }, inputs.clone())
}

/// A sum one of whose terms is a layer's quantized result. The layer keeps that rounding, and adds the other term.
pub(super) fn absorb_sum(matcher: &Matcher, node: &Node) -> Rewrite {
    let mut terms = operands(node, Binary::Add).filter(|terms| terms.iter().all(|term| term.shape == node.shape))?;
    terms.sort_by_key(|term| std::cmp::Reverse(dequantized(matcher.nodes, term).and_then(|(bytes, _)| bytes.node())));
    either_way(terms).find_map(|[x, residual]| {
        let (bytes, grid) = matcher.sole(x).and(dequantized(matcher.nodes, x))?;
        let Node { op: Op::Conv(conv), inputs, .. } = matcher.sole(bytes)? else { return None };
        let is_linear =
            inputs.len() == 1 && conv.activation.is_none() && conv.slopes.is_none() && conv.factors.is_none();
        let integer = conv.integer.filter(|integer| is_linear && integer.output == Some(grid))?;
        with(conv, Integer { rounding: Some(grid), output: None, ..integer }, vec![inputs[0].clone(), residual.clone()])
    })
}

/// Says why each layer that the model quantizes in some way is computed in floating point.
pub(super) fn explain(graph: &mut Graph) {
    for (id, _) in graph.uses().into_iter().enumerate().filter(|(_, uses)| uses.is_some()) {
        let nodes = &graph.nodes;
        let node = &graph.nodes[id];
        let reason = match &node.op {
            Op::Conv(conv) if conv.integer.is_none() && conv.filter.weights.codes.is_some() => {
                check(nodes, conv, &node.inputs[0]).err()
            }
            Op::Step { op: edge_plan::Op::MatMul, .. } if node.dtype == DType::F32 => {
                let is_quantized = node.inputs.iter().all(|input| dequantized(nodes, input).is_some());
                is_quantized.then_some("integer products need constant weights")
            }
            _ => None,
        };
        if reason.is_some() {
            graph.nodes[id].reason = reason;
            graph.note("some quantized layers are computed in floating point: edge-run inspect gives the reasons");
        }
    }
}
