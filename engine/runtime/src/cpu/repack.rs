//! Rearranges weights that were packed for another processor.

use std::collections::BTreeMap;

use edge_kernels_cpu::conv::slot;
use edge_kernels_cpu::gemm::Panels;
use edge_kernels_cpu::{Cpu, DType, Layout};
use edge_plan::op::Packing;
use edge_plan::{Memory, Op, Plan, Region, Result, Step, error};

pub(crate) struct Repacked {
    pub memory: Memory,
    /// From a place in the weights, and the panels there, to the place in `memory`. Plans share their weights.
    done: BTreeMap<(usize, [usize; 4]), usize>,
}

impl Repacked {
    pub fn new() -> Result<Self> {
        Ok(Self { memory: Memory::zeroed(0)?, done: BTreeMap::new() })
    }

    /// The layout and offset of a step's weights in `memory`, unless `cpu` can use them where they are.
    pub fn weights_for(
        &mut self,
        cpu: Cpu,
        plan: &Plan,
        step: &Step,
        weights: &[u8],
    ) -> Result<Option<(Layout, usize)>> {
        let (Some(Op::Conv(conv)), Some(operand)) = (&step.op, step.inputs.get(slot::WEIGHTS)) else { return Ok(None) };
        if conv.packing != Packing::Panels as i32 || operand.dims.last() == Some(&(cpu.set().panel_width() as u64)) {
            return Ok(None);
        }
        let misshapen = || error!(InvalidModel, "the weights of {:?} are misshapen", step.nodes);
        let layout = operand.layout().map_err(|_| misshapen())?;
        let (&[groups @ (1..), _, depth @ (1..), width @ (1..)], Some(&features), Some(buffer)) =
            (&layout.dims[..], step.output.dims.last(), operand.buffer)
        else {
            return Err(misshapen());
        };
        let (old, buffer) =
            (Panels { groups, columns: features as usize / groups, depth, width }, &plan.buffers[buffer as usize]);
        if layout != Layout::dense(DType::F32, &old.dims()) || buffer.region() != Region::Weights {
            return Err(misshapen());
        }
        let start = operand.locate(&layout, buffer, &[]).map_err(|_| misshapen())?;
        let new = Panels { width: cpu.set().panel_width(), ..old };

        let key = (start, [groups, old.columns, depth, width]);
        if !self.done.contains_key(&key) {
            let source = bytemuck::cast_slice(&weights[start..][..old.values() * size_of::<f32>()]);
            let offset = self.memory.len().next_multiple_of(Memory::ALIGNMENT);
            self.memory.resize(offset + new.values() * size_of::<f32>())?;
            let column = |channel, values: &mut [f32]| old.unpack_column(source, channel, values);
            new.pack(bytemuck::cast_slice_mut(&mut self.memory[offset..]), column, &mut vec![0.0; new.buffer_values()]);
            self.done.insert(key, offset);
        }
        Ok(Some((Layout::dense(DType::F32, &new.dims()), self.done[&key])))
    }
}
