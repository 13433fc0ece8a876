//! The pool's protocol, built on loom's atomics and locks.

#![cfg(test)]

#[path = "../../engine/runtime/src/pool/crew.rs"]
#[allow(dead_code, reason = "the pool uses the rest")]
mod crew;
