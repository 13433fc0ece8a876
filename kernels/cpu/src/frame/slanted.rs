//! Bilinear sampling along any straight line through the frame.
//!
//! A tap is one load of four bytes, from which vectors pick every component that it holds. Pixels
//! near an edge are left to `smooth`.

use std::ops::Range;

use edge_simd::{Arithmetic, MAX_LANES, Simd, prefetch};
use edge_vocabulary::frame::{Component, Plane};

use super::Converter;

/// Positions have this many bits after the point. Whole numbers keep a line's pixels exactly between its ends.
const POINT: u32 = 32;
/// Pixels whose taps are loaded together, so that no vector waits for the stores that fill it.
const BATCH: usize = 4 * MAX_LANES;

/// The top left tap of a line's first pixel, and how far each next one moves.
#[derive(Clone, Copy)]
struct Walk {
    start: [i64; 2],
    step: [i64; 2],
}

impl Walk {
    #[inline(always)]
    fn at(self, pixel: usize) -> [i64; 2] {
        [0, 1].map(|axis| self.start[axis].wrapping_add(self.step[axis].wrapping_mul(pixel as i64)))
    }
}

/// From the first pixel that lies in a rectangle to the last. All between them do too.
#[inline(always)]
fn run_of(pixels: Range<usize>, is_inside: impl Fn(&usize) -> bool + Copy) -> Range<usize> {
    let Some(first) = pixels.clone().find(is_inside) else { return 0..0 };
    first..pixels.rev().find(is_inside).unwrap_or(first) + 1
}

/// A batch's taps.
pub(super) struct Taps {
    /// Across and down.
    fractions: [[f32; BATCH]; 2],
    /// For each kind of word, the one at each of the four taps.
    words: [[[u32; BATCH]; 4]; 3],
}

impl Taps {
    pub fn new() -> Self {
        Self { fractions: [[0.0; BATCH]; 2], words: [[[0; BATCH]; 4]; 3] }
    }
}

