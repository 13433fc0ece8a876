//! Runs several layers down an image in bands of rows, so that the tensors between them stay in a worker's cache.
//!
//! A band is only a shorter image with another pad above it, so each stage is a kernel that could run alone, and no sum
//! changes its order.

mod bands;

use std::ops::Range;

use edge_kernels_cpu::conv::Algorithm;
use edge_kernels_cpu::{
    Address, ChannelsLastPool, Cpu, Delivery, Kernel, Outcome, Part, ScratchLayout, TASKS_PER_THREAD, Workers, share,
};
use edge_vocabulary::{Convolution, Core, Layout, Pooling, Refusal, require, slot};

use self::bands::{HEIGHT, Rows, row_bytes};

pub use self::bands::{Bands, Link, MOST_STAGES};

/// A task's first rows are computed twice, so a thread gets a second task only if each has so many.
const TASK_ROWS: usize = 28;
/// The operands of a convolution between its input and its residual.
const WEIGHTS: usize = slot::RESIDUAL - slot::WEIGHTS;

pub(super) struct Stage<'a> {
    /// None for max pooling, which takes only the window, and has no weights.
    pub algorithm: Option<&'a Algorithm>,
    pub conv: &'a Convolution,
    pub weights: &'a [Layout],
    /// Dense, unless it is the last.
    pub output: Layout,
}

/// One stage's work in one band. The places are bytes into an image of the batch, or into a stage's buffer.
struct Pass {
    /// None if the band needs no new rows of it.
    kernel: Option<usize>,
    source: isize,
    target: isize,
    residual: isize,
    /// What the next band needs of its buffer, which is then moved to the top.
    kept: Range<usize>,
}

/// Its inputs are the image, each stage's weights, and the last stage's residual, which may be absent.
pub(super) struct Chain {
    kernels: Vec<Box<dyn Kernel>>,
    /// By band, by whether it follows another, and by stage.
    passes: Vec<Pass>,
    /// Where each stage's weights are among the inputs.
    weights: Vec<Range<usize>>,
    /// For the output of each stage but the last.
    buffers: Vec<Part<u8>>,
    /// What the stages' kernels share.
    inner: Part<u8>,
    scratch_bytes: usize,
    batch: usize,
    /// Of one image.
    bands: usize,
    height: usize,
    /// Between the images of the batch: in the input, the output and the residual.
    image_bytes: [isize; 3],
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

/// Zero for an absent operand.
fn stride_bytes(image: &Layout, axis: usize) -> isize {
    if image.is_empty() { 0 } else { image.strides[axis] * image.dtype.size() as isize }
}

/// So many rows of one image of the batch.
fn band_of(image: &Layout, rows: usize) -> Layout {
    let mut band = image.clone();
    if !image.is_empty() {
        band.dims[0] = 1;
        band.dims[HEIGHT] = rows;
    }
    band
}

impl Stage<'_> {
    /// The pad that puts the first fresh row's window where it is in the whole image.
    fn pad_above(&self, rows: &Rows) -> isize {
        rows.needed.start as isize - self.conv.window.position(1, rows.fresh.start, 0)
    }

    fn kernel(&self, cpu: Cpu, input: &Layout, residual: &Layout, rows: &Rows) -> Result<Box<dyn Kernel>, Refusal> {
        let mut conv = *self.conv;
        conv.window.pad[1] = self.pad_above(rows);
        let input = band_of(input, rows.needed.len());
        let output = band_of(&self.output, rows.fresh.len());
        let Some(algorithm) = self.algorithm else {
            require!(self.weights.is_empty() && residual.is_empty(), "pooling has weights or a residual");
            return Ok(Box::new(ChannelsLastPool::new(cpu, conv.window, Pooling::Max, &input, &output)?));
        };
        let inputs = [&[input], self.weights, &[band_of(residual, rows.fresh.len())]].concat();
        let mut kernel = None;
        algorithm.build(cpu, &conv, &inputs, &output, Delivery::Keep(&mut kernel))?;
        kernel.ok_or("no kernel was built")
    }
}

