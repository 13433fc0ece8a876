//! Each output is a weighted sum of its group's rows.

use edge_kernels_base::algorithm::{Algorithm, ConvCall, ConvShape, WeightLayout};
use edge_kernels_base::block::{Block, Extent};
use edge_kernels_base::{Address, Kernel, Outcome, Workers, cost};
use edge_kernels_elementwise::float;
use edge_simd::{Arithmetic, Cpu, Simd};
use edge_vocabulary::{DType, Function, Packing, Refusal, slot};

use super::{Chunk, MOST_PLANAR_DEPTH, Planes, SPARE_ROWS, Scratch};

/// The most output channels in a register tile.
const OUTPUTS: usize = SPARE_ROWS;

pub static PLANAR: Algorithm = Algorithm {
    name: "planar",
    weights: &ROWS,
    supports: |_, shape| shape.on_planes && shape.dtype == DType::F32 && shape.depth() <= MOST_PLANAR_DEPTH,
    cost: |processor, shape| cost::defined(processor.kernels, shape),
    scratch_bound: |_, shape| Scratch::new(&shape.window, shape.inputs).bytes,
    suits_bands: false,
    construct: |call, delivery| PlanarConv::new(call).map(|kernel| delivery.send(kernel)),
};

static ROWS: WeightLayout = WeightLayout::rows(Packing::Planar);

/// Only a bias may come with the weights.
struct PlanarConv {
    cpu: Cpu,
    planes: Planes,
    groups: usize,
    /// In a group.
    outputs: usize,
    has_bias: bool,
    activation: Option<Function>,
}

impl PlanarConv {
    fn new(call: &ConvCall) -> Result<Self, Refusal> {
        let &ConvCall { cpu, conv, shape, inputs, output, .. } = call;
        let others = [slot::PADDING, slot::SLOPES, slot::RESIDUAL];
        require!(others.iter().all(|&slot| inputs[slot].is_empty()), "planes take only a bias");
        let planes = Planes::new(conv.window, shape.inputs, &inputs[slot::INPUT], output)?;
        let bias = &inputs[slot::BIAS];
        require!(bias.is_empty() || bias.is_dense(DType::F32, &output.dims[4..]), "the bias is misshapen");
        let ConvShape { groups, outputs, .. } = shape;
        Ok(Self { cpu, planes, groups, outputs, has_bias: !bias.is_empty(), activation: conv.epilogue.activation })
    }

    /// Writes a row of sums for each of `COUNT` channels.
    ///
    /// # Safety
    /// The channels from `first` on are in the group whose `rows` these are, and `sums` has room for their own.
    #[inline(always)]
    unsafe fn multiply<S: Simd, const COUNT: usize>(
        &self,
        s: S,
        inputs: &[Address],
        first: usize,
        rows: *const f32,
        pixels: usize,
        sums: *mut f32,
    ) {
        let depth = self.planes.depth();
        let chunk = self.planes.scratch.chunk;
        let weights = inputs[slot::WEIGHTS].at::<f32>((first * depth) as isize);
        // SAFETY: `Algorithm::build` checked that each channel has `depth` weights, and `new` the bias. A row is a
        // multiple of `CHUNK_STEP`, so it holds whole tiles whatever the number of pixels.
        unsafe {
            for x in (0..pixels).step_by(S::PANEL_VECTORS * S::LANES) {
                let mut tile = [[s.splat(0.0); 4]; COUNT];
                for output in (0..COUNT).filter(|_| self.has_bias) {
                    tile[output] = [s.load_splat(inputs[slot::BIAS].at((first + output) as isize)); 4];
                }
                for k in 0..depth {
                    for output in 0..COUNT {
                        let weight = s.load_splat(weights.add(output * depth + k));
                        for vector in 0..S::PANEL_VECTORS {
                            let values = s.load(rows.add(k * chunk + x + vector * S::LANES));
                            tile[output][vector] = values.mul_add(weight, tile[output][vector]);
                        }
                    }
                }
                for output in 0..COUNT {
                    for vector in 0..S::PANEL_VECTORS {
                        s.store(tile[output][vector], sums.add(output * chunk + x + vector * S::LANES));
                    }
                }
            }
        }
    }

    /// # Safety
    /// As for `Kernel::run`, with one of the planes' chunks.
    #[inline(always)]
    unsafe fn compute<S: Simd>(&self, s: S, inputs: &[Address], output: Address, chunk: &Chunk) {
        let planes = &self.planes;
        let &Chunk { ref pixels, rows, spare: sums, .. } = chunk;
        let count = chunk.pixels.len();
        // SAFETY: the caller's contract; `channels` lie in the group, and are at most the spare rows.
        unsafe {
            for group in 0..self.groups {
                planes.gather(s, inputs[slot::INPUT], group, chunk);
                let end = (group + 1) * self.outputs;
                for first in (end - self.outputs..end).step_by(OUTPUTS) {
                    let channels = first..end.min(first + OUTPUTS);
                    match channels.len() {
                        1 => self.multiply::<S, 1>(s, inputs, first, rows, count, sums),
                        2 => self.multiply::<S, 2>(s, inputs, first, rows, count, sums),
                        3 => self.multiply::<S, 3>(s, inputs, first, rows, count, sums),
                        _ => self.multiply::<S, OUTPUTS>(s, inputs, first, rows, count, sums),
                    }
                    if let Some(function) = self.activation {
                        let block = Block::rows(sums, planes.scratch.chunk as isize);
                        float::unary(s, function, block, block, Extent { rows: channels.len(), columns: count });
                    }
                    planes.scatter(s, sums, pixels.clone(), channels, output);
                }
            }
        }
    }
}

impl Kernel for PlanarConv {
    fn name(&self) -> &'static str {
        "planar-conv"
    }

    fn scratch_bytes(&self) -> usize {
        self.planes.scratch_bytes()
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        // SAFETY: `run`'s contract; tasks have separate pixels.
        unsafe {
            self.planes.each_chunk(
                workers,
                0.0,
                &|chunk| with_simd!(self.cpu, s => self.compute(s, inputs, output, chunk)),
            );
        }
        Ok(None)
    }
}
