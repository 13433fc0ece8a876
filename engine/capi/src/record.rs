//! The timings of the last runs.

use edge_engine::{Result, RunRecord};

use crate::session::{EdgeSession, with_session};
use crate::status::{EdgeStatus, give, given, invalid, status};

/// What is known of one run.
#[repr(C)]
pub struct EdgeRunRecord {
    /// Counted from zero, since recording began.
    pub number: u64,
    pub succeeded: bool,
    pub nanoseconds: u64,
    /// Spent waiting for another session's turn on the pool.
    pub pool_wait_nanoseconds: u64,
    /// In the whole process meanwhile.
    pub page_faults: u64,
    /// How often the system took a core from one of the process's threads meanwhile.
    pub preemptions: u64,
    /// How many steps were timed. `edge-run inspect` lists them.
    pub steps: usize,
}

/// Keeps the timings of the last `runs` runs; zero stops that. It allocates, so call it during init.
/// With `steps`, each step is timed too. A GPU's steps are then launched one by one, and a submit waits for them.
#[unsafe(no_mangle)]
pub extern "C" fn edge_session_record(session: Option<&mut EdgeSession>, runs: usize, steps: bool) -> EdgeStatus {
    with_session(session, |session| session.record(runs, steps))
}

fn find(session: Option<&EdgeSession>, age: usize) -> Result<RunRecord<'_>> {
    given(session, "session")?.0.recorded(age).ok_or_else(|| invalid(format_args!("no run of age {age} is recorded")))
}

/// A run that was recorded: the last for an `age` of zero, the one before it for one, and so on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edge_session_recorded(
    session: Option<&EdgeSession>,
    age: usize,
    record: *mut EdgeRunRecord,
) -> EdgeStatus {
    let value = || {
        let RunRecord { number, succeeded, duration, pool_wait, page_faults, preemptions, steps, .. } =
            find(session, age)?;
        let [nanoseconds, pool_wait_nanoseconds] = [duration, pool_wait].map(|time| time.as_nanos() as u64);
        Ok(EdgeRunRecord {
            number,
            succeeded,
            nanoseconds,
            pool_wait_nanoseconds,
            page_faults,
            preemptions,
            steps: steps.len(),
        })
    };
    // SAFETY: the header's contract.
    status(|| unsafe { give(record, "record", value) })
}

/// The time of one step of a run that was recorded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edge_session_recorded_step(
    session: Option<&EdgeSession>,
    age: usize,
    step: usize,
    nanoseconds: *mut u64,
) -> EdgeStatus {
    let value = || {
        let time = find(session, age)?.steps.get(step).map(|time| time.as_nanos() as u64);
        time.ok_or_else(|| invalid(format_args!("step {step} was not timed")))
    };
    // SAFETY: the header's contract.
    status(|| unsafe { give(nanoseconds, "nanoseconds", value) })
}
