//! The register-tiled product of rows and a panel of integers: bytes, or the shorts that Winograd's transforms make of
//! them. No back end saturates, so all give the same sums.

/// Declares a token that only a `Cpu` of these sets makes.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! token {
    ($(#[$meta:meta])* $name:ident for $($set:ident)|+) => {
        $(#[$meta])*
        #[derive(Clone, Copy)]
        pub struct $name(());

        impl $name {
            pub fn of(cpu: edge_simd::Cpu) -> Self {
                assert!(matches!(cpu.set(), $(edge_vocabulary::KernelSet::$set)|+));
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

use edge_simd::narrow::Levels;
#[cfg(target_arch = "aarch64")]
use edge_simd::neon_loops::{Loops, Operands, add_to_tile};
use edge_simd::prefetch;
use edge_vocabulary::{Core, DEPTH_STEP, ROUNDER};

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
    /// The scheduled loops of the tile across a whole panel.
    #[cfg(target_arch = "aarch64")]
    const LOOPS: Option<&'static Loops> = None;
    /// Whether it has [`Self::store_bytes`].
    const STORES_BYTES: bool = false;

    /// As `Lanes::enter`.
    fn enter<R>(self, work: impl FnOnce() -> R) -> R;

    /// Every row starts from the same `LANES` values.
    unsafe fn begin(self, start: *const i32) -> Self::Sums;
    unsafe fn values(self, row: *const Self::Input, stride: isize) -> Self::Values;
    unsafe fn weights(self, step: *const Self::Weight, part: usize, vector: usize) -> Self::WeightVector;
    unsafe fn add(self, sums: Self::Sums, values: Self::Values, weights: Self::WeightVector, part: usize)
    -> Self::Sums;
    unsafe fn end(self, sums: Self::Sums, target: *mut i32, stride: usize);

    /// Scales one row of a whole panel, and stores it as bytes. Small sums have had [`SMALL_SUMS`] added.
    unsafe fn store_bytes<const VECTORS: usize, const IS_SMALL: bool>(
        self,
        _sums: [Self::Sums; VECTORS],
        _scales: &[f32; MAX_WIDTH],
        _levels: Levels,
        _target: *mut u8,
    ) {
    }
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

    /// [`Self::input`] of each of `N` bytes.
    ///
    /// # Safety
    /// Both addresses are valid for `N` values.
    #[inline(always)]
    unsafe fn convert<const N: usize>(self, source: *const u8, target: *mut Self::Input) {
        // SAFETY: `at` is below `N`, which the caller has at both addresses.
        unsafe {
            let mut bytes = source.cast::<[u8; N]>().read();
            // The compiler makes a poor job of so few, where a word's top bits need only be flipped.
            if N <= 8 && size_of::<Self::Input>() == 1 {
                let mut word = [0; 8];
                word[..N].copy_from_slice(&bytes);
                let flipped = u64::from_ne_bytes(word) ^ u64::from_ne_bytes([Self::OFFSET as u8; 8]);
                bytes.copy_from_slice(&flipped.to_ne_bytes()[..N]);
                return target.cast::<[u8; N]>().write(bytes);
            }
            for at in 0..N {
                *target.add(at) = Self::input(bytes[at]);
            }
        }
    }
}

/// The most columns of a panel, and the most sums that [`IntegerProduct::run`] leaves at a time.
pub const MAX_WIDTH: usize = 64;
pub const MAX_SUMS: usize = (CHUNK_TILES * 6 + 1) * MAX_WIDTH;
/// Tiles whose sums are finished together, while they are in L1.
const CHUNK_TILES: usize = 8;

/// An integer below 2^22 that is added to these bits is added to their float too. That beats a conversion, which has one
/// pipeline in two.
pub const SMALL_SUMS: i32 = ROUNDER.to_bits() as i32;

/// Where a panel's results go, if scaling them is all that follows their sums.
#[derive(Clone, Copy)]
pub struct ByteRows {
    pub start: *mut u8,
    pub stride: isize,
    /// One for each column.
    pub scales: *const f32,
    pub levels: Levels,
}

pub struct IntegerProduct<'a, D: Dot> {
    pub core: Core,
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

    /// Stores the results straight from the registers. False, with nothing done, if the back end or the shape is not
    /// one for that.
    ///
    /// # Safety
    /// As for `run`, but for `sums`. `bytes` is valid for the rows and columns, and overlaps no operand.
    pub unsafe fn run_to_bytes(&self, dot: D, bytes: ByteRows) -> bool {
        if !D::STORES_BYTES || self.columns != D::LANES * D::VECTORS || self.rows < D::TILES[3] {
            return false;
        }
        let mut scales = [0.0; MAX_WIDTH];
        // SAFETY: there is a scale for each column, and no panel has more than `MAX_WIDTH`.
        unsafe { scales.as_mut_ptr().copy_from_nonoverlapping(bytes.scales, D::LANES * D::VECTORS) };
        let is_small = self.has_small_sums(&scales);
        let mut start = *self.start;
        for start in start[..D::LANES * D::VECTORS].iter_mut().filter(|_| is_small) {
            *start += SMALL_SUMS;
        }
        let product = &IntegerProduct { start: &start, ..*self };
        let ByteRows { start, stride, levels, .. } = bytes;
        macro_rules! forms {
            ($(($rows:literal, $is_small:literal))+) => {$(
                if const { D::STORES_BYTES && D::TILES[3] == $rows } && is_small == $is_small {
                    // SAFETY: the rows fill a tile, and `tiles` names only those, each of which `bytes` has.
                    dot.enter(#[inline(always)] move || unsafe {
                        product.tiles::<$rows, 4>(dot, 0, 0..self.rows, self.upcoming, #[inline(always)] |row, sums| {
                            dot.store_bytes::<4, $is_small>(sums, &scales, levels, start.offset(row as isize * stride));
                        })
                    });
                }
            )+};
        }
        forms!((2, false)(2, true)(5, false)(5, true));
        true
    }

    /// Whether any bytes would give sums below 2^22, and results that fit in a short. Such shallow layers are the ones
    /// whose time goes to scaling.
    #[inline(always)]
    fn has_small_sums(&self, scales: &[f32; MAX_WIDTH]) -> bool {
        let products = self.depth as f32 * (128.0 * 128.0);
        let mut is_small = true;
        for column in 0..D::LANES * D::VECTORS {
            let reach = (self.start[column] as f32).abs() + products;
            is_small &= (reach < (1 << 22) as f32) & (reach * scales[column].abs() < f32::from(i16::MAX));
        }
        is_small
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
                        // A copy, which no store could change.
                        let target = self.sums;
                        let keep = move |row: usize, sums: [D::Sums; $vectors]| {
                            let width = $vectors * D::LANES;
                            for v in 0..$vectors {
                                dot.end(sums[v], target.add(row * width + v * D::LANES), width);
                            }
                        };
                        let upcoming = self.tiles::<$rows, $vectors>(dot, first, 0..rows - singles, upcoming, keep);
                        self.tiles::<1, $vectors>(dot, first, rows - singles..rows, upcoming, keep)
                    });
                }
            )+};
        }
        shapes!((1, 8)(1, 6)(1, 4)(2, 8)(2, 6)(2, 4)(2, 3)(3, 6)(3, 4)(3, 3)(3, 2)(4, 6)(4, 5)(4, 4)(4, 3)(4, 2));
        upcoming
    }

    /// Covers some rows of the chunk that starts at `first`, and returns how far it has prefetched. The last tile
    /// overlaps the one before it. A tile of one `Sums` takes one row, whatever its height. `end(row, sums)` gets the
    /// results.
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
        end: impl Fn(usize, [D::Sums; VECTORS]),
    ) -> *const i8 {
        let (height, stride) = if ROWS == 1 { (1, 0) } else { (ROWS * D::HEIGHT, self.stride) };
        debug_assert!(rows.is_empty() || rows.len() >= height);
        let panel = self.depth * D::LANES * D::VECTORS;
        let mut row = rows.start;
        while row < rows.end {
            let top = row.min(rows.end - height);
            row += height;
            // Past its end, the prefetch would evict what is in use.
            if upcoming >= self.upcoming.wrapping_add(panel) {
                upcoming = self.upcoming;
            }
            // SAFETY: `top` is moved back until `top + height` is within `rows`. `start` has `MAX_WIDTH` values, which no panel exceeds. A single row is read
            // with a stride of zero, and written `HEIGHT` times, for which `sums` has spare rows.
            unsafe {
                let mut start = [dot.begin(self.start.as_ptr()); VECTORS];
                for v in 1..VECTORS {
                    start[v] = dot.begin(self.start.as_ptr().add(v * D::LANES));
                }
                let mut sums = [start; ROWS];
                let source = self.source.offset((first + top) as isize * self.stride);
                self.add_steps(dot, &mut sums, source, stride, upcoming);
                upcoming = upcoming.wrapping_add(panel / 4);
                for r in 0..ROWS {
                    end(top + r * D::HEIGHT, sums[r]);
                }
            }
        }
        upcoming
    }

    /// # Safety
    /// As for `tiles`. The tile's rows lie `stride` apart from `source` on.
    #[inline(always)]
    unsafe fn add_steps<const ROWS: usize, const VECTORS: usize>(
        &self,
        dot: D,
        sums: &mut [[D::Sums; VECTORS]; ROWS],
        mut source: *const D::Input,
        stride: isize,
        mut upcoming: *const i8,
    ) {
        #[cfg(target_arch = "aarch64")]
        if let Some(loops) = D::LOOPS.filter(|_| VECTORS == 4 && ROWS == D::TILES[3]) {
            let rows = std::array::from_fn(|r| source.wrapping_offset(r as isize * stride).cast());
            let bytes = self.depth * size_of::<D::Input>();
            let operands = Operands { rows, bytes, weights: self.weights.cast(), upcoming: upcoming.cast() };
            // SAFETY: they are the loops of this tile, and the depth is whole steps.
            return unsafe { add_to_tile(loops, self.core, sums, operands) };
        }
        let mut step = self.weights;
        let end = self.weights.wrapping_add(self.depth * D::LANES * D::VECTORS);
        // SAFETY: the steps end with the panel, after `depth` terms of each row.
        unsafe {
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
        }
    }
}
