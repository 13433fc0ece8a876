//! Reductions, softmax and normalisation. What feeds one and what takes its result may join it, and never reach memory.

mod source;

use edge_vocabulary::{DType, Instruction, Reduction};

use crate::{Extent, Tensor};

/// An operand, seen over the axes of its fold.
#[derive(Clone)]
pub struct Access {
    /// Among the step's inputs. The output has none.
    pub slot: Option<usize>,
    /// From that operand's first element to this one's.
    pub start: isize,
    pub tensor: Tensor,
}

/// An element-wise program.
#[derive(Clone)]
pub struct Mapping {
    pub program: Vec<Instruction>,
    pub saturates: bool,
    pub dtype: DType,
    /// None stands for what the stage before it gives.
    pub inputs: Vec<Option<Access>>,
}

/// Of the data, along one axis.
#[derive(Clone)]
pub struct Resizing {
    /// The first of each element's taps. Their weights are the next input.
    pub positions: Access,
    pub taps: usize,
    /// Of the data, whose own access does not move along this axis.
    pub length: usize,
    pub stride: isize,
}

/// What gives a row as long as the one that it reads.
#[derive(Clone)]
pub enum Sweep {
    Softmax {
        logarithmic: bool,
    },
    /// The shifts are the input after the factors.
    Normalize {
        epsilon: f32,
        centred: bool,
        factors: usize,
        aligned: usize,
    },
}

/// Only the rows exist whose offset by these strides is below the limit.
#[derive(Clone)]
pub struct Taper {
    pub strides: Vec<isize>,
    pub limit: usize,
}

/// Its stages are in the order of their work. It has a sweep, a reduction or both.
#[derive(Clone)]
pub struct Fold {
    pub data: Access,
    pub resizings: Vec<Resizing>,
    pub before: Option<Mapping>,
    /// For each axis, whether rows run along it.
    pub along: Vec<bool>,
    /// Of each axis. The accesses' own counts do not matter.
    pub extents: Vec<Extent>,
    pub sweep: Option<Sweep>,
    pub between: Option<Mapping>,
    /// With the type of its result.
    pub reduction: Option<(Reduction, DType)>,
    pub after: Option<Mapping>,
    pub output: Access,
    pub taper: Option<Taper>,
}

impl Fold {
    /// One that only copies, until it is given its stages.
    pub fn of(data: Access) -> Self {
        Self {
            resizings: Vec::new(),
            before: None,
            along: vec![false; data.tensor.rank()],
            extents: data.tensor.extents(),
            sweep: None,
            between: None,
            reduction: None,
            after: None,
            output: data.clone(),
            taper: None,
            data,
        }
    }

    pub fn mappings(&self) -> [&Option<Mapping>; 3] {
        [&self.before, &self.between, &self.after]
    }

    /// The output comes first.
    pub fn accesses(&self) -> impl Iterator<Item = &Access> {
        let mapped = self.mappings().into_iter().flatten().flat_map(|mapping| mapping.inputs.iter().flatten());
        [&self.output, &self.data].into_iter().chain(self.resizings.iter().map(|own| &own.positions)).chain(mapped)
    }

    pub fn accesses_mut(&mut self) -> impl Iterator<Item = &mut Access> {
        let mappings = [&mut self.before, &mut self.between, &mut self.after];
        let mapped = mappings.into_iter().flatten().flat_map(|mapping| mapping.inputs.iter_mut().flatten());
        let tables = self.resizings.iter_mut().map(|own| &mut own.positions);
        [&mut self.output, &mut self.data].into_iter().chain(tables).chain(mapped)
    }
}
