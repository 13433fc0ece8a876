//! Chooses the tile and the instructions of a matrix product.

use edge_vocabulary::{DType, Layout};

use crate::elementwise::repeating;
use crate::module::File;
use crate::parameters::{Parameters, constants, type_name};
use crate::{Gpu, Kernel, THREADS};

/// The rows and columns that a block may compute.
pub const TILES: [(usize, usize); 7] = [(128, 64), (64, 64), (128, 32), (64, 32), (32, 32), (128, 16), (16, 64)];

#[derive(Clone, Copy)]
struct Tile {
    rows: usize,
    columns: usize,
}

impl Tile {
    /// The one at this position in [`TILES`].
    fn at(position: usize) -> Self {
        let (rows, columns) = TILES[position];
        Self { rows, columns }
    }
}

struct Method {
    name: &'static str,
    /// Whether the sums are held by tensor cores, or by threads.
    on_cores: bool,
    /// The class that has the instructions.
    math: &'static str,
}

pub(crate) struct TiledProduct {
    pub dtype: DType,
    /// Or a convolution's groups.
    pub batches: usize,
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
}

impl TiledProduct {
    fn method(&self, gpu: Gpu) -> Method {
        match (self.dtype, gpu.architecture) {
            (DType::F32, _) => Method { name: "cuda-gemm", on_cores: false, math: "Floats" },
            (DType::F16, 72..) => Method { name: "cuda-tensor", on_cores: true, math: "HalfCores" },
            (DType::F16, _) => Method { name: "cuda-half2", on_cores: false, math: "PackedHalves" },
            (_, 72..) => Method { name: "cuda-tensor", on_cores: true, math: "ByteCores" },
            (_, 61..) => Method { name: "cuda-dp4a", on_cores: false, math: "DottedBytes" },
            _ => Method { name: "cuda-int8", on_cores: false, math: "PlainBytes" },
        }
    }

    fn blocks(&self, tile: Tile) -> usize {
        self.batches * self.rows.div_ceil(tile.rows) * self.columns.div_ceil(tile.columns)
    }

    /// A block's time is its products plus its loads. A multiprocessor needs a few blocks to hide their latency.
    fn best_tile(&self, gpu: Gpu, on_cores: bool) -> usize {
        let products_per_load = if on_cores { 96 } else { 16 };
        let time = |&position: &usize| {
            let tile = Tile::at(position);
            let rounds = self.blocks(tile).div_ceil(gpu.multiprocessors.max(1) as usize).max(3);
            rounds * (tile.rows * tile.columns + products_per_load * (tile.rows + tile.columns))
        };
        // A thread's share of the largest tile leaves too few registers for anything but tensor cores.
        let first = if on_cores { 0 } else { 1 };
        (first..TILES.len()).min_by_key(time).unwrap_or(0)
    }

    /// `tile` is a position in [`TILES`] that was found by timing.
    pub fn kernel(
        &self,
        gpu: Gpu,
        tile: Option<usize>,
        mut parameters: Parameters,
        template: (&'static str, File),
    ) -> Kernel {
        let Method { name, on_cores, math } = self.method(gpu);
        let class = if on_cores { "OnCores" } else { "OnThreads" };
        let tile = Tile::at(tile.unwrap_or_else(|| self.best_tile(gpu, on_cores)));
        let chunks = if self.depth * self.dtype.size() > 32 { 4 } else { 2 };
        constants!(parameters, M = self.rows, N = self.columns, K = self.depth);
        constants!(parameters, ROWS = tile.rows, COLUMNS = tile.columns, CHUNKS = chunks);
        parameters.alias("Input", type_name(self.dtype));
        parameters.alias("Tile", format_args!("{class}<{math}, ROWS, COLUMNS, CHUNKS>"));
        parameters.kernel(name, template, self.blocks(tile) * THREADS, tile.rows * tile.columns * self.depth / THREADS)
    }
}

pub fn matmul(gpu: Gpu, tile: Option<usize>, [left, right]: [&Layout; 2], output: &Layout) -> Kernel {
    let mut parameters = Parameters::default();
    let row = output.rank() - 2;
    let column = output.rank() - 1;
    parameters.offsets("batch", &output.dims[..row], &[&output.strides, &repeating(left), &repeating(right)]);
    constants!(parameters, OUTPUT_STRIDE = output.strides[row], LEFT_STRIDE = left.strides[row], ASYMMETRIC = false);
    constants!(parameters, DEPTH_STRIDE = right.strides[row], COLUMN_STRIDE = right.strides[column]);
    let product = TiledProduct {
        dtype: DType::F32,
        batches: output.dims[..row].iter().product(),
        rows: output.dims[row],
        columns: output.dims[column],
        depth: left.dims[column],
    };
    product.kernel(gpu, tile, parameters, ("matmul", File::Gemm))
}
