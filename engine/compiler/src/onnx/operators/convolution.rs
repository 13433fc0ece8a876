//! Convolution, and the operators that undo its window.

use edge_plan::Result;
use edge_plan::op::Axis;
use edge_vocabulary::Binary;

use super::window::{self, AutoPad};
use crate::graph::{Constant, Form, Shape, Size, Value, fixed_shape};
use crate::onnx::call::{Call, required};
use crate::onnx::operator::{Operator, one};

const RANKS: &str = "One to three spatial axes.";
/// A transposed convolution is one step for each position within a stride.
const MAX_PHASES: u64 = 4096;

pub(super) const OPERATORS: &[Operator] = &[
    one("Col2Im", columns_to_image).note("The shapes must be constant."),
    one("Conv", forward).note(RANKS).in_float32(),
    one("ConvTranspose", transposed).note(RANKS).in_float32(),
];

/// A forward convolution's attributes.
pub(super) struct ConvAttributes {
    pub groups: usize,
    pub window: Vec<Axis>,
    pub output: Shape,
}

impl ConvAttributes {
    pub fn new(c: &Call, x: &Value, weights: &Value) -> Result<Self> {
        let (window, output) = window::sliding(c, window::spatial_sizes(x)?, &kernel_shape(c, weights)?, false)?;
        Ok(Self { groups: c.positive("group", Some(1))?, window, output })
    }

    /// Splits the weights' first axis by group.
    pub fn grouped(&self, c: &Call, weights: &Value) -> Result<Value> {
        split_groups(c, weights, self.groups)
    }

    /// The same layer without pads, and its input with them filled in.
    pub fn padding_first(mut self, c: &Call, x: &Value, fill: &Value) -> Result<(Self, Value)> {
        let padded = c.padded_for(x, &self.window, &self.output, fill)?;
        for axis in &mut self.window {
            *axis = axis.unpadded();
        }
        Ok((self, padded))
    }

    pub fn apply(&self, c: &Call, x: &Value, grouped: &Value) -> Result<Value> {
        c.convolve(Form::Forward, x, grouped, &self.window, &self.output)
    }
}

pub(super) fn forward(c: &Call) -> Result<Value> {
    let layer = ConvAttributes::new(c, c.input(0)?, c.input(1)?)?;
    with_bias(c, layer.apply(c, c.input(0)?, &layer.grouped(c, c.input(1)?)?)?, 2)
}

fn kernel_shape(c: &Call, weights: &Value) -> Result<Vec<i64>> {
    let sizes =
        window::spatial_sizes(weights)?.iter().map(|&size| Ok(c.fixed(size)? as i64)).collect::<Result<Vec<_>>>()?;
    ensure!(
        c.integers("kernel_shape")?.is_none_or(|stated| stated == sizes),
        InvalidModel,
        "its kernel_shape is not its weights' {sizes:?}"
    );
    Ok(sizes)
}

fn split_groups(c: &Call, weights: &Value, groups: usize) -> Result<Value> {
    let dims = c.dims(weights)?;
    ensure!(dims[0] % groups == 0, InvalidModel, "{groups} groups do not divide {} channels", dims[0]);
    c.reshape_to(weights, &[&[groups, dims[0] / groups], &dims[1..]].concat())
}

pub(super) fn with_bias(c: &Call, result: Value, input: usize) -> Result<Value> {
    c.optional(input).map_or(Ok(result.clone()), |bias| c.add(&result, c.along(bias, 1, result.rank())?))
}

fn transposed(c: &Call) -> Result<Value> {
    let x = c.input(0)?;
    let weights = c.input(1)?;
    let input = window::spatial_sizes(x)?;
    let mut window = window::explicit(c, &kernel_shape(c, weights)?)?;
    let extra = window::list(c, "output_padding", input.len(), 0)?;
    let auto_pad = window::auto_pad(c)?;
    let stated = c.integers("output_shape")?.unwrap_or_default();
    ensure!(
        window.len() == input.len() && (stated.is_empty() || stated.len() >= input.len()),
        InvalidModel,
        "its shapes do not match"
    );
    let phases = window.iter().fold(1u64, |phases, axis| phases.saturating_mul(axis.stride.into()));
    ensure!(phases <= MAX_PHASES, Unsupported, "the product of its strides is past the limit of {MAX_PHASES}");

    let mut output = Vec::new();
    for (index, axis) in window.iter_mut().enumerate() {
        let full = c.size(Binary::Add, c.reach(axis, input[index]), Size::of(extra[index]));
        let wanted = match auto_pad {
            _ if !stated.is_empty() => Some(Size::of(stated[stated.len() - input.len() + index].max(0))),
            AutoPad::Same { .. } => Some(c.size(Binary::Mul, input[index], Size::of(axis.stride.into()))),
            AutoPad::Valid => Some(full),
            AutoPad::Explicit => None,
        };
        if let Some(wanted) = wanted {
            let total = c.size(Binary::Max, c.size(Binary::Sub, full, wanted), Size::ZERO);
            window::share_pad(axis, c.fixed(total)? as i64, auto_pad != AutoPad::Same { extra_before: false });
        }
        let pads = Size::of(i64::from(axis.pad_before) + i64::from(axis.pad_after));
        let size = wanted.unwrap_or_else(|| c.size(Binary::Sub, full, pads));
        c.require(c.size(Binary::Less, Size::ZERO, size), "its pads leave no output")?;
        output.push(size);
    }
    let weights = c.swap_axes(&split_groups(c, weights, c.positive("group", Some(1))?)?, 1, 2)?;
    with_bias(c, c.convolve(Form::Transposed, x, &weights, &window, &output)?, 2)
}

/// Adds each column's values back where a window over the image would have read them.
fn columns_to_image(c: &Call) -> Result<Value> {
    let x = c.input(0)?;
    let image = required(c.known_integers(1)?, "image shape")?;
    let block = required(c.known_integers(2)?, "block shape")?;
    let image_dims: Vec<_> = image.iter().map(|&size| size.clamp(0, i32::MAX.into()) as usize).collect();
    let pixels = image_dims.iter().fold(1usize, |pixels, &size| pixels.saturating_mul(size));
    let numbers = c.reshape_to(&c.positions(pixels.into(), 0, 1)?, &[&[1, 1], &image_dims[..]].concat())?;
    let (window, output) = window::sliding(c, &fixed_shape(&image_dims), &block, false)?;
    // Taps in the padding land in one spare pixel, which is then cut off.
    let targets = c.patches(&numbers, &window, &output, &Constant::number(numbers.dtype, pixels as f64).into())?;

    let &[batch, depth, _] = &c.dims(x)?[..] else {
        return Err(error!(InvalidModel, "its input does not have three axes"));
    };
    let channels = depth / block.iter().product::<i64>() as usize;
    let values = c.reshape_to(x, &[batch, channels, targets.capacity()])?;
    let canvas = c.broadcast(&Constant::number(x.dtype, 0.0).into(), &fixed_shape(&[batch, channels, pixels + 1]))?;
    let addresses = c.element_addresses(&canvas, &c.broadcast(&c.flatten(&targets)?, &values.shape)?, 2)?;
    let sums = c.scatter_at(&canvas, addresses, &values, Some(Binary::Add))?;
    c.reshape_to(&c.narrow(&sums, 2, 0, pixels)?, &[&[batch, channels], &image_dims[..]].concat())
}
