//! Typical layers, padded so that a stride of one keeps their size.

use edge_kernels_cpu::conv::ConvShape;
use edge_vocabulary::{DType, Window};

pub struct Layer {
    pub name: &'static str,
    /// Of the input.
    pub sides: &'static [i64],
    pub inputs: i64,
    pub outputs: i64,
    pub size: i64,
    pub stride: i64,
    pub groups: i64,
}

const PLAIN: Layer = Layer { name: "", sides: &[], inputs: 1, outputs: 1, size: 3, stride: 1, groups: 1 };

pub const LAYERS: [Layer; 16] = [
    Layer { name: "7x7 stem", sides: &[224, 224], inputs: 3, outputs: 64, size: 7, stride: 2, ..PLAIN },
    Layer { name: "3x3 stem", sides: &[224, 224], inputs: 3, outputs: 32, stride: 2, ..PLAIN },
    Layer { name: "3x3, 56x56", sides: &[56, 56], inputs: 64, outputs: 64, ..PLAIN },
    Layer { name: "3x3, 14x14", sides: &[14, 14], inputs: 256, outputs: 256, ..PLAIN },
    Layer { name: "3x3, 7x7", sides: &[7, 7], inputs: 512, outputs: 512, ..PLAIN },
    Layer { name: "3x3, stride 2", sides: &[28, 28], inputs: 128, outputs: 256, stride: 2, ..PLAIN },
    Layer { name: "stride 2, wide", sides: &[80, 80], inputs: 64, outputs: 128, stride: 2, ..PLAIN },
    Layer { name: "3x3, 32 groups", sides: &[28, 28], inputs: 256, outputs: 256, groups: 32, ..PLAIN },
    Layer { name: "3x3, groups of 16", sides: &[28, 28], inputs: 160, outputs: 160, groups: 10, ..PLAIN },
    Layer { name: "24 groups, 7x7", sides: &[7, 7], inputs: 384, outputs: 384, groups: 24, ..PLAIN },
    Layer { name: "3x3x3", sides: &[12, 24, 48], inputs: 32, outputs: 32, ..PLAIN },
    Layer { name: "1x1, expanding", sides: &[56, 56], inputs: 24, outputs: 144, size: 1, ..PLAIN },
    Layer { name: "1x1, projecting", sides: &[56, 56], inputs: 144, outputs: 24, size: 1, ..PLAIN },
    Layer { name: "1x1, deep", sides: &[14, 14], inputs: 1024, outputs: 256, size: 1, ..PLAIN },
    Layer { name: "depthwise 3x3", sides: &[56, 56], inputs: 144, outputs: 144, groups: 144, ..PLAIN },
    Layer { name: "depthwise 5x5", sides: &[14, 14], inputs: 672, outputs: 672, size: 5, groups: 672, ..PLAIN },
];

impl Layer {
    pub fn shape(&self) -> ConvShape {
        let mut window = Window::POINT;
        let mut size = [1; 3];
        for (axis, &side) in (3 - self.sides.len()..).zip(self.sides) {
            window.size[axis] = self.size as usize;
            window.stride[axis] = self.stride as usize;
            window.pad[axis] = self.size as isize / 2;
            size[axis] = (side / self.stride) as usize;
        }
        ConvShape {
            window,
            groups: self.groups as usize,
            inputs: (self.inputs / self.groups) as usize,
            outputs: (self.outputs / self.groups) as usize,
            batch: 1,
            size,
            dtype: DType::F32,
            on_planes: false,
            has_small_sums: true,
        }
    }
}
