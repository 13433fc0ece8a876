//! Loops. The body is a branch that is taken again and again, and what it carries lives in memory of its own.
//!
//! Each trip begins by reading the carried sizes and the condition. When the body is skipped, the loop has ended, and
//! those counts describe its results. The body is built several times, until the shapes that it carries have settled.

use edge_plan::limits::MAX_TRIPS;
use edge_plan::{Op as StepOp, Result};
use edge_vocabulary::{Binary, DType};

use super::Builder;
use crate::graph::{Constant, Node, Op, Shape, Size, Span, Value, shape_text};

pub struct Trips {
    /// It makes no more than this, if there is such a number.
    pub most: Option<Size>,
    /// A run that needs more fails.
    pub capacity: usize,
    /// Of each carried axis that grows, in place of what the trips can add up to.
    pub length_capacity: Option<usize>,
}

/// What a body gives, and what a whole loop does.
#[derive(Default)]
pub struct Trip {
    /// The first is the condition for going on.
    pub carried: Vec<Value>,
    /// Each trip's are stacked along a new first axis.
    pub rows: Vec<Value>,
}

/// From the number of the trip and what it carries.
type Body<'a> = &'a mut dyn FnMut(Size, &[Value]) -> Result<Trip>;

#[derive(Clone, Copy, PartialEq)]
enum Axis {
    Steady,
    /// Up to the largest that has been seen.
    Varying(i64),
    /// Up to what the trips can add.
    Growing(i64),
}

/// What is known so far of one carried tensor.
struct Carried {
    initial: Value,
    axes: Vec<Axis>,
    /// The body hands it on unchanged.
    is_invariant: bool,
}

/// One carried tensor, in one attempt.
struct Slot {
    room: Value,
    /// For each axis that is not steady: the axis, its capacity, and where its size is carried.
    sizes: Vec<(usize, i64, Value)>,
}

fn are_same(a: &Value, b: &Value) -> bool {
    let number = |x: &Value| x.constant().filter(|_| x.dtype == DType::Bool).and_then(Constant::uniform);
    a.shape == b.shape && (a.is(b) || a.capacity() == 0 || number(a).is_some_and(|own| Some(own) == number(b)))
}

impl Builder {
    /// Runs `body` while the first of what it carries, a condition, holds.
    pub fn iterate(&self, trips: &Trips, initial: &[Value], body: Body) -> Result<Trip> {
        let capacity = trips.capacity.max(1) as u64;
        let around: u64 = self.loops.borrow().iter().map(|&(_, most)| most).product();
        ensure!(
            around.saturating_mul(capacity) <= MAX_TRIPS,
            Unsupported,
            "with the loops around it, it may make over {MAX_TRIPS} trips\nhelp: lower that with --capacity"
        );
        let new = |initial: &Value| Carried {
            initial: initial.clone(),
            axes: vec![Axis::Steady; initial.rank()],
            is_invariant: false,
        };
        let mut carried: Vec<_> = initial.iter().map(new).collect();
        let outer_guard = self.guard.get();
        let depth = self.loops.borrow().len();
        let name = self.name.borrow().clone();
        loop {
            let (first_node, first_count) = self.ends();
            let result = self.attempt(trips, &mut carried, body);
            self.guard.set(outer_guard);
            self.loops.borrow_mut().truncate(depth);
            self.name.replace(name.clone());
            if let Ok(Some(results)) = result {
                return Ok(results);
            }
            self.discard_from(first_node, first_count);
            result?;
        }
    }

    /// Whether a size follows from a finding at or after this count.
    fn is_found_since(&self, size: Size, count: Option<u32>) -> bool {
        self.graph.borrow().counts.sources(size).latest_finding >= count
    }

    fn carry(&self, initial: &Value, shape: Shape) -> Result<Value> {
        self.check_shape(&shape)?;
        self.append(self.node(Op::Carry, vec![initial.clone()], initial.dtype, shape))
    }

    /// A node of its own even if it is the whole, since memory that changes has another value each time it is read.
    fn corner(&self, room: &Value, shape: Shape) -> Result<Value> {
        self.push(Op::Slice(vec![Span::WHOLE; shape.len()]), [room], room.dtype, shape)
    }

