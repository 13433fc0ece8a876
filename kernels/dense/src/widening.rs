//! Float16 convolution on processors that compute in float32 alone. Converting in the inner loop would take a fifth
//! of its time, so each block of pixels and each slice of weights is converted once, into scratch.

use std::ptr::null;

use edge_kernels_base::block::Block;
use edge_kernels_base::nest::piece;
use edge_kernels_base::{Address, Kernel, Outcome, Workers};
use edge_kernels_elementwise::convert::copy_run;
use edge_kernels_elementwise::epilogue::{Finish, Registers};
use edge_kernels_gemm::SLICE_VALUES;
use edge_kernels_gemm::tile::FloatProduct;
use edge_simd::Cpu;
use edge_simd::narrow::{Halves, Narrow};
use edge_vocabulary::{DType, Epilogue, Layout, Panels, Refusal, Window, slot};
use half::f16;

use super::blocks::{Blocks, Outside, Task, has_padding};

/// Its operands are those of [`Conv`](super::Conv), in float16.
pub struct WideningConv {
    cpu: Cpu,
    blocks: Blocks,
    finish: Finish,
    has_padding: bool,
}

impl WideningConv {
    pub fn new(
        cpu: Cpu,
        window: Window,
        groups: usize,
        epilogue: Epilogue,
        inputs: &[Layout],
        output: &Layout,
    ) -> Result<Self, Refusal> {
        let blocks = Blocks::new(cpu, window, groups, DType::F16, inputs, output)?;
        require!(cpu.set().widens(blocks.geometry.float_type()?), "this processor computes in the operands' type");
        let finish = Finish::for_floats(cpu, epilogue, inputs, output, Registers::Nothing)?;
        let row_bytes = size_of::<f32>() * blocks.panels.depth / 2;
        Ok(Self { cpu, blocks: blocks.fitted(cpu, row_bytes), finish, has_padding: has_padding(inputs)? })
    }

    /// # Safety
    /// As for `Kernel::run`, with one of the blocks' tasks.
    #[inline(always)]
    unsafe fn compute<S: Narrow>(&self, s: S, inputs: &[Address], output: Address, task: &Task) {
        let Self { blocks, finish, .. } = self;
        let rows = task.pixels.len();
        let Panels { depth, width, .. } = blocks.panels;
        let slice = task.scratch.at::<f32>(0);
        let slice_depth = depth.div_ceil(depth.div_ceil(SLICE_VALUES / width)).next_multiple_of(4);
        // SAFETY: `scratch_bytes` counts these areas; slices and columns stay within the panel.
        unsafe {
            let bias = slice.add(SLICE_VALUES);
            let sums = bias.add(width);
            let sources = sums.add(rows * width).cast::<*mut f32>();
            let targets = sources.add(rows);
            let staged = sources.add(2 * rows).cast::<f32>();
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

impl Kernel for WideningConv {
    fn name(&self) -> &'static str {
        "widening-gemm"
    }

    fn scratch_bytes(&self) -> usize {
        let Blocks { rows, panels: Panels { depth, width, .. }, .. } = self.blocks;
        let floats = SLICE_VALUES + width + rows * (width + depth);
        self.blocks.scratch_bytes() + floats * size_of::<f32>() + 2 * rows * size_of::<usize>()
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
