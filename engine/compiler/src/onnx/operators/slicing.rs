//! Cutting, joining and padding.

use edge_plan::Result;
use edge_vocabulary::Binary;

use crate::graph::{Constant, Size, Span, Value, is_unbounded};
use crate::onnx::call::{Call, axes_in, required};
use crate::onnx::operator::{Operator, one, several};

pub(super) const OPERATORS: &[Operator] = &[
    one("CenterCropPad", crop_or_pad),
    one("Concat", |c| {
        let parts = c.all_inputs()?;
        c.concat(&parts, c.axis(1, parts.iter().map(Value::rank).max().unwrap_or(0))?)
    }),
    one("Pad", pad),
    one("Slice", slice).note("Axes and steps must be constant; starts and ends may come from data."),
    several("Split", split),
];

fn slice(c: &Call) -> Result<Value> {
    let x = c.input(0)?;
    let starts = required(c.moved_sizes("starts", 1, 10)?, "start")?;
    let ends = required(c.moved_sizes("ends", 2, 10)?, "end")?;
    let axes =
        axes_in(&c.moved_integers("axes", 3, 10)?.unwrap_or_else(|| (0..starts.len() as i64).collect()), x.rank())?;
    let steps = c.known_integers(4)?.unwrap_or_else(|| vec![1; starts.len()]);
    ensure!(
        [ends.len(), axes.len(), steps.len()] == [starts.len(); 3] && !steps.contains(&0),
        InvalidModel,
        "its starts, ends, axes and steps do not agree"
    );

    let mut spans = vec![Span::WHOLE; x.rank()];
    let mut shape = x.shape.clone();
    for (index, &axis) in axes.iter().enumerate() {
        let size = x.shape[axis];
        let step = steps[index].clamp(-size.upper_bound() - 1, size.upper_bound() + 1);
        let last = c.size(Binary::Sub, size, Size::ONE);
        let clamp = |value: Size, low: Size, high: Size| c.size(Binary::Min, c.size(Binary::Max, value, low), high);
        let position = |given: Size, low: i64, high: Size| {
            let near = clamp(given, Size::of(-size.upper_bound() - 1), Size::of(size.upper_bound()));
            match c.size_select(c.size(Binary::Less, near, Size::ZERO), c.size(Binary::Add, near, size), near) {
                _ if given.lower_bound() >= size.upper_bound() => high,
                position => clamp(position, Size::of(low), high),
            }
        };
        let (start, length) = if step > 0 {
            let start = position(starts[index], 0, size);
            (start, c.size(Binary::Sub, position(ends[index], 0, size), start))
        } else {
            let start = position(starts[index], 0, last);
            (start, c.size(Binary::Sub, start, position(ends[index], -1, last)))
        };
        spans[axis] = Span { start, step };
        // Wherever the ends are clamped to, they come no further apart.
        let apart = c.fixed_difference(ends[index], starts[index]).map(|apart| apart.saturating_mul(step.signum()));
        let most = apart.filter(|&apart| apart >= 0).unwrap_or(i64::MAX).min(size.upper_bound());
        shape[axis] = c.size_steps(length.within(i64::MIN, most), step.abs());
    }
    c.slice(x, spans, shape)
}

fn split(c: &Call) -> Result<Vec<Value>> {
    let x = c.input(0)?;
    let parts = c.positive("num_outputs", Some(c.wanted as i64))?;
    let axis = c.axis(0, x.rank())?;
    let size = x.shape[axis];
    let lengths = c.moved_sizes("split", 1, 13)?.filter(|lengths| !lengths.is_empty()).unwrap_or_else(|| {
        let each = c.size_steps(size, parts as i64);
        let mut left = size;
        let mut take = || {
            let length = c.size(Binary::Min, each, left);
            left = c.size(Binary::Max, c.size(Binary::Sub, left, length), Size::ZERO);
            length
        };
        (0..parts.min(c.wanted.max(1))).map(|_| take()).collect()
    });
    pieces(c, x, axis, lengths)
}

pub(super) fn pieces(c: &Call, x: &Value, axis: usize, lengths: Vec<Size>) -> Result<Vec<Value>> {
    let size = x.shape[axis];
    let mut start = Size::ZERO;
    let mut pieces = Vec::new();
    for length in lengths {
        let end = c.size(Binary::Add, start, length.within(0, size.upper_bound()));
        c.require(c.size(Binary::LessEqual, Size::ZERO, length), "a part has a negative length")?;
        c.require(
            c.size(Binary::LessEqual, length, c.size(Binary::Sub, size, start)),
            "its parts are longer than the axis",
        )?;
        pieces.push(c.slice_axis(x, axis, start, length.within(0, size.upper_bound()), 1)?);
        start = end;
    }
    Ok(pieces)
}

