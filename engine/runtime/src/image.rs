//! How a frame becomes an input: the geometry, and the colours.

use edge_kernels_cpu::frame::{Converter, MAX_WIDTH};
use edge_kernels_cpu::{Subnormals, in_float_mode};
use edge_kernels_cuda::FrameArguments;
use edge_plan::{Operand, Port, Result, inline_error};
use edge_vocabulary::frame::{Area, Channel, Conversion};
use edge_vocabulary::{DType, Layout};

use crate::preprocessing::options_for;
use crate::{Fit, Frame, ImageOptions, Input, Region, Transform};

/// An input, seen as a batch of pictures.
pub(crate) struct Pictures {
    count: usize,
    channels: usize,
    channels_last: bool,
    size: [usize; 2],
}

impl Pictures {
    fn of_input(Port { name, dtype, .. }: &Port, shape: &[usize]) -> Result<Self> {
        Self::of(*dtype, shape).ok_or_else(|| {
            inline_error!(
                InvalidArgument,
                "input {name:?} is {dtype}{shape:?}, which is not a picture of one or three channels"
            )
        })
    }

    /// The axes of an input's width and height. Its counted axes are taken to be no channels.
    pub fn side_axes(port: &Port, view: &Operand) -> Result<[usize; 2]> {
        let mut shape = view.layout().unwrap_or_default().dims;
        for counted in &view.counted {
            shape[counted.axis as usize] = shape[counted.axis as usize].clamp(4, MAX_WIDTH);
        }
        let from_end = if Self::of_input(port, &shape)?.channels_last { 2 } else { 1 };
        let width = shape.len() - from_end;
        Ok([width, width - 1])
    }

    /// The most pixels in a line of any picture that an input can be, with counted axes at these capacities.
    pub fn widest(view: &Operand) -> usize {
        let Ok(Layout { dtype, mut dims, .. }) = view.layout() else { return 0 };
        if view.counted.iter().all(|counted| counted.axis as usize + 3 < dims.len()) {
            return Self::of(dtype, &dims).map_or(0, |pictures| pictures.size[0]);
        }
        // Which axis has the channels may depend on the counts.
        let last_two = [dims.pop(), dims.pop()].into_iter().flatten();
        last_two.max().filter(|_| (1..=2).contains(&dims.len())).map_or(0, |width| width.min(MAX_WIDTH))
    }

    fn of(dtype: DType, shape: &[usize]) -> Option<Self> {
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

/// The part of a picture of this size that shows a region, and the way from that part to the frame.
fn fit(fit: Fit, shown: Region, size: [usize; 2]) -> (Area, Transform) {
    let seen = shown.size;
    let mut step = [0, 1].map(|axis| seen[axis] / size[axis] as f32);
    let mut origin = [0.0; 2];
    let mut placed = size.map(|side| 0..side);
    let finest = step[0].min(step[1]);
    let coarsest = step[0].max(step[1]);
    for axis in 0..2 {
        match fit {
            Fit::Stretch => {}
            Fit::Crop => {
                step[axis] = finest;
                origin[axis] = (seen[axis] - finest * size[axis] as f32) / 2.0;
            }
            Fit::Letterbox | Fit::TopLeft => {
                let length = ((seen[axis] / coarsest).round() as usize).clamp(1, size[axis]);
                let start = if fit == Fit::TopLeft { 0 } else { (size[axis] - length) / 2 };
                placed[axis] = start..start + length;
                step[axis] = seen[axis] / length as f32;
            }
        }
    }
    (placed, shown.to_frame.after(step, origin))
}

fn channels(frame: &Frame, options: &ImageOptions, count: usize) -> [Channel; 3] {
    let mut colours = frame.to_rgb();
    if count == 1 {
        let [red, green, blue] = colours;
        colours[0] = std::array::from_fn(|term| 0.299 * red[term] + 0.587 * green[term] + 0.114 * blue[term]);
    }
    std::array::from_fn(|channel| {
        let colour = if options.bgr && count == 3 { 2 - channel } else { channel };
        let [weights @ .., bias] = colours[colour];
        let scale = options.std[colour].recip();
        Channel { weights, bias, scale, shift: -options.mean[colour] * scale }
    })
}

impl Input<'_> {
    /// Fills the input's first picture from a frame, with the model's [`ImageOptions`], in one pass.
    ///
    /// The input has one or three channels, first or last. Returns the way from its pixels back to the frame's.
    /// Fails for an input of floats if neither the model nor [`ImageOptions`] gave the scale of its pixels.
    pub fn fill_from(&mut self, frame: &Frame) -> Result<Transform> {
        self.fill_picture_from(0, frame)
    }

    /// As [`Self::fill_from`], for one picture of a batch.
    pub fn fill_picture_from(&mut self, picture: usize, frame: &Frame) -> Result<Transform> {
        in_float_mode(Subnormals::Flushed, || self.convert(picture, frame))
    }

    fn convert(&mut self, picture: usize, frame: &Frame) -> Result<Transform> {
        let name = &self.port.name;
        let dtype = self.port.dtype;
        let shape = &self.shape;
        let pictures = Pictures::of_input(self.port, shape)?;
        if picture >= pictures.count {
            return Err(inline_error!(InvalidArgument, "input {name:?} has shape {shape:?}, so no picture {picture}"));
        }
        let options = options_for(self.port)?;
        let size = pictures.size;
        let (placed, from_placed) = fit(options.fit, frame.shown(), size);
        let Transform { scale: step, offset: origin, shear } = from_placed;
        let reach = |axis: usize| (step[axis] * step[axis] + shear[axis] * shear[axis]).sqrt().max(1.0);
        let back = from_placed.after([1.0; 2], placed.clone().map(|side| -(side.start as f32)));
        let conversion = Conversion {
            planes: &frame.planes[..frame.format.planes()],
            components: frame.format.components(),
            source: frame.area.clone(),
            origin,
            step,
            shear,
            radius: if options.antialias { [reach(0), reach(1)] } else { [1.0; 2] },
            pads: frame.region.is_some(),
            size,
            placed,
            border: options.border.into(),
            channels: &channels(frame, &options, pictures.channels)[..pictures.channels],
            channels_last: pictures.channels_last,
            dtype,
        };
        let bytes = self.bytes / pictures.count;
        let place = picture * bytes..(picture + 1) * bytes;
        match (frame.device, self.gpu) {
            (None, gpu) => {
                self.prepare_overwrite(place.clone())?;
                gpu.map(|(_, stream)| stream.settle()).transpose()?;
                Converter { conversion: &conversion }.run(self.cpu, self.workspace, &mut self.area[place]);
            }
            // SAFETY: the contracts of `Frame::on_device` and `Frame::after_event`; the picture lies within the input.
            (Some(planes), Some((kernels, stream))) => unsafe {
                self.prepare_overwrite(place.clone())?;
                frame.event.map(|event| stream.wait_for(event)).transpose()?;
                let output = self.area.device_address() + place.start as u64;
                kernels.convert_frame(
                    stream,
                    &FrameArguments::new(&conversion, planes, output),
                    conversion.is_plain(),
                )?;
            },
            (Some(_), None) => {
                return Err(inline_error!(
                    InvalidArgument,
                    "the frame is in the GPU's memory, and the model runs on the CPU"
                ));
            }
        }
        Ok(back)
    }
}
