//! Convolution with too few output channels to fill a vector, as in a head that gives a mask or a depth. Each output
//! is a dot product along the input's channels.

use std::ops::Range;

use edge_kernels_base::Address;
use edge_kernels_elementwise::epilogue::Finish;
use edge_simd::{Arithmetic, Simd, Vector};
use edge_vocabulary::slot;

use super::blocks::{Blocks, Task};

const PIXELS: usize = 4;

/// # Safety
/// As for `Kernel::run`, with one of the blocks' tasks. The operands are float32, the panels one column wide, and the
/// tables have the task's pixels of the output and of a residual to add.
#[inline(always)]
pub(super) unsafe fn compute<S: Simd>(
    s: S,
    blocks: &Blocks,
    finish: &Finish,
    inputs: &[Address],
    task: &Task,
    targets: *const *mut f32,
    residuals: Option<*const *const f32>,
) {
    let (low, high) = finish.clamp.unwrap_or((f32::NEG_INFINITY, f32::INFINITY));
    for (own, channel) in blocks.groups(task) {
        for first in (0..task.pixels.len()).step_by(PIXELS) {
            let store = |row: usize, column: usize, mut sum: f32| {
                debug_assert!(row < task.pixels.len() && column < finish.output.channels);
                // SAFETY: `tiles` names only rows of the task, which the tables have, and columns of its panels.
                // `Finish::for_floats` checked that the bias and the residual have those too.
                unsafe {
                    if finish.has_bias {
                        sum += *inputs[slot::BIAS].at::<f32>(column as isize);
                    }
                    if let Some(residuals) = residuals {
                        sum += *(*residuals.add(row)).add(column);
                    }
                    let sum = if sum < low { low } else { sum };
                    *(*targets.add(row)).add(column) = if sum > high { high } else { sum };
                }
            };
            let rows = Rows { blocks, task, first, channel, weights: inputs[slot::WEIGHTS] };
            let mut columns = own.clone();
            // SAFETY: the caller's contract.
            unsafe {
                rows.tiles::<S, 3>(s, &mut columns, store);
                rows.tiles::<S, 2>(s, &mut columns, store);
                rows.tiles::<S, 1>(s, &mut columns, store);
            }
        }
    }
}

/// A few of a task's pixels, in the group that starts at `channel`.
struct Rows<'a> {
    blocks: &'a Blocks,
    task: &'a Task,
    first: usize,
    channel: usize,
    weights: Address,
}

impl Rows<'_> {
    /// Takes `COLUMNS` at a time off `columns`, and calls `store(row, column, sum)` for each.
    ///
    /// # Safety
    /// As for `compute`; the columns are the group's.
    #[inline(always)]
    unsafe fn tiles<S: Simd, const COLUMNS: usize>(
        &self,
        s: S,
        columns: &mut Range<usize>,
        store: impl Fn(usize, usize, f32),
    ) {
        let &Self { blocks, task, first, channel, .. } = self;
        while columns.len() >= COLUMNS {
            let weights = self.weights.at((columns.start * blocks.panels.depth) as isize);
            // SAFETY: each column is a panel of `depth` weights, and the loop's test leaves `COLUMNS` of them.
            let sums = unsafe { tile::<S, COLUMNS>(s, blocks, task, first, channel, weights) };
            for (row, sums) in (first..task.pixels.len()).zip(sums) {
                columns.clone().zip(sums).for_each(|(column, sum)| store(row, column, sum));
            }
            columns.start += COLUMNS;
        }
    }
}

/// The sums of the rows from `first` on. The last row stands in for any that the task lacks.
///
/// # Safety
/// As for `compute`; `channel` is the first of a group, and `weights` has `COLUMNS` of its columns.
#[inline(always)]
unsafe fn tile<S: Simd, const COLUMNS: usize>(
    s: S,
    blocks: &Blocks,
    task: &Task,
    first: usize,
    channel: usize,
    weights: *const f32,
) -> [[f32; COLUMNS]; PIXELS] {
    let runs = blocks.runs;
    let rows = task.pixels.len();
    let mut sums = [[s.splat(0.0); COLUMNS]; PIXELS];
    for run in 0..runs.count {
        // SAFETY: the table has an entry for each run and row, and each column a weight for each value of a run.
        unsafe {
            let mut sources = [weights; PIXELS];
            for pixel in 0..PIXELS {
                sources[pixel] =
                    (*task.table.add(run * rows + (first + pixel).min(rows - 1))).cast::<f32>().add(channel);
            }
            s.for_vectors(
                runs.length,
                #[inline(always)]
                |at, count| {
                    for column in 0..COLUMNS {
                        let weights =
                            s.load_up_to(weights.add(column * blocks.panels.depth + run * runs.length + at), count);
                        for pixel in 0..PIXELS {
                            sums[pixel][column] =
                                s.load_up_to(sources[pixel].add(at), count).mul_add(weights, sums[pixel][column]);
                        }
                    }
                },
            );
        }
    }
    let mut totals = [[0.0; COLUMNS]; PIXELS];
    for pixel in 0..PIXELS {
        for column in 0..COLUMNS {
            totals[pixel][column] = sums[pixel][column].sum();
        }
    }
    totals
}
