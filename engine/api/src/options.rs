//! Opening a model.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::path::Path;
use std::sync::Arc;

use edge_kernels_cpu::{Cpu, KernelSet};
use edge_plan::{Memory, Program, Verified, ensure, error, file};
use edge_runtime::Weights;

use crate::{Compatibility, ImageOptions, Model, Result};

/// How to open or compile a model.
#[derive(Clone, Debug, Default)]
pub struct Options {
    kernels: Option<String>,
    pub(crate) device: Option<Device>,
    copy_weights: bool,
    check_weights: bool,
    images: BTreeMap<String, ImageOptions>,
    pub(crate) shapes: BTreeMap<String, Vec<RangeInclusive<usize>>>,
    #[cfg(feature = "onnx")]
    pub(crate) compiling: crate::compile::Compiling,
}

/// Where a model runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// On the CPU alone.
    Cpu,
    /// On the first NVIDIA GPU. Steps whose sizes depend on the data stay on the CPU.
    Cuda,
}

impl Device {
    pub(crate) fn of(program: &Program) -> Self {
        if program.gpu.is_some() { Self::Cuda } else { Self::Cpu }
    }
}

/// The weights within a file's bytes.
struct Part<B>(B, Range<usize>);

impl<B: AsRef<[u8]>> AsRef<[u8]> for Part<B> {
    fn as_ref(&self) -> &[u8] {
        &self.0.as_ref()[self.1.clone()]
    }
}

/// Calls `work` with a file's mapping, and names the file in any error.
pub(crate) fn with_file<T>(path: &Path, work: impl FnOnce(edge_plan::Mapping) -> Result<T>) -> Result<T> {
    let mapping = edge_plan::map_file(path).map_err(|cause| error!(Io, "cannot open {path:?}: {cause}"))?;
    work(mapping).map_err(|cause| cause.within(format_args!("{path:?}")))
}

impl Options {
    /// Forces a set of kernels, such as `portable` or `neon`, in place of the best that the processor runs.
    #[must_use]
    pub fn kernels(self, name: &str) -> Self {
        Self { kernels: Some(name.into()), ..self }
    }

    /// Says where to run. By default an ONNX model runs on the CPU, and an `.edge` file where it was compiled for.
    /// Nothing ever falls back to another device.
    #[must_use]
    pub fn device(self, device: Device) -> Self {
        Self { device: Some(device), ..self }
    }

    /// Copies the weights out of the file, which may then be overwritten once opening has returned.
    #[must_use]
    pub fn copy_weights(self, copy_weights: bool) -> Self {
        Self { copy_weights, ..self }
    }

    /// Checks the weights' checksum too, which reads the whole file. The plan's is always checked.
    #[must_use]
    pub fn check_weights(self, check_weights: bool) -> Self {
        Self { check_weights, ..self }
    }

    /// Sets an input's preprocessing, in place of any that the file has.
    #[must_use]
    pub fn image(mut self, input: &str, options: ImageOptions) -> Self {
        self.images.insert(input.into(), options);
        self
    }

    /// Gives an input's free dimensions their sizes. An `.edge` file must have been compiled for that shape.
    #[must_use]
    pub fn shape(self, input: &str, shape: &[usize]) -> Self {
        self.shapes(input, &shape.iter().map(|&size| size..=size).collect::<Vec<_>>())
    }

    /// As [`Self::shape`], with a range of sizes on the batch axis. Each gets a plan; all share weights and memory.
    #[must_use]
    pub fn shapes(mut self, input: &str, sizes: &[RangeInclusive<usize>]) -> Self {
        self.shapes.insert(input.into(), sizes.to_vec());
        self
    }

    /// As [`Model::open`].
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Model> {
        let (path, cpu) = (path.as_ref(), self.cpu()?);
        let model = with_file(path, |mapping| self.load(mapping, Some(path), cpu))?;
        // SAFETY: any weights that it maps are the file's.
        unsafe { model.0.release_uploaded_weights() };
        Ok(model)
    }

    /// As [`Model::from_static`].
    pub fn from_static(&self, bytes: &'static [u8]) -> Result<Model> {
        self.from_owned(bytes)
    }

