//! Turns a float model into standard QDQ ONNX, from samples of its inputs, or makes its weights small.
//!
//! **Internal to `edge-engine`: no stable interface.**
//!
//! `layers` finds what can be quantized, and `samples` which samples to learn from. `equalize` evens the channels of
//! `streams` out.
//! `calibrate` chooses each activation's grid, has `rounding` choose the weights' codes, and measures the shifts that are
//! left. `damage` finds the layers to keep in floating point, as `judge` sees it and in the order of `ranking`, and
//! `rewrite` writes the model.

#[macro_use]
extern crate edge_plan;

mod calibrate;
mod damage;
mod distance;
mod equalize;
mod histogram;
mod judge;
mod layers;
mod ranking;
mod report;
mod rewrite;
mod rounding;
mod runner;
mod samples;
mod small_weights;
mod streams;
mod unfuse;

use edge_compiler::onnx::Source;
use edge_compiler::{Options, ShapeSpec};
use edge_plan::Result;
use edge_runtime::{Pool, Session};

use self::judge::Judge;
use self::layers::Network;
use self::runner::Runner;
use self::samples::Samples;

pub use report::{Agreement, Kept, Outcome, Report};
pub use small_weights::shrink_weights;

/// What the quantizer needs of its caller.
pub trait Host {
    fn samples(&self) -> usize;

    /// The shapes of a sample's inputs, by name, where they may differ from those in the options.
    fn own_shapes(&self, _sample: usize) -> Vec<(String, ShapeSpec)> {
        Vec::new()
    }

    /// Fills every input of a session.
    fn fill(&self, sample: usize, session: &mut Session) -> Result<()>;

    /// Tells that `done` of a stage's `total` parts are finished.
    fn progress(&self, stage: &'static str, done: usize, total: usize);
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// Of any output, as [`Agreement::error`] measures it.
    pub error: f64,
    /// A lower error to reach for, but only with layers that do far more damage than they cost.
    pub aim: Option<f64>,
    /// The share of the multiply-adds, and of the weights, that may stay in floating point, besides the layers that the options name.
    pub float_budget: f64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { error: 0.15, aim: Some(0.05), float_budget: 0.5 }
    }
}

pub fn quantize(original: Source, options: &Options, limits: Limits, pool: &Pool, host: &dyn Host) -> Result<Outcome> {
    let mut source = original.clone();
    let mut network = Network::read(&mut source, options)?;
    let runner = Runner::new(options, pool, host)?;
    let samples = Samples::divide(&source, &network, &runner)?;
    let mut is_kept: Vec<_> = network.layers.iter().map(|layer| options.keep_fp32.contains(&layer.name)).collect();
    equalize::equalize(&mut source, &mut network, &is_kept, &runner, &samples.learning)?;
    let calibration = calibrate::calibrate(&source, &mut network, &runner, &samples.learning)?;
    let judge = Judge::new(runner.whole(&original), &samples.judging)?;
    let trials = damage::Trials {
        source: &source,
        network: &network,
        calibration: &calibration,
        runner: &runner,
        judge: &judge,
    };
    let damages = trials.keep_least(&samples.judging, limits, &mut is_kept)?;
    let quantized = rewrite::rewrite(&source, &network, &calibration, &|layer| !is_kept[layer]);
    let report = report::compare([&original, &quantized], &judge, &runner, &samples)?;
    let kept = report::kept_layers(&network.layers, &is_kept, &damages);
    Ok(Outcome { kept, ..Outcome::new([&original, &quantized], is_kept.len(), Some(report))? })
}

/// What a user asks for. The limits are in percent.
#[derive(Clone, Copy)]
pub struct Request {
    /// Only the weights are to shrink, to so many bits.
    pub weight_bits: Option<usize>,
    pub max_error: Option<f64>,
    pub float_budget: Option<f64>,
}

impl Request {
    pub fn carry_out(self, source: Source, options: &Options, pool: &Pool, host: &dyn Host) -> Result<Outcome> {
        let most_error = self.max_error.map(|percent| percent / 100.0);
        let Some(bits) = self.weight_bits else {
            let usual = Limits::default();
            let float_budget = self.float_budget.map_or(usual.float_budget, |percent| percent / 100.0);
            let limits = match most_error {
                Some(error) => Limits { error, aim: None, float_budget },
                None => Limits { float_budget, ..usual },
            };
            return quantize(source, options, limits, pool, host);
        };
        let outcome = shrink_weights(source, options, bits, pool, host)?;
        for output in outcome.report.iter().flat_map(|report| &report.outputs) {
            ensure!(
                most_error.is_none_or(|most| output.error <= most),
                InvalidArgument,
                "output {:?} is off by {:.1}%, which is past --max-error\nhelp: try more bits, or --keep-fp32 for its last layer",
                output.name,
                100.0 * output.error
            );
        }
        Ok(outcome)
    }
}
