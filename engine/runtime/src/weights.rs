//! A model's weights, wherever they lie, and the check that they are whole.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use edge_plan::file::{self, StoredWeights};
use edge_plan::{Memory, Result, inline_error};

use crate::mapping::{Mapping, Unusable};
use crate::system;

/// The caller's bytes. Their owner is asked for them once, since it might answer otherwise the next time.
pub struct Lent {
    bytes: *const [u8],
    _owner: Arc<dyn Any + Send + Sync>,
}

// SAFETY: it is a shared borrow of its owner, which is `Send` and `Sync`.
unsafe impl Send for Lent {}
// SAFETY: as above.
unsafe impl Sync for Lent {}

impl Lent {
    pub fn new(owner: Arc<impl AsRef<[u8]> + Send + Sync + 'static>) -> Self {
        Self { bytes: (*owner).as_ref(), _owner: owner }
    }
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the owner neither moves nor is borrowed mutably while this shares it.
        unsafe { &*self.bytes }
    }
}

pub enum Store {
    File(Mapping),
    Lent(Lent),
    Own(Memory),
}

pub struct Weights {
    store: Store,
    range: Range<usize>,
    /// None for weights that were never stored.
    checksum: Option<u32>,
    is_checked: AtomicBool,
    is_damaged: AtomicBool,
    /// The process one of whose threads is checking them. A mutex would stay locked in a forked child.
    checker: AtomicU32,
}

impl From<Memory> for Weights {
    fn from(memory: Memory) -> Self {
        Self::new(0..memory.len(), None, Store::Own(memory))
    }
}

impl From<Lent> for Weights {
    fn from(lent: Lent) -> Self {
        Self::new(0..lent.bytes.len(), None, Store::Lent(lent))
    }
}

impl Weights {
    fn new(range: Range<usize>, checksum: Option<u32>, store: Store) -> Self {
        let is_checked = checksum.is_none().into();
        Self { store, range, checksum, is_checked, is_damaged: false.into(), checker: 0.into() }
    }

    /// `store` has the whole file that `stored` was read from.
    pub fn in_file(store: Store, stored: StoredWeights) -> Self {
        let weights = Self::new(stored.range, Some(stored.checksum), store);
        assert!(weights.range.start <= weights.range.end && weights.range.end <= weights.whole().len());
        weights
    }

    fn whole(&self) -> *const [u8] {
        match &self.store {
            Store::File(mapping) => mapping.bytes(),
            Store::Lent(lent) => lent.bytes,
            Store::Own(memory) => &raw const **memory,
        }
    }

    /// It never changes. Read it only after [`Self::checked`] has succeeded in this process.
    pub fn address(&self) -> *const u8 {
        self.whole().cast::<u8>().wrapping_add(self.range.start)
    }

    pub fn bytes(&self) -> usize {
        self.range.len()
    }

    /// Whether other processes can share them.
    pub fn are_shared(&self) -> bool {
        match &self.store {
            Store::File(mapping) => mapping.is_shared(),
            Store::Lent(_) => true,
            Store::Own(_) => false,
        }
    }

    fn are_ready(&self) -> bool {
        self.is_checked.load(SeqCst) && !matches!(&self.store, Store::File(mapping) if !mapping.is_steady())
    }

    /// The weights, once their checksum is known to be right. Only the first call reads them. It allocates nothing.
    pub fn checked(&self) -> Result<&[u8]> {
        while !self.are_ready() {
            let process = std::process::id();
            if self.checker.swap(process, SeqCst) == process {
                std::thread::sleep(Duration::from_millis(1));
                continue;
            }
            let outcome = if self.are_ready() { Ok(()) } else { self.check() };
            self.checker.store(0, SeqCst);
            outcome.map_err(explain)?;
        }
        // SAFETY: `in_file` and the conversions keep the range within the store, which is steady.
        Ok(unsafe { std::slice::from_raw_parts(self.address(), self.bytes()) })
    }

    fn check(&self) -> std::result::Result<(), Unusable> {
        let is_whole = |whole: &[u8]| Some(file::checksum(&whole[self.range.clone()])) == self.checksum;
        let outcome = match &self.store {
            _ if self.is_damaged.load(SeqCst) => Err(Unusable::Rejected),
            Store::File(mapping) => mapping.make_steady(&is_whole),
            Store::Lent(lent) => is_whole(lent.as_ref()).then_some(()).ok_or(Unusable::Rejected),
            Store::Own(memory) => is_whole(memory).then_some(()).ok_or(Unusable::Rejected),
        };
        self.is_damaged.store(matches!(outcome, Err(Unusable::Rejected)), SeqCst);
        self.is_checked.store(outcome.is_ok(), SeqCst);
        outcome
    }

    /// A checked copy, which owes nothing to the store.
    pub fn copied(&self) -> Result<Self> {
        Ok(Memory::copy_of(self.checked()?)?.into())
    }

    pub(crate) fn lock(&self) -> std::io::Result<()> {
        system::lock(std::ptr::slice_from_raw_parts(self.address(), self.bytes()))?;
        if let Store::File(mapping) = &self.store {
            mapping.keep_locked();
        }
        Ok(())
    }
}

fn explain(cause: Unusable) -> edge_plan::Error {
    match cause {
        Unusable::Rejected => inline_error!(
            InvalidModel,
            "the model's file is damaged: the checksum of its weights is wrong\nhelp: copy it again, in binary mode"
        ),
        Unusable::Changed => inline_error!(
            Io,
            "the model's file was overwritten after it was opened\nhelp: open it again, and replace it only by renaming another file over it"
        ),
        Unusable::Unreadable(kind @ std::io::ErrorKind::OutOfMemory) => {
            inline_error!(System, "cannot copy the model's weights: {kind}")
        }
        Unusable::Unreadable(kind) => inline_error!(Io, "cannot read the model's weights: {kind}"),
    }
}
