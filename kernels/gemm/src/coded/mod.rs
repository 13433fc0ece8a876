//! Rows times a matrix of small codes, which stays small in memory.
//!
//! Where the input may be rounded, four-bit codes meet bytes. Otherwise a row or two meet codes that are converted in
//! registers, and more rows meet slices that are unpacked for the float tiles.

mod matrix;
mod nibbles;
mod rows;

use std::ops::Range;

use edge_kernels_base::nest::{Nest, piece};
use edge_kernels_base::{Address, Kernel, Outcome, Part, ScratchLayout, Workers, share, task_count};
use edge_simd::Cpu;
use edge_vocabulary::{Coding, DType, KernelSet, Layout, Refusal};

use self::matrix::PANEL;
pub(crate) use self::matrix::{Matrix, Shape};
use self::nibbles::Nibbles;
use self::rows::{Group, MOST_VECTORS, Rounded};
use crate::MatMul;

/// Rows that are rounded together, and that each panel then meets while it is in the cache.
const BLOCK_ROWS: usize = 32;
/// So few rows of floats would not repay unpacking.
const FEW_ROWS: usize = 2;
/// In a tile of `smmla`.
const PAIRED_ROWS: usize = 8;

struct Scratch {
    /// One row of floats, with zeros to the end of the last block.
    padded: Part<f32>,
    bytes: Part<i8>,
    groups: Part<Group>,
    all_bytes: usize,
}

impl Scratch {
    fn new(depth: usize) -> Self {
        let mut layout = ScratchLayout::default();
        Self {
            padded: layout.take(depth),
            bytes: layout.take(BLOCK_ROWS * depth),
            groups: layout.take(BLOCK_ROWS * depth / Coding::BLOCK_STEP),
            all_bytes: layout.bytes(),
        }
    }
}

/// The inputs are rows `[.., depth]` of float32 and the three parts of a [`Coding`]. The last axes of the rows and of the
/// output are adjacent.
pub struct CodedProduct {
    cpu: Cpu,
    shape: Shape,
    /// Strides of the output and the input.
    rows: Nest<2>,
    depth: usize,
    columns: usize,
    many_floats: MatMul,
    scratch: Scratch,
}

impl CodedProduct {
    pub fn new(
        cpu: Cpu,
        coding: Coding,
        [input, codes, scales, zeros]: [&Layout; 4],
        output: &Layout,
    ) -> Result<Self, Refusal> {
        let rank = output.rank();
        require!(rank >= 2 && input.is_float(rank) && output.dtype == DType::F32, "the types or the ranks differ");
        let last = rank - 1;
        require!(input.dims[..last] == output.dims[..last], "the matrices' sizes do not match");
        let depth = input.dims[last];
        let columns = output.dims[last];
        let shape = Shape::new(coding, [codes, scales, zeros], depth, columns)?;
        Ok(Self {
            cpu,
            shape,
            rows: Nest::new(&output.dims[..last], [&output.strides, &input.strides]),
            depth,
            columns,
            many_floats: MatMul::of_codes(cpu, shape, input, output)?,
            scratch: Scratch::new(shape.depth()),
        })
    }

    fn rounds(&self) -> bool {
        self.shape.coding.rounds_input && self.shape.coding.bits == 4
    }

    /// # Safety
    /// As for `Kernel::run`. The row exists, and the result is valid until the next call with this scratch.
    unsafe fn padded_row(&self, input: Address, row: usize, scratch: Address) -> *const f32 {
        let padded = self.scratch.padded.within(scratch).run(0, self.shape.depth());
        // SAFETY: a row has `depth` adjacent values, and the matrix's own depth is no less.
        unsafe {
            padded.copy_from_nonoverlapping(input.at(self.rows.offsets(row)[1]), self.depth);
            padded.add(self.depth).write_bytes(0, self.shape.depth() - self.depth);
        }
        padded
    }

    /// # Safety
    /// As for `Kernel::run`. The panels exist, and no other task has them.
    unsafe fn in_floats(&self, matrix: &Matrix, [input, output, scratch]: [Address; 3], panels: Range<usize>) {
        let columns = panels.start * PANEL..self.columns.min(panels.end * PANEL);
        for row in 0..self.rows.len() {
            let target = output.at(self.rows.offsets(row)[0]);
            // SAFETY: the row has the matrix's depth, and the output's row has these columns.
            unsafe {
                let values = self.padded_row(input, row, scratch);
                with_simd!(self.cpu, s => match self.shape.coding.bits {
                    4 => rows::multiply_floats::<_, 4>(s, matrix, values, columns.clone(), target),
                    _ => rows::multiply_floats::<_, 8>(s, matrix, values, columns.clone(), target),
                });
            }
        }
    }

