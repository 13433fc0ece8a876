//! Threads on systems other than Linux, which get neither cores nor a priority.

use std::ffi::CStr;
use std::io;
use std::thread::{Builder, JoinHandle};

pub fn holding_signals<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// Dropping it waits for its end.
pub(crate) struct Thread {
    handle: Option<JoinHandle<()>>,
    process: u32,
}

impl Thread {
    pub fn start(name: &CStr, stack_bytes: usize, life: impl Fn() + Send + Sync + 'static) -> io::Result<Self> {
        let handle = Builder::new().name(name.to_string_lossy().into()).stack_size(stack_bytes).spawn(life)?;
        Ok(Self { handle: Some(handle), process: std::process::id() })
    }

    /// False in a forked child.
    pub fn exists(&self) -> bool {
        self.process == std::process::id()
    }

    pub fn set_cores(&self, _: &[usize]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn set_priority(&self, _: u8) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        match self.handle.take() {
            Some(handle) if self.exists() => _ = handle.join(),
            gone => std::mem::forget(gone),
        }
    }
}
