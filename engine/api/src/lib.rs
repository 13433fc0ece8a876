//! Runs neural networks on Jetson and ARM Linux boards, in memory that is planned before the first frame.
//!
//! ```no_run
//! use edge_engine::{Frame, Model, PixelFormat, Pool};
//!
//! # fn main() -> edge_engine::Result<()> {
//! # let bytes = [0; 1920 * 1080 * 3 / 2];
//! let model = Model::open("detector.edge")?; // maps and verifies
//! let mut session = model.session(&Pool::new()?)?; // no run allocates after this
//! loop {
//!     session.input("images")?.fill_from(&Frame::packed(PixelFormat::Nv12, 1920, 1080, &bytes)?)?;
//!     session.run()?;
//!     let boxes = session.output("detections")?.as_slice::<f32>()?;
//! }
//! # }
//! ```
//!
//! The default feature `onnx` adds the compiler, so that `.onnx` files open too. Firmware usually leaves it out and
//! ships `.edge` files. Diagnostics go to the [`log`] crate.

#![warn(missing_docs)]

#[cfg(feature = "onnx")]
mod compile;
mod model;
mod open;
mod options;
#[cfg(feature = "tooling")]
#[doc(hidden)]
pub mod tooling;

#[cfg(feature = "onnx")]
pub use edge_compiler::{DetectionOptions, Head, Precision};
pub use edge_plan::{Error, ErrorKind, Result};
pub use edge_runtime::cuda::FrameMemory;
pub use edge_runtime::{
    ColorSpace, Detection, Element, ElementType, Fit, Frame, ImageOptions, Input, Key, MemoryNeed, Output, PixelFormat,
    Pool, PoolOptions, Region, RunRecord, Session, StepInfo, TensorInfo, Transform,
};
pub use model::{Compatibility, Model};
pub use options::{Device, Options};

/// As `include_bytes!`, aligned so that [`Model::from_static`] uses the weights in place.
#[macro_export]
macro_rules! include_model {
    ($path:expr) => {{
        #[repr(C, align(64))]
        struct Aligned<Bytes: ?Sized>(Bytes);
        static MODEL: &Aligned<[u8]> = &Aligned(*include_bytes!($path));
        &MODEL.0
    }};
}
