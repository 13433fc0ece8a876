//! The tiles of 3x3 depthwise layers, which `build/depthwise.rs` describes.

use half::f16;

use crate::narrow::Levels;

include!(concat!(env!("OUT_DIR"), "/depthwise.rs"));

/// Integer weights and biases are words, and their weights have lost their zero point.
#[derive(Clone, Copy, PartialEq)]
pub enum Numbers {
    Floats,
    /// Needs FP16 arithmetic.
    Halves,
    /// Bytes, with any weights.
    Shorts,
    /// Bytes, with weights from -128 to 127. Needs the dot product.
    Dots,
}

impl Numbers {
    /// The channels that are computed at once.
    pub fn lanes(self) -> usize {
        if self == Self::Floats { 4 } else { 8 }
    }
}

/// The columns under a tile, in one line of the input. Steps count bytes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Line {
    pub first: *const u8,
    pub second: *const u8,
    pub last: *const u8,
    /// Between the columns from the second to the last but one.
    pub step: isize,
}

/// The lowest and the highest result, and for bytes the zero points of the output and the input, each in every lane.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Constants([[u32; 4]; 4]);

impl Constants {
    pub fn for_floats(low: f32, high: f32) -> Self {
        Self::of([low.to_bits(), high.to_bits(), 0, 0])
    }

    pub fn for_halves(low: f32, high: f32) -> Self {
        Self::of([low, high, 0.0, 0.0].map(|bound| u32::from(f16::from_f32(bound).to_bits()) * 0x0001_0001))
    }

    pub fn for_bytes(levels: Levels, input_zero: u8) -> Self {
        let bytes = |byte: u8| u32::from(byte) * 0x0101_0101;
        Self::of([bytes(levels.low), bytes(levels.high), u32::from(levels.zero) * 0x0001_0001, bytes(input_zero)])
    }

    fn of(words: [u32; 4]) -> Self {
        Self(words.map(|word| [word; 4]))
    }
}

/// Each address is that of the first channel, and steps count bytes.
#[repr(C)]
pub struct Tile {
    pub lines: [Line; 5],
    /// The first pixel of each line.
    pub targets: [*mut u8; 2],
    pub target_step: isize,
    pub weights: *const u8,
    /// Between taps.
    pub weight_step: usize,
    pub bias: *const u8,
    /// Only bytes have them.
    pub scales: *const f32,
    /// The first of the last vector.
    pub last_channel: usize,
    pub constants: Constants,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub numbers: Numbers,
    /// These two are one or two.
    pub stride: usize,
    pub height: usize,
    /// One of [`WIDTHS`].
    pub width: usize,
}

impl Tile {
    /// # Safety
    /// The processor has the numbers' instructions. The shape's targets, the columns of each line under them, the nine
    /// taps, the bias and any scales have `last_channel` channels and a vector more. No target overlaps the others.
    #[inline(always)]
    pub unsafe fn compute(&self, Shape { numbers, stride, height, width }: Shape) {
        let index = 8 * numbers as usize + 4 * (stride - 1) + 2 * (height - 1) + usize::from(width == WIDTHS[1]);
        // SAFETY: the loop stops at `last_channel`, and touches only the registers that a C function may lose, and all
        // of the vectors.
        unsafe { std::arch::asm!("blr {}", in(reg) LOOPS[index], in("x0") self, clobber_abi("C"), options(nostack)) }
    }
}
