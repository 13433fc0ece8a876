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
