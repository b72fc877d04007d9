#!/usr/bin/env bash
# Installs what is missing, and runs every lint and every test.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/needs.sh

need_to_build
need_python
need_dlpack
install_missing
cargo fmt --version >/dev/null 2>&1 || rustup component add rustfmt
cargo clippy --version >/dev/null 2>&1 || rustup component add clippy
[[ -x .venv/bin/pip ]] || python3 -m venv --clear .venv
.venv/bin/python -m pip install --quiet --disable-pip-version-check --no-compile -r scripts/requirements.txt

# With PTXAS set, the tests that need it fail rather than being skipped.
PTXAS=$(realpath .venv/lib/python*/site-packages/nvidia/cuda_nvcc/bin/ptxas)
export PTXAS

set -x
cargo fmt --all --check
rustfmt --edition 2024 --check fuzz/targets/*.rs
.venv/bin/ruff format --check bench fuzz tests runtime/python
.venv/bin/ruff check bench fuzz tests runtime/python
MYPYPATH=runtime/python .venv/bin/mypy bench fuzz/seed.py
.venv/bin/mypy tests/conformance
.venv/bin/mypy runtime/python/gc_run
cargo clippy --locked --workspace --all-targets -- -D warnings
scripts/check-windows.sh
cargo test --locked --workspace --no-fail-fast
scripts/test-python.sh
"${CARGO_TARGET_DIR:-target}/debug/gc" fmt --check graphs std
