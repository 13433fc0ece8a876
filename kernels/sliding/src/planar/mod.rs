//! Convolution and pooling of float32 in which vectors run along the width. Tensors keep each channel as a plane, as
//! callers give and take them, and few channels leave no lanes empty.
//!
//! For a chunk of output pixels, each tap of each input channel is laid out as one row. The rows are then combined.

mod convolution;
mod pooling;

use std::ops::Range;

use edge_kernels_base::geometry::{Geometry, Image, join_lines};
use edge_kernels_base::nest::piece;
use edge_kernels_base::{Address, Part, ScratchLayout, Workers, spread};
use edge_simd::{Simd, prefetch};
use edge_vocabulary::{DType, Layout, Refusal, Window, steps_within};

pub use self::convolution::PLANAR;
pub use self::pooling::PlanarPool;

/// The most taps times input channels in a group.
const MOST_PLANAR_DEPTH: usize = 1024;
/// Chunks are a multiple of this, which holds whole register tiles on every back end.
const CHUNK_STEP: usize = 64;
/// The rows of a chunk stay in L1 if they have no more values.
const CHUNK_VALUES: usize = 4096;
const SPARE_ROWS: usize = 4;

/// Some pixels of an input line, and their place in the rows. Offsets are those of a group's first channel.
struct Run {
    source: isize,
    target: u32,
    count: u32,
}

/// The pixels of a chunk, in a worker's scratch.
struct Chunk<'a> {
    pixels: Range<usize>,
    runs: &'a [Run],
    rows: *mut f32,
    /// [`SPARE_ROWS`] for the kernel.
    spare: *mut f32,
}

struct Scratch {
    /// The most pixels in a chunk, and the length of a row.
    chunk: usize,
    rows: Part<f32>,
    spare: Part<f32>,
    runs: Part<Run>,
    bytes: usize,
}

impl Scratch {
    fn new(window: &Window, inputs: usize) -> Self {
        let depth = window.taps() * inputs;
        let chunk = (CHUNK_VALUES / depth / CHUNK_STEP).clamp(1, 8) * CHUNK_STEP;
        let mut layout = ScratchLayout::default();
        Self {
            chunk,
            rows: layout.take(depth * chunk),
            spare: layout.take(SPARE_ROWS * chunk),
            runs: layout.take(window.taps() * chunk),
            bytes: layout.bytes(),
        }
    }
}

struct Planes {
    geometry: Geometry,
    /// With its lines joined as far as they can be.
    output: Image,
    input_plane_stride: isize,
    output_plane_stride: isize,
    /// Input channels in a group.
    inputs: usize,
    scratch: Scratch,
}

impl Planes {
    /// The layouts have their channels on the last axis, with any stride.
    fn new(window: Window, inputs: usize, input: &Layout, output: &Layout) -> Result<Self, Refusal> {
        let mut layouts = [input.clone(), output.clone()];
        require!(layouts.iter().all(|own| own.rank() == 5 && own.dtype == DType::F32), "planes are not float32 images");
        let [input_plane_stride, output_plane_stride] =
            layouts.each_mut().map(|layout| std::mem::replace(&mut layout.strides[4], 1));
        let mut geometry = Geometry::new(window, &layouts[0], &layouts[1])?;
        let depth = window.taps().saturating_mul(inputs);
        require!((1..=MOST_PLANAR_DEPTH).contains(&depth), "the window is too large for planes");
        if window == Window::POINT && geometry.input.size == geometry.output.size {
            join_lines([&mut geometry.input, &mut geometry.output]);
        }
        let mut output = geometry.output;
        join_lines([&mut output, &mut geometry.output.clone()]);
        Ok(Self {
            geometry,
            output,
            input_plane_stride,
            output_plane_stride,
            inputs,
            scratch: Scratch::new(&window, inputs),
        })
    }

    fn depth(&self) -> usize {
        self.geometry.window.taps() * self.inputs
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch.bytes
    }

    /// Calls `work` for chunks that cover the output once. In their rows, taps outside the input are `outside` already.
    ///
    /// # Safety
    /// The workers' scratch has [`Self::scratch_bytes`].
    unsafe fn each_chunk(&self, workers: &dyn Workers, outside: f32, work: &(dyn Fn(&Chunk) + Sync)) {
        let pixels = self.output.pixels();
        let cost = (self.scratch.chunk * self.depth()).saturating_mul(self.output.channels) / 4;
        spread(workers, pixels.div_ceil(self.scratch.chunk), cost, &|chunks, scratch| {
            let rows = self.scratch.rows.within(scratch).run(0, self.depth() * self.scratch.chunk);
            let spare = self.scratch.spare.within(scratch).run(0, SPARE_ROWS * self.scratch.chunk);
            let runs = self.scratch.runs.within(scratch).run(0, self.geometry.window.taps() * self.scratch.chunk);
            for pixels in chunks.map(|chunk| piece(chunk, self.scratch.chunk, pixels)) {
                // SAFETY: `piece` makes no chunk longer than the parts allow for.
                let runs = unsafe { self.locate(pixels.clone(), outside, rows, runs) };
                work(&Chunk { pixels, runs, rows, spare });
            }
        });
    }

