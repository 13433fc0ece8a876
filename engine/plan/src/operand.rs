//! A step's view of a buffer.

use edge_vocabulary::{DType, Layout, Refusal};
use prost::Message;

use crate::Buffer;
use crate::limits::{MAX_ELEMENTS, MAX_RANK};

#[derive(Clone, PartialEq, Message)]
pub struct Operand {
    /// None for an operand that is left out.
    #[prost(uint32, optional, tag = 1)]
    pub buffer: Option<u32>,
    #[prost(enumeration = "DType", tag = 2)]
    pub dtype: i32,
    /// Of the first element. This and the strides count elements.
    #[prost(sint64, tag = 3)]
    pub offset: i64,
    /// The size of each axis, or its capacity if it is counted.
    #[prost(uint64, repeated, tag = 4)]
    pub dims: Vec<u64>,
    #[prost(sint64, repeated, tag = 5)]
    pub strides: Vec<i64>,
    #[prost(message, repeated, tag = 6)]
    pub counted: Vec<Counted>,
    #[prost(message, repeated, tag = 7)]
    pub shifts: Vec<Shift>,
}

/// An axis whose size is a count.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Counted {
    #[prost(uint32, tag = 1)]
    pub axis: u32,
    #[prost(uint32, tag = 2)]
    pub count: u32,
}

/// Adds `count * stride` to the offset.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Shift {
    #[prost(uint32, tag = 1)]
    pub count: u32,
    #[prost(sint64, tag = 2)]
    pub stride: i64,
}

impl Operand {
    pub fn is_dynamic(&self) -> bool {
        !(self.counted.is_empty() && self.shifts.is_empty())
    }

    /// The layout with every axis at its capacity.
    pub fn layout(&self) -> Result<Layout, Refusal> {
        if self.buffer.is_none() {
            return Ok(Layout::absent());
        }
        let elements = self.dims.iter().try_fold(1u64, |product, &size| product.checked_mul(size.max(1)));
        if self.dims.len() > MAX_RANK
            || self.strides.len() != self.dims.len()
            || elements.is_none_or(|elements| elements > MAX_ELEMENTS)
            || self.strides.iter().any(|stride| stride.unsigned_abs() > MAX_ELEMENTS)
        {
            return Err("an operand's rank, size or stride is out of range");
        }
        Ok(Layout {
            dtype: DType::try_from(self.dtype)?,
            dims: self.dims.iter().map(|&size| size as usize).collect(),
            strides: self.strides.iter().map(|&stride| stride as isize).collect(),
        })
    }

    /// The layout for these counts, each checked against its capacity.
    pub fn counted_layout(&self, counts: &[i64]) -> Result<Layout, Refusal> {
        let mut layout = self.layout()?;
        for counted in &self.counted {
            let (size, count) =
                layout.dims.get_mut(counted.axis as usize).zip(counts.get(counted.count as usize)).ok_or(NO_COUNT)?;
            *size = usize::try_from(*count)
                .ok()
                .filter(|count| count <= size)
                .ok_or("a size is negative or above its capacity")?;
        }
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
        if first < -below || first.saturating_add(above + 1).saturating_mul(size) > i128::from(buffer.bytes) {
            return Err("an operand leaves its buffer");
        }
        Ok(buffer.offset as usize + (first * size) as usize)
    }
}

const NO_COUNT: Refusal = "an operand names a count or an axis that does not exist";

/// The lowest and the highest offset of any element from the first.
pub(crate) fn reach(layout: &Layout) -> (i128, i128) {
    let spans = layout.dims.iter().zip(&layout.strides).map(|(&size, &stride)| (size as i128 - 1) * stride as i128);
    spans.fold((0, 0), |(below, above), span| (below + span.min(0), above + span.max(0)))
}
