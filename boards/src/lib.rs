//! What a processor offers the compiler and the runtime. **Internal to `edge-engine`: no stable interface.**

mod machine;
#[cfg(feature = "profiles")]
mod profile;

pub use edge_kernels_cpu::KernelSet;
pub use machine::Machine;
#[cfg(feature = "profiles")]
pub use profile::Board;

/// All that the compiler knows of the processor that a plan is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub kernels: KernelSet,
}

impl Target {
    /// The target of constant folding, which gives the same bits on every host.
    pub const PORTABLE: Self = Self { kernels: KernelSet::Portable };
}
