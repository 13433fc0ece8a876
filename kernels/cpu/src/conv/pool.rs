//! Maximum and average pooling.

use std::ops::Range;

use super::Window;
use super::geometry::Geometry;
use super::sliding::{self, Combine, Line};
use crate::simd::{Simd, Vector};
use crate::{Address, Cpu, Kernel, Layout, Outcome, Refusal, Workers};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pooling {
    /// Passes over NaN.
    Max,
    /// Divides by the number of taps inside the input, widened on each axis by these pads before and after it.
    Average { counted_pads: [[usize; 2]; 3] },
}

pub struct Pool {
    cpu: Cpu,
    geometry: Geometry,
    pooling: Pooling,
}

impl Pool {
    pub fn new(cpu: Cpu, window: Window, pooling: Pooling, input: &Layout, output: &Layout) -> Result<Self, Refusal> {
        let geometry = Geometry::new(window, input, output)?;
        require!(geometry.input.channels == geometry.output.channels, "the channel counts differ");
        if let Pooling::Average { counted_pads } = pooling {
            require!(counted_pads.as_flattened().iter().all(|&pad| pad <= Window::LIMIT), "a pad is out of range");
        }
        Ok(Self { cpu, geometry, pooling })
    }
}

#[derive(Clone, Copy)]
struct Largest;

impl Combine for Largest {
    const UNROLLED: bool = false;

    #[inline(always)]
    unsafe fn start<S: Simd>(self, s: S, _: usize, _: usize) -> S::Vector {
        s.splat(f32::NEG_INFINITY)
    }

    #[inline(always)]
    fn add<V: Vector>(self, total: V, value: V, _: V) -> V {
        total.raised_by_numbers(value)
    }

    #[inline(always)]
    fn finish<S: Simd>(self, _: S, total: S::Vector, _: usize) -> S::Vector {
        total
    }
}

#[derive(Clone, Copy)]
struct Mean<'a> {
    window: &'a Window,
    counted_columns: &'a Range<isize>,
    counted_rows: usize,
}

impl Combine for Mean<'_> {
    const UNROLLED: bool = false;

    #[inline(always)]
    unsafe fn start<S: Simd>(self, s: S, _: usize, _: usize) -> S::Vector {
        s.splat(0.0)
    }

    #[inline(always)]
    fn add<V: Vector>(self, total: V, value: V, _: V) -> V {
        total + value
    }

    #[inline(always)]
    fn finish<S: Simd>(self, s: S, total: S::Vector, x: usize) -> S::Vector {
        let taps = self.counted_rows * self.window.taps_within(2, x, self.counted_columns.clone()).len();
        total * s.splat(1.0 / taps.max(1) as f32)
    }
}

impl Kernel for Pool {
    fn name(&self) -> &'static str {
        if self.pooling == Pooling::Max { "max-pool" } else { "average-pool" }
    }

    fn scratch_bytes(&self) -> usize {
        sliding::scratch_bytes(&self.geometry)
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        let (geometry, window) = (&self.geometry, &self.geometry.window);
        sliding::spread_pixels(geometry, workers, &|pixels, scratch| {
            with_simd!(self.cpu, s => for (position, xs) in geometry.output.segments(pixels) {
                // SAFETY: `run`'s contract; tasks have separate pixels.
                unsafe {
                    let line = Line::new(geometry, position, inputs[0], output, scratch);
                    match self.pooling {
                        Pooling::Max => line.compute(s, Largest, xs),
                        Pooling::Average { counted_pads: pads } => {
                            let counted = |axis: usize| {
                                -(pads[axis][0] as isize)..geometry.bounds(axis).end + pads[axis][1] as isize
                            };
                            let taps = |axis: usize| window.taps_within(axis, position[axis + 1], counted(axis)).len();
                            let mean = Mean { window, counted_columns: &counted(2), counted_rows: taps(0) * taps(1) };
                            line.compute(s, mean, xs);
                        }
                    }
                }
            });
        });
        Ok(None)
    }
}
