//! Sums of bytes times four-bit codes, which `build/nibbles.rs` describes.

use std::arch::aarch64::float32x4_t;

/// For 16 terms and for 32.
pub type Loops = [unsafe extern "C" fn(); 2];

include!(concat!(env!("OUT_DIR"), "/nibbles.rs"));

/// Where `smmla` wants four terms of a row, from the start of its pair of rows. Of each sixteen terms, those that meet
/// low nibbles come first, for both rows.
#[inline(always)]
pub fn paired_place(row: usize, term: usize) -> usize {
    term / 16 * 32 + term / 4 % 2 * 16 + row % 2 * 8 + term / 8 % 2 * 4
}

/// The sums of each row in turn. Those past the loops' own tile mean nothing.
///
/// # Safety
/// The processor has the loops' instructions, and `terms` is 16 or 32. `words` has the tile's vectors for so many terms, a
/// panel apart. Each of the tile's rows, or pairs of rows, has their bytes, none of which is -128.
#[inline(always)]
pub unsafe fn sum_group(loops: &Loops, terms: usize, words: *const u32, rows: [*const i8; 4]) -> [float32x4_t; 8] {
    // SAFETY: the loop reads only what the caller vouches for, and touches only the registers named here.
    unsafe {
        let mut s: [float32x4_t; 8] = std::mem::zeroed();
        std::arch::asm!(
            "blr {}",
            in(reg) loops[usize::from(terms == 32)],
            in("x0") words,
            inout("x1") rows[0] => _, inout("x2") rows[1] => _, inout("x3") rows[2] => _, inout("x4") rows[3] => _,
            out("x5") _, out("lr") _,
            out("v0") _, out("v1") _, out("v2") _, out("v3") _, out("v4") _, out("v5") _, out("v6") _, out("v7") _,
            out("v8") _, out("v9") _, out("v10") _, out("v11") _, out("v12") _, out("v13") _, out("v14") _, out("v15") _,
            out("v16") s[0], out("v17") s[1], out("v18") s[2], out("v19") s[3],
            out("v20") s[4], out("v21") s[5], out("v22") s[6], out("v23") s[7],
            options(readonly, nostack, preserves_flags),
        );
        s
    }
}
