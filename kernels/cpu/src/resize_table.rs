//! Works every convention of resizing out into a table for one axis. Fixed sizes are folded with this kernel too.

use edge_kernels_base::{Address, Fault, Kernel, Outcome, Workers};
use edge_vocabulary::{Convention, DType, Layout, Nearest, Refusal, ResizeTable, TableKind};

/// ONNX Runtime takes a position this near the middle of two pixels for a tie.
const TIE: f64 = 1e-6;

/// The input is two `int64`: the size to resize from, and whether every axis keeps its size. The output is
/// `[output size, taps]`.
pub struct FillTable {
    table: ResizeTable,
    input_stride: isize,
    output: Layout,
}

/// One axis in one run.
struct Stretch {
    table: ResizeTable,
    input: usize,
    output: usize,
    /// A ratio.
    scale: [f64; 2],
}

impl FillTable {
    pub fn new(table: ResizeTable, input: &Layout, output: &Layout) -> Result<Self, Refusal> {
        let dtype = match table.kind {
            TableKind::Nearest => DType::I64,
            TableKind::Taps => DType::I32,
            TableKind::Weights => DType::F32,
            TableKind::Inside => DType::Bool,
        };
        require!(
            input.dtype == DType::I64 && input.dims == [2] && output.dtype == dtype && output.rank() == 2,
            "the table is misshapen"
        );
        Ok(Self { table, input_stride: input.strides[0], output: output.clone() })
    }
}

impl Stretch {
    /// As [`Self::source`], rounded at each step as ONNX Runtime rounds it. Where one pixel is chosen, the last bit
    /// decides which.
    fn rounded_source(&self, position: usize) -> f32 {
        let ResizeTable { convention, start, end, .. } = self.table;
        let x = position as f32;
        let input = self.input as f32;
        let output = self.output as f32;
        let scale = self.scale[0] as f32 / self.scale[1] as f32;
        match convention {
            Convention::PytorchHalfPixel | Convention::AlignCorners if self.output == 1 => 0.0,
            Convention::HalfPixel | Convention::PytorchHalfPixel => (x + 0.5) / scale - 0.5,
            Convention::HalfPixelSymmetric => {
                let offset = input / 2.0 * (1.0 - output / (scale * input));
                (f64::from(offset) + (f64::from(x) + 0.5) / f64::from(scale) - 0.5) as f32
            }
            Convention::TensorflowHalfPixel => (x + 0.5) / scale,
            Convention::AlignCorners => x * (input - 1.0) / (output - 1.0),
            Convention::Asymmetric => x / scale,
            Convention::Crop if self.output == 1 => (0.5 * f64::from(start + end) * f64::from(input - 1.0)) as f32,
            Convention::Crop => start * (input - 1.0) + x * (end - start) * (input - 1.0) / (output - 1.0),
        }
    }

    /// Where an output position lies in the input.
    fn source(&self, position: usize) -> f64 {
        let x = position as f64;
        let last = self.input as f64 - 1.0;
        let output = self.output as f64;
        let unscale = |x: f64| x * self.scale[1] / self.scale[0];
        let start = f64::from(self.table.start);
        let end = f64::from(self.table.end);
        match self.table.convention {
            Convention::PytorchHalfPixel | Convention::AlignCorners if self.output == 1 => 0.0,
            Convention::HalfPixel | Convention::PytorchHalfPixel => unscale(x + 0.5) - 0.5,
            Convention::HalfPixelSymmetric => (self.input as f64 - unscale(output)) / 2.0 + unscale(x + 0.5) - 0.5,
            Convention::TensorflowHalfPixel => unscale(x + 0.5),
            Convention::AlignCorners => x * last / (output - 1.0),
            Convention::Asymmetric => unscale(x),
            Convention::Crop if self.output == 1 => (start + end) / 2.0 * last,
            Convention::Crop => start * last + x * (end - start) * last / (output - 1.0),
        }
    }

    fn inside(&self, pixel: i64) -> i64 {
        pixel.min(self.input as i64 - 1).max(0)
    }

    fn nearest(&self, position: usize) -> i64 {
        let x = f64::from(self.rounded_source(position));
        self.inside(match self.table.nearest {
            Nearest::TiesDown => (x - 0.5 - TIE).ceil(),
            Nearest::TiesUp => (x + 0.5 + TIE).floor(),
            Nearest::UpIfShrinking if self.output < self.input => x.ceil(),
            Nearest::Up => x.ceil(),
            Nearest::Down | Nearest::UpIfShrinking => x.floor(),
        } as i64)
    }

    fn weight(&self, pixel: i64, source: f64) -> f64 {
        let narrowing = if self.table.antialias { (self.scale[0] / self.scale[1]).min(1.0) } else { 1.0 };
        match (self.table.cubic.map(f64::from), ((pixel as f64 - source) * narrowing).abs()) {
            _ if self.table.excludes_outside && self.inside(pixel) != pixel => 0.0,
            (None, x) => (1.0 - x).max(0.0),
            (Some(a), x @ ..=1.0) => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
            (Some(a), x @ ..2.0) => a * (((x - 5.0) * x + 8.0) * x - 4.0),
            (Some(_), _) => 0.0,
        }
    }
}

impl Kernel for FillTable {
    fn name(&self) -> &'static str {
        "resize-table"
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, _: &dyn Workers) -> Outcome {
        // SAFETY: `new` found two values there.
        let [input, keeps_shape] = [0, self.input_stride].map(|at| unsafe { *inputs[0].at::<i64>(at) });
        if !(1..=i64::from(i32::MAX)).contains(&input) {
            return Err(Fault::IndexOutOfRange { index: 0, size: 0 });
        }
        let [size, taps] = [self.output.dims[0], self.output.dims[1]];
        let scale = self.table.scale.map_or([size as f64, input as f64], |scale| [scale.into(), 1.0]);
        let mut stretch = Stretch { table: self.table, input: input as usize, output: size, scale };
        if keeps_shape != 0 {
            stretch.table.convention = Convention::Asymmetric;
            stretch.scale = [1.0; 2];
        }
        for position in 0..size {
            let source = stretch.source(position);
            let first = i64::from(source.floor() as i32) + 1 - taps as i64 / 2;
            let mut total = 0.0;
            if self.table.kind == TableKind::Weights {
                total = (first..first + taps as i64).map(|pixel| stretch.weight(pixel, source)).sum();
            }
            for tap in 0..taps as isize {
                let at = position as isize * self.output.strides[0] + tap * self.output.strides[1];
                let pixel = first + tap as i64;
                // SAFETY: the position and the tap are within the output's two sizes, and `new` checked its type.
                unsafe {
                    match self.table.kind {
                        TableKind::Nearest => *output.at(at) = stretch.nearest(position),
                        TableKind::Taps => *output.at(at) = stretch.inside(pixel) as i32,
                        TableKind::Weights => *output.at(at) = (stretch.weight(pixel, source) / total) as f32,
                        TableKind::Inside => {
                            *output.at(at) = (0.0..=input as f32 - 1.0).contains(&stretch.rounded_source(position));
                        }
                    }
                }
            }
        }
        Ok(None)
    }
}
