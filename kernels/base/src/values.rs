//! Addresses that know their bounds in a build with debug assertions, and are bare pointers in any other.

use crate::Address;

/// Adjacent values: a dense operand, or a part of the scratch.
pub struct Values<T> {
    start: *mut T,
    #[cfg(debug_assertions)]
    len: usize,
}

impl<T> Clone for Values<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Values<T> {}

// SAFETY: as for `Address`: it is only a number until an `unsafe` kernel uses it.
unsafe impl<T> Send for Values<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Values<T> {}

impl<T> Values<T> {
    #[inline(always)]
    #[cfg_attr(not(debug_assertions), expect(unused_variables))]
    pub fn new(start: Address, len: usize) -> Self {
        Self {
            start: start.at(0),
            #[cfg(debug_assertions)]
            len,
        }
    }

    /// The address of `count` values from `first` on.
    #[inline(always)]
    #[track_caller]
    #[cfg_attr(not(debug_assertions), expect(unused_variables))]
    pub fn run(self, first: usize, count: usize) -> *mut T {
        #[cfg(debug_assertions)]
        assert!(first + count <= self.len, "{count} values from {first} on leave {}", self.len);
        self.start.wrapping_add(first)
    }
}
