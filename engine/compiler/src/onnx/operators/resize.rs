//! Resizing, one axis at a time, by tables of positions and weights.

use edge_plan::{Op as StepOp, Result};
use edge_vocabulary::{Binary, Convention, DType, Nearest, ResizeTable, TableKind, Unary};

use crate::graph::{Constant, Op, Size, Value};
use crate::onnx::call::{Call, axes_in, required};
use crate::onnx::operator::{Operator, one};

const CONSTANT: &str =
    "Scales and the region must be constant, and so must sizes that keep proportions. Interpolates float64 in float32.";

pub(super) const OPERATORS: &[Operator] =
    &[one("Resize", resize).note(CONSTANT), one("Upsample", resize).note(CONSTANT)];

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Nearest,
    Linear,
    Cubic,
}

/// What happens to one axis.
#[derive(Clone, Copy)]
struct Stretch {
    axis: usize,
    input: Size,
    output: Size,
    /// One if no axis changes its size.
    keeps_shape: Size,
    table: ResizeTable,
}

impl Stretch {
    /// `[output, taps]`. With fixed sizes it is folded.
    fn table(&self, c: &Call, kind: TableKind, dtype: DType, taps: usize) -> Result<Value> {
        c.check_table(self.output.capacity().saturating_mul(taps))?;
        let sizes = c.sizes_tensor(&[self.input, self.keeps_shape])?;
        let op = Op::step(StepOp::ResizeTable(ResizeTable { kind, ..self.table }));
        c.push(op, [&sizes], dtype, vec![self.output, taps.into()])
    }

    fn nearest(&self, c: &Call) -> Result<Value> {
        c.flatten(&self.table(c, TableKind::Nearest, DType::I64, 1)?)
    }

    /// How many times it repeats each pixel, if that is all it does at every size.
    fn repeats(&self, c: &Call) -> Result<Option<i64>> {
        use Convention::*;
        let Some(times) = self.output.multiple_of(self.input) else { return Ok(None) };
        let ResizeTable { convention, scale, .. } = self.table;
        // Then a shorter axis has the beginning of the longest one's table.
        let ignores_size = matches!(convention, HalfPixel | PytorchHalfPixel | TensorflowHalfPixel | Asymmetric)
            && scale.is_none_or(|scale| scale == times as f32)
            && times > 1;
        let mut longest = *self;
        if ignores_size {
            let input = self.input.upper_bound();
            longest =
                Self { input: Size::of(input), output: Size::of(input * times), keeps_shape: Size::ZERO, ..*self };
        }
        let positions = longest.nearest(c)?.constant().map(Constant::integers);
        let is_repeated =
            positions.is_some_and(|all| (0..).zip(all).all(|(index, position)| position == index / times));
        Ok(is_repeated.then_some(times))
    }

    fn interpolate(&self, c: &Call, x: &Value) -> Result<Value> {
        let least_ratio = self.output.lower_bound().max(1) as f64 / self.input.upper_bound() as f64;
        let ratio = self.output.multiple_of(self.input).map(|times| times as f64);
        let inverse = self.input.multiple_of(self.output).map(|times| 1.0 / times as f64);
        let scale = self.table.scale.map(f64::from).or(ratio).or(inverse).unwrap_or(least_ratio);
        let narrowing = if self.table.antialias { scale.min(1.0) } else { 1.0 };
        let reach = (if self.table.cubic.is_some() { 2.0 } else { 1.0 } / narrowing).ceil() as i32 as usize;
        let taps = self.table(c, TableKind::Taps, DType::I32, 2 * reach)?;
        let weights = self.table(c, TableKind::Weights, DType::F32, 2 * reach)?;
        let mut shape = x.shape.clone();
        shape[self.axis] = self.output;
        c.push(Op::step(StepOp::Resample(self.axis)), [x, &taps, &weights], DType::F32, shape)
    }
}

/// The one scale that `keep_aspect_ratio_policy` gives all the axes.
fn common_scale(c: &Call, x: &Value, sizes: &[Size], axes: &[usize]) -> Result<Option<f32>> {
    type Pick = fn(f32, f32) -> f32;
    let policy = c.choice::<Option<Pick>>(
        "keep_aspect_ratio_policy",
        &[("stretch", None), ("not_larger", Some(f32::min)), ("not_smaller", Some(f32::max))],
    )?;
    let Some(pick) = policy else { return Ok(None) };
    let ratio = |(&size, &axis): (&Size, &usize)| Ok(c.fixed(size)? as f32 / c.fixed(x.shape[axis])? as f32);
    Ok(sizes.iter().zip(axes).map(ratio).collect::<Result<Vec<_>>>()?.into_iter().reduce(pick))
}

