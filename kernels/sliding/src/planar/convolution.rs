//! Each output is a weighted sum of its group's rows.

use edge_kernels_base::block::{Block, Extent};
use edge_kernels_base::{Address, Kernel, Outcome, Workers};
use edge_kernels_elementwise::float;
use edge_simd::{Arithmetic, Cpu, Simd};
use edge_vocabulary::{DType, Epilogue, Function, Layout, Refusal, Window, slot};

use super::{Chunk, Planes, SPARE_ROWS};

/// The most output channels in a register tile.
const OUTPUTS: usize = SPARE_ROWS;

/// Weights are `[groups, outputs in a group, taps * inputs in a group, 1]`. Only a bias may come with them.
pub struct PlanarConv {
    cpu: Cpu,
    planes: Planes,
    groups: usize,
    /// In a group.
    outputs: usize,
    has_bias: bool,
    activation: Option<Function>,
}

impl PlanarConv {
    pub fn new(
        cpu: Cpu,
        window: Window,
        groups: usize,
        epilogue: Epilogue,
        inputs: &[Layout],
        output: &Layout,
    ) -> Result<Self, Refusal> {
        let [input, weights, bias, padding, slopes, residual] = inputs else {
            return Err("a convolution takes six inputs");
        };
        require!([padding, slopes, residual].iter().all(|operand| operand.is_empty()), "planes take only a bias");
        let [channels, features] = [input, output].map(|image| image.dims.last().copied().unwrap_or(0));
        require!(
            groups > 0 && channels % groups == 0 && features % groups == 0,
            "the groups do not divide the channels"
        );
        let planes = Planes::new(window, channels / groups, input, output)?;
        let outputs = features / groups;
        require!(weights.is_dense(DType::F32, &[groups, outputs, planes.depth(), 1]), "the weights are misshapen");
        require!(bias.is_empty() || bias.is_dense(DType::F32, &[features]), "the bias is misshapen");
        Ok(Self { cpu, planes, groups, outputs, has_bias: !bias.is_empty(), activation: epilogue.activation })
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
        let chunk = self.planes.chunk;
        let weights = inputs[slot::WEIGHTS].at::<f32>((first * depth) as isize);
        // SAFETY: the caller's contract. Rows hold whole tiles, whatever the number of pixels.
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
        // SAFETY: the caller's contract.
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
                        let block = Block::rows(sums, planes.chunk as isize);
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
