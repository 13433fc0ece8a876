//! A plain row-major tensor of `f64`, which the kernels' twins compute with.

use crate::{Rng, Writer, signed};

#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
}

/// Every index into a shape, in row-major order.
pub fn indices(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    (0..shape.iter().product()).map(move |mut rest: usize| {
        let mut index = shape.to_vec();
        for place in index.iter_mut().rev() {
            (*place, rest) = (rest % *place, rest / *place);
        }
        index
    })
}

impl Tensor {
    pub fn from_fn(shape: &[usize], mut value: impl FnMut(&[usize]) -> f64) -> Self {
        Self { shape: shape.to_vec(), values: indices(shape).map(|index| value(&index)).collect() }
    }

    pub fn vector(values: &[f64]) -> Self {
        Self { shape: vec![values.len()], values: values.to_vec() }
    }

    /// Values that a float holds exactly, between `-bound` and `bound`.
    pub fn random(random: &mut Rng, shape: &[usize], bound: f32) -> Self {
        let values = (0..shape.iter().product()).map(|_: usize| (bound * (2.0 * random.f32() - 1.0)).into());
        Self { shape: shape.to_vec(), values: values.collect() }
    }

    /// Broadcasts over axes of size one.
    pub fn at(&self, index: &[usize]) -> f64 {
        self.values
            [self.shape.iter().zip(index).fold(0, |at, (&size, &place)| at * size + if size > 1 { place } else { 0 })]
    }

    /// The values along an axis, through an index.
    pub fn line(&self, index: &[usize], axis: usize) -> Vec<f64> {
        (0..self.shape[axis]).map(|place| self.at(&[&index[..axis], &[place], &index[axis + 1..]].concat())).collect()
    }

    pub fn map(&self, function: impl Fn(f64) -> f64) -> Self {
        Self { shape: self.shape.clone(), values: self.values.iter().copied().map(function).collect() }
    }

    pub fn floats(&self) -> Vec<f32> {
        self.values.iter().map(|&value| value as f32).collect()
    }

    /// Adds it to a graph as a constant.
    pub fn store(&self, writer: &mut Writer) -> String {
        writer.floats(&signed(&self.shape), &self.floats())
    }

    /// No element may differ by more than `tolerance` times the larger of one and the largest expected.
    #[track_caller]
    pub fn assert_near(&self, expected: &Self, tolerance: f64, case: impl std::fmt::Debug) {
        assert_eq!(self.shape, expected.shape, "{case:?}");
        let finite = expected.values.iter().filter(|value| value.is_finite());
        let limit = tolerance * finite.fold(1.0, |most, value| value.abs().max(most));
        for (at, (&got, &wanted)) in self.values.iter().zip(&expected.values).enumerate() {
            let agrees = got == wanted || (got - wanted).abs() <= limit || (got.is_nan() && wanted.is_nan());
            assert!(agrees, "element {at} of {:?} is {got}, not {wanted}, in {case:?}", self.shape);
        }
    }
}
