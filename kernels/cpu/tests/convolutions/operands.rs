//! A case's tensors, each in an allocation of exactly its size, and the result by the definition.

use std::alloc;

use edge_kernels_cpu::Address;
use edge_kernels_cpu::conv::{ConvShape, WeightLayout};
use edge_vocabulary::{DType, KernelSet, Layout, slot};
use half::f16;

use crate::case::{Case, INPUT_ZERO, OUTPUT_ZERO};

/// As a float of either width, it is NaN.
const UNTOUCHED: u8 = 0xff;

pub struct Buffer {
    start: *mut u8,
    layout: alloc::Layout,
}

impl Buffer {
    pub fn new(bytes: usize) -> Self {
        let layout = alloc::Layout::from_size_align(bytes.max(1), 64).unwrap();
        // SAFETY: the layout is not empty.
        let start = unsafe { alloc::alloc(layout) };
        assert!(!start.is_null());
        // SAFETY: that many bytes were just allocated.
        unsafe { start.write_bytes(UNTOUCHED, layout.size()) };
        Self { start, layout }
    }

    pub fn address(&self) -> Address {
        Address(self.start)
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: it owns these initialised bytes, and no kernel is running.
        unsafe { std::slice::from_raw_parts(self.start, self.layout.size()) }
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `bytes`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.layout.size()) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.start, self.layout) }
    }
}

pub struct Tensor {
    pub layout: Layout,
    pub buffer: Buffer,
    /// Of each element, in row-major order.
    offsets: Vec<usize>,
}

impl Tensor {
    fn new(layout: Layout, values: &[f64]) -> Self {
        let size = layout.dtype.size();
        let offsets = layout.dims.iter().zip(&layout.strides).fold(vec![0], |starts, (&count, &stride)| {
            starts
                .iter()
                .flat_map(|start| (0..count).map(move |index| start + index * stride as usize * size))
                .collect()
        });
        let mut buffer = Buffer::new(offsets.iter().max().map_or(0, |last| last + size));
        for (&offset, &value) in offsets.iter().zip(values) {
            let place = &mut buffer.bytes_mut()[offset..][..size];
            match layout.dtype {
                DType::F32 => place.copy_from_slice(&(value as f32).to_ne_bytes()),
                DType::F16 => place.copy_from_slice(&f16::from_f64(value).to_ne_bytes()),
                DType::I32 => place.copy_from_slice(&(value as i32).to_ne_bytes()),
                _ => place[0] = value as i32 as u8,
            }
        }
        Self { layout, buffer, offsets }
    }

    fn dense(dtype: DType, dims: &[usize], values: &[f64]) -> Self {
        Self::new(Layout::dense(dtype, dims), values)
    }

    fn image(case: &Case, dtype: DType, size: [usize; 3], channels: usize, values: &[f64]) -> Self {
        let [depth, height, width] = size;
        let mut layout = Layout::dense(dtype, &[case.shape.batch, depth, height, width, channels + case.gap]);
        if case.shape.on_planes {
            layout = Layout::dense(dtype, &[case.shape.batch, channels, depth, height, width + case.gap]);
            layout.strides[1..].rotate_left(1);
        }
        layout.dims.copy_from_slice(&[case.shape.batch, depth, height, width, channels]);
        Self::new(layout, values)
    }

    pub fn values(&self) -> Vec<f64> {
        let bytes = self.buffer.bytes();
        let read = |&offset: &usize| match self.layout.dtype {
            DType::U8 => bytes[offset].into(),
            DType::F16 => f16::from_ne_bytes(*bytes[offset..].first_chunk().unwrap()).to_f64(),
            _ => f32::from_ne_bytes(*bytes[offset..].first_chunk().unwrap()).into(),
        };
        self.offsets.iter().map(read).collect()
    }

    pub fn has_untouched_gaps(&self) -> bool {
        let mut bytes = self.buffer.bytes().to_vec();
        self.offsets.iter().for_each(|&offset| bytes[offset..][..self.layout.dtype.size()].fill(UNTOUCHED));
        bytes.iter().all(|&byte| byte == UNTOUCHED)
    }
}

pub struct Operands {
    inputs: [Tensor; slot::COUNT],
    pub output: Tensor,
    /// Without the zero point.
    image: Vec<f64>,
    /// `[outputs, taps, inputs]`.
    filter: Vec<f64>,
    bias: Vec<f64>,
    residual: Vec<f64>,
    /// Of the sums that become bytes.
    scales: Vec<f64>,
}

fn packed(layout: &WeightLayout, set: KernelSet, shape: &ConvShape, filter: &[f64]) -> Tensor {
    let panels = (layout.panels)(set, shape);
    let filter: Vec<_> = filter.iter().map(|&weight| weight as f32).collect();
    let column = |index: usize, values: &mut [f32]| match layout.transform {
        Some(transform) => transform(shape, &filter, index, values),
        None => values[..shape.depth()].copy_from_slice(&filter[index * shape.depth()..][..shape.depth()]),
    };
    let mut values = vec![0.0; panels.values()];
    panels.pack(&mut values, column, &mut vec![0.0; panels.buffer_values()]);
    Tensor::new(layout.layout(set, shape), &values.into_iter().map(f64::from).collect::<Vec<_>>())
}

