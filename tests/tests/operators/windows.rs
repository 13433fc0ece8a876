//! Convolutions and pools, all over the same uneven window.

use edge_tests::DType::{F32, I32, I64, U8};
use edge_tests::{Floats, Int, Ints, Tensor, Text, indices};

use crate::case::{Case, Cases, apply, sum, tensor};
use crate::reductions::{largest, mean};

pub const CASES: Cases = &[
    ("AveragePool", |c| average_pool(c, false, mean)),
    ("AveragePool", |c| average_pool(c, true, mean_with_padding)),
    ("Col2Im", columns_to_image),
    ("Conv", convolution),
    ("ConvInteger", integer_convolution),
    ("ConvTranspose", transposed_convolution),
    ("MaxPool", max_pool),
    ("com.microsoft.FusedConv", fused_convolution),
    ("LpPool", |c| {
        let x = c.floats(&[1, 2, 6]);
        apply!(c, [x], kernel_shape = Ints(&[3]), strides = Ints(&[2]), ceil_mode = Int(1), p = Int(3));
        let cubes = |i: &[usize]| x.line(i, 2).iter().skip(2 * i[2]).take(3).map(|x| x.abs().powi(3)).sum::<f64>();
        c.expect(Tensor::from_fn(&[1, 2, 3], |i| cubes(i).cbrt()));
    }),
    ("MaxUnpool", |c| {
        let values = c.given(F32, &[1, 2, 2], &[5, 6, 7, 8]);
        apply!(c, [values, c.given(I64, &[1, 2, 2], &[1, 2, 4, 7])], kernel_shape = Ints(&[2]), strides = Ints(&[2]));
        c.expect(tensor(&[1, 2, 4], &[0, 5, 6, 0, 7, 0, 0, 8]));
    }),
];

/// `slide!(c, WINDOW, [x], group = Int(2))` is `apply!` with the window's strides, pads and dilations.
macro_rules! slide {
    ($case:expr, $window:expr, $inputs:tt $($rest:tt)*) => {
        apply!(
            $case,
            $inputs,
            strides = Ints(&$window.strides),
            pads = Ints(&$window.pads),
            dilations = Ints(&$window.dilations)
            $($rest)*
        )
    };
}
pub(crate) use slide;

pub struct Window {
    pub kernel: [i64; 2],
    pub strides: [i64; 2],
    pub dilations: [i64; 2],
    /// Top, left, bottom and right.
    pub pads: [i64; 4],
}

pub const WINDOW: Window = Window { kernel: [3, 2], strides: [2, 1], dilations: [1, 2], pads: [1, 0, 2, 1] };

pub const IMAGE: [usize; 4] = [2, 4, 6, 5];

/// Six filters, in two groups that each see two channels.
pub const FILTERS: [usize; 4] = [6, 2, 3, 2];

/// An element of the kernel, and the pixel under it. Both are row-major positions.
struct Tap {
    element: usize,
    pixel: usize,
}

impl Window {
    /// How many places the window takes along an axis of `IMAGE`.
    fn places(&self, axis: usize) -> usize {
        let padded = IMAGE[2 + axis] as i64 + self.pads[axis] + self.pads[2 + axis];
        let span = (self.kernel[axis] - 1) * self.dilations[axis] + 1;
        ((padded - span) / self.strides[axis] + 1) as usize
    }

    fn result_shape(&self, channels: usize) -> [usize; 4] {
        [IMAGE[0], channels, self.places(0), self.places(1)]
    }

    /// The taps that fall inside `IMAGE` when the window is at a place.
    fn taps(&self, place: &[usize]) -> Vec<Tap> {
        let mut taps = Vec::new();
        for (element, offset) in indices(&self.kernel.map(|size| size as usize)).enumerate() {
            let inside = |axis: usize| {
                let at = place[axis] as i64 * self.strides[axis] + offset[axis] as i64 * self.dilations[axis];
                usize::try_from(at - self.pads[axis]).ok().filter(|&at| at < IMAGE[2 + axis])
            };
            if let (Some(row), Some(column)) = (inside(0), inside(1)) {
                taps.push(Tap { element, pixel: row * IMAGE[3] + column });
            }
        }
        taps
    }

    pub fn pool(&self, x: &Tensor, summary: impl Fn(&[f64]) -> f64) -> Tensor {
        Tensor::from_fn(&self.result_shape(IMAGE[1]), |i| {
            let pixels = plane(x, i[0], i[1]);
            summary(&self.taps(&i[2..]).iter().map(|tap| pixels[tap.pixel]).collect::<Vec<_>>())
        })
    }

