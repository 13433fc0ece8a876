//! `edge-run inspect`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::Result;
use edge_engine::tooling::{DimensionInfo, Ranges};
use edge_engine::{Device, MemoryNeed, Model, TensorInfo};
use serde_json::{Value, json};

use crate::arguments::Inspect;
use crate::setup::Request;
use crate::text;

const SHOWN_NODES: usize = 4;
const LISTED_BATCHES: usize = 1 << 16;

/// For each axis of a tensor.
type Formulas = Vec<Option<String>>;

/// The precision that most of the multiply-adds have, and the type that those are computed in.
pub fn precision(model: &Model) -> (&'static str, &'static str) {
    let mut work = BTreeMap::new();
    for step in model.steps().iter().filter(|step| step.multiply_adds > 0) {
        *work.entry((step.precision, step.arithmetic)).or_insert(0u128) += u128::from(step.multiply_adds);
    }
    work.into_iter().max_by_key(|&(_, work)| work).map_or(("fp32", "fp32"), |(both, _)| both)
}

pub fn running_on(model: &Model, threads: usize) -> String {
    let precision = match precision(model) {
        ("fp16", "fp16") => "fp16 storage and arithmetic".into(),
        (stored, computed) if stored != computed => format!("{stored} storage with {computed} arithmetic"),
        (both, _) => both.into(),
    };
    format!("{}, {precision}; {} kernels on {}", device(model), model.kernels(), text::counted(threads, "thread"))
}

pub fn device(model: &Model) -> &'static str {
    if model.device() == Device::Cuda { "cuda" } else { "cpu" }
}

pub fn memory(need: &MemoryNeed) -> String {
    let [arena, floor, scratch, mapped, copied] = [
        need.arena_bytes,
        need.arena_floor_bytes,
        need.scratch_bytes,
        need.weights_mapped_bytes,
        need.weights_copied_bytes,
    ]
    .map(text::bytes);
    format!("arena {arena} (floor {floor}), scratch {scratch}, weights {mapped} mapped and {copied} copied")
}

/// The keys that `bench` and `inspect` share.
pub fn add_summary(report: &mut Value, model: &Model, threads: usize) {
    let need = model.memory_need(threads);
    report["arena_bytes"] = need.arena_bytes.into();
    report["arena_floor_bytes"] = need.arena_floor_bytes.into();
    report["scratch_bytes"] = need.scratch_bytes.into();
    report["weights_mapped_bytes"] = need.weights_mapped_bytes.into();
    report["weights_copied_bytes"] = need.weights_copied_bytes.into();
    report["kernels"] = model.kernels().into();
    let (precision, arithmetic) = precision(model);
    report["precision"] = precision.into();
    report["arithmetic"] = arithmetic.into();
    report["device"] = device(model).into();
    report["threads"] = threads.into();
    report["notes"] = model.notes().collect();
}

fn tensor_json((tensor, formulas): (&TensorInfo, &Formulas)) -> Value {
    let image = tensor.image.map(|image| {
        let [mean, std] = [image.mean, image.std].map(|colours| tensor.has_pixel_scale.then_some(colours));
        json!({
            "mean": mean,
            "std": std,
            "fit": image.fit.name(),
            "bgr": image.bgr,
            "border": image.border,
            "antialias": image.antialias,
        })
    });
    json!({
        "name": tensor.name,
        "type": tensor.element_type.to_string(),
        "shape": tensor.shape,
        "largest_shape": tensor.largest_shape,
        "formulas": formulas,
        "counted_axes": tensor.counted_axes,
        "image": image,
    })
}

fn dimension_json(dimension: &DimensionInfo) -> Value {
    json!({ "name": dimension.name, "least": dimension.sizes.start(), "most": dimension.sizes.end() })
}

fn tensor_text(tensor: &TensorInfo, formulas: &Formulas, has_ranges: bool) -> String {
    let size = |axis: usize| match (&formulas[axis], tensor.shape[axis], tensor.largest_shape[axis]) {
        (Some(formula), ..) => text::name(formula),
        (_, size, _) if tensor.counted_axes.contains(&axis) => format!("up to {size}"),
        (_, least, most) if has_ranges && least != most => format!("up to {most}"),
        (_, size, _) => size.to_string(),
    };
    let shape = (0..tensor.shape.len()).map(size).collect::<Vec<_>>().join(", ");
    let image = tensor.image.map_or(String::new(), |image| {
        let order = if image.bgr { "BGR" } else { "RGB" };
        let scale = if tensor.has_pixel_scale {
            format!("mean {:?}, std {:?}", image.mean, image.std)
        } else {
            "no scale".into()
        };
        let smoothing = if image.antialias { ", antialiased" } else { "" };
        format!("  {order}, {scale}, {}{smoothing}", image.fit.name())
    });
    format!("{}: {} [{shape}]{image}", text::name(&tensor.name), tensor.element_type)
}

