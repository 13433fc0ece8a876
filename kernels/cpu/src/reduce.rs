//! Sums, means, extremes and products over any set of axes.

use std::ops::Range;

use edge_kernels_base::nest::{Loop, Nest, piece};
use edge_kernels_base::number::Number;
use edge_kernels_base::{Address, Kernel, Outcome, Workers, spread};
use edge_simd::narrow::{Bytes, Halves};
use edge_simd::{Cpu, Lanes, Simd, Vector};
use edge_vocabulary::{DType, Dims, Layout, Reduction, Refusal};

/// Outputs that are accumulated side by side.
const STRIP: usize = 256;
/// Terms combined among themselves before they join the total, which keeps long sums accurate.
const GROUP: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Method {
    /// Neighbouring lanes belong to neighbouring outputs.
    Across,
    /// Neighbouring lanes belong to one output.
    Along,
    Scalar,
}

/// The output has the input's rank, with size one on the reduced axes. It has the input's type too, or is float32
/// for an input of float16 or uint8.
pub struct Reduce {
    cpu: Cpu,
    reduction: Reduction,
    /// The input's.
    dtype: DType,
    gives_floats: bool,
    method: Method,
    /// Strides of the input, then the output.
    kept: Nest<2>,
    kept_inner: Loop<2>,
    reduced: Nest<1>,
    reduced_inner: Loop<1>,
}

/// Terms that are widened at once.
const WIDENED: usize = 16;

type Widen<W> = unsafe fn(Address, isize, isize, &mut [W]);

trait Wide {
    fn of(value: impl Number) -> Self;
}

impl Wide for f64 {
    fn of(value: impl Number) -> Self {
        value.to_double()
    }
}

impl Wide for i64 {
    fn of(value: impl Number) -> Self {
        value.to_integer()
    }
}

/// # Safety
/// From `first` places after `source` on, there is an element for each of `terms`, and they lie `stride` apart.
unsafe fn widen<T: Number, W: Wide>(source: Address, first: isize, stride: isize, terms: &mut [W]) {
    for (index, term) in (0..).zip(terms) {
        // SAFETY: `index` is below the number of terms.
        *term = W::of(unsafe { *source.at::<T>(first + index * stride) });
    }
}

impl Reduce {
    pub fn new(cpu: Cpu, reduction: Reduction, input: &Layout, output: &Layout) -> Result<Self, Refusal> {
        let gives_floats = output.dtype == DType::F32 && matches!(input.dtype, DType::F32 | DType::F16 | DType::U8);
        require!(
            gives_floats || (input.dtype == output.dtype && input.dtype != DType::F16),
            "the types do not suit a reduction"
        );
        require!(output.broadcast(&input.dims).is_some(), "the output is not a reduction of the input");
        let reduced_dims: Dims =
            input.dims.iter().zip(&output.dims).map(|(&from, &to)| if to == 1 { from } else { 1 }).collect();
        let mut kept = Nest::new(&output.dims, [&input.strides, &output.strides]);
        let mut reduced = Nest::new(&reduced_dims, [&input.strides]);
        let kept_inner = kept.pop();
        let reduced_inner = reduced.pop();
        let method = match (kept_inner.strides[0], reduced_inner.strides[0]) {
            (1, _) if gives_floats => Method::Across,
            (_, 1) if gives_floats => Method::Along,
            _ => Method::Scalar,
        };
        Ok(Self { cpu, reduction, dtype: input.dtype, gives_floats, method, kept, kept_inner, reduced, reduced_inner })
    }

    fn terms(&self) -> usize {
        self.reduced.len() * self.reduced_inner.size
    }

    fn identity(&self) -> f32 {
        match self.reduction {
            Reduction::Sum | Reduction::Mean => 0.0,
            Reduction::Max => f32::NEG_INFINITY,
            Reduction::Min => f32::INFINITY,
            Reduction::Product => 1.0,
        }
    }

    /// Reduces `totals.len()` outputs along `kept_inner`, a vector at a time.
    ///
    /// # Safety
    /// Those outputs exist, and the first term of the first is at `from` in `input`. The method is not `Scalar`.
    unsafe fn vectors(&self, input: Address, from: isize, totals: &mut [f32]) {
        let Loop { size, strides: [stride] } = self.reduced_inner;
        // SAFETY: the caller's contract; `offset` and each group of terms stay within the input's reduced axes.
        unsafe {
            if self.method == Method::Along {
                self.add_terms(input, from, size, totals);
            } else {
                totals.fill(self.identity());
                for [offset] in self.reduced.walk_all() {
                    for terms in (0..size.div_ceil(GROUP)).map(|group| piece(group, GROUP, size)) {
                        self.add_terms(input, from + offset + terms.start as isize * stride, terms.len(), totals);
                    }
                }
            }
        }
        let divisor = self.divisor() as f32;
        for total in totals {
            *total /= divisor;
        }
    }