impl Operands {
    pub fn new(case: &Case, weights: &WeightLayout, set: KernelSet) -> Self {
        let shape = &case.shape;
        let is_integer = shape.dtype == DType::I8;
        let features = shape.groups * shape.outputs;
        let mut random = fastrand::Rng::with_seed(case.seed);
        // Every type holds these exactly.
        let step = if is_integer { 1.0 } else { 1.0 / 64.0 };
        let mut numbers =
            |count: usize| (0..count).map(|_| f64::from(random.i32(-100..=100)) * step).collect::<Vec<_>>();
        let image = numbers(shape.batch * case.input_size().iter().product::<usize>() * shape.channels());
        let mut filter = numbers(features * shape.depth());
        if case.has_wide_weights() {
            filter.iter_mut().for_each(|weight| *weight = (*weight * 2.55).round());
        }
        let bias = numbers(features);
        let residual = numbers(if case.has_residual { shape.batch * shape.pixels() * features } else { 0 });
        // Powers of two make ties. Some layers have a channel whose results are far out of range.
        let mut scales = vec![1.0; features];
        if case.gives_bytes {
            scales.fill_with(|| f64::from([1.0 / 256.0, 1.0 / 512.0, 0.003f32][random.usize(..3)]));
            scales[0] *= [1.0, 1.0, 1e3, 1e9][random.usize(..4)];
        }

        let integer_result = if case.gives_bytes { DType::U8 } else { DType::F32 };
        let result_type = if is_integer { integer_result } else { shape.dtype };
        let mut inputs = [(); slot::COUNT].map(|()| Tensor::new(Layout::absent(), &[]));
        inputs[slot::WEIGHTS] = packed(weights, set, shape, &filter);
        if case.has_residual {
            inputs[slot::RESIDUAL] = Tensor::image(case, result_type, shape.size, features, &residual);
        }
        if is_integer {
            let zero = f64::from(INPUT_ZERO);
            let bytes: Vec<_> = image.iter().map(|value| value + zero).collect();
            inputs[slot::INPUT] = Tensor::image(case, DType::U8, case.input_size(), shape.channels(), &bytes);
            inputs[slot::SCALES] = Tensor::dense(DType::F32, &[1, features], &scales);
            // Kernels with int8 weights leave the input's zero point to the bias.
            let sums: Vec<f64> = filter.chunks(shape.depth()).map(|channel| channel.iter().sum()).collect();
            let starts = bias.iter().zip(&sums).map(|(bias, sum)| bias - sum * zero).collect();
            let rows = match inputs[slot::WEIGHTS].layout.dtype {
                DType::I8 => vec![starts, sums, vec![0.0; features]],
                _ => vec![bias.clone()],
            };
            inputs[slot::BIAS] = Tensor::dense(DType::I32, &[rows.len(), features], &rows.concat());
        } else {
            inputs[slot::INPUT] = Tensor::image(case, shape.dtype, case.input_size(), shape.channels(), &image);
            inputs[slot::BIAS] = Tensor::dense(shape.dtype, &[features], &bias);
        }
        let output = Tensor::image(case, result_type, shape.size, features, &[]);
        Self { inputs, output, image, filter, bias, residual, scales }
    }

    pub fn layouts(&self) -> Vec<Layout> {
        self.inputs.iter().map(|input| input.layout.clone()).collect()
    }

    pub fn addresses(&self) -> Vec<Address> {
        self.inputs.iter().map(|input| input.buffer.address()).collect()
    }

    pub fn by_plain_loops(&self, case: &Case) -> Vec<f64> {
        let ConvShape { window, inputs, outputs, .. } = case.shape;
        let input_size = case.input_size();
        let mut results = Vec::new();
        for (batch, at) in (0..case.shape.batch).flat_map(|batch| positions(case.shape.size).map(move |at| (batch, at)))
        {
            // For each tap, the number of the input's pixel, unless it lies outside.
            let pixel_under = |tap: [usize; 3]| {
                (0..3).try_fold(batch, |pixel, axis| {
                    let position = (at[axis] * window.stride[axis] + tap[axis] * window.dilation[axis]) as isize;
                    let position = usize::try_from(position - window.pad[axis]).ok()?;
                    (position < input_size[axis]).then_some(pixel * input_size[axis] + position)
                })
            };
            let pixels: Vec<_> = positions(window.size).map(pixel_under).collect();
            for (feature, filter) in self.filter.chunks(case.shape.depth()).enumerate() {
                let mut sum = self.bias[feature] + self.residual.get(results.len()).unwrap_or(&0.0);
                for (pixel, weights) in pixels.iter().zip(filter.chunks(inputs)) {
                    let Some(pixel) = pixel else { continue };
                    let values = &self.image[pixel * case.shape.channels() + feature / outputs * inputs..];
                    for channel in 0..inputs {
                        sum += values[channel] * weights[channel];
                    }
                }
                let mut result = if case.has_relu { sum.max(0.0) } else { sum };
                if case.gives_bytes {
                    let steps = (result as f32 * self.scales[feature] as f32).round_ties_even();
                    result = (f64::from(steps) + f64::from(OUTPUT_ZERO)).clamp(0.0, 255.0);
                }
                results.push(result);
            }
        }
        results
    }
}

fn positions([depth, height, width]: [usize; 3]) -> impl Iterator<Item = [usize; 3]> {
    (0..depth * height * width).map(move |index| [index / width / height, index / width % height, index % width])
}
