//! Streams, and the events that time them.

use std::ffi::c_void;
use std::ptr::{from_ref, null};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use edge_plan::Result;

use super::driver::{Driver, Handle, Sharing, Status};
use super::{Allocation, Graph};

/// Between two looks at a stream that is waited for with a timeout.
const POLL: Duration = Duration::from_micros(50);

pub(crate) struct Stream {
    driver: &'static Driver,
    handle: Handle,
    /// Whether it has had work since it was last seen idle.
    is_busy: AtomicBool,
}

impl Stream {
    pub fn new() -> Result<Self> {
        const NON_BLOCKING: u32 = 1;
        let driver = Driver::get()?;
        let mut handle = Handle::NULL;
        // SAFETY: it only writes the handle.
        driver.with(|call| unsafe { (call.create_stream)(&raw mut handle, NON_BLOCKING) }).check("make a stream")?;
        Ok(Self { driver, handle, is_busy: AtomicBool::new(false) })
    }

    pub fn sharing(&self) -> Sharing {
        self.driver.sharing
    }

    fn enqueue(&self, action: &str, work: impl FnOnce(&super::driver::Functions) -> Status) -> Result<()> {
        self.is_busy.store(true, Relaxed);
        self.driver.with(work).check(action)
    }

    pub(super) fn attach(&self, memory: &Allocation) -> Result<()> {
        const SINGLE: u32 = 4;
        // SAFETY: the memory is managed; a length of zero means all of it.
        self.enqueue("attach memory", |call| unsafe { (call.attach)(self.handle, memory.address, 0, SINGLE) })?;
        self.settle()
    }

    /// Waits until the CPU may touch the stream's memory.
    pub fn settle(&self) -> Result<()> {
        if !self.is_busy.load(Relaxed) {
            return Ok(());
        }
        // SAFETY: the stream is valid.
        let status = self.driver.with(|call| unsafe { (call.synchronize)(self.handle) });
        self.is_busy.store(false, Relaxed);
        status.check("finish the run")
    }

    /// As `settle`, but false if the deadline comes first.
    pub fn settle_by(&self, deadline: Option<Instant>) -> Result<bool> {
        // SAFETY: the stream is valid.
        let status = || self.driver.with(|call| unsafe { (call.query)(self.handle) });
        let is_running = || self.is_busy.load(Relaxed) && status() == Status::NOT_READY;
        while let Some(deadline) = deadline.filter(|_| is_running()) {
            let Some(left) = deadline.checked_duration_since(Instant::now()) else { return Ok(false) };
            std::thread::sleep(left.min(POLL));
        }
        self.settle().map(|()| true)
    }

    /// # Safety
    /// `event` is a `CUevent` of the primary context.
    pub unsafe fn wait_for(&self, event: usize) -> Result<()> {
        // SAFETY: the caller's contract.
        self.enqueue("wait for the frame's event", |call| unsafe {
            (call.wait_for_event)(self.handle, Handle(event as *mut c_void), 0)
        })
    }

    /// # Safety
    /// Both have so many bytes until the stream is idle, and `from` is pinned.
    pub unsafe fn upload(&self, to: &Allocation, from: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's contract.
        self.enqueue("copy an input", |call| unsafe { (call.upload_in_stream)(to.address, from, bytes, self.handle) })
    }

    /// Has the event take the time once the work before it is done.
    pub fn mark(&self, event: &Event) -> Result<()> {
        // SAFETY: both are valid.
        self.enqueue("record an event", |call| unsafe { (call.record_event)(event.1, self.handle) })
    }

    /// # Safety
    /// The kernel takes one `T`, and may use what that points to until the stream is idle.
    pub(super) unsafe fn launch<T>(&self, kernel: Handle, blocks: u32, threads: u32, arguments: &T) -> Result<()> {
        let list = [from_ref(arguments).cast::<c_void>()];
        // SAFETY: the caller's contract; the driver copies the arguments.
        self.enqueue("launch a kernel", |call| unsafe {
            (call.launch)(kernel, blocks, 1, 1, threads, 1, 1, 0, self.handle, list.as_ptr(), null())
        })
    }

    /// # Safety
    /// What the graph's launches point to stays valid until the stream is idle.
    pub unsafe fn launch_graph(&self, graph: &Graph) -> Result<()> {
        // SAFETY: the caller's contract.
        self.enqueue("launch the run", |call| unsafe { (call.launch_graph)(graph.instance, self.handle) })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = self.settle();
        // SAFETY: the stream is valid and idle.
        let _ = self.driver.with(|call| unsafe { (call.destroy_stream)(self.handle) });
    }
}

pub(crate) struct Event(&'static Driver, Handle);

impl Event {
    pub fn new() -> Result<Self> {
        let driver = Driver::get()?;
        let mut handle = Handle::NULL;
        // SAFETY: it only writes the handle.
        driver.with(|call| unsafe { (call.create_event)(&raw mut handle, 0) }).check("make an event")?;
        Ok(Self(driver, handle))
    }

    /// Both have taken their time.
    pub fn since(&self, earlier: &Self) -> Result<Duration> {
        let mut milliseconds = 0.0;
        // SAFETY: both are valid.
        self.0.with(|call| unsafe { (call.elapsed)(&raw mut milliseconds, earlier.1, self.1) }).check("time a step")?;
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is valid.
        let _ = self.0.with(|call| unsafe { (call.destroy_event)(self.1) });
    }
}
