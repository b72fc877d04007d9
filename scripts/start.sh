#!/usr/bin/env bash
# Installs what is missing, builds gc and gc-run, and runs an example on the GPU, or else on the CPU.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/needs.sh

need_to_build
install_missing
cargo build --release --locked -p gc -p gc-run

programs=${CARGO_TARGET_DIR:-target}/release
show_and_run() {
  echo "\$ $*"
  "$@"
}
show_and_run "$programs/gc" build graphs/dot.ron
show_and_run "$programs/gc-run" build/dot
echo "Both programs are in $programs. Graphviz also ships a \`gc\`, so mind which comes first in PATH."
