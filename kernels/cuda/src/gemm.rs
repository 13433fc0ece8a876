//! What all products share: the constants of their tile, and their launches.

use edge_vocabulary::DType;

use crate::extent::Amount;
use crate::module::File;
use crate::parameters::{Parameters, constants, extents, type_name};
use crate::tiles::{Fetch, Method, Product, Results, Tile};
use crate::{Extent, Gpu, Kernels, THREADS};

/// Without tensor cores, halves are summed as halves over about so many products, half of them in each lane.
const PRODUCTS_IN_HALVES: usize = 128;

/// Up to an eighth more, if the loop then needs no test for its end. That suits every window of 3x3.
fn trips_in_halves(trips: usize, stage_depth: usize) -> usize {
    let usual = PRODUCTS_IN_HALVES / stage_depth;
    (usual..=usual + usual / 8).find(|&group| trips.is_multiple_of(group)).unwrap_or(usual)
}

/// A source whose lines lie at equal distances.
#[derive(Clone, Copy)]
pub(crate) struct Matrix {
    pub stored: DType,
    pub line_stride: isize,
    pub depth_stride: isize,
}

impl Matrix {
    pub fn type_name(self, fetch: Fetch) -> String {
        let Self { stored, line_stride, depth_stride } = self;
        format!("Matrix<Self, {}, {line_stride}, {depth_stride}, {}>", type_name(stored), fetch.piece.unwrap_or(0))
    }
}

/// The source of a product's columns.
#[derive(Clone, Copy)]
pub(crate) enum Right {
    Matrix(Matrix),
    Codes,
}

impl Product {
    fn tile_type(&self, tile: Tile) -> String {
        let Tile { down, across, height, width, chunks, .. } = tile;
        let is_half = self.dtype == DType::F16;
        let start = match tile.method {
            Method::Mma => format!("OnMma<{}", if is_half { "float" } else { "int" }),
            Method::Wmma => format!("OnWmma<{}", if is_half { "HalfCores" } else { "ByteCores" }),
            on_threads => format!("OnThreads<{on_threads:?}"),
        };
        let finish = if tile.finishes_in_registers() { "InRegisters" } else { "ThroughShared" };
        format!("{finish}<{start}, {down}, {across}, {height}, {width}, {chunks}>, RUN>")
    }

    /// Products that share a kernel share their memory too, if each takes the `least_bytes` of the largest.
    pub(crate) fn add_tile(&self, parameters: &mut Parameters, tile: Tile, right: Right, least_bytes: usize) {
        let run = self.run_length(tile);
        let depth = self.stage_depth(tile);
        let trips_in_halves =
            if tile.method == Method::PackedHalves { trips_in_halves(self.trips(tile), depth) } else { 0 };
        constants!(parameters, RUN = run, DEPTH = depth, STAGES = tile.stages, PARTS = tile.parts);
        let begins_with_bias = self.dtype.is_integer() && tile.finishes_in_registers() && tile.parts == 1;
        constants!(parameters, TRIPS_IN_HALVES = trips_in_halves, BEGINS_WITH_BIAS = begins_with_bias);
        parameters.alias("Input", type_name(self.dtype));
        match right {
            Right::Matrix(matrix) => {
                parameters.alias("Right", matrix.type_name(tile.shared_out(self.right, tile.columns())))
            }
            Right::Codes => parameters.alias("Right", "CodedColumns<Self>"),
        }
        parameters.alias("Tile", self.tile_type(tile));
        constants!(parameters, KEPT_BYTES = self.kept_bytes(tile), LEAST_BYTES = least_bytes);
    }
}

/// A product with its true sizes, and all but its tile.
pub(crate) struct Multiplication {
    /// At the sizes that its tile is chosen for.
    pub product: Product,
    pub sizes: Sizes,
    /// It has the left source and the results.
    pub parameters: Parameters,
    pub right: Right,
}

pub(crate) struct Sizes {
    /// Or a convolution's groups.
    pub batches: Extent,
    pub rows: Extent,
    pub columns: Extent,
    pub depth: Extent,
}

impl Sizes {
    pub fn product(&self, dtype: DType, [left, right]: [Fetch; 2], results: Results) -> Product {
        Product {
            dtype,
            batches: self.batches.typical(),
            rows: self.rows.typical(),
            columns: self.columns.typical(),
            depth: self.depth.typical(),
            most_results: self.batches.most * self.rows.most * self.columns.most,
            varies: ![&self.batches, &self.rows, &self.columns].into_iter().all(Extent::is_fixed),
            left,
            right,
            results,
            takes_whole_depth: false,
            kept: None,
        }
    }
}

impl Multiplication {
    /// Adds a tile to the parameters, and gives it with the blocks that it takes. `rank` counts from the fastest by estimate.
    pub fn choose_tile(&mut self, gpu: Gpu, rank: usize, least_bytes: usize) -> (Tile, Amount) {
        let tiles = self.product.ranked_tiles(gpu);
        let (_, tile) = tiles[rank % tiles.len()];
        let Sizes { batches, rows, columns, depth } = &self.sizes;
        extents!(self.parameters, BATCHES = batches, M = rows, N = columns, K = depth);
        self.product.add_tile(&mut self.parameters, tile, self.right, least_bytes);
        (tile, rows.divided_up(tile.rows()) * columns.divided_up(tile.columns()) * batches.clone() * tile.parts)
    }

    pub fn kernels(mut self, gpu: Gpu, rank: usize, file: File) -> Kernels {
        let (tile, blocks) = self.choose_tile(gpu, rank, 0);
        let Self { product, sizes: Sizes { batches, rows, columns, depth }, parameters, .. } = self;
        let run = product.run_length(tile);
        let name = tile.method.name();
        let products = parameters.clone().kernel(name, ("multiply", file), blocks * THREADS, tile.cost(depth.most));
        let mut kernels = Kernels::from(products.keeping_registers().waiting_itself());
        if tile.parts > 1 {
            let runs = Amount::from(batches * &rows) * columns.divided_up(run);
            kernels.workspace_bytes = tile.parts * runs.most * run * size_of::<f32>();
            kernels.launches.push(parameters.kernel(name, ("add_parts", file), runs, run * (tile.parts + 20)));
        }
        kernels
    }
}
