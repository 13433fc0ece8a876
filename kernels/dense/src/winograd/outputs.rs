//! From a tile's points back to its outputs.

use std::ops::Range;

use edge_simd::{Arithmetic, Floats, Lanes};

use super::Point;
use super::tiles::across;
use super::transforms::{Form, MAX_SIDE, backward};

/// One pixel of a tile.
#[derive(Clone, Copy)]
pub(super) struct Place<E> {
    pub target: *mut E,
    pub residual: *mut E,
}

/// One vector of channels, line by line. It has no branch, at which the compiler would spill all the points.
///
/// # Safety
/// Each of the tile's points has a vector, and they lie `stride` apart from `source` on.
#[inline(always)]
pub(super) unsafe fn outputs<L: Floats, const TILE: usize>(
    l: L,
    form: Form,
    mut source: *const Point<L>,
    stride: usize,
    bias: L::Vector,
) -> [[L::Vector; TILE]; TILE] {
    let mut lines = [[bias; 4]; MAX_SIDE];
    for y in 0..form.side() {
        let mut points = [bias; MAX_SIDE];
        for x in 0..form.side() {
            // SAFETY: these loops pass each of the points once.
            points[x] = unsafe { l.tiling().load(source) };
            source = source.wrapping_add(stride);
        }
        lines[y] = backward(l, form, points);
    }
    let mut sums = [[bias; TILE]; TILE];
    for x in 0..TILE {
        let column = backward(l, form, across(&lines, x));
        for y in 0..TILE {
            sums[y][x] = column[y] + bias;
        }
    }
    sums
}

/// Finishes channels that do not fill a vector, in a function that tiles of both sizes share.
///
/// # Safety
/// Each place has these channels, in its residual too if that is added.
#[inline(always)]
pub(super) unsafe fn store_partial<L: Lanes>(
    l: L,
    sums: &[L::Vector],
    places: &[Place<L::Element>],
    channels: Range<usize>,
    adds: bool,
    [low, high]: [L::Vector; 2],
) {
    l.enter(
        #[inline(always)]
        move || {
            for (&(mut sum), place) in sums.iter().zip(places) {
                // SAFETY: both moves end with the channels.
                unsafe {
                    if adds {
                        sum = sum + l.load_up_to(place.residual.add(channels.start), channels.len());
                    }
                    l.store_up_to(sum.at_least(low).at_most(high), place.target.add(channels.start), channels.len());
                }
            }
        },
    );
}
