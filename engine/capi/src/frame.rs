//! Camera frames.

use edge_engine::{ColorSpace, Frame, PixelFormat, Result};

use crate::session::{EdgeSession, with_session};
use crate::status::{EdgeStatus, c_slice, give, given, invalid};

/// A plane of Y, and one of U and V in turns at half the width and height.
pub const EDGE_FORMAT_NV12: u32 = 1;
/// Planes of Y, U and V, the last two at half the width and height.
pub const EDGE_FORMAT_I420: u32 = 2;
pub const EDGE_FORMAT_YUYV: u32 = 3;
pub const EDGE_FORMAT_UYVY: u32 = 4;
pub const EDGE_FORMAT_RGB: u32 = 5;
pub const EDGE_FORMAT_BGR: u32 = 6;
pub const EDGE_FORMAT_RGBA: u32 = 7;
pub const EDGE_FORMAT_GREY: u32 = 8;

/// With Y from 16 to 235: most USB cameras.
pub const EDGE_COLOR_BT601: u32 = 0;
/// With Y from 0 to 255: decoded JPEG.
pub const EDGE_COLOR_BT601_FULL: u32 = 1;
/// With Y from 16 to 235: HD video.
pub const EDGE_COLOR_BT709: u32 = 2;
pub const EDGE_COLOR_BT709_FULL: u32 = 3;

#[repr(C)]
pub struct EdgePlane {
    pub data: *const u8,
    /// How many bytes may be read at `data`.
    pub bytes: usize,
    /// Bytes from the start of one line to the next.
    pub stride: usize,
}

/// A picture in the caller's memory. Set what is not needed to zero.
#[repr(C)]
pub struct EdgeFrame {
    /// An `EDGE_FORMAT_` value.
    pub format: u32,
    /// An `EDGE_COLOR_` value.
    pub color_space: u32,
    pub width: usize,
    pub height: usize,
    pub planes: [EdgePlane; 3],
    /// The x, y, width and height of the part to use. All zero for the whole frame.
    pub crop: [usize; 4],
}

/// Leads from a position in the input back to the whole frame: `frame = input * scale + offset`, for x and then y.
#[repr(C)]
pub struct EdgeTransform {
    pub scale: [f32; 2],
    pub offset: [f32; 2],
}

impl EdgeFrame {
    /// # Safety
    /// The planes that the format has are null or valid for their bytes, on the device that is stated.
    unsafe fn checked(&self, is_on_device: bool) -> Result<Frame<'_>> {
        let format = match self.format {
            EDGE_FORMAT_NV12 => PixelFormat::Nv12,
            EDGE_FORMAT_I420 => PixelFormat::I420,
            EDGE_FORMAT_YUYV => PixelFormat::Yuyv,
            EDGE_FORMAT_UYVY => PixelFormat::Uyvy,
            EDGE_FORMAT_RGB => PixelFormat::Rgb,
            EDGE_FORMAT_BGR => PixelFormat::Bgr,
            EDGE_FORMAT_RGBA => PixelFormat::Rgba,
            EDGE_FORMAT_GREY => PixelFormat::Grey,
            other => return Err(invalid(format_args!("there is no pixel format {other}"))),
        };
        let color_space = match self.color_space {
            EDGE_COLOR_BT601 => ColorSpace::Bt601,
            EDGE_COLOR_BT601_FULL => ColorSpace::Bt601Full,
            EDGE_COLOR_BT709 => ColorSpace::Bt709,
            EDGE_COLOR_BT709_FULL => ColorSpace::Bt709Full,
            other => return Err(invalid(format_args!("there is no colour space {other}"))),
        };
        let mut planes = [(&[][..], 0); 3];
        let count = format.planes();
        // SAFETY: the caller's contract.
        let frame = unsafe {
            if is_on_device {
                let planes = self.planes.each_ref().map(|plane| (plane.data as u64, plane.stride));
                Frame::on_device(format, self.width, self.height, &planes[..count])?
            } else {
                for (own, plane) in planes.iter_mut().zip(&self.planes).take(count) {
                    *own = (c_slice(plane.data, plane.bytes, "a plane")?, plane.stride);
                }
                Frame::new(format, self.width, self.height, &planes[..count])?
            }
        };
        let frame = frame.color_space(color_space);
        match self.crop {
            [0, 0, 0, 0] => Ok(frame),
            [x, y, width, height] => frame.crop(x, y, width, height),
        }
    }
}

/// Gives a picture's input the smallest valid shape that holds a frame in its own proportions. The frame keeps its size
/// unless the ranges make it grow or shrink. Its pixels are not read, and may be on the GPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edge_session_fit_shape(
    session: Option<&mut EdgeSession>,
    input: usize,
    frame: Option<&EdgeFrame>,
) -> EdgeStatus {
    // SAFETY: the header's contract. Only its size is used.
    with_session(session, |session| session.fit_shape(input, &unsafe { given(frame, "frame")?.checked(true) }?))
}

/// Fills one picture of an input's batch from a frame, with the preprocessing that the model carries.
/// It fails for an input of floats whose scale nothing tells.
/// `transform` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edge_session_fill_from(
    session: Option<&mut EdgeSession>,
    input: usize,
    picture: usize,
    frame: Option<&EdgeFrame>,
    transform: *mut EdgeTransform,
) -> EdgeStatus {
    // SAFETY: the header's contract.
    unsafe { fill(session, [input, picture], || given(frame, "frame")?.checked(false), transform) }
}

/// As `edge_session_fill_from`, on the GPU. The planes' `data` are device addresses in CUDA's primary context, and
/// their `bytes` are not used. They must stay valid and unchanged until the run has ended. The GPU first waits for
/// `event`, a `CUevent` or `cudaEvent_t`, unless that is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edge_session_fill_from_device(
    session: Option<&mut EdgeSession>,
    input: usize,
    picture: usize,
    frame: Option<&EdgeFrame>,
    event: *mut std::ffi::c_void,
    transform: *mut EdgeTransform,
) -> EdgeStatus {
    // SAFETY: the header's contract.
    unsafe {
        fill(session, [input, picture], || Ok(given(frame, "frame")?.checked(true)?.after_event(event)), transform)
    }
}

/// # Safety
/// `transform` is null or valid for writing.
unsafe fn fill<'a>(
    session: Option<&mut EdgeSession>,
    [input, picture]: [usize; 2],
    frame: impl FnOnce() -> Result<Frame<'a>>,
    transform: *mut EdgeTransform,
) -> EdgeStatus {
    with_session(session, |session| {
        let found = session.input(input)?.fill_picture_from(picture, &frame()?)?;
        let value = || Ok(EdgeTransform { scale: found.scale, offset: found.offset });
        // SAFETY: the caller's contract.
        if transform.is_null() { Ok(()) } else { unsafe { give(transform, "transform", value) } }
    })
}
