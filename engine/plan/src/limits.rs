//! Limits, well above real models, beyond which a file is refused at once.

pub use edge_vocabulary::MAX_RANK;

/// Of a model file, its weights, one region of memory, or a worker's scratch.
pub const MAX_BYTES: u64 = 16 << 30;
/// In one tensor, not counting axes of size zero.
pub const MAX_ELEMENTS: u64 = 1 << 31;
/// Nodes of one graph, after functions are inlined and recurrent layers unrolled; and steps of one plan.
pub const MAX_NODES: usize = 500_000;
/// Of subgraphs and function calls, and of loops.
pub const MAX_NESTING: usize = 32;
/// Of one loop, times those of the loops around it.
pub const MAX_TRIPS: u64 = 1 << 30;
/// Of one model's inputs, that each have a range.
pub const MAX_DIMENSIONS: usize = 64;
/// Batch sizes that each have a plan.
pub const MAX_PLANS: usize = 256;
/// Of all the plans in an `.edge` file, as stored.
pub const MAX_PLAN_BYTES: usize = 64 << 20;
/// Of one step.
pub const MAX_STEP_OUTPUTS: usize = 16;
