//! Where a step's operands lie.

use edge_kernels_cpu::Address;
use edge_plan::{Operand, Plan, Region, Step};
use edge_vocabulary::{Layout, Refusal};

/// Positions in a session's table of regions. The inputs, the outputs and the states follow these, in that order.
pub(crate) mod base {
    pub const ARENA: usize = 0;
    pub const WEIGHTS: usize = 1;
    pub const REPACKED: usize = 2;
    pub const PORTS: usize = 3;
}

/// An operand's first element: a position in the table of regions, and bytes from there.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub base: usize,
    pub offset: usize,
}

impl Place {
    pub fn address(self, bases: &[Address]) -> Address {
        Address(bases[self.base].0.wrapping_add(self.offset))
    }
}

#[derive(Clone)]
pub(super) struct Located {
    pub layout: Layout,
    pub place: Place,
}

/// Weights that opening rearranged, and the position among the step's reads of those that they stand for.
pub(super) type Moved = (usize, Located);

/// Room to list what any one step reads, so that a run allocates nothing however many that is.
pub(crate) struct OperandTable {
    pub(super) layouts: Vec<Layout>,
    pub(super) addresses: Vec<Address>,
}

impl OperandTable {
    pub fn for_plans(plans: &[Plan]) -> Self {
        let most = plans.iter().flat_map(|plan| &plan.steps).map(|step| step.reads().count()).max().unwrap_or(0);
        Self { layouts: vec![Layout::absent(); most], addresses: vec![Address(std::ptr::null_mut()); most] }
    }
}

/// Without counts, an operand that depends on them is at its capacity and has no place.
pub(super) fn locate(plan: &Plan, operand: &Operand, counts: Option<&[i64]>) -> Result<Located, Refusal> {
    let (Some(buffer), false) = (operand.buffer, counts.is_none() && operand.is_dynamic()) else {
        return Ok(Located { layout: operand.layout()?, place: Place { base: base::ARENA, offset: 0 } });
    };
    let buffer = &plan.buffers[buffer as usize];
    let counts = counts.unwrap_or_default();
    let layout = operand.counted_layout(counts)?;
    let offset = operand.locate(&layout, buffer, counts)?;
    let base = match buffer.region {
        Region::Arena => base::ARENA,
        Region::Weights => base::WEIGHTS,
        Region::Input => base::PORTS + buffer.port as usize,
        Region::Output => base::PORTS + plan.inputs.len() + buffer.port as usize,
        Region::State => base::PORTS + plan.inputs.len() + plan.outputs.len() + buffer.port as usize,
    };
    Ok(Located { layout, place: Place { base, offset } })
}

/// Calls `read` for all that the step reads, in order, and returns its output. Each is checked against its buffer.
pub(super) fn locate_all(
    plan: &Plan,
    step: &Step,
    repacked: &[Moved],
    counts: Option<&[i64]>,
    read: &mut dyn FnMut(Located),
) -> Result<Located, Refusal> {
    for (position, operand) in step.reads().enumerate() {
        match repacked.iter().find(|moved| moved.0 == position) {
            Some((_, weights)) => read(weights.clone()),
            None => read(locate(plan, operand, counts)?),
        }
    }
    match (&step.outputs[..], &step.workspace) {
        ([], None) => locate(plan, &Operand::default(), counts),
        ([output], None) => locate(plan, output, counts),
        _ => Err("no kernel has several outputs, or a workspace"),
    }
}
