//! A block of rows times one panel of weights.
//!
//! Rows are reached through tables of addresses, so that a convolution reads its input where it lies. Each row is
//! a sequence of equally long *runs*, one for each tap of the window.

use edge_simd::{Arithmetic, Core, Tiling, accumulate, load_row};

#[derive(Clone, Copy)]
pub struct FloatProduct<E> {
    pub core: Core,
    pub rows: usize,
    /// `sources[run * table_stride + row]`, plus `source_offset`, is the start of a run.
    pub sources: *const *const E,
    pub table_stride: usize,
    pub source_offset: usize,
    pub runs: usize,
    pub run_length: usize,
    /// An entry of `sources` that stands for zeros, or null. A run that has it in all of a tile's rows is passed over.
    pub zeros: *const E,
    /// `runs * run_length` rows of the back end's panel width.
    pub weights: *const E,
    /// Weights that will be needed next, to be fetched meanwhile.
    pub upcoming: *const E,
    /// How many of the panel's columns are real.
    pub columns: usize,
    /// `columns` values that the sums start from, or null.
    pub bias: *const E,
    /// Rows to add, or null. They may be the targets themselves.
    pub addends: *const *const E,
    pub targets: *const *mut E,
    /// Applies to both addends and targets.
    pub target_offset: usize,
    pub clamp: Option<(f32, f32)>,
}

/// Whether a tile fits the back end's registers. No code is made for the others.
const fn has_tile<S: Tiling>(rows: usize, vectors: usize) -> bool {
    let most_rows = if vectors == 1 { S::THIN_TILE_ROWS } else { S::TILE_ROWS };
    rows <= most_rows && vectors <= S::PANEL_VECTORS
}

