//! Convolution, grouped or not, as a blocked matrix product of pixels and packed weights.
//!
//! From the outside in, the loops are: block of pixels (kept in L2), group, slice of the depth, panel (whose slice
//! is kept in L1), register tile. Blocking never changes the order of a sum, so neither does the number of threads.

use std::ops::Range;
use std::ptr::null;

use super::epilogue::Finish;
use super::geometry::Geometry;
use super::table::{Runs, locate_pixels};
use super::{Epilogue, Window, slot};
use crate::gemm::tile::Product;
use crate::gemm::{Panels, SLICE_VALUES};
use crate::kernel::{share, task_count};
use crate::nest::piece;
use crate::simd::Simd;
use crate::{Address, Cpu, DType, Kernel, Layout, Outcome, Refusal, Workers};

/// A multiple of every back end's tile height.
const ROW_STEP: usize = 60;
/// Multiply-adds that take as long as one unit of task cost.
const PRODUCTS_PER_COST: usize = 8;

/// Weights are [`Panels`] whose depth runs over taps, then input channels. A residual that is added first may be
/// the output itself.
pub struct Conv {
    cpu: Cpu,
    geometry: Geometry,
    panels: Panels,
    finish: Finish,
    has_padding: bool,
    runs: Runs,
    /// A slice of the depth is this many runs, cut to this length.
    slice_runs: usize,
    slice_length: usize,
    block_rows: usize,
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
        require!(inputs.len() == slot::COUNT, "a convolution takes six inputs");
        let mut geometry = Geometry::new(window, &inputs[slot::INPUT], output)?;
        let (channels, features) = (geometry.input.channels, geometry.output.channels);
        require!(
            groups > 0 && channels > 0 && features > 0 && channels % groups == 0 && features % groups == 0,
            "the groups do not divide the channels"
        );
        let depth = window.taps() * (channels / groups);
        let panels = Panels { groups, columns: features / groups, depth, width: cpu.set().panel_width() };
        require!(inputs[slot::WEIGHTS].is_dense(DType::F32, &panels.dims()), "the weights are misshapen");
        let has_padding = !inputs[slot::PADDING].is_empty();
        require!(!has_padding || inputs[slot::PADDING].is_dense(DType::F32, &[channels]), "the padding is misshapen");
        let mut finish = Finish::new(epilogue, inputs, output, true)?;
        geometry.lengthen_lines(&mut finish.residual);

        let runs = Runs::new(&geometry, groups);
        let slice_depth = SLICE_VALUES / panels.width;
        let slice_length = runs.length.div_ceil(runs.length.div_ceil(slice_depth)).next_multiple_of(4).min(runs.length);
        let slice_runs = runs.count.div_ceil(runs.count.div_ceil((slice_depth / runs.length).max(1)));

