//! Turns a graph into steps.
//!
//! `orders` decides, going forwards, in which order each result's axes lie in memory. `homes` decides, going
//! backwards, which buffer it is written into. Steps are then emitted in order, with a copy wherever a value is not
//! where or how its user needs it.

mod choice;
mod conv;
mod elementwise;
mod homes;
mod in_place;
mod integer;
mod orders;
mod packing;
mod padding;
mod patches;
mod phases;
mod planar;
mod probes;
mod view;
mod weights;

use std::collections::BTreeMap;
use std::rc::Rc;

use edge_boards::Target;
use edge_plan::op::PoolStep;
use edge_plan::{Buffer, Op as StepOp, Plan, Region, Result, Step};
use edge_vocabulary::{Binary, DType, Packing};

use self::view::View;
use crate::graph::{Counts, Graph, Node, Op, Origin, Size, Span, Strided, Value, behaviour};
use crate::{Options, Probe};

pub use self::conv::shape_of;

pub use self::choice::{Choice, Layer, estimated, plain};

pub use self::weights::WeightStore;

/// What is decided for each node before any step is emitted.
struct Placement {
    /// Its layout if it had a buffer to itself.
    natural: Vec<Strided>,
    /// Whether it is a layer that reads and writes planes.
    planar: Vec<bool>,
    /// Whether it is element-wise, and computed inside its user's step.
    inlined: Vec<bool>,
    /// Whether it is computed in the memory that holds its first input, and that it is to be stored in.
    in_place: Vec<bool>,
}

/// Where values are so far.
#[derive(Default)]
struct Stored {
    /// Each node's result.
    views: Vec<Option<View>>,
    /// Copies made to bring an axis innermost.
    rearranged: BTreeMap<Rearrangement, View>,
    /// Packed weights, for layers that share them.
    packed: BTreeMap<PackedWeights, View>,
    /// The buffers whose pixels have room after their channels, and how many channels they have.
    padded: BTreeMap<u32, usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rearrangement {
    node: usize,
    axis: usize,
    guard: Option<u32>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PackedWeights {
    constant: (usize, Strided),
    packing: Packing,
    pitch: usize,
    dtype: DType,
}

/// What every step of the node being lowered is given.
#[derive(Default)]
struct Current {
    names: Vec<Rc<str>>,
    guard: Option<u32>,
    reason: Option<&'static str>,
    keeps_subnormals: bool,
    is_in_loop: bool,
    /// Its loop stays on the CPU, though there is a GPU.
    is_in_light_loop: bool,
}

struct Lowering<'a> {
    graph: &'a Graph,
    target: Target,
    choice: Choice<'a>,
    weights: &'a mut WeightStore,
    plan: Plan,
    counts: Counts,
    placement: Placement,
    stored: Stored,
    current: Current,
}

pub fn lower(
    graph: &Graph,
    target: Target,
    weights: &mut WeightStore,
    choice: Choice,
    options: &Options,
) -> Result<(Plan, Vec<Probe>)> {
    let optimise = !options.unoptimised;
    let uses = graph.uses();
    let users = homes::users(graph, &uses);
    let mut planar = match target.cuda {
        None if optimise => planar::preferring_planes(graph, &users, target.processor.kernels),
        _ => vec![false; graph.nodes.len()],
    };
    let placement = Placement {
        natural: orders::natural_layouts(graph, &uses, &mut planar),
        planar,
        inlined: if optimise { elementwise::inlined(graph, &users) } else { vec![false; graph.nodes.len()] },
        in_place: if optimise { in_place::find(graph, &users) } else { vec![false; graph.nodes.len()] },
    };
    let mut lowering = Lowering {
        graph,
        target,
        choice,
        weights,
        plan: Plan::default(),
        counts: graph.counts.clone(),
        placement,
        stored: Stored { views: vec![None; graph.nodes.len()], ..Stored::default() },
        current: Current::default(),
    };
    let inputs = lowering.ports(&graph.inputs, Region::Input);
    let mut outputs = lowering.ports(&graph.outputs, Region::Output);
    let states = lowering.states();
    let in_loops = graph.in_loops();
    let in_light_loops = target.cuda.map(|_| crate::cuda::in_light_loops(graph, &uses));
    let mut prober = options.probing.as_ref().map(|probing| lowering.prober(probing));
    let homes = lowering.choose_homes(&users, &outputs, optimise);
    for (id, (node, home)) in graph.nodes.iter().zip(homes).enumerate() {
        if let Some(home) = home.filter(|_| !lowering.placement.inlined[id]) {
            let &Node { guard, reason, keeps_subnormals, .. } = node;
            lowering.current = Current {
                names: node.names.clone(),
                guard,
                reason,
                keeps_subnormals,
                is_in_loop: in_loops[id],
                is_in_light_loop: in_light_loops.as_ref().is_some_and(|nodes| nodes[id]),
            };
            let steps_before = lowering.plan.steps.len();
            let view = lowering.node(id, home, &inputs, &states)?;
            if let Some(prober) = &mut prober {
                lowering.probe(prober, id, &view, steps_before);
            }
            lowering.stored.views[id] = Some(view);
        }
    }
    for ((name, value), port) in graph.outputs.iter().zip(&outputs) {
        lowering.current = Current { names: vec![name.as_str().into()], ..Current::default() };
        lowering.deliver(value, port)?;
    }
    let (port, probes) = prober.map(|prober| lowering.end_probes(prober)).unzip();
    outputs.extend(port);
    let operands = |ports: &[View]| ports.iter().map(View::operand).collect();
    let counts = lowering.counts.table;
    let plan = Plan {
        inputs: operands(&inputs),
        outputs: operands(&outputs),
        states: operands(&states),
        counts,
        dimensions: graph.dimensions.clone(),
        requirements: graph.requirements.clone(),
        seed: graph.seed,
        ..lowering.plan
    };
    Ok((plan, probes.unwrap_or_default()))
}

/// Whether a row-major view leaves no gaps, whatever its counts.
fn is_packed(shape: &[Size]) -> bool {
    shape.iter().skip_while(|&&size| size == Size::ONE).skip(1).all(|size| size.is_fixed())
}

impl Lowering<'_> {
    fn buffer(&mut self, buffer: Buffer, dtype: DType, layout: Strided) -> View {
        let elements: usize = layout.shape.iter().map(|size| size.capacity()).product();
        self.plan.buffers.push(Buffer { bytes: (elements * dtype.size()) as u64, ..buffer });
        View { buffer: self.plan.buffers.len() as u32 - 1, dtype, layout }
    }

