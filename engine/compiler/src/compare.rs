//! Compares two compilations of a model, step by step.

use std::collections::BTreeSet;
use std::ops::Range;

use edge_plan::Result;
use edge_runtime::{ElementType, Input, StepInfo};
use edge_vocabulary::DType;
use half::f16;

/// Asks for one more output, after the model's own, with the results of steps. Those whose size or existence depends
/// on the data are left out, and so are those in float64.
#[derive(Clone, Debug, PartialEq)]
pub struct Probing {
    /// A larger result is sampled on a grid.
    pub most_elements: usize,
    /// Those that another compilation has probed. Without them, it takes every result that a step computes.
    pub nodes: Option<BTreeSet<usize>>,
}

/// One result in that output.
#[derive(Clone, Debug)]
pub struct Probe {
    /// Its value has this number in every compilation for the same shapes.
    pub node: usize,
    /// The step that copies it, which follows the one that computes it.
    pub copy: usize,
    pub dtype: DType,
    pub elements: Range<usize>,
}

/// How far a result lies from what was expected.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Difference {
    /// The root of the mean squared error, over the same measure of the expected values.
    pub error: f64,
    /// The largest error, over the largest expected value.
    pub worst: f64,
    /// Halves that stopped at their largest value.
    pub saturated: usize,
}

impl Difference {
    /// Bytes are measured from their mean, since their zero may lie anywhere.
    pub fn between<T: Copy + Into<f64>>(found: &[T], expected: &[T], dtype: DType) -> Self {
        let finite = || expected.iter().map(|&value| value.into()).filter(|value: &f64| value.is_finite());
        let is_bytes = matches!(dtype, DType::U8 | DType::I8);
        let centre = if is_bytes { finite().sum::<f64>() / expected.len().max(1) as f64 } else { 0.0 };
        // Rounding alone moves an integer by one, however small its spread.
        let least = if is_bytes { 16.0 } else { f32::MIN_POSITIVE.into() };
        let squares: f64 = finite().map(|value| (value - centre).powi(2)).sum();
        let spread = (squares / expected.len().max(1) as f64).sqrt().max(least);
        let largest = finite().fold(least, |largest, value| largest.max((value - centre).abs()));

        let mut difference = Self::default();
        for (&found, &expected) in found.iter().zip(expected) {
            let [found, expected]: [f64; 2] = [found.into(), expected.into()];
            if found == expected || (found.is_nan() && expected.is_nan()) {
                continue;
            }
            let gap = Some((found - expected).abs()).filter(|gap| !gap.is_nan()).unwrap_or(f64::INFINITY);
            let is_at_end = dtype == DType::F16 && found.abs() >= f16::MAX.into();
            difference.saturated += usize::from(is_at_end && gap > 1e-3 * f64::from(f16::MAX));
            difference.error += gap * gap;
            difference.worst = difference.worst.max(gap / largest);
        }
        difference.error = (difference.error / found.len().max(1) as f64).sqrt() / spread;
        difference
    }

    /// A single element may lie ten times as far as the mean.
    pub fn is_within(self, limit: f64) -> bool {
        self.error <= limit && self.worst <= 10.0 * limit && self.saturated == 0
    }
}

/// The error that rounding explains at the end of these steps, in a whole network.
pub fn rounding_limit(steps: &[StepInfo]) -> f64 {
    let limit = |step: &StepInfo| match step.precision {
        "int8" => 0.15,
        "fp16" => 0.03,
        _ => 0.001,
    };
    steps.iter().map(limit).fold(0.001, f64::max)
}

/// Floats lie between -1 and 1. Wide integers, which are usually indices or sizes, are zero.
pub fn fill_at_random(input: Input, random: &mut fastrand::Rng) -> Result<()> {
    match input.element_type() {
        ElementType::F32 => input.as_mut_slice()?.fill_with(|| 2.0 * random.f32() - 1.0),
        ElementType::F16 => input.as_mut_slice()?.fill_with(|| f16::from_f32(2.0 * random.f32() - 1.0)),
        ElementType::F64 => input.as_mut_slice()?.fill_with(|| 2.0 * random.f64() - 1.0),
        ElementType::I8 | ElementType::U8 | ElementType::I16 | ElementType::U16 => random.fill(input.as_mut_bytes()),
        ElementType::Bool => input.as_mut_bytes().fill_with(|| random.bool().into()),
        _ => input.as_mut_bytes().fill(0),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_relative_and_nothing_hides_in_a_nan() {
        let between = |found: &[f32], expected: &[f32], dtype| Difference::between(found, expected, dtype);
        let off = between(&[3.0, 4.0, 0.5, 0.0], &[3.0, 4.0, 0.0, 0.0], DType::F32);
        assert_eq!(off, Difference { error: 0.1, worst: 0.125, saturated: 0 });
        let unusual = [f32::NAN, f32::INFINITY, 1.0];
        assert!(between(&unusual, &unusual, DType::F32).is_within(0.0));
        assert!(!between(&[f32::NAN, 1.0], &[1.0, 1.0], DType::F32).is_within(1e9));
        assert!(!between(&[1.0, 1.0], &[f32::NAN, 1.0], DType::F32).is_within(1e9));
        assert_eq!(between(&[65504.0, -65504.0], &[65510.0, -7e4], DType::F16).saturated, 1);
        assert_eq!(between(&[100.0, 172.0], &[96.0, 168.0], DType::U8).error, 4.0 / 36.0);
    }
}
