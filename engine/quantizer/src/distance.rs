//! How far a quantized model's output is from the float one's, as a share of that one's spread.

use std::collections::BTreeMap;

/// A channel with fewer values has no spread to speak of.
const FEWEST_VALUES: f64 = 8.0;
const MOST_CHANNELS: usize = 1 << 18;
/// No channel is judged on a finer scale than this share of the median one's.
const FINEST_SHARE: f64 = 0.1;
/// Nor are scores on a finer one than this.
const FINEST_SCORE: f64 = 0.01;
/// Matching takes the square of their number.
const MOST_ROWS: usize = 1024;

#[derive(Clone, Default)]
pub(super) struct Tensor {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

#[derive(Clone, Copy, Default)]
struct Difference {
    count: f64,
    sum: f64,
    squares: f64,
    squared_errors: f64,
    is_no_score: bool,
}

impl Difference {
    fn add(&mut self, exact: f32, rough: f32) {
        // A mask's infinities must only stay what they are.
        let is_same = exact == rough || (exact.is_nan() && rough.is_nan());
        if !is_same {
            self.squared_errors += (f64::from(exact) - f64::from(rough)).powi(2).min(f64::INFINITY);
        }
        if exact.is_finite() {
            self.count += 1.0;
            self.sum += f64::from(exact);
            self.squares += f64::from(exact).powi(2);
            self.is_no_score |= !(0.0..=1.0).contains(&exact);
        }
    }

    fn joined<'a>(parts: impl Iterator<Item = &'a Self>) -> Self {
        parts.fold(Self::default(), |all, part| Self {
            count: all.count + part.count,
            sum: all.sum + part.sum,
            squares: all.squares + part.squares,
            squared_errors: all.squared_errors + part.squared_errors,
            is_no_score: all.is_no_score || part.is_no_score,
        })
    }

    /// The deviation or, if all are the same, their size.
    fn spread(&self) -> f64 {
        let mean_square = self.squares / self.count.max(1.0);
        let variance = mean_square - (self.sum / self.count.max(1.0)).powi(2);
        if variance > 1e-10 * mean_square { variance.sqrt() } else { mean_square.sqrt() }
    }

    fn error(&self, finest: f64) -> f64 {
        let spread = self.spread().max(finest);
        (self.squared_errors / self.count.max(1.0)).sqrt() / if spread > 0.0 { spread } else { 1.0 }
    }
}

/// Channels that stay from 0 to 1 are scores, and share a scale, so that a class which never occurs has little say.
fn of_channels(channels: &[Difference]) -> f64 {
    let scores = Difference::joined(channels.iter().filter(|channel| !channel.is_no_score));
    let others: Vec<_> =
        channels.iter().filter(|channel| channel.is_no_score && channel.count >= FEWEST_VALUES).collect();
    let mut spreads: Vec<_> = others.iter().map(|channel| channel.spread()).collect();
    spreads.sort_by(f64::total_cmp);
    let finest = FINEST_SHARE * spreads.get(spreads.len().saturating_sub(1) / 2).unwrap_or(&0.0);
    let squares: f64 = others.iter().map(|channel| channel.error(finest).powi(2)).sum();
    (squares / others.len().max(1) as f64).sqrt().max(scores.error(FINEST_SCORE))
}

/// What an output holds, which decides how it is compared.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Numbers,
    Labels,
    /// In any order, along this axis or else the longest.
    Rows(Option<usize>),
}

/// Over all samples so far.
#[derive(Default)]
pub(super) struct Distance {
    whole: Difference,
    /// A model does not say which axis has the channels, so each is tried. They are known by their place and their size.
    channels: BTreeMap<[usize; 2], Vec<Difference>>,
    /// Labels or rows, and how many of them are wrong.
    items: f64,
    wrong: f64,
}

impl Distance {
    pub fn add(&mut self, kind: Kind, exact: &Tensor, rough: &Tensor) {
        match kind {
            Kind::Rows(axis) if !exact.shape.is_empty() => self.add_rows(axis, exact, rough),
            _ if exact.shape != rough.shape => self.add_rows(None, exact, rough),
            Kind::Labels => {
                self.items += exact.values.len() as f64;
                self.wrong += exact.values.iter().zip(&rough.values).filter(|(a, b)| a != b).count() as f64;
            }
            _ => self.add_numbers(exact, rough),
        }
    }

    fn add_numbers(&mut self, exact: &Tensor, rough: &Tensor) {
        let pairs = || exact.values.iter().zip(&rough.values);
        pairs().for_each(|(&exact, &rough)| self.whole.add(exact, rough));
        for (axis, &size) in exact.shape.iter().enumerate().filter(|&(_, size)| (2..=MOST_CHANNELS).contains(size)) {
            let channels = self.channels.entry([axis, size]).or_insert_with(|| vec![Difference::default(); size]);
            let run = exact.shape[axis + 1..].iter().product();
            let places = (0..size).flat_map(|channel| std::iter::repeat_n(channel, run)).cycle();
            pairs().zip(places).for_each(|((&exact, &rough), channel)| channels[channel].add(exact, rough));
        }
    }

