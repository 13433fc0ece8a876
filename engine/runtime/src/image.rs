//! How a frame becomes an input: the geometry, and the colours.

use edge_kernels_cpu::DType;
use edge_kernels_cpu::frame::{Channel, Conversion, MAX_WIDTH};
use edge_kernels_cuda::FrameArguments;
use edge_plan::{Preprocessing, Result, ensure, inline_error};

use crate::{Frame, Input};

/// What to do when the frame and the input differ in proportions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fit {
    /// Scales each axis on its own.
    #[default]
    Stretch,
    /// Fills the input with the middle of the frame.
    Crop,
    /// Shows the whole frame in the middle of the input, between bars.
    Letterbox,
}

/// An input's preprocessing. A level from 0 to 255 becomes `(level - mean) / std`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct ImageOptions {
    /// For red, green and blue, whatever their order in the input. A one-channel input uses the first.
    pub mean: [f32; 3],
    /// As `mean`.
    pub std: [f32; 3],
    /// How the frame is fitted to the input.
    pub fit: Fit,
    /// Whether the input has blue first.
    pub bgr: bool,
    /// The level of a letterbox's bars. The default is 114, which YOLO models are trained with.
    pub border: u8,
}

impl Default for ImageOptions {
    fn default() -> Self {
        Self { mean: [0.0; 3], std: [1.0; 3], fit: Fit::Stretch, bgr: false, border: 114 }
    }
}

/// In the order of their numbers in a file.
const FITS: [Fit; 3] = [Fit::Stretch, Fit::Crop, Fit::Letterbox];

pub fn store_image_options(options: &ImageOptions) -> Result<Preprocessing> {
    ensure!(
        options.mean.iter().all(|mean| mean.is_finite()) && options.std.iter().all(|std| std.is_normal()),
        InvalidArgument,
        "a mean must be finite, and a standard deviation finite and not zero"
    );
    let fit = FITS.iter().position(|&fit| fit == options.fit).unwrap_or(0) as u32;
    let ImageOptions { mean, std, bgr, border, .. } = *options;
    Ok(Preprocessing { mean: mean.into(), std: std.into(), fit, bgr, border: border.into() })
}

/// None if the stored values are not valid.
pub fn load_image_options(stored: &Preprocessing) -> Option<ImageOptions> {
    Some(ImageOptions {
        mean: stored.mean[..].try_into().ok()?,
        std: stored.std[..].try_into().ok()?,
        fit: *FITS.get(stored.fit as usize)?,
        bgr: stored.bgr,
        border: stored.border.try_into().ok()?,
    })
}

/// Leads from a position in the input back to the frame: `frame = input * scale + offset`, for x and then y.
/// Positions are in pixels from the top left corner.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Transform {
    /// Pixels of the frame in one pixel of the input.
    pub scale: [f32; 2],
    /// Where the input's corner lies in the frame.
    pub offset: [f32; 2],
}

impl Transform {
    /// The position in the frame. One in a letterbox's bars lies outside it.
    pub fn to_frame(&self, x: f32, y: f32) -> (f32, f32) {
        (x * self.scale[0] + self.offset[0], y * self.scale[1] + self.offset[1])
    }
}

/// An input, seen as a batch of pictures.
pub(crate) struct Pictures {
    count: usize,
    channels: usize,
    channels_last: bool,
    pub size: [usize; 2],
}

impl Pictures {
    pub fn of(dtype: DType, shape: &[usize]) -> Option<Self> {
        let (count, picture) = match *shape {
            [count, a, b, c] => (count, [a, b, c]),
            [a, b, c] => (1, [a, b, c]),
            _ => return None,
        };
        let (channels, channels_last, size) = match picture {
            [channels @ (1 | 3), height, width] => (channels, false, [width, height]),
            [height, width, channels @ (1 | 3)] => (channels, true, [width, height]),
            _ => return None,
        };
        let fits = size.iter().all(|side| (1..=MAX_WIDTH).contains(side));
        let has_type = matches!(dtype, DType::F32 | DType::F16 | DType::U8 | DType::I8);
        (fits && has_type).then_some(Self { count, channels, channels_last, size })
    }
}

