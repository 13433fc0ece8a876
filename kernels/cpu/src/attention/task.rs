//! One task of attention: some rows, through all the keys that they see.

use std::ops::Range;

use edge_kernels_base::nest::piece;
use edge_kernels_base::{Address, Part};
use edge_kernels_elementwise::convert::copy_run;
use edge_simd::Arithmetic;
use edge_simd::narrow::{HALF_MAX, Halves, Narrow};
use edge_vocabulary::{Core, DType};
use half::f16;

use super::products::{Matrix, Table};
use super::shares::{self, Row};
use super::{Attention, FEW_ROWS, KEY_BLOCK, KEYS, MASK, OFFSETS, OUTPUT, QUERIES, SCORED_ROWS, Scratch, VALUES};

/// Some rows of one shared head.
pub(super) struct Task {
    pub addresses: [Address; 6],
    pub head: [isize; 6],
    pub rows: Range<usize>,
    pub core: Core,
    pub scratch: Address,
}

impl Attention {
    /// Rows go query by query, so that neighbours see about the same keys.
    fn offsets_of(&self, task: &Task, row: usize) -> [isize; 6] {
        self.group.advance(self.queries.advance(task.head, row / self.group.size), row % self.group.size)
    }

    /// Copies one row of an operand into float32.
    ///
    /// # Safety
    /// The operand has `length` elements from `offset` on, and `target` has room for them.
    #[inline(always)]
    unsafe fn fetch<S: Narrow>(
        &self,
        s: S,
        task: &Task,
        (operand, offset): (usize, isize),
        target: *mut f32,
        length: usize,
    ) {
        let source = task.addresses[operand];
        // SAFETY: the caller's contract; `new` admitted only these two types.
        s.enter(
            #[inline(always)]
            || unsafe {
                match self.dtypes[operand] {
                    DType::F16 => copy_run(Halves(s), s, source.at::<f16>(offset), target, length),
                    _ => copy_run(s, s, source.at(offset), target, length),
                }
            },
        );
    }

    /// A block of the keys or of the values, in float32.
    ///
    /// # Safety
    /// As for `compute`, and `keys` is a block of those that exist.
    #[inline(always)]
    unsafe fn block<S: Narrow>(&self, s: S, task: &Task, operand: usize, keys: &Range<usize>) -> Matrix {
        let columns = if operand == KEYS { self.depth } else { self.columns };
        let offset = |key: usize| self.keys.advance(task.head, key)[operand];
        let mut block = Matrix {
            start: task.addresses[operand].at(offset(keys.start)),
            stride: self.keys.strides[operand],
            rows: keys.len(),
            columns,
        };
        if self.dtypes[operand] == DType::F16 {
            let widened = self.scratch.widened[operand - KEYS].within(task.scratch);
            for (index, key) in keys.clone().enumerate() {
                // SAFETY: the part has `KEY_BLOCK` rows of `columns`.
                unsafe { self.fetch(s, task, (operand, offset(key)), widened.run(index * columns, columns), columns) };
            }
            block.start = widened.run(0, keys.len() * columns);
            block.stride = columns as isize;
        }
        block
    }

    /// Fills the tables of a task's rows, with the queries scaled and the sums at zero.
    ///
    /// # Safety
    /// As for `compute`.
    #[inline(always)]
    unsafe fn begin<'a, S: Narrow>(&self, s: S, task: &Task) -> (&'a mut [Row], [Table<'a>; 3]) {
        let Scratch { rows, queries, sums, scores, starts, .. } = &self.scratch;
        let count = task.rows.len();
        let table = |first: usize, count: usize, part: &Part<f32>, length: usize| {
            let table = starts.within(task.scratch).run(first, count);
            // SAFETY: `starts` has an entry for each row of the three parts, which have `length` values in each.
            unsafe {
                (0..count).for_each(|row| table.add(row).write(part.within(task.scratch).run(row * length, length)));
                std::slice::from_raw_parts(table.cast_const(), count)
            }
        };
        let queries = table(0, count, queries, self.depth);
        let sums = table(count, count, sums, self.columns);
        let scores = table(2 * count, SCORED_ROWS, scores, KEY_BLOCK);
        let rows = rows.within(task.scratch).run(0, count);
        // SAFETY: a task has at most `block_rows`, and `new` matched the operands with the loops that `offsets_of` walks.
        unsafe {
            for (index, row) in task.rows.clone().enumerate() {
                let offsets = self.offsets_of(task, row);
                self.fetch(s, task, (QUERIES, offsets[QUERIES]), queries[index], self.depth);
                shares::scale(s, queries[index], self.depth, self.scoring.scale);
                sums[index].write_bytes(0, self.columns);
                let mut visible = self.keys.size;
                if self.is_causal {
                    let offset = *task.addresses[OFFSETS].at::<i64>(offsets[OFFSETS]);
                    visible =
                        offset.saturating_add((row / self.group.size) as i64 + 1).clamp(0, visible as i64) as usize;
                }
                rows.add(index).write(Row::new(task.addresses[MASK].at(offsets[MASK]), visible));
            }
            (std::slice::from_raw_parts_mut(rows, count), [queries, sums, scores])
        }
    }

