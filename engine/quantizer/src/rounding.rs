//! Rounds a layer's weights so that its results change least: each weight's error moves to those that are not yet rounded,
//! as far as their inputs go together with its own. That is Frantar and Alistarh's optimal brain quantization, in one order
//! for all outputs, on pieces of the depth.

use super::layers::Layer;

/// Of the depth. Time grows with it.
pub(super) const PIECE: usize = 192;
/// Rows of a layer's input that are looked at, in all samples together.
const ROWS: usize = 3072;
/// Added to each input's own square, as a share of the mean one, and more where there were few rows.
const DAMPING: f64 = 0.01;
/// The coarsest scale of a channel whose weights are all zero.
const PRUNED_SCALE: f32 = 1.0 / 4096.0;

/// The sums of the products of each two inputs in a piece.
#[derive(Default)]
pub(super) struct Moments {
    /// By group and then by piece; the upper triangle.
    pieces: Vec<Vec<f32>>,
    rows: usize,
    rows_of_a_sample: usize,
}

impl Layer {
    /// Whether an output's weights are one row of products. In a transposed convolution, pixels take turns at them.
    fn has_rows(&self) -> bool {
        !self.is_transposed || self.dilations.is_empty()
    }

    fn depth(&self) -> usize {
        self.channels / self.groups * self.dims[2]
    }

    /// What each tap of a window at a random place sees, by channel and then by tap.
    fn random_row(&self, shape: &[usize], values: &[f32], random: &mut fastrand::Rng) -> Vec<f32> {
        let sides = &shape[self.channel_axis + 1..];
        let plane: usize = sides.iter().product();
        let mut taps = vec![Some(0)];
        for ((&side, &size), &dilation) in sides.iter().zip(&self.weights.floats.dims()[2..]).zip(&self.dilations) {
            let middle = random.usize(..side);
            let place =
                |tap: usize| (middle + tap * dilation).checked_sub(size / 2 * dilation).filter(|&place| place < side);
            taps = taps.iter().flat_map(|&outer| (0..size).map(move |tap| Some(outer? * side + place(tap)?))).collect();
        }
        let image = &values[random.usize(..values.len() / plane / self.channels) * plane * self.channels..];
        let planes = image.chunks(plane).take(self.channels);
        planes.flat_map(|plane| taps.iter().map(|tap| tap.map_or(0.0, |at| plane[at]))).collect()
    }

    pub fn round_weights(&mut self, moments: Moments) {
        let floats = self.weights.floats.floats();
        let taps = self.dims[2];
        let mut scales = vec![0f32; self.dims[usize::from(self.is_transposed)]];
        for ((.., place), run) in self.connections().zip(floats.chunks(taps)) {
            scales[place] = run.iter().fold(scales[place], |most, weight| most.max(weight.abs() / 127.0));
        }
        // Engines count a bias in steps of its channel's scale, so a pruned channel needs a fine one too.
        let coarsest = scales.iter().copied().filter(|scale| scale.is_normal()).reduce(f32::max);
        let pruned = coarsest.map_or(PRUNED_SCALE, |scale| scale.min(PRUNED_SCALE));
        scales.iter_mut().filter(|scale| !scale.is_normal()).for_each(|scale| *scale = pruned);

        let runs = self.connections().zip(floats.chunks(taps)).map(|((.., place), run)| (scales[place], run));
        let mut levels: Vec<_> = runs.flat_map(|(scale, run)| run.iter().map(move |weight| weight / scale)).collect();
        let nearest = |level: f32| level.round_ties_even().clamp(-127.0, 127.0);
        if self.has_rows() {
            let depth = self.depth();
            let feedback = moments.feedback();
            let [start, step] = if self.is_transposed { [1, self.outputs()] } else { [depth, 1] };
            for output in 0..self.outputs() {
                let places = (output * start..).step_by(step).take(depth);
                let mut row: Vec<_> = places.clone().map(|at| levels[at]).collect();
                let first_piece = output / (self.outputs() / self.groups) * depth.div_ceil(PIECE);
                for (piece, feedback) in row.chunks_mut(PIECE).zip(feedback.iter().skip(first_piece)) {
                    feedback.round(piece, |_, rest| nearest(rest[0]));
                }
                places.zip(row).for_each(|(at, level)| levels[at] = level);
            }
        }
        self.weights.codes = levels.into_iter().map(|level| nearest(level) as i8 as u8).collect();
        self.weights.scales = scales;
    }
}

