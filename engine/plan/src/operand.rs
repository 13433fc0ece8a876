//! A step's view of a buffer.

use edge_vocabulary::{DType, Dims, Layout, Refusal};

use crate::Buffer;
use crate::limits::{MAX_ELEMENTS, MAX_RANK};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Operand {
    /// None for an operand that is left out.
    pub buffer: Option<u32>,
    pub dtype: DType,
    /// Of the first element. This and the strides count elements.
    pub offset: i64,
    /// The size of each axis, or its capacity if it is counted.
    pub dims: Vec<u64>,
    pub strides: Vec<i64>,
    pub counted: Vec<Counted>,
    pub shifts: Vec<Shift>,
}

message!(Operand { buffer = 1, dtype = 2, offset = 3, dims = 4, strides = 5, counted = 6, shifts = 7 });

/// An axis whose size is a count.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counted {
    pub axis: u32,
    pub count: u32,
}

message!(Counted { axis = 1, count = 2 });

/// Adds `count * stride` to the offset.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Shift {
    pub count: u32,
    pub stride: i64,
}

message!(Shift { count = 1, stride = 2 });

impl Operand {
    /// The view of a whole tensor from the start of a buffer.
    pub fn of(buffer: u32, layout: &Layout) -> Self {
        Self {
            buffer: Some(buffer),
            dtype: layout.dtype,
            dims: layout.dims.iter().map(|&size| size as u64).collect(),
            strides: layout.strides.iter().map(|&stride| stride as i64).collect(),
            ..Self::default()
        }
    }

    pub fn is_dynamic(&self) -> bool {
        !(self.counted.is_empty() && self.shifts.is_empty())
    }

    /// The layout with every axis at its capacity.
    pub fn layout(&self) -> Result<Layout, Refusal> {
        if self.buffer.is_none() {
            return Ok(Layout::absent());
        }
        let dims = checked_dims(&self.dims)?;
        require!(self.strides.len() == self.dims.len(), "an operand does not have a stride for each axis");
        require!(self.strides.iter().all(|stride| stride.unsigned_abs() <= MAX_ELEMENTS), "a stride is out of range");
        Ok(Layout { dtype: self.dtype, dims, strides: self.strides.iter().map(|&stride| stride as isize).collect() })
    }

    /// The layout for these counts, each checked against its capacity.
    pub fn counted_layout(&self, counts: &[i64]) -> Result<Layout, Refusal> {
        let mut layout = self.layout()?;
        apply_counts(&self.counted, counts, &mut layout.dims)?;
        Ok(layout)
    }

    /// Where the first element lies in the buffer's region, in bytes, after checking that all lie in the buffer.
    pub fn locate(&self, layout: &Layout, buffer: &Buffer, counts: &[i64]) -> Result<usize, Refusal> {
        let mut first = i128::from(self.offset);
        for shift in &self.shifts {
            let count = counts.get(shift.count as usize).ok_or(NO_COUNT)?;
            first = first.saturating_add(i128::from(*count) * i128::from(shift.stride));
        }
        if layout.is_empty() {
            return Ok(buffer.offset as usize);
        }
        let (below, above) = reach(layout);
        let size = layout.dtype.size() as i128;
        require!(first >= -below, "an operand starts before its buffer");
        let end = first.saturating_add(above + 1).saturating_mul(size);
        require!(end <= i128::from(buffer.bytes), "an operand leaves its buffer");
        Ok(buffer.offset as usize + (first * size) as usize)
    }
}

pub(crate) fn checked_dims(dims: &[u64]) -> Result<Dims, Refusal> {
    let elements = dims.iter().try_fold(1u64, |product, &size| product.checked_mul(size.max(1)));
    require!(dims.len() <= MAX_RANK, "an operand has too many axes");
    require!(elements.is_some_and(|elements| elements <= MAX_ELEMENTS), "an operand has too many elements");
    Ok(dims.iter().map(|&size| size as usize).collect())
}

/// Replaces each capacity with its count, which must lie within it.
pub(crate) fn apply_counts(axes: &[Counted], counts: &[i64], dims: &mut [usize]) -> Result<(), Refusal> {
    for counted in axes {
        let (size, count) =
            dims.get_mut(counted.axis as usize).zip(counts.get(counted.count as usize)).ok_or(NO_COUNT)?;
        *size = usize::try_from(*count)
            .ok()
            .filter(|count| count <= size)
            .ok_or("a size is negative or above its capacity")?;
    }
    Ok(())
}

const NO_COUNT: Refusal = "an operand names a count or an axis that does not exist";

/// The lowest and the highest offset of any element from the first.
pub(crate) fn reach(layout: &Layout) -> (i128, i128) {
    let spans = layout.dims.iter().zip(&layout.strides).map(|(&size, &stride)| (size as i128 - 1) * stride as i128);
    spans.fold((0, 0), |(below, above), span| (below + span.min(0), above + span.max(0)))
}
