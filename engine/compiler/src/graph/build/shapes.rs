//! Operations that rearrange, cut and join tensors.

use edge_plan::Result;
use edge_vocabulary::Binary;

use super::Builder;
use crate::graph::{Constant, Op, Shape, Size, Span, Value, fixed_shape, shape_text};

/// The most positions that the compiler lists in a table of its own.
const MAX_TABLE: usize = 1 << 26;

impl Builder {
    /// The shape of a tensor that must have no counts.
    pub fn dims(&self, value: &Value) -> Result<Vec<usize>> {
        value.shape.iter().map(|&size| self.fixed(size)).collect()
    }

    pub fn fixed(&self, size: Size) -> Result<usize> {
        ensure!(
            size.is_fixed(),
            Unsupported,
            "it needs a fixed size, where it has {}\nhelp: give that dimension one value, or pad the axis first",
            self.size_text(size)
        );
        usize::try_from(size.known()).map_err(|_| error!(InvalidModel, "a size is negative: {}", size.known()))
    }

    /// Refuses a table of this many entries before it is made.
    pub fn check_table(&self, entries: usize) -> Result<()> {
        ensure!(
            entries <= MAX_TABLE,
            Unsupported,
            "it needs a table of {entries} positions, and the limit is {MAX_TABLE}"
        );
        Ok(())
    }

    /// `0, 1, 2..` as `int64`, along `axis` of a tensor whose other axes have size one.
    pub fn positions(&self, length: Size, axis: usize, rank: usize) -> Result<Value> {
        self.check_shape(&[length])?;
        self.check_table(length.capacity())?;
        let all = Constant::from_integers(&(0..length.upper_bound()).collect::<Vec<_>>()).into();
        self.along(&self.slice(&all, vec![Span::WHOLE], vec![length])?, axis, rank)
    }

    /// Lays a vector or a scalar along one axis, ready to broadcast.
    pub fn along(&self, vector: &Value, axis: usize, rank: usize) -> Result<Value> {
        let mut shape = vec![Size::ONE; rank];
        *shape.get_mut(axis).ok_or_else(|| error!(InvalidModel, "a tensor of rank {rank} has no axis {axis}"))? =
            self.size_product(&vector.shape);
        self.reshape(vector, shape)
    }

    pub fn reshape(&self, x: &Value, shape: Shape) -> Result<Value> {
        self.check_shape(&shape)?;
        let [own, new] = [&x.shape, &shape].map(|shape| self.size_product(shape));
        if own != new {
            self.require(
                self.size(Binary::Equal, own, new),
                &format!(
                    "a tensor of shape {} cannot take the shape {}",
                    self.shape_text(&x.shape),
                    self.shape_text(&shape)
                ),
            )?;
        }
        match self.producer(x) {
            _ if x.shape == shape => Ok(x.clone()),
            Some((Op::Reshape, inputs)) => self.reshape(&inputs[0], shape),
            _ => self.push(Op::Reshape, [x], x.dtype, shape),
        }
    }

    pub fn reshape_to(&self, x: &Value, dims: &[usize]) -> Result<Value> {
        self.reshape(x, fixed_shape(dims))
    }

    pub fn flatten(&self, x: &Value) -> Result<Value> {
        self.reshape(x, vec![self.size_product(&x.shape)])
    }

    /// Inserts axes of size one before `position` until there are `rank`.
    pub fn widen(&self, x: &Value, position: usize, rank: usize) -> Result<Value> {
        let mut shape = x.shape.clone();
        shape.splice(position..position, vec![Size::ONE; rank.saturating_sub(x.rank())]);
        self.reshape(x, shape)
    }

    pub fn unsqueeze(&self, x: &Value, axis: usize) -> Result<Value> {
        self.widen(x, axis, x.rank() + 1)
    }

    pub fn squeeze(&self, x: &Value, axes: &[usize]) -> Result<Value> {
        self.reshape(x, (0..x.rank()).filter(|axis| !axes.contains(axis)).map(|axis| x.shape[axis]).collect())
    }

    pub fn transpose(&self, x: &Value, axes: &[usize]) -> Result<Value> {
        let complete = axes.len() == x.rank() && (0..x.rank()).all(|axis| axes.contains(&axis));
        ensure!(complete, InvalidModel, "{axes:?} is not an order of {} axes", x.rank());
        if axes.is_sorted() {
            return Ok(x.clone());
        }
        self.push(Op::Transpose(axes.to_vec()), [x], x.dtype, axes.iter().map(|&axis| x.shape[axis]).collect())
    }

