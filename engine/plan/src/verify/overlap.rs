//! Proofs that strided views share no element. They may fail to find one, but never give a wrong one.

use edge_vocabulary::{Layout, sort_axes};

use crate::operand::reach;

/// The size and the absolute stride of each axis that has more than one element, smallest stride first.
fn axes(layout: &Layout) -> Vec<(i128, i128)> {
    let all = layout.dims.iter().zip(&layout.strides).map(|(&size, &stride)| (size as i128, (stride as i128).abs()));
    let mut axes: Vec<_> = all.filter(|&(size, _)| size > 1).collect();
    sort_axes(&mut axes, |&(_, stride)| stride);
    axes
}

/// Whether every element has an address of its own: each stride steps over all that the smaller ones span.
pub(super) fn is_injective(layout: &Layout) -> bool {
    let mut span = 0;
    layout.is_empty()
        || axes(layout).into_iter().all(|(size, stride)| {
            let clears = stride > span;
            span += (size - 1) * stride;
            clears
        })
}

/// Two views, each an offset and a layout, are disjoint if their ranges are, or if they keep to different
/// remainders of some period, as slices of channels do.
pub(super) fn are_disjoint(a: (i64, &Layout), b: (i64, &Layout)) -> bool {
    if a.1.is_empty() || b.1.is_empty() {
        return true;
    }
    if a.1.dtype != b.1.dtype {
        return false;
    }
    let lowest = |(offset, layout): (i64, &Layout)| i128::from(offset) + reach(layout).0;
    let span = |layout: &Layout, period: i128| -> i128 {
        axes(layout)
            .into_iter()
            .filter(|(_, stride)| stride % period != 0)
            .map(|(size, stride)| (size - 1) * stride)
            .sum()
    };
    let apart = |period: i128| {
        let distance = (lowest(b) - lowest(a)).rem_euclid(period);
        span(a.1, period) < distance && distance + span(b.1, period) < period
    };
    let mut strides: Vec<_> = axes(a.1).into_iter().chain(axes(b.1)).map(|(_, stride)| stride).collect();
    sort_axes(&mut strides, |&stride| -stride);
    let mut period = 0;
    // A period longer than any buffer compares the plain ranges.
    apart(1 << 100)
        || strides.into_iter().any(|mut stride| {
            while stride != 0 {
                (period, stride) = (stride, period % stride);
            }
            period > 0 && apart(period)
        })
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use edge_vocabulary::DType;

    use super::*;

    fn addresses(offset: i64, layout: &Layout) -> Vec<i64> {
        layout.dims.iter().zip(&layout.strides).fold(vec![offset], |starts, (&size, &stride)| {
            starts.iter().flat_map(|start| (0..size as i64).map(move |index| start + index * stride as i64)).collect()
        })
    }

    #[test]
    fn proofs_agree_with_listing_every_address() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut view = || {
            let dims = (0..3).map(|_| random.usize(1..4)).collect();
            let strides = (0..3).map(|_| [0, 1, -1, 2, 4, 6, -12, 12, 24][random.usize(..9)]).collect();
            (random.i64(0..40), Layout { dtype: DType::F32, dims, strides })
        };
        let mut proofs = 0;
        for _ in 0..20_000 {
            let a = view();
            let b = view();
            let own: HashSet<_> = addresses(a.0, &a.1).into_iter().collect();
            assert!(!is_injective(&a.1) || own.len() == a.1.len(), "{a:?}");
            if are_disjoint((a.0, &a.1), (b.0, &b.1)) {
                assert!(addresses(b.0, &b.1).iter().all(|address| !own.contains(address)), "{a:?} {b:?}");
                proofs += 1;
            }
        }
        assert!(proofs > 2000);
    }
}