fn channels(frame: &Frame, options: &ImageOptions, count: usize) -> [Channel; 3] {
    let mut colours = frame.to_rgb();
    if count == 1 {
        let [red, green, blue] = colours;
        colours[0] = std::array::from_fn(|term| 0.299 * red[term] + 0.587 * green[term] + 0.114 * blue[term]);
    }
    std::array::from_fn(|channel| {
        let colour = if options.bgr && count == 3 { 2 - channel } else { channel };
        let ([weights @ .., bias], scale) = (colours[colour], options.std[colour].recip());
        Channel { weights, bias, scale, shift: -options.mean[colour] * scale }
    })
}

impl Input<'_> {
    /// Fills the input's first picture from a frame, with the model's [`ImageOptions`], in one pass.
    ///
    /// The input has one or three channels, first or last. Returns the way from its pixels back to the frame's.
    pub fn fill_from(&mut self, frame: &Frame) -> Result<Transform> {
        self.fill_picture_from(0, frame)
    }

    /// As [`Self::fill_from`], for one picture of a batch.
    pub fn fill_picture_from(&mut self, picture: usize, frame: &Frame) -> Result<Transform> {
        let (name, dtype, shape) = (&self.port.name, self.port.dtype(), &self.shape);
        let pictures = Pictures::of(dtype, shape).ok_or_else(|| {
            inline_error!(
                InvalidArgument,
                "input {name:?} is {dtype}{shape:?}, which is not a picture of one or three channels"
            )
        })?;
        if picture >= pictures.count {
            return Err(inline_error!(InvalidArgument, "input {name:?} has shape {shape:?}, so no picture {picture}"));
        }
        let options = self.port.image.as_ref().and_then(load_image_options).unwrap_or_default();
        let (size, seen) = (pictures.size, frame.area.clone().map(|side| side.len() as f32));
        let mut step = [0, 1].map(|axis| seen[axis] / size[axis] as f32);
        let (mut origin, mut placed) = (frame.area.clone().map(|side| side.start as f32), size.map(|side| 0..side));
        let (finest, coarsest) = (step[0].min(step[1]), step[0].max(step[1]));
        for axis in 0..2 {
            if options.fit == Fit::Crop {
                step[axis] = finest;
                origin[axis] += (seen[axis] - finest * size[axis] as f32) / 2.0;
            } else if options.fit == Fit::Letterbox {
                let length = ((seen[axis] / coarsest).round() as usize).clamp(1, size[axis]);
                let start = (size[axis] - length) / 2;
                (placed[axis], step[axis]) = (start..start + length, seen[axis] / length as f32);
            }
        }
        let offset = [0, 1].map(|axis| origin[axis] - placed[axis].start as f32 * step[axis]);
        let conversion = Conversion {
            planes: &frame.planes[..frame.format.planes()],
            components: frame.format.components(),
            source: frame.area.clone(),
            origin,
            step,
            size,
            placed,
            border: options.border.into(),
            channels: &channels(frame, &options, pictures.channels)[..pictures.channels],
            channels_last: pictures.channels_last,
            dtype,
        };
        let bytes = self.bytes / pictures.count;
        match (frame.device, self.gpu) {
            (None, gpu) => {
                gpu.map(|(_, stream)| stream.settle()).transpose()?;
                conversion.run(self.cpu, self.workspace, &mut self.area[picture * bytes..][..bytes]);
            }
            // SAFETY: the contracts of `Frame::on_device` and `Frame::after_event`; the picture lies within the input.
            (Some(planes), Some((kernels, stream))) => unsafe {
                frame.event.map(|event| stream.wait_for(event)).transpose()?;
                let output = self.area.address() as u64 + (picture * bytes) as u64;
                kernels.convert_frame(stream, &FrameArguments::new(&conversion, planes, output))?;
            },
            (Some(_), None) => {
                return Err(inline_error!(
                    InvalidArgument,
                    "the frame is in the GPU's memory, and the model runs on the CPU"
                ));
            }
        }
        Ok(Transform { scale: step, offset })
    }
}
