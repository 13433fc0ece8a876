//! Each output is the largest or the mean of its channel's rows.

use std::ops::Range;

use edge_kernels_base::{Address, Kernel, Outcome, Workers};
use edge_simd::{Arithmetic, Cpu, Simd};
use edge_vocabulary::{Layout, Pooling, Refusal, Window};

use super::{Chunk, Planes};

pub struct PlanarPool {
    cpu: Cpu,
    planes: Planes,
    pooling: Pooling,
}

impl PlanarPool {
    /// Whatever its operands.
    pub fn scratch_bound(window: &Window) -> usize {
        super::Scratch::new(window, 1).bytes
    }

    pub fn new(cpu: Cpu, window: Window, pooling: Pooling, input: &Layout, output: &Layout) -> Result<Self, Refusal> {
        let planes = Planes::new(window, 1, input, output)?;
        crate::pooling::check(pooling, &planes.geometry)?;
        Ok(Self { cpu, planes, pooling })
    }

    fn outside(&self) -> f32 {
        if self.pooling == Pooling::Max { f32::NEG_INFINITY } else { 0.0 }
    }

    /// Writes what each pixel's sum is multiplied by.
    ///
    /// # Safety
    /// `factors` has room for the pixels.
    unsafe fn weigh(&self, pads: [[usize; 2]; 3], scale: f32, pixels: Range<usize>, mut factors: *mut f32) {
        let geometry = &self.planes.geometry;
        let window = &self.planes.geometry.window;
        let taps =
            |axis: usize, at: usize| window.taps_within(axis, at, geometry.padded_bounds(axis, pads[axis])).len();
        for (line, xs) in geometry.output.segments(pixels) {
            let scale = scale / (taps(0, line[1]) * taps(1, line[2])).max(1) as f32;
            let is_partial = |&x: &usize| taps(2, x) < window.size[2];
            // SAFETY: the segments together are the pixels, for each of which the caller has a factor.
            unsafe {
                std::slice::from_raw_parts_mut(factors, xs.len()).fill(scale / window.size[2] as f32);
                for x in xs.clone().take_while(is_partial).chain(xs.clone().rev().take_while(is_partial)) {
                    *factors.add(x - xs.start) = scale / taps(2, x).max(1) as f32;
                }
                factors = factors.add(xs.len());
            }
        }
    }

    /// # Safety
    /// As for `Kernel::run`, with one of the planes' chunks.
    #[inline(always)]
    unsafe fn compute<S: Simd>(&self, s: S, input: Address, output: Address, chunk: &Chunk) {
        let planes = &self.planes;
        let is_max = self.pooling == Pooling::Max;
        let &Chunk { ref pixels, rows, spare: results, .. } = chunk;
        let taps = planes.depth();
        // SAFETY: the results and the factors are two of the spare rows. A row is a multiple of `CHUNK_STEP`, and so
        // of four vectors.
        unsafe {
            let factors = results.add(planes.scratch.chunk);
            if let Pooling::Average { counted_pads, scale, .. } = self.pooling {
                self.weigh(counted_pads, scale, pixels.clone(), factors);
            }
            for channel in 0..planes.geometry.output.channels {
                planes.gather(s, input, channel, chunk);
                for x in (0..pixels.len()).step_by(4 * S::LANES) {
                    let mut totals = [s.splat(self.outside()); 4];
                    let at = |vector: usize| x + vector * S::LANES;
                    for row in (0..taps).map(|tap| rows.add(tap * planes.scratch.chunk)) {
                        for vector in 0..4 {
                            let total = totals[vector];
                            let values = s.load(row.add(at(vector)));
                            totals[vector] = if is_max { total.raised_by_numbers(values) } else { total + values };
                        }
                    }
                    for vector in 0..4 {
                        let total =
                            if is_max { totals[vector] } else { totals[vector] * s.load(factors.add(at(vector))) };
                        s.store(total, results.add(at(vector)));
                    }
                }
                planes.scatter(s, results, pixels.clone(), channel..channel + 1, output);
            }
        }
    }
}

impl Kernel for PlanarPool {
    fn name(&self) -> &'static str {
        "planar-pool"
    }

    fn scratch_bytes(&self) -> usize {
        self.planes.scratch_bytes()
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        // SAFETY: `run`'s contract; tasks have separate pixels.
        unsafe {
            self.planes.each_chunk(
                workers,
                self.outside(),
                &|chunk| with_simd!(self.cpu, s => self.compute(s, inputs[0], output, chunk)),
            );
        }
        Ok(None)
    }
}
