//! F(4, 3) in integers, for processors that multiply shorts at least half as fast as bytes.
//!
//! It evaluates at 0, ±1, ±2 and infinity, and leaves every fraction to the end, where the result is 576 times too
//! large. All arithmetic wraps, so that multiple is right modulo 2^32. Its factor of nine has an inverse, and its
//! factor of 64 costs six bits: the sums are exact, provided that they fit in 26.
//!
//! Weights are transformed while running, one row of points at a time. Stored, they would be eight times the size,
//! and take longer to read than this takes to compute.

use std::ops::Range;

use edge_kernels_base::geometry::Geometry;
use edge_kernels_base::{Address, Kernel, Outcome, Workers};
use edge_kernels_elementwise::epilogue::finish_integers;
use edge_kernels_gemm::dot::shorts::{Integers, ShortDot};
use edge_kernels_gemm::dot::{IntegerProduct, MAX_WIDTH};
use edge_simd::Cpu;
use edge_vocabulary::{DEPTH_STEP, DType, Epilogue, KernelSet, Layout, Panels, Quantization, Refusal, Window, slot};

use super::requantizer::Requantizer;
use super::starting_sums;
use crate::winograd::tiles::{self, Corner, Tiles, across};

/// Outputs, and points, along a tile's side.
const SIDE: usize = 4;
const POINTS: usize = 6;
const INVERSE_OF_NINE: i32 = 0x38e3_8e39;
/// A longer block repays the weights' transform better, and a shorter one stays in cache.
const BLOCK_TILES: usize = 52;
/// The weights' transform takes as long as multiplying so many tiles.
const TRANSFORM_TILES: usize = 5;
/// Tiles of one band whose sums are requantized together.
const RUN_TILES: usize = 7;
/// The shorts in the widest vector.
const MIN_CHANNELS: usize = 32;

/// Takes the operands of [`QuantizedConv`](super::QuantizedConv), and gives the same results.
pub struct QuantizedWinograd {
    cpu: Cpu,
    tiles: Tiles,
    panels: Panels,
    requantizer: Requantizer,
    input_zero: u8,
}

/// Part of the scratch: a matrix for each point.
#[derive(Clone, Copy)]
struct Matrices<T> {
    start: *mut T,
    stride: usize,
}

impl<T> Matrices<T> {
    /// An odd number of lines spreads them over the cache.
    fn take(scratch: &mut Address, count: usize, values: usize) -> Self {
        let start = scratch.at(0);
        let bytes = (values * size_of::<T>()).next_multiple_of(64) | 64;
        *scratch = scratch.skip((count * bytes) as isize);
        Self { start, stride: bytes / size_of::<T>() }
    }

    #[inline(always)]
    fn at(self, point: usize, offset: usize) -> *mut T {
        self.start.wrapping_add(point * self.stride + offset)
    }
}

struct Scratch {
    /// Tiles by depth.
    inputs: Matrices<i16>,
    /// A panel, for one row of points.
    weights: Matrices<i16>,
    /// Tiles by columns.
    products: Matrices<i32>,
    /// Pixels by columns, for each line of a run of tiles.
    sums: Matrices<i32>,
    /// What is read outside the input.
    outside: *mut u8,
}

impl QuantizedWinograd {
    /// None unless it is exact, and faster than the direct product on this processor.
    pub fn new(
        cpu: Cpu,
        (window, groups): (Window, usize),
        epilogue: Epilogue,
        quantization: Quantization,
        inputs: &[Layout],
        output: &Layout,
    ) -> Result<Option<Self>, Refusal> {
        // What a product of shorts costs, in halves of a product of bytes.
        let cost = match cpu.set() {
            KernelSet::Avx2 | KernelSet::Avx512 => 2,
            KernelSet::Neon | KernelSet::NeonFp16 => 3,
            KernelSet::Avx512Vnni => 4,
            _ => return Ok(None),
        };
        let is_exact = quantization.light_weights && !quantization.asymmetric;
        if !(is_exact && groups == 1 && Tiles::suit(&window) && window.dilation[1..] == [1, 1]) {
            return Ok(None);
        }
        require!(inputs.len() == slot::COUNT, "a convolution takes six inputs");
        let geometry = Geometry::new(window, &inputs[slot::INPUT], output)?;
        let tiles = Tiles::new(geometry, SIDE);
        let channels = geometry.input.channels;
        let work = (tiles.count() + tiles.count().div_ceil(BLOCK_TILES) * TRANSFORM_TILES) * POINTS * POINTS;
        if channels < MIN_CHANNELS || channels % DEPTH_STEP != 0 || work * cost >= geometry.output.pixels() * 9 * 2 {
            return Ok(None);
        }
        let panels = Panels::new(cpu.set(), DType::I8, [1, geometry.output.channels, window.taps() * channels]);
        require!(inputs[slot::WEIGHTS].is_dense(DType::I8, &panels.dims()), "the weights are misshapen");
        let finish = finish_integers(cpu, epilogue, quantization.scaling, 3, inputs, output)?;
        let requantizer = Requantizer::new(cpu, finish);
        let input_zero = quantization.input_zero;
        Ok(Some(Self { cpu, tiles, panels, requantizer, input_zero }))
    }

