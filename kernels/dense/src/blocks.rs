//! Cuts a convolution into blocks of pixels, each a matrix product with packed weights, and shares them out.
//! Blocking never changes the order of a sum, so neither does the number of threads.

use std::ops::Range;

use edge_kernels_base::algorithm::{ConvCall, ConvShape, WeightLayout};
use edge_kernels_base::geometry::{Geometry, join_lines};
use edge_kernels_base::{Address, Part, ScratchLayout, Workers, share, task_count};
use edge_kernels_elementwise::epilogue::Finish;
use edge_vocabulary::{Caches, Core, DType, KernelSet, Layout, Packing, Panels, Refusal, Window, slot};

use super::table::{Runs, locate_pixels};

/// A multiple of every float tile's height.
pub(super) const ROW_STEP: usize = 60;
const MOST_ROWS: usize = 8 * ROW_STEP;
/// Multiply-adds of float32 that take as long as one unit of task cost.
const PRODUCTS_PER_COST: usize = 8;

/// Adding up a vector's lanes takes about as long as so many multiply-adds. An estimate, set by hand on x86.
const PRODUCTS_PER_LANE_SUM: usize = 20;

/// Their depth runs over taps, then input channels.
pub(super) static PANELS: WeightLayout =
    WeightLayout { packing: Packing::Panels, panels, operand: WeightLayout::whole_panels, transform: None };

fn panels(set: KernelSet, shape: &ConvShape) -> Panels {
    let panels = Panels::new(set, shape.dtype, [shape.groups, shape.outputs, shape.depth()]);
    let is_narrow = shape.dtype == DType::F32 && is_narrow(set, shape.inputs, shape.outputs, shape.depth());
    Panels { width: if is_narrow { 1 } else { panels.width }, ..panels }
}

/// Whether a group of float32 has so few outputs that each is better a panel of its own, with vectors that run along
/// the inputs. That must save a third of the time.
pub fn is_narrow(set: KernelSet, inputs: usize, outputs: usize, depth: usize) -> bool {
    let is_cheaper = 3 * outputs * (depth / set.lanes() + PRODUCTS_PER_LANE_SUM) <= 2 * depth;
    is_cheaper && inputs >= set.lanes().max(4 * outputs)
}

/// How a layer is cut up. It does not depend on the output's size.
#[derive(Clone, Copy)]
pub(super) struct Blocking {
    pub panels: Panels,
    pub runs: Runs,
    /// The most pixels in a block.
    pub rows: usize,
    /// Of the input.
    element_bytes: usize,
    channels: usize,
}

impl Blocking {
    /// With blocks of the most rows. `is_packed` says that the input's pixels have no gaps between them.
    pub fn new(set: KernelSet, shape: &ConvShape, is_packed: bool) -> Self {
        Self {
            panels: panels(set, shape),
            runs: Runs::new(shape, is_packed),
            rows: MOST_ROWS,
            element_bytes: shape.dtype.size(),
            channels: shape.channels(),
        }
    }

    /// Sizes the blocks for a kernel that works on so many bytes of each pixel.
    ///
    /// Weights that stay in L2 cost little to read again, so small blocks keep the pixels in L1. Larger weights are
    /// streamed once for each block, so blocks are as large as L2 allows.
    pub fn fitted(self, caches: Caches, row_bytes: usize) -> Self {
        let weights_stay = self.panels.values() * self.element_bytes <= caches.l2 / 2;
        let budget = if weights_stay { caches.l1 } else { caches.l2 / 2 };
        let table_bytes = self.runs.count * size_of::<usize>() + self.runs.patch_length() * self.element_bytes;
        Self { rows: (budget / (table_bytes + row_bytes) / ROW_STEP * ROW_STEP).clamp(ROW_STEP, MOST_ROWS), ..self }
    }

    pub fn tables(&self, layout: &mut ScratchLayout) -> Tables {
        Tables {
            runs: layout.take(self.rows * self.runs.count),
            stand_in: layout.take(self.runs.outside_length(self.channels) * self.element_bytes),
            patches: layout.take(self.rows * self.runs.patch_length() * self.element_bytes),
        }
    }
}

/// The scratch in which a block's runs are located.
#[derive(Clone, Copy)]
pub(super) struct Tables {
    runs: Part<*const u8>,
    stand_in: Part<u8>,
    patches: Part<u8>,
}

/// The scratch that suffices whether the input's pixels are packed or not.
pub(super) fn for_any_strides(bytes: impl Fn(bool) -> usize) -> usize {
    bytes(false).max(bytes(true))
}

