//! The algebra of strided views, for constants and for buffers alike.

use std::ops::Range;

use super::{Op, Shape, Size};

/// Where a slice starts on one axis, and how it moves. The result's shape says how far.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub start: Size,
    pub step: i64,
}

impl Span {
    pub const WHOLE: Self = Self { start: Size::ZERO, step: 1 };

    /// Spans that move only along `axis`.
    pub fn along(rank: usize, axis: usize, start: Size, step: i64) -> Vec<Self> {
        (0..rank).map(|each| if each == axis { Self { start, step } } else { Self::WHOLE }).collect()
    }
}

/// In elements. An axis of size one has stride zero, so that views of the same elements compare equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Strided {
    pub offset: i64,
    pub shape: Shape,
    pub strides: Vec<i64>,
    /// Counts that add to the offset, each with its stride.
    pub shifts: Vec<(u32, i64)>,
}

impl Strided {
    /// Without gaps, with the axes in `order` from the outermost to the innermost.
    pub fn dense_in(shape: &[Size], order: &[usize]) -> Self {
        let mut strides = vec![0; shape.len()];
        let mut stride = 1;
        for &axis in order.iter().rev() {
            strides[axis] = stride;
            stride *= shape[axis].upper_bound().max(1);
        }
        Self { offset: 0, shape: Vec::new(), strides: Vec::new(), shifts: Vec::new() }.with(shape, strides)
    }

    pub fn row_major(shape: &[Size]) -> Self {
        Self::dense_in(shape, &(0..shape.len()).collect::<Vec<_>>())
    }

    fn with(&self, shape: &[Size], strides: impl IntoIterator<Item = i64>) -> Self {
        let strides = strides.into_iter().zip(shape).map(|(stride, &size)| if size == Size::ONE { 0 } else { stride });
        Self { offset: self.offset, shape: shape.to_vec(), strides: strides.collect(), shifts: self.shifts.clone() }
    }

    /// The axes from the outermost to the innermost. Those that take no room come first.
    pub fn order(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.shape.len()).collect();
        order.sort_by_key(|&axis| std::cmp::Reverse(self.strides[axis].unsigned_abs().wrapping_sub(1)));
        order
    }

    /// Whether neighbours along `axis` are neighbours in memory.
    pub fn is_unit(&self, axis: usize) -> bool {
        self.shape[axis].upper_bound() <= 1 || self.strides[axis] == 1
    }

    /// The elements that are stored, leaving out repeats.
    pub fn stored_elements(&self) -> usize {
        self.shape
            .iter()
            .zip(&self.strides)
            .map(|(size, &stride)| size.capacity().min(if stride == 0 { 1 } else { usize::MAX }))
            .product()
    }

    /// The view that `op` makes, unless its elements must move.
    pub fn apply(&self, op: &Op, shape: &[Size]) -> Option<Self> {
        match op {
            Op::Reshape => self.reshape(shape),
            Op::Transpose(axes) => Some(self.transpose(axes)),
            Op::Slice(spans) => Some(self.slice(spans, shape)),
            Op::Broadcast => {
                let repeats = self.shape.iter().zip(shape).all(|(&from, &to)| from == to || from == Size::ONE);
                repeats.then(|| self.with(shape, self.strides.clone()))
            }
            _ => None,
        }
    }

    pub fn transpose(&self, axes: &[usize]) -> Self {
        let shape: Shape = axes.iter().map(|&axis| self.shape[axis]).collect();
        self.with(&shape, axes.iter().map(|&axis| self.strides[axis]))
    }

    pub fn move_last(&self, axis: usize) -> Self {
        self.transpose(&(0..self.shape.len()).filter(|&each| each != axis).chain([axis]).collect::<Vec<_>>())
    }

    /// Inserts axes of size one before `position` until there are `rank`.
    pub fn widen(&self, position: usize, rank: usize) -> Self {
        let mut wide = self.clone();
        let added = rank - self.shape.len();
        wide.shape.splice(position..position, vec![Size::ONE; added]);
        wide.strides.splice(position..position, vec![0; added]);
        wide
    }

    pub fn slice(&self, spans: &[Span], shape: &[Size]) -> Self {
        let mut slice = self.with(shape, spans.iter().zip(&self.strides).map(|(span, stride)| span.step * stride));
        for (span, &stride) in spans.iter().zip(&self.strides) {
            match span.start.count {
                None => slice.offset += span.start.known() * stride,
                Some(count) => slice.shifts.push((count, stride)),
            }
        }
        slice
    }

    /// The two shapes have as many elements in every run.
    pub fn reshape(&self, shape: &[Size]) -> Option<Self> {
        let mut strides = vec![0; shape.len()];
        // Equal capacities say nothing of the counts. If all groups but one are seen to agree, that one must too.
        let mut has_doubtful_group = false;
        for (from, to) in reshape_groups(&self.shape, shape)? {
            let from = real_axes(&self.shape, from);
            let to = real_axes(shape, to);
            // Room is left for a counted axis's capacity, so only the outermost of a group may fall short of it.
            let inner_fixed = |shape: &[Size], axes: &[usize]| axes[1..].iter().all(|&axis| shape[axis].is_fixed());
            let adjoins =
                |pair: &[usize]| self.strides[pair[0]] == self.strides[pair[1]] * self.shape[pair[1]].upper_bound();
            if self.shape[from[0]].is_fixed() != shape[to[0]].is_fixed()
                || !(inner_fixed(&self.shape, &from) && inner_fixed(shape, &to) && from.windows(2).all(adjoins))
            {
                return None;
            }
            let is_counted = !shape[to[0]].is_fixed();
            let is_same = (self.shape[from[0]].count, self.shape[from[0]].upper_bound())
                == (shape[to[0]].count, shape[to[0]].upper_bound());
            if is_counted && !is_same && std::mem::replace(&mut has_doubtful_group, true) {
                return None;
            }
            let mut stride = self.strides[from[from.len() - 1]];
            for &axis in to.iter().rev() {
                strides[axis] = stride;
                stride *= shape[axis].upper_bound();
            }
        }
        Some(self.with(shape, strides))
    }
}

fn real_axes(shape: &[Size], axes: Range<usize>) -> Vec<usize> {
    axes.filter(|&axis| shape[axis] != Size::ONE).collect()
}

/// The shortest runs of axes that hold the same elements in both shapes. Each starts on an axis of size above one.
pub fn reshape_groups(from: &[Size], to: &[Size]) -> Option<Vec<(Range<usize>, Range<usize>)>> {
    let skip_ones =
        |shape: &[Size], start: usize| start + shape[start..].iter().take_while(|&&size| size == Size::ONE).count();
    let mut groups = Vec::new();
    let mut a = skip_ones(from, 0);
    let mut b = skip_ones(to, 0);
    while a < from.len() || b < to.len() {
        let starts = (a, b);
        let mut products = (from.get(a)?.upper_bound(), to.get(b)?.upper_bound());
        a += 1;
        b += 1;
        while products.0 != products.1 {
            if products.0 < products.1 {
                products.0 *= from.get(a)?.upper_bound();
                a += 1;
            } else {
                products.1 *= to.get(b)?.upper_bound();
                b += 1;
            }
        }
        groups.push((starts.0..a, starts.1..b));
        a = skip_ones(from, a);
        b = skip_ones(to, b);
    }
    Some(groups)
}
