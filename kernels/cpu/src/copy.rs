//! Moves between layouts: strided copies, transposes, fills and interleaving.

use std::ops::Range;

use edge_kernels_base::block::{Block, Extent, each_element};
use edge_kernels_base::nest::{Loop, Nest, piece};
use edge_kernels_base::{Address, Kernel, Outcome, Workers, spread};
use edge_simd::{Cpu, MAX_LANES, Simd, Vector, prefetch};
use edge_vocabulary::{DType, Layout, Refusal};

/// Elements in one unit of work.
const BLOCK: usize = 4096;
const FEW_ELEMENTS: usize = 32;
/// The side of a transposed block. The next is fetched meanwhile, since no prefetcher follows so many short runs.
const SIDE: usize = 64;

/// The input has the output's type and rank, and on each axis its size or size one.
pub struct StridedCopy {
    cpu: Cpu,
    dtype: DType,
    outer: Nest<2>,
    rows: Loop<2>,
    columns: Loop<2>,
    block: Extent,
    /// Whether the next block is the one below. It shares cache lines with this one.
    goes_down: bool,
}

impl StridedCopy {
    pub fn new(cpu: Cpu, input: &Layout, output: &Layout) -> Result<Self, Refusal> {
        require!(input.dtype == output.dtype, "the types differ");
        let strides = input.broadcast(&output.dims).ok_or("the shapes differ")?;
        let mut outer = Nest::new(&output.dims, [&output.strides, &strides]);
        let columns = outer.pop();
        let nearest = outer.iter().map(|each| each.strides[1].unsigned_abs()).filter(|&stride| stride > 0).min();
        let nearest = nearest.filter(|&stride| stride < columns.strides[1].unsigned_abs());
        // A block of a few elements would cost more to find than to copy, so a long loop is better, whatever its stride.
        let fills_block = |each: &Loop<2>| each.size * columns.size >= FEW_ELEMENTS;
        let has_long_loop = outer.iter().any(fills_block);
        let is_long_enough = |each: &Loop<2>| fills_block(each) || !has_long_loop;
        let across = nearest
            .and_then(|stride| outer.take(|each| each.strides[1].unsigned_abs() == stride && is_long_enough(each)));
        let rows = across.or_else(|| outer.take(is_long_enough)).unwrap_or_else(|| outer.pop());
        let goes_down = across.is_some() && rows.strides[0].unsigned_abs() > columns.strides[1].unsigned_abs();
        let block_columns = match across {
            Some(_) if goes_down => BLOCK / rows.size.clamp(1, SIDE),
            Some(_) => SIDE.max(BLOCK / rows.size.max(1)),
            None => BLOCK,
        };
        let block_columns = columns.size.clamp(1, block_columns);
        let block = Extent { rows: BLOCK / block_columns, columns: block_columns };
        Ok(Self { cpu, dtype: input.dtype, outer, rows, columns, block, goes_down })
    }

    fn transposes(&self) -> bool {
        self.columns.strides[0] == 1 && self.columns.strides[1] != 1 && self.rows.strides[1] == 1
    }

    /// How many blocks each iteration of the outer loops has.
    #[inline(always)]
    fn grid(&self) -> Extent {
        Extent {
            rows: self.rows.size.div_ceil(self.block.rows),
            columns: self.columns.size.div_ceil(self.block.columns),
        }
    }

    /// # Safety
    /// As for `Kernel::run`. `grid` is this copy's, and no other task has these blocks.
    #[inline(always)]
    unsafe fn blocks<S: Simd>(&self, s: S, input: Address, output: Address, grid: Extent, blocks: Range<usize>) {
        let Extent { rows: down, columns: across } = grid;
        for index in blocks {
            let (row, column) = if self.goes_down {
                (index % down, index / down % across)
            } else {
                (index / across % down, index % across)
            };
            let columns = piece(column, self.block.columns, self.columns.size);
            let rows = piece(row, self.block.rows, self.rows.size);
            let offsets = self.rows.advance(self.outer.offsets(index / across / down), rows.start);
            let offsets = self.columns.advance(offsets, columns.start);
            let block = |address: Address, operand: usize| Block {
                start: address.at(offsets[operand] * self.dtype.size() as isize),
                row_stride: self.rows.strides[operand],
                column_stride: self.columns.strides[operand],
            };
            let extent = Extent { rows: rows.len(), columns: columns.len() };
            // SAFETY: `piece` ends the block within `rows` and `columns`, which `new` made from the output's sizes and
            // the input's strides over them.
            unsafe { self.copy(s, block(input, 1), block(output, 0), extent) };
        }
    }

