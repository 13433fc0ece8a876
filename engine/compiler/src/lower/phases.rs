//! Spares a convolution its products with zeros: a transposed one is cut into ordinary ones, and a dilated one loses the
//! taps that never leave its padding.

use edge_plan::op::Axis;
use edge_vocabulary::Binary;

use crate::graph::{Conv, Counts, Filter, Form, Node, Size, Span};

/// An ordinary convolution that computes some of the output's pixels.
#[derive(Clone)]
pub(super) struct Phase {
    pub window: Vec<Axis>,
    pub filter: Filter,
    /// The pixels, as a slice of the output in the model's order of axes.
    pub spans: Vec<Span>,
    pub shape: Vec<Size>,
    /// Whether its pixels meet no tap, and so get only the bias and the epilogue.
    is_blank: bool,
}

impl Phase {
    /// On one axis of a transposed convolution, the outputs `first`, `first + stride`.. meet only some of the taps,
    /// and in reverse. Taking those alone multiplies no inserted zeros.
    fn split(&self, index: usize, first: i64, counts: &mut Counts) -> Self {
        let mut phase = self.clone();
        let axis = self.window[index];
        let stride = i64::from(axis.stride);
        let dilation = i64::from(axis.dilation);
        let distance = |tap: i64| first + i64::from(axis.pad_before) - tap * dilation;
        let taps: Vec<_> = (0..i64::from(axis.size)).rev().filter(|&tap| distance(tap) % stride == 0).collect();
        let from_first = counts.combine(Binary::Sub, self.shape[index + 2], Size::of(first));
        let outputs = counts.steps(from_first, stride);
        let step = taps.get(1).map_or(-1, |second| second - taps[0]);
        phase.window[index] = Axis {
            size: taps.len().max(1) as u32,
            dilation: (-step * dilation / stride).max(1) as u32,
            // Outputs that meet no tap get a window that never leaves the padding.
            pad_before: taps.first().map_or(outputs.upper_bound(), |&last| -distance(last) / stride) as i32,
            ..Axis::POINT
        };
        phase.spans[index + 2] = Span { start: Size::of(first), step: stride };
        phase.shape[index + 2] = outputs;

        phase.is_blank |= taps.is_empty();
        phase.keep(index + 3, taps.first().copied().unwrap_or(0), step, taps.len().max(1));
        // One channel of that padding gives the same zeros as all of them.
        if taps.is_empty() && self.filter.groups() == 1 {
            phase.keep(2, 0, 1, 1);
        }
        phase
    }

    /// Slices one axis of the weights.
    fn keep(&mut self, axis: usize, first: i64, step: i64, count: usize) {
        let layout = &self.filter.weights.layout;
        let mut kept = layout.shape.clone();
        kept[axis] = count.into();
        let spans = Span::along(kept.len(), axis, Size::of(first), step);
        self.filter.weights = self.filter.weights.with_layout(layout.slice(&spans, &kept));
    }

    /// Keeps, on one axis, the taps that meet some of the `inputs`.
    fn trim(&mut self, index: usize, inputs: Size) {
        let axis = self.window[index];
        let Some((inputs, outputs)) = inputs.fixed().zip(self.shape[index + 2].fixed()) else { return };
        let sweep = (outputs - 1) * i64::from(axis.stride);
        let start = |tap: i64| tap * i64::from(axis.dilation) - i64::from(axis.pad_before);
        let taps: Vec<_> = (0..i64::from(axis.size)).filter(|&tap| (-sweep..inputs).contains(&start(tap))).collect();
        let Some(&first) = taps.first().filter(|_| axis.dilation > 1 && taps.len() < axis.size as usize) else {
            return;
        };
        let dilation = if taps.len() > 1 { axis.dilation } else { 1 };
        self.window[index] = Axis { size: taps.len() as u32, dilation, pad_before: -start(first) as i32, ..axis };
        self.keep(index + 3, first, 1, taps.len());
    }
}

pub(super) fn phases(conv: &Conv, node: &Node, counts: &mut Counts) -> Vec<Phase> {
    let shape = &node.shape;
    let spans = vec![Span::WHOLE; node.shape.len()];
    let mut phases = vec![Phase {
        window: conv.window.clone(),
        filter: conv.filter.clone(),
        spans: spans.clone(),
        shape: shape.clone(),
        is_blank: false,
    }];
    for index in (0..conv.window.len()).filter(|_| conv.form == Form::Forward && conv.padding.is_none()) {
        phases[0].trim(index, node.inputs[0].shape[index + 2]);
    }
    for (index, axis) in conv.window.iter().enumerate().filter(|_| conv.form == Form::Transposed) {
        let firsts = 0..i64::from(axis.stride).min(shape[index + 2].upper_bound());
        let pairs = phases.iter().flat_map(|phase| firsts.clone().map(move |first| (phase, first)));
        phases = pairs.map(|(phase, first)| phase.split(index, first, counts)).collect();
    }
    // One pass over everything is cheaper than several with gaps. A residual may share the output's memory.
    let is_mostly_blank = 2 * phases.iter().filter(|phase| phase.is_blank).count() > phases.len();
    if !is_mostly_blank || node.inputs.len() > 1 {
        return phases;
    }
    let (mut blank, reached): (Vec<_>, Vec<_>) = phases.into_iter().partition(|phase| phase.is_blank);
    let mut everywhere = Phase { spans, shape: shape.clone(), ..blank.swap_remove(0) };
    for (axis, size) in everywhere.window.iter_mut().zip(&shape[2..]) {
        axis.pad_before = size.upper_bound() as i32 + (axis.size * axis.dilation) as i32;
    }
    std::iter::once(everywhere).chain(reached).collect()
}
