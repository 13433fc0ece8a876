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
    debug_assert!(target.column_stride == 1 && sources.iter().all(Block::is_rows_or_splats));
    let extent =
        if sources.iter().all(|source| extent.is_unbroken(source)) { extent.joined(&[target]) } else { extent };
    for row in 0..extent.rows {
        let target = target.at::<f32>(row, 0);
        s.for_vectors(
            extent.columns,
            #[inline(always)]
            |column, count| {
                let mut values = [s.splat(0.0); N];
                // SAFETY: `for_vectors` keeps `column + count` within the row, and `joined` makes one row only of
                // blocks that have no gaps. A splat has a whole vector at every column.
                unsafe {
                    for index in 0..N {
                        values[index] = s.load_up_to(sources[index].at(row, column), count);
                    }
                    s.store_up_to(function(values), target.add(column), count);
                }
            },
        );
    }
}

/// As [`each_vector`] for one source, four vectors at a time. Returns what is left: the ends of the rows.
///
/// # Safety
/// The same.
#[inline(always)]
pub unsafe fn each_four_vectors<S: Simd>(
    s: S,
    blocks @ [source, target]: [Block; 2],
    extent: Extent,
    function: impl Fn([S::Vector; 4]) -> [S::Vector; 4],
) -> ([Block; 2], Extent) {
    debug_assert!(target.column_stride == 1 && source.is_rows_or_splats());
    let Extent { rows, columns } = extent.joined(&blocks);
    let whole = columns - columns % (4 * S::LANES);
    for row in 0..rows {
        for column in (0..whole).step_by(4 * S::LANES) {
            let mut values = [s.splat(0.0); 4];
            // SAFETY: `column + 4 * LANES` is at most `whole`, which is the row's length rounded down.
            unsafe {
                for at in 0..4 {
                    values[at] = s.load(source.at(row, column + at * S::LANES));
                }
                values = function(values);
                for at in 0..4 {
                    s.store(values[at], target.at(row, column + at * S::LANES));
                }
            }
        }
    }
    (
        blocks.map(|block| Block { start: block.at::<f32>(0, whole).cast(), ..block }),
        Extent { rows, columns: columns - whole },
    )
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
