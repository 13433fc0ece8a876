//! Takes a chain's stages down the image.

use std::ops::Range;

use edge_kernels_cpu::{Address, Kernel, Part, ScratchLayout, TASKS_PER_THREAD, Workers, share};
use edge_vocabulary::{Core, Layout, slot};

use super::Pass;
use super::bands::{Bands, HEIGHT, MOST_STAGES, row_bytes};
use super::stages::Stages;

/// A task's first rows are computed twice, so a thread gets a second task only if each has so many.
const TASK_ROWS: usize = 28;

pub(super) struct Scratch {
    /// What the stages' kernels share.
    inner: Part<u8>,
    /// For the output of each stage but the last.
    buffers: [Part<u8>; MOST_STAGES],
    pub bytes: usize,
}

impl Scratch {
    pub fn new(bands: &Bands, inner_bytes: usize) -> Self {
        let mut layout = ScratchLayout::default();
        let inner = layout.take(inner_bytes);
        let buffers = bands.buffer_bytes().map(|bytes| layout.take(bytes));
        Self { inner, buffers, bytes: layout.bytes() }
    }
}

/// Runs a stage's tasks on the worker that has the band.
struct Alone {
    scratch: Address,
    find_core: fn() -> Core,
}

impl Workers for Alone {
    fn threads(&self) -> usize {
        1
    }

    fn core_finder(&self) -> fn() -> Core {
        self.find_core
    }

    fn each(&self, tasks: usize, task: &(dyn Fn(usize, Address) + Sync)) {
        (0..tasks).for_each(|number| task(number, self.scratch));
    }
}

/// The address so many places along an axis. An absent operand stays where it is.
fn along(start: Address, image: &Layout, axis: usize, places: usize) -> Address {
    start.skip(image.strides.get(axis).map_or(0, |stride| stride * (places * image.dtype.size()) as isize))
}

/// Hands the kernel for a pass to a function that runs it.
type KernelFor<'a> = &'a (dyn Fn(Pass, &mut dyn FnMut(&dyn Kernel)) + Sync);

pub(super) struct Sweep<'a> {
    pub stages: &'a Stages,
    /// Of one image.
    pub bands: usize,
    pub scratch: &'a Scratch,
    pub kernel_for: KernelFor<'a>,
}

impl Sweep<'_> {
    fn bands(&self) -> Bands<'_> {
        Bands { input: &self.stages.input, links: &self.stages.links, count: self.bands }
    }

    /// # Safety
    /// As for `Kernel::run`. `Bands` has accepted the stages, and the scratch is laid out for so many of them. Each kernel
    /// is built for its pass, and needs no more scratch than the inner part.
    pub unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) {
        let batch = self.stages.input.dims[0];
        let bands = batch * self.bands;
        let threads = workers.threads();
        let each = if threads == 1 { 1 } else { batch * self.bands().height() / (threads * TASK_ROWS) };
        let tasks = bands.min(threads * each.clamp(1, TASKS_PER_THREAD));
        let find_core = workers.core_finder();
        // SAFETY: the caller's contract; `share` gives tasks separate bands.
        workers.each(tasks, &|task, scratch| unsafe {
            self.compute(inputs, output, share(bands, tasks, task), Alone { scratch, find_core });
        });
    }

    /// Bands are numbered through the batch.
    ///
    /// # Safety
    /// As for `run`, with a worker's scratch, and no other task has these bands.
    unsafe fn compute(&self, inputs: &[Address], output: Address, numbers: Range<usize>, alone: Alone) {
        let Stages { input, residual, links, weights } = self.stages;
        let bands = self.bands();
        let last = links.len() - 1;
        let buffers = self.scratch.buffers.map(|part| part.within(alone.scratch));
        let alone = Alone { scratch: Address(self.scratch.inner.within(alone.scratch).run(0, 0)), ..alone };
        let mut all = bands.rows(numbers.start % self.bands, false);
        for number in numbers.clone() {
            let image = number / self.bands;
            let mut source = along(inputs[0], input, 0, image);
            let mut source_top = 0;
            for (stage, (link, rows)) in links.iter().zip(&all).enumerate() {
                let (target, top) = if stage == last {
                    (along(output, &link.output, 0, image), 0)
                } else {
                    let held_bytes = (rows.fresh.end - rows.first_held) * row_bytes(&link.output);
                    (Address(buffers[stage].run(0, held_bytes)), rows.first_held)
                };
                if let Some(pass) = Pass::of(&bands, stage, rows) {
                    let first_row = along(source, bands.input_of(stage), HEIGHT, rows.needed.start - source_top);
                    let mut operands = [first_row; slot::COUNT];
                    operands[slot::WEIGHTS..][..weights[stage].len()].copy_from_slice(&inputs[weights[stage].clone()]);
                    let addends = along(inputs[inputs.len() - 1], residual, 0, image);
                    operands[slot::RESIDUAL] = along(addends, residual, HEIGHT, rows.fresh.start);
                    let fresh = along(target, &link.output, HEIGHT, rows.fresh.start - top);
                    // SAFETY: it is built for these rows. `Bands::needed` keeps them within the input, `share` within
                    // the output, and `Bands::buffer_bytes` within a buffer. None of these kernels has a finding or a fault.
                    (self.kernel_for)(pass, &mut |kernel| _ = unsafe { kernel.run(&operands, fresh, &alone) });
                }
                source = target;
                source_top = top;
            }
            let next = bands.rows((number + 1) % self.bands, true);
            let goes_on = number + 1 < numbers.end && (number + 1) % self.bands > 0;
            for stage in (0..last).filter(|_| goes_on) {
                let rows = &all[stage];
                let place = |row: usize| {
                    (row.clamp(rows.first_held, rows.fresh.end) - rows.first_held) * row_bytes(&links[stage].output)
                };
                let kept = place(next[stage].first_held)..place(rows.fresh.end);
                let start = buffers[stage].run(0, kept.end);
                // SAFETY: `kept` ends with the rows that the buffer holds.
                unsafe { start.copy_from(start.add(kept.start), kept.len()) };
            }
            all = next;
        }
    }
}
