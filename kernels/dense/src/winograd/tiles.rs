//! Cuts an output into square tiles, and shares them out.

use std::ops::Range;

use edge_kernels_base::algorithm::ConvShape;
use edge_kernels_base::geometry::Geometry;
use edge_kernels_base::{Address, Workers, share};
use edge_vocabulary::{Core, Window};

use super::transforms::MAX_SIDE;

pub(crate) struct Tiles {
    pub(crate) geometry: Geometry,
    /// Outputs along one side of a tile.
    side: usize,
    /// Tiles down and across one plane of the output.
    grid: [usize; 2],
}

/// A tile's first output pixel. With a dilation, its pixels lie that far apart.
#[derive(Clone, Copy)]
pub(crate) struct Corner {
    pub line: [usize; 3],
    pub x: usize,
}

/// Some tiles, and the panels to multiply them by.
pub(crate) struct Task {
    pub tiles: Range<usize>,
    pub panels: Range<usize>,
    pub core: Core,
    pub scratch: Address,
}

impl Tiles {
    pub fn suit(window: &Window, stride: usize) -> bool {
        window.size[1..] == [3, 3]
            && window.stride[1..] == [stride; 2]
            && (stride == 1 || window.dilation[1..] == [1, 1])
    }

    /// How many there are along an axis of the output.
    pub fn along(size: usize, dilation: usize, side: usize) -> usize {
        size.div_ceil(dilation * side) * dilation.min(size)
    }

    /// How many a layer has, in its whole batch.
    pub fn count_for(shape: &ConvShape, side: usize) -> usize {
        let along = |axis: usize| Self::along(shape.size[axis], shape.window.dilation[axis], side);
        shape.batch * shape.size[0] * along(1) * along(2)
    }

    pub(crate) fn new(geometry: Geometry, side: usize) -> Self {
        let along = |axis: usize| Self::along(geometry.output.size[axis + 1], geometry.window.dilation[axis], side);
        Self { geometry, side, grid: [1, 2].map(along) }
    }

    pub(crate) fn count(&self) -> usize {
        self.geometry.output.size[0] * self.geometry.output.size[1] * self.grid[0] * self.grid[1]
    }

    #[inline(always)]
    pub(crate) fn corner(&self, index: usize) -> Corner {
        let Geometry { window, output, .. } = &self.geometry;
        let band = index / self.grid[1];
        let planes = output.size[1];
        let start = |axis: usize, tile: usize| match window.dilation[axis] {
            1 => tile * self.side,
            dilation => {
                let phases = dilation.min(output.size[axis + 1]);
                tile / phases * dilation * self.side + tile % phases
            }
        };
        let plane = band / self.grid[0];
        Corner {
            line: [plane / planes, plane % planes, start(1, band % self.grid[0])],
            x: start(2, index % self.grid[1]),
        }
    }

    /// The height and width of the part of a tile that lies in the output.
    #[inline(always)]
    pub(crate) fn inside<const SIDE: usize>(&self, corner: Corner) -> [usize; 2] {
        let Geometry { window, output, .. } = &self.geometry;
        let count = |axis: usize, start: usize| {
            (0..SIDE).filter(|index| start + index * window.dilation[axis] < output.size[axis + 1]).count()
        };
        [count(1, corner.line[2]), count(2, corner.x)]
    }

    /// The input pixels under a tile, `side` on each axis, for one tap in depth.
    #[inline(always)]
    pub(crate) fn sources<E>(
        &self,
        side: usize,
        input: Address,
        corner: Corner,
        plane: usize,
        outside: *const E,
    ) -> [[*const E; MAX_SIDE]; MAX_SIDE] {
        let geometry = &self.geometry;
        let mut sources = [[outside; MAX_SIDE]; MAX_SIDE];
        for y in 0..side {
            let Some(line) = geometry.input_line(corner.line, plane, y) else { continue };
            for x in 0..side {
                let column = geometry.window.position(2, corner.x, x);
                if (column as usize) < geometry.input.width() {
                    sources[y][x] = input.at(line + column * geometry.input.pixel_stride());
                }
            }
        }
        sources
    }

    /// Calls `work` for tasks that cover the output once.
    pub(crate) fn each(&self, workers: &dyn Workers, block_tiles: usize, panels: usize, work: &(dyn Fn(Task) + Sync)) {
        let tiles = self.count();
        let threads = workers.threads();
        // Dividing the tiles repeats the reading of the weights; dividing the panels repeats the input's transform.
        let blocks = tiles.div_ceil(block_tiles);
        let panel_parts = if blocks < threads { (threads / blocks.max(1)).min(panels) } else { 1 };
        let tile_parts = match threads / panel_parts {
            1 => 1,
            threads => blocks.next_multiple_of(threads).min(4 * threads),
        };
        let tile_parts = tile_parts.min(tiles);
        let find_core = workers.core_finder();
        workers.each(tile_parts * panel_parts, &|task, scratch| {
            let tiles = share(tiles, tile_parts, task / panel_parts);
            work(Task { tiles, panels: share(panels, panel_parts, task % panel_parts), core: find_core(), scratch });
        });
    }
}

/// Cuts tiles into blocks of near-equal length, at most `most`. All but the last are whole multiples of `unit`.
#[inline(always)]
pub(crate) fn blocks(tiles: Range<usize>, most: usize, unit: usize) -> impl Iterator<Item = Range<usize>> {
    let units = tiles.len().div_ceil(unit);
    let count = units.div_ceil(most / unit);
    (0..count)
        .map(move |block| share(units, count, block))
        .map(move |own| tiles.start + own.start * unit..tiles.end.min(tiles.start + own.end * unit))
}

/// Element `index` of each line.
#[inline(always)]
pub(crate) fn across<V: Copy, const N: usize>(lines: &[[V; N]; MAX_SIDE], index: usize) -> [V; MAX_SIDE] {
    [lines[0][index], lines[1][index], lines[2][index], lines[3][index], lines[4][index], lines[5][index]]
}
