//! The sizes of a session's inputs: setting them, choosing valid ones, and checking them before a run.

use edge_plan::limits::MAX_DIMENSIONS;
use edge_plan::{Operand, Plan, Result, inline_error};
use edge_vocabulary::Dims;

use super::Session;
use super::valid_sizes::{Sizes, nearest_valid, unmet};
use crate::image::Pictures;
use crate::tensor::find;
use crate::{Frame, Key};

/// Each counted axis of an input, and the position of its dimension.
fn varying_axes<'a>(plan: &'a Plan, input: &'a Operand) -> impl Iterator<Item = (usize, usize)> + 'a {
    input.counted.iter().filter_map(|counted| Some((counted.axis as usize, plan.dimension_of(counted.count)?)))
}

pub(super) fn smallest(plan: &Plan, input: usize) -> Dims {
    (0..plan.inputs[input].dims.len()).map(|axis| *plan.input_range(input, axis).start()).collect()
}

impl Session {
    /// Gives an input another shape, within the ranges that the model was compiled for. A new session has the smallest.
    ///
    /// The input's elements stay packed, so fill it afterwards. Inputs that share a dimension must agree by the next run.
    /// A change in the shape of a tied input resets the state.
    pub fn set_shape(&mut self, key: impl Key, shape: &[usize]) -> Result<()> {
        let input = find(&self.model.program().inputs, key, "input")?;
        self.reshape(input, shape)
    }

    fn reshape(&mut self, input: usize, shape: &[usize]) -> Result<()> {
        if *self.shapes[input] == *shape {
            return Ok(());
        }
        let program = self.model.program();
        let Some(plan) = program.plans.iter().position(|plan| plan.takes(input, shape)) else {
            return Err(inline_error!(
                InvalidArgument,
                "input {:?} has shape {}, but was given {shape:?}\nhelp: compile the model with ranges that hold it, as in --dim NAME=LO..HI",
                program.inputs[input].name,
                program.input_ranges(input)
            ));
        };
        if plan != self.plan {
            return self.set_batch(program.plans[plan].batch as usize);
        }
        self.require_idle()?;
        self.shapes[input].copy_from_slice(shape);
        if self.ties[input].is_some() {
            self.reset_state();
        }
        Ok(())
    }

    /// Switches every input to another of the batch sizes that the model was compiled for. A new session has the
    /// smallest. A change of size resets the state.
    pub fn set_batch(&mut self, batch: usize) -> Result<()> {
        let plans = &self.model.program().plans;
        let plan = plans.iter().position(|plan| plan.batches().contains(&batch)).ok_or_else(|| {
            let first = *plans[0].batches().start();
            let last = *plans[plans.len() - 1].batches().end();
            inline_error!(
                InvalidArgument,
                "the model has plans for batches {first} to {last}, not {batch}\nhelp: compile it with a range, as in --shape NAME=1..{batch}x3x256x192"
            )
        })?;
        let own = &plans[plan];
        let has_batch = |(view, shape): (&Operand, &Dims)| {
            varying_axes(own, view).all(|(axis, dimension)| !own.dimensions[dimension].is_batch || shape[axis] == batch)
        };
        if plan == self.plan && own.inputs.iter().zip(&self.shapes).all(has_batch) {
            return Ok(());
        }
        self.require_idle()?;
        // SAFETY: `&mut self` keeps all views of the inputs away, and no run is in flight.
        self.each_pair(|difference, _, own, other| unsafe { difference.level(own, other) })?;
        let own = &self.model.program().plans[plan];
        for (input, (view, shape)) in own.inputs.iter().zip(&mut self.shapes).enumerate() {
            if plan != self.plan {
                *shape = smallest(own, input);
            }
            for (axis, _) in varying_axes(own, view).filter(|&(_, dimension)| own.dimensions[dimension].is_batch) {
                shape[axis] = batch;
            }
        }
        self.plan = plan;
        self.finished = None;
        self.reset_state();
        Ok(())
    }

    /// The one that is set. For `edge-run`; not stable.
    #[doc(hidden)]
    pub fn batch(&self) -> usize {
        let plan = self.current_plan();
        let batch = plan.dimensions.iter().position(|dimension| dimension.is_batch);
        batch.zip(self.sizes(false).ok()).map_or(plan.batch as usize, |(dimension, sizes)| sizes[dimension])
    }

