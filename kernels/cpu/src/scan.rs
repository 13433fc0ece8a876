//! Running sums and products along one axis.

use std::ops::Range;

use edge_kernels_base::nest::{Loop, Nest, piece};
use edge_kernels_base::number::{Flag, Number};
use edge_kernels_base::{Address, Kernel, Outcome, Workers, spread};
use edge_simd::{Cpu, Simd};
use edge_vocabulary::{DType, Layout, Refusal};

/// Sums that advance side by side, so that memory is read in order and no addition waits for the one before it.
const STRIP: usize = 256;

/// With `exclusive`, each sum leaves its own element out. Reversed views give sums from the end.
pub struct CumulativeSum {
    cpu: Cpu,
    dtype: DType,
    exclusive: bool,
    multiplies: bool,
    /// Strides of the input, then the output.
    outer: Nest<2>,
    /// The innermost loop over separate sums.
    across: Loop<2>,
    axis: Loop<2>,
    /// How many sums along `across` advance together.
    strip: usize,
}

impl CumulativeSum {
    pub fn new(
        cpu: Cpu,
        axis: usize,
        exclusive: bool,
        multiplies: bool,
        input: &Layout,
        output: &Layout,
    ) -> Result<Self, Refusal> {
        require!(
            axis < input.rank() && input.dims == output.dims && input.dtype == output.dtype,
            "the operands differ"
        );
        let can_multiply = matches!(input.dtype, DType::F32 | DType::F64 | DType::I64);
        require!(can_multiply || !multiplies, "running products take float32, float64 or int64");
        let mut outer = Nest::new(&input.dims_off(axis), [&input.strides, &output.strides]);
        let across = outer.pop();
        let axis = Loop { size: input.dims[axis], strides: [input.strides[axis], output.strides[axis]] };
        let lie_side_by_side = across.strides[0].unsigned_abs() < axis.strides[0].unsigned_abs();
        let strip = if lie_side_by_side { STRIP } else { 1 };
        Ok(Self { cpu, dtype: input.dtype, exclusive, multiplies, outer, across, axis, strip })
    }

    /// # Safety
    /// The addresses start `count` sums of `T` along `across`, at most `STRIP`, which no other task has.
    unsafe fn plain<T: Number>(&self, source: Address, target: Address, count: usize, add: impl Fn(T, T) -> T) {
        let empty = T::from_integer(self.multiplies.into());
        let step = |total: &mut T, [from, to]: [isize; 2]| {
            let before = *total;
            // SAFETY: the offsets are within `axis` and `across`, which come from the two layouts.
            unsafe {
                *total = add(before, *source.at(from));
                *target.at(to) = if self.exclusive { before } else { *total };
            }
        };
        if count == 1 {
            let mut total = empty;
            for index in 0..self.axis.size {
                step(&mut total, self.axis.advance([0; 2], index));
            }
            return;
        }
        let mut totals = [empty; STRIP];
        for index in 0..self.axis.size {
            let line = self.axis.advance([0; 2], index);
            for (sum, total) in totals[..count].iter_mut().enumerate() {
                step(total, self.across.advance(line, sum));
            }
        }
    }

    /// # Safety
    /// As for `plain`, on float32 that is adjacent along `across`.
    #[inline(always)]
    unsafe fn vectors<S: Simd>(&self, s: S, source: Address, target: Address, count: usize) {
        debug_assert!(count <= STRIP);
        let mut totals = [0.0; STRIP];
        let totals = totals.as_mut_ptr();
        for index in 0..self.axis.size {
            let [from, to] = self.axis.advance([0; 2], index);
            s.for_vectors(
                count,
                #[inline(always)]
                |sum, lanes| {
                    // SAFETY: `sum + lanes` is within `count`. `STRIP` is whole vectors, so `totals` has the last one.
                    unsafe {
                        let before = s.load(totals.add(sum));
                        let total = before + s.load_up_to(source.at::<f32>(from).add(sum), lanes);
                        s.store(total, totals.add(sum));
                        s.store_up_to(
                            if self.exclusive { before } else { total },
                            target.at::<f32>(to).add(sum),
                            lanes,
                        );
                    }
                },
            );
        }
    }

    /// # Safety
    /// As for `Kernel::run`, with offsets from `outer`; no other task has these sums, which are at most `STRIP`.
    unsafe fn sums(&self, input: Address, output: Address, offsets: [isize; 2], sums: Range<usize>) {
        let [from, to] = self.across.advance(offsets, sums.start).map(|offset| offset * self.dtype.size() as isize);
        let source = input.skip(from);
        let target = output.skip(to);
        let count = sums.len();
        // SAFETY: `outer` and `across` have the operands' own strides, and `run` ends `sums` within `across`. Each
        // arm's type is as wide as `dtype`; integers wrap, so their sign does not matter.
        unsafe {
            match self.dtype {
                DType::F32 if self.multiplies => self.plain(source, target, count, |a: f32, b| a * b),
                DType::F64 if self.multiplies => self.plain(source, target, count, |a: f64, b| a * b),
                DType::I64 if self.multiplies => self.plain(source, target, count, i64::wrapping_mul),
                DType::F32 if count > 1 && self.across.strides == [1, 1] => {
                    with_simd!(self.cpu, s => self.vectors(s, source, target, count))
                }
                DType::F32 => self.plain(source, target, count, |a: f32, b| a + b),
                DType::F64 => self.plain(source, target, count, |a: f64, b| a + b),
                DType::F16 => self.plain(source, target, count, |a: half::f16, b| a + b),
                DType::Bool => {
                    self.plain(source, target, count, |a: Flag, b| Flag::from_integer(a.to_integer() | b.to_integer()))
                }
                DType::I8 | DType::U8 => self.plain(source, target, count, u8::wrapping_add),
                DType::I16 | DType::U16 => self.plain(source, target, count, u16::wrapping_add),
                DType::I32 | DType::U32 => self.plain(source, target, count, i32::wrapping_add),
                DType::I64 | DType::U64 => self.plain(source, target, count, i64::wrapping_add),
            }
        }
    }
}

impl Kernel for CumulativeSum {
    fn name(&self) -> &'static str {
        if self.multiplies { "cumulative-product" } else { "cumulative-sum" }
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        let strips = self.across.size.div_ceil(self.strip);
        let cost = 2 * self.axis.size * self.strip.min(self.across.size);
        spread(workers, self.outer.len() * strips, cost, &|items, _| {
            for item in items {
                let sums = piece(item % strips, self.strip, self.across.size);
                // SAFETY: `run`'s contract; tasks have separate strips.
                unsafe { self.sums(inputs[0], output, self.outer.offsets(item / strips), sums) };
            }
        });
        Ok(None)
    }
}
