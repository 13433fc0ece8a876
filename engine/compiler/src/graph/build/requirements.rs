//! What sizes must satisfy. A condition on the dimensions alone is checked before the first step, and any other when its
//! turn comes.

use std::ops::RangeInclusive;

use edge_plan::limits::MAX_ELEMENTS;
use edge_plan::{Dimension, Op as StepOp, Requirement, Result, formula};
use edge_vocabulary::{Binary, DType};

use super::Builder;
use crate::graph::constant::check_shape;
use crate::graph::{Node, Op, Size};

/// Whether memory cannot be planned for it without a capacity.
pub fn is_unbounded(size: Size) -> bool {
    !size.is_fixed() && size.upper_bound() > MAX_ELEMENTS as i64
}

impl Builder {
    /// A size that the caller chooses.
    pub fn dimension(&self, name: &str, range: &RangeInclusive<usize>, is_batch: bool) -> Size {
        let graph = &mut *self.graph.borrow_mut();
        let [least, most] = [*range.start() as u32, *range.end() as u32];
        let size = graph.counts.dimension(graph.dimensions.len(), least.into(), most.into());
        let count = graph.counts.entry(size);
        graph.dimensions.push(Dimension { name: name.into(), count, least, most, is_batch, next: None });
        size
    }

    pub fn depends_on_data(&self, size: Size) -> bool {
        self.graph.borrow().counts.sources(size).has_data
    }

    /// Whether it varies, and the inputs' shapes alone decide it.
    pub fn follows_inputs(&self, size: Size) -> bool {
        !size.is_fixed() && !self.depends_on_data(size)
    }

    /// Its formula if it has a short one, and otherwise its bound.
    pub fn size_text(&self, size: Size) -> String {
        let graph = self.graph.borrow();
        let count = size.count.filter(|_| self.follows_inputs(size));
        let text = count.and_then(|count| formula(&graph.counts.table, &graph.dimensions, count));
        let bound = if size.is_fixed() { "" } else { "up to " };
        text.map_or_else(|| format!("{bound}{}", size.upper_bound()), |text| text.escape_debug().to_string())
    }

    pub fn shape_text(&self, shape: &[Size]) -> String {
        format!("[{}]", shape.iter().map(|&size| self.size_text(size)).collect::<Vec<_>>().join(", "))
    }

    /// Refuses a shape that is negative, has no bound, or is past the limits.
    pub fn check_shape(&self, shape: &[Size]) -> Result<()> {
        let unbounded = shape.iter().filter(|&&size| is_unbounded(size) && self.depends_on_data(size)).count();
        if unbounded == 0 {
            return check_shape(shape);
        }
        let size = |size: &Size| if is_unbounded(*size) { "N".into() } else { size.upper_bound().to_string() };
        let example = if unbounded == 1 { "N".into() } else { shape.iter().map(size).collect::<Vec<_>>().join("x") };
        Err(error!(
            Unsupported,
            "a size depends on the data and has no bound, so its memory cannot be planned\nhelp: give it one with --capacity {}={example}",
            self.name.borrow().escape_debug()
        ))
    }

    /// A size that is to be an axis's, and so is not negative.
    pub(super) fn as_axis(&self, size: Size) -> Result<Size> {
        let size = self.graph.borrow().counts.current(size);
        if size.lower_bound() < 0 && self.follows_inputs(size) {
            self.require(
                self.size(Binary::LessEqual, Size::ZERO, size),
                &format!("{} is negative", self.size_text(size)),
            )?;
        }
        Ok(size.within(0, i64::MAX))
    }

    /// Ends any run in which `guard` is not zero.
    pub(super) fn fail_under(&self, guard: Size, message: &str) -> Result<()> {
        if !self.follows_inputs(guard) {
            let node = self.node(Op::step(StepOp::Fail(message.into())), Vec::new(), DType::Bool, vec![Size::ZERO]);
            let guard = Some(self.graph.borrow_mut().counts.entry(guard));
            return self.append(Node { guard, ..node }).map(drop);
        }
        let holds = self.size(Binary::Equal, guard, Size::ZERO);
        let graph = &mut *self.graph.borrow_mut();
        let count = graph.counts.entry(holds);
        if graph.requirements.iter().all(|known| known.count != count) {
            let sources = graph.counts.sources(guard).dimensions;
            let dimensions = (0..u64::BITS).filter(|bit| sources & 1 << bit != 0).collect();
            let message = format!("at node {:?}, {message}", self.name.borrow());
            graph.requirements.push(Requirement { count, dimensions, message });
        }
        Ok(())
    }

    /// Refuses the model, or ends a run, if `condition` is zero.
    pub fn require(&self, condition: Size, message: &str) -> Result<()> {
        match condition.fixed() {
            Some(0) => Err(error!(InvalidModel, "{message}")),
            Some(_) => Ok(()),
            None => self.fail_under(self.guard_for(self.size(Binary::Equal, condition, Size::ZERO)), message),
        }
    }

    /// Requires two sizes to be equal. If the inputs' shapes decide both, they become one in the finished graph.
    pub fn require_equal(&self, a: Size, b: Size, message: impl FnOnce() -> String) -> Result<()> {
        if self.graph.borrow().counts.are_unified(a, b) {
            return Ok(());
        }
        self.require(self.size(Binary::Equal, a, b), &message())?;
        if self.guard.get().is_none() && self.follows_inputs(a) && self.follows_inputs(b) {
            self.graph.borrow_mut().counts.unify(a, b);
        }
        Ok(())
    }

    /// Requires a size to lie within bounds, and gives it those.
    pub fn require_within(&self, size: Size, bounds: RangeInclusive<i64>, [low, high]: [&str; 2]) -> Result<Size> {
        let (min, max) = bounds.into_inner();
        self.require(self.size(Binary::LessEqual, Size::of(min), size), low)?;
        self.require(self.size(Binary::LessEqual, size, Size::of(max)), high)?;
        if let Some(count) = size.count.filter(|_| self.guard.get().is_none()) {
            self.graph.borrow_mut().counts.tighten(count, min, max);
        }
        Ok(size.within(min, max))
    }
}
