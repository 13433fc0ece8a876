//! Decides which steps run on the GPU, and compiles their kernels.

mod branches;
mod devices;
mod folds;
mod fusions;
mod kernels;
mod library;
mod loops;
mod nvrtc;
mod reindex;
mod shifts;

use edge_kernels_cuda::{Arguments, Gpu, Kernel, Kernels, Module, THREADS};
use edge_plan::{Buffer, Launch, Op, Operand, Plan, Region, Step};
use edge_vocabulary::{DType, Layout};

use self::fusions::{Fusion, Search};
use crate::Probe;
use crate::joining::{Neighbours, replace_steps};

pub use branches::find_awaited;
pub use kernels::{IN_LIGHT_LOOP, admit};
pub use loops::in_light_loops;
pub use nvrtc::{compile, nvrtc_version};

/// What compiles one plan's kernels.
pub struct Assignment<'a> {
    pub gpu: Gpu,
    /// For a step of the finished plan without its probes, picks among the tiles, which are in the order of their estimates.
    pub rank: &'a dyn Fn(usize) -> usize,
    pub module: &'a mut Module,
    pub fuses: bool,
}

/// A kernel that meets a bad index does not stop those after it, which is harmless only where they append.
fn may_spoil_state(plan: &Plan) -> bool {
    let on_gpu = || plan.steps.iter().filter(|step| step.is_on_gpu());
    let is_state = |buffer: u32| plan.buffers[buffer as usize].region == Region::State;
    on_gpu().any(|step| step.sets.is_some() || matches!(step.op, Op::Gather(_) | Op::Scatter(_) | Op::RoiAlign(_)))
        && on_gpu()
            .flat_map(|step| &step.outputs)
            .any(|output| output.buffer.is_some_and(is_state) && output.shifts.is_empty())
}

impl Assignment<'_> {
    /// Gives launches to each step that is to run on the GPU, and a reason to the others. Tells whether there are such others.
    pub fn assign(&mut self, plan: &mut Plan, probes: &mut Vec<Probe>) -> bool {
        let refusals = devices::refusals(plan, self.gpu);
        let neighbours = Neighbours::new(plan, probes);
        let is_on_gpu = neighbours.places.iter().map(|&place| refusals[place].is_none()).collect();
        let search = Search { neighbours: &neighbours, is_on_gpu, gpu: self.gpu };
        let mut ranks = vec![0; plan.steps.len()];
        let mut fused = Vec::new();
        let mut next = 0;
        for number in 0.. {
            let Some(&place) = neighbours.places.get(next) else { break };
            ranks[place] = (self.rank)(number);
            let first = next;
            next += 1;
            if self.fuses
                && let Some(Fusion { members, mut step, kernel }) = search.fusion_from(first, ranks[place])
            {
                next = first + members;
                step.launches = vec![self.launch(&step, kernel)];
                fused.push(neighbours.joined(first..next, step));
            }
        }
        let mut is_fused = vec![false; plan.steps.len()];
        fused.iter().for_each(|(places, _)| is_fused[places.clone()].fill(true));
        for index in (0..plan.steps.len()).filter(|&index| !is_fused[index]) {
            match refusals[index].map_or_else(|| kernels::build(self.gpu, ranks[index], &plan.steps[index]), Err) {
                Ok(kernels) => self.give_launches(plan, index, kernels),
                Err(reason) => plan.steps[index].reason = Some(reason.into()),
            }
        }
        replace_steps(plan, probes, fused);
        plan.scatters_into_state |= may_spoil_state(plan);
        refusals.iter().any(Option::is_some)
    }

    fn launch(&mut self, step: &Step, mut kernel: Kernel) -> Launch {
        let slots = (0..).map(Some).zip(step.reads()).chain(step.outputs.iter().map(|output| (None, output)));
        for (slot, operand) in slots {
            for shift in &operand.shifts {
                kernel.shift(slot, shift.count, shift.stride * operand.dtype.size() as i64);
            }
        }
        if step.is_dynamic() {
            kernel.follow_counts(self.gpu);
        }
        Launch {
            name: kernel.name.into(),
            threads: THREADS as u32,
            blocks: kernel.blocks as u32,
            most_blocks: kernel.most_blocks as u32,
            arguments: Arguments::VERSION,
            starts_early: self.gpu.overlaps_kernels(),
            entry: self.module.add(kernel),
        }
    }

    fn give_launches(&mut self, plan: &mut Plan, index: usize, Kernels { launches, workspace_bytes }: Kernels) {
        let step = &mut plan.steps[index];
        if workspace_bytes > 0 {
            let sums = Layout::dense(DType::I32, &[workspace_bytes / DType::I32.size()]);
            step.workspace = Some(Operand::of(plan.buffers.len() as u32, &sums));
            plan.buffers.push(Buffer { bytes: workspace_bytes as u64, ..Buffer::default() });
        }
        step.launches = launches.into_iter().map(|kernel| self.launch(step, kernel)).collect();
    }
}