impl Converter<'_> {
    /// The pixels of a line whose words all lie within the frame.
    fn inner_pixels(&self, walk: Walk) -> Range<usize> {
        let source = &self.conversion.source;
        let reach = |component: &Component| 1 + (size_of::<u32>().div_ceil(component.step) << component.shift);
        let reach = self.conversion.components.iter().map(reach).fold(0, usize::max) as i64;
        let is_inner = |&pixel: &usize| {
            let [x, y] = walk.at(pixel).map(|position| position >> POINT);
            x >= 0 && y >= 0 && x + reach <= source[0].end as i64 && y + 1 < source[1].end as i64
        };
        for component in self.conversion.components {
            let last_line = self.conversion.planes[component.plane].line(source[1].end - 1);
            assert!(source[0].end.div_ceil(1 << component.shift) * component.step <= last_line.len());
        }
        run_of(0..self.conversion.placed[0].len(), is_inner)
    }

    /// Most of those lie wholly outside the frame.
    #[inline(never)]
    fn outer_pixels(&self, walk: Walk, line: usize, pixels: Range<usize>, lines: &mut [Vec<f32>; 3]) {
        let conversion = self.conversion;
        for (channel, values) in conversion.channels.iter().zip(&mut *lines) {
            values[pixels.clone()].fill(conversion.border * channel.scale + channel.shift);
        }
        let touches = |&pixel: &usize| {
            let corner = walk.at(pixel).map(|position| position >> POINT);
            (0..2).all(|axis| (-1..conversion.source[axis].end as i64).contains(&corner[axis]))
        };
        self.pixels_in_turn(line, run_of(pixels, touches), lines);
    }

    #[inline(always)]
    pub(super) fn slanted_line<S: Simd>(&self, s: S, line: usize, taps: &mut Taps, lines: &mut [Vec<f32>; 3]) {
        let conversion = self.conversion;
        // The limit keeps the longest line from wrapping.
        let fixed = |pixels: f32| ((f64::from(pixels) * (1u64 << POINT) as f64) as i64).clamp(-1 << 60, 1 << 60);
        let most_step = (1 << 60) / conversion.placed[0].len().max(1) as i64;
        let walk = Walk {
            start: conversion.centre(0, line).map(fixed),
            step: [conversion.step[0], conversion.shear[1]].map(|step| fixed(step).max(-most_step).min(most_step)),
        };
        let inner = self.inner_pixels(walk);
        for start in inner.clone().step_by(BATCH) {
            // SAFETY: the batch ends within the inner pixels.
            unsafe { self.batch(s, walk, start..inner.end.min(start + BATCH), taps, lines) };
        }
        // These come last, since a vector may have passed the end.
        for outer in [0..inner.start, inner.end..conversion.placed[0].len()] {
            self.outer_pixels(walk, line, outer, lines);
        }
    }

    /// # Safety
    /// The pixels are inner ones, and at most `BATCH`.
    #[inline(always)]
    unsafe fn batch<S: Simd>(
        &self,
        s: S,
        walk: Walk,
        pixels: Range<usize>,
        taps: &mut Taps,
        lines: &mut [Vec<f32>; 3],
    ) {
        let first = walk.at(pixels.start);
        for (axis, fractions) in taps.fractions.iter_mut().enumerate() {
            for (pixel, fraction) in fractions.iter_mut().enumerate() {
                let bits = (first[axis] as u32).wrapping_add((walk.step[axis] as u32).wrapping_mul(pixel as u32));
                *fraction = (bits >> 8) as i32 as f32 / (1 << 24) as f32;
            }
        }
        let components = &self.conversion.components;
        let word_of = |at: usize| (components[at].plane, components[at].step, components[at].shift);
        let mut kinds = [0; 3];
        for at in 0..3 {
            if at > 0 && word_of(at) == word_of(at - 1) {
                kinds[at] = kinds[at - 1];
                continue;
            }
            kinds[at] = at;
            // SAFETY: the caller's contract.
            unsafe {
                self.load_words(components[at], Walk { start: first, ..walk }, pixels.len(), &mut taps.words[at])
            };
        }
        for first in (0..pixels.len().min(BATCH)).step_by(S::LANES) {
            // SAFETY: slicing checks these lanes.
            let load = |values: &[f32]| unsafe { s.load(values[..S::LANES].as_ptr()) };
            let across = load(&taps.fractions[0][first..]);
            let down = load(&taps.fractions[1][first..]);
            let mut values = [across; 3];
            for at in 0..3 {
                let mut corners = [across; 4];
                for tap in 0..4 {
                    let words = &taps.words[kinds[at]][tap][first..][..S::LANES];
                    let mut levels = [0.0; MAX_LANES];
                    for lane in 0..S::LANES {
                        levels[lane] = (words[lane] >> (8 * components[at].offset % 32) & 0xff) as i32 as f32;
                    }
                    corners[tap] = load(&levels);
                }
                let above = (corners[1] - corners[0]).mul_add(across, corners[0]);
                let below = (corners[3] - corners[2]).mul_add(across, corners[2]);
                values[at] = (below - above).mul_add(down, above);
            }
            self.colour(s, values, pixels.start + first, lines);
        }
    }

    /// # Safety
    /// The walk's first `count` pixels are inner ones.
    #[inline(always)]
    unsafe fn load_words(&self, component: Component, walk: Walk, count: usize, words: &mut [[u32; BATCH]; 4]) {
        let Plane { bytes, stride, line_shift } = self.conversion.planes[component.plane];
        let Component { step, shift, .. } = component;
        let word = |at: usize| {
            debug_assert!(at + size_of::<u32>() <= bytes.len());
            // SAFETY: `inner_pixels` left a line below the corner and a word from its right neighbour on, and checked that
            // the plane holds the frame's last line. A volatile read keeps the loop scalar, which is faster.
            u32::from_le(unsafe { bytes.as_ptr().add(at).cast::<Unaligned>().read_volatile() }.0)
        };
        // From a pixel's lower taps to those of the pixel below it, which would otherwise wait for memory.
        let [right, down] =
            [self.conversion.shear[0], self.conversion.step[1]].map(|pixels| (pixels + 0.5) as i32 as isize);
        let ahead = (down >> line_shift)
            .wrapping_mul(stride as isize)
            .wrapping_add((right >> shift).wrapping_mul(step as isize));
        let [mut x, mut y] = walk.start;
        macro_rules! each_corner {
            ($shift:expr, $line_shift:expr) => {
                for pixel in 0..count.min(BATCH) {
                    let column = (x >> POINT) as usize;
                    let line = (y >> POINT) as usize;
                    let columns = [column, column + 1].map(|column| (column >> $shift) * step);
                    let lines = [line, line + 1].map(|line| (line >> $line_shift) * stride);
                    for tap in 0..4 {
                        words[tap][pixel] = word(lines[tap / 2] + columns[tap % 2]);
                    }
                    prefetch(bytes.as_ptr().wrapping_add(lines[1] + columns[0]).wrapping_offset(ahead));
                    x = x.wrapping_add(walk.step[0]);
                    y = y.wrapping_add(walk.step[1]);
                }
            };
        }
        // Constant shifts fold into the addresses.
        match (shift, line_shift) {
            (0, 0) => each_corner!(0, 0),
            (1, 1) => each_corner!(1, 1),
            _ => each_corner!(shift, line_shift),
        }
    }
}

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Unaligned(u32);
