//! Camera frames, as drivers deliver them.

use edge_kernels_cpu::frame::MAX_WIDTH;
use edge_plan::{Result, inline_error};
use edge_vocabulary::frame::{Area, Component, Plane};

use crate::Region;

/// How far from the origin a region's corners may lie. Floats hold such places to a hundredth of a pixel.
const FARTHEST: f32 = 131_072.0;

/// How a frame's pixels are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PixelFormat {
    /// A plane of Y, and a plane of U and V in turns at half the width and height.
    Nv12,
    /// Planes of Y, U and V, the last two at half the width and height.
    I420,
    /// Y, U, Y, V for each two pixels.
    Yuyv,
    /// U, Y, V, Y for each two pixels.
    Uyvy,
    /// Red, green, blue.
    Rgb,
    /// Blue, green, red.
    Bgr,
    /// Red, green, blue, and a byte that is not used.
    Rgba,
    /// One level from 0 to 255.
    Grey,
    /// As [`Self::Nv12`], with V before U.
    Nv21,
    /// As [`Self::Nv12`], with U and V at the full height.
    Nv16,
    /// Blue, green, red, and a byte that is not used.
    Bgrx,
    /// Two bytes, the low one first. 65,535 is the level 255, and fractions of a level are kept.
    Grey16,
}

impl PixelFormat {
    /// Y, U and V, or red, green and blue, or the two bytes of a grey.
    pub(crate) fn components(self) -> [Component; 3] {
        let places = match self {
            Self::Nv12 | Self::Nv16 => [(0, 0, 1, 0), (1, 0, 2, 1), (1, 1, 2, 1)],
            Self::I420 => [(0, 0, 1, 0), (1, 0, 1, 1), (2, 0, 1, 1)],
            Self::Yuyv => [(0, 0, 2, 0), (0, 1, 4, 1), (0, 3, 4, 1)],
            Self::Uyvy => [(0, 1, 2, 0), (0, 0, 4, 1), (0, 2, 4, 1)],
            Self::Rgb => [(0, 0, 3, 0), (0, 1, 3, 0), (0, 2, 3, 0)],
            Self::Bgr => [(0, 2, 3, 0), (0, 1, 3, 0), (0, 0, 3, 0)],
            Self::Rgba => [(0, 0, 4, 0), (0, 1, 4, 0), (0, 2, 4, 0)],
            Self::Grey => [(0, 0, 1, 0); 3],
            Self::Nv21 => [(0, 0, 1, 0), (1, 1, 2, 1), (1, 0, 2, 1)],
            Self::Bgrx => [(0, 2, 4, 0), (0, 1, 4, 0), (0, 0, 4, 0)],
            Self::Grey16 => [(0, 0, 2, 0), (0, 1, 2, 0), (0, 1, 2, 0)],
        };
        places.map(|(plane, offset, step, shift)| Component { plane, offset, step, shift })
    }

    fn line_shift(self, plane: usize) -> u32 {
        u32::from(plane > 0 && self != Self::Nv16)
    }

    /// How many planes a frame has.
    pub fn planes(self) -> usize {
        self.components()[2].plane + 1
    }

    /// The bytes in one line of a plane, without padding, and the plane's lines, for a frame of this size.
    pub fn plane_size(self, plane: usize, width: usize, height: usize) -> (usize, usize) {
        let own = self.components().into_iter().filter(|component| component.plane == plane);
        let bytes = own.map(|component| width.div_ceil(1 << component.shift).saturating_mul(component.step)).max();
        (bytes.unwrap_or(0), height.div_ceil(1 << self.line_shift(plane)))
    }

    /// The bytes of a frame whose lines and planes follow one another without gaps.
    pub fn packed_bytes(self, width: usize, height: usize) -> usize {
        let sizes = (0..self.planes()).map(|plane| self.plane_size(plane, width, height));
        sizes.fold(0, |total, (bytes, lines)| total.saturating_add(bytes.saturating_mul(lines)))
    }
}

/// The meaning of Y, U and V. Other formats have no use for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ColorSpace {
    /// BT.601 with Y from 16 to 235: most USB cameras.
    #[default]
    Bt601,
    /// BT.601 with Y from 0 to 255: decoded JPEG.
    Bt601Full,
    /// BT.709 with Y from 16 to 235: HD video.
    Bt709,
    /// BT.709 with Y from 0 to 255.
    Bt709Full,
}