    /// `layout` has no gaps, and gives the order of the axes.
    fn temporary(&mut self, dtype: DType, layout: Strided) -> View {
        let order = layout.order();
        let room = orders::room_for(&layout.shape, &order, dtype);
        if room == layout.shape || self.target.cuda.is_some() {
            return self.buffer(Buffer::default(), dtype, layout);
        }
        self.buffer(Buffer::default(), dtype, Strided::dense_in(&room, &order)).map(|whole| whole.corner(&layout.shape))
    }

    fn ports(&mut self, ports: &[(String, Value)], region: Region) -> Vec<View> {
        let one = |(port, (_, value)): (u32, &(String, Value))| {
            self.buffer(Buffer { region, port, ..Buffer::default() }, value.dtype, Strided::row_major(&value.shape))
        };
        (0..).zip(ports).map(one).collect()
    }

    /// Where a value is. A constant is stored now, with its axes in the order of `like` if that has its rank.
    fn view(&mut self, value: &Value, like: Option<&Strided>) -> Result<View> {
        match &value.origin {
            Origin::Node(id) => Ok(self.stored.views[*id].clone().expect("nodes are lowered before their users")),
            Origin::Constant(constant) => self.store(constant, like.filter(|like| like.shape.len() == value.rank())),
        }
    }

    /// A view of `value` whose `axis` is adjacent in memory, moved to the end.
    fn innermost(&mut self, value: &Value, axis: usize) -> Result<View> {
        self.innermost_or(value, axis, |lowering, wanted| lowering.temporary(value.dtype, wanted))
    }

