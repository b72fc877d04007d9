#!/usr/bin/env bash
# Runs what `pack.sh` left beside this file on the first GPU. Needs Python 3.11, and `compute-sanitizer` on the PATH.
# usage: run.sh [matrix] [random] [floats] [memcheck] [racecheck] [initcheck] [synccheck]    # by default all
set -euo pipefail
shopt -s extglob
cd "$(dirname "$0")"
jobs=${JOBS:-$(nproc)} status=0

# Shares out the artifacts on standard input among processes of a command. Logs their lines, and counts them.
share() {
  mapfile -t all
  printf '%s\n' "${all[@]}" | xargs -P "$jobs" -n $((${#all[@]} / jobs + 1)) "$@" 2>&1 | tee -a "$check.log" |
    sed -E '/FAILED/!s/^[^ ]+: //' | sort | uniq -c
}

(($#)) || set -- matrix random floats memcheck racecheck initcheck synccheck
for check; do
  echo "== $check"
  case $check in
    matrix)
      # This fills the driver's cache from all cores.
      printf '%s\n' matrix/*/ | share ./gc-gpu-check load
      # The interpreter takes longest over tuples, so those start first.
      ./gc-gpu-check matrix --jobs "$jobs" matrix/*_{affine,pairs}/ matrix/!(*_affine|*_pairs)/
      ;;
    random) printf '%s\n' random/* | share ./gc-gpu-check random ;;
    floats)
      ./gc-run every_f32 step=1 --device gpu --json | awk '1; !/"within": true/ { exit 1 }'
      ./gc-run every_quotient step=1 --device gpu --json | awk '1; !/"wrong": 0/ { exit 1 }'
      python3 samples.py 20000 ./gc-run samples --device gpu
      ./gc-gpu-check repeat sums
      ;;
    *)
      sanitizer=(compute-sanitizer --tool "$check" --error-exitcode 1 ./gc-gpu-check)
      printf '%s\n' cases/*/ | share "${sanitizer[@]}" cases || status=1
      printf '%s\n' random/*0 | share "${sanitizer[@]}" random --runs 3 || status=1
      ;;
  esac
done
exit $status
