//! Which cores issue their instructions in order.

use edge_vocabulary::Core;

const ARM: u64 = 0x41;
/// Their names in profiles, and their part numbers in `MIDR_EL1`, from Arm's reference manuals.
const IN_ORDER: [(&str, u64); 5] = [
    ("Cortex-A35", 0xd04),
    ("Cortex-A53", 0xd03),
    ("Cortex-A55", 0xd05),
    ("Cortex-A510", 0xd46),
    ("Cortex-A520", 0xd80),
];

fn kind(is_in_order: bool) -> Core {
    if is_in_order { Core::InOrder } else { Core::OutOfOrder }
}

#[cfg(feature = "profiles")]
pub(crate) fn named(name: &str) -> Core {
    kind(IN_ORDER.iter().any(|(own, _)| own.eq_ignore_ascii_case(name)))
}

pub(crate) fn with_midr(midr: u64) -> Core {
    kind(midr >> 24 & 0xff == ARM && IN_ORDER.iter().any(|&(_, part)| part == midr >> 4 & 0xfff))
}
