//! Resizing. Every convention is worked out here into tables of positions and weights, one axis at a time.

use edge_plan::{Op as StepOp, Result};
use edge_vocabulary::{DType, Unary};

use crate::graph::{Constant, Op, Size, Value};
use crate::onnx::call::{Call, axes_in, required};
use crate::onnx::operator::{Operator, one};

const CONSTANT: &str = "Scales, sizes and the region must be constant. Interpolates float64 in float32.";

/// ONNX Runtime takes a position this near the middle of two pixels for a tie.
const TIE: f64 = 1e-6;

pub(super) const OPERATORS: &[Operator] =
    &[one("Resize", resize).note(CONSTANT), one("Upsample", resize).note(CONSTANT)];

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Nearest,
    Linear,
    Cubic,
}

#[derive(Clone, Copy, PartialEq)]
enum Convention {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    TensorflowHalfPixel,
    AlignCorners,
    Asymmetric,
    Crop,
}

/// What happens to one axis. The scale is a ratio, so that whole positions come out exact.
#[derive(Clone, Copy)]
struct Stretch {
    axis: usize,
    input: usize,
    output: usize,
    scale: (f64, f64),
    region: (f64, f64),
}

impl Stretch {
    /// As [`Self::source`], rounded at each step as ONNX Runtime rounds it. Where one pixel is chosen, the last bit
    /// decides which.
    fn rounded_source(&self, convention: Convention, position: usize) -> f32 {
        let x = position as f32;
        let input = self.input as f32;
        let output = self.output as f32;
        let scale = self.scale.0 as f32 / self.scale.1 as f32;
        let start = self.region.0 as f32;
        let end = self.region.1 as f32;
        match convention {
            Convention::PytorchHalfPixel | Convention::AlignCorners if self.output == 1 => 0.0,
            Convention::HalfPixel | Convention::PytorchHalfPixel => (x + 0.5) / scale - 0.5,
            Convention::HalfPixelSymmetric => {
                let offset = input / 2.0 * (1.0 - output / (scale * input));
                (f64::from(offset) + (f64::from(x) + 0.5) / f64::from(scale) - 0.5) as f32
            }
            Convention::TensorflowHalfPixel => (x + 0.5) / scale,
            Convention::AlignCorners => x * (input - 1.0) / (output - 1.0),
            Convention::Asymmetric => x / scale,
            Convention::Crop if self.output == 1 => (0.5 * f64::from(start + end) * f64::from(input - 1.0)) as f32,
            Convention::Crop => start * (input - 1.0) + x * (end - start) * (input - 1.0) / (output - 1.0),
        }
    }

    /// Where an output position lies in the input.
    fn source(&self, convention: Convention, position: usize) -> f64 {
        let x = position as f64;
        let last = self.input as f64 - 1.0;
        let output = self.output as f64;
        let unscale = |x: f64| x * self.scale.1 / self.scale.0;
        let (start, end) = self.region;
        match convention {
            Convention::PytorchHalfPixel | Convention::AlignCorners if self.output == 1 => 0.0,
            Convention::HalfPixel | Convention::PytorchHalfPixel => unscale(x + 0.5) - 0.5,
            Convention::HalfPixelSymmetric => (self.input as f64 - unscale(output)) / 2.0 + unscale(x + 0.5) - 0.5,
            Convention::TensorflowHalfPixel => unscale(x + 0.5),
            Convention::AlignCorners => x * last / (output - 1.0),
            Convention::Asymmetric => unscale(x),
            Convention::Crop if self.output == 1 => (start + end) / 2.0 * last,
            Convention::Crop => start * last + x * (end - start) * last / (output - 1.0),
        }
    }
}

