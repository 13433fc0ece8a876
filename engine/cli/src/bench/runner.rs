//! Runs one model again and again, freely or at a camera's pace, in constant memory.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use anyhow::Result;
use edge_engine::{Model, RunRecord, Session};
use hdrhistogram::Histogram;

use super::STOP;
use crate::arguments::Bench;
use crate::setup::Request;
use crate::text;

const DEFAULT_WARMUP: u32 = 3;
/// Latencies are kept in nanoseconds, up to an hour, to three digits.
const LONGEST: u64 = 3600 * 1_000_000_000;

/// It goes on until it has the least number of runs and the time is up, or it has the most.
#[derive(Clone, Copy)]
pub struct Length {
    pub runs: (u64, u64),
    pub time: Duration,
}

impl Length {
    pub fn of(arguments: &Bench) -> Self {
        match (arguments.runs.map(u64::from), arguments.duration) {
            (Some(runs), _) => Self { runs: (runs, runs), time: Duration::ZERO },
            (_, Some(time)) => Self { runs: (1, u64::MAX), time },
            _ => Self { runs: (5, 10_000), time: Duration::from_secs(if arguments.fps.is_empty() { 2 } else { 5 }) },
        }
    }
}

/// What a runner shows the watching thread.
pub struct Tally {
    pub runs: AtomicU64,
    pub nanoseconds: AtomicU64,
    pub is_finished: AtomicBool,
    watcher: Thread,
}

impl Default for Tally {
    /// For the calling thread to watch.
    fn default() -> Self {
        Self { runs: 0.into(), nanoseconds: 0.into(), is_finished: false.into(), watcher: thread::current() }
    }
}

impl Tally {
    pub fn finish(&self) {
        self.is_finished.store(true, SeqCst);
        self.watcher.unpark();
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    TooSlow,
    LateStart,
    PoolWait,
    PageFaults,
    Preempted,
    SlowRun,
}

impl Cause {
    /// Each with its key in JSON, and its words.
    pub const ALL: [(Self, &str, &str); 6] = [
        (Self::TooSlow, "too_slow", "even the fastest run takes longer than a frame"),
        (Self::LateStart, "late_start", "the frame before, or the wake-up, was late"),
        (Self::PoolWait, "pool_wait", "it waited for the pool"),
        (Self::PageFaults, "page_faults", "it had page faults"),
        (Self::Preempted, "preempted", "other threads took its core"),
        (Self::SlowRun, "slow_run", "the run was slow, as from a lower clock or busy memory"),
    ];

    /// Why a frame whose run is recorded missed its deadline.
    fn of(record: &RunRecord, fastest: Duration, period: Duration) -> Self {
        match record {
            _ if fastest > period => Self::TooSlow,
            RunRecord { duration, .. } if *duration <= period => Self::LateStart,
            RunRecord { duration, pool_wait, .. } if duration.saturating_sub(*pool_wait) <= period => Self::PoolWait,
            RunRecord { page_faults: 1.., .. } => Self::PageFaults,
            RunRecord { preemptions: 1.., .. } => Self::Preempted,
            _ => Self::SlowRun,
        }
    }
}

pub struct Pacing {
    pub fps: f64,
    /// Frames that were never run, because a newer one had arrived.
    pub dropped: u64,
    /// By [`Cause`].
    pub missed: [u64; Cause::ALL.len()],
}

pub struct Runner {
    /// None for the built-in network.
    pub path: Option<String>,
    pub model: Model,
    session: Session,
    pub threads: usize,
    pub shapes: Vec<String>,
    pub load_ms: f64,
    pub first_run: Option<Duration>,
    pub latencies: Histogram<u64>,
    pub pacing: Option<Pacing>,
}

impl Runner {
    /// `start` is when opening the model began.
    pub fn new(
        path: Option<String>,
        model: Model,
        request: &Request,
        start: Instant,
        fps: Option<f64>,
    ) -> Result<Self> {
        let pool = request.pool()?;
        let mut session = model.untouched_session(&pool)?;
        let load_ms = start.elapsed().as_secs_f64() * 1e3;
        session.touch_own_memory();
        request.fill(&mut session)?;
        session.record(fps.map_or(0, |_| 1), false)?;
        let shapes = (0..model.inputs().len())
            .map(|input| Ok(text::shape(session.input(input)?.shape())))
            .collect::<Result<_>>()?;
        let latencies = Histogram::new_with_bounds(1, LONGEST, 3)?;
        let pacing = fps.map(|fps| Pacing { fps, dropped: 0, missed: [0; _] });
        Ok(Self { path, model, session, threads: pool.threads(), shapes, load_ms, first_run: None, latencies, pacing })
    }

