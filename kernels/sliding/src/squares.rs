//! Depthwise layers with a 3x3 window, on NEON's scheduled tiles of two lines. Taps outside the input read a pixel of
//! padding, so that no tile branches.

use std::ops::Range;

use edge_kernels_base::geometry::Geometry;
use edge_kernels_base::{Address, Part, Workers, spread};
use edge_simd::neon_depthwise::{Constants, Line, Numbers, Shape, Tile, WIDTHS};
use edge_vocabulary::slot;

const SIDE: usize = 3;

pub(super) struct Squares {
    pub numbers: Numbers,
    pub constants: Constants,
    pub has_bias: bool,
    /// Room for one pixel, and the byte that fills it.
    pub padding: Part<u8>,
    pub zero: u8,
}

/// Of the next tile, with so many pixels left of a line. Eight are two narrow tiles.
fn tile_width(line: usize, left: usize) -> usize {
    let [narrow, wide] = WIDTHS;
    if line < wide || left <= narrow || left == 2 * narrow { narrow } else { wide }
}

impl Squares {
    /// These tiles sum in an order of their own, so the answer must not depend on the height: bands differ in that.
    pub fn suit(&self, Geometry { window, input, output }: &Geometry) -> bool {
        let [_, down, across] = window.stride;
        window.size == [1, SIDE, SIDE]
            && window.dilation[1..] == [1, 1]
            && down == across
            && across <= 2
            && input.channels >= self.numbers.lanes()
            && output.width() >= WIDTHS[0]
            && window.position(2, 0, 1) >= 0
            && window.position(2, output.width() - 1, 1) < input.width() as isize
    }

    /// Calls `finish` for the pixels of each pair of lines, once they are stored.
    ///
    /// # Safety
    /// As for `Kernel::run`, for a geometry that suits. The operands are of these numbers, which the processor has.
    pub unsafe fn run(
        &self,
        geometry: &Geometry,
        inputs: &[Address],
        output: Address,
        workers: &dyn Workers,
        finish: &(dyn Fn(Range<usize>) + Sync),
    ) {
        let image = &geometry.output;
        let [batch, depth, height, width] = image.size;
        let size = image.dtype.size();
        let pairs = height.div_ceil(2);
        let weight_bytes = if image.dtype.is_float() { size } else { size_of::<i32>() };
        spread(workers, batch * depth * pairs, 2 * width * image.channels * SIDE, &|own, scratch| {
            let padding = self.padding.within(scratch).run(0, image.channels * size);
            // SAFETY: the part holds a pixel.
            unsafe { padding.write_bytes(self.zero, image.channels * size) };
            let outside = Line { first: padding, second: padding, last: padding, step: 0 };
            let mut tile = Tile {
                lines: [outside; _],
                targets: [output.0; _],
                target_step: image.pixel_stride() * size as isize,
                weights: inputs[slot::WEIGHTS].0,
                weight_step: image.channels * weight_bytes,
                bias: if self.has_bias { inputs[slot::BIAS].0 } else { padding },
                scales: inputs[slot::SCALES].at(0),
                last_channel: image.channels - self.numbers.lanes(),
                constants: self.constants,
            };
            // Upwards, to begin with what the layer before left in cache, and end with what the next reads first.
            for pair in own.rev() {
                let top = pair % pairs * 2;
                let first = pair / pairs * height + top;
                let lines = first..first + (height - top).min(2);
                let images = Images { geometry, input: inputs[slot::INPUT], output, outside };
                // SAFETY: the caller's contract; tasks have separate pairs, which end with their plane.
                unsafe { self.compute(&images, &mut tile, lines.clone()) };
                finish(lines.start * width..lines.end * width);
            }
        });
    }

    /// # Safety
    /// As for `run`. There are one or two lines, in one plane, and the tile has all but its lines and targets.
    #[inline(always)]
    unsafe fn compute(&self, images: &Images, tile: &mut Tile, lines: Range<usize>) {
        let &Images { geometry, input, output, outside } = images;
        let Geometry { window, output: image, .. } = geometry;
        let size = image.dtype.size() as isize;
        let stride = window.stride[2];
        let step = geometry.input.pixel_stride() * size;
        let top = image.line(lines.start);
        let mut sources = [None; 2 + SIDE];
        let sources = &mut sources[..(lines.len() - 1) * stride + SIDE];
        for (index, source) in sources.iter_mut().enumerate() {
            *source = geometry.input_line(top, 0, index).map(|offset| input.skip(offset * size));
            tile.lines[index] = outside;
        }
        let mut done = 0;
        while done < image.width() {
            let width = tile_width(image.width(), image.width() - done);
            // The last tile overlaps the one before it.
            let x = done.min(image.width() - width);
            done += width;
            let first = window.position(2, x, 0);
            let last = window.position(2, x + width - 1, SIDE - 1);
            for (line, source) in tile.lines.iter_mut().zip(&*sources) {
                let Some(source) = source else { continue };
                *line = Line {
                    first: if first < 0 { outside.first } else { source.at(first * step) },
                    second: source.at((first + 1) * step),
                    last: if last < geometry.input.width() as isize { source.at(last * step) } else { outside.last },
                    step,
                };
            }
            let target = output.skip(image.offset(top, x) * size);
            tile.targets = [target.0, target.at(image.strides[2] * size)];
            // SAFETY: `x + width` is within the line. `suit` found the middle column of every window inside the input,
            // so only the two that were just tested can lie outside. `Algorithm::build` checked the weights.
            unsafe { tile.compute(Shape { numbers: self.numbers, stride, height: lines.len(), width }) };
        }
    }
}

struct Images<'a> {
    geometry: &'a Geometry,
    input: Address,
    output: Address,
    /// A line of padding.
    outside: Line,
}
