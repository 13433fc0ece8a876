//! Sets the flag for this crate alone: in `RUSTFLAGS` it would rebuild every kernel.

fn main() {
    println!("cargo::rustc-cfg=loom");
}