    /// Across, it adds so many terms of one line to the totals. Along, it sets them from all lines of that length.
    ///
    /// # Safety
    /// As for `vectors`, and the terms exist.
    #[inline(never)]
    unsafe fn add_terms(&self, input: Address, from: isize, terms: usize, totals: &mut [f32]) {
        // SAFETY: the caller's contract; `new` leaves every other type to `Method::Scalar`.
        with_simd!(self.cpu, s => unsafe {
            match self.dtype {
                DType::F32 => self.loading(s, s, input.at(from), terms, totals),
                DType::F16 => self.loading(s, Halves(s), input.at(from), terms, totals),
                _ => self.loading(s, Bytes(s, 0), input.at(from), terms, totals),
            }
        })
    }

    /// # Safety
    /// As for `add_terms`. `source` is that first term, and `l` loads the input's type.
    #[inline(always)]
    unsafe fn loading<S: Simd, L: Lanes<Vector = S::Vector>>(
        &self,
        s: S,
        l: L,
        source: *const L::Element,
        terms: usize,
        totals: &mut [f32],
    ) {
        // SAFETY: the caller's contract.
        unsafe {
            match self.reduction {
                Reduction::Sum | Reduction::Mean => self.combining(
                    s,
                    l,
                    source,
                    terms,
                    totals,
                    #[inline(always)]
                    |a, b| a + b,
                ),
                Reduction::Product => self.combining(
                    s,
                    l,
                    source,
                    terms,
                    totals,
                    #[inline(always)]
                    |a, b| a * b,
                ),
                Reduction::Max => self.combining(
                    s,
                    l,
                    source,
                    terms,
                    totals,
                    #[inline(always)]
                    |a, b| a.maximum(b),
                ),
                Reduction::Min => self.combining(
                    s,
                    l,
                    source,
                    terms,
                    totals,
                    #[inline(always)]
                    |a, b| a.minimum(b),
                ),
            }
        }
    }

    /// # Safety
    /// As for `loading`.
    #[inline(always)]
    unsafe fn combining<S: Simd, L: Lanes<Vector = S::Vector>>(
        &self,
        s: S,
        l: L,
        source: *const L::Element,
        terms: usize,
        totals: &mut [f32],
        combine: impl Fn(S::Vector, S::Vector) -> S::Vector + Copy,
    ) {
        let identity = s.splat(self.identity());
        let [stride] = self.reduced_inner.strides;
        if self.method == Method::Across {
            return s.for_vectors(
                totals.len(),
                #[inline(always)]
                |start, count| {
                    let mut part = identity;
                    // SAFETY: the caller has the terms. `new` chose `Across` because outputs are adjacent in the input,
                    // and `start + count` is within `totals`.
                    unsafe {
                        for term in 0..terms {
                            part = combine(part, l.load_up_to(source.offset(term as isize * stride).add(start), count));
                        }
                        let total = totals.as_mut_ptr().add(start);
                        s.store_up_to(combine(s.load_up_to(total, count), part), total, count);
                    }
                },
            );
        }
        let lines = self.reduced.len();
        let group_size = GROUP * S::LANES;
        for (index, result) in totals.iter_mut().enumerate() {
            let mut total = identity;
            for line in 0..lines {
                let [offset] = self.reduced.offsets(line);
                let start = source.wrapping_offset(offset + index as isize * self.kept_inner.strides[0]);
                for group in (0..terms).step_by(group_size) {
                    let mut part = identity;
                    s.for_vectors(
                        group_size.min(terms - group),
                        #[inline(always)]
                        |term, count| {
                            // SAFETY: `start` begins a line of one of the caller's outputs. `new` chose `Along` because
                            // its terms are adjacent, and `group + term + count` is within them.
                            let values = unsafe { l.load_up_to(start.add(group + term), count) };
                            part = combine(part, s.keep_first(values, count, identity));
                        },
                    );
                    total = combine(total, part);
                }
            }
            *result = total.fold(combine);
        }
    }

