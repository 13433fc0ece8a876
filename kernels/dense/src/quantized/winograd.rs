//! F(4, 3) in integers, for processors that multiply shorts at least half as fast as bytes.
//!
//! It evaluates at 0, ±1, ±2 and infinity, and leaves every fraction to the end, where the result is 576 times too
//! large. All arithmetic wraps, so that multiple is right modulo 2^32. Its factor of nine has an inverse, and its
//! factor of 64 costs six bits: the sums are exact, provided that they fit in 26.
//!
//! Weights are transformed while running, one row of points at a time. Stored, they would be eight times the size,
//! and take longer to read than this takes to compute.

use std::ops::Range;

use edge_kernels_base::algorithm::{Algorithm, ConvCall, ConvShape};
use edge_kernels_base::geometry::Geometry;
use edge_kernels_base::{Address, Kernel, Outcome, Part, ScratchLayout, Values, Workers};
use edge_kernels_elementwise::epilogue::finish_integers;
use edge_kernels_gemm::dot::shorts::{Integers, ShortDot};
use edge_kernels_gemm::dot::{IntegerProduct, MAX_WIDTH};
use edge_simd::Cpu;
use edge_vocabulary::{Core, DEPTH_STEP, DType, KernelSet, Panels, Processor, Refusal, slot};

use super::requantizer::Requantizer;
use super::starting_sums;
use crate::blocks::PANELS;
use crate::winograd::tiles::{self, Corner, Task, Tiles, across};

/// Outputs, and points, along a tile's side.
const SIDE: usize = 4;
const POINTS: usize = 6;
const INVERSE_OF_NINE: i32 = 0x38e3_8e39;
/// A longer block repays the weights' transform better, and a shorter one stays in cache.
const BLOCK_TILES: usize = 52;
/// Tiles of one band whose sums are requantized together.
const RUN_TILES: usize = 7;
/// The shorts in the widest vector.
const MIN_CHANNELS: usize = 32;

pub static INTEGER_WINOGRAD: Algorithm = Algorithm {
    name: "integer Winograd",
    weights: &PANELS,
    supports,
    cost,
    scratch_bound: |processor, shape| ScratchParts::new(processor.kernels, shape).bytes,
    suits_bands: false,
    construct: |call, delivery| IntegerWinograd::new(call).map(|kernel| delivery.send(kernel)),
};

/// What a product of shorts costs, in products of bytes, by the instructions that each takes. None where the
/// processor has no such kernel.
fn cost_of_shorts(set: KernelSet) -> Option<f64> {
    match set {
        KernelSet::Avx2 | KernelSet::Avx512 => Some(1.0),
        KernelSet::Neon | KernelSet::NeonFp16 => Some(1.5),
        KernelSet::Avx512Vnni => Some(2.0),
        KernelSet::Portable | KernelSet::NeonDotprod | KernelSet::NeonI8mm => None,
    }
}

fn supports(set: KernelSet, shape: &ConvShape) -> bool {
    cost_of_shorts(set).is_some()
        && shape.has_bytes_last()
        && shape.has_small_sums
        && shape.groups == 1
        && shape.inputs >= MIN_CHANNELS
        && shape.inputs.is_multiple_of(DEPTH_STEP)
        && Tiles::suit(&shape.window, 1)
        && shape.window.dilation[1..] == [1, 1]
}

fn cost(processor: Processor, shape: &ConvShape) -> f64 {
    // An in-order core multiplies bytes more slowly, since it adds their products up in the same pipeline.
    let is_in_order = processor.core != Core::OutOfOrder;
    let cost_of_shorts = cost_of_shorts(processor.kernels).map(|cost| if is_in_order { 1.25 } else { cost });
    // The weights' transform takes as long as multiplying so many tiles.
    let transform_tiles = if is_in_order { 3 } else { 5 };
    let tiles = Tiles::count_for(shape, SIDE);
    let points = (tiles + tiles.div_ceil(BLOCK_TILES) * transform_tiles) * POINTS * POINTS;
    let products = points as f64 * (shape.window.size[0] * shape.inputs * shape.outputs) as f64;
    products * cost_of_shorts.unwrap_or(f64::INFINITY)
}

/// Takes the operands of the direct integer algorithm, and gives the same results.
struct IntegerWinograd {
    cpu: Cpu,
    tiles: Tiles,
    panels: Panels,
    scratch: ScratchParts,
    requantizer: Requantizer,
    input_zero: u8,
}

/// A matrix for each point. `Place` is a [`Part`] of the scratch, or its [`Values`] in one worker's.
#[derive(Clone, Copy)]
struct Matrices<Place> {
    all: Place,
    stride: usize,
}

