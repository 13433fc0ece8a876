//! A block of rows times one panel of weights.
//!
//! Rows are reached through tables of addresses, so that a convolution reads its input where it lies. Each row is
//! a sequence of equally long *runs*, one for each tap of the window.

use std::mem::MaybeUninit;
use std::ops::Range;

use edge_simd::{Arithmetic, Core, Tiling, accumulate};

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
    /// `columns` values to add to each row, or null.
    pub bias: *const E,
    /// Rows to add, or null. They may be the targets themselves.
    pub addends: *const *const E,
    pub targets: *const *mut E,
    /// Applies to both addends and targets.
    pub target_offset: usize,
    pub clamp: Option<(f32, f32)>,
}

/// Panels that one row takes together.
pub const SIDE_BY_SIDE: usize = 4;

/// Across any back end's panel.
const MOST_VECTORS: usize = 4;

/// A float16 sum that starts from a large bias rounds its small products away, and in every pixel alike. So the bias comes
/// last in a sum of more terms than this, and in one that adds to others.
const LONGEST_SUM_FROM_BIAS: usize = 32;

/// The bias of a panel's columns.
struct Bias<V> {
    first: [V; MOST_VECTORS],
    last: Option<[V; MOST_VECTORS]>,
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
        // SAFETY: the caller's contract.
        let bias = &unsafe { self.load_bias(s) };
        let is_plain = self.runs == 1
            && self.zeros.is_null()
            && self.run_length > 0
            && self.run_length.is_multiple_of(4)
            && self.columns.is_multiple_of(S::LANES);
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
                        let rows = first..first + count * $rows;
                        // SAFETY: the tall and the short tiles add up to `self.rows`, and the arm that matched has
                        // the fewest vectors that hold `self.columns`.
                        upcoming = s.enter(#[inline(always)] move || unsafe {
                            // Smaller tiles are too rare to repay a second copy of the code.
                            if const { $rows >= 4 && $vectors == S::PANEL_VECTORS } && is_plain {
                                self.tiles::<S, $rows, $vectors, true>(s, rows, bias, upcoming)
                            } else {
                                self.tiles::<S, $rows, $vectors, false>(s, rows, bias, upcoming)
                            }
                        })
                    }
                };
            }
            shapes!(1 2 3 4 5 6 7 8 9 10);
        }
    }

    /// # Safety
    /// As for `run`.
    #[inline(always)]
    unsafe fn load_bias<S: Tiling<Element = E>>(&self, s: S) -> Bias<S::Vector> {
        let mut bias = [s.splat(0.0); MOST_VECTORS];
        if !self.bias.is_null() {
            for (vector, first) in bias.iter_mut().zip((0..self.columns).step_by(S::LANES)) {
                // SAFETY: the load ends with the columns.
                *vector = unsafe { s.load_up_to(self.bias.add(first), self.columns - first) };
            }
        }
        let is_late = size_of::<E>() == 2
            && !self.bias.is_null()
            && (self.runs * self.run_length > LONGEST_SUM_FROM_BIAS || !self.addends.is_null());
        if is_late {
            Bias { first: [s.splat(0.0); MOST_VECTORS], last: Some(bias) }
        } else {
            Bias { first: bias, last: None }
        }
    }

    /// As `run` for each of several whole panels, with the same results. One row waits for its weights to come from memory,
    /// which serves several streams faster than one.
    ///
    /// # Safety
    /// As for `run`. They have the same source, which is one run of one row, and no `zeros`.
    #[inline(always)]
    pub unsafe fn run_side_by_side<S: Tiling<Element = E>>(s: S, panels: &[Self; SIDE_BY_SIDE]) {
        let width = S::LANES * S::PANEL_VECTORS;
        // SAFETY: `k` is within the run, for which each panel has a row of `width` weights, and the targets `width` columns.
        s.enter(
            #[inline(always)]
            || unsafe {
                let source = (*panels[0].sources).add(panels[0].source_offset);
                let mut sums = [[s.splat(0.0); MOST_VECTORS]; SIDE_BY_SIDE];
                for index in 0..SIDE_BY_SIDE {
                    sums[index] = panels[index].load_bias(s).first;
                }
                for k in 0..panels[0].run_length {
                    let value = s.load_splat(source.add(k));
                    for index in 0..SIDE_BY_SIDE {
                        for v in 0..S::PANEL_VECTORS {
                            let weights = s.load(panels[index].weights.add(k * width + v * S::LANES));
                            sums[index][v] = weights.mul_add(value, sums[index][v]);
                        }
                    }
                }
                for (panel, mut sums) in panels.iter().zip(sums) {
                    let last = panel.load_bias(s).last;
                    for (v, sum) in sums.iter_mut().enumerate().take(S::PANEL_VECTORS) {
                        let column = panel.target_offset + v * S::LANES;
                        if let Some(bias) = &last {
                            *sum = *sum + bias[v];
                        }
                        if !panel.addends.is_null() {
                            *sum = *sum + s.load((*panel.addends).add(column));
                        }
                        panel.clamp(s, std::slice::from_mut(sum));
                        s.store(*sum, (*panel.targets).add(column));
                    }
                }
            },
        );
    }

    /// Computes the tiles that make up some rows, and returns how far it has prefetched.
    ///
    /// # Safety
    /// As for `run`; the rows exist, and `VECTORS` is the fewest vectors that hold `columns`. `IS_PLAIN` says that they
    /// are whole, and that there is one run, of some whole quads, and no `zeros`.
    #[inline(always)]
    unsafe fn tiles<S: Tiling<Element = E>, const ROWS: usize, const VECTORS: usize, const IS_PLAIN: bool>(
        &self,
        s: S,
        rows: Range<usize>,
        bias: &Bias<S::Vector>,
        mut upcoming: *const E,
    ) -> *const E {
        debug_assert!(rows.end <= self.rows && self.columns.div_ceil(S::LANES) == VECTORS);
        let width = S::LANES * S::PANEL_VECTORS;
        let upcoming_end = self.upcoming.wrapping_add(self.runs * self.run_length * width);
        let quads = self.run_length / 4;
        let mut row = rows.start;
        // SAFETY: `run` keeps `row + ROWS` within `self.rows`, and so within each run's part of the table. The quads
        // and the rest add up to `run_length` values of a source, and as many rows of weights.
        unsafe {
            while row < rows.end {
                let mut sums = [std::array::from_fn(|v| bias.first[v]); ROWS];
                let mut weights = self.weights;
                // Past its end, the prefetch would evict what is in use.
                if upcoming >= upcoming_end {
                    upcoming = self.upcoming;
                }
                for run in 0..if IS_PLAIN { 1 } else { self.runs } {
                    let mut sources = self.sources.add(run * self.table_stride + row).cast::<[*const E; ROWS]>().read();
                    if !IS_PLAIN && sources[0] == self.zeros && sources.iter().all(|&source| source == self.zeros) {
                        weights = weights.add(self.run_length * width);
                        continue;
                    }
                    for source in &mut sources {
                        *source = source.add(self.source_offset);
                    }
                    if IS_PLAIN || quads > 0 {
                        s.add_quads(self.core, &mut sums, sources, weights, quads, upcoming);
                        weights = weights.add(4 * quads * width);
                        upcoming = upcoming.wrapping_add(quads * width);
                    }
                    for k in 4 * quads..if IS_PLAIN { 0 } else { self.run_length } {
                        accumulate(s, &mut sums, &sources, k, weights);
                        weights = weights.add(width);
                    }
                }
                if size_of::<E>() == 2
                    && let Some(bias) = &bias.last
                {
                    each_vector::<ROWS, VECTORS, true>(
                        true,
                        #[inline(always)]
                        |r, v| sums[r][v] = sums[r][v] + bias[v],
                    );
                }
                self.finish::<S, ROWS, VECTORS, IS_PLAIN>(s, sums, row);
                row += ROWS;
            }
        }
        upcoming
    }

    /// # Safety
    /// As for `tiles`.
    #[inline(always)]
    unsafe fn finish<S: Tiling<Element = E>, const ROWS: usize, const VECTORS: usize, const IS_PLAIN: bool>(
        &self,
        s: S,
        mut sums: [[S::Vector; VECTORS]; ROWS],
        row: usize,
    ) {
        let is_whole = IS_PLAIN || self.columns == VECTORS * S::LANES;
        let last = VECTORS - 1;
        let mut partial = MaybeUninit::<[S::Vector; ROWS]>::uninit();
        if !is_whole {
            partial.write(std::array::from_fn(|r| sums[r][last]));
        }
        // SAFETY: `tiles` keeps `row + ROWS` within `self.rows`, the length of both tables. A row's last vector is
        // touched here only if the columns fill it, and `partial` was written if they do not.
        unsafe {
            let targets =
                self.targets.add(row).cast::<[*mut E; ROWS]>().read().map(|start| start.add(self.target_offset));
            if !self.addends.is_null() {
                let addends = self.addends.add(row).cast::<[*const E; ROWS]>().read();
                each_vector::<ROWS, VECTORS, IS_PLAIN>(
                    is_whole,
                    #[inline(always)]
                    |r, v| {
                        sums[r][v] = sums[r][v] + s.load(addends[r].add(self.target_offset + v * S::LANES));
                    },
                );
            }
            self.clamp(s, sums.as_flattened_mut());
            each_vector::<ROWS, VECTORS, IS_PLAIN>(
                is_whole,
                #[inline(always)]
                |r, v| s.store(sums[r][v], targets[r].add(v * S::LANES)),
            );
            if !is_whole {
                self.finish_partial(s, partial.assume_init_mut(), row);
            }
        }
    }

    #[inline(always)]
    fn clamp<S: Tiling>(&self, s: S, sums: &mut [S::Vector]) {
        let Some((low, high)) = self.clamp else { return };
        for sum in &mut *sums {
            *sum = sum.at_least(s.splat(low));
        }
        if high != f32::INFINITY {
            for sum in sums {
                *sum = sum.at_most(s.splat(high));
            }
        }
    }

    /// Finishes a last vector that the columns do not fill, in some rows. All tiles share this code.
    ///
    /// # Safety
    /// As for `run`, and the rows exist.
    #[inline(always)]
    unsafe fn finish_partial<S: Tiling<Element = E>>(&self, s: S, sums: &[S::Vector], first_row: usize) {
        s.enter(
            #[inline(always)]
            move || {
                let lanes = self.columns % S::LANES;
                let offset = self.target_offset + self.columns - lanes;
                for (row, &sum) in (first_row..).zip(sums) {
                    let mut sum = [sum];
                    // SAFETY: both tables have the row, and its lanes end with the columns.
                    unsafe {
                        if !self.addends.is_null() {
                            sum[0] = sum[0] + s.load_up_to((*self.addends.add(row)).add(offset), lanes);
                        }
                        self.clamp(s, &mut sum);
                        s.store_up_to(sum[0], (*self.targets.add(row)).add(offset), lanes);
                    }
                }
            },
        );
    }
}

/// Calls `work(row, vector)` for a tile's whole vectors.
#[inline(always)]
fn each_vector<const ROWS: usize, const VECTORS: usize, const IS_PLAIN: bool>(
    is_last_whole: bool,
    mut work: impl FnMut(usize, usize),
) {
    for row in 0..ROWS {
        for vector in 0..if IS_PLAIN { VECTORS } else { VECTORS - 1 } {
            work(row, vector);
        }
    }
    if !IS_PLAIN && is_last_whole {
        for row in 0..ROWS {
            work(row, VECTORS - 1);
        }
    }
}
