//! Evens out the channels of a layer's input, which share one grid, and has its weights undo that. The layer before it
//! takes the scales if only a rectifier lies between. Otherwise they are a Mul, which must gain more to be worth its time.

use std::collections::HashMap;

use edge_compiler::graph::Constant;
use edge_compiler::onnx::{self, Source, Writer};
use edge_plan::Result;
use edge_vocabulary::DType;

use super::layers::{Layer, Network};
use super::runner::Runner;

/// Each channel is divided by its reach, to one of these powers.
const STRENGTHS: [f32; 4] = [0.25, 0.5, 0.75, 1.0];
const MOST_RATIO: f32 = 4096.0;
/// How many times the noise's power must fall, and how large it must have been beside the signal's.
const FOR_FREE: [f64; 2] = [1.2, 0.0];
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

/// None unless they gain enough.
fn best_divisors(layer: &Layer, channels: &[Channel], [least_gain, least_noise]: [f64; 2]) -> Option<Vec<f32>> {
    let weights = layer.weights.floats.floats();
    let plain =
        Some(noise(layer, &weights, channels, &vec![1.0; channels.len()])).filter(|&noise| noise > least_noise)?;
    let largest = channels.iter().map(Channel::peak).fold(0.0, f32::max);
    let share = |channel: &Channel| (channel.reach() / largest).clamp(1.0 / MOST_RATIO, 1.0);
    let tried = STRENGTHS.map(|strength| Vec::from_iter(channels.iter().map(|channel| share(channel).powf(strength))));
    let scored = tried.into_iter().map(|divisors| (noise(layer, &weights, channels, &divisors), divisors));
    scored
        .filter(|(noise, _)| noise * least_gain < plain)
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, divisors)| divisors)
}

/// For each layer, the one whose result it alone reads, directly or through a rectifier, with the same channels.
fn sole_producers(source: &Source, layers: &[Layer]) -> Vec<Option<usize>> {
    let graph = &source.graph;
    let mut readers = HashMap::<_, usize>::new();
    for name in graph.node.iter().flat_map(onnx::reads).chain(graph.output.iter().map(|output| &*output.name)) {
        *readers.entry(name).or_default() += 1;
    }
    let rectifiers = graph.node.iter().filter(|node| matches!(&*node.qualified_type(), "Relu" | "LeakyRelu"));
    let rectified: HashMap<_, _> = rectifiers.map(|node| (&*node.output[0], &*node.input[0])).collect();
    let results: HashMap<_, _> =
        layers.iter().enumerate().map(|(index, layer)| (&*graph.node[layer.node].output[0], index)).collect();
    let producer = |layer: &Layer| {
        let result = rectified.get(&*layer.input).copied().unwrap_or(&layer.input);
        let is_sole = readers[&*layer.input] == 1 && readers[result] == 1;
        let suits = |own: &Layer| own.bias.is_some() && own.channel_axis == layer.channel_axis;
        results.get(result).copied().filter(|&own| is_sole && suits(&layers[own]))
    };
    layers.iter().map(producer).collect()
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

/// The model's results stay the same.
pub(super) fn equalize(
    source: &mut Source,
    network: &mut Network,
    is_kept: &[bool],
    runner: &Runner,
    samples: &[usize],
) -> Result<()> {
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

    let Network { layers, elements } = network;
    let mut writer = Writer::beside(&source.graph, "even");
    let mut is_changed = vec![false; layers.len()];
    let mut multipliers = HashMap::new();
    // Backwards, since a layer's outputs are scaled before it judges its own inputs.
    for (index, producer) in
        sole_producers(source, layers).into_iter().enumerate().rev().filter(|&(index, _)| !is_kept[index])
    {
        let needs = if producer.is_some() { FOR_FREE } else { FOR_A_MUL };
        let Some(divisors) = best_divisors(&layers[index], &channels[index], needs) else { continue };
        scale_weights(&mut layers[index], |_, input| divisors[input])?;
        is_changed[index] = true;
        if let Some(producer) = producer {
            scale_weights(&mut layers[producer], |output, _| divisors[output].recip())?;
            layers[producer].bias.iter_mut().flatten().zip(&divisors).for_each(|(bias, divisor)| *bias /= divisor);
            is_changed[producer] = true;
        } else {
            multipliers.insert(index, Vec::from_iter(divisors.iter().map(|divisor| divisor.recip())));
        }
    }

    let mut layers = layers.iter_mut().enumerate().peekable();
    for (position, mut node) in std::mem::take(&mut source.graph.node).into_iter().enumerate() {
        if let Some((index, layer)) = layers.next_if(|(_, layer)| layer.node == position) {
            if let Some(multipliers) = multipliers.get(&index) {
                let shape = [vec![layer.channels as i64], vec![1; layer.dilations.len()]].concat();
                let multipliers = writer.floats(&shape, multipliers);
                node.input[0] = writer.node("Mul", &[&layer.input, &multipliers], []);
                elements.insert(node.input[0].clone(), elements[&layer.input]);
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
    Ok(())
}