impl<E> FloatProduct<E> {
    /// # Safety
    /// Every table, and every address in one, is valid for the lengths that the fields state. `columns` is at
    /// least one and at most the panel width.
    #[inline(always)]
    pub unsafe fn run<S: Tiling<Element = E>>(&self, s: S) {
        debug_assert!((1..=S::LANES * S::PANEL_VECTORS).contains(&self.columns));
        // Tiles of near-equal height, because a very short one cannot hide the latency of its additions.
        let tiles = if self.columns <= S::LANES {
            self.rows.div_ceil(S::THIN_TILE_ROWS)
        } else {
            self.rows.div_ceil(S::TILE_ROWS)
        };
        let tiles = tiles.max(1);
        let short = self.rows / tiles;
        let tall_tiles = self.rows % tiles;
        let mut upcoming = self.upcoming;
        for (height, first, count) in
            [(short + 1, 0, tall_tiles), (short, tall_tiles * (short + 1), tiles - tall_tiles)]
        {
            macro_rules! shapes {
                ($($rows:literal)+) => { match (height, self.columns.div_ceil(S::LANES)) {
                    _ if count == 0 => {}
                    $(($rows, 1) => shapes!(@ $rows, 1),
                    ($rows, 2) => shapes!(@ $rows, 2),
                    ($rows, 3) => shapes!(@ $rows, 3),
                    ($rows, 4) => shapes!(@ $rows, 4),)+
                    _ => {}
                }};
                (@ $rows:literal, $vectors:literal) => {
                    if const { has_tile::<S>($rows, $vectors) } {
                        // SAFETY: the tall and the short tiles add up to `self.rows`, and the arm that matched has
                        // the fewest vectors that hold `self.columns`.
                        upcoming = s.enter(#[inline(always)] move || unsafe {
                            self.tiles::<S, $rows, $vectors>(s, first, count, upcoming)
                        })
                    }
                };
            }
            shapes!(1 2 3 4 5 6 7 8 9 10);
        }
    }

    /// Computes `count` tiles from row `first` on, and returns how far it has prefetched.
    ///
    /// # Safety
    /// As for `run`; the rows exist, and `VECTORS` is the fewest vectors that hold `columns`.
    #[inline(always)]
    unsafe fn tiles<S: Tiling<Element = E>, const ROWS: usize, const VECTORS: usize>(
        &self,
        s: S,
        first: usize,
        count: usize,
        mut upcoming: *const E,
    ) -> *const E {
        debug_assert!(first + count * ROWS <= self.rows && self.columns.div_ceil(S::LANES) == VECTORS);
        let width = S::LANES * S::PANEL_VECTORS;
        let last_lanes = self.columns - (VECTORS - 1) * S::LANES;
        let upcoming_end = self.upcoming.wrapping_add(self.runs * self.run_length * width);
        // SAFETY: `run` keeps `row + ROWS` within `self.rows`, and so within each run's part of the table. The quads
        // and the rest add up to `run_length` values of a source, and as many rows of weights. The bias is read for
        // `columns`, since its last vector is cut to `last_lanes`.
        unsafe {
            for row in (0..count).map(|tile| first + tile * ROWS) {
                let mut bias = [s.splat(0.0); VECTORS];
                if !self.bias.is_null() {
                    bias = load_row(s, self.bias, last_lanes);
                }
                let mut sums = [bias; ROWS];
                let mut weights = self.weights;
                // Past its end, the prefetch would evict what is in use.
                if upcoming >= upcoming_end {
                    upcoming = self.upcoming;
                }
                for run in 0..self.runs {
                    let mut sources = self.sources.add(run * self.table_stride + row).cast::<[*const E; ROWS]>().read();
                    if sources[0] == self.zeros && sources.iter().all(|&source| source == self.zeros) {
                        weights = weights.add(self.run_length * width);
                        continue;
                    }
                    for source in &mut sources {
                        *source = source.add(self.source_offset);
                    }
                    let quads = self.run_length / 4;
                    if quads > 0 {
                        s.add_quads(self.core, &mut sums, sources, weights, quads, upcoming);
                        weights = weights.add(4 * quads * width);
                        upcoming = upcoming.wrapping_add(quads * width);
                    }
                    for k in 4 * quads..self.run_length {
                        accumulate(s, &mut sums, &sources, k, weights);
                        weights = weights.add(width);
                    }
                }
                // Smaller tiles are too rare to repay a second copy of the code.
                if ROWS >= 4 && VECTORS == S::PANEL_VECTORS && last_lanes == S::LANES {
                    self.finish(s, sums, row, S::LANES);
                } else {
                    self.finish(s, sums, row, last_lanes);
                }
            }
        }
        upcoming
    }

    /// # Safety
    /// As for `tiles`.
    #[inline(always)]
    unsafe fn finish<S: Tiling<Element = E>, const ROWS: usize, const VECTORS: usize>(
        &self,
        s: S,
        mut sums: [[S::Vector; VECTORS]; ROWS],
        row: usize,
        last_lanes: usize,
    ) {
        // SAFETY: `tiles` keeps `row + ROWS` within `self.rows`, the length of both tables. Each row is touched for
        // `columns` values, since its last vector is cut to `last_lanes`.
        unsafe {
            if !self.addends.is_null() {
                for r in 0..ROWS {
                    let addend: [_; VECTORS] =
                        load_row(s, (*self.addends.add(row + r)).add(self.target_offset), last_lanes);
                    for v in 0..VECTORS {
                        sums[r][v] = sums[r][v] + addend[v];
                    }
                }
            }
            if let Some((low, high)) = self.clamp {
                for sum in sums.as_flattened_mut() {
                    *sum = sum.at_least(s.splat(low));
                }
                if high != f32::INFINITY {
                    for sum in sums.as_flattened_mut() {
                        *sum = sum.at_most(s.splat(high));
                    }
                }
            }
            for r in 0..ROWS {
                let target = (*self.targets.add(row + r)).add(self.target_offset);
                for v in 0..VECTORS {
                    s.store_up_to(
                        sums[r][v],
                        target.add(v * S::LANES),
                        if v + 1 < VECTORS { S::LANES } else { last_lanes },
                    );
                }
            }
        }
    }
}