    /// # Safety
    /// As for `in_floats`.
    unsafe fn in_bytes(
        &self,
        n: impl Nibbles,
        matrix: &Matrix,
        [input, output, scratch]: [Address; 3],
        panels: Range<usize>,
    ) {
        let depth = self.shape.depth();
        let bytes = self.scratch.bytes.within(scratch).run(0, BLOCK_ROWS * depth);
        let groups = self.scratch.groups.within(scratch).run(0, BLOCK_ROWS * depth / Coding::BLOCK_STEP);
        let rounded = Rounded::new(self.shape, bytes, groups);
        let mut targets = [std::ptr::null_mut(); BLOCK_ROWS];
        for block in 0..self.rows.len().div_ceil(BLOCK_ROWS) {
            let own = piece(block, BLOCK_ROWS, self.rows.len());
            let has_pairs = cfg!(target_arch = "aarch64") && self.cpu.set() == KernelSet::NeonI8mm;
            let paired = if has_pairs { own.len() / PAIRED_ROWS * PAIRED_ROWS } else { 0 };
            // SAFETY: the scratch has room for `BLOCK_ROWS` rounded rows, and each target for the output's columns.
            unsafe {
                for (target, row) in targets.iter_mut().zip(own.clone()) {
                    *target = output.at(self.rows.offsets(row)[0]);
                    let values = self.padded_row(input, row, scratch);
                    with_simd!(self.cpu, s => rounded.set_row(s, row - own.start, row - own.start < paired, values));
                }
                let targets = &targets[..own.len()];
                for panel in panels.clone() {
                    let columns = piece(panel, PANEL, self.columns);
                    #[cfg(target_arch = "aarch64")]
                    if paired > 0 {
                        let pairs = crate::dot::neon::Smmla::of(self.cpu);
                        rounded.multiply::<_, PAIRED_ROWS, 1>(pairs, matrix, 0, columns.clone(), targets);
                    }
                    let rest = rounded.multiply::<_, 4, 2>(n, matrix, paired, columns.clone(), targets);
                    rounded.multiply::<_, 1, MOST_VECTORS>(n, matrix, rest, columns, targets);
                }
            }
        }
    }
}

impl Kernel for CodedProduct {
    fn name(&self) -> &'static str {
        if self.rounds() { "coded-int8" } else { "coded-gemm" }
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch.all_bytes.max(MatMul::scratch_bound())
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        if !self.rounds() && self.rows.len() > FEW_ROWS {
            // SAFETY: it was built for the same operands, and its scratch is no larger.
            return unsafe { self.many_floats.run(inputs, output, workers) };
        }
        let matrix = &Matrix { shape: self.shape, parts: [inputs[1], inputs[2], inputs[3]] };
        let products = (self.rows.len() * self.columns).saturating_mul(self.depth);
        // Each task rounds all the rows, so there are few.
        let tasks = task_count(workers, products / 8).min(2 * workers.threads()).min(self.shape.panels);
        workers.each(tasks, &|task, scratch| {
            let panels = share(self.shape.panels, tasks, task);
            let addresses = [inputs[0], output, scratch];
            // SAFETY: `run`'s contract; `share` gives tasks separate panels.
            unsafe {
                match self.cpu.set() {
                    _ if !self.rounds() => self.in_floats(matrix, addresses, panels),
                    KernelSet::Portable if KernelSet::HAS_PORTABLE => {
                        self.in_bytes(edge_simd::portable::Portable, matrix, addresses, panels)
                    }
                    #[cfg(target_arch = "aarch64")]
                    KernelSet::NeonDotprod | KernelSet::NeonI8mm => {
                        self.in_bytes(crate::dot::neon::Sdot::of(self.cpu), matrix, addresses, panels)
                    }
                    #[cfg(target_arch = "aarch64")]
                    _ => self.in_bytes(edge_simd::neon::Neon, matrix, addresses, panels),
                    #[cfg(target_arch = "x86_64")]
                    _ => self.in_bytes(edge_simd::avx2::Avx2::of(self.cpu), matrix, addresses, panels),
                    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
                    _ => unreachable!(),
                }
            }
        });
        Ok(None)
    }
}
