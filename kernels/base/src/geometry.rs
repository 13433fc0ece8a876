//! Channels-last images, and a window between two of them.

use std::ops::Range;

use edge_vocabulary::{DType, Layout, Refusal, Window};

use crate::Address;
use crate::block::Block;

/// A channels-last tensor.
#[derive(Clone, Copy, Debug, Default)]
pub struct Image {
    pub dtype: DType,
    /// Batch, depth, height and width.
    pub size: [usize; 4],
    pub strides: [isize; 4],
    pub channels: usize,
}

impl Image {
    pub fn new(layout: &Layout) -> Result<Self, Refusal> {
        require!(layout.rank() == 5 && layout.is_unit(4), "an image does not have adjacent channels");
        Ok(Self {
            dtype: layout.dtype,
            size: std::array::from_fn(|axis| layout.dims[axis]),
            strides: std::array::from_fn(|axis| layout.strides[axis]),
            channels: layout.dims[4],
        })
    }

    pub fn lines(&self) -> usize {
        self.size[..3].iter().product()
    }

    pub fn width(&self) -> usize {
        self.size[3]
    }

    pub fn pixel_stride(&self) -> isize {
        self.strides[3]
    }

    /// The batch, depth and height of line `index`.
    #[inline(always)]
    pub fn line(&self, index: usize) -> [usize; 3] {
        if index < self.size[2] {
            return [0, 0, index];
        }
        let plane = index / self.size[2];
        [plane / self.size[1], plane % self.size[1], index % self.size[2]]
    }

    #[inline(always)]
    pub fn offset(&self, line: [usize; 3], x: usize) -> isize {
        let [n, z, y] = line.map(|coordinate| coordinate as isize);
        n * self.strides[0] + z * self.strides[1] + y * self.strides[2] + x as isize * self.strides[3]
    }

    pub fn pixels(&self) -> usize {
        self.lines() * self.width()
    }

    /// The pixels of a line from `x` on, and their channels from `channel` on.
    #[inline(always)]
    pub fn block(&self, address: Address, line: [usize; 3], x: usize, channel: usize) -> Block {
        let start = address.at((self.offset(line, x) + channel as isize) * self.dtype.size() as isize);
        Block { start, row_stride: self.pixel_stride(), column_stride: 1 }
    }

    /// Cuts a range of pixels, numbered in row-major order, at the ends of lines.
    #[inline(always)]
    pub fn segments(&self, pixels: Range<usize>) -> impl Iterator<Item = ([usize; 3], Range<usize>)> {
        let width = self.width();
        (pixels.start / width..pixels.end.div_ceil(width)).map(move |index| {
            let start = index * width;
            (self.line(index), pixels.start.saturating_sub(start)..width.min(pixels.end - start))
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub window: Window,
    pub input: Image,
    pub output: Image,
}

impl Geometry {
    pub fn new(window: Window, input: &Layout, output: &Layout) -> Result<Self, Refusal> {
        window.check()?;
        let input = Image::new(input)?;
        let output = Image::new(output)?;
        require!(input.size[0] == output.size[0], "the batch sizes differ");
        Ok(Self { window, input, output })
    }

    /// The input's extent on a spatial axis.
    #[inline(always)]
    pub fn bounds(&self, axis: usize) -> Range<isize> {
        0..self.input.size[axis + 1] as isize
    }

    /// As `bounds`, with so many pixels before and after.
    #[inline(always)]
    pub fn padded_bounds(&self, axis: usize, [before, after]: [usize; 2]) -> Range<isize> {
        -(before as isize)..self.bounds(axis).end + after as isize
    }

    /// The offset of the input line under depth tap `tz` and height tap `ty` of an output line, if there is one.
    #[inline(always)]
    pub fn input_line(&self, [n, z, y]: [usize; 3], tz: usize, ty: usize) -> Option<isize> {
        let z = self.window.position(0, z, tz);
        let y = self.window.position(1, y, ty);
        let inside = self.bounds(0).contains(&z) && self.bounds(1).contains(&y);
        inside.then(|| self.input.offset([n, z as usize, y as usize], 0))
    }

    /// The type of both images, if it is float32 or float16.
    pub fn float_type(&self) -> Result<DType, Refusal> {
        let dtype = self.input.dtype;
        require!(
            matches!(dtype, DType::F32 | DType::F16) && self.output.dtype == dtype,
            "the types differ or are not floats"
        );
        Ok(dtype)
    }
}

/// Joins the lines of two images of one size into longer ones, as far as both allow. Pixels keep their numbers.
pub fn join_lines(mut images: [&mut Image; 2]) {
    for axis in (0..3).rev() {
        let follows = |image: &&mut Image| {
            image.size[axis] == 1
                || image.width() == 1
                || image.strides[axis] == image.pixel_stride() * image.width() as isize
        };
        if !images.iter().all(follows) {
            return;
        }
        for image in &mut images {
            if image.width() == 1 {
                image.strides[3] = image.strides[axis];
            }
            image.size[3] *= std::mem::replace(&mut image.size[axis], 1);
        }
    }
}
