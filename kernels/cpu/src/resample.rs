//! Interpolation along one axis, from tables. A resize of any mode and rank is a sequence of these.

use std::ops::Range;

use edge_kernels_base::nest::{Loop, Nest};
use edge_kernels_base::{Address, Fault, Kernel, Outcome, Values, Workers, spread};
use edge_simd::{Arithmetic, Cpu, Simd};
use edge_vocabulary::{DType, Layout, Refusal};

/// The inputs are the data, then positions (`int32`) and weights, both `[output size, taps]`.
pub struct Resample {
    cpu: Cpu,
    taps: usize,
    input_size: usize,
    output_size: usize,
    input_stride: isize,
    /// Strides of the output, the data and the tables.
    outer: Nest<3>,
    inner: Loop<3>,
}

impl Resample {
    pub fn new(cpu: Cpu, axis: usize, inputs: &[Layout], output: &Layout) -> Result<Self, Refusal> {
        let [input, positions, weights] = inputs else { return Err("resampling takes data and two tables") };
        require!(
            input.dtype == DType::F32 && output.dtype == DType::F32 && input.agrees_off(output, axis),
            "the shapes differ"
        );
        let output_size = output.dims[axis];
        let taps = positions.dims.last().copied().unwrap_or(0);
        require!(
            positions.is_dense(DType::I32, &[output_size, taps]) && weights.is_dense(DType::F32, &[output_size, taps]),
            "the tables are misshapen"
        );
        let mut input_strides = input.strides.clone();
        let mut table_strides = input.strides.clone();
        table_strides.fill(0);
        input_strides[axis] = 0;
        table_strides[axis] = taps as isize;
        let mut outer = Nest::new(&output.dims, [&output.strides, &input_strides, &table_strides]);
        let inner = outer.pop();
        Ok(Self {
            cpu,
            taps,
            input_size: input.dims[axis],
            output_size,
            input_stride: input.strides[axis],
            outer,
            inner,
        })
    }

    fn is_vectorised(&self) -> bool {
        self.inner.strides == [1, 1, 0]
    }

    /// The positions or the weights, which `new` found dense.
    #[inline(always)]
    fn table<T>(&self, address: Address) -> Values<T> {
        Values::new(address, self.output_size * self.taps)
    }

    /// # Safety
    /// As for `run`, with every position checked, and no other task has these rows.
    #[inline(always)]
    unsafe fn rows<S: Simd>(&self, s: S, inputs: &[Address], output: Address, rows: Range<usize>) {
        for offsets in self.outer.walk(rows) {
            // SAFETY: the caller's contract.
            unsafe {
                match self.taps {
                    2 => self.row(s, inputs, output, offsets, 2),
                    taps => self.row(s, inputs, output, offsets, taps),
                }
            }
        }
    }

    /// # Safety
    /// As for `run`, with offsets from `outer` and every position checked. `taps` is this kernel's.
    #[inline(always)]
    unsafe fn row<S: Simd>(&self, s: S, inputs: &[Address], output: Address, offsets: [isize; 3], taps: usize) {
        let data = inputs[0];
        let positions = self.table::<i32>(inputs[1]);
        let weights = self.table::<f32>(inputs[2]);
        let stride = self.input_stride;
        // SAFETY: `new` gave the nest the operands' own strides, and `taps` entries of the tables for each output
        // position. `run` found every position within the input's axis. Vectors are used only where `inner` is adjacent
        // in the data and the output, and `for_vectors` keeps `at + count` within it.
        unsafe {
            let source =
                |from: isize, entry: isize| data.at::<f32>(from + *positions.run(entry as usize, 1) as isize * stride);
            if !self.is_vectorised() {
                for index in 0..self.inner.size {
                    let [to, from, table] = self.inner.advance(offsets, index);
                    *output.at(to) = (table..table + taps as isize)
                        .map(|entry| *source(from, entry) * *weights.run(entry as usize, 1))
                        .sum::<f32>();
                }
                return;
            }
            let [to, from, table] = offsets;
            s.for_vectors(
                self.inner.size,
                #[inline(always)]
                |at, count| {
                    let mut sum = s.splat(0.0);
                    for entry in (0..taps).map(|tap| table + tap as isize) {
                        let values = s.load_up_to(source(from, entry).add(at), count);
                        sum = values.mul_add(s.splat(*weights.run(entry as usize, 1)), sum);
                    }
                    s.store_up_to(sum, output.at::<f32>(to).add(at), count);
                },
            );
        }
    }
}

impl Kernel for Resample {
    fn name(&self) -> &'static str {
        if self.is_vectorised() { "resample" } else { "resample-innermost" }
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        for entry in 0..self.output_size * self.taps {
            // SAFETY: `new` found the table dense, with this many entries.
            let index = i64::from(unsafe { *self.table::<i32>(inputs[1]).run(entry, 1) });
            if index as u64 >= self.input_size as u64 {
                return Err(Fault::IndexOutOfRange { index, size: self.input_size });
            }
        }
        spread(workers, self.outer.len(), self.inner.size * self.taps / 2, &|rows, _| {
            // SAFETY: `run`'s contract; the positions are checked, and tasks have separate rows.
            unsafe { with_simd!(self.cpu, s => self.rows(s, inputs, output, rows)) };
        });
        Ok(None)
    }
}
