//! Bilinear sampling along any straight line through the frame.
//!
//! A tap is one load of four bytes, from which vectors pick every component that it holds. Pixels near an edge are
//! left to `smooth`.

use std::ops::Range;

use edge_simd::{MAX_LANES, Simd};
use edge_vocabulary::frame::Component;

use super::Converter;

/// Positions have this many bits after the point. Whole numbers keep a line's pixels exactly between its ends.
const POINT: u32 = 32;
/// Four bytes from a pixel's right neighbour on may hold the samples of so many pixels.
const WORD_REACH: usize = 9;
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

impl Converter<'_> {
    /// The pixels of a line whose words all lie within the frame.
    fn inner_pixels(&self, walk: Walk) -> Range<usize> {
        let source = &self.conversion.source;
        let is_inner = |&pixel: &usize| {
            let [x, y] = walk.at(pixel).map(|position| position >> POINT);
            x >= 0 && y >= 0 && x + WORD_REACH as i64 <= source[0].end as i64 && y + 1 < source[1].end as i64
        };
        for component in self.conversion.components {
            let last_line = self.conversion.planes[component.plane].line(source[1].end - 1);
            assert!(component.byte(source[0].end - 1) < last_line.len());
        }
        let all = 0..self.conversion.placed[0].len();
        all.clone().find(is_inner).zip(all.rev().find(is_inner)).map_or(0..0, |(first, last)| first..last + 1)
    }

    #[inline(always)]
    pub(super) fn slanted_line<S: Simd>(&self, s: S, line: usize, lines: &mut [Vec<f32>; 3]) {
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
            unsafe { self.batch(s, walk, start..inner.end.min(start + BATCH), lines) };
        }
        // These come last, since a vector may have passed the end.
        self.pixels_in_turn(line, 0..inner.start, lines);
        self.pixels_in_turn(line, inner.end..conversion.placed[0].len(), lines);
    }

    /// # Safety
    /// The pixels are inner ones, and at most `BATCH`.
    #[inline(always)]
    unsafe fn batch<S: Simd>(&self, s: S, walk: Walk, pixels: Range<usize>, lines: &mut [Vec<f32>; 3]) {
        let count = pixels.len().min(BATCH);
        let whole = count.next_multiple_of(S::LANES).min(BATCH);
        let mut corners = [[0u32; BATCH]; 2];
        let mut fractions = [[0f32; BATCH]; 2];
        for axis in 0..2 {
            let mut position = walk.at(pixels.start)[axis];
            for pixel in 0..whole {
                corners[axis][pixel] = (position >> POINT) as u32;
                fractions[axis][pixel] = (position as u32 >> 8) as i32 as f32 / (1 << 24) as f32;
                position = position.wrapping_add(walk.step[axis]);
            }
        }
        let mut words = [[0u32; BATCH]; 4];
        let mut values = [[0f32; BATCH]; 3];
        let mut loaded = None;
        for (component, values) in self.conversion.components.iter().zip(&mut values) {
            let word = Some((component.plane, component.step, component.shift));
            if std::mem::replace(&mut loaded, word) != word {
                // SAFETY: the caller's contract.
                unsafe { self.load_words(component, &corners, count, &mut words) };
            }
            let shift = 8 * component.offset as u32;
            for pixel in 0..whole {
                let level = |tap: usize| (words[tap][pixel] >> shift & 0xff) as i32 as f32;
                let above = level(0) + (level(1) - level(0)) * fractions[0][pixel];
                let below = level(2) + (level(3) - level(2)) * fractions[0][pixel];
                values[pixel] = above + (below - above) * fractions[1][pixel];
            }
        }
        for first in (0..whole).step_by(S::LANES) {
            let mut components = [s.splat(0.0); 3];
            for component in 0..3 {
                // SAFETY: slicing checked these lanes.
                components[component] = unsafe { s.load(values[component][first..][..S::LANES].as_ptr()) };
            }
            self.colour(s, components, pixels.start + first, lines);
        }
    }

    /// # Safety
    /// The first `count` corners, at most `BATCH`, are those of inner pixels.
    #[inline(always)]
    unsafe fn load_words(
        &self,
        component: &Component,
        [xs, ys]: &[[u32; BATCH]; 2],
        count: usize,
        words: &mut [[u32; BATCH]; 4],
    ) {
        let plane = &self.conversion.planes[component.plane];
        let word = |at: usize| {
            debug_assert!(at + 4 <= plane.bytes.len());
            // SAFETY: `inner_pixels` left a line below the corner and `WORD_REACH` pixels from it on, and
            // checked that the plane holds the frame's last pixel.
            u32::from_le(unsafe { plane.bytes.as_ptr().add(at).cast::<u32>().read_unaligned() })
        };
        if component.shift == 0 && plane.line_shift == 0 {
            for pixel in 0..count {
                let at = ys[pixel] as usize * plane.stride + xs[pixel] as usize * component.step;
                words[0][pixel] = word(at);
                words[1][pixel] = word(at + component.step);
                words[2][pixel] = word(at + plane.stride);
                words[3][pixel] = word(at + plane.stride + component.step);
            }
            return;
        }
        for pixel in 0..count {
            for tap in 0..4 {
                let x = (xs[pixel] as usize + tap % 2) >> component.shift;
                let y = (ys[pixel] as usize + tap / 2) >> plane.line_shift;
                words[tap][pixel] = word(y * plane.stride + x * component.step);
            }
        }
    }
}
