//! Lines two models up layer by layer, and says what differs.

use serde::Serialize;
use similar::{Algorithm, DiffOp, capture_diff_slices};

use super::findings::TINY_SHARE;
use super::{Profile, Step};
use crate::text::counted;

/// Trained layers of one shape differ by far less.
const OTHER_MAGNITUDE: f32 = 1000.0;

#[derive(Serialize)]
pub struct Comparison {
    pub other: String,
    pub other_latency_ms: f64,
    /// In words, the gravest first.
    pub differences: Vec<Difference>,
    pub layers: Vec<Pair>,
}

#[derive(Serialize)]
pub struct Difference {
    /// `weights`, `structure` or `time`.
    pub kind: &'static str,
    pub text: String,
    pub nodes: Vec<String>,
}

/// Each field has this model's value, then the other's. A step that one of them lacks has none there.
#[derive(Serialize)]
pub struct Pair {
    pub nodes: [Option<String>; 2],
    pub class: &'static str,
    pub time_ms: [Option<f64>; 2],
    pub weight_magnitude: [Option<f32>; 2],
    pub tiny_weights: [Option<f32>; 2],
}

impl Pair {
    fn new(steps: [Option<&Step>; 2]) -> Self {
        Self {
            nodes: steps.map(|step| step.map(|step| step.name().into())),
            class: steps[0].or(steps[1]).map_or("", |step| step.class),
            time_ms: steps.map(|step| step.map(|step| step.time_ms)),
            weight_magnitude: steps.map(|step| step?.weight_magnitude),
            tiny_weights: steps.map(|step| step.map(|step| step.tiny_weights)),
        }
    }

    pub fn gap_ms(&self) -> f64 {
        (self.time_ms[0].unwrap_or(0.0) - self.time_ms[1].unwrap_or(0.0)).abs()
    }
}

fn line_up(profiles: [&Profile; 2]) -> Vec<Pair> {
    let [own, other] = profiles.map(|profile| {
        profile.steps.iter().map(|step| (step.class, &step.shape, step.multiply_adds)).collect::<Vec<_>>()
    });
    let mut pairs = Vec::new();
    let [first, second] = profiles.map(|profile| &profile.steps);
    for operation in capture_diff_slices(Algorithm::Myers, &own, &other) {
        let own = &first[operation.old_range()];
        let other = &second[operation.new_range()];
        if matches!(operation, DiffOp::Equal { .. }) {
            pairs.extend(own.iter().zip(other).map(|(a, b)| Pair::new([Some(a), Some(b)])));
        } else {
            pairs.extend(
                own.iter()
                    .map(|step| [Some(step), None])
                    .chain(other.iter().map(|step| [None, Some(step)]))
                    .map(Pair::new),
            );
        }
    }
    pairs
}

pub fn compare(own: &Profile, other: &Profile) -> Comparison {
    let layers = line_up([own, other]);
    let mut differences = Vec::new();
    let mut note = |kind, holds: &dyn Fn(&Pair) -> bool, text: &dyn Fn(String) -> String| {
        let nodes: Vec<_> = layers
            .iter()
            .filter(|pair| holds(pair))
            .filter_map(|pair| pair.nodes[0].clone().or(pair.nodes[1].clone()))
            .collect();
        if !nodes.is_empty() {
            differences.push(Difference { kind, text: text(counted(nodes.len(), "step")), nodes });
        }
    };
    let is_tiny = |pair: &Pair| pair.tiny_weights.map(|share| share.map(|share| share > TINY_SHARE));
    for (side, name) in ["this model", "the other"].into_iter().enumerate() {
        let only_here = |pair: &Pair| (is_tiny(pair)[side], is_tiny(pair)[1 - side]) == (Some(true), Some(false));
        note("weights", &only_here, &|steps| format!("Only {name} has tiny weights, in {steps}."));
    }
    let is_rescaled = |pair: &Pair| matches!(pair.weight_magnitude, [Some(a), Some(b)] if a.max(b) > OTHER_MAGNITUDE * a.min(b) && is_tiny(pair)[0] == is_tiny(pair)[1]);
    note("weights", &is_rescaled, &|steps| {
        format!("In {steps}, the weights differ in size over {OTHER_MAGNITUDE} times.")
    });
    for (side, name) in ["this model", "the other"].into_iter().enumerate() {
        note("structure", &|pair| pair.nodes[1 - side].is_none(), &|steps| {
            format!("Only {name} has {steps} of their kind and shape.")
        });
    }
    let least = 0.02 * own.steps_ms().max(other.steps_ms());
    let is_slower =
        |pair: &Pair| matches!(pair.time_ms, [Some(a), Some(b)] if a.max(b) > 1.5 * a.min(b) && pair.gap_ms() > least);
    note("time", &is_slower, &|steps| format!("In {steps} that both have, the times differ by over half."));
    Comparison { other: other.model.clone(), other_latency_ms: other.latency_ms, differences, layers }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_structure_and_weights_are_told_apart() {
        let layer = |size: usize| Step {
            nodes: vec![size.to_string()],
            shape: vec![size],
            time_ms: 1.0,
            weight_magnitude: Some(0.1),
            ..Step::default()
        };
        let own = Profile { steps: (0..6).map(layer).collect(), ..Profile::default() };
        assert!(compare(&own, &own).differences.is_empty());
        let mut other = own.clone();
        other.steps[1].tiny_weights = 0.5;
        other.steps[2].weight_magnitude = Some(1e-9);
        other.steps[5].time_ms = 3.0;
        other.steps.remove(3);
        let found: Vec<_> = compare(&own, &other)
            .differences
            .iter()
            .map(|difference| format!("{} {}", difference.kind, difference.nodes.join(" ")))
            .collect();
        assert_eq!(found, ["weights 1", "weights 2", "structure 3", "time 5"]);
    }
}
