//! The loops that take rows through a panel of codes, without unpacking it into memory.

use std::ops::Range;

use edge_simd::narrow::Narrow;
use edge_simd::{Arithmetic, Lanes, MAX_LANES, Vector, prefetch};
use edge_vocabulary::{Coding, ROUNDER};

use super::matrix::{Matrix, PANEL, Shape};
use super::nibbles::{AHEAD, Nibbles, Terms};

/// Of any back end, across a panel.
pub(super) const MOST_VECTORS: usize = 4;

/// # Safety
/// `values` has the matrix's depth and `target` has the columns, which start a panel. Its codes have `BITS` bits.
#[inline(always)]
pub(super) unsafe fn multiply_floats<S: Narrow, const BITS: u32>(
    s: S,
    matrix: &Matrix,
    values: *const f32,
    columns: Range<usize>,
    target: *mut f32,
) {
    let word_codes = Coding::word_codes(BITS);
    let vectors = PANEL / S::LANES;
    // SAFETY: the blocks take `words` and `values` through the matrix's depth once, and vectors stay within a panel.
    unsafe {
        for first in columns.clone().step_by(PANEL) {
            let mut words = matrix.column(first);
            let mut values = values;
            let mut totals = [s.splat(0.0); MOST_VECTORS];
            for block in 0..matrix.shape.blocks {
                let mut sums = [s.splat(0.0); MOST_VECTORS];
                let mut grids = [[s.splat(0.0); 2]; MOST_VECTORS];
                for v in 0..vectors {
                    grids[v] = matrix.grid(s, first + v * S::LANES, block);
                }
                for _ in 0..matrix.shape.coding.block / word_codes {
                    prefetch(words.wrapping_add(AHEAD));
                    for v in 0..vectors {
                        // A sum of its own, so that the block's does not wait for each term.
                        let mut own = s.splat(0.0);
                        for k in 0..word_codes {
                            let codes = s.load_field(words.add(v * S::LANES), Coding::shift(k), (1 << BITS) - 1);
                            own = (codes - grids[v][1]).mul_add(s.load_splat(values.add(k)), own);
                        }
                        sums[v] = sums[v] + own;
                    }
                    words = words.add(PANEL);
                    values = values.add(word_codes);
                }
                for v in 0..vectors {
                    totals[v] = sums[v].mul_add(grids[v][0], totals[v]);
                }
            }
            store_panel(s, &totals[..vectors], target.add(first), columns.end - first);
        }
    }
}

/// # Safety
/// `target` has `count` values, or as many as the vectors.
#[inline(always)]
unsafe fn store_panel<S: Narrow>(s: S, vectors: &[S::Vector], target: *mut f32, count: usize) {
    let mut values = [0.0; PANEL];
    // SAFETY: the vectors fill at most a panel, and the copy ends with `count`.
    unsafe {
        for (v, &vector) in vectors.iter().enumerate() {
            s.store(vector, values.as_mut_ptr().add(v * S::LANES));
        }
        match count >= vectors.len() * S::LANES {
            true => target.copy_from_nonoverlapping(values.as_ptr(), vectors.len() * S::LANES),
            false => target.copy_from_nonoverlapping(values.as_ptr(), count),
        }
    }
}

/// Neighbouring values of a row that share a scale.
#[derive(Clone, Copy)]
pub(super) struct Group {
    scale: f32,
    /// Of its bytes. It is NaN if a value is not finite.
    negated_sum: f32,
}

/// Rows as signed bytes.
pub(super) struct Rounded {
    depth: usize,
    group_length: usize,
    bytes: *mut i8,
    groups: *mut Group,
}

impl Rounded {
    pub fn new(shape: Shape, bytes: *mut i8, groups: *mut Group) -> Self {
        Self {
            depth: shape.depth(),
            group_length: if shape.coding.block.is_multiple_of(32) { 32 } else { 16 },
            bytes,
            groups,
        }
    }

    /// Of a vector of terms.
    #[inline(always)]
    fn place(&self, row: usize, term: usize, is_paired: bool) -> usize {
        match is_paired {
            #[cfg(target_arch = "aarch64")]
            true => row / 2 * 2 * self.depth + edge_simd::neon_nibbles::paired_place(row, term),
            _ => row * self.depth + term,
        }
    }

