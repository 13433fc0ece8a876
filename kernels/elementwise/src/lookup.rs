//! Any function of one byte, as a table.

use std::ops::Range;

use edge_kernels_base::nest::{Loop, Nest, piece};
use edge_kernels_base::{Address, Kernel, Outcome, Workers, spread};
use edge_simd::Cpu;
use edge_simd::narrow::Narrow;
use edge_vocabulary::{DType, Layout, Refusal};

/// Bytes in one unit of work.
const BLOCK: usize = 8192;

/// The inputs are the data, which may be the output itself, and 256 entries. All are uint8.
pub struct Lookup {
    cpu: Cpu,
    /// Strides of the output, then the input.
    outer: Nest<2>,
    inner: Loop<2>,
}

impl Lookup {
    pub fn new(cpu: Cpu, [input, table]: [&Layout; 2], output: &Layout) -> Result<Self, Refusal> {
        require!(
            [input.dtype, output.dtype] == [DType::U8; 2]
                && input.dims == output.dims
                && table.is_dense(DType::U8, &[256]),
            "the operands of a lookup are misshapen"
        );
        let mut outer = Nest::new(&output.dims, [&output.strides, &input.strides]);
        Ok(Self { cpu, inner: outer.pop(), outer })
    }

    /// # Safety
    /// As for `Kernel::run`, and no other task has these pieces.
    #[inline(always)]
    unsafe fn pieces<S: Narrow>(&self, s: S, inputs: &[Address], output: Address, items: Range<usize>) {
        let pieces = self.inner.size.div_ceil(BLOCK);
        // SAFETY: `new` found the table to be 256 dense bytes.
        let table = unsafe { &*inputs[1].at::<[u8; 256]>(0) };
        for item in items {
            let part = piece(item % pieces, BLOCK, self.inner.size);
            let offsets @ [to, from] = self.inner.advance(self.outer.offsets(item / pieces), part.start);
            // SAFETY: the loops have the operands' own strides, and `piece` ends `part` within the inner one.
            unsafe {
                if self.inner.strides == [1, 1] {
                    s.look_up(table, inputs[0].at(from), output.at(to), part.len());
                    continue;
                }
                for index in 0..part.len() {
                    let [to, from] = self.inner.advance(offsets, index);
                    *output.at(to) = table[usize::from(*inputs[0].at::<u8>(from))];
                }
            }
        }
    }
}

impl Kernel for Lookup {
    fn name(&self) -> &'static str {
        "lookup"
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        let size = self.inner.size;
        let pieces = self.inner.size.div_ceil(BLOCK);
        spread(workers, self.outer.len() * pieces, size.min(BLOCK).div_ceil(4), &|items, _| {
            // SAFETY: `run`'s contract; tasks have separate pieces.
            unsafe { with_simd!(self.cpu, s => self.pieces(s, inputs, output, items)) };
        });
        Ok(None)
    }
}
