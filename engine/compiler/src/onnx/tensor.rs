//! ONNX's element types and tensors.

use edge_plan::Result;
use edge_vocabulary::DType;
use prost::Message;
use prost::bytes::Bytes;

use super::external::ExternalData;
use super::proto;
use crate::graph::Constant;

/// The most that a sparse tensor may take once its zeros are filled in.
const MAX_DENSE_BYTES: usize = 1 << 30;

/// Types that only constants may have. They are widened as they are read.
const BFLOAT16: i32 = 16;
const UINT4: i32 = 21;
const INT4: i32 = 22;

const CODES: [(i32, DType); 12] = [
    (1, DType::F32),
    (2, DType::U8),
    (3, DType::I8),
    (4, DType::U16),
    (5, DType::I16),
    (6, DType::I32),
    (7, DType::I64),
    (9, DType::Bool),
    (10, DType::F16),
    (11, DType::F64),
    (12, DType::U32),
    (13, DType::U64),
];

pub(super) fn dtype(code: i32) -> Result<DType> {
    CODES.iter().find(|&&(own, _)| own == code).map(|&(_, dtype)| dtype).ok_or_else(|| {
        let name = match code {
            8 => "string",
            BFLOAT16 => "bfloat16",
            17..=20 => "float8",
            UINT4 | INT4 => "int4",
            _ => return error!(Unsupported, "element type {code} is not supported"),
        };
        error!(
            Unsupported,
            "the type {name} is not supported\nhelp: use float16, float32, float64, bool, or integers of 8 to 64 bits"
        )
    })
}

pub(super) fn code(dtype: DType) -> i32 {
    CODES.iter().find(|&&(_, own)| own == dtype).map_or(0, |&(code, _)| code)
}

fn sizes(dims: &[i64]) -> Result<Vec<usize>> {
    let sizes: Option<Vec<usize>> = dims.iter().map(|&size| size.try_into().ok()).collect();
    sizes.ok_or_else(|| error!(InvalidModel, "its shape {dims:?} has a negative size"))
}

pub(super) fn constant(tensor: &proto::Tensor, files: Option<&ExternalData>) -> Result<Constant> {
    let dims = sizes(&tensor.dims)?;
    let raw = if tensor.data_location == 1 { external(tensor, &dims, files)? } else { tensor.raw_data.clone() };
    let dtype = stored_type(tensor.data_type)?;
    let bytes = match dtype {
        _ if !raw.is_empty() => raw,
        DType::F32 => Bytes::copy_from_slice(bytemuck::cast_slice(&tensor.float_data)),
        DType::F64 => Bytes::copy_from_slice(bytemuck::cast_slice(&tensor.double_data)),
        DType::I64 => Bytes::copy_from_slice(bytemuck::cast_slice(&tensor.int64_data)),
        DType::U64 => Bytes::copy_from_slice(bytemuck::cast_slice(&tensor.uint64_data)),
        DType::U32 => tensor.uint64_data.iter().flat_map(|&word| (word as u32).to_le_bytes()).collect(),
        _ => tensor.int32_data.iter().flat_map(|word| word.to_le_bytes().into_iter().take(dtype.size())).collect(),
    };
    match tensor.data_type {
        BFLOAT16 => {
            let halves = Constant::new(dtype, &dims, bytes)?.to_bytes();
            Constant::new(
                DType::F32,
                &dims,
                halves.as_chunks().0.iter().flat_map(|&[low, high]| [0, 0, low, high]).collect(),
            )
        }
        UINT4 | INT4 => nibbles(&bytes, &dims, tensor.data_type == INT4),
        _ => Constant::new(dtype, &dims, bytes),
    }
}

/// The type whose size a tensor's stored units have.
fn stored_type(code: i32) -> Result<DType> {
    match code {
        BFLOAT16 => Ok(DType::U16),
        UINT4 | INT4 => Ok(DType::U8),
        _ => dtype(code),
    }
}

fn stored_bytes(code: i32, dims: &[usize]) -> Result<usize> {
    let bytes = dims.iter().fold(stored_type(code)?.size(), |bytes, &size| bytes.saturating_mul(size));
    Ok(if matches!(code, UINT4 | INT4) { bytes.div_ceil(2) } else { bytes })
}