    pub fn first_run_ms(&self) -> f64 {
        self.first_run.unwrap_or_default().as_secs_f64() * 1e3
    }

    /// In milliseconds.
    pub fn percentile(&self, percent: f64) -> f64 {
        self.latencies.value_at_percentile(percent) as f64 / 1e6
    }

    pub fn run(&mut self, warmup: Option<u32>, length: Length, tally: &Tally) -> edge_engine::Result<()> {
        for _ in (0..warmup.unwrap_or(DEFAULT_WARMUP)).take_while(|_| !STOP.load(Relaxed)) {
            let start = Instant::now();
            self.session.run_and_rewind()?;
            self.first_run.get_or_insert(start.elapsed());
        }

        let start = Instant::now();
        let mut frame = 0;
        let mut fastest = Duration::MAX;
        loop {
            let due = self
                .pacing
                .as_ref()
                .map_or_else(Instant::now, |pacing| start + Duration::from_secs_f64(frame as f64 / pacing.fps));
            let runs = self.latencies.len();
            if runs >= length.runs.1
                || (runs >= length.runs.0 && due - start >= length.time)
                || (runs > 0 && STOP.load(Relaxed))
            {
                return Ok(());
            }
            if self.pacing.is_some() {
                thread::sleep(due.saturating_duration_since(Instant::now()));
            }
            self.session.run_and_rewind()?;
            let latency = due.elapsed();
            self.first_run.get_or_insert(latency);
            self.latencies.saturating_record(latency.as_nanos() as u64);
            tally.nanoseconds.fetch_add(latency.as_nanos() as u64, Relaxed);
            tally.runs.fetch_add(1, Relaxed);
            if let (Some(pacing), Some(record)) = (&mut self.pacing, self.session.recorded(0)) {
                let period = Duration::from_secs_f64(pacing.fps.recip());
                fastest = fastest.min(record.duration);
                pacing.missed[Cause::of(&record, fastest, period) as usize] += u64::from(latency > period);
                // A camera keeps only its newest frame.
                let next = ((start.elapsed().as_secs_f64() * pacing.fps) as u64).max(frame + 1);
                pacing.dropped = pacing.dropped + next - frame - 1;
                frame = next;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_miss_gets_the_cause_that_its_record_shows() {
        let cause = |fastest, [duration, pool_wait, page_faults, preemptions]: [u64; 4]| {
            let mut record = RunRecord::default();
            record.duration = Duration::from_millis(duration);
            record.pool_wait = Duration::from_millis(pool_wait);
            record.page_faults = page_faults;
            record.preemptions = preemptions;
            Cause::of(&record, Duration::from_millis(fastest), Duration::from_millis(10))
        };
        let records = [
            (11, [12, 0, 1, 1]),
            (5, [6, 0, 1, 1]),
            (5, [14, 8, 1, 1]),
            (5, [14, 1, 9, 1]),
            (5, [14, 0, 0, 1]),
            (5, [14, 0, 0, 0]),
        ];
        assert_eq!(records.map(|(fastest, record)| cause(fastest, record)), Cause::ALL.map(|(cause, ..)| cause));
    }
}
