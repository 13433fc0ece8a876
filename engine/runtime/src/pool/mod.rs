//! The thread pool. It is our own because general ones allocate.

mod cores;
mod crew;
mod turns;

use std::ffi::CString;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use edge_boards::Machine;
use edge_kernels_cpu::{Address, Subnormals, Workers, current_subnormals, in_float_mode};
use edge_plan::{Result, ensure, error, inline_error, require_room};
use edge_vocabulary::Core;

use self::crew::{Crew, Spin};
use self::turns::Turns;
use crate::record::Lanes;
use crate::system::{self, Thread};

const MAX_THREADS: usize = 256;
const STACK_BYTES: usize = 1 << 20;

/// How to make a [`Pool`]. By default it has one thread for each big core that the process may use.
#[derive(Clone, Debug)]
pub struct PoolOptions {
    threads: Option<usize>,
    cores: Option<Vec<usize>>,
    priority: Option<u8>,
    spin: Spin,
}

impl Default for PoolOptions {
    fn default() -> Self {
        let spin = Spin { within_run: Duration::from_millis(1), between_runs: Duration::from_micros(50) };
        Self { threads: None, cores: None, priority: None, spin }
    }
}

impl PoolOptions {
    /// How many threads work on a run, from 1 to 256.
    #[must_use]
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Pins one thread to each of these cores, in turn.
    #[must_use]
    pub fn cores(self, cores: &[usize]) -> Self {
        Self { cores: Some(cores.to_vec()), ..self }
    }

    /// Runs the threads under `SCHED_FIFO` at this priority, from 1 to 99.
    #[must_use]
    pub fn priority(self, priority: u8) -> Self {
        Self { priority: Some(priority), ..self }
    }

    /// How long an idle thread spins before it sleeps. By default that is 1 ms within a run, which bridges the gaps
    /// between its steps, and 50 µs after one, so that a paced loop leaves the cores idle. This sets both.
    #[must_use]
    pub fn spin(self, spin: Duration) -> Self {
        Self { spin: Spin { within_run: spin, between_runs: spin }, ..self }
    }

    /// Starts the threads. Fails, naming the limit, if the system denies a core or the priority.
    #[inline(never)]
    pub fn build(&self) -> Result<Pool> {
        require_room(0)?;
        let allowed = system::allowed_cores();
        let big = Machine::this().big_cores(&allowed);
        let quota = std::thread::available_parallelism().map_or(1, usize::from);
        let default_threads = self.cores.as_ref().map_or(big.len().min(quota).clamp(1, MAX_THREADS), Vec::len);
        let threads = self.threads.unwrap_or(default_threads);
        ensure!(
            self.cores.as_ref().is_none_or(|cores| !cores.is_empty()),
            InvalidArgument,
            "the list of cores is empty"
        );
        ensure!(
            (1..=MAX_THREADS).contains(&threads),
            InvalidArgument,
            "a pool has 1 to {MAX_THREADS} threads, not {threads}"
        );
        ensure!(
            self.priority.is_none_or(|level| (1..=99).contains(&level)),
            InvalidArgument,
            "a priority is from 1 to 99"
        );

        // The caller's thread is not ours to pin or promote, so such a pool does all the work on its own threads.
        let has_leader = self.cores.is_some() || self.priority.is_some();
        let mut pool = Threads::new(threads, self.spin, has_leader);
        for index in usize::from(!has_leader)..threads {
            let crew = Arc::clone(pool.leader.as_ref().filter(|_| index == 0).unwrap_or(&pool.helpers));
            let name = CString::new(format!("edge-{index}")).unwrap_or_default();
            let thread = Thread::start(&name, STACK_BYTES, move || crew.serve(index)).map_err(|cause| {
                inline_error!(
                    System,
                    "cannot start a thread: {}\nhelp: free some memory, or raise RLIMIT_NPROC",
                    cause.kind()
                )
            })?;
            pool.started.push(thread);
            // Its stack may have taken the last of the memory.
            require_room(0)?;
            let cores = match &self.cores {
                Some(cores) => Some(std::slice::from_ref(&cores[index % cores.len()])),
                None => (big.len() < allowed.len() && threads <= big.len()).then_some(&big[..]),
            };
            configure(&pool.started[pool.started.len() - 1], cores, self.priority)?;
        }
        Ok(Pool(Arc::new(pool)))
    }
}

