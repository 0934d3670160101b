name: Prepare
description: Installs what ./dev cannot install without root.

runs:
  using: composite
  steps:
    - uses: mamba-org/setup-micromamba@v2
      with:
        init-shell: none
    - shell: bash
      run: |
        sudo apt-get update
        sudo apt-get install --yes --no-install-recommends \
          default-jdk-headless dpkg-dev g++ libssl-dev make maven pkg-config python3-venv zlib1g-dev
        rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
        rustup toolchain install "$rust" --profile minimal --component clippy,rustfmt
        rustup default "$rust"