    /// # Safety
    /// The blocks have this copy's strides and type, and are valid for `extent`.
    #[inline(always)]
    unsafe fn copy<S: Simd>(&self, s: S, source: Block, target: Block, extent: Extent) {
        let size = self.dtype.size();
        let adjacent = target.column_stride == 1;
        // SAFETY: each condition proves the strides and the least sizes that its function asks for, and no loop here
        // leaves `extent`. Vector loads and stores keep every bit of a 32-bit word.
        unsafe {
            if adjacent && source.column_stride == 1 {
                let bytes = extent.columns * size;
                match bytes {
                    64.. => copy_rows::<64>(source, target, extent, size),
                    16.. => copy_rows::<16>(source, target, extent, size),
                    4.. => copy_rows::<4>(source, target, extent, size),
                    _ => copy_elements(self.dtype, source, target, extent),
                }
            } else if adjacent && size == 4 && source.column_stride == 0 && extent.columns >= 4 {
                for row in 0..extent.rows {
                    let value = s.splat(*source.at(row, 0));
                    s.for_vectors(
                        extent.columns,
                        #[inline(always)]
                        |column, count| s.store_up_to(value, target.at::<f32>(row, 0).add(column), count),
                    );
                }
            } else if self.transposes() && extent.columns == 3 && target.row_stride == 3 {
                with_word!(self.dtype, T => join_planes::<T>(source, target, extent.rows));
            } else if self.transposes() && size == 4 && extent.rows == 2 && source.column_stride == 2 {
                split_planes::<2>(source, target, extent.columns);
            } else if self.transposes() && size == 4 && extent.rows == 3 && source.column_stride == 3 {
                split_planes::<3>(source, target, extent.columns);
            } else if self.transposes() && size == 4 && extent.columns == 2 && target.row_stride == 2 {
                zip_rows(s, [source.at(0, 0), source.at(0, 1)], target.at(0, 0), extent.rows);
            } else if self.transposes() && size == 4 && extent.rows >= 4 && extent.columns >= 4 {
                transpose(s, source, target, extent, self.goes_down);
            } else {
                copy_elements(self.dtype, source, target, extent);
            }
        }
    }
}

/// # Safety
/// Both blocks have adjacent elements of `size` bytes for `extent`, and lie apart. A row has at least `PIECE` bytes.
#[inline(always)]
unsafe fn copy_rows<const PIECE: usize>(source: Block, target: Block, extent: Extent, size: usize) {
    for row in 0..extent.rows {
        // SAFETY: the row is within `extent`, and is copied for its columns alone.
        unsafe {
            let start = |block: Block| block.start.offset(row as isize * block.row_stride * size as isize);
            copy_bytes::<PIECE>(start(source), start(target), extent.columns * size);
        }
    }
}

/// # Safety
/// Both addresses are valid for `length` bytes, which is at least `PIECE`, and lie apart.
#[inline(always)]
unsafe fn copy_bytes<const PIECE: usize>(source: *const u8, target: *mut u8, length: usize) {
    debug_assert!(length >= PIECE);
    for at in (0..length).step_by(PIECE).map(|at| at.min(length - PIECE)) {
        // SAFETY: the last piece is moved back until it fits.
        unsafe { target.add(at).copy_from_nonoverlapping(source.add(at), PIECE) };
    }
}

/// Planes of red, green and blue become pixels. With the stride known, the compiler vectorises this.
///
/// # Safety
/// The source's three columns each have `pixels` adjacent elements, and the target has room for all without gaps.
#[inline(always)]
unsafe fn join_planes<T: Copy>(source: Block, target: Block, pixels: usize) {
    debug_assert!(source.row_stride == 1 && target.row_stride == 3 && target.column_stride == 1);
    let planes = [0, 1, 2].map(|column| source.at::<T>(0, column));
    for pixel in 0..pixels {
        // SAFETY: `pixel` is below `pixels`, which each plane has, and the target three times over.
        unsafe {
            *target.at::<[T; 3]>(0, 0).add(pixel) =
                [*planes[0].add(pixel), *planes[1].add(pixel), *planes[2].add(pixel)]
        };
    }
}