    pub fn swap_axes(&self, x: &Value, a: usize, b: usize) -> Result<Value> {
        ensure!(a.max(b) < x.rank(), InvalidModel, "a tensor of rank {} has too few axes", x.rank());
        let mut axes: Vec<_> = (0..x.rank()).collect();
        axes.swap(a, b);
        self.transpose(x, &axes)
    }

    /// The caller keeps the spans inside the tensor.
    pub fn slice(&self, x: &Value, spans: Vec<Span>, shape: Shape) -> Result<Value> {
        if shape == x.shape && spans.iter().all(|&span| span == Span::WHOLE) {
            return Ok(x.clone());
        }
        self.push(Op::Slice(spans), [x], x.dtype, shape)
    }

    /// As `slice`, on one axis.
    pub fn slice_axis(&self, x: &Value, axis: usize, start: Size, length: Size, step: i64) -> Result<Value> {
        let mut shape = x.shape.clone();
        shape[axis] = length;
        self.slice(x, Span::along(x.rank(), axis, start, step), shape)
    }

    pub fn narrow(&self, x: &Value, axis: usize, start: usize, length: usize) -> Result<Value> {
        let size = x.shape.get(axis).copied().unwrap_or(Size::of(-1));
        let inside = self.size(Binary::LessEqual, start.saturating_add(length).into(), size);
        self.require(
            inside,
            &format!("{length} positions from {start} do not fit axis {axis} of shape {}", shape_text(&x.shape)),
        )?;
        self.slice_axis(x, axis, start.into(), length.into(), 1)
    }

    pub fn reverse(&self, x: &Value, axis: usize) -> Result<Value> {
        self.slice_axis(x, axis, self.size(Binary::Sub, x.shape[axis], Size::ONE), x.shape[axis], -1)
    }

    /// The shape that both broadcast to, as in NumPy.
    pub fn common_shape(&self, a: &[Size], b: &[Size]) -> Result<Shape> {
        let at =
            |shape: &[Size], from_end: usize| shape.len().checked_sub(from_end).map_or(Size::ONE, |axis| shape[axis]);
        let misfit = || format!("the shapes {} and {} do not broadcast", self.shape_text(a), self.shape_text(b));
        let is_one = |size: Size| self.size(Binary::Equal, size, Size::ONE);
        let size = |from_end: usize| match [at(a, from_end), at(b, from_end)] {
            [x, y] if x == y || y == Size::ONE => Ok(x),
            [x, y] if x == Size::ONE => Ok(y),
            [x, y] if x.is_fixed() && y.is_fixed() => Err(error!(InvalidModel, "{}", misfit())),
            [x, y] if self.follows_inputs(x) && self.follows_inputs(y) => self.require_equal(x, y, misfit).map(|()| x),
            [fixed, other] | [other, fixed] if fixed.is_fixed() => {
                if self.follows_inputs(other) {
                    self.require(
                        self.size(Binary::Max, is_one(other), self.size(Binary::Equal, other, fixed)),
                        &misfit(),
                    )?;
                }
                Ok(fixed)
            }
            [_, y] if y.lower_bound() > 1 => Ok(y),
            [x, y] => Ok(self.size_select(is_one(x), y, x)),
        };
        (1..=a.len().max(b.len())).rev().map(size).collect()
    }

    pub fn require_same_shape(&self, a: &Value, b: &Value) -> Result<()> {
        let misfit = || format!("the shapes {} and {} differ", self.shape_text(&a.shape), self.shape_text(&b.shape));
        ensure!(a.rank() == b.rank(), InvalidModel, "{}", misfit());
        a.shape.iter().zip(&b.shape).try_for_each(|(&a, &b)| self.require_equal(a, b, misfit))
    }

    pub fn broadcast(&self, x: &Value, shape: &[Size]) -> Result<Value> {
        let x = self.widen(x, 0, shape.len())?;
        let fits =
            |(&from, &to): (&Size, &Size)| from == to || from == Size::ONE || !(from.is_fixed() && to.is_fixed());
        ensure!(
            x.rank() == shape.len() && x.shape.iter().zip(shape).all(fits),
            InvalidModel,
            "the shape {} does not broadcast to {}",
            shape_text(&x.shape),
            shape_text(shape)
        );
        if x.shape == shape { Ok(x) } else { self.push(Op::Broadcast, [&x], x.dtype, shape.to_vec()) }
    }

