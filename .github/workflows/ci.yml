name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

env:
  # A later release may add lints, which are errors here.
  RUSTUP_TOOLCHAIN: 1.95.0

jobs:
  check:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --component clippy,rustfmt --target aarch64-unknown-linux-gnu
      - run: .ci/run
        env:
          # The ARM runner has no browser, and the other checks the report.
          NO_BROWSER: ${{ endsWith(matrix.runner, '-arm') && '1' || '' }}

  archives:
    if: startsWith(github.ref, 'refs/tags/')
    needs: check
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --component clippy,rustfmt --target aarch64-unknown-linux-gnu
      - run: pip install --break-system-packages ziglang==0.14.1 cargo-zigbuild maturin
      - run: |
          for profile in boards/[a-z]*.toml; do
            cross/build "$profile" --with zig --deb
          done
          cross/build raspberry-pi-4 --with zig --wheel
      - run: gh release create "$GITHUB_REF_NAME" --generate-notes target/dist/*.tar.gz target/dist/*.deb target/dist/*.whl
        env:
          GH_TOKEN: ${{ github.token }}
