//! Makes one fold of a series that does the same to shifted views, as a cost volume's slices do.

use edge_kernels_cuda::{Access, Taper};
use edge_plan::limits::MAX_RANK;
use edge_plan::{Operand, Plan, are_apart};
use edge_vocabulary::Layout;

use super::folds::Folded;

pub const LONGEST_SERIES: usize = 256;

/// By the order of the accesses.
fn operands(own: &Folded) -> impl Iterator<Item = &Operand> {
    own.fold.accesses().map(|access| access.slot.map_or(&own.output, |slot| &own.inputs[slot]))
}

/// How far each size and each offset of one fold is from another's.
fn differences(first: &Folded, other: &Folded) -> Vec<i64> {
    let sizes =
        first.fold.data.tensor.dims.iter().zip(&other.fold.data.tensor.dims).map(|(&a, &b)| b as i64 - a as i64);
    sizes.chain(operands(first).zip(operands(other)).map(|(a, b)| b.offset - a.offset)).collect()
}

fn do_the_same(first: &Folded, other: &Folded) -> bool {
    let programs = |own: &Folded| {
        own.fold.mappings().map(|mapping| {
            mapping.as_ref().map(|own| {
                (own.program.clone(), own.saturates, own.dtype, Vec::from_iter(own.inputs.iter().map(Option::is_some)))
            })
        })
    };
    let moves_alike = |(a, b): (&Access, &Access)| {
        let [a, b] = [&a.tensor, &b.tensor];
        let stride = |own: &Layout, axis: usize| if own.dims[axis] == 1 { 0 } else { own.strides[axis] };
        let is_alike = |axis: usize| other.fold.data.tensor.dims[axis] == 1 || stride(a, axis) == stride(b, axis);
        a.dtype == b.dtype && (0..a.rank()).all(is_alike)
    };
    let [a, b] = [&first.fold, &other.fold];
    [a, b].iter().all(|own| own.sweep.is_none() && own.resizings.is_empty())
        && (a.reduction, &a.along) == (b.reduction, &b.along)
        && !operands(first).chain(operands(other)).any(Operand::is_dynamic)
        && programs(first) == programs(other)
        && operands(first).zip(operands(other)).all(|(a, b)| a.buffer == b.buffer)
        && a.accesses().zip(b.accesses()).all(moves_alike)
}

/// Whether `next` goes on as the series began: each is shifted as far again, and may be shorter on one axis that is not reduced.
pub fn continues(series: &[Folded], next: &Folded) -> bool {
    let first = &series[0];
    let rank = first.fold.along.len();
    if rank >= MAX_RANK || !do_the_same(first, next) {
        return false;
    }
    let step = differences(first, series.get(1).unwrap_or(next));
    let changed: Vec<_> = (0..rank).filter(|&axis| step[axis] != 0).collect();
    differences(first, next).into_iter().eq(step.iter().map(|own| own * series.len() as i64))
        && changed.len() <= 1
        && changed.iter().all(|&axis| step[axis] < 0 && !first.fold.along[axis])
        && first.inputs.iter().all(|input| input.buffer != first.output.buffer)
        && series.iter().all(|earlier| are_apart(&earlier.output, &next.output) == Ok(true))
}

/// The series becomes a first axis. Its operands are whole buffers, since no view covers just what it touches.
pub fn merge(plan: &Plan, series: &[Folded]) -> Folded {
    let first = &series[0];
    let step = differences(first, &series[1]);
    let (shrinking, shifts) = step.split_at(first.fold.along.len());
    let mut merged = first.clone();
    for ((access, operand), &shift) in merged.fold.accesses_mut().zip(operands(first)).zip(shifts) {
        let layout = &access.tensor.layout;
        access.tensor.layout = Layout {
            dims: [series.len()].into_iter().chain(layout.dims.iter().copied()).collect(),
            strides: [shift as isize].into_iter().chain(layout.strides.iter().copied()).collect(),
            dtype: layout.dtype,
        };
        access.start = operand.offset as isize;
    }
    let axis = shrinking.iter().position(|&change| change != 0);
    let mut strides = vec![0; shrinking.len() + 1];
    if let Some(axis) = axis {
        strides[0] = -shrinking[axis] as isize;
        strides[axis + 1] = 1;
    }
    merged.fold.taper = Some(Taper { strides, limit: axis.map_or(1, |axis| first.fold.data.tensor.dims[axis]) });
    merged.fold.along.insert(0, false);
    merged.fold.extents.insert(0, series.len().into());
    for operand in merged.inputs.iter_mut().chain([&mut merged.output]) {
        if let Some(buffer) = operand.buffer {
            let elements = plan.buffers[buffer as usize].bytes as usize / operand.dtype.size();
            *operand = Operand::of(buffer, &Layout::dense(operand.dtype, &[elements]));
        }
    }
    Folded { members: series.iter().map(|own| own.members).sum(), ..merged }
}
