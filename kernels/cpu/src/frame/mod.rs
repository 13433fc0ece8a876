//! Turns a camera frame into a model's input in one pass, a line at a time: resampling, then one affine map of the colours.
//!
//! `straight` resizes a part of the frame, `slanted` follows any affine map, and `smooth` averages all that a pixel
//! covers. Chroma is taken from the sample that covers each pixel.

mod slanted;
mod smooth;
mod straight;

use std::ops::Range;

use edge_kernels_base::number::Number;
use edge_simd::{Arithmetic, Cpu, MAX_LANES, Simd};
use edge_vocabulary::DType;
use edge_vocabulary::frame::{Component, Conversion};

/// The widest frame, and the widest input that one can fill.
pub const MAX_WIDTH: usize = 16_384;
/// The most bytes that one pixel has, over all planes.
const PIXEL_BYTES: usize = 4;

/// Working memory for outputs up to some width.
pub struct Workspace {
    blended: Vec<f32>,
    /// For each output column: the places in `blended` of each component's left and right sample.
    taps: Vec<[[u32; 2]; 3]>,
    fractions: Vec<f32>,
    lines: [Vec<f32>; 3],
}

impl Workspace {
    pub fn new(width: usize) -> Self {
        let line = || vec![0.0; width + MAX_LANES];
        let blended = vec![0.0; if width == 0 { 0 } else { MAX_WIDTH * PIXEL_BYTES }];
        Self { blended, taps: vec![[[0; 2]; 3]; width + MAX_LANES], fractions: line(), lines: [line(), line(), line()] }
    }

    pub fn bytes(width: usize) -> usize {
        if width == 0 { 0 } else { size_of::<f32>() * (MAX_WIDTH * PIXEL_BYTES + 10 * (width + MAX_LANES)) }
    }

    /// All of its memory, for touching and locking.
    pub fn areas(&mut self) -> [&mut [u8]; 6] {
        let [first, second, third] = &mut self.lines;
        let [a, b, c, d, e] =
            [&mut self.blended, &mut self.fractions, first, second, third].map(|area| bytemuck::cast_slice_mut(area));
        [a, b, c, d, e, bytemuck::cast_slice_mut(&mut self.taps)]
    }
}

pub struct Converter<'a> {
    pub conversion: &'a Conversion<'a>,
}

/// Where each plane's span lies in the blended line.
struct Spans {
    /// The bytes of each plane's lines that are read.
    read: [Range<usize>; 3],
    starts: [usize; 4],
}

impl Spans {
    fn new(conversion: &Conversion, columns: Range<usize>) -> Self {
        let mut spans = Self { read: [0..0, 0..0, 0..0], starts: [0; 4] };
        for plane in 0..conversion.planes.len() {
            let own = || conversion.components.iter().filter(|component| component.plane == plane);
            let start = own().map(|component| component.byte(columns.start)).min().unwrap_or(0);
            spans.read[plane] = start..own().map(|component| component.byte(columns.end - 1) + 1).max().unwrap_or(0);
            spans.starts[plane + 1] = spans.starts[plane] + spans.read[plane].len();
        }
        spans
    }

    #[inline(always)]
    fn place(&self, component: Component, x: usize) -> usize {
        self.starts[component.plane] + component.byte(x) - self.read[component.plane].start
    }

    #[inline(always)]
    fn of_plane<'a>(&self, plane: usize, blended: &'a mut [f32]) -> &'a mut [f32] {
        &mut blended[self.starts[plane]..self.starts[plane + 1]]
    }
}

