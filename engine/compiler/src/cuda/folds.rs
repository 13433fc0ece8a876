//! Gathers the steps around a reduction, a softmax or a normalisation into one fold.

use edge_kernels_cuda::{Access, Arguments, Fold, Mapping, Resizing, Sweep, Tensor};
use edge_plan::{Op, Operand, Step, are_apart};
use edge_vocabulary::Layout;

use super::kernels::tensor;
use super::reindex::reindex;

/// A fold of consecutive steps.
#[derive(Clone)]
pub struct Folded {
    pub fold: Fold,
    /// By their slots.
    pub inputs: Vec<Operand>,
    pub output: Operand,
    pub members: usize,
}

impl Folded {
    /// None unless a fold can begin with this step.
    pub fn beginning_with(step: &Step) -> Option<Self> {
        let first = step.inputs.first()?;
        let data = Access { slot: Some(0), start: 0, tensor: tensor(first).ok()? };
        let mut own = Self { fold: Fold::of(data), inputs: vec![first.clone()], output: first.clone(), members: 0 };
        if let Op::Map(_) = step.op {
            let dims = step.outputs[0].layout().ok()?.dims;
            let layout = &mut own.fold.data.tensor.layout;
            *layout = Layout { strides: layout.broadcast(&dims)?, dims, dtype: layout.dtype };
        }
        own.take(step, 0)?;
        Some(own)
    }

    /// With the step that reads its output, which nothing else does.
    pub fn followed_by(&self, step: &Step) -> Option<Self> {
        let slot = step.inputs.iter().position(|input| input.buffer == self.output.buffer)?;
        let read = &step.inputs[slot];
        let is_whole = read.offset == self.output.offset && read.dtype == self.output.dtype;
        // Sizes that vary are followed only where nothing is reshaped or resized.
        let is_resized = !self.fold.resizings.is_empty() || matches!(step.op, Op::Resample(_));
        if (step.is_dynamic() || self.output.is_dynamic()) && (is_resized || *read != self.output) {
            return None;
        }
        let mut own = Some(self).filter(|_| is_whole && (slot == 0 || matches!(step.op, Op::Map(_))))?.clone();
        if !self.is_complete() {
            // Until the rows are known, the fold takes the axes of its last step.
            let [from, to] = [self.output.layout().ok()?, read.layout().ok()?];
            for access in own.fold.accesses_mut().skip(1) {
                access.tensor.layout = reindex(&access.tensor, &from, &to)?;
            }
        }
        own.take(step, slot)?;
        let is_apart = own.inputs.iter().all(|input| are_apart(input, &own.output) == Ok(true));
        (is_apart && own.inputs.len() <= Arguments::INPUTS).then_some(own)
    }

    /// Whether it has the step that works along rows.
    pub fn is_complete(&self) -> bool {
        self.fold.sweep.is_some() || self.fold.reduction.is_some()
    }

    fn add_input(&mut self, operand: &Operand) -> usize {
        self.inputs.push(operand.clone());
        self.inputs.len() - 1
    }

    /// Adds a step, whose input in `slot` is what the fold gives so far.
    fn take(&mut self, step: &Step, slot: usize) -> Option<()> {
        let read = step.inputs[slot].layout().ok()?;
        let written = self.fold.output.tensor.layout.clone();
        let is_complete = self.is_complete();
        let seen = |operand: &Operand, slot: Option<usize>| {
            let mut tensor = tensor(operand).ok()?;
            if is_complete {
                tensor.layout = reindex(&tensor, &read, &written)?;
            }
            Some(Access { slot, start: 0, tensor })
        };
        let output = seen(step.outputs.first()?, None)?;
        if !is_complete {
            self.fold.extents = tensor(&step.inputs[slot]).ok()?.extents();
        }
        let only = |axis: usize| (0..read.rank()).map(|own| own == axis).collect();
        match step.op {
            Op::Resample(axis) if !is_complete && self.fold.before.is_none() => {
                self.take_resizing(step, axis, &output.tensor)?
            }
            Op::Map(ref map) if self.members == 0 || read.dims == step.outputs[0].layout().ok()?.dims => {
                let mut inputs = Vec::new();
                for (own, input) in step.inputs.iter().enumerate() {
                    inputs.push(if own == slot { None } else { Some(seen(input, Some(self.add_input(input)))?) });
                }
                let mapping = Mapping {
                    program: map.program.clone(),
                    saturates: map.saturates,
                    dtype: output.tensor.dtype,
                    inputs,
                };
                let place = if is_complete { &mut self.fold.after } else { &mut self.fold.before };
                place.replace(mapping).is_none().then_some(())?;
            }
            Op::Softmax(softmax) if !is_complete => {
                self.fold.along = only(softmax.axis);
                self.fold.sweep = Some(Sweep::Softmax { logarithmic: softmax.logarithmic });
            }
            Op::Normalize(norm) if !is_complete => {
                let aligned = |operand: &Operand| Some(tensor(operand).ok()?.alignment / size_of::<f32>());
                let aligned = aligned(&step.inputs[1])?.min(aligned(&step.inputs[2])?);
                let factors = self.add_input(&step.inputs[1]);
                self.add_input(&step.inputs[2]);
                self.fold.along = only(read.rank() - 1);
                self.fold.sweep =
                    Some(Sweep::Normalize { epsilon: norm.epsilon, centred: norm.centred, factors, aligned });
            }
            Op::Reduce(reduction) if self.fold.reduction.is_none() => {
                let extents = &self.fold.extents;
                let result = &output.tensor;
                let is_reduced = |axis: usize| {
                    let is_kept = !is_complete && result.extent(axis) == extents[axis];
                    extents[axis] != 1.into() && !is_kept && (result.dims[axis] == 1 || result.strides[axis] == 0)
                };
                let along: Vec<_> = (0..extents.len()).map(is_reduced).collect();
                (!is_complete || along == self.fold.along).then_some(())?;
                self.fold.along = along;
                self.fold.between = self.fold.after.take();
                self.fold.reduction = Some((reduction, result.dtype));
            }
            _ => return None,
        }
        self.fold.output = output;
        if self.fold.reduction.is_some() {
            let sizes = self.fold.output.tensor.layout.dims.iter_mut().zip(&self.fold.along);
            sizes.filter(|(_, along)| **along).for_each(|(size, _)| *size = 1);
        }
        self.output = step.outputs[0].clone();
        self.members += 1;
        Some(())
    }

    fn take_resizing(&mut self, step: &Step, axis: usize, result: &Layout) -> Option<()> {
        let is_first_here = self.fold.resizings.iter().all(|own| own.positions.tensor.strides[axis] == 0);
        let table = tensor(&step.inputs[1]).ok().filter(|_| is_first_here)?;
        let taps = table.dims[1];
        let data = &mut self.fold.data.tensor.layout;
        let length = data.dims[axis];
        let stride = std::mem::take(&mut data.strides[axis]);
        let mut layout = Layout { dtype: table.dtype, ..result.clone() };
        layout.strides.fill(0);
        layout.strides[axis] = taps as isize;
        let alignment = table.alignment.min(tensor(&step.inputs[2]).ok()?.alignment);
        let positions = Access {
            slot: Some(self.add_input(&step.inputs[1])),
            start: 0,
            tensor: Tensor { layout, counted: Vec::new(), alignment },
        };
        self.add_input(&step.inputs[2]);
        self.fold.resizings.push(Resizing { positions, taps, length, stride });
        for access in self.fold.accesses_mut().skip(1) {
            access.tensor.layout.dims.clone_from(&result.dims);
        }
        Some(())
    }
}
