//! Gives every dimension of every input a size.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use edge_plan::Result;
use edge_plan::limits::MAX_PLANS;

use super::Source;
use super::proto::{Dimension, ValueInfo};
use crate::ShapeSpec;

/// The inputs' shapes in one plan.
pub struct Binding {
    pub batch: u32,
    pub shapes: Vec<Vec<usize>>,
}

type Sizes = RangeInclusive<usize>;

fn declared(input: &ValueInfo) -> Option<&[Dimension]> {
    Some(&input.tensor_type()?.shape.as_ref()?.dim)
}

/// Paddle writes -1 for a free size.
fn fixed(dimension: &Dimension) -> Option<usize> {
    dimension.dim_value?.try_into().ok()
}

/// A name that ties dimensions together. Placeholders for "unknown" do not.
fn symbol(dimension: &Dimension) -> Option<&str> {
    dimension.dim_param.as_deref().filter(|name| !matches!(*name, "" | "?" | "-1" | "None"))
}

fn text(dimensions: &[Dimension]) -> String {
    let one = |dimension: &Dimension| match (fixed(dimension), &dimension.dim_param) {
        (Some(size), _) => size.to_string(),
        (None, name) => name.as_deref().unwrap_or("?").escape_debug().to_string(),
    };
    format!("[{}]", dimensions.iter().map(one).collect::<Vec<_>>().join(", "))
}

impl Source {
    /// An input's declared shape, with `None` for each free size.
    pub fn declared_shape(&self, name: &str) -> Option<Vec<Option<usize>>> {
        Some(declared(self.inputs().into_iter().find(|input| input.name == name)?)?.iter().map(fixed).collect())
    }

    pub fn declared_type(&self, name: &str) -> Option<edge_vocabulary::DType> {
        super::tensor::dtype(self.inputs().into_iter().find(|input| input.name == name)?.tensor_type()?.elem_type).ok()
    }
}

/// One binding for each batch size.
pub fn bind(source: &Source, given: &BTreeMap<String, ShapeSpec>) -> Result<Vec<Binding>> {
    let inputs = source.inputs();
    let mut symbols = BTreeMap::new();
    for (name, ShapeSpec(sizes)) in given {
        let input = inputs.iter().find(|input| input.name == *name);
        let input = input.ok_or_else(|| {
            error!(InvalidArgument, "the model has no input {name:?}\nhelp: its inputs are {:?}", source.input_names())
        })?;
        let Some(dimensions) = declared(input) else { continue };
        let fits =
            |(dimension, sizes): (&Dimension, &Sizes)| fixed(dimension).is_none_or(|size| *sizes == (size..=size));
        let shown = |sizes: &Sizes| {
            if sizes.start() == sizes.end() {
                sizes.start().to_string()
            } else {
                format!("{}..{}", sizes.start(), sizes.end())
            }
        };
        ensure!(
            dimensions.len() == sizes.len() && dimensions.iter().zip(sizes).all(fits),
            InvalidArgument,
            "input {name:?} has shape {}, but was given [{}]",
            text(dimensions),
            sizes.iter().map(shown).collect::<Vec<_>>().join(", ")
        );
        symbols.extend(
            dimensions.iter().zip(sizes).filter_map(|(dimension, sizes)| Some((symbol(dimension)?, sizes.clone()))),
        );
    }
    let shapes = inputs
        .iter()
        .map(|input| given.get(&input.name).map_or_else(|| infer(input, &symbols), |spec| Ok(spec.0.clone())));
    let shapes = shapes.collect::<Result<Vec<_>>>()?;

    let mut ranges = shapes.iter().flatten().filter(|sizes| sizes.start() != sizes.end());
    let first = ranges.next();
    ensure!(
        ranges.all(|sizes| Some(sizes) == first),
        InvalidArgument,
        "every range in the shapes must be the same one: the batch"
    );
    let batches = first.or(shapes.iter().find_map(|shape| shape.first())).cloned().unwrap_or(1..=1);
    ensure!(batches.end() - batches.start() < MAX_PLANS, Unsupported, "at most {MAX_PLANS} batch sizes can be planned");
    let binding = |batch: usize| {
        let shape = |shape: &Vec<Sizes>| shape.iter().map(|sizes| batch.clamp(*sizes.start(), *sizes.end())).collect();
        Binding { batch: batch as u32, shapes: shapes.iter().map(shape).collect() }
    };
    Ok(batches.map(binding).collect())
}

/// A likely size for a free dimension, by its name or else by its place.
fn example_size(dimensions: &[Dimension], axis: usize) -> usize {
    let name = |axis: usize| symbol(&dimensions[axis]).unwrap_or_default().to_lowercase();
    let is_batch = |axis: usize| name(axis).contains("batch") || matches!(&*name(axis), "n" | "b" | "bs");
    let is_channels = |axis: usize| name(axis).contains("chan") || name(axis) == "c";
    let has_channels =
        (1..dimensions.len()).any(|axis| is_channels(axis) || matches!(fixed(&dimensions[axis]), Some(1..=4)));
    let is_side = name(axis).contains("height") || name(axis).contains("width") || matches!(&*name(axis), "h" | "w");
    match (axis, dimensions.len()) {
        _ if is_batch(axis) => 1,
        _ if is_channels(axis) => 3,
        _ if is_side => 224,
        (0, _) if !(1..dimensions.len()).any(is_batch) => 1,
        (1, 4) if !has_channels => 3,
        (1, 5..) => 1,
        (_, 4..) => 224,
        // Recurrent layers put the batch second.
        (1, 3) if symbol(&dimensions[1]).is_none() && fixed(&dimensions[0]) != Some(1) => 1,
        _ => 100,
    }
}

fn infer(input: &ValueInfo, symbols: &BTreeMap<&str, Sizes>) -> Result<Vec<Sizes>> {
    let name = &input.name;
    let shown_name = input.name.escape_debug();
    let dimensions = declared(input).ok_or_else(|| {
        error!(
            InvalidArgument,
            "input {name:?} has no declared shape\nhelp: give it with --shape {shown_name}=1x3x224x224"
        )
    })?;
    let known = |dimension: &Dimension| {
        fixed(dimension).map(|size| size..=size).or_else(|| symbols.get(symbol(dimension)?).cloned())
    };
    dimensions.iter().map(known).collect::<Option<_>>().ok_or_else(|| {
        let size =
            |axis: usize| known(&dimensions[axis]).map_or_else(|| example_size(dimensions, axis), |sizes| *sizes.end());
        let example = (0..dimensions.len()).map(|axis| size(axis).to_string()).collect::<Vec<_>>().join("x");
        error!(
            InvalidArgument,
            "input {name:?} has dimensions without a size: {}\nhelp: give them with --shape {shown_name}={example}",
            text(dimensions)
        )
    })
}
