//! A tensor's place in a buffer.

use edge_plan::{Counted, Operand, Shift};
use edge_vocabulary::DType;

use crate::graph::Strided;

#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub buffer: u32,
    pub dtype: DType,
    pub layout: Strided,
}

impl View {
    pub fn map(&self, change: impl FnOnce(&Strided) -> Strided) -> Self {
        Self { layout: change(&self.layout), ..*self }
    }

    pub fn operand(&self) -> Operand {
        let Strided { offset, shape, strides, shifts } = &self.layout;
        Operand {
            buffer: Some(self.buffer),
            dtype: self.dtype,
            offset: *offset,
            dims: shape.iter().map(|size| size.capacity() as u64).collect(),
            strides: strides.clone(),
            counted: (0..).zip(shape).filter_map(|(axis, size)| Some(Counted { axis, count: size.count? })).collect(),
            shifts: shifts.iter().map(|&(count, stride)| Shift { count, stride }).collect(),
        }
    }
}
