//! Reading and writing ONNX.

mod call;
mod context;
mod detections;
mod external;
mod image;
mod import;
mod inputs;
mod names;
mod operator;
mod operators;
mod order;
pub mod proto;
mod source;
mod states;
mod support;
mod tensor;
mod ultralytics;
mod upgrade;
mod write;

pub use import::{Record, import, record};
pub use inputs::{Binding, bind};
pub use operators::{OPSETS, operator_table};
pub use order::{producers_first, reads};
pub use source::Source;
pub use support::check_operators;
pub use tensor::{Tensor, decode_tensor};
pub use write::{Attribute, Writer};
