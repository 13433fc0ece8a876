//! Finds the runs of steps that one kernel computes, so that what lies between them never reaches memory.

use edge_kernels_cuda::{Chain, Gpu, Kernel, Layer, Phase, Sliding, Tensor, phases};
use edge_plan::limits::MAX_STEP_OUTPUTS;
use edge_plan::{Op, Operand, Region, Step, are_apart};
use edge_runtime::multiply_adds;

use super::folds::Folded;
use super::kernels::tensor;
use super::shifts;
use crate::chains::{as_stage, chain, hands_over};
use crate::joining::Neighbours;

pub struct Fusion {
    pub members: usize,
    pub step: Step,
    pub kernel: Kernel,
}

pub struct Search<'a> {
    pub neighbours: &'a Neighbours<'a>,
    /// For each of their steps.
    pub is_on_gpu: Vec<bool>,
    pub gpu: Gpu,
}

fn tensors(step: &Step) -> Option<Vec<Tensor>> {
    step.reads().map(|operand| tensor(operand).ok()).collect()
}

impl Search<'_> {
    /// The steps that may share a kernel with this one, which comes first.
    fn run_from(&self, first: usize) -> impl Iterator<Item = &Step> {
        let steps = &self.neighbours.steps;
        let suits = move |&index: &usize| self.is_on_gpu[index] && steps[index].guard == steps[first].guard;
        (first..steps.len()).take_while(suits).map(|index| steps[index])
    }

    /// `rank` picks among a product's tiles.
    pub fn fusion_from(&self, first: usize, rank: usize) -> Option<Fusion> {
        self.phases_from(first, rank).or_else(|| self.chain_from(first, rank)).or_else(|| self.folds_from(first))
    }

    /// The bytes from one operand to another, if those stay the same wherever buffers are placed.
    fn distance(&self, from: &Operand, to: &Operand) -> Option<i64> {
        let Some(buffers) = from.buffer.zip(to.buffer) else { return (from.buffer == to.buffer).then_some(0) };
        let [first, second] = [buffers.0, buffers.1].map(|buffer| self.neighbours.plan.buffers[buffer as usize]);
        let is_settled = from.buffer == to.buffer || [first.region, second.region] == [Region::Weights; 2];
        is_settled
            .then(|| second.offset as i64 - first.offset as i64 + (to.offset - from.offset) * to.dtype.size() as i64)
    }

    fn phases_from(&self, first: usize, rank: usize) -> Option<Fusion> {
        let start = self.run_from(first).next()?;
        let is_phase = |step: &&Step| {
            let is_in_floats = matches!(&step.stages[..], [stage] if stage.conv.quantization.is_none());
            is_in_floats && !step.is_dynamic() && step.nodes == start.nodes && step.inputs[0] == start.inputs[0]
        };
        let members: Vec<_> = self.run_from(first).take_while(is_phase).take(MAX_STEP_OUTPUTS).collect();
        let outputs: Vec<_> = members.iter().map(|step| step.outputs[0].clone()).collect();
        let mut inputs = Vec::from_iter(members.first().filter(|_| members.len() > 1)?.reads().cloned());
        for operand in members.iter().flat_map(|step| step.reads()) {
            if !inputs.contains(operand) {
                inputs.push(operand.clone());
            }
        }
        let is_alone =
            |(number, own)| inputs.iter().chain(&outputs[..number]).all(|other| are_apart(other, own) == Ok(true));
        outputs.iter().enumerate().all(is_alone).then_some(())?;

        let operands: Vec<_> =
            members.iter().map(|step| tensors(step).zip(tensor(&step.outputs[0]).ok())).collect::<Option<_>>()?;
        let mut all = Vec::new();
        for (step, (inputs, output)) in members.iter().zip(&operands) {
            all.push(Phase {
                layer: Layer { conv: &step.stages[0].conv, counted_pads: [None; 3], inputs, output },
                inputs: start
                    .reads()
                    .zip(step.reads())
                    .map(|(from, to)| self.distance(from, to))
                    .collect::<Option<_>>()?,
                output: self.distance(&start.outputs[0], &step.outputs[0])?,
            });
        }
        let op = Op::Phases(members.iter().map(|step| multiply_adds(step)).sum());
        let step = Step { op, inputs, outputs, stages: Vec::new(), ..start.clone() };
        Some(Fusion { members: members.len(), step, kernel: phases(self.gpu, rank, &all)? })
    }

    fn chain_from(&self, first: usize, rank: usize) -> Option<Fusion> {
        let mut run = self.run_from(first);
        let members @ [product, window] = [run.next()?, run.next()?];
        let [first_stage, second_stage] = [as_stage(product)?, as_stage(window)?];
        let is_apart = |read| are_apart(read, &window.outputs[0]) == Ok(true);
        let keeps_inputs = product.inputs.iter().chain(&window.inputs[1..]).all(is_apart);
        if first_stage.is_max_pool
            || members.iter().any(|step| step.is_dynamic())
            || !hands_over(self.neighbours, members)
            || !keeps_inputs
        {
            return None;
        }
        let later_inputs = tensors(window)?;
        let sliding = match second_stage.is_max_pool {
            true => Sliding::MaxPool(&second_stage.conv.window),
            false => Sliding::Depthwise(&second_stage.conv, &later_inputs[1..]),
        };
        let output = &tensor(&window.outputs[0]).ok()?;
        let own =
            Chain { conv: &first_stage.conv, inputs: &tensors(product)?, between: &later_inputs[0], sliding, output };
        Some(Fusion { members: 2, kernel: own.kernel(self.gpu, rank)?, step: chain(&members) })
    }

    /// The longest one.
    fn fold_from(&self, first: usize) -> Option<Folded> {
        let mut run = self.run_from(first);
        let start = Folded::beginning_with(run.next()?);
        let grow =
            |so_far: &Folded| so_far.followed_by(run.next().filter(|_| self.neighbours.is_private(&so_far.output))?);
        std::iter::successors(start, grow).filter(Folded::is_complete).last()
    }

    fn folds_from(&self, first: usize) -> Option<Fusion> {
        let mut series = vec![self.fold_from(first)?];
        let mut end = first + series[0].members;
        while series.len() < shifts::LONGEST_SERIES
            && self.run_from(first).nth(end - first).is_some()
            && let Some(next) = self.fold_from(end).filter(|next| shifts::continues(&series, next))
        {
            end += next.members;
            series.push(next);
        }
        let Folded { fold, inputs, output, members } =
            if series.len() > 1 { shifts::merge(self.neighbours.plan, &series) } else { series.remove(0) };
        let steps = &self.neighbours.steps[first..end];
        let along_rows = steps.iter().find(|step| !matches!(step.op, Op::Map(_) | Op::Resample(_)))?;
        let step = Step { op: Op::Fold, inputs, outputs: vec![output], ..(*along_rows).clone() };
        Some(Fusion { members, step, kernel: fold.kernel().ok().filter(|_| members > 1)? })
    }
}
