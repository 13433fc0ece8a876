//! Recognises attention as exporters spell it: a product, scales, masks, a softmax, and a second product.

use edge_plan::op::Softmax;
use edge_plan::{Op as StepOp, Result};
use edge_vocabulary::{Binary, DType, Scoring};

use super::{Attending, Builder};
use crate::graph::{Constant, Op, Size, Value};

/// No score changes a number this low when it is added to it.
const HIDING: f32 = -1e30;
/// Between the first product and the softmax.
const MOST_OPERATIONS: usize = 8;

enum Mask {
    Added(Value),
    /// Where the test has this outcome, the score is replaced.
    Filled {
        test: Value,
        outcome: bool,
        fill: f32,
    },
}

/// What lies between the first product and the softmax.
struct Scores {
    queries: Value,
    transposed_keys: Value,
    scale: f32,
    /// Each with the scores that it gives.
    masks: Vec<(Mask, Value)>,
    product: Value,
}

fn batch(x: &Value) -> &[Size] {
    &x.shape[..x.rank().saturating_sub(2)]
}

fn matrix(x: &Value) -> &[Size] {
    &x.shape[x.rank().saturating_sub(2)..]
}

impl Builder {
    /// The step that gives `shares` times `values`, if the shares are those of attention.
    pub(super) fn as_attention(&self, shares: &Value, values: &Value, shape: &[Size]) -> Result<Option<Value>> {
        let (shares, blind_gives_zeros) = self.without_nan_guard(&self.unconverted(shares));
        let Some((Op::Step { op: StepOp::Softmax(Softmax { axis, logarithmic: false }), .. }, inputs)) =
            self.producer(&shares)
        else {
            return Ok(None);
        };
        let scores = self.scores(&inputs[0], MOST_OPERATIONS).filter(|_| axis + 1 == shares.rank());
        let Some(scores) = scores.filter(|_| batch(&shares) == &shape[..shape.len() - 2]) else { return Ok(None) };
        // Exporters split and merge the batch around a mask, which then has the finest form of it.
        let stages = scores.masks.iter().map(|(_, masked)| masked).chain([&scores.product]);
        let common =
            stages.map(batch).fold(batch(&shares), |most, own| if own.len() > most.len() { own } else { most });
        let rebatched = |x: &Value, stage: &Value| match batch(stage) {
            own if own == common => Ok(x.clone()),
            own => {
                let x = self.widen(x, 0, 2)?;
                self.reshape(&self.broadcast(&x, &[own, matrix(&x)].concat())?, [common, matrix(&x)].concat())
            }
        };

        let mut scoring = Scoring { scale: scores.scale, mask_replaces: false, blind_gives_zeros };
        let mut mask = None;
        let mut offsets = None;
        for (own, masked) in &scores.masks {
            let term = match own {
                Mask::Added(term) => term.clone(),
                Mask::Filled { test, outcome, fill } => {
                    scoring.mask_replaces = *fill > HIDING;
                    if scoring.mask_replaces && scores.masks.len() > 1 {
                        return Ok(None);
                    }
                    let [chosen, otherwise] = if *outcome { [*fill, 0.0] } else { [0.0, *fill] }.map(f64::from);
                    self.select(test, chosen, otherwise)?
                }
            };
            if let Some(offset) = causal_offset(&term, masked).filter(|_| scores.masks.len() == 1) {
                offsets = Some(Constant::from_integers(&[offset]).into());
                continue;
            }
            let term = rebatched(&term, masked)?;
            mask = Some(mask.map_or(Ok(term.clone()), |mask: Value| self.add(mask, &term))?);
        }

        let queries = rebatched(&self.unscaled(&scores.queries, &mut scoring.scale), &scores.product)?;
        let keys = self.untransposed(&self.unscaled(&scores.transposed_keys, &mut scoring.scale))?;
        let mut pair =
            [rebatched(&self.unscaled(&keys, &mut scoring.scale), &scores.product)?, rebatched(values, &shares)?];
        if let [Some(keys), Some(values)] = [self.unrepeated(&pair[0])?, self.unrepeated(&pair[1])?]
            && keys.shape[keys.rank() - 3] == values.shape[values.rank() - 3]
        {
            pair = [keys, values];
        }
        let [keys, values] = pair;
        let operands = Attending { queries, keys, values, mask, offsets, scoring };
        let step = self.attention_step(&operands, &[common, &shape[shape.len() - 2..]].concat())?;
        step.filter(|_| scoring.scale.is_normal()).map(|step| self.reshape(&step, shape.to_vec())).transpose()
    }

    /// Looks through a rounding to float16.
    fn unconverted(&self, x: &Value) -> Value {
        let source =
            |x: &Value| self.producer(x).filter(|(op, _)| matches!(op, Op::Cast)).map(|(_, inputs)| inputs[0].clone());
        let half = source(x).filter(|half| half.dtype == DType::F16);
        half.and_then(|half| source(&half)).filter(|wide| wide.dtype == x.dtype).unwrap_or_else(|| x.clone())
    }

    fn operands(&self, x: &Value, function: Binary) -> Option<[Value; 2]> {
        let (op, inputs) = self.producer(x)?;
        inputs.try_into().ok().filter(|_| matches!(op, Op::Binary(own) if own == function))
    }

