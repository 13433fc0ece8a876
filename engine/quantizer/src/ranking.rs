//! Orders the layers by the damage that they do for what they cost in floating point.

use super::layers::Layer;

/// A bargain does at least this share of the damage that is left, and so many times its share of the costs.
const BARGAIN_DAMAGE: f64 = 0.1;
const BARGAIN_RATIO: f64 = 3.0;
/// For all bargains together.
const BARGAIN_BUDGET: f64 = 0.1;

/// Each layer's share of the multiply-adds and of the weights.
pub(super) fn costs(layers: &[Layer]) -> Vec<[f64; 2]> {
    let cost = |layer: &Layer| [layer.multiply_adds, layer.weights.codes.len() as f64];
    let totals = [0, 1].map(|kind| layers.iter().map(|layer| cost(layer)[kind]).sum::<f64>());
    layers.iter().map(|layer| [0, 1].map(|kind| cost(layer)[kind] / totals[kind])).collect()
}

/// The same share of each of the [`costs`].
struct Budget {
    share: f64,
    spent: [f64; 2],
}

impl Budget {
    fn new(share: f64) -> Self {
        Self { share, spent: [0.0; 2] }
    }

    /// False, with nothing spent, if there is no room.
    fn spend(&mut self, cost: [f64; 2]) -> bool {
        let with = [0, 1].map(|kind| self.spent[kind] + cost[kind]);
        let fits = with.iter().all(|&spent| spent <= self.share);
        if fits {
            self.spent = with;
        }
        fits
    }
}

/// Each layer's shares of the damage and of the [`costs`].
pub(super) struct Ranking<'a> {
    pub damages: &'a [f64],
    pub costs: &'a [[f64; 2]],
}

impl Ranking<'_> {
    fn ratio(&self, layer: usize) -> f64 {
        self.damages[layer] / self.costs[layer].iter().sum::<f64>()
    }

    /// The layers that the budget has room for, with the most damage for their cost first. One is always left.
    pub fn candidates(&self, budget: f64, is_kept: &[bool]) -> Vec<usize> {
        let mut worst: Vec<_> = (0..is_kept.len()).filter(|&layer| !is_kept[layer]).collect();
        let most = worst.len().saturating_sub(1);
        worst.sort_by(|&a, &b| self.ratio(b).total_cmp(&self.ratio(a)));
        let mut budget = Budget::new(budget);
        worst.retain(|&layer| budget.spend(self.costs[layer]));
        worst.truncate(most);
        worst
    }

    /// Each is measured against the damage that those before it leave, since that is what it would lower.
    pub fn bargains(&self, candidates: &[usize]) -> Vec<usize> {
        let mut budget = Budget::new(BARGAIN_BUDGET);
        let mut left = 1.0;
        let mut bargains = Vec::new();
        for &layer in candidates {
            let is_cheap = self.damages[layer] > BARGAIN_DAMAGE * left && self.ratio(layer) > BARGAIN_RATIO * left;
            if is_cheap && budget.spend(self.costs[layer]) {
                left = (left - self.damages[layer]).max(0.0);
                bargains.push(layer);
            }
        }
        bargains
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bargains(damages: [f64; 3], multiply_adds: [f64; 3]) -> Vec<usize> {
        let ranking = Ranking { damages: &damages, costs: &multiply_adds.map(|share| [share, 0.0]) };
        ranking.bargains(&ranking.candidates(1.0, &[false; 3]))
    }

    #[test]
    fn a_bargain_is_measured_against_what_those_that_were_taken_leave() {
        assert_eq!(bargains([0.8, 0.05, 0.15], [0.02, 0.03, 0.95]), [0, 1]);
        assert!(bargains([0.8, 0.05, 0.15], [0.2, 0.03, 0.77]).is_empty(), "the first is past the budget");
        assert_eq!(bargains([1.0, 0.0, 0.0], [0.02, 0.03, 0.95]), [0], "the second does no damage");
    }
}
