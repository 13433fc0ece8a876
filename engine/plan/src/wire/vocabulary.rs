//! The tags of the types that kernels take.

use edge_vocabulary::*;

use super::{Decoded, Field, Raw, Value, each_field, put_value};

codes!(Binary, Border, Convention, DType, Interpolation, Nearest, Packing, Reduction, TableKind, Unary);

message!(Alignment { maximum = 1, half_pixel = 2, samples = 3, scale = 4 });
message!(Coding { bits = 1, block = 2, rounds_input = 3, takes_halves = 4 });
message!(Convolution { window = 1, groups = 2, packing = 3, epilogue = 4, quantization = 5, cancels = 6 });
message!(Epilogue { activation = 1, residual_last = 2 });
message!(Function { kind = 1, alpha = 2, beta = 3 });
message!(Quantization { input_zero = 1, narrow_weights = 2, light_weights = 3, asymmetric = 4, scaling = 5 });
message!(Ranking { axis = 1, smallest = 2, last_wins = 3 });
message!(Requantization { rounding = 1, residual_scale = 2, residual_zero = 3, output_scale = 4, output_zero = 5 });
message!(ResizeTable {
    kind = 1, convention = 2, nearest = 3, scale = 4, start = 5, end = 6, cubic = 7, antialias = 8, excludes_outside = 9
});
message!(Scoring { scale = 1, mask_replaces = 2, blind_gives_zeros = 3 });
message!(Response { size = 1, alpha = 2, beta = 3, bias = 4 });
message!(Rounding { low = 1, high = 2, scale = 3 });
message!(Sampling { interpolation = 1, border = 2, align_corners = 3 });
message!(Suppression { centred = 1, most_per_class = 2 });
message!(Window { size = 1, stride = 2, dilation = 3, pad = 4 });

/// An instruction is its operands, and one of the other fields.
mod tag {
    pub const OPERANDS: u32 = 1;
    pub const LOAD_FLOAT: u32 = 2;
    pub const LOAD_INTEGER: u32 = 3;
    pub const CONSTANT: u32 = 4;
    pub const UNARY: u32 = 5;
    pub const BINARY: u32 = 6;
    pub const SELECT: u32 = 7;
    pub const CAST: u32 = 8;
}

impl Value for Instruction {
    fn decode(message: Raw) -> Decoded<Self> {
        const UNKNOWN: Refusal = "an instruction is unknown or has the wrong number of operands";
        let mut operands = Vec::<usize>::new();
        each_field(message, &mut |tag, raw| if tag == tag::OPERANDS { operands.merge(raw) } else { Ok(()) })?;
        let mut instruction = None;
        each_field(message, &mut |tag, raw| {
            instruction = Some(match (tag, &operands[..]) {
                (tag::OPERANDS, _) => return Ok(()),
                (tag::LOAD_FLOAT, []) => Self::Load { input: Value::decode(raw)?, integer: false },
                (tag::LOAD_INTEGER, []) => Self::Load { input: Value::decode(raw)?, integer: true },
                (tag::CONSTANT, []) => Self::Constant(Value::decode(raw)?),
                (tag::UNARY, &[a]) => Self::Unary(Value::decode(raw)?, a),
                (tag::BINARY, &[a, b]) => Self::Binary(Value::decode(raw)?, [a, b]),
                (tag::SELECT, &[test, a, b]) => Self::Select([test, a, b]),
                (tag::CAST, &[a]) => Self::Cast(Value::decode(raw)?, a),
                _ => return Err(UNKNOWN),
            });
            Ok(())
        })?;
        instruction.ok_or(UNKNOWN)
    }

    fn encode(&self, out: &mut Vec<u8>) {
        let operands = match self {
            Self::Load { .. } | Self::Constant(_) => &[][..],
            Self::Unary(_, operand) | Self::Cast(_, operand) => std::slice::from_ref(operand),
            Self::Binary(_, operands) => operands,
            Self::Select(operands) => operands,
        };
        operands.to_vec().put(tag::OPERANDS, out);
        match self {
            Self::Load { input, integer: false } => put_value(input, tag::LOAD_FLOAT, out),
            Self::Load { input, integer: true } => put_value(input, tag::LOAD_INTEGER, out),
            Self::Constant(value) => put_value(value, tag::CONSTANT, out),
            Self::Unary(function, _) => put_value(function, tag::UNARY, out),
            Self::Binary(function, _) => put_value(function, tag::BINARY, out),
            Self::Select(_) => put_value(&(), tag::SELECT, out),
            Self::Cast(dtype, _) => put_value(dtype, tag::CAST, out),
        }
    }
}
