//! A matrix of codes, as [`Coding`] lays it out.

use edge_kernels_base::Address;
use edge_simd::narrow::Narrow;
use edge_vocabulary::{Coding, DType, Layout, Refusal};

pub(super) const PANEL: usize = Coding::PANEL;

#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub coding: Coding,
    pub panels: usize,
    pub blocks: usize,
    scales: DType,
    zeros: Option<DType>,
}

#[derive(Clone, Copy)]
pub(crate) struct Matrix {
    pub shape: Shape,
    /// The codes, the scales and the zero points.
    pub parts: [Address; 3],
}

impl Shape {
    pub fn new(
        coding: Coding,
        [codes, scales, zeros]: [&Layout; 3],
        depth: usize,
        columns: usize,
    ) -> Result<Self, Refusal> {
        let has_blocks = (1..=1 << 30).contains(&coding.block) && coding.block.is_multiple_of(Coding::BLOCK_STEP);
        require!(matches!(coding.bits, 4 | 8) && has_blocks, "the codes have an unknown form");
        let panels = columns.div_ceil(PANEL);
        let blocks = depth.div_ceil(coding.block);
        let own =
            Self { coding, panels, blocks, scales: scales.dtype, zeros: (!zeros.is_empty()).then_some(zeros.dtype) };
        let has_one_each = |layout: &Layout| {
            matches!(layout.dtype, DType::F32 | DType::F16 | DType::U8)
                && layout.is_dense(layout.dtype, &[panels, blocks, PANEL])
        };
        require!(codes.is_dense(DType::U8, &[panels, own.words(), PANEL, 4]), "the codes are misshapen");
        require!(
            has_one_each(scales) && (zeros.is_empty() || has_one_each(zeros)),
            "the scales or the zero points are misshapen"
        );
        Ok(own)
    }

    /// With the rest of the last block.
    pub fn depth(&self) -> usize {
        self.blocks * self.coding.block
    }

    /// In a column.
    fn words(&self) -> usize {
        self.depth() / Coding::word_codes(self.coding.bits)
    }
}

/// # Safety
/// There is a vector of that type from element `first` on.
#[inline(always)]
unsafe fn load_any<S: Narrow>(s: S, start: Address, dtype: DType, first: usize) -> S::Vector {
    // SAFETY: the caller's contract.
    unsafe {
        match dtype {
            DType::F32 => s.load(start.at(first as isize)),
            DType::F16 => s.load_halves(start.at(first as isize), S::LANES),
            _ => s.load_bytes(start.at(first as isize), S::LANES, 0),
        }
    }
}

impl Matrix {
    /// The first word of a column. Its next ones are [`PANEL`] words apart.
    #[inline(always)]
    pub fn column(&self, column: usize) -> *const u32 {
        self.parts[0].at((column / PANEL * self.shape.words() * PANEL + column % PANEL) as isize)
    }

    /// The scales and the zero points of a vector of columns.
    ///
    /// # Safety
    /// `column` is a multiple of the lanes, within the panels, and `block` exists.
    #[inline(always)]
    pub unsafe fn grid<S: Narrow>(&self, s: S, column: usize, block: usize) -> [S::Vector; 2] {
        let Shape { coding, blocks, scales, zeros, .. } = self.shape;
        let first = (column / PANEL * blocks + block) * PANEL + column % PANEL;
        // SAFETY: `Shape::new` found a value for each column of each panel and block, and the lanes divide a panel.
        unsafe {
            let zeros = match zeros {
                Some(dtype) => load_any(s, self.parts[2], dtype, first),
                None => s.splat((1 << (coding.bits - 1)) as f32),
            };
            [load_any(s, self.parts[1], scales, first), zeros]
        }
    }

    /// Writes weights as a panel for the float tiles.
    ///
    /// # Safety
    /// `first` is a multiple of the lanes, `depth` lies within the matrix, and `packed` has room for that many rows.
    #[inline(always)]
    pub unsafe fn unpack<S: Narrow>(&self, s: S, depth: std::ops::Range<usize>, first: usize, packed: *mut f32) {
        let width = S::LANES * S::PANEL_VECTORS;
        let Coding { bits, block, .. } = self.shape.coding;
        let word_shift = Coding::word_codes(bits).ilog2();
        // SAFETY: columns end with the last panel, so `grid` and `column` stay within the parts; `k` is within `depth`.
        unsafe {
            for column in (first..(first + width).min(self.shape.panels * PANEL)).step_by(S::LANES) {
                let words = self.column(column);
                let mut k = depth.start;
                while k < depth.end {
                    let [scales, zeros] = self.grid(s, column, k / block);
                    let end = depth.end.min((k / block + 1) * block);
                    for k in k..end {
                        let shift = Coding::shift(k & ((1 << word_shift) - 1));
                        let codes = s.load_field(words.add((k >> word_shift) * PANEL), shift, (1 << bits) - 1);
                        s.store((codes - zeros) * scales, packed.add((k - depth.start) * width + column - first));
                    }
                    k = end;
                }
            }
        }
    }
}
