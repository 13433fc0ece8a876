//! Fuses a convolution with its neighbours: padding and batch norms before it; and after it batch norms, biases,
//! residuals and activations.

use edge_vocabulary::{Binary, DType, Window};

use super::{Affine, Matcher, Rewrite, affine, either_way, merge_into, operands, per_channel};
use crate::graph::{Conv, Counts, Form, Node, Op, Span, Value};

/// Moving a larger shift past the products would cost the small differences that it exposes.
const MAX_INPUT_SHIFT: f32 = 1024.0;
/// Scales outside this range could push a weight to infinity or to zero where the unfused values were fine.
const SAFE_SCALES: std::ops::RangeInclusive<f32> = 1e-12..=1e12;

pub(super) fn is_safe(scales: &[f32]) -> bool {
    scales.iter().all(|scale| *scale == 0.0 || SAFE_SCALES.contains(&scale.abs()))
}

pub(super) fn absorb_before(matcher: &Matcher, node: &Node) -> Rewrite {
    let Op::Conv(conv) = &node.op else { return None };
    let before = matcher.sole(&node.inputs[0]).filter(|_| conv.form != Form::Transposed)?;
    let mut conv = conv.clone();
    let x = match &before.op {
        Op::Update(_) => absorb_zero_padding(&mut conv, before, 0.0, matcher.counts)?,
        _ => {
            let (x, step) = affine(before, |x| Some(conv.channel_axis(x.rank())))?;
            absorb_input_step(&mut conv, step).map(|()| x)?
        }
    };
    Some((Op::Conv(conv), [x].into_iter().chain(&node.inputs[1..]).cloned().collect()))
}

/// `zero` is the stored value that stands for zero.
pub(super) fn absorb_zero_padding<'a>(conv: &mut Conv, pad: &'a Node, zero: f64, counts: &Counts) -> Option<&'a Value> {
    let (Op::Update(spans), [fill, x]) = (&pad.op, &pad.inputs[..]) else { return None };
    if conv.form != Form::Forward
        || conv.padding.is_some()
        || fill.constant()?.uniform()? != zero
        || x.shape[..2] != pad.shape[..2]
    {
        return None;
    }
    for (index, axis) in (2..).zip(&mut conv.window) {
        let before = spans[index].start.fixed().filter(|_| spans[index].step == 1)?;
        // The output's size implies this pad, so where it varies, it only matters that there is one.
        let after = counts.fixed_difference(pad.shape[index], x.shape[index]).map_or(1, |total| total - before);
        let widened = |own: i32, extra: i64| {
            Some(i64::from(own) + extra).filter(|&pad| pad <= Window::LIMIT as i64).map(|pad| pad as i32)
        };
        axis.pad_before = widened(axis.pad_before, before)?;
        axis.pad_after = widened(axis.pad_after, after)?;
    }
    (spans[..2] == [Span::WHOLE; 2]).then_some(x)
}

/// The padding is read after the step, so it becomes the value that the step would have turned into it.
fn absorb_input_step(conv: &mut Conv, step: Affine) -> Option<()> {
    match step {
        Affine::Scale(scales) if is_safe(&scales) => {
            merge_into(&mut conv.filter.input_scales, 1.0, &scales, |a, b| a * b);
            if conv.padding.is_some() {
                merge_into(&mut conv.padding, 0.0, &scales, |pad, scale| if pad == 0.0 { 0.0 } else { pad / scale });
            }
        }
        Affine::Shift(shifts) if shifts.iter().all(|shift| shift.abs() <= MAX_INPUT_SHIFT) => {
            let filter = &conv.filter;
            if filter.is_depthwise() && conv.is_padded() {
                return None;
            }
            let mut weights = vec![0.0; filter.depth()];
            let added = (0..filter.outputs()).map(|output| {
                filter.read(output, &mut weights);
                let shifts = &shifts[output / filter.group_outputs() * filter.group_inputs()..];
                let products = weights.chunks(filter.group_inputs()).flat_map(|tap| tap.iter().zip(shifts));
                products.map(|(&weight, &shift)| f64::from(weight) * f64::from(shift)).sum::<f64>() as f32
            });
            merge_into(&mut conv.bias, 0.0, &added.collect::<Vec<_>>(), |a, b| a + b);
            if conv.is_padded() {
                merge_into(&mut conv.padding, 0.0, &shifts, |pad, shift| pad - shift);
            }
        }
        _ => return None,
    }
    conv.padding.iter().flatten().all(|pad| pad.is_finite()).then_some(())
}

pub(super) fn absorb_after(matcher: &Matcher, node: &Node) -> Rewrite {
    let conv_of = |x: &Value| match matcher.sole(x).filter(|_| x.shape == node.shape)? {
        Node { op: Op::Conv(conv), inputs, dtype: DType::F32, .. }
            if !conv.residual_last && node.dtype == DType::F32 =>
        {
            Some((conv, inputs))
        }
        _ => None,
    };
    let linear = |x: &Value| conv_of(x).filter(|(conv, _)| conv.activation.is_none() && conv.slopes.is_none());
    let channel_axis = |x: &Value| linear(x).map(|(conv, _)| conv.channel_axis(x.rank()));

    if let Some((x, step)) =
        affine(node, channel_axis).filter(|(x, _)| linear(x).is_some_and(|(conv, _)| conv.integer.is_none()))
    {
        let (mut conv, inputs) = linear(x).map(|(conv, inputs)| (conv.clone(), inputs))?;
        match step {
            Affine::Shift(shifts) => merge_into(&mut conv.bias, 0.0, &shifts, |a, b| a + b),
            Affine::Scale(scales) if inputs.len() == 1 && is_safe(&scales) => {
                merge_into(&mut conv.filter.output_scales, 1.0, &scales, |a, b| a * b);
                merge_into(&mut conv.bias, 0.0, &scales, |a, b| a * b);
            }
            Affine::Scale(_) => return None,
        }
        return Some((Op::Conv(conv), inputs.clone()));
    }
    if let Op::Unary(function) = node.op {
        let (conv, inputs) = conv_of(&node.inputs[0]).filter(|(conv, _)| conv.activation.is_none())?;
        return Some((Op::Conv(Box::new(Conv { activation: Some(function), ..(**conv).clone() })), inputs.clone()));
    }
    if let Some([x, slopes]) = operands(node, Binary::Prelu) {
        let (conv, inputs) = linear(x)?;
        let slopes = Some(per_channel(slopes, &node.shape, channel_axis(x)?)?);
        return Some((Op::Conv(Box::new(Conv { slopes, ..(**conv).clone() })), inputs.clone()));
    }
    // Of two convolutions the later takes the sum, so that neither's input must stay alive longer.
    let mut terms = operands(node, Binary::Add)?;
    terms.sort_by_key(|term| std::cmp::Reverse(term.node()));
    either_way(terms).find_map(|[x, residual]| {
        let (conv, inputs) = conv_of(x).filter(|(_, inputs)| inputs.len() == 1 && residual.shape == node.shape)?;
        let conv = Conv { residual_last: linear(x).is_none(), ..(**conv).clone() };
        Some((Op::Conv(Box::new(conv)), vec![inputs[0].clone(), residual.clone()]))
    })
}
