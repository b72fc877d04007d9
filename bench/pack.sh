#!/usr/bin/env bash
# Packs gc-run and the artifacts of the benchmark into a folder, for a GPU machine with no Rust or LLVM.
set -euo pipefail
shopt -s nullglob

usage() {
  echo "usage: bench/pack.sh DIR [--tpch] [--sql] [--cpu] [--python] [--fused-only] [--arch sm_NN]" >&2
  exit 2
}

folder='' tpch=false sql=false python=false unfused=true target=ptx arch=()
while (($#)); do
  case $1 in
    --tpch) tpch=true ;;
    --sql) tpch=true sql=true ;;
    --python) python=true ;;
    --fused-only) unfused=false ;;
    --cpu) target=ptx,cpu ;;
    --arch) (($# > 1)) || usage; arch=(--arch "$2"); shift ;;
    -*) usage ;;
    *) [[ -z $folder ]] || usage; folder=$1 ;;
  esac
  shift
done
[[ -n $folder ]] || usage

mkdir -p "$folder"
folder=$(realpath "$folder")
if [[ -n $(ls -A "$folder") && ! (-f $folder/gc-run && -d $folder/fused) ]]; then
  echo "error: $folder holds other files; name a new folder, or one that this script made" >&2
  exit 1
fi

cd "$(dirname "$0")/.."
packages=(-p gc -p gc-run)
if $python; then packages+=(-p gc-python); fi
cargo build --release "${packages[@]}"
programs=${CARGO_TARGET_DIR:-target}/release

rm -rf "$folder"/{fused,unfused,tpch,python}
mkdir "$folder"/{fused,unfused}
cp "$programs/gc-run" "$folder/"
if $python; then
  mkdir -p "$folder/python/gc_run"
  cp runtime/python/gc_run/*.py "$folder/python/gc_run/"
  cp "$programs/libgc_python.so" "$folder/python/gc_run/_native.abi3.so"
fi

# What fails to build is reported, and the rest is still packed.
status=0
for graph in bench/graphs/{,*/}*.ron; do
  workload=$(basename "$graph" .ron)
  build=("$programs/gc" build "$graph" --target "$target" "${arch[@]}")
  "${build[@]}" -o "$folder/fused/$workload" || status=1
  if $unfused; then "${build[@]}" -o "$folder/unfused/$workload" --no-fuse || status=1; fi
done
if $tpch; then
  mkdir "$folder/tpch"
  basename -s .ron graphs/tpch/*.ron | xargs -P "$(nproc)" -I{} \
    "$programs/gc" build "graphs/tpch/{}.ron" --target "$target" "${arch[@]}" -o "$folder/tpch/{}" || status=1
  crate=$(cargo metadata --format-version 1 --filter-platform host-tuple | grep -o '[^"]*/tpchgen-[^"/]*/Cargo.toml')
  cp "$(dirname "$crate")/src/q_and_a/answers_sf1.rs" "$folder/tpch/"
fi
if $sql; then
  cargo build --workspace --bin gc-sql
  bench/tpch_sql.sh "$folder/tpch" "${CARGO_TARGET_DIR:-target}/debug/gc-sql" "$programs/gc" --target "$target" "${arch[@]}" || status=1
fi
du -sh "$folder"
exit $status
