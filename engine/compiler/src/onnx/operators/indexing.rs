//! Gathering and scattering.

use edge_plan::Result;
use edge_vocabulary::{Binary, DType};

use crate::graph::{Addresses, Constant, Size, Span, Value};
use crate::onnx::call::{Call, axis_in};
use crate::onnx::operator::{Operator, one};

pub(super) const OPERATORS: &[Operator] = &[
    one("Gather", |c| c.gather(c.input(0)?, c.input(1)?, c.axis(0, c.input(0)?.rank())?)),
    one("GatherElements", |c| c.gather_at(c.input(0)?, element_addresses(c)?)),
    one("GatherND", |c| {
        let batch_axes = usize::try_from(c.integer("batch_dims")?.unwrap_or(0)).unwrap_or(usize::MAX);
        c.gather_at(c.input(0)?, c.tuple_addresses(c.input(0)?, c.input(1)?, batch_axes)?)
    }),
    one("ReverseSequence", reverse_sequences),
    one("Scatter", |c| scatter(c, element_addresses)),
    one("ScatterElements", |c| scatter(c, element_addresses)),
    one("ScatterND", scatter_tuples).note("Constant indices that spell a slice are written in place."),
    one("TensorScatter", write_into_cache),
];

fn element_addresses(c: &Call) -> Result<Addresses> {
    c.element_addresses(c.input(0)?, c.input(1)?, c.axis(0, c.input(0)?.rank())?)
}

fn reverse_sequences(c: &Call) -> Result<Value> {
    let x = c.input(0)?;
    let batch = axis_in(c.integer("batch_axis")?.unwrap_or(1), x.rank())?;
    let time = axis_in(c.integer("time_axis")?.unwrap_or(0), x.rank())?;
    ensure!(batch != time, InvalidModel, "its batch and its time are one axis");
    let lengths = c.along(&c.cast(c.input(1)?, DType::I64)?, batch, x.rank())?;
    let steps = c.positions(x.shape[time], time, x.rank())?;
    let sources = c.select(&c.less(&steps, &lengths)?, c.sub(c.sub(&lengths, 1.0)?, &steps)?, &steps)?;
    c.gather_at(x, c.element_addresses(x, &c.broadcast(&sources, &x.shape)?, time)?)
}

fn write_into_cache(c: &Call) -> Result<Value> {
    let cache = c.input(0)?;
    let update = c.input(1)?;
    let rank = cache.rank();
    let axis = c.axis(-2, rank)?;
    ensure!(axis > 0 && update.rank() == rank, InvalidModel, "its update or its axis does not fit the cache");
    let mut places = c.positions(update.shape[axis], axis, rank)?;
    if let Some(starts) = c.optional(2) {
        places = c.add(places, c.along(starts, 0, rank)?)?;
    }
    if c.choice("mode", &[("linear", false), ("circular", true)])? {
        places = c.binary(Binary::Mod, places.into(), c.sizes_tensor(&[cache.shape[axis]])?.into())?;
    }
    c.scatter_at(cache, c.element_addresses(cache, &c.broadcast(&places, &update.shape)?, axis)?, update, None)
}

/// How to combine values, and whether to average them.
fn reduction(c: &Call) -> Result<(Option<Binary>, bool)> {
    let by = |function| (Some(function), false);
    let mean = (Some(Binary::Add), true);
    c.choice(
        "reduction",
        &[
            ("none", (None, false)),
            ("add", by(Binary::Add)),
            ("mul", by(Binary::Mul)),
            ("max", by(Binary::Max)),
            ("min", by(Binary::Min)),
            ("mean", mean),
        ],
    )
}

fn scatter(c: &Call, addresses: fn(&Call) -> Result<Addresses>) -> Result<Value> {
    let data = c.input(0)?;
    let (combine, averages) = reduction(c)?;
    let result = c.scatter_at(data, addresses(c)?, c.input(2)?, combine)?;
    if !averages {
        return Ok(result);
    }
    let wide = if data.dtype.is_integer() { DType::I64 } else { data.dtype };
    let one = Constant::number(wide, 1.0).into();
    let terms = c.scatter_at(&c.broadcast(&one, &data.shape)?, addresses(c)?, &one, combine)?;
    let totals = c.scatter_at(&c.cast(data, wide)?, addresses(c)?, &c.cast(c.input(2)?, wide)?, combine)?;
    // An integer mean is rounded down, where a division would round towards zero.
    let totals = if wide == DType::I64 {
        c.sub(&totals, c.binary(Binary::Mod, (&totals).into(), (&terms).into())?)?
    } else {
        totals
    };
    c.cast(&c.div(totals, terms)?, data.dtype)
}

fn scatter_tuples(c: &Call) -> Result<Value> {
    let data = c.input(0)?;
    let indices = c.input(1)?;
    let values = c.input(2)?;
    let slice = indices
        .constant()
        .filter(|constant| constant.dtype.is_integer() && indices.capacity() > 0)
        .and_then(|indices| as_slice(indices, &data.shape));
    match slice {
        Some((spans, shape)) if reduction(c)?.0.is_none() => c.update(data, &c.reshape(values, shape)?, spans),
        _ => scatter(c, |c| c.tuple_addresses(c.input(0)?, c.input(1)?, 0)),
    }
}

/// The slice whose elements the indices list in order, if there is one. PyTorch exports slice assignment so.
fn as_slice(indices: &Constant, data: &[Size]) -> Option<(Vec<Span>, Vec<Size>)> {
    let dims = indices.dims();
    let layout = &indices.layout;
    let (&width, lead) = dims.split_last().filter(|&(&width, _)| width <= data.len())?;
    let coordinate = |offset: i64, axis: usize| {
        indices.integer_at((layout.offset + offset + axis as i64 * layout.strides[lead.len()]) as usize)
    };
    let mut spans = vec![Span::WHOLE; data.len()];
    let mut shape = data.to_vec();
    for axis in 0..width {
        spans[axis].start = Size::of(coordinate(0, axis));
        shape[axis] = Size::ONE;
    }
    // Each axis of the indices must move along one axis of the data, later than the one before it did.
    let mut next_axis = 0;
    for (&size, &stride) in lead.iter().zip(&layout.strides).filter(|&(&size, _)| size > 1) {
        let axis = (next_axis..width).find(|&axis| coordinate(stride, axis) != coordinate(0, axis))?;
        spans[axis].step = coordinate(stride, axis).checked_sub(coordinate(0, axis))?;
        shape[axis] = size.into();
        next_axis = axis + 1;
    }
    for axis in 0..width {
        let Span { start, step } = spans[axis];
        let size = data[axis].fixed()?;
        let last = step.checked_mul(shape[axis].known() - 1)?.checked_add(start.known())?;
        ((0..size).contains(&start.known()) && (0..size).contains(&last)).then_some(())?;
    }

    let mut position = vec![0; width];
    let mut axis = 0;
    let mut is_slice = true;
    indices.visit(|offset| {
        is_slice &= indices.integer_at(offset) == spans[axis].start.known() + position[axis] * spans[axis].step;
        axis += 1;
        if axis == width {
            axis = 0;
            for (index, size) in position.iter_mut().zip(&shape).rev() {
                *index += 1;
                if *index < size.known() {
                    break;
                }
                *index = 0;
            }
        }
    });
    is_slice.then_some((spans, shape))
}
