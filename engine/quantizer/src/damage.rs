//! Finds the layers to keep in floating point, from what quantizing each one alone does.

use edge_compiler::onnx::Source;
use edge_plan::Result;

use super::Limits;
use super::calibrate::Calibration;
use super::judge::{Judge, are_selected};
use super::layers::Network;
use super::ranking::{Ranking, costs};
use super::rewrite::rewrite;
use super::runner::Runner;
use super::samples::some;

/// The multiply-adds that all the trials together may take, unless one sample each takes more.
const WORK: f64 = 1e12;
const MOST_SAMPLES: usize = 16;
/// Each shape is compiled once for each layer.
const MOST_SHAPES: usize = 4;

pub(super) struct Trials<'a> {
    pub source: &'a Source,
    pub network: &'a Network,
    pub calibration: &'a Calibration,
    pub runner: &'a Runner<'a>,
    /// Of the user's own model.
    pub judge: &'a Judge,
}

impl Trials<'_> {
    fn with(&self, is_chosen: &dyn Fn(usize) -> bool) -> Source {
        rewrite(self.source, self.network, self.calibration, is_chosen)
    }

    /// Each layer's share of the damage. One layer seldom changes a selection, so the last layers stand in for those.
    fn damages(&self, samples: &[usize]) -> Result<Vec<f64>> {
        let Self { source, network, runner, .. } = *self;
        let outputs = source.graph.output.iter().zip(are_selected(&source.graph));
        let is_plain = |name: &str| network.shapes.contains_key(name);
        let mut watched: Vec<_> = outputs
            .filter(|(output, is_selected)| !is_selected && is_plain(&output.name))
            .map(|(output, _)| &*output.name)
            .collect();
        if watched.len() < source.graph.output.len() {
            watched.extend(network.heads(&source.graph.node));
            watched.sort_unstable();
            watched.dedup();
        }
        let layers = &network.layers;
        let trial = layers.len() as f64 * layers.iter().map(|layer| layer.multiply_adds).sum::<f64>();
        let most = if runner.samples_differ_in_shape() { MOST_SHAPES } else { MOST_SAMPLES };
        let judge = Judge::new(
            runner.probe(source.clone(), &watched),
            &some(samples, ((WORK / trial) as usize).clamp(1, most)),
        )?;
        let mut damages = Vec::new();
        for layer in 0..layers.len() {
            let errors = judge.errors(&mut runner.probe(self.with(&|other| other == layer), &watched), |_, _, _| ())?;
            damages.push(errors.iter().map(|error| error.min(1e6).powi(2)).sum::<f64>());
            runner.host.progress("measuring layers", layer + 1, layers.len());
        }
        let total = damages.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        Ok(damages.iter().map(|damage| damage / total).collect())
    }

    /// The position and the error of the worst output, with these layers in floating point.
    fn worst_output(&self, is_kept: &[bool], besides: &[usize]) -> Result<(usize, f64)> {
        let quantized = self.with(&|layer| !is_kept[layer] && !besides.contains(&layer));
        let errors = self.judge.errors(&mut self.runner.whole(&quantized), |_, _, _| ())?;
        Ok(errors.into_iter().enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default())
    }

    /// How many of the candidates hold the limit, given that it takes one at least.
    fn fewest(&self, candidates: &[usize], limit: f64, is_kept: &[bool]) -> Result<usize> {
        let (output, error) = self.worst_output(is_kept, candidates)?;
        ensure!(
            error <= limit,
            Unsupported,
            "output {:?} is off by {:.1}% with {} of {} layers kept in floating point, and the limit is {:.1}%\n\
             help: check --mean and --std, and that the samples are like real data; then try a larger --float-budget or \
             --max-error, or --weights int8, or run the float model with --precision fp16",
            self.source.graph.output[output].name,
            100.0 * error,
            candidates.len() + is_kept.iter().filter(|&&is_kept| is_kept).count(),
            is_kept.len(),
            100.0 * limit
        );
        let mut too_few = 0;
        let mut enough = candidates.len();
        while enough - too_few > 1 {
            let middle = too_few.midpoint(enough);
            let holds = self.worst_output(is_kept, &candidates[..middle])?.1 <= limit;
            *if holds { &mut enough } else { &mut too_few } = middle;
        }
        Ok(enough)
    }

    /// Gives each layer's share of the damage, if that had to be measured.
    pub fn keep_least(&self, samples: &[usize], limits: Limits, is_kept: &mut [bool]) -> Result<Vec<f64>> {
        let mut error = self.worst_output(is_kept, &[])?.1;
        if error <= limits.aim.unwrap_or(limits.error) {
            return Ok(Vec::new());
        }
        let damages = self.damages(samples)?;
        let ranking = Ranking { damages: &damages, costs: &costs(&self.network.layers) };
        let mut candidates = ranking.candidates(limits.float_budget, is_kept);
        for layer in ranking.bargains(&candidates) {
            if limits.aim.is_some_and(|aim| error > aim) {
                is_kept[layer] = true;
                error = self.worst_output(is_kept, &[])?.1;
            }
        }
        if error.is_nan() || error > limits.error {
            candidates.retain(|&layer| !is_kept[layer]);
            let count = self.fewest(&candidates, limits.error, is_kept)?;
            candidates[..count].iter().for_each(|&layer| is_kept[layer] = true);
        }
        Ok(damages)
    }
}