impl<T> Matrices<Part<T>> {
    /// An odd number of lines spreads them over the cache.
    fn take(layout: &mut ScratchLayout, count: usize, values: usize) -> Self {
        let stride = ((values * size_of::<T>()).next_multiple_of(64) | 64) / size_of::<T>();
        Self { all: layout.take(count * stride), stride }
    }

    fn within(self, scratch: Address) -> Matrices<Values<T>> {
        Matrices { all: self.all.within(scratch), stride: self.stride }
    }
}

impl<T> Matrices<Values<T>> {
    #[inline(always)]
    fn at(self, point: usize, offset: usize) -> *mut T {
        debug_assert!(offset < self.stride);
        self.all.run(point * self.stride, self.stride).wrapping_add(offset)
    }
}

struct ScratchParts {
    /// Tiles by depth.
    inputs: Matrices<Part<i16>>,
    /// A panel, for one row of points.
    weights: Matrices<Part<i16>>,
    /// Tiles by columns.
    products: Matrices<Part<i32>>,
    /// Pixels by columns, for each line of a run of tiles.
    sums: Matrices<Part<i32>>,
    /// What is read outside the input.
    outside: Part<u8>,
    bytes: usize,
}

/// Those parts, in one worker's scratch.
struct Scratch {
    inputs: Matrices<Values<i16>>,
    weights: Matrices<Values<i16>>,
    products: Matrices<Values<i32>>,
    sums: Matrices<Values<i32>>,
    outside: *mut u8,
}

impl ScratchParts {
    fn new(set: KernelSet, shape: &ConvShape) -> Self {
        let tiles = Tiles::count_for(shape, SIDE).min(BLOCK_TILES);
        let width = set.panel_width(DType::I8);
        let depth = shape.window.size[0] * shape.inputs;
        let mut layout = ScratchLayout::default();
        Self {
            inputs: Matrices::take(&mut layout, POINTS * POINTS, tiles * depth),
            weights: Matrices::take(&mut layout, POINTS, depth * width),
            products: Matrices::take(&mut layout, POINTS * POINTS, tiles * width),
            sums: Matrices::take(&mut layout, SIDE, RUN_TILES * SIDE * width),
            outside: layout.take(shape.inputs),
            bytes: layout.bytes(),
        }
    }

    fn within(&self, scratch: Address, channels: usize) -> Scratch {
        Scratch {
            inputs: self.inputs.within(scratch),
            weights: self.weights.within(scratch),
            products: self.products.within(scratch),
            sums: self.sums.within(scratch),
            outside: self.outside.within(scratch).run(0, channels),
        }
    }
}

impl IntegerWinograd {
    fn new(call: &ConvCall) -> Result<Self, Refusal> {
        let &ConvCall { cpu, conv, inputs, output, .. } = call;
        let quantization = conv.quantization.ok_or("the convolution is not an integer one")?;
        let tiles = Tiles::new(call.geometry()?, SIDE);
        let finish = finish_integers(cpu, conv.epilogue, quantization.scaling, 3, inputs, output)?;
        Ok(Self {
            cpu,
            tiles,
            panels: (PANELS.panels)(cpu.set(), &call.shape),
            scratch: ScratchParts::new(cpu.set(), &call.shape),
            requantizer: Requantizer::new(cpu, finish),
            input_zero: quantization.input_zero,
        })
    }

    /// Terms in each point's sums.
    fn depth(&self) -> usize {
        self.panels.depth / 9
    }

    /// # Safety
    /// As for `Kernel::run`, and no other task has these tiles and panels. `dot` is that of the weights' set.
    unsafe fn compute<D: ShortDot>(
        &self,
        dot: D,
        (inputs, output): (&[Address], Address),
        Task { tiles, panels, core, scratch }: Task,
    ) {
        let scratch = &self.scratch.within(scratch, self.tiles.geometry.input.channels);
        let Panels { columns, width, .. } = self.panels;
        let depth = self.depth();
        let panel_at = |panel: usize| inputs[slot::WEIGHTS].at::<i8>((panel * self.panels.buffer_values()) as isize);
        // SAFETY: `ScratchParts::new` made room for a whole panel, and for `BLOCK_TILES` or all the tiles.
        unsafe {
            scratch.outside.write_bytes(self.input_zero, self.tiles.geometry.input.channels);
            for block in tiles::blocks(tiles, BLOCK_TILES, D::TILES[0]) {
                dot.enter(
                    #[inline(always)]
                    || {
                        for (index, tile) in block.clone().enumerate() {
                            self.scatter(dot, inputs[slot::INPUT], self.tiles.corner(tile), scratch, index);
                        }
                    },
                );
                for panel in panels.clone() {
                    let channels = panel * width..columns.min((panel + 1) * width);
                    for point in 0..POINTS * POINTS {
                        if point % POINTS == 0 {
                            self.transform_weights(dot, panel_at(panel), point / POINTS, scratch.weights);
                        }
                        let product = IntegerProduct::<D> {
                            core,
                            rows: block.len(),
                            source: scratch.inputs.at(point, 0),
                            stride: depth as isize,
                            depth,
                            weights: scratch.weights.at(point % POINTS, 0),
                            upcoming: panel_at(panel + 1).wrapping_add(point * depth * width / 4),
                            columns: channels.len(),
                            start: &[0; MAX_WIDTH],
                            sums: scratch.products.at(point, 0),
                        };
                        product.chunk(dot, 0, product.rows, product.upcoming);
                    }
                    dot.enter(
                        #[inline(always)]
                        || self.gather(dot, (inputs, output), block.clone(), channels, scratch),
                    );
                }
            }
        }
    }

