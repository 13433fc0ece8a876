//! Fourier transforms in O(n log n), as small matrix products, so that they run on the tuned kernels of every device.
//!
//! Signals are `[rows, parts, length]`. The parts are the real and the imaginary one, or the real one alone.

use std::f64::consts::TAU;

use edge_plan::{Op as StepOp, Result};
use edge_vocabulary::{Binary, DType};

use super::Builder;
use crate::graph::{Constant, Op, Size, Value};

/// Up to this length, one product costs less than two and a turn between them.
const LONGEST_DIRECT: usize = 32;
/// A length with no factor up to this becomes a convolution.
const LARGEST_FACTOR: usize = 128;

/// The sign of the exponent. Neither direction scales its result.
#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Forward,
    Inverse,
}

impl Direction {
    /// The real and the imaginary part of a root of unity of this order, to a power.
    fn root(self, power: usize, order: usize) -> [f64; 2] {
        let (sine, cosine) = libm::sincos(TAU * (power % order) as f64 / order as f64);
        [cosine, if self == Self::Forward { -sine } else { sine }]
    }
}

/// The factor that the first product takes, if the length is worth splitting.
fn first_factor(length: usize) -> Option<usize> {
    let divides = |&factor: &usize| length.is_multiple_of(factor);
    let balanced = (2..=length.isqrt().min(LONGEST_DIRECT)).rfind(divides);
    balanced.or_else(|| (2..=length.isqrt().min(LARGEST_FACTOR)).find(divides)).filter(|_| length > LONGEST_DIRECT)
}

impl Builder {
    /// `[rows, 2, length]`. The length is fixed, and not zero.
    pub fn fourier(&self, signals: &Value, direction: Direction) -> Result<Value> {
        let rows = signals.shape[0];
        let parts = self.fixed(signals.shape[1])?;
        let length = self.fixed(signals.shape[2])?;
        self.check_table(length.saturating_mul(8))?;
        let spectra = match first_factor(length) {
            Some(factor) => self.split_transform(signals, factor, direction)?,
            None if length > LARGEST_FACTOR => return self.chirp_transform(signals, direction),
            None => {
                let matrix = self.transform_matrix(signals.dtype, length, parts, direction)?;
                let matrix =
                    self.reshape_to(&self.transpose(&matrix, &[2, 3, 1, 0])?, &[parts * length, 2 * length])?;
                self.precise_product(&self.reshape(signals, vec![rows, (parts * length).into()])?, &matrix)?
            }
        };
        self.reshape(&spectra, vec![rows, Size::of(2), length.into()])
    }

    /// Cooley and Tukey's step. It gives `[rows, 2, length / factor, factor]`.
    fn split_transform(&self, signals: &Value, factor: usize, direction: Direction) -> Result<Value> {
        let rows = signals.shape[0];
        let parts = self.fixed(signals.shape[1])?;
        let length = self.fixed(signals.shape[2])?;
        let rest = length / factor;
        let matrix = self.transform_matrix(signals.dtype, factor, parts, direction)?;
        let columns = self.precise_product(
            &self.reshape_to(&matrix, &[1, 2 * factor, parts * factor])?,
            &self.reshape(signals, vec![rows, (parts * factor).into(), rest.into()])?,
        )?;
        let split = vec![rows, factor.into(), Size::of(2), rest.into()];
        let twiddles = self.complex_table(signals.dtype, factor, rest, |row, at| direction.root(row * at, length))?;
        let turned = self.complex_product(&self.reshape(&columns, split.clone())?, &twiddles)?;
        let shorter = vec![self.size(Binary::Mul, rows, factor.into()), Size::of(2), rest.into()];
        let spectra = self.fourier(&self.reshape(&turned, shorter)?, direction)?;
        self.transpose(&self.reshape(&spectra, split)?, &[0, 2, 3, 1])
    }

