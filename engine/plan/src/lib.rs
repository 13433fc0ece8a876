//! Plans: flat lists of steps whose operands lie at fixed offsets. **Internal to `edge-engine`: no stable interface.**
//!
//! The types are plain. Beside each stands its tags in a file, as a protocol-buffer message. Add tags; never change
//! the meaning of one.

#[macro_use]
extern crate edge_vocabulary;

#[macro_use]
mod wire;

mod counts;
mod error;
pub mod features;
pub mod file;
mod lifetimes;
pub mod limits;
mod memory;
pub mod op;
mod operand;
mod program;
mod step;
mod verify;
mod version1;

pub use counts::{Count, Dimension, Requirement, formula};
pub use error::{Error, ErrorKind, Result};
pub use memory::{Memory, filled, require_room};
pub use op::Op;
pub use operand::{Counted, Operand, Shift};
pub use program::{Buffer, DetectionRows, GpuCode, Plan, Port, Preprocessing, Program, Region};
pub use step::{Awaited, Intermediate, Launch, Stage, Step, WeightSummary};
pub use verify::{Verified, are_apart, verify, verify_derived_weights};
