//! Finds the layers that cost less on planes than with channels last: those with few channels, and cheap ones whose
//! input and output would both have to be rearranged.

use edge_kernels_cpu::conv::MOST_PLANAR_DEPTH;
use edge_plan::Op as StepOp;
use edge_plan::op::Axis;
use edge_vocabulary::{DType, KernelSet, Panels};

use super::homes::Users;
use crate::graph::{Form, Graph, Node, Op, Size};

/// So few channels are cheap to rearrange later, for a layer that wants them last.
const FEW_CHANNELS: usize = 4;
/// With more taps times channels, the planar kernels' rows overflow L1.
const CACHED_DEPTH: f64 = 128.0;

/// For each node, whether it should keep its input's planes if it gets any.
pub(super) fn preferring_planes(graph: &Graph, users: &[Users], set: KernelSet) -> Vec<bool> {
    let mut prefers = vec![false; graph.nodes.len()];
    let mut needs_channels_last = vec![false; graph.nodes.len()];
    for (id, node) in graph.nodes.iter().enumerate().rev().filter(|&(id, _)| users[id].is_alive) {
        let is_followed = users[id].nodes.iter().any(|&(user, _)| needs_channels_last[user]);
        let is_layer = matches!(node.op, Op::Conv(_) | Op::Step { op: StepOp::Pool(_), .. });
        prefers[id] = PlanarCandidate::of(node).is_some_and(|layer| {
            (!is_followed || layer.groups * layer.outputs <= FEW_CHANNELS) && layer.is_cheaper_on_planes(set)
        });
        needs_channels_last[id] = is_followed || (is_layer && !prefers[id]);
    }
    prefers
}

/// A pooling counts as a depthwise convolution.
struct PlanarCandidate<'a> {
    window: &'a [Axis],
    is_transposed: bool,
    groups: usize,
    /// In a group.
    inputs: usize,
    outputs: usize,
    /// Of the input and of the output.
    sizes: [&'a [Size]; 2],
}

impl<'a> PlanarCandidate<'a> {
    /// None if the planar kernels cannot compute it.
    fn of(node: &'a Node) -> Option<Self> {
        let [input] = &node.inputs[..] else { return None };
        let (window, is_transposed, [groups, inputs, outputs]) = match &node.op {
            Op::Conv(conv) if conv.form != Form::MatMul && conv.padding.is_none() && conv.slopes.is_none() => {
                let sizes = [conv.filter.groups(), conv.filter.group_inputs(), conv.filter.group_outputs()];
                (&conv.window, conv.form == Form::Transposed, sizes)
            }
            Op::Step { op: StepOp::Pool(pool), .. } => (&pool.window, false, [node.shape[1].capacity(), 1, 1]),
            _ => return None,
        };
        let depth = window.iter().try_fold(inputs, |depth, axis| depth.checked_mul(axis.size as usize))?;
        let fits = [input.dtype, node.dtype] == [DType::F32; 2]
            && !window.is_empty()
            && depth <= MOST_PLANAR_DEPTH
            && input.shape.iter().chain(&node.shape).all(|size| size.is_fixed() && size.max > 0);
        fits.then(|| Self {
            window,
            is_transposed,
            groups,
            inputs,
            outputs,
            sizes: [&input.shape[2..], &node.shape[2..]],
        })
    }

    /// Compares rough cycles for one output pixel of one group.
    fn is_cheaper_on_planes(&self, set: KernelSet) -> bool {
        let product = |value: fn(&Axis) -> u32| self.window.iter().map(|axis| f64::from(value(axis))).product::<f64>();
        let [read, written] = self.sizes.map(|sizes| sizes.iter().map(|size| size.max as f64).product::<f64>());
        let inputs = self.inputs as f64;
        let outputs = self.outputs as f64;
        let lanes = set.lanes() as f64;
        let mut taps = product(|axis| axis.size);
        let stride = f64::from(self.window[self.window.len() - 1].stride);
        let mut width = self.sizes[1][self.window.len() - 1].max as f64;
        let mut steps = [stride, 1.0];
        // The share of the outputs that meet any tap. The others are filled in one pass.
        let mut reached = 1.0;
        if self.is_transposed {
            reached = product(|axis| axis.size.min(axis.stride)) / product(|axis| axis.stride);
            taps = taps / product(|axis| axis.stride);
            width = width / stride;
            steps = [1.0, stride];
        } else if taps == 1.0 && read == written {
            width = written;
        }
        // Every other value is still read in vectors. Wider steps, and all stores with gaps, go one value at a time.
        let copy = |step: f64| if step == 1.0 { 3.0 / lanes } else { 2.0 };
        let misses = if taps * inputs > CACHED_DEPTH { 4.0 / lanes } else { 0.0 };
        let gather = misses + if steps[0] == 2.0 { 0.6 } else { copy(steps[0]) };
        let scatter = copy(steps[1]);
        let on_planes = taps * inputs * (gather + 10.0 / width + 0.6 * outputs / lanes) + outputs * scatter * reached;

        let is_depthwise = self.groups > 1 && self.inputs == 1 && self.outputs == 1;
        let vectors = if is_depthwise {
            (self.groups as f64 / lanes).ceil() / self.groups as f64
        } else {
            (outputs / lanes).ceil()
        };
        let rearranged = |channels: usize| if self.groups * channels > 1 { 0.7 * channels as f64 } else { 0.0 };
        let sizes = [self.groups, self.outputs, (taps * inputs) as usize];
        let products = match Panels::for_direct(set, DType::F32, sizes, self.inputs).width {
            1 if set.lanes() > 1 => outputs * (2.0 * taps * inputs / lanes + 10.0),
            _ => taps * (0.6 * inputs + if is_depthwise { 0.0 } else { 1.5 }) * vectors,
        };
        // Where the arithmetic is most of the work, the kernels for channels last do it better.
        let is_light = self.outputs as f64 <= lanes / 2.0 || taps * inputs <= 4.0 * lanes;
        is_light && on_planes < products + rearranged(self.inputs) * read / written + rearranged(self.outputs)
    }
}
