//! Attention. The graph always has it spelt out, and beside that the one step that takes its place.

use edge_plan::op::Softmax;
use edge_plan::{Op as StepOp, Result};
use edge_vocabulary::{Binary, DType, Reduction, Scoring};

use super::Builder;
use crate::graph::{Constant, Op, Shape, Size, Value};

/// The operands of [`StepOp::Attention`], in any ranks that broadcast.
#[derive(Clone)]
pub struct Attending {
    pub queries: Value,
    pub keys: Value,
    pub values: Value,
    pub mask: Option<Value>,
    /// Query `i` sees the keys up to `i + offset`.
    pub offsets: Option<Value>,
    pub scoring: Scoring,
}

impl Builder {
    /// Has `spelt` computed as `shortcut` is, which is the earlier node.
    pub(super) fn offer_shortcut(&self, spelt: &Value, shortcut: Option<Value>) {
        if let Some((id, operation)) = spelt.node().zip(shortcut.and_then(|shortcut| self.producer(&shortcut))) {
            self.graph.borrow_mut().shortcuts.insert(id, operation);
        }
    }

    /// None unless the kernel takes these operands.
    pub(super) fn attention_step(&self, operands: &Attending, shape: &[Size]) -> Result<Option<Value>> {
        let Attending { queries, keys, values, mask, offsets, scoring } = operands;
        let suits = |x: &&Value| x.dtype == DType::F32 && x.capacity() > 0 && x.shape[x.rank() - 1].is_fixed();
        if ![queries, keys, values].iter().all(suits) || [queries, keys, values].iter().all(|x| x.constant().is_some())
        {
            return Ok(None);
        }
        let rank = shape.len().max(3);
        let wide = |x: Option<&Value>| match x {
            Some(x) => self.widen(x, 0, rank),
            None => Ok(Constant::empty(DType::F32, &[Size::ZERO]).into()),
        };
        let inputs = [Some(queries), Some(keys), Some(values), mask.as_ref(), offsets.as_ref()];
        let inputs = inputs.into_iter().map(wide).collect::<Result<Vec<_>>>()?;
        let op = Op::Step { op: StepOp::Attention(*scoring), inner: Some(rank - 1) };
        let shape = [&vec![Size::ONE; rank - shape.len()], shape].concat();
        self.push(op, &inputs, DType::F32, shape).map(Some)
    }

    /// Gives each of `heads` its own copy of the keys or values that it shares.
    pub fn unshare_heads(&self, shared: &Value, heads: Size) -> Result<Value> {
        let [own, heads] = [self.fixed(shared.shape[1])?, self.fixed(heads)?];
        ensure!(own > 0 && heads.is_multiple_of(own), InvalidModel, "{heads} heads cannot share {own} heads of keys");
        self.repeat(shared, &[Size::ONE, (heads / own).into(), Size::ONE, Size::ONE], true)
    }

    /// The scaled products of queries and keys, which are `[batch, heads, positions, depth]`.
    pub fn raw_scores(&self, Attending { queries, keys, scoring, .. }: &Attending) -> Result<Value> {
        let keys = self.swap_axes(&self.unshare_heads(keys, queries.shape[1])?, 2, 3)?;
        self.mul(self.matmul(queries, &keys)?, f64::from(scoring.scale))
    }

    /// The mask is one that is added.
    pub fn masked_scores(&self, operands: &Attending, scores: &Value) -> Result<Value> {
        let scores = operands.mask.as_ref().map_or(Ok(scores.clone()), |mask| self.add(scores, mask))?;
        let Some(offsets) = &operands.offsets else { return Ok(scores) };
        let last_seen = self.add(self.positions(scores.shape[2], 2, 4)?, offsets)?;
        let is_seen =
            self.binary(Binary::LessEqual, self.positions(scores.shape[3], 3, 4)?.into(), last_seen.into())?;
        self.select(&is_seen, scores, f64::NEG_INFINITY)
    }

    pub fn shares(&self, scoring: Scoring, scores: &Value) -> Result<Value> {
        self.require_float(scores)?;
        let softmax = Op::step(StepOp::Softmax(Softmax { axis: 3, logarithmic: false }));
        let shares = self.push(softmax, [scores], DType::F32, scores.shape.clone())?;
        if !scoring.blind_gives_zeros {
            return Ok(shares);
        }
        self.select(&self.equal(self.reduce(Reduction::Max, scores, &[3])?, f64::NEG_INFINITY)?, 0.0, shares)
    }

    /// The values, weighted by the shares that follow from the same operands.
    pub fn weigh(&self, operands: &Attending, shares: &Value) -> Result<Value> {
        let values = self.unshare_heads(&operands.values, operands.queries.shape[1])?;
        self.matmul(shares, &values)
    }

    /// Whole, from operands of rank four.
    pub fn attend(&self, operands: &Attending) -> Result<Value> {
        let scores = self.raw_scores(operands)?;
        let masked = self.masked_scores(operands, &scores)?;
        let shape: Shape = [&masked.shape[..3], &operands.values.shape[3..]].concat();
        let is_plain = masked.shape == scores.shape && operands.keys.shape[1] == operands.values.shape[1];
        let shortcut = if is_plain { self.attention_step(operands, &shape)? } else { None };
        let spelt = self.weigh(operands, &self.shares(operands.scoring, &masked)?)?;
        self.offer_shortcut(&spelt, shortcut.filter(|_| spelt.shape == shape));
        Ok(spelt)
    }
}
