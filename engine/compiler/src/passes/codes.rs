//! Chooses what a product with coded weights computes in.

use edge_plan::Op as StepOp;

use crate::graph::{Graph, Op};
use crate::{Options, Precision};

/// The model only allows its input to be rounded. The reference for `check` does not, and a GPU would gain nothing.
pub fn choose_arithmetic(graph: &mut Graph, options: &Options, is_for_gpu: bool) {
    let uses = graph.uses();
    let on_cpu = crate::cuda::in_light_loops(graph, &uses);
    for (node, on_cpu) in graph.nodes.iter_mut().zip(on_cpu) {
        if let Op::Step { op: StepOp::CodedProduct(coding), .. } = &mut node.op {
            let may_round = !options.unoptimised && !node.names.iter().any(|name| options.keep_fp32.contains(&**name));
            let asks_halves = options.precision.map_or(coding.takes_halves, |precision| precision == Precision::Fp16);
            coding.rounds_input &= may_round && !is_for_gpu;
            coding.takes_halves = may_round && is_for_gpu && !on_cpu && asks_halves;
        }
    }
}
