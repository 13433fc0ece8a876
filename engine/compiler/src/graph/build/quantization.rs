//! Quantizing and dequantizing. What lies between the two is rebuilt on the bytes themselves wherever that gives the
//! same result, which leaves the float operations without a user.

use edge_plan::op::{PoolStep, Scaling};
use edge_plan::{Op as StepOp, Result};
use edge_vocabulary::{DType, Unary};

use super::Builder;
use crate::graph::{Constant, Grid, Node, Op, Value};

/// The most nodes that one search looks at.
const SEARCH_BUDGET: usize = 64;

impl Builder {
    pub fn dequantize(&self, bytes: &Value, grid: Grid) -> Result<Value> {
        self.push(grid.op(Unary::Dequantize), [bytes], DType::F32, bytes.shape.clone())
    }

    pub fn quantize(&self, x: &Value, grid: Grid) -> Result<Value> {
        self.require_float(x)?;
        let plain = |x: &Value| self.push(grid.op(Unary::Quantize), [x], DType::U8, x.shape.clone());
        let Some(mut node) = self.own_node(x) else { return plain(x) };
        if let Some((bytes, _)) = self.dequantized(x).filter(|&(_, own)| own == grid) {
            return Ok(bytes);
        }
        let mut source = None;
        if self.has_one_source(x, &mut source, &mut { SEARCH_BUDGET })
            && let Some(source) = source.filter(|source| source.shape == x.shape)
        {
            let all = Constant::new(DType::U8, &[256], (0..=255).collect())?.into();
            let table = self.reshape_to(&plain(&self.with_source(x, &source, &all)?)?, &[256])?;
            if table.constant().is_some_and(|table| table.to_bytes().into_iter().eq(0..=255)) {
                return Ok(source);
            }
            return self.push(Op::step(StepOp::Lookup), [&source, &table], DType::U8, x.shape.clone());
        }
        let mut grids = Vec::new();
        if let Op::Step { op: StepOp::Pool(pool @ PoolStep { average: true, .. }), .. } = &mut node.op
            && let Some((bytes, own)) = self.dequantized(&node.inputs[0])
        {
            pool.input_zero = own.zero;
            pool.output = Some(Scaling { factor: own.scale / grid.scale, zero: grid.zero });
            node.inputs[0] = bytes;
        } else if node.op.moved_inputs() > 0 && self.is_moved_from_bytes(x, &mut grids, &mut { SEARCH_BUDGET }) {
            for input in node.inputs.iter_mut().take(node.op.moved_inputs()) {
                *input = self.quantize(input, grid)?;
            }
        } else {
            return plain(x);
        }
        self.append(Node { dtype: DType::U8, ..node })
    }

    /// A layer's input. If the weights are quantized and the input's elements all come from one grid, it is
    /// dequantized last, so that the layer can take the bytes.
    pub(super) fn input_for(&self, weights: &Constant, x: &Value) -> Result<Value> {
        let mut grids = Vec::new();
        let is_moved = weights.codes.is_some()
            && self.dequantized(x).is_none()
            && self.is_moved_from_bytes(x, &mut grids, &mut { SEARCH_BUDGET });
        let mut known = grids.iter().filter(|&&source| source != Source::Zero);
        match known.next() {
            Some(first @ &Source::Bytes(grid)) if is_moved && known.all(|source| source == first) => {
                self.dequantize(&self.quantize(x, grid)?, grid)
            }
            _ => Ok(x.clone()),
        }
    }

    /// Bytes of either sign as unsigned ones.
    pub fn unsigned(&self, bytes: &Value) -> Result<Value> {
        let signed = self
            .own_node(bytes)
            .filter(|node| matches!(node.op, Op::Cast))
            .and_then(|node| self.dequantized(&node.inputs[0]));
        match signed {
            _ if bytes.dtype == DType::U8 => Ok(bytes.clone()),
            Some((unsigned, Grid::SIGNED)) => Ok(unsigned),
            _ => self.quantize(&self.cast(bytes, DType::F32)?, Grid::SIGNED),
        }
    }

    /// The inverse of [`Self::unsigned`].
    pub fn signed_as(&self, bytes: &Value, dtype: DType) -> Result<Value> {
        if dtype == DType::U8 { Ok(bytes.clone()) } else { self.cast(&self.dequantize(bytes, Grid::SIGNED)?, dtype) }
    }

    /// The node that made a value in the branch that is being built.
    fn own_node(&self, value: &Value) -> Option<Node> {
        let node = &self.graph.borrow().nodes[value.node()?];
        (node.guard == self.guard.get()).then(|| node.clone())
    }

    pub(super) fn dequantized(&self, x: &Value) -> Option<(Value, Grid)> {
        let (op, mut inputs) = self.producer(x)?;
        Grid::of(&op, Unary::Dequantize).map(|grid| (inputs.remove(0), grid))
    }

    /// Whether `x` is dequantized bytes and constants that were only moved. Lists where its elements come from.
    fn is_moved_from_bytes(&self, x: &Value, sources: &mut Vec<Source>, budget: &mut usize) -> bool {
        if x.constant().is_some() {
            sources.push(if x.scalar() == Some(0.0) { Source::Zero } else { Source::Constant });
            return true;
        }
        if let Some((_, grid)) = self.dequantized(x) {
            sources.push(Source::Bytes(grid));
            return true;
        }
        self.own_node(x).filter(|node| node.op.moved_inputs() > 0 && spend(budget)).is_some_and(|node| {
            node.inputs
                .iter()
                .take(node.op.moved_inputs())
                .all(|input| self.is_moved_from_bytes(input, sources, budget))
        })
    }

    /// Whether each element of `x` is a function of the same element of one tensor of bytes.
    fn has_one_source(&self, x: &Value, source: &mut Option<Value>, budget: &mut usize) -> bool {
        if x.constant().is_some() {
            return x.capacity() == 1;
        }
        let Some(node) = self.own_node(x).filter(|_| spend(budget)) else { return false };
        match node.op {
            Op::Step { op: StepOp::Lookup, .. } => self.has_one_source(&node.inputs[0], source, budget),
            _ if x.dtype == DType::U8 => source.get_or_insert_with(|| x.clone()).is(x),
            _ => node.op.is_elementwise() && node.inputs.iter().all(|input| self.has_one_source(input, source, budget)),
        }
    }

    /// Folds `x`, which has one source, with a vector in that source's place.
    fn with_source(&self, x: &Value, source: &Value, vector: &Value) -> Result<Value> {
        match self.producer(x) {
            _ if x.is(source) => Ok(vector.clone()),
            None if x.capacity() == 1 => self.reshape(x, Vec::new()),
            None => Ok(x.clone()),
            Some((op, inputs)) => {
                let inputs =
                    inputs.iter().map(|input| self.with_source(input, source, vector)).collect::<Result<Vec<_>>>()?;
                self.push(op, &inputs, x.dtype, vector.shape.clone())
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Bytes(Grid),
    /// Lies on every grid.
    Zero,
    Constant,
}

fn spend(budget: &mut usize) -> bool {
    budget.checked_sub(1).inspect(|&rest| *budget = rest).is_some()
}
