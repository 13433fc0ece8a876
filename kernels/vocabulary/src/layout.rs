//! Where a tensor's elements lie, relative to its first one.

use crate::DType;

pub const MAX_RANK: usize = 10;

pub type Dims = heapless::Vec<usize, MAX_RANK>;
/// In elements. Zero repeats an element; a negative stride walks backwards.
pub type Strides = heapless::Vec<isize, MAX_RANK>;

/// `dims` and `strides` have the same length.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    pub dtype: DType,
    pub dims: Dims,
    pub strides: Strides,
}

impl Layout {
    /// Row-major with no gaps.
    ///
    /// # Panics
    /// Above [`MAX_RANK`].
    pub fn dense(dtype: DType, dims: &[usize]) -> Self {
        let strides = (1..=dims.len()).map(|axis| dims[axis..].iter().product::<usize>() as isize).collect();
        Self { dtype, dims: dims.iter().copied().collect(), strides }
    }

    /// Stands for an optional operand that is left out.
    pub fn absent() -> Self {
        Self::dense(DType::F32, &[0])
    }

    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    pub fn len(&self) -> usize {
        self.dims.iter().product()
    }

    pub fn is_empty(&self) -> bool {
        self.dims.contains(&0)
    }

    /// Whether neighbours along `axis` are neighbours in memory.
    pub fn is_unit(&self, axis: usize) -> bool {
        self.dims[axis] <= 1 || self.strides[axis] == 1
    }

    /// Whether this is a row-major tensor of exactly this type and shape.
    pub fn is_dense(&self, dtype: DType, dims: &[usize]) -> bool {
        self.dtype == dtype && self.dims == dims && {
            let dense = Self::dense(dtype, dims);
            (0..self.rank()).all(|axis| dims[axis] <= 1 || self.strides[axis] == dense.strides[axis])
        }
    }

    pub fn is_float(&self, rank: usize) -> bool {
        self.dtype == DType::F32 && self.rank() == rank
    }

    /// Whether the two have the same size on every axis but `axis`, which both have.
    pub fn agrees_off(&self, other: &Self, axis: usize) -> bool {
        axis < self.rank()
            && self.rank() == other.rank()
            && (0..self.rank()).all(|each| each == axis || self.dims[each] == other.dims[each])
    }

    /// The strides that repeat this tensor over `dims`, if each axis has that size or size one.
    pub fn broadcast(&self, dims: &[usize]) -> Option<Strides> {
        if self.rank() != dims.len() {
            return None;
        }
        let stride = |axis: usize| match self.dims[axis] {
            1 => Some(0),
            size => (size == dims[axis]).then_some(self.strides[axis]),
        };
        (0..dims.len()).map(stride).collect()
    }

    /// The sizes, with one in place of `axis`.
    pub fn dims_off(&self, axis: usize) -> Dims {
        let mut dims = self.dims.clone();
        dims[axis] = 1;
        dims
    }
}

/// A stable sort for a tensor's few axes. Each use of the library's would add 5 KB to firmware.
pub fn sort_axes<T, K: Ord>(axes: &mut [T], key: impl Fn(&T) -> K) {
    for end in 1..axes.len() {
        let mut place = end;
        while place > 0 && key(&axes[place]) < key(&axes[place - 1]) {
            axes.swap(place, place - 1);
            place -= 1;
        }
    }
}
