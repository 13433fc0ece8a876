//! The attributes that convolutions and pools share.

use edge_plan::Result;
use edge_plan::op::Axis;
use edge_vocabulary::Window;

use crate::graph::Value;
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
pub(super) fn spatial_dims(c: &Call, x: &Value) -> Result<Vec<i64>> {
    ensure!(
        x.rank() >= 3,
        InvalidModel,
        "its input has rank {}, and needs a batch, channels and a spatial axis",
        x.rank()
    );
    ensure!(x.rank() <= 5, Unsupported, "it has {} spatial axes, and up to 3 are supported", x.rank() - 2);
    x.shape[2..].iter().map(|&size| Ok(c.fixed(size)? as i64)).collect()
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
    };
    let window: Vec<_> = (0..rank).map(axis).collect();
    ensure!(
        window.iter().all(|axis| extent(axis) <= Window::LIMIT as i64),
        InvalidModel,
        "its dilated window is out of range"
    );
    Ok(window)
}

/// From the first tap to the last.
pub(super) fn extent(axis: &Axis) -> i64 {
    i64::from(axis.size - 1) * i64::from(axis.dilation) + 1
}

/// Divides a total pad, or none if it is negative, between the two sides.
pub(super) fn share_pad(axis: &mut Axis, total: i64, extra_before: bool) {
    let total = total.clamp(0, i32::MAX.into()) as i32;
    axis.pad_before = total / 2 + if extra_before { total % 2 } else { 0 };
    axis.pad_after = total - axis.pad_before;
}

/// A sliding window, and its output's spatial sizes. `rounds_up` keeps a last, partial window.
pub(super) fn sliding(c: &Call, input: &[i64], sizes: &[i64], rounds_up: bool) -> Result<(Vec<Axis>, Vec<usize>)> {
    ensure!(sizes.len() == input.len(), InvalidModel, "its window {sizes:?} does not match the input");
    let mut window = explicit(c, sizes)?;
    let auto_pad = auto_pad(c)?;
    let mut output = Vec::new();
    for (axis, &size) in window.iter_mut().zip(input) {
        let stride = i64::from(axis.stride);
        match auto_pad {
            AutoPad::Explicit => {}
            AutoPad::Valid => share_pad(axis, 0, false),
            AutoPad::Same { extra_before } => {
                share_pad(axis, (size - 1) / stride * stride + extent(axis) - size, extra_before)
            }
        }
        let before_end = size + i64::from(axis.pad_before);
        let room = before_end + i64::from(axis.pad_after) - extent(axis) + if rounds_up { stride - 1 } else { 0 };
        ensure!(room >= 0, InvalidModel, "its window {sizes:?} is larger than its padded input {input:?}");
        // A window that rounding up would start in the padding after the input is dropped.
        output.push((room / stride + i64::from(!rounds_up || room / stride * stride < before_end)) as usize);
    }
    Ok((window, output))
}
