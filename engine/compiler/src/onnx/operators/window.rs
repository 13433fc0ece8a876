//! The attributes that convolutions and pools share.

use edge_plan::Result;
use edge_plan::op::Axis;
use edge_vocabulary::{Binary, Window};

use crate::graph::{Shape, Size, Value};
use crate::onnx::call::Call;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum AutoPad {
    Explicit,
    Valid,
    /// Which side takes an odd pixel.
    Same {
        extra_before: bool,
    },
}

pub(super) fn auto_pad(c: &Call) -> Result<AutoPad> {
    let [upper, lower] = [false, true].map(|extra_before| AutoPad::Same { extra_before });
    c.choice(
        "auto_pad",
        &[
            ("NOTSET", AutoPad::Explicit),
            ("", AutoPad::Explicit),
            ("VALID", AutoPad::Valid),
            ("SAME_UPPER", upper),
            ("SAME_LOWER", lower),
        ],
    )
}

/// The sizes after the batch and the channels.
pub(super) fn spatial_sizes(x: &Value) -> Result<&[Size]> {
    ensure!(
        x.rank() >= 3,
        InvalidModel,
        "its input has rank {}, and needs a batch, channels and a spatial axis",
        x.rank()
    );
    ensure!(x.rank() <= 5, Unsupported, "it has {} spatial axes, and up to 3 are supported", x.rank() - 2);
    Ok(&x.shape[2..])
}

/// A list attribute of a given length, whose values are at least `least` and within the kernels' limit.
pub(super) fn list(c: &Call, name: &'static str, length: usize, least: i64) -> Result<Vec<i64>> {
    let values = c.integers(name)?.filter(|values| !values.is_empty()).unwrap_or_else(|| vec![least; length]);
    let is_sound = values.len() == length && values.iter().all(|value| (least..=Window::LIMIT as i64).contains(value));
    ensure!(is_sound, InvalidModel, "its {name} {values:?} are out of range or do not match the input");
    Ok(values)
}

/// The window with the pads that the node states.
pub(super) fn explicit(c: &Call, sizes: &[i64]) -> Result<Vec<Axis>> {
    let rank = sizes.len();
    let taps = sizes.iter().try_fold(1i64, |taps, &size| taps.checked_mul(size).filter(|_| size > 0));
    ensure!(
        taps.is_some_and(|taps| taps <= Window::LIMIT as i64),
        InvalidModel,
        "its window {sizes:?} is out of range"
    );
    let strides = list(c, "strides", rank, 1)?;
    let dilations = list(c, "dilations", rank, 1)?;
    let pads = list(c, "pads", 2 * rank, 0)?;
    let axis = |index: usize| Axis {
        size: sizes[index] as u32,
        stride: strides[index] as u32,
        dilation: dilations[index] as u32,
        pad_before: pads[index] as i32,
        pad_after: pads[index + rank] as i32,
        counted_pad: None,
    };
    let window: Vec<_> = (0..rank).map(axis).collect();
    ensure!(
        window.iter().all(|axis| axis.extent() <= Window::LIMIT as i64),
        InvalidModel,
        "its dilated window is out of range"
    );
    Ok(window)
}

/// Divides a total pad, or none if it is negative, between the two sides.
pub(super) fn share_pad(axis: &mut Axis, total: i64, extra_before: bool) {
    let total = total.clamp(0, i32::MAX.into()) as i32;
    axis.pad_before = total / 2 + if extra_before { total % 2 } else { 0 };
    axis.pad_after = total - axis.pad_before;
}

/// Pads so that a window starts at every stride of the input. With a stride, how much that takes depends on its size.
fn pad_to_same(c: &Call, axis: &mut Axis, size: Size, extra_before: bool) {
    let left_over = c.size(Binary::Mod, c.size(Binary::Sub, size, Size::ONE), Size::of(axis.stride.into()));
    let total = c.size(Binary::Max, c.size(Binary::Sub, Size::of(axis.extent() - 1), left_over), Size::ZERO);
    if let Some(total) = total.fixed() {
        return share_pad(axis, total, extra_before);
    }
    let before = c.size(Binary::Div, c.size(Binary::Add, total, Size::of(extra_before.into())), Size::of(2));
    axis.pad_before = before.fixed().unwrap_or(0) as i32;
    axis.pad_after = total.upper_bound() as i32;
    axis.counted_pad = before.count;
}

/// A sliding window, and its output's spatial sizes. `rounds_up` keeps a last, partial window.
pub(super) fn sliding(c: &Call, input: &[Size], sizes: &[i64], rounds_up: bool) -> Result<(Vec<Axis>, Shape)> {
    ensure!(sizes.len() == input.len(), InvalidModel, "its window {sizes:?} does not match the input");
    let mut window = explicit(c, sizes)?;
    let auto_pad = auto_pad(c)?;
    let too_large = format!("its window {sizes:?} is larger than its padded input {}", c.shape_text(input));
    let plus = |size: Size, number: i64| c.size(Binary::Add, size, Size::of(number));
    let mut output = Vec::new();
    for (axis, &size) in window.iter_mut().zip(input) {
        let stride = i64::from(axis.stride);
        if let AutoPad::Same { extra_before } = auto_pad {
            c.require(c.size(Binary::Less, Size::ZERO, size), &too_large)?;
            pad_to_same(c, axis, size, extra_before);
            output.push(c.size_steps(size, stride));
            continue;
        }
        if auto_pad == AutoPad::Valid {
            share_pad(axis, 0, false);
        }
        let before = i64::from(axis.pad_before);
        let mut past_end = i64::from(axis.pad_after) - axis.extent() + if rounds_up { stride - 1 } else { 0 };
        c.require(c.size(Binary::LessEqual, Size::ZERO, plus(size, before + past_end)), &too_large)?;
        // A window that rounding up would start in the padding after the input is dropped.
        if rounds_up && past_end >= 0 {
            past_end = (past_end - stride).max(-1);
        }
        output.push(c.size_steps(plus(size, before + past_end + 1), stride));
    }
    Ok((window, output))
}
