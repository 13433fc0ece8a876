//! Turns an ONNX file into plans. **Internal to `edge-engine`: no stable interface.**
//!
//! `onnx` expresses each operator in the few general operations of `graph`, which folds constants as it is built.
//! `passes` fuses them, `lower` chooses layouts and packs weights, and `memory` places the buffers. For a GPU,
//! `cuda` then compiles a kernel for each step.
//!
//! Maps that own memory are ordered. Hashed ones free it in an order that differs from run to run, and so would what
//! the allocator copies, which hides one inference in a trace of the whole process.

#[macro_use]
extern crate edge_plan;

mod chains;
mod compare;
mod cuda;
mod fold;
pub mod graph;
mod joining;
mod lower;
mod memory;
pub mod onnx;
mod options;
mod passes;

mod replace;
mod tune;

use edge_boards::{Cuda, Target};
use edge_kernels_cuda::{Gpu, MOST_HEAD_LENGTH, Module};
use edge_plan::{ErrorKind, Memory, Operand, Port, Program, Result};
use edge_runtime::ImageRequest;
use edge_vocabulary::DType;

use crate::lower::Choice;
use crate::onnx::Binding;

pub use compare::{Difference, Probe, Probing, fill_at_random, rounding_limit};
pub use cuda::nvrtc_version;
pub use options::{Capacity, DetectionOptions, Head, Options, Precision, ShapeSpec, parse_range};
pub use replace::replace_file;

/// Not yet verified.
pub struct Compiled {
    pub program: Program,
    pub weights: Memory,
    /// For each plan. Empty unless the options ask for them.
    pub probes: Vec<Vec<Probe>>,
}

pub fn compile(source: &onnx::Source, options: &Options, target: Target) -> Result<Compiled> {
    onnx::check_operators(source)?;
    let probed = Options {
        probing: Some(tune::PROBING),
        separate_layers: target.cuda.is_none() || options.separate_layers,
        ..options.clone()
    };
    let with = |choice: Choice, ranks: Ranks| plan(source, options, target, choice, ranks);
    let on_trial = |choice: Choice, ranks: Ranks| plan(source, &probed, target, choice, ranks);
    let mut compiled = match (target.cuda, options.tune) {
        (Some(_), Some(_)) => {
            let best = tune::gpu_tiles(&|rank| on_trial(&lower::plain, &|_, _| rank))?;
            with(&lower::plain, &|plan, step| best.get(&(plan, step)).copied().unwrap_or(0))
        }
        (Some(_), None) => with(&lower::plain, &|_, _| options.tile_rank),
        _ if options.prefer_size || options.unoptimised => with(&lower::plain, &|_, _| 0),
        (None, Some(threads)) => {
            let best = tune::convolutions(&|choice| on_trial(choice, &|_, _| 0), target, threads)?;
            with(
                &|target, layer| best.get(&layer.largest).copied().or_else(|| lower::estimated(target, layer)),
                &|_, _| 0,
            )
        }
        (None, None) => with(&lower::estimated, &|_, _| 0),
    }?;
    compiled.program.features = edge_plan::features::needed_by(&compiled.program);
    Ok(compiled)
}

/// For a plan and one of its steps on a GPU: which tile to take, counting from the fastest by estimate.
type Ranks<'a> = &'a dyn Fn(usize, usize) -> usize;

fn ports(values: &[(String, graph::Value)]) -> Vec<Port> {
    values.iter().map(|(name, value)| Port { name: name.clone(), dtype: value.dtype, image: None }).collect()
}

fn plan(source: &onnx::Source, options: &Options, target: Target, choice: Choice, ranks: Ranks) -> Result<Compiled> {
    let binding = onnx::bind(source, options)?;
    let with = |bindings: &[Binding]| plan_each(source, bindings, options, target, choice, ranks);
    if binding.dimensions.is_empty() {
        return with(&[binding]);
    }
    let batches = binding.for_each_batch().filter(|_| options.states.is_empty());
    // A GPU's kernels and their tiles are best made for one size.
    if let Some(batches) = batches.as_ref().filter(|_| target.cuda.is_some()) {
        return with(batches);
    }
    // What needs a fixed batch still runs, with a plan for each.
    with(&[binding]).or_else(|cause| with(&batches.filter(|_| cause.kind() == ErrorKind::Unsupported).ok_or(cause)?))
}

fn plan_each(
    source: &onnx::Source,
    bindings: &[Binding],
    options: &Options,
    target: Target,
    choice: Choice,
    ranks: Ranks,
) -> Result<Compiled> {
    let gpu = target.cuda.map(|Cuda { gpu, .. }| Gpu {
        architecture: options.gpu_architecture.map_or(gpu.architecture, |older| older.min(gpu.architecture)),
        ..gpu
    });
    let mut module = Module::default();
    let mut weights = lower::WeightStore::new()?;
    let mut program = Program::default();
    let mut probes = Vec::new();
    for binding in bindings {
        let mut graph = onnx::import(source, binding, options)?;
        let mut inputs = ports(&graph.inputs);
        for (port, (name, value)) in inputs.iter_mut().zip(&graph.inputs) {
            let told = passes::own_pixel_scale(&graph, value).or_else(|| source.exporters_pixel_scale(value));
            let told = ImageRequest { fit: source.exporters_fit(value), ..told.unwrap_or_default() };
            let request = source.image_request(name)?.or(told);
            port.image = (request != ImageRequest::default()).then(|| request.store()).transpose()?;
        }
        passes::keep_subnormal_guards(&mut graph);
        passes::choose_arithmetic(&mut graph, options, gpu.is_some());
        if !options.unoptimised {
            passes::take_shortcuts(&mut graph, gpu.map_or(usize::MAX, |_| MOST_HEAD_LENGTH));
            passes::fuse(&mut graph);
            passes::choose_precisions(&mut graph, options, gpu)?;
        }
        let (mut plan, mut own_probes) = lower::lower(&graph, target, &mut weights, choice, options)?;
        let fuses = !options.unoptimised && !options.separate_layers;
        if let Some(gpu) = gpu {
            let rank = &|step| ranks(program.plans.len(), step);
            if (cuda::Assignment { gpu, rank, module: &mut module, fuses }).assign(&mut plan, &mut own_probes) {
                graph.note("some steps run on the CPU: edge-run inspect gives the reasons");
            }
        } else if fuses {
            chains::join(&mut plan, &mut own_probes, target.processor);
        }
        probes.push(own_probes);
        memory::place(&mut plan, !options.unoptimised)?;
        cuda::find_awaited(&mut plan);
        plan.batch = binding.batch;
        let state =
            |((name, _), view): (&(String, _), &Operand)| Port { name: name.clone(), dtype: view.dtype, image: None };
        program.states = graph.states.iter().zip(&plan.states).map(state).collect();
        program.plans.push(plan);

        program.inputs = inputs;
        program.outputs = ports(&graph.outputs);
        if options.probing.is_some() {
            program.outputs.push(Port { name: "probes".into(), dtype: DType::F32, image: None });
        }
        program.notes = graph.notes;
        program.detections = graph.detections;
    }

    if let Some((cuda, gpu)) = target.cuda.zip(gpu) {
        program.gpu = Some(cuda::compile(&module.source(gpu), cuda)?);
    }
    program.metadata = source.metadata().map(|(key, value)| (key.into(), value.into())).collect();
    program.labels = source.labels(options);
    Ok(Compiled { program, weights: weights.finish(), probes })
}
