//! Lists the profiles in this folder, so that a new board needs a file and no code.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=.");
    let mut texts = Vec::new();
    let mut known = Vec::new();
    for entry in fs::read_dir(env::current_dir()?)? {
        let path = entry?.path();
        let name = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".toml"));
        let Some(name) = name.filter(|&name| name != "Cargo") else { continue };
        texts.push(format!("({name:?}, include_str!({path:?}))"));

        // The runtime has no TOML reader, so what it needs is taken out here.
        let profile: toml::Table =
            toml::from_str(&fs::read_to_string(&path)?).map_err(|cause| format!("{path:?}: {cause}"))?;
        let number = |key: &str| profile.get("cores")?.get(0)?.get(key)?.as_integer();
        let names = profile.get("compatible").and_then(toml::Value::as_array).into_iter().flatten();
        if let [Some(l1), Some(l2), Some(sharers @ 1..)] = ["l1_kib", "l2_kib", "l2_sharers"].map(number) {
            let caches = format!("Caches {{ l1: {}, l2: {} }}", l1 << 10, (l2 << 10) / sharers);
            known.extend(names.filter_map(toml::Value::as_str).map(|tree| format!("({name:?}, {tree:?}, {caches})")));
        }
    }
    for (file, mut entries) in [("profiles.rs", texts), ("known.rs", known)] {
        entries.sort();
        fs::write(Path::new(&env::var("OUT_DIR")?).join(file), format!("&[{}]", entries.join(", ")))?;
    }
    Ok(())
}