    /// # Safety
    /// As for `Kernel::run`. The task has at most `block_rows`, which exist, and no other task has them.
    #[inline(always)]
    pub(super) unsafe fn compute<S: Narrow>(&self, s: S, task: &Task) {
        let [packed_keys, packed_values] = self.scratch.packed.map(|part| part.within(task.scratch));
        let seen_by = |rows: &[Row]| rows.iter().map(|row| row.visible).max().unwrap_or(0);
        // SAFETY: no row sees more keys than exist, and `piece` ends a block with those. `Scratch::new` sized the packed
        // parts for one block, and `begin` gives tables of rows with `depth`, `columns` and `KEY_BLOCK` values.
        unsafe {
            let (rows, [queries, sums, scores]) = self.begin(s, task);
            let seen = seen_by(rows);
            for block in (0..seen.div_ceil(KEY_BLOCK)).map(|index| piece(index, KEY_BLOCK, self.keys.size)) {
                let keys = self.block(s, task, KEYS, &block);
                let values = self.block(s, task, VALUES, &block);
                let packed = (self.rows() > FEW_ROWS)
                    .then(|| [keys.pack_transposed(s, packed_keys), values.pack(s, packed_values)]);
                for (index, rows) in rows.chunks_mut(SCORED_ROWS).enumerate() {
                    let own = piece(index, SCORED_ROWS, queries.len());
                    // In the groups that `exponentiate` adds up, so that no row's sum depends on its neighbours.
                    let count =
                        seen_by(rows).saturating_sub(block.start).next_multiple_of(4 * S::LANES).min(block.len());
                    if count == 0 {
                        continue;
                    }
                    let scores = &scores[..rows.len()];
                    match &packed {
                        Some([keys, _]) => keys.multiply(
                            s,
                            task.core,
                            &queries[own.clone()],
                            [self.depth, count.next_multiple_of(S::LANES)],
                            scores,
                            false,
                        ),
                        None => keys.dot_products(s, &queries[own.clone()], count, scores),
                    }
                    // In two passes, so that one row's long chains of steps overlap the next one's.
                    for (row, &scores) in rows.iter_mut().zip(scores) {
                        row.mask(s, self, block.start..block.start + count, scores);
                    }
                    for ((row, &scores), &sums) in rows.iter_mut().zip(scores).zip(&sums[own.clone()]) {
                        row.exponentiate(s, (scores, count), (sums, self.columns));
                    }
                    match &packed {
                        Some([_, values]) => {
                            values.multiply(s, task.core, scores, [count, self.columns], &sums[own], true)
                        }
                        None => values.add_weighted(s, scores, count, &sums[own]),
                    }
                }
            }
            for ((position, row), &sums) in task.rows.clone().zip(&*rows).zip(sums) {
                self.finish(s, task, position, row, sums);
            }
        }
    }

    /// # Safety
    /// As for `compute`, with one of its rows and that row's sums.
    #[inline(always)]
    unsafe fn finish<S: Narrow>(&self, s: S, task: &Task, position: usize, row: &Row, sums: *mut f32) {
        let is_zero = row.total == 0.0 && (self.scoring.blind_gives_zeros || self.keys.size == 0);
        let factor = s.splat(if is_zero { 0.0 } else { row.total.recip() });
        let offset = self.offsets_of(task, position)[OUTPUT];
        let output = task.addresses[OUTPUT];
        // SAFETY: `for_vectors` keeps `at + count` within `columns`, which the sums and a row of the output have.
        s.for_vectors(
            self.columns,
            #[inline(always)]
            |at, count| unsafe {
                let mean = s.load_up_to(sums.add(at), count) * factor;
                if self.dtypes[OUTPUT] == DType::F16 {
                    let finite = mean.at_least(s.splat(-HALF_MAX)).at_most(s.splat(HALF_MAX));
                    s.store_halves(finite, output.at::<f16>(offset).add(at), count);
                } else {
                    s.store_up_to(mean, output.at::<f32>(offset).add(at), count);
                }
            },
        );
    }
}
