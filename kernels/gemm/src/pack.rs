//! Makes a panel of weights from a matrix that is computed at run time.

use edge_simd::Simd;

/// Of a product's right operand.
#[derive(Clone, Copy)]
pub struct RightStrides {
    /// Along the depth.
    pub down: isize,
    /// Along the columns.
    pub across: isize,
}

impl RightStrides {
    /// Copies `depth` by `columns` values of the right operand into a panel.
    ///
    /// # Safety
    /// `source` is valid for that many, and `packed` has room for `depth` rows of a panel, which is at least
    /// `columns` wide.
    #[inline(always)]
    pub unsafe fn pack<S: Simd>(self, s: S, source: *const f32, depth: usize, columns: usize, packed: *mut f32) {
        let width = S::LANES * S::PANEL_VECTORS;
        debug_assert!(columns <= width);
        let Self { down, across } = self;
        let at = move |k: usize, column: usize| source.wrapping_offset(k as isize * down + column as isize * across);
        // SAFETY: `k` is below `depth` and `column` below `columns`; a transposed tile is moved back until it fits. A
        // whole vector may be stored past `columns`, since `width` is whole vectors.
        s.enter(
            #[inline(always)]
            move || unsafe {
                if columns < width {
                    packed.write_bytes(0, depth * width);
                }
                if across == 1 {
                    for k in 0..depth {
                        s.for_vectors(
                            columns,
                            #[inline(always)]
                            |column, count| {
                                s.store_up_to(
                                    s.load_up_to(at(k, column), count),
                                    packed.add(k * width + column),
                                    S::LANES,
                                );
                            },
                        );
                    }
                } else if down == 1 && depth >= 4 && columns >= 4 {
                    for column in (0..columns).step_by(4).map(|column| column.min(columns - 4)) {
                        for k in (0..depth).step_by(4).map(|k| k.min(depth - 4)) {
                            s.transpose_4x4(at(k, column), across, packed.add(k * width + column), width as isize);
                        }
                    }
                } else {
                    for k in 0..depth {
                        for column in 0..columns {
                            *packed.add(k * width + column) = *at(k, column);
                        }
                    }
                }
            },
        );
    }
}
