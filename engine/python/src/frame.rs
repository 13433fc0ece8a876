//! The package's `Frame`, as the engine's.

use edge_engine::{ColorSpace, PixelFormat, Region};
use numpy::{PyArrayMethods, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::prelude::*;

use crate::errors::{InvalidArgumentError, choice, raised};

const FORMATS: [(&str, PixelFormat); 12] = [
    ("rgb", PixelFormat::Rgb),
    ("bgr", PixelFormat::Bgr),
    ("rgba", PixelFormat::Rgba),
    ("bgrx", PixelFormat::Bgrx),
    ("grey", PixelFormat::Grey),
    ("grey16", PixelFormat::Grey16),
    ("nv12", PixelFormat::Nv12),
    ("nv21", PixelFormat::Nv21),
    ("nv16", PixelFormat::Nv16),
    ("i420", PixelFormat::I420),
    ("yuyv", PixelFormat::Yuyv),
    ("uyvy", PixelFormat::Uyvy),
];

const COLOR_SPACES: [(&str, ColorSpace); 4] = [
    ("bt601", ColorSpace::Bt601),
    ("bt601-full", ColorSpace::Bt601Full),
    ("bt709", ColorSpace::Bt709),
    ("bt709-full", ColorSpace::Bt709Full),
];

#[derive(FromPyObject)]
struct Rectangle([f32; 4], f32);

#[derive(FromPyObject)]
struct Warp([[f32; 3]; 2], f32, f32);

#[derive(FromPyObject)]
pub struct Frame<'py> {
    /// The bytes of each line.
    planes: Vec<PyReadonlyArray2<'py, u8>>,
    format: String,
    width: usize,
    height: usize,
    color_space: String,
    #[pyo3(attribute("_rectangle"))]
    rectangle: Option<Rectangle>,
    #[pyo3(attribute("_warp"))]
    warp: Option<Warp>,
}

/// All the bytes from a plane's first to its last, and its stride.
fn span<'a>(plane: &'a PyReadonlyArray2<u8>, line_bytes: usize) -> Option<(&'a [u8], usize)> {
    let (&[lines, columns], &[stride, step]) = (plane.shape(), plane.strides()) else { return None };
    let stride = if lines == 1 { columns } else { stride.try_into().ok()? };
    let is_sound = lines > 0 && columns == line_bytes && (step == 1 || columns == 1);
    // SAFETY: an array's first and last elements lie in one allocation, and the borrow keeps that alive.
    is_sound.then(|| (unsafe { std::slice::from_raw_parts(plane.data(), (lines - 1) * stride + columns) }, stride))
}

impl Frame<'_> {
    pub fn borrow(&self) -> PyResult<edge_engine::Frame<'_>> {
        let format = choice("the format", &self.format, &FORMATS)?;
        let mut planes = Vec::new();
        for (index, plane) in self.planes.iter().enumerate() {
            let (line_bytes, _) = format.plane_size(index, self.width, self.height);
            let misfit = || {
                InvalidArgumentError::new_err(format!("the lines of plane {index} are not {line_bytes} adjacent bytes"))
            };
            planes.push(span(plane, line_bytes).ok_or_else(misfit)?);
        }
        let frame = edge_engine::Frame::new(format, self.width, self.height, &planes).map_err(raised)?;
        let frame = frame.color_space(choice("the colour space", &self.color_space, &COLOR_SPACES)?);
        match (&self.rectangle, &self.warp) {
            (None, None) => Ok(frame),
            (_, &Some(Warp(matrix, width, height))) => frame.region(Region::warp(matrix, width, height)),
            // Whole pixels are resized on their own, as a slice of the array would be.
            (&Some(Rectangle([x, y, width, height], 0.0)), _)
                if [x, y, width, height].iter().all(|&place| place >= 0.0 && place.fract() == 0.0) =>
            {
                frame.crop(x as usize, y as usize, width as usize, height as usize)
            }
            (&Some(Rectangle([x, y, width, height], degrees)), _) => {
                frame.region(Region::rectangle(x, y, width, height).turned(degrees))
            }
        }
        .map_err(raised)
    }
}
