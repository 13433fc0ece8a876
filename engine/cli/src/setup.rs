//! From the options that all commands share to a session with its inputs filled.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap_lex::OsStrExt;
use edge_engine::tooling::{
    Capacity, DeclaredInput, ImageRequest, ShapeSpec, Tensor, declared_inputs, declared_onnx_inputs, fill_at_random,
    model_of,
};
use edge_engine::{Fit, Options, Pool, PoolOptions, Session};

use crate::arguments::{self, Common, Device, Precision, Preference};
use crate::sizes::Wishes;
use crate::sources::{Placed, Source};

pub struct Request {
    pub options: Options,
    /// By input name.
    pub sources: BTreeMap<String, Source>,
    pub sizes: Wishes,
    seed: u64,
    pool: PoolOptions,
}

impl Request {
    pub fn new(model: &Path, common: &Common) -> Result<Self> {
        Self::for_inputs(&declared_inputs(model)?, common)
    }

    /// As `new`, for one of several models: shapes and inputs that are named for another are not its concern.
    pub fn among_several(model: &Path, common: &Common, others: &[PathBuf]) -> Result<Self> {
        let names = |model: &Path| Ok(declared_inputs(model)?.into_iter().map(|input| input.name).collect::<Vec<_>>());
        let own = names(model)?;
        let all = others.iter().map(|model| names(model)).collect::<Result<Vec<_>>>()?.concat();
        let foreign = || all.iter().filter(|name| !own.contains(name));
        let mut common = common.clone();
        common.shape.retain(|(name, _)| foreign().all(|other| name.as_ref() != Some(other)));
        common.input.retain(|text| foreign().all(|other| !text.starts_with(&format!("{other}="))));
        Self::new(model, &common)
    }

    pub fn for_bytes(model: Vec<u8>, common: &Common) -> Result<Self> {
        Self::for_inputs(&declared_onnx_inputs(model)?, common)
    }

    fn for_inputs(inputs: &[DeclaredInput], common: &Common) -> Result<Self> {
        let names: Vec<_> = inputs.iter().map(|input| &*input.name).collect();
        let mut options =
            Options::default().check_weights(common.check_weights).prefer_size(common.prefer == Some(Preference::Size));
        if let Some(kernels) = &common.kernels {
            options = options.kernels(kernels);
        }
        if let Some(device) = common.device {
            options = options.device(match device {
                Device::Cpu => edge_engine::Device::Cpu,
                Device::Cuda => edge_engine::Device::Cuda,
            });
        }
        if let Some(precision) = common.precision {
            options = options.precision(match precision {
                Precision::Fp32 => edge_engine::Precision::Fp32,
                Precision::Fp16 => edge_engine::Precision::Fp16,
            });
        }
        if let Some(detections) = crate::detector::options(&common.detector)? {
            options = options.detections(detections);
        }
        options = common.keep_fp32.iter().fold(options, |options, node| options.keep_fp32(node));
        for (node, capacity) in capacities(common)? {
            options = options.capacity_shape(&node, &capacity.0);
        }
        let dimensions = dimensions(common)?;
        for (name, sizes) in &dimensions {
            options = options.dimension(name, sizes.clone());
        }

        let sources = read_sources(&names, &common.input)?;
        for input in inputs {
            // A photo fits any batch, so a dimension that was given comes first.
            let source =
                sources.get(&input.name).filter(|source| dimensions.is_empty() || matches!(source, Source::Tensor(_)));
            if let Some(shape) = source.and_then(|source| source.shape_for(input.shape.as_deref())) {
                options = options.shape(&input.name, &shape);
            }
            if common.image != arguments::Image::default() {
                options = options.image_request(&input.name, image_request(&common.image));
            }
        }
        let shapes = shapes(common, &names)?;
        for (name, shape) in &shapes {
            options = options.shapes(name, &shape.0);
        }
        let sizes = Wishes { shapes, dimensions };
        Ok(Self { options, sources, sizes, seed: common.seed.unwrap_or(0), pool: pool_options(common) })
    }

    pub fn pool(&self) -> Result<Pool> {
        Ok(self.pool.build()?)
    }

    /// Sizes and fills every input: those without a file with seeded random data.
    pub fn fill(&self, session: &mut Session) -> Result<()> {
        self.fill_and_locate(session).map(drop)
    }

    /// As [`Self::fill`]. It tells how the first photo, if there is one, lies in its input.
    pub fn fill_and_locate(&self, session: &mut Session) -> Result<Option<Placed<'_>>> {
        let mut first = None;
        self.sizes.apply(&self.sources.iter().map(|(name, source)| (&**name, source)).collect(), session)?;
        session.set_seed(self.seed);
        let mut random = fastrand::Rng::with_seed(0);
        for (position, info) in model_of(session).inputs().iter().enumerate() {
            match self.sources.get(&info.name) {
                Some(source) => first = first.or(source.fill(&info.name, session.input(position)?)?),
                None => fill_at_random(session.input(position)?, &mut random)?,
            }
        }
        Ok(first)
    }
}

