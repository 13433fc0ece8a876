//! What `bench` prints.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::runner::{Cause, Runner};
use super::watch::Window;
use crate::{boards, inspect, text};

const BARS: usize = 8;

/// What is measured for all the models together.
pub struct Process {
    pub allocations: usize,
    /// CPU time over wall time.
    pub cores: f64,
    pub drift: Vec<Window>,
    pub peak_rss: Option<usize>,
    pub was_stopped: bool,
}

/// Bins of equal ratio: each one's upper end in milliseconds, and its runs.
fn histogram(runner: &Runner) -> Vec<(f64, u64)> {
    let low = runner.latencies.min().max(1) as f64;
    let high = runner.latencies.max().max(1) as f64;
    let mut bins: Vec<_> = (1..=BARS).map(|bin| (low * (high / low).powf(bin as f64 / BARS as f64) / 1e6, 0)).collect();
    for recorded in runner.latencies.iter_recorded() {
        let bin = bins.partition_point(|&(end, _)| end < recorded.value_iterated_to() as f64 / 1e6);
        bins[bin.min(BARS - 1)].1 += recorded.count_at_value();
    }
    bins
}

fn percentiles(runner: &Runner) -> [f64; 4] {
    [50.0, 90.0, 99.0, 100.0].map(|percent| runner.percentile(percent))
}

/// `index` is the model's place among those that ran.
pub fn json(runner: &Runner, index: usize, process: &Process) -> Value {
    let [p50, p90, p99, max] = percentiles(runner);
    let pacing = runner.pacing.as_ref().map(|pacing| {
        let causes: serde_json::Map<_, _> = Cause::ALL.iter().zip(pacing.missed).map(|(&(_, key, _), count)| (key.into(), count.into())).collect();
        json!({ "fps": pacing.fps, "missed": pacing.missed.iter().sum::<u64>(), "dropped": pacing.dropped, "causes": causes })
    });
    let drift = process.drift.iter().map(|window| {
        json!({ "seconds": window.seconds, "latency_ms": window.latency_ms[index], "celsius": window.temperature, "clock_mhz": window.clock })
    });
    let mut report = json!({
        "model": runner.path,
        "machine": boards::machine_text(),
        "input_shapes": runner.shapes,
        "latency_ms": { "p50": p50, "p90": p90, "p99": p99, "max": max },
        "histogram": histogram(runner).iter().map(|(end, runs)| json!({ "up_to_ms": end, "runs": runs })).collect::<Value>(),
        "runs": runner.latencies.len(),
        "pacing": pacing,
        "drift": drift.collect::<Value>(),
        "load_ms": runner.load_ms,
        "first_run_ms": runner.first_run_ms(),
        "cpu_cores_used": process.cores,
        "peak_rss_bytes": process.peak_rss,
        "allocations_after_init": process.allocations,
        "interrupted": process.was_stopped,
    });
    inspect::add_summary(&mut report, &runner.model, runner.threads);
    report
}

fn write_model(out: &mut impl Write, runner: &Runner) -> io::Result<()> {
    let Runner { model, threads, load_ms, .. } = runner;
    let name = runner
        .path
        .as_deref()
        .map_or("built in: MobileNetV2's shape with seeded weights, so its answers mean nothing".into(), text::name);
    writeln!(out, "\nmodel        {name}")?;
    writeln!(out, "input        {}", runner.shapes.join(", "))?;
    writeln!(out, "running on   {}", inspect::running_on(model, *threads))?;
    let [p50, p90, p99, max] = percentiles(runner);
    let runs = runner.latencies.len();
    let bins = histogram(runner);
    let median = console::style(format!("p50 {p50:.2} ms")).bold();
    writeln!(
        out,
        "latency      {median}, p90 {p90:.2}, p99 {p99:.2}, max {max:.2}, over {}",
        text::counted(runs as usize, "run")
    )?;
    let tallest = bins.iter().map(|&(_, runs)| runs).max().unwrap_or(0).max(1);
    for (end, count) in bins.into_iter().filter(|_| runs >= 2 * BARS as u64) {
        writeln!(out, "{end:>16.2} ms |{} {count}", "#".repeat((40 * count).div_ceil(tallest) as usize))?;
    }
    if let Some(pacing) = &runner.pacing {
        let missed: u64 = pacing.missed.iter().sum();
        let verdict = console::style(format!("{missed} of {runs} deadlines missed"));
        let verdict = if missed == 0 { verdict.green() } else { verdict.red() };
        writeln!(
            out,
            "pace         {} frames a second: {verdict}, {} dropped",
            pacing.fps,
            text::counted(pacing.dropped as usize, "frame")
        )?;
        for (&(.., words), count) in Cause::ALL.iter().zip(pacing.missed).filter(|&(_, count)| count > 0) {
            writeln!(out, "{count:>19} because {words}")?;
        }
    }
    writeln!(out, "start        load {load_ms:.1} ms, first run {:.1} ms", runner.first_run_ms())?;
    writeln!(out, "memory       {}", inspect::memory(&model.memory_need(*threads)))
}

pub fn write(out: &mut impl Write, runners: &[Runner], process: &Process) -> io::Result<()> {
    writeln!(out, "machine      {}", boards::machine_text())?;
    runners.iter().try_for_each(|runner| write_model(out, runner))?;
    writeln!(out)?;
    for (index, window) in process.drift.iter().enumerate() {
        let latencies =
            window.latency_ms.iter().map(|mean| mean.map_or("no run".into(), |mean| format!("{mean:.2} ms")));
        let sensors =
            [window.temperature.map(|heat| format!("{heat:.0} °C")), window.clock.map(|clock| format!("{clock} MHz"))];
        let fields: Vec<_> = latencies.chain(sensors.into_iter().flatten()).collect();
        writeln!(
            out,
            "{:13}until {:.1} s: {}",
            if index == 0 { "drift" } else { "" },
            window.seconds,
            fields.join(", ")
        )?;
    }
    writeln!(out, "CPU use      {:.0}% of one core", 100.0 * process.cores)?;
    if let Some(bytes) = process.peak_rss {
        writeln!(out, "peak RSS     {}", text::bytes(bytes))?;
    }
    writeln!(out, "allocations  {} after init", process.allocations)?;
    if process.was_stopped {
        writeln!(out, "\nInterrupted: these are the runs so far.")?;
    } else if runners[0].path.is_none() {
        writeln!(out, "\nNext, try your own model: edge-run bench model.onnx")?;
    }
    Ok(())
}
