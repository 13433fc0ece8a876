//! Running sums along one axis.

use crate::dtype::Number;
use crate::kernel::spread;
use crate::nest::{Loop, Nest};
use crate::{Address, DType, Kernel, Layout, Outcome, Refusal, Workers};

/// With `exclusive`, each sum leaves its own element out. Reversed views give sums from the end.
pub struct CumulativeSum {
    dtype: DType,
    exclusive: bool,
    /// Strides of the input, then the output.
    rows: Nest<2>,
    axis: Loop<2>,
}

impl CumulativeSum {
    pub fn new(axis: usize, exclusive: bool, input: &Layout, output: &Layout) -> Result<Self, Refusal> {
        require!(
            axis < input.rank() && input.dims == output.dims && input.dtype == output.dtype,
            "the operands differ"
        );
        Ok(Self {
            dtype: input.dtype,
            exclusive,
            rows: Nest::new(&input.dims_off(axis), [&input.strides, &output.strides]),
            axis: Loop { size: input.dims[axis], strides: [input.strides[axis], output.strides[axis]] },
        })
    }
}

impl Kernel for CumulativeSum {
    fn name(&self) -> &'static str {
        "cumulative-sum"
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        spread(workers, self.rows.len(), 4 * self.axis.size, &|rows, _| {
            with_number!(self.dtype, T => for offsets in self.rows.walk(rows) {
                let mut total = T::from_integer(0);
                for [from, to] in (0..self.axis.size).map(|index| self.axis.advance(offsets, index)) {
                    // SAFETY: the offset comes from the input's layout.
                    let (before, term) = (total, unsafe { *inputs[0].at::<T>(from) });
                    total = match self.dtype.is_integer() {
                        true => T::from_integer(total.to_integer().wrapping_add(term.to_integer())),
                        false => T::from_float(total.to_float() + term.to_float()),
                    };
                    // SAFETY: the offset comes from the output's layout; tasks have separate rows.
                    unsafe { *output.at(to) = if self.exclusive { before } else { total } };
                }
            });
        });
        Ok(None)
    }
}
