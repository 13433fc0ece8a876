//! Greedy non-maximum suppression.

use edge_kernels_base::{Address, Fault, Kernel, Outcome, Part, ScratchLayout, Values, Workers};
use edge_simd::{Arithmetic, Cpu, Simd, Vector};
use edge_vocabulary::{DType, Layout, Refusal, Suppression};

use crate::rank::{self, float_order};

/// The inputs are boxes `[batch, boxes, 4]`, scores `[batch, classes, boxes]`, and two scalars: the overlap above
/// which a box is dropped, and the score that it must exceed. A third, an `int64`, may lower the most for each class.
/// The output is `[capacity, 3]`: batch, class and box.
pub struct Nms {
    cpu: Cpu,
    suppression: Suppression,
    boxes: Layout,
    scores: Layout,
    output: Layout,
}

/// A key that rises as the score falls, and the box's index.
type Candidate = rank::Entry;

/// What is known of one box, or of many.
#[derive(Clone, Copy)]
struct Fields<T> {
    top: T,
    left: T,
    bottom: T,
    right: T,
    area: T,
}

impl<T> Fields<T> {
    #[inline(always)]
    fn map<U>(self, function: impl Fn(T) -> U) -> Fields<U> {
        Fields {
            top: function(self.top),
            left: function(self.left),
            bottom: function(self.bottom),
            right: function(self.right),
            area: function(self.area),
        }
    }
}

impl Fields<Values<f32>> {
    /// # Safety
    /// Each field has room for more than `place` values.
    #[inline(always)]
    unsafe fn write(self, place: usize, fields: Fields<f32>) {
        // SAFETY: the caller vouches for `place`.
        unsafe {
            *self.top.run(place, 1) = fields.top;
            *self.left.run(place, 1) = fields.left;
            *self.bottom.run(place, 1) = fields.bottom;
            *self.right.run(place, 1) = fields.right;
            *self.area.run(place, 1) = fields.area;
        }
    }
}

/// Every part has room for all the boxes of one class.
struct Scratch {
    candidates: Part<Candidate>,
    kept: Fields<Part<f32>>,
    bytes: usize,
}

impl Scratch {
    fn new(boxes: usize) -> Self {
        let mut layout = ScratchLayout::default();
        let candidates = layout.take(boxes);
        let mut field = || layout.take(boxes);
        let kept = Fields { top: field(), left: field(), bottom: field(), right: field(), area: field() };
        Self { candidates, kept, bytes: layout.bytes() }
    }
}

impl Nms {
    pub fn new(cpu: Cpu, suppression: Suppression, inputs: &[Layout], output: &Layout) -> Result<Self, Refusal> {
        let ([boxes, scores, overlap, score], most @ ([] | [_])) = inputs.split_at(inputs.len().min(4)) else {
            return Err("suppression takes four or five inputs");
        };
        require!(most.iter().all(|most| most.is_dense(DType::I64, &[])), "the limit is not an int64 scalar");
        require!(
            boxes.is_float(3) && scores.is_float(3) && boxes.dims == [scores.dims[0], scores.dims[2], 4],
            "the boxes and the scores do not match"
        );
        require!(u32::try_from(boxes.dims[1]).is_ok(), "there are too many boxes");
        require!(overlap.is_float(0) && score.is_float(0), "a threshold is not a float32 scalar");
        require!(output.dtype == DType::I64 && output.rank() == 2 && output.dims[1] == 3, "the output is misshapen");
        Ok(Self { cpu, suppression, boxes: boxes.clone(), scores: scores.clone(), output: output.clone() })
    }

    /// The most scratch for this many boxes.
    pub fn scratch_for(boxes: usize) -> usize {
        Scratch::new(boxes).bytes
    }

    /// # Safety
    /// `start` is the first value of a box.
    unsafe fn fields(&self, start: *const f32) -> Fields<f32> {
        // SAFETY: `new` checked that a box has four values.
        let [a, b, c, d] = [0, 1, 2, 3].map(|field| unsafe { *start.offset(field * self.boxes.strides[2]) });
        let [top, left, bottom, right] = match self.suppression.centred {
            true => [a - c / 2.0, b - d / 2.0, a + c / 2.0, b + d / 2.0],
            false => [a.min(c), b.min(d), a.max(c), b.max(d)],
        };
        Fields { top, left, bottom, right, area: (bottom - top) * (right - left) }
    }

