//! Sampling at a grid of normalised coordinates.

use std::ops::Range;

use edge_kernels_base::nest::Nest;
use edge_kernels_base::{Address, Kernel, Outcome, Workers, spread};
use edge_simd::{Arithmetic, Cpu, Simd};
use edge_vocabulary::{Border, Interpolation, Layout, Refusal, Sampling};

use super::Tap;

type Taps<const N: usize> = heapless::Vec<Tap, N>;

/// The image is `[batch, spatial.., channels]` and the grid `[batch, spatial.., coordinates]`, innermost axis first.
pub struct GridSample {
    cpu: Cpu,
    sampling: Sampling,
    image: Layout,
    /// Strides of the output, the grid and the image.
    points: Nest<3>,
    coordinate_stride: isize,
}

impl GridSample {
    pub fn new(cpu: Cpu, sampling: Sampling, [image, grid]: [&Layout; 2], output: &Layout) -> Result<Self, Refusal> {
        let rank = image.rank();
        require!(
            (3..=5).contains(&rank) && [image, grid, output].iter().all(|layout| layout.is_float(rank)),
            "the ranks differ"
        );
        let last = rank - 1;
        require!(
            grid.agrees_off(output, last)
                && (grid.dims[0], grid.dims[last], output.dims[last]) == (image.dims[0], rank - 2, image.dims[last])
                && image.is_unit(last)
                && output.is_unit(last)
                && !image.dims[1..last].contains(&0),
            "the grid does not fit the image"
        );
        let mut batch_strides = image.strides.clone();
        batch_strides[1..].fill(0);
        let points = Nest::new(&output.dims_off(last), [&output.strides, &grid.strides, &batch_strides]);
        Ok(Self { cpu, sampling, image: image.clone(), points, coordinate_stride: grid.strides[last] })
    }

    /// The pixels of one axis that a coordinate draws on.
    fn axis_taps(&self, axis: usize, coordinate: f32) -> Taps<4> {
        let Sampling { interpolation, border, align_corners } = self.sampling;
        let size = self.image.dims[axis] as f32;
        let (low, high) = if align_corners { (0.0, size - 1.0) } else { (-0.5, size - 0.5) };
        let bring_inside = |position: f32| match border {
            Border::Zeros => position,
            Border::Edge if position < 0.0 => 0.0,
            Border::Edge if position > size - 1.0 => size - 1.0,
            Border::Edge => position,
            Border::Reflection if high == low => 0.0,
            Border::Reflection => high - (libm::fmodf((position - low).abs(), 2.0 * (high - low)) - (high - low)).abs(),
        };
        let position = if align_corners {
            (coordinate + 1.0) / 2.0 * (size - 1.0)
        } else {
            ((coordinate + 1.0) * size - 1.0) / 2.0
        };
        let floor = position.floor();
        let fraction = position - position.floor();
        let cubic = |distance: f32| match distance {
            ..=1.0 => (1.25 * distance - 2.25) * distance * distance + 1.0,
            _ => -0.75 * (((distance - 5.0) * distance + 8.0) * distance - 4.0),
        };
        let candidates: &[(f32, f32)] = match interpolation {
            Interpolation::Nearest => &[(bring_inside(position).round_ties_even(), 1.0)],
            Interpolation::Linear => &[(floor, 1.0 - fraction), (floor + 1.0, fraction)],
            Interpolation::Cubic => {
                &[-1.0, 0.0, 1.0, 2.0].map(|step: f32| (floor + step, cubic((step - fraction).abs())))
            }
        };
        let tap = |&(pixel, weight): &(f32, f32)| {
            let pixel = bring_inside(pixel);
            let index = (pixel as usize).min(self.image.dims[axis] - 1);
            (0.0..size).contains(&pixel).then_some(Tap { offset: index as isize * self.image.strides[axis], weight })
        };
        candidates.iter().filter_map(tap).collect()
    }

    /// # Safety
    /// `point` is the first coordinate of a point in the grid.
    unsafe fn taps(&self, point: *const f32) -> Taps<64> {
        let mut taps = Taps::<64>::from_iter([Tap { offset: 0, weight: 1.0 }]);
        for (index, axis) in (0..).zip((1..self.image.rank() - 1).rev()) {
            // SAFETY: `new` checked that the grid has a coordinate for each spatial axis.
            let own = self.axis_taps(axis, unsafe { *point.offset(index * self.coordinate_stride) });
            taps = taps.iter().flat_map(|&tap| own.iter().map(move |&other| tap.crossed(other))).collect();
        }
        taps
    }

    fn channels(&self) -> usize {
        self.image.dims[self.image.rank() - 1]
    }

    /// # Safety
    /// As for `Kernel::run`, and no other task has these points.
    #[inline(always)]
    unsafe fn sample<S: Simd>(&self, s: S, inputs: &[Address], output: Address, points: Range<usize>) {
        let channels = self.channels();
        for [to, point, image] in self.points.walk(points) {
            // SAFETY: the nest has the operands' own strides, and `axis_taps` keeps each pixel inside the image. `new`
            // found the channels adjacent in image and output, and `for_vectors` keeps `at + count` within them.
            unsafe {
                let taps = self.taps(inputs[1].at(point));
                s.for_vectors(
                    channels,
                    #[inline(always)]
                    |at, count| {
                        let mut sum = s.splat(0.0);
                        for &Tap { offset, weight } in &taps {
                            let values = s.load_up_to(inputs[0].at::<f32>(image + offset).add(at), count);
                            sum = values.mul_add(s.splat(weight), sum);
                        }
                        s.store_up_to(sum, output.at::<f32>(to).add(at), count);
                    },
                );
            }
        }
    }
}

impl Kernel for GridSample {
    fn name(&self) -> &'static str {
        "grid-sample"
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        spread(workers, self.points.len(), 100 + self.channels(), &|points, _| {
            // SAFETY: `run`'s contract; tasks have separate points.
            unsafe { with_simd!(self.cpu, s => self.sample(s, inputs, output, points)) };
        });
        Ok(None)
    }
}
