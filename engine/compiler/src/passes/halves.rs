//! Chooses which tensors are float16.
//!
//! Convolutions decide. What only moves their results follows them, and an element-wise result is narrowed only on
//! its way into another. So what comes after the last layer, such as decoding boxes, stays in float32.

use std::collections::HashMap;

use edge_kernels_cuda::Gpu;
use edge_plan::{Op as StepOp, Result};
use edge_vocabulary::{Binary, DType, Function, Unary};

use crate::graph::{Conv, Form, Graph, Node, Op, Origin, Value, behaviour, may_compute_coordinates};
use crate::{Options, Precision};

const LARGEST: f32 = 65504.0;
/// Larger weights overflow once they meet ordinary activations.
const LARGEST_WEIGHT: f32 = 4096.0;
/// If a layer's largest weight is smaller, its others are subnormal and have few digits left.
const SMALLEST_WEIGHT: f32 = 1.0 / 4096.0;

const OVERFLOWS: &str = "its weights would overflow float16";
const NAMED: &str = "it was named to keep float32";

pub fn choose_precisions(graph: &mut Graph, options: &Options, gpu: Option<Gpu>) -> Result<()> {
    let is_named = |node: &Node| node.names.iter().any(|name| options.keep_fp32.contains(&**name));
    if let Some(name) = options
        .keep_fp32
        .iter()
        .find(|&name| !graph.nodes.iter().any(|node| node.names.iter().any(|own| **own == **name)))
    {
        return Err(error!(
            InvalidArgument,
            "no step computes a node named {name:?}\nhelp: edge-run inspect lists the nodes"
        ));
    }
    let asked = |conv: &Conv| {
        conv.integer.is_none() && options.precision.map_or(conv.is_half, |precision| precision == Precision::Fp16)
    };
    if !graph.nodes.iter().any(|node| matches!(&node.op, Op::Conv(conv) if asked(conv))) {
        return Ok(());
    }
    let uses = graph.uses();
    let count = graph.nodes.len();
    let living = || (0..count).filter(|&id| uses[id].is_some());

    let mut is_half = vec![false; count];
    let mut is_large = vec![false; count];
    for id in living() {
        let node = &mut graph.nodes[id];
        is_large[id] = node.inputs.iter().filter_map(Value::node).any(|input| is_large[input]);
        let reason = match &node.op {
            _ if is_named(node) => Some(NAMED),
            Op::Conv(conv) if asked(conv) => {
                objection(conv, node).or(is_large[id].then_some("its input may overflow float16"))
            }
            _ => continue,
        };
        is_large[id] = reason == Some(OVERFLOWS) || (is_large[id] && !matches!(node.op, Op::Conv(_)));
        is_half[id] = reason.is_none();
        node.reason = reason.or(node.reason);
    }

    let is_guarded = super::guards::involved(graph, |_| half::f16::MIN_POSITIVE.into());
    for id in living().filter(|&id| is_guarded[id]) {
        graph.nodes[id].reason.get_or_insert("a number that is too small for float16 guards it");
    }

    let multiplies_halves = if gpu.is_some_and(Gpu::has_tensor_cores) {
        half_products(graph, &uses, &is_half, &is_large)
    } else {
        vec![false; count]
    };
    let wanted = wanted(graph, &uses, &|id| is_half[id] || multiplies_halves[id], &|_| false);
    let mut is_only_joined = vec![true; count];
    for node in living().map(|id| &graph.nodes[id]).filter(|node| !matches!(node.op, Op::Concat(_) | Op::Store)) {
        node.inputs.iter().filter_map(Value::node).for_each(|input| is_only_joined[input] = false);
    }
    for id in living() {
        let node = &graph.nodes[id];
        if node.dtype != DType::F32 || node.reason.is_some() || matches!(node.op, Op::Conv(_)) {
            continue;
        }
        let follows = |input: &Value| match &input.origin {
            Origin::Node(input) => is_half[*input],
            Origin::Constant(constant) => wanted[id] && constant.magnitude() <= LARGEST,
        };
        let first = node.inputs.first().and_then(Value::node);
        is_half[id] = match carried_inputs(node) {
            _ if matches!(node.op, Op::State(_)) => wanted[id] && is_only_joined[id],
            // What is appended to a state takes the state's type.
            [_, ..] if first.is_some_and(|first| matches!(graph.nodes[first].op, Op::State(_))) => {
                follows(&node.inputs[0])
            }
            _ if multiplies_halves[id] => wanted[id],
            // A GPU narrows each part as it computes it, which saves a pass over the whole.
            _ if gpu.is_some() && matches!(node.op, Op::Concat(_) | Op::Update(_)) && wanted[id] && !is_large[id] => {
                node.inputs.iter().all(|input| input.node().is_some() || follows(input))
            }
            [] => is_bounded(&node.op) && wanted[id] && !is_large[id],
            inputs => inputs.iter().all(follows),
        };
        graph.nodes[id].reason = reason(&node.op).filter(|_| !is_half[id] && !multiplies_halves[id]);
    }
    convert(graph, &uses, &is_half, &multiplies_halves);
    Ok(())
}

