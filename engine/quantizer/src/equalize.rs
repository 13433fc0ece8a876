//! Evens out the channels of a layer's input, which share one grid, and has its weights undo that. The layers that make
//! a stream take the scales. Otherwise they are a Mul, which must gain more to be worth its time.

use std::collections::HashMap;

use edge_compiler::graph::Constant;
use edge_compiler::onnx::{Source, Writer};
use edge_plan::Result;
use edge_vocabulary::DType;

use super::layers::{Layer, Network};
use super::runner::Runner;
use super::streams::streams;

/// Each channel is divided by its reach, to one of these powers.
const STRENGTHS: [f32; 4] = [0.25, 0.5, 0.75, 1.0];
const MOST_RATIO: f32 = 4096.0;
/// How many times the noise's power must fall, and how large it must have been beside the signal's.
const FOR_FREE: [f64; 2] = [1.04, 0.0];
const FOR_A_MUL: [f64; 2] = [1.5, 1e-4];

#[derive(Clone, Copy, Default)]
struct Channel {
    low: f32,
    high: f32,
    sum: f64,
    squares: f64,
    count: f64,
    /// Of its peak in each sample.
    mean_peak: f32,
}

impl Channel {
    fn peak(&self) -> f32 {
        self.high.max(-self.low)
    }

    fn divide(&mut self, divisor: f32) {
        for value in [&mut self.low, &mut self.high, &mut self.mean_peak] {
            *value /= divisor;
        }
        self.sum /= f64::from(divisor);
        self.squares /= f64::from(divisor).powi(2);
    }

    /// A channel that few samples excite may go much further in others.
    fn reach(&self) -> f32 {
        Some(self.peak() / self.mean_peak * self.peak()).filter(|reach| reach.is_normal()).unwrap_or(f32::INFINITY)
    }
}

/// The power that rounding adds to a layer's results, as a share of their own, if its inputs were unrelated.
fn noise(layer: &Layer, weights: &[f32], channels: &[Channel], divisors: &[f32]) -> f64 {
    let ends = channels.iter().zip(divisors).map(|(own, divisor)| [own.low / divisor, own.high / divisor]);
    let [low, high] = ends.fold([0f32; 2], |all, own| [all[0].min(own[0]), all[1].max(own[1])]);
    let input_step = f64::from(high - low) / 255.0;
    let mut signal = 0.0;
    let mut from_inputs = 0.0;
    // For each output, its largest weight and the power of what its weights meet.
    let mut outputs = vec![(0f32, 0.0); layer.outputs()];
    for ((output, input, _), run) in layer.connections().zip(weights.chunks(layer.dims[2])) {
        let Channel { sum, squares, count, .. } = channels[input];
        let divisor = f64::from(divisors[input]);
        let variance = squares / count - (sum / count).powi(2);
        let power = f64::from(run.iter().map(|weight| weight * weight).sum::<f32>());
        signal += power * variance;
        from_inputs += power * (divisor * input_step).powi(2);
        let (largest, met) = &mut outputs[output];
        *largest = run.iter().fold(*largest, |most, weight| most.max(weight.abs() * divisors[input]));
        *met += run.len() as f64 * variance / divisor.powi(2);
    }
    let from_weights: f64 = outputs.iter().map(|&(largest, met)| (f64::from(largest) / 127.0).powi(2) * met).sum();
    (from_inputs + from_weights) / 12.0 / signal
}

/// For layers that read the same channels, each with what it saw of them. None unless they gain enough.
fn best_divisors(readers: &[(&Layer, &[Channel])], [least_gain, least_noise]: [f64; 2]) -> Option<Vec<f32>> {
    let weights: Vec<_> = readers.iter().map(|(layer, _)| layer.weights.floats.floats()).collect();
    let total_noise = |divisors: &[f32]| -> f64 {
        readers.iter().zip(&weights).map(|((layer, channels), weights)| noise(layer, weights, channels, divisors)).sum()
    };
    let mut shares = vec![1.0 / MOST_RATIO; readers.first()?.1.len()];
    let plain = Some(total_noise(&vec![1.0; shares.len()])).filter(|&noise| noise > least_noise)?;
    for (_, channels) in readers {
        let largest = channels.iter().map(Channel::peak).fold(0.0, f32::max);
        for (share, channel) in shares.iter_mut().zip(*channels) {
            *share = share.max((channel.reach() / largest).min(1.0));
        }
    }
    let tried = STRENGTHS.map(|strength| Vec::from_iter(shares.iter().map(|share| share.powf(strength))));
    let scored = tried.into_iter().map(|divisors| (total_noise(&divisors), divisors));
    scored
        .filter(|(noise, _)| noise * least_gain < plain)
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, divisors)| divisors)
}

