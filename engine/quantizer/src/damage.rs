//! What quantizing one layer alone does to the network's last layers, and which layers therefore stay as they are.
//! The last layers stand in for the outputs, which thresholds and NMS make hard to compare.

use edge_compiler::onnx::Source;
use edge_plan::Result;

use super::calibrate::Calibration;
use super::layers::{Layer, Network};
use super::report::Difference;
use super::rewrite::rewrite;
use super::runner::Runner;

/// The multiply-adds that all the trials together may take, unless one sample each takes more.
const WORK: f64 = 1e12;
const MOST_SAMPLES: usize = 16;
/// Each shape is compiled once for each layer.
const MOST_SHAPES: usize = 4;
/// A layer is worth keeping if it does this share of the damage, and this many times its share of the cost.
const LEAST_SHARE: f64 = 0.025;
const LEAST_RATIO: f64 = 3.0;

/// Each layer's share of the damage.
pub(super) fn measure(
    source: &Source,
    network: &Network,
    calibration: &Calibration,
    runner: &Runner,
) -> Result<Vec<f64>> {
    let layers = &network.layers;
    let heads = network.heads(&source.graph.node);
    let trial = layers.len() as f64 * layers.iter().map(|layer| layer.multiply_adds).sum::<f64>();
    let most = if runner.samples_differ_in_shape() { MOST_SHAPES } else { MOST_SAMPLES };
    let samples = runner.some_samples(((WORK / trial) as usize).clamp(1, most));
    let results = |source: Source| {
        let mut probe = runner.probe(source, &heads);
        let mut results = vec![Vec::new(); heads.len()];
        for &sample in &samples {
            let session = probe.run(sample)?;
            for (head, result) in results.iter_mut().enumerate() {
                result.extend_from_slice(session.output(head)?.as_slice::<f32>()?);
            }
        }
        Ok::<_, edge_plan::Error>(results)
    };
    let exact = results(source.clone())?;
    let mut damages = Vec::new();
    for layer in 0..layers.len() {
        let rough = results(rewrite(source, network, calibration, &|other| other == layer))?;
        let errors =
            exact.iter().zip(&rough).map(|(exact, rough)| Difference::default().with(exact, rough).error().powi(2));
        damages.push(errors.filter(|error| error.is_finite()).sum::<f64>());
        runner.host.progress("measuring layers", layer + 1, layers.len());
    }
    let total = damages.iter().sum::<f64>().max(f64::MIN_POSITIVE);
    Ok(damages.iter().map(|damage| damage / total).collect())
}

/// Each layer's share of the multiply-adds and of the weights.
pub(super) fn costs(layers: &[Layer]) -> Vec<[f64; 2]> {
    let cost = |layer: &Layer| [layer.multiply_adds, layer.weights.codes.len() as f64];
    let totals = [0, 1].map(|kind| layers.iter().map(|layer| cost(layer)[kind]).sum::<f64>());
    layers.iter().map(|layer| [0, 1].map(|kind| cost(layer)[kind] / totals[kind])).collect()
}

/// Keeps the layers that do the most damage for their cost.
pub(super) fn keep_worst(layers: &[Layer], damages: &[f64], budget: f64, is_kept: &mut [bool]) {
    let costs = costs(layers);
    let mut spent = [0.0; 2];
    let ratio = |layer: usize| 2.0 * damages[layer] / (costs[layer][0] + costs[layer][1]);
    let mut worst: Vec<_> = (0..damages.len())
        .filter(|&layer| !is_kept[layer] && damages[layer] >= LEAST_SHARE && ratio(layer) >= LEAST_RATIO)
        .collect();
    worst.sort_by(|&a, &b| ratio(b).total_cmp(&ratio(a)));
    for layer in worst {
        let with = [0, 1].map(|kind| spent[kind] + costs[layer][kind]);
        if with.iter().all(|&share| share <= budget) {
            spent = with;
            is_kept[layer] = true;
        }
    }
}