    /// As [`Model::open`], from bytes that the model takes over, such as a `Vec<u8>`. The weights of an `.edge` file
    /// are used in place if the bytes start at a multiple of 64, and are otherwise copied.
    pub fn from_owned(&self, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Model> {
        self.load(bytes, None, self.cpu()?).map_err(|cause| cause.within("the model"))
    }

    /// As [`Model::check`].
    pub fn check(&self, path: impl AsRef<Path>) -> Result<Compatibility> {
        let cpu = self.cpu()?;
        with_file(path.as_ref(), |mapping| {
            ensure!(file::is_edge(&mapping), InvalidModel, "it is not an .edge file");
            let (verified, _) = self.read(&mapping)?;
            verified.program().gpu.as_ref().map(edge_runtime::cuda::takes_cubin).transpose()?;
            Ok(Compatibility { repacked_bytes: edge_runtime::Model::check(&verified, cpu)? })
        })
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

    fn cpu(&self) -> Result<Cpu> {
        edge_runtime::detect_cpu(self.kernel_set()?)
    }

    fn load(&self, bytes: impl AsRef<[u8]> + Send + Sync + 'static, path: Option<&Path>, cpu: Cpu) -> Result<Model> {
        let (verified, weights) = if file::is_edge(bytes.as_ref()) {
            let (verified, range) = self.read(bytes.as_ref())?;
            let part = Part(bytes, range);
            let is_aligned = part.as_ref().as_ptr().addr().is_multiple_of(Memory::ALIGNMENT);
            if !is_aligned && !self.copy_weights {
                log::warn!("the model's bytes do not start at a multiple of 64, so its weights are copied");
            }
            if is_aligned && !self.copy_weights {
                (verified, Weights::Mapped(Box::new(part)))
            } else {
                (verified, Weights::Copied(Memory::copy_of(part.as_ref())?))
            }
        } else {
            let (verified, weights) = self.compile_for(bytes, path, cpu.set())?;
            (verified, Weights::Copied(weights))
        };
        Ok(Model(Arc::new(edge_runtime::Model::new(verified, weights, cpu)?)))
    }

    #[cfg(not(feature = "onnx"))]
    fn compile_for(&self, bytes: impl AsRef<[u8]>, _: Option<&Path>, _: KernelSet) -> Result<(Verified, Memory)> {
        ensure!(!bytes.as_ref().is_empty(), InvalidModel, "it is empty");
        Err(error!(
            InvalidModel,
            "it is not an .edge file, and this build has no compiler\nhelp: convert an ONNX model with edge-run compile"
        ))
    }

    fn read(&self, bytes: &[u8]) -> Result<(Verified, Range<usize>)> {
        #[cfg(feature = "onnx")]
        ensure!(
            self.compiling == Default::default(),
            InvalidArgument,
            "it is compiled already, so its capacities, precision, board and metadata are fixed\nhelp: compile the ONNX model again"
        );
        let (program, weights) = file::read(bytes, self.check_weights)?;
        let own = Device::of(&program);
        ensure!(
            self.device.is_none_or(|device| device == own),
            InvalidArgument,
            "it was compiled for the {}\nhelp: compile the ONNX model again with the other --device",
            if own == Device::Cpu { "CPU" } else { "GPU" }
        );
        let verified = self.verify(program, weights.len())?;
        for (name, sizes) in &self.shapes {
            let (program, is_last) = (verified.program(), [false, true]);
            let input = input_position(program, name)?;
            let planned = || program.plans.iter().map(|plan| &plan.inputs[input].dims);
            let has_plan = |is_last: bool| {
                let wanted = || sizes.iter().map(|sizes| *if is_last { sizes.end() } else { sizes.start() } as u64);
                planned().any(|dims| dims.iter().copied().eq(wanted()))
            };
            let (first, last) = (planned().next().into_iter(), planned().skip(1).last());
            ensure!(
                is_last.into_iter().all(has_plan),
                InvalidArgument,
                "input {name:?} was compiled for shape {}, and not for the one given\nhelp: compile the ONNX model again with that shape",
                first.chain(last).map(|dims| format!("{dims:?}")).collect::<Vec<_>>().join(" to ")
            );
        }
        Ok((verified, weights))
    }

    /// Gives the inputs their preprocessing, then checks the whole program.
    pub(crate) fn verify(&self, mut program: Program, weights_bytes: usize) -> Result<Verified> {
        for (name, options) in &self.images {
            let input = input_position(&program, name)?;
            program.inputs[input].image = Some(edge_runtime::store_image_options(options)?);
        }
        edge_plan::verify(program, weights_bytes)
    }
}

fn input_position(program: &Program, name: &str) -> Result<usize> {
    let names: Vec<_> = program.inputs.iter().map(|port| &port.name).collect();
    let position = names.iter().position(|&own| own == name);
    position.ok_or_else(|| error!(InvalidArgument, "the model has no input {name:?}\nhelp: its inputs are {names:?}"))
}
