//! Compiling ONNX, in memory or into a file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use edge_boards::{Board, Target};
use edge_compiler::{Capacity, Compiled, DetectionOptions, Precision, Probe, ShapeSpec, onnx};
use edge_plan::{Memory, Verified, ensure, error, file};
use edge_vocabulary::KernelSet;

use crate::open::{front_of, steady, with_file};
use crate::{Device, Options, Result};

/// The options that only the compiler can honour.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Compiling {
    capacities: BTreeMap<String, Capacity>,
    constants: BTreeMap<String, onnx::Tensor>,
    states: Vec<(String, String)>,
    metadata: BTreeMap<String, String>,
    detections: Option<DetectionOptions>,
    labels: Vec<String>,
    board: Option<String>,
    jetpack: Option<String>,
    tune: Option<usize>,
    prefer_size: bool,
    precision: Option<Precision>,
    keep_fp32: BTreeSet<String>,
    tile_rank: usize,
    gpu_architecture: Option<u32>,
}

/// These need the feature `onnx`.
impl Options {
    /// Bounds the sizes that the data decides in a node's result, and with them memory and the worst frame's time; or a
    /// loop's trips. A run that needs more fails. In `node`, a `*` stands for any text.
    #[must_use]
    pub fn capacity(self, node: &str, capacity: usize) -> Self {
        self.capacity_shape(node, &[capacity])
    }

    /// As [`Self::capacity`], with a bound for each axis.
    #[must_use]
    pub fn capacity_shape(mut self, node: &str, shape: &[usize]) -> Self {
        self.compiling.capacities.insert(node.into(), Capacity(shape.to_vec()));
        self
    }

    /// Makes an input a state that sessions keep in place, and that each successful run replaces with an output. If that
    /// is the input with something appended or scattered in, a run writes only what is new. A `*` in both names stands for
    /// the same text, as in `state("present.*", "past_key_values.*")`.
    #[must_use]
    pub fn state(mut self, output: &str, input: &str) -> Self {
        self.compiling.states.push((output.into(), input.into()));
        self
    }

    /// Makes an input a constant. For `edge-run`; not stable.
    #[doc(hidden)]
    #[must_use]
    pub fn constant(mut self, input: &str, value: onnx::Tensor) -> Self {
        self.compiling.constants.insert(input.into(), value);
        self
    }

    /// Sets the precision of the layers that are not quantized. By default each has the one that the model gives it.
    #[must_use]
    pub fn precision(mut self, precision: Precision) -> Self {
        self.compiling.precision = Some(precision);
        self
    }

    /// Keeps the step that computes a node in float32.
    #[must_use]
    pub fn keep_fp32(mut self, node: &str) -> Self {
        self.compiling.keep_fp32.insert(node.into());
        self
    }

    /// Never enlarges weights for speed. By default, those of a 3x3 convolution may grow up to four times.
    #[must_use]
    pub fn prefer_size(mut self, prefer_size: bool) -> Self {
        self.compiling.prefer_size = prefer_size;
        self
    }

    /// Has a detector give rows of box, score and class, for [`Session::detections`](crate::Session::detections).
    #[must_use]
    pub fn detections(mut self, options: DetectionOptions) -> Self {
        self.compiling.detections = Some(options);
        self
    }

    /// Stores the name of each class, in place of any that the model has.
    #[must_use]
    pub fn labels(mut self, labels: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.compiling.labels = labels.into_iter().map(Into::into).collect();
        self
    }

    /// Stores a value with the model, such as a version.
    #[must_use]
    pub fn metadata(mut self, key: &str, value: &str) -> Self {
        self.compiling.metadata.insert(key.into(), value.into());
        self
    }

    /// Compiles for a board, by its name or the path of its profile, in place of this machine.
    #[must_use]
    pub fn board(mut self, name: &str) -> Self {
        self.compiling.board = Some(name.into());
        self
    }

    /// Names the board's JetPack, such as `6`, which decides what its CUDA driver accepts.
    #[must_use]
    pub fn jetpack(mut self, version: &str) -> Self {
        self.compiling.jetpack = Some(version.into());
        self
    }

    /// Times each layer's candidates on this machine, and keeps the fastest: tiles on a GPU, and algorithms on a CPU,
    /// with the number of threads that the model will have.
    #[must_use]
    pub fn tune(mut self, threads: usize) -> Self {
        self.compiling.tune = Some(threads);
        self
    }

    /// Has each product on a GPU take another tile than the fastest by estimate. For tests; not stable.
    #[doc(hidden)]
    #[must_use]
    pub fn tile_rank(mut self, rank: usize) -> Self {
        self.compiling.tile_rank = rank;
        self
    }

