//! The plan's table of counts. Equal formulas share an entry, so equal sizes can be recognised.
//!
//! Each entry is a [`Polynomial`] over *atoms*: dimensions, findings, and the functions that no polynomial can say, such as
//! quotients and minima. Bounds lie beside the formulas, and take no part in their equality.

use std::collections::BTreeMap;

use edge_plan::Count;
use edge_vocabulary::Binary;

use super::Size;
use super::polynomial::{Polynomial, gcd};

/// The least and the most.
type Bounds = (i64, i64);

const UNBOUNDED: Bounds = (i64::MIN, i64::MAX);

/// What a count follows from.
#[derive(Clone, Copy, Default)]
pub struct Sources {
    /// A bit for each.
    pub dimensions: u64,
    pub has_data: bool,
    /// The last of the findings, if it has any.
    pub latest_finding: Option<u32>,
}

#[derive(Clone)]
struct Entry {
    formula: Polynomial,
    bounds: Bounds,
    sources: Sources,
}

#[derive(Clone, Default)]
pub struct Counts {
    pub table: Vec<Count>,
    entries: Vec<Entry>,
    by_formula: BTreeMap<Polynomial, u32>,
    atoms: BTreeMap<(Binary, u32, u32), u32>,
    /// Bases that a requirement makes a multiple of another.
    links: BTreeMap<u32, (u32, i64)>,
}

impl Counts {
    /// Without a formula, it is an atom.
    fn push(&mut self, count: Count, formula: Option<Polynomial>, bounds: Bounds, sources: Sources) -> u32 {
        let id = self.table.len() as u32;
        let formula = formula.unwrap_or_else(|| Polynomial::term(&[id], 1));
        self.table.push(count);
        self.by_formula.insert(formula.clone(), id);
        self.entries.push(Entry { formula, bounds, sources });
        id
    }

    /// A count that a step will set. It stays counted even if its bounds are equal.
    pub fn finding(&mut self, min: i64, max: i64) -> Size {
        let sources = Sources { dimensions: 0, has_data: true, latest_finding: Some(self.table.len() as u32) };
        Size::counted(self.push(Count::default(), None, (min, max), sources), min, max)
    }

    pub fn dimension(&mut self, position: usize, least: i64, most: i64) -> Size {
        let sources = Sources { dimensions: 1 << position, ..Sources::default() };
        Size::counted(self.push(Count::default(), None, (least, most), sources), least, most)
    }

    pub fn sources(&self, size: Size) -> Sources {
        size.count.map_or_else(Sources::default, |count| self.entries[count as usize].sources)
    }

    pub fn entry(&mut self, size: Size) -> u32 {
        size.count.unwrap_or_else(|| self.intern(&Polynomial::number(size.max)))
    }

    pub fn size(&mut self, count: u32) -> Size {
        let Entry { formula, bounds: (min, max), .. } = self.entries[count as usize].clone();
        if min >= max {
            return Size::of(max);
        }
        let factor = formula.content();
        let base = self.intern(&formula.map(|coefficient| coefficient / factor));
        Size { count: Some(count), base: Some(base), factor, min, max }
    }

    fn formula(&self, size: Size) -> Polynomial {
        size.count.map_or_else(|| Polynomial::number(size.max), |count| self.entries[count as usize].formula.clone())
    }

    /// The same size, with all that has been learnt of its bounds since it was made.
    pub fn current(&self, size: Size) -> Size {
        let (min, max) = size.count.map_or(UNBOUNDED, |count| self.entries[count as usize].bounds);
        size.within(min, max)
    }

    /// For bounds that a requirement enforces in every run.
    pub fn tighten(&mut self, count: u32, min: i64, max: i64) {
        let bounds = &mut self.entries[count as usize].bounds;
        *bounds = (bounds.0.max(min), bounds.1.min(max));
    }

    fn bounds_of(&self, formula: &Polynomial) -> Bounds {
        let term = |(atoms, coefficient): (&[u32], i64)| {
            let mut factors = atoms.iter().map(|&atom| self.entries[atom as usize].bounds);
            factors.try_fold((coefficient, coefficient), |product, factor| bounds(Binary::Mul, product, factor))
        };
        let (min, max) =
            formula.terms().try_fold((0, 0), |sum, own| bounds(Binary::Add, sum, term(own)?)).unwrap_or(UNBOUNDED);
        let learnt = self.by_formula.get(formula).map_or(UNBOUNDED, |&count| self.entries[count as usize].bounds);
        (min.max(learnt.0), max.min(learnt.1))
    }

