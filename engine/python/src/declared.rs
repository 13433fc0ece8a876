//! What an ONNX file says of itself, before any size is chosen.

use std::collections::BTreeMap;
use std::path::PathBuf;

use edge_engine::tooling::{Source, check_operators, is_compiled, is_edge, proto, read_source};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::errors::raised;

#[derive(FromPyObject)]
pub enum File {
    #[pyo3(annotation = "bytes")]
    Bytes(PyBackedBytes),
    #[pyo3(annotation = "PathLike")]
    Path(PathBuf),
}

impl File {
    /// None if it is compiled already.
    pub fn onnx(self) -> edge_engine::Result<Option<Source>> {
        match self {
            Self::Bytes(bytes) => (!is_edge(&bytes)).then(|| Source::new(bytes, None)),
            Self::Path(path) => (!is_compiled(&path)).then(|| read_source(&path)),
        }
        .transpose()
    }
}

#[derive(IntoPyObject)]
enum Size {
    Fixed(i64),
    Free(Option<String>),
}

/// Its name, ONNX's number for its type, and its shape.
type Tensor = (String, i32, Option<Vec<Size>>);

#[derive(IntoPyObject)]
pub struct Declared {
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    producer_name: String,
    graph_name: String,
    domain: String,
    description: String,
    graph_description: String,
    version: i64,
    custom_metadata_map: BTreeMap<String, String>,
}

fn tensor(info: &proto::ValueInfo) -> Tensor {
    let size = |own: &proto::Dimension| match own.dim_value {
        Some(size @ 0..) => Size::Fixed(size),
        _ => Size::Free(own.dim_param.clone().filter(|name| !name.is_empty())),
    };
    let declared = info.tensor_type();
    let shape = declared.and_then(|own| own.shape.as_ref()).map(|shape| shape.dim.iter().map(size).collect());
    (info.name.clone(), declared.map_or(0, |own| own.elem_type), shape)
}

/// None for an `.edge` file. It fails for a model whose operators no size would make run.
#[pyfunction]
pub fn declared(py: Python, file: File) -> PyResult<Option<Declared>> {
    let describe = |source: Source| {
        check_operators(&source)?;
        Ok(Declared {
            inputs: source.inputs().into_iter().map(tensor).collect(),
            outputs: source.graph.output.iter().map(tensor).collect(),
            custom_metadata_map: source.metadata().map(|(key, value)| (key.into(), value.into())).collect(),
            producer_name: source.model.producer_name,
            graph_name: source.graph.name,
            domain: source.model.domain,
            description: source.model.doc_string,
            graph_description: source.graph.doc_string,
            version: source.model.model_version,
        })
    };
    py.detach(|| file.onnx()?.map(describe).transpose()).map_err(raised)
}
