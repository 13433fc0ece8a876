//! A chain's stages at the sizes of one run, and the kernel of one of them for one band.

use std::ops::Range;

use edge_kernels_cpu::conv::Algorithm;
use edge_kernels_cpu::{ChannelsLastPool, Cpu, Delivery};
use edge_plan::Step;
use edge_plan::op::add_pads;
use edge_vocabulary::{Layout, Pooling, Refusal, require, slot};

use super::Pass;
use super::bands::{HEIGHT, Link, MOST_STAGES};

/// The operands of a convolution between its input and its residual.
const WEIGHTS: usize = slot::RESIDUAL - slot::WEIGHTS;

#[derive(Clone, Copy)]
pub(in crate::cpu) struct Operands<'a> {
    pub step: &'a Step,
    /// For each stage. Max pooling has none, and no weights.
    pub algorithms: &'a [Option<&'static Algorithm>],
    /// Of all that the step reads.
    pub layouts: &'a [Layout],
    pub output: &'a Layout,
}

pub(super) struct Stages {
    pub input: Layout,
    pub residual: Layout,
    /// Their outputs are dense, but for the last.
    pub links: heapless::Vec<Link, MOST_STAGES>,
    /// Where each stage's weights are among the inputs.
    pub weights: [Range<usize>; MOST_STAGES],
}

/// So many rows of one image of the batch.
fn band_of(image: &Layout, rows: usize) -> Layout {
    let mut band = image.clone();
    if !image.is_empty() {
        band.dims[0] = 1;
        band.dims[HEIGHT] = rows;
    }
    band
}

impl Stages {
    /// Without counts, it has the capacities.
    pub fn new(Operands { step, layouts, output, .. }: Operands, counts: Option<&[i64]>) -> Result<Self, Refusal> {
        let ([input, .., residual], 2) = (layouts, step.inputs.len()) else {
            return Err("a chain does not have two inputs");
        };
        require!(*residual == Layout::absent() || residual.dims == output.dims, "the residual is misshapen");
        let mut stages = Self {
            input: input.clone(),
            residual: residual.clone(),
            links: heapless::Vec::new(),
            weights: Default::default(),
        };
        let mut first = slot::WEIGHTS;
        for (stage, weights) in step.stages.iter().zip(&mut stages.weights) {
            require!(
                stage.weights.len() == if stage.is_max_pool { 0 } else { WEIGHTS },
                "a stage has the wrong number of weights"
            );
            *weights = first..first + stage.weights.len();
            first = weights.end;
            let weight_bytes = layouts[weights.clone()].iter().map(|layout| layout.len() * layout.dtype.size()).sum();
            let mut link = Link { window: stage.conv.window, output: output.clone(), weight_bytes };
            if let Some(result) = &stage.result {
                link.output = result.layout(counts)?;
            }
            if let Some(counts) = counts {
                add_pads(&mut link.window, &mut stage.counted_pads.iter().copied(), counts)?;
            }
            stages.links.push(link).map_err(|_| "a chain has too many stages")?;
        }
        Ok(stages)
    }

    /// `operands` are those that it was made from, and `Bands` has accepted its images.
    pub fn build(&self, cpu: Cpu, operands: Operands, pass: Pass, to: Delivery) -> Result<(), Refusal> {
        let Pass { stage, .. } = pass;
        let mut conv = operands.step.stages[stage].conv;
        conv.window = self.links[stage].window;
        conv.window.pad[1] = pass.pad_above;
        let source = stage.checked_sub(1).map_or(&self.input, |before| &self.links[before].output);
        let output = band_of(&self.links[stage].output, pass.output_rows);
        let mut inputs: [_; slot::COUNT] = std::array::from_fn(|_| Layout::absent());
        inputs[slot::INPUT] = band_of(source, pass.input_rows);
        if stage + 1 == self.links.len() {
            inputs[slot::RESIDUAL] = band_of(&self.residual, pass.output_rows);
        }
        let Some(algorithm) = operands.algorithms[stage] else {
            require!(inputs[slot::RESIDUAL].is_empty(), "pooling has a residual");
            to.send(ChannelsLastPool::new(cpu, conv.window, Pooling::Max, &inputs[slot::INPUT], &output)?);
            return Ok(());
        };
        inputs[slot::WEIGHTS..slot::RESIDUAL].clone_from_slice(&operands.layouts[self.weights[stage].clone()]);
        algorithm.build(cpu, &conv, &inputs, &output, to)
    }
}
