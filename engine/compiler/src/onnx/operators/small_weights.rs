//! ONNX Runtime's operators on weights of a few bits, which have a scale for each block.

use edge_plan::Result;
use edge_vocabulary::{Binary, Coding, DType, Unary};

use crate::graph::{CodedMatrix, Constant, Size, Value};
use crate::onnx::call::{Call, axis_in, required};
use crate::onnx::operator::{Operator, one};

pub(super) const OPERATORS: &[Operator] = &[
    one("com.microsoft.GatherBlockQuantized", gather).note("An index out of range is an error."),
    one("com.microsoft.MatMulNBits", matmul).note("Two, four or eight bits, in the plain layout and without `g_idx`."),
];

fn bits(c: &Call) -> Result<usize> {
    let bits = c.positive("bits", Some(4))?;
    ensure!(matches!(bits, 2 | 4 | 8), Unsupported, "it has {bits} bits, and 2, 4 and 8 are supported");
    Ok(bits)
}

/// The lowest bits of a byte come first.
fn unpack(bytes: &[u8], bits: usize) -> impl Iterator<Item = u8> {
    bytes.iter().flat_map(move |&byte| (0..8).step_by(bits).map(move |shift| byte >> shift & (255 >> (8 - bits))))
}

fn matmul(c: &Call) -> Result<Value> {
    let x = c.input(0)?;
    let depth = c.positive("K", None)?;
    let columns = c.positive("N", None)?;
    let block = c.positive("block_size", None)?;
    let bits = bits(c)?;
    let rounds_input = c.integer("accuracy_level")? == Some(4) && bits <= 4;
    ensure!(c.integer("weight_prepacked")?.unwrap_or(0) == 0, Unsupported, "its weights are packed for another engine");
    ensure!(
        c.optional(4).is_none(),
        Unsupported,
        "g_idx is not supported\nhelp: quantize without reordering the channels"
    );
    ensure!(block.is_multiple_of(Coding::BLOCK_STEP), InvalidModel, "its blocks of {block} are no multiple of 16");
    ensure!(x.dtype == DType::F32, InvalidModel, "its input is {}", x.dtype);
    let blocks = depth.div_ceil(block);
    let part = |index: usize, name: &str, for_a_column: usize| {
        let part = required(c.known(index)?, name)?;
        let fits = Some(part.dims().iter().product()) == columns.checked_mul(for_a_column);
        ensure!(fits, InvalidModel, "its {name} of shape {:?} do not suit {depth} by {columns} weights", part.dims());
        Ok(part)
    };
    let column_bytes = blocks.saturating_mul(block / 8 * bits);
    let packed = part(1, "weights", column_bytes)?;
    ensure!(packed.dtype == DType::U8, InvalidModel, "its weights are {}", packed.dtype);
    let packed = packed.to_bytes();
    let scales = part(2, "scales", blocks)?.floats();
    let zeros = match c.optional(3).map(|zeros| zeros.dtype) {
        None => vec![(1 << (bits - 1)) as f32; scales.len()],
        Some(DType::U8) => {
            let length = (blocks * bits).div_ceil(8);
            part(3, "zero points", length)?
                .to_bytes()
                .chunks(length)
                .flat_map(|own| unpack(own, bits).take(blocks))
                .map(f32::from)
                .collect()
        }
        Some(_) => part(3, "zero points", blocks)?.floats(),
    };
    let codes = |column: usize, codes: &mut [u8]| {
        let own = &packed[column * column_bytes..][..column_bytes];
        let mut codes = codes.iter_mut();
        unpack(own, bits).for_each(|code| codes.next().into_iter().for_each(|place| *place = code));
    };
    let coding = Coding { bits: bits.max(4) as u32, block, rounds_input, ..Coding::default() };
    let product = c.coded_product(x, &CodedMatrix { coding, depth, columns, codes: &codes, scales, zeros })?;
    c.optional(5).map_or(Ok(product.clone()), |bias| c.add(&product, bias))
}

