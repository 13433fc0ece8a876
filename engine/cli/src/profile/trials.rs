//! Measures what running the model in another way would gain.

use std::path::Path;

use anyhow::Result;
use edge_engine::tooling::{CompilerOptions, Host, Limits, ShapeSpec, Source, SteadyFile, bad_sample, quantize};
use edge_engine::{Model, Options, Pool, Precision, Session};

use super::measure::latency;
use super::{Change, Profile, Trial};
use crate::arguments::Common;
use crate::setup::{Request, image_request};

const SECONDS: f64 = 0.7;

/// The inputs that were profiled, as the quantizer's only sample. Ranges have no bearing on speed.
struct OneSample<'a>(&'a Request);

impl Host for OneSample<'_> {
    fn samples(&self) -> usize {
        1
    }

    fn fill(&self, _: usize, session: &mut Session) -> edge_engine::Result<()> {
        self.0.fill(session).map_err(|cause| bad_sample(format_args!("{cause:#}")))
    }

    fn progress(&self, _: &'static str, _: usize, _: usize) {}
}

/// The options, with every input's shape bound as in a filled session, and then changed.
fn with_shapes(
    request: &Request,
    model: &Model,
    change: impl Fn(&mut Vec<usize>),
) -> Result<(Options, CompilerOptions)> {
    let mut session = model.session(&Pool::single_threaded())?;
    let mut options = request.options.clone();
    let mut compiling = CompilerOptions::default();
    request.fill(&mut session)?;
    for input in model.inputs() {
        let mut shape = session.input(&*input.name)?.shape().to_vec();
        change(&mut shape);
        options = options.shape(&input.name, &shape);
        compiling.shapes.insert(input.name, ShapeSpec::fixed(&shape));
    }
    Ok((options, compiling))
}

fn attempt(change: Change, profile: &Profile, path: &Path, common: &Common) -> Result<f64> {
    let threads = match change {
        Change::OneThread => Some(1),
        Change::AllThreads => None,
        _ => common.threads,
    };
    let mut request = Request::new(path, &Common { threads, ..common.clone() })?;
    let model = match change {
        Change::Fp16 => request.options.clone().precision(Precision::Fp16).open(path)?,
        Change::Int8 => {
            let float = request.options.open(path)?;
            let mut source = Source::new(SteadyFile::open(path)?, Some(path))?;
            for input in source.input_names().into_iter().map(str::to_owned).collect::<Vec<_>>() {
                source.set_image_request(&input, image_request(&common.image).or(source.image_request(&input)?));
            }
            let (options, mut compiling) = with_shapes(&request, &float, |_| {})?;
            compiling.capacities.extend(common.capacity.iter().cloned());
            // Only its speed is wanted.
            let limits = Limits { error: f64::INFINITY, aim: None, float_budget: 0.0 };
            options.from_owned(quantize(source, &compiling, limits, &request.pool()?, &OneSample(&request))?.bytes)?
        }
        Change::BatchOfOne => {
            let shrink = |shape: &mut Vec<usize>| {
                shape.iter_mut().take(1).filter(|size| **size == profile.batch).for_each(|size| *size = 1)
            };
            let (options, compiling) = with_shapes(&request, &request.options.open(path)?, shrink)?;
            let model = options.open(path)?;
            let mut session = model.session(&request.pool()?)?;
            request.sources.clear();
            request.sizes.shapes = compiling.shapes;
            request.fill(&mut session)?;
            session.set_batch(1)?;
            return latency(&mut session, SECONDS);
        }
        Change::OneThread | Change::AllThreads => request.options.open(path)?,
    };
    let mut session = model.session(&request.pool()?)?;
    request.fill(&mut session)?;
    latency(&mut session, SECONDS)
}

pub fn run(profile: &Profile, path: &Path, common: &Common) -> Vec<Trial> {
    let is_on_cpu = profile.device == "cpu";
    let all = Pool::new().map_or(1, |pool| pool.threads());
    // A compiled file has its precision fixed.
    let is_float = !profile.is_compiled
        && profile.precision == "fp32"
        && profile.steps.iter().any(|step| step.weight_magnitude.is_some());
    let candidates = [
        (Change::Fp16, is_float, "--precision fp16".into()),
        (Change::Int8, is_float, "quantize".into()),
        (Change::OneThread, is_on_cpu && profile.threads > 1, "--threads 1".into()),
        (Change::AllThreads, is_on_cpu && profile.threads < all, format!("--threads {all}")),
        (Change::BatchOfOne, profile.batch > 1, "a batch of 1".into()),
    ];
    let trial = |(change, _, flags): (Change, bool, String)| {
        // The notes on a model that the user did not ask for would mislead.
        let level = log::max_level();
        log::set_max_level(log::LevelFilter::Off);
        let result = attempt(change, profile, path, common);
        log::set_max_level(level);
        let skipped = |cause: &anyhow::Error| {
            log::info!("not measured, {flags}: {}", format!("{cause:#}").lines().next().unwrap_or_default())
        };
        result.inspect_err(skipped).ok().map(|latency_ms| Trial { change, flags, latency_ms })
    };
    candidates.into_iter().filter(|&(_, applies, _)| applies).filter_map(trial).collect()
}
