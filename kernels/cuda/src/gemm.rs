//! Chooses the tile and the instructions of a matrix product.

use edge_vocabulary::{DType, Layout};

use crate::elementwise::repeating;
use crate::module::File;
use crate::parameters::{Parameters, constants, type_name};
use crate::{Gpu, Kernel, THREADS};

/// The rows and columns that a block may compute.
pub const TILES: [(usize, usize); 7] = [(128, 64), (64, 64), (128, 32), (64, 32), (32, 32), (128, 16), (16, 64)];

pub(crate) struct TiledProduct {
    pub dtype: DType,
    /// Batches or groups, rows, columns and depth.
    pub sizes: [usize; 4],
}

impl TiledProduct {
    /// The kernel's name, the class that holds the sums, and its instructions.
    fn method(&self, gpu: Gpu) -> (&'static str, &'static str, &'static str) {
        match (self.dtype, gpu.architecture) {
            (DType::F32, _) => ("cuda-gemm", "OnThreads", "Floats"),
            (DType::F16, 72..) => ("cuda-tensor", "OnCores", "HalfCores"),
            (DType::F16, _) => ("cuda-half2", "OnThreads", "PackedHalves"),
            (_, 72..) => ("cuda-tensor", "OnCores", "ByteCores"),
            (_, 61..) => ("cuda-dp4a", "OnThreads", "DottedBytes"),
            _ => ("cuda-int8", "OnThreads", "PlainBytes"),
        }
    }

    fn blocks(&self, (rows, columns): (usize, usize)) -> usize {
        self.sizes[0] * self.sizes[1].div_ceil(rows) * self.sizes[2].div_ceil(columns)
    }

    /// A block's time is its products plus its loads. A multiprocessor needs a few blocks to hide their latency.
    fn best_tile(&self, gpu: Gpu, products_per_load: usize) -> usize {
        let time = |&tile: &usize| {
            let (rows, columns) = TILES[tile];
            let rounds = self.blocks(TILES[tile]).div_ceil(gpu.multiprocessors.max(1) as usize).max(3);
            rounds * (rows * columns + products_per_load * (rows + columns))
        };
        // A thread's share of the largest tile leaves too few registers for anything but tensor cores.
        (usize::from(self.method(gpu).1 != "OnCores")..TILES.len()).min_by_key(time).unwrap_or(0)
    }

    /// `tile` is a position in [`TILES`] that was found by timing.
    pub fn kernel(
        &self,
        gpu: Gpu,
        tile: Option<usize>,
        mut parameters: Parameters,
        template: (&'static str, File),
    ) -> Kernel {
        let (name, class, math) = self.method(gpu);
        let [_, m, n, k] = self.sizes;
        let (rows, columns) =
            TILES[tile.unwrap_or_else(|| self.best_tile(gpu, if class == "OnCores" { 96 } else { 16 }))];
        let chunks = if k * self.dtype.size() > 32 { 4 } else { 2 };
        constants!(parameters, M = m, N = n, K = k, ROWS = rows, COLUMNS = columns, CHUNKS = chunks);
        parameters.alias("Input", type_name(self.dtype));
        parameters.alias("Tile", format_args!("{class}<{math}, ROWS, COLUMNS, CHUNKS>"));
        parameters.kernel(name, template, self.blocks((rows, columns)) * THREADS, rows * columns * k / THREADS)
    }
}

pub fn matmul(gpu: Gpu, tile: Option<usize>, [left, right]: [&Layout; 2], output: &Layout) -> Kernel {
    let mut parameters = Parameters::default();
    let row = output.rank() - 2;
    let column = output.rank() - 1;
    parameters.offsets("batch", &output.dims[..row], &[&output.strides, &repeating(left), &repeating(right)]);
    constants!(parameters, OUTPUT_STRIDE = output.strides[row], LEFT_STRIDE = left.strides[row], ASYMMETRIC = false);
    constants!(parameters, DEPTH_STRIDE = right.strides[row], COLUMN_STRIDE = right.strides[column]);
    let sizes = [output.dims[..row].iter().product(), output.dims[row], output.dims[column], left.dims[column]];
    TiledProduct { dtype: DType::F32, sizes }.kernel(gpu, tile, parameters, ("matmul", File::Gemm))
}