/// Why a layer keeps float32.
fn objection(conv: &Conv, node: &Node) -> Option<&'static str> {
    let filter = &conv.filter;
    let mut weights = vec![0.0; conv.filter.depth()];
    let magnitude = |values: &[f32]| values.iter().fold(0.0, |most: f32, value| most.max(value.abs()));
    let largest = (0..filter.outputs()).fold(0.0, |most: f32, output| {
        filter.read(output, &mut weights);
        most.max(magnitude(&weights))
    });
    let offsets =
        [&conv.bias, &conv.padding].into_iter().flatten().fold(0.0, |most: f32, values| most.max(magnitude(values)));
    let taps = filter.depth() / filter.group_inputs();
    let is_small = may_compute_coordinates(filter.outputs(), filter.depth(), taps, conv.form == Form::MatMul);
    let decodes = conv.activation.is_some_and(|function| !is_bounded(&Op::Unary(function)))
        || node.inputs.get(1).is_some_and(|residual| residual.constant().is_some());
    if largest > LARGEST_WEIGHT || offsets > LARGEST / 2.0 {
        Some(OVERFLOWS)
    } else if largest > 0.0 && largest < SMALLEST_WEIGHT {
        Some("its weights would vanish in float16")
    } else {
        (is_small || decodes).then_some("it may compute coordinates")
    }
}

fn is_attention(op: &Op) -> bool {
    matches!(op, Op::Step { op: StepOp::Attention(_), .. })
}

/// Attention takes float16 in its queries, keys and values, and not in its mask.
fn is_mask(node: &Node, slot: usize) -> bool {
    is_attention(&node.op) && slot >= 3
}

/// Whether an element-wise result stays near the size of its operands.
fn is_bounded(op: &Op) -> bool {
    match op {
        Op::Unary(function) => !matches!(function.kind, Unary::Exp | Unary::Sinh | Unary::Cosh | Unary::Tan),
        Op::Binary(function) => *function != Binary::Pow,
        other => other.is_elementwise() || is_attention(other),
    }
}

/// The inputs that have the result's type, whichever that is.
fn carried_inputs(node: &Node) -> &[Value] {
    let count = if matches!(node.op, Op::Step { op: StepOp::Pool(_), .. }) { 1 } else { node.op.moved_inputs() };
    &node.inputs[..count.min(node.inputs.len())]
}

/// Whether a node reads float16 as it is, whatever its own type.
fn reads_any(node: &Node) -> bool {
    node.op.is_elementwise() || matches!(node.op, Op::Step { op: StepOp::Reduce(_) | StepOp::Attention(_), .. })
}

/// The products of two computed tensors that take float16, as tensor cores need. They are those of attention: what
/// they give leads only into float16 layers, if need be through a softmax or another product. Their sums are float32.
fn half_products(graph: &Graph, uses: &[Option<usize>], is_half: &[bool], is_large: &[bool]) -> Vec<bool> {
    let is_passed = |op: &Op| matches!(op, Op::Step { op: StepOp::MatMul | StepOp::Softmax(_), .. });
    let leads_to_halves = wanted(graph, uses, &|id| is_half[id], &is_passed);
    // Only the GPU has the kernel, so nothing about the operands may depend on the data.
    let mut is_fixed = Vec::<bool>::new();
    for node in &graph.nodes {
        let starts_are_fixed = !matches!(&node.op, Op::Slice(spans) if spans.iter().any(|span| !span.start.is_fixed()));
        let views_a_fixed = !node.op.is_view() || node.inputs[0].node().is_none_or(|input| is_fixed[input]);
        let has_sizes = node.shape.iter().all(|size| size.fixed().is_some_and(|size| size > 0));
        is_fixed.push(starts_are_fixed && views_a_fixed && has_sizes);
    }
    let in_loops = graph.in_loops();
    let takes_halves = |(id, node): (usize, &Node)| {
        let (Op::Step { op: StepOp::MatMul, .. }, [left, _], [.., columns]) =
            (&node.op, &node.inputs[..], &node.shape[..])
        else {
            return false;
        };
        let fits = |input: &Value| match &input.origin {
            Origin::Node(input) => is_fixed[*input],
            Origin::Constant(constant) => constant.magnitude() <= LARGEST_WEIGHT,
        };
        let depth = left.shape[left.rank() - 1].capacity();
        node.dtype == DType::F32
            && node.reason.is_none()
            && leads_to_halves[id]
            && is_fixed[id]
            && !in_loops[id]
            && !is_large[id]
            && node.inputs.iter().all(fits)
            && !may_compute_coordinates(columns.capacity(), depth, 1, true)
    };
    graph.nodes.iter().enumerate().map(takes_halves).collect()
}

