//! The compiler's graph: a few general operations on tensors with bound shapes, in the order they run.
//!
//! Shapes are the model's own. Where elements lie in memory is decided later, by `lower`.

mod build;
mod constant;
mod conv;
mod counts;
mod grid;
mod polynomial;
mod size;
mod steps;
mod strided;

use std::collections::BTreeMap;
use std::rc::Rc;

use edge_plan::{DetectionRows, Dimension, Requirement};
use edge_vocabulary::{Binary, DType, Function};

pub use build::{Addresses, Attending, Builder, CodedMatrix, Direction, Trip, Trips, YoloColumns, is_unbounded};
pub use constant::Constant;
pub use conv::{Conv, Filter, Form, Integer, may_compute_coordinates};
pub use counts::Counts;
pub use grid::{Blocks, Codes, Grid};
pub use size::{Shape, Size, fixed_shape, shape_text};
pub use steps::{Order, behaviour};
pub use strided::{Span, Strided, reshape_groups};

#[derive(Clone)]
pub enum Op {
    Input(usize),
    /// What the session keeps from run to run.
    State(usize),

    Reshape,
    Transpose(Vec<usize>),
    Slice(Vec<Span>),
    /// Between shapes of one rank.
    Broadcast,

    Concat(usize),
    /// The first input, with the second written over a slice of it.
    Update(Vec<Span>),
    /// Whichever input's guard holds.
    Merge([u32; 2]),
    /// The same elements, in memory of their own.
    Copy,

    /// Room for a tensor that a loop carries, with the input in its corner.
    Carry,
    /// Writes its second input over the first, which is a state or a view of a `Carry`. Nothing in its trip or its run
    /// reads that afterwards. It has no result.
    Store,
    /// Keeps each trip's input, at this position along the first axis.
    Collect(Size),

    /// These compute floats in float32, however their inputs and results are stored, unless one is float64.
    Unary(Function),
    Binary(Binary),
    Select,
    Cast,

    /// The inputs are the data and, if one was fused, the residual.
    Conv(Box<Conv>),
    /// An operation that is one step as it stands. Its kernel wants axis `inner` last and adjacent in memory.
    Step {
        op: edge_plan::Op,
        inner: Option<usize>,
    },
}

impl Op {
    pub fn is_view(&self) -> bool {
        matches!(self, Self::Reshape | Self::Transpose(_) | Self::Slice(_) | Self::Broadcast)
    }

    pub fn is_elementwise(&self) -> bool {
        matches!(self, Self::Unary(_) | Self::Binary(_) | Self::Select | Self::Cast)
    }

    /// How many of its first inputs it only moves, or picks the largest elements of. Any type will do for those.
    pub fn moved_inputs(&self) -> usize {
        match self {
            Self::Concat(_) | Self::Update(_) | Self::Copy | Self::Store => usize::MAX,
            Self::Step { op, .. } => behaviour(op).moved_inputs,
            _ => usize::from(self.is_view()),
        }
    }

    pub fn step(op: edge_plan::Op) -> Self {
        Self::Step { op, inner: None }
    }
}

/// An operation and its one result.
#[derive(Clone)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<Value>,
    pub dtype: DType,
    pub shape: Shape,
    /// The node runs only if this count is not zero.
    pub guard: Option<u32>,
    /// The count that it finds.
    pub sets: Option<u32>,
    /// The model's nodes that it stands for.
    pub names: Vec<Rc<str>>,
    /// Why it is more precise than was asked.
    pub reason: Option<&'static str>,
    /// It must run without flushing.
    pub keeps_subnormals: bool,
}

impl Node {
    pub fn value(&self, id: usize) -> Value {
        Value { dtype: self.dtype, shape: self.shape.clone(), origin: Origin::Node(id), sizes: None }
    }

    pub fn has_doubles(&self) -> bool {
        self.dtype == DType::F64 || self.inputs.iter().any(|input| input.dtype == DType::F64)
    }

    /// Whether it matters even if no tensor depends on it.
    pub fn has_effect(&self) -> bool {
        self.sets.is_some()
            || matches!(self.op, Op::Store)
            || matches!(&self.op, Op::Step { op, .. } if behaviour(op).acts_alone)
    }
}

