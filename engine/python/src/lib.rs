//! `edge_engine._native`. The package's Python code is its only caller, and has the documentation.

mod arrays;
mod declared;
mod errors;
mod frame;
mod model;
mod options;
mod quantize;
mod session;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        declared::declared,
        model::{Model, compile},
        quantize::quantize,
        session::Session,
    };

    #[pyfunction]
    fn has_gpu(py: Python) -> bool {
        py.detach(|| edge_engine::tooling::detect_gpu().is_ok())
    }

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        // Without a cache, so that later changes to Python's logging count.
        let logger = pyo3_log::Logger::new(module.py(), pyo3_log::Caching::Nothing)?.set_prefix("edge_engine");
        let _installed_already = logger.filter(log::LevelFilter::Info).install();
        module.add("VERSION", env!("CARGO_PKG_VERSION"))
    }
}
