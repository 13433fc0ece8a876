//! All that `edge-run` needs beyond the public interface. **No stable interface.**

use std::ops::RangeInclusive;
use std::path::Path;

pub use edge_boards::{Board, Health, Machine};
pub use edge_compiler::onnx::{Attribute, Source, Tensor, Writer, decode_tensor};
pub use edge_compiler::{
    Difference, Options as CompilerOptions, Probe, Probing, ShapeSpec, fill_at_random, nvrtc_version, replace_file,
    rounding_limit,
};
pub use edge_plan::file::is_edge;
use edge_plan::{Plan, Region, Step, error, file};
pub use edge_quantizer::{Host, Report, quantize};
pub use edge_runtime::cuda::{detect as detect_gpu, version_text};
pub use edge_runtime::{ImageRequest, SteadyFile, allowed_cores, read_file};
pub use edge_vocabulary::{DType, KernelSet};

use crate::open::{front_of, steady, with_file};
use crate::{Device, Error, Model, Options, Result};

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

pub fn read_source(path: &Path) -> Result<Source> {
    with_file(path, |mapping| Source::new(steady(mapping)?, Some(path)))
}

/// A model whose last output has the results of its steps.
pub struct Probed {
    pub model: Model,
    /// For each batch.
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

/// What a profile tells of a step, beyond its [`StepInfo`](crate::StepInfo).
pub struct StepDetails {
    pub input_shape: Vec<usize>,
    /// Whether its work depends on the data, and so is not that of its capacity.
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

fn plan_at(model: &Model, batch: usize) -> &Plan {
    &model.0.program().plans[model.batches().position(|own| own == batch).unwrap_or(0)]
}

pub fn step_details(model: &Model, batch: usize) -> Vec<StepDetails> {
    let describe = |step: &Step| StepDetails {
        input_shape: step.inputs.iter().take(1).flat_map(|input| &input.dims).map(|&size| size as usize).collect(),
        is_counted: step.is_dynamic() || step.sets.is_some(),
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
    plan_at(model, batch).steps.iter().map(describe).collect()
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