fn configure(thread: &Thread, cores: Option<&[usize]>, priority: Option<u8>) -> Result<()> {
    if let Some(cores) = cores {
        thread.set_cores(cores).map_err(|cause| {
            let allowed = system::allowed_cores();
            error!(
                System,
                "cannot run on cores {cores:?}: {cause}\nhelp: the cpuset or affinity mask allows {allowed:?}"
            )
        })?;
    }
    priority.map_or(Ok(()), |level| thread.set_priority(level).map_err(|cause| priority_denied(level, &cause)))
}

fn priority_denied(level: u8, cause: &std::io::Error) -> edge_plan::Error {
    error!(
        System,
        "cannot set SCHED_FIFO priority {level}: {cause}\nhelp: raise RLIMIT_RTPRIO (ulimit -r {level}, or LimitRTPRIO in systemd) or grant CAP_SYS_NICE. A kernel with RT_GROUP_SCHED denies even root until the process's cgroup has a cpu.rt_runtime_us, or kernel.sched_rt_runtime_us is -1"
    )
}

/// Threads that share the work of a run. Cloning gives another handle to the same threads.
///
/// Sessions that share a pool of several threads take turns, one whole run at a time, in the order in which they
/// asked. Give a model that must not wait a pool of its own.
///
/// The threads block every asynchronous signal. They do not survive `fork`, so make the pool afterwards: in a child,
/// runs stay on their caller's thread, or fail if the pool has cores or a priority.
#[derive(Clone)]
pub struct Pool(Arc<Threads>);

/// The next task of one thread's share, on a cache line of its own.
#[repr(align(128))]
struct Cursor(AtomicUsize);

struct Threads {
    helpers: Arc<Crew>,
    /// The thread that walks the plan in the caller's stead.
    leader: Option<Arc<Crew>>,
    cursors: Vec<Cursor>,
    turns: Turns,
    started: Vec<Thread>,
}

impl Threads {
    fn new(threads: usize, spin: Spin, has_leader: bool) -> Self {
        cores::identify();
        Self {
            helpers: Arc::new(Crew::new(spin)),
            // It never spins, since at real-time priority it could keep the caller from its results.
            leader: has_leader.then(|| Arc::new(Crew::new(Spin::default()))),
            cursors: (0..threads).map(|_| Cursor(AtomicUsize::new(0))).collect(),
            turns: Turns::default(),
            started: Vec::with_capacity(threads),
        }
    }

    /// Whether this is a forked child, which has none of the threads. They may have left any lock held.
    fn are_gone(&self) -> bool {
        self.started.first().is_some_and(|thread| !thread.exists())
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        if !self.are_gone() {
            self.leader.iter().chain([&self.helpers]).for_each(|crew| crew.stop());
        }
    }
}

impl Pool {
    /// A pool with one thread for each big core that the process may use. The caller of a run is one of them.
    pub fn new() -> Result<Self> {
        PoolOptions::default().build()
    }

    /// A pool that starts no threads: each run stays on its caller's.
    pub fn single_threaded() -> Self {
        Self(Arc::new(Threads::new(1, Spin::default(), false)))
    }

    /// How many threads work on a run.
    pub fn threads(&self) -> usize {
        self.0.cursors.len()
    }

