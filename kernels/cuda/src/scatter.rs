//! Writes values at positions that come from data. Where several meet, the last one wins, or they are combined in order.

use edge_vocabulary::{Binary, DType, Indexing, Layout, Refusal, require};

use crate::elementwise::{binary, word};
use crate::indexing::addressing;
use crate::module::File;
use crate::parameters::{Parameters, Work, extents, repeating};
use crate::{Extent, Kernel, Kernels, Tensor};

/// The most values that one thread may write in turn, and as many as are not worth two more launches.
const MOST_IN_TURN: usize = 1 << 16;
const FEW_TURNS: usize = 16;

struct Scatter<'a> {
    indexing: Indexing<'a>,
    values: &'a Tensor,
    indices: &'a Tensor,
    output: &'a Tensor,
    /// Values can meet only along the axes that the data does not follow.
    apart: Vec<usize>,
    in_turn: Vec<usize>,
}

pub fn scatter(
    indexing: Indexing,
    combine: Option<Binary>,
    [values, indices]: [&Tensor; 2],
    output: &Tensor,
) -> Result<Kernels, Refusal> {
    let (apart, in_turn) = (0..values.rank()).partition(|&axis| indexing.follows[axis] >= 0);
    let own = Scatter { indexing, values, indices, output, apart, in_turn };
    let turns = own.elements(&own.in_turn).most;
    if combine.is_none() && turns > FEW_TURNS {
        return Ok(own.by_contest());
    }
    require!(turns <= MOST_IN_TURN, "it must combine too many values in turn for the GPU's kernel");
    Ok(own.in_order(combine).into())
}

impl Scatter<'_> {
    fn elements(&self, axes: &[usize]) -> Extent {
        let extents = self.values.extents();
        axes.iter().map(|&axis| &extents[axis]).product()
    }

    /// One thread takes all the values that could meet.
    fn in_order(&self, combine: Option<Binary>) -> Kernel {
        let mut parameters = Parameters::default();
        let followed = addressing(&mut parameters, self.indexing, self.output, self.indices);
        let strides = [&followed[..], &self.values.strides, &repeating(self.indices)];
        let turns = self.elements(&self.in_turn);
        parameters.offsets_by("at", &self.apart, &self.values.extents(), &strides);
        parameters.offsets_by("turn", &self.in_turn, &self.values.extents(), &strides);
        extents!(parameters, TURNS = turns);
        parameters.input_and_totals(self.output.dtype);
        let result = combine.map_or("value".into(), |function| {
            format!(
                "convert<Input>({})",
                binary(function, self.output.dtype.is_integer(), ["widen(data[to])", "widen(value)"])
            )
        });
        let body = format!(
            "Input* data = arguments.out<Input>();
        for (unsigned turn = 0; turn < extent(arguments, TURNS()); turn++) {{
            int to = at0(arguments, at) + turn0(arguments, turn);
            const Input value = arguments.in<Input>(0)[at1(arguments, at) + turn1(arguments, turn)];
            if (locate(arguments, arguments.in<Long>(1) + at2(arguments, at) + turn2(arguments, turn), to)) data[to] = {result};
        }}"
        );
        parameters.each(
            "cuda-index",
            File::Sampling,
            Work { elements: self.elements(&self.apart), cost: 40 * turns.most },
            body,
        )
    }

    /// Each place that is named is cleared, then learns the last turn that names it, and then takes that turn's value.
    fn by_contest(&self) -> Kernels {
        let index_strides = repeating(self.indices);
        // Along the other axes, a whole line of values has one winner.
        let is_contested = |axis: &usize| self.in_turn.contains(axis) || index_strides[*axis] != 0;
        let contested: Vec<_> = (0..self.values.rank()).filter(is_contested).collect();
        let mut sizes = self.output.dims.clone();
        for axis in self.apart.iter().filter(|axis| !is_contested(axis)) {
            sizes[self.indexing.follows[*axis] as usize] = 1;
        }
        let mut winners = Tensor { layout: Layout::dense(DType::I32, &sizes), ..self.output.clone() };
        let workspace_bytes = winners.len() * size_of::<i32>();
        winners.layout.strides = repeating(&winners).into_iter().collect();
        let mut turn_strides = vec![0; self.values.rank()];
        let mut below = 1;
        for &axis in self.in_turn.iter().rev() {
            turn_strides[axis] = below;
            below *= self.values.dims[axis] as isize;
        }

        let round = |axes: &[usize], action: &str| {
            let mut contest = Parameters::default();
            let places = addressing(&mut contest, self.indexing, &winners, self.indices);
            let mut parameters = Parameters::default();
            let followed = addressing(&mut parameters, self.indexing, self.output, self.indices);
            parameters.nest("Contest", &contest);
            let strides = [&followed[..], &self.values.strides, &index_strides, &places, &turn_strides];
            parameters.offsets_by("at", axes, &self.values.extents(), &strides);
            let body = format!(
                "const Long* index = arguments.in<Long>(1) + at2(arguments, at);
        int place = at3(arguments, at), to = at0(arguments, at);
        if (!Contest::locate(arguments, index, place)) return;
        int* winner = (int*)arguments.workspace + place;
        {action}"
            );
            parameters.each("cuda-index", File::Sampling, Work { elements: self.elements(axes), cost: 60 }, body)
        };
        let word = word(self.output.dtype);
        let write = format!("arguments.out<{word}>()[to] = arguments.in<{word}>(0)[at1(arguments, at)];");
        let launches = vec![
            round(&contested, "*winner = 0;"),
            round(&contested, "atomicMax(winner, at4(arguments, at));"),
            round(
                &Vec::from_iter(0..self.values.rank()),
                &format!("if (*winner == at4(arguments, at) && locate(arguments, index, to)) {write}"),
            ),
        ];
        Kernels { launches, workspace_bytes }
    }
}
