//! Gives each thread of an element-wise kernel a run of elements that lie together in the output.

use std::cmp::Reverse;

use edge_vocabulary::DType;

use crate::parameters::{Parameters, repeating};
use crate::tensor::{CHUNK_BYTES, common_power};
use crate::{Extent, Tensor};

/// How an operand's run moves.
struct Access {
    stride: isize,
    aligned: usize,
}

/// Operand zero is the output.
pub(crate) struct Runs {
    pub length: usize,
    pub count: Extent,
    accesses: Vec<Access>,
}

impl Runs {
    /// Adds `at0`, `at1` and so on, which give each operand's offset for a run's number.
    pub fn new(parameters: &mut Parameters, operands: &[&Tensor]) -> Self {
        let output = operands[0];
        let mut dims = output.extents();
        let mut strides: Vec<_> = operands.iter().map(|operand| repeating(operand)).collect();
        let mut axes: Vec<_> = (0..dims.len()).filter(|&axis| dims[axis].most > 1).collect();
        axes.sort_by_key(|&axis| Reverse(strides[0][axis].unsigned_abs()));
        // The innermost axis takes in those that continue it in every operand.
        while let [.., outer, inner] = axes[..]
            && dims[inner].is_fixed()
            && strides.iter().all(|own| own[outer] == own[inner] * dims[inner].most as isize)
        {
            dims[inner] = dims[inner].clone() * &dims[outer];
            axes.remove(axes.len() - 2);
        }
        let mut runs = Self { length: 1, count: output.elements(), accesses: Vec::new() };
        let inner = axes.last().copied();
        if let Some(inner) = inner.filter(|&inner| strides[0][inner] == 1) {
            runs.length = common_power([dims[inner].factor, longest(operands.iter().map(|operand| operand.dtype))]);
            runs.count = runs.count.per(runs.length);
            dims[inner] = dims[inner].per(runs.length);
        }
        for (operand, own) in operands.iter().zip(&mut strides) {
            let stride = inner.map_or(0, |inner| own[inner]);
            if let Some(inner) = inner {
                own[inner] *= runs.length as isize;
            }
            let steps = axes.iter().map(|&axis| own[axis].unsigned_abs());
            let aligned =
                if stride == 1 { common_power(steps.chain([operand.alignment / operand.dtype.size()])) } else { 1 };
            runs.accesses.push(Access { stride, aligned });
        }
        parameters.offsets_by("at", &axes, &dims, &strides.iter().map(Vec::as_slice).collect::<Vec<_>>());
        runs
    }

    pub fn vector(&self, operand: usize, element: &str) -> String {
        format!("Vector<{element}, {}, {}>", self.length, self.accesses[operand].aligned)
    }

    /// An expression for an input's run.
    pub fn load(&self, input: usize, element: &str) -> String {
        let operand = input + 1;
        let start = format!("arguments.in<{element}>({input}) + at{operand}(arguments, at)");
        format!("{}::load({start}, {}, {})", self.vector(operand, element), self.length, self.accesses[operand].stride)
    }

    /// Statements that store a run of `result`, an expression of `lane` that may use what `body` declares.
    pub fn store(&self, element: &str, body: &str, result: &str) -> String {
        format!(
            "
        {} results;
#pragma unroll
        for (int lane = 0; lane < {}; lane++) {{{body}
            results.at[lane] = {result};
        }}
        results.store(arguments.out<{element}>() + at0(arguments, at));",
            self.vector(0, element),
            self.length
        )
    }
}

/// A run fills a load of the narrowest type, unless it would take more than four of the widest.
fn longest(dtypes: impl Iterator<Item = DType> + Clone) -> usize {
    let sizes = dtypes.map(DType::size);
    let narrowest = sizes.clone().min().unwrap_or(1);
    let widest = sizes.max().unwrap_or(1);
    (CHUNK_BYTES / narrowest).min(4 * CHUNK_BYTES / widest)
}
