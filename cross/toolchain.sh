# shellcheck shell=bash
# Source this to put a Rust toolchain that can build for AArch64 first on PATH: your own if it has that target, and
# otherwise conda-forge's, which micromamba installs once under ~/.cache/edge-run.
if [[ ! -d $(rustc --print target-libdir --target aarch64-unknown-linux-gnu 2>/dev/null) ]]; then
    edge_host=$(uname -m)-unknown-linux-gnu
    edge_rust=${XDG_CACHE_HOME:-$HOME/.cache}/edge-run/rust/toolchains/1.94.0-$edge_host
    if [[ ! -d $edge_rust/lib/rustlib/aarch64-unknown-linux-gnu ]]; then
        if ! command -v micromamba >/dev/null; then
            echo "error: Rust's AArch64 target is not installed" >&2
            echo "help: run 'rustup target add aarch64-unknown-linux-gnu', or install micromamba" >&2
            return 1
        fi
        micromamba create --yes --quiet --no-deps --channel conda-forge --prefix "$edge_rust" \
            rust=1.94.0 "rust-std-$edge_host=1.94.0" rust-std-aarch64-unknown-linux-gnu=1.94.0 >&2
    fi
    export PATH=$edge_rust/bin:$PATH
fi
