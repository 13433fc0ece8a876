//! Fourier transforms, their windows, and the mel scale.

use std::f64::consts::TAU;

use edge_plan::Result;
use edge_vocabulary::{Binary, DType};

use crate::graph::{Constant, Direction, Size, Value};
use crate::onnx::call::{Call, axis_in, only, required};
use crate::onnx::operator::{Operator, one};

const CONSTANT: &str = "Its inputs must be constant.";

pub(super) const OPERATORS: &[Operator] = &[
    one("BlackmanWindow", |c| cosine_window(c, [0.42, 0.5, 0.08])).note(CONSTANT),
    one("DFT", transform).note("The axis and the length must be constant. Any length takes O(n log n)."),
    one("HammingWindow", |c| match c.opset {
        ..29 => cosine_window(c, [25.0 / 46.0, 21.0 / 46.0, 0.0]),
        _ => cosine_window(c, [c.float("alpha", 0.54)?.into(), c.float("beta", 0.46)?.into(), 0.0]),
    })
    .note(CONSTANT),
    one("HannWindow", |c| cosine_window(c, [0.5, 0.5, 0.0])).note(CONSTANT),
    one("MelWeightMatrix", mel_weights).note(CONSTANT),
    one("STFT", short_time_transform)
        .note("The frames' step and length must be constant; the signal's length may vary."),
];

/// A constant input that counts something.
fn known_count(c: &Call, index: usize) -> Result<Option<usize>> {
    let Some(count) = c.known_integer(index)? else { return Ok(None) };
    ensure!(count > 0, InvalidModel, "its input {index} is {count}, and must be positive");
    c.check_table(count as usize).map(|()| Some(count as usize))
}

fn as_output(c: &Call, values: &[f64], dims: &[usize]) -> Result<Value> {
    let table = c.reshape_to(&Constant::from_doubles(values).into(), dims)?;
    c.convert(&table, c.dtype("output_datatype")?.unwrap_or(DType::F32))
}

fn cosine_window(c: &Call, [level, first, second]: [f64; 3]) -> Result<Value> {
    let length = required(known_count(c, 0)?, "size")?;
    let period = length - usize::from(!c.flag("periodic", true)?);
    let value = |place: usize| {
        let angle = TAU * place as f64 / period as f64;
        level - first * libm::cos(angle) + second * libm::cos(2.0 * angle)
    };
    as_output(c, &(0..length).map(value).collect::<Vec<_>>(), &[length])
}

/// Triangles between whole bins, placed as ONNX's reference places them.
fn mel_weights(c: &Call) -> Result<Value> {
    let bands = required(known_count(c, 0)?, "number of bands")?;
    let length = required(known_count(c, 1)?, "length")?;
    let rate = required(known_count(c, 2)?, "sample rate")? as f64;
    let pitch = |index| Ok(libm::log1p(only(&required(c.known(index)?, "edge")?.doubles())? / 700.0));
    let lowest: f64 = pitch(3)?;
    let step = (pitch(4)? - lowest) / (bands + 2) as f64;
    let corner =
        |point: usize| ((length + 1) as f64 * 700.0 * libm::expm1(lowest + step * point as f64) / rate).floor();
    let bins = length / 2 + 1;
    c.check_table(bins * bands)?;
    let is_sound = step >= 0.0 && corner(0) >= 0.0 && corner(bands + 1) <= bins as f64 && corner(bands) < bins as f64;
    ensure!(is_sound, InvalidModel, "its edges do not lie in order between zero and half the sample rate");
    let weight = |at: usize| {
        let bin = (at / bands) as f64;
        let [left, centre, right] = [0, 1, 2].map(|point| corner(at % bands + point));
        match bin {
            _ if bin == centre => 1.0,
            _ if bin < centre => ((bin - left) / (centre - left)).max(0.0),
            _ => ((right - bin) / (right - centre)).max(0.0),
        }
    };
    as_output(c, &(0..bins * bands).map(weight).collect::<Vec<_>>(), &[bins, bands])
}

/// Transforms `[.., parts]` along an axis, and keeps so many positions and parts of the result.
fn along_axis(c: &Call, x: &Value, axis: usize, direction: Direction, [positions, parts]: [usize; 2]) -> Result<Value> {
    let last = x.rank() - 1;
    ensure!(matches!(x.dtype, DType::F32 | DType::F64), InvalidModel, "it takes floats, not {}", x.dtype);
    ensure!(matches!(x.shape[last].fixed(), Some(1 | 2)), InvalidModel, "its last axis is neither real nor complex");
    let order: Vec<_> = (0..last).filter(|&other| other != axis).chain([last, axis]).collect();
    let turned = c.transpose(x, &order)?;
    let (others, signal) = turned.shape.split_at(last - 1);
    let spectra = c.fourier(&c.reshape(&turned, [&[c.size_product(others)], signal].concat())?, direction)?;
    let spectra = c.reshape(&spectra, [others, &spectra.shape[1..]].concat())?;
    let kept = c.narrow(&c.narrow(&spectra, last, 0, positions)?, last - 1, 0, parts)?;
    let mut back: Vec<_> = (0..=last).collect();
    back.sort_by_key(|&place| order[place]);
    c.transpose(&kept, &back)
}