pub(super) fn is_packed(call: &ConvCall) -> bool {
    call.inputs[slot::INPUT].strides[3] == call.shape.channels() as isize
}

pub(super) struct Blocks {
    pub geometry: Geometry,
    pub panels: Panels,
    pub runs: Runs,
    rows: usize,
    tables: Tables,
}

/// What is read outside the input.
#[derive(Clone, Copy)]
pub(super) enum Outside {
    Byte(u8),
    Pixel(Address),
}

/// Some pixels, and the panels to multiply them by, numbered across groups.
pub(super) struct Task {
    pub pixels: Range<usize>,
    pub panels: Range<usize>,
    /// `table[run * pixels.len() + row]` is the start of a run of the first group.
    pub table: *const *const u8,
    /// The entry that stands for a run outside the input, if that is all zeros and worth looking for. Otherwise null.
    pub zeros: *const u8,
    pub core: Core,
    /// The worker's, from its start.
    pub scratch: Address,
}

impl Blocks {
    /// `blocking` is for the call's shape, and `tables` are its own.
    pub fn new(call: &ConvCall, blocking: Blocking, tables: Tables) -> Result<Self, Refusal> {
        let mut geometry = call.geometry()?;
        if geometry.window == Window::POINT && geometry.input.size == geometry.output.size {
            join_lines([&mut geometry.input, &mut geometry.output]);
        }
        let Blocking { panels, runs, rows, .. } = blocking;
        Ok(Self { geometry, panels, runs, rows, tables })
    }

    /// The output channels of a range of panels.
    pub fn channels(&self, panels: &Range<usize>) -> Range<usize> {
        let per_group = self.panels.per_group();
        let Panels { columns, width, .. } = self.panels;
        let start = |panel: usize| panel / per_group * columns + panel % per_group * width;
        start(panels.start)..start(panels.end)
    }

    /// Each group of a task with its own panels, and the first of its input channels.
    pub fn groups(&self, task: &Task) -> impl Iterator<Item = (Range<usize>, usize)> {
        let per_group = self.panels.per_group();
        let panels = task.panels.clone();
        let inputs = self.geometry.input.channels / self.panels.groups;
        (panels.start / per_group..panels.end.div_ceil(per_group)).map(move |group| {
            (panels.start.max(group * per_group)..panels.end.min((group + 1) * per_group), group * inputs)
        })
    }

    /// Calls `copy(source, target)` for each run of each pixel, which lays the pixels' windows out as rows.
    ///
    /// # Safety
    /// `A` is the input's type, and `channel` the first of a group.
    #[inline(always)]
    pub unsafe fn stage<A, B>(
        &self,
        task: &Task,
        channel: usize,
        rows: *mut B,
        stride: usize,
        copy: impl Fn(*const A, *mut B),
    ) {
        let mut entry = task.table.cast::<*const A>();
        let length = self.runs.length;
        for run in 0..self.runs.count {
            let mut target = rows.wrapping_add(run * length);
            for _ in task.pixels.clone() {
                // SAFETY: `each` filled an entry for each run and pixel, which these loops pass in order. A run of the
                // first group is followed by those of the others, so `channel` stays within the pixel.
                copy(unsafe { (*entry).add(channel) }, target);
                entry = entry.wrapping_add(1);
                target = target.wrapping_add(stride);
            }
        }
    }

