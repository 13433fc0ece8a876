//! Tensors that are known when compiling. They are views, so weights stay in the file's mapping until packed.

use std::rc::Rc;

use bytemuck::Pod;
use edge_plan::limits::{MAX_ELEMENTS, MAX_RANK};
use edge_plan::{Result, WeightSummary};
use edge_vocabulary::DType;
use prost::bytes::Bytes;

use super::{Codes, Op, Size, Strided, fixed_shape, shape_text};

#[derive(Clone)]
pub struct Constant {
    pub dtype: DType,
    /// Little-endian, at any alignment.
    bytes: Bytes,
    pub layout: Strided,
    pub codes: Option<Rc<Codes>>,
    /// The model has its bytes in four bits each.
    pub is_nibbles: bool,
}

/// Refuses a shape that is negative, or is past the limits.
pub(super) fn check_shape(shape: &[Size]) -> Result<()> {
    ensure!(shape.len() <= MAX_RANK, Unsupported, "a tensor has rank {}, and the limit is {MAX_RANK}", shape.len());
    ensure!(
        shape.iter().all(|size| size.upper_bound() >= 0),
        InvalidModel,
        "the shape {} has a negative size",
        shape_text(shape)
    );
    let elements = shape.iter().try_fold(1u64, |product, size| product.checked_mul(size.upper_bound().max(1) as u64));
    ensure!(
        elements.is_some_and(|elements| elements <= MAX_ELEMENTS),
        Unsupported,
        "the shape {} is past the limit of {MAX_ELEMENTS} elements{}",
        shape_text(shape),
        if shape.iter().all(|size| size.is_fixed()) {
            ""
        } else {
            "\nhelp: narrow the ranges, or lower a count's bound with --capacity NODE=N"
        }
    );
    Ok(())
}

impl Constant {
    /// `bytes` are row-major.
    pub fn new(dtype: DType, dims: &[usize], bytes: Bytes) -> Result<Self> {
        let shape = fixed_shape(dims);
        check_shape(&shape)?;
        let needed = dims.iter().product::<usize>() * dtype.size();
        ensure!(
            bytes.len() == needed,
            InvalidModel,
            "a {dtype} tensor of shape {dims:?} has {} bytes, not {needed}",
            bytes.len()
        );
        Ok(Self { dtype, bytes, layout: Strided::row_major(&shape), codes: None, is_nibbles: false })
    }

    fn vector<T: Pod>(dtype: DType, values: &[T]) -> Self {
        let bytes = Bytes::copy_from_slice(bytemuck::cast_slice(values));
        Self { dtype, bytes, layout: Strided::row_major(&[values.len().into()]), codes: None, is_nibbles: false }
    }

    pub fn from_floats(values: &[f32]) -> Self {
        Self::vector(DType::F32, values)
    }

    pub fn from_doubles(values: &[f64]) -> Self {
        Self::vector(DType::F64, values)
    }

    pub fn from_integers(values: &[i64]) -> Self {
        Self::vector(DType::I64, values)
    }

    pub fn from_positions(values: &[i32]) -> Self {
        Self::vector(DType::I32, values)
    }

    /// A scalar of any type.
    pub fn number(dtype: DType, value: f64) -> Self {
        let vector = match dtype {
            DType::F32 => Self::vector(dtype, &[value as f32]),
            DType::F16 => Self::vector(dtype, &[half::f16::from_f64(value)]),
            DType::F64 => Self::vector(dtype, &[value]),
            DType::I8 | DType::U8 | DType::Bool => Self::vector(dtype, &[value as i64 as u8]),
            DType::I16 | DType::U16 => Self::vector(dtype, &[value as i64 as u16]),
            DType::I32 => Self::vector(dtype, &[value as i32]),
            DType::U32 => Self::vector(dtype, &[value as i64 as u32]),
            DType::I64 => Self::vector(dtype, &[value as i64]),
            DType::U64 => Self::vector(dtype, &[value as i128 as u64]),
        };
        Self { layout: Strided::row_major(&[]), ..vector }
    }

    /// `shape` has an axis of size zero.
    pub fn empty(dtype: DType, shape: &[Size]) -> Self {
        Self { dtype, bytes: Bytes::new(), layout: Strided::row_major(shape), codes: None, is_nibbles: false }
    }

    pub fn dims(&self) -> Vec<usize> {
        self.layout.shape.iter().map(|size| size.capacity()).collect()
    }

    /// Equal for two constants that are the same view of the same living bytes.
    pub fn identity(&self) -> (usize, Strided) {
        (self.bytes.as_ptr().addr(), self.layout.clone())
    }

    pub fn with_layout(&self, layout: Strided) -> Self {
        Self { bytes: self.bytes.clone(), layout, codes: self.codes.clone(), ..*self }
    }

    /// The result of a view operation whose sizes are all fixed.
    pub fn view(&self, op: &Op, shape: &[Size]) -> Self {
        self.layout.apply(op, shape).map(|layout| self.with_layout(layout)).unwrap_or_else(|| Self {
            dtype: self.dtype,
            bytes: self.to_bytes().into(),
            layout: Strided::row_major(shape),
            codes: None,
            is_nibbles: self.is_nibbles,
        })
    }

    /// The same view of float32 values, rounded to float16.
    pub fn to_halves(&self) -> Self {
        let halve = |bytes: &[u8; 4]| half::f16::from_f32(f32::from_le_bytes(*bytes)).to_le_bytes();
        let bytes = self.bytes.as_chunks().0.iter().flat_map(halve).collect();
        Self { dtype: DType::F16, bytes, layout: self.layout.clone(), codes: None, is_nibbles: false }
    }

