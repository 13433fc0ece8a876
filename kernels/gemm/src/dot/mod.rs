//! The register-tiled product of rows and a panel of integers: bytes, or the shorts that Winograd's transforms make of
//! them. No back end saturates, so all give the same sums.

/// Declares a token that only a `Cpu` of one set makes.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! token {
    ($(#[$meta:meta])* $name:ident for $set:ident) => {
        $(#[$meta])*
        #[derive(Clone, Copy)]
        pub struct $name(());

        impl $name {
            pub fn of(cpu: edge_simd::Cpu) -> Self {
                assert!(cpu.set() == edge_vocabulary::KernelSet::$set);
                Self(())
            }
        }
    };
}

#[cfg(target_arch = "aarch64")]
pub mod neon;
pub mod portable;
pub mod shorts;
#[cfg(target_arch = "x86_64")]
pub mod x86;

use edge_simd::prefetch;
use edge_vocabulary::DEPTH_STEP;

/// Evaluates `$body` with `$dot` bound to the [`ByteDot`] of `$cpu`. `$paired` says that no weight is -128.
#[macro_export]
macro_rules! with_dot {
    ($cpu:expr, $paired:expr, $dot:ident => $body:expr) => {{
        use $crate::dot::*;
        #[allow(unused_imports)]
        use edge_vocabulary::KernelSet::*;
        match ($cpu.set(), $paired) {
            #[cfg(target_arch = "x86_64")]
            (Avx2, _) => $crate::with_dot!(@ x86::Pairs256::of($cpu), $dot => $body),
            #[cfg(target_arch = "x86_64")]
            (Avx512, _) => $crate::with_dot!(@ x86::Pairs512::of($cpu), $dot => $body),
            #[cfg(target_arch = "x86_64")]
            (Avx512Vnni, _) => $crate::with_dot!(@ x86::Vnni::of($cpu), $dot => $body),
            #[cfg(target_arch = "aarch64")]
            (Neon | NeonFp16, true) => $crate::with_dot!(@ neon::Widening::<true>, $dot => $body),
            #[cfg(target_arch = "aarch64")]
            (Neon | NeonFp16, false) => $crate::with_dot!(@ neon::Widening::<false>, $dot => $body),
            #[cfg(target_arch = "aarch64")]
            (NeonDotprod, _) => $crate::with_dot!(@ neon::Sdot::of($cpu), $dot => $body),
            #[cfg(target_arch = "aarch64")]
            (NeonI8mm, _) => $crate::with_dot!(@ neon::Smmla::of($cpu), $dot => $body),
            _ if edge_vocabulary::KernelSet::HAS_PORTABLE => $crate::with_dot!(@ portable::Plain, $dot => $body),
            _ => unreachable!(),
        }
    }};
    (@ $token:expr, $dot:ident => $body:expr) => {{
        let $dot = $token;
        $body
    }};
}

/// A token for one way of multiplying integers. A *step* is [`DEPTH_STEP`] terms, taken in `PARTS` parts.
///
/// # Safety
/// For all methods: an address is valid for the step, columns or rows that the method names. A step of weights has
/// `DEPTH_STEP * LANES * VECTORS` of them. `part` is below `PARTS`, and `vector` below `VECTORS`.
#[allow(clippy::missing_safety_doc)]
pub trait Dot: Copy + Sync {
    type Input: Copy + Into<i32>;
    type Weight: Copy;
    /// `HEIGHT` rows of `LANES` columns.
    type Sums: Copy;
    /// One step of `HEIGHT` rows.
    type Values: Copy;
    /// One part of a step of `LANES` columns.
    type WeightVector: Copy;

    const LANES: usize;
    /// Vectors across a panel.
    const VECTORS: usize;
    const HEIGHT: usize = 1;
    const PARTS: usize;
    /// The height of a tile, in `Sums`, by the vectors across it.
    const TILES: [usize; 4];

    /// As `Lanes::enter`.
    fn enter<R>(self, work: impl FnOnce() -> R) -> R;

    /// Every row starts from the same `LANES` values.
    unsafe fn begin(self, start: *const i32) -> Self::Sums;
    unsafe fn values(self, row: *const Self::Input, stride: isize) -> Self::Values;
    unsafe fn weights(self, step: *const Self::Weight, part: usize, vector: usize) -> Self::WeightVector;
    unsafe fn add(self, sums: Self::Sums, values: Self::Values, weights: Self::WeightVector, part: usize)
    -> Self::Sums;
    unsafe fn end(self, sums: Self::Sums, target: *mut i32, stride: usize);
}

pub trait ByteDot: Dot<Weight = i8> {
    const NAME: &'static str;
    /// What [`Self::input`] takes off a byte.
    const OFFSET: i32 = 0;

    fn name(self) -> &'static str {
        Self::NAME
    }

    /// A byte, in the form that the instructions take.
    fn input(byte: u8) -> Self::Input;
}

