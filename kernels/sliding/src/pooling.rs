//! Maximum and average pooling.

use std::ops::Range;

use edge_kernels_base::block::Block;
use edge_kernels_base::geometry::Geometry;
use edge_kernels_base::{Address, Kernel, Outcome, Workers};
use edge_simd::narrow::{Bytes, Halves};
use edge_simd::{Arithmetic, Cpu, Lanes, MAX_LANES};
use edge_vocabulary::{DType, Layout, Pooling, Refusal, Window};

use crate::line::{self, Combine, Line, RowList};

pub(crate) fn check(pooling: Pooling, geometry: &Geometry) -> Result<(), Refusal> {
    require!(geometry.input.channels == geometry.output.channels, "the channel counts differ");
    if let Pooling::Average { counted_pads, .. } = pooling {
        require!(counted_pads.as_flattened().iter().all(|&pad| pad <= Window::LIMIT), "a pad is out of range");
    }
    Ok(())
}

/// The input and the output are both float32, float16 or uint8. Averages are computed in float32.
pub struct ChannelsLastPool {
    cpu: Cpu,
    geometry: Geometry,
    pooling: Pooling,
    rows: RowList,
    scratch_bytes: usize,
}

impl ChannelsLastPool {
    /// Whatever its operands.
    pub fn scratch_bound(window: &Window) -> usize {
        RowList::alone(window).1
    }

    pub fn new(cpu: Cpu, window: Window, pooling: Pooling, input: &Layout, output: &Layout) -> Result<Self, Refusal> {
        let mut geometry = Geometry::new(window, input, output)?;
        check(pooling, &geometry)?;
        require!(
            input.dtype == output.dtype && matches!(input.dtype, DType::F32 | DType::F16 | DType::U8),
            "the types differ, or cannot be pooled"
        );
        // A window of one column treats all of a line alike, so a line of narrow pixels can be one wide pixel.
        let Geometry { input, output, .. } = &mut geometry;
        let is_column =
            (window.size[2], window.stride[2], window.pad[2]) == (1, 1, 0) && input.width() == output.width();
        let is_dense = [&input, &output].iter().all(|image| image.pixel_stride() == image.channels as isize);
        if is_column && is_dense && input.channels < MAX_LANES {
            for image in [input, output] {
                image.channels *= std::mem::replace(&mut image.size[3], 1);
            }
        }
        let (rows, scratch_bytes) = RowList::alone(&window);
        Ok(Self { cpu, geometry, pooling, rows, scratch_bytes })
    }
}

#[derive(Clone, Copy)]
struct Largest<L> {
    l: L,
    /// The output's line.
    target: Block,
}

impl<L: Lanes> Combine for Largest<L> {
    combines_lanes!(false);

    #[inline(always)]
    unsafe fn start(self, _: usize, _: usize) -> L::Vector {
        self.l.splat(f32::NEG_INFINITY)
    }

    #[inline(always)]
    unsafe fn weight(self, _: usize, _: usize, _: usize) -> L::Vector {
        self.l.splat(1.0)
    }

    #[inline(always)]
    fn add(self, total: L::Vector, value: L::Vector, _: L::Vector) -> L::Vector {
        total.raised_by_numbers(value)
    }

    #[inline(always)]
    unsafe fn store<const PIXELS: usize>(self, totals: [L::Vector; PIXELS], x: usize, channel: usize, lanes: usize) {
        for pixel in 0..PIXELS {
            // SAFETY: `Line::tiles` moves the last tile back, so `x + PIXELS` is within this task's columns, and
            // `Line::tile` does the same for `channel + lanes`.
            unsafe {
                self.l.store_up_to(totals[pixel], self.target.at::<L::Element>(x + pixel, 0).add(channel), lanes)
            };
        }
    }
}

#[derive(Clone, Copy)]
struct Mean<'a, L> {
    l: L,
    /// The output's lanes, and its line.
    to: L,
    target: Block,
    window: &'a Window,
    counted_columns: &'a Range<isize>,
    /// Divided by the counted lines.
    scale: f32,
}

impl<L: Lanes> Combine for Mean<'_, L> {
    combines_lanes!(false);

    #[inline(always)]
    unsafe fn start(self, _: usize, _: usize) -> L::Vector {
        self.l.splat(0.0)
    }

    #[inline(always)]
    unsafe fn weight(self, _: usize, _: usize, _: usize) -> L::Vector {
        self.l.splat(1.0)
    }

    #[inline(always)]
    fn add(self, total: L::Vector, value: L::Vector, _: L::Vector) -> L::Vector {
        total + value
    }

    #[inline(always)]
    unsafe fn store<const PIXELS: usize>(self, totals: [L::Vector; PIXELS], x: usize, channel: usize, lanes: usize) {
        let window = self.window;
        let columns = self.counted_columns;
        let is_whole = window.position(2, x, 0) >= columns.start
            && window.position(2, x + PIXELS - 1, window.size[2] - 1) < columns.end;
        let whole = self.l.splat(self.scale / window.size[2] as f32);
        for pixel in 0..PIXELS {
            let taps = || window.taps_within(2, x + pixel, columns.clone()).len().max(1);
            let mean = totals[pixel] * if is_whole { whole } else { self.l.splat(self.scale / taps() as f32) };
            // SAFETY: `Line::tiles` moves the last tile back, so `x + PIXELS` is within this task's columns, and
            // `Line::tile` does the same for `channel + lanes`.
            unsafe { self.to.store_up_to(mean, self.target.at::<L::Element>(x + pixel, 0).add(channel), lanes) };
        }
    }
}

impl Kernel for ChannelsLastPool {
    fn name(&self) -> &'static str {
        if self.pooling == Pooling::Max { "max-pool" } else { "average-pool" }
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        let geometry = &self.geometry;
        let window = &self.geometry.window;
        line::spread_pixels(geometry, workers, &|pixels, scratch| {
            for (position, xs) in geometry.output.segments(pixels) {
                let target = geometry.output.block(output, position, 0, 0);
                let dtype = geometry.output.dtype;
                // SAFETY: `run`'s contract; tasks have separate pixels, and the lanes are those of the images' type.
                unsafe {
                    let line = Line::new(geometry, position, inputs[0], self.rows, scratch);
                    let Pooling::Average { counted_pads: pads, scale, zeros } = self.pooling else {
                        match dtype {
                            DType::U8 => {
                                with_simd!(self.cpu, s => line.compute(Largest { l: Bytes(s, 0), target }, xs))
                            }
                            _ => with_floats!(self.cpu, dtype, l => line.compute(Largest { l, target }, xs)),
                        }
                        continue;
                    };
                    let counted = |axis: usize| geometry.padded_bounds(axis, pads[axis]);
                    let taps = |axis: usize| window.taps_within(axis, position[axis + 1], counted(axis)).len();
                    let counted_columns = &counted(2);
                    let scale = scale / (taps(0) * taps(1)).max(1) as f32;
                    macro_rules! mean {
                        ($l:expr, $to:expr) => {
                            line.compute(Mean { l: $l, to: $to, target, window, counted_columns, scale }, xs)
                        };
                    }
                    with_simd!(self.cpu, s => match dtype {
                        DType::F32 => mean!(s, s),
                        DType::F16 => mean!(Halves(s), Halves(s)),
                        _ => mean!(Bytes(s, zeros[0]), Bytes(s, zeros[1])),
                    });
                }
            }
        });
        Ok(None)
    }
}
