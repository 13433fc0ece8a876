//! Finds NVRTC. Only CUDA's development package has the bare `libnvrtc.so`, and a board often lacks that.

use std::sync::OnceLock;

use edge_plan::Result;
use libloading::Library;

/// The bare name first, since it is the one that a user chooses, and then each release's own.
const NAMES: [&str; 7] = [
    "libnvrtc.so",
    "libnvrtc.so.13",
    "libnvrtc.so.12",
    "libnvrtc.so.11.2",
    "libnvrtc.so.11.1",
    "libnvrtc.so.11.0",
    "libnvrtc.so.10.2",
];

/// It stays loaded.
pub(super) struct Nvrtc {
    library: Library,
    /// As 1000 times the major plus 10 times the minor number.
    pub version: u32,
}

impl Nvrtc {
    /// Those that are installed, each loaded only when it is reached.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        static LOADED: [OnceLock<Option<Nvrtc>>; NAMES.len()] = [const { OnceLock::new() }; NAMES.len()];
        NAMES.iter().zip(&LOADED).filter_map(|(name, loaded)| loaded.get_or_init(|| Self::load(name)).as_ref())
    }

    fn load(name: &str) -> Option<Self> {
        let mut major = 0;
        let mut minor = 0;
        // SAFETY: loading NVRTC runs only its own initialisers, and this is the function's type.
        let (nvrtc, version) = unsafe {
            let nvrtc = Self { library: Library::new(name).ok()?, version: 0 };
            let version = nvrtc.function::<unsafe extern "C" fn(*mut u32, *mut u32) -> u32>("nvrtcVersion").ok()?;
            version(&raw mut major, &raw mut minor);
            (nvrtc, version)
        };
        #[cfg(target_os = "linux")]
        if major < 11
            && let Err(cause) = builtins::offer_by_bare_name(version as *const _, &format!("{major}.{minor}"))
        {
            log::warn!("NVRTC {major}.{minor} may not find libnvrtc-builtins.so: {cause}");
        }
        Some(Self { version: 1000 * major + 10 * minor, ..nvrtc })
    }

    /// # Safety
    /// `T` is the type of NVRTC's function of that name.
    pub unsafe fn function<T: Copy>(&self, name: &str) -> Result<T> {
        // SAFETY: the caller's contract.
        let symbol = unsafe { self.library.get(name.as_bytes()) };
        symbol.map(|symbol| *symbol).map_err(|_| error!(Unsupported, "NVRTC has no {name}"))
    }
}

/// NVRTC 10 opens its built-in functions by their bare name, which is a link of the development package too.
#[cfg(target_os = "linux")]
mod builtins {
    use std::ffi::{CStr, OsStr, c_void};
    use std::fs::File;
    use std::io::{self, Write};
    use std::os::fd::{AsRawFd, FromRawFd};
    use std::os::unix::ffi::OsStrExt;
    use std::path::Path;

    use libloading::Library;

    const BARE_NAME: &str = "libnvrtc-builtins.so";

    /// The loader answers a name with a library that it has loaded and that calls itself so. This loads a copy of the
    /// file beside NVRTC, in which the version is cut from that name. `inside` is an address within NVRTC.
    pub fn offer_by_bare_name(inside: *const c_void, version: &str) -> io::Result<()> {
        // SAFETY: zero is valid for every field, and on success the name is the loader's own C string.
        let nvrtc = unsafe {
            let mut found: libc::Dl_info = std::mem::zeroed();
            if libc::dladdr(inside, &raw mut found) == 0 {
                return Err(io::ErrorKind::NotFound.into());
            }
            Path::new(OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes()))
        };
        if nvrtc.with_file_name(BARE_NAME).exists() {
            return Ok(());
        }
        let full_name = format!("{BARE_NAME}.{version}");
        let mut image = std::fs::read(nvrtc.with_file_name(&full_name))?;
        let wanted = [full_name.as_bytes(), b"\0"].concat();
        let start =
            image.windows(wanted.len()).position(|window| window == wanted).ok_or(io::ErrorKind::InvalidData)?;
        image[start + BARE_NAME.len()] = 0;

        // SAFETY: the name is a C string, and a descriptor that the call returns is new.
        let mut copy = match unsafe { libc::memfd_create(c"nvrtc-builtins".as_ptr(), libc::MFD_CLOEXEC) } {
            ..0 => return Err(io::Error::last_os_error()),
            // SAFETY: as above.
            descriptor => unsafe { File::from_raw_fd(descriptor) },
        };
        copy.write_all(&image)?;
        // SAFETY: it is NVRTC's own library, which NVRTC would load itself.
        let library =
            unsafe { Library::new(format!("/proc/self/fd/{}", copy.as_raw_fd())) }.map_err(io::Error::other)?;
        // The loader knows it by that path too, so the descriptor's number must not be used again.
        std::mem::forget((library, copy));
        Ok(())
    }
}
