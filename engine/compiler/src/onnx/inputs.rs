//! Gives every dimension of every input a size, or a range of them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use edge_plan::Result;
use edge_plan::limits::{MAX_DIMENSIONS, MAX_ELEMENTS, MAX_PLANS};

use super::proto::{Dimension, ValueInfo};
use super::{Source, Tensor, tensor};
use crate::{Options, ShapeSpec};

type Sizes = RangeInclusive<usize>;

/// The inputs' shapes in one plan.
pub struct Binding {
    /// The smallest.
    pub batch: u32,
    /// Whether it is one of several, each for a batch.
    pub has_siblings: bool,
    pub dimensions: Vec<Ranged>,
    pub shapes: Vec<Vec<Extent>>,
}

pub struct Ranged {
    pub name: String,
    pub sizes: Sizes,
    pub is_batch: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Fixed(usize),
    /// By its position among the dimensions.
    Ranged(usize),
}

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
        tensor::dtype(self.inputs().into_iter().find(|input| input.name == name)?.tensor_type()?.elem_type).ok()
    }

    /// Makes an input a constant.
    pub fn freeze(&mut self, name: &str, value: &Tensor) -> Result<()> {
        check_shape(find(self, name)?, &ShapeSpec::fixed(&value.shape).0)?;
        let dtype = self.declared_type(name).unwrap_or(value.dtype);
        ensure!(dtype == value.dtype, InvalidArgument, "input {name:?} takes {dtype}, but was given {}", value.dtype);
        self.graph.initializer.push(tensor::stored(name, value));
        Ok(())
    }
}

fn find<'a>(source: &'a Source, name: &str) -> Result<&'a ValueInfo> {
    source.inputs().into_iter().find(|input| input.name == name).ok_or_else(|| {
        error!(InvalidArgument, "the model has no input {name:?}\nhelp: its inputs are {:?}", source.input_names())
    })
}

fn range_text(sizes: &Sizes) -> String {
    if sizes.start() == sizes.end() { sizes.start().to_string() } else { format!("{}..{}", sizes.start(), sizes.end()) }
}

fn check_shape(input: &ValueInfo, sizes: &[Sizes]) -> Result<()> {
    let Some(dimensions) = declared(input) else { return Ok(()) };
    let fits = |(dimension, sizes): (&Dimension, &Sizes)| fixed(dimension).is_none_or(|size| *sizes == (size..=size));
    ensure!(
        dimensions.len() == sizes.len() && dimensions.iter().zip(sizes).all(fits),
        InvalidArgument,
        "input {:?} has shape {}, but was given [{}]",
        input.name,
        text(dimensions),
        sizes.iter().map(range_text).collect::<Vec<_>>().join(", ")
    );
    Ok(())
}

/// Finds the dimensions, and what each name in the model stands for.
#[derive(Default)]
struct Binder<'a> {
    dimensions: Vec<Ranged>,
    symbols: BTreeMap<&'a str, Extent>,
}

impl<'a> Binder<'a> {
    fn extent(&mut self, name: &str, sizes: &Sizes) -> Result<Extent> {
        let is_sound = !sizes.is_empty() && (sizes.start() == sizes.end() || *sizes.end() as u64 <= MAX_ELEMENTS);
        ensure!(
            is_sound,
            InvalidArgument,
            "the range {} of {name:?} is empty, or is past {MAX_ELEMENTS}",
            range_text(sizes)
        );
        if sizes.start() == sizes.end() {
            return Ok(Extent::Fixed(*sizes.start()));
        }
        ensure!(
            self.dimensions.len() < MAX_DIMENSIONS,
            Unsupported,
            "at most {MAX_DIMENSIONS} dimensions can have a range"
        );
        self.dimensions.push(Ranged { name: name.into(), sizes: sizes.clone(), is_batch: false });
        Ok(Extent::Ranged(self.dimensions.len() - 1))
    }

    fn sizes(&self, extent: Extent) -> Sizes {
        match extent {
            Extent::Fixed(size) => size..=size,
            Extent::Ranged(dimension) => self.dimensions[dimension].sizes.clone(),
        }
    }

    fn given_shape(&mut self, input: &'a ValueInfo, given: &[Sizes], options: &Options) -> Result<Vec<Extent>> {
        check_shape(input, given)?;
        let mut shape = Vec::new();
        for (axis, sizes) in given.iter().enumerate() {
            let name = declared(input).map(|all| &all[axis]).filter(|own| fixed(own).is_none()).and_then(symbol);
            let known = name.and_then(|name| self.symbols.get(name).copied());
            let extent = match (name.zip(name.and_then(|name| options.dimensions.get(name))), known) {
                (Some((name, range)), Some(known)) => {
                    ensure!(
                        range.contains(sizes.start()) && range.contains(sizes.end()),
                        InvalidArgument,
                        "{name:?} is {}, but input {:?} was given {} for it",
                        range_text(range),
                        input.name,
                        range_text(sizes)
                    );
                    known
                }
                // Some exporters give every free axis one name, so a shape's own axes stay apart.
                (_, Some(known)) if self.sizes(known) == *sizes && !shape.contains(&known) => known,
                _ => {
                    let by_place = format!("{}[{axis}]", input.name);
                    self.extent(name.filter(|_| known.is_none()).unwrap_or(&by_place), sizes)?
                }
            };
            self.symbols.extend(name.map(|name| (name, extent)));
            shape.push(extent);
        }
        Ok(shape)
    }

