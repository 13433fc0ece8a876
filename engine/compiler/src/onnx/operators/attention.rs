//! The standard Attention, and what the other operators of its family share with it.

use edge_plan::Result;
use edge_vocabulary::{Binary, DType, Scoring, Unary};

use crate::graph::{Attending, Constant, Size, Value};
use crate::onnx::call::Call;
use crate::onnx::operator::{Operator, several};

pub(super) const OPERATORS: &[Operator] =
    &[several("Attention", attention).in_float32().note("With a `softcap`, the scores exist whole.")];

/// From `[batch, positions, heads * depth]` to `[batch, heads, positions, depth]`. That form stays as it is.
pub(super) fn split_heads(c: &Call, x: &Value, heads: usize) -> Result<Value> {
    match x.shape[..] {
        [batch, positions, width] => {
            let depth = c.fixed(width)? / heads;
            c.swap_axes(&c.reshape(x, vec![batch, positions, heads.into(), depth.into()])?, 1, 2)
        }
        [_, _, _, _] => Ok(x.clone()),
        _ => Err(error!(InvalidModel, "an input has rank {}, not 3 or 4", x.rank())),
    }
}

pub(super) fn merge_heads(c: &Call, x: &Value) -> Result<Value> {
    c.reshape(&c.swap_axes(x, 1, 2)?, vec![x.shape[0], x.shape[2], c.size(Binary::Mul, x.shape[1], x.shape[3])])
}

/// Zero asks for the usual one.
pub(super) fn scale(c: &Call, queries: &Value) -> Result<f32> {
    let usual = (c.fixed(queries.shape[3])? as f32).sqrt().recip();
    Ok(c.optional_float("scale")?.filter(|&scale| scale != 0.0).unwrap_or(usual))
}

pub(super) fn after_past(c: &Call, past: Option<&Value>, new: Value) -> Result<Value> {
    past.map_or(Ok(new.clone()), |past| c.concat(&[past.clone(), new], 2))
}

/// Adds a term to the mask.
pub(super) fn add_mask(c: &Call, operands: &mut Attending, term: Value) -> Result<()> {
    operands.mask = Some(operands.mask.take().map_or(Ok(term.clone()), |mask| c.add(mask, &term))?);
    Ok(())
}

pub(super) fn hide(c: &Call, operands: &mut Attending, is_hidden: &Value, fill: f32) -> Result<()> {
    add_mask(c, operands, c.select(is_hidden, f64::from(fill), 0.0)?)
}

/// How far each key lies before its query, whose place among the keys starts at `offsets`.
pub(super) fn distances(c: &Call, Attending { queries, keys, .. }: &Attending, offsets: &Value) -> Result<Value> {
    c.sub(c.add(c.positions(queries.shape[2], 2, 4)?, offsets)?, c.positions(keys.shape[2], 3, 4)?)
}

/// Hides the keys from each batch's length on.
pub(super) fn hide_padding(c: &Call, operands: &mut Attending, lengths: &Value, fill: f32) -> Result<()> {
    let lengths = c.along(&c.cast(lengths, DType::I64)?, 0, 4)?;
    let is_padding = c.binary(Binary::LessEqual, lengths.into(), c.positions(operands.keys.shape[2], 3, 4)?.into())?;
    hide(c, operands, &is_padding, fill)
}

/// The result, and the scores as they are, capped, masked and as shares.
pub(super) fn attend_in_stages(c: &Call, operands: &Attending) -> Result<(Value, [Value; 4])> {
    let cap = f64::from(c.float("softcap", 0.0)?);
    let raw = c.raw_scores(operands)?;
    let capped = if cap == 0.0 { raw.clone() } else { c.mul(c.unary(Unary::Tanh, &c.div(&raw, cap)?)?, cap)? };
    let masked = c.masked_scores(operands, &capped)?;
    let shares = c.shares(operands.scoring, &masked)?;
    let result = if cap == 0.0 { c.attend(operands)? } else { c.weigh(operands, &shares)? };
    Ok((result, [raw, capped, masked, shares]))
}

fn attention(c: &Call) -> Result<Vec<Value>> {
    // Sums are float32, which no model's float16 asks more than.
    c.irrelevant(&["softmax_precision"]);
    let is_merged = c.input(0)?.rank() == 3;
    let heads = |name: &'static str| c.positive(name, (!is_merged).then_some(1));
    let queries = split_heads(c, c.input(0)?, heads("q_num_heads")?)?;
    let new_keys = split_heads(c, c.input(1)?, heads("kv_num_heads")?)?;
    let keys = after_past(c, c.optional(4), new_keys.clone())?;
    let values = after_past(c, c.optional(5), split_heads(c, c.input(2)?, heads("kv_num_heads")?)?)?;
    let length = keys.shape[2];
    let scoring = Scoring { scale: scale(c, &queries)?, mask_replaces: false, blind_gives_zeros: true };
    let mut offsets = c.sizes_tensor(&[c.size(Binary::Sub, length, new_keys.shape[2])])?;
    let mut operands = Attending { queries, keys, values, mask: None, offsets: None, scoring };

    if let Some(mask) = c.optional(3) {
        let term =
            if mask.dtype == DType::Bool { c.select(mask, 0.0, f64::NEG_INFINITY)? } else { c.cast(mask, DType::F32)? };
        let term = c.widen(&term, 0, 4)?;
        let mut pads = vec![[Size::ZERO; 2]; term.rank()];
        pads[3][1] = c.size(Binary::Max, c.size(Binary::Sub, length, term.shape[3]), Size::ZERO);
        operands.mask = Some(c.pad(&term, &pads, &Constant::number(DType::F32, f64::NEG_INFINITY).into())?);
    }
    if let Some(lengths) = c.optional(6) {
        hide_padding(c, &mut operands, lengths, f32::NEG_INFINITY)?;
        offsets =
            c.sub(c.along(&c.cast(lengths, DType::I64)?, 0, 4)?, c.sizes_tensor(&[operands.queries.shape[2]])?)?;
    }
    if let Some(window) = c.integer("left_window_size")?.filter(|&window| window >= 0) {
        let is_far = c.less(window as f64, distances(c, &operands, &offsets)?)?;
        hide(c, &mut operands, &is_far, f32::NEG_INFINITY)?;
    }
    let right_window = c.integer("right_window_size")?.filter(|&window| window >= 0);
    let ahead = if c.flag("is_causal", false)? { Some(0) } else { right_window };
    operands.offsets = ahead.map(|ahead| c.add(&offsets, ahead as f64)).transpose()?;

    let (result, stages) = attend_in_stages(c, &operands)?;
    let mode = c.integer("qk_matmul_output_mode")?.unwrap_or(0);
    let scores =
        stages.get(mode as usize).ok_or_else(|| error!(InvalidModel, "its qk_matmul_output_mode is {mode}"))?;
    Ok(vec![if is_merged { merge_heads(c, &result)? } else { result }, operands.keys, operands.values, scores.clone()])
}
