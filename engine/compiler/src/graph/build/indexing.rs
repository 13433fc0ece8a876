//! Operations that read or write at given positions.

use edge_plan::op::Indexing;
use edge_plan::{Op as StepOp, Result};
use edge_vocabulary::{Binary, DType, Ranking};

use super::Builder;
use crate::graph::{Constant, Op, Shape, Size, Value, shape_text};

/// Indices in the form that the gather and scatter steps take, and the shape of the values that they address.
pub struct Addresses {
    indexing: Indexing,
    indices: Value,
    pub shape: Shape,
}

/// A smaller table is not worth the step that widens what is read from it.
const LEAST_HALVED_ELEMENTS: usize = 1024;

/// A large float32 table as float16, if that loses nothing: as when the model stores it so.
fn exactly_halved(table: &Constant) -> Option<Constant> {
    let is_candidate =
        table.dtype == DType::F32 && table.codes.is_none() && table.layout.stored_elements() >= LEAST_HALVED_ELEMENTS;
    let is_half = |number: f64| half::f16::from_f32(number as f32).to_f32() == number as f32;
    (is_candidate && table.stored_numbers().all(is_half)).then(|| table.to_halves())
}

impl Builder {
    fn as_indices(&self, indices: &Value) -> Result<Value> {
        ensure!(indices.dtype.is_integer(), InvalidModel, "the indices are {}, not integers", indices.dtype);
        self.cast(indices, DType::I64)
    }

    /// Each index names one element along `axis`, at its own position on the other axes.
    pub fn element_addresses(&self, data: &Value, indices: &Value, axis: usize) -> Result<Addresses> {
        let fits = |each: usize| each == axis || indices.shape[each].lower_bound() <= data.shape[each].upper_bound();
        ensure!(
            data.rank() == indices.rank() && (0..data.rank()).all(fits),
            InvalidModel,
            "the indices do not fit the data"
        );
        let follows = (0..data.rank()).map(|each| if each == axis { -1 } else { each as i32 }).collect();
        Ok(Addresses {
            indexing: Indexing { indexed: vec![axis as u32], follows, combine: None },
            indices: self.unsqueeze(&self.as_indices(indices)?, indices.rank())?,
            shape: indices.shape.clone(),
        })
    }

    /// The last axis of `indices` holds coordinates for the data's axes from `batch_axes` on.
    pub fn tuple_addresses(&self, data: &Value, indices: &Value, batch_axes: usize) -> Result<Addresses> {
        let misfit = || {
            error!(
                InvalidModel,
                "indices of shape {} do not fit data of shape {}",
                shape_text(&indices.shape),
                shape_text(&data.shape)
            )
        };
        let (&width, lead) =
            indices.shape.split_last().filter(|(_, lead)| batch_axes <= lead.len()).ok_or_else(misfit)?;
        let end = batch_axes + self.fixed(width)?;
        let shape = [lead, data.shape.get(end..).ok_or_else(misfit)?].concat();
        let own = (0..lead.len()).map(|axis| if axis < batch_axes { axis as i32 } else { -1 });
        let follows = own.chain(end as i32..data.rank() as i32).collect();
        Ok(Addresses {
            indexing: Indexing { indexed: (batch_axes as u32..end as u32).collect(), follows, combine: None },
            indices: self.widen(&self.as_indices(indices)?, lead.len(), shape.len() + 1)?,
            shape,
        })
    }

    pub fn gather_at(&self, data: &Value, Addresses { indexing, indices, shape }: Addresses) -> Result<Value> {
        let halves = data.constant().filter(|_| indices.constant().is_none()).and_then(exactly_halved);
        let table = halves.map_or_else(|| data.clone(), Value::from);
        self.cast(&self.push(Op::step(StepOp::Gather(indexing)), [&table, &indices], table.dtype, shape)?, data.dtype)
    }

    pub fn scatter_at(
        &self,
        data: &Value,
        addresses: Addresses,
        values: &Value,
        combine: Option<Binary>,
    ) -> Result<Value> {
        ensure!(
            data.dtype == values.dtype,
            InvalidModel,
            "{} values cannot go into a {} tensor",
            values.dtype,
            data.dtype
        );
        if data.dtype.is_wide_unsigned() && matches!(combine, Some(Binary::Min | Binary::Max)) {
            let result = self.scatter_at(&self.ordered(data)?, addresses, &self.ordered(values)?, combine)?;
            return self.unordered(&result, data.dtype);
        }
        let values = self.broadcast(values, &addresses.shape)?;
        let indexing = Indexing { combine, ..addresses.indexing };
        self.push(
            Op::step(StepOp::Scatter(indexing)),
            [data, &values, &addresses.indices],
            data.dtype,
            data.shape.clone(),
        )
    }

    /// Whole slices along `axis`. Constant indices that are evenly spaced become a view.
    pub fn gather(&self, data: &Value, indices: &Value, axis: usize) -> Result<Value> {
        let indices = self.as_indices(indices)?;
        let shape = [&data.shape[..axis], &indices.shape, &data.shape[axis + 1..]].concat();
        if let (Some(constant), Some(size)) = (indices.constant(), data.shape[axis].fixed()) {
            self.check_table(indices.capacity())?;
            let given = constant.integers();
            if let Some(index) = given.iter().find(|index| !(-size..size).contains(index)) {
                return Err(error!(InvalidModel, "index {index} is out of range for an axis of size {size}"));
            }
            let positions: Vec<_> = given.iter().map(|index| index.rem_euclid(size)).collect();
            let step = positions.get(1).map_or(1, |second| second - positions[0]);
            if !positions.is_empty() && positions.windows(2).all(|pair| pair[1] - pair[0] == step) {
                return self.reshape(
                    &self.slice_axis(data, axis, Size::of(positions[0]), positions.len().into(), step)?,
                    shape,
                );
            }
        }
        let follows =
            (0..axis as i32).chain(vec![-1; indices.rank()]).chain(axis as i32 + 1..data.rank() as i32).collect();
        let indices = self.widen(&indices, 0, axis + indices.rank())?;
        let indices = self.widen(&indices, indices.rank(), shape.len() + 1)?;
        self.gather_at(
            data,
            Addresses { indexing: Indexing { indexed: vec![axis as u32], follows, combine: None }, indices, shape },
        )
    }

    /// The positions of the best `count` elements along the axis, best first.
    pub fn rank_elements(&self, x: &Value, ranking: Ranking, count: Size) -> Result<Value> {
        let mut shape = x.shape.clone();
        let axis = ranking.axis;
        self.require(
            self.size(Binary::LessEqual, count, shape[axis]),
            "there are fewer elements than it is to choose",
        )?;
        shape[axis] = count.within(0, shape[axis].upper_bound());
        self.push(Op::step(StepOp::TopK(ranking)), [&self.ordered(x)?], DType::I64, shape)
    }

    /// The coordinates of the elements that are not zero, as `[rank, count]`.
    pub fn nonzero(&self, x: &Value, capacity: usize) -> Result<Value> {
        let flags = self.widen(&self.cast(x, DType::Bool)?, 0, 1)?;
        self.push_counting(StepOp::NonZero, std::slice::from_ref(&flags), vec![flags.rank().into(), capacity.into()], 1)
    }
}
