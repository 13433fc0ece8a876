//! Layer and root-mean-square normalisation over the last axis.

use std::ops::Range;

use edge_kernels_base::nest::Nest;
use edge_kernels_base::{Address, Kernel, Outcome, Values, Workers, spread};
use edge_simd::{Arithmetic, Cpu, Simd, Vector};
use edge_vocabulary::{DType, Layout, Refusal};

/// The inputs are the data, which may be the output itself, then a scale and a bias along the last axis.
pub struct Normalize {
    cpu: Cpu,
    epsilon: f32,
    centred: bool,
    rows: Nest<2>,
    length: usize,
}

impl Normalize {
    /// `centred` subtracts the mean first.
    pub fn new(cpu: Cpu, epsilon: f32, centred: bool, inputs: &[Layout], output: &Layout) -> Result<Self, Refusal> {
        let ([input, scale, bias], Some(axis)) = (inputs, output.rank().checked_sub(1)) else {
            return Err("a normalisation takes data, a scale and a bias");
        };
        let length = output.dims[axis];
        require!(
            [input, output].iter().all(|layout| layout.is_float(axis + 1) && layout.is_unit(axis))
                && input.dims == output.dims
                && [scale, bias].iter().all(|layout| layout.is_dense(DType::F32, &[length])),
            "the operands of a normalisation are misshapen"
        );
        let rows = Nest::new(&output.dims_off(axis), [&output.strides, &input.strides]);
        Ok(Self { cpu, epsilon, centred, rows, length })
    }

    /// # Safety
    /// As for `Kernel::run`, and no other task has these rows.
    #[inline(always)]
    unsafe fn rows<S: Simd>(&self, s: S, inputs: &[Address], output: Address, rows: Range<usize>) {
        let scale = Values::new(inputs[1], self.length);
        let bias = Values::new(inputs[2], self.length);
        for [to, from] in self.rows.walk(rows) {
            // SAFETY: the nest has the operands' own strides. `new` found each row adjacent, and the scale and the bias
            // as long as one.
            unsafe { self.row(s, inputs[0].at(from), scale, bias, output.at(to)) };
        }
    }

    /// # Safety
    /// Every address is valid for one row.
    #[inline(always)]
    unsafe fn row<S: Simd>(&self, s: S, source: *const f32, scale: Values<f32>, bias: Values<f32>, target: *mut f32) {
        let zero = s.splat(0.0);
        let length = self.length as f32;
        let mut sum = zero;
        let mut squares = zero;
        // SAFETY: `for_vectors` keeps `at + count` within the row's length.
        unsafe {
            if self.centred {
                s.for_vectors(
                    self.length,
                    #[inline(always)]
                    |at, count| sum = sum + s.load_up_to(source.add(at), count),
                );
            }
            let mean = s.splat(sum.sum() / length);
            s.for_vectors(
                self.length,
                #[inline(always)]
                |at, count| {
                    let deviation = s.keep_first(s.load_up_to(source.add(at), count) - mean, count, zero);
                    squares = deviation.mul_add(deviation, squares);
                },
            );
            let factor = s.splat(1.0 / (squares.sum() / length + self.epsilon).sqrt());
            s.for_vectors(
                self.length,
                #[inline(always)]
                |at, count| {
                    let unit = (s.load_up_to(source.add(at), count) - mean) * factor;
                    let scale = s.load_up_to(scale.run(at, count), count);
                    let value = unit.mul_add(scale, s.load_up_to(bias.run(at, count), count));
                    s.store_up_to(value, target.add(at), count);
                },
            );
        }
    }
}

impl Kernel for Normalize {
    fn name(&self) -> &'static str {
        if self.centred { "layer-norm" } else { "rms-norm" }
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        spread(workers, self.rows.len(), 2 * self.length, &|rows, _| {
            // SAFETY: `run`'s contract; tasks have separate rows.
            unsafe { with_simd!(self.cpu, s => self.rows(s, inputs, output, rows)) };
        });
        Ok(None)
    }
}
