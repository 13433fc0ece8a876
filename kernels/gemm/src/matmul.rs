//! Batched products of two matrices that are both computed at run time.

use std::ops::Range;
use std::ptr::null;

use edge_kernels_base::nest::{Nest, piece};
use edge_kernels_base::{Address, Kernel, Outcome, Part, ScratchLayout, Workers, share, spread, task_count};
use edge_simd::Cpu;
use edge_simd::narrow::Narrow;
use edge_vocabulary::{Core, DType, Layout, Refusal};

use crate::coded::{Matrix, Shape};
use crate::pack::RightStrides;
use crate::tile::FloatProduct;

/// Floats in the slice of the right operand that is packed at a time, and stays in L1.
const PACKED_VALUES: usize = 4096;
/// Rows that use a packed slice before the next is packed.
const BLOCK_ROWS: usize = 480;

struct Scratch {
    packed: Part<f32>,
    /// Where each row of a block starts, in the left operand and in the output.
    sources: Part<*const f32>,
    targets: Part<*mut f32>,
    bytes: usize,
}

impl Scratch {
    #[inline(always)]
    fn new() -> Self {
        let mut layout = ScratchLayout::default();
        Self {
            packed: layout.take(PACKED_VALUES),
            sources: layout.take(BLOCK_ROWS),
            targets: layout.take(BLOCK_ROWS),
            bytes: layout.bytes(),
        }
    }
}

/// The first elements of one batch.
#[derive(Clone, Copy)]
struct Matrices {
    output: *mut f32,
    left: *const f32,
    right: *const f32,
    /// In place of the right one.
    coded: Option<Matrix>,
}

/// How each batch is cut up. An item of work is one block of rows by one panel of columns.
#[derive(Clone, Copy)]
struct Cuts {
    blocks: usize,
    panels: usize,
}

/// Who runs a task.
#[derive(Clone, Copy)]
struct Worker {
    core: Core,
    scratch: Address,
}

/// `[.., rows, depth]` times `[.., depth, columns]`, all of one rank, with broadcast batch axes. The left operand's
/// and the output's last axes are adjacent; the right operand may have any layout. Float64 takes a plain loop.
pub struct MatMul {
    cpu: Cpu,
    dtype: DType,
    /// Strides of the output, the left and the right operand.
    batches: Nest<3>,
    rows: usize,
    depth: usize,
    columns: usize,
    output_stride: isize,
    left_stride: isize,
    right_strides: RightStrides,
    coded: Option<Shape>,
}

impl MatMul {
    /// Whatever its operands.
    pub fn scratch_bound() -> usize {
        Scratch::new().bytes
    }

    pub fn new(cpu: Cpu, [left, right]: [&Layout; 2], output: &Layout) -> Result<Self, Refusal> {
        let rank = output.rank();
        let dtype = output.dtype;
        require!(matches!(dtype, DType::F32 | DType::F64), "a product takes float32 or float64");
        require!(
            rank >= 2 && [left, right].iter().all(|layout| layout.dtype == dtype && layout.rank() == rank),
            "the types or the ranks differ"
        );
        let row = rank - 2;
        let column = rank - 1;
        let rows = output.dims[row];
        let depth = left.dims[column];
        let columns = output.dims[column];
        require!(left.dims[row] == rows && right.dims[row..] == [depth, columns], "the matrices' sizes do not match");
        require!(left.is_unit(column) && output.is_unit(column), "a matrix's rows are not adjacent");
        let batch_strides = |layout: &Layout| {
            let mut batch = layout.clone();
            batch.dims.truncate(row);
            batch.broadcast(&output.dims[..row]).ok_or("the batch sizes do not broadcast")
        };
        Ok(Self {
            cpu,
            dtype,
            batches: Nest::new(&output.dims[..row], [&output.strides, &batch_strides(left)?, &batch_strides(right)?]),
            rows,
            depth,
            columns,
            output_stride: output.strides[row],
            left_stride: left.strides[row],
            right_strides: RightStrides { down: right.strides[row], across: right.strides[column] },
            coded: None,
        })
    }

    /// Its inputs are the left operand and the three parts of a matrix of codes, which has their depth and columns.
    pub(crate) fn of_codes(cpu: Cpu, shape: Shape, left: &Layout, output: &Layout) -> Result<Self, Refusal> {
        let mut right = left.clone();
        let rank = right.rank();
        right.strides.fill(0);
        right.dims[rank - 2..].copy_from_slice(&[left.dims[rank - 1], output.dims[rank - 1]]);
        Ok(Self { coded: Some(shape), ..Self::new(cpu, [left, &right], output)? })
    }

    /// Computes some of the rows of all batches.
    ///
    /// # Safety
    /// As for `Kernel::run` on float64, and no other task has these rows.
    unsafe fn rows_of_doubles(&self, inputs: &[Address], output: Address, rows: Range<usize>) {
        let RightStrides { down, across } = self.right_strides;
        for index in rows {
            let [to, left, right] = self.batches.offsets(index / self.rows);
            let row = (index % self.rows) as isize;
            // SAFETY: `new` matched `rows`, `depth` and `columns` with the operands, and found the rows adjacent.
            unsafe {
                let sums =
                    std::slice::from_raw_parts_mut(output.at::<f64>(to + row * self.output_stride), self.columns);
                sums.fill(0.0);
                for k in 0..self.depth as isize {
                    let factor = *inputs[0].at::<f64>(left + row * self.left_stride + k);
                    for (column, sum) in (0..).zip(&mut *sums) {
                        *sum += factor * *inputs[1].at::<f64>(right + k * down + column * across);
                    }
                }
            }
        }
    }

