//! The attention operators that ONNX Runtime's optimiser and model builder leave in the files that they save.

use edge_plan::Result;
use edge_vocabulary::{Binary, DType, Reduction, Scoring};

use super::attention::{
    add_mask, after_past, attend_in_stages, distances, hide, hide_padding, merge_heads, scale, split_heads,
};
use super::rotary::rotate;
use crate::graph::{Attending, Size, Value};
use crate::onnx::call::Call;
use crate::onnx::operator::{Operator, several};

pub(super) const OPERATORS: &[Operator] = &[
    several("com.microsoft.Attention", with_projection)
        .note("Rotation, and a past that shares its buffer, are refused."),
    several("com.microsoft.GroupQueryAttention", grouped)
        .note("The past has its own length. Sinks, quantized caches and norms of heads are refused."),
    several("com.microsoft.MultiHeadAttention", multi_head).note("A past that shares its buffer is refused."),
];

fn refuse_flags(c: &Call, names: &[&'static str]) -> Result<()> {
    for &name in names {
        ensure!(!c.flag(name, false)?, Unsupported, "its {name} is not supported");
    }
    Ok(())
}

fn refuse_inputs(c: &Call, first: usize) -> Result<()> {
    let given = (first..c.input_count()).find(|&index| c.optional(index).is_some());
    given.map_or(Ok(()), |index| Err(error!(Unsupported, "its input {index} is not supported")))
}

fn operands(c: &Call, [queries, keys, values]: [Value; 3]) -> Result<Attending> {
    let scoring = Scoring { scale: scale(c, &queries)?, ..Scoring::default() };
    Ok(Attending { queries, keys, values, mask: None, offsets: None, scoring })
}

/// The mask is the lengths, or else has a zero for each key that is hidden.
fn mask_and_attend(
    c: &Call,
    mut operands: Attending,
    past: Size,
    [mask, bias]: [Option<&Value>; 2],
) -> Result<(Value, Value)> {
    let fill = c.float("mask_filter_value", -10_000.0)?;
    match mask {
        Some(lengths) if lengths.rank() == 1 => {
            let is_one_each = c.size(Binary::Equal, lengths.shape[0], operands.queries.shape[0]);
            c.require(is_one_each, "a mask of positions must have one length for each of the batch")?;
            hide_padding(c, &mut operands, lengths, fill)?;
        }
        Some(mask) => {
            ensure!((2..4).contains(&mask.rank()), Unsupported, "its mask has rank {}", mask.rank());
            hide(c, &mut operands, &c.equal(c.widen(mask, 1, 4)?, 0.0)?, fill)?;
        }
        None => {}
    }
    if let Some(bias) = bias {
        add_mask(c, &mut operands, bias.clone())?;
    }
    if c.flag("unidirectional", false)? {
        let are_own =
            c.size(Binary::Equal, c.size(Binary::Add, past, operands.queries.shape[2]), operands.keys.shape[2]);
        c.require(are_own, "it is unidirectional, and has other numbers of queries and of new keys")?;
        operands.offsets = Some(c.sizes_tensor(&[past])?);
    }
    Ok((merge_heads(c, &c.attend(&operands)?)?, c.raw_scores(&operands)?))
}

/// Cuts the last axis into queries, keys and values.
fn thirds(c: &Call, x: &Value, [queries, keys, values]: [usize; 3]) -> Result<[Value; 3]> {
    let part = |start: usize, width: usize| c.narrow(x, x.rank().saturating_sub(1), start, width);
    Ok([part(0, queries)?, part(queries, keys)?, part(queries.saturating_add(keys), values)?])
}

fn width(c: &Call, x: &Value) -> Result<usize> {
    c.fixed(x.shape.last().copied().unwrap_or(Size::ZERO))
}

fn with_projection(c: &Call) -> Result<Vec<Value>> {
    refuse_flags(c, &["do_rotary", "past_present_share_buffer"])?;
    c.irrelevant(&["rotary_embedding_dim"]);
    refuse_inputs(c, 6)?;
    let heads = c.positive("num_heads", None)?;
    let product = c.matmul(c.input(0)?, c.input(1)?)?;
    let projected = c.optional(2).map_or(Ok(product.clone()), |bias| c.add(&product, bias))?;
    let widths = match c.integers("qkv_hidden_sizes")?.as_deref() {
        Some(&[queries, keys, values]) => [queries, keys, values].map(|width| width as usize),
        Some(_) => return Err(error!(InvalidModel, "its qkv_hidden_sizes are not three")),
        None => [width(c, &projected)? / 3; 3],
    };
    let [queries, keys, values] = thirds(c, &projected, widths)?.map(|part| split_heads(c, &part, heads));
    let queries = queries?;
    let past = |which: usize| c.optional(4).map(|both| c.squeeze(&c.narrow(both, 0, which, 1)?, &[0])).transpose();
    let keys = after_past(c, past(0)?.as_ref(), keys?)?;
    let values = after_past(c, past(1)?.as_ref(), values?)?;
    let present =
        (c.wanted > 1).then(|| c.concat(&[c.unsqueeze(&keys, 0)?, c.unsqueeze(&values, 0)?], 0)).transpose()?;
    let past = c.size(Binary::Sub, keys.shape[2], queries.shape[2]);
    let (result, _) = mask_and_attend(c, operands(c, [queries, keys, values])?, past, [c.optional(3), c.optional(5)])?;
    Ok([result].into_iter().chain(present).collect())
}

fn multi_head(c: &Call) -> Result<Vec<Value>> {
    refuse_inputs(c, 8)?;
    let heads = c.positive("num_heads", None)?;
    // Packed ones are `[batch, positions, heads, which, depth]`.
    let unpacked = |packed: &Value, which: usize| c.swap_axes(&c.squeeze(&c.narrow(packed, 3, which, 1)?, &[3])?, 1, 2);
    let first = c.input(0)?;
    let mut parts = match c.optional(1) {
        _ if first.rank() == 5 => [unpacked(first, 0)?, unpacked(first, 1)?, unpacked(first, 2)?],
        Some(packed) if packed.rank() == 5 => [first.clone(), unpacked(packed, 0)?, unpacked(packed, 1)?],
        _ => [first.clone(), c.input(1)?.clone(), c.input(2)?.clone()],
    };
    let mut start = 0;
    for (index, part) in parts.iter_mut().enumerate() {
        // Keys that come split into heads are a cache, and have had their bias.
        let is_cached = index > 0 && c.optional(index).is_some_and(|given| given.rank() == 4);
        let is_merged = part.rank() == 3;
        let whole = width(c, part)? * if is_merged { 1 } else { heads };
        if let Some(bias) = c.optional(3).filter(|_| !is_cached) {
            let own = c.narrow(bias, 0, start, whole)?;
            *part = c.add(&*part, if is_merged { own } else { c.reshape_to(&own, &[heads, 1, whole / heads])? })?;
        }
        start += whole;
        *part = split_heads(c, part, heads)?;
    }
    let [queries, new_keys, values] = parts;
    let keys = after_past(c, c.optional(6), new_keys.clone())?;
    let values = after_past(c, c.optional(7), values)?;
    let past = c.size(Binary::Sub, keys.shape[2], new_keys.shape[2]);
    let all = operands(c, [queries, keys.clone(), values.clone()])?;
    let (result, scores) = mask_and_attend(c, all, past, [c.optional(4), c.optional(5)])?;
    Ok(vec![result, keys, values, scores])
}

fn grouped(c: &Call) -> Result<Vec<Value>> {
    refuse_flags(c, &["qk_output", "sliding_window_cache"])?;
    ensure!(c.integer("smooth_softmax")?.unwrap_or(0) <= 0, Unsupported, "its smooth_softmax is not supported");
    refuse_inputs(c, 11)?;
    let heads = c.positive("num_heads", None)?;
    let shared = c.positive("kv_num_heads", None)?;
    let depth = width(c, c.input(0)?)? / (heads + 2 * shared);
    let [queries, keys, values] = match c.optional(1) {
        Some(keys) => [c.input(0)?.clone(), keys.clone(), c.input(2)?.clone()],
        None => thirds(c, c.input(0)?, [heads, shared, shared].map(|count| count * depth))?,
    };
    let mut turning = [split_heads(c, &queries, heads)?, split_heads(c, &keys, shared)?];
    let new = turning[0].shape[2];
    let past = c.optional(3).and_then(|past| past.shape.get(2).copied()).unwrap_or(Size::ZERO);
    let offsets = c.sizes_tensor(&[past])?;

    // A first prompt may be padded on the right. After that, ONNX Runtime would append each of the batch at its own length.
    let lengths = c.add(c.cast(c.input(5)?, DType::I64)?, 1.0)?;
    c.input(6)?;
    let total = c.size(Binary::Add, past, new);
    let is_full = c.cast(&c.equal(c.flatten(&lengths)?, c.sizes_tensor(&[total])?)?, DType::I64)?;
    let are_full = c.sizes_of(&c.reduce(Reduction::Min, &is_full, &[0])?)?[0].within(0, 1);
    c.require(
        c.size(Binary::Max, are_full, c.size(Binary::Equal, past, Size::ZERO)),
        "its lengths are not those of the past and the new tokens, as with a padded batch or a past that shares its buffer",
    )?;

    let is_interleaved = c.flag("rotary_interleaved", false)?;
    let given_positions = c.optional(9).cloned();
    if c.flag("do_rotary", false)? {
        let positions = given_positions.map_or_else(|| c.add(c.positions(new, 1, 2)?, &offsets), Ok)?;
        for x in &mut turning {
            *x = rotate(c, x, [c.input(7)?, c.input(8)?], Some(&positions), is_interleaved)?;
        }
    }
    let [queries, keys] = turning;
    let keys = after_past(c, c.optional(3), keys)?;
    let values = after_past(c, c.optional(4), split_heads(c, &values, shared)?)?;
    let mut all = Attending { mask: c.optional(10).cloned(), ..operands(c, [queries, keys, values])? };
    if let Some(window) = c.integer("local_window_size")?.filter(|&window| window >= 0) {
        let is_far = c.less((window - 1) as f64, distances(c, &all, &offsets)?)?;
        hide(c, &mut all, &is_far, f32::NEG_INFINITY)?;
    }
    hide_padding(c, &mut all, &lengths, f32::NEG_INFINITY)?;
    all.offsets = c.flag("causal", true)?.then_some(offsets);
    Ok(vec![merge_heads(c, &attend_in_stages(c, &all)?.0)?, all.keys, all.values])
}
