//! Parts of a frame that may be turned, or pass its edge; and the way from an input back to the frame.

/// Leads from a position in the input back to the frame. Positions are in pixels from the top left corner.
///
/// Unless a [`Region`] is turned, that is `frame = input * scale + offset`, for x and then y.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Transform {
    /// Pixels of the frame in one pixel of the input.
    pub scale: [f32; 2],
    /// Where the input's corner lies in the frame.
    pub offset: [f32; 2],
    /// What the input's y adds to the frame's x, and its x to the frame's y.
    pub shear: [f32; 2],
}

impl Transform {
    /// The position in the frame. One in a letterbox's bars lies outside it.
    pub fn to_frame(&self, x: f32, y: f32) -> (f32, f32) {
        let Self { scale, offset, shear } = self;
        (x * scale[0] + y * shear[0] + offset[0], y * scale[1] + x * shear[1] + offset[1])
    }

    /// The smallest upright box in the frame that holds a box of the input. Both are left, top, right and bottom.
    pub fn box_to_frame(&self, [left, top, right, bottom]: [f32; 4]) -> [f32; 4] {
        let corners = [(left, top), (right, top), (left, bottom), (right, bottom)].map(|(x, y)| self.to_frame(x, y));
        let widen = |[left, top, right, bottom]: [f32; 4], (x, y): (f32, f32)| {
            [left.min(x), top.min(y), right.max(x), bottom.max(y)]
        };
        corners.into_iter().fold([f32::NAN; 4], widen)
    }

    /// The way from the frame to the input.
    #[must_use]
    pub fn inverse(&self) -> Self {
        let area = self.scale[0] * self.scale[1] - self.shear[0] * self.shear[1];
        let scale = [self.scale[1] / area, self.scale[0] / area];
        let linear = Self { scale, offset: [0.0; 2], shear: self.shear.map(|shear| -shear / area) };
        Self { offset: linear.to_frame(-self.offset[0], -self.offset[1]).into(), ..linear }
    }

    /// This, for positions that are first scaled and moved.
    pub(crate) fn after(&self, scale: [f32; 2], [x, y]: [f32; 2]) -> Self {
        Self {
            scale: [self.scale[0] * scale[0], self.scale[1] * scale[1]],
            offset: self.to_frame(x, y).into(),
            shear: [self.shear[0] * scale[1], self.shear[1] * scale[0]],
        }
    }
}

/// A part of a frame, for [`Frame::region`](crate::Frame::region). What lies outside the frame has the bars' level.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Region {
    pub(crate) to_frame: Transform,
    pub(crate) size: [f32; 2],
}

impl Region {
    /// From its top left corner, in pixels of the frame.
    pub fn rectangle(x: f32, y: f32, width: f32, height: f32) -> Self {
        Self { to_frame: Transform { scale: [1.0; 2], offset: [x, y], shear: [0.0; 2] }, size: [width, height] }
    }

    /// The picture that OpenCV's `warpAffine` makes with this matrix and size. As there, the matrix leads from the frame to
    /// the region, and whole numbers are the centres of pixels.
    pub fn warp([top, bottom]: [[f32; 3]; 2], width: f32, height: f32) -> Self {
        let offset = [top, bottom].map(|[x, y, shift]| shift + 0.5 * (1.0 - x - y));
        let from_frame = Transform { scale: [top[0], bottom[1]], offset, shear: [top[1], bottom[0]] };
        Self { to_frame: from_frame.inverse(), size: [width, height] }
    }

    /// Turns it clockwise about its centre, as the angle of OpenCV's `RotatedRect` does.
    #[must_use]
    pub fn turned(self, degrees: f32) -> Self {
        let (sine, cosine) = libm::sincos(f64::from(degrees).to_radians());
        let turn = Transform { scale: [cosine as f32; 2], offset: [0.0; 2], shear: [-sine as f32, sine as f32] };
        let across = turn.to_frame(self.to_frame.scale[0], self.to_frame.shear[1]);
        let down = turn.to_frame(self.to_frame.shear[0], self.to_frame.scale[1]);
        let [x, y] = self.size.map(|side| side / 2.0);
        let centre = self.to_frame.to_frame(x, y).into();
        let from_centre = Transform { scale: [across.0, down.1], offset: centre, shear: [down.0, across.1] };
        Self { to_frame: from_centre.after([1.0; 2], [-x, -y]), ..self }
    }
}
