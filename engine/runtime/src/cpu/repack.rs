//! Rearranges weights that were packed for another processor.

use std::collections::BTreeMap;

use edge_kernels_cpu::Cpu;
use edge_plan::op::Packing;
use edge_plan::{Buffer, Memory, Op, Operand, Plan, Region, Result, Step, error, verify_derived_weights};
use edge_vocabulary::{DType, Layout, Panels, slot};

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
    /// The layout and offset that a step's weights will have, unless `cpu` can use them where they are.
    pub fn weights_for(&mut self, cpu: Cpu, plan: &Plan, step: &Step) -> Result<Option<(Layout, usize)>> {
        let (Some(Op::Conv(conv)), Some(operand)) = (&step.op, step.inputs.get(slot::WEIGHTS)) else { return Ok(None) };
        if matches!(conv.packing(), Packing::Depthwise | Packing::Planar) {
            return Ok(None);
        }
        let misshapen = || error!(InvalidModel, "the weights of {:?} are misshapen", step.nodes);
        let layout = operand.layout().map_err(|_| misshapen())?;
        let (&[groups @ (1..), _, steps @ (1..), width @ (1..), ..], Some(&features), Some(buffer)) =
            (&layout.dims[..], step.output.dims.last(), operand.buffer)
        else {
            return Err(misshapen());
        };
        let dtype = layout.dtype;
        let interleave = layout.dims.get(4).copied().unwrap_or(1).max(1);
        let columns = features as usize / conv.groups.max(1) as usize;
        let depth = steps * interleave;
        let old = Panels { groups, columns, depth, width, interleave };
        let sizes = [groups, columns, depth];
        let new = match step.inputs[slot::INPUT].dims.last().filter(|_| conv.packing == Packing::Panels as i32) {
            Some(&channels) => Panels::for_direct(cpu.set(), dtype, sizes, channels as usize / groups),
            None => Panels::new(cpu.set(), dtype, sizes),
        };
        if old == new {
            return Ok(None);
        }
        let buffer = &plan.buffers[buffer as usize];
        let is_packable = matches!(dtype, DType::F32 | DType::F16 | DType::I8) && new.depth == depth;
        if !is_packable || !layout.is_dense(dtype, &old.dims()) || buffer.region() != Region::Weights {
            return Err(misshapen());
        }
        let start = operand.locate(&layout, buffer, &[]).map_err(|_| misshapen())?;
        let wanted = Move { start, element_bytes: dtype.size(), old, new };
        let offset = self.moves.get(&wanted).copied().unwrap_or(self.bytes.next_multiple_of(Memory::ALIGNMENT));
        let bytes = new.values() * dtype.size();
        let region_bytes = self.bytes.max(offset + bytes);

        let layout = Layout::dense(dtype, &new.dims());
        let derived = Operand {
            offset: 0,
            dims: layout.dims.iter().map(|&size| size as u64).collect(),
            strides: layout.strides.iter().map(|&stride| stride as i64).collect(),
            ..operand.clone()
        };
        let place = Buffer { offset: offset as u64, bytes: bytes as u64, ..*buffer };
        let offset = verify_derived_weights(&derived, &place, region_bytes as u64)
            .map_err(|refusal| error!(InvalidModel, "the weights of {:?} cannot be repacked: {refusal}", step.nodes))?;
        self.moves.insert(wanted, offset);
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
