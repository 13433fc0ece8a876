//! Turns a float model into standard QDQ ONNX, from samples of its inputs.
//!
//! **Internal to `edge-engine`: no stable interface.**
//!
//! `layers` finds what can be quantized. `calibrate` runs the float model to choose each activation's grid and to
//! measure the shifts that rounding causes. `damage` quantizes one layer at a time to find those that must stay in
//! floating point, and `rewrite` writes the model.

#[macro_use]
extern crate edge_plan;

mod calibrate;
mod damage;
mod histogram;
mod layers;
mod report;
mod rewrite;
mod runner;
mod unfuse;

use edge_compiler::onnx::Source;
use edge_compiler::{Options, ShapeSpec};
use edge_plan::Result;
use edge_runtime::{Pool, Session};
use prost::Message;

use self::layers::Network;
use self::runner::Runner;

pub use report::{Agreement, Kept, Report};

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

/// `budget` is the share of the multiply-adds, and of the weights, that damaged layers may keep in floating point.
/// Layers that `options` names are kept besides.
pub fn quantize(
    original: Source,
    options: &Options,
    budget: f64,
    pool: &Pool,
    host: &dyn Host,
) -> Result<(Vec<u8>, Report)> {
    let mut source = original.clone();
    let network = Network::read(&mut source, options)?;
    let runner = Runner::new(options, pool, host)?;
    let calibration = calibrate::calibrate(&source, &network, &runner)?;
    let mut is_kept: Vec<_> = network.layers.iter().map(|layer| options.keep_fp32.contains(&layer.name)).collect();
    let damages = if budget > 0.0 { damage::measure(&source, &network, &calibration, &runner)? } else { Vec::new() };
    damage::keep_worst(&network.layers, &damages, budget, &mut is_kept);
    let quantized = rewrite::rewrite(&source, &network, &calibration, &|layer| !is_kept[layer]);
    let report = report::compare([&original, &quantized], &network, (&is_kept, &damages), &runner)?;
    let model = quantized.whole()?;
    ensure!(model.encoded_len() < 1 << 31, Unsupported, "the result would be past ONNX's limit of 2 GiB for one file");
    Ok((model.encode_to_vec(), report))
}
