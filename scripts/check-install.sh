#!/usr/bin/env bash
# Installs the last commit in each way that docs/install.md and docs/rust.md show, outside the checkout, and runs the dot
# product with each. It takes the release that scripts/release.sh has left in dist/, and several builds' time.
set -euo pipefail
cd "$(dirname "$0")/.."

root=$PWD
export REPOSITORY=file://$root CARGO_TARGET_DIR
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp dist/* "$work"
cp -R graphs "$work"
cd "$work"

# block PAGE LANGUAGE N: the page's Nth block in that language.
block() {
  awk -v fence="\`\`\`$2" -v wanted="$3" '/^```/ { inside = $0 == fence && ++seen == wanted; next } inside' "$root/docs/$1"
}

# check NAME: runs the script on standard input, whose last line of output must have the dot product.
check() {
  local output
  output=$(bash -euo pipefail -c "$(cat)")
  if ! tail -n 1 <<<"$output" | grep -w 32; then
    echo "error: $1 gave: $output" >&2
    exit 1
  fi
  echo "ok: $1"
}

block install.md sh 1 | check "the archive"
block c.md c 1 >dot.c
{ block install.md sh 1 && block c.md sh 1; } | check "the archive's C library"
{ echo 'python3 -m venv wheel; . wheel/bin/activate' && block install.md sh 2; } | check "the wheel"
{ echo 'python3 -m venv both; . both/bin/activate; export GC_CACHE=cache' && block install.md sh 3; } | check "both wheels"
{ echo 'python3 -m venv source; . source/bin/activate' && block install.md sh 5; } | check "pip install from git"
{
  echo "export CARGO_INSTALL_ROOT=$work/cargo PATH=$work/cargo/bin:\$PATH"
  block install.md sh 4 | sed 's/cargo install/& --debug/'
  echo 'gc build graphs/dot.ron && gc-run build/dot'
} | check "cargo install from git"

mkdir src
block rust.md toml 1 | sed "s|REPOSITORY|$REPOSITORY|" >Cargo.toml
block rust.md rust 1 >build.rs
block rust.md rust 2 >src/main.rs
check "a crate with a build script" <<<'cargo run --quiet'
