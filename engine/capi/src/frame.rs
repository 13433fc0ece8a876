//! Camera frames.

use edge_engine::{ColorSpace, Frame, PixelFormat, Region, Result, Transform};

use crate::session::{EdgeSession, with_session};
use crate::status::{EdgeStatus, c_slice, give, given, invalid, sized};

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
/// As NV12, with V before U.
pub const EDGE_FORMAT_NV21: u32 = 9;
/// As NV12, with U and V at the full height.
pub const EDGE_FORMAT_NV16: u32 = 10;
pub const EDGE_FORMAT_BGRX: u32 = 11;
/// Two bytes, the low one first. 65,535 is the level 255.
pub const EDGE_FORMAT_GREY16: u32 = 12;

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
    /// The x, y, width and height of the part to use. All zero for the whole frame. What passes its edge is padded.
    pub crop: [usize; 4],
}

/// Leads from a position in the input back to the whole frame: `frame = input * scale + offset`, for x and then y.
#[repr(C)]
pub struct EdgeTransform {
    pub scale: [f32; 2],
    pub offset: [f32; 2],
}

/// A part of a frame that may be turned, and may pass its edge. Set what is not needed to zero.
#[repr(C)]
pub struct EdgeRegion {
    /// Set it to `sizeof(EdgeRegion)`. Later releases may add fields at the end.
    pub size: usize,
    /// A rectangle, from its top left corner.
    pub x: f32,
    pub y: f32,
    pub width: f32,
    pub height: f32,
    /// Turns it clockwise about its centre.
    pub degrees: f32,
    /// In place of `x` and `y`: the matrix of OpenCV's `warpAffine`, row by row, for a result of `width` by `height`.
    pub warp: [f32; 6],
}

/// # Safety
/// `region` is null, or valid for as many bytes as it says.
unsafe fn checked_region(region: *const EdgeRegion) -> Result<Region> {
    // SAFETY: the caller's contract.
    let EdgeRegion { x, y, width, height, degrees, warp, .. } = unsafe { sized(region, "EdgeRegion")?.read() };
    let region = match warp {
        [0.0, 0.0, 0.0, 0.0, 0.0, 0.0] => Region::rectangle(x, y, width, height),
        _ if x != 0.0 || y != 0.0 => return Err(invalid(format_args!("a region has both a corner and a warp"))),
        [a, b, c, d, e, f] => Region::warp([[a, b, c], [d, e, f]], width, height),
    };
    Ok(region.turned(degrees))
}

impl EdgeFrame {
    /// # Safety
    /// The planes that the format has are null or valid for their bytes, on the device that is stated.
    #[inline(never)]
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
            EDGE_FORMAT_NV21 => PixelFormat::Nv21,
            EDGE_FORMAT_NV16 => PixelFormat::Nv16,
            EDGE_FORMAT_BGRX => PixelFormat::Bgrx,
            EDGE_FORMAT_GREY16 => PixelFormat::Grey16,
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
    unsafe { fill(session, [input, picture], || given(frame, "frame")?.checked(false), transform, upright) }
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
        fill(
            session,
            [input, picture],
            || Ok(given(frame, "frame")?.checked(true)?.after_event(event)),
            transform,
            upright,
        )
    }
}

/// As `edge_session_fill_from`, from a region of the whole frame. `to_frame` is null, or receives six numbers `m` that
/// lead from the input back: the frame's x is `m[0] * x + m[1] * y + m[2]`, and its y is `m[3] * x + m[4] * y + m[5]`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edge_session_fill_from_region(
    session: Option<&mut EdgeSession>,
    input: usize,
    picture: usize,
    frame: Option<&EdgeFrame>,
    region: *const EdgeRegion,
    to_frame: *mut f32,
) -> EdgeStatus {
    // SAFETY: the header's contract.
    unsafe {
        let part = || given(frame, "frame")?.checked(false)?.region(checked_region(region)?);
        fill(session, [input, picture], part, to_frame.cast(), as_matrix)
    }
}

/// As `edge_session_fill_from_region`, on the GPU as `edge_session_fill_from_device` is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edge_session_fill_from_device_region(
    session: Option<&mut EdgeSession>,
    input: usize,
    picture: usize,
    frame: Option<&EdgeFrame>,
    region: *const EdgeRegion,
    event: *mut std::ffi::c_void,
    to_frame: *mut f32,
) -> EdgeStatus {
    // SAFETY: the header's contract.
    unsafe {
        let part = || given(frame, "frame")?.checked(true)?.after_event(event).region(checked_region(region)?);
        fill(session, [input, picture], part, to_frame.cast(), as_matrix)
    }
}

fn upright(Transform { scale, offset, .. }: Transform) -> EdgeTransform {
    EdgeTransform { scale, offset }
}

fn as_matrix(Transform { scale, offset, shear, .. }: Transform) -> [f32; 6] {
    [scale[0], shear[0], offset[0], shear[1], scale[1], offset[1]]
}

/// # Safety
/// `transform` is null or valid for writing.
unsafe fn fill<'a, T>(
    session: Option<&mut EdgeSession>,
    [input, picture]: [usize; 2],
    frame: impl FnOnce() -> Result<Frame<'a>>,
    transform: *mut T,
    express: fn(Transform) -> T,
) -> EdgeStatus {
    with_session(session, |session| {
        let found = session.input(input)?.fill_picture_from(picture, &frame()?)?;
        // SAFETY: the caller's contract.
        if transform.is_null() { Ok(()) } else { unsafe { give(transform, "transform", || Ok(express(found))) } }
    })
}
