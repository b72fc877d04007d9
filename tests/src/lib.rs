//! What the end-to-end tests share.

mod examples;
mod streams;

use std::path::{Path, PathBuf};

pub use examples::{examples, noise};
pub use gc::testing::{Case, Expected, Run, json, layouts};
pub use streams::{Cuts, run_streamed, splits};

/// The repository's top folder.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the package is in the workspace")
}

/// The files under a folder that match a glob pattern, in order of name.
pub fn files(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let pattern = format!("{}/{pattern}", glob::Pattern::escape(&folder.to_string_lossy()));
    glob::glob(&pattern).expect("the pattern is valid").map(|path| path.expect("the folder can be read")).collect()
}

/// The examples and the benchmark's graphs.
pub fn programs() -> Vec<PathBuf> {
    [files(root(), "graphs/*.ron"), files(root(), "bench/graphs/*.ron")].concat()
}

/// Small graphs that between them use every kind of kernel.
pub fn skeletons() -> Vec<PathBuf> {
    files(root(), "tests/skeletons/*.ron")
}

/// What tests call a graph: `bench/graphs/dot`.
pub fn name_of(path: &Path) -> String {
    path.strip_prefix(root()).unwrap_or(path).with_extension("").display().to_string()
}

/// The assembler that `PTXAS` names, or that `scripts/test.sh` has installed.
pub fn ptxas() -> Option<PathBuf> {
    let installed = || files(root(), ".venv/lib/*/site-packages/nvidia/cuda_nvcc/bin/ptxas").pop();
    std::env::var_os("PTXAS").map(PathBuf::from).or_else(installed)
}
