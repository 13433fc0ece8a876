//! Folds an operation on constants by compiling and running it, so that no operator is written twice.

use std::sync::Arc;

use edge_boards::Target;
use edge_kernels_cpu::Cpu;
use edge_plan::{Port, Program, Result};
use edge_runtime::{Model, Pool};
use prost::bytes::Bytes;

use crate::Options;
use crate::graph::{Constant, Counts, Graph, Node, Op};
use crate::{lower, memory};

/// Folding may not make a constant larger than this: beyond it, a small file could demand any time and memory.
const MAX_FOLDED_BYTES: usize = 1 << 30;

/// `counts` has the count that the node sets, if any.
pub(crate) fn evaluate(node: Node, counts: Counts) -> Result<Constant> {
    let value = node.value(0);
    let bytes = value.capacity() * value.dtype.size();
    ensure!(
        bytes <= MAX_FOLDED_BYTES,
        Unsupported,
        "a computed constant takes {bytes} bytes, and the limit is {MAX_FOLDED_BYTES}"
    );
    let dtype = node.dtype;
    // A constant may be a guard, such as the square of 1e-20.
    let keeps_subnormals = !matches!(node.op, Op::Conv(_));
    let nodes = vec![Node { guard: None, keeps_subnormals, ..node }];
    let graph = Graph { nodes, outputs: vec![(String::new(), value)], counts, ..Graph::default() };

    let mut weights = lower::WeightStore::new()?;
    let (mut plan, _) = lower::lower(&graph, Target::PORTABLE, &mut weights, &lower::plain, &Options::default())?;
    memory::place(&mut plan, false)?;
    let outputs = vec![Port { dtype, ..Port::default() }];
    let program = Program { outputs, plans: vec![plan], ..Program::default() };
    let weights = weights.finish();
    let model = Model::new(edge_plan::verify(program, weights.len())?, weights.into(), Cpu::portable())?;

    let mut session = Arc::new(model).untouched_session(&Pool::single_threaded())?;
    session.run().map_err(|cause| error!(InvalidModel, "{cause}"))?;
    let output = session.output(0)?;
    Constant::new(dtype, output.shape(), Bytes::copy_from_slice(output.as_bytes()))
}
