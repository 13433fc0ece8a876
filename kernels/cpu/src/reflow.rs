//! Copies between two shapes of equal size, in row-major order: a reshape whose counted axes have room after them.

use std::ops::Range;

use edge_kernels_base::nest::{Loop, Nest};
use edge_kernels_base::{Address, Delivery, Kernel, Outcome, Workers, spread};
use edge_simd::Cpu;
use edge_vocabulary::{DType, Layout, MAX_RANK, Refusal};

use crate::copy::StridedCopy;

pub fn build(cpu: Cpu, input: &Layout, output: &Layout, to: Delivery) -> Result<(), Refusal> {
    require!(input.dtype == output.dtype && input.len() == output.len(), "the new shape has another size");
    let nests = [input, output].map(|layout| Nest::in_order(&layout.dims, [&layout.strides]));
    match common_shape(input.dtype, nests.clone()) {
        Some([input, output]) => to.send(StridedCopy::new(cpu, &input, &output)?),
        None => to.send(Reflow::new(input.dtype, nests)),
    }
    Ok(())
}

/// Both as views of one shape, with their axes in reverse. None if their axes cut across each other.
fn common_shape(dtype: DType, mut nests: [Nest<1>; 2]) -> Option<[Layout; 2]> {
    let mut views = [(); 2].map(|()| Layout::dense(dtype, &[]));
    let mut loops = nests.each_mut().map(Nest::pop);
    while loops[0].size != 1 || loops[1].size != 1 {
        let size = loops[0].size.min(loops[1].size);
        if size < 2 || loops.iter().any(|each| each.size % size != 0) || views[0].rank() == MAX_RANK {
            return None;
        }
        for side in 0..2 {
            let each = loops[side];
            views[side].dims.push(size).ok()?;
            views[side].strides.push(each.strides[0]).ok()?;
            let rest = Loop { size: each.size / size, strides: each.advance([0], size) };
            loops[side] = if rest.size == 1 { nests[side].pop() } else { rest };
        }
    }
    Some(views)
}

/// One side of the copy, as rows.
struct Rows {
    starts: Nest<1>,
    row: Loop<1>,
}

impl Rows {
    /// The offset of an element, and how many are left in its row.
    fn find(&self, index: usize) -> (isize, usize) {
        let column = index % self.row.size;
        (self.row.advance(self.starts.offsets(index / self.row.size), column)[0], self.row.size - column)
    }
}

/// Moves the runs that lie within one row on both sides.
struct Reflow {
    dtype: DType,
    input: Rows,
    output: Rows,
}

impl Reflow {
    fn new(dtype: DType, nests: [Nest<1>; 2]) -> Self {
        let [input, output] = nests.map(|mut starts| Rows { row: starts.pop(), starts });
        Self { dtype, input, output }
    }

    /// # Safety
    /// As for `Kernel::run`. The range is within the output, and no other task has it.
    unsafe fn runs(&self, input: Address, output: Address, mut range: Range<usize>) {
        let bytes = self.dtype.size() as isize;
        let steps = [&self.input, &self.output].map(|rows| rows.row.strides[0]);
        while !range.is_empty() {
            let (from, readable) = self.input.find(range.start);
            let (to, writable) = self.output.find(range.start);
            let run = if steps == [1, 1] { readable.min(writable).min(range.len()) } else { 1 };
            // SAFETY: `build` found the two equally long, and the run ends within a row of adjacent elements on each.
            unsafe {
                output.skip(to * bytes).0.copy_from_nonoverlapping(input.skip(from * bytes).0, run * bytes as usize)
            };
            range.start += run;
        }
    }
}

impl Kernel for Reflow {
    fn name(&self) -> &'static str {
        "reflow"
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        // SAFETY: `run`'s contract; tasks have separate ranges.
        spread(workers, self.output.starts.len() * self.output.row.size, 1, &|range, _| unsafe {
            self.runs(inputs[0], output, range);
        });
        Ok(None)
    }
}
