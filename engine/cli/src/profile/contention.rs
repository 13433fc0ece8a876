//! Measures how long this process's threads wait for a core.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::time::{Duration, Instant};

use cpu_time::ThreadTime;

/// By thread. It is empty on a kernel that keeps no scheduler statistics.
fn waits() -> BTreeMap<OsString, Duration> {
    let threads = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let wait = |thread: fs::DirEntry| {
        let statistics = fs::read_to_string(thread.path().join("schedstat")).ok()?;
        Some((thread.file_name(), Duration::from_nanos(statistics.split(' ').nth(1)?.parse().ok()?)))
    };
    threads.filter_map(wait).filter(|(_, wait)| !wait.is_zero()).collect()
}

pub struct Contention {
    start: Instant,
    own_time: ThreadTime,
    waits: BTreeMap<OsString, Duration>,
}

impl Contention {
    pub fn start() -> Self {
        Self { waits: waits(), start: Instant::now(), own_time: ThreadTime::now() }
    }

    /// The share of the time since the start that the worst-served thread lost. Without statistics it is the caller's,
    /// if that `never_sleeps`.
    pub fn lost_share(&self, never_sleeps: bool) -> f64 {
        let elapsed = self.start.elapsed();
        let since_start = |(thread, wait): (OsString, Duration)| {
            wait.saturating_sub(self.waits.get(&thread).copied().unwrap_or_default())
        };
        let own = || if never_sleeps { elapsed.saturating_sub(self.own_time.elapsed()) } else { Duration::ZERO };
        waits().into_iter().map(since_start).max().unwrap_or_else(own).div_duration_f64(elapsed).min(1.0)
    }
}
