//! Rearranges weights that were packed for another processor.

use std::collections::BTreeMap;

use edge_kernels_cpu::conv::slot;
use edge_kernels_cpu::gemm::Panels;
use edge_kernels_cpu::{Cpu, DType, Layout};
use edge_plan::op::Packing;
use edge_plan::{Memory, Op, Plan, Region, Result, Step, error};

#[derive(Default)]
pub(crate) struct Repacked {
    pub bytes: usize,
    /// From a place in the weights, and the panels there, to the new place and panels. Plans share their weights.
    moves: BTreeMap<(usize, Panels, usize), (usize, Panels)>,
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
        let (dtype, interleave) = (layout.dtype, layout.dims.get(4).copied().unwrap_or(1).max(1));
        let (columns, depth) = (features as usize / conv.groups.max(1) as usize, steps * interleave);
        let (old, sizes) = (Panels { groups, columns, depth, width, interleave }, [groups, columns, depth]);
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
        let &mut (offset, _) = self.moves.entry((start, old, dtype.size())).or_insert_with(|| {
            let offset = self.bytes.next_multiple_of(Memory::ALIGNMENT);
            self.bytes = offset + new.values() * dtype.size();
            (offset, new)
        });
        Ok(Some((Layout::dense(dtype, &new.dims()), offset)))
    }

    pub fn carry_out(&self, weights: &[u8]) -> Result<Memory> {
        fn rearrange<T: bytemuck::Pod>(source: &[u8], old: Panels, target: &mut [u8], new: Panels) {
            let column = |channel, values: &mut [T]| old.unpack_column(bytemuck::cast_slice(source), channel, values);
            new.pack(bytemuck::cast_slice_mut(target), column, &mut vec![T::zeroed(); new.buffer_values()]);
        }

        let mut memory = Memory::zeroed(self.bytes)?;
        for (&(start, old, size), &(offset, new)) in &self.moves {
            let (source, target) =
                (&weights[start..][..old.values() * size], &mut memory[offset..][..new.values() * size]);
            match size {
                1 => rearrange::<u8>(source, old, target, new),
                2 => rearrange::<u16>(source, old, target, new),
                _ => rearrange::<u32>(source, old, target, new),
            }
        }
        Ok(memory)
    }
}
