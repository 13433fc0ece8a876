//! Finds sizes that meet a plan's requirements, near those that are wanted.

use std::fmt;

use edge_plan::limits::MAX_DIMENSIONS;
use edge_plan::{Plan, Requirement, Result, inline_error};

/// One for each dimension of a plan.
pub(super) type Sizes = [usize; MAX_DIMENSIONS];

/// A search that has found nothing by then gives up.
const MOST_TRIALS: usize = 1 << 20;

pub(super) fn unmet(plan: &Plan, requirement: &Requirement, sizes: &Sizes) -> edge_plan::Error {
    let values = fmt::from_fn(|formatter| {
        for (position, &dimension) in requirement.dimensions.iter().enumerate() {
            let comma = if position == 0 { "" } else { ", " };
            let name = plan.dimensions[dimension as usize].name.escape_debug();
            write!(formatter, "{comma}{name}={}", sizes[dimension as usize])?;
        }
        Ok(())
    });
    inline_error!(InvalidArgument, "the model cannot take {values}: {}", requirement.message)
}

/// Gives each dimension that has a wanted size the next valid one, or else the nearest below it. The others keep those
/// in `sizes`. `counts` is room for the plan's.
pub(super) fn nearest_valid(plan: &Plan, wanted: &[Option<usize>], sizes: Sizes, counts: &mut [i64]) -> Result<Sizes> {
    let mut search = Search { plan, wanted, sizes, counts, trials: 0, first_unmet: None };
    let widest = plan.dimensions.iter().map(|dimension| dimension.most as usize).max().unwrap_or(0);
    // One requirement may bind several dimensions, so all look near before any looks far.
    let mut reach = 8;
    while !search.choose_from(0, reach) {
        if let Some((requirement, sizes)) = search.first_unmet.filter(|_| reach > widest) {
            return Err(unmet(plan, requirement, &sizes));
        }
        reach *= 2;
    }
    Ok(search.sizes)
}

struct Search<'a> {
    plan: &'a Plan,
    wanted: &'a [Option<usize>],
    sizes: Sizes,
    counts: &'a mut [i64],
    trials: usize,
    first_unmet: Option<(&'a Requirement, Sizes)>,
}

impl Search<'_> {
    fn wanted(&self, dimension: usize) -> Option<usize> {
        self.wanted.get(dimension).copied().flatten().filter(|_| self.plan.dimensions[dimension].next.is_none())
    }

    /// Tries up to `reach` sizes of each dimension from `position` on. It fails only once a requirement has.
    fn choose_from(&mut self, position: usize, reach: usize) -> bool {
        let Some(dimension) = self.plan.dimensions.get(position) else { return true };
        let Some(first) = self.wanted(position) else { return self.choose_from(position + 1, reach) };
        let (least, most) = dimension.range().into_inner();
        let first = first.clamp(least, most);
        for size in (first..=most).chain((least..first).rev()).take(reach) {
            if self.trials >= MOST_TRIALS && self.first_unmet.is_some() {
                break;
            }
            self.sizes[position] = size;
            if self.meets_requirements_of(position) && self.choose_from(position + 1, reach) {
                return true;
            }
        }
        false
    }

    /// A dimension answers for the requirements in which it is the last to be chosen.
    fn meets_requirements_of(&mut self, position: usize) -> bool {
        self.trials += 1;
        self.plan.reset_counts(&self.sizes, self.counts);
        let is_own = |requirement: &&Requirement| {
            let chosen =
                requirement.dimensions.iter().map(|&own| own as usize).filter(|&own| self.wanted(own).is_some());
            chosen.max() == Some(position)
        };
        let broken = self.plan.requirements.iter().filter(is_own).find(|own| self.counts[own.count as usize] == 0);
        self.first_unmet = self.first_unmet.or(broken.map(|requirement| (requirement, self.sizes)));
        broken.is_none()
    }
}