    /// Marks what `set_batch` sets: the range of the first axes, or a range that shapes give to one axis of each input.
    fn find_batch(&mut self, shapes: &[Vec<Extent>], options: &Options) {
        let ranged = |extent: &Extent| if let Extent::Ranged(dimension) = extent { Some(*dimension) } else { None };
        let is_lone = options.dimensions.values().all(|sizes| sizes.start() == sizes.end())
            && self.dimensions.iter().all(|own| own.sizes == self.dimensions[0].sizes)
            && self.dimensions.iter().all(|own| own.sizes.end() - own.sizes.start() < MAX_PLANS)
            && shapes.iter().all(|shape| shape.iter().filter_map(ranged).count() <= 1);
        let axes = shapes.iter().flat_map(|shape| shape.iter().take(if is_lone { usize::MAX } else { 1 }));
        let candidates: Vec<_> = axes.filter_map(ranged).collect();
        for &dimension in &candidates {
            self.dimensions[dimension].is_batch =
                self.dimensions[dimension].sizes == self.dimensions[candidates[0]].sizes;
        }
    }
}

pub fn bind(source: &Source, options: &Options) -> Result<Binding> {
    let inputs = source.inputs();
    let free = inputs.iter().filter_map(|input| declared(input)).flatten().filter(|own| fixed(own).is_none());
    let names: BTreeSet<_> = free.filter_map(symbol).collect();
    let mut binder = Binder::default();
    for (name, sizes) in &options.dimensions {
        let name = names.get(name.as_str()).ok_or_else(|| {
            error!(
                InvalidArgument,
                "no input has a dimension {name:?}\nhelp: they have {names:?}; give one without a name by --shape"
            )
        })?;
        let extent = binder.extent(name, sizes)?;
        binder.symbols.insert(name, extent);
    }
    let mut given = BTreeMap::new();
    for (name, ShapeSpec(sizes)) in &options.shapes {
        given.insert(name, binder.given_shape(find(source, name)?, sizes, options)?);
    }
    let shape = |input: &&ValueInfo| given.get(&input.name).cloned().map_or_else(|| infer(input, &binder), Ok);
    let shapes = inputs.iter().map(shape).collect::<Result<Vec<_>>>()?;
    binder.find_batch(&shapes, options);
    let ranged_batch = binder.dimensions.iter().find(|own| own.is_batch).map(|own| own.sizes.clone());
    let batches = ranged_batch.or_else(|| shapes.iter().find_map(|shape| Some(binder.sizes(*shape.first()?))));
    Ok(Binding {
        batch: batches.map_or(1, |sizes| *sizes.start() as u32),
        has_siblings: false,
        dimensions: binder.dimensions,
        shapes,
    })
}

impl Binding {
    /// With fixed sizes. None unless only the batch varies, and within the limit of plans.
    pub fn for_each_batch(&self) -> Option<Vec<Self>> {
        let batches = self.dimensions.first()?.sizes.clone();
        let fix = |batch: usize| {
            let extent = |extent: &Extent| if let Extent::Fixed(_) = extent { *extent } else { Extent::Fixed(batch) };
            let shapes = self.shapes.iter().map(|shape| shape.iter().map(extent).collect()).collect();
            Self { batch: batch as u32, has_siblings: true, dimensions: Vec::new(), shapes }
        };
        let can_be = self.dimensions.iter().all(|own| own.is_batch) && batches.end() - batches.start() < MAX_PLANS;
        can_be.then(|| batches.map(fix).collect())
    }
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

fn infer(input: &ValueInfo, binder: &Binder) -> Result<Vec<Extent>> {
    let name = &input.name;
    let shown_name = input.name.escape_debug();
    let dimensions = declared(input).ok_or_else(|| {
        error!(
            InvalidArgument,
            "input {name:?} has no declared shape\nhelp: give it with --shape {shown_name}=1x3x224x224"
        )
    })?;
    let known = |dimension: &Dimension| {
        fixed(dimension).map(Extent::Fixed).or_else(|| binder.symbols.get(symbol(dimension)?).copied())
    };
    dimensions.iter().map(known).collect::<Option<_>>().ok_or_else(|| {
        let size =
            |axis: usize| known(&dimensions[axis]).map_or_else(|| example_size(dimensions, axis), |own| *binder.sizes(own).end());
        let example = (0..dimensions.len()).map(|axis| size(axis).to_string()).collect::<Vec<_>>().join("x");
        let named = dimensions.iter().filter(|own| known(own).is_none()).find_map(symbol);
        let range = named.map_or(String::new(), |name| format!(", or ranges, as in --dim {}=LO..HI", name.escape_debug()));
        error!(
            InvalidArgument,
            "input {name:?} has dimensions without a size: {}\nhelp: give them with --shape {shown_name}={example}{range}",
            text(dimensions)
        )
    })
}