/// The axes that change. `table` has all but their scales and regions.
fn stretches(c: &Call, x: &Value, table: ResizeTable) -> Result<Vec<Stretch>> {
    let floats = |index| Ok(c.known(index)?.map(Constant::floats).filter(|values| !values.is_empty()));
    let scales = if c.opset < 9 { c.floats("scales")? } else { floats(if c.opset < 11 { 1 } else { 2 })? };
    let sizes = c.optional(3).map(|sizes| c.sizes_of(sizes)).transpose()?.filter(|sizes| !sizes.is_empty());
    let region = if table.convention == Convention::Crop { floats(1)? } else { None };
    let axes = c.integers("axes")?.map_or(Ok((0..x.rank()).collect()), |axes| axes_in(&axes, x.rank()))?;
    let given = required(sizes.as_ref().map(Vec::len).or(scales.as_ref().map(Vec::len)), "list of scales or sizes")?;
    ensure!(
        given == axes.len() && region.as_ref().is_none_or(|region| region.len() == 2 * given),
        InvalidModel,
        "its scales, sizes or region do not match its axes"
    );
    let common_scale = common_scale(c, x, sizes.as_deref().unwrap_or_default(), &axes)?;

    let mut stretches = Vec::new();
    let mut shape = x.shape.clone();
    for (index, &axis) in axes.iter().enumerate() {
        let input = x.shape[axis];
        let size = sizes.as_ref().map(|sizes| sizes[index]);
        let scale = scales.as_ref().and_then(|scales| scales.get(index).copied());
        let [start, end] = region.as_ref().map_or([0.0, 1.0], |region| [region[index], region[index + given]]);
        if [start, end] == [0.0, 1.0] && common_scale.is_none() && size.map_or(scale == Some(1.0), |size| size == input)
        {
            continue;
        }
        let (output, scale) = match (common_scale, size, scale.unwrap_or(1.0)) {
            (Some(scale), ..) => (Size::of((scale * input.known() as f32).round() as i64), Some(scale)),
            (_, Some(size), _) => (size, None),
            (_, None, scale) => {
                (c.size_function(input, scale.into(), &|size| (size as f32 * scale) as i64)?, Some(scale))
            }
        };
        shape[axis] = output;
        stretches.push(Stretch {
            axis,
            input,
            output,
            keeps_shape: Size::ZERO,
            table: ResizeTable { scale, start, end, ..table },
        });
    }
    let shape = c.limited(shape)?;
    // ONNX Runtime and PyTorch leave a tensor alone if its scales are too near one to change its shape.
    let mut keeps_shape = Size::of((table.convention != Convention::Crop).into());
    for Stretch { axis, input, output, .. } in &mut stretches {
        *output = shape[*axis];
        let message = format!("it resizes axis {axis} from {} to {}", c.size_text(*input), c.size_text(*output));
        c.require(c.size(Binary::Less, Size::ZERO, c.size(Binary::Min, *input, *output)), &message)?;
        keeps_shape = c.size(Binary::Min, keeps_shape, c.size(Binary::Equal, *input, *output));
    }
    stretches.retain_mut(|stretch| {
        stretch.keeps_shape = keeps_shape;
        keeps_shape != Size::ONE
    });
    // Shrink first, and grow the last axis while the tensor is small, since that one is not vectorised in every layout.
    stretches
        .sort_by_key(|stretch| (stretch.output.typical() > stretch.input.typical(), std::cmp::Reverse(stretch.axis)));
    Ok(stretches)
}

/// What the attributes say of every axis.
fn method(c: &Call, mode: Mode) -> Result<ResizeTable> {
    let conventions = [
        ("half_pixel", Convention::HalfPixel),
        ("half_pixel_symmetric", Convention::HalfPixelSymmetric),
        ("pytorch_half_pixel", Convention::PytorchHalfPixel),
        ("tf_half_pixel_for_nn", Convention::TensorflowHalfPixel),
        ("align_corners", Convention::AlignCorners),
        ("asymmetric", Convention::Asymmetric),
        ("tf_crop_and_resize", Convention::Crop),
    ];
    let roundings = [
        ("round_prefer_floor", Nearest::TiesDown),
        ("round_prefer_ceil", Nearest::TiesUp),
        ("floor", Nearest::Down),
        ("ceil", Nearest::Up),
    ];
    let rounding = c.choice("nearest_mode", &roundings)?;
    let is_early = c.opset < 11;
    Ok(ResizeTable {
        convention: if is_early {
            Convention::Asymmetric
        } else {
            c.choice("coordinate_transformation_mode", &conventions)?
        },
        nearest: if is_early { Nearest::UpIfShrinking } else { rounding },
        cubic: Some(c.float("cubic_coeff_a", -0.75)?).filter(|_| mode == Mode::Cubic),
        antialias: c.flag("antialias", false)?,
        excludes_outside: c.flag("exclude_outside", false)?,
        ..ResizeTable::default()
    })
}

fn resize(c: &Call) -> Result<Value> {
    let x = c.input(0)?;
    let mode = c.choice(
        "mode",
        &[("nearest", Mode::Nearest), ("linear", Mode::Linear), ("bilinear", Mode::Linear), ("cubic", Mode::Cubic)],
    )?;
    let table = method(c, mode)?;
    let outside = f64::from(c.float("extrapolation_value", 0.0)?);
    let stretches = stretches(c, x, table)?;

    let mut result = if mode == Mode::Nearest {
        nearest(c, x, &stretches)?
    } else {
        let floats = stretches.iter().try_fold(c.cast(x, DType::F32)?, |x, stretch| stretch.interpolate(c, &x))?;
        if x.dtype == DType::F64 {
            c.note("Resize interpolates in float32 here, though its tensors are float64");
        }
        c.cast(&if x.dtype.is_integer() { c.unary(Unary::Round, &floats)? } else { floats }, x.dtype)?
    };
    for stretch in stretches.iter().filter(|_| table.convention == Convention::Crop) {
        let inside = stretch.table(c, TableKind::Inside, DType::Bool, 1)?;
        result = c.select(&c.along(&inside, stretch.axis, x.rank())?, result, outside)?;
    }
    Ok(result)
}

fn nearest(c: &Call, x: &Value, stretches: &[Stretch]) -> Result<Value> {
    let mut result = x.clone();
    let mut times = vec![Size::ONE; x.rank()];
    for stretch in stretches {
        match stretch.repeats(c)? {
            Some(repeats) => times[stretch.axis] = Size::of(repeats),
            None => result = c.gather(&result, &stretch.nearest(c)?, stretch.axis)?,
        }
    }
    c.repeat(&result, &times, true)
}