    /// Lists the runs that lie inside the input, and fills the rest of the rows.
    ///
    /// # Safety
    /// There is room for the rows of a chunk, and for a run for each of its pixels and taps.
    unsafe fn locate<'a>(&self, pixels: Range<usize>, outside: f32, rows: *mut f32, runs: *mut Run) -> &'a [Run] {
        let Geometry { window, input, output } = &self.geometry;
        let mut count = 0;
        let mut done = 0;
        for (line, xs) in output.segments(pixels) {
            let mut target = done;
            for (tz, ty) in (0..window.size[0]).flat_map(|tz| (0..window.size[1]).map(move |ty| (tz, ty))) {
                let source = self.geometry.input_line(line, tz, ty);
                for x in (0..window.size[2]).map(|tx| window.position(2, xs.start, tx)) {
                    let inside =
                        source.map_or(0..0, |_| steps_within(x, window.stride[2], xs.len(), self.geometry.bounds(2)));
                    // SAFETY: each tap of each segment adds at most one run, and a segment has a pixel. `done +
                    // xs.len()` is within the chunk, and so `target` within this tap's first row.
                    unsafe {
                        if let Some(source) = source.filter(|_| !inside.is_empty()) {
                            let source =
                                source + (x + (inside.start * window.stride[2]) as isize) * input.pixel_stride();
                            runs.add(count).write(Run {
                                source,
                                target: (target + inside.start) as u32,
                                count: inside.len() as u32,
                            });
                            count += 1;
                        }
                        for plane in (0..self.inputs).take_while(|_| inside.len() < xs.len()) {
                            let row =
                                std::slice::from_raw_parts_mut(rows.add(target + plane * self.scratch.chunk), xs.len());
                            row[..inside.start].fill(outside);
                            row[inside.end..].fill(outside);
                        }
                    }
                    target += self.inputs * self.scratch.chunk;
                }
            }
            done += xs.len();
        }
        // SAFETY: that many were just written.
        unsafe { std::slice::from_raw_parts(runs, count) }
    }

    /// Completes the rows for one group, by tap and then by channel.
    ///
    /// # Safety
    /// `input` is valid for its layout, which has the group.
    #[inline(always)]
    unsafe fn gather<S: Simd>(&self, s: S, input: Address, group: usize, chunk: &Chunk) {
        let step = (self.geometry.window.stride[2] as isize).wrapping_mul(self.geometry.input.pixel_stride());
        for plane in 0..self.inputs {
            let start = input.at::<f32>((group * self.inputs + plane) as isize * self.input_plane_stride);
            for &Run { source, target, count } in chunk.runs {
                // SAFETY: runs lie inside the input, and inside a tap's first row.
                unsafe {
                    copy_in(
                        s,
                        start.offset(source),
                        step,
                        chunk.rows.add(plane * self.scratch.chunk + target as usize),
                        count as usize,
                        start.wrapping_offset(source).wrapping_add(self.scratch.chunk),
                    )
                };
            }
        }
    }

    /// Stores finished rows as the pixels of some output channels.
    ///
    /// # Safety
    /// `output` is valid for its layout, no other task touches these pixels, and there is a row for each channel.
    #[inline(always)]
    unsafe fn scatter<S: Simd>(
        &self,
        s: S,
        mut rows: *const f32,
        pixels: Range<usize>,
        channels: Range<usize>,
        output: Address,
    ) {
        let image = &self.output;
        for (line, xs) in image.segments(pixels) {
            for (row, channel) in channels.clone().enumerate() {
                let target =
                    output.at::<f32>(image.offset(line, xs.start) + channel as isize * self.output_plane_stride);
                // SAFETY: `segments` keeps `xs` within the output's line, and all of them within a chunk's row.
                unsafe {
                    let source = rows.add(row * self.scratch.chunk);
                    match image.pixel_stride() {
                        1 => copy_in(s, source, 1, target, xs.len(), target.wrapping_add(self.scratch.chunk)),
                        step => (0..xs.len()).for_each(|x| *target.offset(x as isize * step) = *source.add(x)),
                    }
                }
            }
            rows = rows.wrapping_add(xs.len());
        }
    }
}

/// Also fetches `next`, the same run of the next chunk: there are more planes than the processor can follow by itself.
///
/// # Safety
/// `source` is valid for `count` values that lie `step` apart, and `target` for as many adjacent ones.
#[inline(always)]
unsafe fn copy_in<S: Simd>(s: S, source: *const f32, step: isize, target: *mut f32, count: usize, next: *const f32) {
    // SAFETY: every arm keeps `at` below `count`, which the caller has at both addresses.
    unsafe {
        match step {
            1 => s.for_vectors(
                count,
                #[inline(always)]
                |at, count| {
                    prefetch(next.wrapping_add(at));
                    s.store_up_to(s.load_up_to(source.add(at), count), target.add(at), count);
                },
            ),
            // With the step known, the compiler vectorises this.
            2 => {
                for at in 0..count {
                    *target.add(at) = *source.add(2 * at);
                }
            }
            _ => {
                for at in 0..count {
                    *target.add(at) = *source.offset(at as isize * step);
                }
            }
        }
    }
}
