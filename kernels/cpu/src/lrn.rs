//! Local response normalisation over the last axis.

use edge_kernels_base::nest::Nest;
use edge_kernels_base::{Address, Kernel, Outcome, Workers, spread};
use edge_simd::{Arithmetic, Cpu, MAX_LANES, Simd, Vector, math};
use edge_vocabulary::{Layout, Refusal, Response};

pub struct Lrn {
    cpu: Cpu,
    response: Response,
    rows: Nest<2>,
    channels: usize,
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
        Ok(Self { cpu, response, rows, channels: input.dims[axis] })
    }

    /// # Safety
    /// `source` and `target` are valid for a row; `squares` is the scratch, zero on both sides of the row.
    #[inline(always)]
    unsafe fn row<S: Simd>(&self, s: S, source: *const f32, target: *mut f32, squares: *mut f32) {
        let Response { size, alpha, beta, bias } = self.response;
        // SAFETY: the caller's contract; a partial vector's spare lanes are zero, like the margin they land on.
        unsafe {
            s.for_vectors(
                self.channels,
                #[inline(always)]
                |at, count| {
                    let value = s.load_up_to(source.add(at), count);
                    s.store(value * value, squares.add((size - 1) / 2 + at));
                },
            );
            s.for_vectors(
                self.channels,
                #[inline(always)]
                |at, count| {
                    let mut sum = s.load(squares.add(at));
                    for neighbour in 1..size {
                        sum = sum + s.load(squares.add(at + neighbour));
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
        (self.channels + self.response.size + MAX_LANES) * size_of::<f32>()
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        spread(workers, self.rows.len(), 4 * self.channels, &|rows, scratch| {
            // SAFETY: `run`'s contract; tasks have separate rows.
            unsafe {
                scratch.0.write_bytes(0, self.scratch_bytes());
                with_simd!(self.cpu, s => for [to, from] in self.rows.walk(rows) {
                    self.row(s, inputs[0].at(from), output.at(to), scratch.at(0));
                });
            }
        });
        Ok(None)
    }
}
