//! Float16 convolution on processors that compute in float32 alone. Converting in the inner loop would take a fifth
//! of its time, so each block of pixels and each slice of weights is converted once, into scratch.

use std::ptr::null;

use edge_kernels_base::algorithm::{Algorithm, ConvCall, ConvShape};
use edge_kernels_base::block::Block;
use edge_kernels_base::nest::piece;
use edge_kernels_base::{Address, Kernel, Outcome, Part, ScratchLayout, Workers, cost};
use edge_kernels_elementwise::convert::copy_run;
use edge_kernels_elementwise::epilogue::{Finish, Registers};
use edge_kernels_gemm::SLICE_VALUES;
use edge_kernels_gemm::tile::FloatProduct;
use edge_simd::Cpu;
use edge_simd::narrow::{Halves, Narrow};
use edge_vocabulary::{Panels, Processor, Refusal, slot};
use half::f16;

use super::blocks::{Blocking, Blocks, Outside, PANELS, Tables, Task, for_any_strides, has_padding, is_packed};

pub static WIDENING: Algorithm = Algorithm {
    name: "widening",
    weights: &PANELS,
    supports: |set, shape| shape.has_floats_last() && set.widens(shape.dtype),
    cost: |processor, shape| cost::product_by_groups(processor.kernels, shape),
    scratch_bound: |processor, shape| for_any_strides(|packed| Scratch::new(&blocking(processor, shape, packed)).bytes),
    suits_bands: true,
    construct: |call, delivery| Widening::new(call).map(|kernel| delivery.send(kernel)),
};

fn blocking(processor: Processor, shape: &ConvShape, is_packed: bool) -> Blocking {
    Blocking::new(processor.kernels, shape, is_packed).fitted(processor.caches, size_of::<f32>() * shape.depth() / 2)
}

struct Scratch {
    tables: Tables,
    /// Of a panel's weights.
    slice: Part<f32>,
    bias: Part<f32>,
    /// Pixels by a panel's columns, and the address of each row.
    sums: Part<f32>,
    targets: Part<*mut f32>,
    /// Pixels by depth, and the address of each row.
    staged: Part<f32>,
    sources: Part<*mut f32>,
    bytes: usize,
}

impl Scratch {
    fn new(blocking: &Blocking) -> Self {
        let Blocking { rows, panels, .. } = *blocking;
        let mut layout = ScratchLayout::default();
        Self {
            tables: blocking.tables(&mut layout),
            slice: layout.take(SLICE_VALUES),
            bias: layout.take(panels.width),
            sums: layout.take(rows * panels.width),
            targets: layout.take(rows),
            staged: layout.take(rows * panels.depth),
            sources: layout.take(rows),
            bytes: layout.bytes(),
        }
    }
}

/// Operands are those of the direct algorithm, in float16.
struct Widening {
    cpu: Cpu,
    blocks: Blocks,
    scratch: Scratch,
    finish: Finish,
    has_padding: bool,
}

impl Widening {
    fn new(call: &ConvCall) -> Result<Self, Refusal> {
        let &ConvCall { cpu, conv, inputs, output, .. } = call;
        let blocking = blocking(cpu.processor(), &call.shape, is_packed(call));
        let scratch = Scratch::new(&blocking);
        let blocks = Blocks::new(call, blocking, scratch.tables)?;
        blocks.geometry.float_type()?;
        let finish = Finish::for_floats(cpu, conv.epilogue, inputs, output, Registers::Nothing)?;
        Ok(Self { cpu, blocks, scratch, finish, has_padding: has_padding(inputs)? })
    }

    /// # Safety
    /// As for `Kernel::run`, with one of the blocks' tasks.
    #[inline(always)]
    unsafe fn compute<S: Narrow>(&self, s: S, inputs: &[Address], output: Address, task: &Task) {
        let Self { blocks, finish, .. } = self;
        let rows = task.pixels.len();
        let Panels { depth, width, .. } = blocks.panels;
        let slice_depth = depth.div_ceil(depth.div_ceil(SLICE_VALUES / width)).next_multiple_of(4);
        let slice = self.scratch.slice.within(task.scratch).run(0, slice_depth * width);
        let bias = self.scratch.bias.within(task.scratch).run(0, width);
        let sums = self.scratch.sums.within(task.scratch).run(0, rows * width);
        let targets = self.scratch.targets.within(task.scratch).run(0, rows);
        let staged = self.scratch.staged.within(task.scratch).run(0, rows * depth);
        let sources = self.scratch.sources.within(task.scratch).run(0, rows);
        // SAFETY: the parts have the lengths just named, since `Blocks::each` makes no task longer than a block.
        // `piece` keeps a slice within its panel, and `Blocks::channels` the columns within their group.
        unsafe {
            for row in 0..rows {
                *sources.add(row) = staged.add(row * depth);
                *targets.add(row) = sums.add(row * width);
            }
            for (own, input_channel) in blocks.groups(task) {
                let length = blocks.runs.length;
                blocks.stage(
                    task,
                    input_channel,
                    staged,
                    depth,
                    #[inline(always)]
                    |from, to| copy_run(Halves(s), s, from, to, length),
                );
                for panel in own {
                    let channels = blocks.channels(&(panel..panel + 1));
                    if finish.has_bias {
                        copy_run(Halves(s), s, inputs[slot::BIAS].at(channels.start as isize), bias, channels.len());
                    }
                    for part in (0..depth.div_ceil(slice_depth)).map(|index| piece(index, slice_depth, depth)) {
                        let weights = inputs[slot::WEIGHTS].at::<f16>(((panel * depth + part.start) * width) as isize);
                        copy_run(Halves(s), s, weights, slice, part.len() * width);
                        let product = FloatProduct {
                            core: task.core,
                            zeros: null(),
                            rows,
                            sources: sources.cast(),
                            table_stride: 0,
                            source_offset: part.start,
                            runs: 1,
                            run_length: part.len(),
                            weights: slice,
                            upcoming: weights.wrapping_add(part.len() * width).cast(),
                            columns: channels.len(),
                            bias: if part.start == 0 && finish.has_bias { bias } else { null() },
                            addends: if part.start == 0 { null() } else { targets.cast() },
                            targets,
                            target_offset: 0,
                            clamp: None,
                        };
                        product.run(s);
                    }
                    finish.complete(inputs, output, Block::rows(sums, width as isize), task.pixels.clone(), channels);
                }
            }
        }
    }
}

impl Kernel for Widening {
    fn name(&self) -> &'static str {
        "widening-gemm"
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch.bytes
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        let outside = Outside::of(self.has_padding, inputs);
        // SAFETY: `run`'s contract.
        unsafe {
            self.blocks.each(workers, self.cpu.set().tile_rows(), inputs[slot::INPUT], outside, &|task| {
                with_simd!(self.cpu, s => self.compute(s, inputs, output, task));
            });
        }
        Ok(None)
    }
}
