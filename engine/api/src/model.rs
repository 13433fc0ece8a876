//! A model that is ready to run.

use std::path::Path;
use std::sync::Arc;

use crate::{Device, MemoryNeed, Options, Pool, Result, Session, StepInfo, TensorInfo};

/// A verified plan with its weights. It is read-only, and cloning gives another handle to the same one.
#[derive(Clone)]
pub struct Model(pub(crate) Arc<edge_runtime::Model>);

/// What opening a file would cost on this board.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Compatibility {
    /// Weights that are packed for another processor, and would be rearranged into the process's own memory.
    pub repacked_bytes: usize,
}

impl Model {
    /// Opens an `.edge` file, or compiles an `.onnx` file, with the default [`Options`].
    ///
    /// An `.edge` file stays mapped while the model or any of its sessions lives. Writing over it changes no answer:
    /// the process then keeps a copy. One for a GPU needs [`Options::device`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Options::default().open(path)
    }

    /// As [`Self::open`], from bytes in the program itself. See [`include_model!`](crate::include_model).
    pub fn from_static(bytes: &'static [u8]) -> Result<Self> {
        Options::default().from_static(bytes)
    }

    /// Tells an updater whether this release accepts an `.edge` file on this board, and whether the file is whole.
    /// It reads all of the weights, and loads no GPU code.
    pub fn check(path: impl AsRef<Path>) -> Result<Compatibility> {
        Options::default().check(path)
    }

    /// Allocates and touches all that running takes, which [`Self::memory_need`] tells beforehand.
    #[inline(never)]
    pub fn session(&self, pool: &Pool) -> Result<Session> {
        self.0.session(pool)
    }

    /// As [`Self::session`], without touching. For `edge-run`; not stable.
    #[doc(hidden)]
    pub fn untouched_session(&self, pool: &Pool) -> Result<Session> {
        self.0.untouched_session(pool)
    }

    /// The memory of this model, and of one session on a pool of so many threads.
    pub fn memory_need(&self, threads: usize) -> MemoryNeed {
        self.0.memory_need(threads)
    }

    /// In the model's order.
    pub fn inputs(&self) -> Vec<TensorInfo> {
        self.0.inputs()
    }

    /// In the model's order.
    pub fn outputs(&self) -> Vec<TensorInfo> {
        self.0.outputs()
    }

    /// What a session keeps in place from run to run, if the model was compiled with state. These are no longer among the
    /// inputs and outputs.
    pub fn states(&self) -> Vec<TensorInfo> {
        self.0.states()
    }

    /// The sizes that [`Session::set_batch`] accepts.
    pub fn batches(&self) -> impl Iterator<Item = usize> {
        self.0.program().plans.iter().flat_map(edge_plan::Plan::batches)
    }

    /// The steps of a run at the first batch size, with any other dimensions at their largest.
    pub fn steps(&self) -> Vec<StepInfo> {
        self.steps_at(self.0.program().plans[0].batch as usize).unwrap_or_default()
    }

    /// The steps of a run at one of the [`Self::batches`].
    pub fn steps_at(&self, batch: usize) -> Option<Vec<StepInfo>> {
        self.0.steps(batch)
    }

    /// Keys and values from the ONNX file, and from whoever compiled it.
    pub fn metadata(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.program().metadata.iter().map(|(key, value)| (&**key, &**value))
    }

    /// The name of each class, from the compiler's options or from Ultralytics' metadata. It may be empty.
    pub fn labels(&self) -> &[String] {
        &self.0.program().labels
    }

    /// The position of the output that [`Session::detections`] reads, and the score that a row of it must exceed.
    pub fn detections(&self) -> Option<(usize, f32)> {
        self.0.program().detections.map(|marked| (marked.output, marked.min_score))
    }

    /// What the compiler did that one might not expect, such as computing in another precision.
    pub fn notes(&self) -> impl Iterator<Item = &str> {
        self.0.program().notes.iter().map(String::as_str)
    }

    /// Where it runs.
    pub fn device(&self) -> Device {
        Device::of(self.0.program())
    }

    /// The name of the set of kernels in use, such as `neon`.
    pub fn kernels(&self) -> &'static str {
        self.0.kernels().name()
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Model").field("inputs", &self.inputs()).field("outputs", &self.outputs()).finish()
    }
}
