//! What a model tells about itself.

use edge_kernels_cpu::frame::Workspace;
use edge_plan::op::PoolStep;
use edge_plan::{Counted, Dimension, Op, Operand, Plan, Port, Stage, Step};
use edge_vocabulary::{Coding, DType, KernelSet};

use crate::{ElementType, ImageOptions, ImageRequest, Model};

/// An input, an output or a state of a model.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TensorInfo {
    /// The name in the model.
    pub name: String,
    /// The type of its elements.
    pub element_type: ElementType,
    /// With every dimension at the start of its range. An axis whose size depends on the data has its capacity here.
    pub shape: Vec<usize>,
    /// The most that each axis can have.
    pub largest_shape: Vec<usize>,
    /// The axes whose size depends on the data.
    pub counted_axes: Vec<usize>,
    /// An input's preprocessing, if it was given any.
    pub image: Option<ImageOptions>,
    /// Whether `image` has a mean and a deviation that somebody gave, or that the model tells. Without them, an input
    /// of floats takes no frame.
    pub has_pixel_scale: bool,
}

/// One step of a model's plan. How a model divides into steps may change between releases.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepInfo {
    /// `conv`, `matmul`, `pool`, `elementwise` and so on.
    pub kind: &'static str,
    /// The model's nodes that it computes.
    pub nodes: Vec<String>,
    /// The algorithm that runs it.
    pub kernel: &'static str,
    /// The type of its operands, such as `fp32`, `fp16`, `fp64`, `int8` or `int64`.
    pub precision: &'static str,
    /// The type that it computes in. Some processors compute `fp16` steps in `fp32`.
    pub arithmetic: &'static str,
    /// Why it has another precision or device than the model or the options asked, if it has.
    pub reason: Option<String>,
    /// Where it runs: `cpu` or `cuda`.
    pub device: &'static str,
    /// Its result's shape, as stored.
    pub shape: Vec<usize>,
    /// The most results that it may find, if their number depends on the data; or the most trips of a loop.
    pub capacity: Option<usize>,
    /// Multiply-adds in a convolution, a matrix product or attention, counted by its definition; otherwise zero.
    pub multiply_adds: u64,
    /// The bytes of all its operands, weights included.
    pub bytes: u64,
    /// How often the loops around it may run it. The two figures above are for all of those.
    pub trips: u64,
}

/// The memory that a model and one session of it take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryNeed {
    /// All tensors but the weights, with inputs, outputs and state. Each session has its own.
    pub arena_bytes: usize,
    /// The most of those bytes that are alive during any one step: no placement could use less.
    pub arena_floor_bytes: usize,
    /// The workers' scratch, all together, and that for converting frames. Each session has its own.
    pub scratch_bytes: usize,
    /// Weights that are used in place. Sessions and processes share them.
    pub weights_mapped_bytes: usize,
    /// Weights in this process's own memory, the GPU's copy included. Sessions share them.
    pub weights_copied_bytes: usize,
}

fn shape(operand: &Operand) -> Vec<usize> {
    operand.dims.iter().map(|&size| size as usize).collect()
}

/// Without repeats.
fn stored_bytes(operand: &Operand) -> u64 {
    let sizes =
        operand.dims.iter().zip(&operand.strides).map(|(&size, &stride)| if stride == 0 { size.min(1) } else { size });
    sizes.fold(operand.buffer.map_or(0, |_| operand.dtype.size() as u64), u64::saturating_mul)
}

/// The values of those counts that are known.
type Known<'a> = &'a dyn Fn(u32) -> Option<i64>;

fn take_counts(dims: &mut [u64], axes: &[Counted], known: Known) {
    for &Counted { axis, count } in axes {
        let size = &mut dims[axis as usize];
        *size = known(count).map_or(*size, |count| (count.max(0) as u64).min(*size));
    }
}

