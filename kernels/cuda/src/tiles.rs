//! The ways to cut a product into blocks.

use edge_vocabulary::DType;

use crate::tensor::{CHUNK_BYTES, common_power};
use crate::{Gpu, THREADS};

pub(crate) const WARPS: usize = THREADS / 32;
/// What a kernel may declare.
pub(crate) const MOST_SHARED_BYTES: usize = 48 << 10;

/// The instructions that multiply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Method {
    Floats,
    PackedHalves,
    PlainBytes,
    DottedBytes,
    Wmma,
    Mma,
}

impl Method {
    pub fn of(gpu: Gpu, dtype: DType) -> Self {
        match (dtype, gpu.architecture) {
            (DType::F32, _) => Self::Floats,
            (_, 80..) => Self::Mma,
            (_, 72..) => Self::Wmma,
            (DType::F16, _) => Self::PackedHalves,
            (_, 61..) => Self::DottedBytes,
            _ => Self::PlainBytes,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Floats => "cuda-gemm",
            Self::PackedHalves => "cuda-half2",
            Self::PlainBytes => "cuda-int8",
            Self::DottedBytes => "cuda-dp4a",
            Self::Wmma | Self::Mma => "cuda-tensor",
        }
    }

    pub fn is_on_cores(self) -> bool {
        matches!(self, Self::Wmma | Self::Mma)
    }
}

/// How one operand is fetched.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fetch {
    /// The bytes that move at once. None if it is gathered element by element.
    pub piece: Option<usize>,
    /// Whether its lines are windows, whose taps must be worked out.
    pub has_taps: bool,
}

impl Fetch {
    /// Pieces start at a word.
    pub fn in_pieces(elements: usize, dtype: DType) -> Self {
        Self { piece: Some(elements * dtype.size()).filter(|&bytes| bytes >= 4), has_taps: false }
    }
}

/// What becomes of the sums.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Results {
    pub dtype: DType,
    /// For each column.
    pub constants: usize,
    /// For each result.
    pub residual_bytes: usize,
}

/// Results that stay in shared memory, for more work by the same block.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Kept {
    /// That work is shared out in so many tasks for each run of so many columns.
    pub tasks: usize,
    pub run: usize,
    /// Of a task.
    pub instructions: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Product {
    pub dtype: DType,
    /// Or a convolution's groups.
    pub batches: usize,
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    /// At the capacities, where sizes vary.
    pub most_results: usize,
    pub varies: bool,
    pub left: Fetch,
    pub right: Fetch,
    pub results: Results,
    /// Whether each block must have the whole depth, as it must to sum its rows.
    pub takes_whole_depth: bool,
    /// In a chain.
    pub kept: Option<Kept>,
}

/// `down` by `across` threads each have `height` by `width` sums. On tensor cores these are warps and squares of 16.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Tile {
    pub method: Method,
    pub down: usize,
    pub across: usize,
    pub height: usize,
    pub width: usize,
    /// Of the depth, in a stage.
    pub chunks: usize,
    pub stages: usize,
    /// Among how many blocks the depth is split.
    pub parts: usize,
}

impl Tile {
    fn side(self) -> usize {
        if self.method.is_on_cores() { 16 } else { 1 }
    }

    pub fn rows(self) -> usize {
        self.down * self.height * self.side()
    }

    pub fn columns(self) -> usize {
        self.across * self.width * self.side()
    }

    /// Of one thread, in multiply-adds.
    pub fn cost(self, depth: usize) -> usize {
        self.rows() * self.columns() * depth / self.parts / THREADS
    }

    /// Among how many warps a stage is split.
    pub fn slices(self) -> usize {
        if self.method.is_on_cores() { WARPS / self.down / self.across } else { 1 }
    }

    pub fn finishes_in_registers(self) -> bool {
        self.method != Method::Wmma && self.slices() == 1
    }

    fn stage_bytes(self) -> usize {
        (self.rows() + self.columns()) * (self.chunks + usize::from(self.method != Method::Mma)) * CHUNK_BYTES
    }

    pub fn sums_of_a_thread(self) -> usize {
        self.rows() * self.columns() * self.slices() / THREADS
    }

    /// The loader steps by at least eight lines.
    fn can_load(self, piece: usize) -> bool {
        self.chunks * CHUNK_BYTES / piece <= THREADS / 8
    }

    /// Where a few lines would leave threads idle, all take smaller pieces, which hold fewer registers.
    pub fn shared_out(self, fetch: Fetch, lines: usize) -> Fetch {
        let share = (lines * self.chunks * CHUNK_BYTES).div_ceil(THREADS);
        let smallest =
            [4, 8].into_iter().find(|&piece| self.method != Method::Mma && piece >= share && self.can_load(piece));
        Fetch { piece: fetch.piece.map(|piece| piece.min(smallest.unwrap_or(CHUNK_BYTES))), ..fetch }
    }

    /// Of one thread, for a stage of so many lines.
    pub fn loads(self, fetch: Fetch, lines: usize) -> usize {
        (lines * self.chunks * CHUNK_BYTES / fetch.piece.unwrap_or(CHUNK_BYTES)).div_ceil(THREADS)
    }
}

impl Product {
    /// Of a stage, in elements.
    pub fn stage_depth(&self, tile: Tile) -> usize {
        tile.chunks * CHUNK_BYTES / self.dtype.size()
    }

    pub fn trips(&self, tile: Tile) -> usize {
        self.depth.div_ceil(self.stage_depth(tile) * tile.parts)
    }

