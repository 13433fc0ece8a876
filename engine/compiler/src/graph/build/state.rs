//! Memory that changes: what a session keeps from run to run, and the stores that a loop shares with it.

use edge_plan::Result;
use edge_vocabulary::{Binary, DType};

use super::Builder;
use crate::graph::{Op, Shape, Size, Value};

impl Builder {
    pub fn state(&self, name: &str, dtype: DType, shape: Shape) -> Result<Value> {
        let port = self.graph.borrow().states.len();
        self.check_shape(&shape)?;
        self.graph.borrow_mut().states.push((name.into(), shape.clone()));
        self.append(self.node(Op::State(port), Vec::new(), dtype, shape))
    }

    /// `x`, copied if it is a view of memory that a store may change.
    pub fn detached(&self, x: &Value) -> Result<Value> {
        let mut source = self.producer(x);
        while let Some((op, inputs)) = source.take() {
            if matches!(op, Op::Carry | Op::State(_)) {
                return self.push(Op::Copy, [x], x.dtype, x.shape.clone());
            }
            source = inputs.first().filter(|_| op.is_view()).and_then(|input| self.producer(input));
        }
        Ok(x.clone())
    }

    /// Comes after all that can fail, and all that reads `place`.
    pub fn store(&self, place: Value, next: Value) -> Result<()> {
        let dtype = place.dtype;
        self.append(self.node(Op::Store, vec![place, next], dtype, vec![Size::ZERO])).map(drop)
    }

    /// Checks that `next` can replace a state, whose dimensions then follow it. Returns what is to be stored.
    pub fn next_state(&self, state: &Value, next: &Value) -> Result<Value> {
        let misfit = || {
            let [from, to] = [next, state].map(|x| format!("{}{}", x.dtype, self.shape_text(&x.shape)));
            format!("{from} cannot replace the state {to}")
        };
        ensure!((state.dtype, state.rank()) == (next.dtype, next.rank()), InvalidArgument, "{}", misfit());
        for (&size, &next) in state.shape.iter().zip(&next.shape) {
            let graph = self.graph.borrow();
            let position = graph.dimensions.iter().position(|dimension| Some(dimension.count) == size.count);
            let is_given = graph.inputs.iter().any(|(_, input)| input.shape.contains(&size));
            let is_steady = graph.counts.are_unified(size, next);
            let dimension = position.map(|position| graph.dimensions[position].clone());
            drop(graph);
            let Some((position, dimension)) = position.zip(dimension) else {
                ensure!(
                    size == next || !next.is_fixed(),
                    InvalidArgument,
                    "{}\nhelp: give a length that grows a range, with --dim",
                    misfit()
                );
                self.require_equal(size, next, misfit)?;
                continue;
            };
            let name = dimension.name.escape_debug();
            ensure!(
                is_given || !is_steady,
                InvalidArgument,
                "nothing sets {name}, which only states have\nhelp: give it one size"
            );
            match dimension.next {
                _ if is_steady => {}
                Some(known) => self.require(self.size(Binary::Equal, self.size_of_count(known), next), &misfit())?,
                None => {
                    let [least, most] = [dimension.least, dimension.most].map(|size| Size::of(size.into()));
                    self.require(
                        self.size(Binary::LessEqual, least, next),
                        &format!("{name} would fall below its range"),
                    )?;
                    let full = format!(
                        "the state is full: {name} would pass {}\nhelp: reset it, or cut it back",
                        dimension.most
                    );
                    self.require(self.size(Binary::LessEqual, next, most), &full)?;
                    let graph = &mut *self.graph.borrow_mut();
                    graph.dimensions[position].next = Some(graph.counts.entry(next));
                    graph.dimensions[position].is_batch = false;
                }
            }
        }
        self.detached(next)
    }
}
