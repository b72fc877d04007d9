#!/usr/bin/env bash
# Makes a release for this kind of machine in dist/: an archive of the programs and the C library, and two wheels.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/needs.sh

need_to_build
need_python
need_dlpack
links_what_llvm_uses() { echo 'int main() {}' | cc -x c - -o /dev/null -lstdc++ -lffi -lz -lzstd -lxml2; }
has_static_llvm() { [[ -n ${LLVM_SYS_221_PREFIX:-} || -e $(llvm-config-22 --libdir)/libPolly.a ]]; }
need libpolly-22-dev "all of LLVM 22's static libraries" has_static_llvm
need "g++ libffi-dev zlib1g-dev libzstd-dev libxml2-dev" "the libraries that LLVM uses" links_what_llvm_uses
install_missing
[[ -x .venv/bin/python ]] || python3 -m venv --clear .venv
.venv/bin/python -m pip install --quiet --disable-pip-version-check 'maturin[patchelf]>=1.9,<2'

.venv/bin/python -m maturin build --release --manifest-path runtime/python/Cargo.toml --out dist
cargo build --release --locked -p gc -p gc-run -p gcrun --no-default-features --features gc-run/command
# By itself, so that the features which DataFusion asks of Arrow stay out of the runtime.
cargo build --release --locked -p gc-sql

programs=${CARGO_TARGET_DIR:-target}/release
if ldd "$programs/gc" | grep LLVM; then
  echo "error: gc is linked with LLVM's shared library" >&2
  exit 1
fi

# Since it has to bundle libffi, maturin moves `gc` to this folder, and `gc` looks for `gc-sql` beside itself.
rm -rf target/wheel
install -D -t target/wheel/platlib/gc_compiler.scripts "$programs/gc-sql"
(cd compiler && PATH=$PWD/../.venv/bin:$PATH maturin build --release --out ../dist)
if [[ $(.venv/bin/python -m zipfile --list dist/gc_compiler-*.whl | grep -c 'gc_compiler.scripts/gc') != 2 ]]; then
  echo "error: in the compiler's wheel, gc-sql is not beside gc" >&2
  exit 1
fi

name=gc-$("$programs/gc" --version | cut -d ' ' -f 2)-$(uname -m)-linux
folder=dist/$name
rm -rf "$folder"
install -D -t "$folder/bin" "$programs"/{gc,gc-run,gc-sql}
install -D -t "$folder/lib" "$programs/libgcrun.so"
install -D -m 644 -t "$folder/include" runtime/c/include/gcrun.h
install -D -m 644 -t "$folder/include/dlpack" "$(echo '#include <dlpack/dlpack.h>' | cc -x c -M - | grep -o '[^ ]*/dlpack\.h')"
cp -R README.md LICENSE-* docs graphs std "$folder"

mkdir -p "$folder"/share/{bash-completion/completions,zsh/site-functions,fish/vendor_completions.d}
for place in bash:bash-completion/completions/% zsh:zsh/site-functions/_% fish:fish/vendor_completions.d/%.fish; do
  shell=${place%%:*} file=$folder/share/${place#*:}
  "$programs/gc" completions "$shell" >"${file/\%/gc}"
  "$programs/gc-run" --completions "$shell" >"${file/\%/gc-run}"
done

tar --create --gzip --owner 0 --group 0 --sort name --file "$folder.tar.gz" --directory dist "$name"
rm -r "$folder"
du -h dist/*
