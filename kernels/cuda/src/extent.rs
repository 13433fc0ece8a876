//! Sizes that may be known only while running. A kernel then reads them from the plan's table of counts.

use std::fmt;
use std::iter::Product;
use std::ops::Mul;

/// The size of an axis, or the product of several.
#[derive(Clone, Debug, PartialEq)]
pub struct Extent {
    pub most: usize,
    /// It is this times the counts, so it is always a multiple of it.
    pub(crate) factor: usize,
    counts: Vec<u32>,
}

impl From<usize> for Extent {
    fn from(size: usize) -> Self {
        Self { most: size, factor: size, counts: Vec::new() }
    }
}

impl Extent {
    pub fn counted(capacity: usize, count: u32) -> Self {
        Self { most: capacity, factor: 1, counts: vec![count] }
    }

    pub(crate) fn is_fixed(&self) -> bool {
        self.counts.is_empty()
    }

    /// What tiles are chosen for: each count at half of its capacity.
    pub(crate) fn typical(&self) -> usize {
        self.most.div_ceil(1 << self.counts.len()).max(self.factor)
    }

    /// `divisor` divides the factor.
    pub(crate) fn per(&self, divisor: usize) -> Self {
        Self { most: self.most / divisor, factor: self.factor / divisor, counts: self.counts.clone() }
    }

    /// An expression for it.
    pub(crate) fn value(&self) -> String {
        format!("extent(arguments, {self}())")
    }

    pub(crate) fn divided_up(&self, step: usize) -> Amount {
        Amount::from(self.clone()).divided_up(step)
    }
}

/// As its type in a kernel.
impl fmt::Display for Extent {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Extent<{}, {}", self.most, self.factor)?;
        self.counts.iter().try_for_each(|count| write!(formatter, ", {count}"))?;
        formatter.write_str(">")
    }
}

impl Mul<&Self> for Extent {
    type Output = Self;

    fn mul(mut self, other: &Self) -> Self {
        self.counts.extend(&other.counts);
        Self { most: self.most * other.most, factor: self.factor * other.factor, ..self }
    }
}

impl<'a> Product<&'a Self> for Extent {
    fn product<I: Iterator<Item = &'a Self>>(extents: I) -> Self {
        extents.fold(1.into(), Mul::mul)
    }
}

/// How many threads or blocks there is work for.
#[derive(Clone)]
pub(crate) struct Amount {
    pub most: usize,
    /// An expression, unless it is always the most.
    pub present: Option<String>,
}

impl From<usize> for Amount {
    fn from(most: usize) -> Self {
        Self { most, present: None }
    }
}

impl From<Extent> for Amount {
    fn from(extent: Extent) -> Self {
        Self { most: extent.most, present: (!extent.is_fixed()).then(|| extent.value()) }
    }
}

impl Amount {
    pub fn divided_up(self, step: usize) -> Self {
        Self { most: self.most.div_ceil(step), present: self.present.map(|own| format!("divide_up({own}, {step})")) }
    }
}

impl<T: Into<Self>> Mul<T> for Amount {
    type Output = Self;

    fn mul(self, other: T) -> Self {
        let other = other.into();
        let text = |own: &Self| own.present.clone().unwrap_or_else(|| format!("{}u", own.most));
        let varies = self.present.is_some() || other.present.is_some();
        Self { most: self.most * other.most, present: varies.then(|| format!("{} * {}", text(&self), text(&other))) }
    }
}
