//! The token that proves that this processor has an instruction set.

use edge_vocabulary::{Caches, KernelSet};

/// A kernel set that this processor runs. Every vector kernel is built from one.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    set: KernelSet,
    caches: Caches,
}

impl Cpu {
    /// `None` if this processor lacks the set.
    pub fn new(set: KernelSet, caches: Caches) -> Option<Self> {
        set.is_available().then_some(Self { set, caches })
    }

    #[cfg(any(not(target_arch = "aarch64"), feature = "portable"))]
    pub fn portable() -> Self {
        Self { set: KernelSet::Portable, caches: Caches::default() }
    }

    pub fn set(self) -> KernelSet {
        self.set
    }

    pub fn caches(self) -> Caches {
        self.caches
    }
}
