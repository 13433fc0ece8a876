//! The algebra of strided views, for constants and for buffers alike.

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
        let strides = spans.iter().zip(&self.strides).map(|(span, stride)| span.step * stride);
        let mut slice = self.with(&self.no_larger(shape), strides);
        for (span, &stride) in spans.iter().zip(&self.strides) {
            match span.start.count {
                None => slice.offset += span.start.known() * stride,
                Some(count) => slice.shifts.push((count, stride)),
            }
        }
        slice
    }

    /// The first elements on every axis.
    pub fn corner(&self, shape: &[Size]) -> Self {
        self.with(&self.no_larger(shape), self.strides.clone())
    }

    /// A requirement may have lowered the capacity of the whole, and not that of a part.
    fn no_larger(&self, part: &[Size]) -> Vec<Size> {
        part.iter().zip(&self.shape).map(|(part, whole)| part.within(0, whole.upper_bound())).collect()
    }

    /// The two shapes have as many elements in every run.
    pub fn reshape(&self, shape: &[Size]) -> Option<Self> {
        let mut strides = vec![0; shape.len()];
        for [from, to] in reshape_groups(&self.shape, shape) {
            // Room is left for a counted axis's capacity, so only the outermost of a group may fall short of it.
            let inner_fixed = |shape: &[Size], axes: &[usize]| axes.iter().skip(1).all(|&axis| shape[axis].is_fixed());
            let adjoins =
                |pair: &[usize]| self.strides[pair[0]] == self.strides[pair[1]] * self.shape[pair[1]].upper_bound();
            let room =
                |shape: &[Size], axes: &[usize]| axes.iter().map(|&axis| shape[axis].capacity()).product::<usize>();
            let fits = room(shape, &to) <= room(&self.shape, &from);
            if !(fits && inner_fixed(&self.shape, &from) && inner_fixed(shape, &to) && from.windows(2).all(adjoins)) {
                return None;
            }
            let mut stride = from.last().map_or(0, |&axis| self.strides[axis]);
            for &axis in to.iter().rev() {
                strides[axis] = stride;
                stride *= shape[axis].upper_bound();
            }
        }
        Some(self.with(shape, strides))
    }
}

/// The lengths of the shortest beginnings of two lists whose products are seen to be equal in every run.
fn agreeing_lengths(sides: [Vec<Size>; 2]) -> Option<[usize; 2]> {
    let mut lengths = [1, 1];
    loop {
        let taken = [sides[0].get(..lengths[0])?, sides[1].get(..lengths[1])?];
        let bases = taken.map(|sizes| {
            let mut bases: Vec<_> = sizes.iter().filter_map(|size| size.base).collect();
            bases.sort_unstable();
            bases
        });
        let factors = taken.map(|sizes| sizes.iter().map(|size| size.factor).fold(1, i64::saturating_mul));
        if bases[0] == bases[1] && factors[0] == factors[1] {
            return Some(lengths);
        }
        let is_first_ahead = (bases[0].len(), factors[0]) > (bases[1].len(), factors[1]);
        lengths[usize::from(is_first_ahead)] += 1;
    }
}

/// The shortest runs of axes that hold the same elements in both shapes, leaving out those of size one.
///
/// Equal capacities say nothing of the counts, so groups are found by their formulas, from both ends. What is left in the
/// middle must agree too, since the whole does.
pub fn reshape_groups(from: &[Size], to: &[Size]) -> Vec<[Vec<usize>; 2]> {
    let shapes = [from, to];
    let mut left = shapes.map(|shape| (0..shape.len()).filter(|&axis| shape[axis] != Size::ONE).collect::<Vec<_>>());
    let mut groups = Vec::new();
    for _from_each_end in 0..2 {
        while let Some(lengths) =
            agreeing_lengths([0, 1].map(|side| left[side].iter().map(|&axis| shapes[side][axis]).collect()))
        {
            let mut group = [0, 1].map(|side| left[side].drain(..lengths[side]).collect::<Vec<_>>());
            group.iter_mut().for_each(|axes| axes.sort_unstable());
            groups.push(group);
        }
        left.iter_mut().for_each(|axes| axes.reverse());
    }
    groups.extend(Some(left).filter(|left| left.iter().any(|axes| !axes.is_empty())));
    groups
}
