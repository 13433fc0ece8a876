//! Products of shorts, and the wrapping arithmetic that makes the shorts and combines the sums. These pay only where
//! the processor multiplies shorts at least half as fast as bytes.

use std::ops::{Add, Sub};

use super::Dot;

/// Declares a vector of wrapping integers.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! integers {
    ($name:ident($register:ty): $add:ident, $sub:ident, |$x:ident, $factor:ident| $times:expr) => {
        #[derive(Clone, Copy)]
        pub struct $name($register);

        arithmetic!($name: Add::add = $add, Sub::sub = $sub);

        impl super::Integers for $name {
            intrinsics! { fn times(self, $factor: i32) -> Self = { let $x = self.0; Self($times) }; }
        }
    };
}

#[cfg(target_arch = "aarch64")]
pub mod neon;
#[cfg(target_arch = "x86_64")]
pub mod x86;

pub trait Integers: Copy + Add<Output = Self> + Sub<Output = Self> {
    /// A constant factor becomes shifts where those are cheaper.
    fn times(self, factor: i32) -> Self;
}

/// # Safety
/// For all methods: the address is valid for as many whole vectors as are moved.
#[allow(clippy::missing_safety_doc)]
pub trait ShortDot: Dot<Input = i16, Weight = i16> {
    /// `2 * LANES` shorts, `LANES` words.
    type Shorts: Integers;
    type Words: Integers;

    /// Bytes less 128, in the order of a panel of shorts.
    unsafe fn load_inputs(self, source: *const u8) -> Self::Shorts;
    /// Widens part of a panel of bytes. Stored at the same position, the parts are a panel of shorts.
    unsafe fn load_weights(self, source: *const i8) -> [Self::Shorts; 2];
    unsafe fn store_shorts(self, shorts: Self::Shorts, target: *mut i16);

    unsafe fn load_words(self, source: *const i32) -> Self::Words;
    unsafe fn store_words(self, words: Self::Words, target: *mut i32);
    /// Rounds down.
    fn over_64(self, words: Self::Words) -> Self::Words;
}
