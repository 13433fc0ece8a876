//! Local response normalisation over the last axis.

use std::ops::Range;

use edge_kernels_base::nest::Nest;
use edge_kernels_base::{Address, Kernel, Outcome, Part, ScratchLayout, Values, Workers, spread};
use edge_simd::{Arithmetic, Cpu, MAX_LANES, Simd, Vector, math};
use edge_vocabulary::{Layout, Refusal, Response};

pub struct Lrn {
    cpu: Cpu,
    response: Response,
    rows: Nest<2>,
    channels: usize,
    scratch: Scratch,
}

struct Scratch {
    /// A row's squares, between margins of zeros that are a window wide together. A whole vector may start at any.
    squares: Part<f32>,
    bytes: usize,
}

impl Scratch {
    fn new(channels: usize, window: usize) -> Self {
        let mut layout = ScratchLayout::default();
        Self { squares: layout.take(Self::squares_for(channels, window)), bytes: layout.bytes() }
    }

    fn squares_for(channels: usize, window: usize) -> usize {
        channels + window + MAX_LANES
    }
}

impl Lrn {
    pub fn new(cpu: Cpu, response: Response, input: &Layout, output: &Layout) -> Result<Self, Refusal> {
        let axis = output.rank().checked_sub(1).ok_or("a scalar has no channels")?;
        require!(
            [input, output].iter().all(|layout| layout.is_float(axis + 1) && layout.is_unit(axis))
                && input.dims == output.dims,
            "the shapes differ"
        );
        require!((1..=1 << 16).contains(&response.size), "the size is out of range");
        let rows = Nest::new(&output.dims_off(axis), [&output.strides, &input.strides]);
        let channels = input.dims[axis];
        Ok(Self { cpu, response, rows, channels, scratch: Scratch::new(channels, response.size) })
    }

    /// # Safety
    /// As for `Kernel::run`, and no other task has these rows. `squares` is zeroed.
    #[inline(always)]
    unsafe fn rows<S: Simd>(&self, s: S, input: Address, output: Address, rows: Range<usize>, squares: Values<f32>) {
        for [to, from] in self.rows.walk(rows) {
            // SAFETY: the nest has the operands' own strides, and `new` found each row's channels adjacent.
            unsafe { self.row(s, input.at(from), output.at(to), squares) };
        }
    }

    /// # Safety
    /// `source` and `target` are valid for a row; `squares` is the scratch, zero on both sides of the row.
    #[inline(always)]
    unsafe fn row<S: Simd>(&self, s: S, source: *const f32, target: *mut f32, squares: Values<f32>) {
        let Response { size, alpha, beta, bias } = self.response;
        // SAFETY: `for_vectors` keeps `at + count` within the row. A vector of `squares` starts before `channels +
        // size`, and `Scratch` has `MAX_LANES` more. A partial vector's spare lanes are zero, like the margin they land
        // on.
        unsafe {
            s.for_vectors(
                self.channels,
                #[inline(always)]
                |at, count| {
                    let value = s.load_up_to(source.add(at), count);
                    s.store(value * value, squares.run((size - 1) / 2 + at, S::LANES));
                },
            );
            s.for_vectors(
                self.channels,
                #[inline(always)]
                |at, count| {
                    let mut sum = s.load(squares.run(at, S::LANES));
                    for neighbour in 1..size {
                        sum = sum + s.load(squares.run(at + neighbour, S::LANES));
                    }
                    let base = sum.mul_add(s.splat(alpha / size as f32), s.splat(bias));
                    let value = s.load_up_to(source.add(at), count);
                    let result = if beta == 0.75 {
                        let root = base.sqrt();
                        value / (root * root.sqrt())
                    } else {
                        value * math::exp(s, math::ln(s, base) * s.splat(-beta))
                    };
                    s.store_up_to(result, target.add(at), count);
                },
            );
        }
    }
}

impl Kernel for Lrn {
    fn name(&self) -> &'static str {
        "lrn"
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch.bytes
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        spread(workers, self.rows.len(), 4 * self.channels, &|rows, scratch| {
            let squares = self.scratch.squares.within(scratch);
            let length = Scratch::squares_for(self.channels, self.response.size);
            // SAFETY: `run`'s contract; `Scratch::new` took that length, and tasks have separate rows.
            unsafe {
                squares.run(0, length).write_bytes(0, length);
                with_simd!(self.cpu, s => self.rows(s, inputs[0], output, rows, squares));
            }
        });
        Ok(None)
    }
}
