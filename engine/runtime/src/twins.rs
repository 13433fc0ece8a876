//! Makes the two copies that an input has on a GPU behave as one.
//!
//! After `submit` the caller fills the other copy, and may not touch the one that the GPU reads. Most callers replace
//! every byte, so nothing is carried over until it is clear that they have not.

use std::ops::Range;

use edge_plan::Result;

use crate::bank::Area;
use crate::cuda::Stream;

/// One of an input's copies, with the stream that must be idle before the CPU touches it.
#[derive(Clone, Copy)]
pub(crate) struct Twin<'a> {
    pub area: &'a Area,
    pub stream: &'a Stream,
}

/// # Safety
/// Nothing borrows the target's bytes. The two are separate, and have the range.
unsafe fn carry(from: Twin, to: Twin, range: Range<usize>) -> Result<()> {
    if !range.is_empty() {
        from.stream.settle()?;
        to.stream.settle()?;
        // SAFETY: the caller's contract, and both streams are idle.
        unsafe {
            to.area
                .address()
                .add(range.start)
                .copy_from_nonoverlapping(from.area.address().add(range.start), range.len())
        };
    }
    Ok(())
}

/// How the copy that is being filled differs from the other.
#[derive(Clone, Default)]
pub(crate) struct Difference {
    /// The bytes that are newer in the other copy.
    missing: Range<usize>,
    change: Change,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Change {
    #[default]
    None,
    Overwritten,
    /// The caller had a view, and may have kept some of what it showed.
    Viewed,
}

/// For all methods, `own` is the copy that is being filled, nothing borrows the bytes of either, and any length or
/// range is within the input.
#[allow(clippy::missing_safety_doc)]
impl Difference {
    /// Whether the caller has replaced all of the input since the last `submit`.
    pub fn is_replaced(&self) -> bool {
        self.change == Change::Overwritten && self.missing.is_empty()
    }

    /// Gives `own` all of the input's contents. It waits if the GPU is reading some that it lacks.
    pub unsafe fn catch_up(&mut self, own: Twin, other: Twin) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { carry(other, own, std::mem::take(&mut self.missing)) }
    }

    pub unsafe fn before_view(&mut self, own: Twin, other: Twin) -> Result<()> {
        self.change = Change::Viewed;
        // SAFETY: the caller's contract.
        unsafe { self.catch_up(own, other) }
    }

    pub unsafe fn before_overwrite(&mut self, range: Range<usize>, own: Twin, other: Twin) -> Result<()> {
        if range.start > self.missing.start && !self.missing.is_empty() {
            // Writes in this order cannot be followed, so they count as those through a view.
            // SAFETY: the caller's contract.
            return unsafe { self.before_view(own, other) };
        }
        self.missing.start = self.missing.start.max(range.end);
        if self.change == Change::None {
            self.change = Change::Overwritten;
        }
        Ok(())
    }

    /// Just before the GPU gets `own`, which has caught up, and the two change places.
    pub unsafe fn before_swap(&mut self, bytes: usize, own: Twin, other: Twin) -> Result<()> {
        match std::mem::take(&mut self.change) {
            Change::None => {}
            Change::Overwritten => self.missing = 0..bytes,
            // The next view would otherwise have to wait for the GPU.
            // SAFETY: the caller's contract.
            Change::Viewed => unsafe { carry(own, other, 0..bytes)? },
        }
        Ok(())
    }

    /// Makes the two equal throughout, for a change of the input's size. No run is in flight.
    pub unsafe fn level(&mut self, own: Twin, other: Twin) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe {
            self.catch_up(own, other)?;
            if std::mem::take(&mut self.change) != Change::None {
                carry(own, other, 0..own.area.bytes())?;
            }
        }
        Ok(())
    }
}