    /// # Safety
    /// `values` has the depth, and there is room for that row, or for its pair.
    #[inline(always)]
    pub unsafe fn set_row<S: Narrow>(&self, s: S, row: usize, is_paired: bool, values: *const f32) {
        // SAFETY: groups divide the depth, and lanes divide a group.
        unsafe {
            for first in (0..self.depth).step_by(self.group_length) {
                let vectors = (first..first + self.group_length).step_by(S::LANES);
                let mut largest = s.splat(127.0 * f32::MIN_POSITIVE);
                for at in vectors.clone() {
                    largest = largest.raised_by_numbers(s.load(values.add(at)).abs());
                }
                let largest = largest.fold(
                    #[inline(always)]
                    |a, b| a.at_least(b),
                );
                let mut sum = s.splat(0.0);
                for at in vectors {
                    let levels = (s.load(values.add(at)) * s.splat(127.0 / largest)).round();
                    let mut words = [0.0; MAX_LANES];
                    s.store(levels + s.splat(ROUNDER), words.as_mut_ptr());
                    for lane in 0..S::LANES {
                        *self.bytes.add(self.place(row, at, is_paired) + lane) = words[lane].to_bits() as i8;
                    }
                    sum = sum + levels;
                }
                *self.groups.add((row * self.depth + first) / self.group_length) =
                    Group { scale: largest / 127.0, negated_sum: -sum.sum() };
            }
        }
    }

    /// Takes as many of the rows from `top` on as fill whole tiles, and gives the first that it left.
    ///
    /// # Safety
    /// The codes have four bits, and the tile is one that `N` has. The columns are those of one panel. A row has been set
    /// for each target, which has the columns, and those that are taken are paired only if `N` interleaves them.
    #[inline(always)]
    pub unsafe fn multiply<N: Nibbles, const ROWS: usize, const VECTORS: usize>(
        &self,
        n: N,
        matrix: &Matrix,
        mut top: usize,
        columns: Range<usize>,
        targets: &[*mut f32],
    ) -> usize {
        for targets in targets[top..].as_chunks::<ROWS>().0 {
            for first in columns.clone().step_by(VECTORS * N::Simd::LANES) {
                n.enter(
                    #[inline(always)]
                    // SAFETY: the caller's contract.
                    || unsafe { self.tile::<N, ROWS, VECTORS>(n, matrix, top, first..columns.end, targets) },
                );
            }
            top += ROWS;
        }
        top
    }

    /// # Safety
    /// As for `multiply`. It takes up to `VECTORS` vectors of the columns, which stay within their panel.
    #[inline(always)]
    unsafe fn tile<N: Nibbles, const ROWS: usize, const VECTORS: usize>(
        &self,
        n: N,
        matrix: &Matrix,
        top: usize,
        columns: Range<usize>,
        targets: &[*mut f32; ROWS],
    ) {
        let s = n.simd();
        let lanes = N::Simd::LANES;
        let vectors = VECTORS.min(PANEL / lanes);
        let row_groups = self.depth / self.group_length;
        let block_groups = matrix.shape.coding.block / self.group_length;
        let mut totals = [[s.splat(0.0); VECTORS]; ROWS];
        // SAFETY: the blocks take `words`, `bytes` and `group` through the depth once, in rows that have been set.
        unsafe {
            let mut words = matrix.column(columns.start);
            let mut bytes = self.bytes.add(top * self.depth);
            let mut group = self.groups.add(top * row_groups);
            for block in 0..matrix.shape.blocks {
                for _ in 0..block_groups {
                    let sums =
                        n.sums::<ROWS, VECTORS>(Terms { count: self.group_length, words, bytes, row_step: self.depth });
                    words = words.add(self.group_length / 8 * PANEL);
                    bytes = bytes.add(self.group_length * N::HEIGHT);
                    for v in 0..vectors {
                        let [scales, zeros] = matrix.grid(s, columns.start + v * lanes, block);
                        for row in 0..ROWS {
                            let Group { scale, negated_sum } = *group.add(row * row_groups);
                            let centred = zeros.mul_add(s.splat(negated_sum), sums[row][v]);
                            totals[row][v] = centred.mul_add(scales * s.splat(scale), totals[row][v]);
                        }
                    }
                    group = group.add(1);
                }
            }
            for row in 0..ROWS {
                store_panel(s, &totals[row][..vectors], targets[row].add(columns.start), columns.len());
            }
        }
    }
}
