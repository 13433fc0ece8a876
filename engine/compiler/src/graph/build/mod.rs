//! Builds a graph. Every method checks its operands, and folds what is constant.

mod arithmetic;
mod attention;
mod attention_pattern;
mod codes;
mod control;
mod fourier;
mod indexing;
mod linear;
mod loops;
mod quantization;
mod requirements;
mod shapes;
mod sizes;
mod state;
mod tracing;
mod unsigned;
mod yolo;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use edge_plan::Result;
use edge_plan::limits::MAX_NODES;
use edge_vocabulary::{Binary, DType};

pub use attention::Attending;
pub use codes::CodedMatrix;
pub use fourier::Direction;
pub use indexing::Addresses;
pub use loops::{Trip, Trips};
pub use requirements::is_unbounded;
pub use yolo::YoloColumns;

use super::{Constant, Counts, Graph, Node, Op, Shape, Size, Value};

/// Computes a node whose inputs are constants. The counts have the one that it sets, if any.
pub type Fold = fn(Node, Counts) -> Result<Constant>;

/// A node, and the guard under which it was read.
type Reading = (usize, Option<u32>);

/// Its methods take `&self`, so that calls can nest like the formulas they spell.
pub struct Builder {
    fold: Fold,
    graph: RefCell<Graph>,
    guard: Cell<Option<u32>>,
    /// For each loop that is being built: the number of its trip, and the most that it makes.
    loops: RefCell<Vec<(Size, u64)>>,
    /// Of the model's node that is being expressed.
    name: RefCell<Rc<str>>,
    /// The sizes that have been read from nodes' results.
    read: RefCell<BTreeMap<Reading, Rc<[Size]>>>,
    /// The nodes of floats that are known to be whole numbers which an `int32` holds.
    whole: RefCell<BTreeSet<usize>>,
    /// Whether the present node's floats are float16 to the model.
    pub is_half: Cell<bool>,
}

impl Builder {
    pub fn new(fold: Fold) -> Self {
        Self {
            fold,
            graph: RefCell::default(),
            guard: Cell::default(),
            loops: RefCell::default(),
            name: RefCell::default(),
            read: RefCell::default(),
            whole: RefCell::default(),
            is_half: Cell::default(),
        }
    }

    pub fn finish(self, outputs: Vec<(String, Value)>) -> Graph {
        let mut graph = Graph { outputs, ..self.graph.into_inner() };
        graph.resolve_sizes();
        graph
    }

    pub fn set_name(&self, name: &str) {
        self.name.replace(name.into());
    }

    pub fn note(&self, note: &str) {
        self.graph.borrow_mut().note(note);
    }

    pub fn input(&self, name: &str, dtype: DType, shape: Shape) -> Result<Value> {
        let port = self.graph.borrow().inputs.len();
        let value = self.push(Op::Input(port), [], dtype, shape)?;
        self.graph.borrow_mut().inputs.push((name.into(), value.clone()));
        Ok(value)
    }

    /// The operation and inputs that made `value`, unless it is constant.
    pub fn producer(&self, value: &Value) -> Option<(Op, Vec<Value>)> {
        let node = &self.graph.borrow().nodes[value.node()?];
        Some((node.op.clone(), node.inputs.clone()))
    }

    fn node(&self, op: Op, inputs: Vec<Value>, dtype: DType, shape: Shape) -> Node {
        Node {
            op,
            inputs,
            dtype,
            shape,
            guard: self.guard.get(),
            sets: None,
            names: vec![self.name.borrow().clone()],
            reason: None,
            keeps_subnormals: false,
        }
    }

    fn append(&self, node: Node) -> Result<Value> {
        let nodes = &mut self.graph.borrow_mut().nodes;
        ensure!(nodes.len() < MAX_NODES, Unsupported, "the graph is past the limit of {MAX_NODES} operations");
        let value = node.value(nodes.len());
        nodes.push(node);
        Ok(value)
    }

    /// Forgets the nodes from `first` on, and the sizes that those have read.
    fn discard_from(&self, first: usize, first_count: usize) {
        let graph = &mut *self.graph.borrow_mut();
        graph.nodes.truncate(first);
        graph.shortcuts.split_off(&first);
        self.whole.borrow_mut().split_off(&first);
        let is_older = |&size: &Size| graph.counts.sources(size).latest_finding < Some(first_count as u32);
        self.read.borrow_mut().retain(|&(node, _), sizes| node < first && sizes.iter().all(is_older));
    }

