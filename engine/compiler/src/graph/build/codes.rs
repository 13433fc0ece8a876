//! Products whose weights stay small codes.

use edge_plan::{Op as StepOp, Result};
use edge_vocabulary::{Coding, DType};
use half::f16;

use super::Builder;
use crate::graph::{Constant, Op, Size, Value};

const PANEL: usize = Coding::PANEL;

/// Weights `[depth, columns]`, each `(code - zero) * scale`.
pub struct CodedMatrix<'a> {
    pub coding: Coding,
    pub depth: usize,
    pub columns: usize,
    /// Writes a column's codes, which fit the bits.
    pub codes: &'a dyn Fn(usize, &mut [u8]),
    /// By column and then by block.
    pub scales: Vec<f32>,
    pub zeros: Vec<f32>,
}

impl CodedMatrix<'_> {
    fn blocks(&self) -> usize {
        self.depth.div_ceil(self.coding.block)
    }

    fn packed_codes(&self) -> Result<Constant> {
        let word_codes = Coding::word_codes(self.coding.bits);
        let mut codes = vec![0; self.blocks() * self.coding.block];
        let dims = [self.columns.div_ceil(PANEL), codes.len() / word_codes, PANEL, 4];
        let mut words = vec![[0; 4]; dims[..3].iter().product()];
        for column in 0..self.columns {
            (self.codes)(column, &mut codes[..self.depth]);
            let own = words[column / PANEL * dims[1] * PANEL + column % PANEL..].iter_mut().step_by(PANEL);
            for (word, codes) in own.zip(codes.chunks_exact(word_codes)) {
                let joined =
                    codes.iter().enumerate().fold(0, |word, (k, &code)| word | u32::from(code) << Coding::shift(k));
                *word = joined.to_le_bytes();
            }
        }
        Constant::new(DType::U8, &dims, words.into_flattened().into())
    }

    /// In the narrowest type that holds them exactly.
    fn by_panels(&self, values: &[f32]) -> Result<Constant> {
        let dims = [self.columns.div_ceil(PANEL), self.blocks(), PANEL];
        let value =
            |at: usize| values.get((at / PANEL / dims[1] * PANEL + at % PANEL) * dims[1] + at / PANEL % dims[1]);
        let all = (0..dims.iter().product()).map(|at| value(at).copied().unwrap_or(0.0));
        let (dtype, bytes): (_, Vec<u8>) = if values.iter().all(|&value| f32::from(value as u8) == value) {
            (DType::U8, all.map(|value| value as u8).collect())
        } else if values.iter().all(|&value| f16::from_f32(value).to_f32() == value) {
            (DType::F16, all.flat_map(|value| f16::from_f32(value).to_le_bytes()).collect())
        } else {
            (DType::F32, all.flat_map(f32::to_le_bytes).collect())
        };
        Constant::new(dtype, &dims, bytes.into())
    }
}

impl Builder {
    /// `x` is float32, and the matrix is not empty.
    pub fn coded_product(&self, x: &Value, matrix: &CodedMatrix) -> Result<Value> {
        let depth = x.shape.last().map(|&size| self.fixed(size)).transpose()?;
        ensure!(
            depth == Some(matrix.depth),
            InvalidModel,
            "its input {} does not end in {}",
            self.shape_text(&x.shape),
            matrix.depth
        );
        let middle = (1 << (matrix.coding.bits - 1)) as f32;
        let zeros = match matrix.zeros.iter().all(|&zero| zero == middle) {
            true => Constant::empty(DType::U8, &[Size::ZERO]),
            false => matrix.by_panels(&matrix.zeros)?,
        };
        let parts = [matrix.packed_codes()?, matrix.by_panels(&matrix.scales)?, zeros].map(Value::from);
        let rows = self.widen(x, 0, 2)?;
        let with_columns = |x: &Value| [&x.shape[..x.rank() - 1], &[matrix.columns.into()]].concat();
        let coding = Coding { takes_halves: self.is_half.get(), ..matrix.coding };
        let op = Op::Step { op: StepOp::CodedProduct(coding), inner: Some(rows.rank() - 1) };
        self.reshape(
            &self.push(op, [&rows].into_iter().chain(&parts), DType::F32, with_columns(&rows))?,
            with_columns(x),
        )
    }

    /// None unless `weights`, which are `[1, columns, depth]`, are all of a matrix that was dequantized in blocks along its depth.
    pub(super) fn product_in_blocks(&self, x: &Value, weights: &Constant) -> Result<Option<Value>> {
        let Some(blocks) = weights.codes.as_ref().and_then(|codes| codes.blocks.as_ref()) else { return Ok(None) };
        let [along, across] = [blocks.axis, 1 - blocks.axis];
        let dims = blocks.integers.dims();
        let strides = [dims[1] as i64, 1];
        let is_whole = weights.layout.offset == 0
            && weights.dims()[1..] == [dims[across], dims[along]]
            && weights.layout.strides[1..] == [strides[across], strides[along]];
        if !is_whole || !blocks.length.is_multiple_of(Coding::BLOCK_STEP) || blocks.length > 2 * dims[along] {
            return Ok(None);
        }
        let by_column = |part: &Constant| part.with_layout(part.layout.transpose(&[across, along]));
        let integers = by_column(&blocks.integers);
        let bits = if integers.is_nibbles { 4 } else { 8 };
        let lowest = if integers.dtype == DType::I8 { -(1 << (bits - 1)) } else { 0 };
        let codes = |column: usize, codes: &mut [u8]| {
            let layout = &integers.layout;
            let first = layout.offset + column as i64 * layout.strides[0];
            (0..).zip(codes).for_each(|(k, code)| {
                *code = (integers.integer_at((first + k * layout.strides[1]) as usize) - lowest) as u8
            });
        };
        let matrix = CodedMatrix {
            coding: Coding { bits, block: blocks.length, ..Coding::default() },
            depth: dims[along],
            columns: dims[across],
            codes: &codes,
            scales: by_column(&blocks.scales).floats(),
            zeros: by_column(&blocks.zeros).floats().into_iter().map(|zero| zero - lowest as f32).collect(),
        };
        self.coded_product(x, &matrix).map(Some)
    }
}
