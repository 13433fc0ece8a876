//! Matrix products and convolutions.

use edge_plan::op::Axis;
use edge_plan::{Op as StepOp, Result};
use edge_vocabulary::{Binary, DType, Reduction};

use super::Builder;
use crate::graph::{Constant, Conv, Form, Op, Shape, Size, Span, Value, shape_text};

/// The most taps that are spelt out one by one.
const MAX_SPELT_TAPS: usize = 4096;

impl Builder {
    /// As NumPy's `matmul`.
    pub fn matmul(&self, a: &Value, b: &Value) -> Result<Value> {
        let misfit = || {
            error!(
                InvalidModel,
                "{}{} and {}{} cannot be multiplied",
                a.dtype,
                self.shape_text(&a.shape),
                b.dtype,
                self.shape_text(&b.shape)
            )
        };
        if a.rank() == 0 || b.rank() == 0 || a.dtype != b.dtype {
            return Err(misfit());
        }
        if b.rank() == 1 {
            let product = self.matmul(a, &self.unsqueeze(b, 1)?)?;
            return self.squeeze(&product, &[product.rank() - 1]);
        }
        if a.rank() == 1 {
            let product = self.matmul(&self.unsqueeze(a, 0)?, b)?;
            return self.squeeze(&product, &[product.rank() - 2]);
        }
        let rank = a.rank().max(b.rank());
        let left = self.widen(a, 0, rank)?;
        let right = self.widen(b, 0, rank)?;
        let depth = left.shape[rank - 1];
        let other_depth = right.shape[rank - 2];
        let columns = right.shape[rank - 1];
        if depth != other_depth && depth.is_fixed() && other_depth.is_fixed() {
            return Err(misfit());
        }
        if self.follows_inputs(depth) || self.follows_inputs(other_depth) {
            self.require_equal(depth, other_depth, || misfit().to_string())?;
        }
        let mut shape = self.common_shape(&left.shape[..rank - 2], &right.shape[..rank - 2])?;
        shape.extend([left.shape[rank - 2], columns]);

        if !a.dtype.is_float() {
            let products = self.mul(self.unsqueeze(&left, rank)?, self.unsqueeze(&right, rank - 2)?)?;
            return self.squeeze(&self.reduce(Reduction::Sum, &products, &[rank - 1])?, &[rank - 1]);
        }
        let is_matrix = right.capacity() > 0 && right.shape[..rank - 2].iter().all(|&size| size == Size::ONE);
        if is_matrix && a.dtype == DType::F32 && right.constant().is_some() && depth == other_depth && rank <= 5 {
            let matrix = self.reshape(&right, vec![Size::ONE, depth, columns])?;
            if let Some(weights) = self.swap_axes(&matrix, 1, 2)?.constant() {
                if let Some(product) = self.product_in_blocks(&left, weights)? {
                    return Ok(product);
                }
                let conv = Conv::new(Form::MatMul, Vec::new(), weights.clone(), self.is_half.get());
                return self.push(Op::Conv(Box::new(conv)), [&self.input_for(weights, &left)?], DType::F32, shape);
            }
        }
        let shortcut = self.as_attention(a, b, &shape)?;
        let product =
            self.push(Op::Step { op: StepOp::MatMul, inner: Some(rank - 1) }, [&left, &right], a.dtype, shape)?;
        self.offer_shortcut(&product, shortcut);
        Ok(product)
    }

    /// `weights` are `[groups, outputs in a group, inputs in a group, window..]`; `output` is the spatial size.
    pub fn convolve(&self, form: Form, x: &Value, weights: &Value, window: &[Axis], output: &[Size]) -> Result<Value> {
        self.require_float(x)?;
        self.require_float(weights)?;
        let dims = self.dims(weights)?;
        let groups = dims[0];
        let group_outputs = dims[1];
        let group_inputs = dims[2];
        self.fixed(x.shape[1])?;
        ensure!(
            x.shape[1] == Size::from(groups * group_inputs) && weights.capacity() > 0,
            InvalidModel,
            "the input has shape {}, and the weights are for {} channels",
            shape_text(&x.shape),
            groups * group_inputs
        );
        let shape = [vec![x.shape[0], (groups * group_outputs).into()], output.to_vec()].concat();
        self.check_shape(&shape)?;
        let Some(constant) = weights.constant() else {
            return self.convolve_by_products(form, x, weights, window, shape);
        };
        // A scale for each channel needs no change of layout, and its neighbours can absorb it.
        let is_point = window.iter().all(|axis| (axis.size, axis.stride, axis.pad_before) == (1, 1, 0));
        if is_point && (group_inputs, group_outputs) == (1, 1) && shape == x.shape && constant.codes.is_none() {
            return self.mul(x, self.along(&self.flatten(weights)?, 1, x.rank())?);
        }
        // A panel would be nearly empty, so take the depthwise kernel, and mix the channels on the smaller side of it.
        if groups > 1 && group_inputs == 1 && (2..8).contains(&group_outputs) {
            if 2 * output.iter().map(|size| size.capacity()).product::<usize>() * x.shape[0].capacity() * groups
                < x.capacity()
            {
                let part = |index: usize| {
                    self.unsqueeze(&self.convolve(form, x, &self.narrow(weights, 1, index, 1)?, window, output)?, 2)
                };
                return self
                    .reshape(&self.concat(&(0..group_outputs).map(part).collect::<Result<Vec<_>>>()?, 2)?, shape);
            }
            let times: Shape =
                (0..x.rank()).map(|axis| if axis == 1 { group_outputs.into() } else { Size::ONE }).collect();
            let weights = self.reshape_to(weights, &[&[groups * group_outputs, 1], &dims[2..]].concat())?;
            return self.convolve(form, &self.repeat(x, &times, true)?, &weights, window, output);
        }
        let conv = Conv::new(form, window.to_vec(), constant.clone(), self.is_half.get());
        self.push(Op::Conv(Box::new(conv)), [&self.input_for(constant, x)?], DType::F32, shape)
    }

