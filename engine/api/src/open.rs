//! Opening a model.

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use edge_kernels_cpu::{Cpu, Subnormals, in_float_mode};
use edge_plan::file::{self, StoredWeights};
use edge_plan::{Dimension, Memory, Program, Verified, ensure, error};
use edge_runtime::{ImageRequest, Lent, Mapping, SteadyFile, Store, Weights};

use crate::{Compatibility, Device, Model, Options, Result};

/// Calls `work` with a file's mapping, and names the file in any error.
#[inline(never)]
pub(crate) fn with_file<T>(path: &Path, work: impl FnOnce(Mapping) -> Result<T>) -> Result<T> {
    let mapping = Mapping::open(path).map_err(|cause| error!(Io, "cannot open {path:?}: {cause}"))?;
    // What is derived from a model must not depend on the caller's rounding.
    in_float_mode(Subnormals::Kept, || work(mapping)).map_err(|cause| cause.within(format_args!("{path:?}")))
}

fn unreadable(cause: std::io::Error) -> crate::Error {
    error!(Io, "cannot read it: {cause}")
}

/// The header and the program, if it is an `.edge` file.
pub(crate) fn front_of(mapping: &Mapping) -> Result<Option<Vec<u8>>> {
    let header = mapping.front(file::HEADER_BYTES).map_err(unreadable)?;
    file::is_edge(&header).then(|| mapping.front(file::front_bytes(&header)).map_err(unreadable)).transpose()
}

pub(crate) fn steady(mapping: Mapping) -> Result<SteadyFile> {
    SteadyFile::new(mapping).map_err(unreadable)
}

impl Options {
    /// As [`Model::open`].
    #[inline(never)]
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Model> {
        let path = path.as_ref();
        let cpu = self.cpu()?;
        with_file(path, |mapping| self.runnable(self.load_file(mapping, path, cpu)?, cpu))
    }

    /// A model that makes no sessions. It needs no driver, and loads no GPU code. For `edge-run`; not stable.
    #[doc(hidden)]
    pub fn describe(&self, path: &Path) -> Result<Model> {
        let cpu = self.cpu()?;
        with_file(path, |mapping| {
            let (verified, weights) = self.load_file(mapping, path, cpu)?;
            Ok(Model(Arc::new(edge_runtime::Model::described(verified, weights, cpu)?)))
        })
    }

    /// As [`Model::from_static`].
    pub fn from_static(&self, bytes: &'static [u8]) -> Result<Model> {
        self.from_owned(bytes)
    }

