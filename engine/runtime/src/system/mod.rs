//! The calls that only Linux has.

#[cfg_attr(not(target_os = "linux"), path = "portable_thread.rs")]
mod thread;

pub(crate) use thread::Thread;
pub use thread::holding_signals;

#[cfg(target_os = "linux")]
mod imp {
    use std::io;

    pub fn allowed_cores() -> Vec<usize> {
        // SAFETY: a zeroed set is empty, and the call is told its size.
        unsafe {
            let mut set: libc::cpu_set_t = std::mem::zeroed();
            libc::sched_getaffinity(0, size_of_val(&set), &raw mut set);
            (0..libc::CPU_SETSIZE as usize).filter(|&core| libc::CPU_ISSET(core, &set)).collect()
        }
    }

    pub fn current_core() -> Option<usize> {
        // SAFETY: the call takes nothing and changes nothing.
        usize::try_from(unsafe { libc::sched_getcpu() }).ok()
    }

    pub fn lock(bytes: *const [u8]) -> io::Result<()> {
        // SAFETY: locking reads and changes no byte, and a range that is not mapped is refused.
        let is_locked = bytes.is_empty() || unsafe { libc::mlock(bytes.cast(), bytes.len()) } == 0;
        if is_locked { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    /// The process's, so far.
    pub fn faults_and_preemptions() -> [u64; 2] {
        // SAFETY: zero is valid for every field, and the call only writes them.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_SELF, &raw mut usage);
            usage
        };
        [usage.ru_minflt + usage.ru_majflt, usage.ru_nivcsw].map(|count| count as u64)
    }
}

#[cfg(not(target_os = "linux"))]
mod imp {
    use std::io;

    pub fn allowed_cores() -> Vec<usize> {
        (0..std::thread::available_parallelism().map_or(1, usize::from)).collect()
    }

    pub fn current_core() -> Option<usize> {
        None
    }

    pub fn faults_and_preemptions() -> [u64; 2] {
        [0; 2]
    }

    pub fn lock(_: *const [u8]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

pub use imp::*;
