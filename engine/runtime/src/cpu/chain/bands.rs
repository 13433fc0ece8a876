//! How a chain's rows are cut into bands, and which rows each stage needs for one. The compiler weighs chains by this too.

use std::ops::Range;

use edge_kernels_cpu::share;
use edge_vocabulary::{Caches, Layout, Refusal, Window, require};

pub const MOST_STAGES: usize = 8;
/// Bands come in multiples of this, which 2, 3, 4 and 6 threads share evenly.
const BAND_STEP: usize = 12;
/// Bounds what opening works out ahead.
const MOST_BANDS: usize = 100 * BAND_STEP;
pub(super) const HEIGHT: usize = 2;

/// One stage's window, the image that it writes, and the size of its weights.
#[derive(Clone, Debug)]
pub struct Link {
    pub window: Window,
    pub output: Layout,
    pub weight_bytes: usize,
}

/// One stage's rows in one band.
#[derive(Clone, Debug, Default)]
pub(super) struct Rows {
    /// Those that it computes.
    pub fresh: Range<usize>,
    /// Those of its input that they need.
    pub needed: Range<usize>,
    /// Its buffer has the rows from this one to the end of `fresh`.
    pub first_held: usize,
}

pub struct Bands<'a> {
    pub(super) input: &'a Layout,
    pub(super) links: &'a [Link],
    pub count: usize,
}

pub(super) fn row_bytes(image: &Layout) -> usize {
    image.dims[HEIGHT + 1..].iter().product::<usize>() * image.dtype.size()
}

fn extent(window: &Window) -> usize {
    (window.size[1] - 1) * window.dilation[1] + 1
}

impl<'a> Bands<'a> {
    /// The fewest whose rows and weights fit in the cache, or else the most.
    pub fn new(caches: Caches, input: &'a Layout, links: &'a [Link]) -> Result<Self, Refusal> {
        Self::fewest(input, links, BAND_STEP, &|bands| bands.working_bytes() <= caches.l2)
    }

    /// The lowest multiple of `step` that `fits`, or else the most.
    pub(super) fn fewest(
        input: &'a Layout,
        links: &'a [Link],
        step: usize,
        fits: &dyn Fn(&Bands) -> bool,
    ) -> Result<Self, Refusal> {
        require!((2..=MOST_STAGES).contains(&links.len()), "a chain has too few or too many stages");
        for image in links.iter().map(|link| &link.output).chain([input]) {
            require!(image.rank() == 5 && !image.is_empty(), "a chain's image is empty, or does not have five axes");
            require!(image.dims[..HEIGHT] == [input.dims[0], 1], "a chain's images have depth, or differ in batch");
        }
        let mut bands = Self { input, links, count: 0 };
        for (stage, Link { window, output, .. }) in links.iter().enumerate() {
            window.check()?;
            let sees_input = |row: usize| !bands.needed(stage, row..row + 1).is_empty();
            require!(sees_input(0) && sees_input(output.dims[HEIGHT] - 1), "a chain has a row of padding alone");
        }
        let most = bands.height().min(MOST_BANDS);
        while bands.count == 0 || (bands.count < most && !fits(&bands)) {
            // Counted steps search in each run, so large numbers grow by more than a step.
            bands.count = most.min(bands.count + step.max(bands.count / 8 / step * step));
        }
        Ok(bands)
    }

    /// Whether there are enough for threads to share evenly.
    pub fn suit_threads(&self) -> bool {
        self.count >= BAND_STEP
    }

    pub(super) fn height(&self) -> usize {
        self.links[self.links.len() - 1].output.dims[HEIGHT]
    }

    pub(super) fn input_of(&self, stage: usize) -> &Layout {
        stage.checked_sub(1).map_or(self.input, |before| &self.links[before].output)
    }

    /// The rows of a stage's input under some of its output.
    fn needed(&self, stage: usize, rows: Range<usize>) -> Range<usize> {
        let window = &self.links[stage].window;
        let inside = |row: isize| row.clamp(0, self.input_of(stage).dims[HEIGHT] as isize) as usize;
        let end = window.position(1, rows.end, 0) - window.stride[1] as isize + extent(window) as isize;
        inside(window.position(1, rows.start, 0))..inside(end)
    }

    /// For each stage. A band that follows another on the same worker is left the rows that they share.
    pub(super) fn rows(&self, band: usize, follows: bool) -> [Rows; MOST_STAGES] {
        let mut stages = <[Rows; MOST_STAGES]>::default();
        let mut whole = share(self.height(), self.count, band);
        let mut before = share(self.height(), self.count, band.saturating_sub(1));
        let mut first_needed = whole.start;
        for (stage, rows) in stages[..self.links.len()].iter_mut().enumerate().rev() {
            let start = if follows && band > 0 { whole.start.max(before.end) } else { whole.start };
            let fresh = start..whole.end;
            *rows = Rows { needed: self.needed(stage, fresh.clone()), first_held: first_needed.min(start), fresh };
            first_needed = rows.needed.start;
            whole = self.needed(stage, whole);
            before = self.needed(stage, before);
        }
        stages
    }

    /// The most bytes that any band holds of each stage's output. The last has no buffer.
    pub(super) fn buffer_bytes(&self) -> [usize; MOST_STAGES] {
        let mut bytes = [0; MOST_STAGES];
        let mut rows = self.height().div_ceil(self.count);
        for (stage, Link { window, .. }) in self.links.iter().enumerate().skip(1).rev() {
            let image = self.input_of(stage);
            rows = ((rows - 1) * window.stride[1] + extent(window)).min(image.dims[HEIGHT]);
            bytes[stage - 1] = rows * row_bytes(image);
        }
        bytes
    }

    /// All that a band in the middle touches.
    pub fn working_bytes(&self) -> usize {
        let stages = self.rows(self.count - 1 - self.count / 2, true);
        let own = |(link, rows): (&Link, &Rows)| {
            ((rows.fresh.end - rows.first_held) * row_bytes(&link.output)).saturating_add(link.weight_bytes)
        };
        let input_bytes = stages[0].needed.len() * row_bytes(self.input);
        self.links.iter().zip(&stages).map(own).fold(input_bytes, usize::saturating_add)
    }
}