    /// Where the next node and the next count will be.
    fn ends(&self) -> (usize, usize) {
        let graph = self.graph.borrow();
        (graph.nodes.len(), graph.counts.table.len())
    }

    /// Adds an operation whose operands the caller has checked.
    pub fn push<'a>(
        &self,
        op: Op,
        inputs: impl IntoIterator<Item = &'a Value>,
        dtype: DType,
        shape: Shape,
    ) -> Result<Value> {
        self.check_shape(&shape)?;
        let mut shape = shape.into_iter().map(|size| self.as_axis(size)).collect::<Result<Shape>>()?;
        let inputs: Vec<_> = inputs.into_iter().cloned().collect();
        let is_fixed = shape.iter().all(|size| size.is_fixed());
        if shape.contains(&Size::ZERO) && is_fixed {
            return Ok(Constant::empty(dtype, &shape).into());
        }
        let depends_on_counts = match &op {
            Op::Slice(spans) | Op::Update(spans) => spans.iter().any(|span| !span.start.is_fixed()),
            Op::Merge(_) => true,
            _ => inputs.is_empty() || inputs.iter().flat_map(|input| &input.shape).any(|size| !size.is_fixed()),
        };
        if is_fixed && !depends_on_counts {
            if let (Some(constant), true) = (inputs[0].constant(), op.is_view()) {
                return Ok(constant.view(&op, &shape).into());
            }
            if inputs.iter().all(|input| input.constant().is_some()) {
                return Ok((self.fold)(self.node(op, inputs, dtype, shape), Counts::default())?.into());
            }
        }
        let sizes = if is_fixed && !depends_on_counts { self.trace_sizes(&op, &inputs, dtype, &shape)? } else { None };
        if let Some(values) =
            sizes.as_ref().and_then(|sizes| sizes.iter().map(|size| size.fixed()).collect::<Option<Vec<_>>>())
        {
            let values = self.push(
                Op::Reshape,
                [&Constant::from_integers(&values).into()],
                DType::I64,
                std::mem::take(&mut shape),
            )?;
            return self.cast(&values, dtype);
        }
        Ok(Value { sizes, ..self.append(self.node(op, inputs, dtype, shape))? })
    }

    /// Adds a step that fills up to `shape[axis]` positions and counts them. Its result has that count there.
    pub fn push_counting(&self, op: edge_plan::Op, inputs: &[Value], mut shape: Shape, axis: usize) -> Result<Value> {
        self.check_shape(&shape)?;
        let mut node = |counts: &mut Counts| {
            shape[axis] = counts.finding(0, shape[axis].upper_bound());
            Node {
                sets: shape[axis].count,
                ..self.node(Op::step(op.clone()), inputs.to_vec(), DType::I64, shape.clone())
            }
        };
        if inputs.iter().all(|input| input.constant().is_some()) {
            let mut counts = Counts::default();
            return Ok((self.fold)(node(&mut counts), counts)?.into());
        }
        let node = node(&mut self.graph.borrow_mut().counts);
        self.append(node)
    }

    /// Uniform numbers between zero and one, which are new in each run and each trip. Equal streams give equal numbers.
    pub fn random(&self, stream: u64, shape: Shape) -> Result<Value> {
        let count = {
            let Graph { seed, counts, .. } = &mut *self.graph.borrow_mut();
            *seed.get_or_insert_with(|| counts.finding(i64::MIN, i64::MAX).count.expect("a finding is counted"))
        };
        const SPREAD: Size = Size::of(0x2545_f491);
        let mix =
            |seed: Size, &(trip, _): &(Size, u64)| self.size(Binary::Add, self.size(Binary::Mul, seed, SPREAD), trip);
        let seed = self.loops.borrow().iter().fold(self.size_of_count(count), mix);
        let count = self.graph.borrow_mut().counts.entry(seed);
        let seed = self.push(Op::step(edge_plan::Op::WriteCount(count)), [], DType::I64, vec![Size::ONE])?;
        self.push(Op::step(edge_plan::Op::Random(stream)), [&seed], DType::F32, shape)
    }
}
