//! What the user decides when compiling.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::str::FromStr;

use edge_plan::{Error, Result};

use crate::Probing;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// By input name.
    pub shapes: BTreeMap<String, ShapeSpec>,
    /// By a dimension's name in the model. These come before what the shapes say of it.
    pub dimensions: BTreeMap<String, RangeInclusive<usize>>,
    /// By a node's name, or a pattern of names.
    pub capacities: BTreeMap<String, Capacity>,
    /// Outputs, and the inputs that they are to replace in place. Both may be patterns.
    pub states: Vec<(String, String)>,
    pub detections: Option<DetectionOptions>,
    /// If there are none, the model's own count.
    pub labels: Vec<String>,
    /// The graph is cut from a larger one, so a capacity may be for none of its nodes.
    pub is_partial: bool,
    /// Of the layers that are not quantized. By default each has the one that the model gives it.
    pub precision: Option<Precision>,
    /// Names of nodes.
    pub keep_fp32: BTreeSet<String>,
    /// Never enlarges weights for speed.
    pub prefer_size: bool,
    /// Times each layer's candidates on this machine: on its GPU, or on so many threads.
    pub tune: Option<usize>,
    /// Which of a GPU's tiles each product takes, counting from the fastest by estimate. Checks reach the others so.
    pub tile_rank: usize,
    /// Chooses the kernels of this older compute capability, so that one GPU can check them all.
    pub gpu_architecture: Option<u32>,
    /// Makes no chains, so that each layer can be timed or compared alone.
    pub separate_layers: bool,
    pub probing: Option<Probing>,
    /// Gives every operation a step and a buffer of its own: the plain twin that tests compare with.
    pub unoptimised: bool,
}

/// How weights and activations that are not quantized are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// Single precision.
    Fp32,
    /// Half precision, but for the steps that need more.
    Fp16,
}

/// What a detector's output is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Head {
    /// What Ultralytics' metadata says, for a batch of one. The model keeps its own outputs, and a raw head's detections
    /// follow them. Any other model is left as it is.
    #[default]
    Auto,
    /// The raw head of a YOLOv5, v8 or 11. The output `detections` takes its place.
    Yolo,
    /// Rows of left, top, right, bottom, score and class already, with or without a batch axis.
    Rows,
}

/// How a detector's output becomes detections. The defaults are those of Ultralytics' `predict`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct DetectionOptions {
    /// What the output is.
    pub head: Head,
    /// A detection's score is above this.
    pub min_score: f32,
    /// Of a raw head: a box goes if its intersection over union with a better one of its class is above this.
    pub max_overlap: f32,
    /// Of a raw head: only so many of the best are kept in each picture.
    pub max_count: usize,
}

impl Default for DetectionOptions {
    fn default() -> Self {
        Self { head: Head::Auto, min_score: 0.25, max_overlap: 0.7, max_count: 300 }
    }
}

/// The sizes to plan on each axis, written `1..10x3x256x192`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShapeSpec(pub Vec<RangeInclusive<usize>>);

impl ShapeSpec {
    pub fn fixed(shape: &[usize]) -> Self {
        Self(shape.iter().map(|&size| size..=size).collect())
    }
}

/// `LO..HI`, with both ends, or one number.
pub fn parse_range(text: &str) -> Option<RangeInclusive<usize>> {
    let (first, last) = text.split_once("..").unwrap_or((text, text));
    Some(first.trim().parse().ok()?..=last.trim().parse().ok()?).filter(|sizes| !sizes.is_empty())
}

/// One bound for every size that the data decides, or else one for each axis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capacity(pub Vec<usize>);

impl FromStr for ShapeSpec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let axes = text.split(['x', 'X', ',']).filter(|_| !text.is_empty()).map(parse_range).collect::<Option<_>>();
        axes.map(Self)
            .ok_or_else(|| error!(InvalidArgument, "{text:?} is not a shape such as 1x3x224x224 or 1..10x3x256x192"))
    }
}
