//! What every CPU kernel has in common. **Internal to `edge-engine`: no stable interface.**
//!
//! A kernel is built in two phases. `new` takes plain parameters and the layout of each operand, checks that they
//! agree, and chooses the blocking. [`Kernel::run`] takes the addresses and checks nothing but indices that come from
//! data. Neither allocates.

#[macro_use]
extern crate edge_vocabulary;

pub mod algorithm;
pub mod block;
pub mod cost;
mod delivery;
pub mod geometry;
mod kernel;
pub mod nest;
pub mod number;
mod scratch;
mod values;

pub use delivery::Delivery;
pub use kernel::{Address, Fault, Kernel, Outcome, TASK_COST, TASKS_PER_THREAD, Workers, share, spread, task_count};
pub use scratch::{Part, ScratchLayout};
pub use values::Values;
