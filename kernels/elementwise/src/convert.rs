//! Moves blocks between float32 and the narrow types.

use edge_kernels_base::block::{Block, Extent};
use edge_simd::narrow::{Bytes, Halves, Levels, Narrow};
use edge_simd::{Arithmetic, Lanes, each};
use edge_vocabulary::DType;

/// # Safety
/// Both addresses are valid for `length` values.
#[inline(always)]
pub unsafe fn copy_run<A: Lanes, B: Lanes<Vector = A::Vector>>(
    from: A,
    to: B,
    source: *const A::Element,
    target: *mut B::Element,
    length: usize,
) {
    // SAFETY: `for_vectors` keeps `at + count` within `length`.
    from.for_vectors(
        length,
        #[inline(always)]
        |at, count| unsafe { to.store_up_to(from.load_up_to(source.add(at), count), target.add(at), count) },
    );
}

/// Stores `function(source, target)`.
///
/// # Safety
/// Both blocks have adjacent columns of their lanes' type, for `extent`.
#[inline(always)]
unsafe fn update<A: Lanes, B: Lanes<Vector = A::Vector>>(
    (from, source): (A, Block),
    (to, target): (B, Block),
    extent: Extent,
    function: impl Fn(A::Vector, A::Vector) -> A::Vector,
) {
    let extent = extent.joined(&[source, target]);
    for row in 0..extent.rows {
        let source = source.at::<A::Element>(row, 0);
        let target = target.at::<B::Element>(row, 0);
        // SAFETY: `for_vectors` keeps `at + count` within the row, and `joined` makes one row only of blocks that have
        // no gaps.
        from.for_vectors(
            extent.columns,
            #[inline(always)]
            |at, count| unsafe {
                let value = function(from.load_up_to(source.add(at), count), to.load_up_to(target.add(at), count));
                to.store_up_to(value, target.add(at), count);
            },
        );
    }
}

/// # Safety
/// The source holds float16, and the target float32, in adjacent columns for `extent`.
#[inline(always)]
pub unsafe fn widen<S: Narrow>(s: S, source: Block, target: Block, extent: Extent) {
    // SAFETY: the caller's contract.
    unsafe {
        update(
            (Halves(s), source),
            (s, target),
            extent,
            #[inline(always)]
            |value, _| value,
        )
    }
}

/// # Safety
/// The source holds bytes, and the target float32, in adjacent columns for `extent`.
#[inline(always)]
pub unsafe fn from_bytes<S: Narrow>(s: S, source: Block, target: Block, extent: Extent) {
    // SAFETY: the caller's contract.
    unsafe {
        update(
            (Bytes(s, 0), source),
            (s, target),
            extent,
            #[inline(always)]
            |value, _| value,
        )
    }
}

/// Stores floats as float16, clamped to `limit` on both sides.
///
/// # Safety
/// As for [`widen`], with the types swapped.
#[inline(always)]
pub unsafe fn to_halves<S: Narrow>(s: S, source: Block, target: Block, extent: Extent, limit: f32) {
    let low = s.splat(-limit);
    let high = s.splat(limit);
    // SAFETY: the caller's contract.
    unsafe {
        update(
            (s, source),
            (Halves(s), target),
            extent,
            #[inline(always)]
            |value, _| value.at_least(low).at_most(high),
        )
    }
}

/// Stores floats, times `scale`, as bytes. NaN gets the lowest level.
///
/// # Safety
/// The source holds float32, and the target bytes, in adjacent columns for `extent`.
#[inline(always)]
pub unsafe fn to_bytes<S: Narrow>(s: S, source: Block, target: Block, extent: Extent, scale: f32, levels: Levels) {
    let extent = extent.joined(&[source, target]);
    let scale = s.splat(scale);
    let lowest = s.splat(levels.bounds().0);
    let whole = extent.columns - extent.columns % (4 * S::LANES);
    for row in 0..extent.rows {
        let source = source.at::<f32>(row, 0);
        let target = target.at::<u8>(row, 0);
        // SAFETY: the first loop ends at `whole`, which is the row's length rounded down to its step, and `for_vectors`
        // keeps the second within the rest.
        unsafe {
            for at in (0..whole).step_by(4 * S::LANES) {
                let values = each!([scale; 4], v => s.load(source.add(at + v * S::LANES)));
                let values = each!(values, v => values[v] * scale);
                let values = each!(values, v => lowest.raised_by_numbers(values[v]));
                s.store_bytes(values, levels, target.add(at), 4 * S::LANES);
            }
            s.for_vectors(
                extent.columns - whole,
                #[inline(always)]
                |at, count| {
                    s.store_bytes(
                        [lowest.raised_by_numbers(s.load_up_to(source.add(whole + at), count) * scale)],
                        levels,
                        target.add(whole + at),
                        count,
                    );
                },
            );
        }
    }
}

/// Adds `(source - zero) * scale` to floats. Only bytes have a zero point.
///
/// # Safety
/// The source holds `dtype`, which is float32, float16 or uint8, and the target float32, in adjacent columns.
#[inline(always)]
pub unsafe fn add_scaled<S: Narrow>(
    s: S,
    (dtype, source): (DType, Block),
    target: Block,
    extent: Extent,
    scale: f32,
    zero: u8,
) {
    let scale = s.splat(scale);
    // SAFETY: the caller's contract; each arm's lanes load its type.
    unsafe {
        match dtype {
            DType::F32 => add_lanes(s, (s, source), target, extent, scale),
            DType::F16 => add_lanes(s, (Halves(s), source), target, extent, scale),
            _ => add_lanes(s, (Bytes(s, zero), source), target, extent, scale),
        }
    }
}

/// # Safety
/// As for [`update`], with a target of float32.
#[inline(always)]
unsafe fn add_lanes<S: Narrow, L: Lanes<Vector = S::Vector>>(
    s: S,
    source: (L, Block),
    target: Block,
    extent: Extent,
    scale: S::Vector,
) {
    // SAFETY: the caller's contract.
    unsafe {
        update(
            source,
            (s, target),
            extent,
            #[inline(always)]
            |value, sum| sum + value * scale,
        )
    }
}
