//! Finds the fewest layers to keep in floating point, from what quantizing each one alone does.

use edge_compiler::onnx::Source;
use edge_plan::Result;

use super::Limits;
use super::calibrate::Calibration;
use super::judge::{Judge, are_selected};
use super::layers::{Layer, Network};
use super::rewrite::rewrite;
use super::runner::Runner;
use super::samples::{Samples, some};

/// The multiply-adds that all the trials together may take, unless one sample each takes more.
const WORK: f64 = 1e12;
const MOST_SAMPLES: usize = 16;
/// Each shape is compiled once for each layer.
const MOST_SHAPES: usize = 4;

/// Each layer's share of the multiply-adds and of the weights.
pub(super) fn costs(layers: &[Layer]) -> Vec<[f64; 2]> {
    let cost = |layer: &Layer| [layer.multiply_adds, layer.weights.codes.len() as f64];
    let totals = [0, 1].map(|kind| layers.iter().map(|layer| cost(layer)[kind]).sum::<f64>());
    layers.iter().map(|layer| [0, 1].map(|kind| cost(layer)[kind] / totals[kind])).collect()
}

/// The layers that the budget has room for, with the most damage for their cost first. One is always left.
fn candidates(layers: &[Layer], damages: &[f64], budget: f64, is_kept: &[bool]) -> Vec<usize> {
    let costs = costs(layers);
    let ratio = |layer: usize| damages[layer] / (costs[layer][0] + costs[layer][1]);
    let mut worst: Vec<_> = (0..layers.len()).filter(|&layer| !is_kept[layer]).collect();
    let most = worst.len().saturating_sub(1);
    worst.sort_by(|&a, &b| ratio(b).total_cmp(&ratio(a)));
    let mut spent = [0.0; 2];
    worst.retain(|&layer| {
        let with = [0, 1].map(|kind| spent[kind] + costs[layer][kind]);
        let fits = with.iter().all(|&share| share <= budget);
        spent = if fits { with } else { spent };
        fits
    });
    worst.truncate(most);
    worst
}

pub(super) struct Trials<'a> {
    pub source: &'a Source,
    pub network: &'a Network,
    pub calibration: &'a Calibration,
    pub runner: &'a Runner<'a>,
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

    /// Gives each layer's share of the damage, if that had to be measured.
    pub fn keep_least(
        &self,
        original: &Source,
        samples: &Samples,
        limits: Limits,
        is_kept: &mut [bool],
    ) -> Result<Vec<f64>> {
        let judge = Judge::new(self.runner.whole(original), &samples.judging)?;
        let worst_output = |besides: &[usize]| {
            let quantized = self.with(&|layer| !is_kept[layer] && !besides.contains(&layer));
            let errors = judge.errors(&mut self.runner.whole(&quantized), |_, _, _| ())?;
            Ok::<_, edge_plan::Error>(
                errors.into_iter().enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default(),
            )
        };
        if worst_output(&[])?.1 <= limits.error {
            return Ok(Vec::new());
        }
        let damages = self.damages(&samples.judging)?;
        let candidates = candidates(&self.network.layers, &damages, limits.float_budget, is_kept);
        let (output, error) = worst_output(&candidates)?;
        ensure!(
            error <= limits.error,
            Unsupported,
            "output {:?} is off by {:.1}% with {} of {} layers kept in floating point, and the limit is {:.1}%\n\
             help: check --mean and --std, and that the samples are like real data; then try a larger --float-budget or \
             --max-error, or --weights int8, or run the float model with --precision fp16",
            original.graph.output[output].name,
            100.0 * error,
            candidates.len() + is_kept.iter().filter(|&&is_kept| is_kept).count(),
            is_kept.len(),
            100.0 * limits.error
        );
        let mut too_few = 0;
        let mut enough = candidates.len();
        while enough - too_few > 1 {
            let middle = too_few.midpoint(enough);
            *if worst_output(&candidates[..middle])?.1 <= limits.error { &mut enough } else { &mut too_few } = middle;
        }
        candidates[..enough].iter().for_each(|&layer| is_kept[layer] = true);
        Ok(damages)
    }
}
