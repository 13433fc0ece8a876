//! Read-only mappings of files.

use std::fs::File;
use std::io;
use std::path::Path;

use memmap2::Mmap;

use crate::limits::MAX_BYTES;

pub fn map_file(path: &Path) -> io::Result<Mmap> {
    // Checked by name first, because opening a pipe would wait for a writer.
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other(if metadata.is_dir() { "it is a folder" } else { "it is not a regular file" }));
    }
    if metadata.len() > MAX_BYTES {
        return Err(io::Error::other(format!("it is past the limit of {} GiB", MAX_BYTES >> 30)));
    }
    // SAFETY: the file must not change while it is mapped. Nothing can enforce that, so the manual requires it.
    unsafe { Mmap::map(&File::open(path)?) }
}