    /// Calls `walk` with subnormals flushed. Thread `i` gets the `i`th `scratch_bytes` of `scratch`.
    /// Returns how long it waited for its turn.
    pub(crate) fn run(
        &self,
        scratch: Address,
        scratch_bytes: usize,
        lanes: Option<&Lanes>,
        walk: &mut (dyn FnMut(&dyn Workers) + Send),
    ) -> Result<Duration> {
        let threads = &*self.0;
        let is_alone = threads.started.is_empty() || threads.are_gone();
        if is_alone && threads.leader.is_some() {
            return Err(inline_error!(
                System,
                "the pool's threads, with their cores and priority, did not survive a fork\nhelp: make the pool and its sessions in the child"
            ));
        }
        let turn = (!is_alone).then(|| threads.turns.take());
        let cursors = if is_alone { &threads.cursors[..1] } else { &threads.cursors };
        let team = Team { helpers: &threads.helpers, cursors, scratch, scratch_bytes, lanes };
        let walk = Mutex::new(walk);
        let lead =
            |_| in_float_mode(Subnormals::Flushed, || walk.lock().unwrap_or_else(PoisonError::into_inner)(&team));
        threads.helpers.set_in_run(true);
        match &threads.leader {
            // SAFETY: this thread holds the turn.
            Some(leader) => unsafe { leader.delegate(&lead) },
            None => lead(0),
        }
        threads.helpers.set_in_run(false);
        Ok(turn.map_or(Duration::ZERO, |turn| turn.waited))
    }
}

/// A pool during one session's turn.
struct Team<'a> {
    helpers: &'a Crew,
    /// One for each thread.
    cursors: &'a [Cursor],
    scratch: Address,
    scratch_bytes: usize,
    lanes: Option<&'a Lanes>,
}

impl Workers for Team<'_> {
    fn threads(&self) -> usize {
        self.cursors.len()
    }

    fn core_finder(&self) -> fn() -> Core {
        cores::current
    }

    /// Each thread starts on the same part of every step, whose data its cache still holds, then helps the others.
    fn each(&self, tasks: usize, task: &(dyn Fn(usize, Address) + Sync)) {
        let cursors = self.cursors;
        let threads = cursors.len();
        if tasks <= 1 || threads == 1 {
            return (0..tasks).for_each(|index| task(index, self.scratch));
        }
        let start = |thread: usize| (tasks * thread).div_ceil(threads);
        for (thread, cursor) in cursors.iter().enumerate() {
            cursor.0.store(start(thread), Relaxed);
        }
        let subnormals = current_subnormals();
        let job = |thread: usize| {
            let scratch = Address(self.scratch.0.wrapping_add(thread * self.scratch_bytes));
            let began = self.lanes.map(|lanes| (lanes, Instant::now()));
            in_float_mode(subnormals, || {
                for owner in (thread..threads).chain(0..thread) {
                    let claims = std::iter::repeat_with(|| cursors[owner].0.fetch_add(1, Relaxed));
                    claims.take_while(|&index| index < start(owner + 1)).for_each(|index| task(index, scratch));
                }
            });
            began.inspect(|&(lanes, began)| lanes.note(thread, began));
        };
        // SAFETY: a team of several threads exists only during its session's turn, and one thread walks the plan.
        unsafe { self.helpers.share(&job) };
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;
    use std::sync::Barrier;

    use super::*;

    #[inline(never)]
    fn flushes() -> bool {
        black_box(black_box(1e-25f32) * black_box(1e-15)).to_bits() == 0
    }

    #[test]
    fn every_thread_flushes_subnormals_and_the_caller_gets_its_mode_back() {
        let pinned = PoolOptions::default().cores(&system::allowed_cores()[..1]);
        for options in [PoolOptions::default(), pinned] {
            let pool = options.threads(4).build().unwrap();
            let seen = Mutex::new(Vec::new());
            // No task ends before all have begun, so each is on a thread of its own.
            let all_begun = Barrier::new(4);
            pool.run(Address(std::ptr::null_mut()), 0, None, &mut |workers| {
                workers.each(4, &|_, _| {
                    all_begun.wait();
                    seen.lock().unwrap().push(flushes());
                });
            })
            .unwrap();
            assert_eq!(*seen.lock().unwrap(), [true; 4]);
            assert!(!flushes());
        }
    }

    #[test]
    fn a_denied_priority_names_each_limit() {
        let text = priority_denied(5, &std::io::ErrorKind::PermissionDenied.into()).to_string();
        assert!(["RLIMIT_RTPRIO", "CAP_SYS_NICE", "RT_GROUP_SCHED"].iter().all(|limit| text.contains(limit)));
    }
}
