//! Board profiles: one TOML file each.

use std::num::NonZeroU32;
use std::path::Path;

use edge_vocabulary::{Caches, Processor};
use serde::Deserialize;

use crate::{Cuda, KernelSet, Target, cores};

/// Names and texts.
const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/profiles.rs"));

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Board {
    pub description: String,
    /// Its chip's names in a device tree.
    #[serde(default)]
    pub compatible: Vec<String>,
    /// What every core has beyond ARMv8.0.
    pub features: Vec<Feature>,
    /// For `cross/build`: the core's name in Rust, the features that this name wrongly implies, and the oldest glibc.
    pub target_cpu: Option<String>,
    #[serde(default)]
    pub lacks: Vec<String>,
    pub glibc: Option<String>,
    pub page_kib: Option<u32>,
    /// The main ones first.
    #[serde(default)]
    pub cores: Vec<Cores>,
    pub gpu: Option<Gpu>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cores {
    pub name: String,
    pub count: u32,
    pub l1_kib: u32,
    pub l2_kib: u32,
    pub l2_sharers: NonZeroU32,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Gpu {
    pub architecture: u32,
    pub multiprocessors: u32,
    /// The default first.
    pub jetpacks: Vec<JetPack>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JetPack {
    pub version: String,
    /// Major and minor.
    pub cuda: [u8; 2],
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Feature {
    Fp16,
    Dotprod,
    I8mm,
}

impl Board {
    pub fn names() -> impl Iterator<Item = &'static str> {
        BUILT_IN.iter().map(|&(name, _)| name)
    }

    /// A built-in board by name, or the user's own from the path of a `.toml` file.
    pub fn find(name: &str) -> Result<Self, String> {
        let text = match BUILT_IN.iter().find(|&&(own, _)| own == name) {
            Some(&(_, text)) => text.to_owned(),
            None if Path::new(name).extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) => {
                std::fs::read_to_string(name).map_err(|cause| format!("cannot read {name:?}: {cause}"))?
            }
            None => {
                let names = Self::names().collect::<Vec<_>>().join(", ");
                return Err(format!("there is no board {name:?}\nhelp: choose from {names}, or name a .toml file"));
            }
        };
        toml::from_str(&text)
            .map_err(|cause| format!("the profile {name:?} is invalid: {}", cause.to_string().trim_end()))
    }

    pub fn target(&self) -> Target {
        let ladder = [Feature::Fp16, Feature::Dotprod, Feature::I8mm];
        let steps = ladder.iter().take_while(|feature| self.features.contains(feature)).count();
        let kernels = [KernelSet::Neon, KernelSet::NeonFp16, KernelSet::NeonDotprod, KernelSet::NeonI8mm][steps];
        let Some(main) = self.cores.first() else { return Target::cpu(kernels) };
        let caches = Caches {
            l1: (main.l1_kib as usize) << 10,
            l2: ((main.l2_kib as usize) << 10) / main.l2_sharers.get() as usize,
        };
        Target { processor: Processor { kernels, core: cores::named(&main.name), caches }, cuda: None }
    }

    /// Its GPU under a JetPack, by default the first that the profile lists. `6.2` counts as `6` unless it is listed.
    pub fn cuda(&self, jetpack: Option<&str>) -> Result<Cuda, String> {
        let gpu = self.gpu.as_ref().ok_or("the board has no CUDA GPU\nhelp: use --device cpu")?;
        let find = |version: &str| gpu.jetpacks.iter().find(|own| own.version == version);
        let found =
            jetpack.map_or(gpu.jetpacks.first(), |version| find(version).or_else(|| find(version.split('.').next()?)));
        let JetPack { cuda: [major, minor], .. } = *found.ok_or_else(|| {
            let versions: Vec<_> = gpu.jetpacks.iter().map(|own| &*own.version).collect();
            format!(
                "the board has no JetPack {:?}\nhelp: choose from {}",
                jetpack.unwrap_or_default(),
                versions.join(", ")
            )
        })?;
        let gpu = edge_kernels_cuda::Gpu { architecture: gpu.architecture, multiprocessors: gpu.multiprocessors };
        Ok(Cuda { gpu, version: 1000 * u32::from(major) + 10 * u32::from(minor) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_profile_is_valid() {
        assert!(Board::names().all(|name| Board::find(name).is_ok()));
        assert_eq!(Board::find("raspberry-pi-5").unwrap().target().processor.kernels, KernelSet::NeonDotprod);
        assert_eq!(Board::find("jetson-tx2").unwrap().target().processor.kernels, KernelSet::Neon);
        let Processor { core, caches, .. } = Board::find("raspberry-pi-3").unwrap().target().processor;
        assert_eq!((core, caches), (edge_vocabulary::Core::LoadsBetween, Caches { l1: 32 << 10, l2: 128 << 10 }));
    }

    #[test]
    fn a_mistake_is_named_by_key_and_line() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("mine.toml");
        std::fs::write(&path, "\u{feff}description = \"Mine\"\r\nfaetures = []\r\n").unwrap();
        let message = Board::find(path.to_str().unwrap()).unwrap_err();
        assert!(message.contains("line 2") && message.contains("faetures"), "{message}");
    }
}
