//! A tile's time, in cycles of one multiprocessor. `--tune` times the tiles that it ranks first.

use edge_vocabulary::DType;

use crate::tensor::CHUNK_BYTES;
use crate::tiles::{MOST_SHARED_BYTES, Method, Product, Tile, WARPS};
use crate::{Gpu, THREADS};

const MOST_REGISTERS: usize = 246;
const MOST_WORKSPACE_BYTES: usize = 64 << 20;

/// Cycles that a second launch adds to a graph.
pub(crate) const LAUNCH: f64 = 4000.0;
/// Bytes in a cycle from shared memory.
const SHARED_RATE: f64 = 128.0;

/// What one warp does in a trip.
#[derive(Default)]
struct Trip {
    /// Cycles of the tensor cores.
    math: usize,
    instructions: usize,
    shared_bytes: usize,
    /// Those that hold its operands.
    registers: usize,
}

/// A block's work, whatever that costs.
struct Work {
    trip: Trip,
    /// Of the busiest multiprocessor, and those that fit on it at once.
    blocks: usize,
    resident: usize,
    /// Instructions of a chain's later steps.
    later: usize,
    /// Of partial sums, that one multiprocessor writes and reads.
    partial_bytes: usize,
}

impl Product {
    /// Those that hold a run's constants and residuals.
    fn finishing_registers(&self, tile: Tile) -> usize {
        let run = self.run_length(tile);
        let residuals = match tile.method {
            _ if !tile.finishes_in_registers() => tile.sums_of_a_thread() / tile.slices(),
            Method::Mma => 2 * tile.height * run,
            _ => tile.height * run,
        };
        run * self.results.constants + residuals * self.results.residual_bytes / 4
    }

    /// Those that compilers fill before a loop, and keep through it.
    fn early_registers(&self, tile: Tile) -> usize {
        // Where sizes vary, a block takes one tile after another.
        let for_all_tiles = if tile.method == Method::Wmma { 64 } else { 40 };
        let for_a_row = if self.results.residual_bytes > 0 { 2 } else { 1 };
        let addresses = if tile.method == Method::PackedHalves { for_a_row * tile.height } else { 0 };
        for_all_tiles * usize::from(self.varies) + addresses
    }

    fn multiplying(&self, gpu: Gpu, tile: Tile) -> Trip {
        let sums = tile.height * tile.width;
        let lines = tile.height + tile.width;
        if !tile.method.is_on_cores() {
            // A TX2 takes `dp4a`, but its assembler picks the bytes apart, as the plain kernel does.
            let unpacks =
                tile.method == Method::PlainBytes || (tile.method == Method::DottedBytes && gpu.architecture == 62);
            let for_a_word = if unpacks { 4 * (sums + lines) } else { sums };
            let parts = if tile.method == Method::PackedHalves { sums } else { 0 };
            return Trip {
                math: 0,
                instructions: tile.chunks * (4 * for_a_word + lines),
                // Each lane must be handed its chunk, even where several read the same.
                shared_bytes: tile.chunks * lines * 32 * CHUNK_BYTES,
                registers: if unpacks { 8 * lines } else { 4 * tile.width + 4 + parts },
            };
        }
        let steps = tile.chunks * CHUNK_BYTES / self.step_bytes(tile.method) / tile.slices();
        let square = match (tile.method, self.dtype) {
            (Method::Mma, _) => Trip { math: 16, instructions: 2, shared_bytes: 512, registers: 4 },
            (_, DType::F16) => Trip { math: 32, instructions: 16, shared_bytes: 1024, registers: 8 },
            _ => Trip { math: 16, instructions: 4, shared_bytes: 256, registers: 2 },
        };
        Trip {
            math: steps * sums * square.math,
            instructions: steps * (sums * square.instructions + lines * square.shared_bytes.div_ceil(512)),
            shared_bytes: steps * lines * square.shared_bytes,
            registers: (tile.width + 2) * square.registers,
        }
    }

    fn trip(&self, gpu: Gpu, tile: Tile) -> Trip {
        const LOOP: usize = 12;
        const FINDING_A_TAP: usize = 24;
        let mut trip = self.multiplying(gpu, tile);
        trip.instructions += LOOP;
        for (fetch, lines) in [(self.left, tile.rows()), (tile.shared_out(self.right, tile.columns()), tile.columns())]
        {
            let loads = tile.loads(fetch, lines);
            let piece = fetch.piece.unwrap_or(CHUNK_BYTES);
            let elements = if fetch.piece.is_some() { 1 } else { CHUNK_BYTES / self.dtype.size() };
            let is_held = gpu.architecture < 80 || fetch.piece.is_none();
            let taps = usize::from(fetch.has_taps);
            // A register that holds a piece is cleared first, and stored afterwards.
            let holding = if is_held { 1 + taps * piece / 4 } else { 0 };
            trip.instructions += elements * (taps * FINDING_A_TAP + loads * (2 + taps)) + loads * holding;
            trip.shared_bytes += loads * piece * 32;
            trip.registers += loads * if is_held { 3 + elements.max(piece / 4) } else { 2 + taps };
            trip.registers += if fetch.piece.is_none() { 4 * elements * taps } else { 0 };
        }
        trip
    }

