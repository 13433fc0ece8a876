//! The positions of the largest or smallest elements along an axis: ArgMax, ArgMin and TopK.

use crate::dtype::Number;
use crate::kernel::spread;
use crate::nest::{Loop, Nest};
use crate::{Address, DType, Kernel, Layout, Outcome, Refusal, Workers};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ranking {
    pub axis: usize,
    pub smallest: bool,
    /// Whether the last of equal elements ranks first.
    pub last_wins: bool,
}

/// The output holds positions, best first; its size on the axis says how many. NaN ranks above every number.
pub struct TopK {
    ranking: Ranking,
    dtype: DType,
    /// Strides of the input, then the output.
    rows: Nest<2>,
    axis: Loop<2>,
    wanted: usize,
}

/// Sorts best first.
type Entry = (i64, i64);

impl TopK {
    pub fn new(ranking: Ranking, input: &Layout, output: &Layout) -> Result<Self, Refusal> {
        let axis = ranking.axis;
        require!(output.dtype == DType::I64 && input.agrees_off(output, axis), "the output is not a set of positions");
        require!(output.dims[axis] <= input.dims[axis], "there are fewer elements than were asked for");
        Ok(Self {
            ranking,
            dtype: input.dtype,
            rows: Nest::new(&input.dims_off(axis), [&input.strides, &output.strides]),
            axis: Loop { size: input.dims[axis], strides: [input.strides[axis], output.strides[axis]] },
            wanted: output.dims[axis],
        })
    }

    #[inline(always)]
    fn entry<T: Number>(&self, value: T, position: usize) -> Entry {
        let key = if self.dtype.is_integer() { value.to_integer() } else { i64::from(float_order(value.to_float())) };
        (
            if self.ranking.smallest { key } else { !key },
            if self.ranking.last_wins { -(position as i64) } else { position as i64 },
        )
    }

    /// # Safety
    /// The addresses start one row of the input and of the output; `scratch` has `scratch_bytes`.
    unsafe fn row<T: Number>(&self, source: *const T, target: *mut i64, scratch: Address) {
        let [from, to] = self.axis.strides;
        // SAFETY: the caller's contract; the scratch is initialised before it is viewed as a slice.
        unsafe {
            let entries =
                (0..self.axis.size).map(|position| self.entry(*source.offset(position as isize * from), position));
            if self.wanted == 1 {
                *target = entries.min().map_or(0, |best| best.1.abs());
                return;
            }
            entries.enumerate().for_each(|(position, entry)| scratch.at::<Entry>(position as isize).write(entry));
            let entries = std::slice::from_raw_parts_mut(scratch.at::<Entry>(0), self.axis.size);
            if self.wanted < entries.len() {
                entries.select_nth_unstable(self.wanted);
            }
            entries[..self.wanted].sort_unstable();
            for (place, entry) in entries[..self.wanted].iter().enumerate() {
                *target.offset(place as isize * to) = entry.1.abs();
            }
        }
    }
}

/// An integer that sorts as `value` does, with the two zeros equal and NaN last.
#[inline(always)]
pub(crate) fn float_order(value: f32) -> i32 {
    let magnitude = value.abs().to_bits() as i32;
    if value < 0.0 { -magnitude } else { magnitude }
}

impl Kernel for TopK {
    fn name(&self) -> &'static str {
        if self.wanted == 1 { "arg-extreme" } else { "top-k" }
    }

    fn scratch_bytes(&self) -> usize {
        if self.wanted == 1 { 0 } else { self.axis.size * size_of::<Entry>() }
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        spread(workers, self.rows.len() * self.wanted.min(1), 4 * self.axis.size, &|rows, scratch| {
            with_number!(self.dtype, T => for [from, to] in self.rows.walk(rows) {
                // SAFETY: `run`'s contract; tasks have separate rows.
                unsafe { self.row(inputs[0].at::<T>(from), output.at(to), scratch) };
            });
        });
        Ok(None)
    }
}