    /// As [`Model::open`], from bytes that the model takes over, such as a `Vec<u8>`. The weights of an `.edge` file
    /// are used in place if the bytes start at a multiple of 64, and are otherwise copied.
    pub fn from_owned(&self, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Model> {
        let bytes = Lent::new(Arc::new(bytes));
        let cpu = self.cpu()?;
        let model = in_float_mode(Subnormals::Kept, || self.runnable(self.load_bytes(bytes, cpu)?, cpu));
        model.map_err(|cause| cause.within("the model"))
    }

    /// As [`Model::check`].
    pub fn check(&self, path: impl AsRef<Path>) -> Result<Compatibility> {
        let cpu = self.cpu()?;
        with_file(path.as_ref(), |mapping| {
            let front = front_of(&mapping)?.ok_or_else(|| error!(InvalidModel, "it is not an .edge file"))?;
            let (verified, stored) = self.read(&front, mapping.file_bytes())?;
            verified.program().gpu.as_ref().map(edge_runtime::cuda::takes_cubin).transpose()?;
            let repacked_bytes = edge_runtime::Model::check(&verified, cpu)?;
            Weights::in_file(Store::File(mapping), stored).checked()?;
            Ok(Compatibility { repacked_bytes })
        })
    }

    pub(crate) fn cpu(&self) -> Result<Cpu> {
        edge_runtime::detect_cpu(self.kernel_set()?)
    }

    pub(crate) fn runnable(&self, (verified, weights): (Verified, Weights), cpu: Cpu) -> Result<Model> {
        ensure!(
            verified.program().gpu.is_none() || self.device == Some(Device::Cuda),
            InvalidArgument,
            "it holds machine code for a GPU, which cannot be verified\nhelp: if you trust the file, name the device: --device cuda, Options::device or EDGE_OPEN_CUDA"
        );
        Ok(Model(Arc::new(edge_runtime::Model::new(verified, weights, cpu)?)))
    }

    fn load_file(&self, mapping: Mapping, path: &Path, cpu: Cpu) -> Result<(Verified, Weights)> {
        let Some(front) = front_of(&mapping)? else {
            let (verified, weights) = self.compile_for(steady(mapping)?, Some(path), cpu.set())?;
            return Ok((verified, weights.into()));
        };
        let (verified, stored) = self.read(&front, mapping.file_bytes())?;
        if !(mapping.is_shared() || self.copy_weights || verified.program().gpu.is_some()) {
            log::info!(
                "{path:?} could be overwritten unseen, so its weights are copied: to share them, let this user own the file, and keep writers from it"
            );
        }
        Ok((verified, self.hold(Weights::in_file(Store::File(mapping), stored), self.copy_weights)?))
    }

    fn load_bytes(&self, bytes: Lent, cpu: Cpu) -> Result<(Verified, Weights)> {
        if !file::is_edge(bytes.as_ref()) {
            let (verified, weights) = self.compile_for(bytes, None, cpu.set())?;
            return Ok((verified, weights.into()));
        }
        let (verified, stored) = self.read(bytes.as_ref(), bytes.as_ref().len())?;
        let is_aligned = bytes.as_ref().as_ptr().addr().is_multiple_of(Memory::ALIGNMENT);
        if !is_aligned && !self.copy_weights {
            log::warn!("the model's bytes do not start at a multiple of 64, so its weights are copied");
        }
        Ok((verified, self.hold(Weights::in_file(Store::Lent(bytes), stored), self.copy_weights || !is_aligned)?))
    }

    fn hold(&self, weights: Weights, copies: bool) -> Result<Weights> {
        if self.check_weights {
            weights.checked()?;
        }
        if copies { weights.copied() } else { Ok(weights) }
    }

    #[cfg(not(feature = "onnx"))]
    fn compile_for(
        &self,
        bytes: impl AsRef<[u8]>,
        _: Option<&Path>,
        _: edge_vocabulary::KernelSet,
    ) -> Result<(Verified, Memory)> {
        ensure!(!bytes.as_ref().is_empty(), InvalidModel, "it is empty");
        Err(error!(
            InvalidModel,
            "it is not an .edge file, and this build has no compiler\nhelp: convert an ONNX model with edge-run compile"
        ))
    }

    fn read(&self, front: &[u8], file_bytes: usize) -> Result<(Verified, StoredWeights)> {
        #[cfg(feature = "onnx")]
        ensure!(
            self.compiling == Default::default(),
            InvalidArgument,
            "it is compiled already, so its capacities, precision, detections, board and metadata are fixed\nhelp: compile the ONNX model again"
        );
        let (mut program, weights) = file::read(front, file_bytes)?;
        let own = Device::of(&program);
        ensure!(
            self.device.is_none_or(|device| device == own),
            InvalidArgument,
            "it was compiled for the {}\nhelp: compile the ONNX model again with the other --device",
            if own == Device::Cpu { "CPU" } else { "GPU" }
        );
        self.set_images(&mut program)?;
        let verified = edge_plan::verify(program, weights.range.len())?;
        self.check_sizes(verified.program())?;
        Ok((verified, weights))
    }

    /// A compiled model must take the sizes that were asked for.
    fn check_sizes(&self, program: &Program) -> Result<()> {
        for (name, sizes) in &self.shapes {
            let input = input_position(program, name)?;
            let has_plan = |end: fn(&RangeInclusive<usize>) -> &usize| {
                let shape: Vec<_> = sizes.iter().map(end).copied().collect();
                program.plans.iter().any(|plan| plan.takes(input, &shape))
            };
            ensure!(
                has_plan(RangeInclusive::start) && has_plan(RangeInclusive::end),
                InvalidArgument,
                "input {name:?} was compiled for shape {}, and not for the one given\nhelp: compile the ONNX model again with that shape",
                program.input_ranges(input)
            );
        }
        for (name, sizes) in &self.dimensions {
            let mut ranges = program.plans[0].dimensions.iter().filter(|own| own.name == *name).map(Dimension::range);
            ensure!(
                ranges.any(|own| own.contains(sizes.start()) && own.contains(sizes.end())),
                InvalidArgument,
                "it was not compiled with a range of {name:?} that holds the one given\nhelp: edge-run inspect shows its ranges"
            );
        }
        Ok(())
    }

    /// Gives the inputs their preprocessing.
    pub(crate) fn set_images(&self, program: &mut Program) -> Result<()> {
        for (name, request) in &self.images {
            let input = input_position(program, name)?;
            let port = &mut program.inputs[input];
            port.image = Some(request.or(ImageRequest::of(port)).store()?);
        }
        for port in program.inputs.iter_mut().filter(|port| self.raw_pixels && port.dtype.is_float()) {
            port.image = Some(ImageRequest::of(port).or(ImageRequest::scale(0.0, 1.0)).store()?);
        }
        Ok(())
    }
}

fn input_position(program: &Program, name: &str) -> Result<usize> {
    let names: Vec<_> = program.inputs.iter().map(|port| &port.name).collect();
    let position = names.iter().position(|&own| own == name);
    position.ok_or_else(|| error!(InvalidArgument, "the model has no input {name:?}\nhelp: its inputs are {names:?}"))
}
