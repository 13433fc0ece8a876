//! The calls that only Linux has.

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

    /// Confines the calling thread.
    pub fn set_cores(cores: &[usize]) -> io::Result<()> {
        // SAFETY: as above; cores beyond the set are left out of it.
        unsafe {
            let mut set: libc::cpu_set_t = std::mem::zeroed();
            cores
                .iter()
                .filter(|&&core| core < libc::CPU_SETSIZE as usize)
                .for_each(|&core| libc::CPU_SET(core, &mut set));
            status(libc::sched_setaffinity(0, size_of_val(&set), &raw const set))
        }
    }

    /// Gives the calling thread a `SCHED_FIFO` priority.
    pub fn set_priority(priority: u8) -> io::Result<()> {
        // SAFETY: zero is valid for every field, and the call only reads them.
        let code = unsafe {
            let mut parameters: libc::sched_param = std::mem::zeroed();
            parameters.sched_priority = priority.into();
            libc::pthread_setschedparam(libc::pthread_self(), libc::SCHED_FIFO, &raw const parameters)
        };
        if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code)) }
    }

    pub fn lock(bytes: &[u8]) -> io::Result<()> {
        // SAFETY: the range is mapped, and locking changes no byte of it.
        if bytes.is_empty() { Ok(()) } else { status(unsafe { libc::mlock(bytes.as_ptr().cast(), bytes.len()) }) }
    }

    /// # Safety
    /// The bytes are a read-only mapping of a file, so dropping their pages loses nothing.
    pub unsafe fn release(bytes: &[u8]) {
        // SAFETY: the caller's contract. A range that does not start on a page is refused, which does no harm.
        unsafe { libc::madvise(bytes.as_ptr().cast_mut().cast(), bytes.len(), libc::MADV_DONTNEED) };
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

    fn status(code: libc::c_int) -> io::Result<()> {
        if code == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}

#[cfg(not(target_os = "linux"))]
mod imp {
    use std::io;

    pub fn allowed_cores() -> Vec<usize> {
        (0..std::thread::available_parallelism().map_or(1, usize::from)).collect()
    }

    pub fn set_cores(_: &[usize]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// # Safety
    /// As on Linux.
    pub unsafe fn release(_: &[u8]) {}

    pub fn faults_and_preemptions() -> [u64; 2] {
        [0; 2]
    }

    pub fn lock(_: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn set_priority(_: u8) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

pub use imp::*;
