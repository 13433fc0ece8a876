//! What is asked of the frames that fill an input, and how a program stores that.

use edge_plan::{Port, Preprocessing, Result, ensure, inline_error};
use edge_vocabulary::DType;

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
    /// As a letterbox, with the frame in the top left corner, as YOLOX is trained.
    TopLeft,
}

/// In the order of their numbers in a file.
const FITS: [(Fit, &str); 4] =
    [(Fit::Stretch, "stretch"), (Fit::Crop, "crop"), (Fit::Letterbox, "letterbox"), (Fit::TopLeft, "top-left")];

impl Fit {
    fn number(self) -> usize {
        FITS.iter().position(|&(own, _)| own == self).unwrap_or(0)
    }

    /// As `--fit` takes it.
    pub fn name(self) -> &'static str {
        FITS[self.number()].1
    }

    /// The one that has this [`Self::name`].
    pub fn from_name(name: &str) -> Option<Self> {
        FITS.iter().find(|&&(_, own)| own == name).map(|&(fit, _)| fit)
    }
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
    /// The level of the bars, and of what lies outside the frame. The default is 114, which YOLO models are trained with.
    pub border: u8,
    /// Whether shrinking averages all the pixels that it covers, as Pillow and torchvision do. It reads the whole frame.
    pub antialias: bool,
}

impl Default for ImageOptions {
    fn default() -> Self {
        Self { mean: [0.0; 3], std: [1.0; 3], fit: Fit::Stretch, bgr: false, border: 114, antialias: false }
    }
}

/// As much of the [`ImageOptions`] as somebody gave.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ImageRequest {
    pub mean: Option<[f32; 3]>,
    pub std: Option<[f32; 3]>,
    pub fit: Option<Fit>,
    pub bgr: Option<bool>,
    pub border: Option<u8>,
    pub antialias: Option<bool>,
}

impl From<ImageOptions> for ImageRequest {
    fn from(ImageOptions { mean, std, fit, bgr, border, antialias }: ImageOptions) -> Self {
        Self {
            mean: Some(mean),
            std: Some(std),
            fit: Some(fit),
            bgr: Some(bgr),
            border: Some(border),
            antialias: Some(antialias),
        }
    }
}

impl ImageRequest {
    /// The same mean and deviation for every colour.
    pub fn scale(mean: f32, std: f32) -> Self {
        Self { mean: Some([mean; 3]), std: Some([std; 3]), ..Self::default() }
    }

    pub fn has_scale(&self) -> bool {
        self.mean.is_some() || self.std.is_some()
    }

    /// Takes from `other` what this leaves open.
    pub fn or(self, other: Self) -> Self {
        Self {
            mean: self.mean.or(other.mean),
            std: self.std.or(other.std),
            fit: self.fit.or(other.fit),
            bgr: self.bgr.or(other.bgr),
            border: self.border.or(other.border),
            antialias: self.antialias.or(other.antialias),
        }
    }

    pub fn with_defaults(self) -> ImageOptions {
        let default = ImageOptions::default();
        ImageOptions {
            mean: self.mean.unwrap_or(default.mean),
            std: self.std.unwrap_or(default.std),
            fit: self.fit.unwrap_or(default.fit),
            bgr: self.bgr.unwrap_or(default.bgr),
            border: self.border.unwrap_or(default.border),
            antialias: self.antialias.unwrap_or(default.antialias),
        }
    }

    pub fn store(self) -> Result<Preprocessing> {
        let ImageOptions { mean, std, fit, bgr, border, antialias } = self.with_defaults();
        ensure!(
            mean.iter().all(|mean| mean.is_finite()) && std.iter().all(|std| std.is_normal()),
            InvalidArgument,
            "a mean must be finite, and a standard deviation finite and not zero"
        );
        let [mean, std] = [mean, std].map(|colours| if self.has_scale() { colours.into() } else { Vec::new() });
        Ok(Preprocessing { mean, std, fit: fit.number() as u32, bgr, border: border.into(), antialias })
    }

    /// None if the stored values are not valid.
    pub fn load(stored: &Preprocessing) -> Option<Self> {
        let unscaled = Self {
            fit: Some(FITS.get(stored.fit as usize)?.0),
            bgr: Some(stored.bgr),
            border: Some(stored.border.try_into().ok()?),
            antialias: Some(stored.antialias),
            ..Self::default()
        };
        if stored.mean.is_empty() && stored.std.is_empty() {
            return Some(unscaled);
        }
        Some(Self {
            mean: Some(stored.mean[..].try_into().ok()?),
            std: Some(stored.std[..].try_into().ok()?),
            ..unscaled
        })
    }

    /// What an input has stored, which may be nothing.
    pub fn of(port: &Port) -> Self {
        port.image.as_ref().and_then(Self::load).unwrap_or_default()
    }
}

/// How frames fill an input. Bytes have a scale by nature; floats have none that is safe to guess.
pub(crate) fn options_for(port: &Port) -> Result<ImageOptions> {
    let request = ImageRequest::of(port);
    match port.dtype {
        _ if request.has_scale() => Ok(request.with_defaults()),
        DType::U8 => Ok(request.with_defaults()),
        DType::I8 => Ok(request.or(ImageRequest::scale(128.0, 1.0)).with_defaults()),
        _ => {
            let name = &port.name[..port.name.floor_char_boundary(40)];
            Err(inline_error!(
                InvalidArgument,
                "input {name:?} takes floats, and nothing tells the scale of its pixels\nhelp: give what it was trained with: --std 255 for 0 to 1; --mean 127.5 --std 127.5 for -1 to 1; --mean 123.675,116.28,103.53 --std 58.395,57.12,57.375 for ImageNet; --std 1 for 0 to 255"
            ))
        }
    }
}