    /// Spells a formula out in the table, as a person would write it.
    fn intern(&mut self, formula: &Polynomial) -> u32 {
        if let Some(&count) = self.by_formula.get(formula) {
            return count;
        }
        if let Some(initial) = formula.as_number() {
            return self.push(
                Count { initial, ..Count::default() },
                Some(formula.clone()),
                (initial, initial),
                Sources::default(),
            );
        }
        let terms: Vec<_> = formula.terms().collect();
        let (function, left, right) = match terms[..] {
            [([rest @ .., last], 1)] => (Binary::Mul, Polynomial::term(rest, 1), Polynomial::term(&[*last], 1)),
            [(atoms, coefficient)] => (Binary::Mul, Polynomial::number(coefficient), Polynomial::term(atoms, 1)),
            _ => {
                let (atoms, coefficient) = terms.iter().copied().find(|term| term.1 < 0).unwrap_or(terms[0]);
                let last = Polynomial::term(atoms, coefficient.wrapping_abs());
                if coefficient < 0 {
                    (Binary::Sub, formula.plus(&last), last)
                } else {
                    (Binary::Add, formula.minus(&last), last)
                }
            }
        };
        let operands = [self.intern(&left), self.intern(&right)];
        self.push_function(function, operands, Some(formula.clone()))
    }

    fn push_function(&mut self, function: Binary, [left, right]: [u32; 2], formula: Option<Polynomial>) -> u32 {
        let [a, b] = [left, right].map(|count| &self.entries[count as usize]);
        let sources = Sources {
            dimensions: a.sources.dimensions | b.sources.dimensions,
            has_data: a.sources.has_data || b.sources.has_data,
            latest_finding: a.sources.latest_finding.max(b.sources.latest_finding),
        };
        let bounds = bounds(function, a.bounds, b.bounds).unwrap_or(UNBOUNDED);
        self.push(Count { initial: 0, function: Some(function), left, right }, formula, bounds, sources)
    }

    fn atom(&mut self, function: Binary, left: &Polynomial, right: &Polynomial) -> Polynomial {
        let mut operands = [self.intern(left), self.intern(right)];
        if matches!(function, Binary::Min | Binary::Max | Binary::Equal) {
            operands.sort_unstable();
        }
        let key = (function, operands[0], operands[1]);
        let count = self.atoms.get(&key).copied().unwrap_or_else(|| self.push_function(function, operands, None));
        self.atoms.insert(key, count);
        Polynomial::term(&[count], 1)
    }

    /// `a - b`, if that is the same in every run.
    pub fn fixed_difference(&self, a: Size, b: Size) -> Option<i64> {
        self.formula(a).minus(&self.formula(b)).as_number()
    }

    pub fn combine(&mut self, function: Binary, a: Size, b: Size) -> Size {
        let [a, b] = [self.current(a), self.current(b)];
        if let Some((a, b)) = a.fixed().zip(b.fixed()) {
            return Size::of(function.on_integers(a, b));
        }
        let (min, max) = bounds(function, (a.min, a.max), (b.min, b.max)).unwrap_or(UNBOUNDED);
        if min == max {
            return Size::of(min);
        }
        let [left, right] = [self.formula(a), self.formula(b)];
        let simplified = match function {
            Binary::Add => Some(left.plus(&right)),
            Binary::Sub => Some(left.minus(&right)),
            Binary::Mul => Some(left.times(&right)),
            Binary::Div => self.divide(a, b),
            Binary::Mod => self.remainder(a, b),
            _ => self.compare(function, a, b),
        };
        let formula = simplified.filter(Polynomial::is_small).unwrap_or_else(|| self.atom(function, &left, &right));
        if let Some(number) = formula.as_number() {
            return Size::of(number);
        }
        let count = self.intern(&formula);
        self.size(count).within(min, max)
    }

    pub fn product(&mut self, sizes: &[Size]) -> Size {
        sizes.iter().fold(Size::ONE, |product, &size| self.combine(Binary::Mul, product, size))
    }

    /// `ceil(length / step)`, and zero for a negative length.
    pub fn steps(&mut self, length: Size, step: i64) -> Size {
        let length = self.combine(Binary::Max, length, Size::ZERO);
        let rounded_up = self.combine(Binary::Add, length, Size::of(step - 1));
        self.combine(Binary::Div, rounded_up, Size::of(step))
    }

    /// Decides a comparison, a minimum or a maximum by the sign of the difference, where that is known.
    fn compare(&self, function: Binary, a: Size, b: Size) -> Option<Polynomial> {
        let mut least = a.min.saturating_sub(b.max);
        let mut most = a.max.saturating_sub(b.min);
        // Formulas agree with their values only until those wrap.
        if a == b || (is_modest(a) && is_modest(b)) {
            let difference = self.bounds_of(&self.formula(a).minus(&self.formula(b)));
            least = least.max(difference.0);
            most = most.min(difference.1);
        }
        let answer = match function {
            Binary::Min if most <= 0 => a,
            Binary::Max if least >= 0 => a,
            Binary::Min if least >= 0 => b,
            Binary::Max if most <= 0 => b,
            Binary::Less | Binary::LessEqual | Binary::Equal => {
                let (min, max) = bounds(function, (least, most), (0, 0))?;
                (min == max).then_some(Size::of(min))?
            }
            _ => return None,
        };
        Some(self.formula(answer))
    }

