//! Runs the float model on every sample twice: to choose the grids, and to see how rounding shifts each channel.

use std::collections::{BTreeMap, HashMap};

use edge_compiler::graph::Grid;
use edge_compiler::onnx::Source;
use edge_plan::Result;
use edge_vocabulary::ROUNDER;

use super::histogram::Histogram;
use super::layers::{Layer, Network};
use super::rounding::Moments;
use super::runner::Runner;

pub(super) struct Calibration {
    /// By tensor.
    pub grids: HashMap<String, Grid>,
    /// For each layer, what its outputs lose on average once it is quantized.
    pub shifts: Vec<Vec<f32>>,
}

/// Also rounds the layers' weights.
pub(super) fn calibrate(
    source: &Source,
    network: &mut Network,
    runner: &Runner,
    samples: &[usize],
) -> Result<Calibration> {
    let nodes = &source.graph.node;
    let leaders = network.quantized_tensors(nodes, &|_| true);
    let in_order =
        source.input_names().into_iter().chain(nodes.iter().flat_map(|node| &node.output).map(String::as_str));
    let tensors: Vec<_> = in_order.filter(|name| leaders.contains_key(name)).collect();
    let mut histograms = BTreeMap::new();
    runner.watch(source, network, ("choosing ranges", samples), &tensors, |index, _, values| {
        histograms.entry(leaders[tensors[index]]).or_insert_with(Histogram::new).add(values);
    })?;
    let best: BTreeMap<_, _> =
        histograms.into_iter().map(|(leader, histogram)| (leader, histogram.best_grid())).collect();
    let grids: HashMap<_, _> = leaders.iter().map(|(&name, leader)| (name.to_owned(), best[leader])).collect();

    let mut means: Vec<_> = network.layers.iter().map(|layer| vec![[0.0; 2]; layer.channels]).collect();
    let mut counts = vec![0; means.len()];
    let mut moments: Vec<_> = network.layers.iter().map(|layer| Moments::new(layer, samples.len())).collect();
    runner.watch_layers(source, network, ("rounding weights", samples), |index, shape, values| {
        let layer = &network.layers[index];
        let grid = grids[&layer.input];
        counts[index] += values.len() / layer.channels;
        for (channel, run) in layer.channel_runs(shape, values) {
            means[index][channel].iter_mut().zip(sums(run, grid)).for_each(|(total, sum)| *total += f64::from(sum));
        }
        moments[index].add(layer, shape, values);
    })?;
    network.layers.iter_mut().zip(moments).for_each(|(layer, moments)| layer.round_weights(moments));
    for (means, count) in means.iter_mut().zip(counts) {
        means.as_flattened_mut().iter_mut().for_each(|total| *total /= count as f64);
    }
    Ok(Calibration {
        grids,
        shifts: network.layers.iter().zip(&means).map(|(layer, means)| shifts(layer, means)).collect(),
    })
}

/// The sum of some values, and of what rounding to a grid adds to them.
fn sums(values: &[f32], Grid { scale, zero }: Grid) -> [f32; 2] {
    let low = -f32::from(zero);
    let high = f32::from(255 - zero);
    let mut lanes = [[0.0; 8]; 2];
    for chunk in values.chunks(8) {
        for (lane, &value) in chunk.iter().enumerate() {
            lanes[0][lane] += value;
            lanes[1][lane] += ((value / scale).clamp(low, high) + ROUNDER - ROUNDER) * scale - value;
        }
    }
    lanes.map(|lanes| lanes.iter().sum())
}

/// `means` are each input channel's, from [`sums`].
fn shifts(layer: &Layer, means: &[[f64; 2]]) -> Vec<f32> {
    let weights = &layer.weights;
    let taps = layer.dims[2];
    let mut shifts = vec![0.0; layer.outputs()];
    let floats = weights.floats.floats();
    for ((output, input, place), (exact, codes)) in
        layer.connections().zip(floats.chunks(taps).zip(weights.codes.chunks(taps)))
    {
        let rounded = codes.iter().map(|&code| f64::from(code as i8)).sum::<f64>() * f64::from(weights.scales[place]);
        let [mean, error] = means[input];
        shifts[output] += exact.iter().copied().map(f64::from).sum::<f64>() * mean - rounded * (mean + error);
    }
    shifts
        .iter()
        .map(|&shift| shift as f32 * layer.gain)
        .map(|shift| if shift.is_finite() { shift } else { 0.0 })
        .collect()
}
