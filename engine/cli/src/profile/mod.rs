//! `edge-run profile`.

mod compare;
mod contention;
mod findings;
mod html;
mod measure;
mod peaks;
mod table;
mod trace;
mod trials;

use std::io::{self, Write};

use anyhow::Result;
use edge_engine::tooling::{FilterDetails, Health, replace_file};
use serde::Serialize;

use crate::arguments;

/// All that was measured of one model.
#[derive(Clone, Default, Serialize)]
struct Profile {
    model: String,
    machine: String,
    running_on: String,
    device: &'static str,
    precision: &'static str,
    threads: usize,
    batch: usize,
    /// The median of runs without profiling.
    latency_ms: f64,
    steps: Vec<Step>,
    peaks: Vec<Peak>,
    trials: Vec<Trial>,
    #[serde(skip)]
    buffers: Vec<Buffer>,
    #[serde(skip)]
    health: Health,
    #[serde(skip)]
    is_debug_build: bool,
    /// It is an `.edge` file.
    #[serde(skip)]
    is_compiled: bool,
    /// The share of the time for which a thread was ready to run, and had no core.
    lost_share: f64,
}

#[derive(Clone, Default, Serialize)]
struct Step {
    nodes: Vec<String>,
    kind: &'static str,
    /// In words, such as "3D convolution".
    class: &'static str,
    kernel: &'static str,
    precision: &'static str,
    device: &'static str,
    reason: Option<String>,
    input_shape: Vec<usize>,
    shape: Vec<usize>,
    time_ms: f64,
    share: f64,
    multiply_adds: u64,
    bytes: u64,
    gflops: f64,
    gbytes_per_second: f64,
    /// The least time that the machine's peaks allow, and which of them decides that.
    roofline_ms: f64,
    limit: &'static str,
    tiny_weights: f32,
    /// A typical weight's size.
    weight_magnitude: Option<f32>,
    #[serde(skip)]
    filter: Option<FilterDetails>,
    /// When each thread worked on it in the last run, in microseconds.
    #[serde(skip)]
    spans: Vec<[f64; 2]>,
}

/// What this machine does at best, for steps of one device and precision.
#[derive(Clone, Serialize)]
struct Peak {
    device: &'static str,
    precision: &'static str,
    gflops: f64,
    gbytes_per_second: f64,
}

/// The same model, run in another way.
#[derive(Clone, Serialize)]
struct Trial {
    change: Change,
    /// What to give `edge-run`.
    flags: String,
    latency_ms: f64,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Change {
    Fp16,
    Int8,
    OneThread,
    AllThreads,
    BatchOfOne,
}

/// A part of the arena, and the first and the last step that use it.
#[derive(Clone)]
struct Buffer {
    offset: u64,
    bytes: u64,
    steps: [usize; 2],
}

/// Steps in a row that a GPU's model runs on the CPU.
#[derive(Serialize)]
struct HandOver<'a> {
    /// The first of them.
    step: usize,
    nodes: &'a [String],
    cause: &'a str,
    steps: usize,
    time_ms: f64,
}

impl Step {
    fn name(&self) -> &str {
        self.nodes.first().map_or("", String::as_str)
    }
}

impl Profile {
    fn steps_ms(&self) -> f64 {
        self.steps.iter().map(|step| step.time_ms).sum::<f64>().max(1e-9)
    }

    /// How much of the time is what the machine's peaks demand.
    fn share_of_limit(&self) -> f64 {
        self.steps.iter().map(|step| step.roofline_ms.min(step.time_ms)).sum::<f64>() / self.steps_ms()
    }

    fn hand_overs(&self) -> Vec<HandOver<'_>> {
        let mut all = Vec::new();
        let mut step = 0;
        for run in self.steps.chunk_by(|a, b| a.device == b.device) {
            if run[0].device != self.device {
                let cause = run[0].reason.as_deref().unwrap_or("it has no kernel there");
                let time_ms = run.iter().map(|own| own.time_ms).sum();
                all.push(HandOver { step, nodes: &run[0].nodes, cause, steps: run.len(), time_ms });
            }
            step += run.len();
        }
        all
    }

    fn costliest(&self) -> Vec<&Step> {
        let mut steps: Vec<_> = self.steps.iter().collect();
        steps.sort_by(|a, b| b.time_ms.total_cmp(&a.time_ms));
        steps
    }

    /// Each class of step with its count and time, the costliest first.
    fn totals(&self) -> Vec<(&'static str, usize, f64)> {
        let mut totals = std::collections::BTreeMap::<_, (usize, f64)>::new();
        for step in &self.steps {
            let total = totals.entry(step.class).or_default();
            *total = (total.0 + 1, total.1 + step.time_ms);
        }
        let mut totals: Vec<_> = totals.into_iter().map(|(class, (count, time))| (class, count, time)).collect();
        totals.sort_by(|a, b| b.2.total_cmp(&a.2));
        totals
    }
}

pub fn profile(arguments: &arguments::Profile) -> Result<()> {
    let arguments::Profile { model, common, .. } = arguments;
    for target in [&arguments.trace, &arguments.report].into_iter().flatten() {
        crate::setup::check_output(target, [model].into_iter().chain(&arguments.compare))?;
    }
    let mut profile = measure::measure(model, common)?;
    let other = arguments.compare.as_ref().map(|other| measure::measure(other, common)).transpose()?;
    peaks::add_rooflines(&mut profile, common)?;
    if !arguments.quick && other.is_none() {
        profile.trials = trials::run(&profile, model, common);
    }
    let findings = findings::find(&profile);
    let comparison = other.map(|other| compare::compare(&profile, &other));
    if let Some(path) = &arguments.trace {
        replace_file(path, |mut file| file.write_all(trace::trace(&profile).to_string().as_bytes()))?;
    }
    if let Some(path) = &arguments.report {
        replace_file(path, |mut file| file.write_all(html::page(&profile, &findings).as_bytes()))?;
    }

    let mut out = io::BufWriter::new(io::stdout().lock());
    if arguments.json {
        let mut report = serde_json::to_value(&profile)?;
        let totals = profile.totals().into_iter();
        report["steps_ms"] = profile.steps_ms().into();
        report["share_of_limit"] = profile.share_of_limit().into();
        report["totals"] = totals
            .map(|(class, steps, time)| serde_json::json!({ "class": class, "steps": steps, "time_ms": time }))
            .collect();
        report["hand_overs"] = serde_json::to_value(profile.hand_overs())?;
        report["findings"] = serde_json::to_value(findings)?;
        report["comparison"] = serde_json::to_value(comparison)?;
        writeln!(out, "{report}")?;
    } else {
        table::write(&mut out, &profile, &findings, arguments.top)?;
        comparison.iter().try_for_each(|comparison| table::write_comparison(&mut out, comparison, arguments.top))?;
    }
    Ok(out.flush()?)
}
