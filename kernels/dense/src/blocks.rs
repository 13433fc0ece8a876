//! Cuts a convolution into blocks of pixels, each a matrix product with packed weights, and shares them out.
//! Blocking never changes the order of a sum, so neither does the number of threads.

use std::ops::Range;

use edge_kernels_base::geometry::{Geometry, join_lines};
use edge_kernels_base::{Address, Workers, share, task_count};
use edge_simd::Cpu;
use edge_vocabulary::{DType, Layout, Panels, Refusal, Window, slot};

use super::table::Runs;

/// A multiple of every float tile's height.
pub(super) const ROW_STEP: usize = 60;
pub(super) const MOST_ROWS: usize = 8 * ROW_STEP;
/// Multiply-adds of float32 that take as long as one unit of task cost.
const PRODUCTS_PER_COST: usize = 8;

pub(super) struct Blocks {
    pub geometry: Geometry,
    /// Their depth runs over taps, then input channels.
    pub panels: Panels,
    pub runs: Runs,
    /// The most pixels in a block.
    pub rows: usize,
    weights_stay: bool,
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
    /// What follows [`Blocks::scratch_bytes`].
    pub scratch: Address,
}

impl Blocks {
    pub fn new(
        cpu: Cpu,
        window: Window,
        groups: usize,
        weights: DType,
        inputs: &[Layout],
        output: &Layout,
    ) -> Result<Self, Refusal> {
        require!(inputs.len() == slot::COUNT, "a convolution takes six inputs");
        let mut geometry = Geometry::new(window, &inputs[slot::INPUT], output)?;
        let channels = geometry.input.channels;
        let features = geometry.output.channels;
        require!(
            groups > 0 && channels > 0 && features > 0 && channels % groups == 0 && features % groups == 0,
            "the groups do not divide the channels"
        );
        let sizes = [groups, features / groups, window.taps() * (channels / groups)];
        let panels = Panels::for_direct(cpu.set(), weights, sizes, channels / groups);
        require!(inputs[slot::WEIGHTS].is_dense(weights, &panels.dims()), "the weights are misshapen");
        if window == Window::POINT && geometry.input.size == geometry.output.size {
            join_lines([&mut geometry.input, &mut geometry.output]);
        }
        let weights_stay = panels.values() * weights.size() <= cpu.caches().l2 / 2;
        Ok(Self { geometry, panels, runs: Runs::new(&geometry, groups), rows: ROW_STEP, weights_stay })
    }

    /// Sizes the blocks for a kernel that works on so many bytes of each pixel.
    ///
    /// Weights that stay in L2 cost little to read again, so small blocks keep the pixels in L1. Larger weights are
    /// streamed once for each block, so blocks are as large as L2 allows.
    pub fn fitted(self, cpu: Cpu, row_bytes: usize) -> Self {
        let budget = if self.weights_stay { cpu.caches().l1 } else { cpu.caches().l2 / 2 };
        Self {
            rows: (budget / (self.table_bytes() + row_bytes) / ROW_STEP * ROW_STEP).clamp(ROW_STEP, MOST_ROWS),
            ..self
        }
    }

    /// For one pixel.
    fn table_bytes(&self) -> usize {
        self.runs.count * size_of::<usize>() + self.runs.patch_length() * self.geometry.input.dtype.size()
    }

    fn outside_bytes(&self) -> usize {
        self.runs.outside_length(self.geometry.input.channels) * self.geometry.input.dtype.size()
    }

    pub fn scratch_bytes(&self) -> usize {
        (self.rows * self.table_bytes() + self.outside_bytes()).next_multiple_of(64)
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
                // SAFETY: the table has an entry for each run and pixel.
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
        workers.each(if pixels == 0 { 0 } else { row_parts * panel_parts }, &|part, scratch| {
            let tiles = share(pixels.div_ceil(tile_rows), row_parts, part / panel_parts);
            let table = scratch.at::<*const u8>(0);
            let stand_in = table.wrapping_add(self.runs.count * self.rows).cast::<u8>();
            let blocks = (tiles.len() * tile_rows).div_ceil(self.rows);
            let pixel_bytes = geometry.input.channels * size;
            // SAFETY: `scratch_bytes` counts the table, the stand-in and the patches, for blocks of up to `rows`.
            unsafe {
                match outside {
                    Outside::Byte(byte) => stand_in.write_bytes(byte, self.outside_bytes()),
                    Outside::Pixel(pixel) => (0..self.outside_bytes())
                        .step_by(pixel_bytes)
                        .for_each(|start| stand_in.add(start).copy_from_nonoverlapping(pixel.0, pixel_bytes)),
                }
                for own in (0..blocks).map(|block| share(tiles.len(), blocks, block)) {
                    let pixels = (tiles.start + own.start) * tile_rows..pixels.min((tiles.start + own.end) * tile_rows);
                    self.runs.locate(
                        geometry,
                        input,
                        pixels.clone(),
                        table,
                        stand_in,
                        stand_in.add(self.outside_bytes()),
                    );
                    let panels = share(panels, panel_parts, part % panel_parts);
                    let scratch = scratch.skip(self.scratch_bytes() as isize);
                    work(&Task { pixels, panels, table, scratch });
                }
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
