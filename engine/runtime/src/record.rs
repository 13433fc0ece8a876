//! A ring of the last runs' timings, so that a missed deadline has a cause.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use edge_plan::{Result, ensure, filled, require_room};

use crate::cuda::Event;
use crate::system;

/// The most times that a ring may hold.
const MOST_TIMES: usize = 1 << 26;

/// What is known of one run.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct RunRecord<'a> {
    /// Counted from zero, since recording began.
    pub number: u64,
    /// Whether it gave outputs.
    pub succeeded: bool,
    /// From `run` or `submit` to its end.
    pub duration: Duration,
    /// Spent waiting for another session's turn on the pool.
    pub pool_wait: Duration,
    /// In the whole process meanwhile.
    pub page_faults: u64,
    /// How often the system took a core from one of the process's threads meanwhile.
    pub preemptions: u64,
    /// In the order of the plan's steps, if those are recorded. A step in a loop has the sum of its trips.
    pub steps: &'a [Duration],
}

/// When each thread began and ended its share of the step that is running, in nanoseconds.
pub(crate) struct Lanes {
    origin: Instant,
    cells: Vec<[AtomicU64; 2]>,
}

impl Lanes {
    pub fn note(&self, thread: usize, began: Instant) {
        let since = |time: Instant| (time - self.origin).as_nanos() as u64;
        self.cells[thread][0].fetch_min(since(began), Relaxed);
        self.cells[thread][1].store(since(Instant::now()), Relaxed);
    }

    fn take(&self, thread: usize) -> Range<Duration> {
        let [began, ended] = [(0, u64::MAX), (1, 0)].map(|(end, blank)| self.cells[thread][end].swap(blank, Relaxed));
        Duration::from_nanos(began.min(ended))..Duration::from_nanos(ended)
    }
}

pub(crate) struct Recorder {
    /// Each with the number of its steps.
    runs: Vec<(RunRecord<'static>, usize)>,
    /// `most_steps` for each run. That is zero if steps are not recorded.
    times: Vec<Duration>,
    most_steps: usize,
    ended: u64,
    usage_at_start: [u64; 2],
    pub pool_wait: Duration,
    lanes: Lanes,
    /// For the last run, by step and then by thread.
    pub spans: Vec<Range<Duration>>,
    /// One more than there are steps, if they are recorded on a GPU.
    pub events: Vec<Event>,
}

impl Recorder {
    pub fn new(runs: usize, most_steps: usize, threads: usize, is_on_gpu: bool) -> Result<Self> {
        ensure!(
            runs.saturating_add(1).saturating_mul(most_steps + 8) <= MOST_TIMES,
            InvalidArgument,
            "a ring of {runs} runs is past the limit of {MOST_TIMES} times"
        );
        require_room(0)?;
        let events = (0..if is_on_gpu && most_steps > 0 { most_steps + 1 } else { 0 }).map(|_| Event::new());
        let events = events.collect::<Result<_>>()?;
        let lanes =
            Lanes { origin: Instant::now(), cells: (0..threads).map(|_| [u64::MAX, 0].map(AtomicU64::new)).collect() };
        // The extra place takes the run that is in flight.
        Ok(Self {
            runs: filled(Default::default(), runs + 1)?,
            times: filled(Duration::ZERO, (runs + 1) * most_steps)?,
            most_steps,
            ended: 0,
            usage_at_start: [0; 2],
            pool_wait: Duration::ZERO,
            lanes,
            spans: filled(Default::default(), most_steps * threads)?,
            events,
        })
    }

    fn place(&self, number: u64) -> usize {
        (number % self.runs.len() as u64) as usize
    }

    /// Those of the run that is in flight.
    pub fn step_times(&mut self) -> &mut [Duration] {
        let start = self.place(self.ended) * self.most_steps;
        &mut self.times[start..][..self.most_steps]
    }

    pub fn begin(&mut self) {
        self.step_times().fill(Duration::ZERO);
        self.usage_at_start = system::faults_and_preemptions();
        self.pool_wait = Duration::ZERO;
        self.lanes.origin = Instant::now();
    }

    /// If steps are recorded: what the pool's threads write to, and what to call with a step's number and its time.
    pub fn stopwatch(&mut self) -> Option<(&Lanes, impl FnMut(usize, Duration) + Send)> {
        let start = self.place(self.ended) * self.most_steps;
        let Self { lanes, times, spans, .. } = self;
        let lanes = &*lanes;
        let threads = lanes.cells.len();
        let note = move |step: usize, time: Duration| {
            times[start + step] += time;
            (0..threads).for_each(|thread| spans[step * threads + thread] = lanes.take(thread));
            // The first thread walks the plan, so it is busy throughout.
            let now = lanes.origin.elapsed();
            spans[step * threads] = now.saturating_sub(time)..now;
        };
        (self.most_steps > 0).then_some((lanes, note))
    }

    pub fn end(&mut self, steps: usize, succeeded: bool) {
        let duration = self.lanes.origin.elapsed();
        let usage = system::faults_and_preemptions();
        let place = self.place(self.ended);
        let [page_faults, preemptions] = [0, 1].map(|kind| usage[kind] - self.usage_at_start[kind]);
        let record = RunRecord {
            number: self.ended,
            succeeded,
            duration,
            pool_wait: self.pool_wait,
            page_faults,
            preemptions,
            steps: &[],
        };
        self.runs[place] = (record, steps.min(self.most_steps));
        self.ended += 1;
    }

    pub fn get(&self, age: usize) -> Option<RunRecord<'_>> {
        let place =
            self.place(self.ended.checked_sub(1)?.checked_sub(age as u64).filter(|_| age < self.runs.len() - 1)?);
        let (record, steps) = self.runs[place];
        Some(RunRecord { steps: &self.times[place * self.most_steps..][..steps], ..record })
    }
}
