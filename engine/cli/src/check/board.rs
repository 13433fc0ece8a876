//! Checks every kernel that this board would use, and writes a report for a bug.

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::{Result, bail, ensure};
use edge_engine::StepInfo;
use edge_engine::tooling::{KernelSet, Source, detect_gpu, nvrtc_version, version_text};
use serde::Serialize;

use super::layers;
use super::steps::{Compared, Comparison};
use crate::arguments::{Check, Common, Device, Precision};
use crate::boards::machine_text;
use crate::setup::Request;

/// The worst result of one kernel in one precision.
#[derive(Serialize)]
struct Row {
    layers: usize,
    #[serde(flatten)]
    worst: Compared,
}

#[derive(Serialize)]
struct Report {
    passed: bool,
    version: &'static str,
    machine: String,
    cpu_kernels: String,
    gpu: String,
    kernels: Vec<Row>,
}

/// Each built-in layer reads the model's inputs, so it has only its own rounding.
fn limit(steps: &[StepInfo]) -> f64 {
    let has = |precision: &str| steps.iter().any(|step| step.precision == precision);
    [("fp16", 1e-2), ("int8", 5e-3)].into_iter().find(|(precision, _)| has(precision)).map_or(2e-5, |(_, limit)| limit)
}

/// What the GPU is, or why it is not checked.
fn find_gpu(arguments: &Check) -> Result<Result<String, String>> {
    let cuda = match (arguments.common.device, detect_gpu()) {
        (Some(Device::Cpu), _) => return Ok(Err("--device cpu leaves it out".into())),
        (None, Err(cause)) => return Ok(Err(cause.to_string().lines().next().unwrap_or_default().into())),
        (_, found) => found?,
    };
    let name = format!(
        "sm_{} with {} multiprocessors, driver {}{}",
        cuda.gpu.architecture,
        cuda.gpu.multiprocessors,
        version_text(cuda.version),
        arguments.sm.map_or(String::new(), |sm| format!(", the kernels of sm_{}", sm.min(cuda.gpu.architecture)))
    );
    Ok(match nvrtc_version() {
        None if arguments.common.device.is_none() => Err(format!("{name}, but no NVRTC to compile its kernels")),
        nvrtc => Ok(format!("{name}, NVRTC {}", nvrtc.map(version_text).unwrap_or_default())),
    })
}

/// Every step of the built-in layers on one device.
fn compare_layers(arguments: &Check, device: Device) -> Result<Vec<Compared>> {
    let mut results = Vec::new();
    let files = [layers::other_steps(), layers::searches(), layers::doubles(), layers::integer_layers()];
    let mut models = Vec::from(files.map(|file| (file, Precision::Fp32)));
    for precision in [Precision::Fp32, Precision::Fp16] {
        if arguments.common.precision.is_none_or(|own| own == precision) {
            models.push((layers::float_layers(), precision));
            if device == Device::Cpu {
                models.push((layers::large_layers(), precision));
            }
        }
    }
    for (file, precision) in models {
        let common = Common { device: Some(device), precision: Some(precision), ..arguments.common.clone() };
        let request = Request::for_bytes(file.clone(), &common)?;
        let comparison = Comparison::new(&Source::new(file, None)?, &request, arguments.sm, &limit)?;
        results.extend(comparison.steps);
        // The steps that show only in the outputs share the verdict on those.
        if let Some(worst) = comparison.outputs.into_iter().max_by_key(Compared::badness) {
            for StepInfo { kernel, precision, device, .. } in comparison.unseen {
                results.push(Compared { kernel, precision, device, ..worst.clone() });
            }
            let device = if device == Device::Cuda { "cuda" } else { "cpu" };
            results.push(Compared { kernel: "(outputs)", precision: "any", device, ..worst });
        }
    }
    Ok(results)
}

fn worst_of_each_kernel(results: Vec<Compared>) -> Vec<Row> {
    let mut rows = BTreeMap::<_, Row>::new();
    for result in results {
        let key = (result.device, result.kernel, result.precision);
        let known = rows.remove(&key);
        let layers = known.as_ref().map_or(0, |row| row.layers) + 1;
        let worst = known.map(|row| row.worst).filter(|worst| worst.badness() >= result.badness()).unwrap_or(result);
        rows.insert(key, Row { layers, worst });
    }
    rows.into_values().collect()
}

pub fn check_board(arguments: &Check) -> Result<()> {
    let Common { input, shape, capacity, keep_fp32, device, kernels, .. } = &arguments.common;
    ensure!(
        input.is_empty() && shape.is_empty() && capacity.is_empty() && keep_fp32.is_empty(),
        "the built-in layers take no inputs, shapes or nodes\nhelp: name a model"
    );
    let gpu = find_gpu(arguments)?;
    let mut results = Vec::new();
    if *device != Some(Device::Cuda) {
        log::info!("checking the CPU's kernels");
        results.extend(compare_layers(arguments, Device::Cpu)?);
    }
    if gpu.is_ok() {
        log::info!("compiling and checking the GPU's kernels");
        results.extend(compare_layers(arguments, Device::Cuda)?);
    }
    let rows = worst_of_each_kernel(results);
    let report = Report {
        passed: rows.iter().all(|row| row.worst.passed),
        version: env!("CARGO_PKG_VERSION"),
        machine: machine_text(),
        cpu_kernels: kernels.clone().unwrap_or_else(|| KernelSet::best().name().into()),
        gpu: gpu.unwrap_or_else(|reason| format!("not checked: {reason}")),
        kernels: rows,
    };
    let mut out = io::stdout().lock();
    if arguments.json {
        writeln!(out, "{}", serde_json::to_string(&report)?)?;
    } else {
        print(&mut out, &report)?;
    }
    if let Some(Row { worst, .. }) = report.kernels.iter().find(|row| !row.worst.passed) {
        bail!("{worst}\nhelp: this is a fault in edge-run; please report it, with all of the above");
    }
    Ok(())
}

fn print(out: &mut impl Write, report: &Report) -> Result<()> {
    writeln!(out, "edge-run  {}", report.version)?;
    writeln!(out, "machine   {}, with the kernels {}", report.machine, report.cpu_kernels)?;
    writeln!(out, "GPU       {}\n", report.gpu)?;
    writeln!(out, "{:8}{:20}{:10}{:>6}{:>9}{:>9}", "device", "kernel", "precision", "layers", "error", "limit")?;
    for Row { layers, worst } in &report.kernels {
        let Compared { device, kernel, precision, error, limit, .. } = worst;
        let layer = if worst.passed { String::new() } else { format!(" in {}", worst.nodes.join(", ")) };
        writeln!(
            out,
            "{device:8}{kernel:20}{precision:10}{layers:6}{error:9.1e}{limit:9.1e}  {}{layer}",
            worst.verdict()
        )?;
    }
    let verdict = if report.passed { "Every kernel agrees with" } else { "Some kernels DIFFER from" };
    Ok(writeln!(out, "\n{verdict} plain float32 on the CPU.")?)
}
