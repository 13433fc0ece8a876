//! Counts a tensor's values in bins that widen with their size, so that one pass needs no range beforehand.

use edge_compiler::graph::Grid;

/// A bin is a float's sign, its exponent and the first five bits after those: 3% wide at most.
const SHIFT: u32 = 18;
const BINS: usize = 1 << (32 - SHIFT);
/// A range's end is tried at this many bins, down to a sixteenth of the largest value.
const CANDIDATES: usize = 128;

/// New data has longer tails than the samples, and large values are those that decide.
const CLIPPING_WEIGHT: f64 = 6.0;

#[derive(Clone)]
pub(super) struct Histogram(Vec<u64>);

impl Histogram {
    pub fn new() -> Self {
        Self(vec![0; BINS])
    }

    pub fn add(&mut self, values: &[f32]) {
        values.iter().for_each(|value| self.0[(value.to_bits() >> SHIFT) as usize] += 1);
    }

    /// The grid with the least squared error. Values that are not finite have no say.
    pub fn best_grid(&self) -> Grid {
        let edge = |bin: usize| f64::from(f32::from_bits((bin as u32) << SHIFT));
        // The first bin of each sign holds the zeros, which every grid has.
        let used = (0..BINS).filter(|&bin| {
            self.0[bin] > 0 && bin % (BINS / 2) > 0 && edge(bin).is_finite() && edge(bin + 1).is_finite()
        });
        let bins: Vec<_> = used.clone().map(|bin| ((edge(bin) + edge(bin + 1)) / 2.0, self.0[bin] as f64)).collect();
        let candidates = |is_negative: bool| match used.clone().rfind(|&bin| (bin >= BINS / 2) == is_negative) {
            Some(last) => (0..CANDIDATES.min(last % (BINS / 2))).map(|back| edge(last + 1 - back)).collect(),
            None => vec![0.0],
        };
        let error = |[low, high]: [f64; 2]| {
            let step = (high - low) / 255.0;
            let one = |value: f64| match value.clamp(low, high) {
                _ if value.abs() < step / 2.0 => value * value,
                kept => CLIPPING_WEIGHT * (value - kept).powi(2) + step * step / 12.0,
            };
            bins.iter().map(|&(value, count)| one(value) * count).sum::<f64>()
        };
        let ends: [Vec<f64>; 2] = [candidates(true), candidates(false)];
        let mut range = [ends[0][0], ends[1][0]];
        for side in [1, 0, 1, 0] {
            let with = |end: f64| if side == 0 { [end, range[1]] } else { [range[0], end] };
            let scored = ends[side].iter().map(|&end| (error(with(end)), end));
            range[side] = scored.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(0.0, |(_, end)| end);
        }
        let scale = ((range[1] - range[0]) / 255.0) as f32;
        if scale.is_normal() { Grid { scale, zero: (-range[0] / f64::from(scale)).round() as u8 } } else { Grid::FLOAT }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range_for(values: impl Iterator<Item = f32>) -> (f32, f32) {
        let mut histogram = Histogram::new();
        histogram.add(&values.collect::<Vec<_>>());
        let Grid { scale, zero } = histogram.best_grid();
        (-f32::from(zero) * scale, f32::from(255 - zero) * scale)
    }

    #[test]
    fn an_even_spread_is_covered() {
        let (low, high) = range_for((0..4000).map(|step| step as f32 / 1000.0 - 1.0));
        assert!((low + 1.0).abs() < 0.04 && (high - 3.0).abs() < 0.1, "{low} {high}");
    }

    #[test]
    fn a_rare_outlier_is_clipped_and_odd_values_are_passed_over() {
        let (low, high) =
            range_for((0..4_000_000).map(|step| step as f32 / 4e6).chain([8.0, f32::NAN, f32::INFINITY, -0.0]));
        // 6 (8 - high)² + 4e6 (high / 255)² / 12 is least at 4.3.
        assert!(low == 0.0 && (4.2..4.5).contains(&high), "{low} {high}");
        assert_eq!(range_for([0.0; 3].into_iter()), (0.0, 255.0));
    }
}
