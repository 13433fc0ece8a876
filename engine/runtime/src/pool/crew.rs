//! Hands one job at a time to waiting threads, without allocating.
//!
//! A job is *open* while its poster works on it. A helper joins by raising the count in `state`, which it can do
//! only while the job is open; the poster closes the job and waits for the count to fall to zero. So a helper that
//! wakes late never sees a job that has ended, and the poster never waits for one that is asleep.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::PoisonError;
use std::time::{Duration, Instant};

#[cfg(loom)]
use loom::sync;
#[cfg(not(loom))]
use std::sync;

use sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, fence};
use sync::{Condvar, Mutex};

/// Called with the number of the thread that runs it. The poster's is zero.
pub(super) type Job<'a> = &'a (dyn Fn(usize) + Sync);

/// `state` holds the helpers in its low bits, these two flags, and the job's serial number above them.
const HELPERS: u64 = (1 << 16) - 1;
const OPEN: u64 = 1 << 16;
const STOPPED: u64 = 1 << 17;
const SERIAL: u64 = 1 << 18;

/// How long an idle thread spins before it sleeps.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Spin {
    pub within_run: Duration,
    pub between_runs: Duration,
}

/// A wait that spins for a while and then sleeps.
#[derive(Default)]
struct Signal {
    sleepers: AtomicUsize,
    lock: Mutex<()>,
    changed: Condvar,
}

impl Signal {
    fn wait_until(&self, spin: impl Fn() -> Duration, ready: impl Fn() -> bool) {
        let mut started = None;
        while started.map_or(Duration::ZERO, |started: Instant| started.elapsed()) < spin() {
            for _ in 0..256 {
                if ready() {
                    return;
                }
                std::hint::spin_loop();
            }
            started.get_or_insert_with(Instant::now);
            // Where threads outnumber cores, the one that is being waited for may need this core.
            std::thread::yield_now();
        }
        let mut guard = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        self.sleepers.fetch_add(1, Relaxed);
        // Pairs with the fence in `notify`: either this sees the change, or that sees the sleeper.
        fence(SeqCst);
        while !ready() {
            guard = self.changed.wait(guard).unwrap_or_else(PoisonError::into_inner);
        }
        self.sleepers.fetch_sub(1, Relaxed);
    }

    fn notify(&self) {
        fence(SeqCst);
        if self.sleepers.load(Relaxed) > 0 {
            drop(self.lock.lock());
            self.changed.notify_all();
        }
    }
}

#[derive(Default)]
pub(super) struct Crew {
    state: AtomicU64,
    /// Points at the poster's [`Job`] while one is open.
    job: AtomicPtr<()>,
    /// Set by a helper that has run the current job.
    served: AtomicBool,
    panicked: AtomicBool,
    posted: Signal,
    left: Signal,
    spin: Spin,
    /// Only a hint for spinning, so it orders nothing.
    is_in_run: std::sync::atomic::AtomicBool,
}

impl Crew {
    pub fn new(spin: Spin) -> Self {
        Self { spin, ..Self::default() }
    }

    pub fn set_in_run(&self, is_in_run: bool) {
        self.is_in_run.store(is_in_run, Relaxed);
    }

    fn spin(&self) -> Duration {
        if self.is_in_run.load(Relaxed) { self.spin.within_run } else { self.spin.between_runs }
    }

    /// Runs `job` here and on whichever helpers arrive before this thread has finished it.
    ///
    /// # Safety
    /// No other thread is in `share` or `delegate`.
    pub unsafe fn share(&self, job: Job<'_>) {
        self.post(job, || job(0));
    }

    /// Sleeps until a helper has run `job`.
    ///
    /// # Safety
    /// As for `share`.
    pub unsafe fn delegate(&self, job: Job<'_>) {
        self.served.store(false, Relaxed);
        self.post(job, || self.left.wait_until(|| Duration::ZERO, || self.served.load(Acquire)));
    }

