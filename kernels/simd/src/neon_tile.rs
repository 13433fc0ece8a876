//! The inner loop of the matrix product on NEON. For each 80 multiply-adds it has 11 other instructions, where the
//! compiler's has 24. A round takes two quads of terms, so an odd number enters in the middle.
//!
//! ```text
//!                          weights  v28 v29 v30 v31
//! four values of row 0  v0    sums  v8  v9  v10 v11
//!                row 1  v1          v12 v13 v14 v15
//!                row 2  v2          v16 v17 v18 v19
//!                row 3  v3          v20 v21 v22 v23
//!                row 4  v4          v24 v25 v26 v27
//! ```
//!
//! The assembler leaves out the rows and the vectors that a smaller tile lacks.

/// Writes `Tiling::add_quads`, given the register and the bytes of four values, and how a lane and a vector are named.
#[rustfmt::skip]
macro_rules! neon_tile {
    ($quad:literal, $lane:literal, $shape:literal, $bytes:literal) => {
        #[inline(always)]
        unsafe fn add_quads<const ROWS: usize, const VECTORS: usize>(
            self,
            sums: &mut [[Self::Vector; VECTORS]; ROWS],
            sources: &mut [*const Self::Element; ROWS],
            weights: &mut *const Self::Element,
            quads: usize,
            upcoming: *const Self::Element,
        ) {
            use std::mem::MaybeUninit;
            debug_assert!(quads > 0 && ROWS <= 5 && VECTORS <= 4);
            let mut s = [[MaybeUninit::<float32x4_t>::uninit(); 4]; 5];
            let mut rows = [MaybeUninit::uninit(); 5];
            let end = upcoming.addr().wrapping_add(64 * quads);
            // SAFETY: the loop takes `quads` quads from each source and `4 * quads` rows of 64 bytes from `weights`, as
            // the caller allows; it would not stop if `quads` were zero. It touches only the rows and vectors that are
            // written here, and a vector of either type is 16 bytes of any value.
            unsafe {
                for r in 0..ROWS.min(5) {
                    rows[r].write(sources[r]);
                    for v in 0..VECTORS.min(4) {
                        s[r][v].write(std::mem::transmute_copy(&sums[r][v]));
                    }
                }
                std::arch::asm!(
                    "tbnz {quads}, #0, 3f",
                    "2:",
                    "prfm pldl2keep, [{even}, {left}, lsl #3]",
                    neon_tile!(@quad $quad, $lane, $shape, $bytes),
                    "3:",
                    "prfm pldl2keep, [{odd}, {left}, lsl #3]",
                    neon_tile!(@quad $quad, $lane, $shape, $bytes),
                    "adds {left}, {left}, #16",
                    "b.ne 2b",
                    rows = const ROWS, vectors = const VECTORS, weights = inout(reg) *weights,
                    // It counts up to zero, in eighths of a cache line.
                    left = inout(reg) (8 * quads.next_multiple_of(2)).wrapping_neg() => _, quads = in(reg) quads,
                    even = in(reg) end, odd = in(reg) end.wrapping_add(64),
                    row0 = inout(reg) rows[0], row1 = inout(reg) rows[1], row2 = inout(reg) rows[2],
                    row3 = inout(reg) rows[3], row4 = inout(reg) rows[4],
                    inout("v8") s[0][0], inout("v9") s[0][1], inout("v10") s[0][2], inout("v11") s[0][3],
                    inout("v12") s[1][0], inout("v13") s[1][1], inout("v14") s[1][2], inout("v15") s[1][3],
                    inout("v16") s[2][0], inout("v17") s[2][1], inout("v18") s[2][2], inout("v19") s[2][3],
                    inout("v20") s[3][0], inout("v21") s[3][1], inout("v22") s[3][2], inout("v23") s[3][3],
                    inout("v24") s[4][0], inout("v25") s[4][1], inout("v26") s[4][2], inout("v27") s[4][3],
                    out("v0") _, out("v1") _, out("v2") _, out("v3") _, out("v4") _,
                    out("v28") _, out("v29") _, out("v30") _, out("v31") _,
                    options(readonly, nostack),
                );
                for r in 0..ROWS.min(5) {
                    sources[r] = rows[r].assume_init();
                    for v in 0..VECTORS.min(4) {
                        sums[r][v] = std::mem::transmute_copy(&s[r][v].assume_init());
                    }
                }
            }
        }
    };
    (@quad $quad:literal, $lane:literal, $shape:literal, $bytes:literal) => {
        concat!(
            neon_tile!(@load $quad, $bytes: 0 1 2 3 4),
            ".irp k, 0, 1, 2, 3\n",
            ".if {vectors} > 2\n",
            "ld1 {{v28.4s-v31.4s}}, [{weights}], #64\n",
            ".else\n",
            "ldp q28, q29, [{weights}], #64\n",
            ".endif\n",
            neon_tile!(@column $lane, $shape, 0, 28: 0 8, 1 12, 2 16, 3 20, 4 24),
            neon_tile!(@column $lane, $shape, 1, 29: 0 9, 1 13, 2 17, 3 21, 4 25),
            neon_tile!(@column $lane, $shape, 2, 30: 0 10, 1 14, 2 18, 3 22, 4 26),
            neon_tile!(@column $lane, $shape, 3, 31: 0 11, 1 15, 2 19, 3 23, 4 27),
            ".endr",
        )
    };
    (@load $quad:literal, $bytes:literal: $($row:literal)+) => {
        concat!($(".if {rows} > ", $row, "\nldr ", $quad, $row, ", [{row", $row, "}], #", $bytes, "\n.endif\n",)+)
    };
    (@column $lane:literal, $shape:literal, $vector:literal, $weights:literal: $($row:literal $sum:literal),+) => {
        concat!($(
            ".if ({rows} > ", $row, ") && ({vectors} > ", $vector, ")\n",
            "fmla v", $sum, ".", $shape, ", v", $weights, ".", $shape, ", v", $row, ".", $lane, "[\\k]\n",
            ".endif\n",
        )+)
    };
}
