//! Integers that may be known only while running, each with bounds that are known now.

use std::collections::HashMap;

use edge_plan::Count;
use edge_vocabulary::Binary;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Size {
    /// None if the bounds are equal.
    pub count: Option<u32>,
    min: i64,
    max: i64,
}

pub type Shape = Vec<Size>;

impl Size {
    pub const ZERO: Self = Self::of(0);
    pub const ONE: Self = Self::of(1);

    pub const fn of(value: i64) -> Self {
        Self { count: None, min: value, max: value }
    }

    /// A count that is known to lie within these bounds.
    pub fn counted(count: u32, min: i64, max: i64) -> Self {
        Self { count: Some(count), min, max }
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

    /// The same integer, with what else is known about its bounds.
    pub fn within(self, min: i64, max: i64) -> Self {
        let min = self.min.max(min);
        let max = self.max.min(max);
        match self.count {
            None => self,
            Some(_) if min >= max => Self::of(max),
            count => Self { count, min, max },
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

/// The plan's table of counts. Equal formulas share an entry, so equal sizes can be recognised.
#[derive(Clone, Default)]
pub struct Counts {
    pub table: Vec<Count>,
    known: HashMap<Count, u32>,
}

impl Counts {
    /// A count that a step will set.
    pub fn measured(&mut self) -> u32 {
        self.table.push(Count::default());
        self.table.len() as u32 - 1
    }

    fn intern(&mut self, count: Count) -> u32 {
        *self.known.entry(count).or_insert_with(|| {
            self.table.push(count);
            self.table.len() as u32 - 1
        })
    }

    pub fn entry(&mut self, size: Size) -> u32 {
        size.count.unwrap_or_else(|| self.intern(Count { initial: size.max, ..Count::default() }))
    }

    pub fn combine(&mut self, function: Binary, a: Size, b: Size) -> Size {
        match (function, a.fixed(), b.fixed()) {
            (_, Some(a), Some(b)) => return Size::of(function.on_integers(a, b)),
            (Binary::Add | Binary::Sub, _, Some(0)) | (Binary::Mul | Binary::Div, _, Some(1)) => return a,
            (Binary::Add, Some(0), _) | (Binary::Mul, Some(1), _) => return b,
            (Binary::Min, ..) if a.max <= b.min || a == b => return a,
            (Binary::Min, ..) if b.max <= a.min => return b,
            (Binary::Max, ..) if a.min >= b.max || a == b => return a,
            (Binary::Max, ..) if b.min >= a.max => return b,
            (Binary::Equal | Binary::Sub, ..) if a.count == b.count => return Size::of(function.on_integers(0, 0)),
            _ => {}
        }
        if let (Binary::Div, Some(divisor)) = (function, b.fixed())
            && let Some(quotient) = self.exact_quotient(a, divisor)
        {
            return quotient;
        }
        let (min, max) = bounds(function, a, b).unwrap_or((i64::MIN, i64::MAX));
        if min == max {
            return Size::of(min);
        }
        let left = self.entry(a);
        let right = self.entry(b);
        Size { count: Some(self.intern(Count { initial: 0, function: Some(function), left, right })), min, max }
    }

    pub fn product(&mut self, sizes: &[Size]) -> Size {
        sizes.iter().fold(Size::ONE, |product, &size| self.combine(Binary::Mul, product, size))
    }

    /// A product of sizes as a number times some counts, sorted. None if it overflows or has very many factors.
    fn factors(&self, sizes: &[Size]) -> Option<(i64, Vec<u32>)> {
        const MOST_FORMULAS: usize = 64;
        let mut number = sizes.iter().filter_map(|size| size.fixed()).try_fold(1, i64::checked_mul)?;
        let mut pending: Vec<_> = sizes.iter().filter_map(|size| size.count).collect();
        let mut counts = Vec::new();
        for _ in 0..MOST_FORMULAS {
            let Some(count) = pending.pop() else {
                counts.sort_unstable();
                return Some((number, counts));
            };
            let formula = self.table[count as usize];
            match formula.function {
                Some(Binary::Mul) => pending.extend([formula.left, formula.right]),
                // A measured count has the same form as the number zero.
                None if formula.initial != 0 => number = number.checked_mul(formula.initial)?,
                _ => counts.push(count),
            }
        }
        None
    }

    /// Whether two shapes have as many elements in every run. It may fail to see that they do.
    pub fn have_equal_products(&self, a: &[Size], b: &[Size]) -> bool {
        self.factors(a).is_some_and(|factors| Some(factors) == self.factors(b))
    }

    /// `dividend / divisor` without a division, if that is a count times a number which the divisor divides.
    fn exact_quotient(&mut self, dividend: Size, divisor: i64) -> Option<Size> {
        let (number, counts) = self.factors(&[dividend]).filter(|_| divisor > 0 && dividend.min >= 0)?;
        let (&[count], 0, 1..) = (&counts[..], number % divisor, number) else { return None };
        let factor = Size { count: Some(count), min: dividend.min / number, max: dividend.max / number };
        Some(self.combine(Binary::Mul, factor, Size::of(number / divisor)))
    }
}

/// None where the result could wrap, or nothing useful is known.
fn bounds(function: Binary, a: Size, b: Size) -> Option<(i64, i64)> {
    let corners = |apply: fn(i64, i64) -> Option<i64>| {
        let values = [apply(a.min, b.min)?, apply(a.min, b.max)?, apply(a.max, b.min)?, apply(a.max, b.max)?];
        values.into_iter().min().zip(values.into_iter().max())
    };
    match function {
        Binary::Add => corners(i64::checked_add),
        Binary::Sub => corners(i64::checked_sub),
        Binary::Mul => corners(i64::checked_mul),
        Binary::Div if b.min > 0 || b.max < 0 => corners(i64::checked_div),
        Binary::Div if a.min >= 0 && b.min >= 0 => Some((0, a.max)),
        Binary::Min => corners(|a, b| Some(a.min(b))),
        Binary::Max => corners(|a, b| Some(a.max(b))),
        Binary::Less => corners(|a, b| Some((a < b).into())),
        Binary::LessEqual => corners(|a, b| Some((a <= b).into())),
        Binary::Equal => Some((0, (a.min <= b.max && b.min <= a.max).into())),
        Binary::Mod if b.min > 0 => Some((0, b.max - 1)),
        _ => None,
    }
}
