//! Tells a worker what kind of core it is on.

use std::sync::OnceLock;

use edge_boards::Machine;
use edge_vocabulary::Core;

use crate::system;

/// By the cores' numbers. It has one entry if they are all alike, which saves asking the system.
static KINDS: OnceLock<Vec<Core>> = OnceLock::new();

/// Reads the cores' identities, once. That allocates, so every pool does it when it is made.
pub(super) fn identify() {
    KINDS.get_or_init(|| {
        let machine = Machine::this();
        let mut kinds: Vec<_> = (0..machine.cores().max(1)).map(|core| machine.kind_of_core(core)).collect();
        if kinds.iter().all(|&kind| kind == kinds[0]) {
            kinds.truncate(1);
        }
        kinds
    });
}

pub(super) fn current() -> Core {
    match KINDS.get().map(Vec::as_slice) {
        Some(&[only]) => only,
        kinds => {
            kinds.zip(system::current_core()).and_then(|(kinds, core)| kinds.get(core).copied()).unwrap_or_default()
        }
    }
}
