//! Reads and writes at positions that come from data.

use std::ops::Range;
use std::sync::OnceLock;

use edge_kernels_base::nest::{Loop, Nest};
use edge_kernels_base::number::Number;
use edge_kernels_base::{Address, Fault, Kernel, Outcome, Workers, spread};
use edge_vocabulary::{Binary, DType, Indexing, Layout, MAX_RANK, Refusal, Strides};

/// An axis of the data that indices choose along.
#[derive(Clone, Copy)]
struct IndexedAxis {
    size: usize,
    stride: isize,
}

struct Addressing {
    dtype: DType,
    /// Strides of the values, the data and the indices.
    outer: Nest<3>,
    inner: Loop<3>,
    indexed: heapless::Vec<IndexedAxis, MAX_RANK>,
    component_stride: isize,
}

impl Addressing {
    fn new(
        indexing: Indexing,
        data: &Layout,
        indices: &Layout,
        values: &Layout,
        ordered: bool,
    ) -> Result<Self, Refusal> {
        const MISMATCH: Refusal = "the indices do not fit the data";
        let Indexing { indexed, follows } = indexing;
        let rank = values.rank();
        require!(data.dtype == values.dtype && indices.dtype == DType::I64, "the types do not match");
        require!(follows.len() == rank && indices.rank() == rank + 1 && indices.dims[rank] == indexed.len(), MISMATCH);
        let followed = follows.iter().filter_map(|&axis| u32::try_from(axis).ok());
        let uses =
            |axis: usize| followed.clone().chain(indexed.iter().copied()).filter(|&used| used as usize == axis).count();
        require!(
            followed.clone().count() + indexed.len() == data.rank() && (0..data.rank()).all(|axis| uses(axis) == 1),
            MISMATCH
        );

        let data_stride = |(&axis, &size): (&i32, &usize)| match usize::try_from(axis) {
            Ok(axis) => (size <= data.dims[axis]).then_some(data.strides[axis]),
            Err(_) => Some(0),
        };
        let data_strides: Option<Strides> = follows.iter().zip(&values.dims).map(data_stride).collect();
        let mut positions = indices.clone();
        positions.dims.pop();
        let strides =
            [&values.strides[..], &data_strides.ok_or(MISMATCH)?, &positions.broadcast(&values.dims).ok_or(MISMATCH)?];
        let mut outer = if ordered { Nest::in_order(&values.dims, strides) } else { Nest::new(&values.dims, strides) };
        let indexed_axis = |axis: usize| IndexedAxis { size: data.dims[axis], stride: data.strides[axis] };
        Ok(Self {
            dtype: data.dtype,
            inner: outer.pop(),
            outer,
            indexed: indexed.iter().map(|&axis| indexed_axis(axis as usize)).collect(),
            component_stride: indices.strides[rank],
        })
    }

    /// The data offset that one index adds.
    ///
    /// # Safety
    /// `index` is a position in the indices.
    #[inline(always)]
    unsafe fn locate(&self, mut index: *const i64) -> Result<isize, Fault> {
        let mut offset = 0;
        for &IndexedAxis { size, stride } in &self.indexed {
            // SAFETY: `new` checked that the indices' last axis has an entry for each indexed axis.
            let given = unsafe { *index };
            let position = if given < 0 { given + size as i64 } else { given };
            if position as u64 >= size as u64 {
                return Err(Fault::IndexOutOfRange { index: given, size });
            }
            offset += position as isize * stride;
            index = index.wrapping_offset(self.component_stride);
        }
        Ok(offset)
    }

    /// Calls `visit` with the offsets in the values and in the data of each element of some rows.
    ///
    /// # Safety
    /// `indices` is valid for its layout.
    #[inline(always)]
    unsafe fn visit(
        &self,
        indices: Address,
        rows: Range<usize>,
        mut visit: impl FnMut(isize, isize),
    ) -> Result<(), Fault> {
        let Loop { size, strides: [value_stride, data_stride, index_stride] } = self.inner;
        for [value, data, index] in self.outer.walk(rows).filter(|_| size > 0) {
            if index_stride == 0 {
                // SAFETY: `new` broadcast the indices' own strides over the values, which `outer` and `inner` cover.
                let data = data + unsafe { self.locate(indices.at(index))? };
                if (value_stride, data_stride) == (1, 1) {
                    for step in 0..size as isize {
                        visit(value + step, data + step);
                    }
                } else {
                    for step in 0..size as isize {
                        visit(value + step * value_stride, data + step * data_stride);
                    }
                }
                continue;
            }
            for step in 0..size as isize {
                // SAFETY: as above.
                let chosen = unsafe { self.locate(indices.at(index + step * index_stride))? };
                visit(value + step * value_stride, data + step * data_stride + chosen);
            }
        }
        Ok(())
    }
}

/// The inputs are the data and the indices; the output is the values.
pub struct Gather(Addressing);

impl Gather {
    pub fn new(indexing: Indexing, [data, indices]: [&Layout; 2], output: &Layout) -> Result<Self, Refusal> {
        Addressing::new(indexing, data, indices, output, false).map(Self)
    }

