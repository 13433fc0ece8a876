//! Sampling at coordinates that come from data.

use edge_plan::{Op as StepOp, Result};
use edge_vocabulary::{Alignment, Border, DType, Interpolation, Sampling};

use crate::graph::{Constant, Op, Size, Value};
use crate::onnx::call::Call;
use crate::onnx::operator::{Operator, one};

pub(super) const OPERATORS: &[Operator] = &[
    one("AffineGrid", affine_grid).note("The spatial size must be constant.").in_float32(),
    one("GridSample", grid_sample).note("One to three spatial axes.").in_float32(),
    one("RoiAlign", roi_align).in_float32(),
];

fn affine_grid(c: &Call) -> Result<Value> {
    let transforms = c.input(0)?;
    let size = c.sizes_of(c.input(1)?)?;
    let align_corners = c.flag("align_corners", false)?;
    ensure!(matches!(size.len(), 4 | 5) && transforms.rank() == 3, InvalidModel, "it is for two or three spatial axes");
    let spatial = &size[2..];
    let rank = size.len() - 1;
    let points = [spatial, &[Size::ONE]].concat();
    let mut coordinates = Vec::new();
    for (axis, &length) in spatial.iter().enumerate().rev() {
        let steps = c.cast(&c.positions(length, axis, rank)?, DType::F32)?;
        let length = c.fixed(length)? as f64;
        let (step, start) =
            if align_corners { (2.0 / (length - 1.0).max(1.0), -1.0) } else { (2.0 / length, 1.0 / length - 1.0) };
        coordinates.push(c.broadcast(&c.add(c.mul(steps, step)?, start)?, &points)?);
    }
    coordinates.push(c.broadcast(&Constant::number(DType::F32, 1.0).into(), &points)?);
    let base = c.reshape(&c.concat(&coordinates, rank - 1)?, vec![c.size_product(spatial), rank.into()])?;
    c.reshape(
        &c.matmul(&base, &c.swap_axes(transforms, 1, 2)?)?,
        [&transforms.shape[..1], spatial, &[spatial.len().into()]].concat(),
    )
}

fn grid_sample(c: &Call) -> Result<Value> {
    use Interpolation::{Cubic, Linear, Nearest};
    let image = c.input(0)?;
    let grid = c.input(1)?;
    ensure!(image.rank() >= 3 && grid.rank() == image.rank(), InvalidModel, "the grid does not fit the image");
    let interpolation = c.choice(
        "mode",
        &[("linear", Linear), ("bilinear", Linear), ("nearest", Nearest), ("cubic", Cubic), ("bicubic", Cubic)],
    )?;
    let border = c.choice(
        "padding_mode",
        &[("zeros", Border::Zeros), ("border", Border::Edge), ("reflection", Border::Reflection)],
    )?;
    let sampling = Sampling { interpolation, border, align_corners: c.flag("align_corners", false)? };
    let shape = [&image.shape[..2], &grid.shape[1..grid.rank() - 1]].concat();
    c.require_float(image)?;
    c.push(Op::Step { op: StepOp::GridSample(sampling), inner: Some(1) }, [image, grid], DType::F32, shape)
}

fn roi_align(c: &Call) -> Result<Value> {
    let image = c.input(0)?;
    let regions = c.input(1)?;
    let batches = c.cast(c.input(2)?, DType::I64)?;
    ensure!(image.rank() == 4 && regions.rank() == 2, InvalidModel, "the regions do not fit the image");
    let alignment = Alignment {
        maximum: c.choice("mode", &[("avg", false), ("max", true)])?,
        half_pixel: c.opset >= 16
            && c.choice("coordinate_transformation_mode", &[("half_pixel", true), ("output_half_pixel", false)])?,
        samples: c.integer("sampling_ratio")?.unwrap_or(0).clamp(0, u32::MAX.into()) as usize,
        scale: c.float("spatial_scale", 1.0)?,
    };
    let shape = vec![
        regions.shape[0],
        image.shape[1],
        c.positive("output_height", Some(1))?.into(),
        c.positive("output_width", Some(1))?.into(),
    ];
    c.require_float(image)?;
    c.push(Op::Step { op: StepOp::RoiAlign(alignment), inner: Some(1) }, [image, regions, &batches], DType::F32, shape)
}
