//! NumPy's `.npy` files.

use std::io::{self, BufWriter, Write};

use anyhow::{Result, bail, ensure};
use edge_engine::tooling::{DType, Tensor};
use edge_engine::{ElementType, Output};
use half::f16;
use npyz::{NpyFile, Order, TypeChar, WriterBuilder};

pub fn read(contents: &[u8]) -> Result<Tensor> {
    fn bytes<T: npyz::Deserialize + bytemuck::Pod>(file: NpyFile<&[u8]>) -> io::Result<Vec<u8>> {
        Ok(bytemuck::cast_slice(&file.into_vec::<T>()?).to_vec())
    }

    const CUT_SHORT: &str = "it is cut short\nhelp: save or copy it again";
    let mut data = contents;
    let header = match npyz::NpyHeader::from_reader(&mut data) {
        Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => bail!(CUT_SHORT),
        header => header?,
    };
    let file = NpyFile::with_header(header, data);
    let shape: Vec<_> = file.shape().iter().map(|&size| size as usize).collect();
    let order = file.order();
    let npyz::DType::Plain(kind) = file.dtype() else { bail!("it holds records, not numbers") };
    let needed = shape.iter().try_fold(kind.size_field() as usize, |bytes, &size| bytes.checked_mul(size));
    ensure!(needed.is_some_and(|needed| needed <= data.len()), CUT_SHORT);
    let (dtype, bytes) = match (kind.type_char(), kind.size_field()) {
        (TypeChar::Float, 4) => (DType::F32, bytes::<f32>(file)?),
        (TypeChar::Float, 2) => (DType::F16, bytes::<f16>(file)?),
        (TypeChar::Int, 1) => (DType::I8, bytes::<i8>(file)?),
        (TypeChar::Uint, 1) => (DType::U8, bytes::<u8>(file)?),
        (TypeChar::Int, 4) => (DType::I32, bytes::<i32>(file)?),
        (TypeChar::Int, 8) => (DType::I64, bytes::<i64>(file)?),
        (TypeChar::Bool, _) => (DType::Bool, file.into_vec::<bool>()?.into_iter().map(u8::from).collect()),
        (TypeChar::Float, 8) => (DType::F64, bytes::<f64>(file)?),
        (TypeChar::Int, 2) => (DType::I16, bytes::<i16>(file)?),
        (TypeChar::Uint, 2) => (DType::U16, bytes::<u16>(file)?),
        (TypeChar::Uint, 4) => (DType::U32, bytes::<u32>(file)?),
        (TypeChar::Uint, 8) => (DType::U64, bytes::<u64>(file)?),
        _ => bail!("it holds {kind}\nhelp: save it as floats or integers of up to 64 bits, or as bool"),
    };
    let bytes = if order == Order::Fortran { to_row_major(&bytes, &shape, dtype.size()) } else { bytes };
    Ok(Tensor { dtype, shape, bytes })
}

/// NumPy saves a transposed array as it lies in memory, with the first axis innermost.
fn to_row_major(bytes: &[u8], shape: &[usize], size: usize) -> Vec<u8> {
    let source =
        |index: usize| shape.iter().rev().fold((index, 0), |(rest, at), size| (rest / size, at * size + rest % size)).1;
    (0..bytes.len() / size).flat_map(|index| &bytes[source(index) * size..][..size]).copied().collect()
}

pub fn write(output: &Output, file: impl Write) -> io::Result<()> {
    fn values<T: npyz::AutoSerialize>(
        shape: &[usize],
        values: impl Iterator<Item = T>,
        file: impl Write,
    ) -> io::Result<()> {
        let shape: Vec<_> = shape.iter().map(|&size| size as u64).collect();
        let mut writer = npyz::WriteOptions::new().default_dtype().shape(&shape).writer(file).begin_nd()?;
        writer.extend(values)?;
        writer.finish()
    }
    fn plain<T: npyz::AutoSerialize + bytemuck::Pod>(output: &Output, file: impl Write) -> io::Result<()> {
        values(output.shape(), bytemuck::cast_slice::<_, T>(output.as_bytes()).iter().copied(), file)
    }

    let mut file = BufWriter::new(file);
    match output.element_type() {
        ElementType::F32 => plain::<f32>(output, &mut file),
        ElementType::F16 => plain::<f16>(output, &mut file),
        ElementType::F64 => plain::<f64>(output, &mut file),
        ElementType::I16 => plain::<i16>(output, &mut file),
        ElementType::U16 => plain::<u16>(output, &mut file),
        ElementType::U32 => plain::<u32>(output, &mut file),
        ElementType::U64 => plain::<u64>(output, &mut file),
        ElementType::I8 => plain::<i8>(output, &mut file),
        ElementType::U8 => plain::<u8>(output, &mut file),
        ElementType::I32 => plain::<i32>(output, &mut file),
        ElementType::I64 => plain::<i64>(output, &mut file),
        ElementType::Bool => values(output.shape(), output.as_bytes().iter().map(|&byte| byte != 0), &mut file),
        other => Err(io::Error::other(format!("{other} cannot be saved"))),
    }?;
    file.flush()
}
