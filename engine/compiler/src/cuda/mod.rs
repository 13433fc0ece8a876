//! Decides which steps run on the GPU, and compiles their kernels.

mod branches;
mod kernels;
mod library;
mod nvrtc;

use edge_kernels_cuda::{Arguments, Gpu, Kernels, Module, THREADS};
use edge_plan::{Buffer, Launch, Operand, Plan, Step};
use edge_vocabulary::{DType, Layout};

use crate::graph::Graph;

pub use branches::find_awaited;
pub use kernels::admit;
pub use nvrtc::{compile, nvrtc_version};

/// Gives launches to each step that is to run on the GPU, and a reason to the others. `rank(step)` picks among a
/// product's tiles, which are in the order of their estimates.
pub fn assign_steps(plan: &mut Plan, gpu: Gpu, rank: &dyn Fn(usize) -> usize, module: &mut Module, graph: &mut Graph) {
    let is_heavy = |step: &Step| step.op.traits().multiplies;
    let last_heavy = plan.steps.iter().rposition(is_heavy);
    let mut is_in_tail = false;
    let loops = plan.loops();
    for index in 0..plan.steps.len() {
        let found = match kernels::build(gpu, rank(index), plan, &plan.steps[index]) {
            _ if loops.iter().any(|steps| steps.contains(&index)) => Err(kernels::IN_LOOP),
            Ok(_) if is_in_tail => Err("it follows a step on the CPU, and is too small to go back for"),
            found => found,
        };
        match found {
            Ok(kernels) => give_launches(plan, index, gpu, kernels, module),
            Err(reason) => {
                is_in_tail = last_heavy.is_none_or(|last| last < index);
                plan.steps[index].reason = Some(reason.into());
                graph.note("some steps run on the CPU: edge-run inspect gives the reasons");
            }
        }
    }
}

fn give_launches(
    plan: &mut Plan,
    index: usize,
    gpu: Gpu,
    Kernels { launches, workspace_bytes }: Kernels,
    module: &mut Module,
) {
    let step = &mut plan.steps[index];
    if workspace_bytes > 0 {
        let sums = Layout::dense(DType::I32, &[workspace_bytes / DType::I32.size()]);
        step.workspace = Some(Operand::of(plan.buffers.len() as u32, &sums));
        plan.buffers.push(Buffer { bytes: workspace_bytes as u64, ..Buffer::default() });
    }
    for kernel in launches {
        step.launches.push(Launch {
            name: kernel.name.into(),
            threads: THREADS as u32,
            blocks: kernel.blocks as u32,
            most_blocks: kernel.most_blocks as u32,
            arguments: Arguments::VERSION,
            starts_early: gpu.overlaps_kernels(),
            entry: module.add(kernel),
        });
    }
}
