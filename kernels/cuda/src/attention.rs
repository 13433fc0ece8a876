//! Attention in one kernel, with a second that joins the parts of a long row of keys.

use edge_vocabulary::{DType, Refusal, Scoring, require};

use crate::extent::Amount;
use crate::module::File;
use crate::parameters::{Parameters, constants, extents, repeating, type_name};
use crate::tensor::CHUNK_BYTES;
use crate::tiles::{MOST_SHARED_BYTES, Method};
use crate::{Extent, Gpu, Kernels, THREADS, Tensor};

/// The longest head of queries or of values.
pub const MOST_HEAD_LENGTH: usize = 256;
/// On tensor cores, a lane's registers hold a share of each.
const MOST_ON_CORES: usize = 128;
/// A part of the keys has at least so many, to repay the second launch.
const LEAST_PART: usize = 256;

// The operands, in the order of their offsets.
const KEYS: usize = 1;
const VALUES: usize = 2;
const MASK: usize = 3;
const OFFSETS: usize = 4;

struct Sizes {
    /// Of keys, in the whole batch.
    heads: Extent,
    /// The queries of all the heads that share one of those.
    rows: Extent,
    keys: Extent,
    depth: usize,
    columns: usize,
}

struct Tile {
    rows: usize,
    keys: usize,
    stages: usize,
}

impl Sizes {
    fn blocks(&self, rows: usize) -> usize {
        self.heads.typical() * self.rows.typical().div_ceil(rows)
    }

    /// The tallest blocks that leave no multiprocessor idle come first.
    fn by_preference(&self, gpu: Gpu, mut tiles: Vec<Tile>) -> Vec<Tile> {
        let is_too_tall =
            |tile: &Tile| self.blocks(tile.rows) < gpu.multiprocessors as usize || 2 * self.rows.typical() <= tile.rows;
        tiles.sort_by_key(|tile| if is_too_tall(tile) { (1, tile.rows) } else { (0, usize::MAX - tile.rows) });
        tiles
    }

    fn tiles_on_cores(&self) -> Vec<Tile> {
        let pitch = |length: usize| {
            let chunks = 2 * length.div_ceil(16);
            CHUNK_BYTES * (chunks + usize::from(!chunks.is_multiple_of(8)))
        };
        let stages = |keys: usize| (MOST_SHARED_BYTES / (keys * (pitch(self.depth) + pitch(self.columns)))).min(3);
        let keys = if stages(64) >= 2 { 64 } else { 32 };
        // Warps that share rows take 16 keys each.
        let heights = [64, 32, 16].into_iter().filter(|rows| rows * keys >= 16 * 64);
        heights.map(|rows| Tile { rows, keys, stages: stages(keys) }).collect()
    }

    fn tiles_on_threads(&self, value_bytes: usize) -> Vec<Tile> {
        const MOST_SUMS: usize = 64;
        let pitch = CHUNK_BYTES * (self.depth.div_ceil(4) | 1);
        let value_pitch = (self.columns * value_bytes).next_multiple_of(8 * CHUNK_BYTES);
        let with_most_keys = |rows: usize| {
            let fits =
                |keys: &usize| (rows + keys) * pitch + keys * value_pitch + rows * (4 * keys + 32) <= MOST_SHARED_BYTES;
            let keys = [32, 16, 8].into_iter().filter(|&keys| 2 * keys >= rows).find(fits)?;
            (rows * value_pitch / value_bytes <= MOST_SUMS * THREADS).then_some(Tile { rows, keys, stages: 1 })
        };
        [64, 32, 16].into_iter().filter_map(with_most_keys).collect()
    }

    /// Few rows over many keys, as a decoder has, would leave most of the GPU idle.
    fn parts(&self, gpu: Gpu, tile: &Tile) -> usize {
        // Where the rows vary beside the keys, most runs have few.
        let blocks = if self.rows.is_fixed() || self.rows.most >= self.keys.most {
            self.blocks(tile.rows)
        } else {
            self.heads.typical()
        };
        (2 * gpu.multiprocessors as usize / blocks).min(self.keys.most / LEAST_PART).max(1)
    }
}

