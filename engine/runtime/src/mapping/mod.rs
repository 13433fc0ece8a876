//! Files in memory, which nobody can change under their reader.

#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
mod leased;

use std::fs::File;
use std::io::{self, Read};
use std::ops::Deref;
use std::path::Path;

use edge_plan::limits::MAX_BYTES;

pub use self::leased::Mapping;

fn open(path: &Path) -> io::Result<File> {
    // Checked by name first, because opening a pipe would wait for a writer.
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other(if metadata.is_dir() { "it is a folder" } else { "it is not a regular file" }));
    }
    if metadata.len() > MAX_BYTES {
        return Err(io::Error::other(format!("it is past the limit of {} GiB", MAX_BYTES >> 30)));
    }
    File::open(path)
}

/// For a file that is used once. It has the same limits as a mapping.
pub fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Why a mapping's bytes cannot be used.
pub(crate) enum Unusable {
    /// The file is no longer the one that was opened.
    Changed,
    /// They failed the caller's test.
    Rejected,
    Unreadable(io::ErrorKind),
}

/// A mapping whose bytes stay as they are.
pub struct SteadyFile(Mapping);

impl SteadyFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::new(Mapping::open(path)?)
    }

    pub fn new(mapping: Mapping) -> io::Result<Self> {
        match mapping.make_steady(&|_| true) {
            Ok(()) => Ok(Self(mapping)),
            Err(Unusable::Unreadable(kind)) => Err(kind.into()),
            Err(Unusable::Changed | Unusable::Rejected) => Err(io::Error::other("it changed while it was read")),
        }
    }
}

impl Deref for SteadyFile {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: `new` made it steady.
        unsafe { &*self.0.bytes() }
    }
}

impl AsRef<[u8]> for SteadyFile {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
