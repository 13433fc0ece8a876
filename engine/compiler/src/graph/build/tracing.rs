//! Turns the graph's arithmetic on shapes into formulas: forwards as tensors of sizes are made, and backwards when an
//! operator asks for the elements of any other.

use std::rc::Rc;

use edge_plan::{Op as StepOp, Result};
use edge_vocabulary::{Binary, DType, Reduction, Unary};

use super::Builder;
use super::sizes::has_short_range;
use crate::graph::{Constant, Op, Size, Span, Value};

/// Longer tensors are data, not sizes.
const MAX_SIZES: usize = 4096;
/// Tracing backwards reads every element of an operand, so it stops at a longer one.
const MOST_TRACED_ELEMENTS: usize = 20;
const MOST_TRACED_NODES: usize = 24;

/// A float that one size decides.
#[derive(Clone)]
struct Real {
    size: Size,
    slope: f64,
    at: Rc<dyn Fn(i64) -> f32>,
}

impl Real {
    fn of(size: Size) -> Self {
        Self { size, slope: 1.0, at: Rc::new(|size| size as f32) }
    }

    fn number(value: f32) -> Self {
        Self { size: Size::ZERO, slope: 0.0, at: Rc::new(move |_| value) }
    }

    fn fixed(&self) -> Option<f64> {
        self.size.fixed().map(|size| (self.at)(size).into())
    }

    /// None unless one of the two is fixed.
    fn combine(self, function: Binary, other: Self) -> Option<Self> {
        let apply: fn(f32, f32) -> f32 = match function {
            Binary::Add => |a, b| a + b,
            Binary::Sub => |a, b| a - b,
            Binary::Mul => |a, b| a * b,
            Binary::Div => |a, b| a / b,
            _ => return None,
        };
        let (slope, size) = match (function, self.fixed(), other.fixed()) {
            (Binary::Mul, _, Some(number)) => (self.slope * number, self.size),
            (Binary::Div, _, Some(number)) => (self.slope / number, self.size),
            (_, _, Some(_)) => (self.slope, self.size),
            (Binary::Mul, Some(number), _) => (other.slope * number, other.size),
            (Binary::Add, Some(_), _) => (other.slope, other.size),
            (Binary::Sub, Some(_), _) => (-other.slope, other.size),
            _ => return None,
        };
        let value = |real: &Self, size: i64| (real.at)(real.size.fixed().unwrap_or(size));
        Some(Self { size, slope, at: Rc::new(move |size| apply(value(&self, size), value(&other, size))) })
    }
}

fn is_short(value: &Value) -> bool {
    value.shape.iter().all(|size| size.is_fixed()) && value.capacity() <= MOST_TRACED_ELEMENTS
}

impl Builder {
    /// The elements of a small tensor. What comes from data is read while running, and has only the bounds that the
    /// arithmetic on it gives.
    pub fn sizes_of(&self, value: &Value) -> Result<Vec<Size>> {
        ensure!(value.capacity() <= MAX_SIZES, Unsupported, "a list of sizes is past the limit of {MAX_SIZES}");
        ensure!(
            value.shape.iter().all(|size| size.is_fixed()),
            Unsupported,
            "the length of a list of sizes is not fixed"
        );
        Ok(self.sizes_within(value, MOST_TRACED_NODES)?.to_vec())
    }

    fn sizes_within(&self, value: &Value, depth: usize) -> Result<Rc<[Size]>> {
        let (None, Some(node)) = (&value.sizes, value.node()) else {
            return Ok(known_sizes(value).unwrap_or_default());
        };
        let guard = self.guard.get();
        if let Some(sizes) = [None, guard].iter().find_map(|&guard| self.read.borrow().get(&(node, guard)).cloned()) {
            return Ok(sizes);
        }
        let sizes = match self.trace_back(value, depth)? {
            Some(sizes) => sizes,
            None => self.read_sizes(value)?,
        };
        self.read.borrow_mut().insert((node, guard), sizes.clone());
        Ok(sizes)
    }

