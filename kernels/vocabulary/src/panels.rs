//! Weights as panels: `[group][panel][depth / interleave][width][interleave]`, padded with zeros.

use crate::{DType, Dims, KernelSet};

/// Integer products take this many terms at a time, so their depth is padded to a multiple of it.
pub const DEPTH_STEP: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Panels {
    pub groups: usize,
    /// Output channels in each group.
    pub columns: usize,
    /// Products summed into each output.
    pub depth: usize,
    pub width: usize,
    /// One for floats. It divides the depth.
    pub interleave: usize,
}

impl Panels {
    /// The layout that a set of kernels reads.
    pub fn new(set: KernelSet, dtype: DType, [groups, columns, depth]: [usize; 3]) -> Self {
        let depth = if dtype == DType::I8 { depth.next_multiple_of(DEPTH_STEP) } else { depth };
        Self { groups, columns, depth, width: set.panel_width(dtype), interleave: set.interleave(dtype) }
    }

    pub fn per_group(self) -> usize {
        self.columns.div_ceil(self.width)
    }

    /// An interleave of one has no axis.
    pub fn dims(self) -> Dims {
        let dims = [self.groups, self.per_group(), self.depth / self.interleave, self.width, self.interleave];
        dims.into_iter().take(if self.interleave > 1 { 5 } else { 4 }).collect()
    }

    pub fn values(self) -> usize {
        self.groups * self.per_group() * self.buffer_values()
    }

    /// Fills `packed`, which is zeroed. `column(channel, values)` writes one output channel's `depth` weights.
    pub fn pack<T: Copy>(self, packed: &mut [T], mut column: impl FnMut(usize, &mut [T]), buffer: &mut [T]) {
        let Self { depth, width, interleave, .. } = self;
        for (index, panel) in packed.chunks_exact_mut(self.buffer_values().max(1)).enumerate() {
            let group = index / self.per_group();
            let first = index % self.per_group() * width;
            let columns = width.min(self.columns - first);
            for (offset, values) in buffer.chunks_exact_mut(depth).take(columns).enumerate() {
                column(group * self.columns + first + offset, values);
            }
            for k in 0..depth {
                let row = &mut panel[k / interleave * width * interleave + k % interleave..];
                for offset in 0..columns {
                    row[offset * interleave] = buffer[offset * depth + k];
                }
            }
        }
    }

    /// The length of one panel, and of the `buffer` that [`Self::pack`] needs.
    pub fn buffer_values(self) -> usize {
        self.depth * self.width
    }

    /// Reads one output channel's weights back.
    pub fn unpack_column<T: Copy>(self, packed: &[T], channel: usize, values: &mut [T]) {
        let group = channel / self.columns;
        let column = channel % self.columns;
        let panel = &packed[(group * self.per_group() + column / self.width) * self.buffer_values()..];
        for (step, values) in values.chunks_exact_mut(self.interleave).enumerate() {
            values.copy_from_slice(
                &panel[(step * self.width + column % self.width) * self.interleave..][..self.interleave],
            );
        }
    }
}
