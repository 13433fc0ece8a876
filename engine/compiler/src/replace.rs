//! Writes files whole or not at all.

use std::fs::File;
use std::io;
use std::path::Path;

use edge_plan::Result;

/// Writes beside `path`, syncs, and renames, so that readers of the old file and a power cut do no harm.
pub fn replace_file(path: &Path, write: impl FnOnce(&File) -> io::Result<()>) -> Result<()> {
    let replace = || {
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        // Made like any other file, so that it gets the user's usual permissions.
        let file = tempfile::Builder::new().prefix(".edge-run").make_in(folder, |path| File::create_new(path))?;
        write(file.as_file())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
    };
    replace().map_err(|cause| error!(Io, "cannot write {path:?}: {cause}"))
}
