//! How integers stand for real numbers.

use edge_vocabulary::{Function, Unary};

use super::{Constant, Op};

/// The byte `b` stands for `(b - zero) * scale`. Inside the graph all quantized tensors are unsigned: a signed one
/// has 128 added to its bytes and to its zero point.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grid {
    /// Positive and normal.
    pub scale: f32,
    pub zero: u8,
}

impl Grid {
    /// What leaves a float as it is.
    pub const FLOAT: Self = Self { scale: 1.0, zero: 0 };
    /// Unsigned bytes as the signed ones that they stand for.
    pub const SIGNED: Self = Self { scale: 1.0, zero: 128 };

    pub fn op(self, kind: Unary) -> Op {
        Op::Unary(Function::new(kind, self.scale, self.zero.into()))
    }

    /// The grid of an operation that is `kind`, which is to quantize or to dequantize.
    pub fn of(op: &Op, kind: Unary) -> Option<Self> {
        match op {
            Op::Unary(function) if function.kind == kind => {
                Some(Self { scale: function.alpha, zero: function.beta as u8 })
            }
            _ => None,
        }
    }
}

/// The signed bytes that a constant was dequantized from. The element that is stored at `offset` has the scale and
/// the zero point at `offset / run`, wrapped around.
pub struct Codes {
    pub scales: Vec<f32>,
    pub zeros: Vec<i8>,
    pub run: usize,
    pub blocks: Option<Blocks>,
}

/// What a matrix was dequantized from, if that was in blocks. The scales and the zero points have one shape.
pub struct Blocks {
    pub integers: Constant,
    pub scales: Constant,
    pub zeros: Constant,
    pub axis: usize,
    pub length: usize,
}

impl Codes {
    pub fn at(&self, offset: usize) -> (f32, i8) {
        let channel = offset / self.run;
        (self.scales[channel % self.scales.len()], self.zeros[channel % self.zeros.len()])
    }
}
