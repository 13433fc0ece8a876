//! A run: from its beginning, through the segments of the plan, to its end.

use std::ops::Range;
use std::time::{Duration, Instant};

use edge_kernels_cpu::Address;
use edge_kernels_cpu::random::split_mix;
use edge_plan::{Result, inline_error};

use super::Session;
use crate::cpu::Run;
use crate::record::{Recorder, RunRecord};

impl Session {
    /// Computes the outputs from the inputs. After an error the session can run again.
    pub fn run(&mut self) -> Result<()> {
        self.begin(false)?;
        self.advance(Until::Done).map(drop)
    }

    /// Keeps the timings of the last `runs` runs; zero stops that. It allocates, so call it during init.
    ///
    /// With `steps`, each step is timed too. A GPU's steps are then launched one by one, and `submit` waits for them.
    pub fn record(&mut self, runs: usize, steps: bool) -> Result<()> {
        self.require_idle()?;
        let most_steps =
            self.model.program().plans.iter().map(|plan| plan.steps.len()).filter(|_| steps).max().unwrap_or(0);
        self.recorder = (runs > 0)
            .then(|| Recorder::new(runs, most_steps, self.pool.threads(), self.model.gpu.is_some()))
            .transpose()?;
        Ok(())
    }

    /// A run that was recorded: the last for an `age` of zero, the one before it for one, and so on.
    pub fn recorded(&self, age: usize) -> Option<RunRecord<'_>> {
        self.recorder.as_ref()?.get(age)
    }

    /// When each thread worked on each step of the last run, by step and then by thread. For `edge-run`; not stable.
    #[doc(hidden)]
    pub fn thread_spans(&self) -> &[Range<Duration>] {
        self.recorder.as_ref().map_or(&[], |recorder| &recorder.spans)
    }

    /// Begins a run, and returns while the GPU works. Without a GPU, or with stored state, it does all the work at once.
    ///
    /// Until [`Self::wait`] has ended the run, the last run's outputs stay readable, and the inputs are those of the
    /// next run. They keep their contents.
    pub fn submit(&mut self) -> Result<()> {
        self.begin(true)?;
        self.filling = (self.filling + 1) % self.banks.len();
        self.advance(if self.banks.len() > 1 { Until::Launched } else { Until::Done }).map(drop)
    }

    /// Ends the run that was submitted, if there is one, and does any steps that it has left for the CPU.
    /// Returns false if the GPU is still at work after `timeout`; the run then goes on.
    pub fn wait(&mut self, timeout: Duration) -> Result<bool> {
        self.advance(Instant::now().checked_add(timeout).map_or(Until::Done, Until::Deadline))
    }

    pub(super) fn require_idle(&self) -> Result<()> {
        match self.in_flight {
            Some(_) => Err(inline_error!(InvalidArgument, "a run is in flight\nhelp: wait for it first")),
            None => Ok(()),
        }
    }

    fn begin(&mut self, swaps_inputs: bool) -> Result<()> {
        self.require_idle()?;
        let prepared = self.model.weights.checked().map(drop).and_then(|()| self.start_counts()).and_then(|()| {
            // SAFETY: `&mut self` keeps all views of the inputs away, and `bytes` are the input's at this batch.
            self.each_pair(|difference, bytes, own, other| unsafe {
                difference.catch_up(own, other)?;
                if swaps_inputs { difference.before_swap(bytes, own, other) } else { Ok(()) }
            })
        });
        prepared.inspect_err(|_| self.finished = None)?;
        if let Some(recorder) = &mut self.recorder {
            recorder.begin();
        }
        if let Some(count) = self.current_plan().seed {
            self.counts[count as usize] = split_mix(self.seed, self.runs) as i64;
        }
        self.runs += 1;
        self.in_flight = Some((self.filling, 0));
        self.finished = self.finished.filter(|&bank| bank != self.filling);
        Ok(())
    }

    /// Whether the run has ended.
    fn advance(&mut self, until: Until) -> Result<bool> {
        let Some((bank, next)) = self.in_flight.take() else { return Ok(true) };
        let result = match self.run_segments(bank, next, until) {
            Ok(Some(next)) => {
                self.in_flight = Some((bank, next));
                return Ok(false);
            }
            Ok(None) => self.conclude(bank),
            Err(cause) => Err(cause),
        };
        if result.is_err() {
            // What was launched before the failure must end, and leave no fault for the next run.
            let _ = self.banks[bank].finish_by(&self.model.program().plans[self.plan], None);
            self.finished = None;
            self.is_state_damaged = self.current_plan().scatters_into_state;
        }
        let steps = self.current_plan().steps.len();
        if let Some(recorder) = &mut self.recorder {
            recorder.end(steps, result.is_ok());
        }
        result.map(|()| true)
    }

    /// From the step `next` on. Returns the step to go on with, if it stops short of the end.
    fn run_segments(&mut self, bank: usize, mut next: usize, until: Until) -> Result<Option<usize>> {
        let deadline = if let Until::Deadline(at) = until { Some(at) } else { None };
        loop {
            let own = &mut self.banks[bank];
            let segments = &own.segments[self.plan];
            let number = segments.partition_point(|segment| segment.steps.end <= next);
            let segment = segments.get(number).map(|segment| (segment.steps.clone(), segment.graph.is_some()));
            if let Some((steps, true)) = segment {
                self.launch_segment(bank, number)?;
                next = steps.end;
                continue;
            }
            let must_not_wait = until == Until::Launched && own.stream.is_some() && next > 0;
            if must_not_wait || !own.finish_by(&self.model.program().plans[self.plan], deadline)? {
                return Ok(Some(next));
            }
            let Some((steps, _)) = segment else { return Ok(None) };
            next = self.run_on_cpu(bank, next..steps.end)?;
        }
    }

    fn launch_segment(&mut self, bank: usize, segment: usize) -> Result<()> {
        let bank = &self.banks[bank];
        let plan = &self.model.program().plans[self.plan];
        let segment = &bank.segments[self.plan][segment];
        let is_taken = plan.steps[segment.steps.start].guard.is_none_or(|guard| self.counts[guard as usize] != 0);
        let (Some(stream), Some(graph), true) = (&bank.stream, &segment.graph, is_taken) else { return Ok(()) };
        // SAFETY: the segment is this bank's, and every access to the bank's memory settles the stream first.
        unsafe { bank.prepare(plan, segment, &self.counts) }?;
        let Some(recorder) = self.recorder.as_mut().filter(|recorder| !recorder.events.is_empty()) else {
            // SAFETY: as above.
            return unsafe { stream.launch_graph(graph) };
        };
        stream.mark(&recorder.events[segment.steps.start])?;
        for step in segment.steps.clone() {
            // SAFETY: as above.
            unsafe { bank.launch(&self.model, plan, step) }?;
            stream.mark(&recorder.events[step + 1])?;
        }
        stream.settle()?;
        for step in segment.steps.clone() {
            let time = recorder.events[step + 1].since(&recorder.events[step])?;
            recorder.step_times()[step] += time;
        }
        Ok(())
    }

    /// The bank's stream is idle. Gives the step to go on with.
    fn run_on_cpu(&mut self, bank: usize, steps: Range<usize>) -> Result<usize> {
        let Self { model, counts, table, recorder, .. } = self;
        let plan = &model.program().plans[self.plan];
        let executor = &model.executors[self.plan];
        let bases = self.banks[bank].bases(plan);
        let scratch_bytes = self.scratch.len() / self.pool.threads();
        let mut result = Ok(steps.end);
        let (lanes, mut note) = recorder.as_mut().and_then(Recorder::stopwatch).unzip();
        let steps = &steps;
        let outcome = &mut result;
        let waited = self.pool.run(Address(self.scratch.address()), scratch_bytes, lanes, &mut move |workers| {
            let mut watch = note.as_mut().map(|note| (note, Instant::now()));
            let after_step = &mut |step| {
                if let Some((note, last)) = &mut watch {
                    let now = Instant::now();
                    note(step, now - std::mem::replace(last, now));
                }
            };
            // SAFETY: the regions were sized for every plan, `begin` checked the weights, the GPU is idle,
            // and `&mut self` keeps all others out.
            *outcome = unsafe {
                executor.run(plan, steps.clone(), Run { bases, counts, table, workers, scratch_bytes }, after_step)
            };
        })?;
        if let Some(recorder) = recorder {
            recorder.pool_wait += waited;
        }
        result
    }

    /// Makes a bank's outputs the session's, and hands the state on to the next run.
    fn conclude(&mut self, bank: usize) -> Result<()> {
        self.banks[bank].read_found_counts(&self.model.program().plans[self.plan], &mut self.counts);
        self.final_counts.copy_from_slice(&self.counts);
        self.finished = Some(bank);
        for input in 0..self.ties.len() {
            let Some(output) = self.ties[input] else { continue };
            // A state that the caller replaced after `submit` is the newer one, as it is on the CPU.
            if bank != self.filling && self.differences[input].is_replaced() {
                continue;
            }
            self.require_same_shape(output, input).inspect_err(|_| self.finished = None)?;
            let source = self.banks[bank].outputs[output].address();
            let target = self.input(input)?.bytes_to_replace()?;
            // SAFETY: the two have one type and shape; they are separate, and both streams idle.
            unsafe { target.as_mut_ptr().copy_from_nonoverlapping(source, target.len()) };
        }
        self.commit_state();
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Until {
    /// Stops where the CPU would have to wait for the GPU.
    Launched,
    Deadline(Instant),
    Done,
}