    /// Repeats each position `times[axis]` times: in a row if `adjacent`, and otherwise tile after tile.
    pub fn repeat(&self, x: &Value, times: &[Size], adjacent: bool) -> Result<Value> {
        let mut narrow = Vec::new();
        let mut wide = Vec::new();
        let mut result = Vec::new();
        for (&size, &times) in x.shape.iter().zip(times) {
            let pair = if adjacent { [(size, size), (Size::ONE, times)] } else { [(Size::ONE, times), (size, size)] };
            for (from, to) in pair.into_iter().filter(|&(_, to)| to != Size::ONE) {
                narrow.push(from);
                wide.push(to);
            }
            result.push(self.size(Binary::Mul, size, times));
        }
        self.reshape(&self.broadcast(&self.reshape(x, narrow)?, &wide)?, result)
    }

    pub fn concat(&self, parts: &[Value], axis: usize) -> Result<Value> {
        // Exporters give an empty part any shape.
        let filled: Vec<_> = parts
            .iter()
            .filter(|part| part.shape.get(axis).is_none_or(|&size| size != Size::ZERO) && part.shape != [Size::ZERO])
            .collect();
        let first = filled
            .first()
            .copied()
            .or(parts.first())
            .ok_or_else(|| error!(InvalidModel, "there is nothing to join"))?;
        let mut shape = first.shape.clone();
        for part in filled.iter().skip(1) {
            let agrees = |each: usize| {
                each == axis
                    || part.shape[each] == shape[each]
                    || !(part.shape[each].is_fixed() && shape[each].is_fixed())
            };
            ensure!(
                part.dtype == first.dtype
                    && part.rank() == first.rank()
                    && axis < part.rank()
                    && (0..part.rank()).all(agrees),
                InvalidModel,
                "{}{} and {}{} cannot be joined on axis {axis}",
                first.dtype,
                shape_text(&first.shape),
                part.dtype,
                shape_text(&part.shape)
            );
            for other in (0..shape.len()).filter(|&other| other != axis) {
                let misfit = || {
                    format!(
                        "{} and {} cannot be joined on axis {axis}",
                        self.shape_text(&first.shape),
                        self.shape_text(&part.shape)
                    )
                };
                self.require_equal(shape[other], part.shape[other], misfit)?;
            }
            shape[axis] = self.size(Binary::Add, shape[axis], part.shape[axis]);
        }
        if filled.len() <= 1 { Ok(first.clone()) } else { self.push(Op::Concat(axis), filled, first.dtype, shape) }
    }

    /// `base` with `piece` written at `spans`, which the caller keeps inside it.
    pub fn update(&self, base: &Value, piece: &Value, spans: Vec<Span>) -> Result<Value> {
        ensure!(
            base.dtype == piece.dtype,
            InvalidModel,
            "{} values cannot go into a {} tensor",
            piece.dtype,
            base.dtype
        );
        if piece.capacity() == 0 {
            return Ok(base.clone());
        }
        if piece.shape == base.shape && spans.iter().all(|&span| span == Span::WHOLE) {
            return Ok(piece.clone());
        }
        self.push(Op::Update(spans), [base, piece], base.dtype, base.shape.clone())
    }

    /// Surrounds `x` with `fill`. Each axis has a pad before and a pad after; a negative one crops.
    pub fn pad(&self, x: &Value, pads: &[[Size; 2]], fill: &Value) -> Result<Value> {
        let mut kept = x.clone();
        let mut spans = Vec::new();
        let mut shape = Vec::new();
        for (axis, &[before, after]) in pads.iter().enumerate() {
            let total = self.size(Binary::Add, x.shape[axis], self.size(Binary::Add, before, after));
            self.check_shape(&[total])?;
            let [cut_before, cut_after] =
                [before, after].map(|pad| self.size(Binary::Sub, Size::ZERO, self.size(Binary::Min, pad, Size::ZERO)));
            ensure!(
                cut_before.lower_bound() >= 0 && cut_after.lower_bound() >= 0,
                InvalidModel,
                "a pad is out of range"
            );
            let rest =
                |length: Size, cut: Size| self.size(Binary::Max, self.size(Binary::Sub, length, cut), Size::ZERO);
            kept = self.slice_axis(&kept, axis, cut_before, rest(rest(x.shape[axis], cut_before), cut_after), 1)?;
            spans.push(Span { start: self.size(Binary::Max, before, Size::ZERO), step: 1 });
            shape.push(total);
        }
        self.update(&self.broadcast(fill, &shape)?, &kept, spans)
    }
}
