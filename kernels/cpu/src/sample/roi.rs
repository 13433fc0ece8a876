//! Pooling of bilinear samples over regions of interest.

use std::ops::Range;

use edge_kernels_base::{Address, Fault, Kernel, Outcome, Workers, spread};
use edge_simd::{Arithmetic, Cpu, Simd};
use edge_vocabulary::{Alignment, DType, Layout, Refusal};

use super::Tap;

/// The inputs are the image `[batch, height, width, channels]`, regions `[count, 4]` and their batches `[count]`.
pub struct RoiAlign {
    cpu: Cpu,
    alignment: Alignment,
    image: Layout,
    region_stride: isize,
    field_stride: isize,
    batch_stride: isize,
    output: Layout,
}

/// The samples of one bin on one axis: sample `i` of `count` lies at `start + (i + 0.5) * step`.
#[derive(Clone, Copy)]
struct Samples {
    start: f32,
    step: f32,
    count: usize,
}

impl RoiAlign {
    pub fn new(cpu: Cpu, alignment: Alignment, inputs: &[Layout], output: &Layout) -> Result<Self, Refusal> {
        let [image, regions, batches] = inputs else { return Err("pooling regions takes three inputs") };
        require!(
            [image, output].iter().all(|layout| layout.is_float(4) && layout.is_unit(3))
                && image.dims[3] == output.dims[3]
                && !image.dims[1..3].contains(&0)
                && (regions.dtype, batches.dtype) == (DType::F32, DType::I64)
                && regions.dims == [output.dims[0], 4]
                && batches.dims == [output.dims[0]],
            "the regions do not fit the image"
        );
        require!(alignment.samples <= 1 << 10, "there are too many samples in a bin");
        Ok(Self {
            cpu,
            alignment,
            image: image.clone(),
            region_stride: regions.strides[0],
            field_stride: regions.strides[1],
            batch_stride: batches.strides[0],
            output: output.clone(),
        })
    }

    fn samples(&self, axis: usize, [low, high]: [f32; 2], bin: usize) -> Samples {
        let Alignment { half_pixel, samples, scale, .. } = self.alignment;
        let length = (high - low) * scale;
        let bin_length = if half_pixel { length } else { length.max(1.0) } / self.output.dims[axis] as f32;
        let count = if samples > 0 { samples } else { bin_length.ceil() as u32 as usize };
        let start = low * scale - if half_pixel { 0.5 } else { 0.0 } + bin as f32 * bin_length;
        Samples { start, step: bin_length / count as f32, count }
    }

    /// The two pixels and weights of each sample that lies on the image. A wild region costs no more than that.
    fn taps(&self, axis: usize, Samples { start, step, count }: Samples) -> impl Iterator<Item = [Tap; 2]> + Clone {
        let size = self.image.dims[axis];
        let stride = self.image.strides[axis];
        let first = if self.alignment.samples > 0 { 0 } else { (((-2.0 - start) / step) as usize).min(count) };
        let most = if self.alignment.samples > 0 { count } else { 2 * size + 8 };
        let positions = (first..count).take(most).map(move |sample| start + (sample as f32 + 0.5) * step);
        positions.filter(move |position| (-1.0..=size as f32).contains(position)).map(move |position| {
            let low = (position as usize).min(size - 1);
            let fraction = if low + 1 < size { position.max(0.0) - low as f32 } else { 0.0 };
            let high = (low + 1).min(size - 1);
            [
                Tap { offset: low as isize * stride, weight: 1.0 - fraction },
                Tap { offset: high as isize * stride, weight: fraction },
            ]
        })
    }

    /// # Safety
    /// `batches` is that input, and `region` is one of the output's.
    #[inline(always)]
    unsafe fn batch(&self, batches: Address, region: usize) -> i64 {
        // SAFETY: `new` checked that there is a batch for each region.
        unsafe { *batches.at(region as isize * self.batch_stride) }
    }

    /// # Safety
    /// As for `Kernel::run`, with every region's batch checked. The bins exist, and no other task has them.
    #[inline(always)]
    unsafe fn bins<S: Simd>(&self, s: S, inputs: &[Address], output: Address, bins: Range<usize>) {
        let Layout { dims, strides, .. } = &self.output;
        for bin in bins {
            let region = bin / dims[2] / dims[1];
            let y = bin / dims[2] % dims[1];
            let x = bin % dims[2];
            let field =
                |field: isize| inputs[1].at::<f32>(region as isize * self.region_stride + field * self.field_stride);
            let target = output.at(region as isize * strides[0] + y as isize * strides[1] + x as isize * strides[2]);
            // SAFETY: `region`, `y` and `x` are within the output's sizes, and `new` found four fields for each region.
            // `run` found its batch within the image.
            unsafe {
                let down = self.samples(1, [*field(1), *field(3)], y);
                let across = self.samples(2, [*field(0), *field(2)], x);
                let image = inputs[0].at(self.batch(inputs[2], region) as isize * self.image.strides[0]);
                self.bin(s, image, down, across, target);
            }
        }
    }

    /// # Safety
    /// `image` starts one batch of the image, and `target` is valid for its channels.
    #[inline(always)]
    unsafe fn bin<S: Simd>(&self, s: S, image: *const f32, down: Samples, across: Samples, target: *mut f32) {
        let rows = self.taps(1, down);
        let columns = self.taps(2, across);
        let channels = self.image.dims[3];
        let samples = down.count as f32 * across.count as f32;
        let all_inside = samples > 0.0 && rows.clone().count() == down.count && columns.clone().count() == across.count;
        // SAFETY: `taps` clamps each pixel to the image, which `new` found not empty. It also found the channels
        // adjacent, and `for_vectors` keeps `at + count` within them.
        unsafe {
            let start = if self.alignment.maximum && all_inside { f32::NEG_INFINITY } else { 0.0 };
            std::slice::from_raw_parts_mut(target, channels).fill(start);
            for (row, column) in rows.flat_map(|row| columns.clone().map(move |column| (row, column))) {
                s.for_vectors(
                    channels,
                    #[inline(always)]
                    |at, count| {
                        let mut total = s.load_up_to(target.add(at), count);
                        for (y, x) in
                            [(row[0], column[0]), (row[0], column[1]), (row[1], column[0]), (row[1], column[1])]
                        {
                            let Tap { offset, weight } = y.crossed(x);
                            let value = s.load_up_to(image.offset(offset).add(at), count);
                            total = match self.alignment.maximum {
                                true => total.at_least(value * s.splat(weight)),
                                false => value.mul_add(s.splat(weight / samples), total),
                            };
                        }
                        s.store_up_to(total, target.add(at), count);
                    },
                );
            }
        }
    }
}

impl Kernel for RoiAlign {
    fn name(&self) -> &'static str {
        "roi-align"
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        let dims = &self.output.dims;
        let size = self.image.dims[0];
        // SAFETY: `run`'s contract; it is called only with the output's regions.
        let batch = |region: usize| unsafe { self.batch(inputs[2], region) };
        if let Some(index) = (0..dims[0]).map(batch).find(|&index| index as u64 >= size as u64) {
            return Err(Fault::IndexOutOfRange { index, size });
        }
        spread(workers, dims[0] * dims[1] * dims[2], 100 + 4 * dims[3], &|bins, _| {
            // SAFETY: `run`'s contract; the batches are checked, and tasks have separate bins.
            unsafe { with_simd!(self.cpu, s => self.bins(s, inputs, output, bins)) };
        });
        Ok(None)
    }
}