/// The codes in each of these bytes, as floats side by side on the last axis, of which the first `count` are kept.
fn unpacked(c: &Call, bytes: &Value, bits: usize, count: usize) -> Result<Value> {
    let last = bytes.rank() - 1;
    let divisors: Vec<_> = (0..8).step_by(bits).map(|shift| 1.0 / (1 << shift) as f32).collect();
    let moved =
        c.mul(c.unsqueeze(&c.cast(bytes, DType::F32)?, last + 1)?, Value::from(Constant::from_floats(&divisors)))?;
    let whole = c.unary(Unary::Floor, &moved)?;
    let levels = f64::from(1 << bits);
    let codes = c.sub(&whole, c.mul(c.unary(Unary::Floor, &c.mul(&whole, levels.recip())?)?, levels)?)?;
    let length = c.size(Binary::Mul, bytes.shape[last], divisors.len().into());
    ensure!(count <= length.capacity(), InvalidModel, "its zero points do not match its scales");
    c.narrow(&c.reshape(&codes, [&bytes.shape[..last], &[length]].concat())?, last, 0, count)
}

/// Four-bit integers, two in a byte along the last axis, with their lowest value as zero.
fn packed_again(integers: &Constant) -> Result<Constant> {
    let mut dims = integers.dims();
    let length = dims.pop().unwrap_or(1);
    let flip = if integers.dtype == DType::I8 { 8 } else { 0 };
    let pair = |pair: &[u8]| pair.iter().rev().fold(0, |byte, &code| byte << 4 | (code & 15) ^ flip);
    let bytes = integers.to_bytes().chunks(length).flat_map(|line| line.chunks(2).map(pair)).collect();
    Constant::new(DType::U8, &[&dims[..], &[length.div_ceil(2)]].concat(), bytes)
}

/// Only the chosen rows are unpacked, so the table stays small.
fn gather(c: &Call) -> Result<Value> {
    let data = required(c.known(0)?, "table")?;
    let dims = data.dims();
    let last = axis_in(-1, dims.len())?;
    let axis = axis_in(c.integer("gather_axis")?.unwrap_or(0), dims.len())?;
    let blocked = axis_in(c.integer("quantize_axis")?.unwrap_or(1), dims.len())?;
    let block = c.positive("block_size", Some(128))?;
    let bits = bits(c)?;
    ensure!(
        blocked == last && axis != last,
        Unsupported,
        "its blocks must lie along the last axis, and it must choose along another"
    );
    ensure!(!dims.contains(&0) && data.dtype.size() == 1, InvalidModel, "its table is {}{dims:?}", data.dtype);
    let length = if data.is_nibbles { dims[last] } else { dims[last] * 8 / bits };
    let blocks = length.div_ceil(block);
    let indices = c.input(1)?;
    let chosen = |table: &Value| {
        let fits = table.rank() == dims.len() && c.dims(table)?[..last] == dims[..last];
        ensure!(fits, InvalidModel, "its scales or zero points do not match its table");
        c.gather(table, indices, axis)
    };
    let spread = |values: Value| {
        let end = values.rank() - 1;
        ensure!(values.shape[end] == blocks.into(), InvalidModel, "its scales or zero points do not match its blocks");
        let times: Vec<_> =
            (0..=end).map(|axis| if axis == end { block.min(length).into() } else { Size::ONE }).collect();
        c.narrow(&c.repeat(&values, &times, true)?, end, 0, length)
    };
    let (codes, middle) = match data.is_nibbles {
        true => (
            unpacked(c, &chosen(&packed_again(data)?.into())?, 4, length)?,
            if data.dtype == DType::I8 { 8.0 } else { 0.0 },
        ),
        false => (unpacked(c, &chosen(c.input(0)?)?, bits, length)?, f64::from(1 << (bits - 1))),
    };
    let zeros = match c.optional(3) {
        Some(zeros) if data.is_nibbles => spread(c.add(c.cast(&chosen(zeros)?, DType::F32)?, middle)?)?,
        Some(zeros) => spread(unpacked(c, &chosen(zeros)?, bits, blocks)?)?,
        None => Constant::number(DType::F32, middle).into(),
    };
    let scales = c.input(2)?;
    c.is_half.set(c.any_input(2)?.is_half);
    let halves = scales.constant().filter(|_| c.is_half.get()).map(|scales| scales.to_halves().into());
    c.mul(c.sub(codes, zeros)?, spread(c.cast(&chosen(halves.as_ref().unwrap_or(scales))?, DType::F32)?)?)
}