#[derive(Clone)]
pub enum Origin {
    Node(usize),
    /// Constants belong to their users, so those met while folding are freed as soon as they are consumed.
    Constant(Constant),
}

#[derive(Clone)]
pub struct Value {
    pub dtype: DType,
    pub shape: Shape,
    pub origin: Origin,
    /// The elements of a small integer tensor that is made of counts, such as the shape of a list of detections.
    pub sizes: Option<Rc<[Size]>>,
}

impl Value {
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The most elements that it can have.
    pub fn capacity(&self) -> usize {
        self.shape.iter().map(|size| size.capacity()).product()
    }

    pub fn node(&self) -> Option<usize> {
        if let Origin::Node(id) = self.origin { Some(id) } else { None }
    }

    pub fn constant(&self) -> Option<&Constant> {
        if let Origin::Constant(constant) = &self.origin { Some(constant) } else { None }
    }

    /// The value of a float constant whose elements are all the same one.
    pub fn scalar(&self) -> Option<f32> {
        self.constant()
            .filter(|constant| constant.dtype == DType::F32)
            .and_then(Constant::uniform)
            .map(|value| value as f32)
    }

    /// Whether both are the result of one node.
    pub fn is(&self, other: &Self) -> bool {
        self.node().is_some() && self.node() == other.node()
    }
}

impl From<Constant> for Value {
    fn from(constant: Constant) -> Self {
        Self {
            dtype: constant.dtype,
            shape: constant.layout.shape.clone(),
            origin: Origin::Constant(constant),
            sizes: None,
        }
    }
}

#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub inputs: Vec<(String, Value)>,
    pub outputs: Vec<(String, Value)>,
    /// With the shapes that they are stored for.
    pub states: Vec<(String, Shape)>,
    /// For some nodes, an operation and inputs that give the same result sooner.
    pub shortcuts: BTreeMap<usize, (Op, Vec<Value>)>,
    pub counts: Counts,
    pub dimensions: Vec<Dimension>,
    pub requirements: Vec<Requirement>,
    pub seed: Option<u32>,
    pub detections: Option<DetectionRows>,
    pub notes: Vec<String>,
    /// For each node, the number that its value had when it was imported. Empty while no pass has changed those.
    pub imported_as: Vec<usize>,
}

impl Graph {
    /// Tells the user, once, of something that they might not expect.
    pub fn note(&mut self, note: &str) {
        if !self.notes.iter().any(|known| known == note) {
            self.notes.push(note.into());
        }
    }

    /// Gives the sizes that must be equal one formula. The inputs keep their own, which the caller sets.
    fn resolve_sizes(&mut self) {
        let mut resolve = |shape: &mut Shape| shape.iter_mut().for_each(|size| *size = self.counts.resolved(*size));
        for node in &mut self.nodes {
            resolve(&mut node.shape);
            node.inputs.iter_mut().for_each(|input| resolve(&mut input.shape));
        }
        self.shortcuts.values_mut().flat_map(|(_, inputs)| inputs).for_each(|input| resolve(&mut input.shape));
        self.outputs.iter_mut().for_each(|(_, output)| resolve(&mut output.shape));
    }

    /// For each node, whether a loop holds it.
    pub fn in_loops(&self) -> Vec<bool> {
        let mut depth = 0;
        let is_inside = |node: &Node| {
            depth += usize::from(matches!(node.op, Op::Step { op: edge_plan::Op::Loop(_), .. }));
            let is_inside = depth > 0;
            depth -= usize::from(matches!(node.op, Op::Step { op: edge_plan::Op::Repeat, .. }));
            is_inside
        };
        self.nodes.iter().map(is_inside).collect()
    }

    /// For each node, how many operands and outputs of the living nodes are its result; `None` if it is dead.
    pub fn uses(&self) -> Vec<Option<usize>> {
        let mut uses: Vec<_> = self.nodes.iter().map(|node| node.has_effect().then_some(0)).collect();
        for id in self.outputs.iter().filter_map(|(_, value)| value.node()) {
            *uses[id].get_or_insert(0) += 1;
        }
        for (id, node) in self.nodes.iter().enumerate().rev() {
            for input in node.inputs.iter().filter_map(Value::node) {
                if uses[id].is_some() {
                    *uses[input].get_or_insert(0) += 1;
                }
            }
        }
        uses
    }
}
