//! The fields of ONNX's messages that matter for inference. Tensor bytes borrow the buffer that is decoded.

use prost::Message;
use prost::bytes::Bytes;

use super::names::lenient;

#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "lenient")]
pub struct Model {
    #[prost(int64, tag = 1)]
    pub ir_version: i64,
    #[prost(string, tag = 2)]
    pub producer_name: String,
    #[prost(string, tag = 4)]
    pub domain: String,
    #[prost(int64, tag = 5)]
    pub model_version: i64,
    #[prost(string, tag = 6)]
    pub doc_string: String,
    #[prost(message, optional, tag = 7)]
    pub graph: Option<Graph>,
    #[prost(message, repeated, tag = 8)]
    pub opset_import: Vec<Opset>,
    #[prost(message, repeated, tag = 14)]
    pub metadata_props: Vec<Entry>,
    #[prost(message, repeated, tag = 25)]
    pub functions: Vec<Function>,
}

#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "lenient")]
pub struct Opset {
    #[prost(string, tag = 1)]
    pub domain: String,
    #[prost(int64, tag = 2)]
    pub version: i64,
}

#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "lenient")]
pub struct Entry {
    #[prost(string, tag = 1)]
    pub key: String,
    #[prost(string, tag = 2)]
    pub value: String,
}

#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "lenient")]
pub struct Function {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, repeated, tag = 4)]
    pub input: Vec<String>,
    #[prost(string, repeated, tag = 5)]
    pub output: Vec<String>,
    /// The names of the attributes that have no default.
    #[prost(string, repeated, tag = 6)]
    pub attribute: Vec<String>,
    #[prost(message, repeated, tag = 7)]
    pub node: Vec<Node>,
    #[prost(message, repeated, tag = 9)]
    pub opset_import: Vec<Opset>,
    #[prost(string, tag = 10)]
    pub domain: String,
    /// Defaults for attributes.
    #[prost(message, repeated, tag = 11)]
    pub attribute_proto: Vec<Attribute>,
    #[prost(string, tag = 13)]
    pub overload: String,
}

#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "lenient")]
pub struct Graph {
    #[prost(message, repeated, tag = 1)]
    pub node: Vec<Node>,
    #[prost(string, tag = 2)]
    pub name: String,
    #[prost(message, repeated, tag = 5)]
    pub initializer: Vec<Tensor>,
    #[prost(string, tag = 10)]
    pub doc_string: String,
    #[prost(message, repeated, tag = 11)]
    pub input: Vec<ValueInfo>,
    #[prost(message, repeated, tag = 12)]
    pub output: Vec<ValueInfo>,
    #[prost(message, repeated, tag = 15)]
    pub sparse_initializer: Vec<SparseTensor>,
}

#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "lenient")]
pub struct Node {
    #[prost(string, repeated, tag = 1)]
    pub input: Vec<String>,
    #[prost(string, repeated, tag = 2)]
    pub output: Vec<String>,
    #[prost(string, tag = 3)]
    pub name: String,
    #[prost(string, tag = 4)]
    pub op_type: String,
    #[prost(message, repeated, tag = 5)]
    pub attribute: Vec<Attribute>,
    #[prost(string, tag = 7)]
    pub domain: String,
    #[prost(string, tag = 8)]
    pub overload: String,
}

impl Node {
    /// Its name or, since names are optional, that of its first result.
    pub fn label(&self) -> &str {
        [&self.name].into_iter().chain(&self.output).find(|name| !name.is_empty()).unwrap_or(&self.op_type)
    }

    /// Its operator, after the domain if that is not the standard one.
    pub fn qualified_type(&self) -> String {
        if is_standard(&self.domain) { self.op_type.clone() } else { format!("{}.{}", self.domain, self.op_type) }
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attribute.iter().find(|attribute| attribute.name == name)
    }

    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.attribute.iter().filter_map(|attribute| attribute.g.as_deref())
    }
}

#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "lenient")]
pub struct Attribute {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(float, optional, tag = 2)]
    pub f: Option<f32>,
    #[prost(int64, optional, tag = 3)]
    pub i: Option<i64>,
    #[prost(bytes = "vec", optional, tag = 4)]
    pub s: Option<Vec<u8>>,
    #[prost(message, optional, boxed, tag = 5)]
    pub t: Option<Box<Tensor>>,
    #[prost(message, optional, boxed, tag = 6)]
    pub g: Option<Box<Graph>>,
    #[prost(float, repeated, tag = 7)]
    pub floats: Vec<f32>,
    #[prost(int64, repeated, tag = 8)]
    pub ints: Vec<i64>,
    #[prost(bytes = "vec", repeated, tag = 9)]
    pub strings: Vec<Vec<u8>>,
    /// One of [`attribute_type`].
    #[prost(int32, tag = 20)]
    pub r#type: i32,
    /// Inside a function, the caller's attribute that this one stands for.
    #[prost(string, tag = 21)]
    pub ref_attr_name: String,
    #[prost(message, optional, boxed, tag = 22)]
    pub sparse_tensor: Option<Box<SparseTensor>>,
}