/// How many frequencies a forward transform of `x` gives.
fn frequencies(x: &Value, length: usize, is_one_sided: bool) -> Result<usize> {
    let is_real = x.shape.last() == Some(&Size::ONE);
    ensure!(is_real || !is_one_sided, InvalidModel, "only a real signal has a one-sided transform");
    Ok(if is_one_sided { length / 2 + 1 } else { length })
}

fn transform(c: &Call) -> Result<Value> {
    let x = c.input(0)?;
    let axis = if c.opset < 20 { c.integer("axis")?.unwrap_or(1) } else { c.known_integer(2)?.unwrap_or(-2) };
    let axis = axis_in(axis, x.rank())?;
    ensure!(axis + 1 < x.rank(), InvalidModel, "its last axis holds the parts of complex numbers");
    let is_inverse = c.flag("inverse", false)?;
    let is_one_sided = c.flag("onesided", false)?;
    let length = match known_count(c, 1)? {
        Some(length) => length,
        None if is_inverse && is_one_sided => 2 * c.fixed(x.shape[axis])?.saturating_sub(1),
        None => c.fixed(x.shape[axis])?,
    };
    ensure!(length > 0, InvalidModel, "its signal is empty");
    c.check_table(length)?;
    let x = c.with_length(x, axis, length.into())?;
    if !is_inverse {
        return along_axis(c, &x, axis, Direction::Forward, [frequencies(&x, length, is_one_sided)?, 2]);
    }
    // Of a one-sided spectrum, each frequency stands for its mirror image too.
    let copies = |frequency: usize| match 2 * frequency {
        twice if !is_one_sided || twice == 0 || twice == length => 1.0,
        twice if twice < length => 2.0,
        _ => 0.0,
    };
    let shares: Vec<_> = (0..length).map(|frequency| copies(frequency) / length as f64).collect();
    let shares = c.along(&c.cast(&Constant::from_doubles(&shares).into(), x.dtype)?, axis, x.rank())?;
    along_axis(c, &c.mul(x, shares)?, axis, Direction::Inverse, [length, if is_one_sided { 1 } else { 2 }])
}

/// `[batch, frames, length, parts]`. A frame is gathered as a few whole steps, which keeps the table of indices short.
fn frames(c: &Call, signal: &Value, step: usize, length: usize) -> Result<Value> {
    let &[batch, samples, parts] = &signal.shape[..] else { unreachable!("the caller has checked the rank") };
    c.require(c.size(Binary::LessEqual, length.into(), samples), "its signal is shorter than one frame")?;
    let frames = c.size_steps(c.size(Binary::Sub, samples, (length - 1).into()), step as i64);
    let steps_in_frame = length.div_ceil(step);
    let steps = c.size(Binary::Add, frames, (steps_in_frame - 1).into());
    let whole = c.with_length(signal, 1, c.size(Binary::Mul, steps, step.into()))?;
    let whole = c.reshape(&whole, vec![batch, steps, step.into(), parts])?;
    let indices = c.add(c.positions(frames, 0, 2)?, c.positions(steps_in_frame.into(), 1, 2)?)?;
    let long =
        c.reshape(&c.gather(&whole, &indices, 1)?, vec![batch, frames, (steps_in_frame * step).into(), parts])?;
    c.narrow(&long, 2, 0, length)
}

fn short_time_transform(c: &Call) -> Result<Value> {
    let signal = c.input(0)?;
    // PyTorch's exporter leaves out the axis of the parts.
    ensure!(matches!(signal.rank(), 2 | 3), InvalidModel, "its signal has {} axes", signal.rank());
    let signal = c.widen(signal, 2, 3)?;
    let step = required(known_count(c, 1)?, "step")?;
    let window = c.optional(2).map(|window| c.along(window, 2, 4)).transpose()?;
    let implied = window.as_ref().map_or(signal.shape[1], |window| window.shape[2]);
    let length = known_count(c, 3)?.map_or_else(|| c.fixed(implied), Ok)?;
    let is_sound = length > 0 && (window.is_none() || implied == length.into());
    ensure!(is_sound, InvalidModel, "its frames are empty, or not as long as its window");
    let frames = frames(c, &signal, step, length)?;
    let frames = window.map_or(Ok(frames.clone()), |window| c.mul(frames, window))?;
    along_axis(c, &frames, 2, Direction::Forward, [frequencies(&frames, length, c.flag("onesided", true)?)?, 2])
}
