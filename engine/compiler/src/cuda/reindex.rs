//! Sees the operands of one step over the axes of another, where both view the same elements of a buffer.

use edge_vocabulary::Layout;

/// The axes that have several elements, as their strides and numbers, from the innermost on. None if one repeats or reverses.
fn moving_axes(view: &Layout) -> Option<Vec<(isize, usize)>> {
    let mut axes: Vec<_> =
        (0..view.rank()).filter(|&axis| view.dims[axis] > 1).map(|axis| (view.strides[axis], axis)).collect();
    axes.sort_unstable();
    axes.iter().all(|&(stride, _)| stride > 0).then_some(axes)
}

/// `own` lies over the axes of `from`, and broadcasts where it has one element. Gives it over those of `to`.
pub fn reindex(own: &Layout, from: &Layout, to: &Layout) -> Option<Layout> {
    let old = moving_axes(from).filter(|_| from.len() == to.len() && own.rank() == from.rank())?;
    let own_stride = |axis: usize| if own.dims[axis] == 1 { 0 } else { own.strides[axis] };
    let mut strides = to.strides.clone();
    strides.fill(0);
    for (stride, axis) in moving_axes(to)? {
        let first = old.iter().rposition(|&(old_stride, _)| old_stride <= stride)?;
        let (unit, old_axis) = old[first];
        let step = Some(stride / unit).filter(|_| stride % unit == 0)?;
        let span = step * to.dims[axis] as isize;
        // The new axis may run on through old ones that continue this one in both.
        let mut extent = from.dims[old_axis] as isize;
        for &(outer_stride, outer) in &old[first + 1..] {
            if extent % span == 0 || outer_stride != unit * extent || own_stride(outer) != own_stride(old_axis) * extent
            {
                break;
            }
            extent *= from.dims[outer] as isize;
        }
        strides[axis] = Some(step * own_stride(old_axis)).filter(|_| extent % span == 0)?;
    }
    Some(Layout { dtype: own.dtype, dims: to.dims.clone(), strides })
}

#[cfg(test)]
mod tests {
    use edge_vocabulary::DType;

    use super::*;

    fn offsets(layout: &Layout) -> Vec<isize> {
        layout.dims.iter().zip(&layout.strides).fold(vec![0], |starts, (&size, &stride)| {
            starts.iter().flat_map(|start| (0..size as isize).map(move |index| start + index * stride)).collect()
        })
    }

    /// Of 24 elements without gaps, in any order.
    fn view(random: &mut fastrand::Rng) -> Layout {
        let shapes: [&[usize]; 7] = [&[24], &[2, 12], &[4, 6], &[6, 1, 4], &[2, 3, 4], &[3, 8], &[2, 2, 3, 2]];
        let dense = Layout::dense(DType::F32, shapes[random.usize(..shapes.len())]);
        let mut order = Vec::from_iter(0..dense.rank());
        random.shuffle(&mut order);
        let dims = order.iter().map(|&axis| dense.dims[axis]).collect();
        Layout { dims, strides: order.iter().map(|&axis| dense.strides[axis]).collect(), ..dense }
    }

    #[test]
    fn each_element_keeps_its_partner() {
        let random = &mut fastrand::Rng::with_seed(0);
        let mut found = 0;
        for _ in 0..5000 {
            let [from, to] = [(); 2].map(|()| view(random));
            let strides =
                from.strides.iter().map(|&stride| [stride, stride, 2 * stride, 0, -5][random.usize(..5)]).collect();
            let own = Layout { strides, ..from.clone() };
            let Some(moved) = reindex(&own, &from, &to) else { continue };
            let pairs = |view: &Layout, own: &Layout| {
                std::collections::BTreeMap::from_iter(offsets(view).into_iter().zip(offsets(own)))
            };
            assert_eq!(pairs(&from, &own), pairs(&to, &moved), "{own:?} from {from:?} to {to:?}");
            found += 1;
        }
        assert!(found > 1000, "{found}");
    }
}