    /// Each row takes the nearest that is left, and is wrong by its distance in each column's size. One without a partner is all wrong.
    fn add_rows(&mut self, axis: Option<usize>, exact: &Tensor, rough: &Tensor) {
        let axes = 0..exact.shape.len();
        let differing = axes.clone().find(|&axis| rough.shape.get(axis) != Some(&exact.shape[axis]));
        let axis = differing.or(axis).or(axes.max_by_key(|&axis| exact.shape[axis])).unwrap_or(0);
        let [(count, exact), (other_count, mut rough)] = [exact, rough].map(|tensor| tensor.rows(axis));
        let mut columns = vec![Difference::default(); exact.first().map_or(0, Vec::len)];
        exact.iter().for_each(|row| columns.iter_mut().zip(row).for_each(|(column, &value)| column.add(value, value)));
        let size = |column: &Difference| (column.squares / column.count).sqrt().max(f64::MIN_POSITIVE);
        let sizes: Vec<_> = columns.iter().map(size).collect();
        let distance = |a: &[f32], b: &[f32]| {
            let terms = a.iter().zip(b).zip(&sizes).filter(|((a, b), _)| a.to_bits() != b.to_bits());
            terms.map(|((&a, &b), size)| (f64::from(a - b) / size).powi(2)).sum::<f64>().sqrt().min(1.0)
        };
        let mut pairs = Vec::new();
        for (first, row) in exact.iter().enumerate() {
            let near = rough.iter().enumerate().map(|(second, other)| (distance(row, other), first, second));
            pairs.extend(near.filter(|pair| pair.0 < 1.0));
        }
        pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut is_free = vec![true; exact.len()];
        let compared = exact.len().max(rough.len()) as f64;
        let mut right = 0.0;
        for (distance, first, second) in pairs {
            if is_free[first] && !rough[second].is_empty() {
                is_free[first] = false;
                rough[second].clear();
                right += 1.0 - distance;
            }
        }
        let most = count.max(other_count) as f64;
        self.items += most;
        self.wrong += (most * (1.0 - right / compared.max(1.0))).max(count.abs_diff(other_count) as f64);
    }

    pub fn error(&self) -> f64 {
        let by_channel = self.channels.values().map(|channels| of_channels(channels));
        by_channel.fold(self.whole.error(0.0).max(self.wrong / self.items.max(1.0)), f64::max)
    }
}

impl Tensor {
    /// Their number, and the first of them.
    fn rows(&self, axis: usize) -> (usize, Vec<Vec<f32>>) {
        let count = if self.values.is_empty() { 0 } else { *self.shape.get(axis).unwrap_or(&1) };
        let run = self.shape.iter().skip(axis + 1).product();
        let row = |row: usize| self.values.chunks(run).skip(row).step_by(count).flatten().copied().collect();
        (count, (0..count.min(MOST_ROWS)).map(row).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(kind: Kind, width: usize, exact: &[f32], rough: &[f32]) -> f64 {
        let [exact, rough] =
            [exact, rough].map(|values| Tensor { shape: vec![values.len() / width, width], values: values.into() });
        let mut distance = Distance::default();
        distance.add(kind, &exact, &rough);
        distance.error()
    }

    #[test]
    fn pixels_do_not_hide_the_scores_beside_them() {
        let rows = |share: f32| {
            Vec::from_iter((0..20).flat_map(|row| [30.0 * row as f32, share * (row % 2) as f32, 1e-7 / share]))
        };
        assert!((error(Kind::Numbers, 3, &rows(1.0), &rows(0.5)) - 0.577).abs() < 0.001);
        assert_eq!(error(Kind::Numbers, 3, &rows(1.0), &rows(1.0)), 0.0);
    }

    #[test]
    fn rows_are_a_set() {
        let exact = [100.0, 0.9, 300.0, 0.8, 500.0, 0.7, 50.0, 0.3];
        assert_eq!(error(Kind::Rows(Some(0)), 2, &exact, &[&exact[4..], &exact[..4]].concat()), 0.0);
        assert_eq!(error(Kind::Rows(Some(0)), 2, &exact, &exact[2..]), 0.25);
        assert_eq!(error(Kind::Rows(Some(0)), 2, &exact, &[]), 1.0);
        assert_eq!(error(Kind::Rows(Some(0)), 2, &[], &[]), 0.0);
    }

    #[test]
    fn labels_are_right_or_wrong_and_a_new_nan_is_never_close() {
        assert_eq!(error(Kind::Labels, 2, &[1.0, 2.0, 3.0, 900.0], &[1.0, 2.0, 3.0, 901.0]), 0.25);
        assert_eq!(error(Kind::Numbers, 1, &[1.0, 2.0], &[1.0, f32::NAN]), f64::INFINITY);
        assert_eq!(error(Kind::Numbers, 1, &[1.0, f32::INFINITY], &[1.0, f32::INFINITY]), 0.0);
    }
}