fn scale_weights(layer: &mut Layer, factor: impl Fn(usize, usize) -> f32) -> Result<()> {
    let mut weights = layer.weights.floats.floats();
    for ((output, input, _), run) in layer.connections().zip(weights.chunks_mut(layer.dims[2])) {
        run.iter_mut().for_each(|weight| *weight *= factor(output, input));
    }
    let bytes = weights.into_iter().flat_map(f32::to_le_bytes).collect();
    layer.weights.floats = Constant::new(DType::F32, &layer.weights.floats.dims(), bytes)?;
    Ok(())
}

fn watch_channels(source: &Source, network: &Network, runner: &Runner, samples: &[usize]) -> Result<Vec<Vec<Channel>>> {
    let mut channels: Vec<_> = network.layers.iter().map(|layer| vec![Channel::default(); layer.channels]).collect();
    runner.watch_layers(source, network, ("evening channels out", samples), |index, shape, values| {
        let mut peaks = vec![0f32; channels[index].len()];
        for (channel, run) in network.layers[index].channel_runs(shape, values) {
            let own = &mut channels[index][channel];
            own.count += run.len() as f64;
            for &value in run.iter().filter(|value| value.is_finite()) {
                own.low = own.low.min(value);
                own.high = own.high.max(value);
                own.sum += f64::from(value);
                own.squares += f64::from(value).powi(2);
                peaks[channel] = peaks[channel].max(value.abs());
            }
        }
        channels[index].iter_mut().zip(peaks).for_each(|(own, peak)| own.mean_peak += peak / samples.len() as f32);
    })?;
    Ok(channels)
}

/// The model's results stay the same.
pub(super) fn equalize(
    source: &mut Source,
    network: &mut Network,
    is_kept: &[bool],
    runner: &Runner,
    samples: &[usize],
) -> Result<()> {
    let mut channels = watch_channels(source, network, runner, samples)?;
    let streams = streams(source, network);
    let layers = &mut network.layers;
    let mut is_changed = vec![false; layers.len()];
    let mut multipliers = HashMap::new();
    // Backwards, since a layer's outputs are scaled before it judges its own inputs.
    for index in (0..layers.len()).rev() {
        for stream in streams.iter().filter(|stream| stream.readers.last() == Some(&index)) {
            let judges = stream.readers.iter().filter(|&&reader| !is_kept[reader]);
            let judges: Vec<_> = judges.map(|&reader| (&layers[reader], &channels[reader][..])).collect();
            let Some(divisors) = best_divisors(&judges, FOR_FREE) else { continue };
            for &reader in &stream.readers {
                scale_weights(&mut layers[reader], |_, input| divisors[input])?;
                channels[reader].iter_mut().zip(&divisors).for_each(|(channel, &divisor)| channel.divide(divisor));
                is_changed[reader] = true;
            }
            for &maker in &stream.makers {
                scale_weights(&mut layers[maker], |output, _| divisors[output].recip())?;
                layers[maker].bias.iter_mut().flatten().zip(&divisors).for_each(|(bias, divisor)| *bias /= divisor);
                is_changed[maker] = true;
            }
        }
        if is_kept[index] || streams.iter().any(|stream| stream.readers == [index]) {
            continue;
        }
        if let Some(divisors) = best_divisors(&[(&layers[index], &channels[index])], FOR_A_MUL) {
            scale_weights(&mut layers[index], |_, input| divisors[input])?;
            is_changed[index] = true;
            multipliers.insert(index, Vec::from_iter(divisors.iter().map(|divisor| divisor.recip())));
        }
    }
    store(source, network, &is_changed, &multipliers);
    Ok(())
}

/// Writes the layers that have changed, and a Mul before those that have multipliers.
fn store(source: &mut Source, network: &mut Network, is_changed: &[bool], multipliers: &HashMap<usize, Vec<f32>>) {
    let Network { layers, shapes } = network;
    let mut writer = Writer::beside(&source.graph, "even");
    let mut layers = layers.iter_mut().enumerate().peekable();
    for (position, mut node) in std::mem::take(&mut source.graph.node).into_iter().enumerate() {
        if let Some((index, layer)) = layers.next_if(|(_, layer)| layer.node == position) {
            if let Some(multipliers) = multipliers.get(&index) {
                let shape = [vec![layer.channels as i64], vec![1; layer.dilations.len()]].concat();
                let multipliers = writer.floats(&shape, multipliers);
                node.input[0] = writer.node("Mul", &[&layer.input, &multipliers], []);
                shapes.insert(node.input[0].clone(), shapes[&layer.input].clone());
                layer.input.clone_from(&node.input[0]);
            }
            if is_changed[index] {
                let shape: Vec<_> = layer.weights.floats.dims().iter().map(|&size| size as i64).collect();
                node.input[1] = writer.floats(&shape, &layer.weights.floats.floats());
                if let Some(bias) = &layer.bias {
                    node.input.truncate(2);
                    node.input.push(writer.floats(&[bias.len() as i64], bias));
                }
            }
            layer.node = writer.graph.node.len();
        }
        writer.graph.node.push(node);
    }
    source.graph.node = writer.graph.node;
    source.graph.initializer.append(&mut writer.graph.initializer);
}