/// Pixels of a few 32-bit words become planes.
///
/// # Safety
/// The source has `pixels` of them without gaps, and each of the target's `PLANES` rows has room for as many words.
#[inline(always)]
unsafe fn split_planes<const PLANES: usize>(source: Block, target: Block, pixels: usize) {
    debug_assert!(source.row_stride == 1 && source.column_stride == PLANES as isize && target.column_stride == 1);
    let planes: [_; PLANES] = std::array::from_fn(|row| target.at::<u32>(row, 0));
    for pixel in 0..pixels {
        for plane in 0..PLANES {
            // SAFETY: `pixel` is below `pixels`, so the word is among the source's `pixels * PLANES`.
            unsafe { *planes[plane].add(pixel) = *source.at::<u32>(0, 0).add(pixel * PLANES + plane) };
        }
    }
}

/// # Safety
/// Both blocks hold `dtype` for `extent`.
#[inline(never)]
unsafe fn copy_elements(dtype: DType, mut source: Block, mut target: Block, mut extent: Extent) {
    // A short inner loop would cost more than its work.
    if extent.columns < extent.rows.min(8) {
        for block in [&mut source, &mut target] {
            std::mem::swap(&mut block.row_stride, &mut block.column_stride);
        }
        extent = Extent { rows: extent.columns, columns: extent.rows };
    }
    // SAFETY: the caller's contract; swapping the strides and the sizes together leaves the same elements.
    unsafe { with_word!(dtype, T => each_element([source], target, extent, |[word]: [T; 1]| word)) }
}

/// Finishes a few of the lines that lie far apart before it starts on others, since they may share one cache set. Those
/// are the target's rows if `by_rows`, and otherwise the source's columns.
///
/// # Safety
/// The source's rows and the target's columns are adjacent 32-bit words, valid for `extent`, at least four by four.
#[inline(always)]
unsafe fn transpose<S: Simd>(s: S, source: Block, target: Block, extent: Extent, by_rows: bool) {
    debug_assert!(source.row_stride == 1 && target.column_stride == 1 && extent.rows.min(extent.columns) >= 4);
    let side = if extent.rows.min(extent.columns) >= S::LANES { S::LANES } else { 4 };
    let starts = |size: usize| (0..size).step_by(side).map(move |start| start.min(size - side));
    let (outer, inner) = if by_rows { (extent.rows, extent.columns) } else { (extent.columns, extent.rows) };
    for first in starts(outer) {
        for second in starts(inner) {
            let (row, column) = if by_rows { (first, second) } else { (second, first) };
            let from = source.at::<f32>(row, column);
            let to = target.at::<f32>(row, column);
            let (next_row, next_column) = if by_rows { (row, column + SIDE) } else { (row + SIDE, column) };
            // A cache line has sixteen words.
            for line in (0..side).filter(|_| row % 16 < side) {
                prefetch(source.at::<f32>(next_row, next_column + line));
            }
            for line in (0..side).filter(|_| column % 16 < side) {
                prefetch(target.at::<f32>(next_row + line, next_column));
            }
            // SAFETY: `side` is at most the shorter side of `extent`, and `starts` moves each square back until it
            // fits.
            unsafe {
                if S::LANES == 4 || side == 4 {
                    s.transpose_4x4(from, source.column_stride, to, target.row_stride);
                    continue;
                }
                let mut lines = [s.splat(0.0); MAX_LANES];
                for line in 0..S::LANES {
                    lines[line] = s.load(from.offset(line as isize * source.column_stride));
                }
                // Each round moves one bit of the line's number into the lane's.
                for _ in 0..S::LANES.ilog2() {
                    let before = lines;
                    for pair in 0..S::LANES / 2 {
                        (lines[2 * pair], lines[2 * pair + 1]) = before[pair].zip(before[pair + S::LANES / 2]);
                    }
                }
                for line in 0..S::LANES {
                    s.store(lines[line], to.offset(line as isize * target.row_stride));
                }
            }
        }
    }
}