    /// Gives a picture's input the smallest valid shape that holds a frame in its own proportions, for
    /// [`fill_from`](crate::Input::fill_from). The frame keeps its size unless the ranges make it grow or shrink.
    /// Other inputs that have those dimensions follow.
    pub fn fit_shape(&mut self, key: impl Key, frame: &Frame) -> Result<()> {
        let input = find(&self.model.program().inputs, key, "input")?;
        let frame = frame.shown().size.map(f64::from);
        let plan = self.current_plan();
        let port = &self.model.program().inputs[input];
        let axes = Pictures::side_axes(port, &plan.inputs[input])?;
        let ranges = axes.map(|axis| plan.input_range(input, axis));
        let scale_to = |side: usize, size: usize| size as f64 / frame[side];
        let least = scale_to(0, *ranges[0].start()).max(scale_to(1, *ranges[1].start()));
        let most = scale_to(0, *ranges[0].end()).min(scale_to(1, *ranges[1].end()));
        let scale = least.max(1.0).min(most);
        let mut wanted = [None; MAX_DIMENSIONS];
        for (axis, dimension) in varying_axes(plan, &plan.inputs[input]) {
            if let Some(side) = axes.iter().position(|&own| own == axis) {
                wanted[dimension] = Some((frame[side] * scale).round() as usize);
            }
        }
        self.choose_sizes(&wanted)
    }

    /// Gives each dimension that has a wanted size the next valid one, or else the nearest below it. The others keep
    /// theirs. For `edge-run`; not stable.
    #[doc(hidden)]
    pub fn choose_sizes(&mut self, wanted: &[Option<usize>]) -> Result<()> {
        self.require_idle()?;
        let model = self.model.clone();
        let plan = &model.program().plans[self.plan];
        let wanted_for = |dimension: usize| {
            wanted.get(dimension).copied().flatten().filter(|_| plan.dimensions[dimension].next.is_none())
        };
        let sizes = self.sizes(false)?;
        let sizes = nearest_valid(plan, wanted, sizes, &mut self.counts)?;
        for (input, view) in plan.inputs.iter().enumerate() {
            let mut shape = self.shapes[input].clone();
            for (axis, dimension) in varying_axes(plan, view).filter(|&(_, dimension)| wanted_for(dimension).is_some())
            {
                shape[axis] = sizes[dimension];
            }
            self.reshape(input, &shape)?;
        }
        Ok(())
    }

    /// Each dimension's size, in the state or else in the first input that has it.
    fn sizes(&self, must_agree: bool) -> Result<Sizes> {
        let plan = self.current_plan();
        let ports = &self.model.program().inputs;
        let mut sizes = [0; MAX_DIMENSIONS];
        let mut first_input = [None; MAX_DIMENSIONS];
        for (position, _) in plan.dimensions.iter().enumerate().filter(|(_, dimension)| dimension.next.is_some()) {
            let has_it = |view: &Operand| varying_axes(plan, view).any(|(_, own)| own == position);
            sizes[position] = self.state_sizes[position];
            first_input[position] =
                plan.states.iter().position(has_it).map(|state| &self.model.program().states[state].name);
        }
        for (input, view) in plan.inputs.iter().enumerate() {
            for (axis, dimension) in varying_axes(plan, view) {
                let size = self.shapes[input][axis];
                match first_input[dimension] {
                    None => {
                        sizes[dimension] = size;
                        first_input[dimension] = Some(&ports[input].name);
                    }
                    Some(first) if must_agree && size != sizes[dimension] => {
                        return Err(inline_error!(
                            InvalidArgument,
                            "{:?} is {} in input {first:?}, and {size} in input {:?}\nhelp: set the shape of each",
                            plan.dimensions[dimension].name,
                            sizes[dimension],
                            ports[input].name
                        ));
                    }
                    Some(_) => {}
                }
            }
        }
        Ok(sizes)
    }

    /// Sets the counts as they are when a run begins, and checks that the graph can take the inputs' shapes.
    pub(super) fn start_counts(&mut self) -> Result<()> {
        if !self.current_plan().states.is_empty() {
            self.prepare_state(&self.sizes(false)?)?;
        }
        let sizes = self.sizes(true)?;
        let plan = &self.model.program().plans[self.plan];
        plan.reset_counts(&sizes, &mut self.counts);
        let broken = plan.requirements.iter().find(|requirement| self.counts[requirement.count as usize] == 0);
        broken.map_or(Ok(()), |requirement| Err(unmet(plan, requirement, &sizes)))
    }

    pub(super) fn require_same_shape(&self, output: usize, input: usize) -> Result<()> {
        let found = self.current_plan().outputs[output].counted_layout(&self.final_counts).unwrap_or_default().dims;
        if found == self.shapes[input] {
            return Ok(());
        }
        let program = self.model.program();
        Err(inline_error!(
            Run,
            "output {:?} has shape {found:?}, so it cannot feed input {:?}, which has {:?}",
            program.outputs[output].name,
            program.inputs[input].name,
            self.shapes[input]
        ))
    }
}
