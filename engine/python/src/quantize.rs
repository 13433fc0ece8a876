//! Quantizing from samples that Python holds.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use edge_engine::tooling::{Host, QuantizerRequest, ShapeSpec, bad_sample, compiler_options, model_of, replace_file};
use pyo3::prelude::*;

use crate::declared::File;
use crate::errors::{InvalidArgumentError, raised};
use crate::model::pool;
use crate::options::Options;
use crate::session::{feed, ports};

#[derive(FromPyObject)]
pub struct Sample {
    /// In the model's order.
    values: Vec<Py<PyAny>>,
    /// Of the inputs whose sizes the options leave open.
    shapes: BTreeMap<String, Vec<usize>>,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Request {
    weight_bits: Option<usize>,
    max_error: Option<f64>,
    float_budget: Option<f64>,
    threads: Option<usize>,
}

#[derive(IntoPyObject)]
pub struct Report {
    layers: usize,
    kept: Vec<String>,
    errors: BTreeMap<String, f64>,
    wild_samples: Vec<usize>,
}

struct Samples {
    all: Vec<Sample>,
    /// What stopped the work, so that it can be raised as it was.
    exception: Cell<Option<PyErr>>,
}

impl Host for Samples {
    fn samples(&self) -> usize {
        self.all.len()
    }

    fn own_shapes(&self, sample: usize) -> Vec<(String, ShapeSpec)> {
        let shapes = self.all.get(sample).into_iter().flat_map(|sample| &sample.shapes);
        shapes.map(|(name, shape)| (name.clone(), ShapeSpec::fixed(shape))).collect()
    }

    fn fill(&self, sample: usize, session: &mut edge_engine::Session) -> edge_engine::Result<()> {
        let filled = Python::attach(|py| {
            py.check_signals()?;
            let inputs = ports(py, model_of(session).inputs())?;
            let mut pairs = inputs.iter().zip(&self.all[sample].values).enumerate();
            pairs.try_for_each(|(position, (port, value))| feed(session, port, position, value.bind(py)))
        });
        filled.map_err(|exception| {
            self.exception.set(Some(exception));
            bad_sample("a sample cannot be given")
        })
    }

    fn progress(&self, stage: &'static str, done: usize, total: usize) {
        if done == 1 {
            log::info!("{stage}: {total} parts");
        }
    }
}

#[pyfunction]
pub fn quantize(
    py: Python,
    file: File,
    output: PathBuf,
    samples: Vec<Sample>,
    request: Request,
    options: Options,
) -> PyResult<Report> {
    let image = options.image()?;
    let mut options = compiler_options(&options.for_engine()?);
    py.detach(move || {
        let compiled = || InvalidArgumentError::new_err("the model is compiled already\nhelp: give the ONNX model");
        let mut source = file.onnx().map_err(raised)?.ok_or_else(compiled)?;
        if let Some(image) = image {
            for input in source.input_names().into_iter().map(String::from).collect::<Vec<_>>() {
                source.set_image_request(&input, image.or(source.image_request(&input).map_err(raised)?));
            }
        }
        let host = Samples { all: samples, exception: Cell::new(None) };
        options.shapes.extend(host.own_shapes(0));
        let Request { weight_bits, max_error, float_budget, threads } = request;
        let request = QuantizerRequest { weight_bits, max_error, float_budget };
        let outcome = request.carry_out(source, &options, &pool(threads).map_err(raised)?, &host);
        let outcome = host.exception.take().map_or(outcome.map_err(raised), Err)?;
        replace_file(&output, |mut file| file.write_all(&outcome.bytes)).map_err(raised)?;
        let outputs = outcome.report.iter().flat_map(|report| &report.outputs);
        Ok(Report {
            layers: outcome.layers,
            kept: outcome.kept.into_iter().map(|layer| layer.name).collect(),
            errors: outputs.map(|output| (output.name.clone(), 100.0 * output.error)).collect(),
            wild_samples: outcome.report.map(|report| report.wild).unwrap_or_default(),
        })
    })
}
