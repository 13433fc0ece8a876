//! Opening and compiling.

use std::collections::BTreeMap;
use std::path::PathBuf;

use edge_engine::{Device, Pool, PoolOptions, TensorInfo};
use pyo3::prelude::*;

use crate::declared::File;
use crate::errors::raised;
use crate::options::Options;
use crate::session::Session;

#[pyclass(frozen, module = "edge_engine._native")]
pub struct Model(edge_engine::Model);

/// Its name, its type, its smallest shape and its largest.
type Tensor = (String, String, Vec<usize>, Vec<usize>);

#[derive(IntoPyObject)]
pub struct Facts {
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    states: Vec<Tensor>,
    labels: Vec<String>,
    notes: Vec<String>,
    metadata: BTreeMap<String, String>,
    device: &'static str,
}

pub fn pool(threads: Option<usize>) -> edge_engine::Result<Pool> {
    threads.into_iter().fold(PoolOptions::default(), PoolOptions::threads).build()
}

#[pymethods]
impl Model {
    /// `pictures` are the inputs that get the options' preprocessing.
    #[new]
    fn new(py: Python, file: File, options: Options, pictures: Vec<String>) -> PyResult<Self> {
        let options = options.for_inputs(&pictures)?;
        let open = || match file {
            File::Path(path) => options.open(path),
            // Python's bytes are never aligned for use in place.
            File::Bytes(bytes) => options.copy_weights(true).from_owned(bytes),
        };
        py.detach(open).map(Self).map_err(raised)
    }

    fn facts(&self) -> Facts {
        let tensor = |own: TensorInfo| (own.name, own.element_type.to_string(), own.shape, own.largest_shape);
        let model = &self.0;
        Facts {
            inputs: model.inputs().into_iter().map(tensor).collect(),
            outputs: model.outputs().into_iter().map(tensor).collect(),
            states: model.states().into_iter().map(tensor).collect(),
            labels: model.labels().to_vec(),
            notes: model.notes().map(Into::into).collect(),
            metadata: model.metadata().map(|(key, value)| (key.into(), value.into())).collect(),
            device: if model.device() == Device::Cuda { "cuda" } else { "cpu" },
        }
    }

    /// Unless it `touches` its memory, the pages that no run reaches cost nothing.
    fn session(&self, py: Python, threads: Option<usize>, touches: bool) -> PyResult<Session> {
        let start =
            || if touches { self.0.session(&pool(threads)?) } else { self.0.untouched_session(&pool(threads)?) };
        Session::new(py, &self.0, py.detach(start).map_err(raised)?)
    }
}

#[pyfunction]
pub fn compile(py: Python, onnx: PathBuf, edge: PathBuf, options: Options, pictures: Vec<String>) -> PyResult<()> {
    let options = options.for_inputs(&pictures)?;
    py.detach(|| options.compile(onnx, edge)).map_err(raised)
}
