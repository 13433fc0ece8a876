//! The package's `Options`, as the engine's.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use edge_engine::tooling::ImageRequest;
use edge_engine::{DetectionOptions, Device, Fit, Head, Precision};
use pyo3::prelude::*;

use crate::errors::choice;

#[derive(FromPyObject)]
enum Sizes {
    #[pyo3(annotation = "int")]
    One(usize),
    #[pyo3(annotation = "tuple[int, int]")]
    Between([usize; 2]),
}

impl Sizes {
    fn range(&self) -> RangeInclusive<usize> {
        match *self {
            Self::One(size) => size..=size,
            Self::Between([least, most]) => least..=most,
        }
    }
}

#[derive(FromPyObject)]
enum Capacity {
    #[pyo3(annotation = "int")]
    One(usize),
    #[pyo3(annotation = "Sequence[int]")]
    Shape(Vec<usize>),
}

#[derive(Clone, Copy, FromPyObject)]
enum Colours {
    #[pyo3(annotation = "tuple[float, float, float]")]
    Each([f32; 3]),
    #[pyo3(annotation = "float")]
    All(f32),
}

impl Colours {
    fn each(self) -> [f32; 3] {
        match self {
            Self::Each(colours) => colours,
            Self::All(colour) => [colour; 3],
        }
    }
}

#[derive(FromPyObject)]
pub struct Options {
    device: Option<String>,
    precision: Option<String>,
    kernels: Option<String>,
    keep_fp32: Vec<String>,
    prefer_size: bool,
    shapes: BTreeMap<String, Vec<Sizes>>,
    dims: BTreeMap<String, Sizes>,
    capacities: BTreeMap<String, Capacity>,
    states: BTreeMap<String, String>,
    mean: Option<Colours>,
    std: Option<Colours>,
    fit: Option<String>,
    bgr: Option<bool>,
    border: Option<u8>,
    antialias: Option<bool>,
    detections: Option<String>,
    min_score: Option<f32>,
    max_overlap: Option<f32>,
    max_detections: Option<usize>,
    labels: Vec<String>,
    metadata: BTreeMap<String, String>,
    board: Option<String>,
    jetpack: Option<String>,
    tune: Option<usize>,
    copy_weights: bool,
    check_weights: bool,
}

impl Options {
    pub fn image(&self) -> PyResult<Option<ImageRequest>> {
        let fits = [Fit::Stretch, Fit::Crop, Fit::Letterbox, Fit::TopLeft].map(|fit| (fit.name(), fit));
        let request = ImageRequest {
            mean: self.mean.map(Colours::each),
            std: self.std.map(Colours::each),
            fit: self.fit.as_deref().map(|fit| choice("fit", fit, &fits)).transpose()?,
            bgr: self.bgr,
            border: self.border,
            antialias: self.antialias,
        };
        Ok(Some(request).filter(|&request| request != ImageRequest::default()))
    }

    fn detections(&self) -> PyResult<Option<DetectionOptions>> {
        let heads =
            [("auto", Some(Head::Auto)), ("yolo", Some(Head::Yolo)), ("rows", Some(Head::Rows)), ("none", None)];
        let Some(head) = choice("detections", self.detections.as_deref().unwrap_or("none"), &heads)? else {
            return Ok(None);
        };
        let mut options = DetectionOptions::default();
        options.head = head;
        options.min_score = self.min_score.unwrap_or(options.min_score);
        options.max_overlap = self.max_overlap.unwrap_or(options.max_overlap);
        options.max_count = self.max_detections.unwrap_or(options.max_count);
        Ok(Some(options))
    }

    /// All but the preprocessing, which is set input by input.
    pub fn for_engine(&self) -> PyResult<edge_engine::Options> {
        let mut options = edge_engine::Options::default()
            .prefer_size(self.prefer_size)
            .copy_weights(self.copy_weights)
            .check_weights(self.check_weights)
            .labels(&self.labels);
        if let Some(device) = &self.device {
            options = options.device(choice("device", device, &[("cpu", Device::Cpu), ("cuda", Device::Cuda)])?);
        }
        if let Some(precision) = &self.precision {
            let precisions = [("fp32", Precision::Fp32), ("fp16", Precision::Fp16)];
            options = options.precision(choice("precision", precision, &precisions)?);
        }
        options = self.kernels.iter().fold(options, |options, name| options.kernels(name));
        options = self.board.iter().fold(options, |options, name| options.board(name));
        options = self.jetpack.iter().fold(options, |options, version| options.jetpack(version));
        options = self.tune.into_iter().fold(options, edge_engine::Options::tune);
        options = self.detections()?.into_iter().fold(options, edge_engine::Options::detections);
        options = self.keep_fp32.iter().fold(options, |options, node| options.keep_fp32(node));
        options = self.states.iter().fold(options, |options, (output, input)| options.state(output, input));
        options = self.metadata.iter().fold(options, |options, (key, value)| options.metadata(key, value));
        options = self.dims.iter().fold(options, |options, (name, sizes)| options.dimension(name, sizes.range()));
        for (input, axes) in &self.shapes {
            options = options.shapes(input, &axes.iter().map(Sizes::range).collect::<Vec<_>>());
        }
        for (node, capacity) in &self.capacities {
            options = match capacity {
                &Capacity::One(most) => options.capacity(node, most),
                Capacity::Shape(shape) => options.capacity_shape(node, shape),
            };
        }
        Ok(options)
    }

    pub fn for_inputs(&self, inputs: &[String]) -> PyResult<edge_engine::Options> {
        let Some(image) = self.image()? else { return self.for_engine() };
        Ok(inputs.iter().fold(self.for_engine()?, |options, input| options.image_request(input, image)))
    }
}