    fn make_slot(&self, Carried { initial, axes, .. }: &Carried) -> Result<Slot> {
        let mut shape = initial.shape.clone();
        shape.resize(axes.len(), Size::ZERO);
        let mut sizes = Vec::new();
        for (axis, own) in axes.iter().enumerate() {
            if let &(Axis::Varying(most) | Axis::Growing(most)) = own {
                sizes.push((axis, most, self.carry(&self.sizes_tensor(&[shape[axis]])?, vec![Size::ONE])?));
                shape[axis] = Size::of(most);
            }
        }
        Ok(Slot { room: self.carry(initial, shape)?, sizes })
    }

    fn read_slot(&self, slot: &Slot) -> Result<Value> {
        let mut shape = slot.room.shape.clone();
        for (axis, most, size) in &slot.sizes {
            shape[*axis] = self.read_size(size.clone(), 0, *most)?;
        }
        self.corner(&slot.room, shape)
    }

    /// None if it has learnt something of what is carried, so that the body must be built again.
    fn attempt(&self, trips: &Trips, carried: &mut [Carried], body: Body) -> Result<Option<Trip>> {
        let capacity = trips.capacity.max(1) as i64;
        let slot = |own: &Carried| (!own.is_invariant).then(|| self.make_slot(own)).transpose();
        let slots = carried.iter().map(slot).collect::<Result<Vec<_>>>()?;
        let trip = self.graph.borrow_mut().counts.finding(0, capacity);
        let marker = |op: StepOp| {
            self.append(Node { sets: trip.count, ..self.node(Op::step(op), Vec::new(), DType::I64, vec![Size::ZERO]) })
        };
        marker(StepOp::Loop(capacity as u32))?;
        let read = |(slot, own): (&Option<Slot>, &Carried)| {
            slot.as_ref().map_or(Ok(own.initial.clone()), |slot| self.read_slot(slot))
        };
        let present = slots.iter().zip(&*carried).map(read).collect::<Result<Vec<_>>>()?;
        let &[holds] = &self.sizes_of(&present[0])?[..] else {
            return Err(error!(InvalidModel, "its condition is not one value"));
        };
        let has_trips_left = trips.most.map_or(Size::ONE, |most| self.size(Binary::Less, trip, most));
        let goes_on = self.guard_for(self.size(Binary::Mul, holds, has_trips_left));

        let name = self.name.borrow().clone();
        let guard = self.graph.borrow_mut().counts.entry(goes_on);
        let outer_guard = self.guard.replace(Some(guard));
        self.loops.borrow_mut().push((trip, capacity as u64));
        if trips.most.is_none_or(|most| most.upper_bound() > capacity) {
            let overflow = format!("it needs more than its capacity of {capacity} trips\nhelp: raise its --capacity");
            self.require(self.size(Binary::Less, trip, Size::of(capacity)), &overflow)?;
        }
        let number = trip.within(0, capacity - 1);
        let next = body(number, &present)?;
        self.name.replace(name);
        let mut has_learnt = false;
        for ((own, present), next) in carried.iter_mut().zip(&present).zip(&next.carried) {
            has_learnt |= self.learn(own, [present, next], trips, trip)?;
        }
        if has_learnt {
            return Ok(None);
        }
        let stacks =
            next.rows.iter().map(|row| self.collect(row, trip, number, capacity)).collect::<Result<Vec<_>>>()?;
        self.store_all(&slots, &present, &next.carried)?;
        marker(StepOp::Repeat)?;

        self.guard.set(outer_guard);
        let counted = trips.most.filter(|_| holds == Size::ONE);
        let made = counted.map_or(trip, |most| self.size(Binary::Max, most, Size::ZERO).within(0, capacity));
        let last = |(slot, present): (&Option<Slot>, Value)| match slot {
            Some(slot) => self.corner(&slot.room, present.shape),
            None => Ok(present),
        };
        let stack = |stack: &Value| self.corner(stack, [&[made], &stack.shape[1..]].concat());
        Ok(Some(Trip {
            carried: slots.iter().zip(present).map(last).collect::<Result<_>>()?,
            rows: stacks.iter().map(stack).collect::<Result<_>>()?,
        }))
    }