    /// Transforms one tile of the input into row `index` of each point's inputs.
    ///
    /// # Safety
    /// As for `compute`.
    #[inline(always)]
    unsafe fn scatter<D: ShortDot>(&self, dot: D, input: Address, corner: Corner, scratch: &Scratch, index: usize) {
        let Geometry { window, input: image, .. } = &self.tiles.geometry;
        let lanes = 2 * D::LANES;
        let points = scratch.inputs;
        for plane in 0..window.size[0] {
            let sources = self.tiles.sources(POINTS, input, corner, plane, scratch.outside);
            // The last vector overlaps the one before it.
            for channel in (0..image.channels).step_by(lanes).map(|channel| channel.min(image.channels - lanes)) {
                // SAFETY: each source has all the channels, and each row the whole depth.
                unsafe {
                    let mut columns = [[dot.load_inputs(sources[0][0].add(channel)); POINTS]; POINTS];
                    for x in 0..POINTS {
                        for y in 0..POINTS {
                            columns[x][y] = dot.load_inputs(sources[y][x].add(channel));
                        }
                        columns[x] = forward(columns[x]);
                    }
                    let mut target = points.at(0, index * self.depth() + plane * image.channels + channel);
                    for y in 0..POINTS {
                        for shorts in forward(across(&columns, y)) {
                            dot.store_shorts(shorts, target);
                            target = target.add(points.stride);
                        }
                    }
                }
            }
        }
    }

    /// Makes a panel of shorts for each point of one row.
    ///
    /// # Safety
    /// As for `compute`.
    unsafe fn transform_weights<D: ShortDot>(
        &self,
        dot: D,
        panel: *const i8,
        row: usize,
        points: Matrices<Values<i16>>,
    ) {
        // SAFETY: the caller's contract.
        unsafe {
            match row {
                0 => self.transform_row::<D, 0>(dot, panel, points),
                1 => self.transform_row::<D, 1>(dot, panel, points),
                2 => self.transform_row::<D, 2>(dot, panel, points),
                3 => self.transform_row::<D, 3>(dot, panel, points),
                4 => self.transform_row::<D, 4>(dot, panel, points),
                _ => self.transform_row::<D, 5>(dot, panel, points),
            }
        }
    }

    /// # Safety
    /// As for `compute`.
    #[inline(always)]
    unsafe fn transform_row<D: ShortDot, const ROW: usize>(
        &self,
        dot: D,
        panel: *const i8,
        points: Matrices<Values<i16>>,
    ) {
        let geometry = &self.tiles.geometry;
        let planes = geometry.window.size[0];
        let tap = geometry.input.channels * self.panels.width;
        dot.enter(
            #[inline(always)]
            // SAFETY: `supports` gives a tap a multiple of eight channels, and so whole pairs of vectors. The panel has
            // nine taps for each plane, and each point's matrix one.
            move || unsafe {
                for (plane, at) in
                    (0..planes).flat_map(|plane| (0..tap).step_by(4 * D::LANES).map(move |at| (plane, at)))
                {
                    let source = panel.add(9 * plane * tap + at);
                    let mut taps = [[dot.load_weights(source)[0]; 3]; 2];
                    for x in 0..3 {
                        let top = dot.load_weights(source.add(x * tap));
                        let middle = dot.load_weights(source.add((3 + x) * tap));
                        let bottom = dot.load_weights(source.add((6 + x) * tap));
                        for half in 0..2 {
                            taps[half][x] = evaluate([top[half], middle[half], bottom[half]])[ROW];
                        }
                    }
                    let halves = [evaluate(taps[0]), evaluate(taps[1])];
                    for point in 0..POINTS {
                        let target = points.at(point, plane * tap + at);
                        dot.store_shorts(halves[0][point], target);
                        dot.store_shorts(halves[1][point], target.add(2 * D::LANES));
                    }
                }
            },
        );
    }

