//! Zeroed, aligned memory whose allocation can fail.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use crate::limits::MAX_BYTES;
use crate::{Error, Result, inline_error};

/// For the small allocations that surround a large one, and that cannot report a failure.
const HEADROOM_BYTES: usize = 256 << 10;

/// Allocates nothing, since there may be nothing left.
fn denied(bytes: usize) -> Error {
    inline_error!(System, "cannot allocate {} MiB", bytes.div_ceil(1 << 20))
}

/// Fails unless so many bytes, and a little more, can be allocated now.
pub fn require_room(bytes: usize) -> Result<()> {
    let bytes = bytes.saturating_add(HEADROOM_BYTES);
    let mut trial = Vec::<u8>::new();
    trial.try_reserve_exact(bytes).map_err(|_| denied(bytes))?;
    // An allocation that nothing uses would be optimised away.
    std::hint::black_box(&mut trial);
    Ok(())
}

/// As `vec![value; len]`, but a lack of memory is an error.
pub fn filled<T: Clone>(value: T, len: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(|_| denied(len.saturating_mul(size_of::<T>())))?;
    values.resize(len, value);
    Ok(values)
}

pub struct Memory {
    allocation: NonNull<u8>,
    layout: Layout,
    /// Where the aligned bytes begin.
    start: usize,
    len: usize,
}

// SAFETY: it owns its bytes, as a `Vec` does.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

impl Memory {
    /// A cache line. Every region and buffer starts on one.
    pub const ALIGNMENT: usize = 64;

    /// Large blocks come from the system untouched, so they cost nothing until they are used.
    pub fn zeroed(len: usize) -> Result<Self> {
        let layout = Self::layout(len)?;
        // SAFETY: the layout is never empty.
        let allocation = NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or_else(|| denied(len))?;
        Ok(Self { allocation, layout, start: allocation.align_offset(Self::ALIGNMENT), len })
    }

    pub fn copy_of(bytes: &[u8]) -> Result<Self> {
        let mut memory = Self::zeroed(bytes.len())?;
        memory.copy_from_slice(bytes);
        Ok(memory)
    }

    /// Aligned by hand: asking for the alignment would make the allocator clear and move every byte itself.
    fn layout(len: usize) -> Result<Layout> {
        let layout = (len as u64 <= MAX_BYTES).then(|| Layout::from_size_align(len + Self::ALIGNMENT, 1).ok());
        layout.flatten().ok_or_else(|| denied(len))
    }

    /// Keeps the contents; new bytes are zero.
    pub fn resize(&mut self, len: usize) -> Result<()> {
        if len + Self::ALIGNMENT > self.layout.size() {
            let layout = Self::layout(len.max((self.len + self.len / 4).min(MAX_BYTES as usize)))?;
            // SAFETY: the block has `self.layout`; both the old and the new start leave room for `self.len` bytes.
            unsafe {
                let moved = alloc::realloc(self.allocation.as_ptr(), self.layout, layout.size());
                self.allocation = NonNull::new(moved).ok_or_else(|| denied(len))?;
                self.layout = layout;
                let start = self.allocation.align_offset(Self::ALIGNMENT);
                if start != self.start {
                    moved.add(start).copy_from(moved.add(self.start), self.len);
                }
                self.start = start;
            }
        }
        if len > self.len {
            // SAFETY: the block has room for `len` bytes after `start`.
            unsafe { self.address().add(self.len).write_bytes(0, len - self.len) };
        }
        self.len = len;
        Ok(())
    }

    /// The first byte. Writing through it needs the same exclusive access as `&mut self`.
    pub fn address(&self) -> *mut u8 {
        self.allocation.as_ptr().wrapping_add(self.start)
    }
}

impl std::ops::Deref for Memory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: `len` initialised bytes follow `address`.
        unsafe { std::slice::from_raw_parts(self.address(), self.len) }
    }
}

impl std::ops::DerefMut for Memory {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.address(), self.len) }
    }
}

impl AsRef<[u8]> for Memory {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the block was allocated with this layout.
        unsafe { alloc::dealloc(self.allocation.as_ptr(), self.layout) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growing_keeps_contents_and_alignment_and_adds_zeros() {
        let mut memory = Memory::copy_of(&[1, 2, 3, 4]).unwrap();
        memory.resize(3).unwrap();
        for len in [100, 5000, 3 << 20] {
            memory.resize(len).unwrap();
            assert_eq!(memory.address().addr() % Memory::ALIGNMENT, 0);
            assert_eq!(memory[..3], [1, 2, 3]);
            assert!(memory[3..].iter().all(|&byte| byte == 0));
        }
        assert!(Memory::zeroed(usize::MAX).is_err());
    }
}