impl Converter<'_> {
    /// Fills one image of `dtype`.
    ///
    /// # Panics
    /// If a plane, the workspace or `output` is too small, or `output` is misaligned.
    pub fn run(&self, cpu: Cpu, workspace: &mut Workspace, output: &mut [u8]) {
        let conversion = self.conversion;
        let spans = Spans::new(conversion, self.columns_read());
        if conversion.is_plain() {
            self.find_taps(&spans, workspace);
        }
        let mut taps = slanted::Taps::new();
        for y in 0..conversion.size[1] {
            let mut filled = 0..0;
            if conversion.placed[1].contains(&y) {
                let line = y - conversion.placed[1].start;
                filled = conversion.placed[0].clone();
                if conversion.is_plain() {
                    // SAFETY: `find_taps` checked every tap.
                    unsafe { with_simd!(cpu, s => self.straight_line(s, line, &spans, workspace)) };
                } else if !conversion.smooths() {
                    with_simd!(cpu, s => self.slanted_line(s, line, &mut taps, &mut workspace.lines));
                } else if conversion.is_upright() {
                    with_simd!(cpu, _s => self.smooth_line(line, &spans, workspace));
                } else {
                    self.pixels_in_turn(line, 0..filled.len(), &mut workspace.lines);
                }
            }
            with_simd!(cpu, _s => self.write_line(y, filled, &workspace.lines, output));
        }
    }

    /// Stores the channels of a vector of pixels, from their components.
    #[inline(always)]
    fn colour<S: Simd>(&self, s: S, components: [S::Vector; 3], start: usize, lines: &mut [Vec<f32>; 3]) {
        for (channel, line) in self.conversion.channels.iter().zip(lines) {
            let mut level = s.splat(channel.bias);
            for component in 0..3 {
                level = components[component].mul_add(s.splat(channel.weights[component]), level);
            }
            let level = level.at_least(s.splat(0.0)).at_most(s.splat(255.0));
            let target = line[start..][..S::LANES].as_mut_ptr();
            // SAFETY: slicing checked these lanes.
            unsafe { s.store(level.mul_add(s.splat(channel.scale), s.splat(channel.shift)), target) };
        }
    }

    #[inline(always)]
    fn write_line(&self, y: usize, filled: Range<usize>, lines: &[Vec<f32>; 3], output: &mut [u8]) {
        match self.conversion.dtype {
            DType::F32 => self.write(y, filled, lines, bytemuck::cast_slice_mut(output), |value| value),
            DType::F16 => self.write(y, filled, lines, bytemuck::cast_slice_mut(output), half::f16::from_float),
            bytes => {
                let (low, high) = if bytes == DType::I8 { (-128, 127) } else { (0, 255) };
                self.write(y, filled, lines, output, |value| (value.round_ties_even() as i32).clamp(low, high) as u8);
            }
        }
    }

    /// Writes output line `y`: `lines` in the columns `filled`, and the border in the rest.
    #[inline(always)]
    fn write<T: Copy>(
        &self,
        y: usize,
        filled: Range<usize>,
        lines: &[Vec<f32>; 3],
        output: &mut [T],
        convert: impl Fn(f32) -> T,
    ) {
        let [width, height] = self.conversion.size;
        let border = |channel: usize| {
            convert(
                self.conversion.border * self.conversion.channels[channel].scale
                    + self.conversion.channels[channel].shift,
            )
        };
        if self.conversion.channels_last && self.conversion.channels.len() == 3 {
            let pixels = &mut output.as_chunks_mut::<3>().0[y * width..][..width];
            pixels[..filled.start].fill([0, 1, 2].map(border));
            pixels[filled.end..].fill([0, 1, 2].map(border));
            for (((pixel, &a), &b), &c) in pixels[filled].iter_mut().zip(&lines[0]).zip(&lines[1]).zip(&lines[2]) {
                *pixel = [convert(a), convert(b), convert(c)];
            }
            return;
        }
        for channel in 0..self.conversion.channels.len() {
            let line = &mut output[(channel * height + y) * width..][..width];
            line[..filled.start].fill(border(channel));
            line[filled.end..].fill(border(channel));
            for (target, &value) in line[filled.clone()].iter_mut().zip(&lines[channel]) {
                *target = convert(value);
            }
        }
    }
}