    /// Looks through `Where(IsNaN(x), 0, x)`, and tells whether it was there.
    fn without_nan_guard(&self, shares: &Value) -> (Value, bool) {
        let guarded = || {
            let (Op::Select, inputs) = self.producer(shares)? else { return None };
            let [is_number, no] = self.operands(&inputs[0], Binary::Equal)?;
            let tested = self.operands(&is_number, Binary::Equal)?;
            let is_guard =
                inputs[1].scalar()? == 0.0 && no.constant()?.uniform()? == 0.0 && inputs[2].shape == shares.shape;
            (is_guard && tested.iter().all(|x| x.is(&inputs[2]))).then(|| self.unconverted(&inputs[2]))
        };
        guarded().map_or_else(|| (shares.clone(), false), |shares| (shares, true))
    }

    /// `x` without the numbers that it was multiplied or divided by, which go into `scale`.
    fn unscaled(&self, x: &Value, scale: &mut f32) -> Value {
        let peel = |x: &Value| {
            let quotient = self.operands(x, Binary::Div).and_then(|[x, number]| Some((x, number.scalar()?.recip())));
            let product = || {
                let [a, b] = self.operands(x, Binary::Mul)?;
                b.scalar().map(|number| (a.clone(), number)).or_else(|| Some((b, a.scalar()?)))
            };
            quotient.or_else(product).filter(|(inner, _)| inner.shape == x.shape)
        };
        let mut x = x.clone();
        while let Some((inner, factor)) = peel(&x) {
            *scale *= factor;
            x = inner;
        }
        x
    }

    fn scores(&self, x: &Value, operations_left: usize) -> Option<Scores> {
        let mut scale = 1.0;
        let x = self.unscaled(&self.unconverted(x), &mut scale);
        let (op, inputs) = self.producer(&x).filter(|_| operations_left > 0)?;
        let before = |slot: usize| {
            let input = &inputs[slot];
            let is_alike = if matches!(op, Op::Reshape) { matrix(input) == matrix(&x) } else { input.shape == x.shape };
            self.scores(Some(input).filter(|_| is_alike)?, operations_left - 1)
        };
        let (mut scores, mask) = match &op {
            Op::Step { op: StepOp::MatMul, .. } => {
                let [queries, transposed_keys] = inputs.try_into().ok()?;
                return Some(Scores { queries, transposed_keys, scale, masks: Vec::new(), product: x });
            }
            Op::Reshape => (before(0)?, None),
            Op::Binary(Binary::Add) => {
                (0..2).find_map(|slot| Some((before(slot)?, Some(Mask::Added(inputs[1 - slot].clone())))))?
            }
            Op::Select => (1..3).find_map(|slot| {
                let fill = inputs[3 - slot].scalar().filter(|&fill| fill < 0.0)?;
                Some((before(slot)?, Some(Mask::Filled { test: inputs[0].clone(), outcome: slot == 2, fill })))
            })?,
            _ => return None,
        };
        scores.masks.extend(mask.map(|mask| (mask, x)));
        scores.scale *= scale;
        (scale == 1.0 || scores.masks.is_empty()).then_some(scores)
    }

    /// The keys, from the right operand of their product with the queries.
    fn untransposed(&self, x: &Value) -> Result<Value> {
        let rank = x.rank();
        let unreshaped = |x: &Value| match self.producer(x) {
            Some((Op::Reshape, inputs)) if matrix(&inputs[0]) == matrix(x) => inputs[0].clone(),
            _ => x.clone(),
        };
        if let Some((Op::Transpose(axes), inputs)) = self.producer(&unreshaped(x))
            && let [outer @ .., down, across] = &axes[..]
            && outer.iter().chain([across, down]).is_sorted()
        {
            return self.reshape(&inputs[0], [batch(x), matrix(&inputs[0])].concat());
        }
        self.swap_axes(x, rank - 2, rank - 1)
    }

    /// The heads that `x` repeats, each several times in a row.
    fn unrepeated(&self, x: &Value) -> Result<Option<Value>> {
        let Some((Op::Reshape, reshaped)) = self.producer(x).filter(|_| x.rank() >= 3) else { return Ok(None) };
        let Some((Op::Broadcast, inputs)) = self.producer(&reshaped[0]) else { return Ok(None) };
        let [shared, repeated] = [&inputs[0], &reshaped[0]];
        let copies = x.rank() - 2;
        let is_repeat = repeated.rank() == x.rank() + 1
            && repeated.shape[..copies - 1] == x.shape[..copies - 1]
            && matrix(repeated) == matrix(x)
            && shared.shape == [&repeated.shape[..copies], &[Size::ONE], matrix(x)].concat();
        is_repeat.then(|| self.squeeze(shared, &[copies])).transpose()
    }
}

/// The offset of a constant mask that only hides later keys, and leaves each query some.
fn causal_offset(mask: &Value, scores: &Value) -> Option<i64> {
    let is_matrix = matrix(mask) == matrix(scores) && batch(mask).iter().all(|&size| size == Size::ONE);
    let terms = mask.constant().filter(|_| is_matrix && mask.capacity() > 0)?.floats();
    let keys = matrix(mask)[1].capacity();
    let offset = terms[..keys].iter().take_while(|&&term| term == 0.0).count().checked_sub(1)?;
    let agrees =
        |(at, &term): (usize, &f32)| if at % keys <= at / keys + offset { term == 0.0 } else { term <= HIDING };
    terms.iter().enumerate().all(agrees).then_some(offset as i64)
}