    /// Chooses the kernels of an older compute capability. For `edge-run`; not stable.
    #[doc(hidden)]
    #[must_use]
    pub fn gpu_architecture(mut self, architecture: u32) -> Self {
        self.compiling.gpu_architecture = Some(architecture);
        self
    }

    fn target(&self, kernels: KernelSet) -> Result<Target> {
        let Compiling { board, jetpack, tune, .. } = &self.compiling;
        let is_cuda = self.device == Some(Device::Cuda);
        ensure!(
            jetpack.is_none() || (is_cuda && board.is_some()),
            InvalidArgument,
            "a JetPack matters only to a board's GPU\nhelp: add --board and --device cuda"
        );
        ensure!(
            tune.is_none() || board.is_none(),
            InvalidArgument,
            "tuning times this machine\nhelp: run it on the board, without --board"
        );
        ensure!(
            tune.is_none() || is_cuda || !self.compiling.prefer_size,
            InvalidArgument,
            "tuning chooses where to enlarge weights, which --prefer size forbids\nhelp: give one or the other"
        );
        let Some(board) = board else {
            let processor = edge_runtime::this_processor(kernels);
            return Ok(Target { processor, cuda: is_cuda.then(edge_runtime::cuda::detect).transpose()? });
        };
        let found = Board::find(board).and_then(|board| {
            Ok(Target { cuda: is_cuda.then(|| board.cuda(jetpack.as_deref())).transpose()?, ..board.target() })
        });
        found.map_err(|text| error!(InvalidArgument, "{text}"))
    }

    /// Compiles an ONNX file into an `.edge` file. That is replaced whole or not at all, so it may be in use.
    pub fn compile(&self, onnx: impl AsRef<Path>, edge: impl AsRef<Path>) -> Result<()> {
        let onnx = onnx.as_ref();
        let edge = edge.as_ref();
        let kernels = self.kernel_set()?;
        ensure!(
            onnx.canonicalize().ok().is_none_or(|onnx| edge.canonicalize().ok() != Some(onnx)),
            InvalidArgument,
            "the output {edge:?} is the model itself\nhelp: name another file"
        );
        ensure!(
            kernels.is_none() || self.compiling.board.is_none(),
            InvalidArgument,
            "a board has its own kernels, so give one or the other"
        );
        let (verified, weights) = with_file(onnx, |mapping| {
            ensure!(
                front_of(&mapping)?.is_none(),
                InvalidArgument,
                "it is compiled already\nhelp: give the ONNX model"
            );
            let compiled = self.compile_for(steady(mapping)?, Some(onnx), kernels.unwrap_or_else(KernelSet::best))?;
            // What no processor could open is refused now, not on the board.
            edge_runtime::Model::check(&compiled.0, edge_kernels_cpu::Cpu::portable())?;
            Ok(compiled)
        })?;
        edge_compiler::replace_file(edge, |target| file::write(verified.program(), &weights, target))
    }

    pub(crate) fn compile_for(
        &self,
        bytes: impl AsRef<[u8]> + Send + 'static,
        path: Option<&Path>,
        kernels: KernelSet,
    ) -> Result<(Verified, Memory)> {
        let mut source = onnx::Source::new(bytes, path)?;
        for (input, value) in &self.compiling.constants {
            source.freeze(input, value)?;
        }
        let (verified, weights, _) = self.compile_source(&source, &self.for_compiler(), kernels)?;
        verified.program().notes.iter().for_each(|note| log::warn!("{note}"));
        Ok((verified, weights))
    }

    pub(crate) fn for_compiler(&self) -> edge_compiler::Options {
        let own = &self.compiling;
        edge_compiler::Options {
            shapes: self.shapes.iter().map(|(name, sizes)| (name.clone(), ShapeSpec(sizes.clone()))).collect(),
            dimensions: self.dimensions.clone(),
            capacities: own.capacities.clone(),
            states: own.states.clone(),
            detections: own.detections,
            labels: own.labels.clone(),
            prefer_size: own.prefer_size,
            precision: own.precision,
            keep_fp32: own.keep_fp32.clone(),
            tune: own.tune,
            tile_rank: own.tile_rank,
            gpu_architecture: own.gpu_architecture,
            ..Default::default()
        }
    }

    pub(crate) fn compile_source(
        &self,
        source: &onnx::Source,
        options: &edge_compiler::Options,
        kernels: KernelSet,
    ) -> Result<(Verified, Memory, Vec<Vec<Probe>>)> {
        let Compiled { mut program, weights, probes } = edge_compiler::compile(source, options, self.target(kernels)?)?;
        program.metadata.extend(self.compiling.metadata.clone());
        self.set_images(&mut program)?;
        program.features = edge_plan::features::needed_by(&program);
        Ok((edge_plan::verify(program, weights.len())?, weights, probes))
    }
}