/// The plan's steps, with the counts that are known in place of capacities.
pub(crate) fn at_sizes(plan: &Plan, known: Known) -> Vec<Step> {
    let mut steps = plan.steps.clone();
    for step in &mut steps {
        if let (Op::Loop(most), Some(trips)) = (&mut step.op, step.sets.and_then(known)) {
            *most = trips.clamp(0, (*most).into()) as u32;
        }
        step.operands_mut().for_each(|operand| take_counts(&mut operand.dims, &operand.counted, known));
        for result in step.stages.iter_mut().filter_map(|stage| stage.result.as_mut()) {
            take_counts(&mut result.dims, &result.counted, known);
        }
    }
    steps
}

fn counts_for(plan: &Plan, size: impl Fn(&Dimension) -> usize) -> Vec<i64> {
    let mut counts = vec![0; plan.counts.len()];
    plan.reset_counts(&plan.dimensions.iter().map(size).collect::<Vec<_>>(), &mut counts);
    counts
}

fn precision(step: &Step) -> &'static str {
    let has = |dtype: DType| step.operands().any(|operand| operand.buffer.is_some() && operand.dtype == dtype);
    let type_of = |operand: Option<&Operand>| operand.map_or(DType::F32, |operand| operand.dtype);
    match type_of(step.outputs.first()) {
        _ if step.stages.iter().any(|stage| stage.conv.quantization.is_some()) => "int8",
        DType::U8 | DType::I8 => "int8",
        _ if matches!(step.op, Op::CodedProduct(Coding { rounds_input: true, .. })) => "int8",
        _ if matches!(step.op, Op::CodedProduct(Coding { takes_halves: true, .. })) => "fp16",
        _ if has(DType::F64) => "fp64",
        DType::F16 => "fp16",
        _ if matches!(step.op, Op::MatMul | Op::Attention(_)) && has(DType::F16) => "fp16",
        _ if has(DType::F32) || has(DType::F16) => "fp32",
        _ => type_of(step.operands().next()).name(),
    }
}

/// Whether a step on float16 computes in it.
fn computes_in_halves(step: &Step, kernel: &str, set: KernelSet) -> bool {
    if step.family() == "copy" {
        true
    } else if step.is_on_gpu() {
        matches!(
            kernel,
            "cuda-chain"
                | "cuda-coded"
                | "cuda-depthwise"
                | "cuda-half2"
                | "cuda-tensor"
                | "cuda-attend-mma"
                | "cuda-attend-half"
        )
    } else {
        matches!(step.op, Op::Conv | Op::Pool(PoolStep { average: false, .. })) && set.has_half_arithmetic()
    }
}

pub fn multiply_adds(step: &Step) -> u64 {
    if let Op::Phases(all) = step.op {
        return all;
    }
    let product = |sizes: &[u64], first: u64| sizes.iter().copied().fold(first, u64::saturating_mul);
    let output = step.outputs.first().map_or(&[][..], |output| &output.dims);
    if let (Op::Attention(_), [_, keys, ..], [rows @ .., columns]) = (&step.op, &step.inputs[..], output)
        && let [.., length, depth] = keys.dims[..]
    {
        return product(rows, length.saturating_mul(depth + columns));
    }
    let mut channels = step.inputs.first().and_then(|input| input.dims.last().copied()).unwrap_or(0);
    let mut total = if step.stages.is_empty() && step.op.traits().multiplies { product(output, channels) } else { 0 };
    for Stage { conv, result, is_max_pool, .. } in &step.stages {
        let dims = result.as_ref().map_or(output, |result| &result.dims);
        let depth = product(&conv.window.size.map(|size| size as u64), channels / conv.groups.max(1) as u64);
        total = total.saturating_add(if *is_max_pool { 0 } else { product(dims, depth) });
        channels = dims.last().copied().unwrap_or(0);
    }
    total
}

impl Model {
    pub fn inputs(&self) -> Vec<TensorInfo> {
        self.describe(&self.program().inputs, |plan| &plan.inputs)
    }

    pub fn outputs(&self) -> Vec<TensorInfo> {
        self.describe(&self.program().outputs, |plan| &plan.outputs)
    }

    pub fn states(&self) -> Vec<TensorInfo> {
        self.describe(&self.program().states, |plan| &plan.states)
    }