    /// Transforms a block's products into one panel's channels of the output.
    ///
    /// # Safety
    /// As for `compute`.
    #[inline(always)]
    unsafe fn gather<D: ShortDot>(
        &self,
        dot: D,
        (inputs, output): (&[Address], Address),
        block: Range<usize>,
        channels: Range<usize>,
        scratch: &Scratch,
    ) {
        let image = &self.tiles.geometry.output;
        let &Scratch { products, sums, .. } = scratch;
        let width = channels.len().next_multiple_of(D::LANES);
        let bias = inputs[slot::BIAS].at::<i32>(0);
        // SAFETY: rows of products and sums are `width` long, and the bias has a second row of weights' sums.
        unsafe {
            let start = starting_sums(bias, image.channels, channels.clone(), 128);
            let mut first = block.start;
            while first < block.end {
                let corner = self.tiles.corner(first);
                let pixels = (image.width() - corner.x).min(RUN_TILES.min(block.end - first) * SIDE);
                for tile in 0..pixels.div_ceil(SIDE) {
                    for column in (0..width).step_by(D::LANES) {
                        let start = dot.load_words(start.as_ptr().add(column));
                        let mut source = products.at(0, (first - block.start + tile) * width + column);
                        let mut lines = [[start; SIDE]; POINTS];
                        for line in &mut lines {
                            let mut points = [start; POINTS];
                            for point in &mut points {
                                *point = dot.load_words(source);
                                source = source.add(products.stride);
                            }
                            *line = backward(points);
                        }
                        for x in 0..SIDE {
                            for (y, multiple) in backward(across(&lines, x)).into_iter().enumerate() {
                                let sum = dot.over_64(multiple.times(INVERSE_OF_NINE)) + start;
                                dot.store_words(sum, sums.at(y, (tile * SIDE + x) * width + column));
                            }
                        }
                    }
                }
                let [n, z, top] = corner.line;
                for y in 0..self.tiles.inside::<SIDE>(corner)[0] {
                    let pixel = ((n * image.size[1] + z) * image.size[2] + top + y) * image.width() + corner.x;
                    self.requantizer.apply(inputs, output, sums.at(y, 0), pixel..pixel + pixels, channels.clone());
                }
                first += pixels.div_ceil(SIDE);
            }
        }
    }
}

/// From inputs to points. It enlarges them at most ten times, so a byte's still fit a short after both axes.
#[inline(always)]
fn forward<V: Integers>(d: [V; POINTS]) -> [V; POINTS] {
    let near_even = d[4] - d[2].times(4);
    let near_odd = d[3] - d[1].times(4);
    let far_even = d[4] - d[2];
    let far_odd = d[3] - d[1];
    [
        (d[0] - d[2]).times(4) + far_even,
        near_even + near_odd,
        near_even - near_odd,
        far_even + far_odd.times(2),
        far_even - far_odd.times(2),
        d[5] - d[3] - far_odd.times(4),
    ]
}

/// The polynomial of three taps, at each point.
#[inline(always)]
fn evaluate<V: Integers>([a, b, c]: [V; 3]) -> [V; POINTS] {
    let near = a + c;
    let far = a + c.times(4);
    [a, near + b, near - b, far + b.times(2), far - b.times(2), c]
}

/// From points to 24 times the outputs.
#[inline(always)]
fn backward<V: Integers>(m: [V; POINTS]) -> [V; SIDE] {
    let near_sum = (m[1] + m[2]).times(4);
    let near_difference = (m[1] - m[2]).times(4);
    let far_sum = m[3] + m[4];
    let far_difference = m[3] - m[4];
    [
        m[0].times(6) + far_sum - near_sum,
        far_difference.times(2) - near_difference,
        far_sum.times(4) - near_sum,
        (m[5].times(3) + far_difference).times(8) - near_difference,
    ]
}

impl Kernel for IntegerWinograd {
    fn name(&self) -> &'static str {
        "int8-winograd"
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch.bytes
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        use edge_kernels_gemm::dot::shorts::*;
        self.tiles.each(workers, BLOCK_TILES, self.panels.per_group(), &|task| {
            let operands = (inputs, output);
            // SAFETY: `run`'s contract; tasks have separate tiles or separate panels.
            unsafe {
                match self.cpu.set() {
                    #[cfg(target_arch = "x86_64")]
                    KernelSet::Avx2 => self.compute(x86::Avx2Shorts::of(self.cpu), operands, task),
                    #[cfg(target_arch = "x86_64")]
                    KernelSet::Avx512Vnni => self.compute(x86::VnniShorts::of(self.cpu), operands, task),
                    #[cfg(target_arch = "x86_64")]
                    _ => self.compute(x86::Avx512Shorts::of(self.cpu), operands, task),
                    #[cfg(target_arch = "aarch64")]
                    _ => self.compute(neon::NeonShorts, operands, task),
                    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
                    _ => unreachable!("it supports no set of this architecture"),
                }
            }
        });
        Ok(None)
    }
}
