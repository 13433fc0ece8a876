//! Windows of 5x5 on `sdot`, which takes four taps of a channel at once: in seven words, where `smlal` takes 25 turns.
//!
//! Five words are the columns of the first four lines. The other two lie along the last line: its first four taps, and
//! its last four with only the fifth weighted. Taps outside the input read the zero point.

use std::arch::aarch64::*;
use std::ops::Range;

use edge_kernels_base::algorithm::ConvShape;
use edge_kernels_base::geometry::Geometry;
use edge_kernels_base::{Address, Part, ScratchLayout, Values};
use edge_simd::neon::Neon;

use super::Exact;
use crate::line::{Combine, has_usual_pads};

const SIDE: usize = 5;
const PIXELS: usize = 7;
const CHANNELS: usize = 8;
/// What `sdot` needs taken off each byte.
const OFFSET: u8 = 128;
/// The taps in each word of weights, from its lowest byte on.
const WORDS: [[Option<usize>; 4]; 7] = [
    [Some(0), Some(5), Some(10), Some(15)],
    [Some(1), Some(6), Some(11), Some(16)],
    [Some(2), Some(7), Some(12), Some(17)],
    [Some(3), Some(8), Some(13), Some(18)],
    [Some(4), Some(9), Some(14), Some(19)],
    [Some(20), Some(21), Some(22), Some(23)],
    [None, None, None, Some(24)],
];

/// A word for each of the channels.
type Words = [int32x4_t; 2];

/// For each tile of channels: its [`WORDS`], and what its sums start from.
type Packed = [Words; WORDS.len() + 1];

#[derive(Clone, Copy)]
pub(super) struct Room(Part<Packed>);

impl Room {
    /// None for other layers.
    pub fn take(layout: &mut ScratchLayout, shape: &ConvShape) -> Option<Self> {
        let window = &shape.window;
        let suits = window.size == [1, SIDE, SIDE]
            && window.dilation[2] == 1
            && window.stride[2] <= 2
            && shape.channels() >= CHANNELS;
        suits.then(|| Self(layout.take(shape.channels().div_ceil(CHANNELS))))
    }
}

/// The first channel of each tile. The last overlaps the one before it.
fn tiles_of(channels: usize) -> impl Iterator<Item = usize> {
    (0..channels.div_ceil(CHANNELS)).map(move |tile| (tile * CHANNELS).min(channels - CHANNELS))
}

/// # Safety
/// The processor has the dot product.
#[inline]
#[target_feature(enable = "dotprod")]
unsafe fn add_products(mut sums: Words, values: Words, weights: Words) -> Words {
    for half in 0..2 {
        // SAFETY: register-only.
        unsafe {
            std::arch::asm!(
                "sdot {:v}.4s, {:v}.16b, {:v}.16b",
                inout(vreg) sums[half], in(vreg) values[half], in(vreg) weights[half],
                options(pure, nomem, nostack, preserves_flags),
            );
        }
    }
    sums
}

/// Adds the words that start at a column to the pixels whose windows have a weight for them.
///
/// # Safety
/// As for [`add_products`].
#[inline(always)]
unsafe fn add_column<const STRIDE: usize>(sums: &mut [Words; PIXELS], values: Words, column: usize, weights: &[Words]) {
    for (pixel, sums) in sums.iter_mut().enumerate() {
        if let Some(&weight) = weights.get(column.wrapping_sub(pixel * STRIDE)) {
            // SAFETY: the caller's contract.
            *sums = unsafe { add_products(*sums, values, weight) };
        }
    }
}

/// Of two taps, for each channel, less the offset.
#[inline(always)]
fn pairs(first: uint8x8_t, second: uint8x8_t) -> uint16x8_t {
    // SAFETY: register-only.
    unsafe {
        let both = vzip1q_u8(vcombine_u8(first, vdup_n_u8(0)), vcombine_u8(second, vdup_n_u8(0)));
        vreinterpretq_u16_u8(veorq_u8(both, vdupq_n_u8(OFFSET)))
    }
}

#[inline(always)]
fn words(low: uint16x8_t, high: uint16x8_t) -> Words {
    // SAFETY: register-only.
    unsafe { [vreinterpretq_s32_u16(vzip1q_u16(low, high)), vreinterpretq_s32_u16(vzip2q_u16(low, high))] }
}

/// A line of the input under the window.
#[derive(Clone, Copy)]
struct Row {
    start: *const u8,
    /// Both are zero for a line of padding.
    step: isize,
    channel_mask: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Fives<'a> {
    geometry: &'a Geometry,
    packed: Values<Packed>,
}

