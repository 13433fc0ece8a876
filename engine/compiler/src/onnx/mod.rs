//! Reading and writing ONNX.

mod call;
mod image;
mod import;
mod inputs;
mod names;
mod operators;
mod order;
pub mod proto;
mod source;
mod tensor;
mod upgrade;
mod write;

pub(crate) use import::{Record, import, record};
pub(crate) use inputs::bind;
pub use operators::{OPSETS, operator_table};
pub(crate) use order::{producers_first, reads};
pub use source::Source;
pub use tensor::{Tensor, decode_tensor};
pub use write::{Attribute, Writer};
