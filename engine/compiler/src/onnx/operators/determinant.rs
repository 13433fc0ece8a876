//! Determinants, by Gaussian elimination with the largest pivot of each column.

use edge_plan::Result;
use edge_vocabulary::{Ranking, Unary};

use crate::graph::{Constant, Size, Value};
use crate::onnx::call::Call;
use crate::onnx::operator::{Operator, one};

pub(super) const OPERATORS: &[Operator] =
    &[one("Det", determinant).note("The matrices' size must be fixed, and at most 1,024.")];

/// Each column takes a few steps of the plan.
const MAX_SIZE: usize = 1024;

fn determinant(c: &Call) -> Result<Value> {
    let x = c.input(0)?;
    let &[ref batch @ .., rows, columns] = &x.shape[..] else {
        return Err(error!(InvalidModel, "its input is not a matrix"));
    };
    let size = c.fixed(rows)?;
    ensure!(c.fixed(columns)? == size, InvalidModel, "its matrices are not square");
    ensure!(size <= MAX_SIZE, Unsupported, "its matrices have {size} rows, and the limit is {MAX_SIZE}");

    let count = c.size_product(batch);
    let mut rest = c.reshape(x, vec![count, rows, columns])?;
    let mut product = c.broadcast(&Constant::number(x.dtype, 1.0).into(), &[count, Size::ONE, Size::ONE])?;
    for left in (0..size).rev() {
        let magnitudes = c.unary(Unary::Abs, &c.narrow(&rest, 2, 0, 1)?)?;
        let best = c.rank_elements(&magnitudes, Ranking { axis: 1, smallest: false, last_wins: false }, Size::ONE)?;
        let first_row = c.narrow(&rest, 1, 0, 1)?;
        let best_row = c.gather_at(&rest, c.element_addresses(&rest, &c.broadcast(&best, &first_row.shape)?, 1)?)?;
        let pivot = c.narrow(&best_row, 2, 0, 1)?;
        product = c.mul(product, c.select(&c.equal(&best, 0.0)?, &pivot, c.mul(&pivot, -1.0)?)?)?;

        // The first row takes the place of the pivot's.
        let is_best = c.equal(c.add(c.positions(left.into(), 1, 3)?, 1.0)?, best)?;
        let others = c.select(&is_best, first_row, c.narrow(&rest, 1, 1, left)?)?;
        let factors = c.div(c.narrow(&others, 2, 0, 1)?, c.select(&c.equal(&pivot, 0.0)?, 1.0, &pivot)?)?;
        rest = c.sub(c.narrow(&others, 2, 1, left)?, c.mul(factors, c.narrow(&best_row, 2, 1, left)?)?)?;
    }
    c.reshape(&product, batch.to_vec())
}