    /// The boxes of one class that pass the threshold, best first.
    ///
    /// # Safety
    /// `scores` starts one class's scores, and `room` holds a candidate for each box for as long as `'a`.
    unsafe fn candidates<'a>(&self, scores: *const f32, threshold: f32, room: Values<Candidate>) -> &'a [Candidate] {
        let mut count = 0;
        // SAFETY: `index` is within the scores' last axis, which `new` matched with the boxes, and `count` never passes
        // it. The slice has only what was written.
        unsafe {
            for index in 0..self.scores.dims[2] {
                let score = *scores.offset(index as isize * self.scores.strides[2]);
                if score > threshold || threshold == f32::NEG_INFINITY {
                    room.run(count, 1).write((i64::from(!float_order(score)), index as i64));
                    count += 1;
                }
            }
            let candidates = std::slice::from_raw_parts_mut(room.run(0, count), count);
            rank::sort(candidates);
            candidates
        }
    }
}

/// Whether `candidate` overlaps any of the first `count` kept boxes by more than `limit`.
///
/// # Safety
/// Each of `kept` is valid for `count` values.
#[inline(always)]
unsafe fn is_covered<S: Simd>(
    s: S,
    candidate: Fields<f32>,
    kept: Fields<Values<f32>>,
    count: usize,
    limit: f32,
) -> bool {
    let zero = s.splat(0.0);
    let mut hits = s.splat(0.0);
    s.for_vectors(
        count,
        #[inline(always)]
        |at, lanes| {
            // SAFETY: `for_vectors` keeps `at + lanes` within `count`. Spare lanes are boxes of no area, which
            // overlap nothing.
            let other = unsafe {
                kept.map(
                    #[inline(always)]
                    |field| s.load_up_to(field.run(at, lanes), lanes),
                )
            };
            let height = other.bottom.at_most(s.splat(candidate.bottom)) - other.top.at_least(s.splat(candidate.top));
            let width = other.right.at_most(s.splat(candidate.right)) - other.left.at_least(s.splat(candidate.left));
            let shared = height.at_least(zero) * width.at_least(zero);
            let overlap = shared / (other.area + s.splat(candidate.area) - shared);
            hits = Vector::select(s.splat(limit).less(overlap), shared, zero) + hits;
        },
    );
    hits.sum() > 0.0
}

impl Kernel for Nms {
    fn name(&self) -> &'static str {
        "nms"
    }

    fn scratch_bytes(&self) -> usize {
        Self::scratch_for(self.boxes.dims[1])
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        let outcome = std::sync::OnceLock::new();
        // SAFETY: `run`'s contract.
        workers.each(1, &|_, scratch| _ = outcome.set(unsafe { self.select(inputs, output, scratch) }));
        outcome.into_inner().unwrap_or(Ok(Some(0)))
    }
}

impl Nms {
    /// # Safety
    /// As for `run`.
    unsafe fn select(&self, inputs: &[Address], output: Address, scratch: Address) -> Outcome {
        let boxes = self.boxes.dims[1];
        let capacity = self.output.dims[0];
        let mut total = 0;
        let parts = Scratch::new(boxes);
        let room = parts.candidates.within(scratch);
        let kept = parts.kept.map(|field| field.within(scratch));
        // SAFETY: `new` matched the batches and the boxes of the two inputs, and found the thresholds scalars and the
        // output three wide. `count` is below the number of candidates, which is at most `boxes`, the length of each
        // part of the scratch. `total` is checked against the capacity before each row is written.
        unsafe {
            let limit = *inputs[2].at::<f32>(0);
            let threshold = *inputs[3].at::<f32>(0);
            let given_most = inputs.get(4).map_or(i64::MAX, |most| *most.at::<i64>(0));
            let most = self.suppression.most_per_class.min(given_most.max(0) as usize);
            let classes = if boxes == 0 { 0 } else { self.scores.dims[1] as isize };
            for pair in 0..self.scores.dims[0] as isize * classes {
                let batch = pair / classes;
                let class = pair % classes;
                let scores = inputs[1].at(batch * self.scores.strides[0] + class * self.scores.strides[1]);
                let mut count = 0;
                for &(_, index) in self.candidates(scores, threshold, room) {
                    if count == most {
                        break;
                    }
                    let fields = self
                        .fields(inputs[0].at(batch * self.boxes.strides[0] + index as isize * self.boxes.strides[1]));
                    if with_simd!(self.cpu, s => is_covered(s, fields, kept, count, limit)) {
                        continue;
                    }
                    if total == capacity {
                        return Err(Fault::CapacityExceeded { capacity });
                    }
                    kept.write(count, fields);
                    for (column, value) in (0..).zip([batch as i64, class as i64, index]) {
                        *output.at(total as isize * self.output.strides[0] + column * self.output.strides[1]) = value;
                    }
                    count += 1;
                    total += 1;
                }
            }
        }
        Ok(Some(total as i64))
    }
}
