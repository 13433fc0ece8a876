//! Turns a camera frame into a model's input in one pass: bilinear resize, then one affine map of the colours.
//!
//! For each output line, the two source lines of every plane are blended, a whole vector at a time; each component
//! is then sampled from that line. Chroma is taken from the sample that covers each pixel.

use std::ops::Range;

use edge_kernels_base::number::Number;
use edge_simd::{Arithmetic, Cpu, MAX_LANES, Simd};
use edge_vocabulary::DType;
use edge_vocabulary::frame::Conversion;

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

impl Converter<'_> {
    /// The two source positions on either side of an output position, and the weight of the second.
    fn neighbours(&self, axis: usize, index: usize) -> ([usize; 2], f32) {
        let first = self.conversion.source[axis].start;
        let last = self.conversion.source[axis].end - 1;
        let centre = self.conversion.origin[axis] + (index as f32 + 0.5) * self.conversion.step[axis] - 0.5;
        let centre = centre.clamp(first as f32, last as f32);
        ([(centre as usize).min(last), (centre as usize + 1).min(last)], centre.fract())
    }

    /// The bytes of a plane's lines that are read.
    fn span(&self, plane: usize) -> Range<usize> {
        let own = || self.conversion.components.iter().filter(|component| component.plane == plane);
        let start = own().map(|component| component.byte(self.conversion.source[0].start)).min().unwrap_or(0);
        start..own().map(|component| component.byte(self.conversion.source[0].end - 1) + 1).max().unwrap_or(0)
    }

    /// Fills one image of `dtype`.
    ///
    /// # Panics
    /// If a plane, the workspace or `output` is too small, or `output` is misaligned.
    pub fn run(&self, cpu: Cpu, workspace: &mut Workspace, output: &mut [u8]) {
        // Where each plane's span is kept in the blended line.
        let mut starts = [0; 4];
        for plane in 0..self.conversion.planes.len() {
            starts[plane + 1] = starts[plane] + self.span(plane).len();
        }
        let skipped = self.conversion.components.map(|component| self.span(component.plane).start);
        for (index, taps) in workspace.taps[..self.conversion.placed[0].len()].iter_mut().enumerate() {
            let (columns, fraction) = self.neighbours(0, index);
            workspace.fractions[index] = fraction;
            for (taps, (component, skipped)) in taps.iter_mut().zip(self.conversion.components.iter().zip(skipped)) {
                *taps = columns.map(|x| (starts[component.plane] + component.byte(x) - skipped) as u32);
            }
        }
        let length = workspace.blended.len();
        assert!(workspace.taps.as_flattened().as_flattened().iter().all(|&tap| (tap as usize) < length));

        // SAFETY: every tap was just checked.
        unsafe { with_simd!(cpu, s => self.lines(s, &starts, workspace, output)) };
    }

    /// # Safety
    /// Every tap of the workspace is a place in its blended line.
    #[inline(always)]
    unsafe fn lines<S: Simd>(&self, s: S, starts: &[usize; 4], workspace: &mut Workspace, output: &mut [u8]) {
        for y in 0..self.conversion.size[1] {
            let mut filled = 0..0;
            if self.conversion.placed[1].contains(&y) {
                self.blend(y - self.conversion.placed[1].start, starts, &mut workspace.blended);
                // SAFETY: the caller's contract.
                unsafe { self.sample(s, workspace) };
                filled = self.conversion.placed[0].clone();
            }
            let lines = &workspace.lines;
            match self.conversion.dtype {
                DType::F32 => self.write(y, filled, lines, bytemuck::cast_slice_mut(output), |value| value),
                DType::F16 => self.write(y, filled, lines, bytemuck::cast_slice_mut(output), half::f16::from_float),
                bytes => {
                    let (low, high) = if bytes == DType::I8 { (-128, 127) } else { (0, 255) };
                    self.write(y, filled, lines, output, |value| {
                        (value.round_ties_even() as i32).clamp(low, high) as u8
                    });
                }
            }
        }
    }

    #[inline(always)]
    fn blend(&self, index: usize, starts: &[usize; 4], blended: &mut [f32]) {
        let (lines, fraction) = self.neighbours(1, index);
        for (number, plane) in self.conversion.planes.iter().enumerate() {
            let [above, below] =
                lines.map(|y| &plane.bytes[(y >> plane.line_shift) * plane.stride..][self.span(number)]);
            let values = blended[starts[number]..starts[number + 1]].iter_mut().zip(above);
            if fraction == 0.0 || above.as_ptr() == below.as_ptr() {
                for (value, &above) in values {
                    *value = f32::from(above);
                }
            } else {
                for ((value, &above), &below) in values.zip(below) {
                    *value = f32::from(above) * (1.0 - fraction) + f32::from(below) * fraction;
                }
            }
        }
    }

    /// # Safety
    /// As for `lines`.
    #[inline(always)]
    unsafe fn sample<S: Simd>(&self, s: S, Workspace { blended, taps, fractions, lines }: &mut Workspace) {
        for start in (0..self.conversion.placed[0].len()).step_by(S::LANES) {
            let taps = &taps[start..start + S::LANES];
            let mut components = [s.splat(0.0); 3];
            // SAFETY: `run` checked every tap. Slicing `taps` checked these lanes, and `Workspace::new` made
            // `fractions` and `lines` as long as that table.
            unsafe {
                let fraction = s.load(fractions.as_ptr().add(start));
                for component in 0..3 {
                    let mut left = [0.0; MAX_LANES];
                    let mut right = [0.0; MAX_LANES];
                    for lane in 0..S::LANES {
                        left[lane] = *blended.get_unchecked(taps[lane][component][0] as usize);
                        right[lane] = *blended.get_unchecked(taps[lane][component][1] as usize);
                    }
                    let left = s.load(left.as_ptr());
                    let right = s.load(right.as_ptr());
                    components[component] = (right - left).mul_add(fraction, left);
                }
                for (channel, line) in self.conversion.channels.iter().zip(&mut *lines) {
                    let mut level = s.splat(channel.bias);
                    for component in 0..3 {
                        level = components[component].mul_add(s.splat(channel.weights[component]), level);
                    }
                    let level = level.at_least(s.splat(0.0)).at_most(s.splat(255.0));
                    s.store(
                        level.mul_add(s.splat(channel.scale), s.splat(channel.shift)),
                        line.as_mut_ptr().add(start),
                    );
                }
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
