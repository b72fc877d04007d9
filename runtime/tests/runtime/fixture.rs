//! Programs from `xs: i64[n]` and `k: i64 = 1` to `ys: i64[_]`, and the means to run them.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use gc_plan::*;
use tempfile::TempDir;

pub const N: Register = Register(0);
pub const K: Register = Register(1);
pub const R: Register = Register(2);
pub const XS: BufferId = BufferId(0);
pub const YS: BufferId = BufferId(1);
pub const TEMP: BufferId = BufferId(2);
pub const TWICE: KernelId = KernelId(0);
pub const READBACK: KernelId = KernelId(3);

/// Builds a C file of this folder as a shared library.
pub fn compile(source: &str) -> Vec<u8> {
    let folder = TempDir::new().unwrap();
    let (source, library) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/runtime").join(source), folder.path().join("out"));
    assert!(
        Command::new("cc")
            .args(["-shared", "-fPIC", "-O1", "-o"])
            .arg(&library)
            .arg(source)
            .status()
            .unwrap()
            .success()
    );
    fs::read(library).unwrap()
}

pub static KERNELS: LazyLock<Vec<u8>> = LazyLock::new(|| compile("kernels.c"));

pub fn signature() -> Signature {
    let element = || Element::Scalar(Scalar::I64);
    let input = |name: &str, extents, default| Input {
        name: name.into(),
        element: element(),
        digits: Vec::new(),
        extents,
        default,
    };
    Signature {
        sizes: vec!["n".into()],
        inputs: vec![
            input("xs", vec![Extent { size: Some(0), plus: 0 }], None),
            input("k", vec![], Some(Value::scalar(Scalar::I64, 1))),
        ],
        outputs: vec![Output { name: "ys".into(), element: element(), rank: 1 }],
    }
}

/// After `run`, `ys` is the first `N` elements of `YS`.
pub fn program(run: Vec<Step>) -> HostProgram {
    let text = |text: &str| FaultPart::Text(text.into());
    let kernel = |name: &str, parameters| Kernel {
        name: name.into(),
        same_as: None,
        parameters,
        threads: 1024,
        shared_bytes: 64 << 10,
    };
    HostProgram {
        registers: 3,
        buffers: ["xs", "ys", "temp"].map(|name| Buffer { name: name.into(), element: Scalar::I64 }).into(),
        kernels: vec![kernel("twice", 4), kernel("chain", 1), kernel("plus", 4), kernel("readback", 3)],
        faults: vec![
            Fault(vec![text("element "), FaultPart::Unsigned, text(" is "), FaultPart::Signed]),
            Fault(vec![text("k is "), FaultPart::Signed]),
        ],
        sizes: vec![N],
        inputs: vec![vec![Some(Storage::Buffer(XS))], vec![Some(Storage::Register(K))]],
        outputs: vec![OutputStorage { shape: vec![Expr::Get(N)], leaves: vec![Storage::Buffer(YS)] }],
        run,
        ..HostProgram::default()
    }
}

pub fn alloc(buffer: BufferId, len: Register) -> Step {
    Step::Alloc { buffer, len: Expr::Get(len) }
}

pub fn rebind(to: BufferId, from: BufferId) -> Step {
    Step::Rebind(vec![(Storage::Buffer(to), Storage::Buffer(from))])
}

pub fn twice(from: BufferId, to: BufferId) -> Step {
    Step::Launch {
        kernel: TWICE,
        blocks: Expr::Resident(TWICE).apply(Operator::Min, Expr::Get(N)),
        arguments: vec![Argument::Buffer(from), Argument::Buffer(to), Argument::Value(Expr::Get(N)), Argument::Control],
        traffic: vec![(from, Expr::Get(N)), (to, Expr::Get(N))],
    }
}

pub fn chain(blocks: Expr) -> Step {
    Step::Launch { kernel: KernelId(1), blocks, arguments: vec![Argument::Buffer(YS)], traffic: vec![] }
}

/// A round that adds `amount` to each element of `YS`, in another buffer.
pub fn plus(amount: Expr, blocks: Expr) -> Vec<Step> {
    let arguments =
        vec![Argument::Buffer(YS), Argument::Buffer(TEMP), Argument::Value(Expr::Get(N)), Argument::Value(amount)];
    vec![alloc(TEMP, N), Step::Launch { kernel: KernelId(2), blocks, arguments, traffic: vec![] }, rebind(YS, TEMP)]
}

pub fn add(register: Register, amount: i64) -> Step {
    Step::Let(register, Expr::Get(register).apply(Operator::Add, amount))
}

/// Runs `body` `k` times.
pub fn repeat(mut body: Vec<Step>) -> Step {
    body.push(add(K, -1));
    Step::Loop { condition: Expr::Get(K), body }
}

/// Doubles `xs` `k` times.
pub fn doubling() -> Vec<Step> {
    vec![rebind(YS, XS), repeat(vec![alloc(TEMP, N), twice(YS, TEMP), rebind(YS, TEMP)])]
}

pub fn triple() -> String {
    format!("{ARCH}-unknown-{OS}-gnu")
}

pub fn artifact(run: Vec<Step>) -> Artifact {
    let mut artifact = Artifact::new("test", signature());
    artifact.set_ptx("// ptx".into(), "sm_80", (7, 8), program(run.clone()));
    artifact.set_cpu(KERNELS.clone(), &triple(), Vec::new(), program(run));
    artifact
}

/// A folder with an artifact in it, where `gc-run` is called.
pub struct Workspace(TempDir);

pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Workspace {
    pub fn new(artifact: &Artifact) -> Self {
        let workspace = Self(TempDir::new().unwrap());
        artifact.save(&workspace.path("build")).unwrap();
        workspace
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A `libcuda.so.1` in the folder is the driver, and no real GPU is seen.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gc-run"));
        command.args(arguments.split_whitespace()).current_dir(&self.0);
        command.env("LD_LIBRARY_PATH", self.0.path()).env("CUDA_VISIBLE_DEVICES", "");
        command
    }

    pub fn run(&self, arguments: &str) -> Outcome {
        Outcome::of(&mut self.command(arguments))
    }
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    pub fn succeeds(&self) -> &str {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self.stdout.trim_end()
    }

    #[track_caller]
    pub fn fails(&self, status: i32, words: &str) {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        assert!(self.stderr.contains(words), "{}", self.stderr);
        assert!(!self.stderr.contains("CUDA_ERROR_") && !self.stderr.contains("illegal"), "{}", self.stderr);
    }
}
