//! What the passes and lowering know of each kind of step.

use edge_plan::Op as StepOp;

/// In which order the axes of a result best lie, unless its kernel wants one of them innermost.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    RowMajor,
    AsFirstInput,
}

#[derive(Clone, Copy)]
pub struct Behaviour {
    /// How many of its first inputs it only moves, or picks the largest elements of. Any type will do for those.
    pub moved_inputs: usize,
    pub order: Order,
    /// Whether it adds or averages its inputs, so that a guard against zero in them carries on.
    pub carries_guards: bool,
    /// Why it stays in float32 among float16 layers, if that lies in its kind.
    pub keeps_float32: Option<&'static str>,
    /// Whether it matters even if nothing reads its result. Then it has no output.
    pub acts_alone: bool,
}

pub fn behaviour(op: &StepOp) -> Behaviour {
    const PLAIN: Behaviour = Behaviour {
        moved_inputs: 0,
        order: Order::RowMajor,
        carries_guards: false,
        keeps_float32: None,
        acts_alone: false,
    };
    const IN_PLACE: Behaviour = Behaviour { order: Order::AsFirstInput, ..PLAIN };
    const NORMALISES: Option<&str> = Some("normalisations keep float32");
    const INTERPOLATES: Option<&str> = Some("interpolation keeps float32");
    match op {
        StepOp::Interleave => Behaviour { moved_inputs: usize::MAX, ..PLAIN },
        StepOp::Gather(_) => Behaviour { moved_inputs: 1, ..PLAIN },
        StepOp::Pool(pool) => Behaviour { moved_inputs: usize::from(!pool.average), carries_guards: true, ..PLAIN },
        StepOp::Reduce(_) | StepOp::CumulativeSum(_) => {
            Behaviour { carries_guards: true, keeps_float32: Some("long sums keep float32"), ..IN_PLACE }
        }
        StepOp::Softmax(_) => Behaviour { keeps_float32: NORMALISES, ..IN_PLACE },
        StepOp::Normalize(_) | StepOp::Lrn(_) => Behaviour { keeps_float32: NORMALISES, ..PLAIN },
        StepOp::MatMul => Behaviour { keeps_float32: Some("products of two computed tensors have no bound"), ..PLAIN },
        StepOp::CodedProduct(_) => {
            Behaviour { keeps_float32: Some("coded weights are multiplied by float32"), ..PLAIN }
        }
        StepOp::Attention(_) => {
            Behaviour { keeps_float32: Some("its result does not lead only into float16 layers"), ..PLAIN }
        }
        StepOp::Resample(_) => Behaviour { carries_guards: true, keeps_float32: INTERPOLATES, ..IN_PLACE },
        StepOp::GridSample(_) | StepOp::RoiAlign(_) => Behaviour { keeps_float32: INTERPOLATES, ..PLAIN },
        StepOp::Lookup | StepOp::TopK(_) | StepOp::Scatter(_) => IN_PLACE,
        StepOp::ReadCount | StepOp::Fail(_) | StepOp::Loop(_) | StepOp::Repeat => {
            Behaviour { acts_alone: true, ..PLAIN }
        }
        StepOp::NonZero | StepOp::Nms(_) | StepOp::WriteCount(_) | StepOp::ResizeTable(_) | StepOp::Random(_) => PLAIN,
        // In a graph, it gives the same bits another type.
        StepOp::Copy => IN_PLACE,
        // Only lowering makes these.
        StepOp::Conv | StepOp::Map(_) | StepOp::Reflow | StepOp::Fold | StepOp::Phases(_) => PLAIN,
    }
}
