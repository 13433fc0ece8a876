//! Random layers, of which each algorithm supports some.

use edge_kernels_cpu::conv::ConvShape;
use edge_vocabulary::{Convolution, DType, Epilogue, Function, Packing, Quantization, Requantization, Unary, Window};
use proptest::array::uniform3;
use proptest::prelude::*;
use proptest::sample::select;

pub const INPUT_ZERO: u8 = 100;
pub const OUTPUT_ZERO: u8 = 77;

#[derive(Clone, Debug)]
pub struct Case {
    pub shape: ConvShape,
    /// Unused elements after each pixel of the images.
    pub gap: usize,
    pub has_residual: bool,
    pub has_relu: bool,
    pub has_small_caches: bool,
    /// Whether an integer layer gives bytes, or else floats.
    pub gives_bytes: bool,
    /// Whether the last pixel's last tap lies outside even after a pad.
    pub is_cut_short: bool,
    pub threads: usize,
    /// By how much the capacities exceed the sizes.
    pub spare: usize,
    pub seed: u64,
}

impl Case {
    pub fn convolution(&self, packing: Packing) -> Convolution {
        let activation = self.has_relu.then_some(Function::new(Unary::Clamp, 0.0, f32::INFINITY));
        let quantization = Quantization {
            input_zero: INPUT_ZERO,
            narrow_weights: self.seed.is_multiple_of(2),
            light_weights: true,
            asymmetric: self.has_wide_weights(),
            scaling: Requantization { output_zero: OUTPUT_ZERO, ..Requantization::NONE },
        };
        Convolution {
            window: self.shape.window,
            groups: self.shape.groups,
            packing,
            epilogue: Epilogue { activation, residual_last: false },
            quantization: (self.shape.dtype == DType::I8).then_some(quantization),
            cancels: self.seed.is_multiple_of(5),
        }
    }

    /// As those of a depthwise layer may be, once they have lost a zero point.
    pub fn has_wide_weights(&self) -> bool {
        self.shape.dtype == DType::I8 && self.shape.is_depthwise() && !self.shape.has_small_sums
    }

    /// Without pads before it, the last pixel's last tap lies outside.
    pub fn input_size(&self) -> [usize; 3] {
        let Window { size, stride, dilation, pad } = self.shape.window;
        [0, 1, 2].map(|axis| {
            let reach = (self.shape.size[axis] - 1) * stride[axis] + (size[axis] - 1) * dilation[axis];
            let cut = if self.is_cut_short { pad[axis].max(0) as usize } else { 0 };
            reach.saturating_sub(cut).max(self.shape.size[axis])
        })
    }
}

fn windows() -> impl Strategy<Value = Window> {
    let square = (select(vec![3, 3, 3, 5, 7]), select(vec![1, 1, 2]), 0..2isize).prop_map(|(side, stride, pad)| {
        Window { size: [1, side, side], stride: [1, stride, stride], pad: [0, pad, pad], ..Window::POINT }
    });
    let deep = (1..3usize, 1..3usize).prop_map(|(depth, gap)| Window {
        size: [depth, 3, 3],
        dilation: [1, gap, gap],
        pad: [1; 3],
        ..Window::POINT
    });
    let any = (uniform3(1..4usize), uniform3(1..3usize), uniform3(1..3usize), uniform3(-1..3isize))
        .prop_map(|(size, stride, dilation, pad)| Window { size, stride, dilation, pad });
    prop_oneof![1 => Just(Window::POINT), 3 => square, 1 => deep, 1 => any]
}

/// Groups, and the inputs and outputs in each.
fn channels() -> impl Strategy<Value = (usize, usize, usize)> {
    prop_oneof![
        (1..4usize, 1..20usize, 1..20usize),
        (2..40usize).prop_map(|groups| (groups, 1, 1)),
        (1..4usize, select(vec![4, 8])).prop_map(|(fours, size)| (4 * fours, size, size)),
        (select(vec![16, 21, 32, 40]), select(vec![1, 2, 16, 19, 67]))
            .prop_map(|(inputs, outputs)| (1, inputs, outputs)),
        (2..4usize, select(vec![16, 21]), select(vec![16, 19, 32])),
    ]
}

fn shapes() -> impl Strategy<Value = ConvShape> {
    let forms = select(vec![(DType::F32, false), (DType::F32, true), (DType::F16, false), (DType::I8, false)]);
    (windows(), channels(), 1..3usize, (1..3usize, 1..7usize, 1..17usize), forms)
        .prop_map(|(window, (groups, inputs, outputs), batch, size, (dtype, on_planes))| ConvShape {
            window,
            groups,
            inputs,
            outputs,
            batch,
            size: size.into(),
            dtype,
            on_planes,
            has_small_sums: true,
        })
        .prop_filter("planes take shallow layers", |shape| !shape.on_planes || shape.depth() <= 1024)
}

fn cases_of(shapes: impl Strategy<Value = ConvShape>) -> impl Strategy<Value = Case> {
    (shapes, select(vec![0, 0, 3]), any::<[bool; 5]>(), select(vec![1, 3]), 0..3usize, any::<u64>()).prop_map(
        |(shape, gap, [has_residual, has_relu, has_small_caches, gives_bytes, is_cut_short], threads, spare, seed)| {
            let gives_bytes = gives_bytes && shape.dtype == DType::I8;
            Case {
                shape,
                gap,
                has_residual: has_residual && !shape.on_planes && !gives_bytes,
                has_relu,
                has_small_caches,
                gives_bytes,
                is_cut_short,
                threads,
                spare,
                seed,
            }
        },
    )
}

pub fn cases() -> impl Strategy<Value = Case> {
    cases_of(shapes())
}

/// These have loops for each type, stride and tile.
pub fn depthwise_squares(side: usize) -> impl Strategy<Value = Case> {
    let types = select(vec![DType::F32, DType::F16, DType::I8, DType::I8, DType::I8]);
    let shapes =
        (1..3usize, -1..=side as isize / 2, 4..20usize, (1..3usize, 1..5usize, 4..19usize), types, any::<bool>());
    cases_of(shapes.prop_map(move |(stride, pad, groups, size, dtype, has_small_sums)| ConvShape {
        window: Window { size: [1, side, side], stride: [1, stride, stride], pad: [0, pad, pad], ..Window::POINT },
        groups,
        inputs: 1,
        outputs: 1,
        batch: 1,
        size: size.into(),
        dtype,
        on_planes: false,
        has_small_sums,
    }))
}