/// Refuses, before any work is done, a file to write that would replace a model or has no folder.
pub fn check_output<'a>(output: &Path, models: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    let is_model =
        |output: PathBuf| models.into_iter().any(|model| model.canonicalize().is_ok_and(|model| model == output));
    ensure!(
        !output.canonicalize().is_ok_and(is_model),
        "the output {output:?} is the model itself\nhelp: name another file"
    );
    let has_folder = output.parent().is_none_or(|folder| folder.as_os_str().is_empty() || folder.is_dir());
    ensure!(has_folder, "cannot write {output:?}: its folder does not exist");
    Ok(())
}

pub fn pool_options(common: &Common) -> PoolOptions {
    common.threads.map_or_else(PoolOptions::default, |count| PoolOptions::default().threads(count.into()))
}

/// Refuses an option that names the same thing twice, since one of the two would be dropped.
pub fn refuse_repeats<'a>(option: &str, names: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let mut seen = BTreeSet::new();
    for name in names {
        ensure!(seen.insert(name), "{option} is given twice for {name:?}\nhelp: give it once");
    }
    Ok(())
}

pub fn capacities(common: &Common) -> Result<BTreeMap<String, Capacity>> {
    refuse_repeats("--capacity", common.capacity.iter().map(|(node, _)| &**node))?;
    Ok(common.capacity.iter().cloned().collect())
}

pub fn dimensions(common: &Common) -> Result<BTreeMap<String, RangeInclusive<usize>>> {
    refuse_repeats("--dim", common.dim.iter().map(|(name, _)| &**name))?;
    Ok(common.dim.iter().cloned().collect())
}

/// Each `--constant`, by its input.
pub fn constants(model: &Path, given: &[OsString]) -> Result<Vec<(String, Tensor)>> {
    ensure!(given.iter().all(|text| text.contains("=")), "say which input a constant is for, as --constant NAME=FILE");
    let inputs = if given.is_empty() { Vec::new() } else { declared_inputs(model)? };
    let names: Vec<_> = inputs.iter().map(|input| &*input.name).collect();
    let tensor = |(name, source)| match source {
        Source::Tensor(tensor) => Ok((name, tensor)),
        Source::Photo(_) => bail!("the constant for {name:?} is a picture\nhelp: save it as an .npy file"),
    };
    read_sources(&names, given)?.into_iter().map(tensor).collect()
}

/// Each `--shape`, by the one of the inputs `names` that it is for.
pub fn shapes(common: &Common, names: &[&str]) -> Result<BTreeMap<String, ShapeSpec>> {
    let mut shapes = Vec::new();
    for (name, shape) in &common.shape {
        match (name.as_deref(), names) {
            (Some(name), _) | (None, &[name]) => shapes.push((name.to_owned(), shape.clone())),
            _ => bail!("say which input the shape is for, as --shape NAME=SHAPE\nhelp: the inputs are {names:?}"),
        }
    }
    refuse_repeats("--shape", shapes.iter().map(|(name, _)| &**name))?;
    Ok(shapes.into_iter().collect())
}

/// Files without a name go to the inputs in order.
fn read_sources(names: &[&str], given: &[OsString]) -> Result<BTreeMap<String, Source>> {
    let mut sources = BTreeMap::new();
    for (position, text) in given.iter().enumerate() {
        // Both names and paths may hold an equals sign.
        let named = names.iter().find_map(|&name| Some((name, text.strip_prefix(name)?.strip_prefix("=")?)));
        let (name, path): (_, &OsStr) = match (named, text.split_once("="), names.get(position)) {
            (Some(named), ..) => named,
            (_, Some((name, _)), _) if !Path::new(text).exists() => {
                bail!("the model has no input {name:?}\nhelp: its inputs are {names:?}")
            }
            (_, _, Some(&name)) => (name, &**text),
            _ => bail!("there are more files than inputs\nhelp: the inputs are {names:?}"),
        };
        ensure!(sources.insert(name.into(), Source::read(Path::new(path))?).is_none(), "input {name:?} is given twice");
    }
    Ok(sources)
}

pub fn image_request(flags: &arguments::Image) -> ImageRequest {
    let fit = flags.fit.map(|fit| match fit {
        arguments::Fit::Stretch => Fit::Stretch,
        arguments::Fit::Crop => Fit::Crop,
        arguments::Fit::Letterbox => Fit::Letterbox,
        arguments::Fit::TopLeft => Fit::TopLeft,
    });
    ImageRequest {
        mean: flags.mean,
        std: flags.std,
        fit,
        bgr: flags.bgr.then_some(true),
        border: flags.border,
        antialias: flags.antialias.then_some(true),
    }
}
