//! The loops that depthwise convolution and pooling share: each channel is combined only with itself.
//!
//! A register tile is one vector of channels for several neighbouring pixels of a line. Taps outside the input are
//! skipped, so uneven pads and partial windows run the same loops as everything else.

use std::ops::Range;

use super::geometry::{Geometry, steps_within};
use crate::Address;
use crate::simd::{Simd, Vector};

/// How a window's values are combined.
pub(super) trait Combine: Copy {
    /// Whether to unroll the usual window widths, which lets neighbouring pixels share their loads.
    const UNROLLED: bool;

    /// # Safety
    /// `lanes` channels from `channel` on exist.
    unsafe fn start<S: Simd>(self, s: S, channel: usize, lanes: usize) -> S::Vector;

    /// # Safety
    /// As for `start`, and the window has this tap.
    #[inline(always)]
    unsafe fn weight<S: Simd>(self, s: S, _tap: usize, _channel: usize, _lanes: usize) -> S::Vector {
        s.splat(1.0)
    }

    fn add<V: Vector>(self, total: V, value: V, weight: V) -> V;

    /// Completes the result for column `x`.
    fn finish<S: Simd>(self, s: S, total: S::Vector, x: usize) -> S::Vector;
}

/// A line of the input under the window.
#[derive(Clone, Copy)]
struct Row {
    pixels: *const f32,
    first_tap: usize,
}

pub(super) fn scratch_bytes(geometry: &Geometry) -> usize {
    geometry.window.size[0] * geometry.window.size[1] * size_of::<Row>()
}

/// One line of the output, and the input lines that it sees.
pub(super) struct Line<'a> {
    geometry: &'a Geometry,
    rows: &'a [Row],
    target: *mut f32,
}

impl<'a> Line<'a> {
    /// # Safety
    /// The addresses are valid for the geometry's images, and `scratch` for [`scratch_bytes`] while the line lives.
    #[inline(always)]
    pub unsafe fn new(
        geometry: &'a Geometry,
        line: [usize; 3],
        input: Address,
        output: Address,
        scratch: Address,
    ) -> Self {
        let (window, rows, mut count) = (&geometry.window, scratch.at::<Row>(0), 0);
        for tz in 0..window.size[0] {
            for ty in 0..window.size[1] {
                if let Some(offset) = geometry.input_line(line, tz, ty) {
                    let first_tap = (tz * window.size[1] + ty) * window.size[2];
                    // SAFETY: the scratch has room for every line of the window.
                    unsafe { rows.add(count).write(Row { pixels: input.at(offset), first_tap }) };
                    count += 1;
                }
            }
        }
        // SAFETY: `count` rows were just written.
        let rows = unsafe { std::slice::from_raw_parts(rows, count) };
        Self { geometry, rows, target: output.at(geometry.output.offset(line, 0)) }
    }

    /// # Safety
    /// No other task touches these columns, the output does not overlap the input, and `combine` covers every
    /// channel and tap.
    #[inline(always)]
    pub unsafe fn compute<S: Simd, C: Combine>(&self, s: S, combine: C, xs: Range<usize>) {
        let window = &self.geometry.window;
        macro_rules! tiles {
            ($pixels:literal, $taps:literal, $stride:literal) => {
                s.enter(
                    #[inline(always)]
                    // SAFETY: the caller's contract; the arms below match the constants to the window.
                    move || unsafe { self.tiles::<S, C, $pixels, $taps, $stride>(s, combine, xs) },
                )
            };
        }
        let unrolled = C::UNROLLED && window.dilation[2] == 1 && self.geometry.input.channels >= S::LANES;
        // Seven divides the widths of most classifiers' feature maps.
        match (window.size[2], window.stride[2], xs.len()) {
            (3, 1, 7..) if unrolled && xs.len().is_multiple_of(7) => tiles!(7, 3, 1),
            (3, 1, 8..) if unrolled => tiles!(8, 3, 1),
            (3, 1, 3..) if unrolled => tiles!(3, 3, 1),
            (3, 2, 7..) if unrolled => tiles!(7, 3, 2),
            (5, 1, 7..) if unrolled => tiles!(7, 5, 1),
            (5, 2, 7..) if unrolled => tiles!(7, 5, 2),
            (7, 1, 7..) if unrolled => tiles!(7, 7, 1),
            (_, _, 7..) => tiles!(7, 0, 0),
            (_, _, 3..) => tiles!(3, 0, 0),
            _ => tiles!(1, 0, 0),
        }
    }