    /// None if the tile does not fit.
    pub(crate) fn cycles(&self, gpu: Gpu, tile: Tile) -> Option<f64> {
        const OTHER_REGISTERS: usize = 24;
        let trip = self.trip(gpu, tile);
        let held = trip.registers.max(self.finishing_registers(tile)) + self.early_registers(tile);
        let registers = tile.sums_of_a_thread() + held + OTHER_REGISTERS;
        let shared_bytes = self.shared_bytes(tile);
        if registers > MOST_REGISTERS
            || shared_bytes > MOST_SHARED_BYTES
            || (tile.parts > 1 && 4 * tile.parts * self.most_results > MOST_WORKSPACE_BYTES)
        {
            return None;
        }
        let shared_kib = match gpu.architecture {
            ..72 | 75 => 64,
            72..80 | 86 | 89 | 120.. => 96,
            80..90 => 160,
            _ => 224,
        };
        let multiprocessors = gpu.multiprocessors.max(1) as usize;
        let later =
            self.kept.map_or(0, |kept| (kept.tasks * tile.columns() / kept.run).div_ceil(THREADS) * kept.instructions);
        let work = Work {
            trip,
            blocks: self.blocks(tile).div_ceil(multiprocessors),
            resident: ((64 << 10) / THREADS / registers).min((shared_kib << 10) / shared_bytes),
            later,
            partial_bytes: 8 * tile.parts * self.batches * self.rows * self.columns / multiprocessors,
        };
        Some(if tile.method == Method::Mma { self.fitted(tile, &work) } else { self.reckoned(tile, &work) })
    }

    /// The constants are a least-squares fit to 1,300 timings of random tiles, on eight multiprocessors of an H200. The layers
    /// were those of ResNet-50 and a small ViT in FP16, and the error is 10%.
    fn fitted(&self, tile: Tile, Work { trip, blocks, resident, later, partial_bytes }: &Work) -> f64 {
        const LATENCY: f64 = 525.0;
        /// Cycles to fetch a line of a stage, and a chunk of it.
        const FOR_A_LINE: f64 = 0.64;
        const FOR_A_CHUNK: f64 = 0.24;
        /// Bytes in a cycle, of whole sectors of results and of partial sums.
        const STORE_RATE: f64 = 100.0;
        const PARTIAL_RATE: f64 = 24.0;
        const SECOND_LAUNCH: f64 = 3100.0;
        /// The share of a warp's own cycles that it waits again for its own instructions.
        const STALLS: f64 = 0.84;
        /// How much of the lesser of a multiprocessor's work and its waiting shows all the same.
        const UNHIDDEN: f64 = 0.25;

        let trips = self.trips(tile) as f64;
        let own = trip.math.max(trip.instructions) as f64;
        let fetching = (tile.rows() + tile.columns()) as f64 * (FOR_A_LINE + FOR_A_CHUNK * tile.chunks as f64);
        let each_trip = own.max((WARPS * trip.shared_bytes) as f64 / SHARED_RATE).max(fetching);

        let exchanged = if tile.finishes_in_registers() { 0 } else { 11 * tile.sums_of_a_thread() / 2 };
        let around =
            11 * tile.sums_of_a_thread() / tile.slices() + exchanged + 22 * (4 + tile.loads(self.left, tile.rows()));
        let result_bytes = if tile.parts > 1 { 4 } else { self.results.dtype.size() + self.results.residual_bytes };
        let is_narrow = self.run_length(tile) * self.results.dtype.size() < CHUNK_BYTES;
        let stored = tile.rows().min(self.rows) * tile.columns() * result_bytes * (1 + usize::from(is_narrow));
        let busy = trips * each_trip + (around + later) as f64 + stored as f64 / STORE_RATE;
        let alone = busy + trips * (LATENCY / (tile.stages - 1) as f64).max(STALLS * own);

        let working = *blocks as f64 * busy;
        let waiting = blocks.div_ceil(*resident) as f64 * alone;
        let adding_parts = if tile.parts > 1 { SECOND_LAUNCH + *partial_bytes as f64 / PARTIAL_RATE } else { 0.0 };
        working.max(waiting) + UNHIDDEN * working.min(waiting) + adding_parts
    }

    /// The constants come from NVIDIA's published rates and from the kernels' machine code, not from timing.
    fn reckoned(&self, tile: Tile, Work { trip, blocks, resident, later, partial_bytes }: &Work) -> f64 {
        /// Cycles from a load until its bytes arrive from memory.
        const LATENCY: f64 = 700.0;
        /// Bytes in a cycle from the second cache.
        const CACHE_RATE: f64 = 48.0;
        /// How much of the time of a unit that is not the busiest shows all the same.
        const UNHIDDEN: f64 = 0.25;
        const FOR_A_RESULT: usize = 8;
        const FOR_A_LINE: usize = 20;

        let trips = self.trips(tile) as f64;
        let fetched = (tile.rows() + tile.columns()) * tile.chunks * CHUNK_BYTES;
        let own = trip.math.max(trip.instructions) as f64;
        let units = [own, (WARPS * trip.shared_bytes) as f64 / SHARED_RATE, fetched as f64 / CACHE_RATE];
        let busiest = units.into_iter().fold(0.0, f64::max);
        let each_trip = busiest + UNHIDDEN * (units.iter().sum::<f64>() + trip.instructions as f64 - busiest);
        let exchanged = if tile.finishes_in_registers() { 0 } else { 2 * tile.sums_of_a_thread() };
        let results = tile.sums_of_a_thread() / tile.slices();
        let around = FOR_A_RESULT * results + exchanged + FOR_A_LINE * (4 + tile.loads(self.left, tile.rows()));
        let busy = trips * each_trip + (around + later) as f64;
        // One block on its own also waits: for its first stage, its later ones, and its residual.
        let alone = busy + 2.0 * LATENCY + trips * (LATENCY / (tile.stages - 1) as f64 - each_trip).max(0.2 * own);

        let first_launch = (*blocks as f64 * busy).max(*blocks as f64 / *resident.min(blocks) as f64 * alone);
        first_launch + if tile.parts > 1 { LAUNCH + *partial_bytes as f64 / CACHE_RATE } else { 0.0 }
    }
}
