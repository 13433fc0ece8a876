//! How the positions along one axis of a resized tensor lead back to the input.

coded_enum! {
    /// ONNX's `coordinate_transformation_mode`.
    Convention {
        HalfPixel = 0,
        HalfPixelSymmetric = 1,
        PytorchHalfPixel = 2,
        TensorflowHalfPixel = 3,
        AlignCorners = 4,
        Asymmetric = 5,
        Crop = 6,
    }
}

coded_enum! {
    /// How a position between two pixels is rounded.
    Nearest {
        TiesDown = 0,
        TiesUp = 1,
        Down = 2,
        Up = 3,
        /// And otherwise down, as before opset 11.
        UpIfShrinking = 4,
    }
}

coded_enum! {
    /// What a table has for each position of the output.
    TableKind {
        /// The one pixel to take, as `int64`.
        Nearest = 0,
        /// The pixel of each tap, as `int32`.
        Taps = 1,
        /// The weight of each tap.
        Weights = 2,
        /// Whether it lies within the input.
        Inside = 3,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ResizeTable {
    pub kind: TableKind,
    pub convention: Convention,
    pub nearest: Nearest,
    /// None for the ratio of the sizes, with which whole positions come out exact.
    pub scale: Option<f32>,
    /// Of the region that is cropped, from zero to one.
    pub start: f32,
    pub end: f32,
    /// The coefficient of the cubic, or none for a triangle.
    pub cubic: Option<f32>,
    pub antialias: bool,
    pub excludes_outside: bool,
}