pub mod attribute_type {
    pub const FLOAT: i32 = 1;
    pub const INT: i32 = 2;
    pub const STRING: i32 = 3;
    pub const TENSOR: i32 = 4;
    pub const GRAPH: i32 = 5;
    pub const FLOATS: i32 = 6;
    pub const INTS: i32 = 7;
    pub const STRINGS: i32 = 8;
    pub const SPARSE_TENSOR: i32 = 11;
}

#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "lenient")]
pub struct Tensor {
    #[prost(int64, repeated, tag = 1)]
    pub dims: Vec<i64>,
    #[prost(int32, tag = 2)]
    pub data_type: i32,
    #[prost(float, repeated, tag = 4)]
    pub float_data: Vec<f32>,
    #[prost(int32, repeated, tag = 5)]
    pub int32_data: Vec<i32>,
    #[prost(int64, repeated, tag = 7)]
    pub int64_data: Vec<i64>,
    #[prost(string, tag = 8)]
    pub name: String,
    #[prost(bytes = "bytes", tag = 9)]
    pub raw_data: Bytes,
    #[prost(double, repeated, tag = 10)]
    pub double_data: Vec<f64>,
    #[prost(uint64, repeated, tag = 11)]
    pub uint64_data: Vec<u64>,
    #[prost(message, repeated, tag = 13)]
    pub external_data: Vec<Entry>,
    /// One if the data is external.
    #[prost(int32, tag = 14)]
    pub data_location: i32,
}

/// Zero but for some values. It goes by their name.
#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "lenient")]
pub struct SparseTensor {
    #[prost(message, required, tag = 1)]
    pub values: Tensor,
    /// For each value, its row-major position or its coordinates.
    #[prost(message, required, tag = 2)]
    pub indices: Tensor,
    #[prost(int64, repeated, tag = 3)]
    pub dims: Vec<i64>,
}

impl SparseTensor {
    pub(super) fn parts(&mut self) -> [&mut Tensor; 2] {
        [&mut self.values, &mut self.indices]
    }
}

#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "lenient")]
pub struct ValueInfo {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(message, optional, tag = 2)]
    pub r#type: Option<Type>,
}

impl ValueInfo {
    pub fn tensor_type(&self) -> Option<&TensorType> {
        self.r#type.as_ref()?.tensor_type.as_ref()
    }
}

#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "lenient")]
pub struct Type {
    #[prost(message, optional, tag = 1)]
    pub tensor_type: Option<TensorType>,
}

#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "lenient")]
pub struct TensorType {
    #[prost(int32, tag = 1)]
    pub elem_type: i32,
    #[prost(message, optional, tag = 2)]
    pub shape: Option<Shape>,
}

#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "lenient")]
pub struct Shape {
    #[prost(message, repeated, tag = 1)]
    pub dim: Vec<Dimension>,
}

#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "lenient")]
pub struct Dimension {
    #[prost(int64, optional, tag = 1)]
    pub dim_value: Option<i64>,
    #[prost(string, optional, tag = 2)]
    pub dim_param: Option<String>,
}

/// A model's lists, decoded into elements of no size, so that they can be counted before memory is spent on them.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Census {
    #[prost(message, optional, tag = 7)]
    pub graph: Option<GraphCensus>,
    #[prost(message, repeated, tag = 25)]
    pub functions: Vec<()>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct GraphCensus {
    #[prost(message, repeated, tag = 1)]
    pub node: Vec<()>,
    #[prost(message, repeated, tag = 5)]
    pub initializer: Vec<()>,
    #[prost(message, repeated, tag = 11)]
    pub input: Vec<()>,
    #[prost(message, repeated, tag = 12)]
    pub output: Vec<()>,
    #[prost(message, repeated, tag = 15)]
    pub sparse_initializer: Vec<()>,
}

pub(super) fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

/// Merged models import it several times, and the highest counts.
pub(super) fn standard_opset(imports: &[Opset]) -> Option<i64> {
    imports.iter().filter(|opset| is_standard(&opset.domain)).map(|opset| opset.version).max()
}
