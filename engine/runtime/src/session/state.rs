//! What a session keeps from run to run: inputs that are tied to outputs, and the state that a model stores in place.

use edge_kernels_cpu::Nest;
use edge_plan::{Dimension, Operand, Result, inline_error};
use edge_vocabulary::Layout;

use super::Session;
use crate::tensor::find;
use crate::{Input, Key};

impl Session {
    /// Makes an input the model's state: after each successful run it receives this output, which has the same
    /// type and shape. Until then it keeps its contents, which are zero in a new session.
    pub fn tie(&mut self, output: impl Key, input: impl Key) -> Result<()> {
        let program = self.model.program();
        let output = find(&program.outputs, output, "output")?;
        let input = find(&program.inputs, input, "input")?;
        for (plan, from_data) in program.plans.iter().zip(&self.model.from_data) {
            let [from, to] = [&plan.outputs[output], &plan.inputs[input]];
            let is_found = from.counted.iter().any(|axis| from_data[axis.count as usize]);
            let axes = |view: &Operand| view.counted.iter().fold(0u32, |axes, counted| axes | 1 << counted.axis);
            // Counted axes are compared after each run.
            let agrees = |axis: usize| axes(to) & 1 << axis != 0 || from.dims[axis] == to.dims[axis];
            let is_alike = (from.dtype, from.dims.len(), axes(from)) == (to.dtype, to.dims.len(), axes(to));
            if is_found || !is_alike || !(0..to.dims.len()).all(agrees) {
                return Err(inline_error!(
                    InvalidArgument,
                    "output {:?} is {}{:?}{}, so it cannot feed input {:?}, which is {}{:?}",
                    program.outputs[output].name,
                    from.dtype,
                    from.dims,
                    if from.is_dynamic() { " or smaller" } else { "" },
                    program.inputs[input].name,
                    to.dtype,
                    to.dims
                ));
            }
        }
        self.ties[input] = Some(output);
        Ok(())
    }

    /// Starts a new stream: every tied input and every stored state becomes zero, and a state that grows becomes its shortest.
    pub fn reset_state(&mut self) {
        self.reset_stored_state();
        for input in 0..self.ties.len() {
            if self.ties[input].is_some() {
                // A failure of the GPU lasts, so the next run reports it.
                let _ = self.input(input).and_then(Input::bytes_to_replace).map(|bytes| bytes.fill(0));
            }
        }
    }

    /// The present length of the state that grows, or of the longest if there are several. Zero without any.
    pub fn state_length(&self) -> usize {
        let sizes = self.current_plan().dimensions.iter().zip(&self.state_sizes);
        sizes.filter(|(dimension, _)| dimension.next.is_some()).map(|(_, &size)| size).max().unwrap_or(0)
    }

    /// Cuts each state that grows back to at most `length`, as if what followed had never been appended.
    pub fn truncate_state(&mut self, length: usize) -> Result<()> {
        let dimensions = &self.model.program().plans[self.plan].dimensions;
        let grows = |dimension: &&Dimension| dimension.next.is_some();
        if let Some(Dimension { name, least, .. }) =
            dimensions.iter().filter(grows).find(|own| length < own.least as usize)
        {
            return Err(inline_error!(
                InvalidArgument,
                "{name:?} is at least {least}, so it cannot be cut to {length}"
            ));
        }
        for (_, size) in dimensions.iter().zip(&mut self.state_sizes).filter(|(dimension, _)| grows(dimension)) {
            *size = length.min(*size);
        }
        Ok(())
    }

    /// A run that leaves a growing state at its length, so that it can be timed again. For `edge-run`; not stable.
    #[doc(hidden)]
    pub fn run_and_rewind(&mut self) -> Result<()> {
        let length = self.state_length();
        self.run().and_then(|()| self.truncate_state(length))
    }

    /// Copies a stored state, packed and at its present size, to the start of `target`. Returns how many bytes that took.
    pub fn read_state(&self, key: impl Key, target: &mut [u8]) -> Result<usize> {
        let ports = &self.model.program().states;
        let state = find(ports, key, "state")?;
        let layout = self.state_layout(state);
        let size = layout.dtype.size();
        let bytes = layout.len() * size;
        let name = &ports[state].name;
        let room = target.len();
        let target = target
            .get_mut(..bytes)
            .ok_or_else(|| inline_error!(InvalidArgument, "state {name:?} takes {bytes} bytes, not {room}"))?;
        if bytes > 0 {
            let mut runs = Nest::in_order(&layout.dims, [&layout.strides]);
            let length = runs.take(|each| each.strides == [1]).map_or(1, |each| each.size) * size;
            for (target, [first]) in target.chunks_exact_mut(length).zip(runs.walk_all()) {
                target.copy_from_slice(&self.banks[0].states[state][first as usize * size..][..length]);
            }
        }
        Ok(bytes)
    }

    fn state_layout(&self, state: usize) -> Layout {
        let plan = self.current_plan();
        let mut layout = plan.states[state].layout().unwrap_or_default();
        for counted in &plan.states[state].counted {
            layout.dims[counted.axis as usize] =
                plan.dimension_of(counted.count).map_or(0, |own| self.state_sizes[own]);
        }
        layout
    }

    fn reset_stored_state(&mut self) {
        let plan = &self.model.program().plans[self.plan];
        for (dimension, size) in plan.dimensions.iter().zip(&mut self.state_sizes).filter(|(own, _)| own.next.is_some())
        {
            *size = dimension.least as usize;
        }
        for (view, area) in plan.states.iter().zip(&mut self.banks[0].states) {
            let mut dimensions =
                view.counted.iter().filter_map(|own| Some(&plan.dimensions[plan.dimension_of(own.count)?]));
            if !dimensions.any(|dimension| dimension.next.is_some() && dimension.least == 0) {
                area.fill(0);
            }
        }
        self.is_state_damaged = false;
    }

    /// Before a run at these sizes. A state starts afresh when a dimension changes that it shares with the inputs.
    pub(super) fn prepare_state(&mut self, sizes: &[usize]) -> Result<()> {
        let plan = &self.model.program().plans[self.plan];
        let mut has_changed = false;
        for own in plan.states.iter().flat_map(|view| &view.counted).filter_map(|own| plan.dimension_of(own.count)) {
            has_changed |= std::mem::replace(&mut self.state_sizes[own], sizes[own]) != sizes[own];
        }
        if has_changed {
            self.reset_stored_state();
        }
        if self.is_state_damaged {
            return Err(inline_error!(
                InvalidArgument,
                "a run that failed may have written part of the state\nhelp: call reset_state"
            ));
        }
        Ok(())
    }

    /// After a run that succeeded.
    pub(super) fn commit_state(&mut self) {
        for (dimension, size) in self.model.program().plans[self.plan].dimensions.iter().zip(&mut self.state_sizes) {
            if let Some(next) = dimension.next {
                *size = self.counts[next as usize].clamp(dimension.least.into(), dimension.most.into()) as usize;
            }
        }
    }
}
