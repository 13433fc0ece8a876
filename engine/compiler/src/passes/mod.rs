//! Fusions. Each rule looks at one node and what feeds it, and may offer a single node to stand in for them.

mod activations;
mod codes;
mod convolution;
mod guards;
mod halves;
mod integer;
mod joins;
mod normalization;
mod pixels;
mod shuffle;

use edge_vocabulary::{Binary, Function, Unary};

pub use self::codes::choose_arithmetic;
pub use self::guards::keep_subnormal_guards;
pub use self::halves::choose_precisions;
pub use self::pixels::own_pixel_scale;
use crate::graph::{Counts, Graph, Node, Op, Size, Value};

/// The operation and inputs that replace a node.
type Rewrite = Option<(Op, Vec<Value>)>;
type Rule = fn(&Matcher, &Node) -> Rewrite;

/// Takes one step of attention in place of what it stands for, if its heads are no longer than this.
pub fn take_shortcuts(graph: &mut Graph, most_head_length: usize) {
    let mut uses = graph.uses();
    for (id, (op, inputs)) in std::mem::take(&mut graph.shortcuts) {
        if uses[id].is_some()
            && can_fuse(&graph.nodes[id])
            && head_length(&graph.nodes, &op, &inputs) <= most_head_length
        {
            // What the shortcut reads may have been dead so far.
            let mut needed: Vec<_> = inputs.iter().filter_map(Value::node).collect();
            while let Some(input) = needed.pop() {
                if uses[input].is_none() {
                    needed.extend(graph.nodes[input].inputs.iter().filter_map(Value::node));
                }
                *uses[input].get_or_insert(0) += 1;
            }
            replace(&mut graph.nodes, &mut uses, id, op, inputs);
        }
    }
}

/// Of the queries or the values, in a step of attention or a view of one.
fn head_length(nodes: &[Node], op: &Op, inputs: &[Value]) -> usize {
    match inputs.first().and_then(Value::node) {
        Some(step) if op.is_view() => head_length(nodes, &nodes[step].op, &nodes[step].inputs),
        _ => {
            inputs.iter().take(3).filter_map(|input| input.shape.last()).map(|size| size.capacity()).max().unwrap_or(0)
        }
    }
}

pub fn fuse(graph: &mut Graph) {
    // Idioms go first, since a convolution would otherwise swallow their first operation.
    apply(
        graph,
        &[
            activations::gated,
            normalization::softmax,
            normalization::layer_norm,
            normalization::affine,
            shuffle::of_two,
            joins::extend_earlier,
        ],
    );
    apply(graph, &[convolution::absorb_before, convolution::absorb_after]);
    // Biases and batch norms must be in place first, since an integer layer takes no more of them.
    apply(
        graph,
        &[
            integer::take_bytes,
            integer::absorb_padding,
            integer::give_bytes,
            integer::absorb_sum,
            convolution::absorb_after,
        ],
    );
    integer::explain(graph);
}

/// The fused kernels compute in float32 at most, and flush.
fn can_fuse(node: &Node) -> bool {
    !(node.has_doubles() || node.keeps_subnormals)
}

fn apply(graph: &mut Graph, rules: &[Rule]) {
    let mut uses = graph.uses();
    for id in 0..graph.nodes.len() {
        while uses[id].is_some() && can_fuse(&graph.nodes[id]) {
            let node = &graph.nodes[id];
            let matcher = Matcher { nodes: &graph.nodes, uses: &uses, counts: &graph.counts, guard: node.guard };
            let Some((op, inputs)) = rules.iter().find_map(|rule| rule(&matcher, node)) else { break };
            replace(&mut graph.nodes, &mut uses, id, op, inputs);
        }
    }
}

/// Rewrites a node, which takes over the names of the nodes that only it needed.
fn replace(nodes: &mut [Node], uses: &mut [Option<usize>], id: usize, op: Op, inputs: Vec<Value>) {
    for input in inputs.iter().filter_map(Value::node) {
        *uses[input].get_or_insert(0) += 1;
    }
    let mut released: Vec<_> =
        std::mem::replace(&mut nodes[id].inputs, inputs).iter().filter_map(Value::node).collect();
    let mut absorbed = vec![id];
    while let Some(input) = released.pop() {
        uses[input] = uses[input].map(|count| count - 1).filter(|&count| count > 0 || nodes[input].has_effect());
        if uses[input].is_none() {
            released.extend(nodes[input].inputs.iter().filter_map(Value::node));
            absorbed.push(input);
        }
    }
    // A step is known by its first name, so a layer comes before what was fused into it.
    absorbed.sort_unstable_by_key(|&each| (!matches!(nodes[each].op, Op::Conv(_)), each));
    nodes[id].op = op;
    nodes[id].names = absorbed.into_iter().flat_map(|each| std::mem::take(&mut nodes[each].names)).collect();
}

