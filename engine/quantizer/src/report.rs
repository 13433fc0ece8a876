//! Compares the quantized model with the float one.

use std::time::Instant;

use edge_compiler::onnx::Source;
use edge_plan::Result;
use edge_runtime::Output;
use prost::Message;

use super::damage::costs;
use super::layers::Network;
use super::runner::Runner;

const MOST_SAMPLES: usize = 64;

pub struct Report {
    /// Of the float model as one file.
    pub float_bytes: usize,
    pub layers: usize,
    pub kept: Vec<Kept>,
    /// The median of the float model, then of the quantized one.
    pub milliseconds: [f64; 2],
    pub samples: usize,
    pub outputs: Vec<Agreement>,
}

/// A layer that stays in floating point, with its shares of the whole.
pub struct Kept {
    pub name: String,
    /// None if it was not measured.
    pub damage: Option<f64>,
    pub multiply_adds: f64,
    pub weights: f64,
}

#[derive(Default)]
pub struct Agreement {
    pub name: String,
    /// Over the samples in which both models gave the same shape.
    difference: Difference,
    pub same_shapes: usize,
    /// For an output that is one row of scores: the samples in which both have the same best.
    pub same_best: Option<usize>,
    /// In all samples together, from the float model and from the quantized one.
    pub elements: [usize; 2],
}

impl Agreement {
    /// The distance between the two, relative to the spread of the float model's values.
    pub fn error(&self) -> f64 {
        self.difference.error()
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Difference {
    count: f64,
    sum: f64,
    squares: f64,
    squared_errors: f64,
}

impl Difference {
    pub fn with(mut self, exact: &[f32], rough: &[f32]) -> Self {
        for (exact, rough) in exact.iter().zip(rough).map(|(&exact, &rough)| (f64::from(exact), f64::from(rough))) {
            self.count += 1.0;
            self.sum += exact;
            self.squares += exact * exact;
            self.squared_errors += (exact - rough).powi(2);
        }
        self
    }

    pub fn error(self) -> f64 {
        let spread = [self.squares - self.sum * self.sum / self.count, self.squares, 1.0]
            .into_iter()
            .find(|&spread| spread > 0.0);
        (self.squared_errors / spread.unwrap_or(1.0)).sqrt()
    }
}

fn numbers(output: &Output) -> Vec<f32> {
    output.to_numbers().into_iter().map(|number| number as f32).collect()
}

/// `sources` are the user's own model and the quantized one.
pub(super) fn compare(
    sources: [&Source; 2],
    network: &Network,
    (is_kept, damages): (&[bool], &[f64]),
    runner: &Runner,
) -> Result<Report> {
    let mut variants = sources.map(|source| runner.whole(source));
    let samples = runner.some_samples(MOST_SAMPLES);
    let mut outputs: Vec<_> = sources[0]
        .graph
        .output
        .iter()
        .map(|output| Agreement { name: output.name.clone(), ..Agreement::default() })
        .collect();
    let mut times = [Vec::new(), Vec::new()];
    for (done, &sample) in samples.iter().enumerate() {
        let mut sessions = Vec::new();
        for (variant, times) in variants.iter_mut().zip(&mut times) {
            let (session, is_cold) = variant.filled(sample)?;
            if is_cold {
                session.run()?;
            }
            let start = Instant::now();
            session.run()?;
            times.push(start.elapsed().as_secs_f64() * 1e3);
            sessions.push(&*session);
        }
        for (position, agreement) in outputs.iter_mut().enumerate() {
            let pair = [sessions[0].output(position)?, sessions[1].output(position)?];
            let exact = numbers(&pair[0]);
            let rough = numbers(&pair[1]);
            let shape = pair[0].shape();
            agreement.elements = [agreement.elements[0] + exact.len(), agreement.elements[1] + rough.len()];
            if shape == pair[1].shape() {
                agreement.difference = agreement.difference.with(&exact, &rough);
                agreement.same_shapes += 1;
            }
            let is_row = exact.len() > 1 && shape.contains(&exact.len()) && agreement.same_best.is_some() == (done > 0);
            let best = |scores: &[f32]| (0..scores.len()).max_by(|&a, &b| scores[a].total_cmp(&scores[b]));
            agreement.same_best =
                is_row.then(|| agreement.same_best.unwrap_or(0) + usize::from(best(&exact) == best(&rough)));
        }
        runner.host.progress("comparing", done + 1, samples.len());
    }
    let kept = network.layers.iter().zip(costs(&network.layers)).enumerate().filter(|&(index, _)| is_kept[index]);
    let kept = kept.map(|(index, (layer, [multiply_adds, weights]))| Kept {
        name: layer.name.clone(),
        damage: damages.get(index).copied(),
        multiply_adds,
        weights,
    });
    let milliseconds = times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[(times.len() - 1) / 2]
    });
    Ok(Report {
        float_bytes: sources[0].whole()?.encoded_len(),
        layers: network.layers.len(),
        kept: kept.collect(),
        milliseconds,
        samples: samples.len(),
        outputs,
    })
}
