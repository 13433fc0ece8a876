//! Runs plans, allocating nothing once a session exists. **Internal to `edge-engine`: no stable interface.**

#[cfg(all(target_arch = "aarch64", target_os = "linux", target_feature = "lse"))]
mod baseline;
mod cpu;
pub mod cuda;
mod describe;
mod frame;
mod image;
mod model;
mod pool;
mod record;
mod session;
mod slot;
mod system;
mod tensor;

pub use describe::{MemoryNeed, StepInfo, TensorInfo};
pub use frame::{ColorSpace, Frame, PixelFormat};
pub use image::{Fit, ImageOptions, Transform, load_image_options, store_image_options};
pub use model::{Model, Weights, detect_cpu};
pub use pool::{Pool, PoolOptions};
pub use record::RunRecord;
pub use session::Session;
pub use system::allowed_cores;
pub use tensor::{Element, ElementType, Input, Key, Output};
