//! An operand, and how many of its elements can move at once.

use std::ops::Deref;

use edge_vocabulary::Layout;

/// The widest load or store.
pub(crate) const CHUNK_BYTES: usize = 16;

#[derive(Clone)]
pub struct Tensor {
    pub layout: Layout,
    /// A power of two, in bytes, that its first element's address is a multiple of.
    pub alignment: usize,
}

impl Deref for Tensor {
    type Target = Layout;

    fn deref(&self) -> &Layout {
        &self.layout
    }
}

/// The largest power of two that divides all of these. Any divides zero, so one of them must be a bound.
pub(crate) fn common_power(numbers: impl IntoIterator<Item = usize>) -> usize {
    1 << numbers.into_iter().fold(0, |bits, number| bits | number).trailing_zeros()
}

impl Tensor {
    /// How many elements the start of each run along `axis` is aligned to, if `length` lie between two such starts.
    pub fn aligned_along(&self, axis: usize, length: usize) -> usize {
        if !self.is_unit(axis) {
            return 1;
        }
        let others = (0..self.rank()).filter(|&other| other != axis && self.dims[other] > 1);
        let strides = others.map(|other| self.strides[other].unsigned_abs());
        common_power(strides.chain([length, self.alignment.min(CHUNK_BYTES) / self.dtype.size()]))
    }
}
