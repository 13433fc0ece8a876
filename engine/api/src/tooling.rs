//! All that `edge-run` and the Python package need beyond the public interface. **No stable interface.**

use std::ops::RangeInclusive;
use std::path::Path;

pub use edge_boards::{Board, Health, Machine};
pub use edge_compiler::onnx::{Attribute, Source, Tensor, Writer, check_operators, decode_tensor, proto};
pub use edge_compiler::{
    Capacity, Difference, Options as CompilerOptions, Probe, Probing, ShapeSpec, fill_at_random, nvrtc_version,
    parse_range, replace_file, rounding_limit,
};
pub use edge_plan::file::is_edge;
use edge_plan::{Operand, Plan, Region, Step, error, file, formula};
pub use edge_quantizer::{Host, Limits, Outcome, Report, Request as QuantizerRequest, quantize, shrink_weights};
pub use edge_runtime::cuda::{detect as detect_gpu, version_text};
pub use edge_runtime::{ImageRequest, SteadyFile, allowed_cores, read_file};
pub use edge_vocabulary::{DType, KernelSet};

use crate::open::{front_of, steady, with_file};
use crate::{Device, Error, Model, Options, Result, Session, StepInfo};

/// The error of a [`Host`] that cannot fill a sample in.
pub fn bad_sample(cause: impl std::fmt::Display) -> Error {
    error!(InvalidArgument, "{cause}")
}

pub fn is_compiled(path: &Path) -> bool {
    with_file(path, |mapping| front_of(&mapping)).is_ok_and(|front| front.is_some())
}

/// What a model's file says of one input.
pub struct DeclaredInput {
    pub name: String,
    pub shape: Option<Vec<Option<usize>>>,
}

pub fn declared_onnx_inputs(contents: impl AsRef<[u8]> + Send + 'static) -> Result<Vec<DeclaredInput>> {
    let source = Source::new(contents, None)?;
    let one = |name: &str| DeclaredInput { name: name.into(), shape: source.declared_shape(name) };
    Ok(source.input_names().into_iter().map(one).collect())
}

/// Of an ONNX or `.edge` file, without compiling or verifying it.
pub fn declared_inputs(path: &Path) -> Result<Vec<DeclaredInput>> {
    with_file(path, |mapping| {
        let Some(front) = front_of(&mapping)? else { return declared_onnx_inputs(steady(mapping)?) };
        let (program, _) = file::read(&front, mapping.file_bytes())?;
        Ok(program.inputs.into_iter().map(|port| DeclaredInput { name: port.name, shape: None }).collect())
    })
}

pub fn compiler_options(options: &Options) -> CompilerOptions {
    options.for_compiler()
}

pub fn read_source(path: &Path) -> Result<Source> {
    with_file(path, |mapping| Source::new(steady(mapping)?, Some(path)))
}

/// A model whose last output has the results of its steps.
pub struct Probed {
    pub model: Model,
    /// For each plan.
    pub probes: Vec<Vec<Probe>>,
}

impl Probed {
    pub fn new(source: &Source, options: &Options, probing: Probing) -> Result<Self> {
        Self::compile(source, options, &CompilerOptions { probing: Some(probing), ..options.for_compiler() })
    }

    /// In float32 on the portable kernels, with nothing fused.
    pub fn plain(source: &Source, options: &Options, probing: Probing) -> Result<Self> {
        let options = options.clone().device(Device::Cpu).kernels(KernelSet::Portable.name());
        let compiling = CompilerOptions { probing: Some(probing), unoptimised: true, ..options.for_compiler() };
        Self::compile(source, &options, &compiling)
    }

    fn compile(source: &Source, options: &Options, compiling: &CompilerOptions) -> Result<Self> {
        let cpu = options.cpu()?;
        let (verified, weights, probes) = options.compile_source(source, compiling, cpu.set())?;
        Ok(Self { model: options.runnable((verified, weights.into()), cpu)?, probes })
    }
}

/// What a profile tells of a step, beyond its [`StepInfo`].
pub struct StepDetails {
    pub input_shape: Vec<usize>,
    /// Whether its work depends on the values in its input.
    pub is_counted: bool,
    /// In a chain, the one with the most tiny weights, or else the first.
    pub layer: Option<LayerDetails>,
    /// Of a convolution that is a step by itself.
    pub filter: Option<FilterDetails>,
}

#[derive(Clone, Copy, Default)]
pub struct FilterDetails {
    pub groups: usize,
    pub group_outputs: usize,
    /// The share of a dilated window's taps that fall outside the input. Otherwise zero.
    pub padded_share: f64,
}

impl FilterDetails {
    fn of(step: &Step) -> Option<Self> {
        let ([stage], [input, ..], [output]) = (&step.stages[..], &step.inputs[..], &step.outputs[..]) else {
            return None;
        };
        let (&[_, ref from @ .., _], &[_, ref to @ .., channels]) = (&input.dims[..], &output.dims[..]) else {
            return None;
        };
        let window = &stage.conv.window;
        let mut inside_share = 1.0;
        for (axis, (&from, &to)) in from.iter().zip(to).enumerate().filter(|&(axis, _)| window.dilation[axis] > 1) {
            let inside: usize = (0..to as usize).map(|at| window.taps_within(axis, at, 0..from as isize).len()).sum();
            inside_share *= inside as f64 / (to as f64 * window.size[axis] as f64).max(1.0);
        }
        let groups = stage.conv.groups.max(1);
        let details = Self { groups, group_outputs: channels as usize / groups, padded_share: 1.0 - inside_share };
        (!stage.is_matmul).then_some(details)
    }
}

