//! Systems other than Linux have no leases, so a file is copied as it is opened.

use std::io::{self, Read};
use std::path::Path;

use edge_plan::Memory;

use super::Unusable;

pub struct Mapping(Memory);

impl Mapping {
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut file = super::open(path)?;
        let mut memory = Memory::zeroed(file.metadata()?.len() as usize).map_err(io::Error::other)?;
        file.read_exact(&mut memory)?;
        Ok(Self(memory))
    }

    pub fn file_bytes(&self) -> usize {
        self.0.len()
    }

    pub fn front(&self, bytes: usize) -> io::Result<Vec<u8>> {
        Ok(self.0[..bytes.min(self.0.len())].to_vec())
    }

    pub(crate) fn bytes(&self) -> *const [u8] {
        &raw const *self.0
    }

    pub fn is_shared(&self) -> bool {
        false
    }

    pub(crate) fn is_steady(&self) -> bool {
        true
    }

    pub(crate) fn make_steady(&self, accepts: &dyn Fn(&[u8]) -> bool) -> Result<(), Unusable> {
        if accepts(&self.0) { Ok(()) } else { Err(Unusable::Rejected) }
    }

    pub(crate) fn keep_locked(&self) {}
}