fn nibbles(pairs: &[u8], dims: &[usize], is_signed: bool) -> Result<Constant> {
    let needed = stored_bytes(UINT4, dims)?;
    ensure!(
        pairs.len() == needed,
        InvalidModel,
        "a four-bit tensor of shape {dims:?} has {} bytes, not {needed}",
        pairs.len()
    );
    let widen = |high: u8| if is_signed { (high as i8 >> 4) as u8 } else { high >> 4 };
    let count = dims.iter().fold(1, |count: usize, &size| count.saturating_mul(size));
    let bytes = pairs.iter().flat_map(|&pair| [widen(pair << 4), widen(pair)]).take(count).collect();
    let mut constant = Constant::new(if is_signed { DType::I8 } else { DType::U8 }, dims, bytes)?;
    constant.is_nibbles = true;
    Ok(constant)
}

pub(super) fn densified(sparse: &proto::SparseTensor, files: &ExternalData) -> Result<Constant> {
    let values = constant(&sparse.values, Some(files))?;
    let indices = constant(&sparse.indices, Some(files))?;
    let dims = sizes(&sparse.dims)?;
    let size = values.dtype.size();
    let bytes = dims.iter().try_fold(size, |bytes, &side| bytes.checked_mul(side));
    let bytes = bytes.filter(|&bytes| bytes <= MAX_DENSE_BYTES).ok_or_else(|| {
        error!(Unsupported, "with its zeros, the sparse tensor {dims:?} is past the limit of {MAX_DENSE_BYTES} bytes")
    })?;
    let bounds = match (&values.dims()[..], &indices.dims()[..]) {
        ([count], [positions]) if count == positions => vec![bytes / size],
        ([count], [points, rank]) if count == points && *rank == dims.len() && *rank > 0 => dims.clone(),
        _ => return Err(error!(InvalidModel, "its sparse values and their indices do not match")),
    };
    ensure!(indices.dtype.is_integer(), InvalidModel, "its sparse indices are {}", indices.dtype);
    let mut dense = vec![0; bytes];
    for (value, point) in values.to_bytes().chunks(size).zip(indices.integers().chunks(bounds.len())) {
        let position = point.iter().zip(&bounds).try_fold(0, |position, (&index, &bound)| {
            usize::try_from(index).ok().filter(|&index| index < bound).map(|index| position * bound + index)
        });
        let position = position.ok_or_else(|| error!(InvalidModel, "its sparse index {point:?} is out of range"))?;
        dense[position * size..][..size].copy_from_slice(value);
    }
    Constant::new(values.dtype, &dims, dense.into())
}

/// Moves a tensor's external data into it.
pub(super) fn bring_in(tensor: &mut proto::Tensor, files: &ExternalData) -> Result<()> {
    if tensor.data_location == 1 {
        let dims: Vec<_> = tensor.dims.iter().map(|&size| size as usize).collect();
        tensor.raw_data = external(tensor, &dims, Some(files))?;
        tensor.data_location = 0;
        tensor.external_data = Vec::new();
    }
    Ok(())
}

fn external(tensor: &proto::Tensor, dims: &[usize], files: Option<&ExternalData>) -> Result<Bytes> {
    let field = |key: &str| tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| &*entry.value);
    let (Some(files), Some(location)) = (files, field("location")) else {
        return Err(error!(InvalidModel, "its data is external, and has no place to come from"));
    };
    let number = |key: &str| {
        field(key)
            .map(|text| text.parse::<usize>().map_err(|_| error!(InvalidModel, "its {key} is {text:?}")))
            .transpose()
    };
    let whole = stored_bytes(tensor.data_type, dims)?;
    // Some tools write a length of zero for one that they leave open.
    let length = number("length")?.filter(|&length| length > 0).unwrap_or(whole);
    let file = files.file(location)?;
    let start = number("offset")?.unwrap_or(0);
    ensure!(
        start.saturating_add(length) <= file.len(),
        InvalidModel,
        "its external data {location:?} is cut short\nhelp: copy or download it again"
    );
    Ok(file.slice(start..start + length))
}

/// A row-major, little-endian tensor outside any graph.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

pub(super) fn stored(name: &str, Tensor { dtype, shape, bytes }: &Tensor) -> proto::Tensor {
    let dims = shape.iter().map(|&size| size as i64).collect();
    proto::Tensor {
        name: name.into(),
        data_type: code(*dtype),
        dims,
        raw_data: bytes.clone().into(),
        ..Default::default()
    }
}

/// Reads a `.pb` file of ONNX's test data.
pub fn decode_tensor(bytes: &[u8]) -> Result<Tensor> {
    let tensor =
        proto::Tensor::decode(bytes).map_err(|cause| error!(InvalidArgument, "it is not an ONNX tensor: {cause}"))?;
    let constant = constant(&tensor, None)?;
    Ok(Tensor { dtype: constant.dtype, shape: constant.dims(), bytes: constant.to_bytes() })
}
