//! Thread pools.

use std::time::Duration;

use edge_engine::{Pool, PoolOptions};

use crate::status::{EdgeStatus, c_slice, create, destroy};

/// Threads that share the work of a run. Sessions that share a pool take turns, in order.
/// The threads block every asynchronous signal. They do not survive `fork`, so make the pool afterwards.
pub struct EdgePool(pub(crate) Pool);

/// Zero in any field asks for its default.
#[repr(C)]
pub struct EdgePoolOptions {
    /// By default, one for each of `cores`, or else for each big core.
    pub threads: usize,
    /// One thread is pinned to each, in turn.
    pub cores: *const usize,
    pub core_count: usize,
    /// A SCHED_FIFO priority from 1 to 99.
    pub priority: u32,
    /// How long an idle thread spins before it sleeps. By default, 1000 within a run and 50 after one.
    pub spin_microseconds: u32,
}

/// Starts the threads. `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edge_pool_new(options: Option<&EdgePoolOptions>, pool: *mut *mut EdgePool) -> EdgeStatus {
    let make = || {
        let mut own = PoolOptions::default();
        if let Some(&EdgePoolOptions { threads, cores, core_count, priority, spin_microseconds }) = options {
            if threads > 0 {
                own = own.threads(threads);
            }
            if core_count > 0 {
                // SAFETY: the header's contract.
                own = own.cores(unsafe { c_slice(cores, core_count, "cores") }?);
            }
            if priority > 0 {
                own = own.priority(priority.try_into().unwrap_or(u8::MAX));
            }
            if spin_microseconds > 0 {
                own = own.spin(Duration::from_micros(spin_microseconds.into()));
            }
        }
        own.build().map(EdgePool)
    };
    // SAFETY: the header's contract.
    unsafe { create(pool, "pool", make) }
}

/// The threads end once the pool's sessions are freed too. Null is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edge_pool_free(pool: *mut EdgePool) {
    // SAFETY: the header's contract.
    unsafe { destroy(pool) }
}
