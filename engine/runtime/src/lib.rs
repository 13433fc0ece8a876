//! Runs plans, with no allocation in a run. **Internal to `edge-engine`: no stable interface.**

mod bank;
#[cfg(all(target_arch = "aarch64", target_os = "linux", target_feature = "lse"))]
mod baseline;
mod cpu;
pub mod cuda;
mod describe;
mod frame;
mod image;
mod mapping;
mod model;
mod pool;
mod preprocessing;
mod record;
mod region;
mod session;
mod system;
mod tensor;
mod twins;
mod weights;

pub use cpu::chain::{Bands, Link, MOST_STAGES};
pub use describe::{MemoryNeed, StepInfo, TensorInfo, multiply_adds};
pub use frame::{ColorSpace, Frame, PixelFormat};
pub use mapping::{Mapping, SteadyFile, read_file};
pub use model::{Model, detect_cpu, this_processor};
pub use pool::{Pool, PoolOptions};
pub use preprocessing::{Fit, ImageOptions, ImageRequest};
pub use record::RunRecord;
pub use region::{Region, Transform};
pub use session::{Detection, Session};
pub use system::{allowed_cores, holding_signals};
pub use tensor::{Element, ElementType, Input, Key, Output};
pub use weights::{Lent, Store, Weights};
