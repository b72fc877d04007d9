#!/usr/bin/env bash
# Builds the checks that need a real GPU into a new folder. Its `run.sh` runs them, with no Rust or LLVM.
set -euo pipefail

if (($# < 1)) || [[ -e $1 ]]; then
  echo "usage: tests/gpu/pack.sh NEW_DIR [SEEDS...]    # the seeds of random graphs, by default 0..2000 1000000..1001000" >&2
  exit 2
fi
mkdir -p "$1"
folder=$(realpath "$1")
shift
(($#)) || set -- 0..2000 1000000..1001000
cd "$(dirname "$0")/../.."
cargo build -p gc -p gc-run -p gc-random
programs=${CARGO_TARGET_DIR:-target}/debug

strip -o "$folder/gc-run" "$programs/gc-run"
strip -o "$folder/gc-gpu-check" "$programs/gc-gpu-check"
cp tests/gpu/run.sh tests/conformance/floats/samples.py "$folder/"
for graph in every_f32 every_quotient samples sums; do
  "$programs/gc" build "tests/conformance/floats/$graph.ron" --target ptx -o "$folder/$graph"
done
mkdir "$folder/cases"
cp tests/conformance/{skeletons/*,sparse/{uneven_rows,every_type},tables/{group_tables_grow,join_many_to_many},regressions/bits_of_true_as_float}.ron "$folder/cases/"
"$programs/gc-random" matrix "$folder/matrix"
printf '%s\n' "$folder"/{cases,matrix}/*.ron | sed 's/\.ron$//' |
  xargs -d '\n' -P "$(nproc)" -I{} "$programs/gc" build {}.ron --target ptx -o {}
for graph in "$folder"/cases/scatter_*rows*.ron; do
  cp "$graph" "${graph%.ron}_sm_90.ron"
  "$programs/gc" build "$graph" --target ptx --arch sm_90 -o "${graph%.ron}_sm_90"
done
for seeds; do
  "$programs/gc-random" pack "$seeds" "$folder/random"
done