    fn describe(&self, ports: &[Port], views: fn(&Plan) -> &[Operand]) -> Vec<TensorInfo> {
        let plans = &self.program().plans;
        let is_found = |count: u32| self.from_data[0][count as usize];
        let counts = counts_for(&plans[0], |dimension| dimension.least as usize);
        let one = |(position, port): (usize, &Port)| {
            let mut view = views(&plans[0])[position].clone();
            take_counts(&mut view.dims, &view.counted, &|count| (!is_found(count)).then(|| counts[count as usize]));
            let image = port.image.as_ref().and_then(ImageRequest::load);
            TensorInfo {
                name: port.name.clone(),
                element_type: ElementType::of(port.dtype),
                shape: shape(&view),
                largest_shape: shape(&views(&plans[plans.len() - 1])[position]),
                image: image.map(ImageRequest::with_defaults),
                has_pixel_scale: image.is_some_and(|image| image.has_scale()),
                counted_axes: view
                    .counted
                    .iter()
                    .filter(|axis| is_found(axis.count))
                    .map(|axis| axis.axis as usize)
                    .collect(),
            }
        };
        ports.iter().enumerate().map(one).collect()
    }

    pub fn memory_need(&self, threads: usize) -> MemoryNeed {
        let ports: usize = self.port_bytes().sum();
        let stored = self.weights.bytes();
        let mapped = if self.weights.are_shared() && !self.is_for_gpu() { stored } else { 0 };
        MemoryNeed {
            arena_bytes: self.device_arena_bytes() + self.banks() * (self.shared_arena_bytes() + ports),
            arena_floor_bytes: self.verified.arena_floor_bytes() + ports,
            scratch_bytes: self
                .scratch_bytes()
                .saturating_mul(threads)
                .saturating_add(Workspace::bytes(self.picture_width())),
            weights_mapped_bytes: mapped,
            weights_copied_bytes: stored - mapped + self.repacked_bytes + self.cpu_weights_bytes,
        }
    }

    /// At a batch size, with the other dimensions at their largest.
    pub fn steps(&self, batch: usize) -> Option<Vec<StepInfo>> {
        let plans = &self.program().plans;
        let plan = plans.iter().position(|plan| plan.batches().contains(&batch))?;
        let counts =
            counts_for(&plans[plan], |dimension| if dimension.is_batch { batch } else { dimension.most as usize });
        let known = |count: u32| (!self.from_data[plan][count as usize]).then(|| counts[count as usize]);
        Some(self.describe_steps(plan, &at_sizes(&plans[plan], &known)))
    }

    /// `steps` are the plan's, at any sizes.
    pub fn describe_steps(&self, plan: usize, steps: &[Step]) -> Vec<StepInfo> {
        let steps = steps.iter().enumerate();
        let executor = &self.executors[plan];
        let mut open_loops = Vec::new();
        let described = steps.map(|(index, step)| {
            if step.op == Op::Repeat {
                open_loops.pop();
            }
            let trips = open_loops.iter().product();
            let own_trips = if let Op::Loop(most) = step.op { Some(most) } else { None };
            open_loops.extend(own_trips.map(u64::from));
            let found = step.op.traits().found_axis;
            let shape = step.outputs.first().map(shape).unwrap_or_default();
            let kernel = executor.kernel_name(index);
            let precision = precision(step);
            let is_widened = precision == "fp16" && !computes_in_halves(step, kernel, self.kernels());
            StepInfo {
                kind: step.family(),
                nodes: step.nodes.clone(),
                kernel,
                precision,
                arithmetic: if is_widened { "fp32" } else { precision },
                reason: step.reason.clone(),
                device: if step.is_on_gpu() { "cuda" } else { "cpu" },
                capacity: found.and_then(|axis| shape.get(axis).copied()).or(own_trips.map(|most| most as usize)),
                multiply_adds: multiply_adds(step).saturating_mul(trips),
                bytes: step.operands().map(stored_bytes).fold(0, u64::saturating_add).saturating_mul(trips),
                trips,
                shape,
            }
        });
        described.collect()
    }
}
