//! Attention with an online softmax (Milakov and Gimelshein 2018, Dao and others 2022), so the scores never exist whole.
//!
//! Keys go in blocks of a fixed length, which are merged in order, so no result depends on the threads. The queries of all
//! the heads that share one head of keys are *rows* of one product. Everything is summed in float32.

mod products;
mod shares;
mod task;

use edge_kernels_base::nest::{Loop, Nest};
use edge_kernels_base::{Address, Kernel, Outcome, Part, ScratchLayout, Workers, share, task_count};
use edge_simd::{Cpu, MAX_LANES};
use edge_vocabulary::{DType, Layout, MAX_RANK, Refusal, Scoring};

use self::shares::Row;
use self::task::Task;

const KEY_BLOCK: usize = 256;
/// Rows that are scored together. It is a whole number of any back end's tiles.
const SCORED_ROWS: usize = 60;
const MOST_BLOCK_ROWS: usize = 510;
/// So few rows would not repay packing, and read the keys and values where they lie.
const FEW_ROWS: usize = 4;
const WIDEST_PANEL: usize = 4 * MAX_LANES;

// The operands, in the order of their strides.
const QUERIES: usize = 0;
const KEYS: usize = 1;
const VALUES: usize = 2;
const MASK: usize = 3;
const OFFSETS: usize = 4;
const OUTPUT: usize = 5;

/// The inputs are queries `[.., heads, queries, depth]`, keys `[.., shared heads, keys, depth]`, values
/// `[.., shared heads, keys, columns]`, a mask `[.., heads, queries, keys]` and causal offsets `[.., heads, 1, 1]`: query `i` sees
/// the keys up to `i + offset`. The last two may be absent. All broadcast, and their last axes are adjacent.
pub struct Attention {
    cpu: Cpu,
    scoring: Scoring,
    dtypes: [DType; 6],
    shared_heads: Nest<6>,
    /// The heads that share one.
    group: Loop<6>,
    queries: Loop<6>,
    keys: Loop<6>,
    depth: usize,
    columns: usize,
    has_mask: bool,
    is_causal: bool,
    scratch: Scratch,
}

struct Scratch {
    block_rows: usize,
    rows: Part<Row>,
    queries: Part<f32>,
    sums: Part<f32>,
    scores: Part<f32>,
    /// Where each row of those three starts.
    starts: Part<*mut f32>,
    widened: [Part<f32>; 2],
    packed: [Part<f32>; 2],
    bytes: usize,
}

impl Scratch {
    fn new(cpu: Cpu, depth: usize, columns: usize, dtypes: [DType; 2]) -> Self {
        // The queries and sums of the rows that use a packed block of keys stay in L2.
        let row_bytes = (depth + columns).max(128) * size_of::<f32>();
        let block_rows =
            (cpu.processor().caches.l2 / 2 / row_bytes).clamp(1, MOST_BLOCK_ROWS).next_multiple_of(SCORED_ROWS);
        let widened = |dtype: DType, length: usize| if dtype == DType::F16 { KEY_BLOCK * length } else { 0 };
        let mut layout = ScratchLayout::default();
        Self {
            block_rows,
            rows: layout.take(block_rows),
            queries: layout.take(block_rows * depth),
            sums: layout.take(block_rows * columns),
            scores: layout.take(SCORED_ROWS * KEY_BLOCK),
            starts: layout.take(2 * block_rows + SCORED_ROWS),
            widened: [layout.take(widened(dtypes[0], depth)), layout.take(widened(dtypes[1], columns))],
            packed: [
                layout.take((KEY_BLOCK + WIDEST_PANEL) * depth),
                layout.take(KEY_BLOCK * (columns + WIDEST_PANEL)),
            ],
            bytes: layout.bytes(),
        }
    }
}

impl Attention {
    /// For any numbers of heads, queries and keys.
    pub fn scratch_bound(cpu: Cpu, inputs: &[Layout]) -> usize {
        let [_, keys, values, ..] = inputs else { return 0 };
        let [depth, columns] = [keys, values].map(|layout| layout.dims.last().copied().unwrap_or(0));
        Scratch::new(cpu, depth, columns, [keys.dtype, values.dtype]).bytes
    }

