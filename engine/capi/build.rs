//! Names the shared library, so that a program records that name and not the path it was linked with.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libedge.so");
    }
}
