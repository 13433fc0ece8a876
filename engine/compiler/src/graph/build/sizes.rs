//! Arithmetic on sizes, and the passage between sizes and integer tensors.

use std::rc::Rc;

use edge_plan::{Op as StepOp, Result};
use edge_vocabulary::{Binary, DType, Reduction};

use super::Builder;
use crate::graph::{Constant, Node, Op, Size, Value};

/// Longer tensors are data, not sizes.
const MAX_SIZES: usize = 4096;

impl Builder {
    pub fn size(&self, function: Binary, a: Size, b: Size) -> Size {
        self.graph.borrow_mut().counts.combine(function, a, b)
    }

    pub fn size_product(&self, sizes: &[Size]) -> Size {
        self.graph.borrow_mut().counts.product(sizes)
    }

    /// `chosen` where `test` is one, and `otherwise` where it is zero.
    pub fn size_select(&self, test: Size, chosen: Size, otherwise: Size) -> Size {
        if let Some(test) = test.fixed() {
            return if test == 0 { otherwise } else { chosen };
        }
        let change = self.size(Binary::Mul, test, self.size(Binary::Sub, chosen, otherwise));
        self.size(Binary::Add, otherwise, change).within(
            chosen.lower_bound().min(otherwise.lower_bound()),
            chosen.upper_bound().max(otherwise.upper_bound()),
        )
    }

    /// `ceil(length / step)`, and zero for a negative length.
    pub fn size_steps(&self, length: Size, step: i64) -> Size {
        let length = self.size(Binary::Max, length, Size::ZERO);
        self.size(Binary::Div, self.size(Binary::Add, length, Size::of(step - 1)), Size::of(step))
    }

    /// A vector of `int64`.
    pub fn sizes_tensor(&self, sizes: &[Size]) -> Result<Value> {
        if let Some(values) = sizes.iter().map(|size| size.fixed()).collect::<Option<Vec<_>>>() {
            return Ok(Constant::from_integers(&values).into());
        }
        let element = |&size: &Size| match size.count {
            None => Ok(Constant::from_integers(&[size.known()]).into()),
            Some(count) => {
                let value = self.push(Op::step(StepOp::WriteCount(count)), [], DType::I64, vec![Size::ONE])?;
                Ok(Value { sizes: Some([size].into()), ..value })
            }
        };
        self.concat(&sizes.iter().map(element).collect::<Result<Vec<_>>>()?, 0)
    }

    /// The elements of a small tensor. Those that come from data are read while running, and have no bounds.
    pub fn sizes_of(&self, value: &Value) -> Result<Vec<Size>> {
        ensure!(value.capacity() <= MAX_SIZES, Unsupported, "a list of sizes is past the limit of {MAX_SIZES}");
        if let Some(sizes) = known_sizes(value) {
            return Ok(sizes.to_vec());
        }
        ensure!(
            value.shape.iter().all(|size| size.is_fixed()),
            Unsupported,
            "the length of a list of sizes depends on the data"
        );
        let flat = self.cast(&self.flatten(value)?, DType::I64)?;
        let read = |index: usize| {
            let element = self.narrow(&flat, 0, index, 1)?;
            let count = self.graph.borrow_mut().counts.measured();
            let node = self.node(Op::step(StepOp::ReadCount), vec![element], DType::I64, vec![Size::ZERO]);
            self.append(Node { sets: Some(count), ..node })?;
            let (min, max) = if value.dtype == DType::Bool { (0, 1) } else { (i64::MIN, i64::MAX) };
            Ok(Size::counted(count, min, max))
        };
        (0..value.capacity()).map(read).collect()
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
