//! From a step's fields to the plain parameters that kernels take.

use edge_vocabulary::{
    Alignment, Epilogue, Function, Indexing, Instruction, MAX_INSTRUCTIONS, Pooling, Quantization, Ranking, Refusal,
    Requantization, Response, Rounding, Sampling,
};

use crate::op::{self, Action};

fn byte(zero: u32) -> Result<u8, Refusal> {
    zero.try_into().map_err(|_| "a zero point is out of range")
}

pub fn quantization(integer: op::Integer) -> Result<Quantization, Refusal> {
    let op::Integer { input_zero, narrow_weights, light_weights, asymmetric, rounding, residual, output } = integer;
    let scaling = Requantization {
        rounding: rounding.map(|op::Scaling { factor, zero }| Rounding {
            low: -(zero as f32),
            high: 255.0 - zero as f32,
            scale: factor,
        }),
        residual_scale: residual.factor,
        residual_zero: byte(residual.zero)?,
        output_scale: output.factor,
        output_zero: byte(output.zero)?,
    };
    Ok(Quantization { input_zero: byte(input_zero)?, narrow_weights, light_weights, asymmetric, scaling })
}

pub fn pooling(pool: &op::Pool) -> Result<Pooling, Refusal> {
    let mut counted_pads = [[0; 2]; 3];
    for (pads, axis) in counted_pads.iter_mut().rev().zip(pool.window.iter().rev()).filter(|_| pool.counts_padding) {
        *pads = [axis.pad_before, axis.pad_after].map(|pad| pad.max(0) as usize);
    }
    let output = pool.output.unwrap_or(op::Scaling { factor: 1.0, zero: 0 });
    let scale = output.factor;
    let zeros = [byte(pool.input_zero)?, byte(output.zero)?];
    Ok(if pool.average { Pooling::Average { counted_pads, scale, zeros } } else { Pooling::Max })
}

fn function(function: op::Function) -> Result<Function, Refusal> {
    Ok(Function::new(function.kind.try_into()?, function.alpha, function.beta))
}

pub fn indexing(indexing: &op::Indexing) -> Indexing<'_> {
    Indexing { indexed: &indexing.indexed, follows: &indexing.follows }
}

fn instruction(instruction: &op::Instruction) -> Result<Instruction, Refusal> {
    let at = |operand: u32| operand as usize;
    Ok(match (instruction.action, &instruction.operands[..]) {
        (Some(Action::LoadFloat(input)), []) => Instruction::Load { input: at(input), integer: false },
        (Some(Action::LoadInteger(input)), []) => Instruction::Load { input: at(input), integer: true },
        (Some(Action::Constant(bits)), []) => Instruction::Constant(f32::from_bits(bits)),
        (Some(Action::Unary(unary)), &[a]) => Instruction::Unary(function(unary)?, at(a)),
        (Some(Action::Binary(binary)), &[a, b]) => Instruction::Binary(binary.try_into()?, [a, b].map(at)),
        (Some(Action::Select(())), &[test, a, b]) => Instruction::Select([test, a, b].map(at)),
        (Some(Action::Cast(dtype)), &[a]) => Instruction::Cast(dtype.try_into()?, at(a)),
        _ => return Err("an instruction is unknown or has the wrong number of operands"),
    })
}

pub fn program(map: &op::Map) -> Result<heapless::Vec<Instruction, MAX_INSTRUCTIONS>, Refusal> {
    if map.program.len() > MAX_INSTRUCTIONS {
        return Err("the program is too long");
    }
    map.program.iter().map(instruction).collect()
}

pub fn epilogue(conv: &op::Conv) -> Result<Epilogue, Refusal> {
    Ok(Epilogue { activation: conv.activation.map(function).transpose()?, residual_last: conv.residual_last })
}

pub fn response(op::Lrn { size, alpha, beta, bias }: op::Lrn) -> Response {
    Response { size: size as usize, alpha, beta, bias }
}

pub fn ranking(op::TopK { axis, smallest, last_wins }: op::TopK) -> Ranking {
    Ranking { axis: axis as usize, smallest, last_wins }
}

pub fn sampling(op::GridSample { interpolation, border, align_corners }: op::GridSample) -> Result<Sampling, Refusal> {
    Ok(Sampling { interpolation: interpolation.try_into()?, border: border.try_into()?, align_corners })
}

pub fn alignment(op::RoiAlign { maximum, half_pixel, samples, scale }: op::RoiAlign) -> Alignment {
    Alignment { maximum, half_pixel, samples: samples as usize, scale }
}
