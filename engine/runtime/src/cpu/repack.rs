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
    /// From a place in the weights, and the panels there, to the new place and width. Plans share their weights.
    moves: BTreeMap<(usize, Panels), (usize, usize)>,
}

impl Repacked {
    /// The layout and offset that a step's weights will have, unless `cpu` can use them where they are.
    pub fn weights_for(&mut self, cpu: Cpu, plan: &Plan, step: &Step) -> Result<Option<(Layout, usize)>> {
        let (Some(Op::Conv(conv)), Some(operand)) = (&step.op, step.inputs.get(slot::WEIGHTS)) else { return Ok(None) };
        if conv.packing == Packing::Depthwise as i32 || operand.dims.last() == Some(&(cpu.set().panel_width() as u64)) {
            return Ok(None);
        }
        let misshapen = || error!(InvalidModel, "the weights of {:?} are misshapen", step.nodes);
        let layout = operand.layout().map_err(|_| misshapen())?;
        let (&[groups @ (1..), _, depth @ (1..), width @ (1..)], Some(&features), Some(buffer)) =
            (&layout.dims[..], step.output.dims.last(), operand.buffer)
        else {
            return Err(misshapen());
        };
        let (old, buffer) = (
            Panels { groups, columns: features as usize / conv.groups.max(1) as usize, depth, width },
            &plan.buffers[buffer as usize],
        );
        if !layout.is_dense(DType::F32, &old.dims()) || buffer.region() != Region::Weights {
            return Err(misshapen());
        }
        let start = operand.locate(&layout, buffer, &[]).map_err(|_| misshapen())?;
        let new = Panels { width: cpu.set().panel_width(), ..old };

        let &mut (offset, _) = self.moves.entry((start, old)).or_insert_with(|| {
            let offset = self.bytes.next_multiple_of(Memory::ALIGNMENT);
            self.bytes = offset + new.values() * size_of::<f32>();
            (offset, new.width)
        });
        Ok(Some((Layout::dense(DType::F32, &new.dims()), offset)))
    }

    pub fn carry_out(&self, weights: &[u8]) -> Result<Memory> {
        let mut memory = Memory::zeroed(self.bytes)?;
        for (&(start, old), &(offset, width)) in &self.moves {
            let new = Panels { width, ..old };
            let source = bytemuck::cast_slice(&weights[start..][..old.values() * size_of::<f32>()]);
            let target = bytemuck::cast_slice_mut(&mut memory[offset..][..new.values() * size_of::<f32>()]);
            let column = |channel, values: &mut [f32]| old.unpack_column(source, channel, values);
            new.pack(target, column, &mut vec![0.0; new.buffer_values()]);
        }
        Ok(memory)
    }
}
