//! Compiles dataflow graphs of array operations to PTX and to a library for the CPU, ahead of time.
//!
//! This is all of a `build.rs` that compiles one:
//!
//! ```no_run
//! println!("cargo::rerun-if-changed=graphs");
//! gc::Build::new("graphs/dot.ron").write(std::env::var("OUT_DIR")? + "/dot")?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! What these pages do not show serves this project's other crates, and may change in any release.

mod builder;
mod emulation;
mod graph;
mod split;
#[doc(hidden)]
pub mod testing;

use std::path::Path;

pub use builder::{Build, BuildError};

use gc_plan::Artifact;
use gc_run::DeviceChoice;
#[doc(hidden)]
pub use {
    emulation::Emulation,
    gc_fusion::{Explanation, Fusion},
    graph::Graph,
    split::Split,
};

/// The GPU architecture that PTX is made for by default: sm_80. Newer GPUs run it too.
#[doc(hidden)]
pub const DEFAULT_ARCH: u32 = 80;

#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Options {
    /// The GPU architecture, 80 for sm_80, or `None` for no PTX.
    pub ptx: Option<u32>,
    /// The architectures that the PTX is also assembled for.
    pub assemble: Vec<u32>,
    pub cpu: bool,
    pub fusion: Fusion,
    /// Whether a GPU's kernels can read packed columns.
    pub pack: bool,
    /// The input that the artifact can also read in batches.
    pub stream: Option<String>,
    /// The mapping that a GPU's dense kernels get in place of their own.
    pub mapping: Option<gc_mapping::Override>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            ptx: Some(DEFAULT_ARCH),
            assemble: Vec::new(),
            cpu: true,
            fusion: Fusion::On,
            pack: true,
            stream: None,
            mapping: None,
        }
    }
}

impl Options {
    /// The targets that a run on this machine needs. A GPU may still refuse the PTX, and then `auto` takes the CPU.
    pub fn for_device(choice: DeviceChoice) -> Self {
        let (ptx, cpu) = match choice {
            DeviceChoice::Gpu(_) => (true, false),
            DeviceChoice::Cpu => (false, true),
            _ => (gc_run::has_gpu(), true),
        };
        Self { ptx: ptx.then_some(DEFAULT_ARCH), cpu, ..Self::default() }
    }
}

/// Where the compiler can run a graph.
#[doc(hidden)]
#[derive(Clone, Copy, PartialEq)]
pub enum Device {
    Machine(DeviceChoice),
    Interpreter,
    Emulator,
}

#[doc(hidden)]
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A fault in the graph. Its text is whole, and begins with `error:`.
    #[error(transparent)]
    Graph(#[from] gc_frontend::Error),
    #[error(transparent)]
    Default(#[from] gc_interpreter::Error),
    #[error("a bug in gc: {pass} gave something invalid: {cause}")]
    Invalid { pass: &'static str, cause: gc_ir::Invalid },
    #[error("cannot assemble for sm_{0}: that needs the target `ptx`, with an `--arch` of sm_{0} or below")]
    Assemble(u32),
    #[error(transparent)]
    Codegen(#[from] gc_codegen::Error),
    #[error(transparent)]
    Emulator(#[from] gc_emulator::Error),
    #[error(transparent)]
    Run(#[from] gc_run::RunError),
}

/// Compiles the graph in a file. [`Graph`] has the steps one by one.
#[doc(hidden)]
pub fn build(path: &Path, options: &Options) -> Result<Artifact, Error> {
    with_stack(|| Graph::check(path, &[])?.build(options))
}

/// Runs `f` on a stack that has room for the deepest graph allowed.
#[doc(hidden)]
pub fn with_stack<T>(f: impl FnOnce() -> T) -> T {
    use gc_frontend::limits::STACK_BYTES;
    stacker::maybe_grow(STACK_BYTES - (1 << 20), STACK_BYTES, f)
}