    pub fn new(cpu: Cpu, scoring: Scoring, inputs: [&Layout; 5], output: &Layout) -> Result<Self, Refusal> {
        let [queries, keys, values, mask, offsets] = inputs;
        let rank = output.rank();
        let is_matrices = |layout: &&Layout| {
            layout.rank() == rank && matches!(layout.dtype, DType::F32 | DType::F16) && layout.is_unit(rank - 1)
        };
        require!(rank >= 3 && [queries, keys, values, output].iter().all(is_matrices), "the types or the ranks differ");
        let head = rank - 3;
        let row = rank - 2;
        let last = rank - 1;
        let has_mask = mask.rank() == rank;
        let is_causal = offsets.rank() == rank;
        require!(!has_mask || (mask.dtype == DType::F32 && mask.is_unit(last)), "the mask is not rows of float32");
        require!(!is_causal || offsets.dtype == DType::I64, "the offsets are not int64");
        let depth = queries.dims[last];
        let columns = output.dims[last];
        let length = keys.dims[row];
        let agree = keys.dims[last] == depth && values.dims[row..] == [length, columns];
        require!(agree && queries.dims[row] == output.dims[row], "the matrices' sizes do not match");
        let shared_heads = keys.dims[head].max(values.dims[head]).max(1);
        require!(output.dims[head].is_multiple_of(shared_heads), "the heads do not share the keys evenly");

        let mut strides = [const { [0isize; MAX_RANK] }; 6];
        for (operand, layout) in [queries, keys, values, mask, offsets, output].into_iter().enumerate() {
            let mut dims = output.dims.clone();
            match operand {
                KEYS | VALUES => dims[head..].copy_from_slice(&[shared_heads, length, layout.dims[last]]),
                QUERIES => dims[last] = depth,
                MASK => dims[last] = length,
                OFFSETS => dims[row..].fill(1),
                _ => {}
            }
            if layout.rank() == rank {
                strides[operand][..rank].copy_from_slice(&layout.broadcast(&dims).ok_or("the sizes do not broadcast")?);
            }
        }
        let along = |axis: usize, size: usize| {
            let mut each = Loop { size, strides: strides.each_ref().map(|own| own[axis]) };
            each.strides[KEYS..=VALUES].fill(0);
            each
        };
        let group = along(head, output.dims[head] / shared_heads);
        let queries_loop = along(row, output.dims[row]);
        let keys_loop =
            Loop { size: length, strides: [0, strides[KEYS][row], strides[VALUES][row], strides[MASK][last], 0, 0] };
        for operand in [QUERIES, MASK, OFFSETS, OUTPUT] {
            strides[operand][head] *= group.size as isize;
        }
        let mut outer = output.dims.clone();
        outer[head] = shared_heads;
        Ok(Self {
            cpu,
            scoring,
            dtypes: [queries, keys, values, mask, offsets, output].map(|layout| layout.dtype),
            shared_heads: Nest::in_order(&outer[..row], strides.each_ref().map(|own| &own[..])),
            group,
            queries: queries_loop,
            keys: keys_loop,
            depth,
            columns,
            has_mask,
            is_causal,
            scratch: Scratch::new(cpu, depth, columns, [keys.dtype, values.dtype]),
        })
    }

    fn rows(&self) -> usize {
        self.group.size * self.queries.size
    }
}

impl Kernel for Attention {
    fn name(&self) -> &'static str {
        "attention"
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch.bytes
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        let heads = self.shared_heads.len();
        let rows = self.rows();
        if heads == 0 || rows == 0 || self.columns == 0 {
            return Ok(None);
        }
        let products = (heads * rows).saturating_mul(self.keys.size).saturating_mul(self.depth + self.columns);
        let threads = task_count(workers, products / if rows > FEW_ROWS { 8 } else { 2 }).min(workers.threads());
        // Each block packs the keys again, so take the fewest that keep the threads about equally busy.
        let is_even = |blocks: &usize| (heads * blocks).is_multiple_of(threads) || heads * blocks >= 4 * threads;
        let blocks = (rows.div_ceil(self.scratch.block_rows)..rows).find(is_even).unwrap_or(rows);
        let items = heads * blocks;
        let tasks = if threads > 1 { items } else { 1 };
        let find_core = workers.core_finder();
        workers.each(tasks, &|task, scratch| {
            for item in share(items, tasks, task) {
                let task = Task {
                    addresses: [inputs[QUERIES], inputs[KEYS], inputs[VALUES], inputs[MASK], inputs[OFFSETS], output],
                    head: self.shared_heads.offsets(item / blocks),
                    rows: share(rows, blocks, item % blocks),
                    core: find_core(),
                    scratch,
                };
                // SAFETY: `run`'s contract; there are enough `blocks` for each to have at most `block_rows`.
                unsafe { with_simd!(self.cpu, s => self.compute(s, &task)) };
            }
        });
        Ok(None)
    }
}
