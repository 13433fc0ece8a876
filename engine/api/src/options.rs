//! What the caller decides about a model.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use edge_plan::{Program, error};
use edge_runtime::ImageRequest;
use edge_vocabulary::KernelSet;

use crate::{ImageOptions, Result};

/// How to open or compile a model.
#[derive(Clone, Debug, Default)]
pub struct Options {
    kernels: Option<String>,
    pub(crate) device: Option<Device>,
    pub(crate) copy_weights: bool,
    pub(crate) check_weights: bool,
    pub(crate) raw_pixels: bool,
    pub(crate) images: BTreeMap<String, ImageRequest>,
    pub(crate) shapes: BTreeMap<String, Vec<RangeInclusive<usize>>>,
    pub(crate) dimensions: BTreeMap<String, RangeInclusive<usize>>,
    #[cfg(feature = "onnx")]
    pub(crate) compiling: crate::compile::Compiling,
}

/// Where a model runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// On the CPU alone.
    Cpu,
    /// On the first NVIDIA GPU. Steps that it has no kernel for stay on the CPU, and a note says so.
    Cuda,
}

impl Device {
    pub(crate) fn of(program: &Program) -> Self {
        if program.gpu.is_some() { Self::Cuda } else { Self::Cpu }
    }
}

impl Options {
    /// Forces a set of kernels, such as `portable` or `neon`, in place of the best that the processor runs.
    #[must_use]
    pub fn kernels(self, name: &str) -> Self {
        Self { kernels: Some(name.into()), ..self }
    }

    /// Says where to run. The default is the CPU, and nothing ever falls back to another device.
    ///
    /// An `.edge` file for a GPU holds machine code, which cannot be verified. It opens only with [`Device::Cuda`]:
    /// name that only for a file that you would trust as a program.
    #[must_use]
    pub fn device(self, device: Device) -> Self {
        Self { device: Some(device), ..self }
    }

    /// Copies the weights out of the file or the bytes while opening, and then has no more use for those.
    #[must_use]
    pub fn copy_weights(self, copy_weights: bool) -> Self {
        Self { copy_weights, ..self }
    }

    /// Checks the weights' checksum while opening, which reads the whole file. Otherwise the first session that is
    /// touched, locked or run does.
    #[must_use]
    pub fn check_weights(self, check_weights: bool) -> Self {
        Self { check_weights, ..self }
    }

    /// Sets an input's preprocessing, in place of any that the file has. The default [`ImageOptions`] give it pixels
    /// from 0 to 255.
    #[must_use]
    pub fn image(self, input: &str, options: ImageOptions) -> Self {
        self.image_request(input, options.into())
    }

    /// Gives pixels from 0 to 255 to each input whose scale nothing else tells, and leaves the rest of its
    /// preprocessing as it is.
    #[must_use]
    pub fn raw_pixels(self, raw_pixels: bool) -> Self {
        Self { raw_pixels, ..self }
    }

    /// Gives an input's free dimensions their sizes. An `.edge` file must have been compiled for that shape.
    #[must_use]
    pub fn shape(self, input: &str, shape: &[usize]) -> Self {
        self.shapes(input, &shape.iter().map(|&size| size..=size).collect::<Vec<_>>())
    }

    /// As [`Self::shape`], with a range of sizes on any axes. [`Session::set_shape`](crate::Session::set_shape) chooses among them.
    #[must_use]
    pub fn shapes(mut self, input: &str, sizes: &[RangeInclusive<usize>]) -> Self {
        self.shapes.insert(input.into(), sizes.to_vec());
        self
    }

    /// Gives a free dimension, by its name in the ONNX file, a range of sizes in every input that has it. Memory is planned
    /// for the largest, and work follows the present one.
    #[must_use]
    pub fn dimension(mut self, name: &str, sizes: RangeInclusive<usize>) -> Self {
        self.dimensions.insert(name.into(), sizes);
        self
    }

    /// As [`Self::image`], but for what it leaves open. For `edge-run`; not stable.
    #[doc(hidden)]
    #[must_use]
    pub fn image_request(mut self, input: &str, request: ImageRequest) -> Self {
        self.images.insert(input.into(), request);
        self
    }

    pub(crate) fn kernel_set(&self) -> Result<Option<KernelSet>> {
        let find = |name: &str| {
            KernelSet::from_name(name).ok_or_else(|| {
                let names = KernelSet::ALL.map(KernelSet::name).join(", ");
                error!(InvalidArgument, "there are no kernels named {name:?}\nhelp: choose from {names}")
            })
        };
        self.kernels.as_deref().map(find).transpose()
    }
}
