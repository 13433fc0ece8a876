//! What a processor offers the compiler and the runtime. **Internal to `edge-engine`: no stable interface.**

mod cores;
mod health;
mod machine;
#[cfg(feature = "profiles")]
mod profile;

pub use edge_vocabulary::KernelSet;
use edge_vocabulary::Processor;

pub use health::Health;
pub use machine::Machine;
#[cfg(feature = "profiles")]
pub use profile::Board;

/// All that the compiler knows of the processor that a plan is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub processor: Processor,
    /// Present if the plan is for a GPU.
    pub cuda: Option<Cuda>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cuda {
    pub gpu: edge_kernels_cuda::Gpu,
    /// The driver's, as 1000 times the major plus 10 times the minor number.
    pub version: u32,
}

impl Target {
    /// The target of constant folding, which gives the same bits on every host.
    pub const PORTABLE: Self = Self::cpu(KernelSet::Portable);

    /// For a core that is known only by its kernels.
    pub const fn cpu(kernels: KernelSet) -> Self {
        Self { processor: Processor::typical(kernels), cuda: None }
    }
}
