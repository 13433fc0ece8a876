//! Convolution with a 3x3 window in height and width, in 2.25 or 4 times fewer multiplications, or in 1.44 times
//! fewer with a stride of two.
//!
//! A block of tiles is transformed into *points*, each a matrix of tiles by channels in a shelf of the scratch. Each
//! point is multiplied by its own weights, into the shelf that the one before it has just left, so the block stays in
//! cache. The products are then transformed back. Taps in depth are summed directly, as further channels.
//!
//! A tile that the edge cuts short skips the points that add only to its last output. An image so small that reading the
//! weights is all that counts, as at the start of a range of sizes, reads only nine points.

mod entries;
mod outputs;
pub(super) mod tiles;
mod transforms;

use std::ops::Range;
use std::ptr::null;

use edge_kernels_base::algorithm::{ConvCall, ConvShape};
use edge_kernels_base::block::Block;
use edge_kernels_base::geometry::{Geometry, Image};
use edge_kernels_base::nest::piece;
use edge_kernels_base::{Address, Kernel, Outcome, Part, ScratchLayout, Workers};
use edge_kernels_elementwise::convert::copy_run;
use edge_kernels_elementwise::epilogue::{Finish, Registers};
use edge_kernels_gemm::tile::FloatProduct;
use edge_kernels_gemm::{HALF_SUM_TERMS, SLICE_VALUES};
use edge_simd::{Arithmetic, Cpu, Floats, Lanes, MAX_LANES, Tiling};
use edge_vocabulary::{Panels, Processor, Refusal, slot};

use self::outputs::{Place, outputs, store_partial};
use self::tiles::{Corner, Task, Tiles, across};
use self::transforms::{Form, MAX_SIDE, forward};
use super::blocks::has_padding;

pub use self::entries::{STRIDED_WINOGRAD, WINOGRAD_2, WINOGRAD_4};

/// A residual that is added first may be the output itself.
struct Winograd {
    cpu: Cpu,
    form: Form,
    /// The form that the weights are for.
    stored: Form,
    middle_shares: [f32; 3],
    tiles: Tiles,
    panels: Panels,
    /// The layer's. The panels have so many for each point.
    groups: usize,
    scratch: Scratch,
    finish: Finish,
    residual: Image,
    has_padding: bool,
}

const MIN_BLOCK_TILES: usize = 12;
const MAX_BLOCK_TILES: usize = 60;

/// The type that points are kept and multiplied in.
type Point<L> = <<L as Floats>::Tiling as Lanes>::Element;

/// The rows of the first shelf that take part in: most points, the last across, the last down, and the last of all.
type Rows<L> = [heapless::Vec<*mut Point<L>, MAX_BLOCK_TILES>; 4];

/// One task's scratch.
struct Shelves<L: Floats> {
    start: *mut Point<L>,
    row: usize,
    stride: usize,
    /// What is read outside the input.
    outside: *mut L::Element,
    /// What is written outside the output.
    spare: *mut L::Element,
}

/// A tile, and its row of each shelf.
struct Shelved {
    corner: Corner,
    index: usize,
}

struct Scratch {
    /// The most tiles in a block.
    block_tiles: usize,
    /// Of weights that must be widened.
    slice: Part<f32>,
    /// These three count bytes.
    shelves: Part<u8>,
    outside: Part<u8>,
    spare: Part<u8>,
    bytes: usize,
}

impl Scratch {
    fn new(processor: Processor, shape: &ConvShape, form: Form) -> Self {
        let Processor { kernels, caches, .. } = processor;
        let panels = entries::panels(kernels, shape, form);
        let widens = kernels.widens(shape.dtype);
        let point_bytes = if widens { size_of::<f32>() } else { shape.dtype.size() };
        // Weights that do not stay in L2 are streamed once for each block, which must be long enough to hide that.
        let tile_bytes = panels.groups * panels.depth.max(panels.columns) * point_bytes;
        let weights_stay = entries::weights_stay(processor, shape, form);
        let block_tiles = if weights_stay { caches.l2 / 4 / tile_bytes } else { MAX_BLOCK_TILES };
        let block_tiles = block_tiles.clamp(MIN_BLOCK_TILES, MAX_BLOCK_TILES);
        let tiles = block_tiles.min(Tiles::count_for(shape, form.outputs()));
        let (row, stride) = shelf_size(shape.groups * panels.depth.max(panels.columns), tiles, point_bytes);
        let mut layout = ScratchLayout::default();
        Self {
            block_tiles,
            slice: layout.take(if widens { SLICE_VALUES } else { 0 }),
            shelves: layout.take((form.side().pow(2) + 1) * stride * point_bytes),
            outside: layout.take(row * shape.dtype.size()),
            spare: layout.take(row * shape.dtype.size()),
            bytes: layout.bytes(),
        }
    }
}