    /// Of `IMAGE` by `FILTERS`.
    pub fn convolve(&self, x: &Tensor, filters: &Tensor, bias: &[f64]) -> Tensor {
        Tensor::from_fn(&self.result_shape(FILTERS[0]), |i| {
            let group = i[1] / 3;
            let of_channel = |channel: usize| {
                let pixels = plane(x, i[0], 2 * group + channel);
                let kernel = plane(filters, i[1], channel);
                self.taps(&i[2..]).iter().map(|tap| pixels[tap.pixel] * kernel[tap.element]).sum()
            };
            bias[i[1]] + sum(2, of_channel)
        })
    }

    /// The opposite of sliding: each pixel of `IMAGE` sums what the taps that land on it give.
    fn spread(&self, given: impl Fn(&[usize], &[usize], usize) -> f64) -> Tensor {
        Tensor::from_fn(&IMAGE, |i| {
            let mut total = 0.0;
            for place in indices(&[self.places(0), self.places(1)]) {
                for tap in self.taps(&place).iter().filter(|tap| tap.pixel == i[2] * IMAGE[3] + i[3]) {
                    total += given(i, &place, tap.element);
                }
            }
            total
        })
    }
}

fn plane(tensor: &Tensor, item: usize, channel: usize) -> &[f64] {
    let area = tensor.shape[2] * tensor.shape[3];
    &tensor.values[(item * tensor.shape[1] + channel) * area..][..area]
}

pub fn mean_with_padding(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / (WINDOW.kernel[0] * WINDOW.kernel[1]) as f64
}

fn average_pool(c: &mut Case, counts_padding: bool, summary: fn(&[f64]) -> f64) {
    let x = c.floats(&IMAGE);
    slide!(c, WINDOW, [x], kernel_shape = Ints(&WINDOW.kernel), count_include_pad = Int(counts_padding.into()));
    c.expect(WINDOW.pool(&x, summary));
}

fn max_pool(c: &mut Case) {
    let x = c.floats(&IMAGE);
    slide!(c, WINDOW, [x], kernel_shape = Ints(&WINDOW.kernel));
    let maxima = WINDOW.pool(&x, largest);
    // The random values all differ, so a value tells its position.
    let positions = maxima.map(|most| x.values.iter().position(|&value| value == most).unwrap() as f64);
    c.expect(maxima);
    c.expect_as(I64, positions);
}

fn convolution(c: &mut Case) {
    let x = c.floats(&IMAGE);
    let filters = c.weights(&FILTERS);
    let bias = c.weights(&[6]);
    slide!(c, WINDOW, [x, filters, bias], group = Int(2));
    c.expect(WINDOW.convolve(&x, &filters, &bias.values));
}

/// The residual is added before the activation.
fn fused_convolution(c: &mut Case) {
    let residual = c.floats(&WINDOW.result_shape(6));
    let x = c.floats(&IMAGE);
    let filters = c.weights(&FILTERS);
    let bias = c.weights(&[6]);
    let bounds = Floats(&[-1.5, 2.0]);
    slide!(
        c,
        WINDOW,
        [x, filters, bias, residual],
        group = Int(2),
        activation = Text("Clip"),
        activation_params = bounds
    );
    let linear = WINDOW.convolve(&x, &filters, &bias.values);
    c.expect(Tensor::from_fn(&linear.shape, |i| (linear.at(i) + residual.at(i)).clamp(-1.5, 2.0)));
}

fn integer_convolution(c: &mut Case) {
    let x = c.integers(U8, &IMAGE, 0..=255);
    let filters = c.integers(U8, &FILTERS, 0..=255);
    slide!(c, WINDOW, [x, filters, c.scalar(U8, 100), c.scalar(U8, 131)], group = Int(2));
    c.expect_as(I32, WINDOW.convolve(&x.map(|x| x - 100.0), &filters.map(|weight| weight - 131.0), &[0.0; 6]));
}

fn transposed_convolution(c: &mut Case) {
    let x = c.floats(&WINDOW.result_shape(6));
    let filters = c.weights(&FILTERS);
    let bias = c.weights(&[4]);
    slide!(c, WINDOW, [x, filters, bias], group = Int(2));
    let linear = WINDOW.spread(|i, place, element| {
        let group = i[1] / 2;
        let term =
            |source: usize| x.at(&[i[0], source, place[0], place[1]]) * plane(&filters, source, i[1] % 2)[element];
        sum(3, |member| term(3 * group + member))
    });
    c.expect(Tensor::from_fn(&IMAGE, |i| linear.at(i) + bias.values[i[1]]));
}

fn columns_to_image(c: &mut Case) {
    let [batch, channels, rows, columns] = WINDOW.result_shape(IMAGE[1]);
    let elements = FILTERS[2] * FILTERS[3];
    let x = c.floats(&[batch, channels * elements, rows * columns]);
    slide!(c, WINDOW, [x, c.list(&[IMAGE[2] as i64, IMAGE[3] as i64]), c.list(&WINDOW.kernel)]);
    c.expect(
        WINDOW.spread(|i, place, element| x.at(&[i[0], i[1] * elements + element, place[0] * columns + place[1]])),
    );
}
