//! A mapping that survives `cp` over its file.
//!
//! While we hold a read lease, Linux stops a writer at `open` and signals a thread of ours. That moves a private copy
//! over the mapping, at the same address, and lets the writer go on. Only a file's owner gets a lease, and a forked
//! child has no such thread. They make the same copy before they first read the mapping.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::time::SystemTime;

use memmap2::{MmapMut, MmapOptions, MmapRaw};

use super::Unusable;
use crate::system::{self, Thread};

/// Linux never raises it, so waiting for it takes nothing from the program. It is sent to the watcher alone.
const LEASE_SIGNAL: libc::c_int = libc::SIGSTKFLT;
/// It holds the program's thread-local variables too.
const STACK_BYTES: usize = 512 << 10;

// From <fcntl.h>.
const F_SETSIG: libc::c_int = 10;
const F_SETOWN_EX: libc::c_int = 15;
const F_OWNER_TID: libc::c_int = 0;

/// The magic numbers of SquashFS, EROFS, cramfs and romfs. A read-only mount of any other may be writable elsewhere.
const UNWRITABLE_SYSTEMS: [u32; 4] = [0x7371_7368, 0xe0f5_e1e2, 0x28cd_3d45, 0x7275];

/// A file's length and the time of its last change.
type Stamp = (u64, SystemTime);

fn stamp(file: &File) -> io::Result<Stamp> {
    let metadata = file.metadata()?;
    Ok((metadata.len(), metadata.modified()?))
}

/// What the watcher shares.
struct Pages {
    file: File,
    stamp: Stamp,
    map: MmapRaw,
    is_private: AtomicBool,
    /// A writer came, and there is no copy.
    is_lost: AtomicBool,
    is_locked: AtomicBool,
    is_closing: AtomicBool,
    /// The watcher's thread number, once it has started.
    watcher: AtomicI32,
}

impl Pages {
    /// `command` takes a number or nothing.
    fn control(&self, command: libc::c_int, argument: libc::c_int) -> libc::c_int {
        // SAFETY: the file is open, and such a command touches no memory.
        unsafe { libc::fcntl(self.file.as_raw_fd(), command, argument) }
    }

    fn is_unchanged(&self) -> bool {
        stamp(&self.file).is_ok_and(|now| now == self.stamp)
    }

    /// Reads the file anew, which cannot fault as the mapping can, and moves that copy in if it is accepted.
    fn make_private(&self, accepts: &dyn Fn(&[u8]) -> bool) -> Result<(), Unusable> {
        let failed = |cause: io::Error| match cause.kind() {
            io::ErrorKind::UnexpectedEof => Unusable::Changed,
            kind => Unusable::Unreadable(kind),
        };
        let length = self.map.len();
        let mut copy = MmapMut::map_anon(length).map_err(failed)?;
        self.file.read_exact_at(&mut copy, 0).map_err(failed)?;
        if !accepts(&copy) {
            return Err(if self.is_unchanged() { Unusable::Rejected } else { Unusable::Changed });
        }
        let copy = copy.make_read_only().map_err(failed)?;
        if length > 0 {
            let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
            // SAFETY: both are mappings of ours of `length` bytes. Whoever reads the old one meanwhile sees the same
            // bytes in the new one, since the move is atomic.
            let moved =
                unsafe { libc::mremap(copy.as_ptr().cast_mut().cast(), length, length, flags, self.map.as_mut_ptr()) };
            if moved == libc::MAP_FAILED {
                return Err(failed(io::Error::last_os_error()));
            }
            std::mem::forget(copy);
        }
        self.is_private.store(true, SeqCst);
        if self.is_locked.load(SeqCst) {
            // The pages that it replaces were granted, and if these are not, only the time of a run can suffer.
            let _ = system::lock(std::ptr::slice_from_raw_parts(self.map.as_ptr(), length));
        }
        Ok(())
    }

    fn watch(&self) {
        // SAFETY: the call takes no arguments.
        self.watcher.store(unsafe { libc::syscall(libc::SYS_gettid) } as i32, SeqCst);
        loop {
            Thread::wait_for_signal(LEASE_SIGNAL);
            if self.is_closing.load(SeqCst) {
                return;
            }
            if self.control(libc::F_GETLEASE, 0) != libc::F_RDLCK {
                break;
            }
        }
        // The file can have changed only if this process stood still until the kernel took the lease away.
        match self.make_private(&|_| self.is_unchanged()) {
            Ok(()) => _ = self.control(libc::F_SETLEASE, libc::F_UNLCK),
            // The lease holds the writer back for a while yet, in which a run that has begun can end.
            Err(_) => self.is_lost.store(true, SeqCst),
        }
    }

    fn cannot_be_written(&self) -> bool {
        // SAFETY: zero is valid for every field, and the call only writes them.
        unsafe {
            let mut system: libc::statfs = std::mem::zeroed();
            libc::fstatfs(self.file.as_raw_fd(), &raw mut system) == 0
                && UNWRITABLE_SYSTEMS.contains(&(system.f_type as u32))
        }
    }
}

