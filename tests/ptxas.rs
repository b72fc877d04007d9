//! NVIDIA's assembler accepts the PTX of every program and skeleton, and keeps its values in registers.
//!
//! `ptxas` is the one that `PTXAS` names, or that `scripts/test.sh` has installed. Without one the tests are ignored.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use gc::Options;
use gc_tests::{files, name_of, programs, root, skeletons};
use libtest_mimic::{Arguments, Failed, Trial};

/// The most stack that one function may have. A limit on registers may spill a few values; a tile that falls out of them
/// takes several hundred bytes.
const MOST_LOCAL_BYTES: u32 = 128;

fn main() -> ExitCode {
    let installed = || files(root(), ".venv/lib/*/site-packages/nvidia/cuda_nvcc/bin/ptxas").pop();
    let ptxas = env::var_os("PTXAS").map(PathBuf::from).or_else(installed);
    let mut trials = Vec::new();
    for path in [programs(), skeletons()].concat() {
        for arch in [80, 90] {
            let name = format!("sm_{arch}/{}", name_of(&path));
            let (program, path) = (ptxas.clone().unwrap_or("ptxas".into()), path.clone());
            trials.push(Trial::test(name, move || assemble(&program, &path, arch)).with_ignored_flag(ptxas.is_none()));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn assemble(ptxas: &Path, graph: &Path, arch: u32) -> Result<(), Failed> {
    let artifact = gc::build(graph, &Options { ptx: Some(arch), cpu: false, ..Options::default() })?;
    let (target, text) = artifact.ptx().expect("it was asked for");
    let folder = tempfile::tempdir()?;
    let (source, object) = (folder.path().join("graph.ptx"), folder.path().join("graph.cubin"));
    fs::write(&source, text)?;
    let output = Command::new(ptxas).args(["-v", "--gpu-name", &target.arch, "-o"]).args([object, source]).output()?;
    let report = String::from_utf8_lossy(&output.stderr);

    // Each function has a line like "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads".
    let lines: Vec<_> = report.lines().filter(|line| line.contains("bytes stack frame")).collect();
    let mut local_bytes = lines.iter().filter_map(|line| line.split_whitespace().next()?.parse().ok());
    let entries = target.program.kernels.iter().filter(|kernel| kernel.same_as.is_none()).count();
    if !output.status.success() || lines.len() < entries {
        Err(format!("ptxas did not assemble every kernel:\n{report}").into())
    } else if local_bytes.any(|bytes: u32| bytes > MOST_LOCAL_BYTES) {
        Err(format!("more than {MOST_LOCAL_BYTES} bytes of local memory:\n{report}").into())
    } else {
        Ok(())
    }
}
