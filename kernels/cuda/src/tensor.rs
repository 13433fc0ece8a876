//! An operand, and how many of its elements can move at once.

use std::ops::Deref;

use edge_vocabulary::Layout;

use crate::Extent;

/// The widest load or store.
pub(crate) const CHUNK_BYTES: usize = 16;

#[derive(Clone)]
pub struct Tensor {
    /// At its capacity.
    pub layout: Layout,
    /// The axes that have counts, each with its own.
    pub counted: Vec<(usize, u32)>,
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
    pub fn extent(&self, axis: usize) -> Extent {
        let count = self.counted.iter().find(|own| own.0 == axis);
        count.map_or(self.dims[axis].into(), |&(_, count)| Extent::counted(self.dims[axis], count))
    }

    pub fn extents(&self) -> Vec<Extent> {
        (0..self.rank()).map(|axis| self.extent(axis)).collect()
    }

    pub(crate) fn elements(&self) -> Extent {
        self.extents().iter().product()
    }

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
