//! Watches the runners: shows progress, and samples how a long run drifts.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use edge_engine::tooling::Machine;
use indicatif::{ProgressBar, ProgressStyle};

use super::runner::{Length, Tally};

const WINDOWS: u32 = 12;
const TICK: Duration = Duration::from_millis(500);

/// One part of a long run.
pub struct Window {
    pub seconds: f64,
    /// Each model's mean latency, if it finished a run.
    pub latency_ms: Vec<Option<f64>>,
    pub temperature: Option<f32>,
    pub clock: Option<u32>,
}

/// Returns once every runner has finished. There are windows only if `duration` is given.
pub fn watch(tallies: &[Tally], length: Length, duration: Option<Duration>) -> Vec<Window> {
    let style =
        ProgressStyle::with_template("{bar:40} {percent}%, {msg}").unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(1000).with_style(style);
    let start = Instant::now();
    let step = duration.map(|time| time / WINDOWS);
    let mut windows = Vec::new();
    let mut seen = vec![(0, 0); tallies.len()];
    loop {
        let is_finished = tallies.iter().all(|tally| tally.is_finished.load(SeqCst));
        let due = step.map(|step| step * (windows.len() as u32 + 1)).filter(|_| windows.len() + 1 < WINDOWS as usize);
        if due.is_some_and(|due| start.elapsed() >= due) || (is_finished && step.is_some()) {
            let mean = |(tally, seen): (&Tally, &mut (u64, u64))| {
                let (runs, nanoseconds) =
                    std::mem::replace(seen, (tally.runs.load(Relaxed), tally.nanoseconds.load(Relaxed)));
                (seen.0 > runs).then(|| (seen.1 - nanoseconds) as f64 / (seen.0 - runs) as f64 / 1e6)
            };
            let health = Machine::this().health();
            let latency_ms = tallies.iter().zip(&mut seen).map(mean).collect();
            windows.push(Window {
                seconds: start.elapsed().as_secs_f64(),
                latency_ms,
                temperature: health.temperature,
                clock: health.clock,
            });
        } else if !is_finished {
            std::thread::park_timeout(due.map_or(TICK, |due| due.saturating_sub(start.elapsed()).min(TICK)));
        }
        if is_finished {
            bar.finish_and_clear();
            return windows;
        }
        if start.elapsed() > Duration::from_secs(2) {
            let runs = tallies.iter().map(|tally| tally.runs.load(Relaxed)).min().unwrap_or(0);
            let share = (runs as f64 / length.runs.0 as f64).min(start.elapsed().div_duration_f64(length.time));
            bar.set_message(format!("{runs} runs"));
            bar.set_position((1000.0 * share) as u64);
        }
    }
}