    /// Covers `xs` and the channels with tiles. The last tile on each axis overlaps the one before it.
    ///
    /// # Safety
    /// As for `compute`, with at least `PIXELS` columns. `TAPS` is zero, or it and `STRIDE` are the window's.
    #[inline(always)]
    unsafe fn tiles<S: Simd, C: Combine, const PIXELS: usize, const TAPS: usize, const STRIDE: usize>(
        &self,
        s: S,
        combine: C,
        xs: Range<usize>,
    ) {
        let Geometry { window, input, .. } = self.geometry;
        for x in xs.clone().step_by(PIXELS).map(|x| x.min(xs.end - PIXELS)) {
            let inside = window.position(2, x, 0) >= 0
                && window.position(2, x + PIXELS - 1, window.size[2] - 1) < input.width() as isize;
            // SAFETY: `inside` tells when no tap needs checking.
            unsafe {
                if TAPS == 0 && input.channels < S::LANES {
                    self.tile::<S, C, PIXELS, 0, 0, true>(s, combine, x, input.channels);
                } else if inside {
                    self.tile::<S, C, PIXELS, TAPS, STRIDE, false>(s, combine, x, S::LANES);
                } else {
                    self.tile::<S, C, PIXELS, TAPS, STRIDE, true>(s, combine, x, S::LANES);
                }
            }
        }
    }

    /// # Safety
    /// As for `tiles`; there are at least `lanes` channels, and without `EDGE` every tap lies inside the line.
    #[inline(always)]
    unsafe fn tile<
        S: Simd,
        C: Combine,
        const PIXELS: usize,
        const TAPS: usize,
        const STRIDE: usize,
        const EDGE: bool,
    >(
        &self,
        s: S,
        combine: C,
        x: usize,
        lanes: usize,
    ) {
        let Geometry { window, input, output } = *self.geometry;
        let (first, step) = (window.position(2, x, 0), input.pixel_stride());
        let span = if TAPS == 0 { 0 } else { (PIXELS - 1) * STRIDE + TAPS };
        let present = steps_within(first, 1, span, 0..input.width() as isize);
        let present = (1u32 << present.end) - (1 << present.start);
        for channel in (0..input.channels).step_by(S::LANES).map(|channel| channel.min(input.channels - lanes)) {
            // SAFETY: a pixel is read only if it is inside the line, and only its own channels are.
            unsafe {
                let mut totals = [combine.start(s, channel, lanes); PIXELS];
                for row in self.rows {
                    let mut source = row.pixels.wrapping_offset(first * step + channel as isize);
                    if TAPS == 0 {
                        for tap in 0..window.size[2] {
                            let weight = combine.weight(s, row.first_tap + tap, channel, lanes);
                            for pixel in 0..PIXELS {
                                let distance = (pixel * window.stride[2] + tap * window.dilation[2]) as isize;
                                if !EDGE || ((first + distance) as usize) < input.width() {
                                    let value = s.load_up_to(source.wrapping_offset(distance * step), lanes);
                                    totals[pixel] = combine.add(totals[pixel], value, weight);
                                }
                            }
                        }
                        continue;
                    }
                    let mut weights = [s.splat(0.0); TAPS];
                    for tap in 0..TAPS {
                        weights[tap] = combine.weight(s, row.first_tap + tap, channel, lanes);
                    }
                    macro_rules! columns {
                        ($($column:literal)+) => {$(
                            if $column < span && (!EDGE || present & (1 << $column) != 0) {
                                let value = s.load(source);
                                for pixel in 0..PIXELS {
                                    if let Some(&weight) = weights.get(usize::wrapping_sub($column, pixel * STRIDE)) {
                                        totals[pixel] = combine.add(totals[pixel], value, weight);
                                    }
                                }
                            }
                            source = source.wrapping_offset(step);
                        )+};
                    }
                    columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
                    let _past_the_tile = source;
                }
                for pixel in 0..PIXELS {
                    let target = self.target.offset((x + pixel) as isize * output.pixel_stride() + channel as isize);
                    s.store_up_to(combine.finish(s, totals[pixel], x + pixel), target, lanes);
                }
            }
        }
    }
}

/// Spreads the output's pixels over the workers: whole lines where there are enough, else parts of lines.
pub(super) fn spread_pixels(
    geometry: &Geometry,
    workers: &dyn crate::Workers,
    work: &(dyn Fn(Range<usize>, Address) + Sync),
) {
    let output = &geometry.output;
    let unit = if output.lines() >= workers.threads() { output.width().max(1) } else { 1 };
    let cost = (unit * output.channels).saturating_mul(geometry.window.taps().div_ceil(4));
    crate::kernel::spread(workers, output.lines() * output.width() / unit, cost, &|units, scratch| {
        work(units.start * unit..units.end * unit, scratch);
    });
}