/// Looks at the producers of values, within one branch.
struct Matcher<'a> {
    nodes: &'a [Node],
    uses: &'a [Option<usize>],
    counts: &'a Counts,
    guard: Option<u32>,
}

impl<'a> Matcher<'a> {
    fn producer(&self, value: &Value) -> Option<&'a Node> {
        Some(&self.nodes[value.node()?]).filter(|node| node.guard == self.guard && can_fuse(node))
    }

    /// The producer, if nothing else uses the value.
    fn sole(&self, value: &Value) -> Option<&'a Node> {
        self.producer(value).filter(|_| value.node().is_some_and(|id| self.uses[id] == Some(1)))
    }

    fn binary(&self, value: &Value, function: Binary) -> Option<[&'a Value; 2]> {
        operands(self.producer(value)?, function)
    }

    fn unary(&self, value: &Value, kind: Unary) -> Option<(Function, &'a Value)> {
        match self.producer(value)? {
            Node { op: Op::Unary(function), inputs, .. } if function.kind == kind => Some((*function, &inputs[0])),
            _ => None,
        }
    }

    /// `(x, k)` where `value` is `x + k`.
    fn plus_scalar(&self, value: &Value) -> Option<(&'a Value, f32)> {
        either_way(self.binary(value, Binary::Add)?).find_map(|[x, number]| Some((x, number.scalar()?)))
    }
}

fn operands(node: &Node, function: Binary) -> Option<[&Value; 2]> {
    matches!(node.op, Op::Binary(own) if own == function).then(|| [&node.inputs[0], &node.inputs[1]])
}

fn either_way<T: Copy>([a, b]: [T; 2]) -> impl Iterator<Item = [T; 2]> {
    [[a, b], [b, a]].into_iter()
}

/// The finite values of a constant that, broadcast to `shape`, varies only along `axis`.
fn per_channel(value: &Value, shape: &[Size], axis: usize) -> Option<Vec<f32>> {
    let constant = value.constant().filter(|constant| constant.dtype == edge_vocabulary::DType::F32)?;
    let channels = shape[axis].fixed()?;
    let wide = constant.layout.widen(0, shape.len());
    if value.capacity() == 0 || (0..shape.len()).any(|each| each != axis && wide.strides[each] != 0) {
        return None;
    }
    let values: Vec<f32> =
        (0..channels).map(|channel| constant.element((wide.offset + channel * wide.strides[axis]) as usize)).collect();
    values.iter().all(|value| value.is_finite()).then_some(values)
}

/// A step that treats each channel alike.
enum Affine {
    Scale(Vec<f32>),
    Shift(Vec<f32>),
}

/// Reads a node as an affine step, along `axis`, on a tensor of its own shape.
fn affine(node: &Node, axis: impl Fn(&Value) -> Option<usize>) -> Option<(&Value, Affine)> {
    let Op::Binary(function) = node.op else { return None };
    let orders = either_way([&node.inputs[0], &node.inputs[1]])
        .take(if matches!(function, Binary::Add | Binary::Mul) { 2 } else { 1 });
    orders.filter(|[x, _]| x.shape == node.shape).find_map(|[x, constant]| {
        let values = per_channel(constant, &node.shape, axis(x)?)?;
        let step = match function {
            Binary::Mul => Affine::Scale(values),
            Binary::Div if values.iter().all(|value| value.recip().is_normal()) => {
                Affine::Scale(values.iter().map(|value| value.recip()).collect())
            }
            Binary::Add => Affine::Shift(values),
            Binary::Sub => Affine::Shift(values.iter().map(|value| -value).collect()),
            _ => return None,
        };
        Some((x, step))
    })
}

/// Combines `values` into `own`, for which `None` stands for `neutral` everywhere.
fn merge_into(own: &mut Option<Vec<f32>>, neutral: f32, values: &[f32], combine: fn(f32, f32) -> f32) {
    let own = own.get_or_insert_with(|| vec![neutral; values.len()]);
    own.iter_mut().zip(values).for_each(|(own, &value)| *own = combine(*own, value));
}
