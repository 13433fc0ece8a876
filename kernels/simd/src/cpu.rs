//! The token that proves that this processor has an instruction set.

use edge_vocabulary::{Caches, Core, KernelSet, Processor};

/// A kernel set that this processor runs. Every vector kernel is built from one.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    set: KernelSet,
    core: Core,
    caches: Caches,
}

impl Cpu {
    /// `None` if this processor lacks the set.
    pub fn new(set: KernelSet, caches: Caches) -> Option<Self> {
        set.is_available().then_some(Self { set, core: Core::default(), caches })
    }

    pub fn on_core(self, core: Core) -> Self {
        Self { core, ..self }
    }

    #[cfg(any(not(target_arch = "aarch64"), feature = "portable"))]
    pub fn portable() -> Self {
        Self { set: KernelSet::Portable, core: Core::default(), caches: Caches::default() }
    }

    pub fn set(self) -> KernelSet {
        self.set
    }

    pub fn processor(self) -> Processor {
        Processor { kernels: self.set, core: self.core, caches: self.caches }
    }

    pub fn caches(self) -> Caches {
        self.caches
    }
}