pub fn inspect(arguments: &Inspect) -> Result<()> {
    let request = Request::new(&arguments.model, &arguments.common)?;
    let model = request.options.describe(&arguments.model)?;
    let threads = request.pool()?.threads();
    let steps = model.steps();
    let Ranges { dimensions, formulas: [of_inputs, of_outputs, of_states], refusals } = Ranges::of(&model);
    let mut out = io::BufWriter::new(io::stdout().lock());
    if arguments.json {
        let steps = steps.iter().map(|step| {
            json!({
                "kind": step.kind,
                "nodes": step.nodes,
                "kernel": step.kernel,
                "precision": step.precision,
                "arithmetic": step.arithmetic,
                "reason": step.reason,
                "device": step.device,
                "shape": step.shape,
                "capacity": step.capacity,
                "trips": step.trips,
                "multiply_adds": step.multiply_adds,
            })
        });
        let mut report = json!({
            "inputs": model.inputs().iter().zip(&of_inputs).map(tensor_json).collect::<Value>(),
            "outputs": model.outputs().iter().zip(&of_outputs).map(tensor_json).collect::<Value>(),
            "states": model.states().iter().zip(&of_states).map(tensor_json).collect::<Value>(),
            "batches": model.batches().take(LISTED_BATCHES).collect::<Value>(),
            "dimensions": dimensions.iter().map(dimension_json).collect::<Value>(),
            "refusals": refusals,
            "metadata": model.metadata().collect::<BTreeMap<_, _>>(),
            "labels": model.labels(),
            "detections": model.detections().map(|(output, score)| json!({ "output": output, "min_score": score })),
            "steps": steps.collect::<Value>(),
        });
        add_summary(&mut report, &model, threads);
        writeln!(out, "{report}")?;
        return Ok(out.flush()?);
    }

    writeln!(out, "{:>5}  {:12}{:17}{:10}{:8}{:20}nodes", "step", "kind", "kernel", "precision", "device", "shape")?;
    for (index, step) in steps.iter().enumerate() {
        let mut nodes = text::name(&step.nodes[..step.nodes.len().min(SHOWN_NODES)].join(", "));
        if step.nodes.len() > SHOWN_NODES {
            nodes += &format!(" and {} more", step.nodes.len() - SHOWN_NODES);
        }
        if let Some(reason) = &step.reason {
            nodes += &format!(" ({})", text::name(reason));
        }
        if step.trips != 1 {
            nodes = format!("(up to {} trips) {nodes}", step.trips);
        }
        let kind = step.kind;
        let kernel = step.kernel;
        let shape = text::shape(&step.shape);
        writeln!(out, "{index:>5}  {kind:12}{kernel:17}{:10}{:8}{shape:19} {nodes}", step.precision, step.device)?;
    }
    writeln!(out)?;
    let ports = [
        ("input", model.inputs(), of_inputs),
        ("output", model.outputs(), of_outputs),
        ("state", model.states(), of_states),
    ];
    for (role, tensors, formulas) in ports {
        for (tensor, formulas) in tensors.iter().zip(&formulas) {
            writeln!(out, "{role:10}{}", tensor_text(tensor, formulas, !dimensions.is_empty()))?;
        }
    }
    for DimensionInfo { name, sizes, is_batch, .. } in &dimensions {
        let shown = if *is_batch { sizes.start() } else { sizes.end() };
        writeln!(
            out,
            "range     {}={}..{}; the steps are shown at {shown}",
            text::name(name),
            sizes.start(),
            sizes.end()
        )?;
    }
    refusals.iter().try_for_each(|refusal| writeln!(out, "fails if  {}", text::name(refusal)))?;
    if let (Some(first), Some(last), []) = (model.batches().next(), model.batches().skip(1).last(), &dimensions[..]) {
        writeln!(out, "batches   {first} to {last}; shapes and steps are those of the first")?;
    }
    for (node, capacity) in steps.iter().filter_map(|step| step.nodes.first().zip(step.capacity)) {
        writeln!(out, "capacity  {}={capacity}", text::name(node))?;
    }
    if let Some((output, min_score)) = model.detections() {
        writeln!(out, "boxes     output {output} has detections, whose scores are above {min_score}")?;
    }
    if let [first, ..] = model.labels() {
        writeln!(out, "labels    {}, from {first:?} on", model.labels().len())?;
    }
    for (key, value) in model.metadata() {
        writeln!(out, "metadata  {}={}", text::name(key), text::name(value))?;
    }
    model.notes().try_for_each(|note| writeln!(out, "note      {}", text::name(note)))?;
    let multiply_adds: f64 = steps.iter().map(|step| step.multiply_adds as f64).sum();
    writeln!(out, "work      {:.1} million multiply-adds, on {} kernels", multiply_adds / 1e6, model.kernels())?;
    writeln!(out, "memory    {}", memory(&model.memory_need(threads)))?;
    Ok(out.flush()?)
}
