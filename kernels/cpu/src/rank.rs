//! The positions of the largest or smallest elements along an axis: ArgMax, ArgMin and TopK.

use edge_kernels_base::nest::{Loop, Nest};
use edge_kernels_base::number::Number;
use edge_kernels_base::{Address, Kernel, Outcome, Workers, spread};
use edge_vocabulary::{DType, Layout, Ranking, Refusal};

/// The output holds positions, best first; its size on the axis says how many. NaN ranks above every number.
pub struct TopK {
    ranking: Ranking,
    dtype: DType,
    /// Strides of the input, then the output.
    rows: Nest<2>,
    axis: Loop<2>,
    wanted: usize,
}

/// Elements that are passed over together if none can be among the best.
const SPAN: usize = 32;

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
        let key = match size_of::<T>() {
            _ if self.dtype.is_integer() => value.to_integer(),
            8 => double_order(value.to_double()),
            _ => i64::from(float_order(value.to_float())),
        };
        (
            if self.ranking.smallest { key } else { !key },
            if self.ranking.last_wins { -(position as i64) } else { position as i64 },
        )
    }

    /// How many candidates are collected before all but the best `wanted` are dropped.
    fn room(&self) -> usize {
        self.axis.size.min(4 * self.wanted + SPAN) + SPAN
    }

    /// Whether no float of a span can rank before one that equals `cutoff`. It compiles to vector comparisons.
    #[inline(always)]
    fn all_lose(&self, span: &[f32; SPAN], cutoff: f32) -> bool {
        // NaN fails both comparisons, so its span is looked at.
        if self.ranking.smallest {
            span.iter().fold(true, |all, &value| all & (value > cutoff))
        } else {
            span.iter().fold(true, |all, &value| all & (value < cutoff))
        }
    }

    /// # Safety
    /// The addresses start one row of the input and of the output; `scratch` has `scratch_bytes`.
    unsafe fn row<T: Number>(&self, source: *const T, target: *mut i64, scratch: Address) {
        let Loop { size, strides: [from, to] } = self.axis;
        // SAFETY: it is called only with positions below the axis's size.
        let value = |position: usize| unsafe { *source.offset(position as isize * from) };
        if self.wanted == 1 {
            let best = (0..size).map(|position| self.entry(value(position), position)).min();
            // SAFETY: the output's row has one element.
            return unsafe { *target = best.map_or(0, |best| best.1.abs()) };
        }
        let has_float_spans = size_of::<T>() == 4 && self.dtype == DType::F32 && from == 1;
        let candidates = scratch.at::<Entry>(0);
        let mut count = 0;
        // The worst of the best so far, once that is known.
        let mut cutoff = None::<(Entry, f32)>;
        for start in (0..size).step_by(SPAN) {
            if let Some((_, cutoff)) = cutoff
                && has_float_spans
                && start + SPAN <= size
                // SAFETY: the span is adjacent floats within the row.
                && self.all_lose(unsafe { &*source.add(start).cast() }, cutoff)
            {
                continue;
            }
            for position in start..size.min(start + SPAN) {
                let entry = self.entry(value(position), position);
                // SAFETY: `count` was at most `room() - SPAN` when this span began.
                unsafe { candidates.add(count).write(entry) };
                count += usize::from(cutoff.is_none_or(|(cutoff, _)| entry < cutoff));
            }
            if count > self.room() - SPAN {
                // SAFETY: so many were written above.
                let worst = keep_best(unsafe { std::slice::from_raw_parts_mut(candidates, count) }, self.wanted);
                cutoff = Some((worst, value(worst.1.unsigned_abs() as usize).to_float()));
                count = self.wanted;
            }
        }
        // SAFETY: so many were written above, and they are at least `wanted`, which `new` found within the axis.
        let candidates = unsafe { std::slice::from_raw_parts_mut(candidates, count) };
        keep_best(candidates, self.wanted);
        candidates[..self.wanted].sort_unstable();
        for (place, entry) in candidates[..self.wanted].iter().enumerate() {
            // SAFETY: the output's row has `wanted` elements.
            unsafe { *target.offset(place as isize * to) = entry.1.abs() };
        }
    }
}

/// Moves the best to the front, and returns the worst of them.
#[inline(never)]
fn keep_best(entries: &mut [Entry], wanted: usize) -> Entry {
    *entries.select_nth_unstable(wanted - 1).1
}

/// As [`float_order`].
#[inline(always)]
fn double_order(value: f64) -> i64 {
    let magnitude = value.abs().to_bits() as i64;
    if value < 0.0 { -magnitude } else { magnitude }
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
        self.room() * size_of::<Entry>()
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
