//! ONNX's element types and tensors.

use edge_kernels_cpu::DType;
use edge_plan::Result;
use prost::Message;
use prost::bytes::Bytes;

use super::{Source, proto};
use crate::graph::Constant;

pub(super) const FLOAT64: i32 = 11;

const CODES: [(i32, DType); 7] = [
    (1, DType::F32),
    (2, DType::U8),
    (3, DType::I8),
    (6, DType::I32),
    (7, DType::I64),
    (9, DType::Bool),
    (10, DType::F16),
];

pub(super) fn dtype(code: i32) -> Result<DType> {
    CODES.iter().find(|&&(own, _)| own == code).map(|&(_, dtype)| dtype).ok_or_else(|| {
        let name = match code {
            4 => "uint16",
            5 => "int16",
            8 => "string",
            FLOAT64 => "float64",
            12 => "uint32",
            13 => "uint64",
            16 => "bfloat16",
            17..=20 => "float8",
            21 | 22 => "int4",
            _ => return error!(Unsupported, "element type {code} is not supported"),
        };
        error!(
            Unsupported,
            "the type {name} is not supported\nhelp: use float32, float16, int8, uint8, int32, int64 or bool"
        )
    })
}

pub(super) fn code(dtype: DType) -> i32 {
    CODES.iter().find(|&&(_, own)| own == dtype).map_or(0, |&(code, _)| code)
}

/// A float64 tensor is narrowed to float32; the caller reports that.
pub(super) fn constant(tensor: &proto::Tensor, source: Option<&Source>) -> Result<Constant> {
    let dims: Option<Vec<usize>> = tensor.dims.iter().map(|&size| size.try_into().ok()).collect();
    let dims = dims.ok_or_else(|| error!(InvalidModel, "its shape {:?} has a negative size", tensor.dims))?;
    let raw = if tensor.data_location == 1 { external(tensor, &dims, source)? } else { tensor.raw_data.clone() };
    if tensor.data_type == FLOAT64 {
        let stored =
            raw.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes)).chain(tensor.double_data.iter().copied());
        return Constant::new(DType::F32, &dims, stored.flat_map(|value| (value as f32).to_le_bytes()).collect());
    }
    let dtype = dtype(tensor.data_type)?;
    let bytes = match dtype {
        _ if !raw.is_empty() => raw,
        DType::F32 => Bytes::copy_from_slice(bytemuck::cast_slice(&tensor.float_data)),
        DType::I64 => Bytes::copy_from_slice(bytemuck::cast_slice(&tensor.int64_data)),
        _ => tensor.int32_data.iter().flat_map(|word| word.to_le_bytes().into_iter().take(dtype.size())).collect(),
    };
    Constant::new(dtype, &dims, bytes)
}

/// Moves a tensor's external data into it.
pub(super) fn bring_in(tensor: &mut proto::Tensor, source: &Source) -> Result<()> {
    if tensor.data_location == 1 {
        let dims: Vec<_> = tensor.dims.iter().map(|&size| size as usize).collect();
        tensor.raw_data = external(tensor, &dims, Some(source))?;
        (tensor.data_location, tensor.external_data) = (0, Vec::new());
    }
    Ok(())
}

fn external(tensor: &proto::Tensor, dims: &[usize], source: Option<&Source>) -> Result<Bytes> {
    let field = |key: &str| tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| &*entry.value);
    let (Some(source), Some(location)) = (source, field("location")) else {
        return Err(error!(InvalidModel, "its data is external, and has no place to come from"));
    };
    let number = |key: &str| {
        field(key)
            .map(|text| text.parse::<usize>().map_err(|_| error!(InvalidModel, "its {key} is {text:?}")))
            .transpose()
    };
    let size = if tensor.data_type == FLOAT64 { size_of::<f64>() } else { dtype(tensor.data_type)?.size() };
    let length = number("length")?.unwrap_or_else(|| dims.iter().fold(size, |bytes, &size| bytes.saturating_mul(size)));
    let (file, start) = (source.external_file(location)?, number("offset")?.unwrap_or(0));
    ensure!(
        start.saturating_add(length) <= file.len(),
        InvalidModel,
        "its external data {location:?} is cut short\nhelp: copy or download it again"
    );
    Ok(file.slice(start..start + length))
}

/// A row-major, little-endian tensor outside any graph.
pub struct Tensor {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

/// Reads a `.pb` file of ONNX's test data.
pub fn decode_tensor(bytes: &[u8]) -> Result<Tensor> {
    let tensor =
        proto::Tensor::decode(bytes).map_err(|cause| error!(InvalidArgument, "it is not an ONNX tensor: {cause}"))?;
    dtype(tensor.data_type)?;
    let constant = constant(&tensor, None)?;
    Ok(Tensor { dtype: constant.dtype, shape: constant.dims(), bytes: constant.to_bytes() })
}