    fn divide(&mut self, a: Size, b: Size) -> Option<Polynomial> {
        if b == Size::ONE {
            return Some(self.formula(a));
        }
        if !is_modest(a) || b.min <= 0 {
            return None;
        }
        let exact = a.multiple_of(b).map(Polynomial::number).or_else(|| self.formula(a).over(&self.formula(b)));
        exact.or_else(|| self.floor_quotient(&self.formula(a), b.fixed().filter(|_| a.min >= 0)?))
    }

    /// Takes the whole multiples of `divisor` out, so that `(n - 1) / 2 + 1` and `(n + 1) / 2` are one formula.
    fn floor_quotient(&mut self, dividend: &Polynomial, divisor: i64) -> Option<Polynomial> {
        let whole = dividend.map(|coefficient| coefficient.div_euclid(divisor));
        let rest = dividend.map(|coefficient| coefficient.rem_euclid(divisor));
        let (least, most) = self.bounds_of(&rest);
        if least < 0 {
            return None;
        }
        if least / divisor == most / divisor {
            return Some(whole.plus(&Polynomial::number(least / divisor)));
        }
        let of_atoms = rest.terms().filter(|(atoms, _)| !atoms.is_empty());
        let common = of_atoms.fold(divisor as u64, |common, (_, coefficient)| gcd(common, coefficient as u64)) as i64;
        let rest = rest.map(|coefficient| coefficient / common);
        let divisor = divisor / common;
        let quotient = self.nested_quotient(&rest, divisor);
        Some(whole.plus(&quotient.unwrap_or_else(|| self.atom(Binary::Div, &rest, &Polynomial::number(divisor)))))
    }

    /// `(n / a + c) / b` is `(n + a * c) / (a * b)`.
    fn nested_quotient(&mut self, dividend: &Polynomial, divisor: i64) -> Option<Polynomial> {
        let (&[atom], 1) = dividend.terms().next_back()? else { return None };
        let added = dividend.minus(&Polynomial::term(&[atom], 1)).as_number()?;
        let Count { function: Some(Binary::Div), left, right, .. } = self.table[atom as usize] else { return None };
        let [inner, first_divisor] = [left, right].map(|count| &self.entries[count as usize]);
        let is_plain = |first: &i64| *first > 0 && inner.bounds.0 >= 0 && inner.bounds.1 < MODEST;
        let first = first_divisor.formula.as_number().filter(is_plain)?;
        let both = first.checked_mul(divisor).filter(|&both| both < MODEST)?;
        self.floor_quotient(&inner.formula.plus(&Polynomial::number(first * added)), both)
    }

    fn remainder(&mut self, a: Size, b: Size) -> Option<Polynomial> {
        let divisor = b.fixed().filter(|&divisor| divisor > 0 && is_modest(a))?;
        let rest = self.formula(a).map(|coefficient| coefficient.rem_euclid(divisor));
        let (least, most) = self.bounds_of(&rest);
        (least > -MODEST && most < MODEST).then_some(())?;
        Some(if rest.as_number().is_some() {
            rest
        } else {
            self.atom(Binary::Mod, &rest, &Polynomial::number(divisor))
        })
    }

    fn root(&self, size: Size) -> Option<(u32, i64)> {
        let mut base = size.base?;
        let mut factor = size.factor;
        while let Some(&(next, times)) = self.links.get(&base) {
            base = next;
            factor = factor.checked_mul(times)?;
        }
        Some((base, factor))
    }

    /// Whether two sizes are equal, or earlier requirements make them so.
    pub fn are_unified(&self, a: Size, b: Size) -> bool {
        a == b || self.root(a).is_some_and(|root| Some(root) == self.root(b))
    }

    /// Notes that two sizes are equal in every run that begins, so that `resolved` gives one formula for both.
    pub fn unify(&mut self, a: Size, b: Size) {
        let Some((a, b)) = self.root(a).zip(self.root(b)).filter(|(a, b)| a.0 != b.0) else { return };
        // The finer base is kept, since more sizes are whole multiples of it.
        let (kept, dropped) = if (a.1, b.0) > (b.1, a.0) { (a, b) } else { (b, a) };
        if kept.1 % dropped.1 == 0 {
            let times = kept.1 / dropped.1;
            let (min, max) = self.entries[dropped.0 as usize].bounds;
            self.tighten(kept.0, min.saturating_add(times - 1).div_euclid(times), max.div_euclid(times));
            self.links.insert(dropped.0, (kept.0, times));
        }
    }

