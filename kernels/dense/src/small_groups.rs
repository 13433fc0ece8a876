//! Convolution whose groups are too small to fill a vector, as in ResNeXt.
//!
//! A vector holds several groups. Each lane's input is multiplied, where it lies, by its weight for the output in lane
//! `lane ^ distance`, with one sum for each distance. Only the finished sums cross lanes.

use std::ops::Range;

use edge_kernels_base::algorithm::{Algorithm, ConvCall, ConvShape};
use edge_kernels_base::{Address, Kernel, Outcome, Part, ScratchLayout, Workers, cost};
use edge_kernels_elementwise::epilogue::{Finish, Registers};
use edge_simd::{Arithmetic, Cpu, Simd, Vector};
use edge_vocabulary::{DType, KernelSet, Panels, Refusal, slot};

use super::blocks::{Blocking, Blocks, Destinations, Outside, PANELS, Tables, Task, has_padding};

/// The sums that a pixel has in registers at once.
const DISTANCES: usize = 4;

pub static SMALL_GROUPS: Algorithm = Algorithm {
    name: "small groups",
    weights: &PANELS,
    supports,
    cost: |processor, shape| cost::defined(processor.kernels, shape),
    scratch_bound: |processor, shape| Scratch::new(processor.kernels, &blocking(processor.kernels, shape)).bytes,
    suits_bands: true,
    construct: |call, delivery| SmallGroups::new(call).map(|kernel| delivery.send(kernel)),
};

fn supports(set: KernelSet, shape: &ConvShape) -> bool {
    let size = shape.outputs;
    shape.dtype == DType::F32
        && !shape.on_planes
        && shape.groups > 1
        && shape.inputs == size
        && shape.channels().is_multiple_of(set.lanes())
        && (size == DISTANCES || (size == 2 * DISTANCES && size < set.lanes()))
}

/// Each block rearranges the weights anew, so blocks are as long as they can be. Groups make each tap a run.
fn blocking(set: KernelSet, shape: &ConvShape) -> Blocking {
    Blocking::new(set, shape, false)
}

struct Scratch {
    tables: Tables,
    /// Those of one vector of channels.
    weights: Part<f32>,
    destinations: Destinations,
    bytes: usize,
}

impl Scratch {
    fn new(set: KernelSet, blocking: &Blocking) -> Self {
        let mut layout = ScratchLayout::default();
        Self {
            tables: blocking.tables(&mut layout),
            weights: layout.take(blocking.panels.depth * set.lanes()),
            destinations: Destinations::take(&mut layout, blocking),
            bytes: layout.bytes(),
        }
    }
}

/// Operands are those of the direct algorithm, in float32.
struct SmallGroups {
    cpu: Cpu,
    blocks: Blocks,
    scratch: Scratch,
    finish: Finish,
    has_padding: bool,
}

impl SmallGroups {
    fn new(call: &ConvCall) -> Result<Self, Refusal> {
        let &ConvCall { cpu, conv, inputs, output, .. } = call;
        let blocking = blocking(cpu.set(), &call.shape);
        let scratch = Scratch::new(cpu.set(), &blocking);
        let blocks = Blocks::new(call, blocking, scratch.tables)?;
        blocks.geometry.float_type()?;
        let finish = Finish::for_floats(cpu, conv.epilogue, inputs, output, Registers::AddAndClamp)?;
        Ok(Self { cpu, blocks, scratch, finish, has_padding: has_padding(inputs)? })
    }

    /// The task that has a vector's first channel takes all of it.
    fn channels(&self, task: &Task) -> Range<usize> {
        let own = self.blocks.channels(&task.panels);
        let lanes = self.cpu.set().lanes();
        own.start.next_multiple_of(lanes)..own.end.next_multiple_of(lanes)
    }

    /// Writes the weights of the vector at `channel` as `[tap][distance][lane]`.
    ///
    /// # Safety
    /// `panels` are the layer's weights, and `target` has room for a vector for each step of their depth.
    #[inline(always)]
    unsafe fn rearrange<S: Simd>(&self, panels: Address, channel: usize, target: *mut f32) {
        let Panels { columns: size, depth, width, .. } = self.blocks.panels;
        for lane in 0..S::LANES {
            let group = (channel + lane) >> size.ilog2();
            let input = lane & (size - 1);
            for first in (0..self.blocks.runs.count).map(|tap| tap * size) {
                let outputs = panels.at::<f32>(((group * depth + first + input) * width) as isize);
                for distance in 0..size {
                    // SAFETY: `first + distance` is below the depth. `supports` makes the size a power of two, so
                    // `input ^ distance` is an output of the group.
                    unsafe { *target.add((first + distance) * S::LANES + lane) = *outputs.add(input ^ distance) };
                }
            }
        }
    }