    pub fn blocks(&self, tile: Tile) -> usize {
        self.batches * tile.parts * self.rows.div_ceil(tile.rows()) * self.columns.div_ceil(tile.columns())
    }

    /// How many neighbouring results a lane stores at once.
    pub fn run_length(&self, tile: Tile) -> usize {
        let filling = CHUNK_BYTES / self.results.dtype.size();
        match tile.method {
            _ if !tile.finishes_in_registers() => filling,
            Method::Mma => common_power([filling, 4 * tile.width]),
            _ => filling.min(tile.width),
        }
    }

    /// The bytes between the rows of kept results.
    pub fn kept_pitch(&self, tile: Tile) -> usize {
        let bytes = tile.columns() * self.results.dtype.size();
        if bytes.is_multiple_of(128) { bytes + CHUNK_BYTES } else { bytes }
    }

    pub fn kept_bytes(&self, tile: Tile) -> usize {
        self.kept.map_or(0, |_| self.rows * self.kept_pitch(tile))
    }

    pub fn shared_bytes(&self, tile: Tile) -> usize {
        let lines = if tile.finishes_in_registers() { 0 } else { 16 * tile.down * tile.slices() };
        let finishing = 4 * tile.rows() + lines * (4 * tile.columns() + 32);
        (tile.stage_bytes() * tile.stages.min(self.trips(tile).max(1))).max(finishing + self.kept_bytes(tile))
    }

    /// Of the depth, in one instruction of the tensor cores.
    pub fn step_bytes(&self, method: Method) -> usize {
        if method == Method::Mma { 32 } else { 16 * self.dtype.size() }
    }

    fn is_valid(&self, tile: Tile) -> bool {
        let line_bytes = tile.chunks * CHUNK_BYTES;
        let is_loaded =
            [self.left, self.right].iter().all(|fetch| fetch.piece.is_none_or(|piece| tile.can_load(piece)));
        let is_sliced = !tile.method.is_on_cores() || line_bytes >= tile.slices() * self.step_bytes(tile.method);
        let is_finished = tile.finishes_in_registers() || tile.width.is_power_of_two();
        let has_no_empty_part = (tile.parts - 1) * self.trips(tile) * self.stage_depth(tile) < self.depth.max(1);
        let is_kept = self.kept.is_none_or(|kept| {
            let moves_words = self.run_length(tile) * self.results.dtype.size() >= 4;
            tile.parts == 1
                && moves_words
                && tile.columns().is_multiple_of(kept.run)
                && self.kept_pitch(tile).is_multiple_of(CHUNK_BYTES)
        });
        is_loaded
            && is_sliced
            && is_finished
            && has_no_empty_part
            && (tile.parts == 1 || !self.takes_whole_depth)
            && is_kept
    }

    /// Each arrangement of sums at its best depth, with its cycles. The fastest comes first.
    pub fn ranked_tiles(&self, gpu: Gpu) -> Vec<(f64, Tile)> {
        let mut ranked: Vec<_> =
            self.arrangements(gpu).into_iter().filter_map(|tile| self.best_depth(gpu, tile)).collect();
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        ranked
    }

    pub fn arrangements(&self, gpu: Gpu) -> Vec<Tile> {
        let method = Method::of(gpu, self.dtype);
        arrangements(Tile { method, down: 1, across: 1, height: 1, width: 1, chunks: 2, stages: 2, parts: 1 })
    }

    pub fn best_depth(&self, gpu: Gpu, arrangement: Tile) -> Option<(f64, Tile)> {
        // Threads unroll a stage, which must stay in the instruction cache.
        let most_chunks = if arrangement.method.is_on_cores() { 8 } else { 4 };
        let copies = gpu.architecture >= 80 && self.left.piece.is_some() && self.right.piece.is_some();
        let fills_the_gpu = self.blocks(arrangement) >= 2 * gpu.multiprocessors as usize;
        let parts: &[usize] = if fills_the_gpu { &[1] } else { &[1, 2, 3, 4, 6, 8, 12, 16, 32] };
        let mut best = None;
        for chunks in [8, 4, 2].into_iter().filter(|&chunks| chunks <= most_chunks) {
            for stages in (2..=if copies { 4 } else { 2 }).rev() {
                for tile in parts.iter().map(|&parts| Tile { chunks, stages, parts, ..arrangement }) {
                    let cycles = self.is_valid(tile).then(|| self.cycles(gpu, tile)).flatten();
                    if let Some(cycles) = cycles.filter(|&cycles| best.is_none_or(|(least, _)| cycles < least)) {
                        best = Some((cycles, tile));
                    }
                }
            }
        }
        best
    }
}

fn arrangements(plain: Tile) -> Vec<Tile> {
    let mut grids = Vec::new();
    let mut widths = [1, 2, 4, 8];
    let mut most_height = 10;
    if plain.method.is_on_cores() {
        grids.extend([(4, 1), (2, 2), (1, 4), (2, 1), (1, 2), (1, 1)]);
        widths = [1, 2, 3, 4];
        most_height = 7;
    } else {
        grids.extend([1, 2, 4, 8, 16, 32].map(|across| (THREADS / across, across)));
    }
    let mut tiles = Vec::new();
    for (down, across) in grids {
        for height in 1..=most_height {
            tiles.extend(widths.map(|width| Tile { down, across, height, width, ..plain }));
        }
    }
    tiles
}
