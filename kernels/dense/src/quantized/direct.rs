//! Each block of pixels is laid out as rows in the form that the processor multiplies, unless it lies so already.

use edge_kernels_base::algorithm::{Algorithm, ConvCall, ConvShape};
use edge_kernels_base::{Address, Kernel, Outcome, Part, ScratchLayout, Workers, cost};
use edge_kernels_elementwise::epilogue::finish_integers;
use edge_kernels_gemm::dot::{ByteDot, IntegerProduct, MAX_SUMS};
use edge_simd::Cpu;
use edge_vocabulary::{KernelSet, Panels, Processor, Quantization, Refusal, Window, slot};

use super::requantizer::Requantizer;
use super::starting_sums;
use crate::blocks::{Blocking, Blocks, Outside, PANELS, Tables, Task, for_any_strides, is_packed};

pub static INTEGER_DIRECT: Algorithm = Algorithm {
    name: "integer direct",
    weights: &PANELS,
    supports: |_, shape| shape.has_bytes_last(),
    cost: |processor, shape| cost::product_by_groups(processor.kernels, shape),
    scratch_bound: |processor, shape| for_any_strides(|packed| Scratch::new(&blocking(processor, shape, packed)).bytes),
    suits_bands: true,
    construct: |call, delivery| IntegerDirect::new(call).map(|kernel| delivery.send(kernel)),
};

fn blocking(processor: Processor, shape: &ConvShape, is_packed: bool) -> Blocking {
    let blocking = Blocking::new(processor.kernels, shape, is_packed);
    blocking.fitted(processor.caches, blocking.panels.depth)
}

/// Between staged rows. Rows that are a multiple of 4 KiB apart would share a few cache sets.
fn stride(depth: usize) -> usize {
    if depth < 256 { depth } else { depth.next_multiple_of(64) | 64 }
}

struct Scratch {
    tables: Tables,
    sums: Part<i32>,
    /// Of each pixel's inputs, for weights with a zero point.
    row_sums: Part<i32>,
    /// Shorts are the widest form that a processor multiplies.
    staged: Part<i16>,
    bytes: usize,
}

impl Scratch {
    fn new(blocking: &Blocking) -> Self {
        let mut layout = ScratchLayout::default();
        Self {
            tables: blocking.tables(&mut layout),
            sums: layout.take(MAX_SUMS),
            row_sums: layout.take(blocking.rows),
            staged: layout.take(blocking.rows * stride(blocking.panels.depth)),
            bytes: layout.bytes(),
        }
    }
}

/// Weights are [`Panels`] of int8. The bias has three rows of int32: what each sum starts from, the input's zero
/// point allowed for; the sum of each channel's stored weights; and their zero point. The output is bytes or floats.
/// A residual that is added first may be the output itself.
struct IntegerDirect {
    cpu: Cpu,
    blocks: Blocks,
    scratch: Scratch,
    requantizer: Requantizer,
    quantization: Quantization,
    in_place: bool,
}

impl IntegerDirect {
    fn new(call: &ConvCall) -> Result<Self, Refusal> {
        let &ConvCall { cpu, conv, inputs, output, .. } = call;
        let quantization = conv.quantization.ok_or("the convolution is not an integer one")?;
        let blocking = blocking(cpu.processor(), &call.shape, is_packed(call));
        let scratch = Scratch::new(&blocking);
        let blocks = Blocks::new(call, blocking, scratch.tables)?;
        let finish = finish_integers(cpu, conv.epilogue, quantization.scaling, 3, inputs, output)?;
        let geometry = &blocks.geometry;
        let in_place = matches!(cpu.set(), KernelSet::Avx512Vnni | KernelSet::Portable)
            && conv.window == Window::POINT
            && geometry.input.size == geometry.output.size
            && geometry.input.lines() == 1
            && blocks.runs.length == blocks.panels.depth;
        Ok(Self { cpu, blocks, scratch, requantizer: Requantizer::new(cpu, finish), quantization, in_place })
    }

    /// Lays out one group's rows, and returns the first and their stride.
    ///
    /// # Safety
    /// As for `compute`, and `rows` has room for the task's pixels.
    #[inline(always)]
    unsafe fn stage<D: ByteDot>(
        &self,
        dot: D,
        task: &Task,
        channel: usize,
        rows: *mut D::Input,
    ) -> (*const D::Input, isize) {
        let blocks = &self.blocks;
        if self.in_place {
            // SAFETY: the table has the first pixel; `new` checked that `D::Input` is a plain byte.
            return (unsafe { (*task.table).add(channel) }.cast(), blocks.geometry.input.pixel_stride());
        }
        // SAFETY: the caller's contract; each arm's piece is no longer than a run.
        unsafe {
            match blocks.runs.length {
                64.. => self.stage_in_pieces::<D, 64>(dot, task, channel, rows),
                16.. => self.stage_in_pieces::<D, 16>(dot, task, channel, rows),
                8.. => self.stage_in_pieces::<D, 8>(dot, task, channel, rows),
                4.. => self.stage_in_pieces::<D, 4>(dot, task, channel, rows),
                _ => self.stage_in_pieces::<D, 1>(dot, task, channel, rows),
            }
        }
        (rows, stride(blocks.panels.depth) as isize)
    }

