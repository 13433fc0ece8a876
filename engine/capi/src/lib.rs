//! The C interface. `include/edge.h` is generated from it, and states the contract that every function shares:
//! a pointer is null or valid for its stated use, and a session is used by one thread at a time.
//! The Rust items here are internal.

// Each function's contract is the one above.
#![allow(clippy::missing_safety_doc)]

mod frame;
mod logging;
mod model;
mod pool;
mod record;
mod session;
mod status;
