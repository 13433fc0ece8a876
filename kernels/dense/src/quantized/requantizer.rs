//! Turns a panel's integer sums into the output.

use std::ops::Range;

use edge_kernels_base::Address;
use edge_kernels_base::block::Block;
use edge_kernels_elementwise::epilogue::{Finish, round};
use edge_kernels_gemm::dot::ByteRows;
use edge_simd::narrow::{Levels, Narrow};
use edge_simd::{Cpu, each};
use edge_vocabulary::{DType, slot};

pub(super) struct Requantizer {
    cpu: Cpu,
    finish: Finish,
    /// Of the output, if its epilogue is simple enough for one pass.
    levels: Option<Levels>,
}

impl Requantizer {
    pub fn new(cpu: Cpu, finish: Finish) -> Self {
        let fits =
            if finish.add_first { finish.residual.dtype == DType::U8 } else { finish.scaling.rounding.is_none() };
        Self { cpu, finish, levels: finish.levels().filter(|_| fits) }
    }

    /// The output from a pixel and a channel on, if its pixels lie evenly and scaling is all that there is to do.
    #[inline(always)]
    pub fn as_byte_rows(&self, inputs: &[Address], output: Address, pixel: usize, channel: usize) -> Option<ByteRows> {
        let image = &self.finish.output;
        let levels = self.levels.filter(|_| !self.finish.add_first && image.lines() == 1)?;
        let start = output.at(image.offset([0; 3], pixel) + channel as isize);
        Some(ByteRows {
            start,
            stride: image.pixel_stride(),
            scales: inputs[slot::SCALES].at(channel as isize),
            levels,
        })
    }

    /// # Safety
    /// As for `Kernel::run`, and no other task has these pixels and channels.
    /// `sums` has a row of whole vectors for each pixel, and `channels` lie within one panel.
    #[inline(never)]
    pub unsafe fn apply(
        &self,
        inputs: &[Address],
        output: Address,
        sums: *mut i32,
        pixels: Range<usize>,
        channels: Range<usize>,
    ) {
        if self.levels.is_none() {
            let width = channels.len().next_multiple_of(self.cpu.set().lanes());
            let sums = Block::rows(sums.cast(), width as isize);
            // SAFETY: the caller's contract.
            return unsafe { self.finish.complete_sums(inputs, output, sums, pixels, channels) };
        }
        // SAFETY: the caller's contract; a panel is at most four vectors wide.
        with_simd!(self.cpu, s => unsafe {
            match vectors_for(s, channels.len()) {
                1 => self.rows::<_, 1>(s, inputs, output, sums, pixels, channels),
                2 => self.rows::<_, 2>(s, inputs, output, sums, pixels, channels),
                3 => self.rows::<_, 3>(s, inputs, output, sums, pixels, channels),
                _ => self.rows::<_, 4>(s, inputs, output, sums, pixels, channels),
            }
        });
    }

    /// # Safety
    /// As for `apply`, and `VECTORS` is the fewest that hold the channels.
    #[inline(always)]
    unsafe fn rows<S: Narrow, const VECTORS: usize>(
        &self,
        s: S,
        inputs: &[Address],
        output: Address,
        sums: *mut i32,
        pixels: Range<usize>,
        channels: Range<usize>,
    ) {
        let Some(levels) = self.levels.filter(|_| VECTORS <= S::PANEL_VECTORS) else { return };
        let finish = &self.finish;
        let width = VECTORS * S::LANES;
        let count = channels.len();
        // SAFETY: `finish_integers` checked that the scales and the residual have these channels. `VECTORS` is the
        // fewest that hold them, so only the last is partial.
        unsafe {
            let mut scales = [s.splat(0.0); VECTORS];
            for v in 0..VECTORS {
                scales[v] = s.load_up_to(
                    inputs[slot::SCALES].at((channels.start + v * S::LANES) as isize),
                    count - v * S::LANES,
                );
            }
            let scaling = finish.scaling;
            let adds = finish.add_first;
            for ([target, residual], rows) in finish.lines(inputs, output, pixels, channels.start) {
                // The count is a constant in the usual case.
                macro_rules! line {
                    ($count:expr, $adds:expr) => {
                        for (index, row) in rows.enumerate() {
                            let mut values = scaled(s, sums.add(row * width), scales);
                            for v in (0..VECTORS).filter(|_| $adds) {
                                let lanes = if v + 1 < VECTORS { S::LANES } else { $count - v * S::LANES };
                                let addend = s.load_bytes(
                                    residual.at::<u8>(index, 0).add(v * S::LANES),
                                    lanes,
                                    scaling.residual_zero,
                                );
                                if let Some(rounding) = scaling.rounding {
                                    values[v] = round(s, rounding, values[v]);
                                }
                                values[v] = values[v] + addend * s.splat(scaling.residual_scale);
                            }
                            s.store_bytes(values, levels, target.at(index, 0), $count);
                        }
                    };
                }
                match (count == width, adds) {
                    (true, false) => line!(width, false),
                    (true, true) => line!(width, true),
                    (false, _) => line!(count, adds),
                }
            }
        }
    }
}

/// # Safety
/// `sums` is valid for `VECTORS` vectors.
#[inline(always)]
unsafe fn scaled<S: Narrow, const VECTORS: usize>(
    s: S,
    sums: *const i32,
    scales: [S::Vector; VECTORS],
) -> [S::Vector; VECTORS] {
    // SAFETY: `v` is below `VECTORS`, and a row of sums has so many whole vectors.
    let floats = unsafe { each!(scales, v => s.to_floats(s.load_words(sums.add(v * S::LANES), S::LANES))) };
    each!(scales, v => floats[v] * scales[v])
}

fn vectors_for<S: Narrow>(_: S, count: usize) -> usize {
    count.div_ceil(S::LANES)
}
