//! The files that fill a model's inputs.

use std::io::Cursor;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use edge_engine::tooling::{Tensor, decode_tensor, read_file};
use edge_engine::{Frame, Input, PixelFormat};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, RgbImage};

pub enum Source {
    Tensor(Tensor),
    Photo(RgbImage),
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

    pub fn fill(&self, name: &str, input: Input) -> Result<()> {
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
            }
            Self::Photo(photo) => {
                let pictures = if let &[pictures, _, _, _] = input.shape() { pictures } else { 1 };
                let frame = frame(photo)?;
                let mut input = input;
                for picture in 0..pictures {
                    input.fill_picture_from(picture, &frame)?;
                }
            }
        }
        Ok(())
    }
}

pub fn frame(photo: &RgbImage) -> Result<Frame<'_>> {
    Ok(Frame::packed(PixelFormat::Rgb, photo.width() as usize, photo.height() as usize, photo)?)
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
fn photo(contents: &[u8]) -> Result<RgbImage> {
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
    Ok(photo.into_rgb8())
}
