//! Writes files whole or not at all.

use std::fs::File;
use std::io;
use std::path::Path;

use edge_plan::Result;
use edge_runtime::holding_signals;

/// Writes beside `path`, syncs, and renames, so that readers of the old file, a signal and a power cut do no harm.
pub fn replace_file(path: &Path, write: impl FnOnce(&File) -> io::Result<()>) -> Result<()> {
    let replace = || {
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let mut names = tempfile::Builder::new();
        names.prefix(".edge-run");
        // No signal is taken while the file has its temporary name, which would otherwise stay behind.
        if let Some(file) = nameless::create(folder) {
            write(&file)?;
            file.sync_all()?;
            holding_signals(|| {
                io::Result::Ok(names.make_in(folder, |name| nameless::link(&file, name))?.persist(path)?)
            })?;
        } else {
            holding_signals(|| {
                // Made like any other file, so that it gets the user's usual permissions.
                let file = names.make_in(folder, |name| File::create_new(name))?;
                write(file.as_file())?;
                file.as_file().sync_all()?;
                io::Result::Ok(file.persist(path)?)
            })?;
        }
        if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
    };
    replace().map_err(|cause| error!(Io, "cannot write {path:?}: {cause}"))
}

/// Files that vanish with their process, however that ends.
#[cfg(target_os = "linux")]
mod nameless {
    use std::ffi::CString;
    use std::os::fd::AsRawFd;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::OpenOptionsExt;

    use super::*;

    fn handle(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }

    /// None where the file system has no such files, or where they could not be given a name.
    pub fn create(folder: &Path) -> Option<File> {
        let file = File::options().write(true).custom_flags(libc::O_TMPFILE).open(folder).ok()?;
        Path::new(&handle(&file)).exists().then_some(file)
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        let from = CString::new(handle(file))?;
        let to = CString::new(name.as_os_str().as_bytes())?;
        // SAFETY: both are C strings.
        let status = unsafe {
            libc::linkat(libc::AT_FDCWD, from.as_ptr(), libc::AT_FDCWD, to.as_ptr(), libc::AT_SYMLINK_FOLLOW)
        };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}

#[cfg(not(target_os = "linux"))]
mod nameless {
    use super::*;

    pub fn create(_: &Path) -> Option<File> {
        None
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
