//! Sums of products of counts, in one canonical form: `n + 16 - n` is 16, and `a * b` is `b * a`.

use std::collections::BTreeMap;

/// From each product of atoms, sorted, to a coefficient that is not zero. Coefficients wrap, as counts do.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Polynomial(BTreeMap<Vec<u32>, i64>);

pub(super) fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl FromIterator<(Vec<u32>, i64)> for Polynomial {
    fn from_iter<I: IntoIterator<Item = (Vec<u32>, i64)>>(terms: I) -> Self {
        let mut sum = BTreeMap::<Vec<u32>, i64>::new();
        for (mut atoms, coefficient) in terms {
            atoms.sort_unstable();
            let total = sum.entry(atoms).or_default();
            *total = total.wrapping_add(coefficient);
        }
        sum.retain(|_, coefficient| *coefficient != 0);
        Self(sum)
    }
}

impl Polynomial {
    pub fn term(atoms: &[u32], coefficient: i64) -> Self {
        [(atoms.to_vec(), coefficient)].into_iter().collect()
    }

    pub fn number(value: i64) -> Self {
        Self::term(&[], value)
    }

    /// The one without atoms comes first.
    pub fn terms(&self) -> impl DoubleEndedIterator<Item = (&[u32], i64)> + Clone {
        self.0.iter().map(|(atoms, &coefficient)| (&atoms[..], coefficient))
    }

    pub fn as_number(&self) -> Option<i64> {
        self.terms().try_fold(0, |_, (atoms, value)| atoms.is_empty().then_some(value))
    }

    /// A larger one is not worth its time, and repeated squaring would make it any size.
    pub fn is_small(&self) -> bool {
        self.0.len() <= 16 && self.0.keys().all(|atoms| atoms.len() <= 8)
    }

    pub fn map(&self, change: impl Fn(i64) -> i64) -> Self {
        self.terms().map(|(atoms, coefficient)| (atoms.to_vec(), change(coefficient))).collect()
    }

    pub fn plus(&self, other: &Self) -> Self {
        self.0.clone().into_iter().chain(other.0.clone()).collect()
    }

    pub fn minus(&self, other: &Self) -> Self {
        self.plus(&other.map(i64::wrapping_neg))
    }

    pub fn times(&self, other: &Self) -> Self {
        let pairs = self.terms().flat_map(|own| other.terms().map(move |other| (own, other)));
        pairs.map(|(own, other)| ([own.0, other.0].concat(), own.1.wrapping_mul(other.1))).collect()
    }

    /// The largest number that divides every coefficient.
    pub fn content(&self) -> i64 {
        self.terms().fold(0, |common, (_, coefficient)| gcd(common, coefficient.unsigned_abs())).try_into().unwrap_or(1)
    }

    /// The quotient by a single term, if that leaves nothing over.
    pub fn over(&self, divisor: &Self) -> Option<Self> {
        let [(cancelled, number)] = divisor.terms().collect::<Vec<_>>()[..] else { return None };
        let divide = |(atoms, coefficient): (&[u32], i64)| {
            let mut atoms = atoms.to_vec();
            for atom in cancelled {
                atoms.remove(atoms.iter().position(|own| own == atom)?);
            }
            (coefficient.checked_rem(number)? == 0).then(|| (atoms, coefficient / number))
        };
        self.terms().map(divide).collect()
    }
}
