//! Attention's two products with one block of keys and of values: from packed panels, or where they lie.

use std::ptr::null;

use edge_kernels_base::Values;
use edge_kernels_base::nest::piece;
use edge_kernels_gemm::pack::RightStrides;
use edge_kernels_gemm::tile::FloatProduct;
use edge_simd::{Arithmetic, Simd, Vector};
use edge_vocabulary::Core;

/// Where each of some rows starts.
pub(super) type Table<'a> = &'a [*mut f32];

/// One row for each key.
pub(super) struct Matrix {
    pub start: *const f32,
    pub stride: isize,
    pub rows: usize,
    pub columns: usize,
}

pub(super) struct Packed {
    panels: Values<f32>,
    depth: usize,
}

impl Matrix {
    #[inline(always)]
    fn row(&self, row: usize) -> *const f32 {
        self.start.wrapping_offset(row as isize * self.stride)
    }

    /// # Safety
    /// The matrix is valid, and `panels` has room for it with a panel's width more of columns.
    #[inline(always)]
    pub unsafe fn pack<S: Simd>(&self, s: S, panels: Values<f32>) -> Packed {
        // SAFETY: the caller's contract.
        unsafe {
            Packed::new(s, self.start, RightStrides { down: self.stride, across: 1 }, [self.rows, self.columns], panels)
        }
    }

    /// # Safety
    /// The matrix is valid, and `panels` has room for it with a panel's width more of rows.
    #[inline(always)]
    pub unsafe fn pack_transposed<S: Simd>(&self, s: S, panels: Values<f32>) -> Packed {
        // SAFETY: the caller's contract.
        unsafe {
            Packed::new(s, self.start, RightStrides { down: 1, across: self.stride }, [self.columns, self.rows], panels)
        }
    }

    /// Multiplies each query by the first `count` rows.
    ///
    /// # Safety
    /// Those exist, each query has the matrix's columns, and each row of scores has `count` values.
    #[inline(always)]
    pub unsafe fn dot_products<S: Simd>(&self, s: S, queries: Table, count: usize, scores: Table) {
        for key in 0..count {
            for (query, scores) in queries.iter().zip(scores) {
                let mut sum = s.splat(0.0);
                // SAFETY: `for_vectors` keeps `at + lanes` within the columns, and `key` is below `count`.
                unsafe {
                    s.for_vectors(
                        self.columns,
                        #[inline(always)]
                        |at, lanes| {
                            let terms = s
                                .load_up_to(self.row(key).add(at), lanes)
                                .mul_add(s.load_up_to(query.add(at), lanes), sum);
                            sum = s.keep_first(terms, lanes, sum);
                        },
                    );
                    *scores.add(key) = sum.sum();
                }
            }
        }
    }

    /// Adds the first `count` rows, each times its share, to each row of sums.
    ///
    /// # Safety
    /// Those exist, each row of shares has `count` values, and each row of sums has the matrix's columns.
    #[inline(always)]
    pub unsafe fn add_weighted<S: Simd>(&self, s: S, shares: Table, count: usize, sums: Table) {
        /// Keys whose terms are added up in registers, between a load and a store of the sums.
        const RUN: usize = 4;
        for first in (0..count).step_by(RUN) {
            let keys: [usize; RUN] = std::array::from_fn(|index| (first + index).min(count - 1));
            for (shares, sums) in shares.iter().zip(sums) {
                // SAFETY: `keys` stay below `count`, and `for_vectors` keeps `at + lanes` within the columns.
                unsafe {
                    let mut factors = [s.splat(0.0); RUN];
                    for index in 0..RUN.min(count - first) {
                        factors[index] = s.load_splat(shares.add(first + index));
                    }
                    s.for_vectors(
                        self.columns,
                        #[inline(always)]
                        |at, lanes| {
                            let mut sum = s.load_up_to(sums.add(at), lanes);
                            for index in 0..RUN {
                                sum = s.load_up_to(self.row(keys[index]).add(at), lanes).mul_add(factors[index], sum);
                            }
                            s.store_up_to(sum, sums.add(at), lanes);
                        },
                    );
                }
            }
        }
    }
}

impl Packed {
    /// # Safety
    /// `start` is valid for a matrix of this size, and `panels` for as many whole panels as hold it.
    #[inline(always)]
    unsafe fn new<S: Simd>(
        s: S,
        start: *const f32,
        strides: RightStrides,
        [depth, columns]: [usize; 2],
        panels: Values<f32>,
    ) -> Self {
        let width = S::LANES * S::PANEL_VECTORS;
        for own in (0..columns.div_ceil(width)).map(|panel| piece(panel, width, columns)) {
            let source = start.wrapping_offset(own.start as isize * strides.across);
            // SAFETY: `piece` ends the panel within `columns`.
            unsafe { strides.pack(s, source, depth, own.len(), panels.run(own.start * depth, width * depth)) };
        }
        Self { panels, depth }
    }

    /// Multiplies rows by a corner of the packed matrix.
    ///
    /// # Safety
    /// Its panels have at least `depth` rows and `columns`. Each source has `depth` values, and each target `columns`.
    #[inline(always)]
    pub unsafe fn multiply<S: Simd>(
        &self,
        s: S,
        core: Core,
        sources: Table,
        [depth, columns]: [usize; 2],
        targets: Table,
        adds: bool,
    ) {
        let width = S::LANES * S::PANEL_VECTORS;
        for own in (0..columns.div_ceil(width)).map(|panel| piece(panel, width, columns)) {
            let weights = self.panels.run(own.start * self.depth, width * depth);
            let product = FloatProduct {
                core,
                rows: sources.len(),
                sources: sources.as_ptr().cast(),
                table_stride: 0,
                source_offset: 0,
                runs: 1,
                run_length: depth,
                zeros: null(),
                weights,
                upcoming: weights,
                columns: own.len(),
                bias: null(),
                addends: if adds { targets.as_ptr().cast() } else { null() },
                targets: targets.as_ptr(),
                target_offset: own.start,
                clamp: None,
            };
            // SAFETY: the caller's contract; `piece` ends the panel within `columns`.
            s.enter(
                #[inline(always)]
                || unsafe { product.run(s) },
            );
        }
    }
}