    fn read_sizes(&self, value: &Value) -> Result<Rc<[Size]>> {
        let flat = self.cast(&self.flatten(value)?, DType::I64)?;
        let (min, max) = match value.dtype {
            DType::Bool => (0, 1),
            DType::U8 => (0, u8::MAX.into()),
            _ => (i64::MIN, i64::MAX),
        };
        (0..value.capacity()).map(|index| self.read_size(self.narrow(&flat, 0, index, 1)?, min, max)).collect()
    }

    /// From the sizes in the operands of the node that made `value`.
    fn trace_back(&self, value: &Value, depth: usize) -> Result<Option<Rc<[Size]>>> {
        let Some((op, mut inputs)) =
            self.producer(value).filter(|(_, inputs)| depth > 0 && inputs.iter().all(is_short))
        else {
            return Ok(None);
        };
        if let (Op::Cast, DType::F32, DType::I64 | DType::I32) =
            (&op, inputs.first().map_or(DType::Bool, |x| x.dtype), value.dtype)
        {
            let (min, max) =
                if value.dtype == DType::I32 { (i32::MIN.into(), i32::MAX.into()) } else { (i64::MIN, i64::MAX) };
            let Some(reals) = self.reals(&inputs[0], &mut { MOST_TRACED_NODES })? else { return Ok(None) };
            let truncated = |real: &Real| {
                self.size_function(real.size, real.slope, &|size| ((real.at)(size) as i64).clamp(min, max))
            };
            return reals.iter().map(truncated).collect::<Result<_>>().map(Some);
        }
        let is_arithmetic = match &op {
            Op::Slice(spans) => spans.iter().all(|span| span.start.is_fixed()),
            Op::Step { op: StepOp::Gather(_), .. } => inputs[1].constant().is_some(),
            Op::Binary(_) | Op::Select | Op::Cast | Op::Concat(_) => true,
            op => op.is_view(),
        };
        // A condition has its bounds already.
        let are_integers = inputs.iter().all(|input| matches!(input.dtype, DType::I64 | DType::I32));
        if !is_arithmetic || !are_integers || !matches!(value.dtype, DType::I64 | DType::I32) {
            return Ok(None);
        }
        for input in inputs.iter_mut().filter(|input| input.constant().is_none()) {
            input.sizes = Some(self.sizes_within(input, depth - 1)?);
        }
        self.trace_sizes(&op, &inputs, value.dtype, &value.shape)
    }

    /// The elements of a scalar or a vector of floats, if each follows from one size.
    fn reals(&self, value: &Value, nodes_left: &mut usize) -> Result<Option<Vec<Real>>> {
        if value.dtype != DType::F32 || !is_short(value) || value.rank() > 1 || *nodes_left == 0 {
            return Ok(None);
        }
        let Some((op, inputs)) = self.producer(value) else {
            return Ok(value.constant().map(|constant| constant.floats().into_iter().map(Real::number).collect()));
        };
        *nodes_left -= 1;
        if let (Op::Cast, Some(sizes)) = (&op, inputs.first().and_then(|input| input.sizes.as_ref())) {
            return Ok(sizes.iter().map(|&size| has_short_range(size).then(|| Real::of(size))).collect());
        }
        let lists = inputs.iter().map(|input| self.reals(input, nodes_left)).collect::<Result<Option<Vec<_>>>>()?;
        let length = value.capacity();
        let element = |list: &[Real], index: usize| list[index % list.len()].clone();
        Ok(match (&op, lists.as_deref()) {
            (Op::Reshape | Op::Concat(_), Some(lists)) => Some(lists.concat()),
            (Op::Slice(spans), Some([list])) => {
                let Span { start, step } = spans.first().copied().unwrap_or(Span::WHOLE);
                (0..length as i64).map(|index| list.get((start.fixed()? + index * step) as usize).cloned()).collect()
            }
            (&Op::Binary(function), Some([a, b])) => {
                (0..length).map(|index| element(a, index).combine(function, element(b, index))).collect()
            }
            (Op::Unary(function), Some([list]))
                if matches!(function.kind, Unary::Floor | Unary::Ceil | Unary::Round) =>
            {
                let round = match function.kind {
                    Unary::Floor => f32::floor,
                    Unary::Ceil => f32::ceil,
                    _ => f32::round_ties_even,
                };
                let rounded =
                    |real: &Real| self.size_function(real.size, real.slope, &|size| round((real.at)(size)) as i64);
                let sizes = list.iter().map(rounded).collect::<Result<Vec<_>>>()?;
                sizes.into_iter().map(|size| has_short_range(size).then(|| Real::of(size))).collect()
            }
            _ => None,
        })
    }

