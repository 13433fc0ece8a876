//! The cores and caches of the running machine, as Linux describes them.

use std::fs;
use std::path::{Path, PathBuf};

use edge_vocabulary::{Caches, Core};

use crate::cores;

/// Each built-in board, one of its names in a device tree, and its main cores' caches.
const KNOWN: &[(&str, &str, Caches)] = include!(concat!(env!("OUT_DIR"), "/known.rs"));

pub struct Machine {
    pub(crate) root: PathBuf,
}

impl Machine {
    pub fn this() -> Self {
        Self { root: "/".into() }
    }

    pub(crate) fn core(&self, core: usize) -> PathBuf {
        self.root.join(format!("sys/devices/system/cpu/cpu{core}"))
    }

    fn known(&self) -> Option<&'static (&'static str, &'static str, Caches)> {
        let names = read(&self.root.join("proc/device-tree/compatible"))?;
        names.split('\0').find_map(|name| KNOWN.iter().find(|&&(_, own, _)| own == name))
    }

    /// The built-in board that this is, if it is one.
    pub fn board(&self) -> Option<&'static str> {
        self.known().map(|&(name, ..)| name)
    }

    /// Those of `cores` that are not little. Prime and middle clusters both count as big.
    pub fn big_cores(&self, cores: &[usize]) -> Vec<usize> {
        let capacity = |core: usize| read(&self.core(core).join("cpu_capacity")).and_then(|text| text.parse().ok());
        let capacities: Vec<usize> = cores.iter().map(|&core| capacity(core).unwrap_or(1024)).collect();
        let highest = capacities.iter().copied().max().unwrap_or(0);
        cores
            .iter()
            .zip(capacities)
            .filter(|&(_, capacity)| 3 * capacity >= 2 * highest)
            .map(|(&core, _)| core)
            .collect()
    }

    /// How many there may be, those that are offline or closed to this process too.
    pub fn cores(&self) -> usize {
        let listed = read(&self.root.join("sys/devices/system/cpu/possible"));
        listed
            .and_then(|text| text.rsplit(['-', ',']).next()?.parse::<u16>().ok())
            .map_or(0, |last| usize::from(last) + 1)
    }

    pub fn kind_of_core(&self, core: usize) -> Core {
        let text = read(&self.core(core).join("regs/identification/midr_el1"));
        let midr = text.and_then(|text| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok());
        midr.map_or_else(Core::default, cores::with_midr)
    }

    /// The caches of one core, with its share of an L2 that several use. Old kernels list none, so the
    /// board's profile, or else typical sizes, stand in.
    pub fn caches(&self, core: usize) -> Caches {
        let mut caches = self.known().map_or_else(Caches::default, |&(.., caches)| caches);
        for index in 0..4 {
            let field = |name: &str| read(&self.core(core).join(format!("cache/index{index}/{name}")));
            let size = field("size").and_then(|text| text.strip_suffix('K')?.parse::<usize>().ok());
            let Some(bytes) = size.filter(|&size| size > 0).map(|size| size << 10) else { continue };
            let sharers: u32 = field("shared_cpu_map")
                .map_or(1, |mask| mask.chars().filter_map(|digit| digit.to_digit(16)).map(u32::count_ones).sum());
            match (field("level").as_deref(), field("type").as_deref()) {
                (Some("1"), Some("Data")) => caches.l1 = bytes,
                (Some("2"), _) => caches.l2 = bytes / sharers.max(1) as usize,
                _ => {}
            }
        }
        caches
    }
}

pub(crate) fn read(path: &Path) -> Option<String> {
    fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// Names that start with `cpu` are in the folder of the cores.
    pub fn machine(files: &[(&str, &str)]) -> (tempfile::TempDir, Machine) {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path =
                folder.path().join(if name.starts_with("cpu") { "sys/devices/system/cpu" } else { "" }).join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let machine = Machine { root: folder.path().into() };
        (folder, machine)
    }

    #[test]
    fn little_cores_are_left_out_unless_they_are_all_there_is() {
        let (_folder, machine) =
            machine(&[("cpu0/cpu_capacity", "414"), ("cpu1/cpu_capacity", "1002"), ("cpu2/cpu_capacity", "1024")]);
        assert_eq!(machine.big_cores(&[0, 1, 2]), [1, 2]);
        assert_eq!(machine.big_cores(&[0]), [0]);
    }

    #[test]
    fn the_device_tree_names_the_board_whose_caches_then_stand_in() {
        let (_folder, tx2) = machine(&[("proc/device-tree/compatible", "nvidia,quill\0nvidia,tegra186\0")]);
        assert_eq!((tx2.board(), tx2.caches(0)), (Some("jetson-tx2"), Caches { l1: 32 << 10, l2: 512 << 10 }));
        let (_folder, orin) = machine(&[("proc/device-tree/compatible", "nvidia,p3768-0000\0nvidia,tegra234\0")]);
        assert_eq!((orin.board(), orin.caches(0)), (Some("jetson-orin"), Caches { l1: 64 << 10, l2: 256 << 10 }));
        let (_folder, other) = machine(&[("proc/device-tree/compatible", "allwinner,sun50i-h6\0")]);
        assert_eq!((other.board(), other.caches(0)), (None, Caches::default()));
    }

    #[test]
    fn a_core_is_known_by_its_part_number() {
        let (_folder, machine) = machine(&[
            ("cpu0/regs/identification/midr_el1", "0x00000000412fd050"),
            ("cpu1/regs/identification/midr_el1", "0x00000000414fd0b0"),
        ]);
        assert_eq!(
            [0, 1, 2].map(|core| machine.kind_of_core(core)),
            [Core::LoadsBeside, Core::OutOfOrder, Core::OutOfOrder]
        );
    }

    #[test]
    fn a_shared_l2_is_divided_and_missing_caches_get_defaults() {
        let (_folder, machine) = machine(&[
            ("cpu0/cache/index0/level", "1"),
            ("cpu0/cache/index0/type", "Data"),
            ("cpu0/cache/index0/size", "64K"),
            ("cpu0/cache/index2/level", "2"),
            ("cpu0/cache/index2/size", "1024K"),
            ("cpu0/cache/index2/shared_cpu_map", "00,0f"),
        ]);
        assert_eq!(machine.caches(0), Caches { l1: 64 << 10, l2: 256 << 10 });
        assert_eq!(machine.caches(1), Caches::default());
    }
}
