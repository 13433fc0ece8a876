//! Rearranges weights that were packed for another processor.

use std::collections::BTreeMap;

use edge_kernels_cpu::conv::{ConvShape, WeightLayout};
use edge_plan::{Buffer, Memory, Operand, Plan, Region, Result, verify_derived_weights};
use edge_vocabulary::{KernelSet, Layout, Panels, Refusal};

#[derive(Default)]
pub(crate) struct Repacked {
    pub bytes: usize,
    /// Where each result lies. Plans and layers share their weights.
    moves: BTreeMap<Move, usize>,
}

/// All that decides a rearranged copy. Equal bytes may stand for layers of different shapes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Move {
    start: usize,
    element_bytes: usize,
    old: Panels,
    new: Panels,
}

impl Repacked {
    /// The layout and offset that a layer's weights will have, unless `set` can use them where they are.
    pub fn weights_for(
        &mut self,
        set: KernelSet,
        wanted: &WeightLayout,
        shape: &ConvShape,
        plan: &Plan,
        operand: &Operand,
    ) -> std::result::Result<Option<(Layout, usize)>, Refusal> {
        const MISSHAPEN: Refusal = "the weights are misshapen";
        let stored = operand.layout()?;
        let layout = wanted.layout(set, shape);
        if stored.is_dense(layout.dtype, &layout.dims) {
            return Ok(None);
        }
        // Other processors differ only in the width and the interleave, which the operand's sizes give.
        let new = (wanted.panels)(set, shape);
        let (&[_, _, _, width @ (1..), ..], Some(buffer)) = (&stored.dims[..], operand.buffer) else {
            return Err(MISSHAPEN);
        };
        let old = Panels { width, interleave: stored.dims.get(4).copied().unwrap_or(1).max(1), ..new };
        let buffer = &plan.buffers[buffer as usize];
        let is_whole = new.depth.is_multiple_of(old.interleave) && stored.is_dense(layout.dtype, &old.dims());
        if !is_whole || buffer.region != Region::Weights {
            return Err(MISSHAPEN);
        }
        let element_bytes = layout.dtype.size();
        let needed = Move { start: operand.locate(&stored, buffer, &[])?, element_bytes, old, new };
        let offset = self.moves.get(&needed).copied().unwrap_or(self.bytes.next_multiple_of(Memory::ALIGNMENT));
        let bytes = new.values() * element_bytes;
        let region_bytes = self.bytes.max(offset + bytes);

        let derived = Operand { counted: operand.counted.clone(), ..Operand::of(0, &layout) };
        let place = Buffer { offset: offset as u64, bytes: bytes as u64, ..*buffer };
        let offset = verify_derived_weights(&derived, &place, region_bytes as u64)?;
        self.moves.insert(needed, offset);
        self.bytes = region_bytes;
        Ok(Some((layout, offset)))
    }

    pub fn carry_out(&self, weights: &[u8]) -> Result<Memory> {
        fn rearrange<T: bytemuck::Pod>(source: &[u8], old: Panels, target: &mut [u8], new: Panels) {
            let column = |channel, values: &mut [T]| old.unpack_column(bytemuck::cast_slice(source), channel, values);
            new.pack(bytemuck::cast_slice_mut(target), column, &mut vec![T::zeroed(); new.buffer_values()]);
        }

        let mut memory = Memory::zeroed(self.bytes)?;
        for (&Move { start, element_bytes: size, old, new }, &offset) in &self.moves {
            let source = &weights[start..][..old.values() * size];
            let target = &mut memory[offset..][..new.values() * size];
            match size {
                1 => rearrange::<u8>(source, old, target, new),
                2 => rearrange::<u16>(source, old, target, new),
                _ => rearrange::<u32>(source, old, target, new),
            }
        }
        Ok(memory)
    }
}
