//! Divides the samples into those to learn from, those to judge by, and those with wild values.

use edge_compiler::onnx::Source;
use edge_plan::Result;

use super::layers::Network;
use super::runner::Runner;

/// One in so many is held back, and at most so many in all.
const HELD_BACK_EVERY: usize = 5;
const MOST_HELD_BACK: usize = 64;
/// With fewer, none can be spared.
const FEWEST: usize = 10;
/// A sample is wild if a layer's input passes its peak in nine of ten samples so many times.
const WILD: f32 = 4.0;
/// One of a few samples is too large a share to call rare so soon.
const WILD_AMONG_FEW: f32 = 64.0;

pub(super) struct Samples {
    pub learning: Vec<usize>,
    pub judging: Vec<usize>,
    pub are_held_back: bool,
    pub wild: Vec<usize>,
}

/// At most so many, evenly spread.
pub(super) fn some(samples: &[usize], most: usize) -> Vec<usize> {
    let count = most.min(samples.len());
    (0..count).map(|index| samples[index * samples.len() / count]).collect()
}

/// The wildest, up to one in ten.
fn find_wild(source: &Source, network: &Network, runner: &Runner, all: &[usize]) -> Result<Vec<usize>> {
    let mut peaks = vec![Vec::new(); network.layers.len()];
    runner.watch_layers(source, network, ("looking for wild values", all), |layer, _, values| {
        let peak = values.iter().fold(0, |most, value| value.abs().to_bits().max(most));
        peaks[layer].push(f32::from_bits(peak.min(f32::INFINITY.to_bits())));
    })?;
    let most = all.len().div_ceil(10).min(all.len() / 3);
    let mut wildness = vec![0f32; all.len()];
    for peaks in peaks {
        let mut sorted = peaks.clone();
        sorted.sort_by(f32::total_cmp);
        let usual = sorted[all.len() - 1 - most];
        if usual.is_normal() {
            wildness.iter_mut().zip(peaks).for_each(|(wildness, peak)| *wildness = wildness.max(peak / usual));
        }
    }
    let limit = if all.len() < FEWEST { WILD_AMONG_FEW } else { WILD };
    let mut wild: Vec<_> = all.iter().copied().filter(|&sample| wildness[sample] > limit).collect();
    wild.sort_by(|&a, &b| wildness[b].total_cmp(&wildness[a]));
    wild.truncate(most);
    Ok(wild)
}

impl Samples {
    pub fn divide(source: &Source, network: &Network, runner: &Runner) -> Result<Self> {
        let mut learning = Vec::from_iter(0..runner.host.samples());
        let wild = find_wild(source, network, runner, &learning)?;
        learning.retain(|sample| !wild.contains(sample));
        let are_held_back = learning.len() >= FEWEST;
        let judging = some(
            &learning,
            if are_held_back { (learning.len() / HELD_BACK_EVERY).min(MOST_HELD_BACK) } else { FEWEST },
        );
        learning.retain(|sample| !(are_held_back && judging.contains(sample)));
        Ok(Self { learning, judging, are_held_back, wild })
    }
}
