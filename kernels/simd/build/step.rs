//! One step of each product: its multiplies in their order, and the values that they read.
//!
//! ```text
//! x0 to x4  the ends of the rows      x5  weights      x7  weights to prefetch
//! x6        minus the bytes that are left of a row     x8 to x11  spare
//!
//!                          weights  v28 v29 v30 v31
//! values  v0 to v7   sums of row 0  v8  v9  v10 v11
//!                            row 1  v12 v13 v14 v15
//!                            row 2  v16 v17 v18 v19
//!                            row 3  v20 v21 v22 v23
//!                            row 4  v24 v25 v26 v27
//! ```
//!
//! Out of order, row `r` has register `r`. In order, two rows share one, and steps take v0 to v2 and v3 to v5 in turn,
//! so that one step can load for the next. The products of bytes without `sdot` have two rows: each sum is two
//! registers, v24 to v27 hold products, and the values are words that fill a register each.

use crate::schedule::Core;

/// What a step takes of each row.
pub const ROW_BYTES: usize = 8;

const SUMS: usize = 8;
const PRODUCTS: usize = 24;
const WEIGHTS: usize = 28;
/// Between the groups of a panel's weights.
const GROUP_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Product {
    Floats,
    Halves,
    /// Bytes, with `sdot`.
    Dots,
    Shorts,
    /// Bytes whose products are added in pairs while they are shorts, which needs weights above -128.
    PairedBytes,
    Bytes,
}

impl Product {
    pub fn directive(self) -> &'static str {
        match self {
            Self::Halves => ".arch_extension fp16\n",
            Self::Dots => ".arch_extension dotprod\n",
            _ => "",
        }
    }

    pub fn least_scheduled_vectors(self) -> usize {
        if self == Self::Halves { 2 } else { 4 }
    }

    pub fn least_scheduled_rows(self) -> usize {
        if matches!(self, Self::PairedBytes | Self::Bytes) { 2 } else { 4 }
    }
}

#[derive(Clone, Copy)]
pub enum Source {
    /// So many bytes into the step's weights.
    Weights(usize),
    /// All that the step takes of one row.
    Row(usize),
    /// Eight bytes of a row, and of the one after it.
    TwoRows(usize),
    /// The row's next word, in every lane. It moves the row's address on.
    Word(usize),
}

pub struct Value {
    /// In even steps and in odd ones.
    pub registers: [usize; 2],
    pub source: Source,
}

pub struct Multiply {
    /// `{0}` and `{1}` stand for the registers of its values.
    pub text: String,
    pub values: Vec<usize>,
}

#[derive(Default)]
pub struct Step {
    pub values: Vec<Value>,
    pub multiplies: Vec<Multiply>,
    pub rows: usize,
    pub weight_bytes: usize,
    pub prefetched_bytes: usize,
    /// Whether the multiplies are fused ones of floats.
    pub is_fused: bool,
}

impl Step {
    pub fn of(product: Product, rows: usize, vectors: usize, core: Core) -> Self {
        let groups = if product == Product::Halves { 4 } else { 2 };
        let weight_bytes = groups * GROUP_BYTES;
        // Each tile fetches a quarter of the next panel. Shorts are made of bytes, which are what is fetched.
        let prefetched_bytes = weight_bytes / if product == Product::Shorts { 8 } else { 4 };
        let is_fused = matches!(product, Product::Floats | Product::Halves);
        let mut step = Self { rows, weight_bytes, prefetched_bytes, is_fused, ..Self::default() };
        match product {
            Product::PairedBytes | Product::Bytes => step.add_widening(product == Product::PairedBytes),
            _ => step.add_by_lanes(product, groups, vectors, core),
        }
        step
    }

    fn value(&mut self, registers: [usize; 2], source: Source) -> usize {
        self.values.push(Value { registers, source });
        self.values.len() - 1
    }