/// A picture in the caller's memory. Making one copies and allocates nothing.
#[derive(Clone)]
pub struct Frame<'a> {
    pub(crate) format: PixelFormat,
    pub(crate) planes: [Plane<'a>; 3],
    /// The pixels that may be read.
    pub(crate) area: Area,
    /// If there is none, the area is what is shown.
    pub(crate) region: Option<Region>,
    /// The planes' addresses, if they are the GPU's; their bytes are then empty.
    pub(crate) device: Option<[u64; 3]>,
    pub(crate) event: Option<usize>,
    size: [usize; 2],
    color_space: ColorSpace,
}

impl<'a> Frame<'a> {
    /// `planes` has each plane's bytes, and its stride: the bytes from the start of one line to the next.
    /// Neither side may exceed 16,384 pixels.
    pub fn new(format: PixelFormat, width: usize, height: usize, planes: &[(&'a [u8], usize)]) -> Result<Self> {
        Self::checked(format, [width, height], planes.iter().map(|&(bytes, stride)| (bytes, bytes.len(), stride)))
    }

    /// A frame that the GPU converts where it lies. `planes` has each plane's device address and stride.
    ///
    /// # Safety
    /// The addresses belong to CUDA's primary context, as those of a [`FrameMemory`](crate::cuda::FrameMemory) do.
    /// They stay valid, and their bytes unchanged, until the run that the frame is for has ended.
    pub unsafe fn on_device(format: PixelFormat, width: usize, height: usize, planes: &[(u64, usize)]) -> Result<Self> {
        if planes.iter().any(|&(address, stride)| address == 0 || u32::try_from(stride).is_err()) {
            return Err(inline_error!(InvalidArgument, "a plane's address is null, or its stride past 4 GiB"));
        }
        let frame =
            Self::checked(format, [width, height], planes.iter().map(|&(_, stride)| (&[][..], usize::MAX, stride)))?;
        Ok(Self { device: Some(std::array::from_fn(|plane| planes.get(plane).map_or(0, |own| own.0))), ..frame })
    }

    /// Has the GPU wait for an event before it reads a frame from [`Self::on_device`].
    ///
    /// # Safety
    /// `event` is a `CUevent` or `cudaEvent_t` of the primary context, and lives until the frame has been given.
    #[must_use]
    pub unsafe fn after_event(self, event: *mut std::ffi::c_void) -> Self {
        Self { event: Some(event as usize).filter(|&event| event != 0), ..self }
    }

    /// Each plane has its bytes, how many may be read, and its stride.
    fn checked(
        format: PixelFormat,
        [width, height]: [usize; 2],
        planes: impl ExactSizeIterator<Item = (&'a [u8], usize, usize)>,
    ) -> Result<Self> {
        if !(1..=MAX_WIDTH).contains(&width) || !(1..=MAX_WIDTH).contains(&height) {
            return Err(inline_error!(InvalidArgument, "a frame's sides are 1 to {MAX_WIDTH}, not {width}x{height}"));
        }
        if planes.len() != format.planes() {
            let wanted = format.planes();
            let given = planes.len();
            return Err(inline_error!(InvalidArgument, "{format:?} has {wanted} planes, not {given}"));
        }
        let mut own = [Plane::default(); 3];
        for (index, (bytes, length, stride)) in planes.enumerate() {
            let (line, lines) = format.plane_size(index, width, height);
            if stride < line || length < stride.saturating_mul(lines - 1).saturating_add(line) {
                return Err(inline_error!(
                    InvalidArgument,
                    "plane {index} of a {width}x{height} {format:?} frame has {lines} lines of {line} bytes, but was given {length} bytes with a stride of {stride}"
                ));
            }
            own[index] = Plane { bytes, stride, line_shift: format.line_shift(index) };
        }
        let area = [0..width, 0..height];
        let size = [width, height];
        Ok(Self {
            format,
            planes: own,
            area,
            region: None,
            device: None,
            event: None,
            size,
            color_space: ColorSpace::default(),
        })
    }

    /// A frame whose lines and planes follow one another without gaps, as in `ffmpeg -f rawvideo`.
    pub fn packed(format: PixelFormat, width: usize, height: usize, mut bytes: &'a [u8]) -> Result<Self> {
        let wanted = format.packed_bytes(width, height);
        let given = bytes.len();
        if wanted != given {
            return Err(inline_error!(
                InvalidArgument,
                "a {width}x{height} {format:?} frame has {wanted} bytes, not {given}"
            ));
        }
        let mut planes = [(&bytes[..0], 0); 3];
        for (index, plane) in planes.iter_mut().enumerate().take(format.planes()) {
            let (line, lines) = format.plane_size(index, width, height);
            (plane.0, bytes) = bytes.split_at(line * lines);
            plane.1 = line;
        }
        Self::new(format, width, height, &planes[..format.planes()])
    }

    /// Says how Y, U and V are to be read.
    #[must_use]
    pub fn color_space(self, color_space: ColorSpace) -> Self {
        Self { color_space, ..self }
    }

    /// Uses only this rectangle of the whole frame. Transforms still lead back to the whole frame. One that passes the
    /// frame's edge is padded, as a [`Region`] is.
    pub fn crop(self, x: usize, y: usize, width: usize, height: usize) -> Result<Self> {
        let area = [x..x.saturating_add(width), y..y.saturating_add(height)];
        if area.iter().zip(self.size).any(|(side, size)| side.is_empty() || side.end > size) {
            return self.region(Region::rectangle(x as f32, y as f32, width as f32, height as f32));
        }
        Ok(Self { area, region: None, ..self })
    }

    /// As [`Self::crop`], for a part that may lie anywhere and be turned. It is fitted to the input as a frame would be.
    pub fn region(self, region: Region) -> Result<Self> {
        let [width, height] = region.size;
        let corners = [(0.0, 0.0), (width, 0.0), (0.0, height), (width, height)];
        let is_near = |(x, y): (f32, f32)| x.abs() <= FARTHEST && y.abs() <= FARTHEST;
        let has_area = region.size.iter().all(|side| (1e-3..=FARTHEST).contains(side));
        if !has_area || !corners.into_iter().all(|(x, y)| is_near(region.to_frame.to_frame(x, y))) {
            return Err(inline_error!(
                InvalidArgument,
                "a crop is empty, is not a number, or lies over {} pixels away",
                FARTHEST as u32
            ));
        }
        Ok(Self { area: self.size.map(|side| 0..side), region: Some(region), ..self })
    }

    /// What fills an input.
    pub(crate) fn shown(&self) -> Region {
        let [across, down] = &self.area;
        let whole =
            || Region::rectangle(across.start as f32, down.start as f32, across.len() as f32, down.len() as f32);
        self.region.unwrap_or_else(whole)
    }

    /// Red, green and blue, each as weights of the three components and a bias.
    pub(crate) fn to_rgb(&self) -> [[f32; 4]; 3] {
        use {ColorSpace::*, PixelFormat::*};
        if self.format == Grey16 {
            return [[1.0 / 257.0, 256.0 / 257.0, 0.0, 0.0]; 3];
        }
        if matches!(self.format, Rgb | Bgr | Rgba | Bgrx | Grey) {
            return [[1.0, 0.0, 0.0, 0.0], [0.0, 1.0, 0.0, 0.0], [0.0, 0.0, 1.0, 0.0]];
        }
        let (red, blue) = if matches!(self.color_space, Bt601 | Bt601Full) { (0.299, 0.114) } else { (0.2126, 0.0722) };
        let (black, luma, chroma) = if matches!(self.color_space, Bt601 | Bt709) {
            (16.0, 255.0 / 219.0, 255.0 / 224.0)
        } else {
            (0.0, 1.0, 1.0)
        };
        let green = 1.0 - red - blue;
        let from_u = 2.0 * (1.0 - blue) * chroma;
        let from_v = 2.0 * (1.0 - red) * chroma;
        [(0.0, from_v), (-from_u * blue / green, -from_v * red / green), (from_u, 0.0)]
            .map(|(u, v)| [luma, u, v, -black * luma - 128.0 * (u + v)])
    }
}
