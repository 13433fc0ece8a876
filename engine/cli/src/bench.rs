//! `edge-run bench`.

use std::io::{self, Write};
use std::time::Instant;

use anyhow::Result;
use edge_engine::Session;
use serde_json::json;

use crate::arguments::Bench;
use crate::setup::Request;
use crate::{allocations, built_in, inspect, text};

const DEFAULT_WARMUP: u32 = 2;
const DEFAULT_MILLISECONDS: f64 = 2000.0;
const DEFAULT_RUNS: (usize, usize) = (5, 10_000);

fn milliseconds(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e3
}

fn timed_run(session: &mut Session) -> Result<f64> {
    let start = Instant::now();
    session.run()?;
    Ok(milliseconds(start))
}

/// None where the system does not tell.
fn peak_rss_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().strip_suffix(" kB")?;
    Some(kibibytes.parse::<usize>().ok()? << 10)
}

pub fn bench(arguments: &Bench) -> Result<()> {
    let network = arguments.model.is_none().then(built_in::network).unwrap_or_default();
    let mut request = match &arguments.model {
        Some(path) => Request::new(path, &arguments.common)?,
        None => Request::for_bytes(network.clone(), &arguments.common)?,
    };
    let start = Instant::now();
    let model = match &arguments.model {
        Some(path) => request.options.open(path)?,
        None => request.options.from_owned(network)?,
    };
    let pool = request.pool()?;
    let mut session = model.session(&pool)?;
    let load_ms = milliseconds(start);

    request.fill(&model, &mut session)?;
    request.sources.clear();
    let shapes = (0..model.inputs().len()).map(|input| Ok(text::shape(session.input(input)?.shape())));
    let shapes = shapes.collect::<Result<Vec<_>>>()?;
    let (least, most) = arguments.runs.map_or(DEFAULT_RUNS, |runs| (runs as usize, runs as usize));
    let mut times = Vec::with_capacity(most);

    let allocations_before = allocations::count();
    let first_run_ms = timed_run(&mut session)?;
    for _ in 0..arguments.warmup.unwrap_or(DEFAULT_WARMUP) {
        session.run()?;
    }
    let start = Instant::now();
    while times.len() < least || (times.len() < most && milliseconds(start) < DEFAULT_MILLISECONDS) {
        times.push(timed_run(&mut session)?);
    }
    let allocations = allocations::count() - allocations_before;

    times.sort_by(f64::total_cmp);
    let [p50, p90, p99, max] = [50, 90, 99, 100].map(|percent| times[(times.len() * percent).div_ceil(100) - 1]);
    let (need, peak_rss, precision) =
        (model.memory_need(pool.threads()), peak_rss_bytes(), inspect::precision_text(&model));
    let mut out = io::stdout().lock();
    if arguments.json {
        let mut report = json!({
            "latency_ms": { "p50": p50, "p90": p90, "p99": p99, "max": max },
            "runs": times.len(),
            "load_ms": load_ms,
            "first_run_ms": first_run_ms,
            "peak_rss_bytes": peak_rss,
            "allocations_after_init": allocations,
        });
        inspect::add_summary(&mut report, &model, pool.threads());
        return Ok(writeln!(out, "{report}")?);
    }
    match &arguments.model {
        Some(path) => writeln!(out, "model        {}", text::name(&path.to_string_lossy()))?,
        None => writeln!(
            out,
            "model        built in: MobileNetV2's shape with seeded weights, so its answers mean nothing"
        )?,
    }
    writeln!(out, "input        {}", shapes.join(", "))?;
    writeln!(
        out,
        "running on   {}, {precision}; {} kernels on {}",
        inspect::device(&model),
        model.kernels(),
        text::counted(pool.threads(), "thread")
    )?;
    let runs = text::counted(times.len(), "run");
    writeln!(out, "latency      p50 {p50:.2} ms, p90 {p90:.2}, p99 {p99:.2}, max {max:.2}, over {runs}")?;
    writeln!(out, "start        load {load_ms:.1} ms, first run {first_run_ms:.1} ms")?;
    writeln!(out, "memory       {}", inspect::memory(&need))?;
    if let Some(bytes) = peak_rss {
        writeln!(out, "peak RSS     {}", text::bytes(bytes))?;
    }
    writeln!(out, "allocations  {allocations} after init")?;
    if arguments.model.is_none() {
        writeln!(out, "\nNext, try your own model: edge-run bench model.onnx")?;
    }
    Ok(())
}
