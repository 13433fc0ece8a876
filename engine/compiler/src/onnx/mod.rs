//! Reading and writing ONNX.

mod call;
mod import;
mod inputs;
mod operators;
mod order;
pub mod proto;
mod source;
mod tensor;
mod write;

pub(crate) use import::import;
pub(crate) use inputs::bind;
pub use operators::{OPSETS, operator_table};
pub use source::Source;
pub use tensor::{Tensor, decode_tensor};
pub use write::{Attribute, Writer};