    fn post(&self, job: Job<'_>, meanwhile: impl FnOnce()) {
        // Closes on unwinding too, since helpers borrow from the poster's stack.
        struct Close<'a>(&'a Crew);
        impl Drop for Close<'_> {
            fn drop(&mut self) {
                if self.0.state.fetch_and(!OPEN, AcqRel) & HELPERS != 0 {
                    self.0.left.wait_until(|| self.0.spin(), || self.0.state.load(Acquire) & HELPERS == 0);
                }
            }
        }
        self.job.store((&raw const job).cast_mut().cast(), Relaxed);
        self.state.fetch_add(SERIAL | OPEN, Release);
        let close = Close(self);
        self.posted.notify();
        meanwhile();
        drop(close);
        assert!(!self.panicked.swap(false, Relaxed), "a worker thread panicked");
    }

    /// A helper's life: joins each job once, until `stop`.
    pub fn serve(&self, thread: usize) {
        let mut last_serial = 0;
        loop {
            let is_new = |state: u64| state & OPEN != 0 && state / SERIAL != last_serial;
            self.posted.wait_until(
                || self.spin(),
                || {
                    let state = self.state.load(Relaxed);
                    is_new(state) || state & STOPPED != 0
                },
            );
            let state = self.state.load(Relaxed);
            if !is_new(state) && state & STOPPED != 0 {
                return;
            }
            if !is_new(state) || self.state.compare_exchange(state, state + 1, Acquire, Relaxed).is_err() {
                continue;
            }
            last_serial = state / SERIAL;
            // SAFETY: this thread joined an open job, so the poster's frame lives until it leaves, below.
            let job = unsafe { *self.job.load(Relaxed).cast::<Job<'_>>() };
            if catch_unwind(AssertUnwindSafe(|| job(thread))).is_err() {
                self.panicked.store(true, Relaxed);
            }
            self.served.store(true, Release);
            self.state.fetch_sub(1, Release);
            self.left.notify();
        }
    }

    pub fn stop(&self) {
        self.state.fetch_or(STOPPED, Release);
        self.posted.notify();
    }
}

/// `cargo test -p edge-loom` tries every interleaving.
#[cfg(all(test, loom))]
mod tests {
    use loom::cell::UnsafeCell;
    use loom::sync::Arc;

    use super::*;

    /// Plain memory for each thread. Loom fails on an access that the crew has not ordered.
    struct Cells([UnsafeCell<u32>; 3]);
    // SAFETY: that the accesses are ordered is what the tests check.
    unsafe impl Sync for Cells {}

    impl Cells {
        fn raise(&self, thread: usize) -> u32 {
            // SAFETY: as above.
            self.0[thread].with_mut(|count| unsafe { count.replace(*count + 1) })
        }
    }

    fn with_helpers(helpers: usize, poster: fn(&Crew, &Cells)) {
        let mut model = loom::model::Builder::new();
        // `LOOM_MAX_PREEMPTIONS` may ask for a shorter run.
        let most = model.preemption_bound.unwrap_or(5);
        model.preemption_bound = Some(if helpers == 1 { most } else { most / 2 });
        model.check(move || {
            let crew = Arc::new(Crew::new(Spin::default()));
            let start = |thread| {
                let crew = Arc::clone(&crew);
                loom::thread::spawn(move || crew.serve(thread))
            };
            let threads: Vec<_> = (1..=helpers).map(start).collect();
            poster(&crew, &Cells([0; 3].map(UnsafeCell::new)));
            crew.stop();
            threads.into_iter().for_each(|thread| thread.join().unwrap());
        });
    }

    #[test]
    fn a_shared_job_runs_at_most_once_on_each_helper_and_ends_before_its_poster_goes_on() {
        for helpers in [1, 2] {
            with_helpers(helpers, |crew, cells| {
                for job in 0..2 {
                    let before = [1, 2].map(|thread| cells.raise(thread));
                    // SAFETY: only this thread posts.
                    unsafe { crew.share(&|thread| _ = cells.raise(thread)) };
                    assert_eq!(cells.raise(0), 2 * job + 1);
                    assert!((1..3).all(|thread| cells.raise(thread) - before[thread - 1] <= 2));
                }
            });
        }
    }

    #[test]
    fn a_delegated_job_runs_exactly_once() {
        with_helpers(1, |crew, cells| {
            for job in 0..2 {
                // SAFETY: only this thread posts.
                unsafe { crew.delegate(&|thread| _ = cells.raise(thread)) };
                assert_eq!(cells.raise(1), 2 * job + 1);
            }
        });
    }
}