    /// For weights that are computed while running, as in a tracker's correlation.
    fn convolve_by_products(
        &self,
        form: Form,
        x: &Value,
        weights: &Value,
        window: &[Axis],
        shape: Shape,
    ) -> Result<Value> {
        let mut x = x.clone();
        let mut weights = weights.clone();
        let mut window = window.to_vec();
        let zero = Constant::number(DType::F32, 0.0).into();
        for (index, axis) in window.iter_mut().enumerate().filter(|_| form == Form::Transposed) {
            let mut spread = x.shape.clone();
            spread[index + 2] = self.size(Binary::Mul, spread[index + 2], Size::of(axis.stride.into()));
            x = self.update(
                &self.broadcast(&zero, &spread)?,
                &x,
                Span::along(x.rank(), index + 2, Size::ZERO, axis.stride.into()),
            )?;
            weights = self.reverse(&weights, index + 3)?;
            *axis = Axis { stride: 1, pad_before: ((axis.size - 1) * axis.dilation) as i32 - axis.pad_before, ..*axis };
        }
        let dims = self.dims(&weights)?;
        let depth: usize = dims[2..].iter().product();
        let columns = vec![shape[0], dims[0].into(), depth.into(), self.size_product(&shape[2..])];
        let columns = self.reshape(&self.patches(&x, &window, &shape[2..], &zero)?, columns)?;
        self.reshape(&self.matmul(&self.reshape_to(&weights, &[dims[0], dims[1], depth])?, &columns)?, shape)
    }

    /// From the first tap of so many windows to their last.
    pub fn reach(&self, axis: &Axis, windows: Size) -> Size {
        let stride = i64::from(axis.stride);
        self.size(Binary::Add, self.size(Binary::Mul, windows, Size::of(stride)), Size::of(axis.extent() - stride))
    }

    /// Just what so many windows reach, inside the input or outside it.
    pub fn padded_for(&self, x: &Value, window: &[Axis], output: &[Size], fill: &Value) -> Result<Value> {
        let mut pads = vec![[Size::ZERO; 2]; 2];
        for ((axis, &output), &input) in window.iter().zip(output).zip(&x.shape[2..]) {
            let before = self.pad_before(axis);
            let after = self.size(Binary::Sub, self.size(Binary::Sub, self.reach(axis, output), before), input);
            pads.push([before, after]);
        }
        self.pad(x, &pads, fill)
    }

    /// What each tap of a window sees, as `[batch, channels, taps, output..]`.
    pub fn patches(&self, x: &Value, window: &[Axis], output: &[Size], fill: &Value) -> Result<Value> {
        let taps: usize = window.iter().map(|axis| axis.size as usize).product();
        ensure!(
            taps <= MAX_SPELT_TAPS,
            Unsupported,
            "its window has {taps} taps, and the limit in this form is {MAX_SPELT_TAPS}"
        );
        let padded = self.padded_for(x, window, output, fill)?;
        let tap = |mut number: usize| {
            let mut spans = vec![Span::WHOLE; x.rank()];
            for (span, axis) in spans[2..].iter_mut().zip(window).rev() {
                *span = Span {
                    start: (number % axis.size as usize * axis.dilation as usize).into(),
                    step: axis.stride.into(),
                };
                number /= axis.size as usize;
            }
            self.unsqueeze(&self.slice(&padded, spans, [&x.shape[..2], output].concat())?, 2)
        };
        self.concat(&(0..taps).map(tap).collect::<Result<Vec<_>>>()?, 2)
    }
}
