//! Threads for living in someone else's process: they take none of its signals, allocate nothing as they start, and
//! are not waited for in a forked child, where they do not exist. The standard library's fall short in all three.

use std::ffi::{CStr, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::ptr::{null, null_mut};

/// What a thread's own instructions raise. Blocking these would pass over the program's crash handlers.
const FAULTS: [libc::c_int; 6] = [libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSEGV, libc::SIGSYS, libc::SIGTRAP];

/// Calls `work` with every asynchronous signal blocked. Threads that it starts keep them blocked.
pub fn holding_signals<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(libc::sigset_t);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the set is the thread's earlier mask.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const self.0, null_mut()) };
        }
    }
    // SAFETY: zero is valid for a set, and the calls write only to the two sets.
    let _restore = unsafe {
        let [mut blocked, mut earlier] = std::mem::zeroed::<[libc::sigset_t; 2]>();
        libc::sigfillset(&raw mut blocked);
        for signal in FAULTS {
            libc::sigdelset(&raw mut blocked, signal);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const blocked, &raw mut earlier);
        Restore(earlier)
    };
    work()
}

fn status(code: libc::c_int) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code)) }
}

type Life = Box<dyn Fn() + Send + Sync>;

/// Dropping it waits for its end.
pub(crate) struct Thread {
    handle: libc::pthread_t,
    process: u32,
    /// The thread borrows it, so that it has nothing to free.
    _life: std::sync::Arc<Life>,
}

impl Thread {
    /// `name` has at most 15 bytes.
    pub fn start(name: &CStr, stack_bytes: usize, life: impl Fn() + Send + Sync + 'static) -> io::Result<Self> {
        extern "C" fn enter(life: *mut c_void) -> *mut c_void {
            // SAFETY: the `Thread` owns the closure, and frees it only after this thread has ended.
            unsafe { (*life.cast::<Life>())() };
            null_mut()
        }
        let life = std::sync::Arc::<Life>::new(Box::new(life));
        let argument = std::sync::Arc::as_ptr(&life).cast_mut().cast();
        let mut attributes = MaybeUninit::uninit();
        let mut handle = MaybeUninit::uninit();
        // SAFETY: the attributes are initialised before use and destroyed after it; success initialises the handle.
        unsafe {
            status(libc::pthread_attr_init(attributes.as_mut_ptr()))?;
            libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), stack_bytes);
            let code =
                holding_signals(|| libc::pthread_create(handle.as_mut_ptr(), attributes.as_ptr(), enter, argument));
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
            status(code)?;
            libc::pthread_setname_np(handle.assume_init(), name.as_ptr());
            Ok(Self { handle: handle.assume_init(), process: std::process::id(), _life: life })
        }
    }

    /// False in a forked child.
    pub fn exists(&self) -> bool {
        self.process == std::process::id()
    }

    pub fn set_cores(&self, cores: &[usize]) -> io::Result<()> {
        // SAFETY: a zeroed set is empty, cores beyond it are left out, and the thread has not been joined.
        unsafe {
            let mut set: libc::cpu_set_t = std::mem::zeroed();
            for &core in cores.iter().filter(|&&core| core < libc::CPU_SETSIZE as usize) {
                libc::CPU_SET(core, &mut set);
            }
            status(libc::pthread_setaffinity_np(self.handle, size_of_val(&set), &raw const set))
        }
    }

    /// Under `SCHED_FIFO`.
    pub fn set_priority(&self, priority: u8) -> io::Result<()> {
        // SAFETY: zero is valid for every field, and the thread has not been joined.
        unsafe {
            let mut parameters: libc::sched_param = std::mem::zeroed();
            parameters.sched_priority = priority.into();
            status(libc::pthread_setschedparam(self.handle, libc::SCHED_FIFO, &raw const parameters))
        }
    }

    /// Ends the thread's [`Self::wait_for_signal`], now or when it next calls that.
    pub fn signal(&self, signal: libc::c_int) {
        if self.exists() {
            // SAFETY: the thread has not been joined.
            unsafe { libc::pthread_kill(self.handle, signal) };
        }
    }

    /// For a thread of this kind to call. It may return early.
    pub fn wait_for_signal(signal: libc::c_int) {
        // SAFETY: zero is valid for a set, and the calls write to nothing else.
        unsafe {
            let mut set: libc::sigset_t = std::mem::zeroed();
            libc::sigaddset(&raw mut set, signal);
            libc::sigtimedwait(&raw const set, null_mut(), null());
        }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        if self.exists() {
            // SAFETY: the thread is this process's, and is joined only here.
            unsafe { libc::pthread_join(self.handle, null_mut()) };
        }
    }
}
