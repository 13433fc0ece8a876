//! Softmax and its logarithm along one axis.

use std::ops::Range;

use edge_kernels_base::nest::{Loop, Nest, piece};
use edge_kernels_base::{Address, Kernel, Outcome, Workers, spread};
use edge_simd::{Arithmetic, Cpu, Simd, Vector, math};
use edge_vocabulary::{Layout, Refusal};

/// Independent softmaxes that are computed side by side when the axis is not the innermost.
const STRIP: usize = 256;

/// The input and the output, which may be the same view, have the same innermost axis.
pub struct Softmax {
    cpu: Cpu,
    logarithmic: bool,
    /// Strides of the output, then the input.
    outer: Nest<2>,
    axis: Loop<2>,
    /// The adjacent loop, unless that is the axis.
    across: Option<usize>,
}

impl Softmax {
    pub fn new(cpu: Cpu, axis: usize, logarithmic: bool, input: &Layout, output: &Layout) -> Result<Self, Refusal> {
        let rank = output.rank();
        require!(
            axis < rank && input.is_float(rank) && output.is_float(rank) && input.dims == output.dims,
            "the shapes differ"
        );
        let mut outer = Nest::new(&output.dims_off(axis), [&output.strides, &input.strides]);
        let mut across = None;
        if !(input.is_unit(axis) && output.is_unit(axis)) {
            // A size that depends on the data may have shrunk the adjacent loop to nothing.
            across = Some(outer.take(|each| each.strides == [1, 1]).map_or(1, |each| each.size));
        }
        let axis = Loop { size: input.dims[axis], strides: [output.strides[axis], input.strides[axis]] };
        Ok(Self { cpu, logarithmic, outer, axis, across })
    }

    fn width(&self) -> usize {
        self.across.unwrap_or(1)
    }

    /// # Safety
    /// As for `Kernel::run`, and no other task has these strips.
    #[inline(always)]
    unsafe fn strips<S: Simd>(&self, s: S, input: Address, output: Address, items: Range<usize>) {
        let width = self.width();
        let strips = width.div_ceil(STRIP);
        for item in items {
            let [to, from] = self.outer.offsets(item / strips);
            let strip = piece(item % strips, STRIP, width);
            let source = input.at(from + strip.start as isize);
            let target = output.at(to + strip.start as isize);
            // SAFETY: `new` found the axis adjacent in both operands, or else a loop of `width` that is. `piece` ends
            // the strip within that loop, after `STRIP` at most.
            unsafe {
                match self.across {
                    None => self.along(s, source, target),
                    Some(_) => self.side_by_side(s, source, target, strip.len()),
                }
            }
        }
    }

    /// # Safety
    /// Both addresses are valid for the axis, whose elements are adjacent.
    #[inline(always)]
    unsafe fn along<S: Simd>(&self, s: S, source: *const f32, target: *mut f32) {
        let size = self.axis.size;
        let zero = s.splat(0.0);
        let lowest = s.splat(f32::NEG_INFINITY);
        let mut peak = lowest;
        let mut total = zero;
        // SAFETY: `for_vectors` keeps `at + count` within the axis's size.
        unsafe {
            s.for_vectors(
                size,
                #[inline(always)]
                |at, count| {
                    peak = peak.at_least(s.keep_first(s.load_up_to(source.add(at), count), count, lowest));
                },
            );
            let peak = s.splat(peak.fold(
                #[inline(always)]
                |a, b| a.at_least(b),
            ));
            s.for_vectors(
                size,
                #[inline(always)]
                |at, count| {
                    let shifted = s.load_up_to(source.add(at), count) - peak;
                    let power = math::exp(s, shifted);
                    total = total + s.keep_first(power, count, zero);
                    s.store_up_to(if self.logarithmic { shifted } else { power }, target.add(at), count);
                },
            );
            let (scale, shift) = self.normaliser(s, s.splat(total.sum()));
            s.for_vectors(
                size,
                #[inline(always)]
                |at, count| {
                    s.store_up_to(s.load_up_to(target.add(at), count).mul_add(scale, shift), target.add(at), count);
                },
            );
        }
    }

    /// # Safety
    /// Both addresses are valid for `width` adjacent values, at most `STRIP`, at each position on the axis.
    #[inline(always)]
    unsafe fn side_by_side<S: Simd>(&self, s: S, source: *const f32, target: *mut f32, width: usize) {
        debug_assert!(width <= STRIP);
        let mut peaks = [f32::NEG_INFINITY; STRIP];
        let mut totals = [0f32; STRIP];
        let peaks = peaks.as_mut_ptr();
        let totals = totals.as_mut_ptr();
        let rows = (0..self.axis.size).map(|index| self.axis.advance([0, 0], index));
        // SAFETY: `rows` are positions on the axis, and `for_vectors` keeps `at + count` within `width`. `STRIP` is a
        // whole number of vectors, so `peaks` and `totals` have all of the last one.
        unsafe {
            for [_, from] in rows.clone() {
                s.for_vectors(
                    width,
                    #[inline(always)]
                    |at, count| {
                        s.store(
                            s.load(peaks.add(at)).at_least(s.load_up_to(source.offset(from).add(at), count)),
                            peaks.add(at),
                        );
                    },
                );
            }
            for [to, from] in rows.clone() {
                s.for_vectors(
                    width,
                    #[inline(always)]
                    |at, count| {
                        let shifted = s.load_up_to(source.offset(from).add(at), count) - s.load(peaks.add(at));
                        let power = math::exp(s, shifted);
                        s.store(s.load(totals.add(at)) + power, totals.add(at));
                        s.store_up_to(if self.logarithmic { shifted } else { power }, target.offset(to).add(at), count);
                    },
                );
            }
            let scales = totals;
            let shifts = peaks;
            for at in (0..width).step_by(S::LANES) {
                let (scale, shift) = self.normaliser(s, s.load(totals.add(at)));
                s.store(scale, scales.add(at));
                s.store(shift, shifts.add(at));
            }
            for [to, _] in rows {
                s.for_vectors(
                    width,
                    #[inline(always)]
                    |at, count| {
                        let address = target.offset(to).add(at);
                        let scale = s.load(scales.add(at));
                        let shift = s.load(shifts.add(at));
                        s.store_up_to(s.load_up_to(address, count).mul_add(scale, shift), address, count);
                    },
                );
            }
        }
    }

    /// The scale and shift that finish a row whose powers add up to `total`.
    #[inline(always)]
    fn normaliser<S: Simd>(&self, s: S, total: S::Vector) -> (S::Vector, S::Vector) {
        match self.logarithmic {
            true => (s.splat(1.0), math::negate(s, math::ln(s, total))),
            false => (s.splat(1.0) / total, s.splat(0.0)),
        }
    }
}

impl Kernel for Softmax {
    fn name(&self) -> &'static str {
        "softmax"
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        let width = self.width();
        let strips = width.div_ceil(STRIP);
        spread(workers, self.outer.len() * strips, 3 * width.min(STRIP) * self.axis.size, &|items, _| {
            // SAFETY: `run`'s contract; tasks have separate strips.
            unsafe { with_simd!(self.cpu, s => self.strips(s, inputs[0], output, items)) };
        });
        Ok(None)
    }
}
