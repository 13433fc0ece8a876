//! Operators that read or change a tensor's shape.

use edge_plan::Result;
use edge_vocabulary::Binary;

use crate::graph::{Shape, Size, Value, is_unbounded};
use crate::onnx::call::{Call, axes_in, required};
use crate::onnx::operator::{Operator, one};

pub(super) const OPERATORS: &[Operator] = &[
    one("DepthToSpace", depth_to_space),
    one("Expand", |c| {
        let x = c.input(0)?;
        c.broadcast(x, &c.limited(c.common_shape(&x.shape, &c.sizes_of(c.input(1)?)?)?)?)
    }),
    one("Flatten", |c| {
        let x = c.input(0)?;
        let axis = c.integer("axis")?.unwrap_or(1);
        as_matrix(c, x, if axis == x.rank() as i64 { x.rank() } else { c.axis(1, x.rank())? })
    }),
    one("Reshape", reshape),
    one("Shape", |c| {
        let shape = &c.input(0)?.shape;
        let bound = |name, default: usize| {
            let rank = shape.len() as i64;
            let given = c.integer(name)?.unwrap_or(default as i64);
            Ok((if given < 0 { given + rank } else { given }).clamp(0, rank) as usize)
        };
        c.sizes_tensor(shape.get(bound("start", 0)?..bound("end", shape.len())?).unwrap_or_default())
    }),
    one("Size", |c| c.reshape(&c.sizes_tensor(&[c.size_product(&c.input(0)?.shape)])?, Vec::new())),
    one("SpaceToDepth", space_to_depth),
    one("Squeeze", squeeze).note("Without axes, it keeps those whose size depends on the data."),
    one("Tile", tile),
    one("Transpose", |c| {
        let x = c.input(0)?;
        let rank = c.input(0)?.rank();
        c.transpose(x, &c.integers("perm")?.map_or(Ok((0..rank).rev().collect()), |order| axes_in(&order, rank))?)
    }),
    one("Unsqueeze", unsqueeze),
];

/// Merges the axes before `axis`, and the rest.
pub(super) fn as_matrix(c: &Call, x: &Value, axis: usize) -> Result<Value> {
    c.reshape(x, vec![c.size_product(&x.shape[..axis]), c.size_product(&x.shape[axis..])])
}

fn reshape(c: &Call) -> Result<Value> {
    let x = c.input(0)?;
    let mut shape = c.sizes_of(c.input(1)?)?;
    let keeps_zero = c.flag("allowzero", false)?;
    let misfit = |shape: &[Size]| {
        error!(
            InvalidModel,
            "a tensor of shape {} cannot take the shape {}",
            c.shape_text(&x.shape),
            c.shape_text(shape)
        )
    };
    for axis in 0..shape.len() {
        if shape[axis] == Size::ZERO && !keeps_zero {
            shape[axis] = *x.shape.get(axis).ok_or_else(|| misfit(&shape))?;
        }
    }
    let free = shape.iter().position(|&size| size == Size::of(-1));
    let mut shape =
        c.limited((0..shape.len()).map(|axis| if Some(axis) == free { Size::ONE } else { shape[axis] }).collect())?;
    if let Some(free) = free {
        shape[free] = Size::of(-1);
        // Sizes on both sides cancel, so the answer holds even where one of them is a count of zero.
        let mut remaining = x.shape.clone();
        let mut others = Shape::new();
        for (_, &size) in shape.iter().enumerate().filter(|&(axis, _)| axis != free) {
            match remaining.iter().position(|&own| own == size) {
                Some(twin) => _ = remaining.remove(twin),
                None => others.push(size),
            }
        }
        let divisor = c.size_product(&others);
        if divisor.upper_bound() <= 0 {
            return Err(misfit(&shape));
        }
        shape[free] = c.size(Binary::Div, c.size_product(&remaining), divisor);
    }
    c.reshape(x, shape)
}

