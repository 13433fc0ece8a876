//! `edge-run bench`.

mod report;
mod runner;
mod watch;

use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Barrier, LazyLock};
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;
use signal_hook::consts::SIGINT;

use self::report::Process;
use self::runner::{Length, Runner, Tally};
use crate::arguments::Bench;
use crate::setup::Request;
use crate::{allocations, built_in, text};

/// Set by Ctrl-C, and by a model that fails.
static STOP: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// None where the system does not tell.
fn peak_rss_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().strip_suffix(" kB")?;
    Some(kibibytes.parse::<usize>().ok()? << 10)
}

fn load(arguments: &Bench, path: Option<&Path>, fps: Option<f64>) -> Result<Runner> {
    let network = path.is_none().then(built_in::network).unwrap_or_default();
    let request = match path {
        Some(path) if arguments.models.len() > 1 => Request::among_several(path, &arguments.common, &arguments.models)?,
        Some(path) => Request::new(path, &arguments.common)?,
        None => Request::for_bytes(network.clone(), &arguments.common)?,
    };
    let start = Instant::now();
    let model = path.map_or_else(|| request.options.from_owned(network), |path| request.options.open(path))?;
    Runner::new(path.map(|path| path.to_string_lossy().into()), model, &request, start, fps)
}

pub fn bench(arguments: &Bench) -> Result<()> {
    let Bench { models, fps, .. } = arguments;
    let count = models.len().max(1);
    ensure!(
        fps.len() <= 1 || fps.len() == count,
        "there are {} rates for {}\nhelp: give one, or one for each",
        fps.len(),
        text::counted(count, "model")
    );
    let load =
        |index: usize| load(arguments, models.get(index).map(AsRef::as_ref), fps.get(index).or(fps.first()).copied());
    let mut runners = (0..count).map(load).collect::<Result<Vec<_>>>()?;
    // A second Ctrl-C does not wait for a slow run to end.
    signal_hook::flag::register_conditional_shutdown(SIGINT, 1, Arc::clone(&STOP))?;
    signal_hook::flag::register(SIGINT, Arc::clone(&STOP))?;

    let length = Length::of(arguments);
    let tallies = runners.iter().map(|_| Tally::default()).collect::<Vec<_>>();
    // Threads allocate as they start and end, so all of them meet before and after the part that is counted.
    let meeting = Barrier::new(count + 1);
    let cpu_time = cpu_time::ProcessTime::now();
    let (process, results) = thread::scope(|scope| {
        let threads: Vec<_> = (runners.iter_mut().zip(&tallies))
            .map(|(runner, tally)| {
                let meeting = &meeting;
                scope.spawn(move || {
                    (0..2).for_each(|_| _ = meeting.wait());
                    let result = runner.run(arguments.warmup, length, tally).inspect_err(|_| STOP.store(true, Relaxed));
                    tally.finish();
                    meeting.wait();
                    result
                })
            })
            .collect();
        allocations::exempt_this_thread();
        meeting.wait();
        let before = allocations::count();
        let start = Instant::now();
        meeting.wait();
        let drift = watch::watch(&tallies, length, arguments.duration);
        let allocations = allocations::count() - before;
        let cores = cpu_time.elapsed().div_duration_f64(start.elapsed());
        meeting.wait();
        let process =
            Process { allocations, cores, drift, peak_rss: peak_rss_bytes(), was_stopped: STOP.load(Relaxed) };
        (process, threads.into_iter().flat_map(|thread| thread.join()).collect::<Vec<_>>())
    });
    results.into_iter().collect::<edge_engine::Result<()>>()?;

    let mut out = io::stdout().lock();
    let written = if arguments.json {
        let mut reports: Vec<_> =
            runners.iter().enumerate().map(|(index, runner)| report::json(runner, index, &process)).collect();
        writeln!(out, "{}", if count == 1 { reports.remove(0) } else { json!({ "models": reports }) })
    } else {
        report::write(&mut out, &runners, &process)
    };
    // The gates decide the exit status even if nobody reads the report to its end.
    check_gates(arguments, &runners, &process)?;
    Ok(written?)
}

fn check_gates(arguments: &Bench, runners: &[Runner], process: &Process) -> Result<()> {
    for (runner, limit) in runners.iter().filter_map(|runner| Some((runner, arguments.max_p99?))) {
        let p99 = runner.percentile(99.0);
        ensure!(
            p99 <= limit,
            "the p99 of {:?} is {p99:.2} ms, above --max-p99 {limit}",
            runner.path.as_deref().unwrap_or("the built-in network")
        );
    }
    if let Some(limit) = arguments.max_memory.map(|limit| limit as usize) {
        let peak = process.peak_rss.ok_or_else(|| anyhow::anyhow!("this system does not tell the peak memory"))?;
        ensure!(peak <= limit, "the peak memory is {}, above --max-memory {}", text::bytes(peak), text::bytes(limit));
    }
    Ok(())
}