impl Moments {
    pub fn new(layer: &Layer, samples: usize) -> Self {
        let lengths = (0..layer.depth()).step_by(PIECE).map(|first| PIECE.min(layer.depth() - first));
        let of_group: Vec<_> = lengths.filter(|_| layer.has_rows()).map(|length| vec![0.0; length * length]).collect();
        Self { pieces: vec![of_group; layer.groups].concat(), rows: 0, rows_of_a_sample: ROWS.div_ceil(samples) }
    }

    pub fn add(&mut self, layer: &Layer, shape: &[usize], values: &[f32]) {
        let mut random = fastrand::Rng::with_seed(self.rows as u64);
        let rows = if layer.has_rows() { values.len() / layer.channels } else { 0 };
        for _ in 0..rows.min(self.rows_of_a_sample) {
            let row = layer.random_row(shape, values, &mut random);
            self.rows += 1;
            for (piece, sums) in row.chunks(layer.depth()).flat_map(|group| group.chunks(PIECE)).zip(&mut self.pieces) {
                for (first, sums) in sums.chunks_mut(piece.len()).enumerate().filter(|&(first, _)| piece[first] != 0.0)
                {
                    sums[first..].iter_mut().zip(&piece[first..]).for_each(|(sum, other)| *sum += piece[first] * other);
                }
            }
        }
    }

    pub fn feedback(self) -> Vec<Feedback> {
        self.pieces.into_iter().map(|sums| Feedback::new(&sums, self.rows).unwrap_or_default()).collect()
    }
}

/// For each weight of a piece, how much of its error each later one takes. It is empty if nothing is known.
#[derive(Default)]
pub(super) struct Feedback(Vec<f32>);

impl Feedback {
    /// With the moments as `R D Rᵀ`, where `R` is upper triangular with ones on its diagonal, the shares are `R`.
    fn new(sums: &[f32], rows: usize) -> Option<Self> {
        let length = sums.len().isqrt();
        let mut factor: Vec<_> = sums.iter().copied().map(f64::from).collect();
        let mean = factor.iter().step_by(length + 1).sum::<f64>() / length as f64;
        let doubt = length as f64 / rows as f64;
        factor
            .iter_mut()
            .step_by(length + 1)
            .for_each(|square| *square += doubt * *square + (DAMPING + doubt.min(1.0) / 4.0) * mean);
        for last in (0..length).rev() {
            let pivot = Some(factor[last * length + last]).filter(|pivot| pivot.is_normal() && *pivot > 0.0)?;
            let column: Vec<_> = (0..last).map(|row| factor[row * length + last]).collect();
            for (row, own) in factor.chunks_mut(length).take(last).enumerate() {
                own[last] /= pivot;
                let share = own[last];
                own[row..last].iter_mut().zip(&column[row..]).for_each(|(sum, other)| *sum -= share * other);
            }
        }
        Some(Self(factor.into_iter().map(|share| share as f32).collect()))
    }

    /// `choose(position, rest)` rounds the first of the weights that are left, as they have been moved so far.
    pub fn round(&self, weights: &mut [f32], mut choose: impl FnMut(usize, &[f32]) -> f32) {
        let length = weights.len();
        let mut exact = [0.0; PIECE];
        exact[..length].copy_from_slice(weights);
        for position in 0..length {
            weights[position] = choose(position, &weights[position..]);
            let error = exact[position] - weights[position];
            let shares = self.0.get(position * length + position + 1..).unwrap_or_default();
            weights[position + 1..].iter_mut().zip(shares).for_each(|(weight, share)| *weight += share * error);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inputs_that_go_together_share_their_errors() {
        let mut sums = vec![1e6; 100];
        let rounded = |feedback: Feedback| {
            let mut weights = [0.3; 10];
            feedback.round(&mut weights, |_, rest| rest[0].round());
            weights.iter().sum::<f32>()
        };
        assert_eq!(rounded(Feedback::new(&sums, 1 << 20).unwrap()), 3.0);
        assert_eq!(rounded(Feedback::default()), 0.0);
        sums[5] = f32::NAN;
        assert!(Feedback::new(&sums, 1 << 20).is_none());
    }
}
