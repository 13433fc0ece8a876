//! Instruction sets and caches, as any host can describe them.

use crate::DType;

/// A family of kernels. Each needs the features of those before it in its architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelSet {
    Portable,
    Avx2,
    Avx512,
    Avx512Vnni,
    Neon,
    NeonFp16,
    NeonDotprod,
    NeonI8mm,
}

impl KernelSet {
    /// From the least to the most preferred.
    pub const ALL: [Self; 8] = [
        Self::Portable,
        Self::Avx2,
        Self::Avx512,
        Self::Avx512Vnni,
        Self::Neon,
        Self::NeonFp16,
        Self::NeonDotprod,
        Self::NeonI8mm,
    ];

    pub const HAS_PORTABLE: bool = cfg!(any(not(target_arch = "aarch64"), feature = "portable"));

    pub const fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
            Self::Avx512Vnni => "avx512-vnni",
            Self::Neon => "neon",
            Self::NeonFp16 => "neon-fp16",
            Self::NeonDotprod => "neon-dotprod",
            Self::NeonI8mm => "neon-i8mm",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|set| set.name() == name)
    }

    /// Whether float16 is computed in, rather than converted on load.
    pub const fn has_half_arithmetic(self) -> bool {
        matches!(self, Self::NeonFp16 | Self::NeonDotprod | Self::NeonI8mm)
    }

    /// Whether this type is converted on load, and computed as float32.
    pub fn widens(self, dtype: DType) -> bool {
        dtype == DType::F16 && !self.has_half_arithmetic()
    }

    /// Float32 values in a vector.
    pub const fn lanes(self) -> usize {
        match self {
            Self::Avx2 => 8,
            Self::Avx512 | Self::Avx512Vnni => 16,
            _ => 4,
        }
    }

    /// The height of the register tile of floats.
    pub const fn tile_rows(self) -> usize {
        match self {
            Self::Portable => 4,
            Self::Avx2 | Self::Avx512 | Self::Avx512Vnni => 6,
            _ => 5,
        }
    }

    /// Output channels in one panel of packed weights. Known on every host, so that any can compile for any.
    pub const fn panel_width(self, dtype: DType) -> usize {
        match self {
            Self::Portable => 8,
            Self::Avx512 | Self::Avx512Vnni => 64,
            _ if matches!(dtype, DType::F16) && self.has_half_arithmetic() => 32,
            _ => 16,
        }
    }

    /// How many consecutive weights of one output channel lie together in a panel.
    pub const fn interleave(self, dtype: DType) -> usize {
        match self {
            _ if !matches!(dtype, DType::I8) => 1,
            Self::Avx2 | Self::Avx512 => 2,
            Self::Portable | Self::NeonI8mm => 8,
            _ => 4,
        }
    }

    /// The sets that this processor runs, the best last.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|set| set.is_available())
    }

    pub fn best() -> Self {
        Self::available().last().unwrap_or(Self::Portable)
    }

    pub fn is_available(self) -> bool {
        #[cfg(target_arch = "aarch64")]
        use std::arch::is_aarch64_feature_detected as has;
        #[cfg(target_arch = "x86_64")]
        use std::arch::is_x86_feature_detected as has;
        match self {
            Self::Portable => Self::HAS_PORTABLE,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => has!("avx2") && has!("fma") && has!("f16c"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => Self::Avx2.is_available() && has!("avx512f") && has!("avx512bw") && has!("avx512vl"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Vnni => Self::Avx512.is_available() && has!("avx512vnni"),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => true,
            #[cfg(target_arch = "aarch64")]
            Self::NeonFp16 => has!("fp16"),
            #[cfg(target_arch = "aarch64")]
            Self::NeonDotprod => has!("fp16") && has!("dotprod"),
            #[cfg(target_arch = "aarch64")]
            Self::NeonI8mm => Self::NeonDotprod.is_available() && has!("i8mm"),
            _ => false,
        }
    }
}

/// The data caches that one core can count on, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caches {
    pub l1: usize,
    pub l2: usize,
}

impl Caches {
    pub const TYPICAL: Self = Self { l1: 32 << 10, l2: 512 << 10 };
}

impl Default for Caches {
    fn default() -> Self {
        Self::TYPICAL
    }
}

/// How a core issues its instructions, which decides how a loop is best scheduled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Core {
    /// A core that is not known counts as this.
    #[default]
    OutOfOrder,
    /// In order, with no vector load in a cycle that multiplies, as the Cortex-A53.
    LoadsBetween,
    /// In order, with half a vector's load beside a multiply, as the Cortex-A55.
    LoadsBeside,
}

impl Core {
    pub const ALL: [Self; 3] = [Self::OutOfOrder, Self::LoadsBetween, Self::LoadsBeside];
}

/// All that describing a kernel may depend on. Unlike the token that builds one, any host can make it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Processor {
    pub kernels: KernelSet,
    pub core: Core,
    pub caches: Caches,
}

impl Processor {
    pub const fn typical(kernels: KernelSet) -> Self {
        Self { kernels, core: Core::OutOfOrder, caches: Caches::TYPICAL }
    }
}
