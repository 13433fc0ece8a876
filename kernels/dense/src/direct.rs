//! Convolution, grouped or not, that reads its pixels where they lie.
//!
//! From the outside in, the loops are: block of pixels (kept in L2), group, slice of the depth, panel (whose slice
//! is kept in L1), register tile.

use std::ptr::null;

use edge_kernels_base::nest::piece;
use edge_kernels_base::{Address, Kernel, Outcome, Workers};
use edge_kernels_elementwise::epilogue::{Finish, Registers};
use edge_kernels_gemm::SLICE_VALUES;
use edge_kernels_gemm::tile::FloatProduct;
use edge_simd::{Cpu, Floats, Tiling};
use edge_vocabulary::{Epilogue, Layout, Panels, Refusal, Window, slot};

use super::blocks::{Blocks, Outside, Task, has_padding};
use super::narrow;
use super::table::locate_pixels;

/// All operands but the slopes are float32, or all are float16. Weights are [`Panels`] whose depth runs over taps,
/// then input channels. A residual that is added first may be the output itself.
pub struct Conv {
    cpu: Cpu,
    blocks: Blocks,
    finish: Finish,
    has_padding: bool,
    /// A slice of the depth is this many runs, cut to this length.
    slice_runs: usize,
    slice_length: usize,
}

impl Conv {
    pub fn new(
        cpu: Cpu,
        window: Window,
        groups: usize,
        epilogue: Epilogue,
        inputs: &[Layout],
        output: &Layout,
    ) -> Result<Self, Refusal> {
        let blocks = Blocks::new(cpu, window, groups, output.dtype, inputs, output)?;
        let dtype = blocks.geometry.float_type()?;
        let &Blocks { runs, panels, .. } = &blocks;
        require!(!cpu.set().widens(dtype), "this processor does not compute in the operands' type");
        let finish = Finish::for_floats(cpu, epilogue, inputs, output, Registers::AddAndClamp)?;

        let slice_depth = SLICE_VALUES / panels.width;
        let slice_length = runs.length.div_ceil(runs.length.div_ceil(slice_depth)).next_multiple_of(4).min(runs.length);
        let slice_runs = runs.count.div_ceil(runs.count.div_ceil((slice_depth / runs.length).max(1)));
        let row_bytes = dtype.size() * blocks.geometry.input.channels.min(slice_depth);
        let blocks = blocks.fitted(cpu, row_bytes);
        let has_padding = has_padding(inputs)?;
        Ok(Self { cpu, blocks, finish, has_padding, slice_runs, slice_length })
    }

    /// # Safety
    /// As for `Kernel::run`, with one of the blocks' tasks, and the tiling of the operands' type.
    #[inline(always)]
    unsafe fn compute<T: Tiling>(&self, t: T, inputs: &[Address], output: Address, task: &Task) {
        let Self { blocks, finish, .. } = self;
        let rows = task.pixels.len();
        let runs = &blocks.runs;
        let Panels { depth, width, .. } = blocks.panels;
        let targets = task.scratch.at::<*mut T::Element>(0);
        let residuals = targets.wrapping_add(rows);
        // SAFETY: `scratch_bytes` counts both tables.
        unsafe {
            locate_pixels(&finish.output, output, task.pixels.clone(), targets);
            if finish.residual_in_registers {
                locate_pixels(&finish.residual, inputs[slot::RESIDUAL], task.pixels.clone(), residuals);
            }
        }
        if width == 1 {
            let residuals = finish.residual_in_registers.then_some(residuals.cast_const().cast());
            // SAFETY: the caller's contract; only float32 is packed so.
            with_simd!(self.cpu, s => unsafe { narrow::compute(s, blocks, finish, inputs, task, targets.cast(), residuals) });
            return;
        }
        let pieces = runs.length.div_ceil(self.slice_length);
        let (slice_runs, slice_length) = (self.slice_runs, self.slice_length);
        let slices = runs.count.div_ceil(slice_runs) * pieces;
        let weights =
            |panel: usize, k: usize| inputs[slot::WEIGHTS].at::<T::Element>(((panel * depth + k) * width) as isize);
        for (own, input_channel) in blocks.groups(task) {
            let channels = blocks.channels(&own);
            for slice in 0..slices {
                let run_range = piece(slice / pieces, slice_runs, runs.count);
                let part = piece(slice % pieces, slice_length, runs.length);
                let k = run_range.start * runs.length + part.start;
                let is_first = slice == 0;
                let is_last = slice + 1 == slices;
                for panel in own.clone() {
                    let channel = channels.start + (panel - own.start) * width;
                    let product = FloatProduct {
                        rows,
                        sources: task.table.wrapping_add(run_range.start * rows).cast(),
                        table_stride: rows,
                        source_offset: input_channel + part.start,
                        runs: run_range.len(),
                        run_length: part.len(),
                        weights: weights(panel, k),
                        upcoming: match (panel + 1 < own.end, is_last) {
                            (true, _) => weights(panel + 1, k),
                            (false, false) => weights(own.start, k + run_range.len() * part.len()),
                            (false, true) => weights(own.end, 0),
                        },
                        columns: width.min(channels.end - channel),
                        bias: if is_first && finish.has_bias {
                            inputs[slot::BIAS].at(channel as isize)
                        } else {
                            null()
                        },
                        addends: match is_first {
                            true if finish.residual_in_registers => residuals.cast(),
                            true => null(),
                            false => targets.cast(),
                        },
                        targets,
                        target_offset: channel,
                        clamp: finish.clamp.filter(|_| is_last),
                    };
                    // SAFETY: the slice lies within the runs, and the columns within the channels.
                    unsafe { product.run(t) };
                }
            }
        }
    }
}

impl Kernel for Conv {
    fn name(&self) -> &'static str {
        if self.blocks.panels.width == 1 { "dot-products" } else { "packed-gemm" }
    }

    fn scratch_bytes(&self) -> usize {
        self.blocks.scratch_bytes() + 2 * self.blocks.rows * size_of::<usize>()
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        let dtype = self.finish.output.dtype;
        let outside = Outside::of(self.has_padding, inputs);
        // SAFETY: `run`'s contract; `new` chose this kernel only where the lanes are their own tiling.
        unsafe {
            self.blocks.each(workers, self.cpu.set().tile_rows(), inputs[slot::INPUT], outside, &|task| {
                with_floats!(self.cpu, dtype, lanes => self.compute(lanes.tiling(), inputs, output, task));
                self.finish.apply(inputs, output, task.pixels.clone(), self.blocks.channels(&task.panels));
            });
        }
        Ok(None)
    }
}
