//! A worker's scratch is laid out once, which gives both its size and the place of each part.

use std::marker::PhantomData;

use crate::{Address, Values};

/// A cache line. Scratch starts on one, and so does each of its parts.
const ALIGNMENT: usize = 64;

/// Hands out consecutive parts. Sizes saturate, so a layout that is too large is refused for its size.
#[derive(Clone, Copy, Debug, Default)]
pub struct ScratchLayout {
    bytes: usize,
}

impl ScratchLayout {
    pub fn take<T>(&mut self, len: usize) -> Part<T> {
        let offset = self.bytes;
        let lines = len.saturating_mul(size_of::<T>()).div_ceil(ALIGNMENT);
        self.bytes = offset.saturating_add(lines.saturating_mul(ALIGNMENT));
        Part { offset, len, element: PhantomData }
    }

    pub fn bytes(self) -> usize {
        self.bytes
    }
}

/// Room for `len` values in each worker's scratch.
pub struct Part<T> {
    offset: usize,
    len: usize,
    element: PhantomData<fn() -> T>,
}

impl<T> Clone for Part<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Part<T> {}

impl<T> Part<T> {
    #[inline(always)]
    pub fn within(self, scratch: Address) -> Values<T> {
        Values::new(scratch.skip(self.offset as isize), self.len)
    }
}
