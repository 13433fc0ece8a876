//! Finds the runs of steps that one kernel computes, so that what lies between them never reaches memory.

use edge_kernels_cuda::{Chain, Gpu, Kernel, Sliding, Tensor};
use edge_plan::{Op, Step, are_apart};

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

impl Search<'_> {
    /// The steps that may share a kernel with this one, which comes first.
    fn run_from(&self, first: usize) -> impl Iterator<Item = &Step> {
        let steps = &self.neighbours.steps;
        let suits = move |&index: &usize| self.is_on_gpu[index] && steps[index].guard == steps[first].guard;
        (first..steps.len()).take_while(suits).map(|index| steps[index])
    }

    /// `rank` picks among a product's tiles.
    pub fn fusion_from(&self, first: usize, rank: usize) -> Option<Fusion> {
        self.chain_from(first, rank).or_else(|| self.folds_from(first))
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
        let tensors = |step: &Step| step.reads().map(tensor).collect::<Result<Vec<Tensor>, _>>().ok();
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