    /// Widens what is known of a carried tensor to hold its next value, and tells whether that changed anything.
    fn learn(&self, own: &mut Carried, [present, next]: [&Value; 2], trips: &Trips, trip: Size) -> Result<bool> {
        let misfit = || {
            let [from, to] = [present, next].map(|x| format!("{}{}", x.dtype, shape_text(&x.shape)));
            error!(
                Unsupported,
                "a tensor that it carries changes from {from} to {to}\nhelp: keep its type and its rank"
            )
        };
        if own.is_invariant {
            return are_same(present, next).then_some(false).ok_or_else(misfit);
        }
        if present.is(next) || are_same(&own.initial, next) {
            own.is_invariant = true;
            return Ok(true);
        }
        // An empty list has no shape until something joins it.
        if own.initial.shape == [Size::ZERO] && own.axes == [Axis::Steady] && next.rank() > 1 {
            ensure!(
                !next.shape[1..].iter().any(|&size| self.is_found_since(size, trip.count)),
                Unsupported,
                "the tensors that it gathers may differ in shape\nhelp: pad them to one shape, or join them with Concat in the loop"
            );
            let mut shape = next.shape.clone();
            shape[0] = Size::ZERO;
            own.initial = Value { shape, ..Constant::empty(next.dtype, &[Size::ZERO]).into() };
            own.axes = vec![Axis::Steady; next.rank()];
            own.axes[0] = Axis::Varying(next.shape[0].upper_bound());
            return Ok(true);
        }
        if (present.dtype, present.rank()) != (next.dtype, next.rank()) {
            return Err(misfit());
        }
        let before = own.axes.clone();
        for (axis, known) in own.axes.iter_mut().enumerate() {
            let first = own.initial.shape[axis].upper_bound();
            let [size, next] = [present.shape[axis], next.shape[axis]];
            *known = match *known {
                Axis::Steady if size != next && !self.graph.borrow().counts.are_unified(size, next) => {
                    Axis::Varying(first.max(next.upper_bound()))
                }
                Axis::Varying(most) if next.upper_bound() > most => {
                    let growth = self.size(Binary::Sub, next, size).upper_bound();
                    let most = first.saturating_add(growth.saturating_mul(trips.capacity as i64));
                    Axis::Growing(trips.length_capacity.map_or(most, |given| first.max(given as i64)))
                }
                known => known,
            };
        }
        Ok(own.axes != before)
    }

    /// Every trip's row, which must keep its shape.
    fn collect(&self, row: &Value, trip: Size, number: Size, capacity: i64) -> Result<Value> {
        let mut shape = vec![Size::of(capacity)];
        for &size in &row.shape {
            if !self.is_found_since(size, trip.count) {
                shape.push(size);
                continue;
            }
            let kept = self.graph.borrow_mut().counts.finding(0, size.upper_bound());
            let [is_first, is_kept] = [[number, Size::ZERO], [size, kept]].map(|[a, b]| self.size(Binary::Equal, a, b));
            self.require(self.size(Binary::Max, is_first, is_kept), "its trips give rows of different shapes")?;
            let read =
                self.node(Op::step(StepOp::ReadCount), vec![self.sizes_tensor(&[size])?], DType::I64, vec![Size::ZERO]);
            self.append(Node { sets: kept.count, ..read })?;
            shape.push(kept);
        }
        self.check_shape(&shape)?;
        self.append(self.node(Op::Collect(number), vec![self.unsqueeze(row, 0)?], row.dtype, shape))
    }

    fn store_all(&self, slots: &[Option<Slot>], present: &[Value], next: &[Value]) -> Result<()> {
        let mut stores = Vec::new();
        for ((slot, present), next) in slots.iter().zip(present).zip(next) {
            let Some(slot) = slot else { continue };
            for (axis, most, place) in &slot.sizes {
                let overflow = format!(
                    "a tensor that it carries grows past its capacity of {most}\nhelp: give both bounds, with --capacity NODE=TRIPSxLENGTH"
                );
                self.require(self.size(Binary::LessEqual, next.shape[*axis], Size::of(*most)), &overflow)?;
                stores.push([place.clone(), self.sizes_tensor(&[next.shape[*axis]])?]);
            }
            // An empty tensor is a constant, and no view.
            let place = if present.node().is_some() { present } else { &slot.room };
            stores.push([place.clone(), self.detached(next)?]);
        }
        stores.into_iter().try_for_each(|[place, next]| self.store(place, next))
    }
}
