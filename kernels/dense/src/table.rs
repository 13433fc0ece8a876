//! The address tables that let a block of output pixels be computed as a matrix product, with no im2col buffer.

use std::ops::Range;

use edge_kernels_base::Address;
use edge_kernels_base::algorithm::ConvShape;
use edge_kernels_base::geometry::{Geometry, Image};
use edge_vocabulary::steps_within;

/// Below this many channels, a tap is too short a run for the inner loop.
const FEW_CHANNELS: usize = 32;

/// How a window's inputs divide into runs of adjacent values.
#[derive(Clone, Copy, Debug)]
pub(super) struct Runs {
    pub count: usize,
    pub length: usize,
    /// Whether a run is a whole line of the window rather than one tap.
    whole_lines: bool,
}

impl Runs {
    /// `is_packed` says that the input's pixels have no gaps between them.
    pub fn new(shape: &ConvShape, is_packed: bool) -> Self {
        let ConvShape { window, groups, inputs, .. } = *shape;
        let whole_lines =
            groups == 1 && inputs < FEW_CHANNELS && window.size[2] > 1 && window.dilation[2] == 1 && is_packed;
        let taps = if whole_lines { window.size[2] } else { 1 };
        Self { count: window.taps() / taps, length: taps * inputs, whole_lines }
    }

    /// Values in a stand-in for a run that lies outside the input.
    pub fn outside_length(&self, channels: usize) -> usize {
        self.length.max(channels)
    }

    /// Values that one pixel may need for runs that straddle an edge.
    pub fn patch_length(&self) -> usize {
        if self.whole_lines { self.count * self.length } else { 0 }
    }

    /// Fills `table[run * pixels.len() + row]`.
    ///
    /// # Safety
    /// `input` is valid for its image; `table` for `count` addresses and `patches` for `patch_length` values a
    /// pixel; `outside` holds `outside_length` padding values.
    #[inline(always)]
    pub unsafe fn locate(
        &self,
        geometry: &Geometry,
        input: Address,
        pixels: Range<usize>,
        table: *mut *const u8,
        outside: *const u8,
        mut patches: *mut u8,
    ) {
        let window = &geometry.window;
        let size = geometry.input.dtype.size();
        let pixel_bytes = geometry.input.channels * size;
        let run_bytes = self.length * size;
        let pixel_stride = geometry.input.pixel_stride() * size as isize;
        let width = geometry.input.width() as isize;
        let (runs_per_line, span) = if self.whole_lines { (1, window.size[2]) } else { (window.size[2], 1) };
        let rows = pixels.len();
        let mut row = 0;
        for (line, xs) in geometry.output.segments(pixels) {
            let mut entries = table.wrapping_add(row);
            for (tz, ty) in (0..window.size[0]).flat_map(|tz| (0..window.size[1]).map(move |ty| (tz, ty))) {
                let source = geometry.input_line(line, tz, ty);
                for tx in 0..runs_per_line {
                    let first = window.position(2, xs.start, tx);
                    let whole = source.map_or(0..0, |_| {
                        steps_within(first, window.stride[2], xs.len(), 0..width + 1 - span as isize)
                    });
                    let start = input.at::<u8>(source.unwrap_or(0) * size as isize + first * pixel_stride).cast_const();
                    let run = |index: usize| start.wrapping_offset((index * window.stride[2]) as isize * pixel_stride);
                    // SAFETY: `row + xs.len()` is at most `rows`, so entries stay within this run's. A pixel takes at
                    // most one patch for each run, and `taps_within` keeps what it copies inside the input's line.
                    unsafe {
                        fill_evenly(
                            entries.add(whole.start),
                            whole.len(),
                            run(whole.start),
                            window.stride[2] as isize * pixel_stride,
                        );
                        for index in (0..whole.start).chain(whole.end..xs.len()) {
                            *entries.add(index) = outside;
                            if self.whole_lines && source.is_some() {
                                let taps = window.taps_within(2, xs.start + index, 0..width);
                                let skipped = taps.start * pixel_bytes;
                                let kept = taps.len() * pixel_bytes;
                                patches.copy_from_nonoverlapping(outside, run_bytes);
                                patches.add(skipped).copy_from_nonoverlapping(run(index).wrapping_add(skipped), kept);
                                *entries.add(index) = patches;
                                patches = patches.add(run_bytes);
                            }
                        }
                    }
                    entries = entries.wrapping_add(rows);
                }
            }
            row += xs.len();
        }
    }
}

/// Writes the address of each pixel.
///
/// # Safety
/// `table` is valid for `pixels.len()` addresses.
#[inline(always)]
pub(super) unsafe fn locate_pixels<E>(image: &Image, address: Address, pixels: Range<usize>, mut table: *mut *mut E) {
    for (line, xs) in image.segments(pixels) {
        let first = address.at::<E>(image.offset(line, xs.start)).cast();
        // SAFETY: `segments` yields each of `pixels` once, and the caller has room for as many.
        unsafe {
            fill_evenly(table.cast(), xs.len(), first, image.pixel_stride() * size_of::<E>() as isize);
            table = table.add(xs.len());
        }
    }
}

/// Writes addresses that lie `step` bytes apart.
///
/// # Safety
/// `table` is valid for `count` addresses.
#[inline(always)]
unsafe fn fill_evenly(table: *mut *const u8, count: usize, mut address: *const u8, step: isize) {
    for index in 0..count {
        // SAFETY: `index` is below `count`.
        unsafe { *table.add(index) = address };
        address = address.wrapping_offset(step);
    }
}
