#!/usr/bin/env bash
# Makes the artifacts and output files in a version's folder: `make.sh 2`. Run it once, before that version is released.
# From then on they stand for what users have on their disks, and a build that cannot read them is what is wrong.
set -euo pipefail
cd "$(dirname "$0")/$1"
gc=${GC:-../../../target/debug/gc}

for kind in dense table sparse streamed; do
  [[ $kind == streamed ]] && stream=(--stream rows) || stream=()
  "$gc" build $kind/graph.ron -o $kind/artifact "${stream[@]}"
  "$gc" run $kind/graph.ron --inputs $kind --device interpreter --json >$kind/gives.json
done

mapfile -t arguments < <(python3 -c '
import json, sys
for name, value in json.load(sys.stdin).items():
    print(f"{name}={json.dumps(value)}")' <files/gives.json)
for file in numbers.{json,csv,tsv,mtx} bytes.bin image.png matrix.{mtx,mtx.gz} waves.{json,mtx} \
  table.{json,jsonl,csv,csv.zst,tsv,tbl,arrow,arrows}; do
  arguments+=(--save "${file%%.*}=files/saved/$file")
done
"$gc" run files/graph.ron --device interpreter -o files/folder "${arguments[@]}" >/dev/null
