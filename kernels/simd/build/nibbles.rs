//! The sums of a few rows of bytes times a few vectors of four-bit codes, over the 16 or 32 terms that share a scale.
//!
//! ```text
//! x0        the codes' words    v0         the low nibbles' mask    v8 to v15   the upper columns' shorts, or spare
//! x1 to x4  the rows' bytes     v1 to v7   spare                    v16 to v23  the sums, row by row, and at last as floats
//! x5        four                v24 to v31 the caller's
//! ```

use std::collections::VecDeque;

use crate::order::reorder;
use crate::schedule::Core;

const UPPER_SUMS: usize = 8;
const SUMS: usize = 16;
/// The codes of eight terms, across a panel.
const LINE_BYTES: usize = 64;
/// One row waits for memory, so it asks for the codes this far on.
const AHEAD: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Product {
    /// `smlal` into shorts, each of which takes eight products.
    Widening,
    Dots,
    /// `smmla`, of two rows and two columns.
    Squares,
}

impl Product {
    pub fn directive(self) -> &'static str {
        match self {
            Self::Widening => "",
            Self::Dots => ".arch_extension dotprod\n",
            Self::Squares => ".arch_extension i8mm\n",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub product: Product,
    pub rows: usize,
    pub vectors: usize,
    pub terms: usize,
}

struct Writer {
    shape: Shape,
    lines: Vec<String>,
    /// The longest free comes first, which leaves the most room to reorder.
    free: VecDeque<usize>,
}

impl Writer {
    /// Writes an instruction whose result takes a free register.
    fn fresh(&mut self, line: impl Fn(usize) -> String) -> usize {
        let register = self.free.pop_front().expect("a spare register");
        self.lines.push(line(register));
        register
    }

    fn words(&mut self, step: usize, vector: usize) -> usize {
        self.fresh(|own| format!("ldr q{own}, [x0, #{}]", LINE_BYTES * step + 16 * vector))
    }

    /// The low nibbles leave the words as they are, and the high ones replace them.
    fn nibbles(&mut self, words: usize, is_high: bool) -> usize {
        if !is_high {
            return self.fresh(|own| format!("and v{own}.16b, v{words}.16b, v0.16b"));
        }
        self.lines.push(format!("ushr v{words}.16b, v{words}.16b, #4"));
        words
    }

    /// Eight terms.
    fn add_step(&mut self, step: usize) {
        let Shape { product, rows, vectors, .. } = self.shape;
        let mut values = Vec::new();
        if product == Product::Dots {
            values = (1..=rows).map(|row| self.fresh(|own| format!("ldr d{own}, [x{row}, #{}]", 8 * step))).collect();
        }
        let words: Vec<_> = (0..vectors).map(|vector| self.words(step, vector)).collect();
        for half in 0..2 {
            let codes: Vec<_> = words.iter().map(|&words| self.nibbles(words, half == 1)).collect();
            for row in 0..rows {
                let sums = codes.iter().enumerate().map(|(vector, &codes)| (row * vectors + vector, codes));
                if product == Product::Dots {
                    let dot =
                        |(sum, codes)| format!("sdot v{}.4s, v{codes}.16b, v{}.4b[{half}]", SUMS + sum, values[row]);
                    self.lines.extend(sums.map(dot));
                    continue;
                }
                let values = self.fresh(|own| format!("ld1r {{v{own}.4s}}, [x{}], x5", 1 + row));
                let name = if step + half == 0 { "smull" } else { "smlal" };
                for (sum, codes) in sums {
                    self.lines.push(format!("{name} v{}.8h, v{codes}.8b, v{values}.8b", SUMS + sum));
                    self.lines.push(format!("{name}2 v{}.8h, v{codes}.16b, v{values}.16b", UPPER_SUMS + sum));
                }
                self.free.push_back(values);
            }
            self.free.extend(codes);
        }
        self.free.extend(values);
    }

    /// Sixteen terms of one vector. Each pointer has two rows, in the order of `neon_nibbles::paired_place`.
    fn add_squares(&mut self, step: usize) {
        let [first, second] = [step, step + 1].map(|step| self.words(step, 0));
        let words = [1, 2].map(|side| self.fresh(|own| format!("zip{side} v{own}.4s, v{first}.4s, v{second}.4s")));
        self.free.extend([first, second]);
        for half in 0..2 {
            let codes = words.map(|words| self.nibbles(words, half == 1));
            for pair in 0..self.shape.rows / 2 {
                let values = self.fresh(|own| format!("ldr q{own}, [x{}, #{}]", 1 + pair, 16 * (step + half)));
                for (side, codes) in codes.into_iter().enumerate() {
                    self.lines.push(format!("smmla v{}.4s, v{values}.16b, v{codes}.16b", SUMS + 2 * pair + side));
                }
                self.free.push_back(values);
            }
            self.free.extend(codes);
        }
    }

    /// Leaves a row's four columns in each sum, as floats.
    fn finish(&mut self) {
        for index in 0..self.shape.rows * self.shape.vectors {
            let sum = SUMS + index;
            let mut whole = sum;
            match self.shape.product {
                // Sixteen products of a nibble and a byte still fit in a short.
                Product::Widening => self.lines.extend([
                    format!("addp v{sum}.8h, v{sum}.8h, v{}.8h", UPPER_SUMS + index),
                    format!("saddlp v{sum}.4s, v{sum}.8h"),
                ]),
                Product::Squares if index % 2 == 0 => {
                    let right = sum + 1;
                    whole = self.fresh(|own| format!("zip1 v{own}.2d, v{sum}.2d, v{right}.2d"));
                    self.lines.push(format!("zip2 v{right}.2d, v{sum}.2d, v{right}.2d"));
                }
                _ => {}
            }
            self.lines.push(format!("scvtf v{sum}.4s, v{whole}.4s"));
        }
    }
}

pub fn assemble(shape: Shape) -> Vec<String> {
    let sums = shape.rows * shape.vectors;
    let upper_sums = if shape.product == Product::Widening { sums } else { 0 };
    let free = (1..UPPER_SUMS).chain(UPPER_SUMS + upper_sums..SUMS).chain(SUMS + sums..SUMS + 8).collect();
    let mut writer = Writer { shape, lines: vec!["movi v0.16b, #15".into()], free };
    match shape.product {
        Product::Widening => writer.lines.push("mov x5, #4".into()),
        _ => writer.lines.extend((SUMS..SUMS + sums).map(|sum| format!("movi v{sum}.16b, #0"))),
    }
    let steps = shape.terms / 8;
    match shape.product {
        Product::Squares => (0..steps).step_by(2).for_each(|step| writer.add_squares(step)),
        _ => (0..steps).for_each(|step| writer.add_step(step)),
    }
    writer.finish();
    let core = if shape.product == Product::Widening { Core::LoadsBetween } else { Core::LoadsBeside };
    let mut lines = reorder(writer.lines, core);
    if shape.rows == 1 {
        let gap = lines.len() / steps;
        for step in (0..steps).rev() {
            lines.insert(step * gap + gap / 2, format!("prfm pldl1keep, [x0, #{}]", AHEAD + LINE_BYTES * step));
        }
    }
    lines.push("ret".into());
    lines
}