/// The values in one tile's row of a shelf, and in a shelf. An odd number of lines spreads shelves over the cache.
fn shelf_size(channels: usize, tiles: usize, point_bytes: usize) -> (usize, usize) {
    let row = channels.next_multiple_of(MAX_LANES);
    (row, (row * tiles).next_multiple_of(2 * MAX_LANES) | (64 / point_bytes))
}

impl Winograd {
    fn new(call: &ConvCall, stored: Form) -> Result<Self, Refusal> {
        let &ConvCall { cpu, conv, inputs, output, .. } = call;
        let geometry = call.geometry()?;
        geometry.float_type()?;
        let residual = &inputs[slot::RESIDUAL];
        let form = entries::form_for(cpu.processor(), &call.shape, stored);
        Ok(Self {
            cpu,
            form,
            stored,
            middle_shares: stored.middle_shares(),
            tiles: Tiles::new(geometry, form.outputs()),
            panels: entries::panels(cpu.set(), &call.shape, form),
            groups: conv.groups,
            scratch: Scratch::new(cpu.processor(), &call.shape, form),
            finish: Finish::for_floats(cpu, conv.epilogue, inputs, output, Registers::AddAndClamp)?,
            residual: Image::new(if residual.is_empty() { output } else { residual })?,
            has_padding: has_padding(inputs)?,
        })
    }

    /// Of a panel. A task's are numbered through the groups of one point.
    fn first_channel(&self, panel: usize) -> usize {
        let per_group = self.panels.per_group();
        panel / per_group * self.panels.columns + panel % per_group * self.panels.width
    }

    /// # Safety
    /// As for `Kernel::run`, and no other task has these tiles and panels.
    #[inline(always)]
    unsafe fn compute<L: Floats, const TILE: usize, const STRIDE: usize>(
        &self,
        l: L,
        inputs: &[Address],
        output: Address,
        task: &Task,
    ) {
        let &Task { ref tiles, ref panels, scratch, .. } = task;
        let points = self.form.side().pow(2);
        let own = self.first_channel(panels.start)..self.first_channel(panels.end);
        let channels = self.tiles.geometry.input.channels;
        let point_bytes = size_of::<Point<L>>();
        let longest_block = self.scratch.block_tiles.min(tiles.len());
        let (row, stride) = shelf_size((self.groups * self.panels.depth).max(own.len()), longest_block, point_bytes);
        let start = self.scratch.shelves.within(scratch).run(0, (points + 1) * stride * point_bytes).cast::<Point<L>>();
        let row_bytes = row * size_of::<L::Element>();
        let outside = self.scratch.outside.within(scratch).run(0, row_bytes).cast::<L::Element>();
        let spare = self.scratch.spare.within(scratch).run(0, row_bytes).cast();
        let shelves = Shelves::<L> { start, row, stride, outside, spare };
        // SAFETY: `Scratch::new` sized these parts for the longest block and all the columns, and a row holds the
        // channels. `tiles::blocks` makes none longer than `MAX_BLOCK_TILES`, which the lists of rows hold.
        unsafe {
            shelves.spare.write_bytes(0, row);
            if self.has_padding {
                outside.copy_from_nonoverlapping(inputs[slot::PADDING].at(0), channels);
            } else {
                outside.write_bytes(0, channels);
            }
            for block in tiles::blocks(tiles.clone(), self.scratch.block_tiles, L::Tiling::TILE_ROWS) {
                let mut rows = Rows::<L>::default();
                l.enter(
                    #[inline(always)]
                    || {
                        for (index, tile) in block.clone().enumerate() {
                            let corner = self.tiles.corner(tile);
                            self.scatter::<L, TILE, STRIDE>(l, inputs[slot::INPUT], corner, &shelves, index);
                            let [is_short, is_narrow] = self.tiles.inside::<TILE>(corner).map(|size| size < TILE);
                            for (rows, skips) in
                                rows.iter_mut().zip([false, is_narrow, is_short, is_short || is_narrow])
                            {
                                if !skips {
                                    rows.push_unchecked(start.add(index * row));
                                }
                            }
                        }
                    },
                );
                self.multiply(l, inputs[slot::WEIGHTS], &rows, task, stride);
                l.enter(
                    #[inline(always)]
                    || {
                        for (index, tile) in block.enumerate() {
                            let tile = Shelved { corner: self.tiles.corner(tile), index };
                            self.gather::<L, TILE, STRIDE>(l, inputs, output, tile, &shelves, own.clone());
                        }
                    },
                );
            }
        }
    }