    /// Bluestein's form: a convolution with a chirp, by transforms whose length is a power of two.
    fn chirp_transform(&self, signals: &Value, direction: Direction) -> Result<Value> {
        let dtype = signals.dtype;
        let length = self.fixed(signals.shape[2])?;
        let padded = (2 * length - 1).next_power_of_two();
        let chirp_at = |at: usize| direction.root(at * at, 2 * length);
        let chirp = self.complex_table(dtype, 1, length, |_, at| chirp_at(at))?;
        let filter = self.complex_table(DType::F64, 1, padded, |_, at| match at.min(padded - at) {
            distance if distance < length => {
                let [real, imaginary] = chirp_at(distance);
                [real / padded as f64, -imaginary / padded as f64]
            }
            _ => [0.0; 2],
        })?;
        let response = self.cast(&self.fourier(&filter, Direction::Forward)?, dtype)?;
        let chirped = self.with_length(&self.complex_product(signals, &chirp)?, 2, padded.into())?;
        let filtered = self.complex_product(&self.fourier(&chirped, Direction::Forward)?, &response)?;
        self.complex_product(&self.narrow(&self.fourier(&filtered, Direction::Inverse)?, 2, 0, length)?, &chirp)
    }

    /// Cuts an axis short, or adds zeros to it.
    pub fn with_length(&self, x: &Value, axis: usize, length: Size) -> Result<Value> {
        let mut pads = vec![[Size::ZERO; 2]; x.rank()];
        pads[axis][1] = self.size(Binary::Sub, length, x.shape[axis]);
        self.pad(x, &pads, &Constant::number(x.dtype, 0.0).into())
    }

    /// `[frequency, its part, the signal's part, time]`.
    fn transform_matrix(&self, dtype: DType, length: usize, parts: usize, direction: Direction) -> Result<Value> {
        let mut entries = Vec::new();
        for frequency in 0..length {
            for part in 0..2 {
                for from in 0..parts {
                    entries.extend((0..length).map(|time| {
                        let [real, imaginary] = direction.root(frequency * time, length);
                        [[real, -imaginary], [imaginary, real]][part][from]
                    }));
                }
            }
        }
        self.reshape_to(&self.cast(&Constant::from_doubles(&entries).into(), dtype)?, &[length, 2, parts, length])
    }

    /// `[rows, 2, length]`.
    fn complex_table(
        &self,
        dtype: DType,
        rows: usize,
        length: usize,
        entry: impl Fn(usize, usize) -> [f64; 2],
    ) -> Result<Value> {
        let entries: Vec<_> = (0..rows * length).flat_map(|at| entry(at / length, at % length)).collect();
        let table = self.cast(&Constant::from_doubles(&entries).into(), dtype)?;
        self.swap_axes(&self.reshape_to(&table, &[rows, length, 2])?, 1, 2)
    }

    /// Element by element, with a [`Self::complex_table`].
    fn complex_product(&self, x: &Value, table: &Value) -> Result<Value> {
        let parts = x.rank() - 2;
        if x.shape[parts] == Size::ONE {
            return self.mul(x, table);
        }
        let imaginary = self.narrow(table, 1, 1, 1)?;
        let crossed = self.concat(&[self.mul(&imaginary, -1.0)?, imaginary], 1)?;
        self.add(self.mul(x, self.narrow(table, 1, 0, 1)?)?, self.mul(self.reverse(x, parts)?, crossed)?)
    }

    /// A product that is never a layer, and so never runs in float16: quiet frequencies would drown.
    fn precise_product(&self, a: &Value, b: &Value) -> Result<Value> {
        let last = a.rank() - 1;
        let batch = self.common_shape(&a.shape[..last - 1], &b.shape[..last - 1])?;
        let shape = [batch, vec![a.shape[last - 1], b.shape[last]]].concat();
        self.push(Op::Step { op: StepOp::MatMul, inner: Some(last) }, [a, b], a.dtype, shape)
    }
}
