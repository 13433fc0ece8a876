//! Integers that are known only while running: where they come from, and what they must satisfy.

use std::fmt;
use std::ops::RangeInclusive;

use edge_vocabulary::Binary;

use crate::{Plan, Program};

/// A size, an offset or a condition. It is a number, a formula, a dimension, the seed, or what a step finds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Count {
    /// Without a function, the value until something sets another.
    pub initial: i64,
    /// Combines two earlier counts.
    pub function: Option<Binary>,
    pub left: u32,
    pub right: u32,
}

message!(Count { initial = 1, function = 2, left = 3, right = 4 });

/// A size that the caller chooses, by the shapes of the inputs that have its count.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dimension {
    pub name: String,
    pub count: u32,
    pub least: u32,
    pub most: u32,
    pub is_batch: bool,
    /// Of a state's length, which the caller does not choose: the count that it has after a run that succeeds.
    pub next: Option<u32>,
}

message!(Dimension { name = 1, count = 2, least = 3, most = 4, is_batch = 5, next = 6 });

impl Dimension {
    pub fn range(&self) -> RangeInclusive<usize> {
        self.least as usize..=self.most as usize
    }
}

/// What the graph asks of the dimensions. It gives a good error before the first step; memory safety never rests on it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Requirement {
    /// It must not be zero.
    pub count: u32,
    /// The positions of those that it follows from.
    pub dimensions: Vec<u32>,
    pub message: String,
}

message!(Requirement { count = 1, dimensions = 2, message = 3 });

/// These take a verified plan.
impl Plan {
    /// Works out the formulas among `values`, from the count `first` on.
    pub fn derive_counts(&self, values: &mut [i64], first: usize) {
        for (index, count) in self.counts.iter().enumerate().skip(first) {
            if let Some(function) = count.function {
                values[index] = function.on_integers(values[count.left as usize], values[count.right as usize]);
            }
        }
    }

    /// Sets the counts as they are before the first step. `sizes` has one for each dimension.
    pub fn reset_counts(&self, sizes: &[usize], values: &mut [i64]) {
        for (value, count) in values.iter_mut().zip(&self.counts) {
            *value = count.initial;
        }
        for (dimension, &size) in self.dimensions.iter().zip(sizes) {
            values[dimension.count as usize] = size as i64;
        }
        self.derive_counts(values, 0);
    }

    /// For each count, whether it follows from something that a step finds.
    pub fn counts_from_data(&self) -> Vec<bool> {
        let mut is_found = vec![false; self.counts.len()];
        for count in self.steps.iter().filter_map(|step| step.sets) {
            is_found[count as usize] = true;
        }
        for (index, count) in self.counts.iter().enumerate().filter(|(_, count)| count.function.is_some()) {
            is_found[index] = is_found[count.left as usize] || is_found[count.right as usize];
        }
        is_found
    }

    /// The position of the dimension that has this count.
    pub fn dimension_of(&self, count: u32) -> Option<usize> {
        self.dimensions.iter().position(|dimension| dimension.count == count)
    }

    /// The sizes that one axis of an input may have.
    pub fn input_range(&self, input: usize, axis: usize) -> RangeInclusive<usize> {
        let size = self.inputs[input].dims[axis] as usize;
        self.input_dimension(input, axis).map_or(size..=size, Dimension::range)
    }

    pub fn takes(&self, input: usize, shape: &[usize]) -> bool {
        let fits = |(axis, size): (usize, &usize)| self.input_range(input, axis).contains(size);
        shape.len() == self.inputs[input].dims.len() && shape.iter().enumerate().all(fits)
    }

    pub fn input_dimension(&self, input: usize, axis: usize) -> Option<&Dimension> {
        let counted = self.inputs[input].counted.iter().find(|counted| counted.axis as usize == axis)?;
        Some(&self.dimensions[self.dimension_of(counted.count)?])
    }

    pub fn batches(&self) -> RangeInclusive<usize> {
        let fixed = self.batch as usize..=self.batch as usize;
        self.dimensions.iter().find(|dimension| dimension.is_batch).map_or(fixed, Dimension::range)
    }
}

impl Program {
    /// The shapes that an input of a verified program may have, as in `[1, 3, height=64..480]`.
    pub fn input_ranges(&self, input: usize) -> impl fmt::Display {
        fmt::from_fn(move |formatter| {
            let [first, last] = [&self.plans[0], &self.plans[self.plans.len() - 1]];
            formatter.write_str("[")?;
            for axis in 0..first.inputs[input].dims.len().min(last.inputs[input].dims.len()) {
                formatter.write_str(if axis == 0 { "" } else { ", " })?;
                if let Some(dimension) = first.input_dimension(input, axis) {
                    write!(formatter, "{}=", dimension.name.escape_debug())?;
                }
                let least = *first.input_range(input, axis).start();
                let most = *last.input_range(input, axis).end();
                if least == most { write!(formatter, "{least}") } else { write!(formatter, "{least}..{most}") }?;
            }
            formatter.write_str("]")
        })
    }
}

/// A count that follows from the dimensions alone, as in `(height + 1) / 2`. None if that would be too long to read.
pub fn formula(counts: &[Count], dimensions: &[Dimension], count: u32) -> Option<String> {
    const MOST_PARTS: usize = 32;
    let mut parts_left = MOST_PARTS;
    Formulas { counts, dimensions }.text(count, Binding::Loose, &mut parts_left)
}

/// How tightly a formula holds together.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Binding {
    Loose,
    Product,
    Whole,
}

struct Formulas<'a> {
    counts: &'a [Count],
    dimensions: &'a [Dimension],
}

impl Formulas<'_> {
    fn text(&self, count: u32, wanted: Binding, parts_left: &mut usize) -> Option<String> {
        *parts_left = parts_left.checked_sub(1)?;
        let Count { initial, function, left, right } = self.counts[count as usize];
        let Some(function) = function else {
            let dimension = self.dimensions.iter().find(|dimension| dimension.count == count);
            return Some(dimension.map_or_else(|| initial.to_string(), |dimension| dimension.name.clone()));
        };
        let (sign, own, of_right) = match function {
            Binary::Add => ("+", Binding::Loose, Binding::Loose),
            Binary::Sub => ("-", Binding::Loose, Binding::Product),
            Binary::Mul => ("*", Binding::Product, Binding::Whole),
            Binary::Div => ("/", Binding::Product, Binding::Whole),
            _ => {
                let left = self.text(left, Binding::Loose, parts_left)?;
                let right = self.text(right, Binding::Loose, parts_left)?;
                return Some(format!("{}({left}, {right})", function.variant_name().to_lowercase()));
            }
        };
        let text = format!("{} {sign} {}", self.text(left, own, parts_left)?, self.text(right, of_right, parts_left)?);
        Some(if own < wanted { format!("({text})") } else { text })
    }
}