    /// Of the float32 elements that are stored, in or outside this view.
    pub fn summary(&self) -> WeightSummary {
        let words = self.bytes.as_chunks().0;
        let mut sums = [0u64; 3];
        // In pieces whose sums fit narrow lanes.
        for piece in words.chunks(1 << 16) {
            let magnitudes = piece.iter().map(|&word| u32::from_le_bytes(word) & !(1 << 31));
            let add = |[used, tiny, exponents]: [u32; 3], bits: u32| {
                [
                    used + u32::from(bits > 0),
                    tiny + u32::from(bits > 0 && bits < 1e-19f32.to_bits()),
                    exponents + (bits >> 23),
                ]
            };
            sums.iter_mut().zip(magnitudes.fold([0; 3], add)).for_each(|(sum, part)| *sum += u64::from(part));
        }
        let [used, tiny, exponents] = sums.map(|sum| sum as f64);
        WeightSummary {
            tiny_share: (tiny / words.len().max(1) as f64) as f32,
            exponent: (exponents / used.max(1.0) - 127.0) as f32,
        }
    }

    /// The largest magnitude of the elements that are stored, in or outside this view.
    pub fn magnitude(&self) -> f32 {
        self.stored_numbers().fold(0.0, |most, number| most.max(number.abs() as f32))
    }

    /// Calls `visit` with each element's offset, in row-major order.
    pub fn visit(&self, mut visit: impl FnMut(usize)) {
        fn walk(offset: i64, axes: &[(i64, i64)], visit: &mut impl FnMut(usize)) {
            match axes {
                [] => visit(offset as usize),
                &[(size, stride)] => (0..size).for_each(|index| visit((offset + index * stride) as usize)),
                &[(size, stride), ref rest @ ..] => {
                    (0..size).for_each(|index| walk(offset + index * stride, rest, visit))
                }
            }
        }
        let axes =
            self.layout.shape.iter().zip(&self.layout.strides).map(|(size, &stride)| (size.upper_bound(), stride));
        let axes: Vec<_> = axes.filter(|&(size, _)| size != 1).collect();
        if axes.iter().all(|&(size, _)| size > 0) {
            walk(self.layout.offset, &axes, &mut visit);
        }
    }

    #[inline]
    pub fn element<T: Pod>(&self, offset: usize) -> T {
        bytemuck::pod_read_unaligned(&self.bytes[offset * size_of::<T>()..][..size_of::<T>()])
    }

    /// Fills `target` with the elements in row-major order.
    pub fn write_bytes(&self, target: &mut [u8]) {
        fn gather<const N: usize>(constant: &Constant, target: &mut [u8]) {
            let source = constant.bytes.as_chunks::<N>().0;
            let mut slots = target.as_chunks_mut::<N>().0.iter_mut();
            constant.visit(|offset| {
                if let Some(slot) = slots.next() {
                    *slot = source[offset];
                }
            });
        }
        match self.dtype.size() {
            size if self.layout.strides == Strided::row_major(&self.layout.shape).strides => {
                target.copy_from_slice(&self.bytes[self.layout.offset as usize * size..][..target.len()]);
            }
            1 => gather::<1>(self, target),
            2 => gather::<2>(self, target),
            4 => gather::<4>(self, target),
            _ => gather::<8>(self, target),
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.dims().iter().product::<usize>() * self.dtype.size()];
        self.write_bytes(&mut bytes);
        bytes
    }

    /// One element as an integer. Floats are cut towards zero.
    #[inline]
    pub fn integer_at(&self, offset: usize) -> i64 {
        match self.dtype {
            DType::I64 | DType::U64 => self.element(offset),
            DType::U32 => self.element::<u32>(offset).into(),
            DType::I32 => self.element::<i32>(offset).into(),
            DType::I8 => self.element::<i8>(offset).into(),
            DType::U8 => self.element::<u8>(offset).into(),
            DType::Bool => (self.element::<u8>(offset) != 0).into(),
            DType::I16 => self.element::<i16>(offset).into(),
            DType::U16 => self.element::<u16>(offset).into(),
            DType::F32 | DType::F16 | DType::F64 => self.number_at(offset) as i64,
        }
    }

    fn number_at(&self, offset: usize) -> f64 {
        match self.dtype {
            DType::F32 => self.element::<f32>(offset).into(),
            DType::F16 => self.element::<half::f16>(offset).into(),
            DType::F64 => self.element(offset),
            DType::U64 => self.element::<u64>(offset) as f64,
            _ => self.integer_at(offset) as f64,
        }
    }

    fn collect<T>(&self, read: impl Fn(usize) -> T) -> Vec<T> {
        let mut values = Vec::new();
        self.visit(|offset| values.push(read(offset)));
        values
    }

    pub fn integers(&self) -> Vec<i64> {
        self.collect(|offset| self.integer_at(offset))
    }

    pub fn floats(&self) -> Vec<f32> {
        self.collect(|offset| self.number_at(offset) as f32)
    }

    pub fn doubles(&self) -> Vec<f64> {
        self.collect(|offset| self.number_at(offset))
    }

    /// The elements that are stored, in or outside this view.
    pub fn stored_numbers(&self) -> impl Iterator<Item = f64> {
        (0..self.bytes.len() / self.dtype.size()).map(|offset| self.number_at(offset))
    }

    /// The value, if a single one is stored.
    pub fn uniform(&self) -> Option<f64> {
        (self.layout.stored_elements() == 1).then(|| self.number_at(self.layout.offset as usize))
    }
}
