//! Builds the math library that the crate embeds: the functions that scalar code can call, cut from
//! [libclc](https://libclc.llvm.org) (Apache-2.0 with LLVM exceptions), and `math.ll`, which replaces some of them.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs, io};

#[path = "src/toolchain/symbols.rs"]
mod symbols;

const OWN_FUNCTIONS: &str = include_str!("src/toolchain/math.ll");

/// Names libclc's bitcode where it is not in Debian's place.
const LIBCLC_VARIABLE: &str = "GC_LIBCLC";
const DEBIAN_LIBCLC: &str = "/usr/lib/clc/nvptx64--.bc";

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("LLVM 22 was not found. Install it (Debian: `apt install llvm-22-dev`), or set LLVM_SYS_221_PREFIX")]
    NoLlvm,
    #[error(
        "{0} was not found. Install libclc 22 (Debian: `apt install libclc-22`), \
         or set {LIBCLC_VARIABLE} to the path of its nvptx64--.bc"
    )]
    NoLibclc(PathBuf),
    #[error("{tool} failed: {message}")]
    Tool { tool: PathBuf, message: String },
    #[error(transparent)]
    Io(#[from] io::Error),
}

fn main() -> ExitCode {
    if let Err(error) = build_math() {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn build_math() -> Result<(), Error> {
    let libclc = PathBuf::from(env::var_os(LIBCLC_VARIABLE).unwrap_or(DEBIAN_LIBCLC.into()));
    println!("cargo::rerun-if-env-changed={LIBCLC_VARIABLE}");
    println!("cargo::rerun-if-changed={}", libclc.display());
    let llvm_config = env::var_os("DEP_LLVM_22_CONFIG_PATH").ok_or(Error::NoLlvm)?;
    let tools = PathBuf::from(run(Command::new(llvm_config).arg("--bindir"))?.trim());
    if !libclc.is_file() {
        return Err(Error::NoLibclc(libclc));
    }

    let symbols: Vec<_> = symbols::FUNCTIONS
        .iter()
        .flat_map(|&(name, arity)| [false, true].map(|double| symbols::mangle(name, double, arity)))
        .collect();
    let cut = run(Command::new(tools.join("llvm-extract"))
        .args(["-S", "--recursive", "--keep-const-init", "-o", "-"])
        .args(symbols.iter().map(|symbol| format!("--func={symbol}")))
        .arg(libclc))?;
    let mut text: String = cut.lines().filter_map(adapt).map(|line| line + "\n").collect();
    for symbol in symbols.iter().filter(|symbol| OWN_FUNCTIONS.contains(&format!("@{symbol}("))) {
        text = text.replace(&format!("@{symbol}("), &format!("@libclc.{symbol}("));
    }
    text += OWN_FUNCTIONS;

    let source = Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join("math.ll");
    fs::write(&source, text)?;
    run(Command::new(tools.join("llvm-as")).arg(&source).arg("-o").arg(source.with_extension("bc")))?;
    Ok(())
}

/// Rewrites a line of libclc's IR so that it means the same on every target, or drops it.
fn adapt(line: &str) -> Option<String> {
    if ["target ", "declare ", "!llvm.", "!opencl.", "@__CLC_SUBNORMAL"].iter().any(|start| line.starts_with(start)) {
        return None;
    }
    if line.starts_with("attributes ") {
        // The quoted attributes, which come last, belong to libclc's target.
        return Some(line.split_once('"').map_or(line.into(), |(portable, _)| format!("{portable}}}")));
    }
    // libclc converts floats that are out of range, and `sinh` and `cosh` index a table with the result.
    if let Some((result, conversion)) = line.split_once(" = fptosi ") {
        let (value, integer) = conversion.split_once(" to ").expect("a conversion names its type");
        return Some(format!("{result} = call {integer} @llvm.fptosi.sat({value})"));
    }
    let edits = [
        // A GPU's constant memory serves one address at a time, so tables are several times faster in global memory.
        ("addrspace(4)", "addrspace(1)"),
        ("= hidden ", "= internal "),
        ("@llvm.fmuladd.", "@llvm.fma."),
        ("fdiv arcp afn", "fdiv"),
    ];
    Some(edits.iter().fold(line.into(), |line, (old, new)| line.replace(old, new)))
}

fn run(command: &mut Command) -> Result<String, Error> {
    let tool = PathBuf::from(command.get_program());
    match command.output() {
        Ok(output) if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into()),
        Ok(output) => Err(Error::Tool { tool, message: String::from_utf8_lossy(&output.stderr).into() }),
        Err(error) => Err(Error::Tool { tool, message: error.to_string() }),
    }
}
