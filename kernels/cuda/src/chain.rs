//! A convolution and the window that slides over its result, in one kernel.

use edge_vocabulary::{Convolution, Layout, Packing, Pooling, Window};

use crate::convolution::{Layer, depthwise_run, depthwise_strips, implicit_product};
use crate::estimate::LAUNCH;
use crate::gemm::Multiplication;
use crate::module::File;
use crate::parameters::{Parameters, constants, extents};
use crate::tensor::CHUNK_BYTES;
use crate::tiles::{Kept, Product, Tile};
use crate::windows::{Padded, pooled_pixels};
use crate::{Gpu, Kernel, THREADS, Tensor};

/// Bytes of memory in a cycle, for each multiprocessor of a Jetson.
const MEMORY_RATE: f64 = 12.0;
const MOST_TAPS: usize = 49;

pub enum Sliding<'a> {
    /// With its operands from the weights on.
    Depthwise(&'a Convolution, &'a [Tensor]),
    MaxPool(&'a Window),
}

/// Its sizes are fixed.
pub struct Chain<'a> {
    pub conv: &'a Convolution,
    pub inputs: &'a [Tensor],
    /// What the convolution would have written.
    pub between: &'a Layout,
    pub sliding: Sliding<'a>,
    pub output: &'a Tensor,
}

/// Along the height or the width.
#[derive(Clone, Copy)]
struct Side {
    /// The output's pixels that a block takes, and those that it must compute for them.
    taken: usize,
    computed: usize,
    blocks: usize,
}

#[derive(Clone, Copy)]
struct Patch {
    down: Side,
    across: Side,
    strip: usize,
}