/// A lease, and the thread that answers when it breaks.
struct Lease {
    pages: Arc<Pages>,
    watcher: Thread,
}

impl Lease {
    fn take(pages: &Arc<Pages>) -> Option<Self> {
        let watched = Arc::clone(pages);
        let watcher = Thread::start(c"edge-lease", STACK_BYTES, move || watched.watch()).ok()?;
        let lease = Self { pages: Arc::clone(pages), watcher };
        while pages.watcher.load(SeqCst) == 0 {
            std::thread::sleep(std::time::Duration::from_micros(20));
        }
        let owner: [libc::c_int; 2] = [F_OWNER_TID, pages.watcher.load(SeqCst)];
        // SAFETY: the file is open, and the command reads one `f_owner_ex`, which `owner` is.
        let is_addressed = unsafe { libc::fcntl(pages.file.as_raw_fd(), F_SETOWN_EX, owner.as_ptr()) } == 0;
        let is_held = is_addressed
            && pages.control(F_SETSIG, LEASE_SIGNAL) == 0
            && pages.control(libc::F_SETLEASE, libc::F_RDLCK) == 0
            && pages.is_unchanged();
        is_held.then_some(lease)
    }

    /// A child's descriptor keeps its parent's lease alive, with nobody to answer for it once the parent has gone.
    fn disown(&self) {
        if let Ok(nothing) = File::open("/dev/null") {
            // SAFETY: both are open, and the file is not read again.
            unsafe { libc::dup3(nothing.as_raw_fd(), self.pages.file.as_raw_fd(), libc::O_CLOEXEC) };
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // A child shares the lease, which is its parent's to end.
        if self.watcher.exists() {
            self.pages.is_closing.store(true, SeqCst);
            self.pages.control(libc::F_SETLEASE, libc::F_UNLCK);
            self.watcher.signal(LEASE_SIGNAL);
        }
    }
}

enum Protection {
    None,
    Lease(Lease),
    Unwritable,
}

/// A whole file, whose bytes may be read once they are steady.
pub struct Mapping {
    protection: Protection,
    pages: Arc<Pages>,
}

impl Mapping {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = super::open(path)?;
        let stamp = stamp(&file)?;
        let pages = Arc::new(Pages {
            map: MmapOptions::new().len(stamp.0 as usize).map_raw_read_only(&file)?,
            file,
            stamp,
            is_private: false.into(),
            is_lost: false.into(),
            is_locked: false.into(),
            is_closing: false.into(),
            watcher: 0.into(),
        });
        let protection = if pages.cannot_be_written() {
            Protection::Unwritable
        } else {
            Lease::take(&pages).map_or(Protection::None, Protection::Lease)
        };
        Ok(Self { protection, pages })
    }

    pub fn file_bytes(&self) -> usize {
        self.pages.map.len()
    }

    /// A copy of the first bytes, or of all that there are. It may be taken before the mapping is steady.
    pub fn front(&self, bytes: usize) -> io::Result<Vec<u8>> {
        let mut front = vec![0; bytes.min(self.file_bytes())];
        if self.is_steady() {
            // SAFETY: it is steady.
            front.copy_from_slice(&unsafe { &*self.bytes() }[..bytes.min(self.file_bytes())]);
        } else {
            self.pages.file.read_exact_at(&mut front, 0)?;
        }
        Ok(front)
    }

    /// The address never changes. Read it only while the mapping is steady.
    pub(crate) fn bytes(&self) -> *const [u8] {
        std::ptr::slice_from_raw_parts(self.pages.map.as_ptr(), self.file_bytes())
    }

    /// Whether the file's own pages are safe to use, so that other processes can share them.
    pub fn is_shared(&self) -> bool {
        let is_protected = match &self.protection {
            Protection::None => false,
            Protection::Lease(lease) => lease.watcher.exists() && !self.pages.is_lost.load(SeqCst),
            Protection::Unwritable => true,
        };
        is_protected && !self.pages.is_private.load(SeqCst)
    }

    /// Whether no write to the file can change the bytes.
    pub(crate) fn is_steady(&self) -> bool {
        self.is_shared() || self.pages.is_private.load(SeqCst)
    }

    /// Makes it steady, if the bytes are accepted. It takes nothing from the heap. One thread calls it at a time.
    pub(crate) fn make_steady(&self, accepts: &dyn Fn(&[u8]) -> bool) -> Result<(), Unusable> {
        if self.is_steady() {
            let _only_a_hint = self.pages.map.advise(memmap2::Advice::WillNeed);
            // SAFETY: it is steady.
            return if accepts(unsafe { &*self.bytes() }) { Ok(()) } else { Err(Unusable::Rejected) };
        }
        if self.pages.is_lost.load(SeqCst) {
            return Err(Unusable::Changed);
        }
        self.pages.make_private(accepts)?;
        if let Protection::Lease(lease) = &self.protection {
            lease.disown();
        }
        Ok(())
    }

    /// Has a later copy locked in memory, as the mapping now is.
    pub(crate) fn keep_locked(&self) {
        self.pages.is_locked.store(true, SeqCst);
    }
}
