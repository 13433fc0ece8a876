//! A small two-dimensional piece of an operand: the unit that element-wise functions work on.

use edge_simd::{MAX_LANES, Simd};

#[derive(Clone, Copy)]
pub struct Extent {
    pub rows: usize,
    pub columns: usize,
}

impl Extent {
    #[inline(always)]
    fn is_unbroken(self, block: &Block) -> bool {
        block.row_stride == block.column_stride * self.columns as isize
    }

    /// One long row, if no block has gaps between its rows.
    #[inline(always)]
    pub fn joined(self, blocks: &[Block]) -> Self {
        if blocks.iter().all(|block| self.is_unbroken(block)) {
            Self { rows: 1, columns: self.rows * self.columns }
        } else {
            self
        }
    }
}

/// Strides count elements of whichever type the block holds.
#[derive(Clone, Copy)]
pub struct Block {
    pub start: *mut u8,
    pub row_stride: isize,
    pub column_stride: isize,
}

impl Block {
    /// Floats whose columns are adjacent.
    #[inline(always)]
    pub fn rows(start: *mut f32, row_stride: isize) -> Self {
        Self { start: start.cast(), row_stride, column_stride: 1 }
    }

    /// Floats that are constant along each row, stored as one whole vector a row.
    #[inline(always)]
    pub fn splats(start: *mut f32, varies_by_row: bool) -> Self {
        Self { start: start.cast(), row_stride: if varies_by_row { MAX_LANES as isize } else { 0 }, column_stride: 0 }
    }

    #[inline(always)]
    fn is_rows_or_splats(&self) -> bool {
        matches!(self.column_stride, 0 | 1)
    }

    #[inline(always)]
    pub fn at<T>(self, row: usize, column: usize) -> *mut T {
        self.start.cast::<T>().wrapping_offset(row as isize * self.row_stride + column as isize * self.column_stride)
    }
}

/// Stores `function` of the sources, a vector at a time.
///
/// # Safety
/// Sources are [`Block::rows`] or [`Block::splats`], and the target is [`Block::rows`], each valid for `extent`.
#[inline(always)]
pub unsafe fn each_vector<S: Simd, const N: usize>(
    s: S,
    sources: [Block; N],
    target: Block,
    extent: Extent,
    function: impl Fn([S::Vector; N]) -> S::Vector,
) {
    // SAFETY: the caller's contract.
    unsafe { each_group::<S, N, 0>(s, sources, target, extent, |_| [], function) }
}

/// As [`each_vector`], but `on_group` takes `GROUP` vectors of each source side by side, while a row has so many left.
/// An in-order core would wait at each step of a single one.
///
/// # Safety
/// The same.
#[inline(always)]
pub unsafe fn each_group<S: Simd, const N: usize, const GROUP: usize>(
    s: S,
    sources: [Block; N],
    target: Block,
    extent: Extent,
    on_group: impl Fn([[S::Vector; GROUP]; N]) -> [S::Vector; GROUP],
    on_one: impl Fn([S::Vector; N]) -> S::Vector,
) {
    debug_assert!(target.column_stride == 1 && sources.iter().all(Block::is_rows_or_splats));
    let extent =
        if sources.iter().all(|source| extent.is_unbroken(source)) { extent.joined(&[target]) } else { extent };
    let whole = extent.columns.checked_div(GROUP * S::LANES).unwrap_or(0) * GROUP * S::LANES;
    for row in 0..extent.rows {
        let target = target.at::<f32>(row, 0);
        // SAFETY: the groups end at `whole`, and `for_vectors` keeps to the rest of the row. `joined` makes one row only
        // of blocks that have no gaps. A splat has a whole vector at every column.
        unsafe {
            let mut first = 0;
            while first < whole {
                let mut groups = [[s.splat(0.0); GROUP]; N];
                for index in 0..N {
                    for at in 0..GROUP {
                        groups[index][at] = s.load(sources[index].at(row, first + at * S::LANES));
                    }
                }
                let results = on_group(groups);
                for at in 0..GROUP {
                    s.store(results[at], target.add(first + at * S::LANES));
                }
                first += GROUP * S::LANES;
            }
            s.for_vectors(
                extent.columns - whole,
                #[inline(always)]
                |column, count| {
                    let mut values = [s.splat(0.0); N];
                    for index in 0..N {
                        values[index] = s.load_up_to(sources[index].at(row, whole + column), count);
                    }
                    s.store_up_to(on_one(values), target.add(whole + column), count);
                },
            );
        }
    }
}

/// Stores `function` of the sources, an element at a time.
///
/// # Safety
/// Each block is valid for `extent`, in its own element type.
#[inline(always)]
pub unsafe fn each_element<A: Copy, B, const N: usize>(
    sources: [Block; N],
    target: Block,
    extent: Extent,
    function: impl Fn([A; N]) -> B,
) {
    let adjacent = target.column_stride == 1 && sources.iter().all(|block| block.column_stride == 1);
    for row in 0..extent.rows {
        // SAFETY: both loops stay within `extent`, and the first runs only where every column stride is one.
        unsafe {
            // The same loop twice, so that the compiler vectorises the first.
            if adjacent {
                let sources = sources.map(|block| block.at::<A>(row, 0));
                let target = target.at::<B>(row, 0);
                for column in 0..extent.columns {
                    target.add(column).write(function(sources.map(|source| *source.add(column))));
                }
            } else {
                for column in 0..extent.columns {
                    target.at::<B>(row, column).write(function(sources.map(|block| *block.at::<A>(row, column))));
                }
            }
        }
    }
}