    /// # Safety
    /// As for `Kernel::run`, with one of the blocks' tasks.
    #[inline(always)]
    unsafe fn compute<S: Simd>(&self, s: S, inputs: &[Address], output: Address, task: &Task) {
        // SAFETY: the same contract.
        unsafe {
            match const { S::TILE_ROWS * S::PANEL_VECTORS / DISTANCES } {
                5.. => self.tiles::<S, 5>(s, inputs, output, task),
                _ => self.tiles::<S, 3>(s, inputs, output, task),
            }
        }
    }

    /// # Safety
    /// As for `compute`.
    #[inline(always)]
    unsafe fn tiles<S: Simd, const PIXELS: usize>(&self, s: S, inputs: &[Address], output: Address, task: &Task) {
        let Self { blocks, finish, .. } = self;
        let rows = task.pixels.len();
        let size = blocks.panels.columns;
        let weights = self.scratch.weights.within(task.scratch).run(0, blocks.panels.depth * S::LANES);
        let (low, high) = finish.clamp.unwrap_or((f32::NEG_INFINITY, f32::INFINITY));
        // SAFETY: `supports` makes the channels whole vectors, and `row` keeps to the task's pixels, which the tables
        // have: the last stands in for any that a tile lacks. `(tap * size + first + at)` is below the depth.
        unsafe {
            let (targets, residuals) = self.scratch.destinations.locate::<f32>(finish, inputs, output, task);
            for channel in self.channels(task).step_by(S::LANES) {
                self.rearrange::<S>(inputs[slot::WEIGHTS], channel, weights);
                let bias = if finish.has_bias { s.load(inputs[slot::BIAS].at(channel as isize)) } else { s.splat(0.0) };
                for top in (0..rows).step_by(PIXELS) {
                    let mut totals = [bias; PIXELS];
                    let row = |pixel: usize| (top + pixel).min(rows - 1);
                    if finish.residual_in_registers {
                        for pixel in 0..PIXELS {
                            totals[pixel] = bias + s.load((*residuals.add(row(pixel))).add(channel));
                        }
                    }
                    for first in (0..size).step_by(DISTANCES) {
                        let mut sums = [[s.splat(0.0); DISTANCES]; PIXELS];
                        for tap in 0..blocks.runs.count {
                            let sources = task.table.add(tap * rows);
                            let weights = weights.add((tap * size + first) * S::LANES);
                            for pixel in 0..PIXELS {
                                let values = s.load((*sources.add(row(pixel))).cast::<f32>().add(channel));
                                for at in 0..DISTANCES {
                                    sums[pixel][at] =
                                        values.mul_add(s.load(weights.add(at * S::LANES)), sums[pixel][at]);
                                }
                            }
                        }
                        for pixel in 0..PIXELS {
                            for at in 0..DISTANCES {
                                totals[pixel] = totals[pixel] + sums[pixel][at].exchange(first + at);
                            }
                        }
                    }
                    for pixel in 0..PIXELS {
                        let result = totals[pixel].at_least(s.splat(low)).at_most(s.splat(high));
                        s.store(result, (*targets.add(row(pixel))).add(channel));
                    }
                }
            }
        }
    }
}

impl Kernel for SmallGroups {
    fn name(&self) -> &'static str {
        "small-groups"
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch.bytes
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        let outside = Outside::of(self.has_padding, inputs);
        // SAFETY: `run`'s contract; tasks have separate pixels or separate vectors of channels.
        unsafe {
            self.blocks.each(workers, self.cpu.set().tile_rows(), inputs[slot::INPUT], outside, &|task| {
                with_simd!(self.cpu, s => self.compute(s, inputs, output, task));
                self.finish.apply(inputs, output, task.pixels.clone(), self.channels(task));
            });
        }
        Ok(None)
    }
}