fn tile(c: &Call) -> Result<Value> {
    let x = c.input(0)?;
    let mut times = c.sizes_of(c.input(1)?)?;
    ensure!(times.len() == x.rank(), InvalidModel, "it has {} repeats for {} axes", times.len(), x.rank());
    let shape =
        c.limited(x.shape.iter().zip(&times).map(|(&size, &times)| c.size(Binary::Mul, size, times)).collect())?;
    for ((times, size), result) in
        times.iter_mut().zip(&x.shape).zip(shape).filter(|((times, _), _)| is_unbounded(**times))
    {
        let most = result.upper_bound() / size.lower_bound().max(1);
        *times = c.require_within(*times, 0..=most, ["its repeats are out of range"; 2])?;
    }
    c.repeat(x, &times, false)
}

fn squeeze(c: &Call) -> Result<Value> {
    let x = c.input(0)?;
    let axes = match c.moved_integers("axes", 1, 13)?.filter(|axes| !axes.is_empty()) {
        Some(axes) => axes_in(&axes, x.rank())?,
        None => {
            let doubtful = x.shape.iter().find(|&&size| c.follows_inputs(size) && size.lower_bound() <= 1);
            ensure!(
                doubtful.is_none(),
                Unsupported,
                "it has no axes, so its rank depends on whether {} is one\nhelp: start the range above that",
                c.size_text(doubtful.copied().unwrap_or(Size::ONE))
            );
            (0..x.rank()).filter(|&axis| x.shape[axis] == Size::ONE).collect()
        }
    };
    for &axis in &axes {
        c.require(
            c.size(Binary::Equal, x.shape[axis], Size::ONE),
            &format!("axis {axis} of shape {} does not have size one", c.shape_text(&x.shape)),
        )?;
    }
    c.squeeze(x, &axes)
}

fn unsqueeze(c: &Call) -> Result<Value> {
    let x = c.input(0)?;
    let axes = required(c.moved_integers("axes", 1, 13)?, "list of axes")?;
    ensure!(axes.len() <= edge_plan::limits::MAX_RANK, Unsupported, "it adds {} axes", axes.len());
    let mut axes = axes_in(&axes, x.rank() + axes.len())?;
    let mut shape = x.shape.clone();
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, Size::ONE));
    c.reshape(x, shape)
}

/// The input's sizes, the block's, and whether a channel's block lies together.
fn blocks(c: &Call) -> Result<([Size; 4], Size, bool)> {
    let shape =
        c.input(0)?.shape[..].try_into().map_err(|_| error!(InvalidModel, "its input does not have four axes"))?;
    Ok((shape, c.positive("blocksize", None)?.into(), c.choice("mode", &[("DCR", false), ("CRD", true)])?))
}

fn depth_to_space(c: &Call) -> Result<Value> {
    let ([batch, depth, height, width], block, together) = blocks(c)?;
    let channels = c.size(Binary::Div, depth, c.size_product(&[block, block]));
    let (split, order) = if together {
        ([channels, block, block], [0, 1, 4, 2, 5, 3])
    } else {
        ([block, block, channels], [0, 3, 4, 1, 5, 2])
    };
    let moved = c.transpose(&c.reshape(c.input(0)?, [&[batch], &split[..], &[height, width]].concat())?, &order)?;
    c.reshape(&moved, vec![batch, channels, c.size_product(&[height, block]), c.size_product(&[width, block])])
}

fn space_to_depth(c: &Call) -> Result<Value> {
    let ([batch, channels, height, width], block, together) = blocks(c)?;
    let [height, width] = [height, width].map(|size| c.size(Binary::Div, size, block));
    let split = c.reshape(c.input(0)?, vec![batch, channels, height, block, width, block])?;
    let moved = c.transpose(&split, if together { &[0, 1, 3, 5, 2, 4] } else { &[0, 3, 5, 1, 2, 4] })?;
    c.reshape(&moved, vec![batch, c.size_product(&[channels, block, block]), height, width])
}