    /// Transforms one tile of the input into row `index` of every shelf but the first.
    ///
    /// # Safety
    /// As for `compute`.
    #[inline(always)]
    unsafe fn scatter<L: Floats, const TILE: usize, const STRIDE: usize>(
        &self,
        l: L,
        input: Address,
        corner: Corner,
        shelves: &Shelves<L>,
        index: usize,
    ) {
        let geometry = &self.tiles.geometry;
        let form = const { Form::of(TILE, STRIDE) };
        let side = form.side();
        let channels = self.tiles.geometry.input.channels;
        for plane in 0..geometry.window.size[0] {
            let sources = self.tiles.sources(side, input, corner, plane, shelves.outside);
            // The last vector overlaps the one before it.
            for channel in (0..channels).step_by(L::LANES).map(|channel| channel.min(channels - L::LANES)) {
                // SAFETY: `supports` gives each source at least a vector of `channels`. `index` is within the block, so
                // each shelf has a row of the whole depth for this tile.
                unsafe {
                    let mut columns = [[l.splat(0.0); MAX_SIDE]; MAX_SIDE];
                    for x in 0..side {
                        for y in 0..side {
                            columns[x][y] = l.load(sources[y][x].add(channel));
                        }
                        columns[x] = forward(l, form, self.middle_shares, columns[x]);
                    }
                    let mut target = shelves.start.add(index * shelves.row + plane * channels + channel);
                    for y in 0..side {
                        let points = forward(l, form, self.middle_shares, across(&columns, y));
                        for x in 0..side {
                            target = target.add(shelves.stride);
                            l.tiling().store(points[x], target);
                        }
                    }
                }
            }
        }
    }

    /// In a function that all forms share.
    ///
    /// # Safety
    /// As for `compute`.
    #[inline(always)]
    unsafe fn multiply<L: Floats>(&self, l: L, weights: Address, rows: &Rows<L>, task: &Task, stride: usize) {
        // SAFETY: the caller's contract.
        l.enter(
            #[inline(always)]
            || unsafe { self.multiply_points(l, weights, rows, task, stride) },
        );
    }

    /// # Safety
    /// As for `compute`.
    #[inline(always)]
    unsafe fn multiply_points<L: Floats>(&self, l: L, weights: Address, rows: &Rows<L>, task: &Task, stride: usize) {
        let panels = &task.panels;
        let slice = self.scratch.slice.within(task.scratch);
        let Panels { columns, depth, width, .. } = self.panels;
        let per_group = self.panels.per_group();
        let per_point = self.groups * per_group;
        let first_group = panels.start / per_group;
        let first_channel = self.first_channel(panels.start);
        let longest = if size_of::<Point<L>>() == 2 { HALF_SUM_TERMS } else { SLICE_VALUES / width };
        let slice_depth = depth.div_ceil(depth.div_ceil(longest)).next_multiple_of(4);
        let at = |point: usize, panel: usize, k: usize| {
            weights.at::<L::Element>((((point * per_point + panel) * depth + k) * width) as isize)
        };
        let side = self.form.side();
        let slices = depth.div_ceil(slice_depth);
        for point in 0..side * side {
            let is_last = |index: usize| usize::from(index + self.form.stride() >= side);
            let rows = &rows[is_last(point % side) + 2 * is_last(point / side)];
            let table = rows.as_ptr();
            let rows = rows.len();
            let own_point = self.form.stored_point(point, self.stored);
            let next_point = self.form.stored_point((point + 1) % (side * side), self.stored);
            let mut group = first_group;
            for (panel, index) in panels.clone().flat_map(|panel| (0..slices).map(move |index| (panel, index))) {
                let part = piece(index, slice_depth, depth);
                group += usize::from(panel == (group + 1) * per_group);
                let column = (panel - group * per_group) * width;
                let own_columns = width.min(columns - column);
                let mut weights = at(own_point, panel, part.start).cast::<Point<L>>();
                if L::WIDENS {
                    let widened = slice.run(0, part.len() * width).cast();
                    // SAFETY: `piece` keeps the part within the panel, and `slice_depth` within `SLICE_VALUES`.
                    unsafe { copy_run(l, l.tiling(), weights.cast(), widened, part.len() * width) };
                    weights = widened;
                }
                let product = FloatProduct {
                    core: task.core,
                    zeros: null(),
                    rows,
                    sources: table.cast(),
                    table_stride: 0,
                    source_offset: (point + 1) * stride + group * depth + part.start,
                    runs: 1,
                    run_length: part.len(),
                    weights,
                    upcoming: if part.end < depth || panel + 1 < panels.end {
                        at(own_point, panel, part.end).cast()
                    } else {
                        at(next_point, panels.start, 0).cast()
                    },
                    // Whole vectors would reach into the next group.
                    columns: if self.groups == 1 { own_columns.next_multiple_of(L::LANES) } else { own_columns },
                    bias: null(),
                    addends: if part.start == 0 { null() } else { table.cast() },
                    targets: table,
                    target_offset: point * stride + group * columns + column - first_channel,
                    clamp: None,
                };
                // SAFETY: rows of a shelf are whole vectors long, and hold both the depth of all groups and this task's columns.
                unsafe { product.run(l.tiling()) };
            }
        }
    }

