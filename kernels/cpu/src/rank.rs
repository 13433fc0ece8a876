//! The positions of the largest or smallest elements along an axis: ArgMax, ArgMin and TopK.

use edge_kernels_base::nest::{Loop, Nest};
use edge_kernels_base::number::Number;
use edge_kernels_base::{Address, Kernel, Outcome, Part, ScratchLayout, Values, Workers, spread};
use edge_vocabulary::{DType, Layout, Ranking, Refusal};

/// The output holds positions, best first; its size on the axis says how many. NaN ranks above every number.
pub struct TopK {
    ranking: Ranking,
    dtype: DType,
    /// Strides of the input, then the output.
    rows: Nest<2>,
    axis: Loop<2>,
    wanted: usize,
    scratch: Scratch,
}

/// Elements that are passed over together if none can be among the best.
const SPAN: usize = 32;

/// Sorts best first: by the value's key, then by the position, which is negated if the last of equals wins.
pub(crate) type Entry = (i64, i64);

#[inline(always)]
fn position_of((_, position): Entry) -> i64 {
    position.abs()
}

/// The worst of the best so far.
#[derive(Clone, Copy)]
struct Cutoff {
    entry: Entry,
    value: f32,
}

struct Scratch {
    /// Above this many candidates, all but the best are dropped.
    most_candidates: usize,
    /// Has room for one more span.
    candidates: Part<Entry>,
    bytes: usize,
}

impl Scratch {
    fn new(size: usize, wanted: usize) -> Self {
        let most_candidates = size.min(4 * wanted + SPAN);
        let mut layout = ScratchLayout::default();
        Self { most_candidates, candidates: layout.take(most_candidates + SPAN), bytes: layout.bytes() }
    }
}

impl TopK {
    /// For choosing at most so many, from any number.
    pub fn scratch_bound(wanted: usize) -> usize {
        Scratch::new(usize::MAX, wanted).bytes
    }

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
            scratch: Scratch::new(input.dims[axis], output.dims[axis]),
        })
    }

    #[inline(always)]
    fn entry(&self, key: i64, position: usize) -> Entry {
        (
            if self.ranking.smallest { key } else { !key },
            if self.ranking.last_wins { -(position as i64) } else { position as i64 },
        )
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
    /// The addresses start one row of the input and of the output, and `candidates` is this worker's. `key` reads
    /// the input's type, so many elements from an address.
    unsafe fn row(
        &self,
        source: Address,
        key: impl Fn(Address, isize) -> i64,
        target: *mut i64,
        candidates: Values<Entry>,
    ) {
        let Loop { size, strides: [from, _] } = self.axis;
        let entry = |position: usize| self.entry(key(source, position as isize * from), position);
        if self.wanted == 1 {
            let best = (0..size).map(entry).min();
            // SAFETY: the output's row has one element.
            return unsafe { *target = best.map_or(0, position_of) };
        }
        let has_float_spans = self.dtype == DType::F32 && from == 1;
        let mut count = 0;
        let mut cutoff = None::<Cutoff>;
        for start in (0..size).step_by(SPAN) {
            if let Some(cutoff) = cutoff
                && has_float_spans
                && start + SPAN <= size
                // SAFETY: the two conditions above make the span adjacent floats within the row.
                && self.all_lose(unsafe { &*source.at::<f32>(start as isize).cast() }, cutoff.value)
            {
                continue;
            }
            for position in start..size.min(start + SPAN) {
                let entry = entry(position);
                // SAFETY: `count` was at most `most_candidates` when this span began, and a span more fits.
                unsafe { candidates.run(count, 1).write(entry) };
                count += usize::from(cutoff.is_none_or(|cutoff| entry < cutoff.entry));
            }
            if count > self.scratch.most_candidates {
                // SAFETY: so many were written above.
                let worst =
                    keep_best(unsafe { std::slice::from_raw_parts_mut(candidates.run(0, count), count) }, self.wanted);
                // SAFETY: an entry's position lies within the row, which is read only if it has adjacent floats.
                let value = if has_float_spans { unsafe { *source.at(position_of(worst) as isize) } } else { 0.0 };
                cutoff = Some(Cutoff { entry: worst, value });
                count = self.wanted;
            }
        }
        // SAFETY: so many were written above, and they are at least `wanted`, which `new` found within the axis.
        let candidates = unsafe { std::slice::from_raw_parts_mut(candidates.run(0, count), count) };
        // SAFETY: the caller's contract.
        unsafe { self.store_best(candidates, target) };
    }

    /// # Safety
    /// `target` starts one row of the output.
    #[inline(never)]
    unsafe fn store_best(&self, candidates: &mut [Entry], target: *mut i64) {
        keep_best(candidates, self.wanted);
        sort(&mut candidates[..self.wanted]);
        for (place, &entry) in candidates[..self.wanted].iter().enumerate() {
            // SAFETY: the output's row has `wanted` elements.
            unsafe { *target.offset(place as isize * self.axis.strides[1]) = position_of(entry) };
        }
    }
}

/// A sort is several kilobytes of code for each type, so NMS shares this one.
#[inline(never)]
pub(crate) fn sort(entries: &mut [Entry]) {
    entries.sort_unstable();
}

/// Moves the best to the front, and returns the worst of them.
#[inline(never)]
fn keep_best(entries: &mut [Entry], wanted: usize) -> Entry {
    *entries.select_nth_unstable(wanted - 1).1
}

/// An integer that sorts as the element does.
///
/// # Safety
/// There is such an element, `offset` places from `start`, and `dtype` is its type.
#[inline(always)]
unsafe fn key<T: Number>(dtype: DType, start: Address, offset: isize) -> i64 {
    // SAFETY: the caller's contract.
    let value = unsafe { *start.at::<T>(offset) };
    match size_of::<T>() {
        _ if dtype.is_integer() => value.to_integer(),
        8 => double_order(value.to_double()),
        _ => i64::from(float_order(value.to_float())),
    }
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
        self.scratch.bytes
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        spread(workers, self.rows.len() * self.wanted.min(1), 4 * self.axis.size, &|rows, scratch| {
            let candidates = self.scratch.candidates.within(scratch);
            let dtype = self.dtype;
            for [from, to] in self.rows.walk(rows) {
                let source = inputs[0].skip(from * dtype.size() as isize);
                let target = output.at(to);
                // SAFETY: `run`'s contract; tasks have separate rows. The nest has the operands' own strides, and `new`
                // found that they agree off the axis.
                unsafe {
                    match dtype {
                        DType::F32 => {
                            self.row(source, |start, at| key::<f32>(DType::F32, start, at), target, candidates)
                        }
                        DType::U8 => self.row(source, |start, at| key::<u8>(DType::U8, start, at), target, candidates),
                        // Scores seldom have these types, so they share their code.
                        _ => self.row(
                            source,
                            |start, at| with_number!(dtype, T => key::<T>(dtype, start, at)),
                            target,
                            candidates,
                        ),
                    }
                }
            }
        });
        Ok(None)
    }
}