        // Weights that stay in L2 cost little to read again, so small blocks keep the pixels in L1. Larger weights
        // are streamed once for each block, so blocks are as large as L2 allows.
        let table_bytes = runs.count * size_of::<usize>() + runs.patch_length() * size_of::<f32>();
        let row_bytes = table_bytes + size_of::<f32>() * channels.min(slice_depth);
        let weights_stay = panels.values() * size_of::<f32>() <= cpu.caches.l2 / 2;
        let budget = if weights_stay { cpu.caches.l1 } else { cpu.caches.l2 / 2 };
        let block_rows = (budget / row_bytes / ROW_STEP).clamp(1, 8) * ROW_STEP;
        Ok(Self { cpu, geometry, panels, finish, has_padding, runs, slice_runs, slice_length, block_rows })
    }

    fn pixels(&self) -> usize {
        self.geometry.output.lines() * self.geometry.output.width()
    }

    /// The output channels of a range of panels, numbered across groups.
    fn channels(&self, panels: &Range<usize>) -> Range<usize> {
        let (per_group, Panels { columns, width, .. }) = (self.panels.dims()[1], self.panels);
        let start = |panel: usize| panel / per_group * columns + panel % per_group * width;
        start(panels.start)..start(panels.end)
    }

    /// # Safety
    /// As for `Kernel::run`, and no other task has these pixels and panels.
    #[inline(always)]
    unsafe fn compute<S: Simd>(
        &self,
        s: S,
        (inputs, output): (&[Address], Address),
        pixels: Range<usize>,
        panels: Range<usize>,
        scratch: Address,
    ) {
        let Self { geometry, runs, finish, .. } = self;
        let channels = geometry.input.channels;
        let sources = scratch.at::<*const f32>(0);
        let targets = scratch.at::<*mut f32>((runs.count * self.block_rows) as isize);
        let residuals = targets.wrapping_add(self.block_rows);
        let outside = residuals.wrapping_add(self.block_rows).cast::<f32>();
        let patches = outside.wrapping_add(runs.outside_length(channels));

        let tiles = pixels.len().div_ceil(S::TILE_ROWS);
        let blocks = pixels.len().div_ceil(self.block_rows);
        // SAFETY: `scratch_bytes` counts the five areas above, for blocks of up to `block_rows`.
        unsafe {
            if self.has_padding {
                for start in (0..runs.outside_length(channels)).step_by(channels) {
                    outside.add(start).copy_from_nonoverlapping(inputs[slot::PADDING].at(0), channels);
                }
            } else {
                outside.write_bytes(0, runs.outside_length(channels));
            }
            for block in 0..blocks {
                let rows = rows_of::<S>(share(tiles, blocks, block), &pixels);
                runs.locate(geometry, inputs[slot::INPUT], rows.clone(), sources, outside, patches);
                locate_pixels(&geometry.output, output, rows.clone(), targets);
                if finish.residual_in_registers {
                    locate_pixels(&finish.residual, inputs[slot::RESIDUAL], rows.clone(), residuals);
                }
                self.multiply(s, inputs, rows.len(), &panels, (sources, targets, residuals));
                finish.apply(s, inputs, (&geometry.output, output), rows, self.channels(&panels));
            }
        }
    }

    /// # Safety
    /// As for `compute`, with the three tables filled for `rows` pixels.
    #[inline(always)]
    unsafe fn multiply<S: Simd>(
        &self,
        s: S,
        inputs: &[Address],
        rows: usize,
        panels: &Range<usize>,
        (sources, targets, residuals): (*const *const f32, *const *mut f32, *const *mut f32),
    ) {
        let Self { runs, finish, .. } = self;
        let Panels { groups, columns, depth, width } = self.panels;
        let per_group = self.panels.dims()[1];
        let (group_channels, pieces) = (self.geometry.input.channels / groups, runs.length.div_ceil(self.slice_length));
        let slices = runs.count.div_ceil(self.slice_runs) * pieces;
        let (slice_runs, slice_length) = (self.slice_runs, self.slice_length);
        let weights = |panel: usize, k: usize| inputs[slot::WEIGHTS].at::<f32>(((panel * depth + k) * width) as isize);
        for group in panels.start / per_group..panels.end.div_ceil(per_group) {
            let own = panels.start.max(group * per_group)..panels.end.min((group + 1) * per_group);
            for slice in 0..slices {
                let (run_range, part) =
                    (piece(slice / pieces, slice_runs, runs.count), piece(slice % pieces, slice_length, runs.length));
                let k = run_range.start * runs.length + part.start;
                let (is_first, is_last) = (slice == 0, slice + 1 == slices);
                for panel in own.clone() {
                    let column = (panel - group * per_group) * width;
                    let channel = group * columns + column;
                    let product = Product {
                        rows,
                        sources: sources.wrapping_add(run_range.start * rows),
                        table_stride: rows,
                        source_offset: group * group_channels + part.start,
                        runs: run_range.len(),
                        run_length: part.len(),
                        weights: weights(panel, k),
                        upcoming: match (panel + 1 < own.end, is_last) {
                            (true, _) => weights(panel + 1, k),
                            (false, false) => weights(own.start, k + run_range.len() * part.len()),
                            (false, true) => weights(own.end, 0),
                        },
                        columns: width.min(columns - column),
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
                    unsafe { product.run(s) };
                }
            }
        }
    }
}

/// The pixels of a range of register tiles.
#[inline(always)]
fn rows_of<S: Simd>(tiles: Range<usize>, pixels: &Range<usize>) -> Range<usize> {
    pixels.start + tiles.start * S::TILE_ROWS..pixels.end.min(pixels.start + tiles.end * S::TILE_ROWS)
}

impl Kernel for Conv {
    fn name(&self) -> &'static str {
        "packed-gemm"
    }

    fn scratch_bytes(&self) -> usize {
        let floats =
            self.runs.outside_length(self.geometry.input.channels) + self.block_rows * self.runs.patch_length();
        (self.runs.count + 2) * self.block_rows * size_of::<usize>() + floats * size_of::<f32>()
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        let (pixels, panels) = (self.pixels(), self.panels.groups * self.panels.dims()[1]);
        let tasks = task_count(workers, pixels.max(4).saturating_mul(self.panels.values()) / PRODUCTS_PER_COST);
        // Every task reads all of the operand that is not divided, so divide the larger one.
        let (row_parts, panel_parts) = if self.panels.values() > pixels * self.geometry.input.channels {
            ((tasks / panels).clamp(1, pixels.div_ceil(ROW_STEP).max(1)), tasks.min(panels))
        } else {
            let row_parts = tasks.min(pixels.div_ceil(ROW_STEP / 2)).max(1);
            (row_parts, (tasks / row_parts).min(panels))
        };
        workers.each(if pixels == 0 { 0 } else { row_parts * panel_parts }, &|task, scratch| {
            with_simd!(self.cpu, s => {
                let tiles = share(pixels.div_ceil(tile_rows(s)), row_parts, task / panel_parts);
                let rows = tiles.start * tile_rows(s)..pixels.min(tiles.end * tile_rows(s));
                // SAFETY: tasks have separate pixels or separate panels.
                unsafe { self.compute(s, (inputs, output), rows, share(panels, panel_parts, task % panel_parts), scratch) }
            });
        });
        Ok(None)
    }
}

#[inline(always)]
fn tile_rows<S: Simd>(_: S) -> usize {
    S::TILE_ROWS
}