    /// # Safety
    /// As for `stage`, and a run has at least `BYTES`.
    #[inline(always)]
    unsafe fn stage_in_pieces<D: ByteDot, const BYTES: usize>(
        &self,
        dot: D,
        task: &Task,
        channel: usize,
        rows: *mut D::Input,
    ) {
        let blocks = &self.blocks;
        let last = blocks.runs.length - BYTES;
        let stride = stride(blocks.panels.depth);
        dot.enter(
            #[inline(always)]
            // SAFETY: no piece starts after `last`, so each lies within its run. The last overlaps the one before it.
            move || unsafe {
                blocks.stage(
                    task,
                    channel,
                    rows,
                    stride,
                    #[inline(always)]
                    |from: *const u8, to| {
                        let mut at = 0;
                        while at < last {
                            dot.convert::<BYTES>(from.add(at), to.add(at));
                            at += BYTES;
                        }
                        dot.convert::<BYTES>(from.add(last), to.add(last));
                    },
                )
            },
        )
    }

    /// # Safety
    /// As for `Kernel::run`, with one of the blocks' tasks.
    unsafe fn compute<D: ByteDot>(&self, dot: D, inputs: &[Address], output: Address, task: &Task) {
        let blocks = &self.blocks;
        let rows = task.pixels.len();
        let core = task.core;
        let Panels { depth, width, .. } = blocks.panels;
        let features = blocks.geometry.output.channels;
        let sums = self.scratch.sums.within(task.scratch).run(0, MAX_SUMS);
        let row_sums = self.scratch.row_sums.within(task.scratch).run(0, rows);
        let staged = self.scratch.staged.within(task.scratch).run(0, rows * stride(depth));
        let bias = inputs[slot::BIAS].at::<i32>(0);
        // SAFETY: the parts have the lengths just named, since `Blocks::each` makes no task longer than a block, and
        // `finish_integers` checked the bias's three rows. The weights that pad the depth are zero, so any bytes may
        // meet them.
        unsafe {
            for (own, input_channel) in blocks.groups(task) {
                let (source, stride) = self.stage(dot, task, input_channel, staged.cast());
                if self.quantization.asymmetric {
                    let length = blocks.runs.count * blocks.runs.length;
                    add_up_rows(source, stride, length, D::OFFSET, std::slice::from_raw_parts_mut(row_sums, rows));
                }
                let all = blocks.channels(&own);
                for (panel, first) in own.zip(all.clone().step_by(width)) {
                    let channels = first..all.end.min(first + width);
                    let start = starting_sums(bias, features, channels.clone(), D::OFFSET);
                    let weights = inputs[slot::WEIGHTS].at::<i8>((panel * depth * width) as isize).cast_const();
                    let upcoming = weights.wrapping_add(depth * width);
                    let columns = channels.len();
                    let product = IntegerProduct {
                        core,
                        rows,
                        source,
                        stride,
                        depth,
                        weights,
                        upcoming,
                        columns,
                        start: &start,
                        sums,
                    };
                    let bytes = self.requantizer.as_byte_rows(inputs, output, task.pixels.start, first);
                    if bytes.is_some_and(|bytes| !self.quantization.asymmetric && product.run_to_bytes(dot, bytes)) {
                        continue;
                    }
                    product.run(dot, &|top, count, sums_stride| {
                        if self.quantization.asymmetric {
                            let zeros = std::slice::from_raw_parts(bias.add(2 * features + first), columns);
                            take_off_zeros(
                                sums,
                                sums_stride,
                                std::slice::from_raw_parts(row_sums.add(top), count),
                                zeros,
                            );
                        }
                        let pixels = task.pixels.start + top..task.pixels.start + top + count;
                        self.requantizer.apply(inputs, output, sums, pixels, channels.clone());
                    });
                }
            }
        }
    }
}

/// Of the bytes that the rows were staged from, before `offset` was taken off each.
///
/// # Safety
/// There is a row of `length` values for each sum, `stride` apart.
#[inline(never)]
unsafe fn add_up_rows<T: Copy + Into<i32>>(
    source: *const T,
    stride: isize,
    length: usize,
    offset: i32,
    sums: &mut [i32],
) {
    for (row, sum) in sums.iter_mut().enumerate() {
        // SAFETY: `row` is below the number of sums.
        let values = unsafe { std::slice::from_raw_parts(source.offset(row as isize * stride), length) };
        *sum = values.iter().fold(0i32, |sum, &value| sum.wrapping_add(value.into() + offset));
    }
}

/// Takes what the weights' zero points have added off the sums.
///
/// # Safety
/// `sums` has a row for each of `row_sums`, `stride` apart, with a column for each of `zeros`.
#[inline(never)]
unsafe fn take_off_zeros(sums: *mut i32, stride: usize, row_sums: &[i32], zeros: &[i32]) {
    for (row, &row_sum) in row_sums.iter().enumerate() {
        // SAFETY: `row` is below the number of row sums.
        let own = unsafe { std::slice::from_raw_parts_mut(sums.add(row * stride), zeros.len()) };
        for (sum, &zero) in own.iter_mut().zip(zeros) {
            *sum = sum.wrapping_sub(row_sum.wrapping_mul(zero));
        }
    }
}

impl Kernel for IntegerDirect {
    fn name(&self) -> &'static str {
        with_dot!(self.cpu, self.quantization.narrow_weights, dot => dot.name())
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch.bytes
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        let Quantization { input_zero, narrow_weights, .. } = self.quantization;
        // SAFETY: `run`'s contract.
        unsafe {
            self.blocks.each(
                workers,
                self.cpu.set().tile_rows(),
                inputs[slot::INPUT],
                Outside::Byte(input_zero),
                &|task| {
                    with_dot!(self.cpu, narrow_weights, dot => self.compute(dot, inputs, output, task));
                },
            );
        }
        Ok(None)
    }
}
