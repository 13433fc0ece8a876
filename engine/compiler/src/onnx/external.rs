//! The files of external data beside a model.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use edge_plan::Result;
use prost::bytes::Bytes;

#[derive(Clone)]
pub(super) struct ExternalData {
    /// The model's file, if it has one.
    path: Option<PathBuf>,
    opened: RefCell<BTreeMap<String, Bytes>>,
}

impl ExternalData {
    pub fn beside(path: Option<&Path>) -> Self {
        Self { path: path.map(Path::to_owned), opened: RefCell::default() }
    }

    /// The whole of a file of external data, which must lie within the model's folder.
    pub fn file(&self, location: &str) -> Result<Bytes> {
        if let Some(bytes) = self.opened.borrow().get(location) {
            return Ok(bytes.clone());
        }
        let model = self.path.as_deref().ok_or_else(|| {
            error!(InvalidArgument, "its data is in {location:?}, so the model must be opened from a file")
        })?;
        let escapes = || error!(InvalidModel, "its external data {location:?} lies outside the model's folder");
        if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(escapes());
        }
        let unreadable = |cause| {
            error!(Io, "cannot read its external data {location:?}: {cause}\nhelp: keep that file beside the model")
        };
        let folder = model.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let file = folder.join(super::names::to_path(location)).canonicalize().map_err(unreadable)?;
        // Download caches link both the model and its data into one other folder.
        let folders =
            [folder.canonicalize().ok(), model.canonicalize().ok().and_then(|model| Some(model.parent()?.to_owned()))];
        if !folders.iter().flatten().any(|folder| file.starts_with(folder)) {
            return Err(escapes());
        }
        let bytes = Bytes::from_owner(edge_runtime::SteadyFile::open(&file).map_err(unreadable)?);
        self.opened.borrow_mut().insert(location.into(), bytes.clone());
        Ok(bytes)
    }
}
