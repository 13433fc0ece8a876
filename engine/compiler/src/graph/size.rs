//! Integers that may be known only while running, each with bounds that are known now.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

/// Two sizes are equal if their formulas are, whatever is known of their bounds.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    /// None if the bounds are equal.
    pub count: Option<u32>,
    /// It is `factor` times this count, which no number divides. So `2 * n` and `4 * n` are seen to be related.
    pub(super) base: Option<u32>,
    pub(super) factor: i64,
    pub(super) min: i64,
    pub(super) max: i64,
}

impl PartialEq for Size {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Size {}

impl PartialOrd for Size {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Size {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.count, self.fixed()).cmp(&(other.count, other.fixed()))
    }
}

impl Hash for Size {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.count, self.fixed()).hash(state);
    }
}

pub type Shape = Vec<Size>;

impl Size {
    pub const ZERO: Self = Self::of(0);
    pub const ONE: Self = Self::of(1);

    pub const fn of(value: i64) -> Self {
        Self { count: None, base: None, factor: value, min: value, max: value }
    }

    /// A count that is no formula, and is known to lie within these bounds.
    pub(super) fn counted(count: u32, min: i64, max: i64) -> Self {
        Self { count: Some(count), base: Some(count), factor: 1, min, max }
    }

    /// For reasoning about ranges. Neither bound is the value, unless that is [`Self::fixed`].
    pub fn lower_bound(self) -> i64 {
        self.min
    }

    pub fn upper_bound(self) -> i64 {
        self.max
    }

    /// The value of a size that the caller has found to be fixed.
    #[track_caller]
    pub fn known(self) -> i64 {
        debug_assert!(self.is_fixed(), "a capacity is taken for a size");
        self.max
    }

    pub fn fixed(self) -> Option<i64> {
        self.count.is_none().then_some(self.max)
    }

    pub fn is_fixed(self) -> bool {
        self.count.is_none()
    }

    /// The room that an axis of this size gets.
    pub fn capacity(self) -> usize {
        self.max.max(0) as usize
    }

    /// The middle of its range, for which algorithms are chosen.
    pub fn typical(self) -> usize {
        (self.min.max(0) as usize).midpoint(self.capacity()).max(self.capacity().min(1))
    }

    /// The whole number that `other` is multiplied by in every run to give this, if one can be seen.
    pub fn multiple_of(self, other: Self) -> Option<i64> {
        (self.base == other.base && other.factor > 0 && self.factor % other.factor == 0)
            .then(|| self.factor / other.factor)
    }

    /// The same integer, with what else is known about its bounds.
    pub fn within(self, min: i64, max: i64) -> Self {
        let min = self.min.max(min);
        let max = self.max.min(max);
        match self.count {
            None => self,
            Some(_) if min >= max => Self::of(max),
            Some(_) => Self { min, max, ..self },
        }
    }
}

impl From<usize> for Size {
    fn from(value: usize) -> Self {
        Self::of(value.try_into().unwrap_or(i64::MAX))
    }
}

pub fn fixed_shape(dims: &[usize]) -> Shape {
    dims.iter().map(|&size| size.into()).collect()
}

pub fn shape_text(shape: &[Size]) -> String {
    let axis = |size: &Size| if size.is_fixed() { size.max.to_string() } else { format!("up to {}", size.max) };
    format!("[{}]", shape.iter().map(axis).collect::<Vec<_>>().join(", "))
}
