//! The interface of a kernel, and how its work is shared out.

use std::ops::Range;

use edge_vocabulary::Core;

/// Bad data met while running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    IndexOutOfRange { index: i64, size: usize },
    CapacityExceeded { capacity: usize },
}

/// `Some(count)` from a kernel whose output size depends on the data.
pub type Outcome = Result<Option<i64>, Fault>;

/// The address of an operand's first element, or of a worker's scratch.
#[derive(Clone, Copy, Debug)]
pub struct Address(pub *mut u8);

// SAFETY: an address is only a number until an `unsafe` kernel, under its own contract, uses it.
unsafe impl Send for Address {}
// SAFETY: as above.
unsafe impl Sync for Address {}

impl Address {
    /// The element `offset` places on.
    #[inline(always)]
    pub fn at<T>(self, offset: isize) -> *mut T {
        self.0.cast::<T>().wrapping_offset(offset)
    }

    #[inline(always)]
    pub fn skip(self, bytes: isize) -> Self {
        Self(self.at(bytes))
    }
}

/// Threads that share a kernel's tasks.
pub trait Workers {
    fn threads(&self) -> usize;

    /// A task calls this to learn what kind of core it is on. Every kind gives the same bytes, so a thread may move.
    fn core_finder(&self) -> fn() -> Core {
        Core::default
    }

    /// Calls `task` once for each number below `tasks`, with the calling worker's scratch, and waits for all.
    fn each(&self, tasks: usize, task: &(dyn Fn(usize, Address) + Sync));
}

pub trait Kernel: Send + Sync {
    fn name(&self) -> &'static str;

    /// The scratch that each worker needs. Smaller operands never need more, since a step with counted sizes has its
    /// scratch planned at their capacity.
    fn scratch_bytes(&self) -> usize {
        0
    }

    /// # Safety
    /// - Each address is aligned for its type and valid for the whole layout given to `new`, in the same order.
    /// - No two elements of the output share an address, and nothing else uses them meanwhile.
    /// - The output shares no element with an input, unless the kernel allows it and the two views are identical.
    /// - `workers` hands out scratch of `scratch_bytes`, aligned to 64, that no other running task has.
    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome;
}

/// The least work, in rough single-element operations, that repays handing a task to another core.
pub const TASK_COST: usize = 12_000;
/// Several tasks a thread let fast cores take work from slow ones.
pub const TASKS_PER_THREAD: usize = 4;

/// How many tasks work of this cost deserves.
pub fn task_count(workers: &dyn Workers, cost: usize) -> usize {
    match workers.threads() {
        1 => 1,
        threads => match (cost / TASK_COST).min(threads * TASKS_PER_THREAD) {
            few if few < threads => few.max(1),
            many => many / threads * threads,
        },
    }
}

/// Part `part` of `0..items` cut into `parts` near-equal ranges.
pub fn share(items: usize, parts: usize, part: usize) -> Range<usize> {
    items * part / parts..items * (part + 1) / parts
}

/// Spreads `0..items` over the workers in consecutive ranges.
pub fn spread(workers: &dyn Workers, items: usize, item_cost: usize, work: &(dyn Fn(Range<usize>, Address) + Sync)) {
    let tasks = task_count(workers, items.saturating_mul(item_cost)).min(items);
    workers.each(tasks, &|task, scratch| work(share(items, tasks, task), scratch));
}