/// The most columns of a panel, and the most sums that [`IntegerProduct::run`] leaves at a time.
pub const MAX_WIDTH: usize = 64;
pub const MAX_SUMS: usize = (CHUNK_TILES * 6 + 1) * MAX_WIDTH;
/// Tiles whose sums are finished together, while they are in L1.
const CHUNK_TILES: usize = 8;

pub struct IntegerProduct<'a, D: Dot> {
    pub rows: usize,
    pub source: *const D::Input,
    pub stride: isize,
    /// A multiple of [`DEPTH_STEP`], and not zero.
    pub depth: usize,
    /// A panel.
    pub weights: *const D::Weight,
    /// A panel of bytes to fetch meanwhile, a quarter of it for each tile.
    pub upcoming: *const i8,
    pub columns: usize,
    /// What each column's sum starts from.
    pub start: &'a [i32; MAX_WIDTH],
    /// Rows of whole vectors.
    pub sums: *mut i32,
}

impl<D: Dot> IntegerProduct<'_, D> {
    /// Calls `finish(first row, rows, stride)` whenever `sums` holds some rows.
    ///
    /// # Safety
    /// The addresses are valid for what the fields state, and `sums` for [`MAX_SUMS`]. `columns` is at least one and
    /// at most the panel's width.
    pub unsafe fn run(&self, dot: D, finish: &dyn Fn(usize, usize, usize)) {
        let vectors = self.columns.div_ceil(D::LANES);
        let height = D::TILES[vectors - 1] * D::HEIGHT;
        let mut upcoming = self.upcoming;
        let mut first = 0;
        while first < self.rows {
            let rest = self.rows - first;
            let most = CHUNK_TILES * height;
            let rows = if rest > most { most.min((rest - height) / height * height) } else { rest };
            debug_assert!((rows + D::HEIGHT - 1) * vectors * D::LANES <= MAX_SUMS);
            // SAFETY: `rows` is at most what is left, and at most `CHUNK_TILES` tiles. No back end's tile has more than
            // `6 * MAX_WIDTH` sums, so `MAX_SUMS` holds them and a spare row.
            upcoming = unsafe { self.chunk(dot, first, rows, upcoming) };
            finish(first, rows, vectors * D::LANES);
            first += rows;
        }
    }

    /// Leaves so many rows, from `first` on, in `sums`, and returns how far it has prefetched.
    ///
    /// # Safety
    /// As for `run`, but that `sums` need only hold those rows and `HEIGHT - 1` more.
    #[inline(always)]
    pub unsafe fn chunk(&self, dot: D, first: usize, rows: usize, mut upcoming: *const i8) -> *const i8 {
        debug_assert!(first + rows <= self.rows && (1..=D::LANES * D::VECTORS).contains(&self.columns));
        debug_assert!(self.depth > 0 && self.depth.is_multiple_of(DEPTH_STEP));
        let vectors = self.columns.div_ceil(D::LANES);
        let height = D::TILES[vectors - 1] * D::HEIGHT;
        // A last row or two cost less singly than in a tile.
        let singles = if rows < height || rows % height * 3 <= height { rows % height } else { 0 };
        macro_rules! shapes {
            ($(($vectors:literal, $rows:literal))+) => {$(
                if const { $vectors <= D::VECTORS && D::TILES[$vectors - 1] == $rows } && vectors == $vectors {
                    // SAFETY: both ranges end within the chunk. `singles` takes all the rows if they are too few for a
                    // tile, and otherwise leaves at least one whole tile.
                    upcoming = dot.enter(#[inline(always)] move || unsafe {
                        let upcoming = self.tiles::<$rows, $vectors>(dot, first, 0..rows - singles, upcoming);
                        self.tiles::<1, $vectors>(dot, first, rows - singles..rows, upcoming)
                    });
                }
            )+};
        }
        shapes!((1, 8)(1, 6)(1, 4)(2, 8)(2, 6)(2, 4)(2, 3)(3, 6)(3, 4)(3, 3)(3, 2)(4, 6)(4, 5)(4, 4)(4, 3)(4, 2));
        upcoming
    }

    /// Covers some rows of the chunk that starts at `first`, and returns how far it has prefetched. The last tile
    /// overlaps the one before it. A tile of one `Sums` takes one row, whatever its height.
    ///
    /// # Safety
    /// As for `run`; the rows exist, and are none or fill a tile.
    #[inline(always)]
    unsafe fn tiles<const ROWS: usize, const VECTORS: usize>(
        &self,
        dot: D,
        first: usize,
        rows: std::ops::Range<usize>,
        mut upcoming: *const i8,
    ) -> *const i8 {
        let (height, stride) = if ROWS == 1 { (1, 0) } else { (ROWS * D::HEIGHT, self.stride) };
        debug_assert!(rows.is_empty() || rows.len() >= height);
        let width = VECTORS * D::LANES;
        let panel = self.depth * D::LANES * D::VECTORS;
        let end = self.weights.wrapping_add(panel);
        let mut row = rows.start;
        while row < rows.end {
            let top = row.min(rows.end - height);
            row += height;
            // Past its end, the prefetch would evict what is in use.
            if upcoming >= self.upcoming.wrapping_add(panel) {
                upcoming = self.upcoming;
            }
            // SAFETY: `top` is moved back until `top + height` is within `rows`. The steps end with the panel, after
            // `depth` terms of each row. `start` has `MAX_WIDTH` values, which no panel exceeds. A single row is read
            // with a stride of zero, and written `HEIGHT` times, for which `sums` has spare rows.
            unsafe {
                let mut start = [dot.begin(self.start.as_ptr()); VECTORS];
                for v in 1..VECTORS {
                    start[v] = dot.begin(self.start.as_ptr().add(v * D::LANES));
                }
                let mut sums = [start; ROWS];
                let mut step = self.weights;
                let mut source = self.source.offset((first + top) as isize * self.stride);
                loop {
                    let mut values = [dot.values(source, stride); ROWS];
                    for r in 1..ROWS {
                        values[r] = dot.values(source.offset((r * D::HEIGHT) as isize * stride), stride);
                    }
                    for line in 0..(D::LANES * D::VECTORS).div_ceil(32) {
                        prefetch(upcoming.wrapping_add(64 * line));
                    }
                    macro_rules! parts {
                        ($($part:literal)+) => {$(
                            if $part < D::PARTS {
                                let mut weights = [dot.weights(step, $part, 0); VECTORS];
                                for v in 1..VECTORS {
                                    weights[v] = dot.weights(step, $part, v);
                                }
                                for r in 0..ROWS {
                                    for v in 0..VECTORS {
                                        sums[r][v] = dot.add(sums[r][v], values[r], weights[v], $part);
                                    }
                                }
                            }
                        )+};
                    }
                    parts!(0 1 2 3);
                    upcoming = upcoming.wrapping_add(D::LANES * D::VECTORS * 2);
                    source = source.add(DEPTH_STEP);
                    step = step.add(DEPTH_STEP * D::LANES * D::VECTORS);
                    if step == end {
                        break;
                    }
                }
                for r in 0..ROWS {
                    for v in 0..VECTORS {
                        dot.end(sums[r][v], self.sums.add((top + r * D::HEIGHT) * width + v * D::LANES), width);
                    }
                }
            }
        }
        upcoming
    }
}