    /// `place` makes room for a copy, if one is needed.
    fn innermost_or(
        &mut self,
        value: &Value,
        axis: usize,
        place: impl FnOnce(&mut Self, Strided) -> View,
    ) -> Result<View> {
        let wanted = orders::with_innermost(&value.shape, axis);
        let mut view = self.view(value, Some(&wanted))?;
        if !view.layout.is_unit(axis) {
            let key = value.node().map(|node| Rearrangement { node, axis, guard: self.current.guard });
            view = key.and_then(|key| self.stored.rearranged.get(&key).cloned()).unwrap_or_else(|| {
                let copy = place(self, wanted);
                self.copy(&view, &copy);
                self.stored.rearranged.extend(key.map(|key| (key, copy.clone())));
                copy
            });
        }
        Ok(view.map(|layout| layout.move_last(axis)))
    }

    /// Adds a step for the current node.
    fn emit(&mut self, step: Step) {
        let Current { names, guard, reason, keeps_subnormals, is_in_light_loop, .. } = &self.current;
        let reason = is_in_light_loop.then_some(crate::cuda::IN_LIGHT_LOOP).or(*reason);
        let mut nodes = Vec::<String>::new();
        for name in names {
            if !nodes.iter().any(|known| **known == **name) {
                nodes.push(name.to_string());
            }
        }
        let keeps_subnormals = *keeps_subnormals && !step.op.traits().only_moves;
        self.plan.steps.push(Step { guard: *guard, nodes, reason: reason.map(Into::into), keeps_subnormals, ..step });
    }

    fn emit_simple(&mut self, op: StepOp, from: &View, to: &View) {
        self.emit(Step::new(op, vec![from.operand()], vec![to.operand()]));
    }

    fn copy(&mut self, from: &View, to: &View) {
        if from != to && !to.layout.shape.contains(&Size::ZERO) {
            self.emit_simple(StepOp::Copy, from, to);
        }
    }

    fn copy_value(&mut self, value: &Value, to: &View) -> Result<()> {
        let from = self.view(value, Some(&to.layout))?;
        self.copy(&from, to);
        Ok(())
    }

    fn deliver(&mut self, value: &Value, port: &View) -> Result<()> {
        if is_packed(&value.shape) {
            return self.copy_value(value, port);
        }
        let from = self.view(value, None)?;
        let flat = self.packed(port);
        self.emit_simple(StepOp::Reflow, &from, &flat);
        Ok(())
    }

    /// The elements of an input or output, as the caller sees them.
    fn packed(&mut self, port: &View) -> View {
        let elements = self.counts.product(&port.layout.shape);
        port.map(|_| Strided::row_major(&[elements]))
    }

    /// Emits a node's steps, and returns where its result is.
    fn node(&mut self, id: usize, home: View, ports: &[View], states: &[View]) -> Result<View> {
        let node = &self.graph.nodes[id];
        let home = if self.placement.in_place[id] { self.home_in_place(node)? } else { home };
        match &node.op {
            &Op::State(port) => return Ok(states[port].map(|layout| layout.corner(&node.shape))),
            Op::Copy => self.copy_value(&node.inputs[0], &home)?,
            Op::Carry => self.carry(&node.inputs[0], &home)?,
            Op::Store => {
                let place = self.view(&node.inputs[0], None)?;
                self.copy_value(&node.inputs[1], &place.map(|layout| layout.corner(&node.inputs[1].shape)))?;
            }
            &Op::Collect(trip) => {
                let spans = Span::along(node.shape.len(), 0, trip, 1);
                self.copy_value(&node.inputs[0], &home.map(|layout| layout.slice(&spans, &node.inputs[0].shape)))?;
            }
            &Op::Input(port) if is_packed(&ports[port].layout.shape) => {
                return Ok(ports[port].map(|layout| layout.corner(&node.shape)));
            }
            &Op::Input(port) => {
                let flat = self.packed(&ports[port]);
                self.emit_simple(StepOp::Reflow, &flat, &home);
            }
            Op::Reshape | Op::Transpose(_) | Op::Slice(_) | Op::Broadcast => {
                let from = self.view(&node.inputs[0], None)?;
                if let Some(layout) = from.layout.apply(&node.op, &node.shape) {
                    return Ok(View { layout, ..from });
                }
                match home.layout.reshape(&from.layout.shape) {
                    _ if matches!(node.op, Op::Broadcast) => self.copy(&from, &home),
                    Some(layout) => self.copy(&from, &home.map(|_| layout)),
                    None => return Ok(self.reshape_by_copy(&from, &home)),
                }
            }
            &Op::Concat(axis) => {
                for (part, place) in node.inputs.iter().zip(self.parts(node, axis, &home)) {
                    self.copy_value(part, &place)?;
                }
            }
            Op::Update(spans) => {
                self.copy_value(&node.inputs[0], &home)?;
                self.copy_value(&node.inputs[1], &home.map(|layout| layout.slice(spans, &node.inputs[1].shape)))?;
            }
            Op::Merge(guards) => {
                for (branch, &guard) in node.inputs.iter().zip(guards) {
                    self.current.guard = Some(guard);
                    self.copy_value(branch, &home.map(|layout| layout.corner(&branch.shape)))?;
                }
            }
            Op::Unary(_) | Op::Binary(_) | Op::Select | Op::Cast => self.elementwise(id, &home)?,
            Op::Conv(conv) => self.conv(conv, node, self.placement.planar[id], &home)?,
            Op::Step { op: StepOp::Pool(pool), .. } if self.placement.planar[id] => {
                let image = |view: &View| view.map(|layout| layout.move_last(1).widen(1, 5));
                let input = image(&self.view(&node.inputs[0], None)?);
                self.emit_simple(StepOp::Pool(PoolStep { planar: true, ..pool.clone() }), &input, &image(&home));
            }
            Op::Step { op, inner } => self.step(op, *inner, node, &home)?,
        }
        Ok(home)
    }

