//! Plans: flat lists of steps whose operands lie at fixed offsets. **Internal to `edge-engine`: no stable interface.**
//!
//! The types are protocol-buffer messages, so the plan in memory and the plan in a file have one schema. Add tags;
//! never change the meaning of one.

pub mod decode;
mod error;
pub mod features;
pub mod file;
pub mod limits;
mod memory;
pub mod op;
mod operand;
mod program;
mod verify;

pub use error::{Error, ErrorKind, Result};
pub use memory::{Memory, filled, require_room};
pub use op::Op;
pub use operand::{Counted, Operand, Shift};
pub use program::{Buffer, Count, GpuCode, Launch, Plan, Port, Preprocessing, Program, Region, Step, WeightSummary};
pub use verify::{Verified, verify, verify_derived_weights};
