//! Which cores issue their instructions in order.

use edge_vocabulary::Core;

const ARM: u64 = 0x41;
/// Their names in profiles, and their part numbers in `MIDR_EL1`, from Arm's reference manuals.
const IN_ORDER: [(&str, u64, Core); 5] = [
    ("Cortex-A35", 0xd04, Core::LoadsBetween),
    ("Cortex-A53", 0xd03, Core::LoadsBetween),
    ("Cortex-A55", 0xd05, Core::LoadsBeside),
    ("Cortex-A510", 0xd46, Core::LoadsBeside),
    ("Cortex-A520", 0xd80, Core::LoadsBeside),
];

#[cfg(feature = "profiles")]
pub(crate) fn named(name: &str) -> Core {
    IN_ORDER.iter().find(|(own, ..)| own.eq_ignore_ascii_case(name)).map_or(Core::OutOfOrder, |&(.., core)| core)
}

pub(crate) fn with_midr(midr: u64) -> Core {
    let found = IN_ORDER.iter().find(|&&(_, part, _)| midr >> 24 & 0xff == ARM && part == midr >> 4 & 0xfff);
    found.map_or(Core::OutOfOrder, |&(.., core)| core)
}