    /// # Safety
    /// As for `Kernel::run` on elements as wide as `T`, and no other task has these rows.
    #[inline(always)]
    unsafe fn rows<T: Copy>(
        &self,
        data: Address,
        indices: Address,
        output: Address,
        rows: Range<usize>,
    ) -> Result<(), Fault> {
        // SAFETY: `locate` checks each indexed axis of the data, and `Addressing::new` the sizes of the others.
        unsafe { self.0.visit(indices, rows, move |to, from| *output.at::<T>(to) = *data.at(from)) }
    }
}

impl Kernel for Gather {
    fn name(&self) -> &'static str {
        "gather"
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        let fault = OnceLock::new();
        let data = inputs[0];
        spread(workers, self.0.outer.len(), self.0.inner.size, &|rows, _| {
            // SAFETY: `run`'s contract; `T` is as wide as the data's type, and tasks have separate rows.
            let result = unsafe { with_word!(self.0.dtype, T => self.rows::<T>(data, inputs[1], output, rows)) };
            if let Err(found) = result {
                fault.get_or_init(|| found);
            }
        });
        fault.into_inner().map_or(Ok(None), Err)
    }
}

/// The inputs are the values and the indices; the output is the data, updated in row-major order of the values.
pub struct Scatter {
    addressing: Addressing,
    combine: Option<Binary>,
}

impl Scatter {
    pub fn new(
        indexing: Indexing,
        combine: Option<Binary>,
        [values, indices]: [&Layout; 2],
        output: &Layout,
    ) -> Result<Self, Refusal> {
        require!(
            matches!(combine, None | Some(Binary::Add | Binary::Mul | Binary::Min | Binary::Max)),
            "a scatter cannot combine values that way"
        );
        Ok(Self { addressing: Addressing::new(indexing, output, indices, values, true)?, combine })
    }

    fn combined<T: Number>(&self, function: Binary, old: T, new: T) -> T {
        let a = old.to_double();
        let b = new.to_double();
        match function {
            _ if self.addressing.dtype.is_integer() => {
                T::from_integer(function.on_integers(old.to_integer(), new.to_integer()))
            }
            Binary::Add => T::from_double(a + b),
            Binary::Mul => T::from_double(a * b),
            _ if b.is_nan() || if function == Binary::Min { b < a } else { b > a } => new,
            _ => old,
        }
    }
}

impl Kernel for Scatter {
    fn name(&self) -> &'static str {
        "scatter"
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, _: &dyn Workers) -> Outcome {
        let Addressing { dtype, ref outer, .. } = self.addressing;
        let values = inputs[0];
        let rows = 0..outer.len();
        // SAFETY: `run`'s contract. `locate` checks each indexed axis of the data, and `Addressing::new` the sizes of the
        // others. One thread does it all, since indices may repeat.
        unsafe {
            if let Some(function) = self.combine {
                // The types share one loop, since combining costs more than a call.
                let update: &dyn Fn(isize, isize) = with_number!(dtype, T => &move |from, to| {
                    *output.at::<T>(to) = self.combined(function, *output.at::<T>(to), *values.at(from));
                });
                self.addressing.visit(inputs[1], rows, update)?;
            } else {
                with_word!(dtype, T => {
                    self.addressing.visit(inputs[1], rows, move |from, to| *output.at::<T>(to) = *values.at(from))
                })?;
            }
        }
        Ok(None)
    }
}

/// Writes the coordinates of the elements that are not zero, as `[rank, capacity]`, and gives their count.
pub struct NonZero {
    input: Layout,
    capacity: usize,
    axis_stride: isize,
    element_stride: isize,
}

impl NonZero {
    pub fn new(input: &Layout, output: &Layout) -> Result<Self, Refusal> {
        require!(input.dtype == DType::Bool && output.dtype == DType::I64, "the types are not bool and int64");
        require!(output.rank() == 2 && output.dims[0] == input.rank(), "the output is not a table of coordinates");
        Ok(Self {
            input: input.clone(),
            capacity: output.dims[1],
            axis_stride: output.strides[0],
            element_stride: output.strides[1],
        })
    }
}

impl Kernel for NonZero {
    fn name(&self) -> &'static str {
        "nonzero"
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, _: &dyn Workers) -> Outcome {
        let mut count = 0;
        for (mut position, [offset]) in Nest::in_order(&self.input.dims, [&self.input.strides]).walk_all().enumerate() {
            // SAFETY: the offset comes from the input's layout.
            if unsafe { *inputs[0].at::<u8>(offset) } == 0 {
                continue;
            }
            if count == self.capacity {
                return Err(Fault::CapacityExceeded { capacity: self.capacity });
            }
            for (axis, &size) in self.input.dims.iter().enumerate().rev() {
                let offset = axis as isize * self.axis_stride + count as isize * self.element_stride;
                // SAFETY: `new` found a row for each axis, and `count` was just found below the capacity.
                unsafe { *output.at(offset) = (position % size) as i64 };
                position /= size;
            }
            count += 1;
        }
        Ok(Some(count as i64))
    }
}
