//! The files that fill a model's inputs.

use std::io::Cursor;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use edge_engine::tooling::{Tensor, decode_tensor, read_file};
use edge_engine::{Detection, Frame, Input, PixelFormat, Transform};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};

pub enum Source {
    Tensor(Tensor),
    /// In bytes of RGB, or in 16-bit grey.
    Photo(DynamicImage),
}

/// A photo, as it lies in an input.
#[derive(Clone, Copy)]
pub struct Placed<'a> {
    pub photo: &'a DynamicImage,
    pub to_photo: Transform,
    /// The input's width and height.
    pub input: [usize; 2],
}

impl Placed<'_> {
    /// Cut to the photo's edges.
    pub fn box_in_photo(&self, detection: &Detection) -> [f32; 4] {
        let sides = [self.photo.width(), self.photo.height()];
        let corners = self.to_photo.box_to_frame(detection.corners);
        // Adding zero takes the sign off a zero.
        std::array::from_fn(|side| corners[side].clamp(0.0, sides[side % 2] as f32) + 0.0)
    }
}

impl Source {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let contents = read_file(path)?;
            ensure!(!contents.is_empty(), "it is empty");
            let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
            Ok(match extension.to_str() {
                Some("npy") => Self::Tensor(crate::npy::read(&contents)?),
                Some("pb") => Self::Tensor(decode_tensor(&contents)?),
                _ => Self::Photo(photo(&contents)?),
            })
        };
        read().with_context(|| format!("cannot read {path:?}"))
    }

    /// The shape that it gives an input with free dimensions.
    pub fn shape_for(&self, declared: Option<&[Option<usize>]>) -> Option<Vec<usize>> {
        match self {
            Self::Tensor(tensor) => Some(tensor.shape.clone()),
            Self::Photo(_) => Self::photo_shape(declared),
        }
    }

    /// One photo is a batch of one.
    pub fn photo_shape(declared: Option<&[Option<usize>]>) -> Option<Vec<usize>> {
        let &[None, Some(a), Some(b), Some(c)] = declared? else { return None };
        Some(vec![1, a, b, c])
    }

    pub fn fill(&self, name: &str, mut input: Input) -> Result<Option<Placed<'_>>> {
        match self {
            Self::Tensor(Tensor { dtype, shape, bytes }) => {
                let own_type = input.element_type();
                let own_shape = input.shape();
                ensure!(
                    own_type.to_string() == dtype.name(),
                    "input {name:?} takes {own_type}, but was given {dtype}\nhelp: save the tensor as {own_type}"
                );
                ensure!(own_shape == shape, "input {name:?} has shape {own_shape:?}, but was given {shape:?}");
                input.as_mut_bytes().copy_from_slice(bytes);
                Ok(None)
            }
            Self::Photo(photo) => {
                let pictures = if let &[pictures, _, _, _] = input.shape() { pictures } else { 1 };
                let frame = frame(photo)?;
                for picture in 1..pictures {
                    input.fill_picture_from(picture, &frame)?;
                }
                let to_photo = input.fill_from(&frame)?;
                let ([.., 1 | 3, height, width] | [.., height, width, _]) = *input.shape() else { return Ok(None) };
                Ok(Some(Placed { photo, to_photo, input: [width, height] }))
            }
        }
    }
}

pub fn frame(photo: &DynamicImage) -> Result<Frame<'_>> {
    let format = if photo.as_luma16().is_some() { PixelFormat::Grey16 } else { PixelFormat::Rgb };
    Ok(Frame::packed(format, photo.width() as usize, photo.height() as usize, photo.as_bytes())?)
}

/// The decoder paints grey whatever a JPEG lacks. Thumbnails have ends of their own, and phones append videos, so this
/// follows the segments.
fn reaches_end_of_image(mut jpeg: &[u8]) -> bool {
    loop {
        jpeg = match jpeg {
            [0xff, 0xd9, ..] => return true,
            [0xff, 0xc0..=0xcf | 0xda..=0xfe, high, low, ..] => {
                jpeg.get(2 + usize::from(u16::from_be_bytes([*high, *low]))..).unwrap_or_default()
            }
            [_, rest @ ..] => rest,
            [] => return false,
        };
    }
}

/// Turned upright, as its EXIF data says.
fn photo(contents: &[u8]) -> Result<DynamicImage> {
    let reader = ImageReader::new(Cursor::new(contents)).with_guessed_format()?;
    if reader.format().is_none() {
        bail!("it is not a JPEG, PNG, BMP, WebP or PPM picture, and its name ends in neither .npy nor .pb");
    }
    ensure!(
        reader.format() != Some(ImageFormat::Jpeg) || reaches_end_of_image(contents),
        "it is cut short\nhelp: copy or download it again"
    );
    let mut decoder = reader.into_decoder()?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut photo = DynamicImage::from_decoder(decoder)?;
    photo.apply_orientation(orientation);
    Ok(if photo.as_luma16().is_some() { photo } else { photo.into_rgb8().into() })
}
