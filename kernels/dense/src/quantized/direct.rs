//! Each block of pixels is laid out as rows in the form that the processor multiplies, unless it lies so already.

use edge_kernels_base::{Address, Kernel, Outcome, Workers};
use edge_kernels_elementwise::epilogue::finish_integers;
use edge_kernels_gemm::dot::{ByteDot, IntegerProduct, MAX_SUMS};
use edge_simd::Cpu;
use edge_vocabulary::{DType, Epilogue, KernelSet, Layout, Panels, Quantization, Refusal, Window, slot};

use super::requantizer::Requantizer;
use super::starting_sums;
use crate::blocks::{Blocks, Outside, Task};

/// Weights are [`Panels`] of int8. The bias has three rows of int32: what each sum starts from, the input's zero
/// point allowed for; the sum of each channel's stored weights; and their zero point. The output is bytes or floats.
/// A residual that is added first may be the output itself.
pub struct QuantizedConv {
    cpu: Cpu,
    blocks: Blocks,
    requantizer: Requantizer,
    quantization: Quantization,
    in_place: bool,
}

impl QuantizedConv {
    pub fn new(
        cpu: Cpu,
        (window, groups): (Window, usize),
        epilogue: Epilogue,
        quantization: Quantization,
        inputs: &[Layout],
        output: &Layout,
    ) -> Result<Self, Refusal> {
        let blocks = Blocks::new(cpu, window, groups, DType::I8, inputs, output)?;
        let finish = finish_integers(cpu, epilogue, quantization.scaling, 3, inputs, output)?;
        let geometry = &blocks.geometry;
        let depth = blocks.panels.depth;
        let in_place = matches!(cpu.set(), KernelSet::Avx512Vnni | KernelSet::Portable)
            && window == Window::POINT
            && geometry.input.size == geometry.output.size
            && geometry.input.lines() == 1
            && blocks.runs.length == depth;
        Ok(Self {
            cpu,
            blocks: blocks.fitted(cpu, depth),
            requantizer: Requantizer::new(cpu, finish),
            quantization,
            in_place,
        })
    }

    /// Rows that are a multiple of 4 KiB apart would share a few cache sets.
    fn stride(&self) -> usize {
        let depth = self.blocks.panels.depth;
        if depth < 256 { depth } else { depth.next_multiple_of(64) | 64 }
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
        let length = self.blocks.runs.length;
        let stride = self.stride();
        if self.in_place {
            // SAFETY: the table has the first pixel; `new` checked that `D::Input` is a plain byte.
            return (unsafe { (*task.table).add(channel) }.cast(), blocks.geometry.input.pixel_stride());
        }
        macro_rules! in_pieces {
            ($bytes:literal) => {
                dot.enter(
                    #[inline(always)]
                    // SAFETY: each piece lies within a run, the last overlapping the one before it.
                    move || unsafe {
                        blocks.stage(
                            task,
                            channel,
                            rows,
                            stride,
                            #[inline(always)]
                            |from: *const u8, to| {
                                let mut at = 0;
                                while at < length - $bytes {
                                    convert::<D, $bytes>(from.add(at), to.add(at));
                                    at += $bytes;
                                }
                                convert::<D, $bytes>(from.add(length - $bytes), to.add(length - $bytes));
                            },
                        )
                    },
                )
            };
        }
        match length {
            64.. => in_pieces!(64),
            16.. => in_pieces!(16),
            8.. => in_pieces!(8),
            4.. => in_pieces!(4),
            _ => in_pieces!(1),
        }
        (rows, stride as isize)
    }

    /// # Safety
    /// As for `Kernel::run`, with one of the blocks' tasks.
    unsafe fn compute<D: ByteDot>(&self, dot: D, inputs: &[Address], output: Address, task: &Task) {
        let blocks = &self.blocks;
        let rows = task.pixels.len();
        let Panels { depth, width, .. } = blocks.panels;
        let features = blocks.geometry.output.channels;
        // SAFETY: `scratch_bytes` counts these areas. The weights that pad the depth are zero, so any bytes may meet them.
        unsafe {
            let sums = task.scratch.at::<i32>(0);
            let bias = inputs[slot::BIAS].at::<i32>(0);
            let row_sums = sums.add(MAX_SUMS);
            for (own, input_channel) in blocks.groups(task) {
                let (source, stride) =
                    self.stage(dot, task, input_channel, row_sums.add(blocks.rows.next_multiple_of(16)).cast());
                for row in (0..rows).filter(|_| self.quantization.asymmetric) {
                    let values = std::slice::from_raw_parts(
                        source.offset(row as isize * stride),
                        blocks.runs.count * blocks.runs.length,
                    );
                    *row_sums.add(row) =
                        values.iter().fold(0i32, |sum, &value| sum.wrapping_add(value.into() + D::OFFSET));
                }
                let all = blocks.channels(&own);
                for (panel, first) in own.zip(all.clone().step_by(width)) {
                    let channels = first..all.end.min(first + width);
                    let start = starting_sums(bias, features, channels.clone(), D::OFFSET);
                    let weights = inputs[slot::WEIGHTS].at::<i8>((panel * depth * width) as isize).cast_const();
                    let upcoming = weights.wrapping_add(depth * width);
                    let columns = channels.len();
                    let product =
                        IntegerProduct { rows, source, stride, depth, weights, upcoming, columns, start: &start, sums };
                    product.run(dot, &|top, count, sums_stride| {
                        for row in (0..count).filter(|_| self.quantization.asymmetric) {
                            for (column, channel) in channels.clone().enumerate() {
                                let sum = sums.add(row * sums_stride + column);
                                *sum = (*sum).wrapping_sub(
                                    (*row_sums.add(top + row)).wrapping_mul(*bias.add(2 * features + channel)),
                                );
                            }
                        }
                        let pixels = task.pixels.start + top..task.pixels.start + top + count;
                        self.requantizer.apply(inputs, output, sums, pixels, channels.clone());
                    });
                }
            }
        }
    }
}

/// # Safety
/// Both addresses are valid for `N` values.
#[inline(always)]
unsafe fn convert<D: ByteDot, const N: usize>(source: *const u8, target: *mut D::Input) {
    // SAFETY: the caller's contract.
    unsafe {
        let bytes = source.cast::<[u8; N]>().read();
        for at in 0..N {
            *target.add(at) = D::input(bytes[at]);
        }
    }
}

impl Kernel for QuantizedConv {
    fn name(&self) -> &'static str {
        with_dot!(self.cpu, self.quantization.narrow_weights, dot => dot.name())
    }

    fn scratch_bytes(&self) -> usize {
        // Rows that lie in place at their capacity may have gaps at a smaller count, so there is always room to stage.
        let rows = self.blocks.rows;
        self.blocks.scratch_bytes()
            + (MAX_SUMS + rows.next_multiple_of(16)) * size_of::<i32>()
            + rows * self.stride() * size_of::<i16>()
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