    pub fn resolved(&mut self, size: Size) -> Size {
        let Some((base, factor)) = self.root(size).filter(|_| !self.links.is_empty() && !self.sources(size).has_data)
        else {
            return size;
        };
        let base = self.size(base);
        self.combine(Binary::Mul, base, Size::of(factor)).within(size.min, size.max)
    }
}

/// Sums and differences of smaller numbers do not wrap.
const MODEST: i64 = 1 << 61;

fn is_modest(size: Size) -> bool {
    size.min > -MODEST && size.max < MODEST
}

/// None where the result could wrap, or nothing useful is known.
fn bounds(function: Binary, a: Bounds, b: Bounds) -> Option<Bounds> {
    let corners = |apply: fn(i64, i64) -> Option<i64>| {
        let values = [apply(a.0, b.0)?, apply(a.0, b.1)?, apply(a.1, b.0)?, apply(a.1, b.1)?];
        values.into_iter().min().zip(values.into_iter().max())
    };
    match function {
        Binary::Add => corners(i64::checked_add),
        Binary::Sub => corners(i64::checked_sub),
        Binary::Mul => corners(i64::checked_mul),
        Binary::Div if b.0 > 0 || b.1 < 0 => corners(i64::checked_div),
        Binary::Div if a.0 >= 0 && b.0 >= 0 => Some((0, a.1)),
        Binary::Min => corners(|a, b| Some(a.min(b))),
        Binary::Max => corners(|a, b| Some(a.max(b))),
        Binary::Less => corners(|a, b| Some((a < b).into())),
        Binary::LessEqual => corners(|a, b| Some((a <= b).into())),
        Binary::Equal if a.0 == a.1 && a == b => Some((1, 1)),
        Binary::Equal => Some((0, (a.0 <= b.1 && b.0 <= a.1).into())),
        Binary::Mod if b.0 > 0 => Some((0, b.1 - 1)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use Binary::{Add, Div, Equal, Less, LessEqual, Max, Min, Mod, Mul, Sub};
    use edge_plan::Plan;

    use super::*;

    #[test]
    fn formulas_that_are_equal_are_one() {
        let mut counts = Counts::default();
        let [n, m] = [0, 1].map(|position| counts.dimension(position, 1, 500));
        let mut with = |function, a, b| counts.combine(function, a, b);
        let end = with(Add, n, Size::of(16));
        assert_eq!(with(Sub, end, n), Size::of(16));
        assert_eq!(with(Min, end, n), n);
        assert_eq!(with(Mul, n, m), with(Mul, m, n));
        let mut halve = |size: Size| {
            let room = with(Sub, size, Size::ONE);
            let steps = with(Div, room, Size::of(2));
            with(Add, steps, Size::ONE)
        };
        let half = halve(n);
        let quarter = halve(half);
        assert_eq!(quarter, counts.steps(n, 4));
    }

    #[test]
    fn simplified_formulas_keep_their_values_and_their_bounds() {
        for case in 0..2000 {
            let mut random = fastrand::Rng::with_seed(case);
            let mut counts = Counts::default();
            let sources = [counts.dimension(0, 1, 40), counts.dimension(1, 0, 9), counts.finding(i64::MIN, i64::MAX)];
            let given = [random.i64(1..=40), random.i64(0..=9), [-3, 7, i64::MAX - 1, i64::MIN][random.usize(..4)]];
            let mut known: Vec<_> = sources.into_iter().zip(given).collect();
            for _ in 0..12 {
                let number = random.i64(-3..9);
                let a = known[random.usize(..known.len())];
                let b = if random.bool() { (Size::of(number), number) } else { known[random.usize(..known.len())] };
                let function = random.choice([Add, Sub, Mul, Div, Div, Mod, Min, Max, Less, LessEqual, Equal]).unwrap();
                known.push((counts.combine(function, a.0, b.0), function.on_integers(a.1, b.1)));
            }
            let mut values: Vec<_> = counts.table.iter().map(|count| count.initial).collect();
            values[..3].copy_from_slice(&given);
            Plan { counts: counts.table, ..Plan::default() }.derive_counts(&mut values, 0);
            for (size, wanted) in known {
                assert_eq!(size.count.map_or(size.max, |count| values[count as usize]), wanted, "case {case}");
                assert_eq!(size.base.map_or(1, |base| values[base as usize]).wrapping_mul(size.factor), wanted);
                assert!((size.min..=size.max).contains(&wanted), "case {case}");
            }
        }
    }
}
