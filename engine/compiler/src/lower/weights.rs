//! The weights region. Equal contents are stored once, which is how plans for several batches share theirs.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};

use edge_plan::{Buffer, Memory, Region, Result};
use edge_vocabulary::DType;

use super::{Lowering, View};
use crate::graph::{Constant, Op, Size, Strided, fixed_shape};

pub struct WeightStore {
    memory: Memory,
    /// Offsets, by length and by a hash of some of the contents.
    stored: BTreeMap<(usize, u64), Vec<usize>>,
}

impl WeightStore {
    pub fn new() -> Result<Self> {
        Ok(Self { memory: Memory::zeroed(0)?, stored: BTreeMap::new() })
    }

    pub fn finish(self) -> Memory {
        self.memory
    }

    /// Lets `write` fill `length` zeroed bytes, and returns their offset.
    fn add(&mut self, length: usize, write: impl FnOnce(&mut [u8])) -> Result<usize> {
        let end = self.memory.len();
        let offset = self.memory.len().next_multiple_of(Memory::ALIGNMENT);
        self.memory.resize(offset + length)?;
        write(&mut self.memory[offset..]);

        let bytes = &self.memory[offset..];
        let mut hasher = DefaultHasher::new();
        bytes.chunks(64).step_by(length / 4096 + 1).for_each(|sample| hasher.write(sample));
        let alike = self.stored.entry((length, hasher.finish())).or_default();
        if let Some(&known) = alike.iter().find(|&&known| self.memory[known..known + length] == *bytes) {
            self.memory.resize(end)?;
            return Ok(known);
        }
        alike.push(offset);
        Ok(offset)
    }
}

impl Lowering<'_> {
    /// Stores a row-major tensor that `write` produces.
    pub(super) fn store_with(&mut self, dtype: DType, dims: &[usize], write: impl FnOnce(&mut [u8])) -> Result<View> {
        let offset = self.weights.add(dims.iter().product::<usize>() * dtype.size(), write)? as u64;
        let buffer = Buffer { region: Region::Weights, offset, ..Buffer::default() };
        Ok(self.buffer(buffer, dtype, Strided::row_major(&fixed_shape(dims))))
    }

    /// Stores a constant without its repeats, with its axes in the order of `like`, or else row-major.
    pub(super) fn store(&mut self, constant: &Constant, like: Option<&Strided>) -> Result<View> {
        let Strided { shape, strides, .. } = &constant.layout;
        let distinct: Vec<_> = shape
            .iter()
            .zip(strides)
            .map(|(&size, &stride)| if stride == 0 && size != Size::ZERO { Size::ONE } else { size })
            .collect();
        let order = like.map_or_else(|| (0..shape.len()).collect(), Strided::order);
        let source = constant.with_layout(constant.layout.corner(&distinct).transpose(&order));
        let stored = self.store_with(constant.dtype, &source.dims(), |bytes| source.write_bytes(bytes))?;
        let layout = Strided::dense_in(&distinct, &order).apply(&Op::Broadcast, shape);
        Ok(stored.map(|_| layout.expect("each axis has its own size or size one")))
    }
}
