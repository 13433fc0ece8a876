//! Turns an ONNX file into plans. **Internal to `edge-engine`: no stable interface.**
//!
//! `onnx` expresses each operator in the few general operations of `graph`, which folds constants as it is built.
//! `passes` fuses them, `lower` chooses layouts and packs weights, and `memory` places the buffers. For a GPU,
//! `cuda` then compiles a kernel for each step.

#[macro_use]
extern crate edge_plan;

mod cuda;
mod fold;
pub mod graph;
mod lower;
mod memory;
pub mod onnx;
mod options;
mod passes;

mod replace;
mod tune;

use edge_boards::{Cuda, Target};
use edge_plan::{Memory, Port, Program, Result};
use edge_runtime::ImageRequest;

use crate::lower::Choice;

pub use cuda::nvrtc_version;
pub use options::{Options, Precision, ShapeSpec};
pub use replace::replace_file;

/// Not yet verified.
pub struct Compiled {
    pub program: Program,
    pub weights: Memory,
}

pub fn compile(source: &onnx::Source, options: &Options, target: Target) -> Result<Compiled> {
    onnx::check_operators(source)?;
    let with = |choice: Choice| plan(source, options, target, choice);
    let mut compiled = match (target.cuda, options.tune) {
        (Some(cuda), _) => for_gpu(with(&lower::plain)?, cuda, options.tune.is_some()),
        _ if options.prefer_size || options.unoptimised => with(&lower::plain),
        (None, Some(threads)) => tune::convolutions(&with, target, threads),
        (None, None) => with(&lower::estimated),
    }?;
    compiled.program.features = edge_plan::features::needed_by(&compiled.program);
    Ok(compiled)
}

fn for_gpu(Compiled { mut program, mut weights }: Compiled, cuda: Cuda, tunes: bool) -> Result<Compiled> {
    let mut tiles = Default::default();
    if tunes {
        (tiles, weights) = tune::gpu_tiles(&program, weights, cuda)?;
    }
    cuda::specialise(&mut program, cuda, &|plan, step| tiles.get(&(plan, step)).copied())?;
    Ok(Compiled { program, weights })
}

fn ports(values: &[(String, graph::Value)]) -> Vec<Port> {
    values.iter().map(|(name, value)| Port { name: name.clone(), dtype: value.dtype, image: None }).collect()
}

/// All but a GPU's kernels.
fn plan(source: &onnx::Source, options: &Options, target: Target, choice: Choice) -> Result<Compiled> {
    let mut weights = lower::WeightStore::new()?;
    let mut program = Program::default();
    for binding in onnx::bind(source, &options.shapes)? {
        let mut graph = onnx::import(source, &binding, &options.capacities)?;
        let mut inputs = ports(&graph.inputs);
        for (port, (name, value)) in inputs.iter_mut().zip(&graph.inputs) {
            let told = passes::own_pixel_scale(&graph, value).or_else(|| source.exporters_pixel_scale(value));
            let request = source.image_request(name)?.or(told.unwrap_or_default());
            port.image = (request != ImageRequest::default()).then(|| request.store()).transpose()?;
        }
        passes::keep_subnormal_guards(&mut graph);
        if !options.unoptimised {
            passes::fuse(&mut graph);
            passes::choose_precisions(&mut graph, options)?;
        }
        let mut plan = lower::lower(&graph, target, &mut weights, choice, !options.unoptimised)?;
        if let Some(cuda) = target.cuda {
            cuda::assign_steps(&mut plan, cuda.gpu, &mut graph);
        }
        memory::place(&mut plan, !options.unoptimised)?;
        plan.batch = binding.batch;
        program.plans.push(plan);

        program.inputs = inputs;
        program.outputs = ports(&graph.outputs);
        program.notes = graph.notes;
    }

    program.metadata = source.metadata().map(|(key, value)| (key.into(), value.into())).collect();
    Ok(Compiled { program, weights: weights.finish() })
}