fn pad(c: &Call) -> Result<Value> {
    /// From positions beside an axis, and its size, to positions in it.
    type Source = fn(&Call, Value, Value) -> Result<Value>;
    let edge: Source = |c, position, size| c.min(c.max(position, 0.0)?, c.sub(size, 1.0)?);
    let wrap: Source = |c, position, size| c.binary(Binary::Mod, position.into(), size.into());
    let reflect: Source = |c, position, size| {
        let last = c.sub(size, 1.0)?;
        let in_period = c.binary(Binary::Mod, position.into(), c.max(c.mul(&last, 2.0)?, 1.0)?.into())?;
        c.sub(&last, c.abs(&c.sub(in_period, &last)?)?)
    };
    let source = c.choice(
        "mode",
        &[("constant", None), ("edge", Some(edge)), ("reflect", Some(reflect)), ("wrap", Some(wrap))],
    )?;

    let x = c.input(0)?;
    let given = required(c.moved_sizes("pads", 1, 11)?, "list of pads")?;
    let number = if c.opset < 11 { c.float("value", 0.0)? } else { 0.0 };
    let fill = c
        .optional(2)
        .filter(|fill| fill.capacity() > 0)
        .cloned()
        .unwrap_or_else(|| Constant::number(x.dtype, number.into()).into());
    let axes = c.known_integers(3)?.map_or(Ok((0..x.rank()).collect()), |axes| axes_in(&axes, x.rank()))?;
    ensure!(given.len() == 2 * axes.len(), InvalidModel, "it has {} pads for {} axes", given.len(), axes.len());
    let mut pads = vec![[Size::ZERO; 2]; x.rank()];
    for (index, &axis) in axes.iter().enumerate() {
        pads[axis] = [given[index], given[index + axes.len()]];
    }
    let total = |(&size, pair): (&Size, &[Size; 2])| c.size(Binary::Add, size, c.size(Binary::Add, pair[0], pair[1]));
    let shape = c.limited(x.shape.iter().zip(&pads).map(total).collect())?;
    for (axis, pair) in pads.iter_mut().enumerate() {
        let most = x.shape[axis].upper_bound() + shape[axis].upper_bound();
        for pad in pair
            .iter_mut()
            .filter(|pad| is_unbounded(**pad) || (!pad.is_fixed() && pad.lower_bound() < i32::MIN.into()))
        {
            *pad = c.require_within(*pad, -most..=most, ["a pad is out of range"; 2])?;
        }
    }
    let fill = c.reshape(&fill, Vec::new())?;
    let Some(source) = source else { return c.pad(x, &pads, &fill) };

    // Negative pads crop first, and the other modes then draw on what is left.
    let crops: Vec<_> = pads.iter().map(|pair| pair.map(|pad| c.size(Binary::Min, pad, Size::ZERO))).collect();
    let mut result = c.pad(x, &crops, &fill)?;
    for (axis, pair) in pads.iter().enumerate().filter(|(_, pair)| pair.iter().any(|pad| pad.upper_bound() > 0)) {
        let [before, after] = pair.map(|pad| c.size(Binary::Max, pad, Size::ZERO));
        let size = result.shape[axis];
        c.require(c.size(Binary::Less, Size::ZERO, size), "an empty axis has nothing to pad with")?;
        let length = c.size(Binary::Add, size, c.size(Binary::Add, before, after));
        let positions = c.sub(c.positions(length, 0, 1)?, c.sizes_tensor(&[before])?)?;
        result = c.gather(&result, &source(c, positions, c.sizes_tensor(&[size])?)?, axis)?;
    }
    Ok(result)
}

fn crop_or_pad(c: &Call) -> Result<Value> {
    let x = c.input(0)?;
    let sizes = c.sizes_of(c.input(1)?)?;
    let axes = c.integers("axes")?.map_or(Ok((0..x.rank()).collect()), |axes| axes_in(&axes, x.rank()))?;
    ensure!(sizes.len() == axes.len(), InvalidModel, "it has {} sizes for {} axes", sizes.len(), axes.len());
    let mut shape = x.shape.clone();
    for (&axis, size) in axes.iter().zip(sizes) {
        shape[axis] = size;
    }
    let half_excess =
        |a: Size, b: Size| c.size(Binary::Div, c.size(Binary::Max, c.size(Binary::Sub, a, b), Size::ZERO), Size::of(2));
    let shape = c.limited(shape)?;
    let mut kept = x.clone();
    let mut spans = Vec::new();
    for (axis, (&old, &new)) in x.shape.iter().zip(&shape).enumerate() {
        kept = c.slice_axis(&kept, axis, half_excess(old, new), c.size(Binary::Min, old, new), 1)?;
        spans.push(Span { start: half_excess(new, old), step: 1 });
    }
    c.update(&c.broadcast(&Constant::number(x.dtype, 0.0).into(), &shape)?, &kept, spans)
}