impl Kernel for StridedCopy {
    fn name(&self) -> &'static str {
        if self.transposes() { "transpose" } else { "strided-copy" }
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        let grid = self.grid();
        let cost = self.block.columns * self.block.rows.min(self.rows.size) / 2;
        spread(workers, self.outer.len() * grid.rows * grid.columns, cost, &|blocks, _| {
            // SAFETY: `run`'s contract; tasks have separate blocks.
            unsafe { with_simd!(self.cpu, s => self.blocks(s, inputs[0], output, grid, blocks)) };
        });
        Ok(None)
    }
}

/// Takes from two tensors in turns along their last axis: a join and a channel shuffle in one pass.
pub struct Interleave {
    cpu: Cpu,
    dtype: DType,
    rows: Nest<3>,
    length: usize,
}

impl Interleave {
    pub fn new(cpu: Cpu, [first, second]: [&Layout; 2], output: &Layout) -> Result<Self, Refusal> {
        let axis = output.rank().checked_sub(1).ok_or("a scalar cannot be interleaved")?;
        require!(
            [first, second, output]
                .iter()
                .all(|layout| (layout.dtype, layout.rank()) == (output.dtype, axis + 1) && layout.is_unit(axis))
                && first.dims == second.dims
                && first.agrees_off(output, axis)
                && output.dims[axis] == 2 * first.dims[axis],
            "the operands cannot be interleaved"
        );
        let rows = Nest::new(&output.dims_off(axis), [&output.strides, &first.strides, &second.strides]);
        Ok(Self { cpu, dtype: output.dtype, rows, length: first.dims[axis] })
    }

    /// # Safety
    /// As for `Kernel::run`, and no other task has these rows.
    #[inline(always)]
    unsafe fn rows<S: Simd>(&self, s: S, inputs: &[Address], output: Address, rows: Range<usize>) {
        let length = self.length;
        for [to, first, second] in self.rows.walk(rows) {
            // SAFETY: `new` found `length` adjacent values in each row of the inputs, and twice that in the output's.
            unsafe {
                match self.dtype {
                    DType::F32 => zip_rows(s, [inputs[0].at(first), inputs[1].at(second)], output.at(to), length),
                    dtype => with_word!(dtype, T => {
                        zip_elements::<T>([inputs[0].at(first), inputs[1].at(second)], output.at(to), length)
                    }),
                }
            }
        }
    }
}

impl Kernel for Interleave {
    fn name(&self) -> &'static str {
        "interleave"
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        spread(workers, self.rows.len(), self.length, &|rows, _| {
            // SAFETY: `run`'s contract; tasks have separate rows.
            unsafe { with_simd!(self.cpu, s => self.rows(s, inputs, output, rows)) };
        });
        Ok(None)
    }
}

/// # Safety
/// The sources are valid for `length` values, and the target for twice as many.
#[inline(always)]
unsafe fn zip_rows<S: Simd>(s: S, [first, second]: [*mut f32; 2], target: *mut f32, length: usize) {
    // SAFETY: `for_vectors` keeps `start + count` within `length`, and the two stores together write `2 * count` values
    // from `2 * start` on.
    s.for_vectors(
        length,
        #[inline(always)]
        |start, count| unsafe {
            let (low, high) = s.load_up_to(first.add(start), count).zip(s.load_up_to(second.add(start), count));
            s.store_up_to(low, target.add(2 * start), 2 * count);
            if 2 * count > S::LANES {
                s.store_up_to(high, target.add(2 * start + S::LANES), 2 * count - S::LANES);
            }
        },
    );
}

/// # Safety
/// As for [`zip_rows`].
#[inline(always)]
unsafe fn zip_elements<T: Copy>([first, second]: [*mut T; 2], target: *mut T, length: usize) {
    for at in 0..length {
        // SAFETY: `at` is below `length`, and the target has a pair for each.
        unsafe { *target.add(2 * at).cast() = [*first.add(at), *second.add(at)] };
    }
}
