//! Runs plans, allocating nothing once a session exists. **Internal to `edge-engine`: no stable interface.**

mod cpu;
pub mod cuda;
mod describe;
mod frame;
mod image;
mod model;
mod pool;
mod session;
mod slot;
mod system;
mod tensor;

pub use describe::{MemoryNeed, StepInfo, TensorInfo};
pub use frame::{ColorSpace, Frame, PixelFormat};
pub use image::{Fit, ImageOptions, Transform, load_image_options, store_image_options};
pub use model::{Model, Weights, detect_cpu};
pub use pool::{Pool, PoolOptions};
pub use session::Session;
pub use tensor::{Element, ElementType, Input, Key, Output};
