//! Decides which steps run on the GPU, and compiles their kernels.

mod kernels;
mod library;
mod nvrtc;

use edge_boards::Cuda;
use edge_kernels_cuda::{Arguments, Gpu, Module, THREADS};
use edge_plan::{Launch, Plan, Program, Result, Step};

use crate::graph::Graph;

pub use nvrtc::nvrtc_version;

/// Gives a launch to each step that is to run on the GPU, and a reason to the others.
pub fn assign_steps(plan: &mut Plan, gpu: Gpu, graph: &mut Graph) {
    let is_heavy = |step: &Step| step.op.traits().multiplies;
    let last_heavy = plan.steps.iter().rposition(is_heavy);
    let mut is_in_tail = false;
    for index in 0..plan.steps.len() {
        let found = match kernels::build(gpu, None, plan, &plan.steps[index]) {
            Ok(_) if is_in_tail => Err("it follows a step on the CPU, and is too small to go back for"),
            found => found,
        };
        let step = &mut plan.steps[index];
        match found {
            Ok(_) => step.launches = vec![Launch::default()],
            Err(reason) => {
                is_in_tail = last_heavy.is_none_or(|last| last < index);
                step.reason = Some(reason.into());
                graph.note("some steps run on the CPU: edge-run inspect gives the reasons");
            }
        }
    }
}

/// `tile(plan, step)` overrides the choice of a step's tile.
pub fn specialise(program: &mut Program, cuda: Cuda, tile: &dyn Fn(usize, usize) -> Option<usize>) -> Result<()> {
    let mut module = Module::default();
    for (number, plan) in program.plans.iter_mut().enumerate() {
        for index in 0..plan.steps.len() {
            if plan.steps[index].is_on_gpu() {
                let kernel = kernels::build(cuda.gpu, tile(number, index), plan, &plan.steps[index]);
                let kernel =
                    kernel.map_err(|refusal| error!(Unsupported, "{:?}: {refusal}", plan.steps[index].nodes))?;
                plan.steps[index].launches = vec![Launch {
                    name: kernel.name.into(),
                    threads: THREADS as u32,
                    blocks: kernel.blocks as u32,
                    most_blocks: kernel.most_blocks as u32,
                    arguments: Arguments::VERSION,
                    entry: module.add(kernel),
                }];
            }
        }
    }
    program.gpu = Some(nvrtc::compile(&module.source(), cuda)?);
    Ok(())
}
