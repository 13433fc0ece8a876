//! Convolution, grouped or not, that reads its pixels where they lie.
//!
//! From the outside in, the loops are: block of pixels (kept in L2), group, slice of the depth, panel (whose slice
//! is kept in L1), register tile.

use std::ptr::null;

use edge_kernels_base::algorithm::{Algorithm, ConvCall, ConvShape};
use edge_kernels_base::nest::piece;
use edge_kernels_base::{Address, Kernel, Outcome, ScratchLayout, Workers, cost};
use edge_kernels_elementwise::epilogue::{Finish, Registers};
use edge_kernels_gemm::tile::{FloatProduct, SIDE_BY_SIDE};
use edge_kernels_gemm::{HALF_SUM_TERMS, SLICE_VALUES};
use edge_simd::{Cpu, Floats, Tiling};
use edge_vocabulary::{DType, Panels, Processor, Refusal, slot};

use super::blocks::{
    Blocking, Blocks, Destinations, Outside, PANELS, Tables, Task, for_any_strides, has_padding, is_packed,
};
use super::narrow;

pub static DIRECT: Algorithm = Algorithm {
    name: "direct",
    weights: &PANELS,
    supports: |set, shape| shape.has_floats_last() && !set.widens(shape.dtype),
    cost: |processor, shape| cost::product_by_groups(processor.kernels, shape),
    scratch_bound: |processor, shape| for_any_strides(|packed| Scratch::new(&blocking(processor, shape, packed)).bytes),
    suits_bands: true,
    construct: |call, delivery| Direct::new(call).map(|kernel| delivery.send(kernel)),
};

fn blocking(processor: Processor, shape: &ConvShape, is_packed: bool) -> Blocking {
    let blocking = Blocking::new(processor.kernels, shape, is_packed);
    let slice_depth = SLICE_VALUES / blocking.panels.width;
    blocking.fitted(processor.caches, shape.dtype.size() * shape.channels().min(slice_depth))
}

struct Scratch {
    tables: Tables,
    destinations: Destinations,
    bytes: usize,
}

impl Scratch {
    fn new(blocking: &Blocking) -> Self {
        let mut layout = ScratchLayout::default();
        Self {
            tables: blocking.tables(&mut layout),
            destinations: Destinations::take(&mut layout, blocking),
            bytes: layout.bytes(),
        }
    }
}

/// All operands but the slopes are float32, or all are float16. Weights are [`Panels`] whose depth runs over taps,
/// then input channels. A residual that is added first may be the output itself.
struct Direct {
    cpu: Cpu,
    blocks: Blocks,
    scratch: Scratch,
    finish: Finish,
    has_padding: bool,
    /// A slice of the depth is this many runs, cut to this length.
    slice_runs: usize,
    slice_length: usize,
}

impl Direct {
    fn new(call: &ConvCall) -> Result<Self, Refusal> {
        let &ConvCall { cpu, conv, inputs, output, .. } = call;
        let blocking = blocking(cpu.processor(), &call.shape, is_packed(call));
        let scratch = Scratch::new(&blocking);
        let blocks = Blocks::new(call, blocking, scratch.tables)?;
        blocks.geometry.float_type()?;
        let finish = Finish::for_floats(cpu, conv.epilogue, inputs, output, Registers::AddAndClamp)?;

        let Blocking { runs, panels, .. } = blocking;
        let slice_depth = match call.shape.dtype {
            DType::F16 if conv.cancels => HALF_SUM_TERMS / if panels.depth <= HALF_SUM_TERMS { 4 } else { 2 },
            // Neighbouring pixels are alike, so a window's partial sums drift further than a single pixel's.
            DType::F16 if call.shape.window.taps() > 1 => HALF_SUM_TERMS,
            DType::F16 => 2 * HALF_SUM_TERMS,
            _ => SLICE_VALUES / panels.width,
        };
        let slice_length = runs.length.div_ceil(runs.length.div_ceil(slice_depth)).next_multiple_of(4).min(runs.length);
        let slice_runs = runs.count.div_ceil(runs.count.div_ceil((slice_depth / runs.length).max(1)));
        Ok(Self { cpu, blocks, scratch, finish, has_padding: has_padding(inputs)?, slice_runs, slice_length })
    }

    /// # Safety
    /// As for `Kernel::run`, with one of the blocks' tasks, and the tiling of the operands' type.
    #[inline(always)]
    unsafe fn compute<T: Tiling>(&self, t: T, inputs: &[Address], output: Address, task: &Task) {
        let Self { blocks, finish, .. } = self;
        let rows = task.pixels.len();
        let runs = &blocks.runs;
        let Panels { depth, width, .. } = blocks.panels;
        // SAFETY: the caller's contract.
        let (targets, residuals) =
            unsafe { self.scratch.destinations.locate::<T::Element>(finish, inputs, output, task) };
        if width == 1 {
            let residuals = finish.residual_in_registers.then_some(residuals.cast_const().cast());
            let targets = targets.cast();
            // SAFETY: the caller's contract; only float32 is packed so.
            with_simd!(self.cpu, s => unsafe { narrow::compute(s, blocks, finish, inputs, task, targets, residuals) });
            return;
        }
        let pieces = runs.length.div_ceil(self.slice_length);
        let &Self { slice_runs, slice_length, .. } = self;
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
                let takes_bias = if size_of::<T::Element>() == 2 { is_last } else { is_first };
                let product = |panel: usize| {
                    let channel = channels.start + (panel - own.start) * width;
                    debug_assert!(k + run_range.len() * part.len() <= depth && channel < channels.end);
                    FloatProduct {
                        core: task.core,
                        zeros: task.zeros.cast(),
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
                        bias: if takes_bias && finish.has_bias {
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
                    }
                };
                let is_one_row = rows == 1 && runs.count == 1 && task.zeros.is_null();
                let together = if is_one_row { channels.len() / width / SIDE_BY_SIDE * SIDE_BY_SIDE } else { 0 };
                // SAFETY: `piece` keeps the slice within the runs, and so within the panel, whose size
                // `Algorithm::build` checked. `columns` stops at the group's last channel, and the first panels are whole.
                unsafe {
                    for first in (own.start..own.start + together).step_by(SIDE_BY_SIDE) {
                        FloatProduct::run_side_by_side(t, &std::array::from_fn(|index| product(first + index)));
                    }
                    for panel in own.start + together..own.end {
                        product(panel).run(t);
                    }
                }
            }
        }
    }
}

impl Kernel for Direct {
    fn name(&self) -> &'static str {
        if self.blocks.panels.width == 1 { "dot-products" } else { "packed-gemm" }
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch.bytes
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        let dtype = self.finish.output.dtype;
        let outside = Outside::of(self.has_padding, inputs);
        // SAFETY: `run`'s contract; `DIRECT` supports a type only where the lanes are their own tiling.
        unsafe {
            self.blocks.each(workers, self.cpu.set().tile_rows(), inputs[slot::INPUT], outside, &|task| {
                with_floats!(self.cpu, dtype, lanes => self.compute(lanes.tiling(), inputs, output, task));
                self.finish.apply(inputs, output, task.pixels.clone(), self.blocks.channels(&task.panels));
            });
        }
        Ok(None)
    }
}