/// The axes that change.
fn stretches(c: &Call, x: &Value, convention: Convention) -> Result<Vec<Stretch>> {
    let floats = |index| Ok(c.known(index)?.map(Constant::floats).filter(|values| !values.is_empty()));
    let scales = if c.opset < 9 { c.floats("scales")? } else { floats(if c.opset < 11 { 1 } else { 2 })? };
    let sizes = c.optional(3).map(|sizes| c.sizes_of(sizes)).transpose()?.filter(|sizes| !sizes.is_empty());
    let region = if convention == Convention::Crop { floats(1)? } else { None };
    let axes = c.integers("axes")?.map_or(Ok((0..x.rank()).collect()), |axes| axes_in(&axes, x.rank()))?;
    let given = required(sizes.as_ref().map(Vec::len).or(scales.as_ref().map(Vec::len)), "list of scales or sizes")?;
    ensure!(
        given == axes.len() && region.as_ref().is_none_or(|region| region.len() == 2 * given),
        InvalidModel,
        "its scales, sizes or region do not match its axes"
    );
    type Pick = fn(f32, f32) -> f32;
    let policy = c.choice::<Option<Pick>>(
        "keep_aspect_ratio_policy",
        &[("stretch", None), ("not_larger", Some(f32::min)), ("not_smaller", Some(f32::max))],
    )?;
    let mut common_scale = None;
    if let Some(pick) = policy {
        for (&size, &axis) in sizes.iter().flatten().zip(&axes) {
            let ratio = c.fixed(size)? as f32 / c.fixed(x.shape[axis])? as f32;
            common_scale = Some(common_scale.map_or(ratio, |scale| pick(scale, ratio)));
        }
    }

    let mut stretches = Vec::new();
    for (index, &axis) in axes.iter().enumerate() {
        let size = sizes.as_ref().map(|sizes| sizes[index]);
        let scale = scales.as_ref().and_then(|scales| scales.get(index).copied());
        let region = region.as_ref().map_or((0.0, 1.0), |region| (region[index].into(), region[index + given].into()));
        if region == (0.0, 1.0)
            && common_scale.is_none()
            && size.map_or(scale == Some(1.0), |size| size == x.shape[axis])
        {
            continue;
        }
        let input = c.fixed(x.shape[axis])?;
        let (output, scale) = match (common_scale, size, scale.unwrap_or(1.0)) {
            (Some(scale), ..) => ((scale * input as f32).round() as usize, (scale.into(), 1.0)),
            (_, Some(size), _) => (c.fixed(size)?, (size.known() as f64, input as f64)),
            (_, None, scale) => ((input as f32 * scale) as usize, (scale.into(), 1.0)),
        };
        c.check_table(output)?;
        ensure!(input > 0 && output > 0, InvalidModel, "it resizes axis {axis} from {input} to {output}");
        stretches.push(Stretch { axis, input, output, scale, region });
    }
    // ONNX Runtime and PyTorch leave a tensor alone if its scales are too near one to change its shape.
    if convention != Convention::Crop && stretches.iter().all(|stretch| stretch.input == stretch.output) {
        stretches.clear();
    }
    // Shrink first, and grow the last axis while the tensor is small, since that one is not vectorised in every layout.
    stretches.sort_by_key(|stretch| (stretch.output > stretch.input, std::cmp::Reverse(stretch.axis)));
    Ok(stretches)
}

fn resize(c: &Call) -> Result<Value> {
    let x = c.input(0)?;
    let mode = c.choice(
        "mode",
        &[("nearest", Mode::Nearest), ("linear", Mode::Linear), ("bilinear", Mode::Linear), ("cubic", Mode::Cubic)],
    )?;
    let conventions = [
        ("half_pixel", Convention::HalfPixel),
        ("half_pixel_symmetric", Convention::HalfPixelSymmetric),
        ("pytorch_half_pixel", Convention::PytorchHalfPixel),
        ("tf_half_pixel_for_nn", Convention::TensorflowHalfPixel),
        ("align_corners", Convention::AlignCorners),
        ("asymmetric", Convention::Asymmetric),
        ("tf_crop_and_resize", Convention::Crop),
    ];
    let convention =
        if c.opset < 11 { Convention::Asymmetric } else { c.choice("coordinate_transformation_mode", &conventions)? };
    type Rounding = fn(f64) -> f64;
    let roundings: [(_, Rounding); 4] = [
        ("round_prefer_floor", |x| (x - 0.5 - TIE).ceil()),
        ("round_prefer_ceil", |x| (x + 0.5 + TIE).floor()),
        ("floor", f64::floor),
        ("ceil", f64::ceil),
    ];
    let rounding = c.choice("nearest_mode", &roundings)?;
    let filter = Filter {
        cubic: Some(f64::from(c.float("cubic_coeff_a", -0.75)?)).filter(|_| mode == Mode::Cubic),
        antialias: c.flag("antialias", false)?,
        excludes_outside: c.flag("exclude_outside", false)?,
    };
    let outside = f64::from(c.float("extrapolation_value", 0.0)?);
    let stretches = stretches(c, x, convention)?;

    let mut result = if mode == Mode::Nearest {
        nearest(c, x, &stretches, convention, rounding)?
    } else {
        let floats =
            stretches.iter().try_fold(c.cast(x, DType::F32)?, |x, stretch| filter.apply(c, &x, stretch, convention))?;
        if x.dtype == DType::F64 {
            c.note("Resize interpolates in float32 here, though its tensors are float64");
        }
        c.cast(&if x.dtype.is_integer() { c.unary(Unary::Round, &floats)? } else { floats }, x.dtype)?
    };
    for stretch in stretches.iter().filter(|_| convention == Convention::Crop) {
        let whole = 0.0..=stretch.input as f32 - 1.0;
        let inside = |position| i64::from(whole.contains(&stretch.rounded_source(convention, position)));
        let inside =
            c.cast(&Constant::from_integers(&(0..stretch.output).map(inside).collect::<Vec<_>>()).into(), DType::Bool)?;
        result = c.select(&c.along(&inside, stretch.axis, x.rank())?, result, outside)?;
    }
    Ok(result)
}

