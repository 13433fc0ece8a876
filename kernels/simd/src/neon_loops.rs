//! The inner loops of NEON's products, which `build` writes: one for each tile and kind of core. They follow no ABI,
//! but keep a tile's sums in the registers that `build/step.rs` maps, so the code around them is the same for all.

use std::arch::aarch64::float32x4_t;
use std::mem::MaybeUninit;

use edge_vocabulary::Core;

/// One tile's, in the order of [`Core`].
pub type Loops = [unsafe extern "C" fn(); 3];

include!(concat!(env!("OUT_DIR"), "/loops.rs"));

pub struct Operands<const ROWS: usize> {
    pub rows: [*const u8; ROWS],
    /// Of each row.
    pub bytes: usize,
    pub weights: *const u8,
    /// The next panel, which is only prefetched.
    pub upcoming: *const u8,
}

/// Adds to a tile whose rows each have `VECTORS` sums of one or two registers.
///
/// # Safety
/// `loops` are those of this tile and of the operands' type, and the processor has their instructions. `bytes` is not
/// zero, and a multiple of 8. Each row has so many, and the panel a line for each
/// term. All bits are a valid `S`.
#[inline(always)]
pub unsafe fn add_to_tile<S, const ROWS: usize, const VECTORS: usize>(
    loops: &Loops,
    core: Core,
    sums: &mut [[S; VECTORS]; ROWS],
    Operands { rows, bytes, weights, upcoming }: Operands<ROWS>,
) {
    let registers = size_of::<S>() / size_of::<float32x4_t>();
    debug_assert!(bytes > 0 && ROWS * registers <= 5 && VECTORS <= 4);
    let mut s = [MaybeUninit::<float32x4_t>::uninit(); 20];
    let mut ends = [MaybeUninit::uninit(); 5];
    // SAFETY: a row's sums have `4 * registers` places, so all lie within the twenty. The loop reads `bytes` back from
    // each end, and the weights for them, which the caller vouches for. It touches only the registers named here.
    unsafe {
        for r in 0..ROWS.min(5 / registers) {
            ends[r].write(rows[r].add(bytes));
            s.as_mut_ptr().add(4 * registers * r).cast::<[S; VECTORS]>().write(std::ptr::read(&sums[r]));
        }
        std::arch::asm!(
            "blr {}",
            in(reg) loops[core as usize],
            inout("x0") ends[0] => _, inout("x1") ends[1] => _, in("x2") ends[2], in("x3") ends[3], in("x4") ends[4],
            inout("x5") weights => _, inout("x6") bytes.wrapping_neg() => _, inout("x7") upcoming => _,
            out("x8") _, out("x9") _, out("x10") _, out("x11") _, out("lr") _,
            out("v0") _, out("v1") _, out("v2") _, out("v3") _, out("v4") _, out("v5") _, out("v6") _, out("v7") _,
            inout("v8") s[0], inout("v9") s[1], inout("v10") s[2], inout("v11") s[3],
            inout("v12") s[4], inout("v13") s[5], inout("v14") s[6], inout("v15") s[7],
            inout("v16") s[8], inout("v17") s[9], inout("v18") s[10], inout("v19") s[11],
            inout("v20") s[12], inout("v21") s[13], inout("v22") s[14], inout("v23") s[15],
            inout("v24") s[16], inout("v25") s[17], inout("v26") s[18], inout("v27") s[19],
            out("v28") _, out("v29") _, out("v30") _, out("v31") _,
            options(readonly, nostack),
        );
        for r in 0..ROWS.min(5 / registers) {
            sums[r] = s.as_ptr().add(4 * registers * r).cast::<[S; VECTORS]>().read();
        }
    }
}

/// Writes `Tiling::add_quads`, given the table of its loops.
macro_rules! quads_by_loops {
    ($table:ident) => {
        #[inline(always)]
        unsafe fn add_quads<const ROWS: usize, const VECTORS: usize>(
            self,
            core: edge_vocabulary::Core,
            sums: &mut [[Self::Vector; VECTORS]; ROWS],
            sources: [*const Self::Element; ROWS],
            weights: *const Self::Element,
            quads: usize,
            upcoming: *const Self::Element,
        ) {
            use crate::neon_loops::{Operands, add_to_tile};
            // No code runs for a larger tile, though some is made.
            let loops = const { &crate::neon_loops::$table[(ROWS - 1) % 5][(VECTORS - 1) % 4] };
            let bytes = 4 * quads * size_of::<Self::Element>();
            let rows = sources.map(<*const _>::cast);
            // SAFETY: the caller has four values for each quad in each source, and the token proves the instructions.
            unsafe {
                add_to_tile(
                    loops,
                    core,
                    sums,
                    Operands { rows, bytes, weights: weights.cast(), upcoming: upcoming.cast() },
                )
            }
        }
    };
}