    /// Terms in each point's sums.
    fn depth(&self) -> usize {
        self.panels.depth / 9
    }

    /// Divides the scratch, and returns where it ends.
    fn scratch(&self, mut next: Address) -> (Scratch, Address) {
        let tiles = self.tiles.count().min(BLOCK_TILES);
        let width = self.panels.width;
        let scratch = Scratch {
            inputs: Matrices::take(&mut next, POINTS * POINTS, tiles * self.depth()),
            weights: Matrices::take(&mut next, POINTS, self.depth() * width),
            products: Matrices::take(&mut next, POINTS * POINTS, tiles * width),
            sums: Matrices::take(&mut next, SIDE, RUN_TILES * SIDE * width),
            outside: Matrices::take(&mut next, 1, self.tiles.geometry.input.channels).start,
        };
        (scratch, next)
    }

    /// # Safety
    /// As for `Kernel::run`, and no other task has these tiles and panels. `dot` is that of the weights' set.
    unsafe fn compute<D: ShortDot>(
        &self,
        dot: D,
        (inputs, output): (&[Address], Address),
        tiles: Range<usize>,
        panels: Range<usize>,
        scratch: &Scratch,
    ) {
        let Panels { columns, width, .. } = self.panels;
        let depth = self.depth();
        let panel_at = |panel: usize| inputs[slot::WEIGHTS].at::<i8>((panel * self.panels.buffer_values()) as isize);
        // SAFETY: `scratch` has room for the longest block and a whole panel.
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
            let sources = self.tiles.sources::<_, SIDE>(input, corner, plane, scratch.outside);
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
    unsafe fn transform_weights<D: ShortDot>(&self, dot: D, panel: *const i8, row: usize, points: Matrices<i16>) {
        let geometry = &self.tiles.geometry;
        let planes = geometry.window.size[0];
        let tap = geometry.input.channels * self.panels.width;
        macro_rules! rows {
            ($($row:literal)+) => {$(
                if row == $row {
                    // SAFETY: a tap has a multiple of eight channels, and so whole pairs of vectors.
                    dot.enter(#[inline(always)] move || unsafe {
                        for (plane, at) in (0..planes).flat_map(|plane| (0..tap).step_by(4 * D::LANES).map(move |at| (plane, at))) {
                            let source = panel.add(9 * plane * tap + at);
                            let mut taps = [[dot.load_weights(source)[0]; 3]; 2];
                            for x in 0..3 {
                                let top = dot.load_weights(source.add(x * tap));
                                let middle = dot.load_weights(source.add((3 + x) * tap));
                                let bottom = dot.load_weights(source.add((6 + x) * tap));
                                for half in 0..2 {
                                    taps[half][x] = evaluate([top[half], middle[half], bottom[half]])[$row];
                                }
                            }
                            let halves = [evaluate(taps[0]), evaluate(taps[1])];
                            for point in 0..POINTS {
                                let target = points.at(point, plane * tap + at);
                                dot.store_shorts(halves[0][point], target);
                                dot.store_shorts(halves[1][point], target.add(2 * D::LANES));
                            }
                        }
                    });
                }
            )+};
        }
        rows!(0 1 2 3 4 5);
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

impl Kernel for QuantizedWinograd {
    fn name(&self) -> &'static str {
        "int8-winograd"
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch(Address(std::ptr::null_mut())).1.0.addr()
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        use edge_kernels_gemm::dot::shorts::*;
        self.tiles.each(workers, BLOCK_TILES, self.panels.per_group(), &|tiles, panels, scratch| {
            let operands = (inputs, output);
            let scratch = &self.scratch(scratch).0;
            // SAFETY: `run`'s contract; tasks have separate tiles or separate panels.
            unsafe {
                match self.cpu.set() {
                    #[cfg(target_arch = "x86_64")]
                    KernelSet::Avx2 => self.compute(x86::Avx2Shorts::of(self.cpu), operands, tiles, panels, scratch),
                    #[cfg(target_arch = "x86_64")]
                    KernelSet::Avx512Vnni => {
                        self.compute(x86::VnniShorts::of(self.cpu), operands, tiles, panels, scratch)
                    }
                    #[cfg(target_arch = "x86_64")]
                    _ => self.compute(x86::Avx512Shorts::of(self.cpu), operands, tiles, panels, scratch),
                    #[cfg(target_arch = "aarch64")]
                    _ => self.compute(neon::NeonShorts, operands, tiles, panels, scratch),
                    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
                    _ => unreachable!("`new` accepts no set of this architecture"),
                }
            }
        });
        Ok(None)
    }
}
