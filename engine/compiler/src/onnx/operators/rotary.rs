//! Rotary position embeddings.

use edge_plan::Result;
use edge_vocabulary::{Binary, DType};

use super::attention::{merge_heads, split_heads};
use crate::graph::{Size, Value};
use crate::onnx::call::Call;
use crate::onnx::operator::{Operator, one};

pub(super) const OPERATORS: &[Operator] = &[
    one("RotaryEmbedding", |c| embed(c, [c.input(1)?, c.input(2)?], c.optional(3).cloned())),
    one("com.microsoft.RotaryEmbedding", |c| {
        ensure!(!c.flag("is_packed_batching", false)?, Unsupported, "packed batches are not supported");
        // ONNX Runtime stores it, and does not apply it.
        c.irrelevant(&["scale"]);
        let x = c.input(0)?;
        let given = c.cast(c.input(1)?, DType::I64)?;
        let length = x.shape.get(x.rank().saturating_sub(2)).copied().unwrap_or(Size::ZERO);
        let positions = if given.rank() < 2 { c.add(c.positions(length, 1, 2)?, given)? } else { given };
        embed(c, [c.input(2)?, c.input(3)?], Some(positions))
    }),
];

/// Turns the pairs at the start of each head of `[batch, heads, positions, depth]`. The cosines and the sines are by
/// position, or else, without `positions`, are `[batch, positions, pairs]`.
pub(super) fn rotate(
    c: &Call,
    x: &Value,
    tables: [&Value; 2],
    positions: Option<&Value>,
    is_interleaved: bool,
) -> Result<Value> {
    let angles = |table: &Value| {
        ensure!(
            table.rank() == 2 + usize::from(positions.is_none()),
            InvalidModel,
            "its angles have rank {}",
            table.rank()
        );
        c.unsqueeze(
            &c.widen(&positions.map_or(Ok(table.clone()), |positions| c.gather(table, positions, 0))?, 0, 3)?,
            1,
        )
    };
    let [cosines, sines] = [angles(tables[0])?, angles(tables[1])?];
    let pairs = c.fixed(cosines.shape[cosines.rank() - 1])?;
    let turning = c.narrow(x, 3, 0, 2 * pairs)?;
    let half = |second: usize| match is_interleaved {
        true => c.slice_axis(&turning, 3, second.into(), pairs.into(), 2),
        false => c.narrow(&turning, 3, second * pairs, pairs),
    };
    let [first, second] = [half(0)?, half(1)?];
    let mut parts = vec![
        c.sub(c.mul(&first, &cosines)?, c.mul(&second, &sines)?)?,
        c.add(c.mul(&first, &sines)?, c.mul(&second, &cosines)?)?,
    ];
    if is_interleaved {
        let together = c.concat(&[c.unsqueeze(&parts[0], 4)?, c.unsqueeze(&parts[1], 4)?], 4)?;
        parts = vec![c.reshape(&together, turning.shape)?];
    }
    let still = c.size(Binary::Sub, x.shape[3], (2 * pairs).into());
    parts.push(c.slice_axis(x, 3, (2 * pairs).into(), still, 1)?);
    c.concat(&parts, 3)
}

fn embed(c: &Call, tables: [&Value; 2], positions: Option<Value>) -> Result<Value> {
    let x = c.input(0)?;
    let last = |x: &Value| c.fixed(x.shape.last().copied().unwrap_or(Size::ZERO));
    let given =
        |name: &'static str| c.integer(name).map(|given| given.filter(|&given| given > 0).map(|given| given as usize));
    let heads = given("num_heads")?.unwrap_or(last(x)? / (2 * last(tables[0])?).max(1));
    let split = split_heads(c, x, heads.max(1))?;
    let pairs = given("rotary_embedding_dim")?.unwrap_or(last(&split)?) / 2;
    let own = |table: &Value| c.narrow(table, table.rank().saturating_sub(1), 0, pairs);
    let turned =
        rotate(c, &split, [&own(tables[0])?, &own(tables[1])?], positions.as_ref(), c.flag("interleaved", false)?)?;
    if x.rank() == 3 { merge_heads(c, &turned) } else { Ok(turned) }
}
