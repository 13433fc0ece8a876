//! Lists the profiles in this folder, so that a new board needs a file and no code.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=.");
    let mut entries = Vec::new();
    for entry in fs::read_dir(env::current_dir()?)? {
        let path = entry?.path();
        let name = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".toml"));
        if let Some(name) = name.filter(|&name| name != "Cargo") {
            entries.push(format!("({name:?}, include_str!({path:?}))"));
        }
    }
    entries.sort();
    let folder = env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?;
    fs::write(Path::new(&folder).join("profiles.rs"), format!("&[{}]", entries.join(", ")))
}