impl Chain<'_> {
    fn window(&self) -> &Window {
        match self.sliding {
            Sliding::Depthwise(conv, _) => &conv.window,
            Sliding::MaxPool(window) => window,
        }
    }

    /// The result as the second stage reads it, if `pitch` elements lie between pixels, and `width` pixels between rows.
    fn kept(&self, pitch: usize, width: usize) -> Tensor {
        let strides = [0, 0, width * pitch, pitch, 1].into_iter().map(|stride| stride as isize).collect();
        Tensor { layout: Layout { strides, ..self.between.clone() }, counted: Vec::new(), alignment: CHUNK_BYTES }
    }

    /// How many channels a task of the second stage takes.
    fn run(&self) -> usize {
        let kept = self.kept(CHUNK_BYTES, 1);
        match self.sliding {
            Sliding::Depthwise(..) => depthwise_run(&kept),
            Sliding::MaxPool(_) => kept.aligned_along(4, kept.dims[4]),
        }
    }

    /// `axis` is one of the window's.
    fn side(&self, axis: usize, taken: usize) -> Side {
        let window = self.window();
        let size = self.between.dims[axis + 1] as isize;
        let blocks = self.output.dims[axis + 1].div_ceil(taken);
        let span = ((taken - 1) * window.stride[axis] + (window.size[axis] - 1) * window.dilation[axis] + 1) as isize;
        let inside = |block: usize| {
            let first = (block * taken * window.stride[axis]) as isize - window.pad[axis];
            (first + span).min(size) - first.max(0)
        };
        Side { taken, computed: (0..blocks).map(inside).max().unwrap_or(1).max(1) as usize, blocks }
    }

    /// Those with the fewest blocks come first, and of those the smallest.
    fn patches(&self) -> Vec<Patch> {
        const LONGEST: usize = 32;
        let sides =
            |axis: usize| (1..=LONGEST.min(self.output.dims[axis + 1] + 1)).map(move |taken| self.side(axis, taken));
        let has_strips = matches!(self.sliding, Sliding::Depthwise(..));
        let mut patches = Vec::new();
        let acrosses: Vec<_> = sides(2).filter(|across| !has_strips || across.taken.is_multiple_of(2)).collect();
        for down in sides(1) {
            patches.extend(acrosses.iter().map(|&across| Patch {
                down,
                across,
                strip: if has_strips { 2 } else { 1 },
            }));
        }
        let pixels = |Patch { down, across, .. }: &Patch| (down.computed * across.computed, down.taken * across.taken);
        patches.sort_by_key(|patch| (patch.down.blocks * patch.across.blocks, pixels(patch)));
        patches
    }

    fn patched(&self, whole: Product, Patch { down, across, strip }: Patch) -> Product {
        let run = self.run();
        let instructions = 60 + strip * run * (2 * self.window().taps() + 4);
        Product {
            batches: self.output.dims[0] * down.blocks * across.blocks,
            rows: down.computed * across.computed,
            kept: Some(Kept { tasks: down.taken * across.taken / strip, run, instructions }),
            ..whole
        }
    }

    fn ranked(&self, gpu: Gpu, whole: Product) -> Vec<(f64, Tile, Patch)> {
        let patches = self.patches();
        let with_largest_patch = |tile: Tile| {
            let &patch = patches.iter().find(|patch| patch.down.computed * patch.across.computed <= tile.rows())?;
            let (cycles, tile) = self.patched(whole, patch).best_depth(gpu, tile)?;
            Some((cycles, tile, patch))
        };
        let mut ranked: Vec<_> = whole.arrangements(gpu).into_iter().filter_map(with_largest_patch).collect();
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        ranked
    }

    fn is_possible(&self) -> bool {
        let window = self.window();
        let is_flat =
            self.between.dims[1] == 1 && self.output.dims[1] == 1 && window.size[0] == 1 && window.pad[0] == 0;
        let slides = !matches!(self.sliding, Sliding::Depthwise(conv, _) if conv.packing != Packing::Depthwise);
        let moves_words = self.run() * self.between.dtype.size() >= 4;
        is_flat
            && slides
            && moves_words
            && window.taps() <= MOST_TAPS
            && self.conv.packing == Packing::Rows
            && self.conv.groups == 1
    }

    /// The cycles of the two steps apart.
    fn separate_cycles(&self, gpu: Gpu, whole: &Product) -> f64 {
        let multiprocessors = f64::from(gpu.multiprocessors);
        let moving = 2.0 * (self.between.len() * self.between.dtype.size()) as f64 / MEMORY_RATE;
        let sliding = (self.output.len() * (2 * self.window().taps() + 8) / THREADS) as f64;
        whole.ranked_tiles(gpu)[0].0 + LAUNCH + moving.max(sliding) / multiprocessors
    }

    /// None unless it is faster by estimate than its two steps. `rank` picks among the tiles.
    pub fn kernel(&self, gpu: Gpu, rank: usize) -> Option<Kernel> {
        if !self.is_possible() {
            return None;
        }
        let first =
            Layer { conv: self.conv, counted_pads: [None; 3], inputs: self.inputs, output: &self.kept(CHUNK_BYTES, 1) };
        let Multiplication { product: whole, mut parameters, right: weights, .. } = implicit_product(gpu, first);
        let ranked = self.ranked(gpu, whole);
        if ranked.first()?.0 >= self.separate_cycles(gpu, &whole) {
            return None;
        }
        let (_, tile, patch) = ranked[rank % ranked.len()];
        let product = self.patched(whole, patch);
        let pitch = product.kept_pitch(tile);
        extents!(parameters, M = product.rows, N = product.columns, K = product.depth);
        product.add_tile(&mut parameters, tile, weights, 0);
        constants!(parameters, TAKEN_Y = patch.down.taken, TAKEN_X = patch.across.taken, KEPT_PITCH = pitch);
        constants!(parameters, PATCH_Y = patch.down.computed, PATCH_X = patch.across.computed);
        constants!(parameters, POOLS = matches!(self.sliding, Sliding::MaxPool(_)));
        parameters.nest(
            "Second",
            &self.second(self.kept(pitch / self.between.dtype.size(), patch.across.computed), patch.strip),
        );
        let threads = product.blocks(tile) * THREADS;
        let kernel =
            parameters.kernel("cuda-chain", ("multiply_and_slide", File::Chain), threads, 2 * tile.cost(product.depth));
        Some(kernel.keeping_registers().waiting_itself())
    }

    fn second(&self, kept: Tensor, strip: usize) -> Parameters {
        match self.sliding {
            Sliding::Depthwise(conv, operands) => {
                let inputs = &[&[kept], operands].concat();
                depthwise_strips(Layer { conv, counted_pads: [None; 3], inputs, output: self.output }, strip)
            }
            Sliding::MaxPool(window) => {
                let mut parameters =
                    pooled_pixels(Padded { window, counted_pads: [None; 3] }, Pooling::Max, &kept, self.output);
                constants!(parameters, STRIP = strip);
                parameters
            }
        }
    }
}