fn nearest(
    c: &Call,
    x: &Value,
    stretches: &[Stretch],
    convention: Convention,
    rounding: fn(f64) -> f64,
) -> Result<Value> {
    let mut result = x.clone();
    let mut times = vec![Size::ONE; x.rank()];
    for stretch in stretches {
        let early_rounding = if stretch.output < stretch.input { f64::ceil } else { f64::floor };
        let rounding = if c.opset < 11 { early_rounding } else { rounding };
        let position = |position| {
            (rounding(stretch.rounded_source(convention, position).into()) as i64).clamp(0, stretch.input as i64 - 1)
        };
        let positions = (0..stretch.output).map(position).collect::<Vec<_>>();
        let factor = stretch.output / stretch.input;
        if factor * stretch.input == stretch.output
            && positions.iter().enumerate().all(|(index, &position)| position as usize == index / factor)
        {
            times[stretch.axis] = factor.into();
        } else {
            result = c.gather_positions(&result, &positions, stretch.axis)?;
        }
    }
    c.repeat(&result, &times, true)
}

struct Filter {
    /// The coefficient of the cubic, or none for a triangle.
    cubic: Option<f64>,
    antialias: bool,
    excludes_outside: bool,
}

impl Filter {
    fn weight(&self, distance: f64) -> f64 {
        match (self.cubic, distance.abs()) {
            (None, x) => (1.0 - x).max(0.0),
            (Some(a), x @ ..=1.0) => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
            (Some(a), x @ ..2.0) => a * (((x - 5.0) * x + 8.0) * x - 4.0),
            (Some(_), _) => 0.0,
        }
    }

    fn apply(&self, c: &Call, x: &Value, stretch: &Stretch, convention: Convention) -> Result<Value> {
        let narrowing = if self.antialias { (stretch.scale.0 / stretch.scale.1).min(1.0) } else { 1.0 };
        let reach = (if self.cubic.is_some() { 2.0 } else { 1.0 } / narrowing).ceil() as i32 as i64;
        c.check_table(stretch.output.saturating_mul(2 * reach as usize))?;
        let mut positions = Vec::new();
        let mut weights = Vec::new();
        let last = stretch.input as i64 - 1;
        for source in (0..stretch.output).map(|position| stretch.source(convention, position)) {
            let floor = i64::from(source.floor() as i32);
            let taps = floor + 1 - reach..=floor + reach;
            let weight = |tap: i64| {
                if self.excludes_outside && !(0..=last).contains(&tap) {
                    0.0
                } else {
                    self.weight((tap as f64 - source) * narrowing)
                }
            };
            let total: f64 = taps.clone().map(weight).sum();
            positions.extend(taps.clone().map(|tap| tap.clamp(0, last) as i32));
            weights.extend(taps.map(|tap| (weight(tap) / total) as f32));
        }
        let table = |values: Constant| c.reshape_to(&values.into(), &[stretch.output, 2 * reach as usize]);
        let mut shape = x.shape.clone();
        shape[stretch.axis] = stretch.output.into();
        let inputs = [x, &table(Constant::from_positions(&positions))?, &table(Constant::from_floats(&weights))?];
        c.push(Op::step(StepOp::Resample(stretch.axis)), inputs, DType::F32, shape)
    }
}