#[derive(Clone, Copy)]
pub struct LayerDetails {
    pub spatial_axes: u32,
    pub groups: usize,
    /// The share of its weights whose products are subnormal, and their typical size.
    pub tiny_share: f32,
    pub magnitude: f32,
}

pub struct ArenaBuffer {
    pub offset: u64,
    pub bytes: u64,
    /// From the first that names it to the last.
    pub steps: RangeInclusive<usize>,
}

/// How many outputs the ONNX model has. Detections that nobody asked for come after those.
pub fn own_outputs(model: &Model) -> usize {
    let program = model.0.program();
    program.detections.filter(|marked| marked.is_extra).map_or(program.outputs.len(), |marked| marked.output)
}

pub fn model_of(session: &Session) -> Model {
    Model(session.model().clone())
}

/// Which plan serves a batch.
pub fn plan_position(model: &Model, batch: usize) -> usize {
    model.0.program().plans.iter().position(|plan| plan.batches().contains(&batch)).unwrap_or(0)
}

fn plan_at(model: &Model, batch: usize) -> &Plan {
    &model.0.program().plans[plan_position(model, batch)]
}

pub struct DimensionInfo {
    pub name: String,
    pub sizes: RangeInclusive<usize>,
    pub is_batch: bool,
    /// The position of each input that has it, and the axis.
    pub places: Vec<(usize, usize)>,
}

/// How a model's sizes vary.
pub struct Ranges {
    pub dimensions: Vec<DimensionInfo>,
    /// For each axis of the inputs, the outputs and the states. None unless it follows from the dimensions, and is short.
    pub formulas: [Vec<Vec<Option<String>>>; 3],
    /// The error of each way in which the graph may be unable to take the sizes.
    pub refusals: Vec<String>,
}

impl Ranges {
    pub fn of(model: &Model) -> Self {
        let plan = &model.0.program().plans[0];
        let from_data = plan.counts_from_data();
        let text = |count: u32| formula(&plan.counts, &plan.dimensions, count).filter(|_| !from_data[count as usize]);
        let axes = |view: &Operand| {
            let count = |axis: usize| view.counted.iter().find(|own| own.axis as usize == axis).map(|own| own.count);
            (0..view.dims.len()).map(|axis| count(axis).and_then(text)).collect()
        };
        let dimensions = plan.dimensions.iter().map(|dimension| {
            let all = plan
                .inputs
                .iter()
                .enumerate()
                .flat_map(|(input, view)| view.counted.iter().map(move |own| (input, own)));
            let places =
                all.filter(|(_, own)| own.count == dimension.count).map(|(input, own)| (input, own.axis as usize));
            DimensionInfo {
                name: dimension.name.clone(),
                sizes: dimension.range(),
                is_batch: dimension.is_batch,
                places: places.collect(),
            }
        });
        Self {
            dimensions: dimensions.collect(),
            formulas: [&plan.inputs, &plan.outputs, &plan.states].map(|views| views.iter().map(axes).collect()),
            refusals: plan.requirements.iter().map(|own| own.message.clone()).collect(),
        }
    }
}

/// At the sizes of the session's last run.
pub fn step_details(session: &Session) -> Vec<StepDetails> {
    let describe = |step: &Step| StepDetails {
        input_shape: step.inputs.iter().take(1).flat_map(|input| &input.dims).map(|&size| size as usize).collect(),
        is_counted: step.sets.is_some(),
        filter: FilterDetails::of(step),
        layer: step.stages.iter().rev().max_by(|a, b| a.summary.tiny_share.total_cmp(&b.summary.tiny_share)).map(
            |stage| LayerDetails {
                spatial_axes: stage.spatial_axes,
                groups: stage.conv.groups,
                tiny_share: stage.summary.tiny_share,
                magnitude: stage.summary.exponent.exp2(),
            },
        ),
    };
    session.last_steps().iter().map(describe).collect()
}

/// At the sizes of the session's last run.
pub fn step_infos(session: &Session) -> Vec<StepInfo> {
    session.model().describe_steps(plan_position(&model_of(session), session.batch()), &session.last_steps())
}

pub fn arena_buffers(model: &Model, batch: usize) -> Vec<ArenaBuffer> {
    let plan = plan_at(model, batch);
    let in_arena = plan.buffers.iter().zip(plan.lifetimes()).filter(|(buffer, _)| buffer.region == Region::Arena);
    in_arena
        .filter_map(|(buffer, lifetime)| {
            lifetime.map(|(first, last)| ArenaBuffer {
                offset: buffer.offset,
                bytes: buffer.bytes,
                steps: first..=last,
            })
        })
        .collect()
}