    /// Each register of weights meets one lane of every row.
    fn add_by_lanes(&mut self, product: Product, groups: usize, vectors: usize, core: Core) {
        let sharing = if core == Core::OutOfOrder { 1 } else { 2 };
        let mut holders = Vec::new();
        for row in (0..self.rows).step_by(sharing) {
            let source = if sharing == 2 && row + 1 < self.rows { Source::TwoRows(row) } else { Source::Row(row) };
            holders.push(self.value([row / sharing, row / sharing + 3 * (sharing - 1)], source));
        }
        // The instruction, the shapes of its three operands, and which of the group's lanes it takes.
        let forms: &[(&str, [&str; 3], usize)] = match product {
            Product::Floats => &[("fmla", ["4s", "4s", "s"], 0)],
            Product::Halves => &[("fmla", ["8h", "8h", "h"], 0)],
            Product::Dots => &[("sdot", ["4s", "16b", "4b"], 0)],
            _ => &[("smlal", ["4s", "4h", "h"], 0), ("smlal2", ["4s", "8h", "h"], 1)],
        };
        for (group, vector) in (0..groups).flat_map(|group| (0..vectors).map(move |vector| (group, vector))) {
            let offset =
                if product == Product::Shorts { 32 * vector + 16 * group } else { GROUP_BYTES * group + 16 * vector };
            let weights = self.value([WEIGHTS + (group * vectors + vector) % 4; 2], Source::Weights(offset));
            for (name, [sum_shape, weight_shape, lane_shape], own_lane) in forms {
                for row in 0..self.rows {
                    let sum = SUMS + 4 * row + vector;
                    let lane = (row % sharing * groups + group) * forms.len() + own_lane;
                    let text = format!("{name} v{sum}.{sum_shape}, v{{0}}.{weight_shape}, v{{1}}.{lane_shape}[{lane}]");
                    self.multiplies.push(Multiply { text, values: vec![weights, holders[row / sharing]] });
                }
            }
        }
    }

    /// Four products are under way at once, which covers their latency.
    fn add_widening(&mut self, is_paired: bool) {
        let words =
            [0, 1].map(|row| [0, 1].map(|word| self.value([2 * row + word, 4 + 2 * row + word], Source::Word(row))));
        for (vector, word) in (0..4).flat_map(|vector| [(vector, 0), (vector, 1)]) {
            let weights =
                self.value([WEIGHTS + 2 * (vector % 2) + word; 2], Source::Weights(GROUP_BYTES * word + 16 * vector));
            let name = if is_paired && word == 1 { "smlal" } else { "smull" };
            for product in 0..4 {
                let (suffix, shape) = if product % 2 == 0 { ("", "8b") } else { ("2", "16b") };
                let text = format!("{name}{suffix} v{}.8h, v{{0}}.{shape}, v{{1}}.{shape}", PRODUCTS + product);
                self.multiplies.push(Multiply { text, values: vec![weights, words[product / 2][word]] });
            }
            for product in (0..4).filter(|_| !is_paired || word == 1) {
                let sum = SUMS + 8 * (product / 2) + 2 * vector + product % 2;
                self.multiplies.push(Multiply {
                    text: format!("sadalp v{sum}.4s, v{}.8h", PRODUCTS + product),
                    values: Vec::new(),
                });
            }
        }
    }

    /// The positions of the multiplies that read a value.
    pub fn uses(&self, value: usize) -> std::ops::Range<usize> {
        let reads = |multiply: &Multiply| multiply.values.contains(&value);
        let first = self.multiplies.iter().position(reads).unwrap_or(0);
        first..self.multiplies.iter().rposition(reads).map_or(0, |last| last + 1)
    }

    pub fn text(&self, position: usize, parity: usize) -> String {
        let Multiply { text, values } = &self.multiplies[position];
        let fill = |text: String, (place, &value): (usize, &usize)| {
            text.replace(&format!("{{{place}}}"), &self.values[value].registers[parity].to_string())
        };
        values.iter().enumerate().fold(text.clone(), fill)
    }
}