    /// # Safety
    /// As for `Kernel::run` on float32. The items are among those of `cuts`, and no other task has them.
    #[inline(always)]
    unsafe fn items<S: Narrow>(
        &self,
        s: S,
        inputs: &[Address],
        output: Address,
        Cuts { blocks, panels }: Cuts,
        items: Range<usize>,
        worker: Worker,
    ) {
        for block in items.start / panels..items.end.div_ceil(panels) {
            let own = items.start.saturating_sub(block * panels)..panels.min(items.end - block * panels);
            let [to, left, right] = self.batches.offsets(block / blocks);
            let coded = self.coded.map(|shape| Matrix { shape, parts: [inputs[1], inputs[2], inputs[3]] });
            let matrices =
                Matrices { output: output.at(to), left: inputs[0].at(left), right: inputs[1].at(right), coded };
            // SAFETY: `batches` has the operands' own strides, and `own` ends within `panels`. `run` chose enough
            // `blocks` for each share of the rows to be at most `BLOCK_ROWS`.
            unsafe { self.compute(s, matrices, share(self.rows, blocks, block % blocks), own, worker) };
        }
    }

    /// # Safety
    /// The rows, at most `BLOCK_ROWS`, and the panels exist, and no other task has them.
    #[inline(always)]
    unsafe fn compute<S: Narrow>(
        &self,
        s: S,
        Matrices { output, left, right, coded }: Matrices,
        rows: Range<usize>,
        panels: Range<usize>,
        Worker { core, scratch }: Worker,
    ) {
        let width = S::LANES * S::PANEL_VECTORS;
        let RightStrides { down, across } = self.right_strides;
        let parts = Scratch::new();
        let packed = parts.packed.within(scratch);
        let sources = parts.sources.within(scratch).run(0, rows.len());
        let targets = parts.targets.within(scratch).run(0, rows.len());
        // SAFETY: the tables have an entry for each of `BLOCK_ROWS`, and a slice is `PACKED_VALUES / width` deep at
        // most. `piece` ends it within `self.depth` and a panel within `self.columns`, which `new` matched with the
        // operands. It also found the rows of `left` and `output` adjacent.
        unsafe {
            for (index, row) in rows.clone().enumerate() {
                *sources.add(index) = left.wrapping_offset(row as isize * self.left_stride);
                *targets.add(index) = output.offset(row as isize * self.output_stride);
            }
            for slice in 0..self.depth.div_ceil(PACKED_VALUES / width).max(1) {
                let depth = piece(slice, PACKED_VALUES / width, self.depth);
                for columns in panels.clone().map(|panel| piece(panel, width, self.columns)) {
                    let corner = depth.start as isize * down + columns.start as isize * across;
                    let weights = packed.run(0, depth.len() * width);
                    match coded {
                        Some(matrix) => {
                            if columns.len() < width {
                                weights.write_bytes(0, depth.len() * width);
                            }
                            matrix.unpack(s, depth.clone(), columns.start, weights);
                        }
                        None => self.right_strides.pack(
                            s,
                            right.wrapping_offset(corner),
                            depth.len(),
                            columns.len(),
                            weights,
                        ),
                    }
                    let product = FloatProduct {
                        core,
                        rows: rows.len(),
                        sources,
                        table_stride: 0,
                        source_offset: depth.start,
                        runs: 1,
                        run_length: depth.len(),
                        zeros: null(),
                        weights,
                        upcoming: weights,
                        columns: columns.len(),
                        bias: null(),
                        addends: if slice == 0 { null() } else { targets.cast() },
                        targets,
                        target_offset: columns.start,
                        clamp: None,
                    };
                    product.run(s);
                }
            }
        }
    }
}

impl Kernel for MatMul {
    fn name(&self) -> &'static str {
        if self.dtype == DType::F64 { "float64-gemm" } else { "batched-gemm" }
    }

    fn scratch_bytes(&self) -> usize {
        Scratch::new().bytes
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        if self.dtype == DType::F64 {
            let rows = self.batches.len() * self.rows * self.columns.min(1);
            // SAFETY: `run`'s contract; tasks have separate rows.
            spread(workers, rows, self.depth * self.columns, &|rows, _| unsafe {
                self.rows_of_doubles(inputs, output, rows)
            });
            return Ok(None);
        }
        let blocks = self.rows.div_ceil(BLOCK_ROWS);
        let panels = self.columns.div_ceil(self.cpu.set().panel_width(DType::F32));
        let items = self.batches.len() * blocks * panels;
        let products = (self.batches.len() * self.rows * self.columns).saturating_mul(self.depth);
        let tasks = task_count(workers, products / 8).min(items);
        let find_core = workers.core_finder();
        workers.each(tasks, &|task, scratch| {
            let items = share(items, tasks, task);
            let cuts = Cuts { blocks, panels };
            let worker = Worker { core: find_core(), scratch };
            // SAFETY: `run`'s contract; `share` gives tasks separate items.
            unsafe { with_simd!(self.cpu, s => self.items(s, inputs, output, cuts, items, worker)) };
        });
        Ok(None)
    }
}