/// Which results lead only into nodes that take float16, directly or through those that pass it on. A reduction beside
/// such a node, as in a gate, has no say, and nor has a store.
fn wanted(
    graph: &Graph,
    uses: &[Option<usize>],
    takes_halves: &dyn Fn(usize) -> bool,
    also_passes: &dyn Fn(&Op) -> bool,
) -> Vec<bool> {
    let mut votes = vec![None; graph.nodes.len()];
    graph.outputs.iter().filter_map(|(_, value)| value.node()).for_each(|id| votes[id] = Some(false));
    for (id, node) in graph.nodes.iter().enumerate().rev().filter(|&(id, _)| uses[id].is_some()) {
        let passes_on = node.dtype == DType::F32
            && node.reason.is_none()
            && (is_bounded(&node.op) || !carried_inputs(node).is_empty() || also_passes(&node.op));
        let vote = takes_halves(id) || (passes_on && votes[id] == Some(true));
        if !matches!(node.op, Op::Step { op: StepOp::Reduce(_), .. } | Op::Store) {
            for (slot, input) in node.inputs.iter().enumerate().filter_map(|(slot, input)| Some((slot, input.node()?)))
            {
                *votes[input].get_or_insert(true) &= vote && !is_mask(node, slot);
            }
        }
    }
    votes.into_iter().map(|vote| vote == Some(true)).collect()
}

fn reason(op: &Op) -> Option<&'static str> {
    if let Op::Step { op, .. } = op
        && let Some(reason) = behaviour(op).keeps_float32
    {
        return Some(reason);
    }
    if matches!(op, Op::Carry | Op::Collect(_)) {
        return Some("loops carry float32");
    }
    Some(if op.is_elementwise() { "its result does not lead only into float16 layers" } else { "an input is float32" })
}

/// Gives the nodes their new types, with a conversion wherever a user needs the other one.
fn convert(graph: &mut Graph, uses: &[Option<usize>], is_half: &[bool], multiplies_halves: &[bool]) {
    let mut converter = Converter::default();
    for (id, mut node) in std::mem::take(&mut graph.nodes).into_iter().enumerate().filter(|&(id, _)| uses[id].is_some())
    {
        let takes_any: Vec<_> = (0..node.inputs.len()).map(|slot| reads_any(&node) && !is_mask(&node, slot)).collect();
        let carried = if matches!(node.op, Op::Conv(_)) { 2 } else { carried_inputs(&node).len() };
        for (slot, input) in node.inputs.iter_mut().enumerate() {
            let takes_half = multiplies_halves[id] || (is_half[id] && slot < carried);
            let dtype = if takes_half { DType::F16 } else { input.dtype };
            // A product rounds its left operand as it fetches it, which saves a step after a softmax.
            let is_as_it_is = takes_any[slot] || (multiplies_halves[id] && slot == 0 && input.node().is_some());
            *input = converter.value(input, (!is_as_it_is).then_some(dtype));
        }
        if is_half[id] {
            // Narrowing must saturate, which a cast does not.
            let op = if matches!(node.op, Op::Cast) { SATURATE } else { node.op };
            node = Node { dtype: DType::F16, op, ..node };
        }
        converter.ids.insert(id, converter.nodes.len());
        converter.nodes.push(node);
        converter.old_ids.push(id);
    }
    for (_, value) in &mut graph.outputs {
        *value = converter.value(value, Some(value.dtype));
    }
    graph.nodes = converter.nodes;
    graph.imported_as = converter.old_ids;
}

const SATURATE: Op = Op::Unary(Function::new(Unary::Clamp, -LARGEST, LARGEST));

#[derive(Default)]
struct Converter {
    nodes: Vec<Node>,
    /// From a node's old number to its new one.
    ids: HashMap<usize, usize>,
    /// The way back, which for a conversion is that of its input.
    old_ids: Vec<usize>,
    /// From a new node to its conversion.
    conversions: HashMap<usize, usize>,
}

impl Converter {
    /// An old value in the new graph, in a given type or as it is.
    fn value(&mut self, old: &Value, dtype: Option<DType>) -> Value {
        let id = match &old.origin {
            Origin::Constant(constant) if dtype.is_some_and(|dtype| dtype != constant.dtype) => {
                return constant.to_halves().into();
            }
            Origin::Constant(_) => return old.clone(),
            Origin::Node(id) => self.ids[id],
        };
        let node = &self.nodes[id];
        let value = self.nodes[id].value(id);
        let Some(dtype) = dtype.filter(|&dtype| dtype != node.dtype) else { return value };
        let conversion = Node {
            op: if dtype == DType::F16 { SATURATE } else { Op::Cast },
            inputs: vec![value],
            dtype,
            shape: node.shape.clone(),
            guard: node.guard,
            sets: None,
            names: node.names.last().into_iter().cloned().collect(),
            reason: (dtype == DType::F32).then_some("it converts for a float32 step or output"),
            keeps_subnormals: false,
        };
        let id = *self.conversions.entry(id).or_insert_with(|| {
            self.nodes.push(conversion);
            self.old_ids.push(self.old_ids[id]);
            self.nodes.len() - 1
        });
        self.nodes[id].value(id)
    }
}