    /// Adds one output's terms, which are widened a few at a time so that all types share this loop.
    ///
    /// # Safety
    /// `source` is the first term of one output, and `widen` reads the input's type.
    #[inline(always)]
    unsafe fn fold<W: Copy + Default>(
        &self,
        source: Address,
        widen: Widen<W>,
        mut total: W,
        add: impl Fn(W, W) -> W,
    ) -> W {
        let Loop { size, strides: [stride] } = self.reduced_inner;
        let mut buffer = [W::default(); WIDENED];
        for [offset] in self.reduced.walk_all() {
            for terms in (0..size.div_ceil(WIDENED)).map(|index| piece(index, WIDENED, size)) {
                let buffer = &mut buffer[..terms.len()];
                // SAFETY: the line and the terms are within `reduced` and `reduced_inner`, which `new` made from the
                // input's own sizes and strides.
                unsafe { widen(source, offset + terms.start as isize * stride, stride, buffer) };
                total = buffer.iter().copied().fold(total, &add);
            }
        }
        total
    }

    /// # Safety
    /// `source` is the first term of one output.
    unsafe fn float(&self, source: Address) -> f64 {
        let add = |a: f64, b: f64| match self.reduction {
            Reduction::Sum | Reduction::Mean => a + b,
            Reduction::Product => a * b,
            Reduction::Max if b > a || b.is_nan() => b,
            Reduction::Min if b < a || b.is_nan() => b,
            Reduction::Max | Reduction::Min => a,
        };
        let widen: Widen<f64> = match self.dtype {
            DType::F32 => widen::<f32, f64>,
            DType::F16 => widen::<half::f16, f64>,
            DType::U8 => widen::<u8, f64>,
            _ => widen::<f64, f64>,
        };
        // SAFETY: the caller's contract; `new` lets only these four types give floats.
        let total = unsafe { self.fold(source, widen, f64::from(self.identity()), add) };
        total / self.divisor() as f64
    }

    /// # Safety
    /// As for `float`.
    unsafe fn integer(&self, source: Address) -> i64 {
        let (lowest, highest) = self.dtype.limits();
        let widen: Widen<i64> = with_number!(self.dtype, T => widen::<T, i64>);
        // SAFETY: the caller's contract.
        unsafe {
            match self.reduction {
                Reduction::Sum | Reduction::Mean => {
                    self.fold(source, widen, 0, i64::wrapping_add) / self.divisor().max(1) as i64
                }
                Reduction::Product => self.fold(source, widen, 1, i64::wrapping_mul),
                Reduction::Max => self.fold(source, widen, lowest, i64::max),
                Reduction::Min => self.fold(source, widen, highest, i64::min),
            }
        }
    }

    fn divisor(&self) -> usize {
        if self.reduction == Reduction::Mean { self.terms() } else { 1 }
    }

    /// # Safety
    /// As for `run`, with offsets from `kept`; the strip is within `kept_inner`, and no other task has it.
    unsafe fn strip(&self, input: Address, output: Address, offsets: [isize; 2], strip: Range<usize>) {
        let [from, to] = self.kept_inner.advance(offsets, strip.start);
        // SAFETY: `kept` and `kept_inner` have both operands' own strides, and every index is within the strip. Each
        // arm has the pair of types that `new` allowed.
        unsafe {
            if self.method == Method::Scalar {
                for index in 0..strip.len() {
                    let [from, to] = self.kept_inner.advance([from, to], index);
                    let source = input.skip(from * self.dtype.size() as isize);
                    match self.dtype {
                        _ if self.gives_floats => *output.at(to) = self.float(source) as f32,
                        DType::F64 => *output.at(to) = self.float(source),
                        dtype => {
                            let result = self.integer(source);
                            with_number!(dtype, T => *output.at(to) = T::from_integer(result));
                        }
                    }
                }
                return;
            }
            let mut totals = [0.0; STRIP];
            let totals = &mut totals[..strip.len()];
            self.vectors(input, from, totals);
            for (index, &total) in totals.iter().enumerate() {
                *output.at::<f32>(to + index as isize * self.kept_inner.strides[1]) = total;
            }
        }
    }
}

impl Kernel for Reduce {
    fn name(&self) -> &'static str {
        if self.method == Method::Scalar { "reduce-scalar" } else { "reduce" }
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        let size = self.kept_inner.size;
        let strips = size.div_ceil(STRIP);
        let cost = size.min(STRIP).saturating_mul(self.terms()) / 2;
        spread(workers, self.kept.len() * strips, cost, &|items, _| {
            for item in items {
                // SAFETY: `run`'s contract; `piece` ends a strip within `kept_inner`, and tasks have separate strips.
                unsafe {
                    self.strip(inputs[0], output, self.kept.offsets(item / strips), piece(item % strips, STRIP, size))
                };
            }
        });
        Ok(None)
    }
}
