//! Finds the tiny numbers that keep a logarithm or a quotient finite, and what carries them there.
//!
//! A guard is added to a tensor, bounds it, or is chosen in its place. A tiny factor is a weight, and no guard.

use edge_vocabulary::{Binary, DType, Unary};

use crate::graph::{Constant, Graph, Node, Op, Origin, Value, behaviour};

/// How small a value gets where the data are zero, if a guard decides that.
type Floor = Option<f64>;

/// Numbers of both signs, or of very different sizes, are a bias.
fn floor_of_constant(constant: &Constant) -> Floor {
    if let Some(number) = constant.uniform().filter(|_| constant.dtype.is_float()) {
        return (number != 0.0).then_some(number.abs());
    }
    let first = constant.stored_numbers().next().filter(|_| constant.dtype.is_float())?;
    let is_alike = |number: f64| (1e-3..1e3).contains(&(number / first));
    constant.stored_numbers().try_fold(f64::MAX, |least, number| is_alike(number).then(|| least.min(number.abs())))
}

fn floor(node: &Node, floors: &[Floor]) -> Floor {
    let of = |input: &Value| match &input.origin {
        Origin::Node(id) => floors[*id],
        Origin::Constant(constant) => floor_of_constant(constant),
    };
    let least = |inputs: &[Value]| inputs.iter().filter_map(of).reduce(f64::min);
    let carried = |input: &Value| floors[input.node()?];
    let least_carried = || node.inputs.iter().filter_map(carried).reduce(f64::min);
    match &node.op {
        _ if !node.dtype.is_float() => None,
        Op::Unary(function) => match function.kind {
            Unary::Clamp if function.alpha > 0.0 => Some(function.alpha.into()),
            Unary::Clamp if function.beta < 0.0 => Some((-function.beta).into()),
            Unary::Clamp | Unary::Abs | Unary::LeakyRelu => carried(&node.inputs[0]),
            Unary::Sqrt => carried(&node.inputs[0]).map(f64::sqrt),
            _ => None,
        },
        // The latest constant counts: it swamps an earlier guard, and what it is added to may have cancelled.
        Op::Binary(Binary::Add | Binary::Sub | Binary::Max) => {
            node.inputs.iter().filter_map(Value::constant).find_map(floor_of_constant).or_else(|| least(&node.inputs))
        }
        Op::Binary(Binary::Min) => least(&node.inputs),
        Op::Binary(Binary::Mul) => node.inputs.iter().filter_map(carried).reduce(|a, b| a * b),
        Op::Binary(Binary::Div) => carried(&node.inputs[0]),
        Op::Select => least(&node.inputs[1..]),
        Op::Cast | Op::Merge(_) => least_carried(),
        Op::Step { op, .. } if behaviour(op).carries_guards => least_carried(),
        op => least(&node.inputs[..op.moved_inputs().min(node.inputs.len())]),
    }
}

/// Whether zero in place of a tiny number, at this input, changes the result by much.
fn is_sensitive(node: &Node, slot: usize) -> bool {
    match &node.op {
        Op::Unary(function) => matches!(function.kind, Unary::Log | Unary::Sqrt),
        Op::Binary(Binary::Div | Binary::Mod | Binary::Rem) => slot == 1,
        Op::Binary(Binary::Pow) => slot == 0,
        Op::Binary(function) => function.compares(),
        Op::Cast => node.dtype == DType::Bool,
        _ => false,
    }
}

/// For each node, whether it makes or reads a guard that is below `smallest` of its type, and that matters.
pub(super) fn involved(graph: &Graph, smallest: impl Fn(DType) -> f64) -> Vec<bool> {
    let mut floors = Vec::with_capacity(graph.nodes.len());
    for node in &graph.nodes {
        floors.push(floor(node, &floors));
    }
    let is_tiny = |floor: Floor, dtype: DType| floor.is_some_and(|floor| floor < smallest(dtype));
    let mut matters = vec![false; graph.nodes.len()];
    for id in graph.outputs.iter().filter_map(|(_, value)| value.node()) {
        matters[id] = true;
    }
    let mut involved = vec![false; graph.nodes.len()];
    for (id, node) in graph.nodes.iter().enumerate().rev() {
        let makes = matters[id] && is_tiny(floors[id], node.dtype);
        // Widening gives a guard that is no longer tiny, from one that is.
        let passes_on = makes || (matches!(node.op, Op::Cast) && node.dtype == DType::F64);
        involved[id] = makes;
        for (slot, input) in node.inputs.iter().enumerate().filter(|&(slot, _)| passes_on || is_sensitive(node, slot)) {
            let floor = match &input.origin {
                Origin::Node(input) => {
                    matters[*input] = true;
                    floors[*input]
                }
                Origin::Constant(constant) => floor_of_constant(constant).filter(|_| is_sensitive(node, slot)),
            };
            involved[id] |= is_tiny(floor, input.dtype);
        }
    }
    involved
}

/// Has the steps around a subnormal guard run without flushing. Nothing is fused across them.
pub fn keep_subnormal_guards(graph: &mut Graph) {
    let smallest = |dtype| if dtype == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
    for (is_involved, node) in involved(graph, smallest).into_iter().zip(&mut graph.nodes) {
        if is_involved {
            node.keeps_subnormals = true;
            node.reason = Some("a subnormal number guards it, so it runs without flushing");
        }
    }
}