    /// Calls `work` for tasks that cover the output once. Their pixels are whole tiles, but for the last.
    ///
    /// # Safety
    /// As for `Kernel::run`. `tile_rows` divides [`ROW_STEP`], and a pixel outside has the input's type and channels.
    pub unsafe fn each(
        &self,
        workers: &dyn Workers,
        tile_rows: usize,
        input: Address,
        outside: Outside,
        work: &(dyn Fn(&Task) + Sync),
    ) {
        let geometry = &self.geometry;
        let size = self.geometry.input.dtype.size();
        let pixels = geometry.output.pixels();
        let panels = self.panels.groups * self.panels.per_group();
        let tasks =
            task_count(workers, pixels.max(4).saturating_mul(self.panels.values() * size / 4) / PRODUCTS_PER_COST);
        // Every task reads all of the operand that is not divided, so divide the larger one.
        let (row_parts, panel_parts) = if self.panels.values() > pixels * geometry.input.channels {
            // Each part of the panels locates, and may stage, the same pixels again.
            let panel_parts = tasks.min(2 * workers.threads());
            ((tasks / panels).clamp(1, pixels.div_ceil(ROW_STEP).max(1)), panel_parts.min(panels))
        } else {
            let row_parts = tasks.min(pixels.div_ceil(ROW_STEP / 2)).max(1);
            (row_parts, (tasks / row_parts).min(panels))
        };
        let find_core = workers.core_finder();
        workers.each(if pixels == 0 { 0 } else { row_parts * panel_parts }, &|part, scratch| {
            let tiles = share(pixels.div_ceil(tile_rows), row_parts, part / panel_parts);
            let table = self.tables.runs.within(scratch).run(0, self.runs.count * self.rows);
            let outside_bytes = self.runs.outside_length(geometry.input.channels) * size;
            let stand_in = self.tables.stand_in.within(scratch).run(0, outside_bytes);
            let patches = self.tables.patches.within(scratch).run(0, self.rows * self.runs.patch_length() * size);
            let blocks = (tiles.len() * tile_rows).div_ceil(self.rows);
            let pixel_bytes = geometry.input.channels * size;
            // SAFETY: `Blocking::tables` sized the stand-in, which is a whole number of pixels.
            unsafe {
                match outside {
                    Outside::Byte(byte) => stand_in.write_bytes(byte, outside_bytes),
                    Outside::Pixel(pixel) => (0..outside_bytes)
                        .step_by(pixel_bytes)
                        .for_each(|start| stand_in.add(start).copy_from_nonoverlapping(pixel.0, pixel_bytes)),
                }
            }
            let may_skip = matches!(outside, Outside::Byte(0)) && geometry.window.taps() > 1;
            let zeros = if may_skip { stand_in.cast_const() } else { std::ptr::null() };
            let core = find_core();
            for own in (0..blocks).map(|block| share(tiles.len(), blocks, block)) {
                let pixels = (tiles.start + own.start) * tile_rows..pixels.min((tiles.start + own.end) * tile_rows);
                debug_assert!(pixels.len() <= self.rows);
                // SAFETY: `tile_rows` divides `rows`, so no block has more pixels than `Blocking::tables` allowed for.
                unsafe { self.runs.locate(geometry, input, pixels.clone(), table, stand_in, patches) };
                let panels = share(panels, panel_parts, part % panel_parts);
                work(&Task { pixels, panels, table, zeros, core, scratch });
            }
        });
    }
}

impl Outside {
    /// A float convolution's padding, or else zero.
    pub fn of(has_padding: bool, inputs: &[Address]) -> Self {
        if has_padding { Self::Pixel(inputs[slot::PADDING]) } else { Self::Byte(0) }
    }
}

/// Whether a float convolution has padding values.
pub(super) fn has_padding(inputs: &[Layout]) -> Result<bool, Refusal> {
    let input = &inputs[slot::INPUT];
    let padding = &inputs[slot::PADDING];
    require!(padding.is_empty() || padding.is_dense(input.dtype, &input.dims[4..]), "the padding is misshapen");
    Ok(!padding.is_empty())
}

/// The addresses of a block's pixels in the output and in the residual.
#[derive(Clone, Copy)]
pub(super) struct Destinations {
    targets: Part<*mut u8>,
    residuals: Part<*mut u8>,
}

impl Destinations {
    pub fn take(layout: &mut ScratchLayout, blocking: &Blocking) -> Self {
        Self { targets: layout.take(blocking.rows), residuals: layout.take(blocking.rows) }
    }

    /// Fills and returns the table of targets and that of residuals, the latter only if the registers add them.
    ///
    /// # Safety
    /// The task is one of the blocks that these were taken for, and `E` is the output's type.
    #[inline(always)]
    pub unsafe fn locate<E>(
        &self,
        finish: &Finish,
        inputs: &[Address],
        output: Address,
        task: &Task,
    ) -> (*mut *mut E, *mut *mut E) {
        let targets = self.targets.within(task.scratch).run(0, task.pixels.len()).cast();
        let residuals = self.residuals.within(task.scratch).run(0, task.pixels.len()).cast();
        // SAFETY: both tables have `Blocking::rows` entries, and `Blocks::each` makes no longer task.
        unsafe {
            locate_pixels(&finish.output, output, task.pixels.clone(), targets);
            if finish.residual_in_registers {
                locate_pixels(&finish.residual, inputs[slot::RESIDUAL], task.pixels.clone(), residuals);
            }
        }
        (targets, residuals)
    }
}
