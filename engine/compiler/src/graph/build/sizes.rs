//! Arithmetic on sizes, and tensors that hold them.

use edge_plan::op::Axis;
use edge_plan::{Op as StepOp, Result};
use edge_vocabulary::{Binary, DType};

use super::Builder;
use crate::graph::{Constant, Node, Op, Size, Value};

/// The most values of one size that are tried one by one.
const MOST_VALUES: i64 = 1 << 22;

pub(super) fn has_short_range(size: Size) -> bool {
    size.lower_bound() >= i32::MIN.into()
        && size.upper_bound() <= i32::MAX.into()
        && size.upper_bound() - size.lower_bound() < MOST_VALUES
}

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
        self.graph.borrow_mut().counts.steps(length, step)
    }

    pub fn size_of_count(&self, count: u32) -> Size {
        self.graph.borrow_mut().counts.size(count)
    }

    /// `a - b`, if that is the same in every run.
    pub fn fixed_difference(&self, a: Size, b: Size) -> Option<i64> {
        self.graph.borrow().counts.fixed_difference(a, b)
    }

    /// With its count, if it has one.
    pub fn pad_before(&self, axis: &Axis) -> Size {
        let counted = axis.counted_pad.map_or(Size::ZERO, |count| self.size_of_count(count));
        self.size(Binary::Add, counted, Size::of(axis.pad_before.into()))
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

    /// `function(size)`, which rises by about `slope` for each unit. It is a formula if one is exact over the whole range,
    /// and is otherwise looked up while running.
    pub fn size_function(&self, size: Size, slope: f64, function: &dyn Fn(i64) -> i64) -> Result<Size> {
        const MOST_DIVISOR: i64 = 1024;
        if let Some(size) = size.fixed() {
            return Ok(Size::of(function(size)));
        }
        ensure!(has_short_range(size), Unsupported, "it scales a size that has over {MOST_VALUES} values");
        let first = size.lower_bound();
        let values: Vec<_> = (first..=size.upper_bound()).map(function).collect();
        let (least, most) =
            values.iter().fold((i64::MAX, i64::MIN), |(least, most), &own| (least.min(own), most.max(own)));
        let is_near = |&divisor: &i64| (slope * divisor as f64 - (slope * divisor as f64).round()).abs() < 1e-4;
        let is_modest = least >= 0 && most <= i32::MAX.into() && slope.abs() < 1e6;
        if let Some(divisor) = (1..=MOST_DIVISOR).find(is_near).filter(|_| is_modest) {
            // The numbers that may be added to `factor * size`, before that is divided.
            let factor = (slope * divisor as f64).round() as i64;
            let gaps = (first..).zip(&values).map(|(size, value)| divisor * value - factor * size);
            let (low, high) =
                gaps.fold((i64::MIN, i64::MAX), |(low, high), gap| (low.max(gap), high.min(gap + divisor - 1)));
            if low <= high {
                let scaled = self.size(Binary::Mul, size, Size::of(factor));
                let dividend = self.size(Binary::Add, scaled, Size::of(0.clamp(low, high)));
                return Ok(self.size(Binary::Div, dividend.within(0, i64::MAX), Size::of(divisor)));
            }
        }
        let place = self.size(Binary::Sub, size, Size::of(first));
        let value = self.slice_axis(&Constant::from_integers(&values).into(), 0, place, Size::ONE, 1)?;
        self.read_size(value, least, most)
    }

    /// Reads one `int64` while running. It is known to lie within these bounds.
    pub(super) fn read_size(&self, element: Value, min: i64, max: i64) -> Result<Size> {
        let size = self.graph.borrow_mut().counts.finding(min, max);
        let node = self.node(Op::step(StepOp::ReadCount), vec![element], DType::I64, vec![Size::ZERO]);
        self.append(Node { sets: size.count, ..node })?;
        Ok(size.within(min, max))
    }
}