    /// Follows sizes through an operation on tensors that hold them.
    pub(super) fn trace_sizes(
        &self,
        op: &Op,
        inputs: &[Value],
        dtype: DType,
        shape: &[Size],
    ) -> Result<Option<Rc<[Size]>>> {
        let elements: usize = shape.iter().map(|size| size.capacity()).product();
        let holds_sizes = matches!(dtype, DType::I64 | DType::I32 | DType::Bool) && elements <= MAX_SIZES;
        if !holds_sizes || inputs.iter().all(|input| input.sizes.is_none()) {
            return Ok(None);
        }
        let small =
            |input: &Value| (input.capacity() <= MAX_SIZES && !input.dtype.is_float()).then(|| known_sizes(input))?;
        let Some(lists) = inputs.iter().map(small).collect::<Option<Vec<_>>>() else { return Ok(None) };

        // To see where an operation moves elements, it is folded on their positions.
        let pool = lists.concat();
        let mut positions = Vec::new();
        for (input, end) in
            inputs.iter().zip(lists.iter().scan(0, |end, list| Some(std::mem::replace(end, *end + list.len()))))
        {
            let numbers: Vec<_> = (end..end + input.capacity()).map(|position| position as i64).collect();
            positions.push(self.reshape(&Constant::from_integers(&numbers).into(), input.shape.clone())?);
        }
        let pick = |positions: Value| -> Vec<Size> {
            positions
                .constant()
                .map_or(Vec::new(), Constant::integers)
                .iter()
                .map(|&position| pool[position as usize])
                .collect()
        };
        let operand = |index: usize| self.broadcast(&positions[index], shape).map(pick);
        let sizes = match op {
            Op::Reshape | Op::Transpose(_) | Op::Slice(_) | Op::Broadcast | Op::Concat(_) => {
                pick(self.push(op.clone(), &positions, DType::I64, shape.to_vec())?)
            }
            Op::Step { op: StepOp::Gather(_), .. } if inputs[1].constant().is_some() => {
                pick(self.push(op.clone(), [&positions[0], &inputs[1]], DType::I64, shape.to_vec())?)
            }
            Op::Cast if dtype != DType::Bool => pool.clone(),
            Op::Binary(function) => {
                operand(0)?.into_iter().zip(operand(1)?).map(|(a, b)| self.size(*function, a, b)).collect()
            }
            Op::Select => {
                let triples = operand(0)?.into_iter().zip(operand(1)?).zip(operand(2)?);
                triples.map(|((test, chosen), otherwise)| self.size_select(test, chosen, otherwise)).collect()
            }
            Op::Step { op: StepOp::Reduce(reduction), .. } if elements == 1 => {
                let function = match reduction {
                    Reduction::Sum => Binary::Add,
                    Reduction::Product => Binary::Mul,
                    Reduction::Min => Binary::Min,
                    Reduction::Max => Binary::Max,
                    Reduction::Mean => return Ok(None),
                };
                pool.iter().copied().reduce(|a, b| self.size(function, a, b)).into_iter().collect()
            }
            _ => return Ok(None),
        };
        let fits = |size: &Size| {
            dtype != DType::I32
                || (i32::try_from(size.lower_bound()).is_ok() && i32::try_from(size.upper_bound()).is_ok())
        };
        Ok((sizes.len() == elements && sizes.iter().all(fits)).then(|| sizes.into()))
    }
}

fn known_sizes(value: &Value) -> Option<Rc<[Size]>> {
    value.sizes.clone().or_else(|| Some(value.constant()?.integers().into_iter().map(Size::of).collect()))
}