/// Adds each operand's offset for a head of keys, and for a row.
fn add_places(parameters: &mut Parameters, operands: [&Tensor; 6]) -> Sizes {
    let [queries, keys, values, .., output] = operands;
    let rank = output.rank();
    let head = rank - 3;
    let row = rank - 2;
    let shared_heads = keys.dims[head].max(values.dims[head]);
    let group = output.dims[head] / shared_heads;
    let mut strides = operands.map(|operand| if operand.rank() == rank { repeating(operand) } else { vec![0; rank] });
    let mut extents = output.extents();
    let heads = std::mem::replace(&mut extents[head], group.into());
    parameters.offsets_by("row", &[row, head], &extents, &strides.each_ref().map(Vec::as_slice));
    constants!(parameters, GROUP = group, KEY_STRIDE = strides[KEYS][row], VALUE_STRIDE = strides[VALUES][row]);
    constants!(parameters, MASK_STRIDE = strides[MASK][rank - 1]);
    constants!(parameters, LAST_SEES_MOST = group == 1 || strides[OFFSETS][head] == 0);
    for (_, own) in strides.iter_mut().enumerate().filter(|(operand, _)| ![KEYS, VALUES].contains(operand)) {
        own[head] *= group as isize;
    }
    let outer = [&extents[..head], &[heads.per(group)]].concat();
    parameters.offsets_by("head", &Vec::from_iter(0..row), &outer, &strides.each_ref().map(Vec::as_slice));
    Sizes {
        heads: outer.iter().product(),
        rows: extents[head..=row].iter().product(),
        keys: keys.extent(row),
        depth: queries.dims[rank - 1],
        columns: output.dims[rank - 1],
    }
}

/// The operands are those of the CPU's kernel. `rank` picks among the tiles.
pub fn attention(
    gpu: Gpu,
    rank: usize,
    scoring: Scoring,
    inputs: [&Tensor; 5],
    output: &Tensor,
) -> Result<Kernels, Refusal> {
    let [queries, keys, values, mask, offsets] = inputs;
    let last = output.rank() - 1;
    let head = output.rank() - 3;
    let shares_heads = keys.dims[head].max(values.dims[head]) < output.dims[head];
    require!(!shares_heads || output.extent(head).is_fixed(), "a varying number of heads shares its keys");
    let mut parameters = Parameters::default();
    let sizes = add_places(&mut parameters, [queries, keys, values, mask, offsets, output]);
    let Sizes { ref heads, ref rows, depth, columns, .. } = sizes;
    require!(depth.max(columns) <= MOST_HEAD_LENGTH, "its heads are too long for the GPU's kernel");
    let aligned = |operand: &Tensor| operand.aligned_along(last, operand.dims[last]);
    let is_on_cores = Method::of(gpu, DType::F16) == Method::Mma
        && depth.max(columns) <= MOST_ON_CORES
        && [queries, keys, values].iter().all(|operand| operand.dtype == DType::F16 && aligned(operand) == 8);
    let weighs_halves = values.dtype == DType::F16;
    let tiles = if is_on_cores { sizes.tiles_on_cores() } else { sizes.tiles_on_threads(values.dtype.size()) };
    let tiles = sizes.by_preference(gpu, tiles);
    let tile = &tiles[rank % tiles.len()];
    let parts = sizes.parts(gpu, tile);
    let run = CHUNK_BYTES / values.dtype.size();

    extents!(parameters, HEADS = heads, ROWS = rows, LENGTH = sizes.keys);
    constants!(parameters, DEPTH = depth, COLUMNS = columns, RUN = run, PARTS = parts, WEIGHS_HALVES = weighs_halves);
    constants!(parameters, BLOCK_ROWS = tile.rows, STAGE_KEYS = tile.keys, STAGES = tile.stages);
    constants!(parameters, HAS_MASK = mask.rank() == output.rank(), IS_CAUSAL = offsets.rank() == output.rank());
    constants!(parameters, MASK_REPLACES = scoring.mask_replaces, BLIND_GIVES_ZEROS = scoring.blind_gives_zeros);
    parameters.number("scale", scoring.scale);
    for (name, operand) in [("Queries", queries), ("Keys", keys), ("Values", values), ("Output", output)] {
        parameters.alias(name, type_name(operand.dtype));
        parameters.constant(&format!("{}_ALIGNED", name.to_uppercase()), aligned(operand) as i64);
    }

    let (name, function) = match (is_on_cores, weighs_halves) {
        (true, _) => ("cuda-attend-mma", "attend_on_cores"),
        (false, true) => ("cuda-attend-half", "attend_on_threads"),
        (false, false) => ("cuda-attend", "attend_on_threads"),
    };
    let cost = tile.rows * sizes.keys.most * (depth + columns) / parts / THREADS;
    let threads = rows.divided_up(tile.rows) * heads.clone() * (parts * THREADS);
    let mut kernels =
        Kernels::from(parameters.clone().kernel(name, (function, File::Attention), threads, cost).keeping_registers());
    if parts > 1 {
        let runs = Amount::from(heads.clone() * rows) * columns.div_ceil(run);
        kernels.workspace_bytes = runs.most * parts * (run + 4) * size_of::<f32>();
        kernels.launches.push(parameters.kernel(name, ("join_attended", File::Attention), runs, 4 * run * parts));
    }
    Ok(kernels)
}