    /// Transforms row `index` of every shelf but the last into some channels of one tile of the output.
    ///
    /// # Safety
    /// As for `compute`.
    #[inline(always)]
    unsafe fn gather<L: Floats, const TILE: usize, const STRIDE: usize>(
        &self,
        l: L,
        inputs: &[Address],
        output: Address,
        Shelved { corner, index }: Shelved,
        shelves: &Shelves<L>,
        channels: Range<usize>,
    ) {
        let Geometry { window, output: image, .. } = &self.tiles.geometry;
        let finish = &self.finish;
        let [n, z, top] = corner.line;
        let [_, down, step] = window.dilation;
        let [height, width] = self.tiles.inside::<TILE>(corner);
        let mut places = [[Place { target: shelves.spare, residual: shelves.spare }; TILE]; TILE];
        for y in 0..height {
            for x in 0..width {
                let line = [n, z, top + y * down];
                let column = corner.x + x * step;
                let channel = channels.start as isize;
                places[y][x] = Place {
                    target: output.at(image.offset(line, column) + channel),
                    residual: inputs[slot::RESIDUAL].at(self.residual.offset(line, column) + channel),
                };
            }
        }
        let (low, high) = finish.clamp.unwrap_or((f32::NEG_INFINITY, f32::INFINITY));
        let bounds = [l.splat(low), l.splat(high)];
        let adds = finish.residual_in_registers;
        let bias = finish.has_bias.then(|| inputs[slot::BIAS].at::<L::Element>(channels.start as isize));
        let stride = shelves.stride;
        let first_point = shelves.start.wrapping_add(index * shelves.row);
        // SAFETY: each place and the bias have this task's channels, at which `count` stops. Shelves are read in the
        // whole vectors that were written.
        unsafe {
            for channel in (0..channels.len()).step_by(L::LANES) {
                let count = channels.len() - channel;
                let bias = bias.map_or(
                    l.splat(0.0),
                    #[inline(always)]
                    |bias| l.load_up_to(bias.add(channel), count),
                );
                let mut sums =
                    outputs::<L, TILE>(l, const { Form::of(TILE, STRIDE) }, first_point.add(channel), stride, bias);
                if count < L::LANES {
                    let partial = sums;
                    store_partial(
                        l,
                        partial.as_flattened(),
                        places.as_flattened(),
                        channel..channel + count,
                        adds,
                        bounds,
                    );
                    break;
                }
                if adds {
                    for (sum, place) in sums.as_flattened_mut().iter_mut().zip(places.as_flattened()) {
                        *sum = *sum + l.load(place.residual.add(channel));
                    }
                }
                for (sum, place) in sums.as_flattened().iter().zip(places.as_flattened()) {
                    l.store(sum.at_least(bounds[0]).at_most(bounds[1]), place.target.add(channel));
                }
            }
            if width > 0 && finish.has_pass() {
                for y in 0..height {
                    let block = |start: *mut L::Element, image: &Image| Block {
                        start: start.cast(),
                        row_stride: image.pixel_stride() * step as isize,
                        column_stride: 1,
                    };
                    let Place { target, residual } = places[y][0];
                    finish.apply_to_line(
                        inputs,
                        [block(target, image), block(residual, &self.residual)],
                        width,
                        channels.clone(),
                    );
                }
            }
        }
    }
}

impl Kernel for Winograd {
    fn name(&self) -> &'static str {
        match self.form {
            Form::One => "winograd-1x1",
            Form::Two => "winograd-2x2",
            Form::Four => "winograd-4x4",
            Form::Strided => "winograd-strided",
        }
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch.bytes
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        self.tiles.each(workers, self.scratch.block_tiles, self.groups * self.panels.per_group(), &|task| {
            // SAFETY: tasks have separate tiles or separate panels.
            with_floats!(self.cpu, self.tiles.geometry.input.dtype, l => unsafe {
                match self.form {
                    Form::One => self.compute::<_, 1, 1>(l, inputs, output, &task),
                    Form::Two => self.compute::<_, 2, 1>(l, inputs, output, &task),
                    Form::Four => self.compute::<_, 4, 1>(l, inputs, output, &task),
                    Form::Strided => self.compute::<_, 2, 2>(l, inputs, output, &task),
                }
            });
        });
        Ok(None)
    }
}