impl<'a> Fives<'a> {
    /// Packs the weights, which takes less time than a line of the output.
    ///
    /// # Safety
    /// The processor has the dot product. `room` was taken for this layer, and `scratch` has it while this lives. `exact`
    /// is the layer's, and each of its weights fits in a byte.
    pub unsafe fn new(geometry: &'a Geometry, exact: Exact<Neon>, room: Room, scratch: Address) -> Self {
        let Exact { weights, bias, channels, zero, .. } = exact;
        let packed = room.0.within(scratch);
        for (tile, first) in tiles_of(channels).enumerate() {
            for half in 0..2 {
                let channel = first + 4 * half;
                // SAFETY: `Room::take` made room for each tile, and those lie within the channels of each tap and the bias.
                unsafe {
                    let own = packed.run(tile, 1);
                    let mut total = vdupq_n_s32(0);
                    for (index, taps) in WORDS.iter().enumerate() {
                        let mut word = vdupq_n_s32(0);
                        for tap in taps.iter().rev() {
                            let weight =
                                tap.map_or(vdupq_n_s32(0), |tap| vld1q_s32(weights.run(tap * channels + channel, 4)));
                            total = vaddq_s32(total, weight);
                            word = vsliq_n_s32::<8>(weight, word);
                        }
                        (*own)[index][half] = word;
                    }
                    let rest_of_zero = i32::from(OFFSET) - i32::from(zero);
                    (*own)[WORDS.len()][half] = vmlaq_n_s32(vld1q_s32(bias.run(channel, 4)), total, rest_of_zero);
                }
            }
        }
        Self { geometry, packed }
    }

    /// False, with nothing done, if the columns are too few or their pads too wide.
    ///
    /// # Safety
    /// As for `Line::new` and `Line::compute`.
    pub unsafe fn compute(self, exact: Exact<Neon>, line: [usize; 3], input: Address, xs: Range<usize>) -> bool {
        let Geometry { window, input: image, .. } = self.geometry;
        if xs.len() < PIXELS || !has_usual_pads(self.geometry, xs.end) {
            return false;
        }
        let padding = [exact.zero; CHANNELS];
        for x in xs.clone().step_by(PIXELS).map(|x| x.min(xs.end - PIXELS)) {
            let step = image.pixel_stride();
            let rows = std::array::from_fn(|tap| match self.geometry.input_line(line, 0, tap) {
                Some(offset) => {
                    Row { start: input.at(offset + window.position(2, x, 0) * step), step, channel_mask: !0 }
                }
                None => Row { start: padding.as_ptr(), step: 0, channel_mask: 0 },
            });
            // SAFETY: the caller's contract and the tests above; the last tile was moved back into the columns.
            unsafe {
                if window.stride[2] == 1 { self.tiles::<1>(exact, &rows, x) } else { self.tiles::<2>(exact, &rows, x) }
            }
        }
        true
    }

    /// # Safety
    /// As for `compute`, whose tests have passed. The rows start under column `x`, which has a tile of columns after it.
    #[target_feature(enable = "dotprod")]
    unsafe fn tiles<const STRIDE: usize>(self, exact: Exact<Neon>, rows: &[Row; SIDE], x: usize) {
        let span = (PIXELS - 1) * STRIDE + SIDE;
        let first = self.geometry.window.position(2, x, 0);
        let width = self.geometry.input.width();
        // With the usual pads, only the columns at a tile's ends can lie outside.
        let is_inside = |column: usize| {
            (SIDE / 2..span - SIDE / 2).contains(&column) || ((first + column as isize) as usize) < width
        };
        let outside = vdup_n_u8(exact.zero);
        for (tile, channel) in tiles_of(exact.channels).enumerate() {
            // SAFETY: `new` packed each tile, and those lie within the channels. A column is read only if it is inside.
            unsafe {
                let weights = &*self.packed.run(tile, 1);
                let mut sums = [weights[WORDS.len()]; PIXELS];
                let mut sources = rows.map(|row| row.start.wrapping_add(channel & row.channel_mask));
                let mut next = |line: usize, column: usize| {
                    let source = sources[line];
                    sources[line] = source.wrapping_offset(rows[line].step);
                    if is_inside(column) { vld1_u8(source) } else { outside }
                };
                macro_rules! columns {
                    ($($column:literal)+) => {
                        $(if $column < span {
                            let upper = pairs(next(0, $column), next(1, $column));
                            let values = words(upper, pairs(next(2, $column), next(3, $column)));
                            add_column::<STRIDE>(&mut sums, values, $column, &weights[..SIDE]);
                        })+
                        let mut before = outside;
                        let mut earlier = [pairs(outside, outside); 2];
                        $(if $column < span {
                            let bytes = next(4, $column);
                            let latest = pairs(std::mem::replace(&mut before, bytes), bytes);
                            let earliest = std::mem::replace(&mut earlier[$column % 2], latest);
                            if let Some(start) = usize::checked_sub($column, 3) {
                                add_column::<STRIDE>(&mut sums, words(earliest, latest), start, &weights[SIDE..WORDS.len()]);
                            }
                        })+
                    };
                }
                columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
                exact.store(sums, x, channel, CHANNELS);
            }
        }
    }
}
