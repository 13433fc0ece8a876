//! Greedy non-maximum suppression.

use edge_kernels_base::{Address, Fault, Kernel, Outcome, Workers};
use edge_simd::{Arithmetic, Cpu, MAX_LANES, Simd, Vector};
use edge_vocabulary::{DType, Layout, Refusal, Suppression};

use crate::rank::float_order;

/// The inputs are boxes `[batch, boxes, 4]`, scores `[batch, classes, boxes]`, and two scalars: the overlap above
/// which a box is dropped, and the score that it must exceed. The output is `[capacity, 3]`: batch, class and box.
pub struct Nms {
    cpu: Cpu,
    suppression: Suppression,
    boxes: Layout,
    scores: Layout,
    output: Layout,
}

/// Sorts by falling score, then by position.
type Candidate = (i32, u32);
/// Both lower edges, both upper edges, and the area.
const FIELDS: usize = 5;

impl Nms {
    pub fn new(cpu: Cpu, suppression: Suppression, inputs: &[Layout], output: &Layout) -> Result<Self, Refusal> {
        let [boxes, scores, overlap, score] = inputs else { return Err("suppression takes four inputs") };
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
        (boxes + MAX_LANES) * (size_of::<Candidate>() + FIELDS * size_of::<f32>())
    }

    /// # Safety
    /// `start` is the first value of a box.
    unsafe fn fields(&self, start: *const f32) -> [f32; FIELDS] {
        // SAFETY: a box has four values.
        let [a, b, c, d] = [0, 1, 2, 3].map(|field| unsafe { *start.offset(field * self.boxes.strides[2]) });
        let [top, left, bottom, right] = match self.suppression.centred {
            true => [a - c / 2.0, b - d / 2.0, a + c / 2.0, b + d / 2.0],
            false => [a.min(c), b.min(d), a.max(c), b.max(d)],
        };
        [top, left, bottom, right, (bottom - top) * (right - left)]
    }

    /// The boxes of one class that pass the threshold, best first.
    ///
    /// # Safety
    /// `scores` starts one class's scores, and `room` holds a candidate for each box for as long as `'a`.
    unsafe fn candidates<'a>(&self, scores: *const f32, threshold: f32, room: *mut Candidate) -> &'a [Candidate] {
        let mut count = 0;
        // SAFETY: the caller's contract.
        unsafe {
            for index in 0..self.scores.dims[2] {
                let score = *scores.offset(index as isize * self.scores.strides[2]);
                if score > threshold || threshold == f32::NEG_INFINITY {
                    room.add(count).write((!float_order(score), index as u32));
                    count += 1;
                }
            }
            let candidates = std::slice::from_raw_parts_mut(room, count);
            candidates.sort_unstable();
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
    candidate: [f32; FIELDS],
    kept: [*mut f32; FIELDS],
    count: usize,
    limit: f32,
) -> bool {
    let zero = s.splat(0.0);
    let mut hits = s.splat(0.0);
    s.for_vectors(
        count,
        #[inline(always)]
        |at, lanes| {
            let mut other = [zero; FIELDS];
            for field in 0..FIELDS {
                // SAFETY: the caller's contract. Spare lanes are boxes of no area, which overlap nothing.
                other[field] = unsafe { s.load_up_to(kept[field].add(at), lanes) };
            }
            let mut shared = s.splat(1.0);
            for axis in 0..2 {
                let length = other[axis + 2].at_most(s.splat(candidate[axis + 2]))
                    - other[axis].at_least(s.splat(candidate[axis]));
                shared = shared * length.at_least(zero);
            }
            let overlap = shared / (other[4] + s.splat(candidate[4]) - shared);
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
        let room = scratch.at::<Candidate>(0);
        let kept: [_; FIELDS] =
            std::array::from_fn(|field| room.wrapping_add(boxes).cast::<f32>().wrapping_add(field * boxes));
        // SAFETY: offsets come from the layouts; the scratch holds a candidate and the fields of every box.
        unsafe {
            let limit = *inputs[2].at::<f32>(0);
            let threshold = *inputs[3].at::<f32>(0);
            let classes = if boxes == 0 { 0 } else { self.scores.dims[1] as isize };
            for (batch, class) in
                (0..self.scores.dims[0] as isize * classes).map(|pair| (pair / classes, pair % classes))
            {
                let scores = inputs[1].at(batch * self.scores.strides[0] + class * self.scores.strides[1]);
                let mut count = 0;
                for &(_, index) in self.candidates(scores, threshold, room) {
                    if count == self.suppression.most_per_class {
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
                    (0..FIELDS).for_each(|field| *kept[field].add(count) = fields[field]);
                    for (column, value) in (0..).zip([batch as i64, class as i64, i64::from(index)]) {
                        *output.at(total as isize * self.output.strides[0] + column * self.output.strides[1]) = value;
                    }
                    count = count + 1;
                    total = total + 1;
                }
            }
        }
        Ok(Some(total as i64))
    }
}