impl Chain {
    pub fn new(cpu: Cpu, input: &Layout, stages: &[Stage], residual: &Layout) -> Result<Self, Refusal> {
        let link = |stage: &Stage| Link {
            window: stage.conv.window,
            output: stage.output.clone(),
            weight_bytes: stage.weights.iter().map(|layout| layout.len() * layout.dtype.size()).sum(),
        };
        let links: Vec<_> = stages.iter().map(link).collect();
        let bands = Bands::new(cpu.processor().caches, input, &links)?;
        let last = stages.len() - 1;
        let output = &stages[last].output;
        let absent = Layout::absent();
        require!(*residual == absent || residual.dims == output.dims, "the residual is misshapen");
        let mut weights = Vec::new();
        for (index, Stage { output, weights: own, .. }) in stages.iter().enumerate() {
            require!(index == last || *output == Layout::dense(output.dtype, &output.dims), "a buffer has gaps");
            require!(own.len() <= WEIGHTS, "a stage has too many weights");
            let first = weights.last().map_or(slot::WEIGHTS, |before: &Range<usize>| before.end);
            weights.push(first..first + own.len());
        }

        let mut kernels = Vec::new();
        // What tells the kernels apart. Only the bands at the ends of an image differ much.
        let mut keys = Vec::new();
        let mut buffer_bytes = vec![0; last];
        let mut passes = Vec::new();
        for (band, follows) in (0..2 * bands.count).map(|number| (number / 2, number % 2 == 1)) {
            let all = bands.rows(band, follows);
            let next = bands.rows((band + 1).min(bands.count - 1), true);
            for (index, (stage, rows)) in stages.iter().zip(&all).enumerate() {
                let source = bands.input_of(index);
                let residual = if index == last { residual } else { &absent };
                let key = (index, rows.needed.len(), rows.fresh.len(), stage.pad_above(rows));
                let mut kernel = keys.iter().position(|known| *known == key);
                if kernel.is_none() && !rows.fresh.is_empty() {
                    kernel = Some(kernels.len());
                    kernels.push(stage.kernel(cpu, source, residual, rows)?);
                    keys.push(key);
                }
                let source_top = index.checked_sub(1).map_or(0, |before| all[before].first_held);
                let top = if index == last { 0 } else { rows.first_held };
                let mut kept = 0..0;
                if let Some(bytes) = buffer_bytes.get_mut(index) {
                    let place = |row: usize| (row.clamp(top, rows.fresh.end) - top) * row_bytes(&stage.output);
                    *bytes = place(rows.fresh.end).max(*bytes);
                    kept = place(next[index].first_held)..place(rows.fresh.end);
                }
                passes.push(Pass {
                    kernel,
                    source: (rows.needed.start - source_top) as isize * stride_bytes(source, HEIGHT),
                    target: (rows.fresh.start - top) as isize * stride_bytes(&stage.output, HEIGHT),
                    residual: rows.fresh.start as isize * stride_bytes(residual, HEIGHT),
                    kept,
                });
            }
        }

        let mut layout = ScratchLayout::default();
        Ok(Self {
            inner: layout.take(kernels.iter().map(|kernel| kernel.scratch_bytes()).max().unwrap_or(0)),
            buffers: buffer_bytes.into_iter().map(|bytes| layout.take(bytes)).collect(),
            scratch_bytes: layout.bytes(),
            kernels,
            passes,
            weights,
            batch: input.dims[0],
            bands: bands.count,
            height: bands.height(),
            image_bytes: [input, output, residual].map(|image| stride_bytes(image, 0)),
        })
    }

    /// Bands are numbered through the batch.
    ///
    /// # Safety
    /// As for `Kernel::run`, with a worker's scratch, and no other task has these bands.
    unsafe fn compute(&self, inputs: &[Address], output: Address, bands: Range<usize>, alone: Alone) {
        let scratch = alone.scratch;
        let alone = Alone { scratch: Address(self.inner.within(scratch).run(0, 0)), ..alone };
        let buffer = |stage: usize| self.buffers.get(stage).map(|part| Address(part.within(scratch).run(0, 0)));
        for number in bands.clone() {
            let image = (number / self.bands) as isize;
            let variant = 2 * (number % self.bands) + usize::from(number > bands.start);
            let passes = &self.passes[variant * self.weights.len()..][..self.weights.len()];
            let [mut source, output, residual] = [inputs[0], output, inputs[inputs.len() - 1]];
            source = source.skip(image * self.image_bytes[0]);
            for (stage, (pass, weights)) in passes.iter().zip(&self.weights).enumerate() {
                let target = buffer(stage).unwrap_or(output.skip(image * self.image_bytes[1]));
                let mut operands = [source.skip(pass.source); slot::COUNT];
                operands[slot::WEIGHTS..][..weights.len()].copy_from_slice(&inputs[weights.clone()]);
                operands[slot::RESIDUAL] = residual.skip(image * self.image_bytes[2] + pass.residual);
                if let Some(kernel) = pass.kernel {
                    // SAFETY: it was built for these rows. `Bands::needed` keeps them within the input, `share` within
                    // the output, and `new` gave each buffer room for the most that it holds. None of these kernels
                    // has a finding or a fault.
                    let _ = unsafe { self.kernels[kernel].run(&operands, target.skip(pass.target), &alone) };
                }
                source = target;
            }
            for (part, pass) in self.buffers.iter().zip(passes).filter(|_| number + 1 < bands.end) {
                let start = part.within(scratch).run(0, pass.kept.end);
                // SAFETY: `kept` ends with the rows that the buffer holds.
                unsafe { start.copy_from(start.add(pass.kept.start), pass.kept.len()) };
            }
        }
    }
}

impl Kernel for Chain {
    fn name(&self) -> &'static str {
        "chain"
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        let bands = self.batch * self.bands;
        let threads = workers.threads();
        let each = if threads == 1 { 1 } else { self.batch * self.height / (threads * TASK_ROWS) };
        let tasks = bands.min(threads * each.clamp(1, TASKS_PER_THREAD));
        let find_core = workers.core_finder();
        // SAFETY: `run`'s contract; `share` gives tasks separate bands.
        workers.each(tasks, &|task, scratch| unsafe {
            self.compute(inputs, output, share(bands, tasks, task), Alone { scratch, find_core });
        });
        Ok(None)
    }
}