    /// For shapes that cut across each other, or that merge counted axes.
    fn reshape_by_copy(&mut self, from: &View, home: &View) -> View {
        let dense = Strided::row_major(&from.layout.shape);
        let copy = dense.reshape(&home.layout.shape).map(|_| self.temporary(from.dtype, dense));
        let Some((layout, copy)) = copy.and_then(|copy| Some((copy.layout.reshape(&home.layout.shape)?, copy))) else {
            self.emit_simple(StepOp::Reflow, from, home);
            return home.clone();
        };
        self.copy(from, &copy);
        View { layout, ..copy }
    }

    /// Where each input of a join lies in its result.
    fn parts(&mut self, join: &Node, axis: usize, whole: &View) -> Vec<View> {
        let mut start = Size::ZERO;
        let mut shape = join.shape.clone();
        let place = |part: &Value| {
            shape[axis] = part.shape[axis];
            let view = whole.map(|layout| layout.slice(&Span::along(shape.len(), axis, start, 1), &shape));
            start = self.counts.combine(Binary::Add, start, shape[axis]);
            view
        };
        join.inputs.iter().map(place).collect()
    }

    fn step(&mut self, op: &StepOp, inner: Option<usize>, node: &Node, home: &View) -> Result<()> {
        let mut inputs = Vec::new();
        let mut output = home.clone();
        let is_alike = matches!(op, StepOp::Interleave | StepOp::Attention(_));
        for (slot, input) in node.inputs.iter().enumerate() {
            match inner {
                _ if slot == 0 && matches!(op, StepOp::Scatter(_)) => self.copy_value(input, home)?,
                Some(axis) if slot == 0 || (is_alike && input.rank() > axis) => {
                    inputs.push(self.innermost(input, axis)?)
                }
                _ => inputs.push(self.view(input, None)?),
            }
        }
        if let Some(axis) = inner {
            output.layout = output.layout.move_last(axis);
        }
        if *op == StepOp::Copy {
            inputs[0].dtype = output.dtype;
        }
        if let StepOp::Pool(_) = op {
            inputs[0].layout = inputs[0].layout.widen(1, 5);
            output.layout = output.layout.widen(1, 5);
        }
        let mut output = output.operand();
        // A step that finds a count may fill the whole capacity.
        output.counted.retain(|counted| Some(counted.count) != node.sets);
        let outputs = if behaviour(op).acts_alone { Vec::new() } else { vec![output] };
        let step = Step::new(op.clone(), inputs.iter().map(View::operand).collect(), outputs);
        self.emit(Step { sets: node.sets, ..step });
        Ok(())
    }
}
